//! Mutation has Python's reference semantics. The expected values are CPython's.

use insta::assert_snapshot;
use planrail_lang::program::Name;
use planrail_lang::{CheckInputs, Evaluator, Label, Value, check};

use super::{assert_outcomes, catalog, format_rejections, run, run_with};

const ROWS: &str = "rows = echo([{'k': 'a', 'n': 1}, {'k': 'b', 'n': 2}, {'k': 'a', 'n': 3}])\n";

#[track_caller]
fn assert_outcomes_on_rows(cases: &[(&str, &str)]) {
    cases.iter().for_each(|(source, expected)| assert_outcomes(&[(&format!("{ROWS}{source}"), expected)]));
}

#[test]
fn accumulating_counting_and_grouping() {
    assert_outcomes_on_rows(&[
        (
            "out = []\nfor r in rows:\n  row = {}\n  row['x'] = r.n\n  out.append(row)\n  last = out[-1]\nreturn len(out), last",
            "(3, {'x': 3})",
        ),
        (
            "c = {}\nfor r in rows:\n  n = c.get(r.k, 0)\n  c[r.k] = n\n  c[r.k] += r.n\nreturn c",
            "{'a': 4, 'b': 2}",
        ),
        (
            "g = {}\nfor r in rows: g.setdefault(r.k, []).append(r)\nfor k in g: g[k].reverse()\nreturn [v[0].n for v in g.values()]",
            "[3, 2]",
        ),
        (
            "s = {}\nfor r in rows:\n  if r.k not in s: s[r.k] = {'name': r.k, 'ns': []}\n  s[r.k]['ns'].append(r.n)\nreturn s['a']",
            "{'name': 'a', 'ns': [1, 3]}",
        ),
        ("g = {r.k: [] for r in rows}\nfor r in rows: g[r.k] += [r.n]\nreturn g", "{'a': [1, 3], 'b': [2]}"),
        (
            "out, cur = [], []\nfor r in rows:\n  cur.append(r.n)\n  if len(cur) < 2: continue\n  out.append(cur)\n  cur = []\nreturn out, cur",
            "([[1, 2]], [3])",
        ),
        ("out = []\nfor r in rows: out += echo([r.n])\nreturn out", "[1, 2, 3]"),
        ("last = rows.pop()\ndel rows[0]\nreturn last.n, len(rows)", "(3, 1)"),
    ]);
}

#[test]
fn loop_mutates_its_items() {
    assert_outcomes_on_rows(&[
        ("for r in rows: r['n'] *= 2\nreturn [r.n for r in rows]", "[2, 4, 6]"),
        (
            "out = []\nfor i, r in enumerate(rows):\n  r['i'] = i\n  out.append(r)\nreturn out[1].i, rows[2].i",
            "(1, 2)",
        ),
        (
            "top = sorted(rows, key=lambda r: -r.n)\nfor r in top: r['x'] = 1\nreturn top[0]",
            "{'k': 'a', 'n': 3, 'x': 1}",
        ),
        ("for r in rows:\n  r['n'] = 0\n  break\nreturn [r.n for r in rows]", "[0, 2, 3]"),
    ]);
    assert_outcomes(&[
        (
            "os = [{'xs': [{}, {}]}]\nfor o in os:\n  for x in o['xs']: x['a'] = 1\n  o['n'] = 2\nreturn os",
            "[{'xs': [{'a': 1}, {'a': 1}], 'n': 2}]",
        ),
        (
            "d = {'a': [2, 1]}\nfor k, v in d.items(): v.sort()\nfor v in d.values(): v.append(3)\nreturn d",
            "{'a': [1, 2, 3]}",
        ),
        ("t = ([], [])\nt[0].append(1)\nfor x in t: x.append(2)\nreturn t", "([1, 2], [2])"),
        ("xs = [1, 2]\nfor i, x in enumerate(xs): xs[i] = -x\nreturn xs", "[-1, -2]"),
        ("d = echo({'a': 1})\nfor k in d: d[k] += 1\nreturn d", "{'a': 2}"),
    ]);
}

#[test]
fn mutation_through_the_last_alias() {
    assert_outcomes(&[
        ("a = []\nb = a\nb.append(1)\nreturn b", "[1]"),
        ("r = echo({'xs': [2, 1], 'n': 2})\nxs = r['xs']\nxs.sort()\nreturn xs, r['n']", "([1, 2], 2)"),
        ("xs = [1, 2]\nfor x in xs:\n  xs.remove(x)\n  break\nreturn xs", "[2]"),
        ("a = [[]]\nb = a.copy()\nb.append(1)\nreturn a", "[[]]"),
    ]);
}

#[test]
fn mutation_is_visible_through_every_alias() {
    assert_outcomes(&[
        ("x = []\nd = {'a': x, 'b': x}\nd['a'].append(1)\nreturn d", "{'a': [1], 'b': [1]}"),
        ("a = b = []\na.append(1)\nreturn b", "[1]"),
        ("a, b = [[]] * 2\na.append(1)\nreturn b", "[1]"),
        ("x = []\nxs = [x for _ in 'ab']\nxs[0].append(1)\nreturn xs", "[[1], [1]]"),
        ("xs = [[r, r] for r in echo([[]])]\nxs[0][0].append(1)\nreturn xs", "[[[1], [1]]]"),
        ("xs = [r for r in echo([[]]) for _ in 'ab']\nxs[0].append(1)\nreturn xs", "[[1], [1]]"),
        ("d = dict.fromkeys('ab', [])\nd['a'].append(1)\nreturn d", "{'a': [1], 'b': [1]}"),
        ("d = {'a': []}\nv = d.get('a')\nd['a'].append(1)\nreturn v", "[1]"),
        ("a = [[]]\nb = list(a)\nb[0].append(1)\nreturn a", "[[1]]"),
        ("a = [[]]\nb = a + a\nb[0].append(1)\nreturn b", "[[1], [1]]"),
        (
            "row, out = {}, []\nfor n in [1, 2]:\n  row['n'] = n\n  out.append(row)\nreturn out",
            "[{'n': 2}, {'n': 2}]",
        ),
        ("a, b, c = [], [], []\nfor _ in 'abc':\n  c = b\n  b = a\na.append(1)\nreturn c", "[1]"),
        ("a = []\ntry:\n  b = a\n  1 / 0\n  b = []\nexcept Exception:\n  a.append(1)\nreturn b", "[1]"),
        ("a = []\nb = a if echo(1) else []\nb += [1]\nreturn a", "[1]"),
        ("rows = [{}]\nfirst = rows[0]\nfor r in rows: r['x'] = 1\nreturn first", "{'x': 1}"),
        ("rows = [{}, {}]\nfor r in rows[:1]: r['x'] = 1\nreturn rows", "[{'x': 1}, {}]"),
        (
            "rows = [{}]\nfor a in rows:\n  for b in rows: b['x'] = 1\n  a['y'] = 2\nreturn rows",
            "[{'x': 1, 'y': 2}]",
        ),
        ("g = {}\nxs = g.setdefault('a', [])\nxs.append(1)\nreturn g", "{'a': [1]}"),
        ("d = {'a': []}\nd['b'] = d['a']\nd['b'].append(1)\nreturn d", "{'a': [1], 'b': [1]}"),
        ("a = []\na += 'x'\nb = a\na.append(1)\nreturn b", "['x', 1]"),
        ("a = [[]]\nb = max(a)\nb.append(1)\nreturn a", "[[1]]"),
        ("a = echo([1])\nb = a\nb += echo([2])\nreturn a", "[1, 2]"),
        ("a = echo(1)\nb = a\nb += echo(2)\nreturn a, b", "(1, 3)"),
        ("xs = [1, 2]\nreturn [xs, xs.pop(), len(xs), xs.append(xs.pop() * 5)]", "[[5], 2, 1, None]"),
        (
            "rows = echo([{'id': 1, 'p': 0}, {'id': 2, 'p': 1}, {'id': 3, 'p': 2}])\nby_id = {r['id']: r for r in rows}\nfor r in rows:\n  if r['p']: by_id[r['p']].setdefault('kids', []).append(r)\nreturn rows[0]",
            "{'id': 1, 'p': 0, 'kids': [{'id': 2, 'p': 1, 'kids': [{'id': 3, 'p': 2}]}]}",
        ),
        (
            "a = [0]\nb = [[[[[[[[a]]]]]]]]\na.append(1)\nb[0][0][0][0][0][0][0][0].append(2)\nreturn a, b",
            "([0, 1, 2], [[[[[[[[[0, 1, 2]]]]]]]]])",
        ),
    ]);
}

#[test]
fn copies_and_displays_are_new_objects() {
    assert_outcomes(&[
        (
            "import copy\na = [[1]]\nb = copy.deepcopy(a)\nboth = [a, b, a.copy()]\nfor x in both: x[0].append(2)\nreturn a, b",
            "([[1, 2, 2]], [[1, 2]])",
        ),
        (
            "out = []\nfor _ in 'ab': out.append({'xs': []})\nfor r in out: r['xs'].append(1)\nreturn out",
            "[{'xs': [1]}, {'xs': [1]}]",
        ),
        (
            "d = {'a': 1}\nall_ = [d, dict(d), {**d}, d | {}]\nfor x in all_: x['a'] += 1\nreturn all_",
            "[{'a': 2}, {'a': 2}, {'a': 2}, {'a': 2}]",
        ),
    ]);
}

#[test]
fn collections_have_reference_semantics() {
    assert_outcomes(&[
        (
            "g = defaultdict(list)\nfor k in 'aba': g[k].append(k)\nn = len(g['c'])\nreturn dict(g), n",
            "({'a': ['a', 'a'], 'b': ['b'], 'c': []}, 0)",
        ),
        (
            "g = defaultdict(lambda: defaultdict(int))\ndef add(d, k): d[k]['n'] += 1\nfor k in 'aba': add(g, k)\nreturn {k: dict(v) for k, v in g.items()}",
            "{'a': {'n': 2}, 'b': {'n': 1}}",
        ),
        (
            "g = defaultdict(lambda: {'xs': []})\nfor k in 'ab':\n  row = g[k]\n  row['xs'].append(k)\nreturn [g[k] for k in g]",
            "[{'xs': ['a']}, {'xs': ['b']}]",
        ),
        (
            "c = Counter()\nsame = c\nsame.update('aab')\nc['z'] += 1\nreturn same.most_common()",
            "[('a', 2), ('b', 1), ('z', 1)]",
        ),
        (
            "rows = [{}, {}]\nq = deque(rows)\nwhile q: q.popleft()['n'] = len(q)\nreturn rows",
            "[{'n': 2}, {'n': 1}]",
        ),
    ]);
}

#[test]
fn slice_assignment_and_identity() {
    assert_outcomes(&[
        ("a = [1, 2, 3]\nb = a\na[:] = (n * 2 for n in a)\na[2:1] = 'x'\ndel b[:1]\nreturn a", "[4, 'x', 6]"),
        ("row, rows = {}, []\nrows[:] = [row]\nrow['n'] = 1\nreturn rows", "[{'n': 1}]"),
        ("text = 'ab'\ntext[:1] = 'c'", "Type"),
        (
            "rows = echo([{}, {}])\nfirst = rows[0]\nfirst['n'] = 1\nreturn [r is first for r in rows], rows is rows[:]",
            "([True, False], False)",
        ),
        ("queue = [5]\nfor n in queue:\n  if n > 1: queue.extend([n // 2])\nreturn queue", "[5, 2, 1]"),
    ]);
}

#[test]
fn cyclic_value_and_assignment_at_another_key_fail_at_run_time() {
    assert_outcomes(&[
        ("a = []\na.append(a)\nreturn a", "Limit"),
        ("xs = echo([1, 0])\nfor i in xs: xs[i] = 0", "Unsupported"),
    ]);
}

#[test]
fn mutation_during_iteration_is_rejected() {
    assert_snapshot!(format_rejections(&[
        "d = {}\nks = d.keys()\nd['a'] = 1\nreturn list(ks)",
        "xs = [1, 2]\nfor i, x in enumerate(xs): xs[1] = 5",
        "d = {'a': 1}\nfor k in d: d[k + 'x'] = 1",
        "xs = [1, 2]\nfor i, x in enumerate(xs): del xs[i]",
        "xs = [1]\nfor x in xs: xs.remove(x)",
        "xs = []\nxs.extend(x for x in [1, 1] if x not in xs)",
        "n = 1\nd = defaultdict(lambda: n)",
    ]));
}

#[test]
fn lazy_argument_of_a_mutation_cannot_read_its_receiver() {
    for statements in [
        "xs.extend(v for v in ys if is_new(v))",
        "xs.extend(filter(is_new, ys))",
        "xs.extend(map(lambda v: len(NAME), ys))",
        "g = (v for v in ys if v not in NAME)\nxs.extend(g)",
        "xs += (v for v in ys if v not in NAME)",
        "def g():\n    yield len(NAME)\nxs.extend(g())",
        "xs.sort(key=is_new)",
    ] {
        let is_accepted = |name| {
            let source =
                format!("xs, ys = [1], [2, 2]\ndef is_new(v): return v not in NAME\n{statements}\nreturn xs");
            check(&source.replace("NAME", name), catalog(), CheckInputs::default()).is_ok()
        };
        assert_eq!(["xs", "ys"].map(is_accepted), [false, true], "{statements}");
    }
}

#[test]
fn iterator_in_a_variable_is_not_read_after_its_container_is_mutated() {
    for iterator in [
        "enumerate(xs)",
        "zip(xs, xs)",
        "iter(xs)",
        "reversed(xs)",
        "enumerate(zip(xs))",
        "itertools.chain([], xs)",
        "itertools.islice(xs, 5)",
        "csv.reader(xs)",
    ] {
        let is_accepted = |statements: &str| {
            let source = format!("xs = ['1', '2']\nt = {iterator}\n{statements}\nreturn n, xs");
            check(&source, catalog(), CheckInputs::default()).is_ok()
        };
        assert!(!is_accepted("xs.append('3')\nn = len(list(t))"), "{iterator}");
        assert!(!is_accepted("next(t)\nxs.clear()\nn = next(t, None)"), "{iterator}");
        assert!(is_accepted("next(t)\nn = len(list(t))\nxs.append('3')"), "{iterator}");
    }
}

#[test]
fn conditional_mutations_of_different_items_do_not_serialize_reads() {
    let result = run("rows = [{'id': 1}, {'id': 2}]\nfor r in rows:\n  if echo(r): r['ok'] = 1\nreturn rows");
    assert_eq!(
        (result.waves.len(), result.outcome.as_str()),
        (1, "[{'id': 1, 'ok': 1}, {'id': 2, 'ok': 1}]")
    );
}

#[test]
fn earlier_results_keep_their_aliases() {
    let row = Value::from_json("{\"xs\": []}").unwrap();
    let given = CheckInputs { names: vec!["row".into(), "rows".into()], ..CheckInputs::default() };
    let plan =
        check("for r in rows: r['n'] = 1\nrow['xs'].append(2)\nreturn rows, row", catalog(), given).unwrap();
    let mut evaluator = Evaluator::new(Label::NONE);
    evaluator.bind(Name(1), row.clone());
    evaluator.bind(Name(2), Value::list([row]));
    assert_eq!(run_with(evaluator, &plan).outcome, "([{'xs': [2], 'n': 1}], {'xs': [2], 'n': 1})");
}
