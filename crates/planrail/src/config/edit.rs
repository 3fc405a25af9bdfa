//! Edits settings in the config file, and preserves its comments and formatting.

use std::io::ErrorKind;
use std::path::Path;

use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use planrail_core::settings::ToolSettings;
use serde_json::{Value as Json, json};

use super::source::{BYTE_ORDER_MARK, ConfigError, PARSE_OPTIONS};

const NEW_FILE: &str = "{\n  \"mcpServers\": {}\n}\n";

/// For each tool name or pattern in `changes`, sets the keys that are `Some`. The file is replaced atomically, and
/// created if it is missing.
pub fn set_tool_settings<'a>(
    path: &Path,
    changes: impl IntoIterator<Item = (&'a str, ToolSettings)>,
) -> Result<(), ConfigError> {
    edit_file(path, |root| {
        for (tool, settings) in changes {
            let entry = root
                .object_value_or_create("tools")
                .and_then(|tools| tools.object_value_or_create(tool))
                .ok_or_else(|| format!("`tools` and its `{tool}` must be objects"))?;
            for (key, value) in json!(settings).as_object().into_iter().flatten() {
                set_property(&entry, key, value);
            }
        }
        Ok(())
    })
}

/// Sets `stateful` in each named server's entry.
pub fn set_stateful(path: &Path, servers: &[(String, bool)]) -> Result<(), ConfigError> {
    edit_file(path, |root| {
        for (name, is_stateful) in servers {
            let entry = (root.object_value("mcpServers").or_else(|| root.object_value("servers")))
                .and_then(|servers| servers.object_value(name))
                .ok_or_else(|| format!("the config has no server `{name}`"))?;
            set_property(&entry, "stateful", &json!(is_stateful));
        }
        Ok(())
    })
}

fn edit_file(path: &Path, edit: impl FnOnce(&CstObject) -> Result<(), String>) -> Result<(), ConfigError> {
    let text = match std::fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => NEW_FILE.into(),
        read => read.map_err(|error| ConfigError::from_read_error(path, error))?,
    };
    let byte_order_mark = if text.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK } else { "" };
    let root = CstRootNode::parse(text.trim_start_matches(BYTE_ORDER_MARK), &PARSE_OPTIONS)
        .map_err(|error| ConfigError::from_parse_error(path, &error))?;
    let object = root.object_value().ok_or_else(|| ConfigError::not_an_object(path))?;
    edit(&object).map_err(|message| ConfigError::at_position(path, 1, 1, message))?;
    planrail_util::private_file::write(path, format!("{byte_order_mark}{root}").as_bytes())
        .map_err(|error| ConfigError::Write { path: path.to_owned(), error })
}

fn set_property(object: &CstObject, key: &str, value: &Json) {
    match object.get(key) {
        Some(property) => property.set_value(to_cst_value(value)),
        None => drop(object.append(key, to_cst_value(value))),
    }
}

fn to_cst_value(value: &Json) -> CstInputValue {
    match value {
        Json::Null => CstInputValue::Null,
        Json::Bool(flag) => CstInputValue::Bool(*flag),
        Json::Number(number) => CstInputValue::Number(number.to_string()),
        Json::String(text) => CstInputValue::String(text.clone()),
        Json::Array(items) => CstInputValue::Array(items.iter().map(to_cst_value).collect()),
        Json::Object(fields) => {
            CstInputValue::Object(fields.iter().map(|(k, v)| (k.clone(), to_cst_value(v))).collect())
        }
    }
}
