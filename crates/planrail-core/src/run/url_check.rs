//! Decides when a URL in a call's untrusted arguments needs approval.
//!
//! A read contacts the URL, and a link in a message is opened by its reader or by a preview. A constructed URL can
//! leak data, and untrusted text controls which URL a model selects from it.

use planrail_lang::program::Callee;
use planrail_lang::{CallId, Data, Tool, Value};

use super::Run;
use super::state::{CallEntry, Provenance, may_contain_url};
use crate::policy::create_untrusted_label;
use crate::policy::url::{self, LiteralUrls, Url};
use crate::text;

/// Checks the URLs of one argument.
struct ArgumentCheck<'a> {
    provenance: &'a Provenance,
    trusted_literals: &'a [&'a LiteralUrls],
    /// A model contributed to the argument after it saw untrusted data.
    is_model_written: bool,
    /// A model wrote the call itself.
    is_model_call: bool,
    allows_selection: bool,
    /// The last URL that was found in a result, and the last that was also not selected by a model. One word can hold many
    /// links, each running to the word's end, and those inside a checked one are not compared again.
    last_found: &'a str,
    last_accepted: &'a str,
}

impl Run {
    /// Why a URL in the call's untrusted arguments needs approval, if one does.
    pub(super) fn check_urls(&self, entry: &CallEntry, tool: &Tool, is_read: bool) -> Option<String> {
        if tool.spec.open_world == Some(false) || !may_contain_url(&entry.args_json) {
            return None;
        }
        entry.args.entries().find_map(|(name, value)| {
            let (name, label) = (name.to_str(), value.get_deep_label());
            if self.policy.is_trusted(&label) {
                return None;
            }
            let json = serde_json::from_str(&text::format_json(value)).unwrap_or_default();
            let find_urls = |text| {
                if is_read {
                    url::find_in_argument(text, &name)
                } else {
                    url::find_in_prose(text).filter(Url::is_link).collect()
                }
            };
            let mut urls = url::list_strings(&json).into_iter().flat_map(find_urls).peekable();
            urls.peek()?;

            let (provenance, trusted_literals) = (self.calls.lock_provenance(), self.list_trusted_literals());
            let is_model_call =
                entry.parent.is_some() || !self.policy.is_trusted(&self.revisions.current.author);
            let mut check = ArgumentCheck {
                provenance: &provenance,
                trusted_literals: &trusted_literals,
                // Only a model's label has no server.
                is_model_written: is_model_call || label.sources().iter().any(|it| it.server.is_empty()),
                is_model_call,
                allows_selection: is_read && self.policy.is_allowed(tool),
                last_found: "",
                last_accepted: "",
            };
            let (reason, url) =
                urls.find_map(|candidate| Some((check.find_reason(&candidate)?, candidate.text)))?;
            Some(format!("`{name}` holds an address {reason}: {}", text::format_preview(url, 200)))
        })
    }

    /// Labels a call's result as a model's, if a model wrote it after it saw untrusted data. A URL that is made from
    /// such a value is recognized by that label.
    pub(super) fn label_model_reply(&self, call: CallId, result: Value) -> Value {
        let call = self.revisions.current.evaluator.call(call);
        let is_model_text = match &call.site.callee {
            // A choice among the plan's own values carries none of the model's text.
            Callee::Ask { returns } => !matches!(result.data, Data::Bool(_)) && returns.get("enum").is_none(),
            // In a record, the model only chooses a key.
            _ => false,
        };
        if is_model_text && !self.policy.is_trusted(&call.args.get_deep_label()) {
            result.with_label(&create_untrusted_label("a model's reply"))
        } else {
            result
        }
    }

    /// The URLs in the goal and in the literals of each plan, where the author is currently trusted.
    fn list_trusted_literals(&self) -> Vec<&LiteralUrls> {
        let context = &self.context;
        let goal = context
            .request
            .untrusted_author
            .is_none()
            .then(|| context.goal_urls.get_or_init(|| url::collect_literals([context.goal()])));
        let plans =
            self.revisions.iter().filter(|plan| self.policy.is_trusted(&plan.author)).filter_map(|plan| {
                let strings = plan.checked.as_ref()?.strings.iter().map(|text| &**text);
                Some(plan.literal_urls.get_or_init(|| url::collect_literals(strings)))
            });
        goal.into_iter().chain(plans).collect()
    }
}

impl<'a> ArgumentCheck<'a> {
    fn find_reason(&mut self, candidate: &Url<'a>) -> Option<&'static str> {
        let url = candidate.text;
        let mut literal_paths =
            self.trusted_literals.iter().filter_map(|hosts| hosts.get(&candidate.authority)).peekable();
        let is_named_host = literal_paths.peek().is_some();
        if is_named_host && !self.is_model_written || is_subslice(url, self.last_accepted) {
            return None;
        }
        if !is_subslice(url, self.last_found) {
            if is_named_host
                && let Some(path) = candidate.get_path()
                && (path.is_empty() || literal_paths.any(|paths| paths.contains(path)))
            {
                return None;
            }
            if !self.provenance.is_from_result(url) {
                return Some(if is_named_host {
                    "that a model wrote after it saw untrusted data"
                } else {
                    "that was built from untrusted data"
                });
            }
            self.last_found = url;
        }
        if is_named_host || self.allows_selection || !candidate.is_link() {
            return None;
        }
        let is_from_model = self.is_model_call || self.provenance.is_in_model_reply(url);
        if is_from_model && !self.provenance.is_offered_link(url) {
            return Some("that a model picked out of untrusted text");
        }
        self.last_accepted = url;
        None
    }
}

/// Whether `part` is a slice of `whole` itself, and not merely equal to one.
fn is_subslice(part: &str, whole: &str) -> bool {
    let (part, whole) = (part.as_bytes().as_ptr_range(), whole.as_bytes().as_ptr_range());
    whole.start <= part.start && part.end <= whole.end
}
