//! Displays a server's form, and prompts for its fields.

use anyhow::Result;
use planrail::{Decision, Question, QuestionKind};
use serde::Deserialize;
use serde_json::{Map, Value as Json, json};

use super::input::{self, Choice};
use super::output::{self, cyan};
use super::text;

const ANSWER: Choice = ('a', "answer");
const DECLINE: Choice = ('d', "decline, and go on");
const STOP: Choice = ('n', "stop the run");
const DEFER: Choice = ('l', "later");

/// The arguments of a server's question.
#[derive(Deserialize)]
pub struct Form {
    pub question: String,
    schema: Json,
}

struct Field<'a> {
    name: &'a str,
    schema: &'a Json,
    is_required: bool,
}

impl Form {
    /// Returns `None` unless a server asked `question`.
    pub fn from_question(question: &Question) -> Option<Self> {
        question.tool.as_ref().filter(|_| question.kind == QuestionKind::Question)?;
        serde_json::from_str(question.args.get()).ok()
    }

    pub fn format_fields(&self, width: usize) -> Vec<String> {
        self.list_fields()
            .flat_map(|field| text::wrap_with_prefix(&field.describe(), "    - ", width))
            .collect()
    }

    /// Formats an answer with `...` for each value, so that a pasted command cannot accept the form unread.
    pub fn format_template(&self) -> String {
        let fields: Vec<_> = self.list_fields().map(|field| format!("{}: ...", json!(field.name))).collect();
        format!("{{{}}}", fields.join(", "))
    }

    /// Returns `None` if the user leaves the run waiting.
    pub async fn read_decision(&self) -> Result<Option<Decision>> {
        match input::read_choice("What now?", &[ANSWER, DECLINE, STOP, DEFER]).await? {
            Some(ANSWER) => {}
            Some(DECLINE) => return Ok(Some(Decision::Resolve("null".to_owned()))),
            Some(STOP) => return Ok(Some(Decision::Deny { note: None })),
            _ => return Ok(None),
        }
        let mut answer = Map::new();
        for field in self.list_fields() {
            loop {
                input::discard_typed_input()?;
                let prompt = format!("{}:", text::escape_line(field.name));
                let Some(line) = input::read_line(&prompt).await? else { return Ok(None) };
                if line.is_empty() && (!field.is_required || field.get_default().is_some()) {
                    break;
                }
                match field.parse_value(&line) {
                    Some(value) => {
                        answer.insert(field.name.to_owned(), value);
                        break;
                    }
                    None => output::eprint_line(cyan(text::escape_line(&field.describe()))),
                }
            }
        }
        Ok(Some(Decision::Resolve(Json::Object(answer).to_string())))
    }

    fn list_fields(&self) -> impl Iterator<Item = Field<'_>> {
        let required = self.schema.get("required").and_then(Json::as_array);
        let properties = self.schema.get("properties").and_then(Json::as_object).into_iter().flatten();
        properties.map(move |(name, schema)| {
            let is_required = required.is_some_and(|names| names.contains(&json!(name)));
            Field { name, schema, is_required }
        })
    }
}

impl Field<'_> {
    fn describe(&self) -> String {
        let options = list_options(self.schema.get("items").unwrap_or(self.schema));
        let options = options.iter().map(|(value, title)| match title {
            Some(title) => format!("{value} ({title})"),
            None => (*value).to_owned(),
        });
        let options = options.collect::<Vec<_>>().join(", ");
        let expected = match self.get_type() {
            "array" => format!("any of {options}, separated by commas"),
            _ if !options.is_empty() => format!("one of {options}"),
            "boolean" => "yes or no".to_owned(),
            "integer" => "an integer".to_owned(),
            "number" => "a number".to_owned(),
            _ => self.get_text("format").unwrap_or("text").to_owned(),
        };
        let presence = match self.get_default() {
            Some(default) => format!("; default {default}"),
            None if self.is_required => String::new(),
            None => "; optional".to_owned(),
        };
        let description = self.get_text("description").or(self.get_text("title"));
        let description = description.filter(|text| !text.eq_ignore_ascii_case(self.name));
        format!(
            "{}: {expected}{presence}{}",
            self.name,
            description.map(|text| format!(". {text}")).unwrap_or_default()
        )
    }

    /// The run validates the other constraints, such as a minimum.
    fn parse_value(&self, line: &str) -> Option<Json> {
        let options = list_options(self.schema.get("items").unwrap_or(self.schema));
        let parse_option = |text: &str| {
            let is_known = options.is_empty() || options.iter().any(|(value, _)| *value == text);
            (is_known && !text.is_empty()).then(|| json!(text))
        };
        match self.get_type() {
            "boolean" => match line.to_lowercase().as_str() {
                "y" | "yes" | "true" => Some(json!(true)),
                "n" | "no" | "false" => Some(json!(false)),
                _ => None,
            },
            "integer" => line.parse::<i64>().ok().map(Json::from),
            "number" => line.parse::<serde_json::Number>().ok().map(Json::Number),
            "array" => line.split(',').map(|item| parse_option(item.trim())).collect(),
            _ => parse_option(line),
        }
    }

    /// Pydantic writes an optional field as `anyOf` its type and `null`.
    fn get_type(&self) -> &str {
        let kind = self.schema.get("type").or(self.schema.pointer("/anyOf/0/type"));
        kind.and_then(Json::as_str).unwrap_or_default()
    }

    fn get_text(&self, keyword: &str) -> Option<&str> {
        self.schema.get(keyword)?.as_str()
    }

    fn get_default(&self) -> Option<&Json> {
        self.schema.get("default").filter(|default| !default.is_null())
    }
}

/// Lists the allowed strings of `schema`, each with its title if it has one.
fn list_options(schema: &Json) -> Vec<(&str, Option<&str>)> {
    let list_items = |keyword| schema.get(keyword).and_then(Json::as_array).into_iter().flatten();
    let plain = list_items("enum").filter_map(|value| Some((value.as_str()?, None)));
    let titled = list_items("oneOf").chain(list_items("anyOf")).filter_map(|option| {
        Some((option.get("const")?.as_str()?, option.get("title").and_then(Json::as_str)))
    });
    plain.chain(titled).collect()
}
