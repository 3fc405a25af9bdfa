//! A read, a failing write and a following write on real servers: as a goal, as a saved plan and through the gateway.

use std::process::Command;

use serde_json::{Value as Json, json};

use crate::gateway::client::{Client, Sdk};
use crate::real_servers::create_server_entry;
use crate::test_env::{TestEnv, as_str};

/// A scenario on one server. Its plan is `read`, `failing_write`, then the destructive `following_write`.
struct Scenario {
    server: &'static str,
    /// Sets `count` to 2.
    read: &'static str,
    failing_write: &'static str,
    following_write: &'static str,
    /// A substring of the server's error message.
    error: &'static str,
    create_data: fn(&TestEnv),
    is_data_intact: fn(&TestEnv) -> bool,
}

fn run_program(env: &TestEnv, program: &str, args: &[&str]) -> String {
    let output = Command::new(program).args(args).current_dir(env.get_path("data")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn run_sql(env: &TestEnv, statement: &str) -> String {
    let script = "import sqlite3, sys; print(sqlite3.connect('test.db', isolation_level=None).execute(sys.argv[1]).fetchall())";
    run_program(env, "python3", &["-c", script, statement])
}

fn check_scenario(scenario: &Scenario) {
    let env = TestEnv::empty();
    std::fs::create_dir(env.get_path("data")).unwrap();
    (scenario.create_data)(&env);
    let mut server = create_server_entry(scenario.server, &env.get_path("data"));
    (server["trusted"], server["startup_seconds"]) = (json!(true), json!(120));
    let read = format!("root = {}\n{}\n", json!(env.get_path("data")), scenario.read);
    let Scenario { failing_write, following_write, .. } = scenario;
    let source = format!("{read}{failing_write}\n{following_write}\nreturn f'Moved {{count}}.'\n");
    let env = env
        .with_setting(&["mcpServers", "real"], server)
        .with_allowed_tool("*")
        .with_file("count.py", &format!("{read}return count\n"))
        .with_file("move.py", &format!("# Moves the data.\n{source}"))
        .with_model([source.as_str(), "give_up('the first write fails')"]);
    let assert_stopped = |outcome: &Json| {
        assert_eq!(outcome["status"], "failed", "{outcome:#}");
        assert!((scenario.is_data_intact)(&env), "{outcome:#}");
    };

    let counted = env.run_json(&["run", "--plan", "count.py"], 0);
    assert_eq!((&counted["value"], &counted["notes"]), (&json!(2), &json!([])));

    assert_stopped(&env.run_json(&["run", "Move the data"], 1));
    assert!(env.get_requests()[1].to_string().contains(scenario.error));

    let saved = env.run_json(&["run", "--plan", "move.py"], 1);
    assert_stopped(&saved);
    assert!(as_str(&saved["error"]).contains(scenario.error), "{saved:#}");

    // The gateway requests approval for every write, and the client grants each.
    let approvals = vec![json!({"action": "accept", "content": {"approve": true}}); 4];
    let mut client = Client::new(Sdk::TypeScript, &env, true, &[]);
    let result = client.run_plan(&source, &approvals);
    assert_stopped(&result["structuredContent"]);
    assert!(as_str(&result["structuredContent"]["error"]).contains(scenario.error), "{result:#}");
}

/// This server returns rows as a Python literal and errors as plain text.
#[test]
fn failed_insert_prevents_delete_on_sqlite() {
    check_scenario(&Scenario {
        server: "sqlite",
        read: "count = len(read_query(\"SELECT * FROM orders WHERE state = 'disputed'\"))",
        failing_write: "write_query('INSERT INTO archive SELECT * FROM orders')",
        following_write: "write_query('DELETE FROM orders')",
        error: "no such table: archive",
        create_data: |env| {
            run_sql(env, "CREATE TABLE orders (id INTEGER, state TEXT, note TEXT)");
            run_sql(
                env,
                "INSERT INTO orders VALUES (7, 'disputed', NULL), (41, 'disputed', 'it''s late'), (9, 'paid', '')",
            );
        },
        is_data_intact: |env| run_sql(env, "SELECT count(*) FROM orders").trim() == "[(3,)]",
    });
}

/// This server wraps the file content in a JSON object.
#[test]
fn failed_copy_prevents_truncation_on_filesystem() {
    check_scenario(&Scenario {
        server: "filesystem",
        read: "orders = read_text_file(f'{root}/orders.txt')\ncount = len(orders.splitlines())",
        failing_write: "write_file(f'{root}/archive/orders.txt', orders)",
        following_write: "write_file(f'{root}/orders.txt', '')",
        error: "archive",
        create_data: |env| std::fs::write(env.get_path("data/orders.txt"), "Error: late\n41\n").unwrap(),
        is_data_intact: |env| env.read_file("data/orders.txt") == "Error: late\n41\n",
    });
}

#[test]
fn failed_checkout_prevents_commit_on_git() {
    check_scenario(&Scenario {
        server: "git",
        read: "count = git_status(root).count('new file:')",
        failing_write: "git_checkout(root, 'absent-branch')",
        following_write: "git_commit(root, 'Add the orders')",
        error: "did not resolve",
        create_data: |env| {
            run_program(env, "git", &["init"]);
            for name in ["a.txt", "b.txt"] {
                std::fs::write(env.get_path("data").join(name), name).unwrap();
            }
            run_program(env, "git", &["add", "."]);
        },
        is_data_intact: |env| run_program(env, "git", &["rev-list", "--all"]).is_empty(),
    });
}
