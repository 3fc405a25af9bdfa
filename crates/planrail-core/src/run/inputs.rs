//! Enforces a run's own inputs: the context values that `bind` requires, its secrets and `returns`.

use planrail_lang::program::Callee;
use planrail_lang::{Diagnostic, RuntimeError, Tool, Value, schema};

use super::Run;
use super::state::{CallIndex, Resumable};
use crate::protocol::ErrorKind;

impl Run {
    /// The run's context values.
    pub fn get_context_values(&self) -> &crate::ContextValues {
        &self.context.request.context
    }

    /// Fails with one diagnostic for each call in the current plan to a tool whose context value is missing.
    pub(super) fn check_context_values(&self) -> Result<(), Vec<Diagnostic>> {
        let Some(plan) = &self.revisions.current.checked else { return Ok(()) };
        let diagnostics = plan.steps.iter().filter_map(|step| {
            let Callee::Tool(tool) = &step.site.callee else { return None };
            Some(Diagnostic {
                message: self.context.bindings.describe_missing_value(tool)?,
                help: Some("pass it in the run's `context`, or with `--context NAME=VALUE`".to_owned()),
                span: plan.inlined_at(step.site.span).map_or(step.site.span, |(copy, _)| copy.call),
            })
        });
        let errors: Vec<_> = diagnostics.collect();
        if errors.is_empty() { Ok(()) } else { Err(errors) }
    }

    /// Fails the run if the call's context value is missing, which no new plan can fix. Returns whether it is.
    pub(super) fn fail_without_context(&mut self, id: CallIndex) -> bool {
        let tool = self.calls[id].tool.as_deref();
        let Some(message) = tool.and_then(|tool| self.context.bindings.describe_missing_value(tool)) else {
            return false;
        };
        self.fail(ErrorKind::PlanRejected, message);
        true
    }

    /// Whether a resume can still send the call `id`.
    pub(super) fn can_suspend_call(&self, id: CallIndex) -> bool {
        !self.lifecycle.has_failed_permanently() && self.calls[id].revision == self.revisions.current.number
    }

    /// Suspends the run with the unsent call `id`, which keeps its approval, until its secret is supplied.
    pub(super) fn suspend_for_secret(&mut self, id: CallIndex, tool: &Tool, message: &str) {
        self.revert_attempt(id, tool);
        self.suspend(ErrorKind::MissingSecret, message.to_owned(), Resumable::Always);
        self.suspend_call(id);
    }

    /// Returns the error if `value` does not fit the request's `returns`. Its detail quotes `value`, so it has that label.
    pub(super) fn find_result_mismatch(&self, value: &Value) -> Option<RuntimeError> {
        let error = schema::validate_value(self.context.request.returns.as_ref()?, value).err()?;
        Some(error.with_label(&value.get_deep_label()))
    }
}
