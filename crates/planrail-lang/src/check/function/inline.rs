//! Inlines one call of a `def` or a `lambda`. Its calls are then the caller's own, and run in parallel like any others.

use std::sync::Arc;

use super::generator::Consumer;
use crate::check::Shape;
use crate::check::flow::State;
use crate::check::lower::{
    Atom, Lower, Statements, Typed, VariableFacts, build_assign, build_error_placeholder, build_for,
    build_literal, build_none,
};
use crate::program::{EffectSummary, Expr, Name, Span};
use crate::syntax::ast::{self, Call, StmtKind};
use crate::{Data, Diagnostic, Value};

/// The maximum number of inlined expressions, besides one for each byte of the plan.
const MAX_INLINED_SIZE: usize = 200_000;
/// The maximum depth of expressions and blocks, through all enclosing functions, at which a function may be called.
const MAX_CALL_DEPTH: usize = 300;
/// How many calls of one function may be open at once. `twice(lambda x: twice(g, x), 1)` has two, and is not recursive.
const MAX_ACTIVATIONS: usize = 3;

/// A call that is being inlined.
pub struct Activation {
    pub function: Arc<ast::Function>,
    pub result: Name,
    /// The facts at its `return` statements.
    pub returns: State<VariableFacts>,
    pub(super) caller_locals: Vec<(String, Name)>,
    /// It is `Some` for a generator.
    pub(super) consumer: Option<Consumer>,
}

impl Lower {
    /// `value` is the function's value, and `environment` the local variables at its definition.
    pub fn inline_function(
        &mut self,
        function: &Arc<ast::Function>,
        environment: &[(String, Name)],
        value: &Atom,
        call: &Call,
        span: Span,
    ) -> Typed {
        if let Some(error) = self.check_inline_limits(function, span) {
            return self.report_error(error);
        }
        let mut out = Statements::new();
        let parameters = match self.bind_parameters(function, value, call, &mut out) {
            Ok(parameters) => parameters,
            Err(error) => {
                self.errors.push(error);
                return self.check_arguments(call);
            }
        };
        // After an error, only the outermost bodies are checked, since nested calls can multiply.
        if !self.errors.is_empty() && !self.functions.stack.is_empty() {
            return build_error_placeholder();
        }
        let environment = [environment, &parameters].concat();
        if function.is_generator() {
            return self.create_generator(function.clone(), environment, span, out);
        }
        let (body, result, _) = self.lower_activation(function, environment, None, &mut out);
        let facts = self.flow.get(result.0).clone();
        self.uses.extend(facts.needs);
        if facts.shape == Shape::Unknown {
            self.functions.escape_variable(result);
        }
        let effects = EffectSummary::from_block(&body);
        if !effects.has_calls && !effects.raises {
            out.extend(body);
            return (Expr::Block(out.into(), result), facts.shape);
        }
        let value = self.emit_ordered_block(body, result, span, &mut out);
        (Expr::Block(out.into(), value), facts.shape)
    }

    /// Returns the function's body, the name for its result, and `consumer`. `environment` includes the parameters.
    pub(super) fn lower_activation(
        &mut self,
        function: &Arc<ast::Function>,
        environment: Vec<(String, Name)>,
        consumer: Option<Consumer>,
        out: &mut Statements,
    ) -> (Statements, Name, Option<Consumer>) {
        let result = self.create_temporary();
        let caller_locals = std::mem::replace(&mut self.locals, environment);
        let variables = self.declare_function_locals(function);
        let returns = State::default();
        self.functions.stack.push(Activation {
            function: function.clone(),
            result,
            returns,
            caller_locals,
            consumer,
        });
        let body = self.lower_function_body(function, result);
        let consumer;
        (self.locals, consumer) =
            self.functions.stack.pop().map(|it| (it.caller_locals, it.consumer)).unwrap_or_default();

        // In a loop, a call must not see the local variables of the previous one.
        let unassigned = variables.into_iter().filter(|name| self.checked_names.contains(name));
        out.extend(unassigned.map(|name| build_assign(name, build_literal(Data::Unbound))));
        (body, result, consumer)
    }

    /// Adds a block that evaluates to `result`, and returns the name for its value. A one-iteration loop at the end
    /// of the call `span` gives the block's calls their paths in Python's order.
    pub fn emit_ordered_block(
        &mut self,
        body: Statements,
        result: Name,
        span: Span,
        out: &mut Statements,
    ) -> Name {
        let (item, value) = (self.create_temporary(), self.create_temporary());
        let items = build_literal(Value::try_tuple([Value::NONE]).unwrap_or_default());
        let body = vec![build_assign(value, Expr::Block(body.into(), result))];
        out.push(build_for(item, items, body, Span { start: span.end.saturating_sub(1), end: span.end }));
        value
    }

    pub(super) fn is_active(&self, function: &Arc<ast::Function>) -> bool {
        self.functions.stack.iter().any(|activation| Arc::ptr_eq(&activation.function, function))
    }

    pub(super) fn check_inline_limits(
        &self,
        function: &Arc<ast::Function>,
        span: Span,
    ) -> Option<Diagnostic> {
        let activations = self.functions.stack.iter().filter(|it| Arc::ptr_eq(&it.function, function));
        let size_limit = MAX_INLINED_SIZE + self.line_ends.last().copied().unwrap_or(0);
        let (message, help) = if activations.count() >= MAX_ACTIVATIONS {
            let message = format!(
                "`{}` calls itself, which exceeds the recursion limit: plans have no recursion",
                function.name.text
            );
            (message, "write a `while` loop over a list of the pending items")
        } else if self.nesting_depth > MAX_CALL_DEPTH {
            (
                format!("function calls are nested above the limit of {MAX_CALL_DEPTH} levels"),
                "merge some of the functions",
            )
        } else if self.functions.inlined_size > size_limit {
            let message = format!("the inlined functions exceed the limit of {MAX_INLINED_SIZE} expressions");
            return Some(
                Diagnostic::new(Span::default(), message)
                    .help("call a function in a loop, not many times in a row"),
            );
        } else {
            return None;
        };
        Some(Diagnostic::new(span, message).help(help))
    }

    /// Declares the names that the body binds, and returns those that are new local variables.
    fn declare_function_locals(&mut self, function: &ast::Function) -> Vec<Name> {
        let mut declared: Vec<_> =
            function.parameters.iter().map(|parameter| parameter.name.text.as_str()).collect();
        let mut declare_outer = |stmt| {
            let &ast::Stmt { kind: StmtKind::Declare { is_global, ref names }, .. } = stmt else { return };
            for name in names {
                declared.push(&name.text);
                if is_global {
                    let global = self.declare_global(&name.text);
                    self.locals.push((name.text.clone(), global));
                } else if self.find_variable(&name.text).is_none() {
                    // The top level of a plan counts, since it is also the body of a function: it can `return`.
                    let message = format!("no enclosing scope binds `{}`", name.text);
                    self.errors.push(Diagnostic::new(name.span, message));
                }
            }
        };
        function.body.iter().for_each(|stmt| stmt.walk_scope(&mut declare_outer));
        let mut locals = std::collections::BTreeSet::new();
        function.body.iter().for_each(|stmt| stmt.visit_bound_names(&mut |text| _ = locals.insert(text)));
        locals
            .into_iter()
            .filter(|text| !declared.contains(text))
            .map(|text| self.declare_local(text))
            .collect()
    }

    fn lower_function_body(&mut self, function: &ast::Function, result: Name) -> Statements {
        let (uses, exit_scopes) = (std::mem::take(&mut self.uses), std::mem::take(&mut self.exit_scopes));
        let entry = self.flow.get_state();
        let mut body = self.lower_block(&function.body);
        if self.flow.is_reachable {
            body.push(build_assign(result, build_none()));
            self.record_assignment(result, Shape::Unknown, &[]);
        }
        let returns =
            self.functions.stack.last_mut().map(|activation| std::mem::take(&mut activation.returns));
        self.flow.merge(returns.unwrap_or_default());
        // A call that always raises may be in a branch of an expression, so the caller continues.
        if !self.flow.is_reachable {
            self.flow.restore_state(&entry);
        }
        (self.uses, self.exit_scopes) = (uses, exit_scopes);
        body
    }
}
