//! Renders a request as a prompt with the model's chat template.

use std::io;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, Error, ErrorKind, Value};
use planrail_core::model::{Message, ModelRequest, OfferedTool, RequestedCall};
use serde::Serialize;
use serde_json::ser::{Formatter, PrettyFormatter, Serializer};
use serde_json::{Value as Json, json};

use crate::tool_calls::{CLOSING_TAG, OPENING_TAG};
use crate::vocabulary::Vocabulary;

const TEMPLATE_NAME: &str = "chat";

/// SmolLM2's template has no tool support. The model was trained with this system prompt, from its model card (Hugging
/// Face, Apache-2.0). It is used for every template without tool support.
const TOOL_PROMPT: &str = "\
You are an expert in composing functions. You are given a question and a set of possible functions. \n\
Based on the question, you will need to make one or more function/tool calls to achieve the purpose. \n\
If none of the functions can be used, point it out and refuse to answer. \n\
If the given question lacks the parameters required by the function, also point it out.

You have access to the following tools:
<tools>{tools}</tools>

The output MUST strictly adhere to the following format, and NO other text MUST be included.
The example format is as follows. Please make sure the parameter type is correct. If no function call is \
needed, please make the tool calls an empty list '[]'.
<tool_call>[
{\"name\": \"func_name1\", \"arguments\": {\"argument1\": \"value1\", \"argument2\": \"value2\"}},
... (more tool calls as required)
]</tool_call>";

/// SmolLM2 has no trained format for results. Without this instruction it responds by repeating its calls.
const RESULTS_INSTRUCTION: &str =
    "Answer my question from these results in plain text, or call a function that is still needed.";

pub(crate) struct ChatTemplate {
    environment: Environment<'static>,
    pub supports_tools: bool,
}

impl ChatTemplate {
    pub fn new(template: &str) -> Result<Self, Error> {
        // The settings and helpers that Transformers provides to its templates.
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_filter("tojson", to_json);
        environment.add_function("raise_exception", |message: String| -> Result<String, Error> {
            Err(Error::new(ErrorKind::InvalidOperation, message))
        });
        environment.add_template_owned(TEMPLATE_NAME, template.to_owned())?;
        Ok(Self { environment, supports_tools: template.contains("tool_calls") })
    }

    /// The prompt, ready for [`Vocabulary::encode`].
    pub fn render(&self, request: &ModelRequest, vocabulary: &Vocabulary) -> Result<String, Error> {
        let quote = |text: &str| vocabulary.quote(text);
        self.render_with(request, &quote, &vocabulary.bos, &vocabulary.eos)
    }

    fn render_with(
        &self,
        request: &ModelRequest,
        quote: &dyn Fn(&str) -> String,
        bos: &str,
        eos: &str,
    ) -> Result<String, Error> {
        let tools: Vec<Json> = request.tools.iter().map(build_tool).collect();
        let messages = if self.supports_tools {
            build_structured_messages(request)
        } else {
            build_text_messages(request, &tools)
        };
        let context = json!({
            "messages": map_text(messages.into(), quote),
            "tools": (self.supports_tools && !tools.is_empty()).then(|| map_text(tools.into(), quote)),
            "add_generation_prompt": true,
            "enable_thinking": false,
            "bos_token": bos,
            "eos_token": eos,
            // Without it, Llama 3 is told that today is a day in 2024.
            "date_string": jiff::ZonedDateTime::now().strftime("%d %b %Y").to_string(),
        });
        self.environment.get_template(TEMPLATE_NAME)?.render(Serde(context))
    }
}

/// The conversation for a template that writes tool calls and results itself.
fn build_structured_messages(request: &ModelRequest) -> Vec<Json> {
    let turns = request.messages.iter().map(|message| match message {
        Message::User(text) | Message::Files { text, .. } => build_message("user", text),
        Message::Assistant(turn) if turn.calls.is_empty() => build_message("assistant", &turn.text),
        Message::Assistant(turn) => {
            let calls =
                turn.calls.iter().map(|c| json!({"id": c.id, "type": "function", "function": build_call(c)}));
            json!({"role": "assistant", "content": turn.text, "tool_calls": calls.collect::<Json>()})
        }
        Message::ToolResult { call_id, tool, text, .. } => {
            json!({"role": "tool", "tool_call_id": call_id, "name": tool, "content": text})
        }
    });
    build_system_message(&request.system).into_iter().chain(turns).collect()
}

/// The conversation for a template without tool support.
fn build_text_messages(request: &ModelRequest, tools: &[Json]) -> Vec<Json> {
    let mut instructions = request.system.clone();
    if !tools.is_empty() {
        let tool_prompt = TOOL_PROMPT.replace("{tools}", &format_python_json(&tools));
        instructions = format!("{tool_prompt}\n\n{instructions}").trim_end().to_owned();
    }
    let is_result = |message: &Message| matches!(message, Message::ToolResult { .. });
    let turns = request.messages.chunk_by(|a, b| is_result(a) && is_result(b)).map(|messages| {
        let texts = messages.iter().map(|message| match message {
            Message::User(text) | Message::Files { text, .. } => text.clone(),
            Message::Assistant(turn) if turn.calls.is_empty() => turn.text.clone(),
            Message::Assistant(turn) => {
                let calls: Json = turn.calls.iter().map(build_call).collect();
                format!("{}{OPENING_TAG}{}{CLOSING_TAG}", turn.text, format_python_json(&calls))
            }
            Message::ToolResult { tool, text, .. } => format!("{tool} returned: {text}"),
        });
        let role = if matches!(messages, [Message::Assistant(_)]) { "assistant" } else { "user" };
        let next = messages.iter().any(is_result).then(|| RESULTS_INSTRUCTION.to_owned());
        build_message(role, &texts.chain(next).collect::<Vec<_>>().join("\n"))
    });
    build_system_message(&instructions).into_iter().chain(turns).collect()
}

fn build_system_message(text: &str) -> Option<Json> {
    (!text.is_empty()).then(|| build_message("system", text))
}

fn build_message(role: &str, text: &str) -> Json {
    json!({"role": role, "content": text})
}

fn build_tool(tool: &OfferedTool) -> Json {
    let function =
        json!({"name": tool.name, "description": tool.description, "parameters": tool.input_schema});
    json!({"type": "function", "function": function})
}

fn build_call(call: &RequestedCall) -> Json {
    let arguments = serde_json::from_str(&call.args).unwrap_or_else(|_| Json::from(call.args.as_str()));
    json!({"name": call.tool, "arguments": arguments})
}

/// Transforms every string in `value`, keys included.
fn map_text(value: Json, transform: &dyn Fn(&str) -> String) -> Json {
    match value {
        Json::String(text) => transform(&text).into(),
        Json::Array(items) => items.into_iter().map(|item| map_text(item, transform)).collect(),
        Json::Object(fields) => {
            fields.into_iter().map(|(key, v)| (transform(&key), map_text(v, transform))).collect()
        }
        other => other,
    }
}

fn to_json(value: &Value, options: Kwargs) -> Result<String, Error> {
    Ok(match options.get::<Option<u8>>("indent")? {
        Some(width) => write_json(value, PrettyFormatter::with_indent(&vec![b' '; width.into()])),
        None => format_python_json(value),
    })
}

/// JSON with the spaces of Python's `json.dumps`, which is what the models saw in training.
fn format_python_json(value: &impl Serialize) -> String {
    struct PythonFormatter;

    impl Formatter for PythonFormatter {
        fn begin_array_value<W: io::Write + ?Sized>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
            out.write_all(if first { b"" } else { b", " })
        }

        fn begin_object_key<W: io::Write + ?Sized>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
            self.begin_array_value(out, first)
        }

        fn begin_object_value<W: io::Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
            out.write_all(b": ")
        }
    }

    write_json(value, PythonFormatter)
}

fn write_json(value: &impl Serialize, formatter: impl Formatter) -> String {
    let mut bytes = Vec::new();
    // The values came from JSON and writing to a vector succeeds, so this cannot fail.
    let _ = value.serialize(&mut Serializer::with_formatter(&mut bytes, formatter));
    String::from_utf8_lossy(&bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use planrail_core::model::{Role, Turn};

    use super::*;

    fn render(template: &str) -> String {
        let call =
            RequestedCall { id: "1".into(), tool: "fare".into(), args: r#"{"to":"Goa","n":2}"#.into() };
        let result = |text: &str| Message::ToolResult {
            call_id: "1".into(),
            tool: "fare".into(),
            text: text.into(),
            is_error: false,
        };
        let request = ModelRequest {
            role: Role::Planner,
            system: "Be brief.".into(),
            messages: vec![
                Message::User("<hi>".into()),
                Message::Assistant(Turn { calls: vec![call], ..Turn::default() }),
                result("7"),
                result("8"),
            ],
            tools: vec![OfferedTool {
                name: "fare".into(),
                description: "<d>".into(),
                input_schema: json!({"<k>": 1}),
            }],
            max_tokens: 1,
            form: None,
        };
        ChatTemplate::new(template)
            .unwrap()
            .render_with(&request, &|text| text.replace('<', "<~"), "<s>", "")
            .unwrap()
    }

    #[test]
    fn template_with_tool_support_gets_quoted_tools() {
        let template = "{{ bos_token }}{{ tools[0].function | tojson }}\n\
            {% for m in messages %}\n\
            {{ m.role.upper() }} {{ m.content }}{% for c in m.tool_calls %}{{ c.function | tojson }}{% endfor %};\n\
            {% endfor %}";
        assert_eq!(
            render(template),
            "<s>{\"name\": \"fare\", \"description\": \"<~d>\", \"parameters\": {\"<~k>\": 1}}\n\
             SYSTEM Be brief.;\nUSER <~hi>;\n\
             ASSISTANT {\"name\": \"fare\", \"arguments\": {\"to\": \"Goa\", \"n\": 2}};\nTOOL 7;\nTOOL 8;\n"
        );
    }

    #[test]
    fn any_other_template_gets_tools_as_text() {
        let prompt =
            render("{% for m in messages %}{{ m.role }}: {{ m.content }};{% endfor %}").replace('~', "");
        assert!(prompt.contains(r#"<tools>[{"type": "function", "function": {"name": "fare", "#), "{prompt}");
        let conversation = "Be brief.;user: <hi>;\
            assistant: <tool_call>[{\"name\": \"fare\", \"arguments\": {\"to\": \"Goa\", \"n\": 2}}]</tool_call>;\
            user: fare returned: 7\nfare returned: 8\n";
        assert!(prompt.ends_with(&format!("{conversation}{RESULTS_INSTRUCTION};")), "{prompt}");
    }
}
