//! Reads a response body as server-sent events or as JSON lines.

use std::error::Error;
use std::io;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio::time::{Instant, timeout};
use tokio_util::codec::{FramedRead, LinesCodec, LinesCodecError};
use tokio_util::io::StreamReader;

use super::error::{ErrorKind, ProviderError};

/// More than any model writes in one reply, with the framing around each token.
const MAX_BODY_BYTES: usize = 64 << 20;

/// The time to wait for the end of the body after the last event, so that the connection can be reused.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(250);

pub(super) struct EventStream {
    lines: BoxStream<'static, Result<String, LinesCodecError>>,
    idle_timeout: Duration,
    /// When the response began or last made progress. Keep-alive lines do not change it.
    last_progress: Instant,
    byte_count: usize,
    /// Whether any line was part of a server-sent event.
    is_sse: bool,
}

impl EventStream {
    pub fn new(response: reqwest::Response, idle_timeout: Duration) -> Self {
        let body = response.bytes_stream().map_err(|error| io::Error::other(describe_cause(error)));
        let lines = FramedRead::new(StreamReader::new(body), LinesCodec::new_with_max_length(MAX_BODY_BYTES));
        Self {
            lines: lines.fuse().boxed(),
            idle_timeout,
            last_progress: Instant::now(),
            byte_count: 0,
            is_sse: false,
        }
    }

    /// Restarts the idle timeout.
    pub fn record_progress(&mut self) {
        self.last_progress = Instant::now();
    }

    pub async fn read_line(&mut self) -> Result<Option<String>, ProviderError> {
        let remaining = self.idle_timeout.saturating_sub(self.last_progress.elapsed());
        let line = timeout(remaining, self.lines.try_next())
            .await
            .map_err(|_| create_idle_error(self.idle_timeout))?;
        self.byte_count += line.as_ref().map_or(0, |line| line.as_ref().map_or(0, |line| line.len() + 1));
        match line {
            Ok(line) if self.byte_count <= MAX_BODY_BYTES => Ok(line),
            Err(LinesCodecError::Io(error)) => {
                Err(ProviderError::transient(format!("broke off its reply: {error}")))
            }
            _ => Err(ProviderError::new(
                ErrorKind::Permanent,
                format!("sent more than {} MiB in one reply", MAX_BODY_BYTES >> 20),
            )),
        }
    }

    /// The data of the next server-sent event. A body with no events at all counts as one.
    pub async fn read_data(&mut self) -> Result<Option<String>, ProviderError> {
        let (mut data, mut unframed) = (Vec::new(), Vec::new());
        while let Some(line) = self.read_line().await? {
            match line.split_once(':') {
                Some(("data", value)) if !value.trim().is_empty() => data.push(value.trim().to_owned()),
                // Older llama.cpp servers use a field of their own.
                Some(("error", value)) => data.push(format!("{{\"error\":{value}}}")),
                Some(("" | "data" | "event" | "id" | "retry", _)) => {}
                None if line.is_empty() && !data.is_empty() => break,
                _ => {
                    unframed.push(line);
                    continue;
                }
            }
            self.is_sse = true;
        }
        let text = if self.is_sse { data } else { unframed }.join("\n");
        Ok(Some(text).filter(|text| !text.trim().is_empty()))
    }

    pub fn is_sse(&self) -> bool {
        self.is_sse
    }

    /// Reads the rest of the body, up to any error.
    pub async fn read_text(mut self) -> String {
        let mut text = String::new();
        while let Ok(Some(line)) = self.read_line().await {
            text.extend([&line, "\n"]);
        }
        text
    }

    pub async fn drain(self) {
        // A timeout only prevents reuse of the connection.
        let _ = timeout(DRAIN_TIMEOUT, self.read_text()).await;
    }
}

pub(super) fn create_idle_error(idle_timeout: Duration) -> ProviderError {
    ProviderError::new(ErrorKind::IdleTimeout, format!("sent no output for {} s", idle_timeout.as_secs_f64()))
}

/// The innermost source of `error`, which is the informative one. The URL is omitted, since it can contain a key.
pub(super) fn describe_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}
