//! Fetches a server's tool list, and keeps a subscription to its changes open.

use std::collections::HashSet;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value as Json, json};
use tokio::time::{Instant, sleep};

use super::error::RequestError;
use super::parameter_headers::has_valid_annotations;
use super::session::{Params, Session};
use super::tool::Tool;
use super::{MAX_MESSAGE_BYTES, MAX_RECONNECT_DELAY};

/// The lower bound of `ttlMs`. The SDKs send 0 by default, which would cost a list request for each call.
pub const MIN_TTL: Duration = Duration::from_secs(1);
const INITIAL_RECONNECT_DELAY: Duration = Duration::from_millis(250);

pub struct ToolList {
    pub tools: Vec<Tool>,
    /// How long the list is fresh. `None` for a legacy server that states no `ttlMs`.
    pub ttl: Option<Duration>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<'a> {
    #[serde(borrow)]
    tools: Vec<&'a RawValue>,
    next_cursor: Option<String>,
    #[serde(default)]
    ttl_ms: Json,
}

/// Fetches every page, and omits the tools that this client cannot call.
pub async fn fetch_tool_list(session: &Session, server: &str, is_http: bool) -> Result<ToolList, String> {
    session.channel.tools_changed.store(false, Ordering::Relaxed);
    session.channel.notifications_interrupted.store(false, Ordering::Relaxed);
    let mut list = ToolList { tools: Vec::new(), ttl: None };
    let (mut names, mut cursors) = (HashSet::new(), HashSet::new());
    let (mut cursor, mut byte_count) = (None::<String>, 0);
    loop {
        // An empty cursor is valid, but some servers send one after the last page. They respond to it with an error
        // or with the first page.
        let is_cursor_empty = cursor.as_deref() == Some("");
        let params = Params::from_fields(cursor.map(|cursor| ("cursor", json!(cursor))));
        let text = match session.request_metadata("tools/list", params).await {
            Ok(text) => text,
            Err(RequestError::Rejected(_)) if is_cursor_empty || !session.has_capability("/tools") => {
                return Ok(list);
            }
            Err(RequestError::Rejected(reason)) => {
                return Err(format!("it refused to list its tools: {reason}"));
            }
            Err(error) => return Err(error.to_string()),
        };
        byte_count += text.get().len();
        if byte_count > MAX_MESSAGE_BYTES {
            return Err(super::error::ReadError::TooLarge.to_string());
        }
        let page: Page = serde_json::from_str(text.get())
            .map_err(|error| format!("its tool list is malformed: {error}"))?;
        let ttl_ms = page.ttl_ms.as_f64().or(session.is_stateless().then_some(0.0));
        let ttl = ttl_ms.map(|ms| Duration::from_millis(ms as u64).max(MIN_TTL));
        list.ttl = list.ttl.into_iter().chain(ttl).min();

        let previous_name_count = names.len();
        for definition in page.tools.iter().filter_map(|tool| serde_json::from_str::<Json>(tool.get()).ok()) {
            if let Some(mut tool) = Tool::parse(server, &definition)
                && names.insert(tool.spec.name.clone())
                && !requires_task(session, &definition)
                && (!(is_http && session.is_stateless()) || has_valid_annotations(&tool.spec.input_schema))
            {
                tool.spec.server_instructions.clone_from(&session.instructions);
                list.tools.push(tool);
            }
        }
        cursor = match page.next_cursor {
            None => return Ok(list),
            Some(_) if is_cursor_empty && names.len() == previous_name_count => return Ok(list),
            Some(next) if next.is_empty() || cursors.insert(next.clone()) => Some(next),
            Some(_) => return Err("its tool list never ends: a page's cursor repeats".into()),
        };
    }
}

/// `taskSupport` applies only if the server declares the capability.
fn requires_task(session: &Session, definition: &Json) -> bool {
    session.has_capability("/tasks/requests/tools/call")
        && definition.pointer("/execution/taskSupport").is_some_and(|support| support == "required")
}

/// Keeps a `subscriptions/listen` request open until the connection closes, or the server rejects it.
pub async fn subscribe_to_changes(session: Session) {
    let mut delay = INITIAL_RECONNECT_DELAY;
    loop {
        let started_at = Instant::now();
        let params = Params::from_fields([("notifications", json!({"toolsListChanged": true}))]);
        let response = session.request("subscriptions/listen", params).await;
        if matches!(response, Err(RequestError::Rejected(_))) || session.channel.get_close_reason().is_some()
        {
            return;
        }
        if started_at.elapsed() > MAX_RECONNECT_DELAY {
            delay = INITIAL_RECONNECT_DELAY;
        }
        session.channel.record_notification_gap();
        sleep(delay).await;
        session.channel.record_notification_gap();
        delay = (delay * 2).min(MAX_RECONNECT_DELAY);
    }
}
