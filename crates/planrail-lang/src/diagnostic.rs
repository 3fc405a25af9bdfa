//! Diagnostics for a plan, and their rendering.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::{Deserialize, Serialize};

use crate::program::Span;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diagnostic {
    pub message: String,
    pub help: Option<String>,
    pub span: Span,
}

impl Diagnostic {
    pub fn new(span: Span, message: impl Into<String>) -> Self {
        Self { message: message.into(), help: None, span }
    }

    #[must_use]
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    /// The line and the column, in characters, both counted from 1.
    pub fn position(&self, source: &str) -> (usize, usize) {
        let before = source.get(..source.floor_char_boundary(self.span.start as usize)).unwrap_or_default();
        let line = before.rsplit('\n').next().unwrap_or_default().trim_start_matches('\u{feff}');
        (before.matches('\n').count() + 1, line.chars().count() + 1)
    }

    /// Suggests the candidate nearest to `word`, or else lists some of them after the prefix `all`.
    pub(crate) fn suggest<'a>(
        mut self,
        word: &str,
        candidates: impl IntoIterator<Item = &'a str>,
        all: Option<&str>,
    ) -> Self {
        let candidates: Vec<_> = candidates.into_iter().collect();
        self.help = match find_nearest(word, &candidates) {
            Some(near) => Some(format!("did you mean `{near}`?")),
            None => all
                .filter(|_| !candidates.is_empty())
                .map(|all| format!("{all} {}", format_names(&candidates))),
        };
        self
    }
}

/// Shows each diagnostic with its line of the source. `origin` names the file.
pub fn render(diagnostics: &[Diagnostic], source: &str, origin: &str, color: bool) -> String {
    let renderer = if color { Renderer::styled() } else { Renderer::plain() };
    let show = |diagnostic: &Diagnostic| {
        let Range { start, end } = diagnostic.span.range();
        let range = source.floor_char_boundary(start)..source.floor_char_boundary(end);
        let snippet = Snippet::source(source).path(origin).annotation(AnnotationKind::Primary.span(range));
        let help =
            diagnostic.help.as_deref().map(|help| Level::HELP.message(escape_control_characters(help)));
        renderer.render(&[Level::ERROR
            .primary_title(escape_control_characters(&diagnostic.message))
            .element(snippet)
            .elements(help)])
    };
    diagnostics.iter().map(show).collect::<Vec<_>>().join("\n\n")
}

fn escape_control_characters(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

/// The diagnostics of one check.
#[derive(Debug, Default)]
pub(crate) struct Errors(Vec<Diagnostic>);

impl Errors {
    /// Checking stops at this many, since a suggestion takes a search through every name.
    const MAX: usize = 100;

    pub fn push(&mut self, diagnostic: Diagnostic) {
        if !self.is_full() && !self.0.contains(&diagnostic) {
            self.0.push(diagnostic);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= Self::MAX
    }

    /// The value if nothing was wrong, else the diagnostics in the order of the source.
    pub fn into_result<T>(mut self, value: T) -> Result<T, Vec<Diagnostic>> {
        self.0.sort_by_key(|diagnostic| diagnostic.span.start);
        if self.is_empty() { Ok(value) } else { Err(self.0) }
    }
}

impl Span {
    pub(crate) fn new(start: usize, end: usize) -> Self {
        let narrow = |offset| u32::try_from(offset).unwrap_or(u32::MAX);
        Self { start: narrow(start), end: narrow(end) }
    }

    pub(crate) fn to(self, last: Self) -> Self {
        Self { start: self.start, end: last.end.max(self.start) }
    }

    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    /// The text that it covers.
    pub fn get_text(self, source: &str) -> &str {
        source.get(self.range()).unwrap_or_default()
    }
}

/// The candidate that a mistyped word most likely meant, if any is close.
pub fn find_nearest<'a>(word: &str, candidates: &[&'a str]) -> Option<&'a str> {
    let fold = |text: &str| text.chars().filter(|c| *c != '_').take(100).collect::<String>().to_lowercase();
    let word = fold(word);
    let length = word.chars().count();
    let allowed = length.saturating_add(1) / 3;
    let distance = |candidate: &str| {
        let candidate = fold(candidate);
        let is_substring =
            length >= 4 && candidate.len() >= 4 && (candidate.contains(&word) || word.contains(&candidate));
        let edits = strsim::osa_distance(&word, &candidate);
        (edits <= allowed || is_substring).then_some(edits)
    };
    let near = candidates.iter().filter_map(|candidate| Some((distance(candidate)?, *candidate)));
    near.min().map(|(_, candidate)| candidate)
}

/// `a`, `b`, `c`, truncated if there are many.
pub(crate) fn format_names(names: &[&str]) -> String {
    const MAX_LISTED: usize = 20;
    let shown = names.iter().take(MAX_LISTED).map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ");
    match names.len().saturating_sub(MAX_LISTED) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
