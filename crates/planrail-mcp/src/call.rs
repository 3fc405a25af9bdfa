//! One tool call: its slot among the server's calls in flight, its retries after a rate limit, and its reply.

use std::sync::Arc;
use std::time::Duration;

use planrail_core::tool::ToolReply;
use planrail_lang::ToolSpec;
use serde_json::value::RawValue;

use super::CallOptions;
use super::error::RequestError;
use super::rate_limit::RateLimit;
use super::server::Server;
use super::session::{CallOutcome, ToolCall};
use planrail_util::limiter::Permit;

/// One of a server's `concurrency` slots. Dropping it releases the slot.
pub struct CallSlot<'a> {
    server: &'a Arc<Server>,
    permit: Permit<'a>,
}

/// The outcome of one attempt.
struct Attempt {
    reply: ToolReply,
    rate_limit: Option<RateLimit>,
}

impl<'a> CallSlot<'a> {
    pub(super) async fn acquire(server: &'a Arc<Server>) -> Self {
        Self { server, permit: server.limiter.acquire().await }
    }

    /// Calls `tool` in this slot, as [`Servers::call_with_options`](super::Servers::call_with) does.
    pub async fn call(
        &mut self,
        tool: &str,
        args: &str,
        timeout: Duration,
        options: &CallOptions<'_>,
    ) -> ToolReply {
        let mut previous_rejection = None;
        loop {
            let Attempt { reply, rate_limit } = match self.send_request(tool, args, timeout, options).await {
                Ok(attempt) => attempt,
                Err(error) => self.convert_error(error),
            };
            self.server.record_use();
            let Some(rate_limit) = rate_limit else {
                return match (reply, previous_rejection) {
                    // An earlier attempt was sent, so `NotSent` would be false.
                    (ToolReply::NotSent(reason), Some(message)) => {
                        ToolReply::Error(format!("{message} (the retry was not sent: {reason})"))
                    }
                    (
                        reply @ (ToolReply::NotSent(_)
                        | ToolReply::NoResponse(_)
                        | ToolReply::ServerMismatch(_)),
                        _,
                    ) => reply,
                    (reply, _) => {
                        self.permit.record_success();
                        reply
                    }
                };
            };
            let has_attempts_left = self.permit.record_rate_limit(rate_limit.delay);
            if !has_attempts_left || !(options.is_read || rate_limit.is_rejection) {
                return reply;
            }
            previous_rejection = Some(self.server.secrets.redact_error(&rate_limit.message));
            let stop_retries = options.stop_retries.cloned().unwrap_or_default();
            let slot = stop_retries.run_until_cancelled(self.permit.reacquire()).await;
            if slot.is_none() || stop_retries.is_cancelled() {
                return reply;
            }
        }
    }

    async fn send_request(
        &self,
        name: &str,
        args: &str,
        timeout: Duration,
        options: &CallOptions<'_>,
    ) -> Result<Attempt, RequestError> {
        let secrets = &self.server.secrets;
        let args = normalize_arguments(args).map_err(RequestError::NotSent)?;
        if !options.is_read
            && let Some(reason) = secrets.describe_redacted_write(args.get())
        {
            return Err(RequestError::NotSent(reason));
        }
        let running = self.server.ensure_running().await.map_err(RequestError::NotSent)?;
        if let Some(required) = options.identity {
            let actual = self
                .server
                .identify_connection(Some(&running))
                .map_err(|error| RequestError::NotSent(error.into()))?;
            if !actual.satisfies(required) {
                return Ok(Attempt { reply: ToolReply::ServerMismatch(Box::new(actual)), rate_limit: None });
            }
        }
        let tool = running
            .get_tool(name)
            .ok_or_else(|| RequestError::NotSent(format!("it has no tool `{name}`")))?;
        if options.expected_spec.is_some_and(|expected| !has_same_contract(expected, &tool.spec)) {
            return Err(RequestError::NotSent(format!(
                "the tool `{name}` has changed since the plan was checked"
            )));
        }
        let (session, session_id) = (running.get_session(), running.get_session_id());
        let call = ToolCall {
            session,
            session_id,
            tool,
            args: &args,
            timeout,
            is_read: options.is_read,
            meta: options.meta,
        };

        let describe_malformed =
            |error| RequestError::NoResponse(format!("its answer is malformed: {error}"));
        let (json, is_continued) = match call.run(options.input).await? {
            CallOutcome::Finished { json, is_continued } => (json, is_continued),
            CallOutcome::InputRequired(request) => {
                let json = serde_json::value::to_raw_value(&request).map_err(describe_malformed)?;
                let json = secrets.redact_result(&json).map_err(describe_malformed)?;
                let reply =
                    ToolReply::InputRequired(serde_json::from_str(json.get()).map_err(describe_malformed)?);
                return Ok(Attempt { reply, rate_limit: None });
            }
        };
        let json = secrets.redact_result(&json).map_err(describe_malformed)?;
        let (reply, mut rate_limit) = match tool.convert_result(&json).map_err(describe_malformed)? {
            ToolReply::Error(message) => {
                (ToolReply::Error(secrets.redact_error(&message)), RateLimit::from_error(&message))
            }
            reply if options.ignore_soft_errors => (reply, None),
            reply => match RateLimit::from_unflagged_result(&json) {
                Some(rate_limit) => {
                    (ToolReply::Error(secrets.redact_error(&rate_limit.message)), Some(rate_limit))
                }
                None => (reply, None),
            },
        };
        if let Some(rate_limit) = &mut rate_limit {
            rate_limit.is_rejection &= !is_continued;
        }
        Ok(Attempt { reply, rate_limit })
    }

    fn convert_error(&self, error: RequestError) -> Attempt {
        let server = self.server;
        let (reply, rate_limit) = match error {
            RequestError::NotSent(reason) => (ToolReply::NotSent(server.describe_error(&reason)), None),
            RequestError::NoResponse(reason) => (ToolReply::NoResponse(server.describe_error(&reason)), None),
            RequestError::Rejected(message) => {
                (ToolReply::Error(server.secrets.redact_error(&message)), RateLimit::from_error(&message))
            }
            RequestError::RateLimited { message, delay } => {
                match RateLimit::from_http_status(&message, delay) {
                    Some(rate_limit) if !rate_limit.is_rejection => {
                        (ToolReply::NoResponse(server.describe_error(&message)), Some(rate_limit))
                    }
                    rate_limit => (ToolReply::Error(server.secrets.redact_error(&message)), rate_limit),
                }
            }
        };
        Attempt { reply, rate_limit }
    }
}

fn has_same_contract(a: &ToolSpec, b: &ToolSpec) -> bool {
    (&a.description, &a.input_schema, a.read_only, a.open_world)
        == (&b.description, &b.input_schema, b.read_only, b.open_world)
}

/// Validates `args` and puts it on one line. In valid JSON, a line break is always whitespace.
fn normalize_arguments(args: &str) -> Result<Box<RawValue>, String> {
    let describe_invalid = |error| format!("the arguments are not JSON: {error}");
    let args: &RawValue = serde_json::from_str(args).map_err(describe_invalid)?;
    match args.get() {
        text if !text.starts_with('{') => Err("the arguments are not a JSON object".into()),
        text if text.contains(['\n', '\r']) => {
            RawValue::from_string(text.replace(['\n', '\r'], " ")).map_err(describe_invalid)
        }
        _ => Ok(args.to_owned()),
    }
}
