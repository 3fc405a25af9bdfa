//! An engine as one run uses it: with that run's context, and with the server instances for its secrets.
//!
//! A scoped engine shares everything else with the engine that it was derived from, so no other module passes a secret.

use std::ops::Deref;
use std::sync::Arc;

use planrail_core::settings::RunLimits;
use planrail_core::{ContextValues, Rejected, Request, RunId};

use super::{CommandExecutor, Engine, Error, Shared, create_run_id};
use crate::mcp::RunSecrets;

/// The run that calls a [`Function`](super::Function).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CallContext {
    /// The run's id.
    pub run: RunId,
    /// The run's context values.
    pub values: Arc<ContextValues>,
}

/// The state of one [`Engine`] value. It dereferences to the state that all scopes share.
pub(super) struct Scope {
    pub executor: CommandExecutor,
    /// The secrets that the scope's caller supplied, without fetched ones.
    pub supplied_secrets: RunSecrets,
    shared: Arc<Shared>,
}

impl Scope {
    pub fn new_root(executor: CommandExecutor, shared: Shared) -> Self {
        Self { executor, supplied_secrets: RunSecrets::default(), shared: Arc::new(shared) }
    }
}

impl Deref for Scope {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.shared
    }
}

impl Default for CallContext {
    fn default() -> Self {
        Self { run: RunId(String::new()), values: Arc::default() }
    }
}

impl Engine {
    /// Returns an engine for one user. It lists the tools that `secrets` give access to, and adds `context` and `secrets`
    /// to each job that it starts. A run that it resumes or decides still uses only its own.
    pub async fn for_user(&self, context: ContextValues, secrets: RunSecrets) -> Result<Self, Error> {
        secrets.validate().map_err(Error::Setup)?;
        Ok(self.scope_to_run(&create_run_id(), &context, secrets).await)
    }

    /// Replaces the secrets of an unfinished run, for its next resume or decision. Only the run's own user may do so.
    pub async fn supply_secrets(&self, run: &str, secrets: RunSecrets) -> Result<(), Error> {
        secrets.validate().map_err(Error::Setup)?;
        let outcome = self.outcome(run).await?;
        if outcome.is_final() {
            return Err(Error::Refused(Rejected::run_ended(&outcome.run)));
        }
        self.0.secret_store.set_supplied(&outcome.run, secrets);
        Ok(())
    }

    /// For an external driver: returns the engine that starts or resumes `run`. It fetches what `secrets` lacks.
    pub async fn scope_to_run(&self, run: &RunId, context: &ContextValues, secrets: RunSecrets) -> Self {
        self.derive_scope(run, context, secrets, true).await
    }

    /// As [`scope_to_run`](Self::scope_to_run), for a tool call, which reuses the results of the run's earlier fetches.
    pub async fn scope_to_call(&self, run: &RunId, context: &ContextValues, secrets: RunSecrets) -> Self {
        self.derive_scope(run, context, secrets, false).await
    }

    /// Completes and validates a job's context, secrets and limits, and returns the engine for its run `id`.
    pub(super) async fn scope_to_job(
        &self,
        id: &RunId,
        request: &mut Request,
        (secrets, limits): (&RunSecrets, &RunLimits),
    ) -> Result<Self, Error> {
        for (name, value) in self.0.executor.call_context.values.iter() {
            request.context.entry(name.clone()).or_insert_with(|| value.clone());
        }
        request.inherit_context();
        let secrets: RunSecrets = self.0.supplied_secrets.iter().chain(secrets.iter()).collect();
        let validation = request.validate_inputs().and_then(|()| secrets.validate());
        validation.and_then(|()| validate_limits(limits)).map_err(Error::Setup)?;
        Ok(self.scope_to_run(id, &request.context, secrets).await)
    }

    async fn derive_scope(
        &self,
        run: &RunId,
        context: &ContextValues,
        supplied: RunSecrets,
        is_refresh: bool,
    ) -> Self {
        let (mut secrets, names) = (supplied.clone(), self.servers().list_secret_names());
        let errors = self.0.secret_store.fetch_missing((run, context), names, &mut secrets, is_refresh).await;
        let executor = CommandExecutor {
            registry: self
                .0
                .executor
                .registry
                .with_servers(self.servers().with_run_secrets(&secrets, &errors)),
            models: self.0.executor.models.clone(),
            call_context: CallContext { run: run.clone(), values: Arc::new(context.clone()) },
        };
        Self(Arc::new(Scope { executor, supplied_secrets: supplied, shared: self.0.shared.clone() }))
    }
}

fn validate_limits(limits: &RunLimits) -> Result<(), String> {
    for (key, seconds) in [
        ("limits.call_seconds", limits.call_seconds),
        ("limits.long_sleep_seconds", limits.long_sleep_seconds),
        ("limits.seconds", limits.seconds),
    ] {
        seconds.map(|seconds| planrail_util::parse_timeout(key, seconds)).transpose()?;
    }
    match limits.cost {
        Some(cost) if !(0.0..f64::INFINITY).contains(&cost) => {
            Err(format!("`limits.cost` must be a number that is not negative, not {cost}"))
        }
        _ => Ok(()),
    }
}
