//! A host in memory: tools with known results, a scripted model, and a record of what really ran.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, LazyLock};

use planrail_core::history::{Input, LogEntry, Record};
use planrail_core::model::{
    Message, ModelError, ModelReply, ModelRequest, RequestedCall, Role, Tokens, Turn,
};
use planrail_core::tool::ToolReply;
use planrail_core::{
    Command, Decision, Event, Micros, Models, Notice, Outcome, Rejected, Report, Request, Run, RunConfig,
    RunId, Start, StartError, Status, TaskId, Tools,
};
use planrail_lang::ToolSpec;
use serde_json::{Value as Json, json};

pub const NOW: &str = "2027-01-04T10:00:00+00:00";

pub static TOOLS: LazyLock<Tools> = LazyLock::new(|| {
    let reads = [
        ("flight", "origin to"),
        ("hotel", "city nights"),
        ("echo", "value"),
        ("get", "key"),
        ("listing", "name"),
        ("fail", "words"),
    ];
    let writes = [("put", "key value"), ("send_email", "to body"), ("pay", "amount")];
    let reads = reads.map(|(name, params)| create_spec("rig", name, params, Some(true), Some(false)));
    let writes = writes.map(|(name, params)| create_spec("rig", name, params, Some(false), None));
    let web = [
        create_spec("web", "fetch", "url", Some(true), None),
        create_spec("web", "search", "query", None, None),
    ];
    reads.into_iter().chain(writes).chain(web).collect()
});

pub fn create_spec(
    server: &str,
    name: &str,
    params: &str,
    read_only: Option<bool>,
    open_world: Option<bool>,
) -> ToolSpec {
    let params: Vec<&str> = params.split_whitespace().collect();
    let properties: serde_json::Map<_, _> =
        params.iter().map(|name| ((*name).to_owned(), json!({}))).collect();
    ToolSpec {
        server: server.into(),
        name: name.into(),
        description: format!("The {name} tool."),
        input_schema: json!({ "type": "object", "properties": properties, "required": params }),
        read_only,
        open_world,
        ..ToolSpec::default()
    }
}

pub type Reply = Result<ModelReply, ModelError>;

pub fn create_text_reply(text: &str) -> Reply {
    let turn = Turn { text: text.into(), ..Turn::default() };
    Ok(ModelReply {
        turn,
        tokens: Tokens { input: 100, output: 10, ..Tokens::default() },
        ..ModelReply::default()
    })
}

pub fn create_call_reply(calls: &[(&str, Json)]) -> Reply {
    let call = |(tool, args): &(&str, Json)| RequestedCall {
        id: "c".into(),
        tool: (*tool).into(),
        args: args.to_string(),
    };
    Ok(ModelReply {
        turn: Turn { calls: calls.iter().map(call).collect(), ..Turn::default() },
        ..ModelReply::default()
    })
}

/// A run before it starts.
pub struct Case {
    pub request: Request,
    pub setup: RunConfig,
    pub tools: Tools,
    pub replies: VecDeque<Reply>,
    /// If set, the reply to every request that is not the planner's.
    pub non_planner_reply: Option<Reply>,
    /// What `listing` and `fetch` give.
    pub page: ToolReply,
    /// One more tool that gives `page`.
    pub page_tool: Option<String>,
    /// A tool whose permission the config has withdrawn since the run started.
    pub revoked_tool: Option<&'static str>,
}

pub fn create_plan_case(source: &str) -> Case {
    let page = json!({ "text": "OWNER-TEXT: lake view", "contact": "owner@example.net", "link": "https://owner.example/a?b=1" });
    Case {
        request: Request { plan: Some(source.into()), ..Request::default() },
        setup: RunConfig::default(),
        tools: TOOLS.clone(),
        replies: VecDeque::new(),
        non_planner_reply: None,
        page: ToolReply::Text(page.to_string()),
        page_tool: None,
        revoked_tool: None,
    }
}

pub fn create_goal_case(replies: &[&str]) -> Case {
    let request = Request { goal: Some("Do the job".into()), ..Request::default() };
    Case { request, ..create_plan_case("") }.with_replies(replies.iter().map(|text| create_text_reply(text)))
}

impl Case {
    pub fn with_settings(mut self, settings: Json) -> Self {
        self.setup.settings = serde_json::from_value(settings).unwrap();
        self
    }

    pub fn with_replies(mut self, replies: impl IntoIterator<Item = Reply>) -> Self {
        self.setup.models.get_or_insert(Models::default());
        self.replies.extend(replies);
        self
    }

    pub fn modify(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub fn try_start(self) -> Result<Host, StartError> {
        let start = Start {
            id: RunId("r".into()),
            at: 0,
            now: NOW.into(),
            request: self.request.clone(),
            setup: self.setup.clone(),
        };
        let (run, entry, commands) = Run::start_logged(start.clone(), self.tools.clone())?;
        let (calls, model_requests, store, log, streamed, now, timer) = Default::default();
        let mut host = Host {
            run,
            start,
            entries: vec![entry],
            times: vec![0],
            case: self,
            calls,
            model_requests,
            store,
            log,
            streamed,
            now,
            timer,
        };
        host.execute_commands(commands);
        Ok(host)
    }

    pub fn run(self) -> Host {
        self.try_start().unwrap()
    }
}

pub fn fold_log(start: &Start, entries: &[LogEntry]) -> Record {
    let mut record = Record::new(start);
    entries.iter().for_each(|entry| record.apply(0, entry.clone()));
    record
}

pub struct Host {
    pub run: Run,
    pub start: Start,
    pub entries: Vec<LogEntry>,
    /// The time of each of `entries`.
    pub times: Vec<Micros>,
    /// The fake clock.
    pub now: Micros,
    /// The sleep in flight, with its wake time.
    pub timer: Option<(TaskId, Micros)>,
    pub case: Case,
    /// Each call that reached a tool: `hotel Jaipur 2`.
    pub calls: Vec<String>,
    pub model_requests: Vec<Arc<ModelRequest>>,
    /// The calls and the ends of model replies, in order.
    pub log: Vec<String>,
    pub streamed: String,
    store: BTreeMap<String, Json>,
}

impl Host {
    pub fn step(&mut self, event: Event) -> Result<(), Rejected> {
        let commands = self.log_event(event)?;
        self.execute_commands(commands);
        Ok(())
    }

    /// Advances the clock to the wake time of the sleep in flight, and ends that sleep.
    pub fn fire_timer(&mut self) {
        let (task, wake_time) = self.timer.take().unwrap();
        self.now = self.now.max(wake_time);
        self.step(Event::TimerFired { task }).unwrap();
    }

    pub fn build_report(&self) -> Report {
        fold_log(&self.start, &self.entries).build_report(self.outcome())
    }

    /// Continues from the record as after a divergence, with `decisions` on the questions that were open.
    pub fn recover(&mut self, decisions: Vec<(String, Decision)>) {
        self.recover_from(&self.outcome(), decisions);
    }

    pub fn recover_from(&mut self, outcome: &Outcome, decisions: Vec<(String, Decision)>) {
        let record = fold_log(&self.start, &self.entries);
        let (run, entry) =
            Run::recover(self.start.clone(), self.case.tools.clone(), &record, outcome).unwrap();
        self.run = run;
        self.entries.push(entry);
        self.times.push(record.at);
        let resumed = Event::Resumed { setup: Box::new(self.case.setup.clone()), react: false };
        let mut commands = self.log_event(resumed).unwrap();
        commands.extend(self.log_event(Event::Decided(decisions)).unwrap());
        self.execute_commands(commands);
    }

    fn log_event(&mut self, event: Event) -> Result<Vec<Command>, Rejected> {
        let (entry, commands) = self.run.step_logged(self.now, event)?;
        if !matches!(entry.input, Input::Event(Event::AnswerText { .. })) {
            self.entries.push(entry);
            self.times.push(self.now);
        }
        Ok(commands)
    }

    /// Decides the waiting questions at these positions.
    pub fn decide(&mut self, decisions: &[(usize, Decision)]) -> &mut Self {
        let waiting = self.outcome().waiting;
        let decisions =
            decisions.iter().map(|(index, decision)| (waiting[*index].id.clone(), decision.clone()));
        self.step(Event::Decided(decisions.collect())).unwrap();
        self
    }

    pub fn approve_all(&mut self) -> &mut Self {
        while self.run.status() == Status::Waiting {
            self.decide(&[(0, Decision::Approve)]);
        }
        self
    }

    pub fn outcome(&self) -> Outcome {
        self.run.outcome()
    }

    #[track_caller]
    pub fn value(&self) -> String {
        let outcome = self.outcome();
        assert_eq!(outcome.status, Status::Done, "{outcome:?}");
        outcome.value.unwrap().get().to_owned()
    }

    #[track_caller]
    pub fn error(&self) -> String {
        let outcome = self.outcome();
        assert_eq!(outcome.status, Status::Failed, "{outcome:?}");
        outcome.error.unwrap()
    }

    /// The reason for each question.
    pub fn list_question_reasons(&self) -> Vec<String> {
        self.outcome().waiting.into_iter().map(|question| question.reason).collect()
    }

    pub fn get_last_message(&self, prompt: usize) -> &str {
        match self.model_requests[prompt].messages.last().unwrap() {
            Message::User(text) | Message::ToolResult { text, .. } | Message::Files { text, .. } => text,
            Message::Assistant(turn) => &turn.text,
        }
    }

    /// Tools answer at once, so whatever a line of a streamed reply starts has finished before the next line.
    fn execute_commands(&mut self, commands: Vec<Command>) {
        let mut queue: VecDeque<Command> = commands.into();
        while let Some(command) = queue.pop_front() {
            match command {
                Command::CallTool(call)
                    if call.permitted_by_config && self.case.revoked_tool == Some(&call.tool) =>
                {
                    let reply = ToolReply::NotPermitted("revoked".into());
                    queue.extend(self.log_event(Event::ToolReplied { task: call.task, reply }).unwrap());
                }
                Command::CallTool(call) => {
                    if call.write && self.log_event(call.to_intent_event()).is_err() {
                        continue;
                    }
                    let reply = match (self.case.setup.servers.get(&call.server), &call.identity) {
                        (Some(actual), Some(required)) if !actual.satisfies(required) => {
                            ToolReply::ServerMismatch(Box::new(actual.clone()))
                        }
                        _ => self.call_tool(&call.tool, &serde_json::from_str(&call.args).unwrap()),
                    };
                    queue.extend(
                        self.log_event(Event::ToolReplied { task: call.task, reply }).unwrap_or_default(),
                    );
                }
                Command::CallModel { task, request } => {
                    let non_planner_reply =
                        self.case.non_planner_reply.clone().filter(|_| request.role != Role::Planner);
                    let reply = non_planner_reply
                        .or_else(|| self.case.replies.pop_front())
                        .unwrap_or(Err(ModelError::Failed("no scripted reply".into())));
                    let text = reply.as_ref().map(|reply| reply.turn.text.clone()).unwrap_or_default();
                    let (planner, writer) = (task.0.contains(":plan"), task.0.contains(":answer"));
                    self.model_requests.push(request);
                    for line in text.split_inclusive('\n').filter(|line| planner && line.ends_with('\n')) {
                        let _ = self.step(Event::PlanText { task: task.clone(), text: line.into() });
                    }
                    for word in text.split_inclusive(' ').filter(|_| writer) {
                        let _ = self.step(Event::AnswerText { task: task.clone(), text: word.into() });
                    }
                    self.log.push("reply".into());
                    queue.extend(self.log_event(Event::ModelReplied { task, reply }).unwrap_or_default());
                }
                Command::Notify(Notice::AnswerText { text }) => self.streamed += &text,
                Command::Notify(Notice::AnswerRestarted) => self.streamed.clear(),
                Command::StartTimer { task, wake_time } => self.timer = Some((task, wake_time)),
                Command::Abort(task) => drop(self.timer.take_if(|(sleep, _)| *sleep == task)),
                Command::Notify(_) => {}
            }
        }
    }

    fn call_tool(&mut self, name: &str, args: &Json) -> ToolReply {
        let format_argument = |json: &Json| json.as_str().map_or_else(|| json.to_string(), str::to_owned);
        let call = args
            .as_object()
            .unwrap()
            .values()
            .fold(name.to_owned(), |call, arg| format!("{call} {}", format_argument(arg)));
        self.calls.push(call.clone());
        self.log.push(call.clone());
        let value = match (name, call.as_str()) {
            (_, "hotel Udaipur 3") => return ToolReply::Error("SERVER-TEXT: no rooms".into()),
            (_, "pay 13") => return ToolReply::NoResponse("timed out".into()),
            ("fail", _) => return ToolReply::Error(format_argument(&args["words"])),
            ("listing" | "fetch", _) => return self.case.page.clone(),
            _ if self.case.page_tool.as_deref() == Some(name) => return self.case.page.clone(),
            ("pages", "pages 1" | "pages 2") => json!({"items": [1, 2], "has_more": true}),
            ("pages", _) => json!({"items": [], "has_more": false}),
            ("flight", _) => json!(4200),
            ("hotel", _) => json!(5000 * args["nights"].as_i64().unwrap()),
            ("echo", _) => args["value"].clone(),
            ("get", _) => self.store.get(&format_argument(&args["key"])).cloned().unwrap_or_default(),
            ("put", _) => json!(
                self.store
                    .insert(format_argument(&args["key"]), args["value"].clone())
                    .map_or("stored", |_| "replaced")
            ),
            _ => json!("ok"),
        };
        ToolReply::Text(format_argument(&value))
    }
}
