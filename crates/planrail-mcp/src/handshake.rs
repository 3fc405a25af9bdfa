//! Negotiates the protocol revision of a new connection.
//!
//! Up to revision 2025-11-25 a connection opens with `initialize`. From 2026-07-28 there is no such step, and each
//! request carries the revision. `initialize` puts a server that supports both into the older revision, in which it
//! may omit its output schemas, so `server/discover` is sent first, as a probe. A legacy server may answer the probe
//! with an error, ignore it, exit, or stop answering altogether, as version 1.6 of the Python SDK does.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::maybe_done;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use tokio::time::{sleep, timeout};

use super::channel::Channel;
use super::error::RequestError;
use super::session::{Params, STATELESS_REVISION, Session, get_client_info};

const LEGACY_REVISIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];

/// The time from when a process reads the probe until `initialize` is sent as well. The probe stays open.
const STDIO_PROBE_TIMEOUT: Duration = Duration::from_millis(250);
const HTTP_PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// The probe timeout for a server that was stateless at its last start.
const CACHED_PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// A process that has read the probe and answers neither request within this time is restarted.
const UNRESPONSIVE_TIMEOUT: Duration = Duration::from_secs(2);
/// A server that handles both requests concurrently may answer `initialize` first, by up to this time.
const REORDER_TIMEOUT: Duration = Duration::from_millis(100);

/// A group of protocol revisions, as the specification divides them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Era {
    Legacy,
    Stateless,
}

pub enum Negotiated<T> {
    Ready(T),
    /// The connection is unusable. A new one should expect this era.
    Reconnect(Era),
}

/// With `expected_era` as `Legacy` the result is never `Reconnect`, and with `Stateless` it can only be
/// `Reconnect(Legacy)`, so a start reconnects at most twice.
pub async fn negotiate_revision(
    channel: Arc<Channel>,
    expected_era: Option<Era>,
    is_stdio: bool,
) -> Result<Negotiated<Session>, RequestError> {
    let probe_timeout = match expected_era {
        Some(Era::Legacy) => return initialize_first(channel).await.map(Negotiated::Ready),
        Some(Era::Stateless) => CACHED_PROBE_TIMEOUT,
        None if is_stdio => STDIO_PROBE_TIMEOUT,
        None => HTTP_PROBE_TIMEOUT,
    };
    let mut probe = pin!(maybe_done(request_discovery(&channel)));
    let probe_deadline = async {
        if is_stdio {
            channel.input_read.cancelled().await;
        }
        sleep(probe_timeout).await;
    };
    let is_probe_answered = tokio::select! {
        biased;
        () = &mut probe => true,
        () = probe_deadline => false,
    };
    match probe.as_mut().output_mut() {
        Some(Ok(discovery)) if supports_stateless(discovery) => {
            return Ok(Negotiated::Ready(Session::start(channel.clone(), STATELESS_REVISION, discovery)));
        }
        // A connection or login failure would only repeat.
        Some(Err(RequestError::NotSent(reason))) if !is_stdio => {
            return Err(RequestError::NotSent(reason.clone()));
        }
        _ => {}
    }

    let mut initialization = pin!(maybe_done(request_initialization(&channel)));
    if !is_probe_answered {
        tokio::select! {
            () = &mut probe => {}
            () = &mut initialization => {}
            () = sleep(UNRESPONSIVE_TIMEOUT), if is_stdio => return Ok(Negotiated::Reconnect(Era::Legacy)),
        }
    }
    if matches!(probe.as_mut().output_mut(), Some(Ok(discovery)) if supports_stateless(discovery)) {
        let _ = timeout(UNRESPONSIVE_TIMEOUT, &mut initialization).await;
    } else {
        (&mut initialization).await;
        let is_rejected =
            matches!(initialization.as_mut().output_mut(), Some(Err(RequestError::Rejected(_))));
        let _ = timeout(if is_rejected { UNRESPONSIVE_TIMEOUT } else { REORDER_TIMEOUT }, &mut probe).await;
    }

    let session = match (probe.take_output(), initialization.take_output()) {
        (Some(Ok(discovery)), initialized) if supports_stateless(&discovery) => {
            // The server accepted both requests, so `initialize` may have selected the legacy era.
            if matches!(initialized, Some(Ok(_))) && expected_era.is_none() {
                return Ok(Negotiated::Reconnect(Era::Stateless));
            }
            Session::start(channel.clone(), STATELESS_REVISION, &discovery)
        }
        (_, Some(Ok(result))) => finish_initialization(channel.clone(), &result)?,
        (Some(Ok(discovery)), Some(Err(RequestError::Rejected(reason)))) => {
            return Err(describe_rejection(&discovery, reason));
        }
        (_, Some(Err(error))) if !is_stdio => return Err(error),
        // The process has exited, or the probe has left it in a state in which it rejects `initialize`.
        _ => return Ok(Negotiated::Reconnect(Era::Legacy)),
    };
    Ok(Negotiated::Ready(session))
}

/// Probes only if the server rejects `initialize`.
async fn initialize_first(channel: Arc<Channel>) -> Result<Session, RequestError> {
    match request_initialization(&channel).await {
        Ok(result) => finish_initialization(channel, &result),
        Err(RequestError::Rejected(reason)) => match request_discovery(&channel).await {
            Ok(discovery) if supports_stateless(&discovery) => {
                Ok(Session::start(channel, STATELESS_REVISION, &discovery))
            }
            Ok(discovery) => Err(describe_rejection(&discovery, reason)),
            Err(_) => Err(RequestError::Rejected(reason)),
        },
        Err(error) => Err(error),
    }
}

async fn request_discovery(channel: &Arc<Channel>) -> Result<Json, RequestError> {
    let mut params = Params::default();
    params.headers.push(("MCP-Protocol-Version".into(), STATELESS_REVISION.into()));
    let result =
        Session::new(channel.clone(), Era::Stateless).request_metadata("server/discover", params).await?;
    Ok(serde_json::from_str(result.get()).unwrap_or_default())
}

async fn request_initialization(channel: &Arc<Channel>) -> Result<Json, RequestError> {
    let [newest, ..] = LEGACY_REVISIONS;
    let params = Params::from_fields([
        ("protocolVersion", json!(newest)),
        // The empty object declares forms in every legacy revision, and some older SDKs reject `form` in it.
        ("capabilities", json!({"elicitation": {}})),
        ("clientInfo", get_client_info()),
    ]);
    let result = Session::new(channel.clone(), Era::Legacy).request_metadata("initialize", params).await?;
    Ok(serde_json::from_str(result.get()).unwrap_or_default())
}

fn finish_initialization(channel: Arc<Channel>, result: &Json) -> Result<Session, RequestError> {
    let revision = result.get("protocolVersion").and_then(Json::as_str).unwrap_or_default();
    if revision != STATELESS_REVISION && !LEGACY_REVISIONS.contains(&revision) {
        return Err(describe_unknown_revision(&json!(revision)));
    }
    let session = Session::start(channel, revision, result);
    session.notify("notifications/initialized", json!({}));
    Ok(session)
}

fn supports_stateless(discovery: &Json) -> bool {
    let revisions = discovery.get("supportedVersions").and_then(Json::as_array);
    revisions.is_some_and(|revisions| revisions.contains(&json!(STATELESS_REVISION)))
}

/// The error for a server that rejected `initialize` for `reason`, and does not support the stateless revision.
fn describe_rejection(discovery: &Json, reason: String) -> RequestError {
    discovery.get("supportedVersions").map_or(RequestError::Rejected(reason), describe_unknown_revision)
}

fn describe_unknown_revision(revisions: &Json) -> RequestError {
    let legacy = LEGACY_REVISIONS.join(", ");
    RequestError::NotSent(format!(
        "it speaks MCP revision {revisions}; Planrail speaks {STATELESS_REVISION}, {legacy}"
    ))
}
