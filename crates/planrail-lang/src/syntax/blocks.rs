//! Groups parsed lines into statements by their indentation.

use std::collections::VecDeque;
use std::sync::Arc;

use super::MAX_NESTING;
use super::ast::{Function, Handler, Stmt, StmtKind};
use super::statement::{Header, ParsedLine};
use crate::Diagnostic;
use crate::diagnostic::Errors;
use crate::program::Span;

/// How deep loops may nest. It is CPython's limit too.
const MAX_LOOPS: usize = 20;

#[derive(Default)]
pub struct Blocks {
    /// The indentation of the plan's first line.
    base: Option<usize>,
    /// The lines of the top-level statement that is still open.
    lines: VecDeque<ParsedLine>,
}

impl Blocks {
    /// Returns the top-level statements that `line` completes.
    pub fn push(&mut self, mut line: ParsedLine, errors: &mut Errors) -> Vec<Stmt> {
        let base = *self.base.get_or_insert(line.indent);
        if let Some(error) = line.error.take() {
            errors.push(error);
        } else if line.indent < base {
            errors.push(Diagnostic::new(line.span, "this line is indented less than the plan's first line"));
            self.base = Some(line.indent);
        }
        let starts = line.indent <= base && !line.is_continuation();
        let mut done = if starts { self.close(errors) } else { Vec::new() };
        let whole = starts && line.header.is_none();
        self.lines.push_back(line);
        if whole {
            done.append(&mut self.close(errors));
        }
        done
    }

    pub fn close(&mut self, errors: &mut Errors) -> Vec<Stmt> {
        let indent = self.base.unwrap_or(0);
        BlockBuilder { lines: &mut self.lines, errors, depth: 0, loops: 0 }.build_block(None, indent)
    }
}

struct BlockBuilder<'a> {
    lines: &'a mut VecDeque<ParsedLine>,
    errors: &'a mut Errors,
    depth: usize,
    loops: usize,
}

impl BlockBuilder<'_> {
    /// Consumes the lines that are indented further than `outer`.
    fn build_block(&mut self, outer: Option<usize>, indent: usize) -> Vec<Stmt> {
        let mut block = Vec::new();
        let mut previous = indent;
        while let Some(mut line) = self.lines.pop_front_if(|line| Some(line.indent) > outer) {
            let reported = matches!(line.header, Some(Header::Invalid { .. }));
            if line.indent != indent && line.indent != previous && !reported {
                let error = Diagnostic::new(line.span, "this line's indentation matches no open block");
                self.errors.push(error.help("line it up with the statement before it"));
            }
            previous = line.indent;
            match line.header.take() {
                None => block.append(&mut line.statements),
                Some(header) => block.push(self.build_compound(header, line)),
            }
        }
        block
    }

    fn build_compound(&mut self, header: Header, mut line: ParsedLine) -> Stmt {
        let loops = usize::from(matches!(header, Header::For { .. } | Header::While(_)));
        self.loops += loops;
        self.depth += 1;
        let kind = crate::check::ensure_sufficient_stack(|| self.build_clauses(header, &mut line));
        self.depth -= 1;
        self.loops -= loops;
        Stmt { kind, span: line.span, comment: line.comment }
    }

    fn build_clauses(&mut self, header: Header, line: &mut ParsedLine) -> StmtKind {
        if self.loops > MAX_LOOPS {
            self.errors
                .push(Diagnostic::new(line.span, format!("loops are nested more than {MAX_LOOPS} deep")));
            self.lines.clear();
            return StmtKind::Pass;
        }
        if self.depth > MAX_NESTING {
            let error = Diagnostic::new(line.span, format!("blocks are nested more than {MAX_NESTING} deep"));
            self.errors.push(error.help("each `elif` is a level too; look the cases up in a dict"));
            self.lines.clear();
            return StmtKind::Pass;
        }
        let mut body = self.build_body(line, !matches!(header, Header::Invalid { .. }));
        match header {
            Header::If(condition) => {
                let otherwise = match self.pop_clause(line, |header| matches!(header, Header::Elif(_))) {
                    Some((Header::Elif(condition), line)) => {
                        vec![self.build_compound(Header::If(condition), line)]
                    }
                    _ => self.build_else(line),
                };
                StmtKind::If { condition, then: body, otherwise }
            }
            Header::For { target, items } => {
                StmtKind::For { target, items, body, otherwise: self.build_else(line) }
            }
            Header::While(condition) => StmtKind::While { condition, body, otherwise: self.build_else(line) },
            Header::Def(signature) => StmtKind::Def(Arc::new(Function { body, ..signature })),
            Header::With(kind) => {
                body.insert(0, Stmt { kind, span: line.span, comment: None });
                StmtKind::Try { body, handlers: Vec::new(), otherwise: Vec::new(), finalizer: Vec::new() }
            }
            Header::Try => {
                let mut handlers = Vec::new();
                while let Some((Header::Except { classes, name }, mut line)) =
                    self.pop_clause(line, |header| matches!(header, Header::Except { .. }))
                {
                    handlers.push(Handler { classes, name, body: self.build_body(&mut line, true) });
                }
                if handlers.is_empty() && !self.lines.front().is_some_and(ParsedLine::is_continuation) {
                    self.errors.push(Diagnostic::new(line.span, "this `try` has no `except` or `finally`"));
                }
                let otherwise = if handlers.is_empty() { Vec::new() } else { self.build_else(line) };
                let finalizer = self.build_clause(line, |header| matches!(header, Header::Finally));
                StmtKind::Try { body, handlers, otherwise, finalizer }
            }
            Header::Invalid { mut binds, check_body, .. } => {
                while let Some(mut next) =
                    self.lines.pop_front_if(|next| next.indent == line.indent && next.is_continuation())
                {
                    if let Some(Header::Except { name: Some(name), .. }) = next.header.take() {
                        binds.push(name.text);
                    }
                    body.append(&mut self.build_body(&mut next, false));
                }
                StmtKind::Invalid { binds, body: if check_body { body } else { Vec::new() } }
            }
            Header::Elif(_) => self.report_orphan(line.span, "this `elif` has no `if`", body),
            Header::Finally => self.report_orphan(line.span, "this `finally` has no `try`", body),
            Header::Else => self.report_orphan(line.span, "this `else` has no `if`", body),
            Header::Except { .. } => self.report_orphan(line.span, "this `except` has no `try`", body),
        }
    }

    fn report_orphan(&mut self, span: Span, message: &str, body: Vec<Stmt>) -> StmtKind {
        self.errors
            .push(Diagnostic::new(span, message).help("line it up with the statement that it belongs to"));
        StmtKind::Invalid { binds: Vec::new(), body }
    }

    fn build_body(&mut self, line: &mut ParsedLine, is_required: bool) -> Vec<Stmt> {
        if !line.statements.is_empty() {
            return std::mem::take(&mut line.statements);
        }
        match self.lines.front() {
            Some(first) if first.indent > line.indent => self.build_block(Some(line.indent), first.indent),
            _ => {
                if is_required {
                    let error = Diagnostic::new(line.span, "this block is empty");
                    self.errors.push(error.help("indent the lines that belong to it, or write `pass`"));
                }
                Vec::new()
            }
        }
    }

    fn build_else(&mut self, line: &ParsedLine) -> Vec<Stmt> {
        self.build_clause(line, |header| matches!(header, Header::Else))
    }

    /// The body of the optional clause after `line` whose header satisfies `is_expected`.
    fn build_clause(&mut self, line: &ParsedLine, is_expected: fn(&Header) -> bool) -> Vec<Stmt> {
        let next = self.pop_clause(line, is_expected);
        next.map(|(_, mut line)| self.build_body(&mut line, true)).unwrap_or_default()
    }

    /// The next line, if it has the indentation of `line` and its header satisfies `is_expected`.
    fn pop_clause(
        &mut self,
        line: &ParsedLine,
        is_expected: fn(&Header) -> bool,
    ) -> Option<(Header, ParsedLine)> {
        let mut next = self.lines.pop_front_if(|next| {
            next.indent == line.indent && next.header.as_ref().is_some_and(is_expected)
        })?;
        Some((next.header.take()?, next))
    }
}
