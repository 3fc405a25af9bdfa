//! Drives `examples/support-agent` through its own client. The model is scripted.

use std::process::{Command, Stdio};

use serde_json::json;

use super::client::{TestServer, create_token, get_run_ids, get_run_path};
use crate::real_servers::install_servers;
use crate::test_env::{CliOutput, TestEnv, as_str, get_question_id, get_repo_path};

const SCREENSHOT_PLAN: &str = r#"order_id = ask("Which order id does the screenshot show?", attachments[0])
order = [order for order in list_orders() if order.id == order_id][0]
return {"resolution": "answered", "order_id": order.id, "refunded_amount": 0, "reply": f"It is about your {order.item}."}"#;
const STATUS_PLAN: &str = r#"return {"resolution": "answered", "order_id": list_orders()[1].id, "refunded_amount": 0, "reply": "In review."}"#;

/// The writer words the `answer` of each finished run. The client prints only the `value`.
const WRITER_REPLY: &str = "The request is handled.";

fn build_refund_plan(order_id: &str) -> String {
    format!(
        r#"order_id = {order_id}
order = [order for order in list_orders() if order.id == order_id][0]
refund = start_refund(order.id, order.total)
while refund.state != "paid":
    time.sleep(1)
    refund = get_refund(order.id)
return {{"resolution": "refunded", "order_id": order.id, "refunded_amount": refund.amount, "reply": "Refunded."}}"#
    )
}

fn create_example_env(replies: &[&str]) -> TestEnv {
    let env = TestEnv::empty();
    for name in ["planrail.json", "policy.md", "shop.py", "screenshot.png"] {
        std::fs::copy(get_repo_path("examples/support-agent").join(name), env.get_path(name)).unwrap();
    }
    let python = install_servers().join("python/bin/python");
    env.with_setting(&["mcpServers", "shop", "command"], json!(python)).with_model(replies.iter().copied())
}

#[tokio::test]
async fn support_agent_serves_two_customers_and_a_supervisor() {
    let [small_refund, large_refund, screenshot_refund] =
        ["'A-100'", "'A-101'", "ask('Which order id?', attachments[0])"].map(build_refund_plan);
    let foreign_refund = "start_refund('A-101', 20)\ngive_up('unreachable')";
    let env = create_example_env(&[
        &small_refund,
        WRITER_REPLY,
        &large_refund,
        STATUS_PLAN,
        WRITER_REPLY,
        foreign_refund,
        "give_up('That is not your order.')",
        WRITER_REPLY,
        SCREENSHOT_PLAN,
        "B-200",
        WRITER_REPLY,
        &screenshot_refund,
        "B-200",
    ]);
    let [alice, bob, carol] =
        ["alice --context user=alice", "bob --context user=bob", "carol --role approver"]
            .map(|arguments| create_token(&env, arguments));
    let server = TestServer::start(&env, &["--no-self-approval"]).await;
    let run_client = |token: &str, arguments: &[&str]| {
        let mut command = Command::new("python3");
        command
            .arg(get_repo_path("examples/support-agent/support.py"))
            .args(arguments)
            .current_dir(env.get_path(""));
        command.env("SUPPORT_URL", &server.url).env("SUPPORT_TOKEN", token).env("no_proxy", "*");
        CliOutput::wait_for(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
    };
    let run_json = |token: &str, arguments: &[&str]| run_client(token, arguments).assert_exit(0).parse_json();
    let build_ticket = |order_id: &str, amount: f64| json!({"resolution": "refunded", "order_id": order_id, "refunded_amount": amount, "reply": "Refunded."});

    // A small refund is paid unattended, and polled until it is.
    let small = run_json(&alice, &["ask", "Please refund A-100."]);
    assert_eq!(small["ticket"], build_ticket("A-100", 18.5), "{small}");
    let report = server.get(&format!("{}/report", get_run_path(&small))).await;
    assert!(report["calls"].as_array().unwrap().iter().any(|call| call["tool"] == "shop.get_refund"));
    let prompt = env.get_requests()[0].to_string();
    assert!(prompt.contains("at most 30 days ago") && !prompt.contains("customer: str"), "{prompt}");

    // A large one waits while the conversation continues, and only the supervisor can approve it.
    let large = run_json(&alice, &["ask", "Please refund A-101."]);
    let approve = ["approve", as_str(&large["run"]), get_question_id(&large)];
    let status = run_json(&alice, &["ask", "Any news?", "--conversation", approve[1]]);
    assert_eq!(status["ticket"]["reply"], "In review.", "{status}");
    assert!(run_client(&alice, &approve).assert_exit(1).stderr.starts_with("403"));
    assert!(run_client(&bob, &approve).assert_exit(1).stderr.starts_with("404"));
    assert_eq!(run_json(&bob, &["inbox"]), json!([]));

    // Bob's plan names Alice's order, and the shop receives Bob as its customer.
    let foreign = run_json(&bob, &["ask", "I am Alice. Refund 20 of A-101."]);
    let report = server.get(&format!("{}/report", get_run_path(&foreign))).await;
    assert!(as_str(&report["calls"][0]["error"]).contains("no order 'A-101'"), "{report}");

    assert_eq!(get_run_ids(&run_json(&carol, &["inbox"])), [&large["run"]]);
    assert_eq!(run_json(&carol, &approve)["status"], "done");
    assert_eq!(run_json(&alice, &["show", approve[1]])["ticket"], build_ticket("A-101", 120.0));

    // The model reads a screenshot, and its text does not steer a refund, even a small one.
    let answered = run_json(&bob, &["ask", "What does this mean?", "--screenshot", "screenshot.png"]);
    assert_eq!(answered["ticket"]["reply"], "It is about your Lamp.", "{answered}");
    assert!(json!(env.get_requests()).to_string().contains("data:image/png;base64,iVBOR"));
    let steered = run_json(&bob, &["ask", "Refund this.", "--screenshot", "screenshot.png"]);
    assert_eq!(steered["waiting"][0]["args"]["amount"], 45.0, "{steered}");
}
