//! Reads a JSON plan's fields, each with its span.

use std::collections::HashSet;
use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::diagnostic::Errors;
use crate::program::Span;
use crate::syntax::ast::{Collection, Expr, Identifier, Kind};
use crate::{Diagnostic, ErrorClass, Value};

/// How many steps the object form may have, unless it says otherwise.
const MAX_STEPS: u32 = 12;

#[derive(Default)]
pub struct Document {
    pub goal: Option<String>,
    pub stop: Option<Identifier>,
    pub max_steps: Option<u32>,
    pub entries: Vec<Entry>,
}

/// A step as it is written.
pub struct Entry {
    pub id: Identifier,
    pub intent: Option<String>,
    /// `None` asks the model.
    pub tool: Option<Identifier>,
    pub args: Vec<(Identifier, Expr)>,
    pub depends_on: Vec<Identifier>,
    pub check: Option<Identifier>,
    pub span: Span,
}

pub fn parse(source: &str) -> Result<&RawValue, Diagnostic> {
    let text = source.trim_start_matches('\u{feff}');
    serde_json::from_str(text).map_err(|error| {
        let line: usize = text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
        let index = if error.is_eof() { text.trim_end().len() } else { line + error.column() };
        let start = source.floor_char_boundary(source.len() - text.len() + index.saturating_sub(1));
        let span = Span::new(start, source.ceil_char_boundary(start + 1));
        let message = error.to_string();
        match message.split(" at line ").next().filter(|_| !error.is_eof()) {
            Some(cause) => {
                let (before, rest) = source.split_at(start);
                let cause = match rest.chars().next() {
                    Some('#' | '/') => "it cannot have comments",
                    Some(']' | '}') if before.trim_end().ends_with(',') => {
                        "there is a comma before this bracket"
                    }
                    _ => cause,
                };
                Diagnostic::new(span, format!("the plan is not valid JSON: {cause}"))
            }
            None => Diagnostic::new(span, "the plan ends before its JSON is complete"),
        }
    })
}

pub struct Reader<'a> {
    pub source: &'a str,
    pub errors: &'a mut Errors,
}

impl<'a> Reader<'a> {
    pub fn read_document(&mut self, root: &'a RawValue) -> Document {
        let mut document = Document::default();
        let mut steps = Some(root);
        if root.get().starts_with('{') {
            let [goal, stop, max_steps, listed, _] =
                self.read_fields(root, "a plan", ["goal", "stop_condition", "max_steps", "steps", "$schema"]);
            document.goal = self.read_text(goal, "`goal`").map(|word| word.text);
            document.stop = self.read_text(stop, "`stop_condition`");
            document.max_steps = filter_null(max_steps)
                .map_or(Some(MAX_STEPS), |it| self.read(it, "`max_steps`", "a whole number"));
            steps = listed;
        }
        let Some(listed) =
            steps.map_or(Some(Vec::new()), |it| self.read::<Vec<&RawValue>>(it, "`steps`", "a list"))
        else {
            return document;
        };
        if listed.is_empty() {
            self.errors.push(Diagnostic::new(self.get_span(steps.unwrap_or(root)), "the plan has no steps"));
        }
        if let Some((max, extra)) = document.max_steps.and_then(|max| Some((max, listed.get(max as usize)?)))
        {
            let message = format!("the plan has {} steps, and `max_steps` is {max}", listed.len());
            self.errors.push(
                Diagnostic::new(self.get_span(extra), message).help("raise `max_steps`, or use fewer steps"),
            );
        }
        document.entries = listed.into_iter().filter_map(|step| self.read_entry(step)).collect();
        document
    }

    fn read_entry(&mut self, step: &'a RawValue) -> Option<Entry> {
        let span = self.get_span(step);
        if !step.get().starts_with('{') {
            self.errors.push(Diagnostic::new(span, "a step must be an object"));
            return None;
        }
        let [id, intent, tool, args, depends_on, check] =
            self.read_fields(step, "a step", ["id", "intent", "tool", "args", "depends_on", "success_check"]);
        let Some(id) = id else {
            self.errors.push(Diagnostic::new(span, "this step has no `id`"));
            return None;
        };
        let id = self.read_id(id)?;
        let intent = self.read_text(intent, "`intent`").map(|word| word.text);
        if tool.is_none() || (filter_null(tool).is_none() && intent.is_none()) {
            let error = Diagnostic::new(id.span, format!("step `{}` has no `tool`", id.text));
            self.errors.push(
                error.help("name a tool, or give `\"tool\": null` and an `intent` for the model to answer"),
            );
        }
        let tool = self.read_text(tool, "`tool`");
        let args = filter_null(args).map(|args| self.read_members(args, "`args`")).unwrap_or_default();
        let mut args: Vec<_> =
            args.into_iter().map(|(name, value)| (name, self.read_argument(value))).collect();
        args.shrink_to_fit();
        let listed: Option<Vec<&RawValue>> =
            filter_null(depends_on).and_then(|it| self.read(it, "`depends_on`", "a list of ids"));
        let mut depends_on: Vec<_> = listed.into_iter().flatten().filter_map(|id| self.read_id(id)).collect();
        for word in depends_on.iter_mut().filter(|word| word.text.starts_with('#')) {
            word.text.remove(0);
        }
        Some(Entry {
            id,
            intent,
            tool,
            args,
            depends_on,
            check: self.read_text(check, "`success_check`"),
            span,
        })
    }

    fn read_id(&mut self, id: &'a RawValue) -> Option<Identifier> {
        let span = self.get_span(id);
        let numeric = id.get().bytes().all(|byte| byte.is_ascii_digit());
        let text: String = if numeric { id.get().to_owned() } else { self.read(id, "an id", "a string")? };
        if text.is_empty() || text.len() > 100 {
            self.errors.push(Diagnostic::new(span, "an id must be from 1 to 100 bytes long"));
            return None;
        }
        Some(Identifier { text, span })
    }

    /// An argument as an expression. Each level is parsed again, so the limits are tested first.
    fn read_argument(&mut self, raw: &'a RawValue) -> Expr {
        match Value::from_json(raw.get()) {
            Err(error) if error.class() == ErrorClass::Limit => {
                self.errors.push(Diagnostic::new(self.get_span(raw), error.to_string()));
                Expr::new(Kind::Literal(Value::NONE), self.get_span(raw))
            }
            _ => self.read_value(raw),
        }
    }

    fn read_value(&mut self, raw: &'a RawValue) -> Expr {
        let span = self.get_span(raw);
        let kind = crate::check::ensure_sufficient_stack(|| match raw.get().as_bytes().first() {
            Some(b'[') => {
                let items: Vec<&RawValue> = self.read(raw, "this", "a list").unwrap_or_default();
                Kind::Display(Collection::List, items.into_iter().map(|item| self.read_value(item)).collect())
            }
            Some(b'{') => {
                let members = self.read_members(raw, "this").into_iter().map(|(key, value)| {
                    (Some(Expr::new(Kind::Literal(key.text.into()), key.span)), self.read_value(value))
                });
                Kind::Dict(members.collect())
            }
            _ => Kind::Literal(Value::from_json(raw.get()).unwrap_or_else(|error| {
                self.errors.push(Diagnostic::new(span, error.to_string()));
                Value::NONE
            })),
        });
        Expr::new(kind, span)
    }

    fn read_fields<const N: usize>(
        &mut self,
        raw: &'a RawValue,
        what: &str,
        names: [&str; N],
    ) -> [Option<&'a RawValue>; N] {
        let members = self.read_members(raw, what);
        for (key, _) in members.iter().filter(|(key, _)| !names.contains(&key.text.as_str())) {
            let error = Diagnostic::new(key.span, format!("{what} has no field `{}`", key.text));
            self.errors.push(error.suggest(
                &key.text,
                names.into_iter().filter(|it| *it != "$schema"),
                Some("its fields are"),
            ));
        }
        names.map(|name| members.iter().find(|(key, _)| key.text == name).map(|(_, value)| *value))
    }

    fn read_members(&mut self, raw: &'a RawValue, what: &str) -> Vec<(Identifier, &'a RawValue)> {
        let Members(members) = self.read(raw, what, "an object").unwrap_or_default();
        let mut seen = HashSet::new();
        let mut named = Vec::new();
        for (key, value) in members {
            let Some(text) = self.read::<String>(key, "a key", "valid text") else { continue };
            let span = self.get_span(key);
            if seen.insert(text.clone()) {
                named.push((Identifier { text, span }, value));
            } else {
                self.errors.push(Diagnostic::new(span, format!("`{text}` is given twice")));
            }
        }
        named
    }

    /// `None` also for `null` and for blank text.
    fn read_text(&mut self, raw: Option<&'a RawValue>, what: &str) -> Option<Identifier> {
        let raw = filter_null(raw)?;
        let text: String = self.read(raw, what, "a string")?;
        (!text.trim().is_empty()).then(|| Identifier { text, span: self.get_span(raw) })
    }

    fn read<T: Deserialize<'a>>(&mut self, raw: &'a RawValue, what: &str, expected: &str) -> Option<T> {
        let read = serde_json::from_str(raw.get()).ok();
        if read.is_none() {
            self.errors.push(Diagnostic::new(self.get_span(raw), format!("{what} must be {expected}")));
        }
        read
    }

    /// Raw values borrow from the source, so their addresses determine their spans.
    fn get_span(&self, raw: &RawValue) -> Span {
        let start = raw.get().as_ptr().addr() - self.source.as_ptr().addr();
        Span::new(start, start + raw.get().len())
    }
}

fn filter_null(raw: Option<&RawValue>) -> Option<&RawValue> {
    raw.filter(|raw| raw.get() != "null")
}

/// An object's members in order, with any that are repeated.
#[derive(Default)]
struct Members<'a>(Vec<(&'a RawValue, &'a RawValue)>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
