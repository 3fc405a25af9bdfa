//! Executes single commands, independently of runs and the journal.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use planrail_core::host::RunOverrides;
use planrail_core::tool::ToolReply;
use planrail_core::{RunId, ToolCommand};
use planrail_lang::ToolSpec;
use tokio_util::sync::CancellationToken;

use super::models::Models;
use super::tool_registry::ToolRegistry;
use super::{CallContext, Engine, Function};
use crate::mcp::{CallOptions, CallSlot};
use crate::trace::{Span, TraceContext};

/// The delays between a read's attempts, before jitter.
const READ_RETRY_DELAYS: [Duration; 2] = [Duration::from_millis(200), Duration::from_millis(800)];

/// Executes the core's tool and model commands.
pub struct CommandExecutor {
    pub(super) registry: ToolRegistry,
    pub(super) models: Arc<Models>,
    pub(super) call_context: CallContext,
}

enum Target<'a> {
    Function(&'a Function),
    Server(CallSlot<'a>),
}

impl Engine {
    /// As [`CommandExecutor::call_tool`], for `run` with its `overrides`. The call is not sent if the config has withdrawn
    /// its permission, or if `before_send` returns a reason. Cancelling `stop_retries` ends retries after a rate limit.
    /// The call's span is a child of `run_span`.
    pub async fn call_tool(
        &self,
        (command, expected_spec): (&ToolCommand, &ToolSpec),
        (run, overrides, run_span): (&RunId, &RunOverrides, &Span),
        stop_retries: &CancellationToken,
        before_send: impl Future<Output = Result<(), &'static str>>,
    ) -> ToolReply {
        let is_remote = self.0.executor.registry.get_function(&command.server, &command.tool).is_none();
        let mut span = None;
        let before_send = async {
            self.check_permission(command, expected_spec, overrides).await?;
            before_send.await.map_err(|reason| ToolReply::NotSent(reason.to_owned()))?;
            if command.write && command.identity.is_some() {
                self.servers().set_last_writer(&command.server, run);
            }
            // The span starts here, so that it excludes the wait for a permit.
            Ok(span.insert(run_span.start_tool_call(command, is_remote)).get_trace_context())
        };
        let reply =
            self.0.executor.call_tool_until(command, expected_spec, before_send, Some(stop_retries)).await;
        span.unwrap_or_else(|| run_span.start_tool_call(command, is_remote)).end_tool_call(&reply);
        if let Some(shapes) = &self.0.shapes {
            shapes.record_reply(run, command, expected_spec, &reply);
        }
        reply
    }
}

impl CommandExecutor {
    pub(super) fn new(registry: ToolRegistry, models: Models) -> Self {
        Self { registry, models: Arc::new(models), call_context: CallContext::default() }
    }

    /// Calls a tool. A read is tried three times if it gets no answer, and a write once.
    /// After a rate limit, a write too is retried if the server clearly rejected it.
    ///
    /// Nothing is sent if the server's definition of the tool differs from `expected_spec`. `before_send` is awaited
    /// immediately before sending, with the server running and a permit held: store a write's intent there, and return
    /// `false` to cancel the call.
    pub async fn call_tool(
        &self,
        command: &ToolCommand,
        expected_spec: &ToolSpec,
        before_send: impl Future<Output = bool>,
    ) -> ToolReply {
        let before_send = async {
            let ToolCommand { server, tool, .. } = command;
            let reason = || format!("the call to `{server}.{tool}` was cancelled before it was sent");
            if before_send.await { Ok(TraceContext::new()) } else { Err(ToolReply::NotSent(reason())) }
        };
        self.call_tool_until(command, expected_spec, before_send, None).await
    }

    async fn call_tool_until(
        &self,
        command: &ToolCommand,
        expected_spec: &ToolSpec,
        before_send: impl Future<Output = Result<TraceContext, ToolReply>>,
        stop_retries: Option<&CancellationToken>,
    ) -> ToolReply {
        let ToolCommand { server, tool, args, .. } = command;
        let servers = &self.registry.servers;
        if command.write
            && let Some(reply) = servers.reject_redacted_write(args)
        {
            return reply;
        }
        let mut target = match self.registry.get_function(server, tool) {
            Some(function) => Target::Function(function),
            None if let Some(message) = servers.describe_missing_secret(server) => {
                return ToolReply::MissingSecret(message);
            }
            None => {
                if command.write {
                    Box::pin(servers.start([server])).await;
                    if let Some(reason) = self.registry.get_server_error(server) {
                        return ToolReply::NotSent(format!("server `{server}`: {reason}"));
                    }
                }
                // The permit is acquired before the intent is stored, so a crash leaves no unknown outcome for a queued
                // write.
                match servers.acquire_slot(server).await {
                    Ok(slot) => Target::Server(slot),
                    Err(error) => return ToolReply::NotSent(error.to_string()),
                }
            }
        };
        let trace_context = match before_send.await {
            Ok(trace_context) => trace_context,
            Err(reply) => return reply,
        };
        let timeout = Duration::try_from_secs_f64(command.seconds).unwrap_or(Duration::MAX);
        let mut delays = READ_RETRY_DELAYS.iter().filter(|_| !command.write);
        loop {
            let reply = match &mut target {
                Target::Function(function) => {
                    let input = (args.clone(), self.call_context.clone());
                    servers.redact_reply(call_function(function, expected_spec, input, timeout).await)
                }
                Target::Server(slot) => {
                    let options = CallOptions {
                        expected_spec: Some(expected_spec),
                        is_read: !command.write,
                        ignore_soft_errors: command.ignore_soft_errors,
                        identity: command.identity.as_ref(),
                        input: command.input.as_deref(),
                        meta: &trace_context,
                        stop_retries,
                    };
                    // Boxed, so that the many calls that wait for a slot stay small.
                    servers.redact_run_secrets(Box::pin(slot.call(tool, args, timeout, &options)).await)
                }
            };
            match delays.next() {
                Some(delay) if matches!(reply, ToolReply::NotSent(_) | ToolReply::NoResponse(_)) => {
                    tokio::time::sleep(delay.mul_f64(0.5 + fastrand::f64())).await;
                }
                _ => return reply,
            }
        }
    }
}

async fn call_function(
    function: &Function,
    expected_spec: &ToolSpec,
    (args, context): (Arc<str>, CallContext),
    timeout: Duration,
) -> ToolReply {
    if function.spec != *expected_spec {
        return ToolReply::NotSent(format!(
            "the function `{}` has changed since the plan was checked",
            expected_spec.name
        ));
    }
    let call = AssertUnwindSafe(async { (function.handler)(args, context).await }).catch_unwind();
    match tokio::time::timeout(timeout, call).await {
        Ok(Ok(reply)) => reply,
        // It may have done part of its work.
        Ok(Err(_)) => ToolReply::NoResponse("the function panicked".into()),
        Err(_) => ToolReply::NoResponse(format!("no answer within {} s", timeout.as_secs_f64())),
    }
}
