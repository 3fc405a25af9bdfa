//! Displays a run's progress: its plans, its calls and, on a terminal, its answer.
//!
//! A terminal and a log receive the same lines, whose number is bounded for any number of calls. A terminal also shows
//! the calls in flight below them.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use planrail::TaskId;
use planrail::{CallState, Notice};

use super::answer_wrapper::AnswerWrapper;
use super::output::{self, bold, dim};
use super::{call, plan_format, text};

const MAX_PLAN_LINES: usize = 60;
const MAX_ROWS_PER_LINE: usize = 12;
/// Per plan line. Failures are counted separately, so that successes cannot hide them.
const MAX_CALLS_PER_LINE: usize = 6;
const MAX_CALL_LINES: usize = 100;
const MAX_RUNNING_CALL_LINES: usize = 6;

pub struct Progress {
    width: usize,
    streams_answer: bool,
    answer: AnswerWrapper,
    bar: Option<ProgressBar>,
    /// The number of lines received, while a plan is streaming.
    plan_line_count: Option<usize>,
    /// Calls that ended while the plan was streaming. They are printed after it, so that its lines are contiguous.
    buffered_calls: Vec<String>,
    /// The names and arguments of running calls, by start index. The oldest are shown.
    running: BTreeMap<usize, (Arc<str>, Arc<str>)>,
    start_indexes: HashMap<TaskId, usize>,
    /// The number of ended calls, by revision, line and whether they failed.
    ended_counts: HashMap<(u32, u32, bool), usize>,
    succeeded: CallCounts,
    failed: CallCounts,
}

#[derive(Default)]
struct CallCounts {
    total: usize,
    shown: usize,
    /// The number of calls omitted since the last summary line.
    omitted: usize,
}

impl Progress {
    pub fn new(json: bool) -> Self {
        Self {
            width: output::get_width(),
            streams_answer: !json && io::stdout().is_terminal(),
            answer: AnswerWrapper::new(output::get_width()),
            bar: None,
            plan_line_count: None,
            buffered_calls: Vec::new(),
            running: BTreeMap::new(),
            start_indexes: HashMap::new(),
            ended_counts: HashMap::new(),
            succeeded: CallCounts::default(),
            failed: CallCounts::default(),
        }
    }

    pub fn show_notice(&mut self, notice: Notice) -> Result<()> {
        match notice {
            Notice::Planning { why: reason, .. } => {
                self.flush()?;
                self.plan_line_count = Some(0);
                self.print_line(&bold(if reason.is_some() { "Planning again" } else { "Planning" }));
                if let Some(reason) = reason {
                    self.print_truncated(
                        text::wrap_with_prefix(&reason, "  ", self.width).into_iter().map(dim).collect(),
                    );
                }
                // The embedded model may now load, with progress bars of its own.
                return Ok(());
            }
            Notice::PlanText { text, .. } => self.print_plan_text(&text),
            Notice::Planned { source, .. } => {
                if self.plan_line_count == Some(0) {
                    self.print_plan_text(&source);
                }
                self.end_plan();
            }
            Notice::CallStarted { call, name, args, .. } => {
                let next_index = self.start_indexes.len();
                self.running.insert(*self.start_indexes.entry(call).or_insert(next_index), (name, args));
            }
            Notice::CallEnded { call, revision, line, name, args, state, text } => {
                if let Some(index) = self.start_indexes.get(&call) {
                    self.running.remove(index);
                }
                if self.count_ended_call(revision, line, state) {
                    self.buffered_calls
                        .push(format!("  {}", call::format_call(&name, &args, state, &text, self.width - 2)));
                }
                if self.plan_line_count.is_none() {
                    self.end_plan();
                }
            }
            Notice::Sleeping { wake_time } => {
                let wake_time = text::format_local_time(wake_time);
                self.print_line(&dim(format!(
                    "  Sleeping until {wake_time}. The run is stored, and needs no process until then."
                )));
            }
            Notice::AnswerText { text } if self.streams_answer => return self.print_answer_text(&text),
            Notice::AnswerText { .. } => {}
            Notice::AnswerRestarted => {
                if !self.flush()?.is_empty() {
                    self.print_line(&dim("That answer was withdrawn."));
                }
            }
        }
        self.update_spinner();
        Ok(())
    }

    /// Prints all buffered output and clears the spinner, before a prompt or the outcome. Returns the answer text
    /// printed so far.
    pub fn flush(&mut self) -> Result<String> {
        self.end_plan();
        self.bar = None;
        let (succeeded, failed) = (&mut self.succeeded.omitted, &mut self.failed.omitted);
        match (std::mem::take(succeeded), std::mem::take(failed)) {
            (0, 0) => {}
            (calls, 0) => {
                self.print_line(&dim(format!("  … and {}", text::format_count(calls, "more call"))))
            }
            (calls, failed) => {
                let calls = text::format_count(calls + failed, "more call");
                self.print_line(&dim(format!("  … and {calls}, of which {failed} did not succeed")));
            }
        }
        let mut answer = std::mem::replace(&mut self.answer, AnswerWrapper::new(self.width));
        if !answer.text.is_empty() {
            output::print_styled(&(answer.flush() + "\n\n"))?;
        }
        Ok(answer.text)
    }

    /// Prints the next chunk of the answer on a terminal.
    pub fn print_answer_text(&mut self, chunk: &str) -> Result<()> {
        if self.answer.text.is_empty() && !chunk.is_empty() {
            self.flush()?;
            output::print_styled("\n")?;
        }
        output::print_styled(&self.answer.push(chunk))
    }

    pub fn shows_in_full(plan: &str) -> bool {
        plan.lines().count() <= MAX_PLAN_LINES
            && plan.lines().all(|line| {
                plan_format::format_numbered_line(0, line, output::get_width()).len() <= MAX_ROWS_PER_LINE
            })
    }

    pub fn streams_answer(&self) -> bool {
        self.streams_answer
    }

    fn print_plan_text(&mut self, text: &str) {
        for line in text.lines() {
            let number = self.plan_line_count.unwrap_or(0) + 1;
            self.plan_line_count = Some(number);
            if number <= MAX_PLAN_LINES {
                self.print_truncated(plan_format::format_numbered_line(number, line, self.width));
            }
        }
    }

    fn end_plan(&mut self) {
        if let Some(omitted_count @ 1..) =
            self.plan_line_count.take().map(|lines| lines.saturating_sub(MAX_PLAN_LINES))
        {
            self.print_line(&dim(format!("  … and {}", text::format_count(omitted_count, "more line"))));
        }
        std::mem::take(&mut self.buffered_calls).iter().for_each(|line| self.print_line(line));
    }

    /// Updates the counts, and returns whether the call is within the display limits.
    fn count_ended_call(&mut self, revision: u32, line: u32, state: CallState) -> bool {
        let failed = !matches!(state, CallState::Done | CallState::Reused);
        let counts = if failed { &mut self.failed } else { &mut self.succeeded };
        let line_count = self.ended_counts.entry((revision, line, failed)).or_default();
        *line_count += 1;
        counts.total += 1;
        let is_shown = *line_count <= MAX_CALLS_PER_LINE && counts.shown < MAX_CALL_LINES;
        *(if is_shown { &mut counts.shown } else { &mut counts.omitted }) += 1;
        is_shown
    }

    fn print_truncated(&self, mut rows: Vec<String>) {
        if rows.len() > MAX_ROWS_PER_LINE {
            rows.splice(MAX_ROWS_PER_LINE.., [dim("     …")]);
        }
        self.print_line(&rows.join("\n"));
    }

    fn print_line(&self, line: &str) {
        match &self.bar {
            Some(bar) => bar.suspend(|| output::eprint_line(line)),
            None => output::eprint_line(line),
        }
    }

    fn update_spinner(&mut self) {
        if !self.answer.text.is_empty() || !io::stderr().is_terminal() {
            return;
        }
        let planning = self.plan_line_count.map(|_| "planning".to_owned());
        let counts =
            [(self.running.len(), "running"), (self.succeeded.total, "done"), (self.failed.total, "failed")];
        let counts =
            counts.iter().filter(|(count, _)| *count > 0).map(|(count, state)| format!("{count} {state}"));
        let status = dim(planning.into_iter().chain(counts).collect::<Vec<_>>().join(" · "));
        let calls = self.running.values().take(MAX_RUNNING_CALL_LINES);
        let calls =
            calls.map(|(name, args)| call::format_call(name, args, CallState::Running, "", self.width - 5));
        let message = calls.fold(status, |lines, call| format!("{lines}\n    {call}"));
        self.bar.get_or_insert_with(create_spinner).set_message(output::format_for_stderr(&message));
    }
}

fn create_spinner() -> ProgressBar {
    let style = ProgressStyle::with_template("  {spinner:.cyan} {elapsed:.dim} {msg}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_spinner());
    let bar = ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}
