//! The authenticated user of a request, and every rule about what that user may do.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use planrail::{Decision, Error, Job, Outcome, QuestionKind};
use schemars::JsonSchema;
use serde::Serialize;

use super::{ApiError, Role, ServerOptions, User};

/// The interval at which an open stream checks that its token is still valid.
const REVOCATION_POLL_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Caller {
    user: Arc<User>,
    token: Arc<str>,
    pub options: Arc<ServerOptions>,
}

/// The user of the request's token.
#[derive(Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Identity {
    name: String,
    roles: BTreeSet<Role>,
    can_start: bool,
    can_approve_own: bool,
    can_approve_others: bool,
}

impl Caller {
    pub async fn authenticate(options: Arc<ServerOptions>, token: &str) -> Result<Self, ApiError> {
        let token: Arc<str> = token.into();
        let user = match options.token.authenticate(&token) {
            Some(admin) => Some(admin),
            None => {
                let (store, token) = (options.named_tokens.clone(), token.clone());
                let result = tokio::task::spawn_blocking(move || store.authenticate(&token)).await;
                result.map_err(|error| Error::Internal(error.to_string()))?.map_err(|error| {
                    // The client is not authenticated, so the path is only logged.
                    tracing::error!(%error, "cannot read a named token");
                    Error::Internal("the token store cannot be read".to_owned())
                })?
            }
        };
        let message = "the token is missing or wrong: send `Authorization: Bearer TOKEN`";
        let user = user.ok_or_else(|| ApiError::new(StatusCode::UNAUTHORIZED, message))?;
        Ok(Self { user: Arc::new(user), token, options })
    }

    /// Returns once the caller's token is no longer valid.
    pub async fn wait_for_revocation(self) {
        while Self::authenticate(self.options.clone(), &self.token).await.is_ok() {
            tokio::time::sleep(REVOCATION_POLL_INTERVAL).await;
        }
    }

    pub fn name(&self) -> &str {
        &self.user.name
    }

    pub fn to_identity(&self) -> Identity {
        Identity {
            name: self.user.name.clone(),
            roles: self.user.roles.clone(),
            can_start: self.can_start(),
            can_approve_own: self.can_approve_own(),
            can_approve_others: self.can_approve_others(),
        }
    }

    /// The requester that the caller's queries are restricted to, or `None` if the caller reads every run.
    pub fn get_requester_filter(&self) -> Option<String> {
        (!self.can_approve_others()).then(|| self.user.name.clone())
    }

    /// A caller that can read a run can also deny or skip its calls, answer its questions, resume it and cancel it.
    pub fn can_read(&self, outcome: &Outcome) -> bool {
        self.can_approve_others() || self.is_requester(outcome)
    }

    /// Checks the fields of `job`, and sets its requester and the token's context values.
    pub fn authorize_job(&self, job: &mut Job) -> Result<(), ApiError> {
        let User { name, context: pinned_context, allow_context, .. } = &*self.user;
        self.require(self.can_start(), "start runs")?;
        self.require(
            job.allow.is_empty() || self.can_approve_own(),
            "set `allow`, which approves its own calls",
        )?;
        self.require(job.request.instructions.is_empty() || self.is_admin(), "set `instructions`")?;
        for (key, value) in &job.request.context {
            let is_permitted = match pinned_context.get(key) {
                Some(pinned_value) => value == pinned_value,
                None => self.is_admin() || allow_context.contains(key),
            };
            self.require(is_permitted, &format!("set `{key}` in `context`"))?;
        }
        job.request
            .context
            .extend(pinned_context.iter().map(|(key, value)| (key.clone(), value.as_str().into())));
        job.request.requester = Some(name.clone());
        Ok(())
    }

    /// A follow-up inherits the context and the variables of `previous`, so reading that run is not sufficient.
    pub fn authorize_follow_up(&self, previous: &Outcome) -> Result<(), ApiError> {
        self.require(self.is_requester(previous) || self.is_admin(), "follow up another user's run")
    }

    /// A run never uses the secrets of another user, such as its approver.
    pub fn authorize_secrets(&self, outcome: &Outcome) -> Result<(), ApiError> {
        let is_permitted = self.is_requester(outcome) || (outcome.requester.is_none() && self.is_admin());
        self.require(is_permitted, "supply `secrets` for another user's run")
    }

    /// Checks `decisions` on the run with `outcome`, which the caller can read.
    pub fn authorize_decisions(
        &self,
        outcome: &Outcome,
        decisions: &[(String, Decision)],
    ) -> Result<(), ApiError> {
        let (can_approve, action) = match self.is_requester(outcome) {
            true => (self.can_approve_own(), "approve its own runs"),
            false => (self.can_approve_others(), "approve another user's runs"),
        };
        let kinds: HashMap<_, _> =
            outcome.waiting.iter().map(|question| (&question.id, question.kind)).collect();
        for (id, decision) in decisions {
            match (decision, kinds.get(id)) {
                (Decision::Deny { .. } | Decision::Skip, _)
                | (Decision::Resolve(_), Some(QuestionKind::Question)) => {}
                // The id may belong to an unknown outcome by the time that the decision is applied.
                (Decision::Resolve(_), None) if !can_approve => {
                    return Err(ApiError::from_stale_question(format!("the run is not waiting on `{id}`")));
                }
                (Decision::AlwaysAllow | Decision::OnlyReads | Decision::Stateless, _) => {
                    self.require(can_approve, action)?;
                    self.require(self.is_admin(), "make a decision that is saved in the config")?;
                }
                _ => self.require(can_approve, action)?,
            }
        }
        Ok(())
    }

    fn is_admin(&self) -> bool {
        self.user.roles.contains(&Role::Admin)
    }

    fn is_requester(&self, outcome: &Outcome) -> bool {
        outcome.requester.as_ref() == Some(&self.user.name)
    }

    fn can_start(&self) -> bool {
        self.user.roles.iter().any(|role| *role != Role::Approver)
    }

    fn can_approve_own(&self) -> bool {
        self.options.allows_self_approval && self.user.roles.iter().any(|role| *role != Role::Requester)
    }

    fn can_approve_others(&self) -> bool {
        self.is_admin() || self.user.roles.contains(&Role::Approver)
    }

    fn require(&self, is_permitted: bool, action: &str) -> Result<(), ApiError> {
        let create_error = || {
            ApiError::new(StatusCode::FORBIDDEN, format!("the token `{}` may not {action}", self.user.name))
        };
        is_permitted.ok_or_else(create_error)
    }
}
