//! A scripted HTTP server, and a model connected to it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use planrail_models::{self as model, Delta, Message, Model, ModelError, ModelReply, ModelRequest, Role};
use serde_json::{Value as Json, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, Semaphore};
use tokio::time::Instant;

#[derive(Clone)]
pub struct Reply {
    status: u16,
    headers: String,
    chunks: Vec<Vec<u8>>,
    end: BodyEnd,
    /// The delay before each chunk.
    interval: Option<Duration>,
}

#[derive(Clone, Copy)]
pub enum BodyEnd {
    Clean,
    Disconnect,
    Hang,
}

impl Reply {
    pub fn raw(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self {
            status,
            headers: String::new(),
            chunks: vec![body.into()],
            end: BodyEnd::Clean,
            interval: None,
        }
    }

    pub fn error(status: u16, error: Json) -> Self {
        Self::raw(status, json!({"error": error}).to_string())
    }

    pub fn bad_request(message: &str) -> Self {
        Self::error(400, json!({"message": message}))
    }

    pub fn stream(events: impl IntoIterator<Item = String>) -> Self {
        Self { chunks: events.into_iter().map(String::into_bytes).collect(), ..Self::raw(200, "") }
    }

    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }

    pub fn with_end(self, end: BodyEnd) -> Self {
        Self { end, ..self }
    }

    pub fn with_interval(self, interval: Duration) -> Self {
        Self { interval: Some(interval), ..self }
    }

    pub fn with_single_byte_chunks(self) -> Self {
        Self { chunks: self.chunks.concat().chunks(1).map(<[u8]>::to_vec).collect(), ..self }
    }
}

#[derive(Clone)]
pub struct RecordedRequest {
    pub path: String,
    pub headers: BTreeMap<String, String>,
    pub body: Json,
    pub connection: usize,
    pub received_at: Instant,
}

#[derive(Default)]
struct State {
    script: Mutex<VecDeque<Reply>>,
    requests: Mutex<Vec<RecordedRequest>>,
    client_disconnect: Notify,
    capacity: OnceLock<Semaphore>,
}

pub struct Mock {
    pub model: Arc<dyn Model>,
    pub url: String,
    state: Arc<State>,
}

impl Mock {
    pub async fn new(provider: &str, script: impl IntoIterator<Item = Reply>) -> Self {
        Self::with_settings(provider, json!({}), script).await
    }

    /// A model with additional `settings`, connected to a server that sends the replies of `script` in order.
    pub async fn with_settings(
        provider: &str,
        settings: Json,
        script: impl IntoIterator<Item = Reply>,
    ) -> Self {
        Self::with_path(provider, "", settings, script).await
    }

    /// As [`Mock::with_settings`], with a `path` in the base URL.
    pub async fn with_path(
        provider: &str,
        path: &str,
        settings: Json,
        script: impl IntoIterator<Item = Reply>,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}{path}", listener.local_addr().unwrap());
        let state = Arc::new(State { script: Mutex::new(script.into_iter().collect()), ..State::default() });
        let shared = state.clone();
        tokio::spawn(async move {
            for connection in 0..usize::MAX {
                tokio::spawn(serve_connection(
                    listener.accept().await.unwrap().0,
                    connection,
                    shared.clone(),
                ));
            }
        });
        let mut config = json!({"provider": provider, "name": "m", "base_url": url});
        config.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        Self { model: model::connect(&serde_json::from_value(config).unwrap()).unwrap(), url, state }
    }

    pub async fn stream_reply(&self, request: &ModelRequest) -> (Result<ModelReply, ModelError>, Vec<Delta>) {
        let mut deltas = Vec::new();
        (self.model.complete(request, &mut |delta| deltas.push(delta)).await, deltas)
    }

    pub async fn expect_reply(&self, request: &ModelRequest) -> ModelReply {
        self.stream_reply(request).await.0.unwrap()
    }

    pub async fn expect_error(&self, request: &ModelRequest) -> ModelError {
        self.stream_reply(request).await.0.unwrap_err()
    }

    /// Answers HTTP 429 while `request_count` other requests are in flight.
    pub fn set_capacity(&self, request_count: usize) {
        self.state.capacity.set(Semaphore::new(request_count)).unwrap();
    }

    pub fn get_requests(&self) -> Vec<RecordedRequest> {
        self.state.requests.lock().unwrap().clone()
    }

    /// The value at `pointer` in each request's body.
    pub fn get_values(&self, pointer: &str) -> Json {
        self.get_requests()
            .iter()
            .map(|request| request.body.pointer(pointer).cloned().unwrap_or_default())
            .collect()
    }

    /// Waits until the client closes a connection on which the server hangs.
    pub async fn wait_for_disconnect(&self) {
        self.state.client_disconnect.notified().await;
    }
}

async fn serve_connection(socket: TcpStream, connection: usize, state: Arc<State>) -> Option<()> {
    socket.set_nodelay(true).ok()?;
    let mut socket = BufReader::new(socket);
    loop {
        let mut head = String::new();
        while socket.read_line(&mut head).await.ok()? > 2 {}
        let headers = head.lines().filter_map(|line| line.split_once(": "));
        let headers: BTreeMap<_, _> =
            headers.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let mut body = vec![0; headers.get("content-length")?.parse().ok()?];
        socket.read_exact(&mut body).await.ok()?;
        let (path, body) = (head.split(' ').nth(1)?.to_owned(), serde_json::from_slice(&body).ok()?);
        state.requests.lock().unwrap().push(RecordedRequest {
            path,
            headers,
            body,
            connection,
            received_at: Instant::now(),
        });

        let permit = state.capacity.get().map(Semaphore::try_acquire);
        let reply = match permit {
            Some(Err(_)) => Some(Reply::raw(429, "")),
            _ => state.script.lock().unwrap().pop_front(),
        };
        let Reply { status, headers, chunks, end, interval } =
            reply.unwrap_or(Reply::bad_request("the script has ended"));
        let mut out =
            format!("HTTP/1.1 {status} \r\ntransfer-encoding: chunked\r\n{headers}\r\n").into_bytes();
        for chunk in chunks.iter().filter(|chunk| !chunk.is_empty()) {
            if let Some(interval) = interval {
                socket.write_all(&std::mem::take(&mut out)).await.ok()?;
                tokio::time::sleep(interval).await;
            }
            out.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
        }
        drop(permit);
        socket.write_all(&out).await.ok()?;
        // Lets the client read the last event before the body ends, as it would over a network.
        for _ in 0..10 {
            tokio::task::yield_now().await;
        }
        match end {
            BodyEnd::Clean => socket.write_all(b"0\r\n\r\n").await.ok()?,
            BodyEnd::Disconnect => return None,
            BodyEnd::Hang => {
                let _ = socket.read_u8().await;
                state.client_disconnect.notify_one();
                return None;
            }
        }
    }
}

/// Advances a paused clock in small steps. Otherwise it would jump to the next timeout at every socket wait.
pub fn start_fake_clock() {
    tokio::time::pause();
    tokio::spawn(async {
        loop {
            tokio::time::advance(Duration::from_millis(1)).await;
        }
    });
}

pub fn create_user_request(text: &str) -> ModelRequest {
    ModelRequest {
        role: Role::Planner,
        system: "Be brief.".into(),
        messages: vec![Message::User(text.into())],
        tools: Vec::new(),
        max_tokens: 4000,
        form: None,
    }
}

pub fn create_request() -> ModelRequest {
    create_user_request("Hello")
}
