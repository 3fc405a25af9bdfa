//! Compiles and caches patterns, and chooses the matcher for each search.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use unicode_general_category::{GeneralCategory as Category, get_general_category};

use super::backtrack::{Matcher, Program};
use super::linear::LinearMatcher;
use super::parse::{ASCII, Node, Syntax, parse_pattern};
use crate::Fuel;
use crate::ops::Metered;
use crate::ops::strings::is_alphanumeric;
use crate::value::{Match, Result, Text, unsupported};

const MAX_CACHED_PATTERNS: usize = 64;
/// The linear matcher may rescan the rest of the text for each match, as with `a.*z|b`. After this many matches of
/// a pattern that can cause that, the backtracking matcher continues, because its work is counted. If that
/// reaches its limit, the linear matcher resumes and each search is charged for the rest of the text.
const MAX_RESCANS: usize = 256;

/// The bytes that each group matched.
pub(super) type Groups = Vec<Option<Range<usize>>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Anchor {
    Nowhere,
    Start,
    Both,
}

/// The properties of a text that a compiled pattern depends on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct TextClass {
    /// It has no letter or digit outside ASCII.
    pub has_ascii_words: bool,
    /// Python and the `regex` crate agree on which of its characters are word characters.
    pub has_same_word_characters: bool,
    pub ends_with_newline: bool,
}

#[derive(Debug)]
pub(crate) struct CompiledPattern {
    source: Box<str>,
    options: (u32, Anchor, TextClass),
    pub(super) syntax: Syntax,
    /// The approximate number of states in its automaton.
    state_count: usize,
    linear: Option<LinearMatcher>,
    program: OnceLock<Result<Program>>,
    /// Whether it can prefer an empty match to a longer one at the same position, which Python then tries too.
    prefers_empty_match: bool,
    /// Whether a search can read far beyond the match that it returns.
    can_rescan: bool,
}

impl TextClass {
    /// Omits the properties that cannot affect `source`, so that fewer variants are compiled.
    fn new(source: &str, text: &str) -> Self {
        use Category::*;
        let is_crate_word = |c: char| {
            let categories =
                [NonspacingMark, SpacingMark, EnclosingMark, DecimalNumber, ConnectorPunctuation];
            c.is_alphabetic()
                || categories.contains(&get_general_category(c))
                || matches!(c, '\u{200c}' | '\u{200d}')
        };
        let uses_words = [r"\w", r"\W", r"\d", r"\D", r"\b"].iter().any(|escape| source.contains(escape));
        let has_ascii_words = !uses_words || !has_non_ascii(text, is_alphanumeric);
        Self {
            has_ascii_words,
            has_same_word_characters: has_ascii_words
                || !source.contains(r"\b")
                || !has_non_ascii(text, |c| is_alphanumeric(c) != is_crate_word(c)),
            ends_with_newline: source.contains('$') && text.ends_with('\n'),
        }
    }
}

impl CompiledPattern {
    /// Returns the pattern compiled for texts like `text`. A run is charged once for each pattern in its cache.
    pub(super) fn get(
        source: &str,
        flags: u32,
        anchor: Anchor,
        text: &str,
        fuel: &mut Fuel,
    ) -> Result<Arc<Self>> {
        let options = (flags, anchor, TextClass::new(source, text));
        let cache = fuel.patterns();
        let pattern = match cache.iter().rposition(|it| it.options == options && *it.source == *source) {
            Some(index) => cache.remove(index),
            None => Arc::new(Self::compile(source, options, fuel)?),
        };
        if fuel.patterns().len() == MAX_CACHED_PATTERNS {
            fuel.patterns().remove(0);
        }
        fuel.patterns().push(pattern.clone());
        let has_special_case = |c| pattern.syntax.flags & ASCII != 0 || "İı\u{345}".contains(c);
        if pattern.syntax.ignores_case && [source, text].iter().any(|it| has_non_ascii(it, has_special_case))
        {
            return unsupported("ignoring the case of these letters");
        }
        Ok(pattern)
    }

    fn compile(source: &str, options: (u32, Anchor, TextClass), fuel: &mut Fuel) -> Result<Self> {
        let (flags, anchor, class) = options;
        fuel.charge_items(1000 + source.len())?;
        let syntax = parse_pattern(source, flags, class.has_ascii_words)?;
        let (root, state_count) = (&syntax.root, count_states(&syntax.root));
        fuel.charge_items(state_count.saturating_mul(20))?;
        let has_choices = root.contains(&|node| match node {
            Node::Repeat { body, is_lazy, .. } => *is_lazy || !matches!(**body, Node::Set(_)),
            _ => matches!(node, Node::Alternation(_)),
        });
        let [min_width, max_width] = root.get_width();
        Ok(Self {
            source: source.into(),
            options,
            state_count,
            linear: LinearMatcher::new(&syntax, anchor, class),
            program: OnceLock::new(),
            prefers_empty_match: has_choices && min_width == 0,
            can_rescan: has_choices && max_width > 1024,
            syntax,
        })
    }

    /// Calls `visit` with each of the first `max_count` matches in `text`.
    pub(super) fn for_each_match(
        &self,
        text: &Text,
        max_count: usize,
        fuel: &mut Fuel,
        mut visit: impl FnMut(Match, &mut Fuel) -> Result<()>,
    ) -> Result<()> {
        let cost_per_kilobyte = 64 + if self.linear.is_some() { self.state_count } else { 0 };
        fuel.charge_items(self.source.len() / 8 + text.size().saturating_mul(cost_per_kilobyte) / 1024)?;
        let (mut start, mut follows_empty_match, mut backtracker) = (0, false, None);
        let mut has_backtracking_failed = false;
        for index in 0..max_count {
            let may_rescan = index >= MAX_RESCANS && self.can_rescan;
            let linear = self.linear.as_ref().filter(|_| !(follows_empty_match && self.prefers_empty_match));
            let mut groups = None;
            if linear.is_none() || may_rescan && !has_backtracking_failed {
                let program = self.program.get_or_init(|| Program::new(&self.syntax, self.options.1));
                let program = program.as_ref().map_err(Clone::clone)?;
                let matcher = backtracker.get_or_insert_with(|| Matcher::new(program, text));
                match matcher.find_at(start, self.options.1 != Anchor::Nowhere, follows_empty_match, fuel) {
                    Err(_) if linear.is_some() => has_backtracking_failed = true,
                    found => groups = found?,
                }
            }
            if let Some(linear) = linear.filter(|_| !may_rescan || has_backtracking_failed) {
                fuel.charge_bytes(if may_rescan { (text.size() - start) / 2 } else { 0 })?;
                let start = start + usize::from(follows_empty_match);
                groups = (start <= text.size())
                    .then(|| linear.find_at(text, text.ceil_char_boundary(start)))
                    .flatten();
            }
            let Some(groups) = groups else { break };
            fuel.charge_items(2 + groups.len())?;
            let whole = groups.first().cloned().flatten().unwrap_or_default();
            (start, follows_empty_match) = (whole.end, whole.is_empty());
            visit(Match { text: text.clone(), groups, names: self.syntax.names.clone() }, fuel)?;
        }
        Ok(())
    }
}

fn has_non_ascii(text: &str, predicate: impl Fn(char) -> bool) -> bool {
    !text.is_ascii() && text.chars().any(|c| !c.is_ascii() && predicate(c))
}

fn count_states(node: &Node) -> usize {
    match node {
        Node::Set(set) if set.contains(r"\p") => 500,
        Node::Set(_) | Node::Assertion(_) | Node::Backreference { .. } => 1,
        Node::Sequence(nodes) | Node::Alternation(nodes) => {
            nodes.iter().map(count_states).fold(0, usize::saturating_add)
        }
        Node::Capture(_, body) | Node::Atomic(body) | Node::Lookaround { body, .. } => {
            count_states(body).saturating_add(1)
        }
        Node::Repeat { body, min_count, max_count, .. } => count_states(body)
            .saturating_mul(if *max_count == usize::MAX { *min_count } else { *max_count }.max(1)),
    }
}
