//! `--context`, `--secret`, `--returns` and `--limit`.

use serde_json::{Value as Json, json};

use super::shop::{Shop, TOKEN_PREFIX, format_token, scan_for_secrets};
use crate::test_env::{CliOutput, RUN_PLAN, TestEnv, as_str, get_question_id};

/// Runs the binary with the secret of `user` in the variable `token`.
#[track_caller]
fn run_as(env: &TestEnv, user: &str, args: &[&str], code: i32) -> Json {
    let mut command = env.build_command(&[args, &["--json"]].concat());
    command.env("token", format_token(user, "given")).env("RUST_LOG", "trace");
    command.stdout(std::process::Stdio::piped()).stderr(std::process::Stdio::piped());
    let output = CliOutput::wait_for(command.spawn().unwrap()).assert_exit(code);
    assert!(!output.to_string().contains(TOKEN_PREFIX), "{output}");
    output.parse_json()
}

#[test]
fn an_approval_waits_for_the_requesters_secret() {
    let shop = Shop::start_http();
    let env = TestEnv::empty().with_file("planrail.json", &shop.build_config().to_string());
    let env = env.with_plan("return close_account()");

    let error = run_as(&env, "ann", &[RUN_PLAN, &["--context", "user=ann"]].concat(), 2);
    assert!(
        as_str(&error["error"]).contains("it needs the secret `token`, which was not supplied"),
        "{error}"
    );
    let error = run_as(&env, "ann", &[RUN_PLAN, &["--secret", "token"]].concat(), 2);
    assert!(as_str(&error["error"]).contains("from the context value `user`"), "{error}");
    let tools = run_as(&env, "ann", &["tools", "--secret", "token=env:token"], 0);
    assert!(
        tools.to_string().contains("close_account") && !tools.to_string().contains("customer"),
        "{tools}"
    );

    let waiting =
        run_as(&env, "ann", &[RUN_PLAN, &["--context", "user=ann", "--secret", "token"]].concat(), 3);
    assert_eq!(waiting["waiting"][0]["args"], json!({"customer": "ann"}));
    let run = as_str(&waiting["run"]);
    let suspended = run_as(&env, "approver", &["approve", run, get_question_id(&waiting)], 1);
    assert_eq!(suspended["error_kind"], "missing_secret");
    assert_eq!(run_as(&env, "approver", &["resume", run], 1)["error_kind"], "missing_secret");
    assert_eq!(shop.read_ledger(), [] as [Json; 0]);

    let done = run_as(&env, "ann", &["resume", run, "--secret", "token"], 0);
    assert_eq!(done["value"], "closed with <redacted:token>");
    let tokens: Vec<_> = shop.read_ledger().into_iter().map(|mut call| call["token"].take()).collect();
    assert_eq!(tokens, [format_token("ann", "given")]);
    assert!(scan_for_secrets(&env.get_path("home"), "closed with") > 0);
}

#[test]
fn returns_and_limits_apply_to_one_run() {
    let env = TestEnv::new()
        .with_plan("return [echo(context.user), echo(2)]")
        .with_file("schema.json", r#"{"type": "array"}"#);
    let run = |flags: &[&str], code| env.run_plan(&[&["--context", "user=a=b"], flags].concat(), code);
    assert_eq!(run(&["--returns", "schema.json"], 0)["value"], json!(["a=b", 2]));
    assert!(
        as_str(&run(&["--returns", r#"{"type": "object"}"#], 1)["error"]).contains("must be dict, not list")
    );
    assert_eq!(run(&["--limit", "tool_calls=1"], 1)["limit"], "tool_calls");
}

#[test]
fn invalid_options_name_their_cause() {
    let env = TestEnv::empty().with_plan("return 1").with_file("short", "abc\n");
    for (flags, expected) in [
        (["--secret", "token=s3cr3t-typed"], "its source must be `env:VARIABLE` or `file:PATH`"),
        (["--secret", "token"], "the variable `token` is not set"),
        (["--secret", "token=file:short"], "the secret `token` is shorter than 6 bytes"),
        (["--limit", "tool_call=1"], "unknown field `tool_call`"),
        (["--limit", "tool_calls=-1"], "invalid value"),
        (["--returns", r#"{"type": "text"}"#], "`returns` is not a valid JSON Schema"),
        (["--context", "user"], "write it as NAME=VALUE"),
    ] {
        let output = env.run(&[RUN_PLAN, &flags].concat()).assert_exit(2);
        assert!(output.stderr.contains(expected) && !output.stderr.contains(TOKEN_PREFIX), "{output}");
    }
}
