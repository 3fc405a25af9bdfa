//! Converts the content of a `tools/call` result to a [`ToolReply`].

use std::collections::HashMap;

use planrail_core::tool::ToolReply;
use serde::Deserialize;
use serde_json::Value as Json;
use serde_json::value::RawValue;

/// The number of alphanumeric bytes that must match for a large text to count as a copy of the structured content.
const PREFIX_BYTES: usize = 4096;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CallResult<'a, B> {
    content: Option<Vec<B>>,
    #[serde(borrow)]
    structured_content: Option<&'a RawValue>,
    is_error: Option<bool>,
}

/// Texts stay escaped until they are needed, because a large one is often only a copy of the structured content.
#[derive(Deserialize)]
struct Block<'a> {
    #[serde(borrow)]
    text: Option<&'a RawValue>,
    #[serde(borrow)]
    resource: Option<Box<Block<'a>>>,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
}

/// With `unwraps_result`, structured content that has only a `result` field becomes that field's value.
pub fn convert_result(raw: &RawValue, unwraps_result: bool) -> serde_json::Result<ToolReply> {
    let result: CallResult<Block> = serde_json::from_str(raw.get())?;
    let blocks = result.content.unwrap_or_default();
    let texts: Vec<_> = blocks.iter().filter_map(|block| block.text).collect();
    let resources: Vec<_> = blocks
        .iter()
        .enumerate()
        .filter_map(|(index, block)| Some((index, block.resource.as_ref()?.text?)))
        .collect();
    if result.is_error == Some(true) {
        let message = unescape_all(&texts)?.join("\n");
        return Ok(ToolReply::Error(match result.structured_content {
            _ if !message.is_empty() => message,
            Some(structured) => structured.get().into(),
            None => "the tool failed and gave no reason".into(),
        }));
    }
    if let Some(structured) = result.structured_content {
        let texts = if let [(_, text)] = *resources { vec![text] } else { texts };
        let reply = convert_structured(structured, &texts, unwraps_result)?;
        let is_missing =
            |block: &Block| block.data.is_some_and(|data| !structured.get().contains(data.get()));
        return if blocks.iter().any(is_missing) { add_images(reply, raw) } else { Ok(reply) };
    }
    if texts.len() == blocks.len() {
        let mut texts = unescape_all(&texts)?;
        return Ok(if texts.len() > 1 {
            ToolReply::Blocks(texts)
        } else {
            ToolReply::Text(texts.pop().unwrap_or_default())
        });
    }
    let raw_blocks = serde_json::from_str::<CallResult<&RawValue>>(raw.get())?.content.unwrap_or_default();
    let json =
        if let [block] = *raw_blocks { block.get().into() } else { serde_json::to_string(&raw_blocks)? };
    Ok(match *resources {
        [(index, _)] => {
            let index = (blocks.len() > 1).then(|| index.to_string());
            ToolReply::JsonWithTextPath {
                json,
                path: index.into_iter().chain(["resource".into(), "text".into()]).collect(),
            }
        }
        [] if texts.is_empty() => ToolReply::Json(json),
        _ => {
            let all_texts =
                blocks.iter().filter_map(|block| block.text.or_else(|| block.resource.as_ref()?.text));
            ToolReply::JsonWithText { json, text: unescape_all(&all_texts.collect::<Vec<_>>())?.join("\n") }
        }
    })
}

fn convert_structured(
    structured: &RawValue,
    texts: &[&RawValue],
    unwraps_result: bool,
) -> serde_json::Result<ToolReply> {
    let fields: HashMap<String, &RawValue> = serde_json::from_str(structured.get()).unwrap_or_default();
    let single_field = fields.values().next().filter(|_| fields.len() == 1).map(|field| field.get());
    // An SDK that wraps a function's value in `result` derives the text from that value.
    let wrapped = single_field.filter(|_| unwraps_result && fields.contains_key("result"));
    let json = wrapped.unwrap_or(structured.get());
    if json.starts_with('"') {
        return Ok(ToolReply::Text(serde_json::from_str(json)?));
    }
    if wrapped.is_some() || !json.starts_with(['{', '[']) {
        return Ok(ToolReply::Json(json.into()));
    }
    if let [text] = texts
        && let Some(name) =
            fields.iter().filter(|(_, field)| field.get() == text.get()).map(|(name, _)| name).min()
    {
        return Ok(ToolReply::JsonWithTextPath { json: json.into(), path: vec![name.clone()] });
    }
    // The specification asks a server to repeat the structured content as text.
    let texts: Vec<_> =
        texts.iter().copied().filter(|text| !has_same_long_prefix(text.get(), json)).collect();
    let mut texts = unescape_all(&texts)?;
    texts.retain(|text| {
        !text.trim().is_empty()
            && ![json].into_iter().chain(single_field).any(|json| is_same_json(text, json))
    });
    Ok(if texts.is_empty() {
        ToolReply::Json(json.into())
    } else {
        ToolReply::JsonWithText { json: json.into(), text: texts.join("\n") }
    })
}

/// Adds the image blocks of the result `raw` to the object in `reply` as `content`, unless it has that field.
fn add_images(mut reply: ToolReply, raw: &RawValue) -> serde_json::Result<ToolReply> {
    let mut images = serde_json::from_str::<CallResult<Json>>(raw.get())?.content.unwrap_or_default();
    images.retain(|block| block.get("type").is_some_and(|kind| kind == "image"));
    if let ToolReply::Json(json)
    | ToolReply::JsonWithText { json, .. }
    | ToolReply::JsonWithTextPath { json, .. } = &mut reply
        && let Ok(fields) = serde_json::from_str::<HashMap<String, &RawValue>>(json)
        && let Some(open_object) = json.trim_end().strip_suffix('}')
        && !(images.is_empty() || fields.contains_key("content"))
    {
        let separator = if fields.is_empty() { "" } else { "," };
        *json = format!(r#"{open_object}{separator}"content":{}}}"#, Json::from(images));
    }
    Ok(reply)
}

fn unescape_all(texts: &[&RawValue]) -> serde_json::Result<Vec<String>> {
    texts.iter().map(|text| serde_json::from_str(text.get())).collect()
}

/// Recognizes a large copy of `json` in the escaped `text` without reading all of either. Only letters and digits are
/// compared, and not `n`, which also occurs in the escape `\n`.
fn has_same_long_prefix(text: &str, json: &str) -> bool {
    let get_prefix = |text: &str| -> Vec<u8> {
        text.bytes().filter(|byte| byte.is_ascii_alphanumeric() && *byte != b'n').take(PREFIX_BYTES).collect()
    };
    let prefix = get_prefix(json);
    text.starts_with("\"{") && prefix.len() == PREFIX_BYTES && prefix == get_prefix(text)
}

/// Parses only if the two differ in more than whitespace, as they do in escapes or in the order of keys.
fn is_same_json(text: &str, json: &str) -> bool {
    let is_significant = |byte: &u8| !byte.is_ascii_whitespace();
    let parse = |json| serde_json::from_str::<Json>(json).ok();
    text.bytes().filter(is_significant).eq(json.bytes().filter(is_significant))
        || parse(text).is_some_and(|value| Some(value) == parse(json))
}
