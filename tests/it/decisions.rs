//! Decisions on a batch through the binary and the library, judged by the tool server's ledger.

use std::collections::{BTreeMap, HashMap};

use futures::future::BoxFuture;
use insta::assert_snapshot;
use planrail::model::{Delta, Model, ModelError, ModelReply, ModelRequest, Role, Turn};
use planrail::{Config, Decision, DecisionRecord, Engine, Error, Job, Outcome, Question, Status};
use serde_json::{Value as Json, json};

use crate::test_env::{RUN_PLAN, TestEnv, as_str, read_call_args};

const BATCH_PLAN: &str =
    "for i in range(1, 21):\n    send_email(f'user{i}@a.com', f'Hello {i}')\nreturn 'sent'";

fn list_ids(outcome: &Json) -> Vec<&str> {
    outcome["waiting"].as_array().unwrap().iter().map(|question| as_str(&question["id"])).collect()
}

#[test]
fn batch_is_summarized_and_skipped_call_is_left_out() {
    let env = TestEnv::new().with_plan("for i in range(1, 8):\n    send_email(f'user{i}@a.com', 'Hello')");
    assert_snapshot!(env.run(RUN_PLAN), @r#"
    exit 3
    --- stdout
    --- stderr
    Waiting · [TIME] · 0 tool calls · run [RUN]

    7 calls need your approval · asked just now

      rig.send_email  7 calls
        body = "Hello"
                    to
        [ID]  "user1@a.com"
        [ID]  "user2@a.com"
        [ID]  "user3@a.com"
        [ID]  "user4@a.com"
        [ID]  "user5@a.com"
        [ID]  "user6@a.com"
        [ID]  "user7@a.com"
        · `send_email` is a write

    To continue (`skip` leaves a call out; `deny` refuses, with an optional --note):
      planrail approve [RUN] [ID] [ID] [ID] [ID] [ID] [ID] [ID]
    "#);
    let waiting = env.run_json(&["show", "last"], 0);
    let ids = list_ids(&waiting);
    env.run_json(&["skip", "last", ids[2]], 3);
    let queued = env.run(&["approve", "last", ids[1], ids[3]]).assert_exit(3).stderr;
    assert!(queued.contains("Approved and queued, not sent yet: 2 calls"), "{queued}");
    assert!(queued.contains(r#"rig.send_email(to="user4@a.com", body="Hello") queued"#), "{queued}");
    assert_eq!(env.get_calls(), [""; 0]);

    let user = planrail::get_os_user_name().unwrap();
    let late = env.run(&["deny", "last", ids[1]]).assert_exit(2).stderr;
    assert!(
        late.replace("\n       ", " ").contains(&format!("was already approved by {user} at 20")),
        "{late}"
    );
    let done = env.run_json(&["approve", "last", "--all"], 0);
    assert_eq!(
        done["notes"],
        json!([r#"These calls were skipped: send_email(to="user3@a.com", body="Hello")."#])
    );
    assert_eq!(env.get_calls().len(), 6);
    assert!(env.get_calls().iter().all(|call| !call.contains("user3")));
    assert!(env.run(&["show", "last"]).stdout.contains(&format!("skipped by {user}")));
    env.run(&["approve", "last", "--all"]).assert_exit(2);
}

#[test]
fn denial_with_note_sends_the_other_nineteen() {
    let env = TestEnv::new().with_model([BATCH_PLAN, "return 'Sent to all but user3.'"]);
    let waiting = env.run_json(&["run", "Mail them"], 3);
    let mut ids = list_ids(&waiting);
    let denied = ids.remove(2);
    assert_eq!(
        env.run_json(&[&["approve", "last"], &ids[..]].concat(), 3)["queued"].as_array().unwrap().len(),
        17
    );
    env.run_json(&["deny", "last", denied, "--note", "not user3"], 0);
    assert_eq!(env.get_calls_to("send_email").len(), 19);
}

#[test]
fn grant_for_run_is_not_saved() {
    let env = TestEnv::new().with_plan(BATCH_PLAN);
    let (config, waiting) = (env.read_config(), env.run_plan(&[], 3));
    env.run_json(&["approve", "last", list_ids(&waiting)[0], "--allow-for-run"], 0);
    assert_eq!((env.get_calls().len(), env.read_config()), (20, config));
    env.run_plan(&[], 3);
}

#[cfg(unix)]
#[test]
fn prompt_skips_a_call_and_allows_the_rest() {
    let env = TestEnv::new().with_plan(BATCH_PLAN);
    let mut terminal = env.open_terminal(RUN_PLAN);
    terminal.expect("asked just now").expect("Send all 20? ").enter("o").expect("Send it? ").enter("s");
    terminal.expect("2 of 20").expect("Send it? ").enter("f").assert_exit(0);
    assert_eq!(env.get_calls().len(), 19);
}

#[cfg(unix)]
#[test]
fn prompt_that_lost_a_race_names_the_winner() {
    let env = TestEnv::new().with_plan(BATCH_PLAN);
    let mut terminal = env.open_terminal(RUN_PLAN);
    terminal.expect("Send all 20? ");
    env.run_json(&["approve", "last", "--all"], 0);
    terminal.enter("n").expect("was already approved by").assert_exit(2);
}

#[test]
fn decision_waits_for_the_previous_call_to_be_sent() {
    let env = TestEnv::new().with_plan("put('a', 1, ms=1000)\nput('b', 2)");
    let waiting = env.run_plan(&[], 3);
    let ids = list_ids(&waiting);
    let mut first = env.spawn(&["approve", "last", ids[0]]);
    env.wait_for_call("put");
    env.run_json(&["approve", "last", ids[1]], 0);
    first.wait().unwrap();
    assert_eq!(env.get_calls().len(), 2);
}

#[test]
fn table_says_what_it_omits_and_show_omits_nothing() {
    let env =
        TestEnv::new().with_plan("for i in range(50):\n    send_email(f'user{i}', 'x' * 200 + f' end{i}')");
    let folded = env.run(RUN_PLAN).assert_exit(3).stderr;
    assert!(folded.contains("not shown, the ends of long values and 10 more calls"), "{folded}");
    assert!(folded.contains(" --all") && !folded.contains("end7"), "{folded}");
    assert!(env.run(&["show", "last"]).stdout.contains("end49"));
}

/// Each engine keeps the run in memory, and must notice the other's decisions.
#[tokio::test]
async fn large_batch_is_decided_by_two_engines_in_turn() {
    let env = TestEnv::new();
    let config = Config::load(env.get_path("planrail.json")).unwrap();
    let engines = [(); 2]
        .map(|()| Engine::builder().home(env.get_path("home")).config(config.clone()).build().unwrap());
    let waiting = engines[0].run(Job::plan("for i in range(120):\n    put('k', i)")).await.unwrap();
    for (index, question) in waiting.waiting.iter().enumerate().take(8) {
        let decisions = vec![(question.id.clone(), Decision::Approve)];
        let handle = engines[index / 2 % 2].decide(&waiting.run.0, decisions).await.unwrap();
        assert_eq!(handle.outcome().await.unwrap().waiting.len(), 119 - index);
    }
    let expected: Vec<_> = (0..8).map(|value| format!(r#"put {{"key":"k","value":{value}}}"#)).collect();
    assert_eq!(env.get_calls(), expected);
    engines[0].replay(&waiting.run.0).await.unwrap();
    futures::future::join_all(engines.iter().map(Engine::shutdown)).await;
}

/// A user's own record of their decisions on one run.
#[derive(Default)]
struct Approver {
    /// By recipient, the body that the last decision approved, or `None` after a skip or a denial.
    decided_bodies: BTreeMap<String, Option<String>>,
    /// By recipient, the body of the last edit.
    edited_bodies: HashMap<String, String>,
    used_ids: Vec<String>,
}

fn parse_email(args: &str) -> (String, String) {
    let args: Json = args.parse().unwrap();
    (as_str(&args["to"]).to_owned(), as_str(&args["body"]).to_owned())
}

impl Approver {
    fn choose_decision(&mut self, question: &Question, random: &mut fastrand::Rng) -> Decision {
        let (to, body) = parse_email(question.args.get());
        assert!(
            self.edited_bodies.get(&to).is_none_or(|edited| *edited == body),
            "an edit was lost: {question:?}"
        );
        let (decision, approved_body) = match random.u8(..40) {
            _ if question.reason.contains("approving repeats it") => return Decision::Skip,
            0 => (Decision::Deny { note: None }, None),
            1..4 => (Decision::Deny { note: Some("not this one".into()) }, None),
            4..9 => (Decision::Skip, None),
            9..17 => {
                let body = format!("Edit {}", random.u32(..));
                self.edited_bodies.insert(to.clone(), body.clone());
                (Decision::Edit(json!({"to": to, "body": body}).to_string()), Some(body))
            }
            _ => (Decision::Approve, Some(body)),
        };
        self.decided_bodies.insert(to, approved_body);
        self.used_ids.push(question.id.clone());
        decision
    }

    /// Each approved email is in exactly one of `ledger`, `queued` and `unsent`, and no other email is in any.
    #[track_caller]
    fn assert_accounted(&self, outcome: &Outcome, mut ledger: Vec<(String, String)>) {
        let parse_record = |record: &DecisionRecord| parse_email(record.args.get());
        ledger.extend(outcome.queued.iter().chain(&outcome.unsent).map(parse_record));
        ledger.sort();
        let approved = self.decided_bodies.iter().filter_map(|(to, body)| Some((to.clone(), body.clone()?)));
        assert_eq!(ledger, approved.collect::<Vec<_>>(), "{outcome:?}");
        assert_eq!(outcome.notes.iter().any(|note| note.contains("NOT sent")), !outcome.unsent.is_empty());
        assert!(!outcome.is_final() || outcome.queued.is_empty());
    }
}

/// Each decision loads the run from the journal, as after a crash. `PLANRAIL_BATCHES` sets the number of seeds.
#[tokio::test]
async fn ledger_matches_what_the_user_was_told_under_random_decisions() {
    let seed_count = std::env::var("PLANRAIL_BATCHES").map_or(40, |count| count.parse().unwrap());
    let (mut replan_count, mut unsent_count) = (0, 0);
    for is_parallel in [false, true] {
        let env = TestEnv::new().with_setting(&["tools", "send_email"], json!({"parallel": is_parallel}));
        let config = Config::load(env.get_path("planrail.json")).unwrap();
        let planner = std::sync::Arc::new(BatchPlanner);
        let engine = Engine::builder()
            .home(env.get_path("home"))
            .config(config)
            .custom_model(planner)
            .build()
            .unwrap();
        for seed in 0..seed_count / 2 {
            let (mut random, mut approver) = (fastrand::Rng::with_seed(seed), Approver::default());
            let read_ledger = || {
                let emails = read_call_args(&env.get_path("rig.ledger.jsonl"), "send_email").into_iter();
                let emails = emails.map(|args| parse_email(&args.to_string()));
                emails.filter(|(to, _)| to.ends_with(&format!("@{seed}"))).collect()
            };
            let mut outcome = engine.run(Job::goal(format!("Mail the users @{seed}@"))).await.unwrap();
            let run = outcome.run.0.clone();
            while outcome.status == Status::Waiting {
                if random.u8(..50) == 0 {
                    outcome = engine.cancel(&run).await.unwrap();
                } else {
                    random.shuffle(&mut outcome.waiting);
                    let questions = outcome.waiting.iter().take(random.usize(1..4));
                    let decisions =
                        questions.map(|it| (it.id.clone(), approver.choose_decision(it, &mut random)));
                    let handle =
                        engine.decide_as(&run, Some("ann".into()), decisions.collect()).await.unwrap();
                    outcome = handle.outcome().await.unwrap();
                }
                approver.assert_accounted(&outcome, read_ledger());
            }
            if let Some(id) = random.choice(&approver.used_ids) {
                let error = engine.decide(&run, vec![(id.clone(), Decision::Approve)]).await.unwrap_err();
                assert!(
                    matches!(&error, Error::Refused(it) if it.message.contains(" by ann at ")),
                    "{error}"
                );
            }
            engine.replay(&run).await.unwrap();
            (replan_count, unsent_count) =
                (replan_count + outcome.replans, unsent_count + outcome.unsent.len());
        }
        engine.shutdown().await;
    }
    assert!(replan_count > 0 && unsent_count > 0);
}

/// Ignores all feedback, and plans the whole batch again.
struct BatchPlanner;

impl Model for BatchPlanner {
    fn complete<'a>(
        &'a self,
        request: &'a ModelRequest,
        sink: &'a mut (dyn FnMut(Delta) + Send),
    ) -> BoxFuture<'a, Result<ModelReply, ModelError>> {
        let messages = format!("{:?}", request.messages);
        let seed = messages.split_once("Mail the users @").unwrap().1.split('@').next().unwrap();
        // The run rejects a plan that equals a failed one.
        let attempt = request.messages.len();
        let text = match request.role {
            Role::Planner => format!(
                "for i in range(8):\n    send_email(f'user{{i}}@{seed}', f'Hello {{i}}')\nreturn 'attempt {attempt}'"
            ),
            _ => "Some were sent.".to_owned(),
        };
        sink(Delta::Text(text.clone()));
        Box::pin(async { Ok(ModelReply { turn: Turn { text, ..Turn::default() }, ..ModelReply::default() }) })
    }
}
