//! Renders a tool's signature for the planner: much shorter than its JSON Schema, with all that a valid call needs.

use serde_json::Value as Json;

use super::Tool;
use crate::schema::{Node, type_name};
use crate::syntax::{is_identifier, split_identifier};

impl Tool {
    /// `name(a: str, b?: int, c: "x"|"y" = "x") -> shape  # description`, then an indented line for each described
    /// parameter and for each type that has a name. `?` and a default mark what may be left out.
    pub fn format_signature(&self) -> String {
        let input = self.input();
        let mut writer = Writer { tool_name: &self.spec.name, ..Writer::default() };
        let mut parameters = Vec::new();
        for parameter in self.parameters() {
            let variants: Vec<_> =
                input.properties().filter(|it| it.0 == parameter.name).map(|it| it.1).collect();
            parameters.push(writer.format_member(
                &parameter.keyword,
                &parameter.keyword,
                &variants,
                parameter.required,
            ));
        }
        if input.allows_extra_properties() && input.json.get("additionalProperties").is_some() {
            parameters.push("**more".to_owned());
        }
        let choices = input.list("anyOf").chain(input.list("oneOf"));
        let choices: Vec<_> = choices
            .map(|json| input.with_schema(json).required().collect::<Vec<_>>().join(" and "))
            .collect();
        if !choices.is_empty() && choices.iter().all(|choice| !choice.is_empty()) {
            writer.notes.push(format!("needs {}", choices.join(", or ")));
        }

        let mut text = format!("{}({})", self.name, parameters.join(", "));
        if let Some(output) = &self.spec.output_schema {
            text += &format!(" -> {}", writer.format_schema(Node::new(output), "result"));
        }
        if !self.spec.description.trim().is_empty() {
            text += &format!("  # {}", collapse_whitespace(&self.spec.description));
        }
        let mut index = 0;
        while let Some((name, node)) = writer.named.get(index).cloned() {
            let definition = format!("{name} = {}", writer.format_schema(node, &name));
            writer.notes.push(definition);
            index += 1;
        }
        writer.notes.iter().fold(text, |text, note| text + "\n  " + note)
    }
}

#[derive(Default)]
struct Writer<'a> {
    tool_name: &'a str,
    notes: Vec<String>,
    /// The compound targets of references. Each is written once, which also ends recursion.
    named: Vec<(String, Node<'a>)>,
}

impl<'a> Writer<'a> {
    fn format_member(&mut self, name: &str, path: &str, variants: &[Node<'a>], required: bool) -> String {
        let get = |keyword| variants.iter().find_map(|node| node.get(keyword));
        let description =
            get("description").and_then(Json::as_str).map(collapse_whitespace).unwrap_or_default();
        if !is_restatement(&description, &format!("{} {path}", self.tool_name)) {
            self.notes.push(format!("{path}: {description}"));
        }
        let mut shapes: Vec<_> = variants.iter().map(|node| self.format_schema(*node, path)).collect();
        shapes.dedup();
        let shape = if shapes.is_empty() { "any".to_owned() } else { shapes.join("|") };
        match get("default").filter(|default| !default.is_null()) {
            _ if required => format!("{name}: {shape}"),
            Some(default) => format!("{name}: {shape} = {}", format_literal(default)),
            None => format!("{name}?: {}", shape.strip_suffix("|None").unwrap_or(&shape)),
        }
    }

    fn format_schema(&mut self, node: Node<'a>, path: &str) -> String {
        if let Some(target) = node.target() {
            return self.format_reference(node, target, path);
        }
        let values: Vec<_> = node.list("enum").chain(node.json.get("const")).map(format_literal).collect();
        if !values.is_empty() {
            return values.join("|");
        }
        let mut types: Vec<_> = node.own_types().collect();
        if types.is_empty() {
            types.extend(
                [("properties", "object"), ("items", "array")]
                    .iter()
                    .filter(|it| node.json.get(it.0).is_some())
                    .map(|it| it.1),
            );
        }
        let own: Vec<_> = types.into_iter().map(|name| self.format_type(node, name, path)).collect();
        let mut choices: Vec<_> = node
            .list("anyOf")
            .chain(node.list("oneOf"))
            .map(|json| self.format_schema(node.with_schema(json), path))
            .collect();
        choices.dedup();
        let mut parts = vec![own.join("|"), choices.join("|")];
        parts.extend(node.list("allOf").map(|json| self.format_schema(node.with_schema(json), path)));
        parts.retain(|part| !part.is_empty() && part != "any");
        if parts.is_empty() { "any".to_owned() } else { parts.join(" & ") }
    }

    fn format_reference(&mut self, node: Node<'a>, target: Node<'a>, path: &str) -> String {
        let compound =
            ["$ref", "properties", "additionalProperties", "items", "prefixItems", "anyOf", "oneOf", "allOf"];
        if compound.iter().all(|keyword| target.json.get(keyword).is_none()) {
            return self.format_schema(target, path);
        }
        if let Some((name, _)) = self.named.iter().find(|(_, known)| std::ptr::eq(known.json, target.json)) {
            return name.clone();
        }
        let last =
            node.json.get("$ref").and_then(Json::as_str).and_then(|pointer| pointer.rsplit('/').next());
        let mut name = last.filter(|last| is_identifier(last)).unwrap_or("T").to_owned();
        if let Some(first) = name.get_mut(..1) {
            first.make_ascii_uppercase();
        }
        if self.named.iter().any(|(known, _)| *known == name) {
            name += &self.named.len().to_string();
        }
        self.named.push((name.clone(), target));
        name
    }

    fn format_type(&mut self, node: Node<'a>, json_type: &str, path: &str) -> String {
        let get = |keyword| node.json.get(keyword);
        let range = |low, high, prefix| {
            let (low, high) = (get(low).map(format_literal), get(high).map(format_literal));
            (low.is_some() || high.is_some())
                .then(|| format!("{prefix}{}..{}", low.unwrap_or_default(), high.unwrap_or_default()))
        };
        // In draft 4, an exclusive bound is a flag beside the plain one.
        let bound = |keyword, plain, sign| {
            let limit = get(keyword).and_then(|it| if it == true { get(plain) } else { Some(it) });
            limit.filter(|it| it.is_number()).map(|limit| format!("{sign}{limit}"))
        };
        let text = |keyword| get(keyword).and_then(Json::as_str);
        let (name, limits) = match json_type {
            "object" => (self.format_object(node, path), Vec::new()),
            "array" => (self.format_array(node, path), vec![range("minItems", "maxItems", "len ")]),
            "string" => {
                let pattern = text("pattern").map(|pattern| format!("/{}/", collapse_whitespace(pattern)));
                let length = range("minLength", "maxLength", "len ").filter(|range| range != "len 1..");
                ("str".to_owned(), vec![text("format").map(collapse_whitespace), pattern, length])
            }
            "integer" | "number" => {
                let limits = [
                    bound("exclusiveMinimum", "minimum", ">"),
                    bound("exclusiveMaximum", "maximum", "<"),
                    bound("multipleOf", "", "step "),
                ];
                (
                    type_name(json_type).to_owned(),
                    [range("minimum", "maximum", "")].into_iter().chain(limits).collect(),
                )
            }
            other => (type_name(other).to_owned(), Vec::new()),
        };
        let limits: Vec<_> = limits.into_iter().flatten().collect();
        if limits.is_empty() { name } else { format!("{name}({})", limits.join(", ")) }
    }

    fn format_array(&mut self, node: Node<'a>, path: &str) -> String {
        let fixed: Vec<_> = node
            .list("prefixItems")
            .chain(node.list("items"))
            .map(|it| self.format_schema(node.with_schema(it), path))
            .collect();
        match node.json.get("items").filter(|items| items.is_object()) {
            _ if !fixed.is_empty() => format!("({})", fixed.join(", ")),
            Some(items) => format!("[{}]", self.format_schema(node.with_schema(items), path)),
            None => "list".to_owned(),
        }
    }

    fn format_object(&mut self, node: Node<'a>, path: &str) -> String {
        let mut members = Vec::new();
        for (name, json) in node.json.get("properties").and_then(Json::as_object).into_iter().flatten() {
            let display_name =
                if is_identifier(name) { name.clone() } else { Json::from(name.as_str()).to_string() };
            let required = node.list("required").any(|required| required == name);
            members.push(self.format_member(
                &display_name,
                &format!("{path}.{display_name}"),
                &[node.with_schema(json)],
                required,
            ));
        }
        if let Some(extra) =
            node.json.get("additionalProperties").filter(|it| it.as_object().is_some_and(|it| !it.is_empty()))
        {
            members.push(format!("str: {}", self.format_schema(node.with_schema(extra), path)));
        }
        if members.is_empty() { "dict".to_owned() } else { format!("{{{}}}", members.join(", ")) }
    }
}

/// Whether `description` has only filler words and words of `names`, as "The ID of the order" has for `order_id`.
fn is_restatement(description: &str, names: &str) -> bool {
    const FILLER_WORDS: [&str; 9] = ["a", "an", "be", "for", "of", "the", "this", "to", "unique"];
    let is_prose = description.trim_end_matches('.').chars().all(|c| c.is_alphabetic() || c == ' ');
    let names = split_identifier(names);
    let is_inflection = |word: &str, name: &str| {
        word.strip_prefix(name).is_some_and(|suffix| ["", "d", "ed", "s"].contains(&suffix))
    };
    is_prose
        && split_identifier(description).iter().all(|word| {
            let word = if word == "identifier" { "id" } else { word };
            FILLER_WORDS.contains(&word) || names.iter().any(|name| is_inflection(word, name))
        })
}

fn format_literal(json: &Json) -> String {
    match json {
        Json::Null => "None".to_owned(),
        Json::Bool(true) => "True".to_owned(),
        Json::Bool(false) => "False".to_owned(),
        other => other.to_string(),
    }
}

/// Puts `text` on one line, without the underlines of a docstring's headings.
fn collapse_whitespace(text: &str) -> String {
    let is_underline = |line: &str| line.len() > 3 && line.bytes().all(|byte| byte == b'-' || byte == b'=');
    text.lines()
        .filter(|line| !is_underline(line.trim()))
        .flat_map(str::split_whitespace)
        .collect::<Vec<_>>()
        .join(" ")
}
