//! Finds misspelt tool names in settings that restrict a tool, where the restriction would silently not apply.

use planrail_core::settings::{Access, Allow, ToolSettings, matches_tool};
use planrail_lang::{ToolSpec, find_nearest};

use super::source::PolicySnapshot;
use planrail_mcp::config::matches_entry;

/// Returns one message for each misspelt name. `unlisted_servers` are configured servers whose tools are unknown.
pub(super) fn find_misspelt_names(
    policy: &PolicySnapshot,
    tools: &[&ToolSpec],
    unlisted_servers: &[&str],
) -> Vec<String> {
    let disabled_servers = policy.disabled_servers.iter().map(String::as_str);
    let unlisted_servers: Vec<_> = disabled_servers.chain(unlisted_servers.iter().copied()).collect();
    let restrictions = policy.settings.tools.iter().filter(|(_, settings)| is_restriction(settings));
    let mut messages: Vec<_> = restrictions
        .filter_map(|(key, settings)| check_key(key, settings, tools, &unlisted_servers))
        .collect();

    // Other clients keep entries for tools that a server no longer has, so only a near miss is an error.
    for (server, filter) in &policy.tool_filters {
        let server_tools = || tools.iter().filter(|tool| tool.server == *server);
        let denied = filter.denylist.iter().map(|entry| (entry, true));
        for (entry, is_denied) in denied.chain(filter.allowlists.iter().flatten().map(|entry| (entry, false)))
        {
            if server_tools().any(|tool| matches_entry(entry, server, &tool.name)) {
                continue;
            }
            let mut unaffected =
                server_tools().filter(|tool| filter.excludes(server, &tool.name) != is_denied);
            if let Some(tool) = unaffected.find(|tool| is_near_miss(entry, &tool.name)) {
                let verb = if is_denied { "excludes" } else { "includes" };
                messages.push(format!(
                    "server `{server}` {verb} `{entry}`, which matches none of its tools; did you mean `{}`?",
                    tool.name
                ));
            }
        }
    }
    messages
}

fn check_key(
    key: &str,
    settings: &ToolSettings,
    tools: &[&ToolSpec],
    unlisted_servers: &[&str],
) -> Option<String> {
    let get_tool_part = |server: &str| key.strip_prefix(server)?.strip_prefix('.');
    if tools.iter().any(|tool| matches_tool(key, tool))
        || unlisted_servers.iter().any(|it| get_tool_part(it).is_some())
    {
        return None;
    }
    let describe = |hint: String| format!("`tools` restricts `{key}`, which matches no tool; {hint}");
    let suggest = |name: &str| format!("did you mean `{name}`?");
    let near_miss = tools.iter().find(|tool| match key.split_once('.') {
        None => is_near_miss(key, &tool.name),
        Some(("*", tool_part)) => is_near_miss(tool_part, &tool.name),
        Some(_) => get_tool_part(&tool.server).is_some_and(|tool_part| is_near_miss(tool_part, &tool.name)),
    });
    if let Some(tool) = near_miss {
        return Some(describe(suggest(&if key.contains('.') {
            tool.full_name()
        } else {
            tool.name.clone()
        })));
    }
    if let Some((server_part, tool_part)) = key.split_once('.')
        && !server_part.contains('*')
        && !tools.iter().any(|tool| get_tool_part(&tool.server).is_some())
        && let Some(server) =
            find_nearest(server_part, &tools.iter().map(|tool| &*tool.server).collect::<Vec<_>>())
    {
        return Some(describe(suggest(&format!("{server}.{tool_part}"))));
    }
    // A pattern may be a precaution, and a bare name may belong to an unlisted server. `tools --classify` writes
    // `effect`, so such an entry outlives a tool that the server has dropped.
    let must_match = !key.contains('*')
        && (key.contains('.') || unlisted_servers.is_empty())
        && (settings.hidden == Some(true) || narrows_allow(settings) || !settings.bind.is_empty());
    must_match.then(|| {
        describe(format!("correct or remove the entry, or write `{key}*` if the tool may be absent"))
    })
}

fn is_restriction(settings: &ToolSettings) -> bool {
    settings.hidden == Some(true)
        || narrows_allow(settings)
        || settings.effect == Some(Access::Write)
        || settings.trusted.is_some()
        || !settings.bind.is_empty()
        || settings.content.is_some() && settings.allow.is_none()
        || [settings.idempotent, settings.parallel].contains(&Some(false))
}

fn narrows_allow(settings: &ToolSettings) -> bool {
    settings.allow.as_ref().is_some_and(|allow| *allow != Allow::Flag(true))
}

/// Whether a name, or a pattern with `*` at its ends, is a few typing errors from matching `tool_name`.
pub(super) fn is_near_miss(pattern: &str, tool_name: &str) -> bool {
    let normalize = |text: &str| text.chars().map(fold_character).collect::<Vec<_>>();
    let (literal, name) = (normalize(pattern.trim_matches('*')), normalize(tool_name));
    let max_distance = match literal.len() {
        0..4 => 0,
        9.. if !pattern.contains('*') => 2,
        _ => 1,
    };
    let is_close = |part: &[char]| {
        // `get_value` and `set_value` are different tools.
        let differs_in_first_letter = part.first() != literal.first() && part.get(1..) == literal.get(1..);
        !differs_in_first_letter && strsim::generic_damerau_levenshtein(&literal, part) <= max_distance
    };
    let last_start = if pattern.starts_with('*') { name.len() } else { 0 };
    (0..=last_start).filter_map(|start| name.get(start..)).any(|suffix| {
        if pattern.ends_with('*') {
            (literal.len()..=literal.len() + 1).filter_map(|length| suffix.get(..length)).any(is_close)
                || is_close(suffix)
        } else {
            is_close(suffix)
        }
    })
}

/// Maps full-width letters, as an input method types them, to ASCII, and ignores case and `-` against `_`.
fn fold_character(character: char) -> char {
    const FULL_WIDTH_OFFSET: u32 = 'ａ' as u32 - 'a' as u32;
    let character = match character {
        '！'..='～' => char::from_u32(u32::from(character) - FULL_WIDTH_OFFSET).unwrap_or(character),
        other => other,
    };
    if character == '-' { '_' } else { character.to_ascii_lowercase() }
}
