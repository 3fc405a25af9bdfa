//! Finds config files: Planrail's own in a directory or its ancestors, and those of other MCP clients.

use std::path::{Path, PathBuf};

use super::{ConfigError, DEFAULT_PATH};

/// The files of Claude Code, VS Code, Cursor and Gemini CLI in a project directory.
const PROJECT_FILES: &[&str] =
    &[".mcp.json", ".vscode/mcp.json", ".cursor/mcp.json", ".gemini/settings.json"];
/// The files of Claude Code, Cursor, Gemini CLI and Windsurf in the user's home directory.
const HOME_FILES: &[&str] =
    &[".claude.json", ".cursor/mcp.json", ".gemini/settings.json", ".codeium/windsurf/mcp_config.json"];
/// The files of Claude Desktop and VS Code in the platform's config directory.
const PLATFORM_FILES: &[&str] = &["Claude/claude_desktop_config.json", "Code/User/mcp.json"];

/// Returns the [`DEFAULT_PATH`] in the absolute `directory`, or else in its nearest ancestor that has one.
///
/// A config executes programs, so one that another user may have planted is a [`ConfigError::ForeignOwner`].
pub fn find_config_file(directory: &Path) -> Result<Option<PathBuf>, ConfigError> {
    let path = directory.ancestors().map(|it| it.join(DEFAULT_PATH)).find(|path| path.exists());
    path.map(|path| check_owner(&path, path.parent() == Some(directory)).map(|()| path)).transpose()
}

/// Returns the existing config files of other MCP clients: those in `project_directory`, and then the user's.
pub(super) fn list_client_files(project_directory: &Path) -> Vec<Result<PathBuf, ConfigError>> {
    let locations = [
        (Some(project_directory.to_owned()), PROJECT_FILES),
        (dirs::home_dir(), HOME_FILES),
        (dirs::config_dir(), PLATFORM_FILES),
    ];
    let paths = locations
        .iter()
        .flat_map(|(directory, names)| names.iter().filter_map(|name| Some(directory.as_ref()?.join(name))));
    paths.filter(|path| path.is_file()).map(|path| check_owner(&path, false).map(|()| path)).collect()
}

/// Fails unless the current user owns `path` and its link target. If `is_in_working_directory`, the user has chosen
/// the directory, so its owner and root are accepted too.
#[cfg(unix)]
fn check_owner(path: &Path, is_in_working_directory: bool) -> Result<(), ConfigError> {
    use std::os::unix::fs::MetadataExt;

    let mut accepted_owners = vec![rustix::process::geteuid().as_raw()];
    if is_in_working_directory {
        accepted_owners.push(0);
        accepted_owners.extend(path.parent().and_then(|it| it.metadata().ok()).map(|it| it.uid()));
    }
    for metadata in [path.symlink_metadata(), path.metadata()] {
        if !accepted_owners
            .contains(&metadata.map_err(|error| ConfigError::from_read_error(path, error))?.uid())
        {
            return Err(ConfigError::ForeignOwner { path: path.to_owned() });
        }
    }
    Ok(())
}

/// The standard library cannot read a file's owner on this platform, so only the user's own profile is accepted.
#[cfg(not(unix))]
fn check_owner(path: &Path, is_in_working_directory: bool) -> Result<(), ConfigError> {
    if is_in_working_directory || dirs::home_dir().is_some_and(|home| path.starts_with(home)) {
        return Ok(());
    }
    Err(ConfigError::ForeignOwner { path: path.to_owned() })
}

/// Whether `path` is a client's user-level config, which applies to every project.
pub(super) fn is_user_file(path: &Path) -> bool {
    let locations = [(dirs::home_dir(), HOME_FILES), (dirs::config_dir(), PLATFORM_FILES)];
    locations.iter().any(|(directory, names)| {
        directory.as_ref().is_some_and(|directory| names.iter().any(|name| directory.join(name) == path))
    })
}
