//! Runs a pattern on the `regex` crate, in linear time, where that gives Python's result.
//!
//! The two differ in what `$` and `\b` match, and in repeats that can match the empty string. A translation is
//! therefore made for one class of texts, and does not exist if it could give another result for them.

use regex::{Regex, RegexBuilder};

use super::engine::{Anchor, Groups, TextClass};
use super::parse::{ASCII, Assertion, Node, Syntax};

#[derive(Debug)]
pub(super) struct LinearMatcher {
    regex: Regex,
    /// The crate's index for each of Python's groups.
    group_indices: Vec<usize>,
    /// Empty groups that mark the end of a match whose `$` also consumed the text's final newline.
    end_markers: Vec<usize>,
}

struct Translator {
    class: TextClass,
    anchor: Anchor,
    output: String,
    capture_count: usize,
    group_indices: Vec<usize>,
    end_markers: Vec<usize>,
}

impl LinearMatcher {
    pub fn new(syntax: &Syntax, anchor: Anchor, mut class: TextClass) -> Option<Self> {
        class.has_ascii_words |= syntax.flags & ASCII != 0;
        let output = String::from(if anchor == Anchor::Nowhere { "(?:" } else { r"\A(?:" });
        let mut translator = Translator {
            class,
            anchor,
            output,
            capture_count: 0,
            group_indices: vec![0],
            end_markers: Vec::new(),
        };
        translator.write_node(&syntax.root)?;
        let Translator { output, group_indices, end_markers, .. } = translator;
        let pattern = output + if anchor == Anchor::Both { r")\z" } else { ")" };
        let regex = RegexBuilder::new(&pattern).size_limit(4 << 20).dfa_size_limit(1 << 20).build().ok()?;
        Some(Self { regex, group_indices, end_markers })
    }

    /// The first match that starts at the byte offset `start` or later.
    pub fn find_at(&self, text: &str, start: usize) -> Option<Groups> {
        let captures = self.regex.captures_at(text, start)?;
        let end = self
            .end_markers
            .iter()
            .find_map(|index| captures.get(*index))
            .map_or(usize::MAX, |it| it.start());
        let get_range =
            |index: &usize| captures.get(*index).map(|group| group.start().min(end)..group.end().min(end));
        Some(self.group_indices.iter().map(get_range).collect())
    }
}

impl Translator {
    fn open_capture(&mut self) -> usize {
        self.output.push('(');
        self.capture_count += 1;
        self.capture_count
    }

    /// Returns whether `node` can consume the text's final newline as a `$`, so that nothing may follow it.
    fn write_node(&mut self, node: &Node) -> Option<bool> {
        let mut is_terminal = false;
        match node {
            Node::Set(set) => self.output += set,
            Node::Assertion(Assertion::LastLineEnd) if self.class.ends_with_newline => {
                if self.anchor != Anchor::Both {
                    let marker = self.open_capture();
                    self.end_markers.push(marker);
                    self.output += r")\n?";
                }
                self.output += r"\z";
                is_terminal = true;
            }
            Node::Assertion(assertion) => self.output += self.translate_assertion(*assertion)?,
            Node::Sequence(nodes) => {
                for node in nodes {
                    is_terminal = self.write_node(node).filter(|_| !is_terminal)?;
                }
            }
            Node::Alternation(nodes) => {
                self.output += "(?:";
                for (index, node) in nodes.iter().enumerate() {
                    // The crate would factor out a common prefix, which changes the order in which the
                    // alternatives are tried. An empty capture group prevents that.
                    if index > 0 {
                        self.output += "|";
                        self.open_capture();
                        self.output += ")";
                    }
                    is_terminal |= self.write_node(node)?;
                }
                self.output += ")";
            }
            Node::Capture(_, body) => {
                let index = self.open_capture();
                self.group_indices.push(index);
                is_terminal = self.write_node(body)?;
                self.output += ")";
            }
            Node::Repeat { body, min_count, max_count, is_lazy } => {
                self.output += "(?:";
                is_terminal = self.write_node(body)?;
                if *max_count == 0 || *max_count > 1 && (is_terminal || body.get_width()[0] == 0) {
                    return None;
                }
                let limit = if *max_count == usize::MAX { String::new() } else { max_count.to_string() };
                self.output += &format!("){{{min_count},{limit}}}{}", if *is_lazy { "?" } else { "" });
            }
            Node::Atomic(_) | Node::Lookaround { .. } | Node::Backreference { .. } => return None,
        }
        Some(is_terminal)
    }

    fn translate_assertion(&self, assertion: Assertion) -> Option<&'static str> {
        Some(match assertion {
            Assertion::TextStart => r"\A",
            Assertion::TextEnd | Assertion::LastLineEnd => r"\z",
            Assertion::LineStart => "(?m:^)",
            Assertion::LineEnd => "(?m:$)",
            Assertion::WordBoundary { is_negated: false } if self.class.has_ascii_words => r"(?-u:\b)",
            Assertion::WordBoundary { is_negated: false } if self.class.has_same_word_characters => r"\b",
            Assertion::WordBoundary { .. } => return None,
        })
    }
}
