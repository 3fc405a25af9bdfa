//! A run inside a workflow: the core, the log that rebuilds it, and what queries read.

use std::collections::VecDeque;

use planrail::trace::RunTrace;
use planrail_core::history::{self, ReplayResult, format1};
use planrail_core::host::{HostedRun, ResumeConfig};
use planrail_core::{
    Command, EVALUATOR_VERSION, Event, Micros, Notice, Outcome, Rejected, Report, Run, Status,
};

use crate::archive::Archive;
use crate::messages::{ContinuationState, PreparedJob, Progress, Record, RunUser, compute_json_size};

/// The number of notices that are buffered for a client that lags.
const MAX_BUFFERED_NOTICES: usize = 2000;

pub struct State {
    pub hosted: HostedRun,
    /// The job that a retry submits.
    pub job: planrail::Job,
    /// Its `warnings` and `notified_questions` are in `hosted` until the history ends.
    pub continuation: ContinuationState,
    /// The part of the log that is not in `continuation.segments`.
    pub log: Vec<Record>,
    pub has_waiting_hook: bool,
    pub trace: Option<RunTrace>,
    pub started: Micros,
    /// The evaluator version that started the run, or last upgraded it.
    pub evaluator: u32,
    /// This history has saved its log to the store, and is about to end.
    pub is_log_saved: bool,
    /// The run has failed, and is being saved or resumed. Clients see it as running meanwhile.
    pub is_failure_pending: bool,
    /// The run has failed, and a new execution can resume it from the saved log.
    pub is_resumable: bool,
    record: history::Record,
    notices: VecDeque<Notice>,
}

impl State {
    pub fn start(prepared_job: PreparedJob, evaluator: u32) -> Result<(Self, Vec<Command>), String> {
        if evaluator > EVALUATOR_VERSION {
            return Err(format!(
                "it began on evaluator {evaluator}, and this worker has {EVALUATOR_VERSION}"
            ));
        }
        let mut record = history::Record::with_requests(&prepared_job.start);
        let started = Run::start_logged(prepared_job.start.clone(), prepared_job.tools.clone());
        let (run, entry, commands) = started.map_err(|error| error.to_string())?;
        record.apply(record.at, entry);
        let mut state = Self::new(run, prepared_job, record, evaluator);
        let commands = state.buffer_notices(commands);
        Ok((state, commands))
    }

    pub fn recover(archive: &Archive) -> Result<Self, String> {
        let (run, record) = archive.recover_run().map_err(|error| error.to_string())?;
        Ok(Self::new(run, archive.prepared_job.clone(), record, EVALUATOR_VERSION))
    }

    fn new(run: Run, prepared_job: PreparedJob, record: history::Record, evaluator: u32) -> Self {
        let replayed = ReplayResult { run, at: record.at, setup: record.setup.clone() };
        let job = prepared_job.to_job();
        Self {
            hosted: HostedRun::new(replayed, prepared_job.tools, prepared_job.overrides, prepared_job.notes),
            job,
            continuation: ContinuationState::default(),
            log: Vec::new(),
            has_waiting_hook: prepared_job.has_waiting_hook,
            trace: prepared_job.trace,
            started: prepared_job.start.at,
            evaluator,
            is_log_saved: false,
            is_failure_pending: false,
            is_resumable: false,
            notices: VecDeque::new(),
            record,
        }
    }

    /// Applies a record of a previous history, whose commands have already been executed.
    pub fn replay_record(&mut self, record: Record) -> Result<(), String> {
        match record {
            Record::PreparedJob { .. } | Record::Upgraded(_) => return Err("its log opens twice".to_owned()),
            Record::ResumeConfig(config) => {
                config.tools.into_iter().for_each(|tools| self.hosted.tools = tools)
            }
            Record::Event(at, event) => {
                drop(self.apply_and_record(at, event).map_err(|error| error.to_string())?)
            }
        }
        Ok(())
    }

    /// Applies `event`, and returns its commands other than notices.
    pub fn apply_event(&mut self, now: Micros, event: Event) -> Result<Vec<Command>, Rejected> {
        let commands = self.apply_and_record(now, event.clone())?;
        self.log.push(Record::Event(self.hosted.last_event_time(), event));
        Ok(self.buffer_notices(commands))
    }

    pub fn apply_resume_config(&mut self, config: ResumeConfig) {
        config.tools.iter().for_each(|tools| self.hosted.tools = tools.clone());
        self.log.push(Record::ResumeConfig(Box::new(config)));
    }

    pub fn build_outcome(&self) -> Outcome {
        let mut outcome = self.hosted.build_outcome();
        if !self.is_resumable {
            (outcome.lost_model, outcome.limit) = (false, None);
        }
        if self.is_failure_pending {
            (outcome.status, outcome.error, outcome.error_kind) = (Status::Running, None, None);
        }
        if !self.continuation.servers_on_lost_worker.is_empty() {
            let servers: Vec<_> =
                self.continuation.servers_on_lost_worker.iter().map(|server| format!("`{server}`")).collect();
            outcome.notes.push(format!(
                "The run lost its worker and moved to another. Anything that {} kept in memory there did not move with it.",
                servers.join(" or ")
            ));
        }
        outcome
    }

    pub fn build_report(&self) -> Report {
        self.record.build_report(self.build_outcome())
    }

    /// With as many of the latest notices after `cursor` as fit in `remaining_bytes` bytes.
    pub fn build_progress(&self, cursor: u64, mut remaining_bytes: usize) -> Progress {
        let unread =
            self.notices.iter().rev().zip(cursor..self.continuation.notice_count).map(|(notice, _)| notice);
        let fitting = unread.take_while(|notice| {
            remaining_bytes
                .checked_sub(compute_json_size(notice))
                .map(|rest| remaining_bytes = rest)
                .is_some()
        });
        let mut notices: Vec<_> = fitting.cloned().collect();
        notices.reverse();
        let continuation = self.is_resumable.then(|| Box::new(self.export_continuation()));
        Progress {
            outcome: self.build_outcome(),
            notices,
            cursor: self.continuation.notice_count,
            continuation,
        }
    }

    /// The run's user, for an activity on the assigned worker.
    pub fn build_run_user(&self) -> RunUser {
        let ContinuationState { sealed_secrets, assignment, .. } = &self.continuation;
        RunUser {
            context: self.hosted.run().get_context_values().clone(),
            sealed_secrets: sealed_secrets.select_worker(&assignment.public_key),
        }
    }

    pub fn export_continuation(&self) -> ContinuationState {
        let (warnings, notified_questions) =
            (self.hosted.warnings.clone(), self.hosted.notified_questions.clone());
        ContinuationState { warnings, notified_questions, ..self.continuation.clone() }
    }

    /// Also drops the notices that the replay of the start produced again.
    pub fn import_continuation(&mut self, mut continuation: ContinuationState) {
        self.notices.clear();
        self.hosted.warnings = std::mem::take(&mut continuation.warnings);
        self.hosted.notified_questions = std::mem::take(&mut continuation.notified_questions);
        self.continuation = continuation;
    }

    fn apply_and_record(&mut self, now: Micros, mut event: Event) -> Result<Vec<Command>, Rejected> {
        format1::translate_event(&mut event);
        let (entry, commands) = self.hosted.apply_event(now, event)?;
        self.record.apply(self.hosted.last_event_time(), entry);
        Ok(commands)
    }

    fn buffer_notices(&mut self, commands: Vec<Command>) -> Vec<Command> {
        let mut rest = Vec::new();
        for command in commands {
            match command {
                Command::Notify(notice) => {
                    self.continuation.notice_count += 1;
                    self.notices.push_back(notice);
                }
                command => rest.push(command),
            }
        }
        self.notices.drain(..self.notices.len().saturating_sub(MAX_BUFFERED_NOTICES));
        rest
    }
}
