//! One entry of `mcpServers`. It accepts the key names of the other clients that read the same file.

mod secret_references;
mod tool_filter;

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU16;
use std::path::PathBuf;

use planrail_util::parse_timeout;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

pub use self::tool_filter::{ToolFilter, matches_entry};
use crate::ConfigError;

/// An MCP server: a `command` to run, or a `url`.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, expecting = "an object with `command` or `url`")]
pub struct ServerConfig {
    /// By default `stdio` for a `command`; for a `url`, `http` and then `sse`.
    #[serde(rename = "type")]
    #[schemars(with = "Option<String>", extend("examples" = ["stdio", "http", "sse"]))]
    pub transport: Option<Transport>,
    /// The program, without its arguments.
    pub command: Option<String>,
    /// The program's arguments.
    #[serde(deserialize_with = "deserialize_scalar_list")]
    #[schemars(with = "Vec<Scalar>")]
    pub args: Vec<String>,
    /// The program's environment, beyond a few basics such as `PATH` and `HOME`.
    #[serde(deserialize_with = "deserialize_scalar_map")]
    #[schemars(with = "BTreeMap<String, Option<Scalar>>")]
    pub env: BTreeMap<String, String>,
    /// A file of `NAME=value` lines, added to `env` when the config is loaded.
    #[serde(rename = "envFile")]
    pub env_file: Option<String>,
    /// The program's working directory.
    pub cwd: Option<PathBuf>,
    /// The URL of an HTTP server.
    #[serde(alias = "serverUrl", alias = "httpUrl")]
    pub url: Option<String>,
    /// Sent with every HTTP request.
    #[serde(deserialize_with = "deserialize_scalar_map")]
    #[schemars(with = "BTreeMap<String, Option<Scalar>>")]
    pub headers: BTreeMap<String, String>,
    /// OAuth settings for an HTTP server.
    #[serde(alias = "auth")]
    pub oauth: OAuthConfig,
    /// Omits the server when the config is loaded.
    pub disabled: bool,
    /// `false` is the same as `"disabled": true`.
    pub enabled: bool,
    /// Whether the server's results may influence a write without the user's approval.
    pub trusted: bool,
    /// Whether the server keeps state in its session, such as a selected database or an open page.
    pub stateful: Option<bool>,
    /// How long a session that a waiting run has changed is kept for a later command. 0 keeps none.
    pub session_idle_seconds: f64,
    /// How many calls may be in flight at once.
    pub concurrency: NonZeroU16,
    /// How long the server may take to start and list its tools.
    pub startup_seconds: f64,
    /// With `${secret:NAME}`: how many instances may run at once. By default 32 for a `command`, and 256 for a `url`.
    pub max_instances: Option<NonZeroU16>,
    /// With `${secret:NAME}`: the time without a call after which an instance is stopped.
    pub instance_idle_seconds: f64,
    /// The tools that `includeTools`, `excludeTools` and similar keys hide.
    #[serde(skip)]
    pub tool_filter: ToolFilter,
    /// The values of the expanded variables, by name, for redaction.
    #[serde(skip)]
    pub secrets: BTreeMap<String, String>,
    /// The reason that the server cannot start, if that does not invalidate the whole config.
    #[serde(skip)]
    pub unavailable: Option<String>,
}

/// The transport of an MCP server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    /// The standard input and output of a child process.
    #[serde(alias = "local")]
    Stdio,
    /// Streamable HTTP.
    #[serde(alias = "streamable-http", alias = "streamableHttp", alias = "streamable_http")]
    Http,
    /// The deprecated HTTP+SSE transport, with one event stream and a separate URL for requests.
    Sse,
}

/// OAuth settings, for a provider without dynamic client registration.
#[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, expecting = "an object")]
pub struct OAuthConfig {
    /// The OAuth grant type.
    pub grant: Grant,
    /// The id of a registered client.
    #[serde(alias = "clientId", alias = "CLIENT_ID")]
    pub client_id: Option<String>,
    /// The secret of a registered client.
    #[serde(alias = "clientSecret", alias = "CLIENT_SECRET")]
    pub client_secret: Option<String>,
    /// The HTTPS URL of a client ID metadata document.
    pub client_metadata_url: Option<String>,
    /// The scopes to request. By default, those that the server requires.
    #[serde(deserialize_with = "deserialize_string_list")]
    #[schemars(with = "StringList")]
    pub scopes: Vec<String>,
    /// The local port of the redirect URL. By default, any free port.
    #[serde(alias = "callbackPort")]
    pub callback_port: Option<u16>,
}

/// An OAuth grant type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Grant {
    /// The user logs in once, in a browser.
    #[default]
    AuthorizationCode,
    /// Tokens are requested with `client_id` and `client_secret`, without a user.
    ClientCredentials,
}

impl Default for ServerConfig {
    fn default() -> Self {
        Self {
            transport: None,
            command: None,
            args: Vec::new(),
            env: BTreeMap::new(),
            env_file: None,
            cwd: None,
            url: None,
            headers: BTreeMap::new(),
            oauth: OAuthConfig::default(),
            disabled: false,
            enabled: true,
            trusted: false,
            stateful: None,
            session_idle_seconds: 1800.0,
            tool_filter: ToolFilter::default(),
            concurrency: NonZeroU16::MIN.saturating_add(31),
            startup_seconds: 30.0,
            max_instances: None,
            instance_idle_seconds: 300.0,
            secrets: BTreeMap::new(),
            unavailable: None,
        }
    }
}

impl ServerConfig {
    /// A server that runs as a child process.
    pub fn stdio(command: impl Into<String>, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let args = args.into_iter().map(Into::into).collect();
        Self { command: Some(command.into()), args, ..Self::default() }
    }

    /// A server at an HTTP URL.
    pub fn http(url: impl Into<String>) -> Self {
        Self { url: Some(url.into()), ..Self::default() }
    }

    /// Checks that the fields describe exactly one server that can be started.
    pub fn validate(&self) -> Result<(), ConfigError> {
        if let Some(reason) = &self.unavailable {
            return Err(ConfigError::Unavailable(reason.clone()));
        }
        parse_timeout("startup_seconds", self.startup_seconds).map_err(ConfigError::InvalidTimeout)?;
        parse_timeout("instance_idle_seconds", self.instance_idle_seconds)
            .map_err(ConfigError::InvalidTimeout)?;
        self.check_secret_references()?;
        if self.session_idle_seconds != 0.0 {
            parse_timeout("session_idle_seconds", self.session_idle_seconds)
                .map_err(ConfigError::InvalidTimeout)?;
        }
        let OAuthConfig { grant, client_id, client_secret, .. } = &self.oauth;
        if *grant == Grant::ClientCredentials && (client_id.is_none() || client_secret.is_none()) {
            return Err(ConfigError::MissingClientCredentials);
        }
        let is_http_url =
            |url| url::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        Err(match (&self.command, &self.url, self.transport) {
            (None, None, _) => ConfigError::MissingCommandOrUrl,
            (Some(_), Some(_), _) => ConfigError::CommandAndUrl,
            (Some(_), None, Some(Transport::Http | Transport::Sse)) => ConfigError::TransportMismatch("url"),
            (None, Some(_), Some(Transport::Stdio)) => ConfigError::TransportMismatch("command"),
            (Some(command), ..) if command.trim().is_empty() => ConfigError::EmptyCommand,
            (_, Some(url), _) if !is_http_url(url) => ConfigError::InvalidUrl,
            _ => return Ok(()),
        })
    }
}

/// Omits `args`, `url`, `headers` and `env`, which can contain secrets.
impl fmt::Debug for ServerConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerConfig")
            .field("transport", &self.transport)
            .field("command", &self.command)
            .field("trusted", &self.trusted)
            .field("concurrency", &self.concurrency)
            .finish_non_exhaustive()
    }
}

// A float is rejected, because the server would receive `1.10` as `1.1`.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string; put this value in quotes")]
enum Scalar {
    String(String),
    Integer(i64),
    Boolean(bool),
}

impl From<Scalar> for String {
    fn from(scalar: Scalar) -> Self {
        match scalar {
            Scalar::String(text) => text,
            Scalar::Integer(number) => number.to_string(),
            Scalar::Boolean(flag) => flag.to_string(),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a list of strings")]
enum StringList {
    List(Vec<String>),
    SpaceSeparated(String),
}

fn deserialize_scalar_list<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let list = Option::<Vec<Scalar>>::deserialize(deserializer)?;
    Ok(list.into_iter().flatten().map(String::from).collect())
}

fn deserialize_scalar_map<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeMap<String, String>, D::Error> {
    let map = Option::<BTreeMap<String, Option<Scalar>>>::deserialize(deserializer)?;
    Ok(map.into_iter().flatten().filter_map(|(name, value)| Some((name, value?.into()))).collect())
}

fn deserialize_string_list<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    Ok(match StringList::deserialize(deserializer)? {
        StringList::List(items) => items,
        StringList::SpaceSeparated(text) => text.split_whitespace().map(String::from).collect(),
    })
}
