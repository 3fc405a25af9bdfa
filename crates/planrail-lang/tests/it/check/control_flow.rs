//! `while`, `finally`, `:=`, `print` and `time.sleep`. The expected values are CPython's, except where noted.

use planrail_lang::{Evaluator, Label};

use super::{assert_outcomes, check_valid, run};

#[test]
fn while_loops() {
    assert_outcomes(&[
        ("n = 0\nwhile n < echo(3): n += 1\nelse: n *= 10\nreturn n", "30"),
        ("n = 0\nwhile True:\n  n += 1\n  if n < 3: continue\n  break\nelse: n = -1\nreturn n", "3"),
        ("xs, out = [0, 1, 2], []\nwhile x := xs.pop(): out.append(x)\nreturn out, x", "([2, 1], 0)"),
    ]);
}

#[test]
fn assignment_expressions() {
    assert_outcomes(&[
        ("return [y for x in (1, 2) if (y := x * 2) > 2], y", "([4], 4)"),
        ("a = 1\nreturn a + (a := 5) + a, a < (a := 9) < 10", "(11, True)"),
        ("x = echo(0) and (y := 1)\nreturn y", "Name"),
    ]);
}

#[test]
fn finally_runs_on_every_exit() {
    assert_outcomes(&[
        (
            "log = []\ndef f(n):\n  for _ in 'a':\n    try:\n      if n == 0: continue\n      if n == 1: break\n      if n == 2: return log\n      1 / 0\n    finally: log.append(n)\nfor n in range(4):\n  try: f(n)\n  except ZeroDivisionError: log.append('caught')\nreturn log",
            "[0, 1, 2, 3, 'caught']",
        ),
        ("try: return 1\nfinally: return 2", "2"),
        ("xs = []\ntry: return xs\nfinally: xs.append(1)", "[1]"),
        ("try:\n  try: echo({})['a']\n  except KeyError: raise\nexcept KeyError as e: raise e", "Key"),
    ]);
}

#[test]
fn reads_in_a_counted_while_loop_run_in_parallel() {
    assert_eq!(
        run("n, out = 0, []\nwhile n < 3:\n  n += 1\n  out.append(echo(n))\nreturn out").waves.len(),
        1
    );
}

#[test]
fn loop_that_only_an_error_ends_does_not_run_ahead() {
    let result =
        run("n = 3\ntry:\n  while True:\n    n -= 1\n    1 / echo(n)\nexcept ZeroDivisionError: return n");
    assert_eq!((result.outcome.as_str(), result.waves.concat().len()), ("0", 3));
}

#[test]
fn endless_loop_reaches_a_limit() {
    assert_outcomes(&[("while True: pass", "Limit")]);
}

/// The value goes beyond Python.
#[test]
fn printed_text_is_the_value_without_a_return() {
    assert_outcomes(&[
        ("print('a', [echo(1)], sep='-')\nprint(*'bc', end='')\necho(2)", r"'a-[1]\nb c'"),
        ("print('a')\nreturn 1", "1"),
        ("if echo(0): print('a')", "None"),
        ("print('a', file=sys.stderr)\nprint('b')", "'b'"),
    ]);
}

#[test]
fn log_has_what_was_printed_before_a_failure() {
    let mut evaluator = Evaluator::new(Label::NONE);
    evaluator.push(check_valid("print('a')\n1 / 0\nprint('b')").body);
    evaluator.run();
    assert_eq!(evaluator.get_printed().iter().map(|text| text.to_str()).collect::<String>(), "a\n");
}

#[test]
fn sleep_waits_for_earlier_calls_and_blocks_later_ones() {
    let waves = run("a = echo(1)\ntime.sleep(2)\nreturn a, echo(3)").waves;
    assert_eq!(waves, [[r#"echo{"value":1}"#], [r#"sleep{"seconds":2.0}"#], [r#"echo{"value":3}"#]]);
    assert_outcomes(&[
        ("time.sleep(-1)", "Value"),
        ("time.sleep(echo('a'))", "Type"),
        ("time.sleep(1e9)", "Limit"),
    ]);
}
