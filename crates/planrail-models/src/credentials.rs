//! Selects a model's credentials: an API key, or a command that prints an expiring token.

use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;
use tokio::sync::Mutex;
use tokio::time::timeout;
use url::Url;

use super::error::{ErrorKind, ProviderError};
use super::provider::{Env, Provider};
use super::{ConnectError, ModelConfig};

const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
const GCLOUD_COMMAND: [&str; 4] = ["gcloud", "auth", "application-default", "print-access-token"];
/// A shorter key is a placeholder for a local server, such as `ollama`, which can be an ordinary word in a result.
const MIN_SECRET_LENGTH: usize = 16;

pub(super) enum Credentials {
    None,
    /// The user's `headers` authenticate.
    Headers,
    /// `source` is the setting or the variable that contains the key.
    Key {
        source: String,
        key: String,
    },
    Command(TokenCommand),
}

pub(super) struct TokenCommand {
    arguments: Vec<String>,
    /// It is locked while the command runs, so that concurrent requests share one run.
    token: Mutex<Option<String>>,
}

impl Credentials {
    pub fn resolve(
        provider: Provider,
        config: &ModelConfig,
        base: &Url,
        env: Env,
    ) -> Result<Self, ConnectError> {
        let from_key = |source: &str, key: &str| match key.trim() {
            "" => Self::None,
            key => Self::Key { source: source.into(), key: key.into() },
        };
        let from_command = |arguments| Self::Command(TokenCommand { arguments, token: Mutex::default() });
        let describe_conflict =
            |first, second| ConnectError(format!("`{config}` has both `{first}` and `{second}`: keep one"));
        match (&config.api_key, &config.api_key_env, &config.token_command) {
            (Some(_), Some(_), _) => return Err(describe_conflict("api_key", "api_key_env")),
            (Some(_), _, Some(_)) => return Err(describe_conflict("api_key", "token_command")),
            (_, Some(_), Some(_)) => return Err(describe_conflict("api_key_env", "token_command")),
            (Some(key), ..) => return Ok(from_key("api_key", key)),
            (.., Some(arguments)) => return Ok(from_command(arguments.clone())),
            (_, Some(variable), _) => {
                // A key that was pasted here by mistake must not be printed as a variable's name.
                let is_name =
                    variable.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
                return match env(variable) {
                    Some(key) => Ok(from_key(variable, &key)),
                    None if is_name => Err(ConnectError(format!("`{config}` needs a key: set `{variable}`"))),
                    None => Err(ConnectError(format!(
                        "`{config}` needs a key: `api_key_env` names no environment variable that is set"
                    ))),
                };
            }
            (None, None, None) => {}
        }

        // Default credentials are sent only to the provider, or to a URL from the same environment.
        let is_own_url = provider.owns_url(base);
        let variables =
            if is_own_url || config.base_url.is_none() { provider.get_key_variables() } else { &[] };
        let mut header_names = config.headers.keys().map(|name| name.to_lowercase());
        if let Some((variable, key)) = variables.iter().find_map(|variable| Some((variable, env(variable)?)))
        {
            Ok(from_key(variable, &key))
        } else if header_names.any(|name| name == "authorization" || name.ends_with("api-key")) {
            Ok(Self::Headers)
        } else if !is_own_url {
            Ok(Self::None)
        } else if provider == Provider::Vertex {
            Ok(from_command(GCLOUD_COMMAND.map(String::from).into()))
        } else {
            let variable = if provider == Provider::Gemini { "GEMINI_API_KEY" } else { variables[0] };
            Err(ConnectError(format!("`{config}` needs a key: set `{variable}`")))
        }
    }

    /// The hint that follows an authentication error.
    pub fn format_hint(&self) -> String {
        match self {
            Self::None => "No key was sent: name the variable that contains it in `api_key_env`".into(),
            Self::Headers => "Check the key in `headers`".into(),
            Self::Key { source, .. } => format!("Check the key in `{source}`"),
            Self::Command(command) => {
                format!("Check the account of `{}` (`token_command`)", command.arguments[0])
            }
        }
    }
}

impl TokenCommand {
    /// Returns the cached token. Runs the command if there is none, or if the server has rejected that one.
    pub async fn get_token(&self, rejected_token: Option<&str>) -> Result<String, ProviderError> {
        let mut cached = self.token.lock().await;
        if let Some(token) = cached.take_if(|token| Some(token.as_str()) != rejected_token) {
            return Ok(cached.insert(token).clone());
        }
        *cached = None;
        let token = self.run_command().await.map_err(|cause| {
            let message = format!("has no token: `{}` (`token_command`) {cause}", self.arguments[0]);
            ProviderError::new(ErrorKind::Permanent, message)
        })?;
        Ok(cached.insert(token).clone())
    }

    /// The error never quotes stdout, which can contain a token.
    async fn run_command(&self) -> Result<String, String> {
        // This also finds `gcloud.cmd` on Windows.
        let program = which::which(&self.arguments[0]).map_err(|_| "was not found or is not executable")?;
        let mut command = Command::new(program);
        let output = command.args(&self.arguments[1..]).stdin(Stdio::null()).kill_on_drop(true).output();
        let output = timeout(COMMAND_TIMEOUT, output)
            .await
            .map_err(|_| format!("did not exit within {} s", COMMAND_TIMEOUT.as_secs()))?
            .map_err(|error| format!("could not be run: {error}"))?;
        if !output.status.success() {
            return Err(format!(
                "failed with {}: {}",
                output.status,
                String::from_utf8_lossy(&output.stderr)
            ));
        }
        let token = output.stdout.trim_ascii();
        if token.is_empty() || !token.iter().all(u8::is_ascii_graphic) {
            return Err("must print one token and nothing else".into());
        }
        Ok(String::from_utf8_lossy(token).into_owned())
    }
}

impl ModelConfig {
    /// The API keys of this model and its fallbacks, each with its variable's name, for redaction from tool results.
    pub fn list_api_keys(&self) -> Vec<(String, String)> {
        let defaults = Provider::from_name(&self.provider).map_or(&[][..], Provider::get_key_variables);
        let variables = defaults.iter().copied().chain(self.api_key_env.as_deref());
        let keys =
            variables.filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?.trim().to_owned())));
        keys.chain(self.api_key.clone().map(|key| ("api_key".into(), key)))
            .filter(|(_, key)| key.len() >= MIN_SECRET_LENGTH)
            .chain(self.fallback.iter().flat_map(|fallback| fallback.list_api_keys()))
            .collect()
    }
}
