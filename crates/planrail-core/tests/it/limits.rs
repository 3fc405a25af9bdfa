//! The enforcement of limits, and resuming after one is raised.

use planrail_core::model::{ModelError, ModelReply, Tokens};
use planrail_core::settings::Prices;
use planrail_core::{Command, Event, ModelCapabilities, Models, StartError, Status, Strategy};
use serde_json::{Value as Json, json};

use crate::host::{Case, Host, create_call_reply, create_goal_case, create_plan_case, create_text_reply};
use crate::manual::start_run;

fn set_prices(case: &mut Case) {
    let capabilities = ModelCapabilities {
        prices: Some(Prices { input: 1000.0, output: 10_000.0, ..Prices::default() }),
        ..ModelCapabilities::default()
    };
    case.setup.models = Some(Models { planner: capabilities, ask: capabilities, writer: capabilities });
}

#[test]
fn tool_call_limit_is_enforced_and_uncatchable() {
    let source = "n = 0\nfor i in range(9):\n    try:\n        n = echo(n) + 1\n    except:\n        pass";
    let host = create_plan_case(source).with_settings(json!({"limits": {"tool_calls": 3}})).run();
    assert_eq!(
        (host.calls.len(), host.error()),
        (3, "the run reached its limit of 3 tool calls (`limits.tool_calls`)".into())
    );
}

#[test]
fn batch_over_limit_is_rejected_before_first_write() {
    for parallel in [false, true] {
        let settings = |limit| json!({"limits": {"tool_calls": limit}, "tools": {"put": {"allow": true, "parallel": parallel}}});
        let batch = |limit| {
            create_plan_case("for i in range(4):\n    put('k', i)").with_settings(settings(limit)).run()
        };
        assert!(batch(3).calls.is_empty() && batch(3).error().contains("would pass its limit"));
        assert_eq!(batch(4).calls.len(), 4);
    }
}

#[test]
fn model_calls_tokens_and_cost_are_bounded() {
    let chain = |limits| {
        let source = "a = 'x'\nfor i in range(9):\n    a = ask('Next?', a)";
        create_plan_case(source)
            .with_replies((0..9).map(|_| create_text_reply("y")))
            .modify(set_prices)
            .with_settings(json!({"limits": limits}))
            .run()
    };
    assert!((chain(json!({})).outcome().usage.cost.unwrap() - 1.8).abs() < 1e-9);
    assert_eq!([8, 9].map(|limit| chain(json!({"model_calls": limit})).model_requests.len()), [0, 9]);
    let host = chain(json!({"tokens": 350}));
    assert!(
        host.error().contains("`limits.tokens`")
            && host.model_requests.len() == 3
            && host.model_requests[2].max_tokens < 130
    );
    let host = chain(json!({"cost": 0.45}));
    assert!(host.error().contains("`limits.cost`") && host.model_requests.len() == 2);
}

#[test]
fn cost_limit_needs_prices() {
    assert!(matches!(
        create_goal_case(&[]).with_settings(json!({"limits": {"cost": 1}})).try_start(),
        Err(StartError::Setup(_))
    ));
}

#[test]
fn waiting_time_is_not_counted() {
    let case = create_plan_case("put('a', 1)\necho(1)").with_settings(json!({"limits": {"seconds": 5}}));
    let (mut run, _) = start_run(case);
    let id = run.outcome().waiting[0].id.clone();
    run.step(3_600_000_000, Event::Decided(vec![(id, planrail_core::Decision::Approve)])).unwrap();
    assert_eq!(run.get_remaining_time().unwrap().as_secs(), 5);
    run.step(3_605_000_000, Event::TimedOut).unwrap();
    assert_eq!(
        (run.outcome().seconds, run.outcome().error.unwrap().contains("`limits.seconds`")),
        (5.0, true)
    );
}

#[test]
fn max_steps_counts_steps_tried_across_replans() {
    let steps = |tool: &str, arg: &str| json!([{"id": "a", "tool": "echo", "args": {"value": tool}}, {"id": "b", "tool": tool, "args": {arg: "x"}}]);
    let first = json!({"goal": "Go", "max_steps": 3, "steps": steps("fail", "words")}).to_string();
    let host =
        create_plan_case(&first).with_replies([create_text_reply(&steps("get", "key").to_string())]).run();
    assert!(host.error().contains("`max_steps`") && host.outcome().usage.tool_calls == 3);
}

fn resume_with_limits(host: &mut Host, limits: Json) {
    let mut setup = host.case.setup.clone();
    setup.settings.limits = serde_json::from_value(limits).unwrap();
    host.step(Event::Resumed { setup: Box::new(setup), react: false }).unwrap();
}

fn create_ask_batch(count: usize) -> Case {
    create_plan_case(&format!("return len([ask(f'q{{index}}') for index in range({count})])"))
        .with_replies([])
}

#[test]
fn parallel_model_calls_reserve_their_output_tokens() {
    // With `set_prices`, both limits allow two calls of 4,096 output tokens, and not three.
    for limits in [json!({"tokens": 12_000}), json!({"cost": 120})] {
        let (mut run, commands) =
            start_run(create_ask_batch(20).modify(set_prices).with_settings(json!({"limits": limits})));
        let list_tasks = |commands: Vec<Command>| {
            commands.into_iter().filter_map(|command| match command {
                Command::CallModel { task, request } => Some((task, request.max_tokens)),
                _ => None,
            })
        };
        let mut in_flight: Vec<_> = list_tasks(commands).collect();
        assert_eq!(in_flight.len(), 2, "{limits}");
        while let Some((task, max_tokens)) = in_flight.pop() {
            assert!(max_tokens == 4096 && in_flight.len() < 2, "{limits}");
            in_flight.extend(list_tasks(
                run.step(0, Event::ModelReplied { task, reply: create_text_reply("y") }).unwrap(),
            ));
        }
        assert_eq!((run.status(), run.outcome().usage.model_calls), (Status::Done, 20), "{limits}");
    }
}

#[test]
fn reply_that_token_limit_truncates_is_requested_again_after_raise() {
    let tokens = Tokens { input: 100, output: 850, ..Tokens::default() };
    let truncated = Ok(ModelReply { cut: true, tokens, ..ModelReply::default() });
    let mut host = create_plan_case("return ask('Write')")
        .with_replies([truncated, create_text_reply("All of it")])
        .with_settings(json!({"limits": {"tokens": 1000}}))
        .run();
    assert_eq!((host.outcome().limit.as_deref(), host.model_requests.len()), (Some("tokens"), 1));
    resume_with_limits(&mut host, json!({"tokens": 50_000}));
    assert_eq!(host.value(), r#""All of it""#);
}

#[test]
fn discarded_model_calls_count_as_tokens() {
    let (mut run, _) = start_run(
        create_plan_case("return [ask('a' * 4000), ask('b' * 4000)]").with_replies([]).modify(set_prices),
    );
    run.step(0, Event::Cancelled).unwrap();
    let usage = run.outcome().usage;
    assert!((2000..2300).contains(&usage.tokens_in) && usage.cost > Some(2.0), "{usage:?}");

    let (mut run, commands) = start_run(create_plan_case("return ask('q')").with_replies([]));
    let task = commands.into_iter().find_map(|command| match command {
        Command::CallModel { task, .. } => Some(task),
        _ => None,
    });
    let task = task.unwrap();
    run.step(0, Event::ModelAttemptFailed { task, error: "reset".into(), text: "x".repeat(400) }).unwrap();
    assert_eq!(run.outcome().usage.tokens_out, 100);
}

#[test]
fn resumes_during_outage_use_no_model_calls() {
    let outage = std::iter::repeat_n(Err(ModelError::Failed("HTTP 503".into())), 3);
    let limits = json!({"model_calls": 1});
    let mut host = create_ask_batch(1)
        .with_replies(outage.chain([create_text_reply("y")]))
        .with_settings(json!({"limits": limits}))
        .run();
    for _ in 0..3 {
        assert!(host.outcome().lost_model);
        resume_with_limits(&mut host, limits.clone());
    }
    assert_eq!((host.value(), host.outcome().usage.model_calls), ("1".into(), 1));
}

#[test]
fn batch_that_cannot_fit_makes_no_call() {
    let reads = "return [echo(index) for index in range(5)]";
    let writes = "for index in range(5):\n    put('k', index)\n    ask(f'q{index}')";
    for (case, limits) in [
        (create_plan_case(reads), json!({"tool_calls": 4})),
        (create_plan_case(writes), json!({"model_calls": 4})),
        (create_ask_batch(5), json!({"model_calls": 4})),
        (create_ask_batch(50), json!({"tokens": 1000})),
    ] {
        let host = case
            .with_replies([])
            .with_settings(json!({"limits": limits, "tools": {"put": {"allow": true}}}))
            .run();
        assert!(
            host.outcome().limit.is_some() && host.calls.is_empty() && host.model_requests.is_empty(),
            "{limits}"
        );
    }
}

#[test]
fn default_limits_let_plan_classify_200_files() {
    let source = "labels = [ask('Which kind?', echo(index)) for index in range(200)]\n\
        for index, label in enumerate(labels):\n    put(str(index), label)\nreturn f'{len(labels)} files'";
    let host = create_goal_case(&[source])
        .modify(|case| case.non_planner_reply = Some(create_text_reply("invoice")))
        .with_settings(json!({"tools": {"put": {"allow": "True"}}}))
        .run();
    assert_eq!((host.value(), host.calls.len()), (r#""200 files""#.into(), 400));
}

#[test]
fn run_resumes_once_its_limit_is_raised_and_repeats_no_call() {
    let chain = "a = 'x'\nfor i in range(4):\n    a = echo(ask('Next?', a))\n    put('k', i)\nreturn a";
    let create_chain =
        || create_plan_case(chain).with_replies((0..4).map(|_| create_text_reply("y"))).modify(set_prices);
    let react = create_goal_case(&[])
        .with_replies([
            create_call_reply(&[("echo", json!({"value": 1}))]),
            create_call_reply(&[("echo", json!({"value": 2}))]),
            create_text_reply("y"),
        ])
        .modify(|case| case.request.strategy = Strategy::React);
    for (case, name, limit, call_count) in [
        (create_chain(), "tool_calls", json!(6), 8),
        (create_chain(), "model_calls", json!(3), 8),
        (create_chain(), "tokens", json!(250), 8),
        (create_chain(), "cost", json!(0.3), 8),
        (react, "rounds", json!(1), 2),
        (create_goal_case(&["replan('Look', echo(1))", "return f'y'"]), "stages", json!(0), 1),
        (create_goal_case(&["fail('no')", "return f'y'", "y"]), "replans", json!(0), 1),
    ] {
        let mut host =
            case.with_settings(json!({"limits": {name: limit}, "tools": {"put": {"allow": "True"}}})).run();
        assert_eq!((host.outcome().limit.as_deref(), host.outcome().is_final()), (Some(name), false));
        let before = (host.error(), host.log.len());
        resume_with_limits(&mut host, json!({name: limit}));
        assert_eq!((host.error(), host.log.len()), before, "{name}");
        resume_with_limits(&mut host, json!({name: 100_000}));
        assert_eq!((host.value(), host.calls.len()), (r#""y""#.into(), call_count), "{name}");
        host.assert_replays();
    }
}

#[test]
fn run_that_timed_out_resumes_with_higher_limit() {
    let case = create_plan_case("return echo(1)").with_settings(json!({"limits": {"seconds": 5}}));
    let mut setup = case.setup.clone();
    let (mut run, _) = start_run(case);
    run.step(5_000_000, Event::TimedOut).unwrap();
    setup.settings.limits.seconds = Some(60.0);
    let commands = run.step(9_000_000, Event::Resumed { setup: Box::new(setup), react: false }).unwrap();
    assert!(commands.iter().any(|command| matches!(command, Command::CallTool(_))));
    assert_eq!(run.get_remaining_time().unwrap().as_secs(), 55);
}

#[test]
fn limit_is_not_raised_for_run_that_has_not_reached_it() {
    let mut host = create_plan_case("put('a', 1)\nreturn echo(1)")
        .with_settings(json!({"limits": {"tool_calls": 1}}))
        .run();
    resume_with_limits(&mut host, json!({}));
    assert_eq!(host.approve_all().outcome().limit.as_deref(), Some("tool_calls"));
}

#[test]
fn cancelled_run_cannot_resume_with_react() {
    for cancellation in [Event::Cancelled, Event::CancelledWithoutDriver] {
        let mut host = create_goal_case(&["put('a', 1)"]).run();
        host.step(cancellation).unwrap();
        let resume = Event::Resumed { setup: Box::new(host.case.setup.clone()), react: true };
        assert!(host.step(resume).unwrap_err().to_string().contains("cancelled"));
    }
}

#[test]
fn output_limit_grows_after_truncation_unless_it_is_fixed() {
    for (max_tokens, default_max_tokens, expected) in [
        (None, None, &[4096, 16_384, 16_384][..]),
        (None, Some(32_000), &[32_000, 64_000, 64_000]),
        (Some(500), Some(32_000), &[500]),
    ] {
        let model = ModelCapabilities { max_tokens, default_max_tokens, ..ModelCapabilities::default() };
        let truncated = Ok(ModelReply { cut: true, ..ModelReply::default() });
        let host = create_plan_case("return ask(ask('First'))")
            .with_replies([truncated, create_text_reply("Second"), create_text_reply("Done")])
            .modify(|case| case.setup.models = Some(Models { planner: model, ask: model, writer: model }))
            .run();
        assert_eq!(
            host.model_requests.iter().map(|request| request.max_tokens).collect::<Vec<_>>(),
            expected
        );
    }
}

#[test]
fn cost_includes_cache_writes_and_uses_prices_of_fallback() {
    let tokens = Tokens { input: 1000, cached: 0, cache_write: 800, output: 100 };
    let fallback = Prices { input: 500.0, output: 1000.0, cached: None, cache_write: Some(1000.0) };
    for (prices, expected) in [(None, 0.2 + 1.0 + 1.0), (Some(fallback), 0.1 + 0.8 + 0.1)] {
        let reply = create_text_reply("Done").map(|reply| ModelReply { tokens, prices, ..reply });
        let cost = create_plan_case("return ask('Write')")
            .with_replies([reply])
            .modify(set_prices)
            .run()
            .outcome()
            .usage
            .cost
            .unwrap();
        assert!((cost - expected).abs() < 1e-9, "{cost}");
    }
}
