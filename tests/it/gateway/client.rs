//! An official MCP client that is connected to `planrail mcp`.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value as Json, json};

use crate::real_servers::install_servers;
use crate::test_env::{TIMEOUT, TestEnv, get_repo_path};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sdk {
    /// With the protocol's newest revision.
    Python,
    /// With the `initialize` handshake.
    PythonLegacy,
    TypeScript,
}

pub struct Client {
    process: Child,
    replies: Lines<BufReader<ChildStdout>>,
}

impl Client {
    pub fn new(sdk: Sdk, env: &TestEnv, supports_elicitation: bool, flags: &[&str]) -> Self {
        let mut command = match sdk {
            Sdk::TypeScript => Command::new("node"),
            Sdk::Python | Sdk::PythonLegacy => Command::new(install_servers().join("python/bin/python")),
        };
        match sdk {
            Sdk::TypeScript => command.arg(get_repo_path("tests/it/gateway/client.cjs")),
            Sdk::Python => command.arg(get_repo_path("tests/it/gateway/client.py")).arg("auto"),
            Sdk::PythonLegacy => command.arg(get_repo_path("tests/it/gateway/client.py")).arg("legacy"),
        };
        let server = env.build_command(&[&["mcp"], flags].concat());
        command.arg(supports_elicitation.to_string()).arg(server.get_program()).args(server.get_args());
        command.env_clear().envs(server.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.env("NODE_PATH", install_servers().join("node/node_modules")).current_dir(env.get_path(""));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { replies: BufReader::new(process.stdout.take().unwrap()).lines(), process }
    }

    /// Returns the tool's result with the `forms` that were shown, or the client's exception as `thrown`.
    pub fn send_request(
        &mut self,
        tool: Option<&str>,
        args: Json,
        answers: &[Json],
        timeout_seconds: u64,
    ) -> Json {
        let request =
            json!({"tool": tool, "args": args, "answers": answers, "timeout_seconds": timeout_seconds});
        writeln!(self.process.stdin.as_ref().unwrap(), "{request}").unwrap();
        self.replies.next().unwrap().unwrap().parse().unwrap()
    }

    pub fn list_tools(&mut self) -> Vec<Json> {
        self.send_request(None, Json::Null, &[], 0)["tools"].as_array().unwrap().clone()
    }

    pub fn call_tool(&mut self, tool: &str, args: Json, answers: &[Json]) -> Json {
        self.send_request(Some(tool), args, answers, TIMEOUT.as_secs())
    }

    pub fn run_plan(&mut self, plan: &str, answers: &[Json]) -> Json {
        self.call_tool("run_plan", json!({"plan": plan}), answers)
    }

    /// Calls a tool on the run that `previous_result` names.
    pub fn call_for_run(&mut self, tool: &str, previous_result: &Json, answers: &[Json]) -> Json {
        self.call_tool(tool, json!({"run": previous_result["structuredContent"]["run"]}), answers)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.process.wait().unwrap();
    }
}
