//! Lowers `map` and `filter`. Their functions run at the start of each iteration of the loop that reads them.

use super::Shape;
use super::assign::build_mutator_call;
use super::function::Callable;
use super::lower::{
    Lower, Statements, Typed, build_assign, build_exit, build_for, build_function_call, build_index, build_op,
};
use crate::Diagnostic;
use crate::ops::Op;
use crate::program::{Exit, Expr, Name, Span, Stmt, StmtKind};
use crate::syntax::ast::{self, Call};

/// An iterable, and the functions that are applied to each of its items.
pub struct Stream {
    pub source: Expr,
    /// The shape of `source`.
    pub shape: Shape,
    /// Each with the span of its function.
    stages: Vec<(Stage, Span)>,
}

enum Stage {
    /// With an `arity` above 1, each item is a tuple of the arguments.
    Map { function: Callable, arity: usize },
    /// `None` tests the item itself.
    Filter(Option<Callable>),
}

impl Lower {
    /// Whether `call` is one of Python's `map` or `filter`.
    pub fn is_stream(&self, call: &Call) -> bool {
        call.callee.name().is_some_and(|name| matches!(name, "map" | "filter") && !self.is_shadowed(name))
    }

    /// Lowers the iterable of a loop.
    pub fn lower_stream(&mut self, items: &ast::Expr) -> Stream {
        match items.as_call().filter(|call| self.is_stream(call)) {
            Some(call) => super::ensure_sufficient_stack(|| self.lower_stream_call(call, items.span)),
            None => Stream::new(self.lower_iterable(items)),
        }
    }

    /// As `lower_stream`, but the shape may be a generator, and then there are no stages.
    pub fn lower_lazy_stream(&mut self, items: &ast::Expr) -> Stream {
        match items.as_call().is_some_and(|call| self.is_stream(call)) && !self.is_generator(items) {
            true => self.lower_stream(items),
            false => Stream::new(self.lower_lazy_iterable(items)),
        }
    }

    /// Lowers a call of `map` or `filter` to the list of its items.
    pub fn lower_stream_list(&mut self, call: &Call, span: Span) -> Typed {
        let (stream, mut out) = (self.lower_stream_call(call, span), Statements::new());
        let list = self.store_temporary(build_op(Op::List, Vec::new(), span), &mut out);
        let (name, mut body) = (self.create_temporary(), Statements::new());
        self.loop_lengths.push(stream.shape.length());
        let (item, shape) = self.apply_stages(&stream, name, &mut body);
        self.loop_lengths.pop();
        body.push(build_assign(list, build_mutator_call("append", vec![Expr::Name(list), item], span)));
        let is_filtered = stream.stages.iter().any(|(stage, _)| matches!(stage, Stage::Filter(_)));
        let length = stream.shape.length().filter(|_| !is_filtered);
        out.push(build_for(name, stream.source, body, span));
        (Expr::Block(out.into(), list), shape.list(length))
    }

    /// Returns the name for a loop over the stream's source, whose `body` starts by assigning each item to `target`.
    pub fn bind_stream_item(&mut self, stream: &Stream, target: &ast::Expr, body: &mut Statements) -> Name {
        if stream.stages.is_empty() {
            return self.bind_loop_variable(target, stream.shape.item(), body);
        }
        let name = self.create_temporary();
        let (item, shape) = self.apply_stages(stream, name, body);
        self.bind_target(target, item, shape, body);
        name
    }

    /// Returns the stream's item for the source's item in `name`. A filter adds a `continue` to `body`.
    pub fn apply_stages(&mut self, stream: &Stream, mut name: Name, body: &mut Statements) -> Typed {
        let mut shape = stream.shape.item();
        for (stage, span) in &stream.stages {
            let item = (Expr::Name(name), shape.clone());
            match stage {
                Stage::Map { function, arity } => {
                    let arguments = match arity {
                        1 => vec![item],
                        _ => (0..*arity)
                            .map(|index| (build_index(Expr::Name(name), index, *span), Shape::Unknown))
                            .collect(),
                    };
                    let value;
                    (value, shape) = self.call_callable(function, arguments, *span);
                    name = self.store_temporary(value, body);
                }
                Stage::Filter(predicate) => {
                    let condition = match predicate {
                        Some(predicate) => self.call_callable(predicate, vec![item], *span).0,
                        None => item.0,
                    };
                    let otherwise = [build_exit(Exit::Continue)].into();
                    body.push(Stmt::new(StmtKind::If {
                        condition,
                        then: [].into(),
                        otherwise,
                        filter: Some(*span),
                    }));
                }
            }
        }
        (Expr::Name(name), shape)
    }

    fn lower_stream_call(&mut self, call: &Call, span: Span) -> Stream {
        let is_map = call.callee.name() == Some("map");
        let is_valid = call.keywords.is_empty() && !call.args.iter().any(ast::Expr::is_star);
        let (function, iterables) = match call.args.split_first() {
            Some((function, iterables @ [_, others @ ..])) if is_valid && (is_map || others.is_empty()) => {
                (function, iterables)
            }
            _ => {
                let usage = if is_map { "map(function, items, ...)" } else { "filter(function, items)" };
                let error = Diagnostic::new(span, "this call has the wrong arguments")
                    .help(format!("write `{usage}`"));
                return Stream::new(self.report_error(error));
            }
        };
        let mut before = Statements::new();
        let stage = match function.as_literal() {
            Some(literal) if literal.is_none() && !is_map => Some(Stage::Filter(None)),
            _ => self.lower_callable(function, &mut before).map(|function| match is_map {
                true => Stage::Map { function, arity: iterables.len() },
                false => Stage::Filter(Some(function)),
            }),
        };
        let mut stream = match iterables {
            [items] => self.lower_stream(items),
            _ => {
                let columns = iterables.iter().map(|items| self.lower_consumed(items).0).collect();
                Stream::new((build_function_call("zip", columns, span), Shape::Unknown))
            }
        };
        stream.source = self.build_block(before, stream.source);
        stream.stages.extend(stage.map(|stage| (stage, function.span)));
        stream
    }
}

impl Stream {
    fn new((source, shape): Typed) -> Self {
        Self { source, shape, stages: Vec::new() }
    }
}
