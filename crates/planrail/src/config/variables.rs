//! Expands `${...}` in a config's strings, as Claude Code, Cursor and VS Code do, and Gemini CLI's `$NAME`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{MAIN_SEPARATOR_STR, Path, PathBuf};
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::env_file::read_env_file;
use super::source::Source;
use super::{OAuthConfig, ServerConfig};
use crate::model::ModelConfig;

/// Any other text after `${`, such as a shell's `${1}` or `${name%.txt}`, is literal.
#[expect(clippy::expect_used, reason = "the pattern is a constant")]
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"\$\$\{|\$\{(?:input:(?<input>[^}]+)|(?<env>env:)?(?<name>[A-Za-z_][A-Za-z0-9_]*|/)(?::-(?<default>[^}]*))?)\}|\$(?<bare>[A-Z_][A-Z0-9_]*)\b";
    Regex::new(pattern).expect("a valid pattern")
});

/// The variables that are in scope in one config file.
pub(super) struct Variables<'a> {
    environment: &'a dyn Fn(&str) -> Option<String>,
    workspace: PathBuf,
    /// VS Code runs servers in the workspace; other clients inherit the working directory.
    pub default_cwd: Option<PathBuf>,
    input_defaults: BTreeMap<String, String>,
}

/// The expansion of one server's or one model's strings.
pub(super) struct Expansion<'a> {
    variables: &'a Variables<'a>,
    /// The server's `envFile` and, once it is expanded, its `env`.
    pub local_variables: BTreeMap<String, String>,
    pub secrets: BTreeMap<String, String>,
    pub problems: Vec<String>,
}

impl<'a> Variables<'a> {
    /// The variables of the imported file `source`. A user-level file has no workspace, and gets this one.
    pub fn derive_for_file(&self, source: &Source) -> Self {
        let variables = Self::new(source, self.environment);
        if super::search::is_user_file(source.path) {
            Self { workspace: self.workspace.clone(), ..variables }
        } else {
            variables
        }
    }

    pub fn new(source: &Source, environment: &'a dyn Fn(&str) -> Option<String>) -> Self {
        let mut workspace = std::path::absolute(source.path).unwrap_or_default();
        workspace.pop();
        let is_vscode = workspace.ends_with(".vscode");
        if is_vscode || workspace.ends_with(".cursor") || workspace.ends_with(".gemini") {
            workspace.pop();
        }
        let inputs = source.root.get_array("inputs").into_iter().flat_map(|inputs| &inputs.elements);
        let input_defaults = inputs
            .filter_map(|input| {
                let text = |key| Some(input.as_object()?.get_string(key)?.value.to_string());
                Some((text("id")?, text("default")?))
            })
            .collect();
        Self { environment, default_cwd: is_vscode.then(|| workspace.clone()), workspace, input_defaults }
    }

    pub fn start_expansion(&self) -> Expansion<'_> {
        Expansion {
            variables: self,
            local_variables: BTreeMap::new(),
            secrets: BTreeMap::new(),
            problems: Vec::new(),
        }
    }

    /// Expands variables and reads `envFile`. An unset variable or an unreadable file sets `unavailable`;
    /// an invalid entry is an error.
    pub fn expand_server(&self, server: &mut ServerConfig) -> Result<(), String> {
        let mut expansion = self.start_expansion();
        if let Some(file) = &mut server.env_file {
            expansion.expand(file);
            expansion.read_env_file(&self.resolve_path(file));
        }
        server.env.values_mut().for_each(|value| expansion.expand_with_bare_references(value));
        expansion.local_variables.extend(server.env.clone());
        server.headers.values_mut().for_each(|value| expansion.expand_with_bare_references(value));
        server.args.iter_mut().for_each(|argument| expansion.expand_argument(argument));
        let OAuthConfig { client_id, client_secret, .. } = &mut server.oauth;
        for text in [&mut server.command, &mut server.url, client_id, client_secret].into_iter().flatten() {
            expansion.expand(text);
        }
        if let Some(command) = server.command.as_mut().filter(|command| command.starts_with("~/")) {
            *command = self.resolve_path(command).display().to_string();
        }
        server.cwd = match server.cwd.take() {
            Some(cwd) => {
                let mut cwd = cwd.display().to_string();
                expansion.expand(&mut cwd);
                Some(self.resolve_path(&cwd))
            }
            None => self.default_cwd.clone(),
        };
        server.env = expansion.local_variables;
        server.secrets = expansion.secrets;
        if expansion.problems.is_empty() {
            return Ok(server.validate()?);
        }
        server.unavailable = Some(expansion.problems.join("; "));
        Ok(())
    }

    /// Expands variables. An unset one sets `unavailable`, and leaves its setting unexpanded.
    pub fn expand_model(&self, model: &mut ModelConfig) {
        if let Some(fallback) = model.fallback.as_deref_mut() {
            self.expand_model(fallback);
        }
        let mut problems = BTreeSet::new();
        let texts = [&mut model.provider, &mut model.name].into_iter();
        for text in
            texts.chain(&mut model.base_url).chain(&mut model.api_key).chain(model.headers.values_mut())
        {
            let (mut expansion, mut expanded) = (self.start_expansion(), text.clone());
            expansion.expand(&mut expanded);
            if expansion.problems.is_empty() {
                *text = expanded;
            }
            problems.extend(expansion.problems);
        }
        model.unavailable = problems.into_iter().reduce(|first, second| format!("{first}; {second}"));
    }

    /// Resolves `path` against the user's home directory if it starts with `~/`, and otherwise against the workspace.
    pub fn resolve_path(&self, path: &str) -> PathBuf {
        match path.strip_prefix("~/").zip(dirs::home_dir()) {
            Some((rest, home)) => home.join(rest),
            None => self.workspace.join(path),
        }
    }

    fn get_built_in(&self, name: &str) -> Option<String> {
        Some(match name {
            "workspaceFolder" => self.workspace.display().to_string(),
            "workspaceFolderBasename" => self.workspace.file_name()?.display().to_string(),
            "userHome" => dirs::home_dir()?.display().to_string(),
            "pathSeparator" | "/" => MAIN_SEPARATOR_STR.into(),
            _ => return None,
        })
    }
}

impl Expansion<'_> {
    /// Expands `${...}` in one pass: a variable's value is not expanded again.
    pub fn expand(&mut self, text: &mut String) {
        self.replace_references(text, |_, _| false);
    }

    /// Also expands `$NAME` at the start of a word, so that a password such as `pa$SWORD` stays literal.
    pub fn expand_with_bare_references(&mut self, text: &mut String) {
        self.replace_references(text, |before, _| before.is_empty() || before.ends_with([' ', ':', '=']));
    }

    /// Also expands an argument that is exactly `$NAME`. Inside an argument, that form may be meant for a shell.
    pub fn expand_argument(&mut self, text: &mut String) {
        self.replace_references(text, |before, after| before.is_empty() && after.is_empty());
    }

    pub fn read_env_file(&mut self, path: &Path) {
        match read_env_file(path) {
            Ok(entries) => self.local_variables = entries,
            Err(reason) => {
                self.problems.push(format!("cannot read its `envFile`, `{}`: {reason}", path.display()))
            }
        }
    }

    /// `is_bare_reference` receives the text before and after a `$NAME`, and returns whether to expand it.
    fn replace_references(&mut self, text: &mut String, is_bare_reference: fn(&str, &str) -> bool) {
        if !text.contains('$') {
            return;
        }
        let get_replacement = |reference: &Captures| {
            let Some(name) = reference.name("bare") else { return self.resolve_reference(reference) };
            let matched = reference.get_match();
            let before = text.get(..matched.start()).unwrap_or_default();
            let after = text.get(matched.end()..).unwrap_or_default();
            if !is_bare_reference(before, after) {
                return matched.as_str().to_owned();
            }
            match self.get_variable(name.as_str()) {
                Some(value) => value,
                None if after.is_empty() => self.report_unset(name.as_str()),
                // Text such as the MQTT topic `$SYS/#`.
                None => matched.as_str().to_owned(),
            }
        };
        *text = REFERENCE.replace_all(text, get_replacement).into_owned();
    }

    fn resolve_reference(&mut self, reference: &Captures) -> String {
        let get_group = |name| reference.name(name).map(|group| group.as_str());
        if let Some(id) = get_group("input") {
            return self.resolve_input(id);
        }
        let Some(name) = get_group("name") else { return "${".into() };
        if get_group("env").is_none()
            && let Some(value) = self.variables.get_built_in(name)
        {
            return value;
        }
        match (self.get_variable(name), get_group("default")) {
            (Some(value), Some(default)) if value.is_empty() => default.into(),
            (Some(value), _) => value,
            (None, Some(default)) => default.into(),
            (None, None) => self.report_unset(name),
        }
    }

    fn report_unset(&mut self, name: &str) -> String {
        let problem = format!(
            "the variable `{name}` is not set; set it, or give a default with `${{{name}:-default}}`"
        );
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
        String::new()
    }

    fn resolve_input(&mut self, id: &str) -> String {
        let name = id.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let name = format!("PLANRAIL_INPUT_{name}");
        self.get_variable(&name).or_else(|| self.variables.input_defaults.get(id).cloned()).unwrap_or_else(
            || {
                self.problems.push(format!("`${{input:{id}}}` has no value; set the variable `{name}`"));
                String::new()
            },
        )
    }

    fn get_variable(&mut self, name: &str) -> Option<String> {
        let value = (self.variables.environment)(name).or_else(|| self.local_variables.get(name).cloned())?;
        self.secrets.insert(name.into(), value.clone());
        Some(value)
    }
}
