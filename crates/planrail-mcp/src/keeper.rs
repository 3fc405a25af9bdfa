//! The keeper: a detached process that holds a stdio server's pipes while a run waits.
//!
//! It relays messages for one client at a time, over a Unix socket, and answers the server's pings in between. It
//! also holds the watchdog's pipe, so the server is stopped on any exit of the keeper. With no client, it exits
//! after the idle timeout, or as soon as the session's record is removed.

use std::fs::Permissions;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use super::channel::{Channel, OutgoingMessage};
use super::process::{Descriptors, EOF_GRACE_PERIOD, SIGTERM_GRACE_PERIOD};
use super::session_store::{KEEPER_EXIT_TIMEOUT, SessionStore};
use super::stdio::{OutputLog, read_line, read_messages, write_messages};
use super::{MAX_MESSAGE_BYTES, lock};

/// The subcommand of the `planrail` binary that calls [`run_keeper`].
const SUBCOMMAND: &str = "keep-session";
const RECORD_POLL_INTERVAL: Duration = Duration::from_millis(200);
const MAX_BUFFERED_RESPONSES: usize = 100;

/// The keeper's one argument, as JSON.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    record_path: PathBuf,
    socket_path: PathBuf,
    idle_timeout: Duration,
    /// The listener; the server's stdin, stdout and stderr; the watchdog's stdin.
    descriptors: [RawFd; 5],
}

/// The destination of the server's messages.
#[derive(Default)]
struct ClientQueue {
    /// The queue of the connected client.
    sender: Option<mpsc::UnboundedSender<String>>,
    /// The responses for the next client. A server ends a call by itself if its question gets no answer in time.
    responses: Vec<String>,
}

/// Starts a keeper for the session, whose record must exist. `program` is a `planrail` binary.
pub(super) fn spawn_keeper(
    program: &Path,
    (store, session_id): (&SessionStore, &str),
    idle_timeout: Duration,
    pipes: &Descriptors,
) -> io::Result<()> {
    let socket_path = store.get_socket_path(session_id);
    let listener = std::os::unix::net::UnixListener::bind(&socket_path)?;
    let Descriptors { stdin, stdout, stderr, watchdog } = pipes;
    let descriptors = [
        listener.as_raw_fd(),
        stdin.as_raw_fd(),
        stdout.as_raw_fd(),
        stderr.as_raw_fd(),
        watchdog.as_raw_fd(),
    ];
    let record_path = store.get_record_path(session_id);
    let arguments = Arguments { record_path, socket_path: socket_path.clone(), idle_timeout, descriptors };
    let spawn = || {
        std::fs::set_permissions(&socket_path, Permissions::from_mode(0o600))?;
        let mut command = tokio::process::Command::new(program);
        command.arg(SUBCOMMAND).arg(serde_json::to_string(&arguments)?).env_clear().current_dir("/");
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        detach_with_descriptors(&mut command, descriptors);
        command.spawn().map(drop)
    };
    spawn().inspect_err(|_| drop(std::fs::remove_file(&socket_path)))
}

#[expect(
    unsafe_code,
    reason = "`setsid` and `fcntl` are async-signal-safe, and the closure does not allocate"
)]
fn detach_with_descriptors(command: &mut tokio::process::Command, descriptors: [RawFd; 5]) {
    let prepare = move || unsafe {
        if libc::setsid() == -1 || descriptors.iter().any(|fd| libc::fcntl(*fd, libc::F_SETFD, 0) == -1) {
            return Err(io::Error::last_os_error());
        }
        Ok(())
    };
    unsafe { command.pre_exec(prepare) };
}

#[expect(
    unsafe_code,
    reason = "`spawn_keeper` passes each descriptor once, and nothing else in the keeper owns it"
)]
fn take_descriptor(descriptor: RawFd) -> io::Result<OwnedFd> {
    unsafe {
        if libc::fcntl(descriptor, libc::F_GETFD) == -1 {
            return Err(io::Error::last_os_error());
        }
        Ok(OwnedFd::from_raw_fd(descriptor))
    }
}

/// The body of the keeper process, for the `planrail` binary only: it takes ownership of inherited descriptors.
#[doc(hidden)]
pub async fn run_keeper(arguments_json: &str) -> io::Result<()> {
    let arguments: Arguments = serde_json::from_str(arguments_json)?;
    let [listener, stdin, stdout, stderr, watchdog] = arguments.descriptors.map(take_descriptor);
    let listener = std::os::unix::net::UnixListener::from(listener?);
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    let (stdin, mut watchdog) =
        (pipe::Sender::from_owned_fd(stdin?)?, pipe::Sender::from_owned_fd(watchdog?)?);
    let stdout = pipe::Receiver::from_owned_fd(stdout?)?;
    let mut stderr = pipe::Receiver::from_owned_fd(stderr?)?;
    tokio::spawn(async move { tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await });

    let (channel, outgoing) = Channel::new();
    let client_queue = Mutex::<ClientQueue>::default();
    let output_ended = route_server_output(stdout, &channel, &client_queue).shared();
    // The last client's stream is closed only on return, which tells that client that the server has ended.
    let mut client = None;
    tokio::select! {
        biased;
        () = serve_clients(&listener, &arguments, &channel, &client_queue, &mut client) => {}
        () = write_messages(stdin, None, &channel, outgoing) => {}
        // The delay lets the client receive the server's last messages.
        () = output_ended.clone().then(|()| sleep(EOF_GRACE_PERIOD)) => {}
    }
    drop(listener);
    let _ = std::fs::remove_file(&arguments.record_path);
    let _ = timeout(EOF_GRACE_PERIOD, output_ended.clone()).await;
    let _ = watchdog.write_all(b"term\n").await;
    let _ = timeout(SIGTERM_GRACE_PERIOD, output_ended).await;
    let _ = watchdog.write_all(b"kill\n").await;
    std::fs::remove_file(&arguments.socket_path)
}

async fn route_server_output(stdout: pipe::Receiver, channel: &Channel, client_queue: &Mutex<ClientQueue>) {
    let mut stdout = BufReader::new(stdout);
    while let Some(line) = read_line(&mut stdout, MAX_MESSAGE_BYTES + 1).await {
        let is_response = |line: &str| {
            serde_json::from_str::<serde_json::Value>(line)
                .is_ok_and(|it| it.get("id").is_some() && it.get("method").is_none())
        };
        let ClientQueue { sender, responses } = &mut *lock(client_queue);
        match sender {
            Some(sender) => drop(sender.send(line)),
            None if responses.len() < MAX_BUFFERED_RESPONSES && is_response(&line) => responses.push(line),
            None => drop(channel.receive(&line)),
        }
    }
}

/// Returns when the session is no longer needed.
async fn serve_clients(
    listener: &UnixListener,
    arguments: &Arguments,
    channel: &Channel,
    client_queue: &Mutex<ClientQueue>,
    client: &mut Option<UnixStream>,
) {
    let wait_for_release = async || {
        while arguments.record_path.exists() {
            sleep(RECORD_POLL_INTERVAL).await;
        }
    };
    while arguments.record_path.exists() {
        *client = None;
        let stream = tokio::select! {
            biased;
            Ok((stream, _)) = listener.accept() => client.insert(stream),
            () = wait_for_release() => return,
            () = sleep(arguments.idle_timeout) => return,
        };
        let (sender, receiver) = mpsc::unbounded_channel();
        {
            let mut queue = lock(client_queue);
            queue.responses.drain(..).for_each(|line| drop(sender.send(line)));
            queue.sender = Some(sender);
        }
        relay_messages(stream, channel, receiver).await;
        lock(client_queue).sender = None;
    }
}

/// Returns when the client disconnects. An incomplete last line is dropped.
async fn relay_messages(
    stream: &mut UnixStream,
    channel: &Channel,
    mut from_server: mpsc::UnboundedReceiver<String>,
) {
    let (reader, mut writer) = stream.split();
    let forward_requests = async {
        let mut reader = BufReader::new(reader);
        while let Some(mut body) = read_line(&mut reader, usize::MAX).await
            && body.pop() == Some('\n')
        {
            channel.send(OutgoingMessage { body, method: "", request: None, headers: Vec::new() });
        }
    };
    let forward_replies = async {
        while let Some(line) = from_server.recv().await
            && writer.write_all(line.as_bytes()).await.is_ok()
        {}
    };
    tokio::select! {
        () = forward_requests => {}
        () = forward_replies => {}
    }
}

/// The client's transport: sends and receives messages through a keeper until either side closes the connection.
pub(super) async fn run_client(
    stream: UnixStream,
    channel: Arc<Channel>,
    outgoing: mpsc::UnboundedReceiver<OutgoingMessage>,
    log: Arc<OutputLog>,
    mut stop: watch::Receiver<bool>,
) {
    let (reader, writer) = stream.into_split();
    let mut reader_task = pin!(read_messages(reader, &channel, &log).fuse());
    let reason = tokio::select! {
        biased;
        () = write_messages(writer, None, &channel, outgoing) => "it exited".into(),
        _ = stop.wait_for(|stop| *stop) => "Planrail is shutting down".into(),
        () = channel.closed.cancelled() => "Planrail has closed the connection".into(),
        size_error = &mut reader_task => return channel.close(size_error.as_deref().unwrap_or("it exited")),
    };
    let reason: String = reason;
    channel.close(&reason);
    // The keeper of a released session closes the stream once the server has ended.
    let _ = timeout(KEEPER_EXIT_TIMEOUT, reader_task).await;
}
