//! Converts attachments to plan values, and finds the images and PDFs in the values that a model reads.

use std::collections::HashMap;
use std::sync::Arc;

use planrail_lang::{Data, Value};

use crate::policy::create_untrusted_label;
use crate::protocol::Attachment;
use crate::protocol::attachment::{detect_media_type, is_base64, split_data_url};
use crate::text;

/// The variable that holds the attachments of the latest goal that had any.
pub const ATTACHMENTS: &str = "attachments";
/// In a follow-up with attachments, the variable that holds the previous value of `attachments`.
pub const EARLIER_ATTACHMENTS: &str = "earlier_attachments";
const ORIGIN: &str = "an attachment";

/// Sets `attachments` in the `variables` that a run's first plan starts with.
pub fn bind_attachments(variables: &mut Vec<(String, Value)>, attachments: &[Attachment]) {
    if attachments.is_empty() {
        return;
    }
    variables.retain(|(name, _)| name != EARLIER_ATTACHMENTS);
    for (name, _) in variables.iter_mut().filter(|(name, _)| name == ATTACHMENTS) {
        EARLIER_ATTACHMENTS.clone_into(name);
    }
    let list = Value::list(attachments.iter().map(convert_attachment));
    variables.push((ATTACHMENTS.to_owned(), list.with_label(&create_untrusted_label(ORIGIN))));
}

/// Returns the variables that hold attachments. An earlier plan may have used their names for other values.
pub fn list_attachment_variables(variables: &[(String, Value)]) -> impl Iterator<Item = &(String, Value)> {
    variables.iter().filter(|(name, value)| {
        [ATTACHMENTS, EARLIER_ATTACHMENTS].contains(&name.as_str())
            && value.get_deep_label().sources().iter().any(|source| &*source.tool == ORIGIN)
    })
}

/// Builds a record like an MCP content block, so that a plan handles attachments and tool results alike.
fn convert_attachment(attachment: &Attachment) -> Value {
    let Attachment { name, mime_type, data } = attachment;
    let build_record = |kind: &str, detected_type: Option<&str>, default_type, content: (&str, Value)| {
        let mime_type = detected_type.unwrap_or(if mime_type.is_empty() { default_type } else { mime_type });
        Value::record([
            ("type", kind.into()),
            ("name", name.as_str().into()),
            ("mimeType", mime_type.into()),
            content,
        ])
    };
    match detect_media_type(data, mime_type) {
        None if let Some(text) = attachment.decode_text() => {
            build_record("text", None, "text/plain", ("text", text.as_str().into()))
                .with_text_content_at(&["text".to_owned()])
        }
        detected_type => {
            let is_image = detected_type.is_some_and(|mime_type| mime_type.starts_with("image/"));
            let kind = if is_image { "image" } else { "file" };
            build_record(kind, detected_type, "application/octet-stream", ("data", (**data).into()))
        }
    }
}

/// Renders values for a prompt, and collects their images and PDFs. The text refers to each by a generated name.
#[derive(Default)]
pub struct MediaCollector {
    files: Vec<Attachment>,
    /// The index in `files`, by data.
    indexes: HashMap<Arc<str>, usize>,
    /// The number of files that [`take_files`](Self::take_files) has returned.
    taken_count: usize,
}

impl MediaCollector {
    /// As [`text::format_for_prompt`], and collects the blobs at any depth of `value`. A string counts as a file only
    /// if it is the whole value, so that the icons in a page or in a list of records are not sent.
    pub fn format_value(&mut self, value: &Value) -> String {
        if let Some(file) = value.as_str().and_then(|data| parse_file(data, "")) {
            return format!("[{}, attached]", self.add_file(file));
        }
        match self.replace_blobs(value) {
            Some(replaced) => text::format_for_prompt(&replaced.with_label(&value.get_deep_label())),
            None => text::format_for_prompt(value),
        }
    }

    /// Returns the files since the last call. Later files continue the numbering.
    pub fn take_files(&mut self) -> Vec<Attachment> {
        self.taken_count += self.files.len();
        self.indexes.clear();
        std::mem::take(&mut self.files)
    }

    /// Returns the file's name in the prompt.
    fn add_file(&mut self, mut file: Attachment) -> String {
        let index = *self.indexes.entry(file.data.clone()).or_insert(self.files.len());
        let name =
            format!("{} {}", if file.is_pdf() { "PDF" } else { "image" }, self.taken_count + index + 1);
        if index == self.files.len() {
            file.name.clone_from(&name);
            self.files.push(file);
        }
        name
    }

    /// Returns a copy of `value` in which a name replaces each blob's data, or `None` if it has no such blob.
    fn replace_blobs(&mut self, value: &Value) -> Option<Value> {
        if !matches!(
            value.data,
            Data::List(_) | Data::Tuple(_) | Data::Dict(_) | Data::Iter(..) | Data::View(..)
        ) {
            return None;
        }
        let replaced = if let Some((data_field, file)) = parse_blob(value) {
            let other_fields = value.entries().filter(|(key, _)| key.as_str() != Some(data_field));
            let reference = ("attached_as".into(), self.add_file(file).as_str().into());
            Value::dict(other_fields.map(|(key, field)| (key.clone(), field.clone())).chain([reference]))
                .ok()?
        } else {
            let mut has_blob = false;
            let replaced = value.map_children(|child| {
                Ok(self.replace_blobs(child).inspect(|_| has_blob = true).unwrap_or_else(|| child.clone()))
            });
            replaced.ok().filter(|_| has_blob)?
        };
        Some(match value.text_content().or(value.notice()) {
            Some(prose) => replaced.with_text_content(prose),
            None => replaced,
        })
    }
}

/// Parses an image block, a binary resource or an attachment, and returns the name of its data field too.
fn parse_blob(record: &Value) -> Option<(&'static str, Attachment)> {
    let get_string = |name| record.get_field(name).and_then(Value::as_str);
    let data_field = match get_string("type") {
        Some("image" | "file") => "data",
        _ => get_string("uri").and(Some("blob"))?,
    };
    Some((data_field, parse_file(get_string(data_field)?, get_string("mimeType").unwrap_or_default())?))
}

/// Parses base64 text or a `data:` URL. A server may wrap its base64 in lines, or omit the padding.
fn parse_file(text: &str, declared_type: &str) -> Option<Attachment> {
    let (declared_type, data) = split_data_url(text).unwrap_or((declared_type, text));
    let mime_type = detect_media_type(data, declared_type)?;
    let mut data: String = data.split(['\r', '\n']).collect();
    data.extend(std::iter::repeat_n('=', data.len().next_multiple_of(4) - data.len()));
    is_base64(&data).then(|| Attachment {
        name: String::new(),
        mime_type: mime_type.into(),
        data: data.into(),
    })
}
