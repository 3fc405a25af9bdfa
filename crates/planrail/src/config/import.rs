//! A server's `from` key, which reads its definition from another client's config, so that no secret is copied.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value as Json};

use super::search::list_client_files;
use super::source::Source;
use super::tool_filter::apply_filters;
use super::variables::Variables;
use super::{ConfigError, ServerConfig};

/// The servers that other MCP clients on this machine define.
#[derive(Debug, Default)]
pub struct ClientServers {
    /// The file that defines each enabled server, by server name. A project's file takes precedence over a user's.
    pub paths: BTreeMap<String, PathBuf>,
    /// The errors of the files that were skipped.
    pub errors: Vec<ConfigError>,
}

impl ClientServers {
    /// Reads the well-known config files in `project_directory` and in the user's directories. It starts no server.
    pub fn find(project_directory: &Path) -> Self {
        let mut found = Self::default();
        for path in list_client_files(project_directory) {
            match path.and_then(|path| Ok((list_server_names(&path)?, path))) {
                Ok((names, path)) => {
                    for name in names {
                        found.paths.entry(name).or_insert_with(|| path.clone());
                    }
                }
                Err(error) => found.errors.push(error),
            }
        }
        found
    }
}

/// Returns the entries of `mcpServers` or `servers` in a file's `root` object.
pub(super) fn get_server_entries(root: &Json) -> Option<&Map<String, Json>> {
    root.get("mcpServers").or(root.get("servers"))?.as_object()
}

/// Replaces `server`, which was parsed from `local_entry`, with the server `name` in the file at `path`.
///
/// The keys of `local_entry` override that file's, and the tool filters of both apply. An error in that file sets
/// `unavailable`, so that it fails only this server.
pub(super) fn import_server(
    server: &mut ServerConfig,
    name: &str,
    local_entry: &Json,
    path: &Path,
    project: &Variables,
) {
    match load_server(path, name, local_entry, project) {
        Ok(imported) => {
            let local = std::mem::replace(server, imported);
            server.disabled |= local.disabled;
            server.tool_filter.allowlists.extend(local.tool_filter.allowlists);
            server.tool_filter.denylist.extend(local.tool_filter.denylist);
            server.tool_filter.global_denylist.extend(local.tool_filter.global_denylist);
        }
        Err(error) => server.unavailable = Some(error.to_string()),
    }
}

fn load_server(
    path: &Path,
    name: &str,
    local_entry: &Json,
    project: &Variables,
) -> Result<ServerConfig, ConfigError> {
    let text = std::fs::read_to_string(path).map_err(|error| ConfigError::from_read_error(path, error))?;
    let mut source = Source::parse(path, &text)?;
    let root: Json = source.deserialize()?;
    let mut servers = BTreeMap::new();
    let mut parse_entry = || {
        let entry = get_server_entries(&root).and_then(|entries| entries.get(name)?.as_object());
        let mut entry = entry.ok_or("this file has no such server")?.clone();
        entry.extend(local_entry.as_object().cloned().unwrap_or_default());
        // Serde's message would quote the value, which may be a secret.
        let mut server =
            serde_json::from_value(entry.into()).map_err(|_| "a key has a value of the wrong type")?;
        project.derive_for_file(&source).expand_server(&mut server)?;
        servers.insert(name.to_owned(), server);
        Ok::<_, String>(())
    };
    if let Err(message) = parse_entry() {
        source.add_problem_at_key(&["mcpServers", name], format!("server `{name}`: {message}"));
    }
    apply_filters(&root, &mut servers, &mut source);
    source.check_problems()?;
    Ok(servers.remove(name).unwrap_or_default())
}

/// Returns the names of the enabled servers in the file at `path`, except Planrail's own gateway.
fn list_server_names(path: &Path) -> Result<Vec<String>, ConfigError> {
    let text = std::fs::read_to_string(path).map_err(|error| ConfigError::from_read_error(path, error))?;
    let source = Source::parse(path, &text)?;
    let (root, variables): (Json, _) = (source.deserialize()?, Variables::new(&source, &|_| None));
    let mut names = Vec::new();
    for name in get_server_entries(&root).into_iter().flat_map(Map::keys) {
        // An invalid entry is listed, so that the user sees its error when it fails to start.
        let server = load_server(path, name, &Json::Null, &variables).unwrap_or_default();
        let arguments: Vec<_> = server.command.iter().chain(&server.args).map(Path::new).collect();
        let is_gateway = arguments.iter().any(|it| it.file_stem().is_some_and(|stem| stem == "planrail"))
            && arguments.contains(&Path::new("mcp"));
        if server.enabled && !server.disabled && !is_gateway {
            names.push(name.clone());
        }
    }
    Ok(names)
}
