//! Finding and listing runs, from Temporal's own index and each workflow's memo.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::pin::pin;
use std::time::UNIX_EPOCH;

use futures::{Stream, StreamExt, TryStreamExt};
use planrail::engine::{Filter, LAST_RUN};
use planrail_core::{EVALUATOR_VERSION, Micros, Outcome, RunId, Status};
use temporalio_client::errors::ClientError;
use temporalio_client::{Memo, WorkflowExecution, WorkflowExecutionStatus};

use super::TemporalClient;
use crate::error::{Error, format_error_chain};
use crate::messages::{ExactJson, ID_PREFIX, SUMMARY_MEMO_KEY, Summary, parse_run_id};

/// How many runs are looked up at once.
const MAX_CONCURRENT_LOOKUPS: usize = 16;

pub(super) struct WorkflowDescription {
    pub is_open: bool,
    /// Temporal's run id, which changes with each history.
    pub execution_id: String,
    status: WorkflowExecutionStatus,
    /// Only a row of the index has it.
    close_time: Option<Micros>,
    /// `None` if the job has not been validated yet, or was rejected.
    summary: Option<Summary>,
}

impl TemporalClient {
    /// The one run whose id is, or starts with, `prefix`.
    pub(crate) async fn find_run(&self, prefix: &str) -> Result<RunId, Error> {
        let no_such_run = || Error::NoSuchRun(prefix.to_owned());
        if !is_valid_prefix(prefix) {
            return Err(no_such_run());
        }
        if prefix == LAST_RUN {
            let newest = self.list_outcomes(&Filter { limit: Some(1), ..Filter::default() }).await?;
            return newest.into_iter().next().map(|outcome| outcome.run).ok_or_else(no_such_run);
        }
        let exact_id = RunId(prefix.to_owned());
        match self.describe_run(&exact_id).await {
            Err(Error::NoSuchRun(_)) => {}
            description => return description.map(|_| exact_id),
        }
        let found = self.search_workflows(format!("WorkflowId STARTS_WITH '{ID_PREFIX}{prefix}'"));
        let mut matches: Vec<_> = found.take(3).map_ok(|(id, _)| id).try_collect().await?;
        if matches.len() > 1 {
            return Err(Error::AmbiguousRun { prefix: prefix.to_owned(), matches });
        }
        matches.pop().ok_or_else(no_such_run)
    }

    /// Returns the outcome that was recorded when the run last started or stopped.
    pub(crate) async fn fetch_outcome(&self, id: &RunId) -> Result<Outcome, Error> {
        match self.load_outcome(id, self.describe_run(id).await?).await? {
            Some(outcome) => Ok(outcome),
            None => Ok(self.fetch_report(id, false).await?.outcome),
        }
    }

    /// The namespace's runs that match `filter`, newest first. One that began a moment ago may be missing.
    ///
    /// Temporal's index knows only each workflow's id, times and whether it is open, so the memos are matched here.
    pub(crate) async fn list_outcomes(&self, filter: &Filter) -> Result<Vec<Outcome>, Error> {
        let cursor = match &filter.before {
            Some(run) => Some(get_sort_key(&self.fetch_outcome(&self.find_cursor_run(run).await?).await?)),
            None => None,
        };
        let limit = filter.limit.unwrap_or(usize::MAX);
        let Some(condition) = build_condition(filter).filter(|_| limit > 0) else { return Ok(Vec::new()) };
        let listed = self.search_workflows(condition).map(|row| self.resolve_listed_run(row, filter));
        let mut listed = pin!(listed.buffered(MAX_CONCURRENT_LOOKUPS));
        let (mut matches, mut latest_keys) = (BTreeMap::new(), HashMap::new());
        // The index has open runs first, in no useful order, and then the others by when they closed.
        while let Some((close_time, outcome)) = listed.try_next().await? {
            // A run starts before it closes, so no later row is newer than the matches that started after this time.
            if let Some(close_time) = close_time {
                let newer_matches = matches.range((close_time, RunId(String::new()))..).map(|(_, it)| it);
                let has_page = matches.len() >= limit
                    && newer_matches
                        .filter(|it| is_latest(filter, &latest_keys, it))
                        .nth(limit - 1)
                        .is_some();
                if has_page || filter.since.is_some_and(|since| close_time < since) {
                    break;
                }
            }
            let Some(outcome) = outcome else { continue };
            let key = get_sort_key(&outcome);
            let latest_key = latest_keys.entry(outcome.get_conversation_id().clone()).or_insert(key.clone());
            *latest_key = key.clone().max(latest_key.clone());
            if filter.matches(&outcome) && cursor.as_ref().is_none_or(|cursor| key < *cursor) {
                matches.insert(key, outcome);
            }
        }
        Ok(matches.into_values().rev().filter(|it| is_latest(filter, &latest_keys, it)).take(limit).collect())
    }

    /// It is boxed, because finding `last` lists runs.
    fn find_cursor_run<'a>(&'a self, run: &'a str) -> futures::future::BoxFuture<'a, Result<RunId, Error>> {
        Box::pin(self.find_run(run))
    }

    pub(super) async fn describe_run(&self, id: &RunId) -> Result<WorkflowDescription, Error> {
        let found = self
            .get_handle(id)
            .describe(Default::default())
            .await
            .map_err(|error| self.convert_interaction_error(id, error))?;
        Ok(WorkflowDescription::new(found.run_id(), found.status(), &found.memo()))
    }

    /// Returns the time at which the index has the run closed, and its outcome unless it has another requester.
    async fn resolve_listed_run(
        &self,
        listed: Result<(RunId, WorkflowDescription), Error>,
        filter: &Filter,
    ) -> Result<(Option<Micros>, Option<Outcome>), Error> {
        let (id, listed) = listed?;
        let close_time = listed.close_time;
        let has_other_requester =
            |outcome: &Outcome| filter.requester.is_some() && filter.requester != outcome.requester;
        if listed.get_outcome().is_some_and(has_other_requester) {
            return Ok((close_time, None));
        }
        // The index lags, and only a closed run cannot have changed since.
        let description = if listed.is_open { self.describe_run(&id).await? } else { listed };
        Ok((close_time, self.load_outcome(&id, description).await?.filter(|it| !has_other_requester(it))))
    }

    async fn load_outcome(
        &self,
        id: &RunId,
        description: WorkflowDescription,
    ) -> Result<Option<Outcome>, Error> {
        let Some(Summary { started, outcome, .. }) = description.summary else { return Ok(None) };
        let completed = description.status == WorkflowExecutionStatus::Completed;
        let mut outcome = match outcome {
            Some(outcome) => outcome,
            None if completed => {
                self.wait_for_result(id).await?.map_err(|_| Error::NoSuchRun(id.0.clone()))?.outcome
            }
            None => self.fetch_report(id, false).await?.outcome,
        };
        if outcome.status == Status::Running && outcome.wake_time.is_none() {
            // The memo is as old as the last decision, so these calls may have been sent.
            outcome.queued.clear();
        }
        if !description.is_open && !completed {
            (outcome.error_kind, outcome.wake_time) = (Some(planrail_core::ErrorKind::Cancelled), None);
            let error = "the run's workflow was ended from outside; a write in flight may have taken effect";
            (outcome.status, outcome.error, outcome.waiting) =
                (Status::Failed, Some(error.to_owned()), Vec::new());
            outcome.unsent.append(&mut outcome.queued);
        }
        Ok(Some(Outcome { started, ..outcome }))
    }

    fn search_workflows(
        &self,
        condition: String,
    ) -> impl Stream<Item = Result<(RunId, WorkflowDescription), Error>> {
        let query = format!("{condition} AND ExecutionStatus != 'ContinuedAsNew'");
        let row = |found: WorkflowExecution| {
            let id = parse_run_id(found.id());
            let since_epoch = found.close_time().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
            let close_time = since_epoch.and_then(|duration| duration.as_micros().try_into().ok());
            (
                id,
                WorkflowDescription {
                    close_time,
                    ..WorkflowDescription::new(found.run_id(), found.status(), &found.memo())
                },
            )
        };
        // An upgraded run is listed before the execution that it replaced.
        let mut seen = HashSet::new();
        let rows = self.temporal.list_workflows(query, Default::default()).map_ok(row);
        rows.try_filter(move |(id, _)| std::future::ready(seen.insert(id.clone()))).map_err(|error| {
            match error {
                ClientError::Rpc(status) => self.settings.convert_status(&status),
                error => Error::Failed(format_error_chain(&error)),
            }
        })
    }
}

impl WorkflowDescription {
    fn new(execution_id: &str, status: WorkflowExecutionStatus, memo: &Memo) -> Self {
        let summary = memo.get(SUMMARY_MEMO_KEY).ok().flatten().map(|ExactJson(summary)| summary);
        Self {
            is_open: status == WorkflowExecutionStatus::Running,
            execution_id: execution_id.to_owned(),
            status,
            close_time: None,
            summary,
        }
    }

    /// Whether an earlier evaluator version started this execution.
    pub fn is_older(&self) -> bool {
        self.summary.as_ref().is_some_and(|summary| summary.evaluator < EVALUATOR_VERSION)
    }

    pub fn get_outcome(&self) -> Option<&Outcome> {
        self.summary.as_ref()?.outcome.as_ref()
    }
}

/// The start time and the id of a run.
type SortKey = (Micros, RunId);

fn get_sort_key(outcome: &Outcome) -> SortKey {
    (outcome.started, outcome.run.clone())
}

/// Whether `outcome` satisfies `filter.latest_in_conversation`, given the newest run of each conversation so far.
fn is_latest(filter: &Filter, latest_keys: &HashMap<RunId, SortKey>, outcome: &Outcome) -> bool {
    !filter.latest_in_conversation
        || latest_keys.get(outcome.get_conversation_id()).is_some_and(|(_, id)| *id == outcome.run)
}

/// The part of `filter` that the index evaluates, or `None` if no run can match.
fn build_condition(filter: &Filter) -> Option<String> {
    let mut condition = "WorkflowType = 'planrail'".to_owned();
    if let Some(prefix) = filter.id_prefix.as_ref().filter(|prefix| !prefix.is_empty()) {
        let prefix = Some(prefix.to_ascii_lowercase()).filter(|prefix| is_valid_prefix(prefix))?;
        condition += &format!(" AND WorkflowId STARTS_WITH '{ID_PREFIX}{prefix}'");
    }
    if matches!(filter.status, Some(Status::Running | Status::Waiting)) && !filter.latest_in_conversation {
        condition += " AND ExecutionStatus = 'Running'";
    }
    Some(condition)
}

/// This check also prevents injection into the visibility query.
fn is_valid_prefix(prefix: &str) -> bool {
    (1..=64).contains(&prefix.len()) && prefix.bytes().all(|byte| byte.is_ascii_alphanumeric())
}
