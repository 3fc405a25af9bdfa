//! Interrupting, resuming, cancelling and replaying.

use planrail::QuestionKind;
use planrail::engine::Filter;

use super::*;

#[tokio::test]
async fn resumed_run_does_not_repeat_completed_calls() {
    let env = EngineEnv::empty();
    let (fast, fast_calls) = create_spy("quick", echo_argument);
    let (slow, slow_calls) =
        create_spy("slow", |call_index, x| echo_argument(0, x).filter(|_| call_index > 0));
    let model = ScriptedModel::new(&["a = quick(1)\nb = slow(a)\nreturn f'{a + b}'"]);
    let engine = || {
        let builder = env.new_builder().function(fast.clone().read_only()).function(slow.clone().read_only());
        builder.custom_model(model.clone()).build().unwrap()
    };
    let (first, second) = (engine(), engine());
    let mut run = first.start(Job::goal("Add")).await.unwrap();
    let id = run.id().clone();
    while !matches!(run.next().await.unwrap(), planrail::Update::Notice(planrail::Notice::Planned { .. })) {}
    wait_until(|| slow_calls.count() == 1).await;
    assert!(matches!(second.resume(&id.0).await, Err(Error::Busy(_))));
    assert_eq!(second.interrupted().await.unwrap(), []);

    first.shutdown().await;
    assert!(matches!(run.outcome().await, Err(Error::Interrupted(_))));
    assert_eq!(second.list(Filter::default()).await.unwrap()[0].status, Status::Running);
    assert_eq!(second.interrupted().await.unwrap(), std::slice::from_ref(&id));
    assert_eq!(get_value(&resume_run(&second, &id.0).await), "2");
    assert_eq!(get_value(&resume_run(&second, &id.0).await), "2");
    assert_eq!([fast_calls.count(), slow_calls.count(), model.count_requests()], [1, 2, 1]);
}

#[tokio::test]
async fn interrupt_awaits_in_flight_write_and_starts_no_other() {
    let env = EngineEnv::empty();
    let (release, calls) = (Arc::new(tokio::sync::Semaphore::new(0)), CallLog::default());
    let (gate, call_log) = (release.clone(), calls.clone());
    let pay = Function::untyped("pay", "", json!({"type": "object"}), move |_| {
        call_log.0.lock().unwrap().push(Json::Null);
        let gate = gate.clone();
        async move {
            drop(gate.acquire().await);
            ToolReply::Text("paid".into())
        }
    });
    let engine = env.build_engine_with([pay]);
    let run = engine.start(Job::plan("pay()\nreturn pay()").allow("pay")).await.unwrap();
    let id = run.id().0.clone();
    wait_until(|| calls.count() == 1).await;
    run.interrupt();
    release.add_permits(1);
    assert!(matches!(run.outcome().await, Err(Error::Interrupted(_))));
    assert_eq!(calls.count(), 1);
    assert_eq!(get_value(&resume_run(&engine, &id).await), "paid");
    assert_eq!(calls.count(), 2);
}

#[tokio::test]
async fn write_without_response_waits_for_user_decision() {
    let env = EngineEnv::empty();
    let (pay, payments) = create_spy("pay", |_, _| None);
    let engine = env.build_engine_with([pay]);
    let run = engine.start(Job::plan("return pay(70)").allow("pay")).await.unwrap();
    let id = run.id().0.clone();
    wait_until(|| payments.count() == 1).await;
    run.interrupt();
    run.outcome().await.unwrap_err();
    let waiting = resume_run(&engine, &id).await;
    assert_eq!(waiting.waiting[0].kind, QuestionKind::UnknownOutcome);
    assert_eq!(get_value(&decide_all(&engine, &waiting, Decision::Resolve("12".into())).await.unwrap()), 12);
    assert_eq!(payments.count(), 1);
}

#[tokio::test]
async fn run_is_resumable_after_model_failure() {
    let env = EngineEnv::empty();
    let engine = |replies| env.build_model_engine(ScriptedModel::new(replies));
    let failed = engine(&[]).run(Job::plan("return ask('Capital of France?')")).await.unwrap();
    assert_eq!((failed.status, failed.lost_model), (Status::Failed, true));
    assert_eq!(get_value(&resume_run(&engine(&["Paris"]), &failed.run.0).await), "Paris");
}

#[tokio::test]
async fn running_and_waiting_runs_can_be_cancelled_from_any_engine() {
    let env = EngineEnv::empty();
    let ((blocking, calls), (pay, _)) = (create_spy("hangs", |_, _| None), create_spy("pay", echo_argument));
    let driver = env.build_engine_with([blocking.read_only(), pay]);
    for (call_index, canceller) in [driver.clone(), env.build_engine()].into_iter().enumerate() {
        let run = driver.start(Job::plan("return hangs(1)")).await.unwrap();
        wait_until(|| calls.count() > call_index).await;
        assert_eq!(canceller.cancel(&run.id().0).await.unwrap().status, Status::Failed);
        assert!(run.outcome().await.unwrap().error.unwrap().contains("cancel"));
    }

    let waiting = run_until_waiting(&driver, Job::plan("pay(1)")).await;
    assert_eq!(env.build_engine().cancel(&waiting.run.0).await.unwrap().status, Status::Failed);
    assert!(matches!(approve_all(&driver, &waiting).await, Err(Error::Refused(_))));
    assert!(matches!(driver.cancel(&waiting.run.0).await, Err(Error::Refused(_))));
}

#[tokio::test]
async fn replay_requires_no_tools_and_reports_divergence_position() {
    let env = EngineEnv::empty();
    let (pay, _) = create_spy("pay", echo_argument);
    let engine = env.build_engine_with([pay]);
    let id = engine.run(Job::plan("return pay(1 + 1) * 10").allow("pay")).await.unwrap().run.0;
    assert_eq!(get_value(&env.build_engine().replay(&id).await.unwrap().outcome), 20);

    // Editing the stored plan simulates an evaluator version that computes different values.
    let database = env.open_database();
    let header: String =
        database.query_row("SELECT json FROM events WHERE position = 0", [], |row| row.get(0)).unwrap();
    for (from, to, expected_position, expected_text) in
        [("1 + 1", "1 + 2", 1, "app.pay"), ("* 10", "* 11", 3, "`20`")]
    {
        let json = header.replace(from, to);
        let update = "UPDATE events SET json = ?, checksum = ? WHERE position = 0";
        database.execute(update, (&json, crc32fast::hash(json.as_bytes()))).unwrap();
        let error = env.build_engine().replay(&id).await.err().unwrap();
        assert!(
            matches!(&error, Error::Diverged { position, reason, .. } if *position == expected_position && reason.contains(expected_text)),
            "{error}"
        );
    }
}
