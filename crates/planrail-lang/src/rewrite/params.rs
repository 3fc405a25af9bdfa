//! Turns the literals of a plan that the goal mentions into `param`s.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;
use std::ops::Range;

use super::goal::{find_mentions, find_unit};
use super::uses::{LiteralUse, LiteralUses};
use crate::check::parse_param_call;
use crate::program::Span;
use crate::syntax::ast::Kind;
use crate::syntax::{is_keyword, parse_statements, to_identifier};
use crate::{Catalog, Data, Param, Value};

pub struct Parameterized {
    pub source: String,
    /// The literals that may be parameters and were left unchanged.
    pub notes: Vec<String>,
}

struct Candidate<'a> {
    name: String,
    value: &'a Value,
    /// What the goal says that a number counts.
    unit: Option<String>,
    uses: Vec<&'a LiteralUse<'a>>,
}

/// The plan with a `param` for each literal that `goal` mentions. Its own `params` get their current values as defaults.
pub fn parameterize(source: &str, goal: &str, params: &[Param], catalog: &Catalog) -> Option<Parameterized> {
    let stmts = parse_statements(source).ok()?;
    let uses = LiteralUses::of(&stmts, catalog);
    let mut all_candidates = find_candidates(&uses, goal);
    let taken = uses.names.iter().copied().chain(params.iter().map(|param| param.name.as_str()));
    assign_names(&mut all_candidates, taken.map(str::to_owned).collect());

    let mut editor = Editor { source, edits: BTreeMap::new(), notes: Vec::new() };
    for stmt in &stmts {
        stmt.walk_exprs(&mut |_, expr| {
            let param =
                parse_param_call(expr).and_then(|(name, _)| params.iter().find(|param| param.name == name));
            editor
                .edits
                .extend(param.map(|param| (expr.span, format_declaration(&param.name, &param.value))));
        });
    }
    let mut head = String::new();
    for Candidate { name, value, uses, .. } in &all_candidates {
        let _ = writeln!(head, "{name} = {}", format_declaration(name, value));
        for found in uses {
            let own_line = found.definition.filter(|_| found.name.as_ref() == Some(name));
            editor.edits.extend([own_line
                .map_or((found.expr.span, name.clone()), |it| (editor.get_line_span(it), String::new()))]);
        }
    }
    // From the end, so that a string inside an f-string's field is done before the f-string.
    for found in uses.all.iter().rev() {
        if !all_candidates.iter().any(|it| it.uses.iter().any(|own| std::ptr::eq(*own, found))) {
            editor.rewrite_embedded_literals(found, &all_candidates, &uses.keys);
        }
    }
    let body = editor.render(Span::new(0, source.len()));
    editor.notes.reverse();
    let source = [head.as_str(), body.trim_matches('\n')].join("\n").trim_start_matches('\n').to_owned();
    Some(Parameterized { source, notes: editor.notes })
}

/// Equal strings are one parameter, unless one call takes both. Equal numbers are often distinct parameters.
fn find_candidates<'a>(uses: &'a LiteralUses<'a>, goal: &str) -> Vec<Candidate<'a>> {
    let mut found: Vec<Candidate> = Vec::new();
    let (named, unnamed): (Vec<_>, Vec<_>) =
        uses.all.iter().filter(|it| !it.is_prose).partition(|it| it.name.is_some());
    for one in named.into_iter().chain(unnamed) {
        let Some(value) = one.expr.as_literal() else { continue };
        let (ranges, text) = (find_mentions(value, goal), value.as_str());
        let is_structure = match text {
            Some(text) => text.len() < 3 || uses.keys.contains(text) && text.starts_with(char::is_lowercase),
            None => matches!(value.data, Data::Int(0 | 1)),
        };
        if ranges.is_empty() || one.name.is_none() && is_structure {
            continue;
        }
        let equals = found.iter().filter(|it| it.value.repr() == value.repr()).count();
        let is_same_candidate = |known: &&mut Candidate| {
            let beside = |other: &&LiteralUse| other.call.is_some() && other.call == one.call;
            known.value.repr() == value.repr()
                && match text {
                    Some(_) => equals >= ranges.len() || !known.uses.iter().any(beside),
                    None => {
                        equals >= ranges.len() && one.name.as_ref() == Some(&known.name) && ranges.len() == 1
                    }
                }
        };
        if let Some(known) = found.iter_mut().find(is_same_candidate) {
            known.uses.push(one);
        } else if one.name.is_some() || equals < ranges.len() {
            let unit = ranges.get(equals).filter(|_| text.is_none()).and_then(|range| find_unit(goal, range));
            let fallback = if text.is_some() { "text" } else { "number" };
            let name = one.name.as_deref().or(unit.as_deref()).unwrap_or(fallback).to_owned();
            found.push(Candidate { name, value, unit: unit.filter(|_| ranges.len() == 1), uses: vec![one] });
        }
    }
    found.sort_by_key(|it| it.uses.iter().map(|found| found.expr.span).min());
    found
}

/// A name that several candidates prefer, or that the plan already uses, gets a numeric suffix.
fn assign_names(all_candidates: &mut [Candidate], mut taken: HashSet<String>) {
    let preferred_names: Vec<_> = all_candidates.iter().map(|it| to_identifier(&it.name)).collect();
    for (candidate, word) in all_candidates.iter_mut().zip(&preferred_names) {
        if let Some(own) =
            candidate.uses.iter().find(|it| it.definition.is_some()).and_then(|it| it.name.clone())
        {
            candidate.name = own;
            continue;
        }
        let is_alone = preferred_names.iter().filter(|other| *other == word).count() == 1;
        let is_plain = is_alone && !is_keyword(word) && !matches!(word.as_str(), "true" | "false" | "null");
        let mut choices = is_plain
            .then(|| word.clone())
            .into_iter()
            .chain((1_usize..).map(|index| format!("{word}_{index}")));
        candidate.name = choices.find(|choice| taken.insert(choice.clone())).unwrap_or_default();
    }
}

fn format_declaration(name: &str, value: &Value) -> String {
    let default = value.as_str().map_or_else(|| value.repr(), |text| format!("\"{}\"", escape_string(text)));
    format!("param(\"{}\", {default})", escape_string(name))
}

fn escape_string(text: &str) -> String {
    let json = serde_json::Value::from(text).to_string();
    json.get(1..json.len() - 1).unwrap_or_default().to_owned()
}

struct Editor<'a> {
    source: &'a str,
    edits: BTreeMap<Span, String>,
    notes: Vec<String>,
}

impl Editor<'_> {
    /// The text of a span, with the outermost edits inside it.
    fn render(&self, span: Span) -> String {
        let (mut text, mut index) = (String::new(), span.start);
        let inside = Span { start: span.start, end: 0 }..Span { start: span.end, end: 0 };
        for (edit, replacement) in self.edits.range(inside) {
            if edit.start >= index {
                text.extend([Span { start: index, end: edit.start }.get_text(self.source), replacement]);
                index = edit.end;
            }
        }
        text + Span { start: index, end: span.end }.get_text(self.source)
    }

    /// A statement's span, including its separator.
    fn get_line_span(&self, stmt: Span) -> Span {
        let rest = self.source.get(stmt.range().end..).unwrap_or_default();
        let next = rest.trim_start_matches([' ', ';', '\r']);
        Span::new(stmt.range().start, self.source.len() - next.strip_prefix('\n').unwrap_or(next).len())
    }

    /// Rewrites a string that contains parameter values as an f-string of those parameters.
    fn rewrite_embedded_literals(
        &mut self,
        found: &LiteralUse,
        all_candidates: &[Candidate],
        keys: &HashSet<&str>,
    ) {
        let parts = match &found.expr.kind {
            Kind::FString(parts) => parts.as_slice(),
            Kind::Literal(value) if value.as_str().is_some_and(|it| found.is_prose || !keys.contains(it)) => {
                std::slice::from_ref(found.expr)
            }
            Kind::Literal(value) if !matches!(value.data, Data::Int(0 | 1)) => {
                if let Some(same) = all_candidates.iter().find(|it| it.value.repr() == value.repr()) {
                    self.add_ambiguity_note(&value.repr(), found.expr.span, same);
                }
                return;
            }
            _ => return,
        };
        let (mut text, mut has_fields) = (String::new(), false);
        for part in parts {
            let Some(prose) = part.as_string() else {
                text += &self.render(part.span);
                continue;
            };
            let plain = |range: Range<usize>| {
                escape_string(prose.get(range).unwrap_or_default()).replace('{', "{{").replace('}', "}}")
            };
            let mut index = 0;
            for (range, field) in self.find_fields(prose, found.expr.span, all_candidates) {
                text.extend([plain(index..range.start), field]);
                (index, has_fields) = (range.end, true);
            }
            text += &plain(index..prose.len());
        }
        if has_fields {
            self.edits.insert(found.expr.span, format!("f\"{text}\""));
        }
    }

    /// The ranges of `prose` that match exactly one candidate, each with its f-string field.
    fn find_fields(
        &mut self,
        prose: &str,
        span: Span,
        all_candidates: &[Candidate],
    ) -> Vec<(Range<usize>, String)> {
        let mut ranges = BTreeMap::<_, Vec<_>>::new();
        for candidate in all_candidates {
            for range in find_mentions(candidate.value, prose) {
                ranges.entry((range.start, std::cmp::Reverse(range.end))).or_default().push(candidate);
            }
        }
        let (mut fields, mut done) = (Vec::new(), 0);
        for ((start, std::cmp::Reverse(end)), candidates) in ranges {
            if start < done {
                continue;
            }
            done = end;
            let (literal_text, counted) =
                (prose.get(start..end).unwrap_or_default(), find_unit(prose, &(start..end)));
            let field = |it: &&Candidate| {
                let is_its_unit = |unit: &str| {
                    let stem = unit.trim_end_matches('s');
                    it.name.starts_with(stem) || it.unit.as_ref().is_some_and(|own| own.starts_with(stem))
                };
                // A short word or a small number can match by coincidence.
                let is_meant = literal_text.len() >= 3
                    || it.value.as_str().is_none() && counted.as_deref().is_some_and(is_its_unit);
                let plain = it.value.to_str();
                let grouped = it.value.as_str().is_none()
                    && literal_text.replace(',', "") == plain
                    && literal_text.split(',').skip(1).all(|it| it.len() == 3);
                let spec = if literal_text == plain { Some("") } else { grouped.then_some(":,") };
                spec.filter(|_| is_meant).map(|spec| format!("{{{}{spec}}}", it.name))
            };
            match <[_; 1]>::try_from(candidates.iter().filter_map(field).collect::<Vec<_>>()) {
                Ok([field]) => fields.push((start..end, field)),
                Err(_) => candidates.iter().for_each(|it| self.add_ambiguity_note(literal_text, span, it)),
            }
        }
        fields
    }

    fn add_ambiguity_note(&mut self, literal_text: &str, span: Span, candidate: &Candidate) {
        let before = self.source.get(..span.range().start).unwrap_or_default();
        let line = self.source.lines().nth(before.matches('\n').count()).unwrap_or_default().trim();
        let note = format!(
            "The `{literal_text}` in `{line:.60}` may be `{}`, and does not change with it.",
            candidate.name
        );
        if self.notes.len() < 20 && !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}
