//! `${secret:NAME}` in a server's `headers` and `env`, which each run resolves with its own secrets.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::ServerConfig;
use crate::{ConfigError, RunSecrets, compile_pattern};

const PREFIX: &str = "${secret:";

static REFERENCE: LazyLock<Regex> = LazyLock::new(|| compile_pattern(r"\$\{secret:([A-Za-z0-9_.-]+)\}"));

impl ServerConfig {
    /// The names in its `${secret:NAME}` references.
    pub(crate) fn list_secret_names(&self) -> BTreeSet<&str> {
        let values = self.headers.values().chain(self.env.values());
        let references = values.flat_map(|value| REFERENCE.captures_iter(value));
        references.filter_map(|reference| Some(reference.get(1)?.as_str())).collect()
    }

    /// Replaces each reference in one pass, so a secret's value is not expanded again.
    pub(crate) fn resolve_secrets(&self, secrets: &RunSecrets) -> Self {
        let mut config = self.clone();
        for value in config.headers.values_mut().chain(config.env.values_mut()) {
            let get_value = |reference: &Captures| {
                let (_, [name]) = reference.extract();
                secrets.get(name).unwrap_or_default().to_owned()
            };
            *value = REFERENCE.replace_all(value, get_value).into_owned();
        }
        config.secrets.retain(|_, value| !value.contains(PREFIX));
        config
    }

    /// Returns the config without the values that contain a reference, whose text is not a secret.
    pub(crate) fn remove_secret_references(&self) -> Self {
        let mut config = self.clone();
        for values in [&mut config.headers, &mut config.env, &mut config.secrets] {
            values.retain(|_, value| !value.contains(PREFIX));
        }
        config
    }

    pub(super) fn check_secret_references(&self) -> Result<(), ConfigError> {
        let directory = self.cwd.as_ref().map(|directory| directory.display().to_string());
        let optional =
            [&self.command, &self.url, &directory, &self.oauth.client_id, &self.oauth.client_secret];
        if optional.into_iter().flatten().chain(&self.args).any(|text| text.contains(PREFIX)) {
            return Err(ConfigError::MisplacedSecret);
        }
        let is_malformed =
            |value: &String| value.matches(PREFIX).count() != REFERENCE.find_iter(value).count();
        match self.headers.iter().chain(&self.env).find(|(_, value)| is_malformed(value)) {
            Some((key, _)) => Err(ConfigError::InvalidSecretName(key.clone())),
            None => Ok(()),
        }
    }
}
