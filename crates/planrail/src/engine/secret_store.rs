//! Keeps each run's secrets in memory while the run is unfinished, and fetches missing ones with `secret_command`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use planrail_core::{ContextValues, RunId};
use planrail_util::lock;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use crate::mcp::RunSecrets;

/// How long unused supplied secrets are kept. Another process may have finished their run.
const SUPPLIED_TTL: Duration = Duration::from_hours(30 * 24);
/// A resume fetches an older value again, and an unused one is dropped.
const FETCHED_TTL: Duration = Duration::from_mins(5);
const PURGE_INTERVAL: Duration = Duration::from_mins(1);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_CONCURRENT_COMMANDS: usize = 16;
const MAX_OUTPUT_BYTES: u64 = 64 << 10;

pub(super) struct SecretStore {
    /// The program and its arguments. It is empty if none is configured.
    command: Vec<String>,
    command_permits: Semaphore,
    supplied: ExpiringMap<RunSecrets>,
    /// Each is locked during a fetch, so that the parallel calls of one run get the same values.
    fetched: ExpiringMap<Arc<tokio::sync::Mutex<FetchedSecrets>>>,
}

#[derive(Default)]
struct FetchedSecrets {
    /// The context that the command received.
    context: ContextValues,
    /// By name, the time of the fetch and the value or error.
    results: BTreeMap<String, (Instant, Result<String, String>)>,
}

/// A map whose entries are dropped after `ttl` without an access.
struct ExpiringMap<T> {
    ttl: Duration,
    /// The time of the last purge, and the entries.
    state: Mutex<(Instant, Entries<T>)>,
}

/// Each entry has the time of its last access.
type Entries<T> = HashMap<RunId, (Instant, T)>;

impl SecretStore {
    pub fn new(command: Vec<String>) -> Self {
        Self {
            command,
            command_permits: Semaphore::new(MAX_CONCURRENT_COMMANDS),
            supplied: ExpiringMap::new(SUPPLIED_TTL),
            fetched: ExpiringMap::new(FETCHED_TTL),
        }
    }

    /// Replaces the supplied secrets of `run`.
    pub fn set_supplied(&self, run: &RunId, secrets: RunSecrets) {
        if !secrets.is_empty() {
            self.supplied.update_entry(run, |entry| *entry = Some(secrets));
        }
    }

    pub fn get_supplied(&self, run: &RunId) -> RunSecrets {
        self.supplied.update_entry(run, |entry| entry.clone()).unwrap_or_default()
    }

    pub fn remove_run(&self, run: &RunId) {
        self.supplied.update_entry(run, Option::take);
        self.fetched.update_entry(run, Option::take);
    }

    /// Adds each of `names` that `secrets` lacks, and returns the errors by name. With `is_refresh`, the failed and the
    /// old results of earlier fetches are not reused.
    pub async fn fetch_missing(
        &self,
        (run, context): (&RunId, &ContextValues),
        mut names: BTreeSet<&str>,
        secrets: &mut RunSecrets,
        is_refresh: bool,
    ) -> BTreeMap<String, String> {
        let mut errors = BTreeMap::new();
        names.retain(|name| secrets.get(name).is_none());
        let Some((program, args)) = self.command.split_first().filter(|_| !names.is_empty()) else {
            return errors;
        };
        let fetched = self.fetched.update_entry(run, |entry| entry.get_or_insert_default().clone());
        let mut fetched = fetched.lock().await;
        if fetched.context != *context {
            *fetched = FetchedSecrets { context: context.clone(), results: BTreeMap::new() };
        }
        fetched
            .results
            .retain(|_, (time, result)| !is_refresh || result.is_ok() && time.elapsed() < FETCHED_TTL);
        for name in names {
            if !fetched.results.contains_key(name) {
                let _permit = self.command_permits.acquire().await;
                let input = json!({"run": run, "name": name, "context": context}).to_string();
                let result = run_command(program, args, &input).await.and_then(|value| {
                    let validation = RunSecrets::from_iter([(name, value.as_str())]).validate();
                    validation.map(|()| value).map_err(|reason| format!("printed an invalid value: {reason}"))
                });
                let result =
                    result.map_err(|problem| format!("the `secret_command` program `{program}` {problem}"));
                fetched.results.insert(name.to_owned(), (Instant::now(), result));
            }
            match fetched.results.get(name) {
                Some((_, Ok(value))) => secrets.insert(name, value),
                Some((_, Err(error))) => drop(errors.insert(name.to_owned(), error.clone())),
                None => {}
            }
        }
        errors
    }
}

impl<T> ExpiringMap<T> {
    fn new(ttl: Duration) -> Self {
        Self { ttl, state: Mutex::new((Instant::now(), HashMap::new())) }
    }

    fn update_entry<R>(&self, run: &RunId, update: impl FnOnce(&mut Option<T>) -> R) -> R {
        let (last_purge, entries) = &mut *lock(&self.state);
        if last_purge.elapsed() >= PURGE_INTERVAL {
            *last_purge = Instant::now();
            entries.retain(|_, (last_access, _)| last_access.elapsed() < self.ttl);
        }
        let mut entry = entries.remove(run).map(|(_, value)| value);
        let result = update(&mut entry);
        entries.extend(entry.map(|value| (run.clone(), (Instant::now(), value))));
        result
    }
}

/// Returns the program's output without its line ending. Its stderr is discarded, since it may contain the secret.
async fn run_command(program: &str, args: &[String], input: &str) -> Result<String, String> {
    let run = async {
        let mut command = Command::new(program);
        command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let (mut child, mut output) = (command.kill_on_drop(true).spawn()?, String::new());
        if let Some((mut stdin, stdout)) = child.stdin.take().zip(child.stdout.take()) {
            // The program need not read its input.
            let _ = stdin.write_all(input.as_bytes()).await;
            drop(stdin);
            stdout.take(MAX_OUTPUT_BYTES).read_to_string(&mut output).await?;
        }
        Ok::<_, std::io::Error>((child.wait().await?, output))
    };
    match timeout(COMMAND_TIMEOUT, run).await {
        Ok(Ok((status, output))) if status.success() => Ok(output.trim_end_matches(['\r', '\n']).to_owned()),
        Ok(Ok((status, _))) => Err(format!("failed ({status})")),
        Ok(Err(error)) => Err(format!("could not be run: {error}")),
        Err(_) => Err(format!("timed out after {} s", COMMAND_TIMEOUT.as_secs())),
    }
}
