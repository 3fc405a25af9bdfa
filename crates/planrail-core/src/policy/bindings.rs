//! A tool's `bind` setting: arguments that the runtime fills from the run's context.
//!
//! Models and the checker get a catalog without the bound parameters. Rules, `allow` expressions and argument
//! validation use the complete one.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use planrail_lang::{Catalog, ErrorClass, RuntimeError, Tool, ToolSpec, Value, find_nearest};
use serde_json::Value as Json;

use crate::protocol::{ContextValues, RunConfig, Tools};
use crate::settings::{Settings, matches_tool};
use crate::text;

pub struct Bindings {
    /// The run's catalog with the bound parameters. Tools have the same indexes in both.
    complete_catalog: Arc<Catalog>,
    /// By tool index.
    arguments: HashMap<usize, Vec<BoundArgument>>,
}

struct BoundArgument {
    name: String,
    context_name: String,
    /// False if only a pattern binds it and the tool has no such parameter. It is then reserved, and not sent.
    is_sent: bool,
    /// `None` if the context value is absent, null or an empty string.
    value: Option<Value>,
}

impl Bindings {
    /// `catalog` is the one that [`catalog`](super::catalog) returns for `setup` and `tools`.
    pub fn new(
        setup: &RunConfig,
        tools: &Tools,
        catalog: &Arc<Catalog>,
        context: &ContextValues,
    ) -> Result<Self, String> {
        let settings = &setup.settings;
        if settings.tools.values().all(|entry| entry.bind.is_empty()) {
            return Ok(Self { complete_catalog: catalog.clone(), arguments: HashMap::new() });
        }
        let mut unbound_setup = setup.clone();
        unbound_setup.settings.tools.values_mut().for_each(|entry| entry.bind.clear());
        let complete_catalog = Arc::new(super::catalog(&unbound_setup, tools));
        check_argument_names(settings, &complete_catalog)?;
        let arguments = complete_catalog.tools().iter().map(|tool| {
            let bind = settings.resolve_tool_settings(&tool.spec).bind.into_iter();
            let bound = bind.map(|(name, context_name)| BoundArgument {
                is_sent: has_parameter(tool, &name) || is_bound_by_name(settings, tool, &name),
                value: context.get(&context_name).and_then(|value| convert_value(tool, &name, value)),
                name,
                context_name,
            });
            (tool.index, bound.collect())
        });
        Ok(Self { arguments: arguments.collect(), complete_catalog })
    }

    pub fn complete_catalog(&self) -> &Arc<Catalog> {
        &self.complete_catalog
    }

    /// Returns the error message if `tool` cannot be called, because the run lacks a context value.
    pub fn describe_missing_value(&self, tool: &Tool) -> Option<String> {
        let BoundArgument { name, context_name, .. } =
            self.list_arguments(tool).find(|bound| bound.is_sent && bound.value.is_none())?;
        Some(format!(
            "`{}` takes its argument `{name}` from the context value `{context_name}`, which this run does not have",
            tool.spec.full_name()
        ))
    }

    /// Rejects a follow-up whose `context` differs from the `earlier` one in a bound value, since it would inherit
    /// another user's results.
    pub fn check_follow_up(&self, earlier: &ContextValues, context: &ContextValues) -> Result<(), String> {
        let names = self.arguments.values().flatten().map(|bound| &bound.context_name);
        let format_value = |value: &Json| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let is_changed = |name: &&String| {
            earlier
                .get(*name)
                .is_some_and(|value| context.get(*name).map(format_value) != Some(format_value(value)))
        };
        match names.filter(is_changed).min() {
            Some(name) => Err(format!(
                "a follow-up cannot change the context value `{name}`, because a tool's `bind` uses it"
            )),
            None => Ok(()),
        }
    }

    /// As [`Tool::prepare_arguments`], and adds the bound arguments. It fails if `args` sets one.
    pub fn prepare_arguments(&self, tool: &Tool, args: &Value) -> Result<Value, RuntimeError> {
        let is_set = |bound: &&BoundArgument| {
            args.entries().any(|(key, _)| key.as_str().is_some_and(|key| is_same_name(key, &bound.name)))
        };
        if let Some(BoundArgument { name, .. }) = self.list_arguments(tool).find(is_set) {
            let message = format!(
                "the argument `{name}` of `{}` is bound to the run's context, and cannot be set",
                tool.name
            );
            return Err(RuntimeError::new(ErrorClass::Type, message));
        }
        let complete_tool = self.complete_catalog.tools().get(tool.index).map_or(tool, Arc::as_ref);
        complete_tool.prepare_arguments(&self.insert_arguments(tool, args.clone()))
    }

    /// As [`prepare_arguments`](Self::prepare_arguments), for a user's edit, which may repeat the bound values.
    pub fn prepare_edited_arguments(&self, tool: &Tool, args: &Value) -> Result<Value, RuntimeError> {
        let is_unchanged = |key: &Value, value: &Value| {
            self.list_sent_values(tool).any(|(name, bound)| {
                key.as_str() == Some(name) && text::format_json(value) == text::format_json(bound)
            })
        };
        let entries = args.entries().filter(|(key, value)| !is_unchanged(key, value));
        self.prepare_arguments(tool, &Value::dict(entries.map(|(key, value)| (key.clone(), value.clone())))?)
    }

    /// Returns `args` with the bound arguments, which have no label.
    pub fn insert_arguments(&self, tool: &Tool, args: Value) -> Value {
        if self.list_sent_values(tool).next().is_none() {
            return args;
        }
        let bound = self.list_sent_values(tool).map(|(name, value)| (Value::from(name), value.clone()));
        let entries = args.entries().map(|(key, value)| (key.clone(), value.clone())).chain(bound);
        Value::dict(entries).map_or_else(|_| args.clone(), |dict| dict.with_label(&args.label))
    }

    fn list_arguments(&self, tool: &Tool) -> impl Iterator<Item = &BoundArgument> {
        self.arguments.get(&tool.index).into_iter().flatten()
    }

    fn list_sent_values(&self, tool: &Tool) -> impl Iterator<Item = (&str, &Value)> {
        let sent = self.list_arguments(tool).filter(|bound| bound.is_sent);
        sent.filter_map(|bound| Some((bound.name.as_str(), bound.value.as_ref()?)))
    }
}

/// Removes the parameters that are keys of `bind` from the input schema of `spec`.
pub(super) fn hide_bound_parameters(spec: &mut ToolSpec, bind: &BTreeMap<String, String>) {
    if bind.is_empty() {
        return;
    }
    let (mut pointers, mut index) = (vec![String::new()], 0);
    while let Some(pointer) = pointers.get(index).cloned() {
        index += 1;
        let Some(Json::Object(schema)) = spec.input_schema.pointer_mut(&pointer) else { continue };
        if let Some(Json::Array(required)) = schema.get_mut("required") {
            required.retain(|name| name.as_str().is_none_or(|name| !bind.contains_key(name)));
        }
        if let Some(Json::Object(properties)) = schema.get_mut("properties")
            && !properties.is_empty()
        {
            properties.retain(|name, _| !bind.contains_key(name));
            // The checker accepts any argument for a schema without properties.
            if properties.is_empty() && pointer.is_empty() {
                schema.entry("additionalProperties").or_insert(Json::Bool(false));
            }
        }
        for keyword in ["allOf", "anyOf", "oneOf"] {
            let count = schema.get(keyword).and_then(Json::as_array).map_or(0, Vec::len);
            pointers.extend((0..count).map(|variant| format!("{pointer}/{keyword}/{variant}")));
        }
        let target = schema.get("$ref").and_then(Json::as_str).and_then(|target| target.strip_prefix('#'));
        pointers
            .extend(target.filter(|target| !pointers.iter().any(|known| known == target)).map(str::to_owned));
    }
}

/// Rejects a misspelled argument name, which would leave the real parameter under the plan's control.
fn check_argument_names(settings: &Settings, catalog: &Catalog) -> Result<(), String> {
    for (key, entry) in settings.tools.iter().filter(|(_, entry)| !entry.bind.is_empty()) {
        let tools: Vec<_> = catalog.tools().iter().filter(|tool| matches_tool(key, &tool.spec)).collect();
        let parameters = tools.iter().flat_map(|tool| tool.parameters());
        let parameters: Vec<_> = parameters.map(|parameter| parameter.name.as_str()).collect();
        for name in entry.bind.keys().filter(|name| !tools.is_empty() && !parameters.contains(&name.as_str()))
        {
            let suggestion = find_nearest(name, &parameters);
            let is_valid = match key.contains('*') {
                // A pattern without a server may be meant for a server that is unavailable.
                true => !key.contains('.'),
                false => tools.iter().all(|tool| tool.allows_extra_arguments()),
            };
            if !is_valid || suggestion.is_some() {
                let hint = suggestion.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
                return Err(format!("`bind` for `{key}` is not valid: there is no parameter `{name}`{hint}"));
            }
        }
    }
    Ok(())
}

fn has_parameter(tool: &Tool, name: &str) -> bool {
    tool.parameters().iter().any(|parameter| parameter.name == name)
}

/// Whether an entry that is not a pattern binds the argument `name`.
fn is_bound_by_name(settings: &Settings, tool: &Tool, name: &str) -> bool {
    let mut entries =
        settings.tools.iter().filter(|(key, _)| !key.contains('*') && matches_tool(key, &tool.spec));
    entries.any(|(_, entry)| entry.bind.contains_key(name))
}

/// Ignores case and separators, as the JSON decoders of some servers do.
fn is_same_name(first: &str, second: &str) -> bool {
    let normalize = |name: &str| name.to_uppercase().to_lowercase().replace(['_', '-'], "");
    normalize(first) == normalize(second)
}

/// Converts between a string and another type if the parameter requires it, since a command line has only strings.
fn convert_value(tool: &Tool, parameter: &str, value: &Json) -> Option<Value> {
    let types = tool.list_parameter_types(parameter);
    let accepts = |name| types.is_empty() || types.contains(&name);
    match value {
        Json::Null => None,
        Json::String(text) if text.is_empty() => None,
        Json::String(text) if !accepts("string") => Some(
            (Value::from_json(text).ok().filter(|value| text::format_json(value) != "null"))
                .unwrap_or_else(|| text.as_str().into()),
        ),
        Json::Number(number) if !accepts("integer") && !accepts("number") => {
            Some(number.to_string().as_str().into())
        }
        value => Value::from_json(&value.to_string()).ok(),
    }
}
