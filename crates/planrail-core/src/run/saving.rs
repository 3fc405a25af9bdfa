//! Exports a finished run as one plan file.
//!
//! The file is first evaluated on the run's recorded results, and must make the same writes and return the same value.

use std::collections::{BTreeSet, HashMap, VecDeque};

use planrail_lang::program::Callee;
use planrail_lang::rewrite::{self, Part};
use planrail_lang::{CheckInputs, Evaluator, Label, Plan, RuntimeError, Value};
use serde::Serialize;

use super::Run;
use super::planning::format_diagnostics;
use super::state::{CallEntry, EntryState, Phase, Revision, compute_call_key, get_callee_name};
use crate::history::PlanKind;
use crate::protocol::{Rejected, RejectionKind};
use crate::text;

/// A plan file that does what a run did.
#[derive(Clone, Debug, Serialize)]
pub struct Saved {
    /// The file's text.
    pub plan: String,
    /// Each parameter's name and default.
    pub params: serde_json::Map<String, serde_json::Value>,
    /// Warnings and dependencies, which the file also has as comments.
    pub notes: Vec<String>,
    /// It was written after untrusted data had been read.
    pub untrusted: bool,
}

impl Run {
    /// Exports the run as a plan file, which includes the host's `notes`.
    pub fn export_plan(&self, notes: Vec<String>) -> Result<Saved, Rejected> {
        let kind = if self.is_resumable() { RejectionKind::RunNotEnded } else { RejectionKind::NotSaveable };
        self.build_plan_file(notes).map_err(|message| Rejected::new(kind, message))
    }

    fn build_plan_file(&self, mut notes: Vec<String>) -> Result<Saved, String> {
        let (Phase::Done { value: Some(value), .. }, Some(last)) =
            (self.lifecycle.phase(), &self.revisions.current.checked)
        else {
            return Err("only a run that ran a plan and is done has a plan that is known to work".to_owned());
        };
        if self.is_react() {
            return Err("a model chose its calls step by step, so it has no plan".to_owned());
        }
        let earlier: Vec<_> = self.revisions.earlier().iter().filter(|plan| plan.is_executed).collect();
        let untrusted = !self.policy.is_trusted(&self.revisions.current.author);
        notes.splice(..0, self.list_warnings(untrusted));
        let source = last.source.trim_start_matches('\u{feff}').trim_matches(['\n', '\r']);
        let inputs =
            CheckInputs { params: self.context.request.params.clone(), ..self.context.create_check_inputs() };
        let check_with_params = |source: &str| {
            let checked = planrail_lang::check(source, self.context.catalog.clone(), inputs.clone());
            checked.or_else(|_| self.check_standalone(source))
        };
        let standalone = check_with_params(source)
            .and_then(|plan| self.verify_plan(plan, value, self.revisions.current.number));
        let (plan, first_revision) = match standalone {
            Err(_) if !earlier.is_empty() => {
                let parts: Vec<_> =
                    earlier.into_iter().chain([&self.revisions.current]).map(build_part).collect();
                let joined = rewrite::join(&parts).ok_or("it has several plans, and one of them is JSON")?;
                (check_with_params(&joined).and_then(|plan| self.verify_plan(plan, value, 0)), 0)
            }
            standalone => (standalone, self.revisions.current.number),
        };
        let plan = plan.map_err(|reason| self.explain_failure(&reason))?;
        if serde_json::from_str::<serde::de::IgnoredAny>(source).is_ok() && source.starts_with(['{', '[']) {
            if untrusted {
                return Err(
                    "its plan was written after untrusted data was read, and JSON cannot say so".to_owned()
                );
            }
            notes.push("The plan is JSON, which has no parameters or comments.".to_owned());
            return Ok(Saved { plan: format!("{source}\n"), params: Default::default(), notes, untrusted });
        }

        notes.extend(self.list_dependencies(&plan));
        let parameterize = |goal: &str| {
            let parameterized =
                rewrite::parameterize(&plan.source, goal, &plan.params, &self.context.catalog)?;
            let notes = [notes.clone(), parameterized.notes].concat();
            let file = self.check_standalone(&self.format_file(&parameterized.source, &notes)).ok()?;
            Some((self.verify_plan(file, value, first_revision).ok()?, notes))
        };
        let (file, notes) = parameterize(self.context.goal())
            .or_else(|| parameterize(""))
            .ok_or("its plan does something else once it is written as a file")?;
        let default = |value: &Value| serde_json::from_str(&text::format_json(value)).unwrap_or_default();
        let params = file.params.iter().map(|param| (param.name.clone(), default(&param.value))).collect();
        Ok(Saved { plan: file.source.to_string(), params, notes, untrusted })
    }

    fn check_standalone(&self, source: &str) -> Result<Plan, String> {
        planrail_lang::check(source, self.context.catalog.clone(), self.context.create_check_inputs())
            .map_err(|errors| format!("alone, its plan is refused ({})", format_diagnostics(&errors, source)))
    }

    /// Evaluates `plan` on the results recorded from revision `first_revision` on, and returns it if its writes and value are the run's.
    fn verify_plan(&self, plan: Plan, value: &Value, first_revision: u32) -> Result<Plan, String> {
        let mut results = HashMap::<String, VecDeque<Result<Value, RuntimeError>>>::new();
        let mut unmatched_writes = HashMap::<String, i64>::new();
        let get_key = |entry: &CallEntry| compute_call_key(&get_callee_name(&entry.site.callee), &entry.args);
        for entry in self.calls.entries().iter().filter(|entry| entry.parent.is_none()) {
            let result = match &entry.state {
                EntryState::Done(value) | EntryState::Reused(value) => Ok(value.clone()),
                EntryState::Failed(error) if entry.revision == self.revisions.current.number => {
                    Err(error.clone())
                }
                _ => continue,
            };
            if entry.site.callee.effect().is_write() && !matches!(entry.state, EntryState::Reused(_)) {
                *unmatched_writes.entry(get_key(entry)).or_default() += 1;
            }
            if entry.revision >= first_revision {
                results.entry(get_key(entry)).or_default().push_back(result);
            }
        }
        let mut evaluator = Evaluator::new(Label::NONE);
        evaluator.push(plan.body.iter().cloned());
        evaluator.close();
        while let ready = evaluator.run()
            && !ready.is_empty()
        {
            for id in ready {
                let call = evaluator.call(id);
                let args = match &call.site.callee {
                    Callee::Tool(tool) => {
                        self.context.bindings.prepare_arguments(tool, &call.args).unwrap_or(call.args.clone())
                    }
                    _ => call.args.clone(),
                };
                let name = get_callee_name(&call.site.callee);
                let key = compute_call_key(&name, &args);
                let recorded = results.get_mut(&key).and_then(|equal_results| {
                    if equal_results.len() > 1 {
                        equal_results.pop_front()
                    } else {
                        equal_results.front().cloned()
                    }
                });
                let result = recorded.ok_or_else(|| {
                    format!("its plan would make a call to `{name}` that the run did not finish")
                })?;
                *unmatched_writes.entry(key).or_default() -= i64::from(call.site.callee.effect().is_write());
                evaluator.finish(id, result);
            }
        }
        match evaluator.outcome() {
            Some(Err(failure)) => Err(format!("its plan would fail: {}", failure.error.summary())),
            _ if unmatched_writes.values().any(|count| *count != 0) => {
                Err("as one plan, it would not make the writes that the run made".to_owned())
            }
            Some(Ok(actual)) if text::format_json(&actual) == text::format_json(value) => Ok(plan),
            _ => Err("its plan would give another value than the run did".to_owned()),
        }
    }

    /// Adds the inputs of the run that a file cannot have to `reason`.
    fn explain_failure(&self, reason: &str) -> String {
        let edits = self.revisions.iter().flat_map(|plan| &plan.edits);
        let follow_up = (!self.planner.history().turns.is_empty())
            .then_some("It follows up another run, whose results a file cannot use.");
        let causes = edits.map(String::as_str).chain(follow_up).take(5);
        [reason].into_iter().chain(causes).collect::<Vec<_>>().join("\n")
    }

    fn list_warnings(&self, untrusted: bool) -> impl Iterator<Item = String> + use<> {
        let warnings = [
            (
                untrusted,
                "This was written after untrusted data was read, and as a file it is trusted. Read every line before you run it.",
            ),
            (
                self.planner.counts().replans > 0,
                "The run replanned after a failure. This is the way that worked, without the steps that failed.",
            ),
            (
                self.planner.counts().stages > 0,
                "The planner wrote part of this after seeing that run's results, and will not see new ones.",
            ),
        ];
        warnings.into_iter().filter(|(applies, _)| *applies).map(|(_, warning)| warning.to_owned())
    }

    /// Notes on the plan's dependencies on the config and on the date.
    fn list_dependencies(&self, plan: &Plan) -> Vec<String> {
        let called: BTreeSet<_> = plan.inlined.iter().map(|copy| &copy.plan.name).collect();
        let called = called
            .into_iter()
            .map(|name| format!("It calls the saved plan `{name}`, which the config must name."));
        let is_date = |text: &&str| text.contains('-') && text.parse::<jiff::civil::Date>().is_ok();
        let dates = plan.strings.iter().filter_map(|text| text.get(..10)).filter(is_date);
        let dates = dates.filter(|date| {
            self.revisions.current.kind == PlanKind::Written && !self.context.goal().contains(date)
        });
        let dates =
            dates.map(|date| format!("The date {date} is fixed, although the goal does not spell it out."));
        called.chain(dates.take(5)).collect()
    }

    /// The goal is the file's first comment. With no goal, the plan's own first comment stays first.
    fn format_file(&self, code: &str, notes: &[String]) -> String {
        let comment = |line: &str| format!("# {}", line.replace(char::is_control, " ")).trim_end().to_owned();
        let goal = self.context.goal().trim().lines().map(comment).collect::<Vec<_>>().join("\n");
        let notes = notes.iter().map(|note| comment(&format!("Note: {note}"))).collect::<Vec<_>>().join("\n");
        let code = code.trim_end();
        let is_described = goal.is_empty() && code.starts_with('#');
        let (description, code) = code
            .split_once("\n\n")
            .filter(|_| is_described)
            .filter(|(description, _)| description.lines().all(|line| line.starts_with('#')))
            .unwrap_or(("", code));
        [&goal, description, &notes, code]
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join("\n\n")
            + "\n"
    }
}

fn build_part(plan: &Revision) -> Part<'_> {
    let failed =
        plan.evaluator.outcome().and_then(Result::err).map(|failure| plan.resolve_span(failure.span));
    Part { source: &plan.source, given: &plan.predefined_names, failed }
}
