//! `planrail init`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use planrail::Config;
use planrail::config::{ClientServers, DEFAULT_PATH};
use serde_json::json;

use super::tools::{classify_tools, format_server_health};
use crate::cli::errors::{self, UsageError};
use crate::cli::input::{self, NO, YES};
use crate::cli::output::{self, cyan, dim, green};
use crate::cli::{Context, Exit, text};

/// The model to use if a provider's API key variable is set, in order of precedence.
const DEFAULT_MODELS: [(&str, &str); 4] = [
    ("ANTHROPIC_API_KEY", "anthropic:claude-sonnet-5-6"),
    ("OPENAI_API_KEY", "openai-responses:gpt-6.2-sol"),
    ("GEMINI_API_KEY", "gemini:gemini-flash-latest"),
    ("GOOGLE_API_KEY", "gemini:gemini-flash-latest"),
];

/// Create a config from the MCP servers and API keys on this machine
///
/// It starts each server, and has the model classify the tools. It copies no key, and never overwrites a file.
#[derive(clap::Args)]
pub struct Args {
    /// Use every server that is found, and save the classification, without confirmation
    #[arg(long)]
    yes: bool,
}

pub async fn run(args: Args, cx: &Context) -> Result<Exit> {
    cx.reject_temporal()?;
    let path = std::path::absolute(cx.config_flag().unwrap_or(DEFAULT_PATH.as_ref()))?;
    if path.symlink_metadata().is_ok() {
        bail!(UsageError(format!("`{}` already exists; edit it, or remove it first", path.display())));
    }
    let project_directory = path.parent().unwrap_or(&path);
    let ClientServers { paths, errors: file_errors } = ClientServers::find(project_directory);
    file_errors.iter().for_each(|error| errors::print_note(&error.to_string()));
    let mut sources = BTreeMap::new();
    for (name, source_path) in paths {
        let source = abbreviate_path(&source_path, project_directory);
        output::eprint_line(format!(
            "Found the server `{}` in {}",
            text::escape_line(&name),
            dim(text::escape_line(&source))
        ));
        if args.yes
            || !input::is_interactive()
            || input::read_choice("Use it?", &[YES, NO]).await? == Some(YES)
        {
            sources.insert(name, source);
        }
    }
    let model = cx.model_flag().map(ToString::to_string).or_else(find_default_model);

    File::create_new(&path)
        .and_then(|mut file| file.write_all(format_config(&sources, model.as_deref()).as_bytes()))
        .with_context(|| format!("cannot create `{}`", path.display()))?;
    output::eprint_line(format!("{} {}", green("Created"), text::escape_line(&path.to_string_lossy())));

    let config = Config::load(&path)?;
    let settings = config.settings();
    let engine = cx.open_engine_for(config)?;
    let inventory = engine.inventory().await?;
    inventory.servers.iter().flat_map(format_server_health).for_each(output::eprint_line);
    let mut is_classified = false;
    if sources.is_empty() {
        errors::print_note("no MCP server was added; add one under `mcpServers`");
    } else if model.is_some() {
        // The file is usable without a classification, so a model error does not fail the command.
        match classify_tools(cx, &engine, &inventory, &settings, args.yes).await {
            Ok((_, is_saved)) => is_classified = is_saved,
            Err(error) => errors::print_note(&format!("the tools were not classified: {error:#}")),
        }
    }
    if model.is_none() {
        errors::print_note("no API key was found; set `model`, and then run `planrail tools --classify`");
    }
    output::eprint_line(format!(
        "{}\n  {}",
        dim("To run a goal:"),
        cyan(cx.format_command(["run", "YOUR GOAL"]))
    ));
    if cx.is_json() {
        output::print_json(&json!({
            "path": path.to_string_lossy(), "model": model, "servers": inventory.servers, "classified": is_classified,
        }))?;
    }
    Ok(Exit::Done)
}

fn find_default_model() -> Option<String> {
    let is_set = |variable| std::env::var(variable).is_ok_and(|key| !key.trim().is_empty());
    DEFAULT_MODELS.iter().find(|(variable, _)| is_set(variable)).map(|(_, model)| (*model).to_owned())
}

/// Returns `path` relative to `project_directory` or to `~`, so that the config works for other users of the project.
fn abbreviate_path(path: &Path, project_directory: &Path) -> String {
    let under_home = || Some(PathBuf::from("~/").join(path.strip_prefix(std::env::home_dir()?).ok()?));
    let relative = path.strip_prefix(project_directory).ok().map(Path::to_owned).or_else(under_home);
    relative.as_deref().unwrap_or(path).display().to_string()
}

/// `sources` maps each server's name to the file that defines it.
fn format_config(sources: &BTreeMap<String, String>, model: Option<&str>) -> String {
    let entries = sources
        .iter()
        .map(|(name, source)| format!("\n    {}: {{\"from\": {}}}", json!(name), json!(source)));
    let servers = entries.collect::<Vec<_>>().join(",");
    let model = model
        .map_or(r#"// "model": "ollama:qwen3""#.to_owned(), |model| format!(r#""model": {}"#, json!(model)));
    format!(
        r#"{{
  // A server has a `command` and `args`, or a `url`. With `from`, its definition and keys stay in that file.
  "mcpServers": {{{servers}
  }},

  // `provider:name`. The API key is read from the provider's environment variable.
  {model},

  // Settings by `server.tool`. A write requires approval unless it has `allow`, and `"effect": "read"` marks a read.
  "tools": {{}}
}}
"#
    )
}
