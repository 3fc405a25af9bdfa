//! Generators: functions with `yield`, generator expressions, and the iterators that wrap them.
//!
//! Creating a generator only binds its arguments. Its body is inlined at the one loop that consumes it, and that
//! loop's body at each `yield`, so it is exactly as lazy as in Python. Only a [`Shape`] refers to a generator.

use std::sync::Arc;

use super::{Body, list_captured_names};
use crate::check::Shape;
use crate::check::flow::State;
use crate::check::loops::ExitScope;
use crate::check::lower::{Lower, Statements, Typed, build_if, build_literal, build_none, build_op};
use crate::check::synthesis::SyntaxBuilder;
use crate::ops::{CmpOp, Op};
use crate::program::{Exit, Expr, Name, Span};
use crate::syntax::ast::{self, Call, Clause, Comprehension, StmtKind};
use crate::{Data, Diagnostic};

#[derive(Clone)]
pub struct Generator {
    function: Arc<ast::Function>,
    /// The local variables at its definition, and its parameters.
    environment: Vec<(String, Name)>,
    /// The name whose facts say whether it has been consumed.
    token: Name,
    /// The number of loops around its creation.
    loop_depth: usize,
    span: Span,
}

/// The `for` statement that consumes a generator.
pub struct Consumer {
    statement: Arc<ast::Stmt>,
    /// The last exit from the statement's body. `continue` is 0, so it is truthy once the loop has ended.
    pending_exit: Name,
    may_return: bool,
    try_depth: usize,
    handler_count: usize,
}

impl Lower {
    /// Whether `expr` is known, before it is lowered, to create or to name a generator.
    pub fn is_generator(&self, expr: &ast::Expr) -> bool {
        let get_shape = |expr: &ast::Expr| Some(&self.flow.get(self.find_variable(expr.name()?)?.0).shape);
        let Some(call) = expr.as_call() else {
            return expr.as_generator().is_some() || get_shape(expr).is_some_and(Shape::is_generator);
        };
        if let Some(Shape::Function(id)) = get_shape(&call.callee)
            && let Some(Body::Source(function)) = self.functions.definitions.get(id.0).map(|it| &it.body)
        {
            let returns_generator = |stmt: &ast::Stmt| matches!(&stmt.kind, StmtKind::Return(Some(value)) if value.as_generator().is_some());
            return function.is_generator() || function.body.last().is_some_and(returns_generator);
        }
        self.wraps_lazy_iterable(call)
    }

    /// Whether `call` adapts a generator, or is `enumerate` or `islice` of a `map` or a `filter`.
    fn wraps_lazy_iterable(&self, call: &Call) -> bool {
        self.find_adapter(call).is_some_and(|(name, items)| {
            self.is_generator(items)
                || matches!(name, "$enumerate_items" | "$take_items")
                    && items.as_call().is_some_and(|inner| self.is_stream(inner))
        })
    }

    /// Whether a loop of `comprehension` consumes a generator, so that it must be lowered as one.
    pub fn has_generator_clause(&self, comprehension: &Comprehension) -> bool {
        let is_generator =
            |clause: &Clause| matches!(clause, Clause::For { items, .. } if self.is_generator(items));
        comprehension.clauses.iter().any(is_generator)
    }

    /// Creates a generator of the items of `comprehension`, which are pairs for a dict.
    pub fn lower_generator_expression(&mut self, comprehension: &Comprehension, span: Span) -> Typed {
        let Some(Clause::For { items, .. }) = comprehension.clauses.first() else {
            return self.report_error(Diagnostic::new(span, "a comprehension must start with `for`"));
        };
        let (local_count, mut out) = (self.locals.len(), Statements::new());
        // Python evaluates only the first iterable when it creates the generator.
        let source = match items.as_call().is_some_and(|call| self.is_stream(call)) {
            true => self.lower_binding_value(items),
            false => self.lower_lazy_iterable(items),
        };
        let source = self.bind_hidden_local(source, items.span, &mut out);
        let function = SyntaxBuilder(span).build_generator(comprehension, source);
        for stmt in &function.body {
            if let StmtKind::Declare { names, .. } = &stmt.kind {
                names.iter().for_each(|name| _ = self.declare_variable(&name.text));
            }
        }
        self.functions.filter_spans.extend(comprehension.clauses.iter().filter_map(|clause| match clause {
            Clause::If(condition) => Some(condition.span),
            Clause::For { .. } => None,
        }));
        let environment = self.locals.clone();
        self.locals.truncate(local_count);
        self.create_generator(Arc::new(function), environment, span, out)
    }

    /// Lowers a call of a built-in that returns an iterator, which is not looped over in place, to a generator.
    pub fn lower_iterator_value(&mut self, call: &Call, span: Span) -> Typed {
        let is_stream = self.is_stream(call);
        if let Some((name, _)) =
            self.find_adapter(call).filter(|_| is_stream || self.wraps_lazy_iterable(call))
        {
            let mut call = call.clone();
            if let Some(function) = call.args.first_mut().filter(|_| is_stream) {
                *function = SyntaxBuilder(function.span).build_item_function(function);
            }
            return self.lower_prelude_call(name, &call, span).unwrap_or_else(|| self.check_arguments(&call));
        }
        let items = match is_stream {
            true => self.restrict_calls(|lower| lower.lower_named_call(call, span, true)),
            false => self.lower_named_call(call, span, true),
        };
        self.pass_to_prelude("$iterate", items, span)
    }

    /// `out` binds the parameters, which end `environment`.
    pub(super) fn create_generator(
        &mut self,
        function: Arc<ast::Function>,
        environment: Vec<(String, Name)>,
        span: Span,
        out: Statements,
    ) -> Typed {
        let parameters = environment.iter().rev().take(function.parameters.len()).map(|(_, name)| *name);
        self.aliases.persistent_names.extend(parameters.chain(list_captured_names(&function, &environment)));
        let (token, loop_depth) = (self.create_temporary(), self.loop_lengths.len());
        self.functions.generators.push(Generator { function, environment, token, loop_depth, span });
        let shape = Shape::Generator { index: self.functions.generators.len() - 1, is_certain: true };
        (self.build_block(out, build_literal(Data::Type("generator"))), shape)
    }

    /// Reports a use of the generator `index` for which the checker would have to know it at run time.
    pub fn reject_generator_value(&mut self, index: usize) {
        let span = self.functions.generators.get(index).map(|generator| generator.span).unwrap_or_default();
        let message = "this iterator is used as a value, or a condition or a loop selects it";
        self.errors.push(Diagnostic::new(span, message).help("wrap it in `list(...)`"));
    }

    /// Lowers the `for` statement `stmt`, whose iterable is the generator `index`.
    pub fn lower_generator_loop(&mut self, stmt: &ast::Stmt, index: usize, out: &mut Statements) {
        let (StmtKind::For { items, body, otherwise, .. }, Some(generator)) =
            (&stmt.kind, self.functions.generators.get(index).cloned())
        else {
            return;
        };
        // Nested loops over generators with several `yield`s multiply.
        if let Some(error) = self.check_inline_limits(&generator.function, items.span) {
            return self.errors.push(error);
        }
        self.record_consumption(generator.token, generator.loop_depth, items.span);
        self.forget_loop_facts(body);
        let pending_exit = self.store_temporary(build_none(), out);
        let consumer = Consumer {
            statement: Arc::new(stmt.clone()),
            pending_exit,
            may_return: false,
            try_depth: self.flow.get_try_depth(),
            handler_count: self.handler_scopes.len(),
        };
        let (statements, result, consumer) =
            self.lower_activation(&generator.function, generator.environment, Some(consumer), out);
        self.emit_ordered_block(statements, result, items.span, out);

        let is_pending = |exit: Exit| {
            let operands = vec![Expr::Name(pending_exit), build_literal(exit as i128)];
            build_op(Op::Compare(CmpOp::Eq), operands, items.span)
        };
        if consumer.is_some_and(|consumer| consumer.may_return) {
            self.emit_return_if(is_pending(Exit::Return), out);
        }
        if !otherwise.is_empty() {
            let before = self.flow.get_state();
            out.push(build_if(is_pending(Exit::Break), Vec::new(), self.lower_block(otherwise)));
            self.flow.merge(before);
        }
    }

    pub fn lower_yield(&mut self, value: &ast::Expr, span: Span, out: &mut Statements) {
        let (item, shape) = self.lower_typed(value);
        let item = self.store_temporary(item, out);
        let Some(mut activation) = self.functions.stack.pop() else {
            return self.errors.push(Diagnostic::new(span, "this `yield` is outside a function"));
        };
        let mut end_flag = None;
        if let Some(consumer) = &mut activation.consumer {
            if self.flow.get_try_depth() > consumer.try_depth {
                let error = Diagnostic::new(span, "a `yield` cannot be inside `try`");
                self.errors.push(error.help("assign the value inside `try`, and yield it in `else`"));
            }
            let locals = std::mem::replace(&mut self.locals, activation.caller_locals.clone());
            let (body, exits) = self.lower_consumer_body(consumer, (Expr::Name(item), shape));
            self.locals = locals;
            let result = self.create_temporary();
            self.emit_ordered_block(body, result, span, out);
            consumer.may_return |= exits.contains(&Exit::Return);
            end_flag = exits.iter().any(|exit| *exit != Exit::Continue).then_some(consumer.pending_exit);
        }
        self.functions.stack.push(activation);
        end_flag.inspect(|flag| self.emit_return_if(Expr::Name(*flag), out));
    }

    /// Lowers one iteration, for a block that stops every exit as a `finally` block does. Returns those exits too.
    fn lower_consumer_body(&mut self, consumer: &Consumer, (item, shape): Typed) -> (Statements, Vec<Exit>) {
        let StmtKind::For { target, body, .. } = &consumer.statement.kind else { return Default::default() };
        let scopes = vec![
            ExitScope::Loop { break_flag: None },
            ExitScope::Finally {
                pending_exit: consumer.pending_exit,
                exits: Vec::new(),
                entry: State::default(),
            },
        ];
        let exit_scopes = std::mem::replace(&mut self.exit_scopes, scopes);
        let mut handler_scopes = self.handler_scopes.split_off(consumer.handler_count);
        let mut out = Statements::new();
        self.bind_target(target, item, shape, &mut out);
        out.append(&mut self.lower_block(body));
        self.handler_scopes.append(&mut handler_scopes);
        let Some(ExitScope::Finally { exits, entry, .. }) =
            std::mem::replace(&mut self.exit_scopes, exit_scopes).pop()
        else {
            return Default::default();
        };
        self.flow.merge(entry);
        self.forget_loop_facts(body);
        (out, exits)
    }

    fn emit_return_if(&mut self, condition: Expr, out: &mut Statements) {
        let (is_reachable, mut exit) = (self.flow.is_reachable, Statements::new());
        self.emit_exit(Exit::Return, &mut exit);
        self.flow.is_reachable = is_reachable;
        out.push(build_if(condition, exit, Vec::new()));
    }

    /// If `call` wraps one iterable lazily: the prelude's generator that does the same, and that iterable.
    fn find_adapter<'a>(&self, call: &'a Call) -> Option<(&'static str, &'a ast::Expr)> {
        let name = match call.callee.name() {
            Some(name) if self.is_stream(call) || name == "iter" => name.to_owned(),
            _ => self.resolve_function(&call.callee)?,
        };
        match (name.as_str(), call.args.as_slice()) {
            ("map", [_, items]) => Some(("$map_items", items)),
            ("filter", [_, items]) => Some(("$filter_items", items)),
            ("iter", [items]) => Some(("$iterate", items)),
            ("enumerate", [items, ..]) => Some(("$enumerate_items", items)),
            ("itertools.islice", [items, stop]) if !stop.as_literal().is_some_and(|it| it.is_none()) => {
                Some(("$take_items", items))
            }
            _ => None,
        }
        .filter(|(_, items)| !items.is_star())
    }
}
