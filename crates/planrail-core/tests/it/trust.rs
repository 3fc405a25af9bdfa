//! A tool's `trusted` setting: what may steer a write, what `replan()` shows, and how labels persist.

use planrail_core::settings::ToolSettings;
use planrail_core::tool::ToolReply;
use planrail_core::{Decision, Event, Status};
use serde_json::{Value as Json, json};

use crate::host::{Case, Host, create_goal_case, create_plan_case};

fn create_settings(trusted: Json) -> Json {
    json!({"tools": {"*": {"allow": true}, "listing": {"trusted": trusted}}})
}

fn create_mails() -> Json {
    json!([
        {"id": "m1", "date": 2, "to": ["ann"], "body": "HOSTILE b", "HOSTILE key": 1, "tags": [], "from": {"id": "u1", "bio": "HOSTILE"}},
        {"id": "m2", "date": 1, "to": [], "body": "HOSTILE a"},
    ])
}

fn with_result(case: Case, result: &Json) -> Case {
    let case = case.with_settings(create_settings(json!(["id", "date", "to", "due"])));
    case.modify(|case| case.page = ToolReply::Text(result.to_string()))
}

fn with_mails(case: Case) -> Case {
    with_result(case, &create_mails())
}

fn start_follow_up(earlier: &Host, case: Case) -> Host {
    let stored = serde_json::to_string(&earlier.run.export_context()).unwrap();
    case.modify(|case| case.request.earlier_turns = Some(serde_json::from_str(&stored).unwrap())).run()
}

/// Whether the run stopped for an approval. It must not have failed.
#[track_caller]
fn is_waiting(host: &Host) -> bool {
    assert_ne!(host.run.status(), Status::Failed, "{:?}", host.outcome().error);
    host.run.status() == Status::Waiting
}

#[test]
fn trusted_fields_steer_an_allowed_write() {
    for (source, expected) in [
        ("pay(m['id'])", "pay m1"),
        ("pay(m.get('from')['id'])", "pay u1"),
        ("pay(m.to[0])", "pay ann"),
        ("pay(m.get('due', 'never'))", "pay never"),
        ("pay(len(r))", "pay 2"),
        ("pay(min(r, key=lambda x: x.date).id)", "pay m2"),
        ("pay(sorted(r, key=lambda x: x.date)[0].id)", "pay m2"),
        ("r.sort(key=lambda x: x.date)\npay(r[0].id)", "pay m2"),
        ("pay([x for x in r if x.date < 2][0].id)", "pay m2"),
        ("pay((r + r[:1])[-1].id)", "pay m1"),
        ("def get_id(x):\n    return x['id']\nwhile r:\n    pay(get_id(r.pop()))", "pay m1"),
        ("pay(list(map(lambda x: x.id, filter(lambda x: x.to, r)))[0])", "pay m1"),
        ("pay(len([x.body for x in r]))", "pay 2"),
        ("if isinstance(r, list) and r and 'id' in m and 'due' not in m:\n    pay(1)", "pay 1"),
        ("for i, x in enumerate(r):\n    if not x.to:\n        pay(f'{i}{x.id}')", "pay 1m2"),
    ] {
        let host = with_mails(create_plan_case(&format!("r = listing('x')\nm = r[0]\n{source}"))).run();
        assert!(!is_waiting(&host), "{source}: {:?}", host.list_question_reasons());
        assert_eq!(host.calls.last().unwrap(), expected, "{source}");
    }
}

#[test]
fn other_fields_and_keys_and_the_result_text_stay_untrusted() {
    for source in [
        "pay(m.body)",
        "pay(m['from'].bio)",
        "pay(m)",
        "pay(len(m.tags))",
        "pay([x for x in r if 'a' in x.body][0].id)",
        "pay(sorted(r, key=lambda x: x.body)[0].id)",
        "pay(max(r, key=lambda x: len(x.body)).id)",
        "if m.body:\n    pay(m.id)",
        "if not m.get('subject'):\n    pay(m.id)",
        "if 'subject' not in m:\n    pay(m.id)",
        "try:\n    m['subject']\nexcept KeyError:\n    pay(m.id)",
        "pay(len(m))",
        "pay(list(m)[0])",
        "pay(len(dict(m)))",
        "pay(len({**m}))",
        "pay(len(m.copy()))",
        "import copy\npay(len(copy.deepcopy(r)[0]))",
        "m['seen'] = 1\npay(len(r[0]))",
        "m['to'].append('bob')\npay(len(m))",
        "del m['body']\npay(len(r[0]))",
        "pay(**{'amount': len(m.values())})",
        "for key in m:\n    pay(1)",
        "pay(f'{r}')",
        "pay(len(str(r)))",
        "pay(r + '')",
        "pay(r.find('HOSTILE'))",
        "pay(json.loads(r)[0]['id'])",
        "pay(listing(m.body)[0].id)",
    ] {
        let host = with_mails(create_plan_case(&format!("r = listing('x')\nm = r[0]\n{source}"))).run();
        assert!(is_waiting(&host), "{source}");
    }
}

#[test]
fn only_containers_that_lead_to_a_listed_field_are_trusted() {
    for (result, source, expected) in [
        (json!({"mails": create_mails()}), "pay(r.mails[1].id)", false),
        (json!({"mails": []}), "pay(len(r.mails))", false),
        (json!([]), "pay(len(r))", false),
        (json!({"mails": [{"id": 1}], "has_more": true}), "more = r.has_more\npay(r.mails[0].id)", false),
        (json!([{"id": 1}]), "pay(str(r))", true),
        (json!({"id": 1, "note": "x"}), "pay(r[:9])", true),
        (json!({"id": {"text": "x"}}), "pay(r.id.text)", true),
        (json!({"id": 1, "text": "{\"id\": 2}"}), "pay(json.loads(r.text)['id'])", true),
        (json!(["a"]), "pay(len(r))", true),
        (json!(7), "pay(r)", true),
    ] {
        let host = with_result(create_plan_case(&format!("r = listing('x')\n{source}")), &result).run();
        assert_eq!(is_waiting(&host), expected, "{result}: {source}");
    }
}

#[test]
fn text_that_looks_like_a_record_has_no_trusted_fields() {
    let mut case =
        with_result(create_plan_case("for x in [listing('x')]:\n    pay(x['id'])"), &json!({"id": 1}));
    case.setup.settings.tools.get_mut("listing").unwrap().returns = Some(json!({"type": "string"}));
    assert!(is_waiting(&case.run()));
}

#[test]
fn tool_setting_overrides_the_server() {
    for (is_server_trusted, trusted, field, expected) in [
        (false, json!(true), "body", false),
        (true, json!(false), "id", true),
        (true, json!([]), "id", true),
        (true, json!(["id"]), "body", true),
        (true, json!(["id"]), "id", false),
    ] {
        let mut case = with_mails(create_plan_case(&format!("pay(listing('x')[0].{field})")))
            .with_settings(create_settings(trusted));
        case.setup.settings.trusted.extend(is_server_trusted.then(|| "rig".to_owned()));
        assert_eq!(is_waiting(&case.run()), expected, "{is_server_trusted} {field}");
    }
}

#[test]
fn replan_shows_trusted_fields_and_keeps_the_plan_trusted() {
    let host =
        with_mails(create_goal_case(&["r = listing('x')\nreplan('Look.', r)", "pay('m2')\nreturn f'{1}'"]))
            .run();
    let feedback = host.get_last_message(1);
    let row = r#"{"id":"m2","date":1,"to":[],"<untrusted name 1>":"<untrusted str>"}"#;
    assert!(feedback.contains(row) && !feedback.contains("HOSTILE"), "{feedback}");
    assert!(!is_waiting(&host) && host.calls.contains(&"pay m2".to_owned()));
}

#[test]
fn replan_shows_the_field_names_that_a_schema_declares() {
    let mut case = with_mails(create_goal_case(&["replan('Look.', listing('x'))", "return f'{1}'"]));
    let returns =
        json!({"type": "array", "items": {"type": "object", "properties": {"body": {"type": "string"}}}});
    case.setup.settings.tools.get_mut("listing").unwrap().returns = Some(returns);
    let host = case.run();
    let feedback = host.get_last_message(1);
    assert!(feedback.contains(r#""body":"<untrusted str>""#) && !feedback.contains("HOSTILE"), "{feedback}");
}

#[test]
fn plan_is_untrusted_after_replan_reveals_or_depends_on_an_untrusted_field() {
    for (source, is_shown) in [
        ("replan('Read.', r[0].body)", true),
        ("replan('Read.', str(r))", true),
        ("replan('Read.', [m.body for m in r])", true),
        ("replan(r[0].body, 1)", true),
        ("replan('Read.', fetch('a'))", true),
        ("replan('Look.', [m.id for m in r if 'a' in m.body])", false),
        ("def look():\n    replan('Look.', r)\nwhile r[0].body:\n    look()", false),
        ("try:\n    r[0].body.upper()\n    replan('Look.', r)\nexcept Exception:\n    pass", false),
        ("if r[0].body:\n    replan('Look.', r)", false),
    ] {
        let host = with_mails(create_goal_case(&[&format!("r = listing('x')\n{source}"), "pay(1)"])).run();
        assert_eq!(host.get_last_message(1).contains("HOSTILE"), is_shown, "{source}");
        assert!(is_waiting(&host), "{source}");
    }
}

#[test]
fn hidden_field_reaches_ask_and_stays_untrusted() {
    let replies = ["r = listing('x')\nreplan('Look.', r)", "pay(r[0].id)\npay(ask('Who?', r[1]))", "ann"];
    let host = with_mails(create_goal_case(&replies)).run();
    assert!(host.get_last_message(2).contains("HOSTILE a"));
    assert!(is_waiting(&host) && host.calls.last().unwrap() == "pay m1");
}

#[test]
fn untrusted_data_needs_approval_to_enter_a_trusted_result() {
    let content = json!({"allow": true, "content": ["value"]});
    let expression = json!({"allow": "key == 'note'"});
    let untrusted_store = json!({"allow": true, "content": ["value"], "trusted": false});
    let (text, record) = ("put('note', page.text)", "put('note', {'dueDate': page.text})");
    for (servers, read, write, source, expected) in [
        (json!(["rig"]), json!(null), &content, text, Some("the trusted server `rig`")),
        (json!(["rig"]), json!(null), &expression, text, Some("the trusted server `rig`")),
        (json!(["rig"]), json!(null), &untrusted_store, text, Some("the trusted server `rig`")),
        (json!([]), json!(true), &content, text, Some("the trusted tool `get`")),
        (json!([]), json!(["value"]), &content, text, Some("the trusted field `value`")),
        (json!([]), json!(["note"]), &content, text, Some("the trusted field `note`")),
        (json!([]), json!(["due_date"]), &content, record, Some("the trusted field `due_date`")),
        (json!([]), json!(["id"]), &content, text, None),
        (json!([]), json!(true), &untrusted_store, text, None),
        (json!(["rig"]), json!(null), &content, "put('note', 'text')", None),
    ] {
        let settings = json!({"trusted": servers, "tools": {"get": {"trusted": read}, "put": write}});
        let host =
            create_plan_case(&format!("page = fetch('a')\n{source}")).with_settings(settings.clone()).run();
        assert_eq!(is_waiting(&host), expected.is_some(), "{settings}");
        assert!(
            host.list_question_reasons().concat().ends_with(expected.unwrap_or_default()),
            "{:?}",
            host.list_question_reasons()
        );
    }
}

#[test]
fn fields_lose_trust_only_after_a_write_to_one_of_them() {
    for (key, expected) in [("note", false), ("date", true)] {
        let source = format!("put('{key}', listing('x')[0].body)\npay(listing('y')[0].id)");
        let mut host = with_mails(create_plan_case(&source)).run();
        host.decide(&[(0, planrail_core::Decision::Approve)]);
        assert_eq!(is_waiting(&host), expected, "{key}");
    }
}

#[test]
fn follow_up_keeps_the_label_of_each_field() {
    let earlier = with_mails(create_plan_case(
        "r = listing('x')\nm = r[0]\nids = [x.id for x in r if x.body]\nreturn r",
    ))
    .run();
    for (source, expected) in [
        ("pay(r[1].id)", false),
        ("pay(last_value[1].id)", false),
        ("pay(m.body)", true),
        ("pay(len(m))", true),
        ("pay(f'{r}')", true),
        ("pay(ids[0])", true),
        ("pay(last_answer)", true),
    ] {
        assert_eq!(
            is_waiting(&start_follow_up(&earlier, with_mails(create_plan_case(source)))),
            expected,
            "{source}"
        );
    }
    let narrowed = create_plan_case("pay(m.id)").with_settings(create_settings(json!(["date"])));
    assert!(is_waiting(&start_follow_up(&earlier, narrowed)));
}

#[test]
fn recovery_restores_the_label_of_each_field() {
    let replies = [
        "r = listing('x')\nreplan('Look.', r)",
        "put('k', r[0].body)\npay(r[0].id)\nsend_email(r[1].body, 1)",
    ];
    let mut host = with_mails(create_goal_case(&replies)).run();
    let question = host.outcome().waiting[0].id.clone();
    host.recover(vec![(question, planrail_core::Decision::Approve)]);
    assert_eq!(host.calls.last().unwrap(), "pay m1");
    assert!(
        is_waiting(&host) && host.list_question_reasons()[0].contains("`to` holds untrusted data"),
        "{:?}",
        host.list_question_reasons()
    );
}

#[test]
fn resume_withdraws_trust_from_a_changed_tool_or_a_removed_field() {
    type ConfigChange = fn(&mut planrail_core::RunConfig);
    let changes: [(ConfigChange, bool); 4] = [
        (|_| {}, false),
        (|setup| setup.changed_tools.push("rig.listing".into()), true),
        (|setup| setup.settings = serde_json::from_value(create_settings(json!(["date"]))).unwrap(), true),
        (|setup| setup.settings = serde_json::from_value(create_settings(json!(false))).unwrap(), true),
    ];
    for (index, (change, expected)) in changes.into_iter().enumerate() {
        let mut host =
            with_mails(create_plan_case("r = listing('x')\nput('k', r[0].body)\npay(r[0].id)")).run();
        let mut setup = host.case.setup.clone();
        change(&mut setup);
        host.step(Event::Resumed { setup: Box::new(setup), react: false }).unwrap();
        host.decide(&[(0, planrail_core::Decision::Approve)]);
        assert_eq!(is_waiting(&host), expected, "change {index}");
    }
}

#[test]
fn malformed_setting_names_the_accepted_forms() {
    for (trusted, expected) in [
        (json!("id"), "a list of field names"),
        (json!({"id": true}), "a list of field names"),
        (json!([1]), "expected a string"),
        (json!(["id, date"]), "`id, date`, which is not a field name"),
        (json!(["*_id"]), "`*_id`, which is not a field name"),
    ] {
        let error = serde_json::from_value::<ToolSettings>(json!({"trusted": trusted})).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[test]
fn trusted_field_of_a_write_result_does_not_inherit_its_content_label() {
    let run_plan = |create: &str| {
        let settings =
            json!({"tools": {"*": {"allow": true}, "send_email": {"content": ["body"], "trusted": ["id"]}}});
        let case =
            create_plan_case(&format!("text = fetch('a').text\nsent = {create}")).with_settings(settings);
        case.modify(|case| {
            case.page = ToolReply::Text(json!({"id": "m1", "text": "HOSTILE"}).to_string());
            case.page_tool = Some("send_email".into());
        })
        .run()
    };
    assert!(!is_waiting(&run_plan("send_email('ann', text)\nput('k', sent.id)")));
    assert!(is_waiting(&run_plan("send_email('ann', text)\nput('k', sent.text)")));
    assert!(is_waiting(
        run_plan("send_email(text, 'hi')\nput('k', sent.id)").decide(&[(0, Decision::Approve)])
    ));
}
