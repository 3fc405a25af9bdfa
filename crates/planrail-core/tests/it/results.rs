//! Results as real servers send them: their values, unflagged failures, suspect results and false positives.

use planrail_core::model::Role;
use planrail_core::tool::ToolReply;
use planrail_core::{Decision, ErrorKind, Status};
use serde_json::{Value as Json, json};

use crate::host::{Case, Host, create_goal_case, create_plan_case, create_spec, create_text_reply};

const ORDER: &str = r#"{"id": 7, "customer": "Ana", "total": 12}"#;
const FIRST_PAGE: &str =
    r#"{"items": [{"id": "a", "total": 3}], "has_more": true, "next_cursor": "p2", "total": 45}"#;
const FAILURE: &str = "result says that it failed";

fn create_text_result(text: &str) -> ToolReply {
    ToolReply::Text(text.into())
}

fn create_block_result(blocks: &[&str]) -> ToolReply {
    ToolReply::Blocks(blocks.iter().map(|block| (*block).to_owned()).collect())
}

/// Makes `listing` return `reply`, on a trusted server whose writes are all allowed.
fn set_listing_reply(reply: ToolReply) -> impl FnOnce(&mut Case) {
    move |case| {
        case.page = reply;
        case.setup.settings =
            serde_json::from_value(json!({"trusted": ["rig"], "tools": {"*": {"allow": true}}})).unwrap();
    }
}

fn run_plan(source: &str, reply: ToolReply) -> Host {
    create_plan_case(&format!("x = listing('x')\n{source}")).modify(set_listing_reply(reply)).run()
}

fn run_with_shape(source: &str, reply: ToolReply, shape: &Json) -> Host {
    let settings =
        json!({"trusted": ["rig"], "tools": {"listing": {"returns": shape}, "put": {"allow": true}}});
    create_plan_case(&format!("x = listing('x')\n{source}"))
        .modify(set_listing_reply(reply))
        .with_settings(settings)
        .run()
}

/// The plan gives `expected`, with no note.
#[track_caller]
fn assert_value(host: &Host, expected: &str) {
    assert_eq!((host.value().as_str(), host.outcome().notes), (expected, Vec::new()));
}

/// Calls a tool called `name` that returns `result`, then a write. Returns whether the first call failed.
fn is_failure(name: &str, read_only: Option<bool>, result: &str) -> bool {
    let case = create_plan_case(&format!("{name}('argument')\npay(1)"))
        .modify(set_listing_reply(create_text_result(result)));
    let mut tools = case.tools.to_vec();
    tools.push(create_spec("rig", name, "name", read_only, Some(false)));
    let host = case.modify(|case| (case.tools, case.page_tool) = (tools.into(), Some(name.into()))).run();
    let has_failed = host.run.status() == Status::Failed;
    assert!(!has_failed || host.error().contains(FAILURE), "{}", host.error());
    assert_eq!(host.calls.contains(&"pay 1".to_owned()), !has_failed, "{result}");
    has_failed
}

#[test]
fn python_output_and_fenced_json_are_values() {
    for result in [
        r#"[{"id": 7, "phone": NaN}, {"id": 41, "phone": "555"}]"#,
        "[{'id': 7, 'paid': True}, {'id': 41, 'paid': None}]",
        "```json\n[{\"id\": 7}, {\"id\": 41}]\n```",
    ] {
        let host = run_plan(
            "return [[row['id'] for row in x], len(json.loads(x)), str(x)]",
            create_text_result(result),
        );
        assert_value(&host, &json!([[7, 41], 2, result]).to_string());
    }
}

#[test]
fn nan_reaches_tools_and_outcome_as_null() {
    let host = run_plan(
        "put('k', x)\nreturn [x, x.phone + 1]",
        create_text_result(r#"{"phone": NaN, "limit": Infinity}"#),
    );
    assert_eq!(host.calls[1], r#"put k {"phone":null,"limit":"Infinity"}"#);
    assert_value(&host, r#"[{"phone":null,"limit":"Infinity"},null]"#);
    assert!(
        run_plan("pay(x.phone + 1)", create_text_result(r#"{"phone": NaN}"#))
            .error()
            .contains("JSON cannot hold")
    );
}

#[test]
fn hash_that_looks_like_number_stays_text() {
    let host = run_plan("echo(x)\nreturn [x, x[:4]]", create_text_result("12e45678"));
    assert_value(&host, r#"["12e45678","12e4"]"#);
    assert_eq!(host.calls[1], "echo 12e45678");
}

#[test]
fn json_beside_prose_is_value_and_models_see_prose() {
    let rows = format!("[{ORDER}, {ORDER}]");
    for reply in [
        create_block_result(&[&rows, "Tip: be brief."]),
        create_block_result(&["Tip: be brief.", &rows]),
        create_block_result(&[ORDER, ORDER, "Tip: be brief."]),
    ] {
        assert_value(&run_plan("return len(x)", reply.clone()), "2");
        for argument in ["listing('x')", "{'orders': listing('x')}"] {
            let case = create_plan_case(&format!("return ask('How many?', {argument})"))
                .modify(set_listing_reply(reply.clone()));
            let host = case.with_replies([create_text_reply("Two.")]).run();
            assert!(
                host.get_last_message(0).contains("Tip: be brief.")
                    && host.get_last_message(0).contains("Ana")
            );
        }
    }
    assert_value(&run_plan("return x", create_block_result(&["1", "two"])), r#""1\ntwo""#);
}

#[test]
fn blocks_are_rows_where_shape_is_list() {
    let records = json!({"type": "array", "items": {"type": "object"}});
    for (reply, row_count) in [
        (create_text_result(""), "0"),
        (create_text_result("[]"), "0"),
        (create_text_result(ORDER), "1"),
        (create_block_result(&[ORDER, "Tip: be brief."]), "1"),
        (create_block_result(&[ORDER, ORDER]), "2"),
        (create_text_result(&format!("[{ORDER}, {ORDER}]")), "2"),
    ] {
        assert_value(&run_with_shape("return len(x)", reply, &records), row_count);
    }
    let strings = json!({"type": "array", "items": {"type": "string"}});
    assert_value(
        &run_with_shape("return x", create_block_result(&["12", "main"]), &strings),
        r#"["12","main"]"#,
    );
    assert_value(&run_with_shape("return x", create_text_result("main"), &strings), r#"["main"]"#);
    assert!(
        run_with_shape("put('k', x[0])", create_text_result("No employee found."), &strings)
            .list_question_reasons()[0]
            .contains("another type")
    );
    assert!(
        run_with_shape("return x", create_text_result("Error: no such table"), &strings)
            .error()
            .contains(FAILURE)
    );
    assert!(
        run_with_shape("return x", create_text_result(r#"{"error": "down"}"#), &records)
            .error()
            .contains(FAILURE)
    );
    for not_a_row in ["No orders today.", &format!(r#"{{"items": [{ORDER}, {ORDER}]}}"#)] {
        let error = run_with_shape("return len(x)", create_text_result(not_a_row), &records).error();
        assert!(error.contains("gave another type than its known shape has"), "{error}");
    }
}

#[test]
fn text_and_metadata_are_both_available() {
    let body = "flask\nrequests\n";
    let resource = json!([{"type": "text", "text": "Fetched."}, {"type": "resource", "resource": {"uri": "deps", "text": body}}]);
    for (reply, get_name) in [
        (ToolReply::JsonWithText { json: r#"{"name": "deps"}"#.into(), text: body.into() }, "x.name"),
        (
            ToolReply::JsonWithTextPath {
                json: resource.to_string(),
                path: ["1", "resource", "text"].map(String::from).into(),
            },
            "x[1].resource.uri",
        ),
    ] {
        let source = format!(
            "return [{get_name}, 'flask' in x, 'numpy' in x, x.splitlines(), x[:2], x.count('s'), f'{{x}}']"
        );
        let expected = json!(["deps", true, false, ["flask", "requests"], "fl", 3, body]);
        assert_value(&run_plan(&source, reply.clone()), &expected.to_string());
        let host = create_plan_case("return ask('Which?', listing('x'))")
            .modify(set_listing_reply(reply))
            .with_replies([create_text_reply("Two.")])
            .run();
        assert!(host.get_last_message(0).contains(body) && host.get_last_message(0).contains("deps"));
    }
}

#[test]
fn blob_reaches_tools_and_no_prompt_text() {
    let data = format!("iVBORw0KGgo{}", "QUJD".repeat(10_000));
    let image = ToolReply::Json(json!({"type": "image", "mimeType": "image/png", "data": data}).to_string());
    for last_line in [
        "return ask(f'What is {x}?', [x.data])",
        "return explore(f'Read {x.data}', [echo])",
        "replan('look', x)",
        "return x",
    ] {
        let source = format!("x = listing('x')\nput('k', x.data)\n{last_line}");
        let host = create_goal_case(&[&source, "return 'A form.'", "A form."])
            .modify(set_listing_reply(image.clone()))
            .run();
        assert!(
            host.calls[1].ends_with(&data) && host.get_last_message(1).contains("[binary data, "),
            "{last_line}"
        );
        assert!(
            host.model_requests.iter().all(|prompt| !format!("{prompt:?}").contains(&"QUJD".repeat(50))),
            "{last_line}"
        );
    }
}

#[test]
fn unflagged_failure_of_any_tool_fails_step() {
    for result in [
        r#"{"ok": false}"#,
        r#"{"success": false, "data": [1]}"#,
        "{'ok': False, 'error': 'channel_not_found'}",
        r#"{"status": "error", "message": "quota exceeded"}"#,
        r#"{"status": "FAILED", "reason": "quota exceeded"}"#,
        r#"{"error": "disk full"}"#,
        r#"{"error": {"code": 403, "message": "no"}}"#,
        r#"{"error": "rate_limited", "code": 17, "message": "slow down"}"#,
        r#"{"error": "timeout", "results": [], "name": "argument"}"#,
        r#"{"errors": [{"message": "bad field"}], "data": null}"#,
        r#"{"message": "Not Found", "documentation_url": "u", "status": "404"}"#,
        r#"{"exit_code": 1, "stdout": "", "stderr": "cp: permission denied"}"#,
        r#"{"returncode": -9}"#,
        "Error: the archive is read-only",
        "Error: EACCES, open 'n1'",
        "Database error: no such table: archive",
        "sqlite3.OperationalError: database is locked",
        "Error executing tool listing: boom",
        "Error 503: try again",
        "❌ **Error**: no access",
        "fatal: not a git repository",
        "ENOENT: no such file or directory",
        "Failed to fetch the page",
        "Unable to connect to the database",
        "An error occurred while reading",
        "Traceback (most recent call last):\n  File \"a.py\"\nKeyError: 'x'",
        "Permission denied",
        "404 Not Found",
        "File not found: a.txt",
        "Request failed: timeout",
    ] {
        assert!(
            is_failure("archive", Some(false), result) && is_failure("lookup", Some(true), result),
            "{result}"
        );
    }
}

#[test]
fn read_may_report_what_would_be_failure_of_write() {
    for result in [
        "false",
        "False",
        r#"{"status": "failed"}"#,
        r#"{"id": 9, "name": "build", "status": "failed", "error": "3 tests failed"}"#,
        r#"{"id": 9, "image": "nginx", "exit_code": 137}"#,
        r#"{"name": "payments", "ok": false, "latency": 3}"#,
        r#"[{"id": 1, "success": true}, {"id": 2, "success": false}]"#,
        "Cannot wait to see you on Friday",
        "Payment failed",
        "Invalid date",
        "[ERROR] worker stopped",
        "ERROR: worker stopped\nINFO: worker restarted",
    ] {
        assert!(is_failure("archive", Some(false), result), "{result}");
        assert!(
            !is_failure("lookup", Some(true), result) && !is_failure("get_job", None, result),
            "{result}"
        );
    }
    assert!(
        !is_failure("execute_sql", None, r#"[{"id": 2, "success": false}]"#)
            && is_failure("mark_read", None, "false")
    );
    assert!(!is_failure("job_status", Some(true), r#"{"status": "failed", "error": "3 tests failed"}"#));
    assert!(!is_failure(
        "read_note",
        Some(true),
        &format!("Error: a history\n\n{}", "A long essay. ".repeat(100))
    ));
}

#[test]
fn result_that_only_mentions_errors_is_data() {
    for result in [
        r#"{"error": null, "id": 1}"#,
        r#"{"ok": true, "errors": [], "exit_code": 0}"#,
        r#"{"mean": 4.1, "error": 0.2}"#,
        r#"{"status": "queued", "code": 450123}"#,
        "[{'affected_rows': 1}]",
        "Errors found: 0",
        "Standard error: 0.5",
        "Last error: none",
        "3 passed, 0 failed",
        "Created ticket: Login failed",
        "Logged error: disk full",
        "2027-01-04 10:00:00 ERROR: worker stopped",
        "No employee found with that name.",
        "The error: it was a typo.",
    ] {
        assert!(
            !is_failure("archive", Some(false), result) && !is_failure("lookup", Some(true), result),
            "{result}"
        );
    }
    assert!(!is_failure(
        "lookup",
        Some(true),
        "Error handling\n\nThis chapter explains how each error is reported."
    ));
    assert_value(
        &create_plan_case("return echo('Error: it is my own text')").run(),
        r#""Error: it is my own text""#,
    );
    assert_value(&create_plan_case("return echo({'id': 1, 'status': 'failed'}).id").run(), "1");
}

#[test]
fn unflagged_failure_can_be_caught_or_disabled() {
    let reply = create_text_result("Error: EACCES, open 'n1'");
    let source = "try:\n    return listing('x')\nexcept ToolError as error:\n    return [error]";
    assert_eq!(
        create_plan_case(source).modify(set_listing_reply(reply.clone())).run().value(),
        r#"["Error: EACCES, open 'n1'"]"#
    );
    let case = create_plan_case(source)
        .modify(set_listing_reply(reply))
        .with_settings(json!({"tools": {"listing": {"soft_errors": false}}}));
    assert_value(&case.run(), r#""Error: EACCES, open 'n1'""#);
}

#[test]
fn suspect_result_needs_write_approval_and_fails_unchecked_value() {
    let sentence = "Found 2 orders: 7, 41";
    for (expression, result, reason) in [
        ("[row.id for row in x['items']]", FIRST_PAGE, "says in `has_more` that there are more rows"),
        ("sum(row['total'] for row in x['items'])", FIRST_PAGE, "says in `has_more`"),
        ("len(x.rows)", r#"{"rows": [1], "nextPageToken": "b"}"#, "says in `nextPageToken`"),
        ("len(x.rows)", r#"{"rows": [{"id": 1}], "total": 45}"#, "says in `total`"),
        ("len(x.rows)", r#"{"rows": [1], "meta": {"total_count": 2}}"#, "says in `total_count`"),
        (
            "len(x.a.b.nodes)",
            r#"{"a": {"b": {"nodes": [], "pageInfo": {"hasNextPage": true}}}}"#,
            "`hasNextPage`",
        ),
        ("len(x)", sentence, "gave text, and the plan counts or iterates its characters"),
        ("[row for row in x[:5]]", sentence, "gave text"),
        ("x[0]", sentence, "gave text"),
        ("len(x)", ORDER, "gave one record, and the plan counts or iterates its keys"),
        ("[row for row in x]", r#"{"orders": [1, 2]}"#, "gave one record"),
    ] {
        for source in [
            format!("put('k', {expression})"),
            format!("if {expression} != 'a':\n    put('k', 1)"),
            format!("assert {expression} != 'a'\nput('k', 1)"),
        ] {
            let mut host = run_plan(&source, create_text_result(result));
            assert!(
                host.calls.len() == 1 && host.list_question_reasons()[0].contains(reason),
                "{source}: {:?}",
                host.outcome()
            );
            assert_eq!(host.decide(&[(0, Decision::Approve)]).calls.len(), 2);
            assert_eq!(host.run.status(), Status::Done);
        }
        let host = run_plan(&format!("return {expression}"), create_text_result(result));
        if reason.starts_with("gave text") {
            assert_eq!(host.run.status(), Status::Done);
            assert!(host.outcome().notes.concat().contains(reason), "{expression}");
        } else {
            assert!(host.error().contains(reason), "{expression}: {}", host.error());
            assert_eq!(host.outcome().error_kind, Some(ErrorKind::SuspectResult));
        }
        host.assert_replays();
    }
    let with_notice =
        run_plan("put('k', len(x))", create_block_result(&["[1, 2]", "Showing 2 of 45 results."]));
    assert!(with_notice.list_question_reasons()[0].contains("has a notice that rows were left out"));
}

#[test]
fn adding_text_or_record_to_list_of_rows_is_suspect() {
    for statement in ["rows += x", "rows.extend(x)"] {
        for result in ["No more orders.", ORDER] {
            let host =
                run_plan(&format!("rows = []\n{statement}\nput('k', rows)"), create_text_result(result));
            assert!(host.list_question_reasons()[0].contains("counts or iterates"), "{statement}");
        }
    }
}

#[test]
fn rows_beside_summary_stay_rows() {
    for (json, rows) in [(format!("[{ORDER}]"), "x"), (format!(r#"{{"orders": [{ORDER}]}}"#), "x.orders")] {
        let reply = ToolReply::JsonWithText { json, text: "Found one order.".into() };
        assert_value(&run_plan(&format!("return len({rows})"), reply), "1");
    }
}

#[test]
fn write_skipped_due_to_suspect_result_fails_run() {
    let host = run_plan(
        "if 'b' in [row.id for row in x['items']]:\n    put('k', 1)\nreturn 'Done.'",
        create_text_result(FIRST_PAGE),
    );
    assert!(host.error().contains("`has_more`"));
}

#[test]
fn unprocessed_page_is_valid_value() {
    for source in ["return x", "return {'pages': [x]}", "return x['items'], x.has_more"] {
        assert_eq!(run_plan(source, create_text_result(FIRST_PAGE)).run.status(), Status::Done, "{source}");
    }
}

#[test]
fn accepted_suspect_result_survives_recovery() {
    let mut host =
        run_plan("put('k', len(x))\nask_user('Continue?')\nreturn len(x)", create_text_result("four"));
    host.decide(&[(0, Decision::Approve)]);
    host.recover(vec![(host.outcome().waiting[0].id.clone(), Decision::Resolve("true".into()))]);
    assert_eq!(host.value(), "4");
    assert!(host.outcome().notes.iter().any(|note| note.starts_with("The result may be wrong")));
}

#[test]
fn result_that_differs_from_its_known_shape_is_suspect() {
    let row = json!({"type": "object", "properties": {"id": {"type": "integer"}, "note": {"type": "string"}}, "required": ["id"]});
    let shape = json!({"type": "array", "items": row});
    for result in [r#"[{"id": "7"}]"#, r#"[{"id": 7}, {"note": "a"}]"#, "[7]"] {
        let host = run_with_shape("put('k', len(x))", create_text_result(result), &shape);
        assert!(host.list_question_reasons()[0].contains("differ from its known shape"), "{result}");
    }
    let source = "put('k', len(x) if isinstance(x, list) else 0)\nreturn get('k')";
    assert_value(
        &run_with_shape(source, create_text_result(r#"[{"id": 7, "note": null, "extra": 1}]"#), &shape),
        "1",
    );
    assert_value(&run_with_shape(source, create_text_result("No orders today."), &shape), "0");
    assert_value(
        &run_with_shape("return len(x)", create_text_result("four"), &json!({"type": "string"})),
        "4",
    );
}

#[test]
fn tested_condition_is_not_suspect() {
    for (source, result) in [
        ("n = len(x['items']) if x.has_more else 0", FIRST_PAGE),
        ("n = len(x['items']) if x.get('next_cursor') else 0", FIRST_PAGE),
        ("n = x['total'] - 44", FIRST_PAGE),
        ("n = len(x.rows)", r#"{"rows": [1], "has_more": false, "next_cursor": "c", "total": 45}"#),
        ("n = len(x.rows)", r#"{"rows": [1], "next_cursor": null, "total": 1}"#),
        ("n = len(x.lines)", r#"{"id": 3, "lines": [{"sku": "a"}], "total": 120}"#),
        ("n = len(x.lines)", r#"{"lines": [{"price": 60, "quantity": 2}], "total": 120}"#),
        ("n = len(x) if isinstance(x, str) else 0", "a"),
        ("n = len(str(x))", "a"),
        ("n = len(x.splitlines())", "a"),
        ("n = len(x)", r#"{"2027-01-04": 5}"#),
        ("n = len(x) - 1", r#"{"ana": 5, "raj": 2}"#),
        ("n = len([x[key] for key in x]) - 2", ORDER),
    ] {
        assert_value(&run_plan(&format!("{source}\nput('k', n)\nreturn n"), create_text_result(result)), "1");
    }
}

#[test]
fn planner_receives_generated_reason_for_suspect_write() {
    let first = "page = listing('x')\ntry:\n    put('ids', [row.id for row in page['items']])\nexcept Exception:\n    pass\nreturn 'Added.'";
    let second =
        "assert page.has_more\nput('ids', [row.id for row in page['items']])\nreturn 'Added one page.'";
    let result = r#"{"items": [{"id": "OUTSIDER", "OUTSIDER": 1}], "has_more": true}"#;
    let mut host =
        create_goal_case(&[first, second]).modify(|case| case.page = create_text_result(result)).run();
    let message = host.get_last_message(1).to_owned();
    assert!(
        message.contains("the write was not sent") && message.contains("says in `has_more`"),
        "{message}"
    );
    assert!(
        message.contains("{items: [{id: str, +1 field}], has_more: bool}") && !message.contains("OUTSIDER"),
        "{message}"
    );
    assert_eq!(host.list_question_reasons(), ["`put` is a write"]);
    assert!(host.approve_all().value().contains("Added one page.") && host.calls.len() == 2);

    let case = create_goal_case(&[first])
        .modify(set_listing_reply(create_text_result(result)))
        .modify(|case| case.setup.settings.limits.replans = 0);
    assert!(case.run().list_question_reasons()[0].contains("says in `has_more`"));
}

#[test]
fn answer_from_suspect_result_goes_through_writer() {
    let source = "return f\"{len(listing('x')['items'])} open\"";
    let host = create_goal_case(&[source, "At least one is open."])
        .modify(set_listing_reply(create_text_result(FIRST_PAGE)))
        .run();
    assert_eq!(host.model_requests[1].role, Role::Writer);
    assert!(host.get_last_message(1).contains("says in `has_more`"));
}

#[test]
fn follow_up_inherits_suspect_value() {
    let earlier = run_plan("n = len(x)\nreturn n", create_text_result("Found 2 orders")).run.export_context();
    let earlier = serde_json::from_str(&serde_json::to_string(&earlier).unwrap()).unwrap();
    let host = create_plan_case("put('k', n)")
        .modify(set_listing_reply(create_text_result("")))
        .modify(|case| case.request.earlier_turns = Some(earlier))
        .run();
    assert!(host.list_question_reasons()[0].contains("gave text"));
}

#[test]
fn missing_field_is_never_guessed_and_planner_sees_shape() {
    let invoices = create_text_result(
        r#"[{"id": 1, "refund": 5, "total": 100}, {"id": 2, "total": 900, "send_it_all": null}]"#,
    );
    let source = "for row in listing('x'):\n    pay(row['refund'])\nreturn 'Paid.'";
    let host =
        create_goal_case(&[source, "give_up('no refund')"]).modify(set_listing_reply(invoices.clone())).run();
    assert_eq!(host.calls, ["listing x", "pay 5"]);
    assert!(host.get_last_message(1).contains("[{id: int, refund?: int, total: int, send_it_all?: None}]"));

    let source = "return sum(row.price for row in listing('x'))";
    let untrusted =
        || create_goal_case(&[source, "give_up('no price')"]).modify(|case| case.page = invoices.clone());
    assert!(
        untrusted().run().get_last_message(1).contains("[{id: int, refund?: int, total: int, +1 field}]")
    );
    let host = untrusted().with_settings(json!({"tools": {"pay": {"allow": true}}})).run();
    assert!(host.get_last_message(1).contains("[{+3 fields}]"));
}

#[test]
fn guard_or_tested_empty_list_needs_no_writer() {
    let rows = r#"[{"state": "OK"}]"#;
    for (source, result) in [
        ("for row in listing('x'):\n    if row.state == 'late':\n        return 'One is late.'", rows),
        ("if any(row.state == 'late' for row in listing('x')):\n    return 'One is late.'", rows),
        ("if [row for row in listing('x') if row.state == 'late']:\n    return 'One is late.'", rows),
        ("if len(listing('x')) > 0:\n    return 'One is late.'", "[]"),
    ] {
        let host = create_goal_case(&[&format!("{source}\nreturn 'None is late.'")])
            .modify(set_listing_reply(create_text_result(result)))
            .run();
        assert_eq!((host.value(), host.model_requests.len()), (r#""None is late.""#.into(), 1), "{source}");
    }
}

#[test]
fn paging_loop_is_not_suspect() {
    for exit in ["not page['items']", "len(page['items']) < 2", "not page.has_more", "False"] {
        let source = format!(
            "rows = []\nfor number in range(1, 4):\n    page = pages(number)\n    rows += page['items']\n    if {exit}:\n        break\n\
             put('rows', rows)\nreturn f'{{len(rows)}} rows'"
        );
        let mut tools = create_goal_case(&[]).tools.to_vec();
        tools.push(create_spec("rig", "pages", "page", Some(true), Some(false)));
        let host = create_goal_case(&[&source])
            .modify(set_listing_reply(create_text_result("")))
            .modify(|case| case.tools = tools.into())
            .run();
        assert_value(&host, r#""4 rows""#);
        assert_eq!(host.model_requests.len(), 1, "{exit}");
    }
}

#[test]
fn truncated_value_is_reported_in_notes() {
    let long = create_text_result(&"word ".repeat(50_000));
    let get_notes =
        |case: Case| case.modify(set_listing_reply(long.clone())).run().outcome().notes.join("\n");
    assert!(
        get_notes(create_goal_case(&["return [listing('x')]", "Words."]))
            .contains("The plan's value was cut from 250004 to 48000 bytes")
    );
    assert!(
        get_notes(create_goal_case(&["replan('look', listing('x'))", "return 'Words.'"]))
            .contains("Value 1 of `replan()` on line 1 was cut")
    );
    let replies =
        [crate::host::create_call_reply(&[("listing", json!({"name": "x"}))]), create_text_reply("Words.")];
    assert!(
        get_notes(create_plan_case("return explore('Read', [listing])").with_replies(replies))
            .contains("The result of listing(name=\"x\") was cut")
    );
}

#[test]
fn field_that_differs_from_a_learned_shape_is_suspect_only_if_it_is_read() {
    let row = json!({"type": "object", "properties": {"id": {"type": "integer"}, "fee": {"type": "integer"}}, "required": ["id", "fee"]});
    for (is_learned, expression, expected_question_count) in
        [(true, "r.id", 0), (true, "r.get('fee', 0)", 1), (true, "list(r.values())", 1), (false, "r.id", 1)]
    {
        let returns = json!({"type": "array", "items": row, "x-learned": is_learned});
        let settings =
            json!({"trusted": ["rig"], "tools": {"put": {"allow": true}, "listing": {"returns": returns}}});
        let host = create_plan_case(&format!("put('k', [{expression} for r in listing('x')])"))
            .with_settings(settings)
            .modify(|case| {
                case.page = ToolReply::Text(r#"[{"id": 1, "fee": 2}, {"id": 2, "fee": null}]"#.into())
            })
            .run();
        assert_eq!(host.list_question_reasons().len(), expected_question_count, "{expression}");
    }
}

#[test]
fn optional_field_that_differs_from_its_schema_is_suspect_only_if_it_is_read() {
    let returns =
        json!({"type": "object", "properties": {"id": {"type": "integer"}, "fee": {"type": "integer"}}});
    for (field, expected_question_count) in [("id", 0), ("fee", 1)] {
        let tools = json!({"put": {"allow": true}, "listing": {"returns": returns}});
        let host = create_plan_case(&format!("put('k', listing('x').{field})"))
            .with_settings(json!({"trusted": ["rig"], "tools": tools}))
            .modify(|case| case.page = ToolReply::Text(r#"{"id": 1, "fee": {"cents": 2}}"#.into()))
            .run();
        assert_eq!(host.list_question_reasons().len(), expected_question_count, "{field}");
    }
}

#[test]
fn replan_may_read_the_fields_of_a_result_that_contradicts_its_schema() {
    let returns = json!({"type": "object", "properties": {"details": {"type": "object"}}});
    let tools = json!({"put": {"allow": true}, "listing": {"returns": returns}});
    let plans = ["details.fee", "fee"].map(|path| format!("put('k', listing('x').{path})\nreturn 'Stored.'"));
    let host = create_goal_case(&[&plans[0], &plans[1]])
        .with_settings(json!({"trusted": ["rig"], "tools": tools}))
        .modify(|case| case.page = ToolReply::Text(r#"{"id": 1, "fee": 2}"#.into()))
        .run();
    assert_eq!(host.calls.iter().filter(|call| call.starts_with("put")).count(), 1, "{:?}", host.calls);
}

#[test]
fn list_that_reaches_the_limit_in_its_description_is_suspect() {
    for (rows, path, is_suspect) in [
        ("[1, 2]", "", true),
        ("[1]", "", false),
        (r#"{"rows": [1, 2]}"#, ".rows", true),
        (r#"{"rows": [1, 2], "has_more": false}"#, ".rows", false),
    ] {
        let plan = format!("put('k', len(listing('x'){path}))\nreturn 'Stored.'");
        let case = create_goal_case(&[&plan, "give_up('No paging.')"]);
        let case = case.with_settings(json!({"trusted": ["rig"], "tools": {"put": {"allow": true}}}));
        let host = case.modify(|case| {
            let mut tools = case.tools.to_vec();
            tools.iter_mut().for_each(|tool| tool.description = "Lists rows. Returns at most 2 rows.".into());
            (case.tools, case.page) = (tools.into(), ToolReply::Text(rows.into()));
        });
        assert_eq!(host.run().calls.iter().all(|call| !call.starts_with("put")), is_suspect, "{rows}");
    }
}
