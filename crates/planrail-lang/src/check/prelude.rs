//! The library functions that `prelude.txt` defines in the plan language.
//!
//! They are inlined like a plan's own functions, so their labels, mutations and limits need no rules of their own.
//! A plan calls one as a member of a module. The checker and the prelude call it as `$name`.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::lower::{Atom, Lower, Typed};
use super::synthesis::SyntaxBuilder;
use crate::Value;
use crate::program::Span;
use crate::syntax::ast::{self, Call};
use crate::syntax::{Origin, parse_function};

/// Each module member, with the function that implements it.
pub const MEMBERS: &[(&str, &str)] = &[
    ("bisect.bisect", "bisect_right"),
    ("bisect.bisect_left", "bisect_left"),
    ("bisect.bisect_right", "bisect_right"),
    ("bisect.insort", "insort_right"),
    ("bisect.insort_left", "insort_left"),
    ("bisect.insort_right", "insort_right"),
    ("heapq.heapify", "heapify"),
    ("heapq.heappop", "heappop"),
    ("heapq.heappush", "heappush"),
    ("heapq.heappushpop", "heappushpop"),
    ("heapq.heapreplace", "heapreplace"),
    ("time.strftime", "strftime"),
];

/// The built-ins that the prelude calls. A plan's function of the same name must not replace one.
const BUILTINS: [&str; 2] = ["len", "range"];

/// The source of each function, by name.
static SOURCES: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
    let get_entry = |source: &'static str| Some((source.split_once("def ")?.1.split_once('(')?.0, source));
    include_str!("prelude.txt").split("\n\n").filter_map(get_entry).collect()
});

static HIDDEN_NAMES: LazyLock<HashMap<String, String>> =
    LazyLock::new(|| SOURCES.keys().map(|name| ((*name).to_owned(), format!("${name}"))).collect());

/// The source of the prelude's function that has this full name.
pub fn find_source(full_name: &str) -> Option<&'static str> {
    let find_member = || MEMBERS.iter().find(|(member, _)| *member == full_name).map(|(_, name)| *name);
    SOURCES.get(full_name.strip_prefix('$').or_else(find_member)?).copied()
}

impl Lower {
    /// Returns `None` if the prelude has no function `full_name`. All of the function's syntax gets `span`.
    pub fn lower_prelude_call(&mut self, full_name: &str, call: &Call, span: Span) -> Option<Typed> {
        let function = parse_function(find_source(full_name)?, Origin { span, names: &HIDDEN_NAMES })?;
        let environment = BUILTINS.map(|name| (name.to_owned(), self.create_temporary()));
        Some(self.inline_function(&function, &environment, &Atom::Literal(Value::NONE), call, span))
    }

    /// Lowers a call of the prelude's function `name`, such as `$to_list`.
    pub fn call_prelude(
        &mut self,
        name: &str,
        args: impl IntoIterator<Item = ast::Expr>,
        span: Span,
    ) -> Typed {
        let syntax = SyntaxBuilder(span);
        self.lower_binding_value(&syntax.build_call(syntax.build_name(name), args))
    }

    /// As `call_prelude`, with one argument that is already lowered.
    pub fn pass_to_prelude(&mut self, name: &str, argument: Typed, span: Span) -> Typed {
        let (local_count, mut out) = (self.locals.len(), Vec::new());
        let argument = self.bind_hidden_local(argument, span, &mut out);
        let (value, shape) = self.call_prelude(name, [argument], span);
        self.locals.truncate(local_count);
        (self.build_block(out, value), shape)
    }
}
