//! Generators and stored iterators. The expected values are CPython's.

use super::{assert_outcomes, check_source, run};

const PAGES: &str = "def pages():\n  n = 0\n  while True:\n    n += 1\n    yield from echo([n, n * 10])\n";

#[test]
fn generator_expressions_can_be_stored_passed_and_returned() {
    assert_outcomes(&[
        ("odd = (n for n in echo([1, 2, 3]) if n % 2)\nreturn sum(odd)", "4"),
        ("def total(items): return sum(items)\nreturn total(n * n for n in [1, 2])", "5"),
        ("def double(xs): return (n * 2 for n in xs)\nreturn {n: 0 for n in double(double([1]))}", "{4: 0}"),
        ("xs = map(str, [0, 1])\nys = filter(None, map({'1': 'a'}.get, xs))\nreturn ','.join(ys)", "'a'"),
        ("return list(enumerate((n for n in 'ab'), start=1))", "[(1, 'a'), (2, 'b')]"),
        (
            "return dict(zip((n for n in 'ab'), (n for n in [1, 2]))), 2 in (n for n in [2])",
            "({'a': 1, 'b': 2}, True)",
        ),
        ("def parse(text): return csv.reader([text])\nreturn [row for row in parse('a,b')]", "[['a', 'b']]"),
        ("def skip(rows):\n  next(rows)\n  return list(rows)\nrows = iter('ab')\nreturn skip(rows)", "['b']"),
        ("xs = zip('a', 'b')\nif echo(1): return list(xs)\nelse: return dict(xs)", "[('a', 'b')]"),
        ("xs = (last for n in [1, 2] if (last := n * 2))\nreturn list(xs), last", "([2, 4], 4)"),
    ]);
}

#[test]
fn generators_are_lazy() {
    assert_outcomes(&[
        (
            "k, xs = 1, [1]\nys = (n * k for n in xs)\nk = 5\nxs.append(2)\nxs = []\nreturn list(ys)",
            "[5, 10]",
        ),
        (
            "seen = []\nfor n in (n for n in [1, 1, 2] if n not in seen): seen.append(n)\nreturn seen",
            "[1, 2]",
        ),
        ("for i, n in enumerate(map(lambda n: 1 // n, [1, 0])): return i, n", "(0, 1)"),
        ("return list(itertools.islice(filter(lambda n: 1 // n, [1, 0]), 1))", "[1]"),
        ("k = 1\nxs = (n for n in map(lambda n: n * k, [1]))\nk = 5\nreturn list(xs)", "[5]"),
        ("xs = (1 // n for n in [1, 0])\nreturn next(xs)", "1"),
        (
            "xs = (1 // n for n in [0])\ntry: return list(xs)\nexcept ZeroDivisionError: return 'caught'",
            "'caught'",
        ),
    ]);
}

#[test]
fn consumer_ends_an_infinite_generator_without_further_calls() {
    for (source, expected) in [
        ("for n in pages():\n  if n > 10: break\nelse: n = 0\nreturn n", "20"),
        ("def find():\n  for n in pages():\n    if n < 20: continue\n    return n\nreturn find()", "20"),
        ("return next(n for n in pages() if n > 10)", "20"),
        ("return list(itertools.islice(pages(), 3))", "[1, 10, 2]"),
        ("return any(n == 2 for n in pages())", "True"),
        ("for n in pages():\n  if n == 2: give_up('no')", "GaveUp"),
    ] {
        let result = run(&format!("{PAGES}{source}"));
        assert_eq!((result.outcome.as_str(), result.waves.concat().len()), (expected, 2), "{source}");
    }
}

#[test]
fn reads_of_a_generator_and_its_consumer_run_in_parallel() {
    let source = "def f(xs):\n  for n in xs: yield echo(n)\nreturn [hotel('a', n) for n in f([1, 2, 3])]";
    assert_eq!(run(source).waves.iter().map(Vec::len).collect::<Vec<_>>(), [3, 3]);
}

#[test]
fn checker_rejects_a_generator_that_it_cannot_inline() {
    for (source, expected) in [
        ("xs = (n for n in [1])\nreturn sum(xs), sum(xs)", "already have been consumed"),
        ("xs = (n for n in [1])\nfor _ in 'ab': sum(xs)", "already have been consumed"),
        ("xs = [1]\nif echo(1): xs = (n for n in xs)\nreturn sum(xs)", "used as a value"),
        ("xs = [1]\nfor _ in 'ab':\n  print(xs)\n  xs = (n for n in [2])", "used as a value"),
        ("return (n for n in [1])", "used as a value"),
        ("xs = map(str, [1])\necho(xs)", "used as a value"),
        ("return list(zip((echo(n) for n in [1, 2]), [1]))", "evaluated eagerly"),
        ("def f():\n  try: yield 1\n  finally: pass\nreturn list(f())", "cannot be inside `try`"),
        ("def f(): yield from f()\nreturn list(f())", "no recursion"),
    ] {
        let message = check_source(source).map(drop).unwrap_err().remove(0).message;
        assert!(message.contains(expected), "{source}: {message}");
    }
}
