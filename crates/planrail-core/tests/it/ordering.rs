//! Which reads run in parallel, and which wait.

use planrail_core::tool::ToolReply;
use planrail_core::{Command, Event, Run, Status, TaskId, ToolCommand};
use serde_json::Value as Json;

use crate::host::{Case, create_goal_case, create_plan_case, create_text_reply};
use crate::manual::start_run;

/// A host that replies to calls only when the test says so.
struct Scheduler {
    run: Run,
    in_flight: Vec<ToolCommand>,
    model_task: Option<TaskId>,
}

impl Scheduler {
    fn new(case: Case) -> Self {
        let (run, commands) = start_run(case);
        let mut scheduler = Self { run, in_flight: Vec::new(), model_task: None };
        scheduler.add_commands(commands);
        scheduler
    }

    fn add_commands(&mut self, commands: Vec<Command>) {
        for command in commands {
            match command {
                Command::CallTool(call) => self.in_flight.push(call),
                Command::CallModel { task, .. } => self.model_task = Some(task),
                Command::Abort(task) => self.in_flight.retain(|call| call.task != task),
                _ => {}
            }
        }
    }

    fn send_event(&mut self, event: Event) {
        let commands = self.run.step(0, event).unwrap();
        self.add_commands(commands);
    }

    fn stream_text(&mut self, text: &str) {
        for line in text.split_inclusive('\n') {
            self.send_event(Event::PlanText { task: self.model_task.clone().unwrap(), text: line.into() });
        }
    }

    fn end_reply(&mut self, text: &str) {
        self.send_event(Event::ModelReplied {
            task: self.model_task.clone().unwrap(),
            reply: create_text_reply(text),
        });
    }

    /// Replies to all calls in flight, until there are none. Returns each round's arguments: `1 2 | 3`.
    fn run_rounds(&mut self) -> String {
        let mut rounds = Vec::new();
        while !self.in_flight.is_empty() {
            let mut arguments = Vec::new();
            for call in std::mem::take(&mut self.in_flight) {
                let args: Json = serde_json::from_str(&call.args).unwrap();
                let argument = args.as_object().unwrap().values().next().unwrap().to_string();
                arguments.push(argument.clone());
                let reply =
                    if call.tool == "fail" { ToolReply::Error(argument) } else { ToolReply::Text(argument) };
                self.send_event(Event::ToolReplied { task: call.task, reply });
            }
            arguments.sort();
            rounds.push(arguments.join(" "));
        }
        assert_ne!(self.run.status(), Status::Waiting);
        rounds.join(" | ")
    }
}

#[track_caller]
fn check_rounds(source: &str, expected: &str) {
    assert_eq!(Scheduler::new(create_plan_case(source)).run_rounds(), expected, "{source}");
}

#[test]
fn reads_whose_results_are_used_run_in_parallel() {
    check_rounds(
        "a = echo(1)\nb = [echo(n) for n in (2, 3)]\nif echo(4):\n    a = 0\nreturn [a, b]",
        "1 2 3 4",
    );
    check_rounds("rows = {}\nfor n in (1, 2):\n    rows[n] = echo(n)\nreturn rows", "1 2");
}

#[test]
fn read_whose_result_is_unused_is_barrier_on_its_server() {
    for effect in ["echo(3)", "_ = echo(3)", "x = echo(3)\ny = [x]", "[echo(n) for n in [3]]"] {
        let source = format!("a = [get(1), get(2)]\n{effect}\nreturn [a, get(4), get(5), fetch(6)]");
        check_rounds(&source, "1 2 6 | 3 | 4 5");
    }
    check_rounds("if get(1):\n    echo(2)\nreturn get(3)", "1 | 2 | 3");
    check_rounds("if get(0):\n    echo(2)\nreturn get(3)", "0 | 3");
    check_rounds("for n in range(3):\n    echo(n)", "0 | 1 | 2");
}

#[test]
fn failed_effect_call_skips_later_calls_unless_it_is_caught() {
    check_rounds("fail(1)\nreturn get(2)", "1");
    check_rounds("try:\n    fail(1)\nexcept:\n    echo(2)\nreturn get(3)", "1 | 2 | 3");
}

#[test]
fn sequential_server_gets_its_calls_in_plan_order() {
    let source = "a = echo(echo(1) + 1)\nb = echo(3) if echo(9) else 0\n\
        try:\n    c = fail(4)\nexcept:\n    c = echo(5)\nreturn [a, b, c, echo(6), fetch(7), fetch(8)]";
    let case = create_plan_case(source).modify(|case| case.setup.sequential_servers = vec!["rig".into()]);
    assert_eq!(Scheduler::new(case).run_rounds(), "1 7 8 | 2 | 9 | 3 | 4 | 5 | 6");
}

#[test]
fn open_world_read_waits_for_earlier_assertions() {
    for guard in ["assert echo(N)", "if not echo(N):\n    raise ValueError('no')"] {
        let source = format!("a = fetch(2)\n{guard}\nreturn [a, get(3), fetch(4), fetch(5)]");
        check_rounds(&source.replace('N', "0"), "0 2 3");
        check_rounds(&source.replace('N', "1"), "1 2 3 | 4 5");
    }
    let caught =
        "try:\n    assert echo(0)\n    a = fetch(1)\nexcept:\n    a = fetch(2)\nreturn [a, fetch(3)]";
    check_rounds(caught, "0 | 2 3");
}

#[test]
fn reads_start_while_plan_streams_unless_text_may_be_reasoning() {
    let code = "a = echo(1)\nb = echo(2)\nc = 0\n";
    for (opening, call_count) in [
        ("", 2),
        ("```python\n", 2),
        ("<think>\nHm.\n</think>\nThe plan:\n```python\n", 2),
        ("<think>\n```python\n", 0),
        ("Perhaps this:\n```python\n", 0),
        ("<reasoning>\n```python\n", 0),
        ("<think>\n</think>\n<think>\n```python\n", 0),
    ] {
        let mut scheduler = Scheduler::new(create_goal_case(&[]));
        scheduler.stream_text(&format!("{opening}{code}"));
        assert_eq!(scheduler.in_flight.len(), call_count, "{opening}");
    }
}

#[test]
fn effect_call_in_unopened_reasoning_never_starts() {
    for draft in ["get('draft')", "get(echo('draft'))", "for key in 'ab':\n    get(key)"] {
        let host =
            create_goal_case(&[&format!("{draft}\na = echo(1)\nb = 0\n</think>\nreturn f'{{echo(2)}}'")])
                .run();
        assert_eq!(host.calls, ["echo 2"], "{draft}");
        host.assert_replays();
    }
}

#[test]
fn no_read_starts_in_reasoning_once_model_is_known_to_omit_opening_tag() {
    let reply = "a = echo('draft')\nb = 0\n</think>\nc = echo('plan')\nd = 0\nreturn f'{c}'";
    let repaired = create_goal_case(&["Hm.\n</think>\nreturn missing_tool()", reply]).run();
    assert_eq!(repaired.log, ["reply", "echo plan", "reply"]);
    let follow_up = create_goal_case(&[reply])
        .modify(|case| case.request.earlier_turns = Some(repaired.run.export_context()))
        .run();
    assert_eq!(follow_up.log, ["echo plan", "reply"]);
}

#[test]
fn streamed_plan_runs_again_if_unused_read_overlapped_another() {
    let source = "ready = echo(1)\npage = get(2)\nreturn f'{page}'\n";
    let mut scheduler = Scheduler::new(create_goal_case(&[]));
    scheduler.stream_text(source);
    assert_eq!(scheduler.run_rounds(), "1 2");
    scheduler.end_reply(source);
    assert_eq!((scheduler.run_rounds().as_str(), scheduler.run.status()), ("1 | 2", Status::Done));
}

#[test]
fn replan_reuses_no_read_from_before_effect_call() {
    let host =
        create_goal_case(&["echo(1)\necho(2)\nreturn fetch(1)['x']", "echo(1)\nreturn f'{get(3)}'"]).run();
    assert_eq!(host.calls.iter().filter(|call| *call == "echo 1").count(), 2);
}
