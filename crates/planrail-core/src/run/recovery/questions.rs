//! The questions that a run had open when it diverged.
//!
//! A question that recurs unchanged keeps its id. A decision on one that has not recurred yet is deferred
//! until the run next stops, and is never applied to another call.

use std::collections::{HashMap, HashSet, VecDeque};

use crate::protocol::{Decision, ErrorKind, Outcome, Question, QuestionKind, Status};
use crate::run::Run;
use crate::run::questions::Subject;
use crate::run::state::{CallIndex, EntryState};

pub(super) struct InheritedQuestion {
    question: Question,
    /// The decision, and the name of the user who made it.
    deferred: Option<(Decision, Option<String>)>,
}

impl Run {
    pub(super) fn inherit_questions(&mut self, outcome: &Outcome) {
        let denied = self.calls.iter().filter(|(_, call)| matches!(call.state, EntryState::Denied(_)));
        let denied = denied.map(|(_, call)| (call.name.to_string(), "a call to it was denied".to_owned()));
        let approvals = outcome.waiting.iter().filter(|question| question.kind == QuestionKind::Approval);
        let asked = approvals.filter_map(|question| Some((question.tool.clone()?, question.reason.clone())));
        self.recovery.approval_reasons = denied.chain(asked).collect();
        let inherit = |question: &Question| InheritedQuestion { question: question.clone(), deferred: None };
        self.recovery.questions = outcome.waiting.iter().map(inherit).collect();
    }

    /// Why this call asks because its tool did before the divergence, if it did.
    pub(in crate::run) fn get_inherited_reason(&self, id: CallIndex) -> Option<String> {
        self.recovery
            .approval_reasons
            .get(&*self.calls[id].name)
            .filter(|_| self.revisions.current.is_recovered)
            .cloned()
    }

    pub(in crate::run) fn list_inherited_questions(&self) -> impl Iterator<Item = &Question> {
        self.recovery.questions.iter().filter(|it| it.deferred.is_none()).map(|it| &it.question)
    }

    /// Gives each of the `open` questions the id of an equal inherited one, if there is one.
    pub(in crate::run) fn restore_question_ids(&self, open: &mut [(String, Subject)]) {
        if self.recovery.questions.is_empty() {
            return;
        }
        let get_key =
            |question: &Question| (question.kind, question.tool.clone(), question.args.get().to_owned());
        let mut inherited: HashMap<_, VecDeque<&str>> = HashMap::new();
        for InheritedQuestion { question, .. } in &self.recovery.questions {
            inherited.entry(get_key(question)).or_default().push_back(&question.id);
        }
        for (id, subject) in open {
            let equal = inherited.get_mut(&get_key(&self.build_question(String::new(), *subject)));
            if let Some(inherited_id) = equal.and_then(VecDeque::pop_front) {
                inherited_id.clone_into(id);
            }
        }
    }

    /// Removes the inherited questions that are `answered`, and keeps the decisions on those that are `deferred`.
    pub(in crate::run) fn update_inherited_questions(
        &mut self,
        answered: &HashSet<&str>,
        by: Option<&str>,
        deferred: HashMap<&str, &Decision>,
    ) {
        self.recovery.questions.retain(|it| !answered.contains(it.question.id.as_str()));
        let mut denied = None;
        for inherited in &mut self.recovery.questions {
            let Some(decision) = deferred.get(inherited.question.id.as_str()).copied() else { continue };
            if decision.ends_run() {
                denied = Some(describe_question(&inherited.question));
            } else {
                inherited.deferred = Some((decision.clone(), by.map(str::to_owned)));
            }
        }
        if let Some(subject) = denied {
            self.fail(ErrorKind::Denied, format!("a person denied {subject}"));
        }
    }

    /// Once the run has stopped, applies the deferred decisions whose questions are open, and drops the others.
    /// Returns whether it applied any.
    pub(in crate::run) fn apply_deferred_decisions(&mut self) -> bool {
        if self.recovery.questions.iter().all(|it| it.deferred.is_none()) || self.status() == Status::Running
        {
            return false;
        }
        let open: HashMap<_, _> = self.list_open_questions().into_iter().collect();
        let ready = self.recovery.questions.iter().filter(|it| open.contains_key(&it.question.id));
        let ready: Vec<_> =
            ready.filter_map(|it| Some((it.question.id.clone(), it.deferred.clone()?))).collect();
        // The decisions of other users are applied by the next call.
        let by = ready.first().and_then(|(_, (_, by))| by.clone());
        let decisions = ready.into_iter().filter(|(_, (_, name))| *name == by);
        let decisions: Vec<_> = decisions.map(|(id, (decision, _))| (id, decision)).collect();
        let reason = match decisions.is_empty() {
            true => "the new plan stopped without making that same request".to_owned(),
            false => match self.handle_decisions(by.as_deref(), &decisions) {
                Ok(()) => return true,
                Err(error) => error.to_string(),
            },
        };
        let dropped: Vec<_> = self.recovery.questions.extract_if(.., |it| it.deferred.is_some()).collect();
        for InheritedQuestion { question, .. } in dropped {
            self.recorder.add_note(format!(
                "The decision on {} was not applied: {reason}.",
                describe_question(&question)
            ));
        }
        false
    }
}

fn describe_question(question: &Question) -> String {
    match (&question.tool, question.line) {
        (Some(tool), Some(line)) => format!("the call to `{tool}` on line {line}"),
        (None, Some(line)) => format!("the question on line {line}"),
        (_, None) => "the plan".to_owned(),
    }
}
