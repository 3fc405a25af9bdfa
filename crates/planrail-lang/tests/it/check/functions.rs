//! `def`, `lambda`, `map` and `filter`. The expected values are CPython's.

use insta::assert_snapshot;

use super::{assert_outcomes, check_source, check_valid, format_rejections, run};

#[test]
fn arguments_bind_as_in_python() {
    assert_outcomes(&[
        (
            "def f(a: int, b: list[str] | None = None, /, *rest, c=3, **named) -> tuple[int, ...]:\n  '''Doc.'''\n  return a, b, rest, c, named\nreturn f(1), f(1, 2, 3, c=4, a=5), f(*[1, 2, 3], **{'c': 0, 'z': 9})",
            "((1, None, (), 3, {}), (1, 2, (3,), 4, {'a': 5}), (1, 2, (3,), 0, {'z': 9}))",
        ),
        ("def f(a, b=2): return a\nreturn f(*[])", "Type"),
        ("def f(a): return a\nreturn f(*[1, 2])", "Type"),
        ("def f(a): return a\nreturn f(1, **{'a': 2})", "Type"),
        (
            "n = 1\ndef f(x=n, seen=[]):\n  seen.append(x)\n  return len(seen), x\nn = 2\nreturn f(), f(n)",
            "((1, 1), (2, 2))",
        ),
        (
            "def add(rows, n):\n  rows.append(n)\n  rows = []\nout = []\nadd(out, 1)\nreturn add(out, 2), out",
            "(None, [1, 2])",
        ),
    ]);
}

#[test]
fn scopes_and_closures() {
    assert_outcomes(&[
        ("def f(): return n * g()\ndef g(): return 2\nn = 1\na = f()\nn = 5\nreturn a, f()", "(2, 10)"),
        (
            "n = 0\ndef bump():\n  global n\n  n += 1\n  return n\nreturn n + bump() + n, [bump() for _ in 'ab']",
            "(2, [2, 3])",
        ),
        (
            "def counter():\n  n = 0\n  def bump():\n    nonlocal n\n    n += 1\n    return n\n  return bump\na, b = counter(), counter()\nreturn a(), a(), b()",
            "(1, 2, 1)",
        ),
        ("x = 1\ndef f():\n  x += 1\nf()", "Name"),
        ("def f(c):\n  if c: y = 1\n  return y\nreturn [f(c) for c in (1, 0)]", "Name"),
        (
            "fs = [lambda: i for i in range(2)]\ngs = [lambda i=i: i for i in range(2)]\nreturn [f() for f in fs + gs]",
            "[1, 1, 0, 1]",
        ),
        (
            "def find(xs):\n  for x in xs:\n    while x:\n      if echo(x) == 2: return x\n      x -= 1\nreturn find([1, 3]), find([])",
            "(2, None)",
        ),
        ("def main(): return 1\nif __name__ == '__main__':\n  return main()", "1"),
    ]);
}

#[test]
fn functions_are_values() {
    assert_outcomes(&[
        (
            "ops = {'+': lambda a, b: a + b, 'max': max}\nreturn [ops[k](2, 3) for k in echo(['+', 'max'])]",
            "[5, 3]",
        ),
        (
            "def twice(f, x): return f(f(x))\nreturn twice(lambda x: twice(abs, x) + 1, -3), twice(str.upper, 'a'), twice(echo, 1)",
            "(5, 'A', 1)",
        ),
        ("for parse in (int, float):\n  try: return parse('1.5')\n  except ValueError: pass", "1.5"),
        (
            "def size(x): return -len(x)\nreturn sorted(['a', 'bb'], key=size), min([1, 2], key=lambda x: echo(-x)), (lambda: 1)()",
            "(['bb', 'a'], 2, 1)",
        ),
        ("f = [abs, 1][echo(1)]\nreturn f(2)", "Type"),
    ]);
}

#[test]
fn map_and_filter_are_lazy() {
    assert_outcomes(&[
        (
            "return list(map(str, filter(None, [0, 1]))), sum(map(lambda a, b: a * b, [1, 2], [3, 4, 5])), ','.join(map(str.upper, 'ab'))",
            "(['1'], 11, 'A,B')",
        ),
        ("return any(map(lambda x: 1 / x, [1, 0])), next(filter(lambda x: x > 1, [1, 2, 'a']))", "(True, 2)"),
        ("out = []\nfor n in map(int, ['1', 'x']):\n  out.append(n)\n  break\nreturn out", "[1]"),
    ]);
}

#[test]
fn names_can_alias_modules_classes_and_tools() {
    assert_outcomes(&[
        (
            "import datetime\nD = datetime.datetime\nparse = D.fromisoformat\ndef get_day(text): return D.fromisoformat(text).day\n\
             return D(2023, 1, 2) == parse('2023-01-02'), get_day('2023-01-05'), isinstance(D.min, D)",
            "(True, 5, True)",
        ),
        (
            "J, get, n, T = json, travel.hotel, 2, timedelta\nreturn J.dumps([get('a', n), T(n).days])",
            "'[2000, 2]'",
        ),
        ("get = echo\nif get(1): get = abs\nreturn get(-2), list(map(get, [-3]))", "(2, [3])"),
    ]);
}

#[test]
fn calls_inside_functions_run_in_parallel() {
    let source =
        "def f(n):\n  if echo(n) > 1: return hotel('a', n)\n  return 0\nreturn f(2) + sum(map(f, [1, 3]))";
    let result = run(source);
    assert_eq!((result.outcome.as_str(), result.waves.iter().map(Vec::len).collect()), ("5000", vec![3, 2]));
}

#[test]
fn each_copy_of_a_call_site_is_a_step() {
    let plan = check_valid("def f(n):\n  return echo(n)\na = f(1)\nreturn [f(a) for _ in range(3)]");
    let steps: Vec<_> =
        plan.steps.iter().map(|step| (step.site.line, &step.dependencies[..], step.repeats)).collect();
    assert_eq!(steps, [(2, &[][..], Some(1)), (2, &[0], Some(3))]);
    let (copy, text) = plan.inlined_at(plan.steps[1].site.span).unwrap();
    assert_eq!(
        (copy.plan.name.as_str(), text, copy.call.get_text(&plan.source)),
        ("f()", "echo(n)", "echo(n)")
    );
}

#[test]
fn give_up_inside_a_function_ends_the_plan() {
    let result = run("def f():\n  if echo(1): give_up('no')\nf()\nreturn echo(2)");
    assert_eq!((result.outcome.as_str(), result.waves.concat().len()), ("GaveUp", 1));
}

#[test]
fn exponential_inlining_is_rejected() {
    let definitions: String =
        (1..40).map(|n| format!("def f{n}(): return f{0}() + f{0}()\n", n - 1)).collect();
    let errors = check_source(&format!("def f0(): return 1\n{definitions}return f39()")).unwrap_err();
    assert_eq!(errors[0].message, "the inlined functions exceed the limit of 200000 expressions");
}

#[test]
fn diagnostics() {
    assert_snapshot!(format_rejections(&[
        "def f(n):\n  return f(n - 1) + f(n - 2)\nf(9)",
        "def f(): return g()\ndef g(): return f()\nf()",
        "def f(g): return g(g)\nf(f)",
        "def f(a, b=1): pass\nf()\nf(1, 2, 3)\nf(1, a=2)\nf(1, c=2)",
        "def f(a=1, b): pass",
        "def f(a, a): pass",
        "def f():\n  nonlocal n\nf()",
        "def f():\n  break\nfor _ in 'a': f()",
        "def make(n): return lambda: n\nfs = [make(n) for n in (1, 2)]\nfs[0]()",
        "@cache\ndef f(): pass",
        "map(str)",
        "print(1, file=2)",
    ]));
}
