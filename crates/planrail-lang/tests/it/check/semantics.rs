//! Lowering keeps Python's meaning. The expected values are CPython's, except where a test says that it goes beyond.

use super::{assert_outcomes, run};

#[test]
fn layouts() {
    assert_outcomes(&[
        ("\u{feff}x = 1\r\nif x:\r\n\ty = 2\r\nreturn y\r\n", "2"),
        ("    x = 1\n    if x: x += 1; x += 1\n\n  # note\n    return x", "3"),
        ("x = 1 + \\\n  2\nreturn [x,\n# note\n4]", "[3, 4]"),
        ("x: int = 0x_f + 1_0\nreturn x, .5e1, 1.", "(25, 5.0, 1.0)"),
        ("x = 1\nx + 1", "2"),
        ("1\nx = 2", "None"),
        ("[echo(n) for n in (1, 2)]", "[1, 2]"),
        ("{'a': echo(1)}", "{'a': 1}"),
    ]);
}

#[test]
fn strings() {
    assert_outcomes(&[
        ("'''a\r\n'b'\\\nc''' \"d\"", "\"a\\n'b'cd\""),
        (r"r'\d\'' + '\d\x41\101\u00e9'", r#""\\d\\'\\dAAé""#),
        (
            "d = {'k': 2.5}\nw = 6\nf'{d['k']:>{w}.2f}|{f\"{w!r}\"}|{{}}|{w = }|{w != 1}'",
            "'  2.50|6|{}|w = 6|True'",
        ),
        ("f'{\"#\"}{(1, 2)[1:]}'", "'#(2,)'"),
    ]);
}

#[test]
fn operators() {
    assert_outcomes(&[
        (
            "-2 ** 2, 2 ** -1, 2 ** 3 ** 2, 2 * 3 ** 2, 7 - 2 - 1, 1 + 2 * 3 << 1 | 1, 2 ** -1 * 4",
            "(-4, 0.5, 512, 18, 4, 15, 2.0)",
        ),
        (
            "not 1 == 2, 1 < 2 < 2, 3 < 2 < 1 / 0, 0 or '' or 'a', 1 and 0 and 1 / 0",
            "(True, False, False, 'a', 0)",
        ),
        (
            "1 not in [2], None is not None, [1, 2, 3][::-1], [1, 2, 3][1:]",
            "(True, False, [3, 2, 1], [2, 3])",
        ),
    ]);
}

#[test]
fn unpacking() {
    assert_outcomes(&[
        ("a, (b, *c), d = 1, 'xyz', 2\na, d = d, a\nreturn a, b, c, d", "(2, 'x', ['y', 'z'], 1)"),
        ("[*'ab', 1], (*[1],), {**{'a': 1}, 'b': 2}", "(['a', 'b', 1], (1,), {'a': 1, 'b': 2})"),
        (
            "list(zip(*[[1, 2], [3, 4]])), max(*[1, 2]), '{a}'.format(**{'a': 1})",
            "([(1, 3), (2, 4)], 2, '1')",
        ),
        ("hotel(*['a', 2]) + hotel('a', **{'nights': 3})", "5000"),
        ("hotel('a', **{'city': 'b', 'nights': 1})", "Type"),
        ("hotel(*['a', 2, 3])", "Type"),
    ]);
}

#[test]
fn control() {
    assert_outcomes(&[
        ("for x in [1, 2]:\n    if x == 3: break\nelse:\n    return 'none'", "'none'"),
        ("for x in [1, 2]:\n    if x == 1: break\nelse:\n    return 'none'\nreturn x", "1"),
        ("if echo(0): y = 1\nreturn y", "Name"),
        ("for x in [1, 2]:\n    if x > 1: return last\n    last = x", "1"),
        ("try: raise ValueError('v')\nexcept (KeyError, ValueError) as e: y = str(e)\nreturn y", "'v'"),
        ("try: 1 / 0\nexcept Exception as e: pass\nreturn e", "Name"),
        ("x = 1\n[x for x in [5]]\nreturn x", "1"),
        ("give_up('no')\nreturn echo(1)", "GaveUp"),
    ]);
}

#[test]
fn searches_stop_early() {
    let ran = run("any(echo(x + y) for x in [0, 1, 2] for y in [0, 0])");
    assert_eq!((ran.outcome.as_str(), ran.waves.concat().len()), ("True", 3));
    assert_outcomes(&[
        ("all(1 / x > 1 for x in [1, 0]), all([]), any([0])", "(False, True, False)"),
        (
            "next(x for x in [1, 2, 3] if x > 1), next((x for x in []), 9), next(iter({'k': 1}))",
            "(2, 9, 'k')",
        ),
        ("next(x for x in [])", "StopIteration"),
    ]);
}

#[test]
fn keys() {
    assert_outcomes(&[
        (
            "d = {'a': 2, 'B': 1}\nmax(d, key=d.get), sorted(d, key=str.lower), min('aa', 'b', key=len)",
            "('a', ['a', 'B'], 'b')",
        ),
        (
            "xs = [1, 3, 2]\nxs.sort(key=lambda x: -x)\nreturn xs, sorted((x for x in xs), key=None)",
            "([3, 2, 1], [1, 2, 3])",
        ),
    ]);
}

#[test]
fn imports_are_allowed_and_not_needed() {
    assert_outcomes(&[
        (
            "str(date(2024, 1, 31) + timedelta(days=1)), datetime.date(2024, 1, 1).year, datetime(2024, 1, 1).day",
            "('2024-02-01', 2024, 1)",
        ),
        (
            "import datetime as dt, math\nfrom json import loads as read\ndt.date(2024, 1, 2).day, read('[1]'), math.floor(math.pi)",
            "(2, [1], 3)",
        ),
        ("date = '2024-01'\nreturn date.split('-')", "['2024', '01']"),
    ]);
}

#[test]
fn beyond_python() {
    assert_outcomes(&[
        ("x = {'a': {'b': true}}\nx.a.c = null\nreturn x.a", "{'b': True, 'c': None}"),
        ("hotel = hotel('a', 1)\nsum = sum([hotel, hotel('b', 2)])\nreturn sum", "3000"),
    ]);
    assert_eq!(
        run("train(from='BLR', seat_class='first')").waves,
        [[r#"train{"from":"BLR","seat-class":"first"}"#]]
    );
    assert_eq!(run("work.send('a')").waves, [[r#"work.send{"to":"a"}"#]]);
}
