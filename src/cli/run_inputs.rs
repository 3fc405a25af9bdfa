//! The options that describe one run's user and result: `--context`, `--secret`, `--returns` and `--limit`.

use anyhow::Result;
use planrail::settings::RunLimits;
use planrail::{ContextValues, Engine, Job, RunSecrets};
use serde_json::{Map, Value as Json};

use super::errors::UsageError;

#[derive(clap::Args)]
pub struct UserOptions {
    /// Set a trusted string that plans read as `context["NAME"]`, and that a tool's `bind` can use
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_assignment)]
    context: Vec<(String, String)>,
    #[command(flatten)]
    secrets: SecretOptions,
}

#[derive(clap::Args)]
pub struct SecretOptions {
    /// Supply `${secret:NAME}` from `env:VARIABLE` or `file:PATH`; by default, from the variable `NAME`
    // It has no value parser, because clap would print a secret that was passed by mistake.
    #[arg(long, value_name = "NAME[=SOURCE]")]
    secret: Vec<String>,
}

#[derive(clap::Args)]
pub struct RunInputs {
    #[command(flatten)]
    user: UserOptions,
    /// A JSON Schema that the run's value must fit, as JSON text or a file
    #[arg(long, value_name = "SCHEMA", value_parser = parse_schema)]
    returns: Option<Json>,
    /// Lower one of the config's `limits` for this run, such as `tool_calls=20`
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_limit)]
    limit: Vec<(String, Json)>,
}

pub struct User {
    context: ContextValues,
    secrets: RunSecrets,
}

impl RunInputs {
    pub fn apply_to(self, mut job: Job) -> Result<Job> {
        let User { context, secrets } = self.user.read_user()?;
        (job.request.context, job.secrets) = (context, secrets);
        job.request.returns = self.returns;
        job.limits = serde_json::from_value(Json::Object(self.limit.into_iter().collect()))?;
        Ok(job)
    }
}

impl UserOptions {
    /// Call it before the config is loaded, which may change the working directory.
    pub fn read_user(&self) -> Result<User, UsageError> {
        let context =
            self.context.iter().map(|(name, value)| (name.clone(), value.as_str().into())).collect();
        Ok(User { context, secrets: self.secrets.read_secrets()? })
    }
}

impl User {
    pub async fn scope_engine(self, engine: Engine) -> Result<Engine> {
        if self.context.is_empty() && self.secrets.is_empty() {
            return Ok(engine);
        }
        Ok(engine.for_user(self.context, self.secrets).await?)
    }
}

impl SecretOptions {
    pub fn read_secrets(&self) -> Result<RunSecrets, UsageError> {
        self.secret.iter().map(|option| read_secret(option).map_err(UsageError)).collect()
    }
}

pub fn parse_assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

/// A value is never accepted directly, since other users can read a process's arguments.
fn read_secret(option: &str) -> Result<(&str, String), String> {
    let (name, source) = match option.split_once('=') {
        Some((name, source)) => (name, source.split_once(':')),
        None => (option, Some(("env", option))),
    };
    let value = match source {
        Some(("env", variable)) => std::env::var(variable)
            .map_err(|_| format!("the variable `{variable}` is not set, or is not UTF-8")),
        Some(("file", path)) => std::fs::read_to_string(path)
            .map(|text| text.trim_end_matches(['\r', '\n']).to_owned())
            .map_err(|error| format!("cannot read `{path}`: {error}")),
        _ => {
            Err("its source must be `env:VARIABLE` or `file:PATH`, since a process's arguments are public"
                .into())
        }
    };
    value.map(|value| (name, value)).map_err(|problem| format!("`--secret {name}`: {problem}"))
}

fn parse_schema(text: &str) -> Result<Json, String> {
    let json = match text.trim_start().starts_with('{') {
        true => text.to_owned(),
        false => std::fs::read_to_string(text).map_err(|error| format!("cannot read the file: {error}"))?,
    };
    serde_json::from_str(&json).map_err(|error| format!("it is not JSON: {error}"))
}

fn parse_limit(text: &str) -> Result<(String, Json), String> {
    let (name, value) = parse_assignment(text)?;
    let value = Json::Number(value.parse().map_err(|_| format!("`{value}` is not a number"))?);
    let limits = Json::Object(Map::from_iter([(name.clone(), value.clone())]));
    serde_json::from_value::<RunLimits>(limits).map(|_| (name, value)).map_err(|error| error.to_string())
}
