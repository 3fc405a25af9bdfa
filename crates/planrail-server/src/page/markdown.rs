//! Parses an answer's Markdown into tokens, from which the page builds elements. No token holds markup.

use pulldown_cmark::{CowStr, Event, HeadingLevel, Options, Parser, Tag};
use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use url::Url;

use self::MarkdownToken::{Close, Link, Open, OpenOrderedList, Text};

/// Deeper elements are replaced by their content, since a browser cannot lay out thousands of levels.
const MAX_DEPTH: usize = 32;
/// A longer text is not parsed, which bounds the number of tokens.
const MAX_PARSED_BYTES: usize = 256 << 10;

/// The part of an answer that has streamed so far.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MarkdownRequest {
    pub text: String,
}

/// One step of building a document's elements, in document order.
#[derive(Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MarkdownToken {
    /// Starts an element.
    Open(MarkdownElement),
    /// Starts an ordered list at this number.
    OpenOrderedList(u64),
    /// Literal text. Raw HTML is text too.
    Text(String),
    /// An `http`, `https` or `mailto` URL, which is both a link's text and its destination.
    Link(String),
    /// Ends the innermost element.
    Close,
}

/// An HTML element that an answer may contain.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MarkdownElement {
    Blockquote,
    Code,
    Del,
    Em,
    H3,
    H4,
    Hr,
    Li,
    P,
    Pre,
    Strong,
    Table,
    Td,
    Thead,
    Tr,
    Ul,
}

/// What the end of a tag adds to the tokens.
enum TagEnding<'a> {
    Close,
    Url(CowStr<'a>),
    Nothing,
}

/// Parses CommonMark with tables and strikethrough. A link or an image becomes its text, followed by its URL.
///
/// JSON, which is the answer of a plan that returns data, becomes a code block. So does a very long text.
pub fn parse_markdown(text: &str) -> Vec<MarkdownToken> {
    let is_json = || text.starts_with(['[', '{']) && serde_json::from_str::<IgnoredAny>(text).is_ok();
    if text.len() > MAX_PARSED_BYTES || is_json() {
        return vec![Open(MarkdownElement::Pre), Text(text.to_owned()), Close];
    }
    let (mut tokens, mut endings) = (Vec::new(), Vec::new());
    for event in Parser::new_ext(text, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH) {
        match event {
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                endings.push(TagEnding::Url(dest_url));
            }
            Event::Start(_) if endings.len() >= MAX_DEPTH => endings.push(TagEnding::Nothing),
            Event::Start(tag) => {
                tokens.push(convert_tag(&tag));
                endings.push(TagEnding::Close);
            }
            Event::End(_) => match endings.pop() {
                Some(TagEnding::Close) => tokens.push(Close),
                Some(TagEnding::Url(url)) => push_url(&mut tokens, &url),
                _ => {}
            },
            Event::Code(code) => {
                tokens.extend([Open(MarkdownElement::Code), Text(code.into_string()), Close])
            }
            Event::Rule => tokens.extend([Open(MarkdownElement::Hr), Close]),
            Event::SoftBreak | Event::HardBreak => tokens.push(Text("\n".into())),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                tokens.push(Text(text.into_string()));
            }
            // The other events require options that are off.
            _ => {}
        }
    }
    tokens
}

fn convert_tag(tag: &Tag) -> MarkdownToken {
    Open(match tag {
        Tag::List(Some(start)) => return OpenOrderedList(*start),
        Tag::List(None) => MarkdownElement::Ul,
        Tag::Item => MarkdownElement::Li,
        // The page's own headings are `h1` and `h2`.
        Tag::Heading { level: HeadingLevel::H1 | HeadingLevel::H2, .. } => MarkdownElement::H3,
        Tag::Heading { .. } => MarkdownElement::H4,
        Tag::BlockQuote(_) => MarkdownElement::Blockquote,
        Tag::CodeBlock(_) => MarkdownElement::Pre,
        Tag::Table(_) => MarkdownElement::Table,
        Tag::TableHead => MarkdownElement::Thead,
        Tag::TableRow => MarkdownElement::Tr,
        Tag::TableCell => MarkdownElement::Td,
        Tag::Emphasis => MarkdownElement::Em,
        Tag::Strong => MarkdownElement::Strong,
        Tag::Strikethrough => MarkdownElement::Del,
        _ => MarkdownElement::P,
    })
}

/// Appends `destination` in parentheses, or in place of a link text that equals it.
fn push_url(tokens: &mut Vec<MarkdownToken>, destination: &str) {
    let token = match Url::parse(destination) {
        Ok(url) if matches!(url.scheme(), "http" | "https" | "mailto") => Link(url.into()),
        _ => Text(destination.to_owned()),
    };
    match tokens.last_mut() {
        Some(last) if matches!(&*last, Text(text) if text == destination) => *last = token,
        _ => tokens.extend([Text(" (".into()), token, Text(")".into())]),
    }
}
