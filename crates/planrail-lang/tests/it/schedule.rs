//! When each call starts. Each script finishes the calls in a chosen order and lists what that lets start.

use std::collections::BTreeMap;
use std::sync::Arc;

use planrail_lang::{
    CallId, Catalog, CheckInputs, Effect, ErrorClass, Evaluator, Label, RuntimeError, Source, ToolSpec,
    Value, check,
};
use serde_json::json;

struct Script {
    evaluator: Evaluator,
    running: BTreeMap<String, CallId>,
}

/// `read`, `write` and `post` take a value, and are known here by it. `post` is a parallel write.
fn start_script(source: &str) -> Script {
    let tools = [("read", Effect::Read), ("write", Effect::Write), ("post", Effect::ParallelWrite)].map(
        |(name, effect)| {
            let input_schema = json!({"type": "object", "properties": {"value": {}}});
            let (server, name, open_world) = ("s".into(), name.into(), Some(false));
            (ToolSpec { server, name, input_schema, open_world, ..ToolSpec::default() }, effect)
        },
    );
    let mut evaluator = Evaluator::new(Label::NONE);
    evaluator.push(check(source, Arc::new(Catalog::new(tools.into())), CheckInputs::default()).unwrap().body);
    evaluator.close();
    Script { evaluator, running: BTreeMap::new() }
}

impl Script {
    #[track_caller]
    fn assert_started(&mut self, expected: &str) -> &mut Self {
        let calls = self
            .evaluator
            .run()
            .into_iter()
            .map(|id| (self.evaluator.call(id).args.get_child(0).unwrap().to_str(), id));
        let started: BTreeMap<_, _> = calls.collect();
        assert_eq!(started.keys().cloned().collect::<Vec<_>>().join(" "), expected);
        self.running.extend(started);
        self
    }

    fn end(&mut self, call: &str, result: Result<Value, RuntimeError>) -> &mut Self {
        let label = Label::of(Source::new("s", "t", 1));
        let result = result.map(|value| value.with_label(&label)).map_err(|fault| fault.with_label(&label));
        self.evaluator.finish(self.running.remove(call).unwrap(), result);
        self
    }

    fn finish_call(&mut self, call: &str, value: &str) -> &mut Self {
        self.end(call, Ok(value.into()))
    }

    fn fail_call(&mut self, call: &str) -> &mut Self {
        self.end(call, Err(RuntimeError::new(ErrorClass::Tool, call)))
    }

    fn error(&self) -> String {
        self.evaluator.outcome().unwrap().unwrap_err().error.to_string()
    }
}

#[test]
fn read_waits_only_for_its_own_arguments() {
    start_script("a = read('a')\nb = read('b')\nreturn [read(a), read(b)]")
        .assert_started("a b")
        .finish_call("b", "d")
        .assert_started("d")
        .finish_call("a", "c")
        .assert_started("c");
}

#[test]
fn items_pass_from_one_loop_to_the_next_as_they_come() {
    start_script("xs = [read(k) for k in 'ab']\nys = [read(x) for x in xs]")
        .assert_started("a b")
        .finish_call("b", "d")
        .assert_started("d");
}

#[test]
fn pending_condition_blocks_only_its_branches() {
    let source =
        "for k in 'ab':\n    if not read(k):\n        continue\n    x = read(k + k)\nreturn read('z')";
    start_script(source)
        .assert_started("a b z")
        .finish_call("b", "yes")
        .assert_started("bb")
        .finish_call("a", "")
        .assert_started("");
}

#[test]
fn pending_exit_blocks_the_code_that_it_could_skip() {
    start_script("if read('a'):\n    return\nread('b')")
        .assert_started("a")
        .finish_call("a", "")
        .assert_started("b");
    start_script("x = any(read(k) for k in 'abc')\nreturn read('z')")
        .assert_started("a z")
        .finish_call("a", "")
        .assert_started("b")
        .finish_call("b", "yes")
        .assert_started("");
}

#[test]
fn pending_assert_blocks_writes_and_failed_assert_blocks_all_calls() {
    let source = "a = read('a')\nassert a == 'ok', 'no'\nb = read('b')\nc = read(a)\nwrite('w')";
    start_script(source)
        .assert_started("a b")
        .finish_call("a", "ok")
        .assert_started("ok")
        .finish_call("b", "")
        .finish_call("ok", "")
        .assert_started("w");
    assert_eq!(
        start_script(source)
            .assert_started("a b")
            .finish_call("a", "bad")
            .assert_started("")
            .finish_call("b", "")
            .assert_started("")
            .error(),
        "an `assert` failed: no"
    );
}

#[test]
fn write_waits_for_earlier_calls_and_blocks_later_calls() {
    start_script("read('a')\nwrite('w')\nread('b')\nwrite('x')")
        .assert_started("a")
        .finish_call("a", "")
        .assert_started("w")
        .finish_call("w", "")
        .assert_started("b");
    assert_eq!(
        start_script("write('w')\nread('b')").assert_started("w").fail_call("w").assert_started("").error(),
        "w"
    );
}

#[test]
fn the_error_is_pythons_first_and_independent_reads_finish() {
    let mut script =
        start_script("a = read('a')\nb = read('b')\nc = read(read('c'))\nd = read(b)\nwrite('w')");
    assert_eq!(
        script
            .assert_started("a b c")
            .fail_call("b")
            .assert_started("")
            .finish_call("c", "d")
            .assert_started("d")
            .fail_call("a")
            .finish_call("d", "")
            .assert_started("")
            .error(),
        "a"
    );
}

#[test]
fn the_parallel_writes_of_one_loop_run_together() {
    let source = "read('a')\nfor k in 'xy':\n    post(k)\nread('z')";
    start_script(source)
        .assert_started("a")
        .finish_call("a", "")
        .assert_started("x y")
        .finish_call("y", "")
        .assert_started("")
        .finish_call("x", "")
        .assert_started("z");
    start_script("post('x')\npost('y')").assert_started("x");
}

#[test]
fn a_long_loop_is_walked_a_window_at_a_time() {
    let Script { mut evaluator, .. } = start_script("return sum([read(i) for i in range(50000)])");
    let (mut running, mut max_running) = (evaluator.run(), 0);
    while let Some(call) = running.pop() {
        max_running = max_running.max(running.len());
        evaluator.finish(call, Ok(evaluator.call(call).args.get_child(0).unwrap()));
        running.extend(evaluator.run());
    }
    assert_eq!(evaluator.outcome().unwrap().unwrap().to_str(), "1249975000");
    assert!((10_000..=20_000).contains(&max_running), "{max_running}");
}
