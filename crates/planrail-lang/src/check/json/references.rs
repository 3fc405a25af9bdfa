//! Finds the steps that a JSON plan's strings name.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::Check;
use super::document::Entry;
use crate::Diagnostic;
use crate::check::is_builtin;
use crate::check::lower::Lower;
use crate::diagnostic::Errors;
use crate::syntax::ast::{Clause, Expr, Identifier, Kind};
use crate::syntax::{self, Origin, is_identifier, is_word_char};

/// The ids of the plan's steps, and of the results that it was given.
pub struct Ids {
    steps: HashMap<String, usize>,
    given: HashSet<String>,
    id_lengths: BTreeSet<usize>,
}

impl Ids {
    pub fn new(entries: &[Entry], given: &[String], errors: &mut Errors) -> Self {
        let mut steps = HashMap::new();
        for (index, Entry { id, .. }) in entries.iter().enumerate() {
            if *steps.entry(id.text.clone()).or_insert(index) != index {
                let error =
                    Diagnostic::new(id.span, format!("duplicate id: two steps are called `{}`", id.text));
                errors.push(error.help("give each step its own id"));
            }
        }
        let id_lengths = steps.keys().chain(given).map(String::len).collect();
        Self { steps, given: given.iter().cloned().collect(), id_lengths }
    }

    pub fn all(&self) -> impl Iterator<Item = &str> {
        self.steps.keys().chain(&self.given).map(String::as_str)
    }

    pub fn step(&self, id: &str) -> Option<usize> {
        self.steps.get(id).copied()
    }

    pub fn is_given(&self, id: &str) -> bool {
        self.given.contains(id)
    }

    pub fn has(&self, id: &str) -> bool {
        self.steps.contains_key(id) || self.is_given(id)
    }

    pub fn suggest(&self, error: Diagnostic, id: &str) -> Diagnostic {
        error.suggest(id, self.all().collect::<BTreeSet<_>>(), Some("the steps are"))
    }

    pub fn find_steps(&self, expr: &Expr) -> BTreeSet<usize> {
        let mut steps = BTreeSet::new();
        expr.walk(&mut |part| steps.extend(part.name().and_then(|id| self.step(id))));
        steps
    }

    /// Turns each `#id` in an argument's strings into a use of that name.
    pub fn substitute(&self, expr: &mut Expr, errors: &mut Errors) {
        let span = expr.span;
        match &mut expr.kind {
            Kind::Display(_, items) => items.iter_mut().for_each(|item| self.substitute(item, errors)),
            Kind::Dict(entries) => entries.iter_mut().for_each(|(_, value)| self.substitute(value, errors)),
            _ => {}
        }
        let Some(text) = expr.as_string().filter(|text| text.contains('#')) else { return };
        let whole = text.strip_prefix('#').unwrap_or_default();
        if self.has(whole) {
            expr.kind = Kind::Name(whole.to_owned());
            return;
        }
        if is_identifier(whole) && !errors.is_full() {
            let mut error = self.suggest(Diagnostic::new(span, format!("there is no step `{whole}`")), whole);
            error.help = error.help.map(|help| format!("{help} (for plain text, write `#{text}`)"));
            errors.push(error);
            // Not a literal, so that schema validation reports no second error.
            expr.kind = Kind::FString(Vec::new());
            return;
        }
        let part = |piece| match piece {
            Piece::Text(text) => Kind::Literal(text.into()),
            Piece::Id(id) => {
                Kind::Field { value: Box::new(Expr::new(Kind::Name(id), span)), conversion: None, spec: None }
            }
        };
        expr.kind = Kind::FString(
            self.split_references(text).into_iter().map(|piece| Expr::new(part(piece), span)).collect(),
        );
    }

    /// Reads a check as an expression if it is one over step ids, and otherwise as prose. `own` is the checked step.
    pub fn parse_check(&self, text: Identifier, own: Option<&str>, lower: &Lower) -> Option<Check> {
        // An id need not be an identifier, so each `#id` is parsed as a placeholder name.
        let mut names = HashMap::new();
        names.extend(own.filter(|_| !self.has("result")).map(|own| ("result".to_owned(), own.to_owned())));
        let render = |piece| match piece {
            Piece::Text(text) => text,
            Piece::Id(id) => {
                let name = format!("_step_{}_", names.len());
                names.insert(name.clone(), id);
                name
            }
        };
        let code: String = self.split_references(&text.text).into_iter().map(render).collect();
        let Ok(expr) = syntax::parse_expression(&code, Some(Origin { span: text.span, names: &names }))
        else {
            return Some(Check::Prose(text));
        };
        if expr.as_literal().is_some_and(|it| it.type_name() == "bool" && it.is_truthy() == own.is_some()) {
            return None;
        }

        let (mut used, mut bound, mut called) = (Vec::new(), HashSet::new(), HashSet::new());
        expr.walk(&mut |part| match &part.kind {
            Kind::Name(name) => used.push(name.as_str()),
            Kind::Lambda(function) => {
                bound.extend(function.parameters.iter().map(|it| it.name.text.as_str()))
            }
            Kind::Call(call) => called.extend(call.callee.to_dotted_name()),
            Kind::Comprehension(it) => {
                for clause in &it.clauses {
                    if let Clause::For { target, .. } = clause {
                        target.visit_bound_names(&mut |name| bound.extend([name]));
                    }
                }
            }
            _ => {}
        });
        let is_id = |name: &&str| self.has(name);
        let is_known = |name: &&str| {
            is_id(name)
                || bound.contains(name)
                || lower.is_module(name) && (!called.is_empty() || text.text.contains(&format!("{name}.")))
                || (is_builtin(name) && (called.contains(*name) || called.contains("isinstance")))
        };
        if !used.iter().any(is_id) || !used.iter().all(is_known) {
            return Some(Check::Prose(text));
        }
        Some(Check::Expression(expr))
    }

    /// Takes the longest whole id at each `#`, in one pass.
    fn split_references(&self, text: &str) -> Vec<Piece> {
        let (mut pieces, mut plain, mut rest) = (Vec::new(), String::new(), text);
        while let Some((before, after)) = rest.split_once('#') {
            plain.push_str(before);
            let split = |length: &usize| after.split_at_checked(*length);
            let whole = |(id, next): &(&str, &str)| self.has(id) && !next.starts_with(is_word_char);
            match self
                .id_lengths
                .iter()
                .rev()
                .filter_map(split)
                .find(whole)
                .filter(|_| !after.starts_with('#'))
            {
                Some((id, next)) => {
                    pieces.extend([Piece::Text(std::mem::take(&mut plain)), Piece::Id(id.to_owned())]);
                    rest = next;
                }
                None => {
                    plain.push('#');
                    rest = after.strip_prefix('#').unwrap_or(after);
                }
            }
        }
        pieces.push(Piece::Text(plain + rest));
        pieces.retain(|piece| !matches!(piece, Piece::Text(text) if text.is_empty()));
        pieces
    }
}

enum Piece {
    Text(String),
    Id(String),
}
