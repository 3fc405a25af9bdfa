//! `time.sleep`, with a fake clock.

use planrail_core::history::{ReplayResult, replay_log};
use planrail_core::host::HostedRun;
use planrail_core::{CallState, Decision, Event, Micros, RejectionKind, Status, TaskId};
use serde_json::json;

use crate::host::{Host, create_goal_case, create_plan_case};

const SECOND: Micros = 1_000_000;
const HOUR_PLAN: &str = "import time\na = get('k')\ntime.sleep(3600)\nreturn [a, get('k'), echo(2)]";

fn get_wake_time(host: &Host) -> Option<Micros> {
    host.timer.as_ref().map(|(_, wake_time)| *wake_time)
}

fn replay_entries(host: &Host) -> ReplayResult {
    let read_log = || host.times.iter().copied().zip(host.entries.iter().cloned()).map(Ok::<_, ()>);
    replay_log(&host.start, &host.case.tools, (&host.outcome(), 0), read_log).unwrap().unwrap()
}

/// Replays the log as a new process would, and resumes the run at `now`.
fn restart_at(host: &mut Host, now: Micros) {
    (host.run, host.timer, host.now) = (replay_entries(host).run, None, now);
    host.step(Event::Resumed { setup: Box::new(host.case.setup.clone()), react: false }).unwrap();
}

fn fire_all_timers(host: &mut Host) -> usize {
    std::iter::from_fn(|| host.timer.is_some().then(|| host.fire_timer())).count()
}

#[test]
fn later_calls_wait_for_sleep_and_repeated_read_is_sent_again() {
    let mut host = create_plan_case(HOUR_PLAN).run();
    assert_eq!((host.calls.join(", "), get_wake_time(&host)), ("get k".into(), Some(3600 * SECOND)));
    assert_eq!((host.outcome().status, host.outcome().wake_time), (Status::Running, Some(3600 * SECOND)));
    host.fire_timer();
    assert_eq!(host.calls, ["get k", "get k", "echo 2"]);
    assert_eq!(host.value(), "[null,null,2]");
    let report = host.build_report();
    let (outcome, sleep) = (&report.outcome, &report.calls[1]);
    assert_eq!((outcome.usage.tool_calls, outcome.wake_time, outcome.seconds), (3, None, 3600.0));
    assert_eq!((&*sleep.tool, sleep.state, sleep.step), ("sleep", CallState::Done, Some(1)));
    assert_eq!((sleep.started, sleep.ended, sleep.wake_time), (Some(0.0), Some(3600.0), Some(3600 * SECOND)));
}

#[test]
fn short_sleep_is_not_listed_in_outcome() {
    let host = create_plan_case("import time\ntime.sleep(0.25)").run();
    assert_eq!((get_wake_time(&host), host.outcome().wake_time), (Some(SECOND / 4), None));
}

#[test]
fn resume_keeps_wake_time() {
    let mut host = create_plan_case(HOUR_PLAN).run();
    for now in [1000, 2000, 9000] {
        restart_at(&mut host, now * SECOND);
        assert_eq!((get_wake_time(&host), host.calls.len()), (Some(3600 * SECOND), 1));
    }
    host.fire_timer();
    assert_eq!((host.value().as_str(), host.outcome().seconds), ("[null,null,2]", 3600.0));
}

#[test]
fn recovery_skips_finished_sleeps_and_keeps_wake_time() {
    let mut host =
        create_plan_case("import time\nfor _ in range(3):\n    get('k')\n    time.sleep(100)\nreturn 1")
            .run();
    host.fire_timer();
    for now in [130, 160] {
        (host.timer, host.now) = (None, now * SECOND);
        host.recover(Vec::new());
        assert_eq!((get_wake_time(&host), host.calls.len()), (Some(200 * SECOND), 2));
    }
    restart_at(&mut host, 170 * SECOND);
    host.fire_timer();
    assert_eq!((get_wake_time(&host), host.calls.len()), (Some(300 * SECOND), 3));
    host.fire_timer();
    assert_eq!(host.value(), "1");
}

#[test]
fn sleep_starts_after_approval_of_earlier_write() {
    let mut host =
        create_plan_case("import time\nput('k', 1)\ntime.sleep(5)\nput('k', 2)\nreturn get('k')").run();
    assert_eq!((host.list_question_reasons().len(), get_wake_time(&host)), (2, None));
    host.now = 50 * SECOND;
    host.decide(&[(0, Decision::Approve), (1, Decision::Approve)]);
    assert_eq!((host.calls.len(), get_wake_time(&host)), (1, Some(55 * SECOND)));
    host.fire_timer();
    assert_eq!(host.value(), "2");
}

#[test]
fn new_plan_reuses_no_sleep_and_no_read_from_before_one() {
    let prefix = "import time\na = get('k')\ntime.sleep(1)\nb = get('k')\n";
    let plans = [format!("{prefix}c = fail(b)\nreturn c\n"), format!("{prefix}return [a, b]\n")];
    let mut host = create_goal_case(&[&plans[0], &plans[1], "Done."]).run();
    assert_eq!(fire_all_timers(&mut host), 2);
    // Only the second plan's first read is reused, from the first plan's last read.
    assert_eq!(host.calls, ["get k", "get k", "fail null", "get k"]);
    assert_eq!(host.value(), "[null,null]");
}

#[test]
fn cancel_aborts_timer() {
    let mut host = create_plan_case(HOUR_PLAN).run();
    let (task, _) = host.timer.clone().unwrap();
    let unknown = host.step(Event::TimerFired { task: TaskId("1:0:sleep:0".into()) });
    assert_eq!(unknown.unwrap_err().kind, RejectionKind::UnknownTask);
    host.step(Event::Cancelled).unwrap();
    assert_eq!(
        (host.outcome().status, host.outcome().wake_time, get_wake_time(&host)),
        (Status::Failed, None, None)
    );
    assert!(host.step(Event::TimerFired { task }).is_err());
    assert_eq!(host.build_report().calls[1].state, CallState::Skipped);
}

#[test]
fn time_limit_aborts_timer_and_raised_limit_keeps_wake_time() {
    let mut host = create_plan_case(HOUR_PLAN).with_settings(json!({"limits": {"seconds": 10}})).run();
    host.now = 10 * SECOND;
    host.step(Event::TimedOut).unwrap();
    restart_at(&mut host, 20 * SECOND);
    assert_eq!((host.outcome().limit.as_deref(), get_wake_time(&host)), (Some("seconds"), None));
    host.case.setup.settings.limits.seconds = None;
    restart_at(&mut host, 30 * SECOND);
    assert_eq!(get_wake_time(&host), Some(3600 * SECOND));
    host.fire_timer();
    assert_eq!(host.value(), "[null,null,2]");
}

#[test]
fn driver_is_needed_once_due_or_if_time_limit_comes_first() {
    for (limit, now, expected) in [(7200, 0, true), (7200, 3600, false), (60, 0, false)] {
        let host = create_plan_case(HOUR_PLAN).with_settings(json!({"limits": {"seconds": limit}})).run();
        let hosted = HostedRun::new(replay_entries(&host), host.case.tools, Default::default(), Vec::new());
        assert_eq!(hosted.can_sleep_without_driver(now * SECOND), expected, "{limit} {now}");
    }
}

#[test]
fn endless_loops_end_at_named_limits() {
    let settings = json!({"limits": {"sleeps": 3, "tool_calls": 10}});
    let mut host = create_plan_case("import time\nwhile get('k') is None:\n    time.sleep(1)")
        .with_settings(settings.clone())
        .run();
    assert_eq!((fire_all_timers(&mut host), host.outcome().limit.as_deref()), (10, Some("tool_calls")));

    let mut host =
        create_plan_case("import time\nwhile True:\n    time.sleep(0)").with_settings(settings).run();
    assert_eq!(fire_all_timers(&mut host), 3);
    assert_eq!(host.error(), "the run reached its limit of 3 sleeps without a tool call (`limits.sleeps`)");
    host.case.setup.settings.limits.sleeps = 5;
    restart_at(&mut host, 0);
    assert_eq!(fire_all_timers(&mut host), 2);
}

#[test]
fn invalid_duration_fails_without_timer() {
    for (duration, expected) in [("-1", "negative"), ("1e18", "365 days"), ("float('inf')", "365 days")] {
        let host = create_plan_case(&format!("import time\ntime.sleep({duration})")).run();
        assert!(host.error().contains(expected) && host.timer.is_none(), "{duration}: {}", host.error());
    }
    let source = "import time\ntry:\n    time.sleep(float('nan'))\nexcept ValueError:\n    return 1";
    assert_eq!(create_plan_case(source).run().value(), "1");
}

#[test]
fn estimate_counts_no_sleep_as_call_and_orders_steps_around_it() {
    let estimate = create_plan_case(HOUR_PLAN).run().run.describe_plan().unwrap().estimate;
    assert_eq!((estimate.tool_calls, estimate.model_calls, estimate.critical_path), (3, 0, vec![0, 1, 2]));
}

#[test]
fn sleep_in_function_delays_model_call_and_is_saved() {
    let source = "import time\ndef poll():\n    time.sleep(2)\n    return get('k')\nxs = [poll() for _ in range(2)]\nreturn [xs, ask('How many?', 1, returns=int)]\n";
    let mut host = create_goal_case(&[source, "7", "Done."]).run();
    for wake_time in [2, 4] {
        assert_eq!((get_wake_time(&host), host.model_requests.len()), (Some(wake_time * SECOND), 1));
        host.fire_timer();
    }
    assert_eq!(host.value(), "[[null,null],7]");
    assert!(host.run.export_plan(Vec::new()).unwrap().plan.contains("time.sleep(2)"));
}
