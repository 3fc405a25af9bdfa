//! Playwright's MCP server, driving Chromium against a local page.

use std::process::Command;

use serde_json::json;

use super::{get_question_kind, list_processes, wait_until_no_process};
use crate::mcp_mock::Listener;
use crate::real_servers::install_servers;
use crate::test_env::{TestEnv, as_str, get_repo_path};

const PAGE: &str = r#"<!doctype html><title>Cart</title><input id="item"><output id="cart"></output>
<button onclick="cart.value = 'Ordered ' + item.value">Order</button>"#;

fn find_chromium() -> String {
    let output = Command::new(get_repo_path("scripts/install-chromium")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

#[test]
fn browser_session_survives_approval_and_closes_at_idle_timeout() {
    let web_root = TestEnv::empty().with_file("index.html", PAGE);
    let mut serve = Command::new("python3");
    serve.args(["-u", "-m", "http.server", "--bind", "127.0.0.1", "0"]).current_dir(web_root.get_path(""));
    let http_server = Listener::spawn("Serving", &mut serve);
    let url = http_server.ready_line.split(['(', ')']).nth(1).unwrap();

    let entry = json!({
        "command": install_servers().join("playwright/node_modules/.bin/playwright-mcp"),
        "args": ["--headless", "--isolated", "--no-sandbox", "--executable-path", find_chromium()],
        "startup_seconds": 120,
    });
    let plan = format!(
        "browser_navigate(url='{url}')\nbrowser_type(target='#item', text='two lamps')\n\
         browser_click(target='button')\nreturn str(browser_snapshot())"
    );
    let env = TestEnv::empty().with_plan(&plan).with_setting(&["mcpServers", "browser"], entry);
    let env = env.with_allowed_tool("browser_navigate").with_allowed_tool("browser_type");
    let has_browser =
        |env: &TestEnv| list_processes(env).iter().any(|(_, line)| line.contains("--type=renderer"));

    let waiting = env.run_plan(&[], 3);
    assert_eq!(waiting["waiting"][0]["tool"], "browser.browser_click");
    assert!(has_browser(&env));
    let done = env.decide_all("approve", &waiting, &[], 0);
    assert!(as_str(&done["value"]).contains("Ordered two lamps"), "{done}");
    wait_until_no_process(&env);

    let env = env.with_setting(&["mcpServers", "browser", "session_idle_seconds"], json!(1));
    let waiting = env.run_plan(&[], 3);
    wait_until_no_process(&env);
    assert_eq!(get_question_kind(&env.decide_all("approve", &waiting, &[], 3)), "session_lost");
}
