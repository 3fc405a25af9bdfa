//! The embedded model as a [`Model`]. It has a thread of its own and answers one request at a time.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::thread;

use crate::{Engine, LoadOptions, ReplySink};
use futures::future::BoxFuture;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use planrail_models::{ConnectError, Delta, Model, ModelConfig, ModelError, ModelReply, ModelRequest};

/// Creates the embedded model that `config` names. The first request loads it, and reports any load error.
pub fn connect(config: &ModelConfig) -> Result<Arc<dyn Model>, ConnectError> {
    config.validate()?;
    if config.temperature.is_some_and(|temperature| temperature != 0.0) {
        return Err(ConnectError(format!("`{config}` uses greedy decoding: remove `temperature`")));
    }
    Ok(Arc::new(LocalModel {
        queue: get_or_spawn_worker(config)?,
        max_tokens: config.max_tokens.unwrap_or(u32::MAX),
        constrains_decoding: config.grammar.unwrap_or(true),
        omits_files: config.vision == Some(false),
    }))
}

struct LocalModel {
    queue: Arc<Queue>,
    max_tokens: u32,
    constrains_decoding: bool,
    omits_files: bool,
}

type Queue = UnboundedSender<(ModelRequest, ReplySender)>;

struct ReplySender(UnboundedSender<ReplyEvent>);

enum ReplyEvent {
    Text(String),
    Finished(Result<ModelReply, ModelError>),
}

impl Model for LocalModel {
    fn complete<'a>(
        &'a self,
        request: &'a ModelRequest,
        sink: &'a mut (dyn FnMut(Delta) + Send),
    ) -> BoxFuture<'a, Result<ModelReply, ModelError>> {
        Box::pin(async move {
            if !self.omits_files && request.list_files().next().is_some() {
                return Err(ModelError::Failed(
                    "the embedded model cannot see images or PDFs, and the request has one. Use a model that can, \
                     or set its `vision` to false to leave them out"
                        .into(),
                ));
            }
            let mut request = request.clone().without_files();
            request.max_tokens = request.max_tokens.min(self.max_tokens);
            request.form = request.form.filter(|_| self.constrains_decoding);

            let create_crash_error = || ModelError::Failed("the embedded model crashed".into());
            let (caller, mut events) = unbounded_channel();
            self.queue.send((request, ReplySender(caller))).map_err(|_| create_crash_error())?;
            loop {
                match events.recv().await.ok_or_else(create_crash_error)? {
                    ReplyEvent::Text(text) => sink(Delta::Text(text)),
                    ReplyEvent::Finished(outcome) => return outcome,
                }
            }
        })
    }

    fn supports_grammar(&self) -> bool {
        self.constrains_decoding
    }
}

impl ReplySender {
    fn send_event(&self, event: ReplyEvent) {
        // Sending fails only if the request was cancelled.
        let _ = self.0.send(event);
    }
}

impl ReplySink for ReplySender {
    fn write_text(&mut self, text: &str) {
        self.send_event(ReplyEvent::Text(text.to_owned()));
    }

    fn is_cancelled(&self) -> bool {
        self.0.is_closed()
    }
}

/// Roles that name the same model share one copy of it, which is freed with its last user.
fn get_or_spawn_worker(config: &ModelConfig) -> Result<Arc<Queue>, ConnectError> {
    type NameAndWindow = (String, Option<u32>);
    static RUNNING: Mutex<BTreeMap<NameAndWindow, Weak<Queue>>> = Mutex::new(BTreeMap::new());

    let mut running = planrail_util::lock(&RUNNING);
    let entry = running.entry((config.name.clone(), config.context)).or_default();
    if let Some(queue) = entry.upgrade().filter(|queue| !queue.is_closed()) {
        return Ok(queue);
    }

    let cache = dirs::cache_dir()
        .ok_or_else(|| ConnectError(format!("`{config}` needs a cache directory: set `HOME`")))?;
    let options = LoadOptions {
        cache_directory: cache.join("planrail").join("models"),
        context: config.context,
        hub_url: None,
    };
    let name = config.name.clone();
    let (queue, requests) = unbounded_channel();
    // Not `spawn_blocking`: a runtime that shuts down would wait for a download to end.
    thread::Builder::new()
        .name("planrail-model".into())
        .spawn(move || serve_requests(&name, &options, requests))
        .map_err(|error| ConnectError(format!("cannot start a thread for `{config}`: {error}")))?;
    let queue = Arc::new(queue);
    *entry = Arc::downgrade(&queue);
    Ok(queue)
}

fn serve_requests(
    name: &str,
    options: &LoadOptions,
    mut requests: UnboundedReceiver<(ModelRequest, ReplySender)>,
) {
    let mut loaded = None;
    while let Some((request, mut caller)) = requests.blocking_recv() {
        if caller.is_cancelled() {
            continue;
        }
        // A failed load is retried for each request, since a network error may be transient.
        let outcome = match loaded.take().map_or_else(|| Engine::load(name, options), Ok) {
            Ok(engine) => loaded.insert(engine).complete(&request, &mut caller),
            Err(error) => Err(ModelError::Failed(error.to_string())),
        };
        caller.send_event(ReplyEvent::Finished(outcome));
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use planrail_models::{Form, Message, Role};

    fn create_request() -> ModelRequest {
        ModelRequest {
            role: Role::Ask,
            system: String::new(),
            messages: vec![Message::User("What is the capital of France?".into())],
            tools: Vec::new(),
            max_tokens: 8000,
            form: Some(Form::Grammar("root ::= .".into())),
        }
    }

    #[tokio::test]
    async fn a_model_that_cannot_load_fails_each_request() {
        let model = connect(&ModelConfig::new("local", "./absent.gguf")).unwrap();
        for _ in 0..2 {
            let error = model.complete(&create_request(), &mut |_| {}).await.unwrap_err();
            assert!(
                error.to_string().starts_with("there is no file or directory `./absent.gguf`"),
                "{error}"
            );
        }
    }

    #[test]
    fn text_is_streamed_and_dropping_the_future_cancels_the_request() {
        let (queue, mut requests) = unbounded_channel();
        let model = LocalModel {
            queue: Arc::new(queue),
            max_tokens: 5,
            omits_files: false,
            constrains_decoding: false,
        };
        let (request, mut deltas) = (create_request(), Vec::new());
        let mut sink = |delta| deltas.push(delta);
        let mut reply = model.complete(&request, &mut sink);
        assert!((&mut reply).now_or_never().is_none());

        let (sent, mut caller) = requests.try_recv().unwrap();
        assert_eq!((sent.max_tokens, sent.form), (5, None));
        caller.write_text("Paris");
        assert!((&mut reply).now_or_never().is_none());
        assert!(!caller.is_cancelled());
        drop(reply);
        assert!(caller.is_cancelled());
        assert_eq!(deltas, [Delta::Text("Paris".into())]);
    }

    #[test]
    fn roles_share_one_copy_of_a_model() {
        let open = |name| get_or_spawn_worker(&ModelConfig::new("local", name)).unwrap();
        assert!(Arc::ptr_eq(&open("a/b"), &open("a/b")));
        assert!(!Arc::ptr_eq(&open("a/b"), &open("a/c")));
    }
}
