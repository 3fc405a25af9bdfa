//! JSON Schema inspection and validation.
//!
//! Schemas come from servers, so they may be recursive, very large or invalid. Every traversal here is bounded.

use jsonschema::error::{TypeKind, ValidationErrorKind as Kind};
use jsonschema::{Draft, ValidationError, Validator};
use serde_json::{Map, Value as Json, json};

use crate::{ErrorClass, RuntimeError, Value};

/// Fails unless `value` is valid against `schema`.
pub fn validate_value(schema: &Json, value: &Value) -> Result<(), RuntimeError> {
    let Some(validator) = compile(schema) else { return Ok(()) };
    match validator.validate(&to_json(value)?) {
        Ok(()) => Ok(()),
        Err(error) => {
            let summary = format!(
                "the value does not fit `returns`: it, or a part of it, {}",
                describe_violation(&error)
            );
            Err(RuntimeError::new(ErrorClass::Value, summary).with_detail(format_error_detail(&error)))
        }
    }
}

/// Fails unless [`validate_value`] can enforce `schema`.
pub fn check_schema(schema: &Json) -> Result<(), String> {
    match jsonschema::options().offline().build(schema) {
        Err(error) if compile(schema).is_none() => Err(format_error_detail(&error)),
        _ => Ok(()),
    }
}

/// `None` for a schema that is invalid or references another document. The server still validates its input.
pub(crate) fn compile(schema: &Json) -> Option<Validator> {
    let options = || jsonschema::options().offline().should_validate_formats(false);
    // Real servers use older drafts without declaring them.
    let build_with_draft = |draft| options().with_draft(draft).build(schema).ok();
    options()
        .build(schema)
        .ok()
        .or_else(|| [Draft::Draft7, Draft::Draft4].into_iter().find_map(build_with_draft))
}

/// Rewrites OpenAPI's `nullable: true`, which JSON Schema ignores, to a type that includes `null`.
/// Returns `None` if `schema` does not use it.
pub(crate) fn expand_nullable(schema: &Json) -> Option<Json> {
    fn expand(json: &mut Json) -> bool {
        let fields = match json {
            Json::Object(fields) => fields,
            Json::Array(items) => return items.iter_mut().fold(false, |found, item| expand(item) | found),
            _ => return false,
        };
        let subschemas =
            fields.iter_mut().filter(|(key, value)| !(is_data_keyword(key) && value.get("type").is_none()));
        let found = subschemas.fold(false, |found, (_, value)| expand(value) | found);
        if fields.get("nullable") != Some(&Json::Bool(true)) {
            return found;
        }
        if let Some(types) = fields.get_mut("type").filter(|types| types.is_string()) {
            *types = json!([types]);
        }
        for (keyword, null) in [("type", json!("null")), ("enum", Json::Null)] {
            if let Some(Json::Array(options)) = fields.get_mut(keyword)
                && !options.contains(&null)
            {
                options.push(null);
            }
        }
        let keywords = ["$ref", "allOf", "anyOf", "oneOf", "const"].into_iter();
        let constraints: Map<_, _> =
            keywords.filter_map(|keyword| fields.shift_remove_entry(keyword)).collect();
        if !constraints.is_empty() {
            fields.insert("anyOf".into(), json!([constraints, {"type": "null"}]));
        }
        true
    }
    let mut expanded = schema.clone();
    expand(&mut expanded).then_some(expanded)
}

/// Whether the keyword's value is an instance and not a schema.
fn is_data_keyword(keyword: &str) -> bool {
    matches!(keyword, "default" | "const" | "enum" | "examples")
}

pub(crate) fn to_json(value: &Value) -> Result<Json, RuntimeError> {
    serde_json::from_str(&value.to_json()?).map_err(|error| {
        RuntimeError::new(ErrorClass::Value, "the value cannot be sent as JSON")
            .with_detail(error.to_string())
    })
}

/// Describes the violated constraint as a verb phrase. It quotes only the schema.
pub(crate) fn describe_violation(error: &ValidationError) -> String {
    let phrase = match error.kind() {
        Kind::Type { .. } | Kind::AnyOf { .. } | Kind::OneOfNotValid { .. } => {
            match find_expected_types(error) {
                Some(types) => {
                    format!(
                        "must be {}, not {}",
                        types.join(" or "),
                        type_name(get_json_type(error.instance()))
                    )
                }
                None => match error.kind() {
                    Kind::AnyOf { context } | Kind::OneOfNotValid { context } => {
                        describe_closest_variant(context)
                    }
                    _ => None,
                }
                .unwrap_or_else(|| "fits none of the allowed forms".to_owned()),
            }
        }
        Kind::Enum { options } => format!("must be one of {options}"),
        Kind::Constant { expected_value } => format!("must be {expected_value}"),
        Kind::Required { property } => format!("must have the field {property}"),
        Kind::AdditionalProperties { .. } | Kind::UnevaluatedProperties { .. } => {
            "has a field that is not allowed".into()
        }
        Kind::Minimum { limit } => format!("must be at least {limit}"),
        Kind::Maximum { limit } => format!("must be at most {limit}"),
        Kind::ExclusiveMinimum { limit } => format!("must be more than {limit}"),
        Kind::ExclusiveMaximum { limit } => format!("must be less than {limit}"),
        Kind::MinLength { limit } | Kind::MinItems { limit } => {
            format!("must have a length of at least {limit}")
        }
        Kind::MaxLength { limit } | Kind::MaxItems { limit } => {
            format!("must have a length of at most {limit}")
        }
        Kind::Pattern { pattern } => format!("must match `{pattern}`"),
        other => format!("breaks the schema's `{}`", other.keyword()),
    };
    truncate_message(phrase)
}

/// The error detail, which quotes the value.
pub(crate) fn format_error_detail(error: &ValidationError) -> String {
    match error.instance_path().as_str() {
        "" => truncate_message(error.to_string()),
        path => truncate_message(format!("at {path}, {error}")),
    }
}

fn truncate_message(mut text: String) -> String {
    let end = text.floor_char_boundary(400);
    if end < text.len() {
        text.truncate(end);
        text.push('…');
    }
    text
}

/// The accepted types, if a type mismatch is the only violation.
fn find_expected_types(error: &ValidationError) -> Option<Vec<&'static str>> {
    match error.kind() {
        Kind::Type { kind: TypeKind::Single(one) } => Some(vec![type_name(&one.to_string())]),
        Kind::Type { kind: TypeKind::Multiple(all) } => {
            Some(all.iter().map(|one| type_name(&one.to_string())).collect())
        }
        Kind::AnyOf { context } | Kind::OneOfNotValid { context } => {
            let is_same_path = |inner: &&ValidationError| inner.instance_path() == error.instance_path();
            let find_in_variant = |variant: &Vec<ValidationError>| {
                variant.iter().filter(is_same_path).find_map(find_expected_types)
            };
            let mut types = context.iter().map(find_in_variant).collect::<Option<Vec<_>>>()?.concat();
            types.dedup();
            Some(types)
        }
        _ => None,
    }
}

/// Describes the violation in the only variant that has the value's type, as for an optional enum.
fn describe_closest_variant(variants: &[Vec<ValidationError>]) -> Option<String> {
    let mut candidates =
        variants.iter().filter(|variant| variant.iter().all(|error| find_expected_types(error).is_none()));
    let only = candidates.next().filter(|_| candidates.next().is_none())?;
    only.first().map(describe_violation)
}

/// A value's type, as JSON Schema names it.
pub fn get_json_type(json: &Json) -> &'static str {
    match json {
        Json::Null => "null",
        Json::Bool(_) => "boolean",
        Json::Number(number) if number.is_f64() => "number",
        Json::Number(_) => "integer",
        Json::String(_) => "string",
        Json::Array(_) => "array",
        Json::Object(_) => "object",
    }
}

/// The Python name of a JSON Schema type.
pub(crate) fn type_name(json_type: &str) -> &'static str {
    match json_type {
        "null" => "None",
        "boolean" => "bool",
        "integer" => "int",
        "number" => "float",
        "string" => "str",
        "array" => "list",
        "object" => "dict",
        _ => "any",
    }
}

/// A subschema, with the root document that its references resolve against.
#[derive(Clone, Copy)]
pub(crate) struct Node<'a> {
    pub root: &'a Json,
    pub json: &'a Json,
}

impl<'a> Node<'a> {
    pub fn new(root: &'a Json) -> Self {
        Self { root, json: root }
    }

    pub fn with_schema(self, json: &'a Json) -> Self {
        Self { json, ..self }
    }

    /// The target of its `$ref`.
    pub fn target(self) -> Option<Self> {
        let pointer = self.json.get("$ref")?.as_str()?.strip_prefix('#')?;
        Some(self.with_schema(self.root.pointer(pointer)?))
    }

    pub fn list(self, keyword: &str) -> impl Iterator<Item = &'a Json> + use<'a> {
        self.json.get(keyword).and_then(Json::as_array).into_iter().flatten()
    }

    /// This schema and those reachable through `$ref` and `keywords`.
    fn collect_reachable(self, keywords: &[&str]) -> Vec<Self> {
        const MAX_NODES: usize = 256;
        let mut all = vec![self];
        let mut index = 0;
        while let Some(&node) = all.get(index) {
            let listed =
                keywords.iter().flat_map(|keyword| node.list(keyword)).map(|json| node.with_schema(json));
            for next in node.target().into_iter().chain(listed).take(MAX_NODES) {
                if all.len() < MAX_NODES && !all.iter().any(|seen| std::ptr::eq(seen.json, next.json)) {
                    all.push(next);
                }
            }
            index += 1;
        }
        all
    }

    /// The schemas that a value must satisfy.
    fn collect_conjuncts(self) -> Vec<Self> {
        self.collect_reachable(&["allOf"])
    }

    /// The schemas that may apply to a value, including alternatives.
    fn collect_variants(self) -> Vec<Self> {
        self.collect_reachable(&["allOf", "anyOf", "oneOf"])
    }

    pub fn get(self, keyword: &str) -> Option<&'a Json> {
        self.collect_conjuncts().iter().find_map(|node| node.json.get(keyword))
    }

    pub fn own_types(self) -> impl Iterator<Item = &'a str> {
        self.list("type").chain(self.json.get("type")).filter_map(Json::as_str)
    }

    /// The JSON types that it declares. An empty list means any type.
    pub fn types(self) -> Vec<&'a str> {
        let named = |node: Self| {
            let values = node.list("enum").chain(node.json.get("const"));
            node.own_types().chain(values.map(|value| -> &str { get_json_type(value) }))
        };
        let variants = self.collect_variants();
        let is_unconstrained = |node: &Self| {
            named(*node).next().is_none()
                && node.target().is_none()
                && ["allOf", "anyOf", "oneOf"].iter().all(|keyword| node.json.get(keyword).is_none())
        };
        if named(self).next().is_none() && variants.iter().any(is_unconstrained) {
            return Vec::new();
        }
        let mut types: Vec<_> = variants.into_iter().flat_map(named).collect();
        types.sort_unstable();
        types.dedup();
        types
    }

    /// The properties of all its variants. A name may occur more than once.
    pub fn properties(self) -> impl Iterator<Item = (&'a str, Self)> {
        let maps =
            self.collect_variants().into_iter().filter_map(|node| node.json.get("properties")?.as_object());
        maps.flatten().map(move |(name, json)| (name.as_str(), self.with_schema(json)))
    }

    /// The schema of a property, if exactly one variant declares it.
    pub fn get_property(self, name: &str) -> Option<Self> {
        take_single(
            self.collect_variants().into_iter().filter_map(|node| node.json.get("properties")?.get(name)),
        )
        .map(|json| self.with_schema(json))
    }

    pub fn items(self) -> Option<Self> {
        let variants = self.collect_variants();
        let items = take_single(variants.iter().filter_map(|node| node.json.get("items")))?;
        let uniform = items.is_object() && variants.iter().all(|node| node.json.get("prefixItems").is_none());
        uniform.then(|| self.with_schema(items))
    }

    pub fn required(self) -> impl Iterator<Item = &'a str> {
        self.collect_conjuncts().into_iter().flat_map(|node| node.list("required")).filter_map(Json::as_str)
    }

    /// Whether undeclared properties are accepted. JSON Schema allows them by default, but a server would silently
    /// ignore a misspelled argument.
    pub fn allows_extra_properties(self) -> bool {
        let variants = self.collect_variants();
        let extras = || variants.iter().filter_map(|node| node.json.get("additionalProperties"));
        extras().any(|extra| extra != false)
            || variants.iter().any(|node| node.json.get("patternProperties").is_some())
            || (self.properties().next().is_none() && extras().next().is_none())
    }
}

fn take_single<T>(mut all: impl Iterator<Item = T>) -> Option<T> {
    all.next().filter(|_| all.next().is_none())
}
