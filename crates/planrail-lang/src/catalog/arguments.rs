//! Converts and validates the arguments that a plan computed for a tool.

use jsonschema::ValidationError;

use super::Tool;
use crate::schema::{self, Node};
use crate::{Data, ErrorClass, RuntimeError, Value};

impl Tool {
    /// Returns the arguments to send, if they are valid against the tool's schema. A string parameter receives a
    /// parsed result's source text, and `None` is omitted for an optional parameter that is not nullable.
    pub fn prepare_arguments(&self, arguments: &Value) -> Result<Value, RuntimeError> {
        let input = self.input();
        let (mut entries, mut is_same) = (Vec::new(), true);
        for (key, value) in arguments.entries() {
            let (key, value) = match key.as_str().and_then(|name| self.find_parameter(name)) {
                Some(parameter) => {
                    let coerced = coerce_argument(input.get_property(&parameter.name), value)?;
                    let omitted = self.omits_argument(&parameter.name, &coerced);
                    is_same &=
                        !omitted && key.as_str() == Some(&parameter.name) && is_unchanged(value, &coerced);
                    if omitted {
                        continue;
                    }
                    let value = coerced;
                    (Value::from(parameter.name.as_str()).with_label(&key.label), value)
                }
                None if key.as_str().is_some() && input.allows_extra_properties() => {
                    (key.clone(), value.clone())
                }
                None => {
                    let summary = format!("`{}` was given an argument that it does not have", self.name);
                    return Err(RuntimeError::new(ErrorClass::Type, summary).with_detail(key.repr()));
                }
            };
            entries.push((key, value));
        }
        // A run retains every call's arguments, so unchanged arguments are shared and not copied.
        let sent = if is_same && matches!(arguments.data, Data::Dict(_)) {
            arguments.clone()
        } else {
            Value::dict(entries)?.with_label(&arguments.label)
        };
        if let Some(missing) =
            self.parameters().iter().find(|it| it.required && sent.get_field(&it.name).is_none())
        {
            return Err(RuntimeError::new(
                ErrorClass::Type,
                format!("`{}` needs the argument `{}`", self.name, missing.keyword),
            ));
        }
        let json = schema::to_json(&sent)?;
        match self.get_validator().and_then(|validator| validator.validate(&json).err()) {
            Some(error) => Err(RuntimeError::new(ErrorClass::Type, self.describe_mismatch(&error))
                .with_detail(schema::format_error_detail(&error))),
            None => Ok(sent),
        }
    }

    /// The JSON types of the parameter `name`. An empty list means any type.
    pub fn list_parameter_types(&self, name: &str) -> Vec<&str> {
        self.input().get_property(name).map(Node::types).unwrap_or_default()
    }

    /// Whether it accepts arguments that its schema does not declare.
    pub fn allows_extra_arguments(&self) -> bool {
        self.input().allows_extra_properties()
    }

    pub(crate) fn omits_argument(&self, name: &str, value: &Value) -> bool {
        value.is_missing()
            && self.find_parameter(name).is_some_and(|parameter| !parameter.required)
            && self
                .input()
                .get_property(name)
                .map(Node::types)
                .is_some_and(|it| !it.is_empty() && !it.contains(&"null"))
    }

    /// Describes `error` with names from the schema only, because an undeclared key may come from a tool result.
    pub(crate) fn describe_mismatch(&self, error: &ValidationError) -> String {
        let mut path = String::new();
        let mut node = Some(self.input());
        for step in error.instance_path().as_str().split('/').skip(1) {
            let step = step.replace("~1", "/").replace("~0", "~");
            let property = node.and_then(|node| node.get_property(&step));
            match (property, self.find_parameter(&step)) {
                (_, Some(parameter)) if path.is_empty() => path.push_str(&parameter.keyword),
                (Some(_), _) => path.push_str(&format!(".{step}")),
                (None, _) => path.push_str("[…]"),
            }
            node = property.or_else(|| node?.items());
        }
        match path.as_str() {
            "" => format!("the call of `{}` {}", self.name, schema::describe_violation(error)),
            _ => format!("the argument `{path}` of `{}` {}", self.name, schema::describe_violation(error)),
        }
    }
}

fn is_unchanged(value: &Value, coerced: &Value) -> bool {
    value.count().is_none() && value.type_name() == coerced.type_name() && value.as_str() == coerced.as_str()
}

fn coerce_argument(node: Option<Node>, value: &Value) -> Result<Value, RuntimeError> {
    let Some(node) = node else { return Ok(value.clone()) };
    let value_types: &[&str] = match value.data {
        Data::None => &["null"],
        Data::Bool(_) => &["boolean"],
        Data::Int(_) => &["integer", "number"],
        Data::Float(_) | Data::Decimal(_) => &["number"],
        Data::List(_) | Data::Tuple(_) => &["array"],
        Data::Dict(_) => &["object"],
        _ => &[],
    };
    let decimal_text = matches!(value.data, Data::Decimal(_)).then(|| value.to_str());
    if let Some(text) = value.original_text().or(decimal_text.as_deref()) {
        let types = node.types();
        if types.contains(&"string") && !value_types.iter().any(|value_types| types.contains(value_types)) {
            return Ok(Value::from(text).with_label(&value.get_deep_label()));
        }
    }
    match value_types {
        ["array"] if node.items().is_some() => {
            let items = node.items();
            value.map_children(|item| coerce_argument(items, item))
        }
        ["object"] => {
            let mut keys = value.entries().map(|(key, _)| key.as_str());
            value.map_children(|item| {
                coerce_argument(keys.next().flatten().and_then(|key| node.get_property(key)), item)
            })
        }
        _ => Ok(value.clone()),
    }
}
