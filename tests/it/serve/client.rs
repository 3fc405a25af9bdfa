//! A running `planrail serve`, and a client that validates each request and response against its OpenAPI document.

use std::io::{BufRead, BufReader};
use std::ops::Deref;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value as Json, json};
use sse_stream::SseStream;

use crate::test_env::{CliOutput, TIMEOUT, TestEnv, as_str};

/// Dereferences to a client with the admin token.
pub struct TestServer {
    pub process: Child,
    admin: ApiClient,
}

#[derive(Clone)]
pub struct ApiClient {
    pub url: String,
    pub token: String,
    pub document: Arc<Json>,
    client: reqwest::Client,
}

impl TestServer {
    pub async fn start(env: &TestEnv, flags: &[&str]) -> Self {
        Self::from_command(env.build_command(&[&["serve", "--json", "--port", "0"], flags].concat())).await
    }

    pub async fn from_command(mut command: Command) -> Self {
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let startup_info: Json = line.parse().unwrap();
        let url = as_str(&startup_info["url"]).replace("0.0.0.0", "127.0.0.1");
        let token = startup_info["token"].as_str().unwrap_or_default().to_owned();
        let client = reqwest::Client::builder().no_proxy().timeout(TIMEOUT).build().unwrap();
        let mut server = Self { process, admin: ApiClient { url, token, document: Arc::default(), client } };
        let response = server.build_anonymous_request(Method::GET, "/openapi.json").send().await.unwrap();
        server.admin.document = response.json().await.unwrap();
        server
    }
}

impl Deref for TestServer {
    type Target = ApiClient;

    fn deref(&self) -> &ApiClient {
        &self.admin
    }
}

impl ApiClient {
    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.to_owned(), ..self.clone() }
    }

    /// A request with no token.
    pub fn build_anonymous_request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    pub fn build_request(&self, method: Method, path: &str) -> RequestBuilder {
        self.build_anonymous_request(method, path).bearer_auth(&self.token)
    }

    pub async fn get(&self, path: &str) -> Json {
        self.send(self.build_request(Method::GET, path), 200).await
    }

    pub async fn post(&self, path: &str, body: Json, status: u16) -> Json {
        self.send(self.build_request(Method::POST, path).json(&body), status).await
    }

    /// Runs a job until it stops.
    pub async fn run_job(&self, job: Json) -> Json {
        self.post("/api/runs?wait=true", job, 201).await
    }

    /// Posts to one of a run's actions, and waits for the run to stop.
    pub async fn post_action(&self, outcome: &Json, action: &str, body: Json, status: u16) -> Json {
        self.post(&format!("{}/{action}?wait=true", get_run_path(outcome)), body, status).await
    }

    pub async fn wait_until_stopped(&self, outcome: &Json) -> Json {
        self.get(&format!("{}?wait=true", get_run_path(outcome))).await
    }

    /// Waits until the run is in the list of runs. Temporal's index is eventually consistent.
    pub async fn wait_until_listed(&self, outcome: &Json) {
        let poll = async {
            while !get_run_ids(&self.get("/api/runs").await).contains(&&outcome["run"]) {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        tokio::time::timeout(TIMEOUT, poll).await.unwrap();
    }

    /// Asserts that the response has `status` and matches the document, and that an accepted request matches it too.
    pub async fn send(&self, request: RequestBuilder, status: u16) -> Json {
        let request = request.build().unwrap();
        let response = self.client.execute(request.try_clone().unwrap()).await.unwrap();
        let (actual_status, reply) = (response.status(), response.json::<Json>().await.unwrap());
        assert_eq!(actual_status, status, "{} {}: {reply}", request.method(), request.url());

        let mut segments: Vec<_> = request.url().path().split('/').collect();
        segments.iter_mut().skip(3).take(1).for_each(|run| *run = "{run}");
        let operation = &self.document["paths"][segments.join("/")][request.method().as_str().to_lowercase()];
        let get_schema =
            |part: &Json| self.resolve_ref(part)["content"]["application/json"]["schema"].clone();
        self.assert_valid(get_schema(&operation["responses"][status.to_string()]), &reply);
        if actual_status.is_success() {
            if let Some(body) = request.body().filter(|_| !operation["requestBody"].is_null()) {
                self.assert_valid(
                    get_schema(&operation["requestBody"]),
                    &serde_json::from_slice(body.as_bytes().unwrap()).unwrap(),
                );
            }
            let parameters = operation["parameters"].as_array().unwrap();
            for (name, _) in request.url().query_pairs() {
                assert!(parameters.iter().any(|known| self.resolve_ref(known)["name"] == *name), "`{name}`");
            }
        }
        reply
    }

    /// Yields each event as `NAME DETAIL`, such as `outcome done` or `notice call_started`.
    pub async fn stream_events(&self, outcome: &Json) -> impl Stream<Item = String> + Unpin + use<'_> {
        let response = self
            .build_request(Method::GET, &format!("{}/events", get_run_path(outcome)))
            .send()
            .await
            .unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        SseStream::from_bytes_stream(response.bytes_stream()).map(|event| {
            let event = event.unwrap();
            let (name, data) = (event.event.unwrap(), event.data.unwrap().parse().unwrap());
            let (schema, detail) = if name == "notice" { ("Notice", "type") } else { ("RunState", "status") };
            self.assert_valid(json!({"$ref": format!("#/components/schemas/{schema}")}), &data);
            format!("{name} {}", as_str(&data[detail]))
        })
    }

    fn resolve_ref<'a>(&'a self, part: &'a Json) -> &'a Json {
        part["$ref"]
            .as_str()
            .map_or(part, |pointer| self.document.pointer(pointer.trim_start_matches('#')).unwrap())
    }

    fn assert_valid(&self, mut schema: Json, value: &Json) {
        assert!(schema.is_object(), "the document has no schema for {value}");
        schema["components"] = self.document["components"].clone();
        if let Err(error) = jsonschema::validate(&schema, value) {
            panic!("{error} at `{}` in {value}", error.instance_path());
        }
    }
}

/// Stops the server with SIGKILL.
impl Drop for TestServer {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

/// Runs `command`, which is `planrail token create --json`, and returns the token.
pub fn read_created_token(mut command: Command) -> String {
    let output = CliOutput::wait_for(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
    as_str(&output.assert_exit(0).parse_json()["token"]).to_owned()
}

/// Creates a named token. `arguments` are its name and flags, separated by spaces.
pub fn create_token(env: &TestEnv, arguments: &str) -> String {
    let arguments: Vec<_> = ["token", "create", "--json"].into_iter().chain(arguments.split(' ')).collect();
    read_created_token(env.build_command(&arguments))
}

/// Returns the `run` of each item of `list`.
pub fn get_run_ids(list: &Json) -> Vec<&Json> {
    list.as_array().unwrap().iter().map(|item| &item["run"]).collect()
}

pub fn get_run_path(outcome: &Json) -> String {
    format!("/api/runs/{}", as_str(&outcome["run"]))
}

/// Returns the ids of a run's pending questions.
pub fn get_question_ids(outcome: &Json) -> Vec<&str> {
    outcome["waiting"].as_array().unwrap().iter().map(|question| as_str(&question["id"])).collect()
}
