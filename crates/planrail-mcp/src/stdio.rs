//! The stdio transport: newline-delimited JSON, to and from a child process.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::process::ChildStderr;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use super::channel::{Channel, OutgoingMessage};
use super::process::{InputMonitor, Pipes, Process};
use super::secrets::Secrets;
use super::{MAX_MESSAGE_BYTES, lock};

const MAX_LOG_LINES: usize = 10;
const MAX_LOG_LINE_BYTES: usize = 16 << 10;

/// The last lines of a server's stderr, and of its stdout that were not messages.
pub struct OutputLog {
    lines: Mutex<VecDeque<String>>,
    secrets: Arc<Secrets>,
}

impl OutputLog {
    pub fn new(secrets: Arc<Secrets>) -> Self {
        Self { lines: Mutex::default(), secrets }
    }

    /// Returns `reason`, followed by the redacted lines.
    pub fn append_to(&self, reason: &str) -> String {
        let lines = lock(&self.lines);
        let start = if lines.is_empty() { reason.into() } else { format!("{reason}; its last output:") };
        lines.iter().fold(start, |text, line| format!("{text}\n  {}", self.secrets.format_excerpt(line)))
    }

    fn push(&self, line: &str) {
        if line.trim().is_empty() {
            return;
        }
        let mut lines = lock(&self.lines);
        if lines.len() == MAX_LOG_LINES {
            lines.pop_front();
        }
        lines.push_back(line.get(..line.floor_char_boundary(MAX_LOG_LINE_BYTES)).unwrap_or_default().into());
    }
}

/// Sends and receives messages until either side closes. Then terminates the process and fails the pending requests.
pub async fn run_transport(
    (mut process, pipes): (Process, Pipes),
    channel: Arc<Channel>,
    outgoing: mpsc::UnboundedReceiver<OutgoingMessage>,
    log: Arc<OutputLog>,
    mut stop: watch::Receiver<bool>,
) {
    let stderr = tokio::spawn(read_log(pipes.stderr, log.clone()));
    let mut reader = pin!(read_messages(pipes.stdout, &channel, &log).fuse());
    let reason = tokio::select! {
        // Writing is first, so that a cancellation made just before a shutdown still goes out.
        biased;
        () = write_messages(pipes.stdin, Some(pipes.stdin_monitor), &channel, outgoing) => Err("it closed its input".into()),
        _ = stop.wait_for(|stop| *stop) => Ok("Planrail is shutting down".into()),
        () = channel.closed.cancelled() => Ok("Planrail has closed the connection".into()),
        size_error = &mut reader => size_error.ok_or_else(|| String::from("it closed its output")),
        _ = process.wait_for_exit() => Err("it exited".into()),
    };
    if channel.is_detached() {
        return stderr.abort();
    }
    // The pipes may still contain responses and log output.
    let mut termination = pin!(process.terminate());
    let status = tokio::select! {
        status = &mut termination => status,
        _ = &mut reader => termination.await,
    };
    let abort_stderr = stderr.abort_handle();
    let _ = timeout(Duration::from_millis(200), async {
        if !futures::future::FusedFuture::is_terminated(&*reader) {
            reader.await;
        }
        let _ = stderr.await;
    })
    .await;
    abort_stderr.abort();
    channel.close(&match (reason, status) {
        (Ok(reason), _) => reason,
        (Err(reason), None) => log.append_to(&reason),
        (Err(_), Some(status)) => log.append_to(&match status.code() {
            Some(code) => format!("it exited with status {code}"),
            None => format!("it was ended by {status}"),
        }),
    });
}

pub async fn write_messages(
    mut stdin: impl AsyncWrite + Unpin,
    mut monitor: Option<InputMonitor>,
    channel: &Channel,
    mut outgoing: mpsc::UnboundedReceiver<OutgoingMessage>,
) {
    while let Some(OutgoingMessage { mut body, request, .. }) = outgoing.recv().await {
        let id = request.map(|(id, _)| id);
        if id.is_some_and(|id| !channel.mark_sent(id, true)) {
            continue;
        }
        body.push('\n');
        let mut remaining = body.as_bytes();
        if stdin.write_all_buf(&mut remaining).await.is_err() {
            if let Some(id) = id {
                channel.mark_sent(id, remaining.len() < body.len());
            }
            return;
        }
        if let Some(monitor) = monitor.take() {
            let input_read = channel.input_read.clone();
            tokio::spawn(channel.closed.clone().run_until_cancelled_owned(async move {
                monitor.wait_until_drained().await;
                input_read.cancel();
            }));
        }
    }
}

/// Reads messages until EOF. Returns an error message if one exceeds `MAX_MESSAGE_BYTES`.
pub async fn read_messages(
    stdout: impl AsyncRead + Unpin,
    channel: &Channel,
    log: &OutputLog,
) -> Option<String> {
    let mut stdout = BufReader::with_capacity(64 << 10, stdout);
    loop {
        let line = read_line(&mut stdout, MAX_MESSAGE_BYTES + 1).await?;
        if line.trim_end_matches('\n').len() > MAX_MESSAGE_BYTES {
            return Some(super::error::ReadError::TooLarge.to_string());
        }
        if !channel.receive(&line) {
            log.push(&line);
        }
    }
}

async fn read_log(stderr: ChildStderr, log: Arc<OutputLog>) {
    let mut stderr = BufReader::new(stderr);
    let mut is_line_start = true;
    while let Some(chunk) = read_line(&mut stderr, MAX_LOG_LINE_BYTES).await {
        if is_line_start {
            log.push(&chunk);
        }
        is_line_start = chunk.ends_with('\n');
    }
}

/// Reads one line, or its first `limit` bytes.
pub async fn read_line(reader: &mut BufReader<impl AsyncRead + Unpin>, limit: usize) -> Option<String> {
    let mut line = Vec::new();
    let byte_count = reader.take(limit as u64).read_until(b'\n', &mut line).await.ok()?;
    (byte_count > 0).then(|| String::from_utf8_lossy(&line).into_owned())
}
