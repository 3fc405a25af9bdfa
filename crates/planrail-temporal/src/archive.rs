//! Reads a run from its workflow's history, without a worker or a workflow replay.
//!
//! Activities contain every call and reply, so the history of any earlier version yields the core's events. A run can
//! therefore outlive the workers of the version that started it.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use planrail_core::history::format1::{self, StoredRun};
use planrail_core::history::{self, Change, LogEntry, replay_log};
use planrail_core::host::ResumeConfig;
use planrail_core::model::ModelRequest;
use planrail_core::tool::ToolReply;
use planrail_core::{
    Decisions, Event, Micros, Outcome, Run, RunConfig, RunId, StartError, Status, TaskId, ToolCommand,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use temporalio_common::protos::temporal::api::common::v1::{Payload, Payloads};
use temporalio_common::protos::temporal::api::enums::v1::TimeoutType;
use temporalio_common::protos::temporal::api::failure::v1::failure::FailureInfo;
use temporalio_common::protos::temporal::api::history::v1::HistoryEvent;
use temporalio_common::protos::temporal::api::history::v1::history_event::Attributes;
use temporalio_common::protos::temporal::api::update::v1::outcome::Value as UpdateOutcome;

use crate::error::{Error, format_error_chain};
use crate::messages::PreparedJob;
use crate::messages::{
    Batch, DecisionError, ModelCall, PrepareJobResult, Record, SLEEP_SUMMARY_PREFIX, SUMMARY_MEMO_KEY,
    Summary, WorkflowOutput,
};
use crate::store::Store;

/// All that a run had done when its history was read.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Archive {
    #[serde(rename = "opened")]
    pub prepared_job: PreparedJob,
    pub entries: Vec<(Micros, LogEntry)>,
    pub outcome: Outcome,
}

struct Reader<'a> {
    store: &'a Store,
    id: &'a RunId,
    prepared_job: Option<PreparedJob>,
    /// What the run had done before its last upgrade.
    base: Option<Archive>,
    setup: RunConfig,
    events: Vec<(Micros, Event)>,
    /// The last outcome in the memo, and how many events it follows.
    outcome: Option<(Outcome, usize)>,
    /// By the id of the event that scheduled each: its type and the writes that it sends.
    activities: HashMap<i64, (String, Vec<ToolCommand>)>,
    /// The writes that no worker started. Scheduling one again is not a new intent.
    unstarted_writes: HashSet<TaskId>,
    /// The sleeps, by the id of the event that started the timer of each.
    sleeps: HashMap<i64, TaskId>,
    /// By the id of the event that accepted the update.
    decisions: HashMap<i64, Decisions>,
    requests: HashMap<TaskId, VecDeque<Arc<ModelRequest>>>,
}

impl Archive {
    /// Reads the events of one execution of the workflow of run `id`.
    pub async fn read(id: &RunId, history: Vec<HistoryEvent>, store: &Store) -> Result<Self, Error> {
        let mut reader = Reader::new(id, store);
        for event in history {
            reader.read_event(event).await?;
        }
        reader.finish()
    }

    /// Rebuilds the run from its record, and returns that record with the recovery applied.
    pub fn recover_run(&self) -> Result<(Run, history::Record), StartError> {
        let (start, tools, mut record) =
            (self.prepared_job.start.clone(), self.prepared_job.tools.clone(), self.build_record());
        let (run, entry) = Run::recover(start, tools, &record, &self.outcome)?;
        record.apply(record.at, entry);
        Ok((run, record))
    }

    pub fn build_record(&self) -> history::Record {
        let mut record = history::Record::with_requests(&self.prepared_job.start);
        self.entries.iter().for_each(|(at, entry)| record.apply(*at, entry.clone()));
        record
    }
}

impl<'a> Reader<'a> {
    fn new(id: &'a RunId, store: &'a Store) -> Self {
        let (prepared_job, base, setup, events, outcome, activities, unstarted_writes, decisions, requests) =
            Default::default();
        Self {
            store,
            id,
            prepared_job,
            base,
            setup,
            events,
            outcome,
            activities,
            unstarted_writes,
            sleeps: HashMap::new(),
            decisions,
            requests,
        }
    }

    async fn read_event(&mut self, event: HistoryEvent) -> Result<(), Error> {
        let at = event
            .event_time
            .map_or(0, |time| time.seconds * 1_000_000 + i64::from(time.nanos / 1000))
            .cast_unsigned();
        match event.attributes {
            Some(Attributes::ActivityTaskScheduledEventAttributes(scheduled)) => {
                let name = scheduled.activity_type.unwrap_or_default().name;
                let writes = self.read_activity_input(at, &name, scheduled.input).await?;
                self.activities.insert(event.event_id, (name, writes));
            }
            Some(Attributes::ActivityTaskCompletedEventAttributes(completed)) => {
                let (name, _) = self.activities.remove(&completed.scheduled_event_id).unwrap_or_default();
                self.read_activity_result(at, &name, completed.result).await?;
            }
            Some(Attributes::ActivityTaskTimedOutEventAttributes(timed_out)) => {
                let is_unstarted = matches!(
                    timed_out.failure.and_then(|failure| failure.failure_info),
                    Some(FailureInfo::TimeoutFailureInfo(info)) if info.timeout_type() == TimeoutType::ScheduleToStart
                );
                self.end_activity(at, timed_out.scheduled_event_id, is_unstarted);
            }
            Some(Attributes::ActivityTaskFailedEventAttributes(failed)) => {
                self.end_activity(at, failed.scheduled_event_id, false);
            }
            Some(Attributes::WorkflowExecutionUpdateAcceptedEventAttributes(accepted)) => {
                let input = accepted.accepted_request.and_then(|request| request.input);
                if let Some(input) = input.filter(|input| input.name != "supply_secrets") {
                    let decisions = self.decode_first(input.args).await?;
                    self.decisions.insert(event.event_id, decisions);
                }
            }
            Some(Attributes::WorkflowExecutionUpdateCompletedEventAttributes(completed)) => {
                if let Some(UpdateOutcome::Success(result)) =
                    completed.outcome.and_then(|outcome| outcome.value)
                    && let Some(decisions) = self.decisions.remove(&completed.accepted_event_id)
                    && let Some(Ok::<u64, DecisionError>(_)) = self.decode_first(Some(result)).await?
                {
                    self.events.push((at, decisions.into_event()));
                }
            }
            Some(Attributes::WorkflowPropertiesModifiedEventAttributes(modified)) => {
                if let Some(memo) =
                    modified.upserted_memo.and_then(|mut memo| memo.fields.remove(SUMMARY_MEMO_KEY))
                {
                    let summary: Summary = self.decode(memo).await?;
                    self.prepared_job
                        .iter_mut()
                        .for_each(|prepared_job| prepared_job.start.at = summary.started);
                    self.outcome = summary.outcome.map(|outcome| (outcome, self.events.len()));
                }
            }
            Some(Attributes::WorkflowExecutionCompletedEventAttributes(completed)) => {
                let output: WorkflowOutput = self.decode_first(completed.result).await?;
                self.outcome = output.ok().map(|progress| (progress.outcome, self.events.len()));
            }
            Some(Attributes::WorkflowExecutionCancelRequestedEventAttributes(_)) => {
                self.events.push((at, Event::Cancelled))
            }
            Some(Attributes::TimerStartedEventAttributes(_)) => {
                if let Some(summary) = event.user_metadata.and_then(|metadata| metadata.summary)
                    && let Some(task) =
                        self.decode::<String>(summary).await?.strip_prefix(SLEEP_SUMMARY_PREFIX)
                {
                    self.sleeps.insert(event.event_id, TaskId(task.into()));
                }
            }
            Some(Attributes::TimerFiredEventAttributes(fired)) => {
                let task = self.sleeps.remove(&fired.started_event_id);
                self.events.push((at, task.map_or(Event::TimedOut, |task| Event::TimerFired { task })));
            }
            _ => {}
        }
        Ok(())
    }

    /// Returns the writes that the activity sends.
    async fn read_activity_input(
        &mut self,
        at: Micros,
        name: &str,
        input: Option<Payloads>,
    ) -> Result<Vec<ToolCommand>, Error> {
        let mut writes = Vec::new();
        if name == "call_tools" {
            writes
                .extend(self.decode_first::<Batch>(input).await?.calls.into_iter().filter(|call| call.write));
            let new_writes = writes.iter().filter(|write| !self.unstarted_writes.remove(&write.task));
            self.events.extend(new_writes.map(|write| (at, write.to_intent_event())));
        } else if name == "call_model" {
            let ModelCall(task, request, _) = self.decode_first(input).await?;
            self.requests.entry(format1::translate_task_id(task)).or_default().push_back(request);
        }
        Ok(writes)
    }

    async fn read_activity_result(
        &mut self,
        at: Micros,
        name: &str,
        result: Option<Payloads>,
    ) -> Result<(), Error> {
        match name {
            "open" => {
                if let Ok(mut prepared_job) =
                    self.decode_first::<PrepareJobResult>(result).await?.prepared_job
                {
                    (prepared_job.start.id, prepared_job.start.at) = (self.id.clone(), at);
                    self.read_record(Record::PreparedJob {
                        prepared_job: Box::new(prepared_job),
                        evaluator: 0,
                    });
                }
            }
            "read_archive" => {
                let archive = self.decode_first(result).await?;
                self.read_record(Record::Upgraded(archive));
                self.setup.servers.clear();
                self.append_resume(at);
            }
            "load_log" => {
                // Each history resumes once, after its last segment.
                self.events.pop_if(|(_, event)| matches!(event, Event::Resumed { .. }));
                self.decode_first::<Vec<Record>>(result)
                    .await?
                    .into_iter()
                    .for_each(|record| self.read_record(record));
                self.setup.servers.clear();
                self.append_resume(at);
            }
            "resume" => {
                if let Ok::<ResumeConfig, String>(config) = self.decode_first(result).await? {
                    self.setup = config.setup;
                    self.append_resume(at);
                }
            }
            "call_tools" | "call_model" => {
                let events: Vec<Event> = self.decode_first(result).await?;
                self.events.extend(events.into_iter().map(|event| (at, event)));
            }
            _ => {}
        }
        Ok(())
    }

    fn read_record(&mut self, record: Record) {
        match record {
            Record::PreparedJob { prepared_job, .. } => {
                (self.setup, self.prepared_job) = (prepared_job.start.setup.clone(), Some(*prepared_job))
            }
            Record::Upgraded(archive) => {
                (self.setup, self.prepared_job) =
                    (archive.build_record().setup, Some(archive.prepared_job.clone()));
                self.base = Some(*archive);
            }
            Record::Event(at, event) => self.events.push((at, event)),
            Record::ResumeConfig(config) => self.setup = config.setup,
        }
    }

    fn append_resume(&mut self, at: Micros) {
        self.events.push((at, Event::Resumed { setup: Box::new(self.setup.clone()), react: false }));
    }

    /// Handles an activity without a result. Its reads are scheduled again, so only its writes produce an event.
    fn end_activity(&mut self, at: Micros, scheduled_event_id: i64, is_unstarted: bool) {
        for write in self.activities.remove(&scheduled_event_id).unwrap_or_default().1 {
            if is_unstarted {
                self.unstarted_writes.insert(write.task);
            } else {
                let reply = ToolReply::NoResponse("its worker gave no result".to_owned());
                self.events.push((at, Event::ToolReplied { task: write.task, reply }));
            }
        }
    }

    fn finish(mut self) -> Result<Archive, Error> {
        let prepared_job = self.prepared_job.ok_or_else(|| Error::NoSuchRun(self.id.0.clone()))?;
        let has_outcome = self.outcome.is_some();
        let (mut outcome, outcome_event_count) =
            self.outcome.unwrap_or_else(|| (create_running_outcome(&prepared_job), 0));
        let base_record = self.base.as_ref().map(|base| (base.build_record(), &base.outcome));
        let (start, tools) = (&prepared_job.start, &prepared_job.tools);
        let base = base_record.as_ref().map(|(record, outcome)| (record, *outcome));
        let stored =
            StoredRun { start, tools, base, events: self.events, outcome: &outcome, outcome_event_count };
        let mut new_entries = format1::convert_log(stored);
        for change in new_entries.iter_mut().flat_map(|(_, entry)| &mut entry.changes) {
            if let Change::ModelCall { id, request, .. } = change {
                *request = self.requests.get_mut(id).and_then(VecDeque::pop_front);
            }
        }
        let mut entries = self.base.map(|base| base.entries).unwrap_or_default();
        entries.append(&mut new_entries);
        // The memo leaves out a large outcome.
        if !has_outcome
            && let Ok(Ok(replayed)) =
                replay_log(start, tools, (&outcome, 0), || entries.iter().cloned().map(Ok::<_, ()>))
        {
            outcome = replayed.run.outcome();
        }
        Ok(Archive { prepared_job, entries, outcome })
    }

    async fn decode_first<T: DeserializeOwned>(&self, payloads: Option<Payloads>) -> Result<T, Error> {
        self.decode(payloads.into_iter().flat_map(|all| all.payloads).next().unwrap_or_default()).await
    }

    async fn decode<T: DeserializeOwned>(&self, payload: Payload) -> Result<T, Error> {
        let describe =
            |reason| Error::Failed(format!("cannot read the history of run `{}`: {reason}", self.id));
        let payload = self
            .store
            .clone()
            .load_payload(payload)
            .await
            .map_err(|error| describe(format_error_chain(&error)))?;
        serde_json::from_slice(&payload.data).map_err(|error| describe(error.to_string()))
    }
}

fn create_running_outcome(prepared_job: &PreparedJob) -> Outcome {
    let (answer, value, error, waiting, notes, usage, replans, seconds, lost_model) = Default::default();
    let (run, goal) = (prepared_job.start.id.clone(), prepared_job.start.request.goal.clone());
    Outcome {
        run,
        status: Status::Running,
        goal,
        requester: prepared_job.start.request.requester.clone(),
        conversation: prepared_job.start.request.conversation.clone().map(planrail_core::RunId),
        plan_name: prepared_job.start.request.plan_name.clone(),
        started: prepared_job.start.at,
        queued: Vec::new(),
        unsent: Vec::new(),
        answer,
        value,
        log: String::new(),
        error,
        error_kind: None,
        waiting,
        notes,
        usage,
        replans,
        seconds,
        lost_model,
        limit: None,
        wake_time: None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use temporalio_common::protos::temporal::api::history::v1::{
        TimerFiredEventAttributes, TimerStartedEventAttributes,
    };
    use temporalio_common::protos::temporal::api::sdk::v1::UserMetadata;

    use super::*;

    #[tokio::test]
    async fn fired_sleep_timer_is_distinguished_from_time_limit() {
        let (store, id) = (Store::new(None, 1024).unwrap(), RunId("r".into()));
        let mut reader = Reader::new(&id, &store);
        let data = json!(format!("{SLEEP_SUMMARY_PREFIX}1:0:sleep:0")).to_string().into_bytes();
        for (event_id, summary) in [(1, None), (2, Some(Payload { data, ..Payload::default() }))] {
            let attributes =
                Some(Attributes::TimerStartedEventAttributes(TimerStartedEventAttributes::default()));
            let user_metadata = Some(UserMetadata { summary, ..UserMetadata::default() });
            reader
                .read_event(HistoryEvent { event_id, attributes, user_metadata, ..Default::default() })
                .await
                .unwrap();
        }
        for started_event_id in [2, 1] {
            let fired = TimerFiredEventAttributes { started_event_id, ..Default::default() };
            let attributes = Some(Attributes::TimerFiredEventAttributes(fired));
            reader.read_event(HistoryEvent { attributes, ..Default::default() }).await.unwrap();
        }
        let task = TaskId("1:0:sleep:0".into());
        assert_eq!(reader.events, [(0, Event::TimerFired { task }), (0, Event::TimedOut)]);
    }
}
