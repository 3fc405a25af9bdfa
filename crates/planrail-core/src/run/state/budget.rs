//! The run's usage, and the admission of model calls within `limits.tokens` and `limits.cost`.
//!
//! A call in flight reserves its prompt and its `max_tokens`. A call that does not fit beside the reservations
//! stays queued until replies release them.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use super::{Job, RunContext};
use crate::model::{ModelReply, ModelRequest, Role, Tokens, estimate_tokens};
use crate::protocol::{TaskId, Usage};
use crate::settings::{Limits, Prices};

#[derive(Default)]
pub struct Budget {
    usage: Usage,
    in_flight: BTreeMap<TaskId, ModelTask>,
    queued: VecDeque<ModelTask>,
    /// The total for the prompts of `queued`.
    queued_prompts: Amount,
    /// The `max_tokens` with which a role's retry succeeded after a truncated reply. Later calls start with it.
    raised_max_tokens: HashMap<Role, u32>,
    /// A JSON plan's `max_steps`, and the steps that count towards it.
    max_steps: Option<u32>,
    step_count: u32,
}

pub struct ModelTask {
    pub id: TaskId,
    pub job: Job,
    pub request: Arc<ModelRequest>,
    /// It repeats a request whose reply was truncated.
    pub follows_truncation: bool,
    prompt_tokens: u64,
    /// The `max_tokens` of the attempt in flight, or 0 if there is none.
    reserved_tokens: u32,
    is_capped: bool,
    /// It is in `usage.model_calls`, so sending it again after a resume does not count.
    is_counted: bool,
    streamed_bytes: u64,
}

/// The first queued call, and what the limits leave for it.
pub struct Admission {
    pub task: ModelTask,
    /// The queued calls, this one included, that are not in `usage.model_calls` yet.
    pub new_call_count: u64,
    pub max_tokens: u64,
    pub available_tokens: u64,
    pub tightest_limit: Option<LimitError>,
}

#[derive(Clone)]
pub struct LimitError {
    /// The key in `limits`.
    pub key: String,
    pub message: String,
}

#[derive(Clone, Copy, Default)]
struct Amount {
    tokens: u64,
    cost: f64,
}

impl std::ops::Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { tokens: self.tokens.saturating_add(other.tokens), cost: self.cost + other.cost }
    }
}

impl LimitError {
    pub fn new(key: &str, message: String) -> Self {
        Self { key: key.to_owned(), message }
    }

    /// `limit` is the limit's value with its unit.
    pub fn from_reached(key: &str, limit: &str) -> Self {
        Self::new(key, format!("the run reached its limit of {limit} (`limits.{key}`)"))
    }

    fn from_tokens(limit: u64) -> Self {
        Self::from_reached("tokens", &format!("{limit} tokens"))
    }

    fn from_cost(limit: f64) -> Self {
        Self::from_reached("cost", &format!("{limit} in cost"))
    }
}

impl ModelTask {
    pub fn new(id: TaskId, job: Job, request: ModelRequest, follows_truncation: bool) -> Self {
        Self {
            id,
            job,
            follows_truncation,
            prompt_tokens: request.estimate_tokens(),
            request: Arc::new(request),
            reserved_tokens: 0,
            is_capped: false,
            is_counted: false,
            streamed_bytes: 0,
        }
    }

    /// Whether a limit lowered the `max_tokens` of the last attempt.
    pub fn is_capped(&self) -> bool {
        self.is_capped
    }

    pub fn count_streamed_text(&mut self, text: &str) {
        self.streamed_bytes += text.len() as u64;
    }

    /// The prompt's tokens, with `output` output tokens.
    fn get_tokens(&self, output: u64) -> Tokens {
        Tokens { input: self.prompt_tokens, output, ..Tokens::default() }
    }

    fn get_prices(&self, context: &RunContext) -> Option<Prices> {
        context.get_capabilities(self.request.role).prices
    }

    fn get_amount(&self, output: u64, context: &RunContext) -> Amount {
        let prices = self.get_prices(context).unwrap_or_default();
        Amount { tokens: self.prompt_tokens + output, cost: prices.compute_cost(self.get_tokens(output)) }
    }
}

impl Budget {
    pub fn with_usage(usage: Usage) -> Self {
        Self { usage, ..Self::default() }
    }

    pub fn usage(&self) -> Usage {
        self.usage
    }

    pub fn count_tool_call(&mut self) {
        self.usage.tool_calls += 1;
    }

    /// The first plan with a `max_steps` sets it for the run.
    pub fn set_max_steps(&mut self, max_steps: Option<u32>) {
        self.max_steps = self.max_steps.or(max_steps);
    }

    /// Counts one step. Returns `max_steps` if the count now exceeds it.
    pub fn count_step(&mut self) -> Option<u32> {
        let max_steps = self.max_steps?;
        self.step_count += 1;
        (self.step_count > max_steps).then_some(max_steps)
    }

    pub fn list_in_flight(&self) -> impl ExactSizeIterator<Item = &TaskId> {
        self.in_flight.keys()
    }

    pub fn remove_in_flight(&mut self, id: &TaskId) -> Option<ModelTask> {
        self.in_flight.remove(id)
    }

    pub fn insert_in_flight(&mut self, task: ModelTask) {
        self.in_flight.insert(task.id.clone(), task);
    }

    /// Removes the calls in flight, then the queued ones.
    pub fn drain_tasks(&mut self) -> Vec<ModelTask> {
        self.queued_prompts = Amount::default();
        std::mem::take(&mut self.in_flight).into_values().chain(self.queued.drain(..)).collect()
    }

    pub fn enqueue(&mut self, task: ModelTask, context: &RunContext) {
        self.queued_prompts = self.queued_prompts + task.get_amount(0, context);
        self.queued.push_back(task);
    }

    /// The caller passes the result to [`admit`](Self::admit) or [`requeue`](Self::requeue).
    pub fn dequeue(&mut self, limits: &Limits, context: &RunContext) -> Option<Admission> {
        let task = self.queued.pop_front()?;
        let role = task.request.role;
        let capabilities = context.get_capabilities(role);
        let min_tokens = capabilities.default_max_tokens.max(self.raised_max_tokens.get(&role).copied());
        let max_tokens =
            capabilities.max_tokens.unwrap_or(task.request.max_tokens.max(min_tokens.unwrap_or(0))).into();
        let (available_tokens, tightest_limit) = self.get_available_tokens(role, limits, context);
        let new_call_count = if task.is_counted { 0 } else { self.queued.len() as u64 + 1 };
        Some(Admission { task, new_call_count, max_tokens, available_tokens, tightest_limit })
    }

    pub fn requeue(&mut self, admission: Admission) {
        self.queued.push_front(admission.task);
    }

    /// Reserves the call's tokens, and returns the request to send.
    pub fn admit(&mut self, admission: Admission, context: &RunContext) -> (TaskId, Arc<ModelRequest>) {
        let Admission { mut task, max_tokens, available_tokens, .. } = admission;
        let (prompt, queued) = (task.get_amount(0, context), &mut self.queued_prompts);
        *queued =
            Amount { tokens: queued.tokens - prompt.tokens, cost: (queued.cost - prompt.cost).max(0.0) };
        task.is_capped = available_tokens < max_tokens;
        task.reserved_tokens = u32::try_from(max_tokens.min(available_tokens).max(1)).unwrap_or(u32::MAX);
        self.usage.model_calls += u64::from(!std::mem::replace(&mut task.is_counted, true));
        let request = match task.reserved_tokens {
            max_tokens if max_tokens == task.request.max_tokens => task.request.clone(),
            max_tokens => Arc::new(ModelRequest { max_tokens, ..(*task.request).clone() }),
        };
        let id = task.id.clone();
        self.insert_in_flight(task);
        (id, request)
    }

    /// Replaces the reservation of `task` with the tokens of its `reply`. Returns the attempt's `max_tokens`.
    pub fn record_reply(
        &mut self,
        task: &mut ModelTask,
        reply: Option<&ModelReply>,
        context: &RunContext,
    ) -> u32 {
        let prices = reply.and_then(|reply| reply.prices).or(task.get_prices(context));
        add_tokens(&mut self.usage, reply.map_or(Tokens::default(), |reply| reply.tokens), prices);
        if task.follows_truncation && reply.is_some_and(|reply| !reply.cut) {
            self.raised_max_tokens.insert(task.request.role, task.request.max_tokens);
        }
        std::mem::take(&mut task.reserved_tokens)
    }

    /// Adds an estimate for an attempt that failed after it had streamed `text`.
    pub fn record_failed_attempt(&mut self, task: &mut ModelTask, text: &str, context: &RunContext) {
        if !text.is_empty() {
            task.streamed_bytes = 0;
            add_tokens(&mut self.usage, task.get_tokens(estimate_tokens(text)), task.get_prices(context));
        }
    }

    /// Replaces the reservation of each call in flight with an estimate, since its reply will not be read.
    pub fn record_discarded_calls(&mut self, context: &RunContext) {
        for task in self.in_flight.values_mut().filter(|task| task.reserved_tokens > 0) {
            task.reserved_tokens = 0;
            let output = std::mem::take(&mut task.streamed_bytes).div_ceil(4);
            add_tokens(&mut self.usage, task.get_tokens(output), task.get_prices(context));
        }
    }

    /// Returns an error if the usage exceeds `limits.tokens` or `limits.cost`.
    pub fn check_token_limits(&self, limits: &Limits) -> Option<LimitError> {
        let used = self.get_used_amount();
        let by_tokens = limits.tokens.filter(|limit| used.tokens > *limit).map(LimitError::from_tokens);
        by_tokens.or(limits.cost.filter(|limit| used.cost > *limit).map(LimitError::from_cost))
    }

    /// The output tokens that `limits` leave for a call in `role`, beside the reservations and all queued
    /// prompts, and the error of the tightest limit.
    pub fn get_available_tokens(
        &self,
        role: Role,
        limits: &Limits,
        context: &RunContext,
    ) -> (u64, Option<LimitError>) {
        if limits.tokens.is_none() && limits.cost.is_none() {
            return (u64::MAX, None);
        }
        let reserved =
            self.in_flight.values().map(|task| task.get_amount(task.reserved_tokens.into(), context));
        let total = reserved.fold(self.get_used_amount() + self.queued_prompts, |sum, amount| sum + amount);
        let price = context.get_capabilities(role).prices.unwrap_or_default().output;
        let by_tokens =
            limits.tokens.map(|limit| (limit.saturating_sub(total.tokens), LimitError::from_tokens(limit)));
        let by_cost = limits.cost.map(|limit| {
            let is_free = price <= 0.0 && total.cost <= limit;
            let tokens = if is_free { u64::MAX } else { ((limit - total.cost) * 1e6 / price) as u64 };
            (tokens, LimitError::from_cost(limit))
        });
        let tightest = by_tokens.into_iter().chain(by_cost).min_by_key(|(tokens, _)| *tokens);
        tightest.map_or((u64::MAX, None), |(tokens, error)| (tokens, Some(error)))
    }

    fn get_used_amount(&self) -> Amount {
        let tokens = self.usage.tokens_in.saturating_add(self.usage.tokens_out);
        Amount { tokens, cost: self.usage.cost.unwrap_or(0.0) }
    }
}

fn add_tokens(usage: &mut Usage, tokens: Tokens, prices: Option<Prices>) {
    usage.tokens_in = usage.tokens_in.saturating_add(tokens.input);
    usage.tokens_out = usage.tokens_out.saturating_add(tokens.output);
    if let Some(prices) = prices {
        *usage.cost.get_or_insert(0.0) += prices.compute_cost(tokens);
    }
}
