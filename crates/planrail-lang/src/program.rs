//! The checked program that the evaluator runs.
//!
//! Both plan forms lower to it. It has no function, unpacking, comprehension or short-circuit: each becomes
//! assignments, `if` and `for` over temporaries, so the evaluator needs one rule for waiting.
//!
//! Values are persistent. A mutation is `name = operation(name, ...)`, which creates the next version of the same
//! object. Its other aliases see that version through [`Expr::Publish`] and [`Expr::Refresh`].

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::catalog::Tool;
use crate::ops::Op;
use crate::{Effect, ErrorClass, Value};

/// The maximum number of iterations of one `while` loop.
pub const MAX_WHILE_ITERATIONS: usize = 1_000_000;

/// The maximum duration of one `time.sleep`: 365 days.
pub const MAX_SLEEP_SECONDS: u32 = 365 * 24 * 60 * 60;

/// A range of bytes in the plan's source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

/// A variable or a temporary. Names are numbered densely.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(pub u32);

impl Name {
    /// Holds the plan's value. `return x` assigns it, then exits.
    pub const RESULT: Self = Self(0);
}

#[derive(Debug)]
pub struct Stmt {
    pub kind: StmtKind,
    pub effects: EffectSummary,
}

#[derive(Debug)]
pub enum StmtKind {
    Assign(Name, Expr),
    Eval(Expr),
    /// The condition may be any value; its truth decides.
    If {
        condition: Expr,
        then: Block,
        otherwise: Block,
        /// The span of the condition, if it is a comprehension's `if`.
        filter: Option<Span>,
    },
    /// `items` is the result of `Op::Iterate`.
    For {
        name: Name,
        items: Expr,
        body: Block,
        span: Span,
        kind: LoopKind,
    },
    /// `otherwise` is the `else` block.
    Try {
        body: Block,
        handlers: Vec<Handler>,
        otherwise: Block,
    },
    Exit(Exit),
    /// Adds a string to the run's log, once all earlier steps have succeeded.
    Print(Expr),
    /// Declares the names that the enclosing [`Expr::Block`] assigns and that outlive it. It does nothing when run.
    Outputs(Vec<Name>),
    /// Runs `body`, and then the assignments in `epilogue` even if `body` exited.
    WithEpilogue {
        body: Block,
        epilogue: Block,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoopKind {
    For,
    /// Fails at `MAX_WHILE_ITERATIONS`. With `is_serial`, an iteration starts only after the previous one succeeded.
    While {
        is_serial: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Continue,
    Break,
    Return,
}

#[derive(Debug)]
pub struct Handler {
    /// `None` catches all that can be caught.
    pub classes: Option<Vec<ErrorClass>>,
    /// Bound to the exception, which is the error's text with a class.
    pub name: Option<Name>,
    /// Bound to a handle of the error, for a `Raise` with `is_reraise`.
    pub error: Option<Name>,
    pub body: Block,
}

pub type Block = Arc<[Arc<Stmt>]>;

#[derive(Clone, Debug)]
pub enum Expr {
    Literal(Value),
    /// An unassigned name evaluates to `Data::Unbound`, so one that may be unbound is read through `Op::RequireBound`.
    Name(Name),
    /// The arguments are evaluated in order.
    Op(Arc<Operation>),
    Call(Arc<CallSite>),
    /// Runs statements, then evaluates to the name. Any exit that reaches the block ends only the block.
    /// The statements assign only names that are local to it, unless the first is [`StmtKind::Outputs`].
    Block(Block, Name),
    /// Fails with the value as the reason. `assert c, m` is `if not c: Raise(Assertion, m)`; the span is the
    /// whole statement. For `ErrorClass::Replan` the value is a list: the reason, then the values to show.
    Raise(Arc<Raise>),
    /// Evaluates to the mutation log `log` with the version of the object that is in `object`.
    Publish {
        log: Name,
        object: Name,
    },
    Refresh(Arc<Refresh>),
}

/// Evaluates to `value`, with each object at one of `targets` replaced by its latest version in the logs.
#[derive(Debug)]
pub struct Refresh {
    pub value: Expr,
    pub targets: Vec<RefreshTarget>,
    /// If `value` is a dict or a set, only its top level is refreshed.
    pub is_shallow_for_dict: bool,
}

#[derive(Clone, Debug)]
pub struct RefreshTarget {
    /// A string key of a dict for each level, or `None` for every child.
    pub path: Vec<Option<Arc<str>>>,
    /// It includes every object below `path`.
    pub is_recursive: bool,
    pub log: Name,
}

#[derive(Debug)]
pub struct Operation {
    pub op: Op,
    pub args: Vec<Expr>,
    pub span: Span,
}

#[derive(Debug)]
pub struct Raise {
    pub class: ErrorClass,
    pub reason: Expr,
    pub span: Span,
    /// `reason` is the `error` of a handler, whose failure is raised again unchanged.
    pub is_reraise: bool,
}

/// A call of a tool, a model or the user. No two sites of a plan share a span.
#[derive(Debug)]
pub struct CallSite {
    pub callee: Callee,
    /// Evaluates to a dict of the arguments by name.
    pub args: Expr,
    pub span: Span,
    /// The offset that orders it among the plan's statements. In an inlined function it differs from `span.start`.
    pub offset: u32,
    /// Counted from 1.
    pub line: u32,
}

#[derive(Clone, Debug)]
pub enum Callee {
    Tool(Arc<Tool>),
    /// Takes `question` and a list, `values`. `returns` is a JSON Schema.
    Ask {
        returns: Json,
    },
    /// Takes `goal`.
    Explore {
        tools: Vec<Arc<Tool>>,
        rounds: u32,
        returns: Json,
    },
    /// Takes `question`.
    AskUser,
    /// A JSON plan's check in prose. Takes `claim` and a list, `values`; returns `False` only if the claim was judged false.
    Judge,
    /// `time.sleep`. Takes `seconds`, a float from 0 to `MAX_SLEEP_SECONDS`, and returns `None`.
    /// It starts when all earlier steps have succeeded, and all later calls wait for it.
    Sleep,
}

impl Callee {
    pub fn tools(&self) -> &[Arc<Tool>] {
        match self {
            Self::Tool(tool) => std::slice::from_ref(tool),
            Self::Explore { tools, .. } => tools,
            Self::Ask { .. } | Self::AskUser | Self::Judge | Self::Sleep => &[],
        }
    }

    pub fn effect(&self) -> Effect {
        match self {
            Self::Tool(tool) => tool.effect,
            _ if self.tools().iter().any(|tool| tool.effect.is_write()) => Effect::Write,
            _ => Effect::Read,
        }
    }

    /// Whether it waits for everything before it to succeed.
    pub fn is_gated(&self) -> bool {
        self.effect().is_write() || matches!(self, Self::AskUser | Self::Sleep)
    }
}

/// The possible effects of a piece of a program, over all of its branches.
#[derive(Clone, Debug, Default)]
pub struct EffectSummary {
    pub assigns: BTreeSet<Name>,
    /// The tools that it may call, by `Tool::index`.
    pub tools: BTreeSet<usize>,
    /// The outermost exit that may propagate from it.
    pub exit: Option<Exit>,
    pub has_ordered_writes: bool,
    pub has_parallel_writes: bool,
    pub has_calls: bool,
    pub sleeps: bool,
    /// It has a step that waits for all earlier steps to succeed: a write, `ask_user`, `time.sleep` or `print`.
    pub is_gated: bool,
    pub raises: bool,
    /// It may raise something other than a failed check on one step's result.
    pub asserts: bool,
}

impl Stmt {
    pub fn new(kind: StmtKind) -> Arc<Self> {
        let mut effects = EffectSummary::default();
        match &kind {
            StmtKind::Assign(name, value) => {
                effects.assigns.insert(*name);
                effects.add_expr(value);
            }
            StmtKind::Eval(value) => effects.add_expr(value),
            StmtKind::If { condition, then, otherwise, .. } => {
                effects.add_expr(condition);
                effects.add_block(then);
                effects.add_block(otherwise);
            }
            StmtKind::For { name, items, body, .. } => {
                effects.assigns.insert(*name);
                effects.add_expr(items);
                effects.add_block(body);
                effects.exit = effects.exit.filter(|exit| *exit == Exit::Return);
            }
            StmtKind::Try { body, handlers, otherwise } => {
                effects.add_block(body);
                effects.add_block(otherwise);
                for handler in handlers {
                    effects.assigns.extend(handler.name.into_iter().chain(handler.error));
                    effects.add_block(&handler.body);
                }
            }
            StmtKind::Exit(exit) => effects.exit = Some(*exit),
            StmtKind::Print(text) => {
                effects.add_expr(text);
                effects.is_gated = true;
            }
            StmtKind::Outputs(_) => {}
            StmtKind::WithEpilogue { body, epilogue } => {
                effects.add_block(body);
                effects.add_block(epilogue);
            }
        }
        Arc::new(Self { kind, effects })
    }

    /// The expression that it evaluates first, if it has one.
    pub fn get_operand(&self) -> Option<&Expr> {
        match &self.kind {
            StmtKind::Assign(_, value)
            | StmtKind::Eval(value)
            | StmtKind::Print(value)
            | StmtKind::If { condition: value, .. }
            | StmtKind::For { items: value, .. } => Some(value),
            _ => None,
        }
    }

    /// The blocks directly inside it, other than those of its expressions.
    pub fn list_blocks(&self) -> Vec<&Block> {
        match &self.kind {
            StmtKind::If { then, otherwise, .. } => vec![then, otherwise],
            StmtKind::For { body, .. } => vec![body],
            StmtKind::Try { body, handlers, otherwise } => {
                [body, otherwise].into_iter().chain(handlers.iter().map(|handler| &handler.body)).collect()
            }
            StmtKind::WithEpilogue { body, epilogue } => vec![body, epilogue],
            _ => Vec::new(),
        }
    }
}

impl Expr {
    /// The expressions directly inside it, in evaluation order.
    pub fn get_operands(&self) -> &[Self] {
        match self {
            Self::Op(operation) => &operation.args,
            Self::Call(site) => std::slice::from_ref(&site.args),
            Self::Raise(raise) => std::slice::from_ref(&raise.reason),
            Self::Refresh(refresh) => std::slice::from_ref(&refresh.value),
            Self::Literal(_) | Self::Name(_) | Self::Block(..) | Self::Publish { .. } => &[],
        }
    }

    /// Visits the names that it reads, other than through its operands and statements.
    pub fn visit_names(&self, mut visit: impl FnMut(Name)) {
        match self {
            Self::Name(name) | Self::Block(_, name) => visit(*name),
            Self::Publish { log, object } => [*log, *object].into_iter().for_each(visit),
            Self::Refresh(refresh) => refresh.targets.iter().for_each(|target| visit(target.log)),
            Self::Literal(_) | Self::Op(_) | Self::Call(_) | Self::Raise(_) => {}
        }
    }
}

impl EffectSummary {
    pub fn from_block(block: &[Arc<Stmt>]) -> Self {
        let mut effects = Self::default();
        effects.add_block(block);
        effects
    }

    pub fn has_writes(&self) -> bool {
        self.has_ordered_writes || self.has_parallel_writes
    }

    fn add_block(&mut self, block: &[Arc<Stmt>]) {
        for stmt in block {
            self.assigns.extend(&stmt.effects.assigns);
            self.exit = self.exit.max(stmt.effects.exit);
            self.add_calls(&stmt.effects);
        }
    }

    fn add_calls(&mut self, other: &Self) {
        self.tools.extend(&other.tools);
        self.has_ordered_writes |= other.has_ordered_writes;
        self.has_parallel_writes |= other.has_parallel_writes;
        self.has_calls |= other.has_calls;
        self.sleeps |= other.sleeps;
        self.is_gated |= other.is_gated;
        self.raises |= other.raises;
        self.asserts |= other.asserts;
    }

    fn add_expr(&mut self, expr: &Expr) {
        match expr {
            Expr::Literal(_) | Expr::Name(_) | Expr::Publish { .. } => {}
            Expr::Refresh(refresh) => self.add_expr(&refresh.value),
            Expr::Op(operation) => operation.args.iter().for_each(|arg| self.add_expr(arg)),
            Expr::Call(site) => {
                self.add_expr(&site.args);
                self.tools.extend(site.callee.tools().iter().map(|tool| tool.index));
                self.has_ordered_writes |= site.callee.effect() == Effect::Write;
                self.has_parallel_writes |= site.callee.effect() == Effect::ParallelWrite;
                self.has_calls = true;
                self.sleeps |= matches!(site.callee, Callee::Sleep);
                self.is_gated |= site.callee.is_gated();
            }
            Expr::Block(block, _) => {
                block.iter().for_each(|stmt| self.add_calls(&stmt.effects));
                if let Some(StmtKind::Outputs(names)) = block.first().map(|stmt| &stmt.kind) {
                    self.assigns.extend(names);
                }
            }
            Expr::Raise(raise) => {
                self.add_expr(&raise.reason);
                self.raises = true;
                self.asserts |= raise.class != ErrorClass::Tool;
            }
        }
    }
}
