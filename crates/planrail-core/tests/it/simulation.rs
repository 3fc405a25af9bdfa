//! Crashes at every event boundary, with faults in tools and models, checked against the simulated server's own record.
//! Some crashes simulate an upgrade, after which the run is recovered from its record and not replayed.
//! The server is stateful. It may lose its session at a crash, or restart without the run being told.
//!
//! `PLANRAIL_SCHEDULES` sets how many schedules run, and `PLANRAIL_SEED` the first seed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use fastrand::Rng;
use planrail_core::history::{Input, LogEntry, replay_log};
use planrail_core::model::{Message, ModelError, ModelRequest, Role};
use planrail_core::tool::ToolReply;
use planrail_core::{
    Command, Decision, Event, Micros, Models, QuestionKind, Request, Run, RunConfig, RunId, ServerIdentity,
    ServerSession, Start, Status, TaskId, ToolCommand, Tools,
};
use serde_json::{Value as Json, json};

use crate::host::{NOW, Reply, create_spec, create_text_reply, fold_log};

/// `look` and `broken` are reads. `put` asks, `log` is allowed, `set` is idempotent and `post` is parallel.
static TOOLS: LazyLock<Tools> = LazyLock::new(|| {
    let tool =
        |name| create_spec("w", name, "tag value", Some(matches!(name, "look" | "broken")), Some(false));
    ["look", "broken", "put", "log", "set", "post"].map(tool).into()
});

/// Each step adds to `n`, and each call has a tag of its own.
const STEPS: &[&str] = &[
    "n += look('#', n)",
    "n += sum([look(f'#{i}', i) for i in range(2)])",
    "n += put('#', n)",
    "put('#a', 1)\nput('#b', 2)",
    "n += log('#', n)",
    "n += set_('#', n)",
    "for i in range(2):\n    post(f'#{i}', n)",
    "if look('#a', n) % 2:\n    n += put('#b', n)\nelse:\n    n += log('#c', n)",
    "try:\n    n += log('#a', n)\n    n += broken('#b', n)\nexcept:\n    n += put('#c', n)",
    "n += ask('#', n, returns=int)",
    "n += look('#a', n)\ntime.sleep(3)\nn += look('#b', 1)",
];

/// A bug in the host, to show that the simulation's checks can fail.
#[derive(Clone, Copy, PartialEq)]
enum Bug {
    None,
    IntentNotStored,
    ReadResultNotStored,
    SessionNotChecked,
}

struct Job {
    start: Start,
    /// The planner's first reply and, if that one fails, its second.
    plans: Vec<String>,
}

enum Task {
    Tool(ToolCommand),
    /// Its intent is stored. With a reply, it has also reached the tool.
    Write(ToolCommand, Option<ToolReply>),
    Model {
        task: TaskId,
        reply: Reply,
        unsent: Vec<String>,
    },
    Timer(TaskId, Micros),
}

struct Simulation<'a> {
    job: &'a Job,
    rng: Rng,
    injects_faults: bool,
    bug: Bug,
    run: Run,
    journal: Vec<LogEntry>,
    /// The time of each entry of `journal`.
    times: Vec<Micros>,
    now: Micros,
    /// The wake time of each sleep that has started, by its position in the plan. `None` once it has ended.
    wake_times: BTreeMap<String, Option<Micros>>,
    tasks: Vec<Task>,
    /// The reply to each write that reached its tool, by its arguments.
    effects: BTreeMap<String, ToolReply>,
    approved: BTreeSet<String>,
    /// The reads since the last write, and the model tasks, whose replies the run has applied.
    finished: BTreeSet<String>,
    action_count: usize,
    session_number: u32,
    restart_count: u32,
    /// The session that each write changed, by its arguments, until a user accepts the loss of that session.
    session_changes: BTreeMap<String, u32>,
}

/// Fewer than the mismatches after which a call fails.
const MAX_RESTART_COUNT: u32 = 3;

fn strip_revision(task: &TaskId) -> String {
    task.0.split_once(':').unwrap().1.to_owned()
}

fn create_identity(session_number: u32) -> ServerIdentity {
    ServerIdentity { definition: "w".into(), session: ServerSession::Open(session_number.to_string()) }
}

fn generate_job(seed: u64) -> Job {
    let mut rng = Rng::with_seed(seed);
    let steps: Vec<String> = (0..rng.usize(2..5))
        .map(|index| STEPS[rng.usize(..STEPS.len())].replace('#', &format!("s{index}")) + "\n")
        .collect();
    let whole = format!("import time\nn = 1\n{}return [n]\n", steps.concat()).replace("set_", "w.set");
    let failing = whole.replace("return [n]", "broken('end', n)");
    let plans = if rng.u8(..3) == 0 {
        vec![failing, "n += put('again', n)\nreturn [n]\n".into()]
    } else {
        vec![whole]
    };
    let tools = json!({"log": {"allow": "True"}, "set": {"allow": "True", "idempotent": true}, "post": {"parallel": true}});
    let settings = serde_json::from_value(json!({"tools": tools, "limits": {"model_calls": 1000}})).unwrap();
    let request = Request {
        goal: Some("Count".into()),
        plan: rng.bool().then(|| plans[0].clone()),
        ..Request::default()
    };
    let servers = [("w".to_owned(), create_identity(0))].into();
    let setup = RunConfig { settings, servers, models: Some(Models::default()), ..RunConfig::default() };
    Job { start: Start { id: RunId("r".into()), at: 0, now: NOW.into(), request, setup }, plans }
}

fn compute_result(args: &str) -> ToolReply {
    let args: Json = serde_json::from_str(args).unwrap();
    ToolReply::Text(
        (args["value"].as_u64().unwrap() % 7 + args["tag"].as_str().unwrap().len() as u64).to_string(),
    )
}

impl<'a> Simulation<'a> {
    fn new(job: &'a Job, seed: u64, injects_faults: bool, bug: Bug) -> Result<Self, String> {
        let (run, entry, commands) = Run::start_logged(job.start.clone(), TOOLS.clone()).unwrap();
        let journal = vec![entry];
        let (tasks, effects, approved, finished, action_count) = Default::default();
        let mut simulation = Self {
            job,
            rng: Rng::with_seed(seed),
            injects_faults,
            bug,
            run,
            journal,
            times: vec![0],
            now: 0,
            wake_times: BTreeMap::new(),
            tasks,
            effects,
            approved,
            finished,
            action_count,
            session_number: 0,
            restart_count: 0,
            session_changes: BTreeMap::new(),
        };
        simulation.execute_commands(commands)?;
        Ok(simulation)
    }

    /// Runs to the end, with a crash after the given number of actions and at random.
    fn run_to_end(&mut self, crash_at: Option<usize>) -> Result<(String, Vec<String>), String> {
        while self.run.status() != Status::Done {
            self.action_count += 1;
            if self.action_count > 2000 {
                return Err("the run does not end".into());
            }
            if self.restart_count < MAX_RESTART_COUNT && self.should_inject_fault(25) {
                self.restart_count += 1;
                self.session_number += 1;
            }
            match self.run.status() {
                Status::Failed if !self.run.is_resumable() => {
                    return Err(format!("{:?}", self.run.outcome().error));
                }
                Status::Failed => self.simulate_crash()?,
                _ if Some(self.action_count) == crash_at || self.should_inject_fault(60) => {
                    self.simulate_crash()?
                }
                Status::Waiting => self.decide_questions()?,
                _ => self.advance_random_task()?,
            }
        }
        Ok((self.run.outcome().value.unwrap().get().to_owned(), self.effects.keys().cloned().collect()))
    }

    fn should_inject_fault(&mut self, period: u8) -> bool {
        self.injects_faults && self.rng.u8(..period) == 0
    }

    fn simulate_crash(&mut self) -> Result<(), String> {
        self.tasks.clear();
        self.now += 2_000_000;
        let (start, outcome) = (&self.job.start, self.run.outcome());
        let stored: Vec<LogEntry> =
            serde_json::from_str(&serde_json::to_string(&self.journal).unwrap()).unwrap();
        if self.bug == Bug::None && self.should_inject_fault(3) {
            let (run, entry) =
                Run::recover(start.clone(), TOOLS.clone(), &fold_log(start, &stored), &outcome).unwrap();
            self.run = run;
            self.journal.push(entry);
            self.times.push(self.now);
            // A plan that never passed the checker is written again, and so are its reads.
            if self.run.describe_plan().is_none() || outcome.replans > 0 {
                self.finished.clear();
            }
        } else {
            let read_log = || self.times.iter().copied().zip(stored.iter().cloned()).map(Ok::<_, String>);
            let replayed = replay_log(start, &TOOLS, (&outcome, 0), read_log)?;
            self.run =
                replayed.map_err(|divergence| format!("the replay diverged: {}", divergence.reason))?.run;
        }
        self.session_number += u32::from(self.rng.bool());
        let servers = [("w".to_owned(), create_identity(self.session_number))].into();
        self.step(Event::Resumed {
            setup: Box::new(RunConfig { servers, ..self.job.start.setup.clone() }),
            react: false,
        })
    }

    /// The reply for a call that the host must not send in the current session.
    fn find_mismatch(&self, call: &ToolCommand) -> Option<ToolReply> {
        let actual = create_identity(self.session_number);
        let is_rejected = self.bug != Bug::SessionNotChecked && !actual.satisfies(call.identity.as_ref()?);
        is_rejected.then(|| ToolReply::ServerMismatch(Box::new(actual)))
    }

    /// Fails if the call reaches the server without the state that another call left in an earlier session.
    fn enter_session(&mut self, call: &ToolCommand) -> Result<(), String> {
        let is_lost =
            |(args, session): (&String, &u32)| **args != *call.args && *session != self.session_number;
        if self.session_changes.iter().any(is_lost) {
            return Err(format!("a call ran in another session without consent: {}", call.args));
        }
        if call.write {
            self.session_changes.insert(call.args.to_string(), self.session_number);
        }
        Ok(())
    }

    fn step(&mut self, event: Event) -> Result<(), String> {
        let (entry, commands) = self.run.step_logged(self.now, event).map_err(|error| error.to_string())?;
        let dropped = match &entry.input {
            Input::Event(Event::WriteIntent { .. }) => self.bug == Bug::IntentNotStored,
            Input::Event(Event::ToolReplied { task, .. }) => {
                self.bug == Bug::ReadResultNotStored && task.0.contains("look")
            }
            _ => false,
        };
        if !dropped {
            self.journal.push(entry);
            self.times.push(self.now);
        }
        self.execute_commands(commands)
    }

    fn execute_commands(&mut self, commands: Vec<Command>) -> Result<(), String> {
        for command in commands {
            match command {
                Command::CallTool(call) if self.finished.contains(&*call.args) => {
                    return Err(format!("a finished read was repeated: {}", call.args));
                }
                Command::CallModel { task, .. } if self.finished.contains(&*task.0) => {
                    return Err(format!("a finished reply was repeated: {task}"));
                }
                Command::CallTool(call) if self.wake_times.values().any(Option::is_some) => {
                    return Err(format!("a call was made during a sleep: {}", call.args));
                }
                Command::StartTimer { task, wake_time } => {
                    if *self.wake_times.entry(strip_revision(&task)).or_insert(Some(wake_time))
                        != Some(wake_time)
                    {
                        return Err(format!("a sleep was repeated or changed its wake time: {task}"));
                    }
                    self.tasks.push(Task::Timer(task, wake_time));
                }
                Command::CallTool(call) => self.tasks.push(Task::Tool(call)),
                Command::CallModel { task, request } => {
                    let text = self.build_model_reply(&request);
                    let lines = text.split_inclusive('\n').rev().filter(|_| request.role == Role::Planner);
                    self.tasks.push(Task::Model {
                        task,
                        unsent: lines.map(str::to_owned).collect(),
                        reply: create_text_reply(&text),
                    });
                }
                Command::Abort(aborted) => self.tasks.retain(|task| match task {
                    Task::Tool(ToolCommand { task, .. })
                    | Task::Model { task, .. }
                    | Task::Timer(task, _) => *task != aborted,
                    Task::Write(..) => true,
                }),
                Command::Notify(_) => {}
            }
        }
        Ok(())
    }

    fn build_model_reply(&self, request: &ModelRequest) -> String {
        match (request.role, request.messages.last()) {
            (Role::Planner, _) => self.job.plans[request.messages.len() / 2].clone(),
            (Role::Ask, Some(Message::User(question))) => (question.len() % 5).to_string(),
            _ => "Counted.".into(),
        }
    }

    /// Advances one task by one stage.
    fn advance_random_task(&mut self) -> Result<(), String> {
        if self.tasks.is_empty() {
            return Err("the run is running with nothing in flight".into());
        }
        match self.tasks.swap_remove(self.rng.usize(..self.tasks.len())) {
            Task::Timer(task, wake_time) => {
                self.now = self.now.max(wake_time);
                self.wake_times.insert(strip_revision(&task), None);
                self.step(Event::TimerFired { task })
            }
            Task::Tool(call) if call.write => {
                self.tasks.push(Task::Write(call.clone(), None));
                self.step(call.to_intent_event())
            }
            Task::Tool(call) | Task::Write(call, None) if let Some(reply) = self.find_mismatch(&call) => {
                self.step(Event::ToolReplied { task: call.task, reply })
            }
            Task::Tool(call) if call.tool == "broken" => {
                self.enter_session(&call)?;
                self.step(Event::ToolReplied { task: call.task, reply: ToolReply::Error("no".into()) })
            }
            Task::Tool(call) => {
                self.enter_session(&call)?;
                self.finished.insert(call.args.to_string());
                self.step(Event::ToolReplied { task: call.task, reply: compute_result(&call.args) })
            }
            Task::Write(call, _) if self.should_inject_fault(12) => {
                self.step(Event::ToolReplied { task: call.task, reply: ToolReply::NoResponse("gone".into()) })
            }
            Task::Write(call, None) => {
                if matches!(call.tool.as_str(), "put" | "post") && !self.approved.contains(&*call.args) {
                    return Err(format!("a write was not approved: {}", call.args));
                }
                self.enter_session(&call)?;
                let reply = compute_result(&call.args);
                if self.effects.insert(call.args.to_string(), reply.clone()).is_some() && call.tool != "set" {
                    return Err(format!("a write ran twice: {}", call.args));
                }
                self.finished.retain(|key| !key.starts_with('{'));
                self.tasks.push(Task::Write(call, Some(reply)));
                Ok(())
            }
            Task::Write(call, Some(reply)) => self.step(Event::ToolReplied { task: call.task, reply }),
            Task::Model { task, .. } if self.should_inject_fault(30) => {
                self.step(Event::ModelReplied { task, reply: Err(ModelError::Failed("503".into())) })
            }
            Task::Model { task, reply, .. } if task.0.ends_with(":plan") && self.should_inject_fault(30) => {
                let unsent = reply
                    .as_ref()
                    .unwrap()
                    .turn
                    .text
                    .split_inclusive('\n')
                    .rev()
                    .map(str::to_owned)
                    .collect();
                self.tasks.push(Task::Model { task: task.clone(), reply, unsent });
                self.step(Event::ModelRestarted { task })
            }
            Task::Model { task, reply, mut unsent } => match unsent.pop() {
                Some(text) => {
                    self.tasks.push(Task::Model { task: task.clone(), reply, unsent });
                    self.step(Event::PlanText { task, text })
                }
                None => {
                    self.finished.insert(task.to_string());
                    self.step(Event::ModelReplied { task, reply })
                }
            },
        }
    }

    /// The user approves some questions, and looks up the result of a write with an unknown outcome.
    fn decide_questions(&mut self) -> Result<(), String> {
        let mut waiting = self.run.outcome().waiting;
        if waiting.is_empty() {
            return Err("the run waits with no question".into());
        }
        self.rng.shuffle(&mut waiting);
        waiting.truncate(self.rng.usize(1..=waiting.len()));
        let decisions = waiting.into_iter().map(|question| {
            let decision = match (question.kind, self.effects.get(question.args.get())) {
                (QuestionKind::UnknownOutcome, Some(ToolReply::Text(result))) => {
                    Decision::Resolve(result.clone())
                }
                (QuestionKind::UnknownOutcome, _) => Decision::Retry,
                (QuestionKind::SessionLost, _) => {
                    self.session_changes.retain(|_, session| *session == self.session_number);
                    Decision::Approve
                }
                _ => {
                    self.approved.insert(question.args.get().to_owned());
                    Decision::Approve
                }
            };
            (question.id, decision)
        });
        let decisions = decisions.collect();
        self.step(Event::Decided(decisions))
    }
}

/// For each job, one undisturbed run, then a schedule for each of its event boundaries.
fn run_schedules(first_seed: u64, schedules: usize, bug: Bug) -> Result<usize, String> {
    let mut schedule_count = 0;
    for seed in first_seed.. {
        let job = generate_job(seed);
        let context = |error: String| format!("{error}\nseed {seed}:\n{}", job.plans.join("---\n"));
        let mut baseline = Simulation::new(&job, seed, false, Bug::None).map_err(context)?;
        let expected = baseline.run_to_end(None).map_err(context)?;
        for crash_at in 1..=baseline.action_count {
            // The first schedule of each pair repeats the baseline run up to its crash; the second adds faults.
            for (order, injects_faults) in [(seed, false), (seed ^ (crash_at as u64) << 32, true)] {
                let actual = Simulation::new(&job, order, injects_faults, bug)
                    .and_then(|mut simulation| simulation.run_to_end(Some(crash_at)))
                    .map_err(context)?;
                if actual != expected {
                    return Err(context(format!("a crash at {crash_at} gave {actual:?}, not {expected:?}")));
                }
                schedule_count += 1;
            }
        }
        if schedule_count >= schedules {
            break;
        }
    }
    Ok(schedule_count)
}

#[test]
fn no_crash_or_fault_repeats_write_or_changes_value() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let schedule_count =
        run_schedules(number("PLANRAIL_SEED", 0) as u64, number("PLANRAIL_SCHEDULES", 2000), Bug::None);
    println!("{} schedules", schedule_count.unwrap_or_else(|error| panic!("{error}")));
}

#[test]
fn simulation_detects_injected_bugs() {
    let first_line =
        |seed, bug| run_schedules(seed, 1, bug).err().map(|error| error.lines().next().unwrap().to_owned());
    for (bug, expected_error) in [
        (Bug::IntentNotStored, "a write ran twice"),
        (Bug::ReadResultNotStored, "a finished read was repeated"),
        (Bug::SessionNotChecked, "a call ran in another session"),
    ] {
        assert!(
            (0..40).filter_map(|seed| first_line(seed, bug)).any(|error| error.starts_with(expected_error)),
            "{expected_error}"
        );
    }
}
