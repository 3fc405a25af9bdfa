//! Formats the request and reply of each model call, for `planrail show --transcript`.

use planrail::ModelCallReport;
use planrail::model::{Form, Message, ModelRequest, Turn};

use crate::cli::output::{bold, cyan, dim, red};
use crate::cli::text;

pub fn render_transcript(calls: &[ModelCallReport]) -> Vec<String> {
    if calls.is_empty() {
        return vec!["The run made no model call.".to_owned()];
    }
    let mut lines = Vec::new();
    for (call, number) in calls.iter().zip(1..) {
        lines.extend((number > 1).then(String::new));
        let (role, tokens) = (format!("{:?}", call.role).to_lowercase(), call.tokens);
        let details = format!("· {role} · {} tokens in, {} out", tokens.input, tokens.output);
        lines.push(format!("{} {}", bold(format!("Model call {number}")), dim(details)));
        match &call.request {
            Some(request) => render_request(request, &mut lines),
            None => lines.push(dim("The version that made this call did not store its request.")),
        }
        for (attempt, number) in call.failed_attempts.iter().zip(1..) {
            let title = red(format!("attempt {number} failed: {}", text::escape_line(&attempt.error)));
            render_section(title, &attempt.text, &mut lines);
        }
        match (&call.reply, &call.error) {
            (Some(reply), _) if reply.cut => {
                render_turn("reply, truncated at `max_tokens`", &reply.turn, &mut lines)
            }
            (Some(reply), _) => render_turn("reply", &reply.turn, &mut lines),
            (None, Some(error)) => render_section(red("error"), error, &mut lines),
            (None, None) => render_section(dim("no complete reply"), &call.partial_reply, &mut lines),
        }
    }
    lines
}

fn render_request(request: &ModelRequest, lines: &mut Vec<String>) {
    lines.push(dim(format!("max_tokens {}", request.max_tokens)));
    render_section(cyan("system"), &request.system, lines);
    for tool in &request.tools {
        let definition = format!("{}\n{}", tool.description, tool.input_schema);
        render_section(cyan(format!("tool {}", text::escape_line(&tool.name))), &definition, lines);
    }
    match &request.form {
        Some(Form::Grammar(grammar)) => render_section(cyan("grammar"), grammar, lines),
        Some(Form::Json(schema)) => render_section(cyan("reply schema"), &schema.to_string(), lines),
        None => {}
    }
    for message in &request.messages {
        match message {
            Message::User(content) => render_section(cyan("user"), content, lines),
            Message::Files { text: content, files } => {
                let files = files.iter().map(|file| {
                    format!("[{}: {}, {} bytes]\n", file.name, file.mime_type, file.get_byte_count())
                });
                render_section(cyan("user"), &(files.collect::<String>() + content), lines);
            }
            Message::Assistant(turn) => render_turn("assistant", turn, lines),
            Message::ToolResult { tool, text: content, .. } => {
                render_section(cyan(format!("result of {}", text::escape_line(tool))), content, lines);
            }
        }
    }
}

fn render_turn(title: &str, turn: &Turn, lines: &mut Vec<String>) {
    render_section(cyan(title), &turn.text, lines);
    for call in &turn.calls {
        render_section(cyan(format!("call to {}", text::escape_line(&call.tool))), &call.args, lines);
    }
}

/// `content` is indented, so that none of its lines can imitate a title.
fn render_section(title: String, content: &str, lines: &mut Vec<String>) {
    lines.push(title);
    lines.extend(text::escape_invisible(content).lines().map(|line| format!("  {line}")));
}
