//! The input of a run.

use planrail_core::host::RunOverrides;
use planrail_core::settings::RunLimits;
use planrail_core::{Attachment, Request, RunId, Strategy};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::mcp::RunSecrets;

use super::{Error, create_run_id};

/// A request, with the settings that apply only to this run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Job {
    /// The goal or the plan.
    #[serde(flatten)]
    pub request: Request,
    /// Rules on top of the config's.
    pub rules: Vec<String>,
    /// Names or patterns of tools that get `"allow": true`.
    pub allow: Vec<String>,
    /// An ended run that this one follows up. With `request.conversation`, it may be unfinished.
    pub continues: Option<String>,
    /// Limits below the config's.
    #[serde(skip_serializing_if = "RunLimits::is_empty")]
    pub limits: RunLimits,
    /// Values for the servers' `${secret:NAME}`. They are never serialized.
    #[serde(skip_serializing)]
    pub secrets: RunSecrets,
    /// The run's id, in place of a random one: 10 to 64 lowercase letters and digits. If a run already has it, the start
    /// fails with [`Error::DuplicateRun`], so a start can be retried safely.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<RunId>,
    /// The time that plans and models see as the run's start, in place of the clock's. See [`Job::now`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub now: Option<String>,
}

impl Job {
    /// A goal for the model to plan.
    pub fn goal(goal: impl Into<String>) -> Self {
        Request { goal: Some(goal.into()), ..Request::default() }.into()
    }

    /// A plan's source, in the plan language or JSON.
    pub fn plan(source: impl Into<String>) -> Self {
        Request { plan: Some(source.into()), ..Request::default() }.into()
    }

    /// Gives a plan a goal, and with it a replanner and a written answer.
    pub fn with_goal(mut self, goal: impl Into<String>) -> Self {
        self.request.goal = Some(goal.into());
        self
    }

    /// Sets one of the plan's `param`s.
    pub fn param(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.request.params.insert(name.into(), value.into());
        self
    }

    /// Adds a file to the untrusted list `attachments`, which plans and `explore` read.
    pub fn attach(mut self, attachment: Attachment) -> Self {
        self.request.attachments.push(attachment);
        self
    }

    /// Sets a trusted value that plans read as `context[name]`, and that a tool's `bind` can use.
    pub fn context(mut self, name: impl Into<String>, value: impl Into<Json>) -> Self {
        self.request.context.insert(name.into(), value.into());
        self
    }

    /// Sets the value of `${secret:NAME}` for this run.
    pub fn secret(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.secrets.insert(name, value);
        self
    }

    /// Sets the JSON Schema that the run's value must fit.
    pub fn returns(mut self, schema: impl Into<Json>) -> Self {
        self.request.returns = Some(schema.into());
        self
    }

    /// Lowers the config's limits for this run.
    pub fn limits(mut self, limits: RunLimits) -> Self {
        self.limits = limits;
        self
    }

    /// Adds a rule to the config's.
    pub fn rule(mut self, rule: impl Into<String>) -> Self {
        self.rules.push(rule.into());
        self
    }

    /// Allows a tool, by name or pattern, without approval.
    pub fn allow(mut self, tool: impl Into<String>) -> Self {
        self.allow.push(tool.into());
        self
    }

    /// Requires a user's approval of each plan before any of it runs.
    pub fn review(mut self) -> Self {
        self.request.review = true;
        self
    }

    /// Selects planning or ReAct.
    pub fn strategy(mut self, strategy: Strategy) -> Self {
        self.request.strategy = strategy;
        self
    }

    /// Makes this job a follow-up to the ended `run`.
    pub fn continues(mut self, run: impl Into<String>) -> Self {
        self.continues = Some(run.into());
        self
    }

    /// Makes this job a follow-up to the newest run of a conversation, which may be unfinished. `conversation` is the
    /// id of any run in it.
    pub fn in_conversation(mut self, conversation: impl Into<String>) -> Self {
        self.request.conversation = Some(conversation.into());
        self
    }

    /// Adds standing text to the config's `instructions`, for this run.
    pub fn instructions(mut self, instructions: impl Into<String>) -> Self {
        self.request.instructions = instructions.into();
        self
    }

    /// Sets the run's clock, as in `2027-03-01T09:00+05:30` or `2027-03-01T09:00[Asia/Kolkata]`. A date or a time with
    /// no offset or zone is local.
    pub fn now(mut self, time: impl Into<String>) -> Self {
        self.now = Some(time.into());
        self
    }

    /// Removes and validates `id`, or creates a random id.
    pub fn take_run_id(&mut self) -> Result<RunId, Error> {
        let Some(id) = self.id.take() else { return Ok(create_run_id()) };
        let is_valid = (10..=64).contains(&id.0.len())
            && id.0.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
        let error = Error::Setup(format!("the run id `{id}` is not 10 to 64 lowercase letters and digits"));
        is_valid.then_some(id).ok_or(error)
    }

    /// Rebuilds the job of a stored run, without its secrets and without its link to earlier turns.
    pub fn from_stored(request: Request, RunOverrides { rules, allow, limits }: RunOverrides) -> Self {
        Self { rules, allow, limits, ..Request { earlier_turns: None, conversation: None, ..request }.into() }
    }

    /// Returns what the job adds to the config.
    pub fn get_overrides(&self) -> RunOverrides {
        RunOverrides { rules: self.rules.clone(), allow: self.allow.clone(), limits: self.limits }
    }
}

impl From<Request> for Job {
    fn from(request: Request) -> Self {
        Self { request, ..Self::default() }
    }
}
