//! Starting runs, and the driver's call handling: retries, timeouts and concurrency.

use std::sync::atomic::{AtomicBool, Ordering};

use planrail::engine::Filter;
use planrail::model::Role;
use planrail::settings::Limits;
use planrail::{Notice, Update};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::*;

#[derive(Deserialize, JsonSchema)]
struct Pair {
    a: i64,
    b: i64,
}

#[derive(Serialize, JsonSchema)]
struct Quotient {
    whole: i64,
}

fn create_divide() -> Function {
    let body =
        |Pair { a, b }| async move { a.checked_div(b).map(|whole| Quotient { whole }).ok_or("b is zero") };
    Function::new("divide", "Divides.", body).read_only()
}

#[tokio::test]
async fn trip_plan_runs_on_mcp_server() {
    let env = EngineEnv::with_rig(json!({}));
    let engine = env.build_engine();
    let outcome = engine.run(Job::plan(include_str!("../../../examples/plans/trip.json"))).await.unwrap();
    assert_eq!(get_value(&outcome), 36700);
    assert_eq!(env.get_calls("hotel").len(), 3);
    engine.shutdown().await;
    assert!(matches!(engine.run(Job::plan("return 1")).await, Err(Error::ShutDown)));
}

#[tokio::test]
async fn typed_function_has_checked_arguments_and_result() {
    let env = EngineEnv::empty();
    let engine = env.build_engine_with([create_divide()]);
    assert_eq!(get_value(&engine.run(Job::plan("return divide(7, 2).whole")).await.unwrap()), 3);
    let failed = engine.run(Job::plan("return divide(7, 0)")).await.unwrap();
    assert!(failed.error.unwrap().contains("b is zero"));
    for plan in ["return divide('seven', 2)", "return divide(7, 2).hole"] {
        let error = engine.run(Job::plan(plan)).await.unwrap_err();
        assert!(matches!(error, Error::Plan { .. }) && error.is_usage(), "{error}");
    }
    assert_eq!(engine.list(Filter::default()).await.unwrap().len(), 2, "a refused plan is not stored");
}

#[test]
fn builder_rejects_invalid_functions_and_limits() {
    let env = EngineEnv::empty();
    let get_build_error = |builder: Builder| builder.build().err().unwrap().to_string();
    let duplicate = env.new_builder().function(create_divide()).function(create_divide());
    assert!(get_build_error(duplicate).contains("given twice"));
    let scalar_function = Function::new("bare", "", |n: i64| async move { Ok::<_, String>(n) });
    assert!(get_build_error(env.new_builder().function(scalar_function)).contains("named fields"));
    let limits = Limits { call_seconds: f64::NAN, ..Limits::default() };
    assert!(get_build_error(env.new_builder().limits(limits)).contains("call_seconds"));
}

#[tokio::test]
async fn planner_and_writer_roles_use_their_own_models() {
    let env = EngineEnv::empty();
    assert!(matches!(env.build_engine().run(Job::goal("Halve 8")).await, Err(Error::NoModel)));

    let planner = ScriptedModel::new(&["half = divide(8, 2)\nreturn half\n"]);
    let writer = ScriptedModel::new(&["Half of 8 is 4."]);
    let builder = env.new_builder().function(create_divide()).custom_model(planner);
    let builder = builder.custom_model_for(Role::Writer, writer);
    let mut run = builder.build().unwrap().start(Job::goal("Halve 8")).await.unwrap();
    let (mut lines, mut answer) = (Vec::new(), String::new());
    while let Some(Update::Notice(notice)) = run.next().await {
        match notice {
            Notice::PlanText { text, .. } => lines.push(text),
            Notice::AnswerText { text } => answer += &text,
            _ => {}
        }
    }
    assert_eq!(lines, ["half = divide(8, 2)\n", "return half\n"]);
    assert_eq!(answer, "Half of 8 is 4.");
    assert_eq!(run.outcome().await.unwrap().answer.unwrap(), answer);
}

#[tokio::test]
async fn read_is_attempted_three_times_and_write_once() {
    let env = EngineEnv::empty();
    let no_response = || Some(ToolReply::NoResponse("gone".into()));
    let (flaky, flaky_calls) =
        create_spy("flaky", move |attempt, x| if attempt < 2 { no_response() } else { echo_argument(0, x) });
    let (offline, offline_calls) = create_spy("dead", move |_, _| no_response());
    let (pay, payments) = create_spy("pay", move |_, _| no_response());
    let engine = env.build_engine_with([flaky.read_only(), offline.read_only(), pay]);

    let (recovered, failed, unknown) = tokio::join!(
        engine.run(Job::plan("return flaky(5)")),
        engine.run(Job::plan("return dead(5)")),
        run_until_waiting(&engine, Job::plan("pay(5)").allow("pay")),
    );
    assert_eq!(get_value(&recovered.unwrap()), 5);
    assert_eq!(failed.unwrap().status, Status::Failed);
    assert_eq!(unknown.waiting[0].kind, planrail::QuestionKind::UnknownOutcome);
    assert_eq!([flaky_calls.count(), offline_calls.count(), payments.count()], [3, 3, 1]);
}

#[tokio::test]
async fn write_that_panics_or_times_out_has_unknown_outcome() {
    let env = EngineEnv::empty();
    let panics = Function::new("panics", "", |Pair { a, b }| async move { Ok::<_, String>(a / b) });
    let (blocking, _) = create_spy("hangs", |_, _| None);
    let limits = Limits { call_seconds: 0.05, ..Limits::default() };
    let engine = env.new_builder().function(panics).function(blocking).limits(limits).build().unwrap();
    for plan in ["panics(1, 0)", "hangs(1)"] {
        let outcome = run_until_waiting(&engine, Job::plan(plan).allow("*")).await;
        assert_eq!(outcome.waiting[0].kind, planrail::QuestionKind::UnknownOutcome);
    }
}

#[tokio::test]
async fn time_limit_fails_run_and_drops_its_calls() {
    struct DropFlag(Arc<AtomicBool>);
    impl Drop for DropFlag {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let (env, dropped) = (EngineEnv::empty(), Arc::new(AtomicBool::new(false)));
    let flag = dropped.clone();
    let blocking = Function::untyped("hangs", "", json!({"type": "object"}), move |_| {
        let guard = DropFlag(flag.clone());
        async move {
            let _guard = guard;
            std::future::pending().await
        }
    });
    let limits = Limits { seconds: Some(0.5), ..Limits::default() };
    let engine = env.new_builder().function(blocking.read_only()).limits(limits).build().unwrap();
    let outcome = engine.run(Job::plan("return hangs()")).await.unwrap();
    assert!(outcome.error.unwrap().contains("seconds"));
    wait_until(|| dropped.load(Ordering::Relaxed)).await;
}

#[tokio::test]
async fn job_parameters_and_rules_are_applied() {
    let env = EngineEnv::empty();
    let engine = env.build_engine_with([create_divide()]);
    let job = Job::plan("return divide(param('a', 1), 2).whole").param("a", "10");
    assert_eq!(get_value(&engine.run(job.clone()).await.unwrap()), 5);
    assert_eq!(engine.check(job.clone()).await.unwrap().steps.len(), 1);
    assert!(engine.run(job.rule("len(calls('divide')) == 0")).await.unwrap_err().is_usage());
}

#[tokio::test]
async fn follow_up_uses_variables_of_previous_run() {
    let env = EngineEnv::empty();
    let model = ScriptedModel::new(&[
        "half = divide(8, 2)\nreturn f'{half.whole}'",
        "less = divide(half.whole, 2)\nreturn f'{less.whole}'",
    ]);
    let engine = env.new_builder().function(create_divide()).custom_model(model).build().unwrap();
    let first = engine.run(Job::goal("Halve 8")).await.unwrap();
    assert_eq!(get_value(&engine.run(Job::goal("Again").continues(first.run.0)).await.unwrap()), "2");
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_runs_can_exceed_file_descriptor_limit() {
    const RUN_COUNT: usize = 1100;
    let (env, barrier) = (EngineEnv::empty(), Arc::new(tokio::sync::Barrier::new(RUN_COUNT)));
    let rendezvous = Function::new("meet", "", move |Pair { a, .. }| {
        let barrier = barrier.clone();
        async move {
            barrier.wait().await;
            Ok::<_, String>(a)
        }
    });
    let engine = env.build_engine_with([rendezvous.read_only()]);
    let runs = (0..RUN_COUNT).map(|n| engine.run(Job::plan(format!("return meet({n}, 0)"))));
    for (n, outcome) in futures::future::join_all(runs).await.into_iter().enumerate() {
        assert_eq!(get_value(&outcome.unwrap()), n);
    }
    assert_eq!(std::fs::read_dir(env.get_path("home/drivers")).unwrap().count(), 1);
}

#[tokio::test]
async fn plan_with_5000_parallel_calls_completes_or_is_cancelled() {
    let env = EngineEnv::empty();
    let (blocking, calls) = create_spy("hangs", |_, _| None);
    let builder = env.new_builder().function(create_divide()).function(blocking.read_only());
    let engine = builder.limits(Limits { tool_calls: 10_000, ..Limits::default() }).build().unwrap();
    let outcome =
        engine.run(Job::plan("return sum([divide(n, 1).whole for n in range(5000)])")).await.unwrap();
    assert_eq!(get_value(&outcome), 12_497_500);

    let run = engine.start(Job::plan("return [hangs(n) for n in range(5000)]")).await.unwrap();
    wait_until(|| calls.count() == 4096).await;
    assert_eq!(engine.cancel(&run.id().0).await.unwrap().status, Status::Failed);
    assert_eq!(calls.count(), 4096);
}
