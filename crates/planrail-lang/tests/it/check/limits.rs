//! Plans at and past the limits, on a small stack.

use planrail_lang::{MAX_NESTING, MAX_SOURCE};

use super::{check_source, check_valid, run};

fn run_on_small_stack(test: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().stack_size(2 << 20).spawn(test).unwrap().join().unwrap();
}

/// Plans that nest about `depth` deep, each in its own way.
fn build_nested_plans(depth: usize) -> Vec<String> {
    let wrap = |open: &str, close: &str| {
        format!("x = echo(1)\nreturn {}x{}", open.repeat(depth), close.repeat(depth))
    };
    let blocks = |head: &str, depth: usize| {
        let heads = (0..depth.min(500)).map(|at| format!("{}{head}\n", " ".repeat(at))).collect::<String>();
        format!("x = echo(1)\nys = []\n{heads}{}ys.append(x)\nreturn ys", " ".repeat(depth))
    };
    vec![
        wrap("(", ")"),
        wrap("[", "]"),
        wrap("-", ""),
        wrap("not ", ""),
        wrap("x ** ", ""),
        wrap("0 if not x else ", ""),
        wrap("echo(", ")"),
        wrap("(x and ", ")"),
        format!("x = echo('a')\nreturn x{}", "[0]".repeat(depth)),
        format!("return [x{}]", " for x in [1]".repeat(depth)),
        format!("x = echo(1)\nif not x: pass\n{}else: return x", "elif not x: pass\n".repeat(depth)),
        format!(
            r#"[{{"id": "a", "tool": "echo", "args": {{"value": {}{}}}}}]"#,
            "[".repeat(depth),
            "]".repeat(depth)
        ),
        blocks("if x:", depth),
        blocks("for y in [x]:", depth / 5),
    ]
}

#[test]
fn nesting_within_the_limit_runs() {
    run_on_small_stack(|| {
        for source in build_nested_plans(MAX_NESTING - 3) {
            assert!(run(&source).outcome.contains(['1', 'a', '[']), "{source}");
        }
    });
}

#[test]
fn nesting_past_the_limit_is_rejected() {
    run_on_small_stack(|| {
        for source in build_nested_plans(5_000) {
            let errors = check_source(&source).unwrap_err();
            assert!(errors.iter().any(|error| error.message.contains("nested more than")), "{:?}", errors[0]);
        }
    });
}

#[test]
fn chains_of_operators_may_be_any_length() {
    run_on_small_stack(|| {
        for (sign, expected) in [(" + ", "5000"), (" and ", "1"), (" <= ", "True")] {
            assert_eq!(run(&format!("x = echo(1)\nreturn {}", ["x"; 5_000].join(sign))).outcome, expected);
        }
    });
}

#[test]
fn a_long_plan_that_gathers_every_result_is_accepted() {
    let steps = (0..2_000).map(|at| format!("r{at} = echo({at})\nif r{at}: all_.append(r{at})\n"));
    assert_eq!(
        check_valid(&format!("all_ = []\n{}return all_", steps.collect::<String>())).steps.len(),
        2_000
    );
}

#[test]
fn plan_past_the_size_limit_is_rejected() {
    assert_eq!(
        check_source(&" ".repeat(MAX_SOURCE + 1)).unwrap_err()[0].message,
        "the plan is larger than 32 MiB"
    );
}

#[test]
fn checking_stops_at_100_diagnostics() {
    assert_eq!(check_source(&"nothing\n".repeat(5_000)).unwrap_err().len(), 100);
}
