//! Calls a model, and turns its stream into the core's events.

use std::future::ready;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use planrail_core::model::{ModelError, ModelRequest, Role};
use planrail_core::{Event, TaskId};

use super::CommandExecutor;
use crate::model::Delta;
use crate::trace::{Span, SpanTimes};

/// The current attempt at one request.
struct Attempt {
    task: TaskId,
    role: Role,
    text: String,
    /// How many bytes of `text` a planner's events have carried.
    forwarded: usize,
}

impl CommandExecutor {
    /// Calls a model. The stream gives a planner's whole lines or a writer's text as they come, and each failed
    /// attempt. It ends with [`Event::ModelReplied`]. Dropping it cancels the request.
    pub fn call_model(&self, task: TaskId, request: Arc<ModelRequest>) -> BoxStream<'static, Event> {
        let model = self.models.get(request.role);
        let (sender, receiver) = futures::channel::mpsc::unbounded();
        let call = async move {
            let send = |event| drop(sender.unbounded_send(event));
            let mut attempt = Attempt { task, role: request.role, text: String::new(), forwarded: 0 };
            let mut sink = |delta| attempt.convert_delta(delta).into_iter().for_each(send);
            let call = async {
                let model = model.map_err(|error| ModelError::Failed(error.to_string()))?;
                model.complete(&request, &mut sink).await
            };
            let reply = AssertUnwindSafe(call).catch_unwind().await;
            let reply = reply.unwrap_or_else(|_| Err(ModelError::Failed("the model's code panicked".into())));
            if let Some(error) = reply.as_ref().err().filter(|_| !attempt.text.is_empty()) {
                send(attempt.end_with_error(error.to_string()));
            }
            send(Event::ModelReplied { task: attempt.task, reply });
        };
        stream::select(receiver, call.into_stream().filter_map(|()| ready(None))).boxed()
    }

    /// As [`call_model`](Self::call_model), in a span that is a child of `run_span`.
    #[doc(hidden)]
    pub fn call_traced_model(
        &self,
        task: TaskId,
        request: Arc<ModelRequest>,
        run_span: &Span,
    ) -> BoxStream<'static, Event> {
        let events = self.call_model(task.clone(), request.clone());
        self.trace_model_call((&task, &request), events, run_span, SpanTimes::default())
    }

    /// Adds a span to the `events` of a model call, which lasts until its reply or until the stream is dropped.
    pub(super) fn trace_model_call(
        &self,
        (task, request): (&TaskId, &ModelRequest),
        events: BoxStream<'static, Event>,
        run_span: &Span,
        times: SpanTimes,
    ) -> BoxStream<'static, Event> {
        let span = run_span.start_model_call((task, request), self.models.get_config(request.role), times);
        let end_span = move |event: &Event| {
            if let Event::ModelReplied { reply, .. } = event {
                span.end_model_call(reply, times);
            }
        };
        events.inspect(end_span).boxed()
    }
}

impl Attempt {
    fn convert_delta(&mut self, delta: Delta) -> Vec<Event> {
        let task = self.task.clone();
        match delta {
            Delta::AttemptFailed(error) => vec![self.end_with_error(error)],
            Delta::Restart => {
                let has_text = !self.text.is_empty();
                let failed =
                    has_text.then(|| self.end_with_error("the model restarted its reply".to_owned()));
                failed
                    .into_iter()
                    .chain((self.role != Role::Ask).then_some(Event::ModelRestarted { task }))
                    .collect()
            }
            Delta::Text(text) => {
                let line_end = text.rfind('\n').map(|index| self.text.len() + index + 1);
                self.text.push_str(&text);
                match (self.role, line_end) {
                    (Role::Writer, _) => vec![Event::AnswerText { task, text }],
                    (Role::Planner, Some(end)) => {
                        let lines = self.text.get(std::mem::replace(&mut self.forwarded, end)..end);
                        vec![Event::PlanText { task, text: lines.unwrap_or_default().to_owned() }]
                    }
                    (Role::Planner | Role::Ask, _) => Vec::new(),
                }
            }
        }
    }

    fn end_with_error(&mut self, error: String) -> Event {
        self.forwarded = 0;
        Event::ModelAttemptFailed { task: self.task.clone(), error, text: std::mem::take(&mut self.text) }
    }
}
