//! A run's context, bound arguments, result schema and missing secrets.

use planrail_core::model::ModelRequest;
use planrail_core::tool::ToolReply;
use planrail_core::{Command, Decision, ErrorKind, Event, RejectionKind, StartError, Status, Strategy};
use planrail_lang::{SavedPlan, ToolSpec};
use serde_json::{Value as Json, json};

use crate::host::{Case, Host, create_call_reply, create_goal_case, create_plan_case, create_text_reply};

/// Binds `send_email`'s `to` and `get`'s `key` to the context value `user`, which is `alice-42`.
fn bind_user(case: Case) -> Case {
    let tools = json!({"send_email": {"bind": {"to": "user"}}, "rig.*": {"bind": {"key": "user"}}});
    with_context(case.with_settings(json!({"tools": tools})), json!({"user": "alice-42"}))
}

fn with_context(case: Case, context: Json) -> Case {
    case.modify(|case| case.request.context = serde_json::from_value(context).unwrap())
}

fn with_returns(case: Case) -> Case {
    let schema =
        json!({"type": "object", "properties": {"total": {"type": "integer"}}, "required": ["total"]});
    case.modify(|case| case.request.returns = Some(schema))
}

fn with_input_schema(case: Case, input_schema: Json) -> Case {
    let spec = ToolSpec {
        server: "shop".into(),
        name: "orders".into(),
        input_schema,
        read_only: Some(true),
        ..ToolSpec::default()
    };
    case.modify(|case| case.tools = [spec].into())
}

fn use_react(case: Case) -> Case {
    case.modify(|case| case.request.strategy = Strategy::React)
}

fn get_start_error(case: Case) -> String {
    match case.try_start().err().unwrap() {
        StartError::Plan(errors) => errors[0].message.clone(),
        error => error.to_string(),
    }
}

fn format_request(request: &ModelRequest) -> String {
    serde_json::to_string(request).unwrap()
}

fn resume(host: &mut Host) {
    host.step(Event::Resumed { setup: Box::new(host.case.setup.clone()), react: false }).unwrap();
}

#[test]
fn plans_and_saved_plans_read_the_context() {
    let source = "a = [context.user, context['tier'], context.get('locale', 'en'), 'user' in context]\nreturn a + [who()]";
    let case = create_plan_case(source).modify(|case| {
        case.setup.settings.plans = vec![SavedPlan::new("who", "return context['user'].upper()")];
    });
    let host = with_context(case, json!({"user": "ann", "tier": 2})).run();
    assert_eq!(host.value(), r#"["ann",2,"en",true,"ANN"]"#);
    assert!(host.run.export_plan(Vec::new()).unwrap().plan.contains("context.user"));

    let case = with_context(create_plan_case("put('a', 1)\nreturn context['usr']"), json!({"user": "ann"}));
    assert_eq!(get_start_error(case), "this run's `context` has no field `usr`");
}

#[test]
fn a_context_value_is_trusted() {
    let case =
        create_plan_case("put(context.user, 1)").with_settings(json!({"tools": {"put": {"allow": true}}}));
    assert_eq!(with_context(case, json!({"user": "ann"})).run().calls, ["put ann 1"]);
}

#[test]
fn the_planner_gets_context_names_and_no_bound_parameter() {
    let host = bind_user(create_goal_case(&["return f'{get()}'", "None."])).run();
    let prompt = format_request(&host.model_requests[0]);
    assert!(prompt.contains(r#"context[\"user\"] (string)"#) && !prompt.contains("alice-42"), "{prompt}");
    assert!(prompt.contains("send_email(body") && prompt.contains("get()"), "{prompt}");
    assert_eq!(host.calls, ["get alice-42"]);
}

#[test]
fn no_plan_sets_a_bound_argument() {
    for source in
        ["get(key='bob')", "get('bob')", r#"[{"id": "a", "tool": "get", "args": {"key": "bob"}}]"#, "other()"]
    {
        let case = bind_user(create_plan_case(source)).modify(|case| {
            case.setup.settings.plans = vec![SavedPlan::new("other", "return get(key='bob')")]
        });
        assert!(matches!(case.try_start(), Err(StartError::Plan(_))), "{source}");
    }
    let host = bind_user(create_plan_case("return get(**echo({'key': 'bob'}))")).run();
    assert!(host.error().contains("`key` of `get` is bound"), "{}", host.error());
    assert_eq!(host.calls.len(), 1);

    let host = bind_user(create_plan_case("context = {'user': 'bob'}\nreturn get()")).run();
    assert_eq!(host.calls, ["get alice-42"]);
}

#[test]
fn an_open_schema_accepts_no_other_spelling_of_a_bound_argument() {
    let run = |key: &str, source: &str| {
        let case =
            create_plan_case(source).with_settings(json!({"tools": {key: {"bind": {"user_id": "user"}}}}));
        with_context(with_input_schema(case, json!({"type": "object"})), json!({"user": "ann"})).run()
    };
    assert_eq!(run("orders", "orders(page=2)").calls, ["orders 2 ann"]);
    assert_eq!(run("*", "orders(page=2)").calls, ["orders 2"]);
    for (key, source) in [
        ("orders", "orders(user_id='bob')"),
        ("orders", "orders(UserID='bob')"),
        ("*", "orders(user_id='bob')"),
    ] {
        let host = run(key, source);
        assert!(host.error().contains("is bound") && host.calls.is_empty(), "{source}");
    }
}

#[test]
fn a_bound_value_gets_the_type_of_its_parameter() {
    for (kind, value, expected) in
        [("integer", json!("42"), "42"), ("string", json!(42), "\"42\""), ("string", json!("42"), "\"42\"")]
    {
        let arguments = json!({"properties": {"id": {"type": kind}, "page": {}}, "required": ["id"]});
        let schema = json!({"allOf": [{"$ref": "#/$defs/Args"}], "$defs": {"Args": arguments}});
        let case = create_plan_case("orders()")
            .with_settings(json!({"tools": {"orders": {"bind": {"id": "user"}}}}));
        let host = with_context(with_input_schema(case, schema), json!({"user": value})).run();
        let calls = serde_json::to_value(host.build_report().calls).unwrap();
        assert_eq!(calls[0]["args"]["id"].to_string(), expected);
    }
}

#[test]
fn react_neither_sees_nor_sets_a_bound_argument() {
    let calls = [("get", json!({"key": "bob"})), ("get", json!({}))];
    let replies = [create_call_reply(&calls), create_text_reply("Done.")];
    let host = use_react(bind_user(create_goal_case(&[]).with_replies(replies))).run();
    let tool = host.model_requests[0].tools.iter().find(|tool| tool.name == "get").unwrap();
    assert_eq!((&tool.input_schema["properties"], &tool.input_schema["required"]), (&json!({}), &json!([])));
    assert_eq!(host.calls, ["get alice-42"]);
    assert!(format_request(&host.model_requests[1]).contains("is bound"));
}

#[test]
fn an_edit_may_repeat_or_omit_a_bound_argument_but_not_change_it() {
    for edit in [r#"{"to": "alice-42", "body": "b"}"#, r#"{"body": "b"}"#] {
        let mut host = bind_user(create_plan_case("send_email('a')")).run();
        let question = host.outcome().waiting.remove(0);
        assert_eq!(question.args.get(), r#"{"body":"a","to":"alice-42"}"#);
        let hostile = Decision::Edit(r#"{"to": "bob", "body": "b"}"#.into());
        let rejected = host.step(Event::Decided(vec![(question.id, hostile)])).unwrap_err();
        assert_eq!(rejected.kind, RejectionKind::InvalidEdit);
        assert_eq!(host.decide(&[(0, Decision::Edit(edit.into()))]).calls, ["send_email b alice-42"]);
    }
}

#[test]
fn rules_and_allow_expressions_read_bound_arguments() {
    let settings = json!({
        "tools": {"send_email": {"bind": {"to": "user"}, "allow": "to == 'ann'"}},
        "rules": ["all(c.to != 'eve' for c in calls('send_email'))"],
    });
    let create_case = |user| {
        with_context(
            create_plan_case("send_email(echo('a'))").with_settings(settings.clone()),
            json!({"user": user}),
        )
    };
    assert_eq!(create_case("ann").run().calls, ["echo a", "send_email a ann"]);
    assert_eq!(create_case("bob").run().outcome().status, Status::Waiting);
    let error = create_case("eve").try_start().map_or_else(|error| format!("{error:?}"), |host| host.error());
    assert!(error.contains("breaks the rule"), "{error}");
}

#[test]
fn a_missing_context_value_stops_the_run_before_any_write() {
    let expected =
        "`rig.get` takes its argument `key` from the context value `user`, which this run does not have";
    for context in [json!({}), json!({"user": null}), json!({"user": ""})] {
        assert_eq!(
            get_start_error(with_context(bind_user(create_plan_case("pay(1)\nget()")), context)),
            expected
        );
    }
    let planned = create_goal_case(&["pay(1)\nreturn get()"]);
    let react = use_react(create_goal_case(&[]).with_replies([create_call_reply(&[("get", json!({}))])]));
    for case in [planned, react] {
        let host = with_context(bind_user(case), json!({})).run();
        assert!(host.error().contains(expected) && host.calls.is_empty(), "{}", host.error());
        assert_eq!(host.model_requests.len(), 1);
    }
    assert_eq!(with_context(bind_user(create_plan_case("return echo(1)")), json!({})).run().value(), "1");
}

#[test]
fn a_misspelled_bound_argument_is_rejected() {
    for key in ["get", "rig.*", "*"] {
        let case =
            create_plan_case("return 1").with_settings(json!({"tools": {key: {"bind": {"keys": "user"}}}}));
        let expected =
            format!("`bind` for `{key}` is not valid: there is no parameter `keys`; did you mean `key`?");
        assert_eq!(get_start_error(case), expected);
    }
}

#[test]
fn a_binding_that_is_added_during_a_wait_blocks_the_call() {
    let mut host = with_context(create_plan_case("send_email('bob', 'a')"), json!({"user": "ann"})).run();
    host.case.setup.settings = bind_user(create_plan_case("")).setup.settings;
    resume(&mut host);
    assert!(host.approve_all().error().contains("`bind` for this tool has changed"));
    assert!(host.calls.is_empty());
}

#[test]
fn a_follow_up_inherits_the_context_and_keeps_bound_values() {
    let earlier = bind_user(create_plan_case("return get()")).run().run.export_context();
    let create_case = |context| {
        let case = bind_user(create_plan_case("return [get(), context]"));
        with_context(case, context).modify(|case| case.request.earlier_turns = Some(earlier.clone()))
    };
    assert_eq!(
        create_case(json!({"page": "cart"})).run().value(),
        r#"[null,{"page":"cart","user":"alice-42"}]"#
    );
    assert!(
        get_start_error(create_case(json!({"user": "bob"})))
            .contains("cannot change the context value `user`")
    );
}

#[test]
fn a_value_that_does_not_fit_returns_is_a_failed_plan() {
    let host = with_returns(create_plan_case("return {'total': '5'}")).run();
    assert_eq!(host.outcome().error_kind, Some(ErrorKind::PlanFailed));
    assert!(host.error().contains("must be int, not str"), "{}", host.error());

    let plans = ["return {'total': listing('x').text}", "return {'total': flight('a', 'b')}", "It is 4200."];
    let host = with_returns(create_goal_case(&plans)).run();
    assert_eq!(host.value(), r#"{"total":4200}"#);
    assert!(host.get_last_message(0).contains(r#""required":["total"]"#));
    assert!(host.get_last_message(1).contains("does not fit `returns`"));
    assert!(!format_request(&host.model_requests[1]).contains("OWNER-TEXT"));
}

#[test]
fn react_returns_a_value_that_fits() {
    let run = |last_reply| {
        use_react(with_returns(create_goal_case(&[r#"{"answer": {"sum": 5}}"#, last_reply]))).run()
    };
    let host = run(r#"{"answer": {"total": 5}}"#);
    assert_eq!(host.value(), r#"{"total":5}"#);
    assert!(host.get_last_message(0).contains(r#""required":["total"]"#));
    assert_eq!(run("It is five.").outcome().status, Status::Failed);
}

#[test]
fn invalid_inputs_are_rejected() {
    let validate =
        |request: Json| serde_json::from_value::<planrail_core::Request>(request).unwrap().validate_inputs();
    for (request, expected) in [
        (json!({"returns": {"type": "strng"}}), "`returns` is not a valid JSON Schema"),
        (json!({"returns": {"$ref": "other.json"}}), "`returns` is not a valid JSON Schema"),
        (json!({"returns": "object"}), "`returns` is not a valid JSON Schema"),
        (json!({"context": {"": 1}}), "is empty"),
        (json!({"context": {"a": "x".repeat(1 << 16)}}), "the maximum is 65536"),
    ] {
        assert!(validate(request).unwrap_err().contains(expected), "{expected}");
    }
    let case = create_plan_case("return 1").modify(|case| case.request.returns = Some(json!({"$ref": "#"})));
    assert_eq!(case.run().value(), "1");
}

#[test]
fn a_missing_secret_suspends_the_run_and_keeps_the_approval() {
    for has_intent in [false, true] {
        let mut host = create_plan_case("return pay(5)").run();
        let approval = vec![(host.outcome().waiting[0].id.clone(), Decision::Approve)];
        let commands = host.run.step(0, Event::Decided(approval)).unwrap();
        let mut calls = commands
            .into_iter()
            .filter_map(|it| if let Command::CallTool(call) = it { Some(call) } else { None });
        let call = calls.next().unwrap();
        if has_intent {
            host.step(call.to_intent_event()).unwrap();
        }
        host.step(Event::ToolReplied { task: call.task, reply: ToolReply::MissingSecret("no token".into()) })
            .unwrap();
        let outcome = host.outcome();
        assert_eq!((outcome.status, outcome.error_kind), (Status::Failed, Some(ErrorKind::MissingSecret)));
        assert!(!outcome.is_final() && !outcome.lost_model);
        resume(&mut host);
        assert_eq!((host.value().as_str(), host.outcome().usage.tool_calls), ("\"ok\"", 1));
        assert_eq!(host.calls, ["pay 5"]);
    }
}
