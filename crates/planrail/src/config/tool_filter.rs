//! The keys with which other MCP clients exclude tools and servers.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::source::Source;
use super::{ServerConfig, ToolFilter};

/// Keys that list the only tools to offer.
pub(super) const ALLOWLIST_KEYS: &[&str] = &[
    "includeTools",
    "includedTools",
    "enabledTools",
    "allowedTools",
    "allowTools",
    "include_tools",
    "enabled_tools",
    "allowed_tools",
    "allow_tools",
];

/// Keys that list tools to hide.
pub(super) const DENYLIST_KEYS: &[&str] = &[
    "excludeTools",
    "excludedTools",
    "disabledTools",
    "disallowedTools",
    "blockedTools",
    "exclude_tools",
    "excluded_tools",
    "disabled_tools",
    "disallowed_tools",
    "blocked_tools",
];

const SERVER_ALLOWLIST_POINTERS: &[&str] = &["/mcp/allowed", "/allowMCPServers"];
const SERVER_DENYLIST_POINTERS: &[&str] =
    &["/mcp/excluded", "/excludeMCPServers", "/disabledMcpServers", "/disabledMcpjsonServers"];

fn parse_filter(entry: &Json, errors: &mut Vec<String>) -> ToolFilter {
    let mut read_list = |pointer: String| read_names(entry, &pointer, errors);
    let mut allowlists: Vec<_> =
        ALLOWLIST_KEYS.iter().filter_map(|key| read_list(format!("/{key}"))).collect();
    let mut denylist: Vec<_> =
        DENYLIST_KEYS.iter().filter_map(|key| read_list(format!("/{key}"))).flatten().collect();
    match entry.get("tools") {
        // A list of objects is a manifest that describes the tools, and restricts nothing.
        Some(Json::Array(items)) if items.iter().any(Json::is_object) => {}
        Some(Json::Object(tools)) => {
            allowlists.extend(read_list("/tools/include".into()).filter(|names| !names.is_empty()));
            denylist.extend(read_list("/tools/exclude".into()).into_iter().flatten());
            denylist.extend(tools.iter().filter(|(_, tool)| is_disabled(tool)).map(|(name, _)| name.clone()));
        }
        _ => allowlists.extend(read_list("/tools".into())),
    }
    ToolFilter { allowlists, denylist, global_denylist: Vec::new() }
}

/// Sets each server's `tool_filter`, and disables the servers that top-level keys exclude.
pub(super) fn apply_filters(root: &Json, servers: &mut BTreeMap<String, ServerConfig>, source: &mut Source) {
    let mut errors = Vec::new();
    let mut read_list = |pointer: &str| read_names(root, pointer, &mut errors);
    let server_allowlists: Vec<_> =
        SERVER_ALLOWLIST_POINTERS.iter().filter_map(|key| read_list(key)).collect();
    let server_denylist: Vec<_> =
        SERVER_DENYLIST_POINTERS.iter().filter_map(|key| read_list(key)).flatten().collect();
    let mut global_denylist: Vec<_> =
        DENYLIST_KEYS.iter().filter_map(|key| read_list(&format!("/{key}"))).flatten().collect();
    global_denylist.extend(
        read_list("/permissions/deny").into_iter().flatten().filter(|rule| rule.starts_with("mcp__")),
    );
    errors.into_iter().for_each(|message| source.add_problem(0, message));

    let entries = super::import::get_server_entries(root);
    for (name, server) in servers {
        server.disabled |=
            server_denylist.contains(name) || !server_allowlists.iter().all(|list| list.contains(name));
        let Some(entry) = entries.and_then(|entries| entries.get(name)) else { continue };
        let mut errors = Vec::new();
        server.tool_filter =
            ToolFilter { global_denylist: global_denylist.clone(), ..parse_filter(entry, &mut errors) };
        for message in errors {
            source.add_problem_at_key(&["mcpServers", name], format!("server `{name}`: {message}"));
        }
    }
}

/// Reads a list of names, or one string of comma-separated names. Returns `None` if the key is absent or null.
fn read_names(object: &Json, pointer: &str, errors: &mut Vec<String>) -> Option<Vec<String>> {
    let names: Option<Vec<&str>> = match object.pointer(pointer)? {
        Json::Null => return None,
        Json::String(text) => Some(text.split(',').collect()),
        Json::Array(items) => items.iter().map(Json::as_str).collect(),
        _ => None,
    };
    if names.is_none() {
        errors
            .push(format!("`{}` must be a list of names", pointer.trim_start_matches('/').replace('/', ".")));
    }
    Some(names?.into_iter().map(str::trim).filter(|name| !name.is_empty()).map(String::from).collect())
}

fn is_disabled(tool: &Json) -> bool {
    let has_flag = |key, value| tool.get(key).and_then(Json::as_bool) == Some(value);
    *tool == false || has_flag("enabled", false) || has_flag("disabled", true) || has_flag("hidden", true)
}
