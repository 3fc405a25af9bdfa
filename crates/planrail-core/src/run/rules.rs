//! The user's rules over `calls(TOOL)`, checked as soon as the calls decide them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use planrail_lang::program::{Callee, Name, Span};
use planrail_lang::value::Snapshot;
use planrail_lang::{
    Cell, Data, Diagnostic, ErrorClass, Input, Predicate, RuntimeError, Slice, Stage, Tool, Value,
};

use super::Run;
use super::state::{CallEntry, CallIndex, compute_call_key};
use crate::policy;

/// One item of `calls(TOOL)`.
struct CountedCall {
    tool: Arc<Tool>,
    args: Value,
    result: Option<Value>,
    /// It has finished, or it is the write about to be sent.
    is_certain: bool,
}

/// The calls that rules count, and the tools that may be called again.
struct RuleInput {
    counted: Vec<CountedCall>,
    open_tools: BTreeSet<usize>,
    inherited_rules: Vec<Arc<Predicate>>,
    /// The writes of earlier turns, which only `inherited_rules` count.
    inherited_writes: Vec<CountedCall>,
}

impl Run {
    /// Evaluates the part of the plan that needs no result, and checks the rules on the calls that this reveals.
    pub(super) fn check_rules_statically(&mut self) -> Result<(), Vec<Diagnostic>> {
        let rules = self.policy.list_rules();
        if rules.is_empty() {
            return Ok(());
        }
        let ready = self.revisions.current.evaluator.run();
        self.revisions.current.deferred_calls.extend(ready);
        let calls = self.collect_rule_input(None);
        let steps = self.revisions.current.checked.iter().flat_map(|plan| &plan.steps);
        let violations = rules.iter().filter_map(|rule| {
            let error = calls.check_rule(rule).err()?;
            let is_named = |tool: &Arc<Tool>| list_rule_tools(rule).any(|index| index == tool.index);
            let first = steps.clone().find(|step| step.site.callee.tools().iter().any(is_named));
            Some(Diagnostic {
                message: error.to_string(),
                help: None,
                span: first.map_or_else(Span::default, |step| step.site.span),
            })
        });
        let errors: Vec<_> = violations.collect();
        if errors.is_empty() { Ok(()) } else { Err(errors) }
    }

    /// Checks the rules before `write`, which they count, or with `None` at the plan's end.
    pub(super) fn find_rule_violation(&mut self, write: Option<CallIndex>) -> Option<RuntimeError> {
        let mut rules = self.policy.list_rules();
        rules.retain(|rule| write.is_none() || !self.revisions.current.satisfied_rules.contains(&rule.text));
        let calls = (!rules.is_empty()).then(|| self.collect_rule_input(write))?;
        for rule in rules {
            match calls.check_rule(&rule) {
                Ok(true) => drop(self.revisions.current.satisfied_rules.insert(rule.text.clone())),
                Ok(false) => {}
                Err(violation) => return Some(violation),
            }
        }
        None
    }

    /// This plan's calls, the earlier reads that it uses, and every write sent.
    fn collect_rule_input(&self, write: Option<CallIndex>) -> RuleInput {
        let from_entry = |id: CallIndex, entry: &CallEntry| {
            let has_ended = !entry.state.is_waiting() && !entry.state.is_in_flight();
            let result = entry.result().cloned().or(has_ended.then(Value::default));
            let is_counted = !has_ended || entry.result().is_some() || entry.send_count > 0;
            let tool = entry.tool.clone().filter(|_| is_counted)?;
            Some(CountedCall {
                tool,
                args: entry.args.clone(),
                result,
                is_certain: has_ended || Some(id) == write,
            })
        };
        let (evaluator, mut counted) = (&self.revisions.current.evaluator, Vec::new());
        let mut open_tools = evaluator.list_remaining_tools();
        for (index, call) in evaluator.calls().iter().enumerate() {
            let id = self.revisions.current.entries.get(&planrail_lang::CallId(index));
            match (&call.site.callee, call.stage, id) {
                (_, Stage::Skipped, _) | (_, Stage::Failed, None) => {}
                (Callee::Tool(_), _, Some(id)) => counted.extend(from_entry(*id, &self.calls[*id])),
                (Callee::Tool(tool), _, None) if !matches!(call.args.data, Data::Cell(_)) => {
                    let args = Some(&call.args)
                        .filter(|args| !args.has_cells())
                        .and_then(|args| self.context.bindings.prepare_arguments(tool, args).ok());
                    counted.push(CountedCall {
                        tool: tool.clone(),
                        args: args.unwrap_or_else(|| {
                            self.context.bindings.insert_arguments(tool, call.args.clone())
                        }),
                        result: None,
                        is_certain: false,
                    });
                }
                (_, Stage::Done | Stage::Failed, _) => {}
                (callee, ..) => open_tools.extend(callee.tools().iter().map(|tool| tool.index)),
            }
        }
        let nested = self
            .calls
            .iter()
            .filter(|(_, entry)| entry.revision == self.revisions.current.number && entry.parent.is_some());
        counted.extend(nested.filter_map(|(id, entry)| from_entry(id, entry)));

        // An earlier call that this plan repeats is reused, so it counts once.
        let (used, mut repeated, mut earlier) = (self.list_used_call_sites(), HashMap::new(), Vec::new());
        for call in
            counted.iter().filter(|call| !self.revisions.earlier().is_empty() && !call.args.has_cells())
        {
            *repeated.entry(compute_call_key(&call.tool.spec.full_name(), &call.args)).or_insert(0usize) += 1;
        }
        for (id, entry) in
            self.calls.iter().filter(|(_, entry)| entry.revision < self.revisions.current.number)
        {
            let is_used_read = !entry.is_write
                && entry.result().is_some()
                && used.contains(&(entry.revision, entry.site.span));
            if is_used_read || entry.send_count > 0 {
                match repeated
                    .get_mut(&entry.compute_key())
                    .filter(|remaining_count| **remaining_count > 0 && entry.result().is_some())
                {
                    Some(remaining_count) => *remaining_count -= 1,
                    None => earlier.extend(from_entry(id, entry)),
                }
            }
        }
        earlier.extend(counted);
        let inherited_rules = self.policy.inherited_rules().to_vec();
        let inherited_writes = self.planner.inherited_writes().iter().filter(|_| !inherited_rules.is_empty());
        let inherited_writes = inherited_writes.filter_map(|write| {
            Some(CountedCall {
                tool: self.context.catalog.find(&write.tool)?.clone(),
                args: Value::from_json(&write.args).ok()?,
                result: Some(write.result.clone().and_then(Snapshot::decode).unwrap_or_default()),
                is_certain: true,
            })
        });
        RuleInput {
            counted: earlier,
            open_tools,
            inherited_writes: inherited_writes.collect(),
            inherited_rules,
        }
    }

    /// The call sites of earlier plans whose results reach this plan through its predefined variables.
    fn list_used_call_sites(&self) -> BTreeSet<(u32, Span)> {
        let (mut used, mut required_names) = (BTreeSet::new(), None::<BTreeSet<&str>>);
        for revision in self
            .revisions
            .iter()
            .rev()
            .filter(|revision| revision.is_executed || revision.number == self.revisions.current.number)
        {
            let Some(plan) = &revision.checked else { continue };
            let list_predefined =
                || (1..).map(Name).zip(&revision.predefined_names).map(|(name, text)| (text.as_str(), name));
            let known = plan.names.iter().map(|(text, name)| (text.as_str(), *name)).chain(list_predefined());
            let names = required_names.map(|required_names| {
                known.filter(|(text, _)| required_names.contains(text)).map(|(_, name)| name).collect()
            });
            let slice = Slice::from_body(&plan.body, names);
            used.extend(slice.sites.iter().map(|span| (revision.number, *span)));
            required_names = Some(
                list_predefined()
                    .filter(|(_, name)| slice.names.contains(name))
                    .map(|(text, _)| text)
                    .collect(),
            );
        }
        used
    }
}

impl RuleInput {
    /// `Ok(true)` if the rule is satisfied for any later calls, `Ok(false)` if that is not known yet.
    fn check_rule(&self, rule: &Predicate) -> Result<bool, RuntimeError> {
        let is_complete = list_rule_tools(rule).all(|tool| !self.open_tools.contains(&tool));
        // An inherited rule such as "exactly one booking" does not oblige a follow-up to call its tools.
        let is_named = |call: &CountedCall| list_rule_tools(rule).any(|tool| tool == call.tool.index);
        if self.is_inherited(rule) && !self.counted.iter().any(is_named) {
            return Ok(is_complete);
        }
        let mut verdict = is_complete.then(|| self.evaluate(rule, |_| true)).flatten();
        let is_decided = verdict.is_some();
        // More calls cannot satisfy a violated upper bound, so a subset of the calls can show the violation.
        if rule.is_upper_bound && !is_decided {
            verdict = self
                .evaluate(rule, |call| !call.args.has_cells())
                .or_else(|| self.evaluate(rule, |call| call.is_certain));
            verdict = verdict.filter(|verdict| matches!(verdict, Ok(false)));
        }
        match verdict {
            None | Some(Ok(true)) => Ok(is_decided),
            Some(Ok(false)) => {
                Err(RuntimeError::new(ErrorClass::Rule, format!("the plan breaks the rule `{}`", rule.text)))
            }
            Some(Err(error)) => Err(RuntimeError::new(
                ErrorClass::Rule,
                format!("the rule `{}` fails on this plan's calls: {}", rule.text, error.summary()),
            )),
        }
    }

    fn is_inherited(&self, rule: &Predicate) -> bool {
        self.inherited_rules.iter().any(|inherited| inherited.text == rule.text)
    }

    fn evaluate(
        &self,
        rule: &Predicate,
        filter: impl Fn(&CountedCall) -> bool,
    ) -> Option<Result<bool, RuntimeError>> {
        let inherited = if self.is_inherited(rule) { self.inherited_writes.as_slice() } else { &[] };
        policy::evaluate_predicate(rule, |input| match input {
            Input::Calls(tool) => Value::list(
                inherited
                    .iter()
                    .chain(&self.counted)
                    .filter(|call| call.tool.index == tool.index && filter(call))
                    .map(CountedCall::to_item),
            ),
            Input::Argument(_) => Value::default(),
        })
    }
}

impl CountedCall {
    /// An unknown value is a cell that is never filled, so a rule that reads it stays undecided.
    fn to_item(&self) -> Value {
        build_rule_item(&self.tool, &self.args, self.result.clone().unwrap_or_else(create_unknown_value))
    }
}

/// A call as `calls(TOOL)` gives it to a rule: its arguments as fields, and `result`.
pub fn build_rule_item(tool: &Tool, args: &Value, result: Value) -> Value {
    let listed = tool.spec.input_schema.get("properties").and_then(|all| all.as_object());
    let listed = listed.into_iter().flat_map(|all| all.keys().map(String::as_str));
    let names: BTreeSet<&str> = listed.chain(args.entries().filter_map(|(name, _)| name.as_str())).collect();
    let fields = names.into_iter().filter(|name| *name != "result").map(|name| {
        let value = policy::get_argument(tool, args, name);
        (name, if value.has_cells() { create_unknown_value() } else { value })
    });
    Value::record(fields.chain([("result", result)]))
}

fn create_unknown_value() -> Value {
    Value::from(Data::Cell(Cell::default()))
}

pub(super) fn list_rule_tools(rule: &Predicate) -> impl Iterator<Item = usize> {
    rule.inputs
        .iter()
        .filter_map(|(input, _)| if let Input::Calls(tool) = input { Some(tool.index) } else { None })
}
