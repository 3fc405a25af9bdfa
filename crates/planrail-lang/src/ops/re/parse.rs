//! Parses Python's regular expression syntax.

use std::sync::Arc;

use crate::ErrorClass;
use crate::ops::format::Scanner;
use crate::value::{Result, fail, unsupported};

pub(in crate::ops) const IGNORECASE: u32 = 2;
pub(in crate::ops) const MULTILINE: u32 = 8;
pub(in crate::ops) const DOTALL: u32 = 16;
pub(in crate::ops) const UNICODE: u32 = 32;
pub(in crate::ops) const VERBOSE: u32 = 64;
pub(in crate::ops) const ASCII: u32 = 256;

const FLAG_LETTERS: [(char, u32); 6] =
    [('i', IGNORECASE), ('m', MULTILINE), ('s', DOTALL), ('u', UNICODE), ('x', VERBOSE), ('a', ASCII)];
const MAX_LENGTH: usize = 100_000;
const MAX_NESTING: usize = 20;

#[derive(Debug)]
pub(super) enum Node {
    /// One character from a set, which is written in the syntax of the `regex` crate.
    Set(String),
    Assertion(Assertion),
    Sequence(Vec<Node>),
    Alternation(Vec<Node>),
    Capture(usize, Box<Node>),
    /// A `max_count` of `usize::MAX` means no limit.
    Repeat {
        body: Box<Node>,
        min_count: usize,
        max_count: usize,
        is_lazy: bool,
    },
    /// `(?>...)`, which is never backtracked into.
    Atomic(Box<Node>),
    /// The body must match, or must not, starting `distance` characters before the current position.
    Lookaround {
        body: Box<Node>,
        distance: usize,
        is_negated: bool,
    },
    Backreference {
        group: usize,
        ignores_case: bool,
        width: Width,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Assertion {
    TextStart,
    TextEnd,
    LineStart,
    LineEnd,
    /// `$` without `re.MULTILINE`, which also matches before a final newline.
    LastLineEnd,
    WordBoundary {
        is_negated: bool,
    },
}

/// The minimum and maximum number of characters that a node matches.
pub(super) type Width = [usize; 2];

#[derive(Debug)]
pub(super) struct Syntax {
    pub root: Node,
    /// The global flags, including those that the pattern sets.
    pub flags: u32,
    /// The number of groups, including group 0.
    pub group_count: usize,
    pub names: Arc<[(String, usize)]>,
    /// Whether any part of the pattern ignores case.
    pub ignores_case: bool,
}

struct Parser<'a> {
    source: Scanner<'a>,
    flags: u32,
    has_ascii_words: bool,
    /// The width of each group, or `None` while it is open.
    group_widths: Vec<Option<Width>>,
    names: Vec<(String, usize)>,
    ignores_case: bool,
}

/// With `has_ascii_words`, the text has no letter or digit outside ASCII, so `\w` and `\d` can be small sets.
pub(super) fn parse_pattern(source: &str, flags: u32, has_ascii_words: bool) -> Result<Syntax> {
    if flags & !FLAG_LETTERS.iter().map(|(_, flag)| flag).sum::<u32>() != 0 {
        return unsupported("this regular expression flag");
    }
    if source.len() > MAX_LENGTH {
        return unsupported(&format!("a pattern longer than {MAX_LENGTH} bytes"));
    }
    let (source, group_widths, names) = (Scanner(source), vec![None], Vec::new());
    let mut parser = Parser { source, flags, has_ascii_words, group_widths, names, ignores_case: false };
    loop {
        parser.peek_token();
        let mut lookahead = Scanner(parser.source.0);
        match lookahead.eat("(?").then(|| parse_flags(&mut lookahead)) {
            Some(flags @ 1..) if lookahead.eat(")") => {
                (parser.source, parser.flags) = (lookahead, parser.flags | flags)
            }
            _ => break,
        }
    }
    if parser.flags & (ASCII | UNICODE) == ASCII | UNICODE {
        return fail(ErrorClass::Value, "`re.ASCII` and `re.UNICODE` are incompatible");
    }
    let root = parser.parse_alternation(0)?;
    let Parser { source, flags, group_widths, names, ignores_case, .. } = parser;
    if !source.0.is_empty() {
        return fail_invalid("a `)` has no `(`");
    }
    Ok(Syntax { root, flags, group_count: group_widths.len(), names: names.into(), ignores_case })
}

/// The control character that an escape such as `\n` represents.
pub(super) fn get_control_character(letter: char) -> Option<char> {
    "abtnvfr".chars().zip('\x07'..).find(|(candidate, _)| *candidate == letter).map(|(_, control)| control)
}

pub(super) fn fail_invalid<T>(reason: &str) -> Result<T> {
    fail(ErrorClass::Pattern, format!("the regular expression is not valid: {reason}"))
}

impl Node {
    pub fn get_width(&self) -> Width {
        match self {
            Self::Set(_) => [1, 1],
            Self::Assertion(_) | Self::Lookaround { .. } => [0, 0],
            Self::Sequence(nodes) => nodes
                .iter()
                .map(Self::get_width)
                .fold([0, 0], |[min, max], [a, b]| [min.saturating_add(a), max.saturating_add(b)]),
            Self::Alternation(nodes) => nodes
                .iter()
                .map(Self::get_width)
                .fold([usize::MAX, 0], |[min, max], [a, b]| [min.min(a), max.max(b)]),
            Self::Capture(_, body) | Self::Atomic(body) => body.get_width(),
            Self::Repeat { body, min_count, max_count, .. } => {
                let [min, max] = body.get_width();
                [min.saturating_mul(*min_count), max.saturating_mul(*max_count)]
            }
            Self::Backreference { width, .. } => *width,
        }
    }

    /// Whether it or any of its descendants satisfies `predicate`.
    pub fn contains(&self, predicate: &dyn Fn(&Self) -> bool) -> bool {
        predicate(self)
            || match self {
                Self::Sequence(nodes) | Self::Alternation(nodes) => {
                    nodes.iter().any(|node| node.contains(predicate))
                }
                Self::Capture(_, body)
                | Self::Atomic(body)
                | Self::Repeat { body, .. }
                | Self::Lookaround { body, .. } => body.contains(predicate),
                Self::Set(_) | Self::Assertion(_) | Self::Backreference { .. } => false,
            }
    }
}

impl Parser<'_> {
    fn parse_alternation(&mut self, depth: usize) -> Result<Node> {
        if depth > MAX_NESTING {
            return unsupported(&format!("a pattern with more than {MAX_NESTING} nested groups"));
        }
        let first = self.parse_sequence(depth)?;
        if !self.source.0.starts_with('|') {
            return Ok(first);
        }
        let mut alternatives = vec![first];
        while self.source.eat("|") {
            alternatives.push(self.parse_sequence(depth)?);
        }
        Ok(Node::Alternation(alternatives))
    }

    fn parse_sequence(&mut self, depth: usize) -> Result<Node> {
        let mut nodes = Vec::new();
        while self.peek_token().is_some_and(|c| !"|)".contains(c)) {
            if self.parse_counts().is_some() {
                return fail_invalid("a quantifier has nothing to repeat");
            }
            let atom = self.parse_atom(depth)?;
            nodes.push(self.parse_quantifier(atom)?);
        }
        Ok(Node::Sequence(nodes))
    }

    /// Skips comments and, in verbose mode, whitespace. Returns the next character without consuming it.
    fn peek_token(&mut self) -> Option<char> {
        loop {
            if let Some((_, rest)) = self.source.0.strip_prefix("(?#").and_then(|rest| rest.split_once(')')) {
                self.source.0 = rest;
            } else if self.flags & VERBOSE != 0
                && let Some(c) = self.source.eat_one_of(" \t\n\r\x0b\x0c#")
            {
                self.source.take_while(|next| c == '#' && next != '\n');
            } else {
                return self.source.0.chars().next();
            }
        }
    }

    fn parse_quantifier(&mut self, atom: Node) -> Result<Node> {
        self.peek_token();
        let Some([min_count, max_count]) = self.parse_counts() else { return Ok(atom) };
        if matches!(atom, Node::Assertion(_)) {
            return fail_invalid("a quantifier has nothing to repeat");
        }
        if min_count > u32::MAX as usize / 2 || (u32::MAX as usize / 2..usize::MAX).contains(&max_count) {
            return unsupported("a repetition count above 31 bits");
        }
        if min_count > max_count {
            return fail_invalid("a quantifier's minimum is above its maximum");
        }
        let modifier = self.source.eat_one_of("?+");
        let is_single_character = matches!(atom, Node::Set(_));
        let repeat = Node::Repeat { body: atom.into(), min_count, max_count, is_lazy: modifier == Some('?') };
        match modifier {
            Some('+') if is_single_character => Ok(Node::Atomic(repeat.into())),
            // CPython 3.11 does not treat this as the atomic group that it documents.
            Some('+') => unsupported("a possessive quantifier on a group"),
            _ => Ok(repeat),
        }
    }

    /// Parses a quantifier's minimum and maximum. A brace that starts no quantifier is not consumed.
    fn parse_counts(&mut self) -> Option<[usize; 2]> {
        let mut lookahead = Scanner(self.source.0);
        let parse_number = |scanner: &mut Scanner<'_>| {
            let digits = scanner.take_while(|c| c.is_ascii_digit());
            (!digits.is_empty()).then(|| digits.parse().unwrap_or(usize::MAX - 1))
        };
        let counts = match lookahead.next()? {
            '*' => [0, usize::MAX],
            '+' => [1, usize::MAX],
            '?' => [0, 1],
            '{' => {
                let min_count = parse_number(&mut lookahead);
                let max_count =
                    if lookahead.eat(",") { parse_number(&mut lookahead) } else { Some(min_count?) };
                lookahead.eat_one_of("}")?;
                [min_count.unwrap_or(0), max_count.unwrap_or(usize::MAX)]
            }
            _ => return None,
        };
        self.source = lookahead;
        Some(counts)
    }

    fn parse_atom(&mut self, depth: usize) -> Result<Node> {
        let is_multiline = self.flags & MULTILINE != 0;
        Ok(Node::Assertion(match self.source.next().unwrap_or_default() {
            '(' => return self.parse_group(depth),
            '^' if is_multiline => Assertion::LineStart,
            '^' => Assertion::TextStart,
            '$' if is_multiline => Assertion::LineEnd,
            '$' => Assertion::LastLineEnd,
            '\\' if self.source.eat("A") => Assertion::TextStart,
            '\\' if self.source.eat("Z") => Assertion::TextEnd,
            '\\' if let Some(letter) = self.source.eat_one_of("bB") => {
                Assertion::WordBoundary { is_negated: letter == 'B' }
            }
            '\\' if let Some(group) = self.parse_group_number() => return self.build_backreference(group),
            '.' => return Ok(Node::Set(if self.flags & DOTALL == 0 { "." } else { "(?s:.)" }.into())),
            c => {
                let set = match c {
                    '[' => self.parse_set()?,
                    _ => self.parse_member(c)?.map_or_else(String::from, escape_literal),
                };
                self.ignores_case |= self.flags & IGNORECASE != 0;
                return Ok(Node::Set(if self.flags & IGNORECASE == 0 { set } else { format!("(?i:{set})") }));
            }
        }))
    }

    /// Parses the digits of a backreference. A leading zero or three octal digits are a character code.
    fn parse_group_number(&mut self) -> Option<usize> {
        let is_octal = self.source.0.bytes().take(3).filter(|byte| matches!(byte, b'0'..=b'7')).count() == 3;
        let first = self.source.eat_one_of(if is_octal { "" } else { "123456789" })?;
        let digits = [first].into_iter().chain(self.source.eat_one_of("0123456789"));
        digits.collect::<String>().parse().ok()
    }

    fn build_backreference(&mut self, group: usize) -> Result<Node> {
        let Some(&Some(width)) = self.group_widths.get(group) else {
            return fail_invalid("a backreference does not name a closed group");
        };
        self.ignores_case |= self.flags & IGNORECASE != 0;
        Ok(Node::Backreference { group, ignores_case: self.flags & IGNORECASE != 0, width })
    }

    /// Parses what follows an opening parenthesis.
    fn parse_group(&mut self, depth: usize) -> Result<Node> {
        if self.source.eat("?P=") {
            let name = self.parse_name(")")?;
            let group =
                self.names.iter().find(|(candidate, _)| *candidate == name).map_or(0, |(_, group)| *group);
            return self.build_backreference(group);
        }
        if self.source.eat("?P<") {
            let name = self.parse_name(">")?;
            if self.names.iter().any(|(existing, _)| *existing == name) {
                return fail_invalid("two groups have the same name");
            }
            self.names.push((name, self.group_widths.len()));
        } else if self.source.eat("?") {
            return self.parse_extension(depth);
        }
        let group = self.group_widths.len();
        self.group_widths.push(None);
        let body = self.parse_group_body(depth)?;
        self.group_widths.get_mut(group).into_iter().for_each(|width| *width = Some(body.get_width()));
        Ok(Node::Capture(group, body))
    }

    /// Parses what follows `(?` in a group that does not capture.
    fn parse_extension(&mut self, depth: usize) -> Result<Node> {
        if self.source.eat(">") {
            return Ok(Node::Atomic(self.parse_group_body(depth)?));
        }
        let is_behind = self.source.eat("<");
        if let Some(sign) = self.source.eat_one_of("=!") {
            let body = self.parse_group_body(depth)?;
            let [distance, max_distance] = if is_behind { body.get_width() } else { [0, 0] };
            if distance != max_distance {
                return fail_invalid("a lookbehind must have a fixed width");
            }
            return Ok(Node::Lookaround { body, distance, is_negated: sign == '!' });
        }
        let added = parse_flags(&mut self.source);
        let removed = if self.source.eat("-") { parse_flags(&mut self.source) } else { 0 };
        if self.source.0.starts_with(['(', 'L', 't']) || (added | removed) & (ASCII | UNICODE) != 0 {
            return unsupported("a conditional group, or this flag on a group,");
        }
        if is_behind || added & removed != 0 || !self.source.eat(":") {
            return fail_invalid("`(?` starts no known kind of group, or global flags are not at the start");
        }
        let outer_flags = self.flags;
        self.flags = (outer_flags | added) & !removed;
        let body = self.parse_group_body(depth);
        self.flags = outer_flags;
        Ok(*body?)
    }

    fn parse_group_body(&mut self, depth: usize) -> Result<Box<Node>> {
        let body = self.parse_alternation(depth + 1)?;
        if self.source.eat(")") { Ok(body.into()) } else { fail_invalid("a `(` is not closed") }
    }

    fn parse_name(&mut self, terminator: &str) -> Result<String> {
        let name = self.source.take_while(|c| c.is_alphanumeric() || c == '_');
        if name.starts_with(|c: char| !c.is_numeric()) && self.source.eat(terminator) {
            Ok(name.to_owned())
        } else {
            fail_invalid("a group name is not an identifier")
        }
    }

    fn parse_set(&mut self) -> Result<String> {
        let mut set = String::from(if self.source.eat("^") { "[^" } else { "[" });
        let mut is_first = true;
        loop {
            let low = match self.source.next() {
                None => return fail_invalid("a `[` is not closed"),
                Some(']') if !is_first => return Ok(set + "]"),
                Some(c) => self.parse_member(c)?,
            };
            is_first = false;
            set += &low.map_or_else(String::from, escape_literal);
            if !self.source.0.starts_with("-]") && self.source.eat("-") {
                match (low, self.source.next().map(|c| self.parse_member(c)).transpose()?) {
                    (Ok(low), Some(Ok(high))) if low <= high => set += &format!("-{}", escape_literal(high)),
                    _ => return fail_invalid("a character range is reversed or incomplete"),
                }
            }
        }
    }

    /// Parses the character or escape that starts with `first`. A class such as `\d` is returned as `Err`.
    fn parse_member(&mut self, first: char) -> Result<Result<char, &'static str>> {
        if first != '\\' {
            return Ok(Ok(first));
        }
        let Some(letter) = self.source.next() else { return fail_invalid("it ends in a backslash") };
        let is_ascii = self.flags & ASCII != 0;
        let select = |narrow, wide| Err(if is_ascii || self.has_ascii_words { narrow } else { wide });
        let code = match letter {
            'd' => return Ok(select("[0-9]", r"\p{Nd}")),
            'D' => return Ok(select("[^0-9]", r"[^\p{Nd}]")),
            'w' => return Ok(select("[0-9A-Za-z_]", r"[\p{L}\p{N}_]")),
            'W' => return Ok(select("[^0-9A-Za-z_]", r"[^\p{L}\p{N}_]")),
            's' => return Ok(Err(if is_ascii { r"[\t-\r ]" } else { r"[\s\x1c-\x1f]" })),
            'S' => return Ok(Err(if is_ascii { r"[^\t-\r ]" } else { r"[^\s\x1c-\x1f]" })),
            'N' => return unsupported("a named character in a pattern"),
            'x' | 'u' | 'U' => {
                let digit_count =
                    [('x', 2), ('u', 4)].into_iter().find(|it| it.0 == letter).map_or(8, |it| it.1);
                (0..digit_count).try_fold(0, |code, _| Some(code << 4 | self.source.next()?.to_digit(16)?))
            }
            '0'..='7' => {
                let digits =
                    [letter].into_iter().chain((0..2).map_while(|_| self.source.eat_one_of("01234567")));
                u8::from_str_radix(&digits.collect::<String>(), 8).ok().map(u32::from)
            }
            _ if letter.is_ascii_alphanumeric() => get_control_character(letter).map(u32::from),
            _ => return Ok(Ok(letter)),
        };
        match code.map(|code| (code, char::from_u32(code))) {
            Some((0x80.., Some(c)))
                if self.flags & IGNORECASE != 0 && (c.is_lowercase() || c.is_uppercase()) =>
            {
                unsupported("ignoring the case of an escaped letter outside ASCII")
            }
            Some((_, Some(c))) => Ok(Ok(c)),
            Some((0xD800..0xE000, None)) => unsupported("half of a surrogate pair"),
            _ => fail_invalid("an escape is unknown or incomplete"),
        }
    }
}

fn parse_flags(scanner: &mut Scanner<'_>) -> u32 {
    let letters = scanner.take_while(|c| FLAG_LETTERS.iter().any(|(letter, _)| *letter == c));
    FLAG_LETTERS.iter().filter(|(letter, _)| letters.contains(*letter)).map(|(_, flag)| flag).sum()
}

fn escape_literal(c: char) -> String {
    if c.is_ascii_alphanumeric() { c.into() } else { format!(r"\x{{{:x}}}", u32::from(c)) }
}
