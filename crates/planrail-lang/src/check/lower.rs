//! The lowering context, and the constructors of program nodes.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::alias::AliasAnalysis;
use super::clock::Clock;
use super::effect::PrintedText;
use super::exception::HandlerScope;
use super::flow::{Flow, Join};
use super::function::Functions;
use super::loops::ExitScope;
use super::{CheckInputs, Inlined, Input, Param, Plan, Shape, Step};
use crate::diagnostic::Errors;
use crate::ops::{Function, Op};
use crate::program::{CallSite, Callee, Exit, Expr, LoopKind, Name, Operation, Raise, Span, Stmt, StmtKind};
use crate::{Catalog, Diagnostic, ErrorClass, Fuel, Value};

/// A variable records only this many dependencies, the latest, or a long plan would take quadratic time.
const MAX_DEPENDENCIES: usize = 64;

pub type Statements = Vec<Arc<Stmt>>;
pub type Typed = (Expr, Shape);

#[derive(Default)]
pub struct Lower {
    pub catalog: Arc<Catalog>,
    pub given: CheckInputs,
    pub errors: Errors,
    pub line_ends: Vec<usize>,
    pub last_name: u32,
    /// The saved plans that this one is being inlined for, itself last.
    pub saved_plan_stack: Vec<String>,
    pub inlined: Vec<Inlined>,

    pub variables: HashMap<String, Name>,
    /// The variables of the open comprehensions and functions, innermost last.
    pub locals: Vec<(String, Name)>,
    /// Names that an invalid statement would have bound. Their uses are not reported.
    pub suppressed_names: HashSet<String>,
    /// The full path that each imported name stands for.
    pub imports: HashMap<String, String>,
    /// Fields that the plan has tested for, and so knows may be absent.
    pub tested_fields: HashSet<String>,
    pub flow: Flow<VariableFacts>,
    /// The variables that an expression can assign, by their text and by their names. They have no reliable facts.
    pub volatile_variables: HashSet<String>,
    pub volatile_names: HashSet<Name>,
    /// The variables that are read where they may be unassigned.
    pub checked_names: HashSet<Name>,
    /// The number of reads of each variable that have been lowered.
    pub read_counts: HashMap<Name, usize>,
    /// For each variable, the one that its objects were last read from.
    pub origins: HashMap<Name, Name>,
    pub aliases: AliasAnalysis,
    pub functions: Functions,
    pub clock: Clock,
    /// For each variable that holds an iterator, the number of loops around its assignment.
    pub iterators: HashMap<Name, usize>,
    /// Bounds the evaluation of built-ins on constants, over the whole plan.
    pub constant_fuel: Fuel,
    /// Innermost last, within the current function.
    pub exit_scopes: Vec<ExitScope>,
    pub handler_scopes: Vec<HandlerScope>,
    /// The number of open expressions and blocks, through all inlined functions.
    pub nesting_depth: usize,
    /// The variable that `give_up` and `replan` set inside a function, and whether the current statement may set it.
    pub termination_flag: Option<Name>,
    pub may_terminate: bool,
    pub printed: Option<PrintedText>,
    /// The spans of the call sites, and the source span of each entry of `inlined` that is a call site's copy.
    pub site_spans: HashSet<Span>,
    pub copied_sites: Vec<(usize, Span)>,
    /// Why no call may be made here.
    pub call_restriction: Option<&'static str>,
    pub is_predicate: bool,
    pub is_json: bool,
    /// The inputs so far, if a rule is being checked.
    pub rule_inputs: Option<Vec<(Input, Name)>>,

    /// The steps used by what has been lowered of the open expressions.
    pub uses: Vec<usize>,
    /// The steps used by the conditions around here.
    pub conditions: Vec<usize>,
    /// The lengths of the loops around here, comprehensions included.
    pub loop_lengths: Vec<Option<u64>>,
    pub intent: Option<String>,
    pub steps: Vec<Step>,
    pub params: Vec<Param>,
    pub strings: BTreeSet<Arc<str>>,
    /// Whether every `return` so far returns text. `None` before the first.
    pub returns_text: Option<bool>,
    /// The plan's value if it ends here, and whether that is text. `None` before the first statement.
    pub ending: Option<(Expr, bool)>,
    pub is_ending_temporary: bool,
}

#[derive(Clone, Default, PartialEq)]
pub struct VariableFacts {
    /// It is definitely assigned.
    pub bound: bool,
    /// It may be an iterator that has been consumed.
    pub is_consumed: bool,
    pub shape: Shape,
    /// The latest steps that its value may come from.
    pub needs: Vec<usize>,
}

/// An expression that costs nothing to evaluate again.
#[derive(Clone)]
pub enum Atom {
    Literal(Value),
    Name(Name),
}

impl Join for VariableFacts {
    fn join(&mut self, other: &Self) {
        self.bound &= other.bound;
        self.is_consumed |= other.is_consumed;
        if self.shape != other.shape {
            self.shape = if self.shape.is_generator() { &self.shape } else { &other.shape }.widen();
        }
        self.add_dependencies(&other.needs);
    }
}

impl VariableFacts {
    pub fn add_dependencies(&mut self, steps: &[usize]) {
        self.needs.extend(steps);
        self.needs.sort_unstable();
        self.needs.dedup();
        self.needs.drain(..self.needs.len().saturating_sub(MAX_DEPENDENCIES));
    }
}

impl Atom {
    pub fn get(&self) -> Expr {
        match self {
            Self::Literal(value) => Expr::Literal(value.clone()),
            Self::Name(name) => Expr::Name(*name),
        }
    }
}

impl Lower {
    pub fn new(catalog: Arc<Catalog>, given: CheckInputs) -> Self {
        let mut lower = Self { catalog, ..Self::default() };
        for text in &given.names {
            let name = lower.create_persistent();
            lower.variables.insert(text.clone(), name);
            lower.aliases.add_input(name);
            lower.record_assignment(name, Shape::Unknown, &[]);
        }
        Self { given, ..lower }
    }

    pub fn into_plan(mut self, source: &str, body: Statements) -> Result<Plan, Vec<Diagnostic>> {
        // An invalid statement may contain the `param` that appears to be missing.
        if self.errors.is_empty() {
            let taken = || self.params.iter().map(|param| param.name.as_str());
            for name in self.given.params.keys().filter(|name| !taken().any(|taken| taken == *name)) {
                let error =
                    Diagnostic::new(Span::default(), format!("the plan has no parameter `{name}` to set"));
                self.errors.push(error.suggest(name, taken(), Some("its parameters are")));
            }
        }
        self.fill_site_copies(source);
        let is_usable = |name: Name| {
            !self.functions.is_assigned(name)
                && !self.flow.get(name.0).shape.is_generator()
                && !self.aliases.has_invalid_view(name)
        };
        let mut names: Vec<_> = self.variables.into_iter().filter(|(_, name)| is_usable(*name)).collect();
        names.sort_by_key(|(_, name)| *name);
        self.errors.into_result(Plan {
            source: source.into(),
            body,
            names,
            steps: self.steps,
            params: self.params,
            goal: None,
            max_steps: None,
            is_json: self.is_json,
            returns_text: self.returns_text == Some(true),
            strings: self.strings.into_iter().collect(),
            inlined: self.inlined,
        })
    }

    /// Reports `error`, and returns a placeholder so that checking can continue.
    pub fn report_error(&mut self, error: Diagnostic) -> Typed {
        self.errors.push(error);
        build_error_placeholder()
    }

    pub fn create_temporary(&mut self) -> Name {
        self.last_name += 1;
        Name(self.last_name)
    }

    /// A name that later top-level statements may read.
    pub fn create_persistent(&mut self) -> Name {
        let name = self.create_temporary();
        self.aliases.persistent_names.insert(name);
        name
    }

    pub fn create_local(&mut self) -> Name {
        let name = self.create_temporary();
        self.functions.repeated_locals.extend((!self.loop_lengths.is_empty()).then_some(name));
        name
    }

    /// Runs the alias analysis on one top-level statement. A saved plan is analysed as part of its caller.
    pub fn resolve_aliases(&mut self, statements: Statements) -> Statements {
        if !self.saved_plan_stack.is_empty() || !self.errors.is_empty() {
            return statements;
        }
        let (rewritten, errors) = self.aliases.rewrite(&statements, &mut self.last_name);
        for error in errors {
            self.errors.push(Diagnostic { span: self.get_source_span(error.span), ..error });
        }
        rewritten
    }

    /// Reports that the code at `span` would `action`, where only a pure expression is allowed.
    pub fn reject_effect(&mut self, span: Span, action: &str) {
        if self.is_predicate || self.is_json {
            self.errors.push(Diagnostic::new(span, format!("a condition cannot {action}")));
        }
    }

    pub fn declare_variable(&mut self, text: &str) -> Name {
        self.find_variable(text).unwrap_or_else(|| self.declare_global(text))
    }

    /// Declares a variable that hides any other of its name, until `locals` is truncated.
    pub fn declare_local(&mut self, text: &str) -> Name {
        let name = self.create_local();
        self.locals.push((text.to_owned(), name));
        name
    }

    pub fn declare_global(&mut self, text: &str) -> Name {
        self.variables.get(text).copied().unwrap_or_else(|| {
            let name = self.create_persistent();
            self.variables.insert(text.to_owned(), name);
            name
        })
    }

    pub fn find_variable(&self, text: &str) -> Option<Name> {
        let local = self.locals.iter().rfind(|(local, _)| local == text).map(|(_, name)| name);
        local.or_else(|| self.variables.get(text)).copied()
    }

    pub fn get_recent_conditions(&self) -> &[usize] {
        self.conditions.split_at(self.conditions.len().saturating_sub(MAX_DEPENDENCIES)).1
    }

    /// Records that `name` is assigned.
    pub fn record_assignment(&mut self, name: Name, shape: Shape, needs: &[usize]) {
        self.functions.record_assignment(name, &shape);
        self.iterators.remove(&name);
        let mut known = VariableFacts {
            bound: true,
            is_consumed: false,
            shape,
            needs: self.get_recent_conditions().to_vec(),
        };
        known.add_dependencies(needs);
        self.flow.set(name.0, known);
    }

    /// Evaluates `value` now, to an atom that has the same object each time.
    pub fn spill_value(&mut self, value: Expr, out: &mut Statements) -> Atom {
        match value {
            Expr::Literal(value) if !value.contains_objects() => Atom::Literal(value),
            Expr::Name(name) if !self.volatile_names.contains(&name) => Atom::Name(name),
            _ => Atom::Name(self.store_temporary(value, out)),
        }
    }

    pub fn store_temporary(&mut self, value: Expr, out: &mut Statements) -> Name {
        let name = self.create_temporary();
        out.push(build_assign(name, value));
        name
    }

    /// An expression that runs `out` and then evaluates `value`.
    pub fn build_block(&mut self, mut out: Statements, value: Expr) -> Expr {
        if out.is_empty() {
            return value;
        }
        let name = self.store_temporary(value, &mut out);
        Expr::Block(out.into(), name)
    }

    /// Adds a step. Its dependencies are the entries of `uses` from index `mark` on.
    pub fn add_call_site(&mut self, callee: Callee, args: Expr, span: Span, mark: usize) -> Expr {
        if let Some(reason) = self.call_restriction {
            self.errors.push(Diagnostic::new(span, reason));
        }
        let (offset, line) = (span.start, self.get_line(span));
        let is_copy = !self.functions.stack.is_empty() || !self.site_spans.insert(span);
        let span = if is_copy { self.copy_site_span(span) } else { span };
        let site = Arc::new(CallSite { callee, args, span, offset, line });
        let (needs, repeats) = self.take_call_context(mark);
        self.uses.push(self.steps.len());
        self.steps.push(Step {
            id: None,
            intent: self.intent.clone(),
            site: site.clone(),
            dependencies: needs,
            repeats,
        });
        Expr::Call(site)
    }

    pub fn get_line(&self, span: Span) -> u32 {
        self.line_ends.partition_point(|end| *end <= span.range().start) as u32 + 1
    }

    /// The dependencies of a call here, which are removed from `uses`, and its repeat count.
    pub fn take_call_context(&mut self, mark: usize) -> (Vec<usize>, Option<u64>) {
        let needs: BTreeSet<_> =
            self.uses.split_off(mark).iter().chain(self.get_recent_conditions()).copied().collect();
        let repeats = self
            .loop_lengths
            .iter()
            .try_fold(1_u64, |product, length| Some(product.saturating_mul((*length)?)));
        (needs.into_iter().collect(), repeats)
    }

    pub fn emit_return(&mut self, value: Expr, returns_text: bool, out: &mut Statements) {
        if self.flow.is_reachable {
            self.returns_text = Some(returns_text && self.returns_text != Some(false));
        }
        out.push(build_assign(Name::RESULT, value));
        self.emit_exit(Exit::Return, out);
    }
}

/// Builds an operation, and folds constant displays.
pub fn build_op(op: Op, args: Vec<Expr>, span: Span) -> Expr {
    let builds = matches!(op, Op::List | Op::Tuple | Op::Set | Op::Dict | Op::Neg);
    let constant = |arg: &Expr| if let Expr::Literal(value) = arg { Some(value.clone()) } else { None };
    if builds
        && let Some(values) = args.iter().map(constant).collect::<Option<Vec<_>>>()
        && let Ok(value) = op.apply(&values, &mut Fuel::default())
    {
        return Expr::Literal(value);
    }
    Expr::Op(Arc::new(Operation { op, args, span }))
}

/// A call of the built-in that has this name.
pub fn build_function_call(name: &str, args: Vec<Expr>, span: Span) -> Expr {
    build_optional_op(
        Function::from_name(name).map(|function| Op::Function(function, Arc::default())),
        args,
        span,
    )
}

/// An operation that lowering has looked up by a name of its own.
pub fn build_optional_op(found: Option<Op>, args: Vec<Expr>, span: Span) -> Expr {
    build_op(found.unwrap_or(Op::Fail(ErrorClass::Unsupported, "a built-in is missing")), args, span)
}

pub fn build_index(container: Expr, index: usize, span: Span) -> Expr {
    build_op(Op::Index, vec![container, build_literal(index as i128)], span)
}

pub fn build_record(fields: Vec<(&str, Expr)>, span: Span) -> Expr {
    build_op(
        Op::Dict,
        fields.into_iter().flat_map(|(name, value)| [build_literal(name), value]).collect(),
        span,
    )
}

pub fn build_raise(class: ErrorClass, reason: Expr, span: Span) -> Expr {
    Expr::Raise(Arc::new(Raise { class, reason, span, is_reraise: false }))
}

pub fn build_literal(value: impl Into<Value>) -> Expr {
    Expr::Literal(value.into())
}

/// Replaces an expression whose error has been reported. It is not a literal, so it causes no second error.
pub fn build_error_placeholder() -> Typed {
    (Expr::Name(Name::RESULT), Shape::Unknown)
}

pub fn build_none() -> Expr {
    Expr::Literal(Value::NONE)
}

pub fn build_assign(name: Name, value: Expr) -> Arc<Stmt> {
    Stmt::new(StmtKind::Assign(name, value))
}

pub fn build_eval(value: Expr) -> Arc<Stmt> {
    Stmt::new(StmtKind::Eval(value))
}

pub fn build_exit(exit: Exit) -> Arc<Stmt> {
    Stmt::new(StmtKind::Exit(exit))
}

pub fn build_if(condition: Expr, then: Statements, otherwise: Statements) -> Arc<Stmt> {
    Stmt::new(StmtKind::If { condition, then: then.into(), otherwise: otherwise.into(), filter: None })
}

pub fn build_for(name: Name, items: Expr, body: Statements, span: Span) -> Arc<Stmt> {
    Stmt::new(StmtKind::For {
        name,
        items: build_op(Op::Iterate, vec![items], span),
        body: body.into(),
        span,
        kind: LoopKind::For,
    })
}

/// A statement that fails unless `condition` is true.
pub fn build_guard(condition: Expr, class: ErrorClass, summary: &'static str, span: Span) -> Arc<Stmt> {
    build_if(condition, Vec::new(), vec![build_eval(build_op(Op::Fail(class, summary), Vec::new(), span))])
}
