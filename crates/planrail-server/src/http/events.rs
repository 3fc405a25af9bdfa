//! A run as a stream of server-sent events.

use std::future::ready;
use std::sync::Arc;

use axum::response::sse::Event;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use planrail::RunId;
use serde_json::json;

use super::feed::FeedItem;
use super::{ApiError, Backend, RunState};

/// Streams the run's notices, with an `outcome` event first and after each stop. Ends after the final outcome.
pub async fn stream_events(
    backend: Arc<Backend>,
    initial: RunState,
) -> impl Stream<Item = Result<Event, axum::Error>> {
    let run = initial.outcome.run.clone();
    let mut source = EventSource {
        feed: backend.subscribe(&run).await,
        backend,
        run,
        last_outcome_json: None,
        is_finished: false,
    };
    let first = source.create_outcome_event(&initial);
    let rest = stream::unfold(source, async |mut source| Some((source.next().await?, source)));
    stream::iter(first).chain(rest)
}

/// Returns the run's state once it has ended, waits for user input or is interrupted.
pub async fn wait_until_stopped(backend: &Backend, run: &RunId) -> Result<RunState, ApiError> {
    let mut idle_signals = backend.subscribe(run).await.filter(|item| ready(*item == FeedItem::Idle));
    loop {
        idle_signals.next().await;
        let state = backend.get_state(run).await?;
        if !state.is_in_flight() {
            return Ok(state);
        }
    }
}

struct EventSource {
    backend: Arc<Backend>,
    run: RunId,
    feed: BoxStream<'static, FeedItem>,
    last_outcome_json: Option<String>,
    is_finished: bool,
}

impl EventSource {
    async fn next(&mut self) -> Option<Result<Event, axum::Error>> {
        while !self.is_finished {
            let event = match self.feed.next().await? {
                FeedItem::Notice(notice) => Some(Event::default().event("notice").json_data(notice)),
                FeedItem::Missed(count) => {
                    Some(Event::default().event("missed").json_data(json!({ "count": count })))
                }
                FeedItem::Idle => match self.backend.get_state(&self.run).await {
                    Ok(state) => self.create_outcome_event(&state),
                    Err(error) => {
                        self.is_finished = true;
                        Some(Event::default().event("problem").json_data(error))
                    }
                },
            };
            if event.is_some() {
                return event;
            }
        }
        None
    }

    /// Returns `None` if `state` equals the last one that was sent.
    fn create_outcome_event(&mut self, state: &RunState) -> Option<Result<Event, axum::Error>> {
        self.is_finished = state.has_ended();
        match serde_json::to_string(state) {
            Ok(json) if self.last_outcome_json.as_ref() == Some(&json) => None,
            Ok(json) => Some(Ok(Event::default().event("outcome").data(self.last_outcome_json.insert(json)))),
            Err(error) => Some(Err(axum::Error::new(error))),
        }
    }
}
