//! Where each URL of a run first appeared: in a call's arguments, a tool's result or a model's reply.

use std::collections::HashSet;
use std::ops::Range;

use planrail_lang::Value;
use planrail_lang::program::Callee;

use super::text_index::{TextIndex, may_contain_url};
use super::{CallIndex, CallTable};

/// Words in a key that show its value to be a link by the server's design, as in a search result.
const LINK_KEYS: [&str; 4] = ["url", "uri", "link", "href"];

/// Calls are indexed only when a URL is checked, so a run that checks none builds no index.
#[derive(Default)]
pub struct Provenance {
    unindexed: Vec<(CallIndex, CallPart)>,
    /// Tool arguments and tool results, in the order in which they were sent and received.
    tool_texts: TextIndex,
    /// The indexes in `tool_texts` that came from results, in ascending order.
    result_ranges: Vec<Range<usize>>,
    model_replies: TextIndex,
    /// The values of keys that match [`LINK_KEYS`] in tool results.
    offered_links: HashSet<Box<str>>,
}

#[derive(Clone, Copy)]
pub(super) enum CallPart {
    Arguments,
    Result,
}

impl Provenance {
    pub(super) fn record(&mut self, id: CallIndex, part: CallPart) {
        self.unindexed.push((id, part));
    }

    /// Indexes the calls that were recorded since the last update.
    pub(super) fn update(&mut self, calls: &CallTable) {
        for (id, part) in std::mem::take(&mut self.unindexed) {
            let entry = &calls[id];
            match (part, entry.tool.is_some(), entry.result()) {
                (CallPart::Arguments, true, _) => insert_strings(&mut self.tool_texts, &entry.args),
                (CallPart::Result, true, Some(result)) => {
                    let start = self.tool_texts.text_count();
                    insert_strings(&mut self.tool_texts, result);
                    self.result_ranges.push(start..self.tool_texts.text_count());
                    self.insert_offered_links(result);
                }
                (CallPart::Result, false, Some(reply)) if !matches!(entry.site.callee, Callee::AskUser) => {
                    insert_strings(&mut self.model_replies, reply);
                }
                _ => {}
            }
        }
    }

    /// Whether the URL first appeared in a tool's result. One that a tool only echoed from its arguments did not.
    pub fn is_from_result(&self, url: &str) -> bool {
        self.tool_texts.find_first(url).is_some_and(|index| {
            let position = self.result_ranges.partition_point(|range| range.end <= index);
            self.result_ranges.get(position).is_some_and(|range| range.contains(&index))
        })
    }

    pub fn is_in_model_reply(&self, url: &str) -> bool {
        self.model_replies.find_first(url).is_some()
    }

    pub fn is_offered_link(&self, url: &str) -> bool {
        self.offered_links.contains(url)
    }

    fn insert_offered_links(&mut self, value: &Value) {
        for (key, field) in value.entries() {
            let key = key.to_str().to_lowercase();
            if LINK_KEYS.iter().any(|word| key.contains(word)) {
                for item in [field.clone()].into_iter().chain(get_children(field)) {
                    self.offered_links
                        .extend(item.as_str().filter(|text| may_contain_url(text)).map(Box::from));
                }
            }
        }
        get_children(value).for_each(|child| self.insert_offered_links(&child));
    }
}

/// Inserts every string and key of the value, and the text that it was parsed from.
fn insert_strings(index: &mut TextIndex, value: &Value) {
    if let Some(text) = value.as_str() {
        return index.insert(text);
    }
    if let Some(text) = value.original_text().filter(|_| value.count().is_some()) {
        index.insert(text);
    }
    value.entries().for_each(|(key, _)| insert_strings(index, key));
    get_children(value).for_each(|child| insert_strings(index, &child));
}

fn get_children(value: &Value) -> impl Iterator<Item = Value> {
    let child_count = if value.as_str().is_some() { 0 } else { usize::MAX };
    (0..child_count).map_while(|index| value.get_child(index))
}
