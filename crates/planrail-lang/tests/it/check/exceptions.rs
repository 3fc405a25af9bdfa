//! Exception values, `raise` and `sys.exit`. The expected values are CPython's, except where noted.

use super::{assert_outcomes, check_source};

#[test]
fn caught_exception_has_its_class() {
    assert_outcomes(&[
        (
            "try: raise ValueError('no')\nexcept Exception as e: return type(e).__name__, f'{e}', repr(e), e.args",
            r#"('ValueError', 'no', "ValueError('no')", ('no',))"#,
        ),
        ("try: {}['id']\nexcept KeyError as e: return str(e), repr(e)", r#"("'id'", "KeyError('id')")"#),
        (
            "try: [][0]\nexcept Exception as e: return [isinstance(e, t) for t in (Exception, LookupError, KeyError, str)]",
            "[True, True, False, False]",
        ),
        ("try: int('a')\nexcept Exception as e: last = e\ntry: raise last\nexcept ValueError: return 1", "1"),
        ("try: int('a')\nexcept Exception as e: raise Exception(e)", "Exception"),
        ("try: raise Exception('no')\nexcept AssertionError: return 1\nexcept Exception: return 2", "2"),
        ("try: raise TimeoutError\nexcept ValueError: return 1\nexcept TimeoutError: return 2", "2"),
    ]);
}

/// This goes beyond Python.
#[test]
fn caught_exception_is_also_its_text() {
    let source =
        "try: raise RuntimeError('No room')\nexcept ToolError as e: return 'room' in e, e.lower(), echo(e)";
    assert_outcomes(&[(source, "(True, 'no room', 'No room')")]);
}

#[test]
fn raised_runtime_error_cancels_later_reads() {
    let result = super::run("x = echo(1)\nif x: raise RuntimeError('no')\necho(x + 1)");
    assert_eq!((result.outcome.as_str(), result.waves.concat().len()), ("Runtime", 1));
}

#[test]
fn exit_ends_the_plan() {
    assert_outcomes(&[
        ("for n in [1, 2]:\n  if echo(n) > 1: sys.exit()\n  print(n)\nprint('end')", "'1'"),
        ("def main():\n  print('a')\n  return 0\nexit(main())\nprint('end')", "'a'"),
        ("if echo(1): raise SystemExit\nreturn 1", "None"),
        ("sys.exit(echo(2))", "GaveUp"),
        ("def require(x): x or sys.exit(1)\nrequire(echo(0))\nreturn 1", "GaveUp"),
        ("def fail(): raise SystemExit('no')\nfail()\nreturn 1", "GaveUp"),
    ]);
    let errors = check_source("def stop(): exit()\nstop()").unwrap_err();
    assert_eq!(errors[0].message, "an exit that may succeed must be a statement outside any function");
}
