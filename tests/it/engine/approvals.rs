//! User decisions, submitted through the engine that started the run or through another one.

use planrail::{Question, RunHandle, Update};

use super::*;

fn build_pay_engine(env: &EngineEnv) -> (Engine, CallLog) {
    let (pay, payments) = create_spy("pay", echo_argument);
    (env.build_engine_with([pay]), payments)
}

async fn wait_for_questions(run: &mut RunHandle) -> Vec<Question> {
    loop {
        if let Update::Waiting(questions) = run.next().await.unwrap() {
            return questions;
        }
    }
}

#[tokio::test]
async fn waiting_run_survives_engine_restart_and_approval_id_is_single_use() {
    let env = EngineEnv::empty();
    let waiting =
        run_until_waiting(&build_pay_engine(&env).0, Job::plan("a = pay(70)\nreturn pay(a + 1)")).await;
    let (engine, payments) = build_pay_engine(&env);
    let error = engine.decide(&waiting.run.0, vec![("nope".into(), Decision::Approve)]).await.unwrap_err();
    assert!(matches!(error, Error::Refused(_)), "{error}");

    let waiting_again = approve_all(&engine, &waiting).await.unwrap();
    assert!(matches!(approve_all(&engine, &waiting).await, Err(Error::Refused(_))));
    assert_eq!(get_value(&approve_all(&engine, &waiting_again).await.unwrap()), 71);
    assert!(matches!(approve_all(&engine, &waiting_again).await, Err(Error::Refused(_))));
    assert_eq!(*payments.0.lock().unwrap(), [70, 71]);
}

#[tokio::test]
async fn invalid_edit_leaves_question_pending() {
    let env = EngineEnv::empty();
    let (engine, _) = build_pay_engine(&env);
    let mut run = engine.start(Job::plan("return pay(70)")).await.unwrap();
    let id = wait_for_questions(&mut run).await.remove(0).id;
    let edit = |text: &str| vec![(id.clone(), Decision::Edit(text.into()))];
    assert!(matches!(run.decide(edit("{")).await, Err(Error::Refused(_))));
    run.decide(edit(r#"{"x": 7}"#)).await.unwrap();
    assert!(matches!(run.decide(edit(r#"{"x": 8}"#)).await, Err(Error::Refused(_))));
    let outcome = run.outcome().await.unwrap();
    assert_eq!(get_value(&outcome), 7);
    assert_eq!(get_value(&engine.replay(&outcome.run.0).await.unwrap().outcome), 7);
}

#[tokio::test]
async fn draining_updates_leaves_run_waiting() {
    let env = EngineEnv::empty();
    let mut run = build_pay_engine(&env).0.start(Job::plan("pay(70)")).await.unwrap();
    while run.next().await.is_some() {}
    assert_eq!(run.outcome().await.unwrap().status, Status::Waiting);
}

#[tokio::test]
async fn decision_from_other_engine_preempts_open_handle() {
    let env = EngineEnv::empty();
    let ((owner, owner_payments), (other, other_payments)) = (build_pay_engine(&env), build_pay_engine(&env));
    let mut run = owner.start(Job::plan("return pay(70)")).await.unwrap();
    let approval = vec![(wait_for_questions(&mut run).await.remove(0).id, Decision::Approve)];
    other.decide(&run.id().0, approval.clone()).await.unwrap().outcome().await.unwrap();
    assert!(matches!(run.decide(approval).await, Err(Error::Moved(_))));
    assert_eq!(get_value(&run.outcome().await.unwrap()), 70);
    assert_eq!([owner_payments.count(), other_payments.count()], [0, 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_approvals_send_one_call() {
    let env = EngineEnv::empty();
    let (engines, payments): (Vec<_>, Vec<_>) = (0..3).map(|_| build_pay_engine(&env)).unzip();
    for round in 1..=10 {
        let waiting = run_until_waiting(&engines[0], Job::plan("pay(70)")).await;
        let attempts = engines.iter().chain(&engines).map(|engine| approve_all(engine, &waiting));
        let errors: Vec<_> =
            futures::future::join_all(attempts).await.into_iter().filter_map(Result::err).collect();
        assert!(errors.len() == 5 && errors.iter().all(Error::is_usage), "{errors:?}");
        assert_eq!(payments.iter().map(CallLog::count).sum::<usize>(), round);
    }
}

#[tokio::test]
async fn persistent_decisions_update_engine_and_config_file() {
    for (decision, saved) in
        [(Decision::AlwaysAllow, json!({"allow": true})), (Decision::OnlyReads, json!({"effect": "read"}))]
    {
        let env = EngineEnv::empty();
        let (engine, _) = build_pay_engine(&env);
        decide_all(&engine, &run_until_waiting(&engine, Job::plan("pay(1)")).await, decision).await.unwrap();
        let file: Json =
            serde_json::from_slice(&std::fs::read(env.get_path("planrail.json")).unwrap()).unwrap();
        assert_eq!(file["tools"], json!({"app.pay": saved}));
        for engine in [engine, build_pay_engine(&env).0] {
            assert_eq!(get_value(&engine.run(Job::plan("return pay(2)")).await.unwrap()), 2);
        }
    }
}

#[tokio::test]
async fn job_allow_list_applies_after_resume() {
    let env = EngineEnv::empty();
    let job = Job::plan("n = ask_user('How much?')\nreturn pay(n)").allow("pay");
    let waiting = run_until_waiting(&build_pay_engine(&env).0, job).await;
    let outcome = decide_all(&build_pay_engine(&env).0, &waiting, Decision::Resolve("\"9\"".into())).await;
    assert_eq!(get_value(&outcome.unwrap()), "9");
}

#[tokio::test]
async fn approval_is_not_consumed_when_server_is_missing() {
    let env = EngineEnv::with_rig(json!({}));
    let engine = env.build_engine();
    let waiting = run_until_waiting(&engine, Job::plan("return put('k', 1)")).await;
    let serverless_engine = Engine::builder().home(env.get_path("home")).build().unwrap();
    let error = approve_all(&serverless_engine, &waiting).await.unwrap_err();
    assert!(matches!(&error, Error::Server(text) if text.contains("`rig`")), "{error}");
    assert_eq!(get_value(&approve_all(&engine, &waiting).await.unwrap()), "stored");

    let waiting = run_until_waiting(&engine, Job::plan("return put('k', 2)")).await;
    let denied = decide_all(&serverless_engine, &waiting, Decision::Deny { note: None }).await.unwrap();
    assert_eq!(denied.status, Status::Failed);
}

#[tokio::test]
async fn on_waiting_hook_runs_once_per_question() {
    let env = EngineEnv::empty();
    let hook_log = env.get_path("heard; $HOME");
    let script = "import sys; open(sys.argv[1], 'a').write(sys.stdin.read())";
    env.write_config(json!({"mcpServers": {}, "on_waiting": ["python3", "-c", script, hook_log]}));
    let (engine, _) = build_pay_engine(&env);
    let waiting = run_until_waiting(&engine, Job::plan("pay(70)")).await;
    resume_run(&engine, &waiting.run.0).await;
    let hook_input: Json = serde_json::from_slice(&std::fs::read(hook_log).unwrap()).unwrap();
    assert_eq!(hook_input["waiting"][0]["id"], waiting.waiting[0].id);

    env.write_config(json!({"mcpServers": {}, "on_waiting": [env.get_path("absent")]}));
    let waiting = run_until_waiting(&build_pay_engine(&env).0, Job::plan("pay(70)")).await;
    assert!(waiting.notes.iter().any(|note| note.contains("`on_waiting`")), "{waiting:?}");
}
