//! Matches tools against the allowlists and denylists of a server.

use planrail_core::settings::matches_pattern;

/// The tools of one server that are hidden from plans. Each entry is a tool name or a pattern with `*`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ToolFilter {
    /// A tool is hidden unless every one of these lists matches it.
    pub allowlists: Vec<Vec<String>>,
    /// A tool is hidden if one of these entries matches it.
    pub denylist: Vec<String>,
    /// Entries from the top level of the file. They may name another server's tool or a client's built-in one.
    pub global_denylist: Vec<String>,
}

impl ToolFilter {
    /// Whether `tool` of `server` is hidden.
    pub fn excludes(&self, server: &str, tool: &str) -> bool {
        let has_match = |list: &Vec<String>| list.iter().any(|entry| matches_entry(entry, server, tool));
        has_match(&self.denylist)
            || has_match(&self.global_denylist)
            || !self.allowlists.iter().all(has_match)
    }
}

/// Whether a list entry names the tool, with or without the server prefix that some clients add.
pub fn matches_entry(entry: &str, server: &str, tool: &str) -> bool {
    let prefixes = [
        String::new(),
        format!("{server}."),
        format!("{server}/"),
        format!("@{server}/"),
        format!("{server}__"),
    ];
    prefixes
        .iter()
        .filter_map(|prefix| entry.strip_prefix(prefix))
        .any(|pattern| matches_pattern(pattern, tool))
        || entry.starts_with("mcp__") && matches_pattern(entry, &format!("mcp__{server}__{tool}"))
        || [format!("{server}_{tool}"), format!("mcp__{server}"), format!("@{server}")]
            .iter()
            .any(|name| name == entry)
}
