//! The wording, help and underlined text of each diagnostic for plans in code.

use insta::assert_snapshot;

use super::{check_source, format_rejections};

#[test]
fn module_member_without_its_module_gets_its_full_name() {
    for (name, expected) in
        [("mean", "`statistics.mean`"), ("Path", "`pathlib.Path`"), ("reduce", "`functools.reduce`")]
    {
        let rejection = format_rejections(&[&format!("{name}([1])")]);
        assert!(rejection.contains(expected), "{rejection}");
    }
}

#[test]
fn lexical_errors() {
    assert_snapshot!(format_rejections(&[
        "",
        "x = “Delhi”",
        "x = 5 – 3",
        "x = 5 × 3",
        "x = 5 ≤ 3",
        "x = [1，2]",
        "x =\u{a0}1",
        "x = 1\u{200b}",
        "x = ₹500",
        "x = 1 \\ 2",
        "x = 1 + \\",
        "```python\nx = 1\n```",
        "x = 'open",
        "x = '''open\nstill",
        "x = b'é'",
        r"x = 'C:\Users'",
        "x = f'{1'",
        "x = f'{1:>3'",
        "x = f'1}'",
        "x = f'{1!z}'",
        "x = f'{1 2}'",
        "x = (1, 2",
        "x = [1, 2)",
        "x = 1)",
        "x = 3rd",
        "x = 2024-01-05",
        "x = 999999999999999999999999999999999999999999",
    ]));
}

#[test]
fn a_comment_hides_neither_code_nor_json() {
    for (source, cause) in [
        ("# note\rx = 1\nreturn 2", "unexpected character U+000D"),
        (
            "# note\n[{\"id\": \"a\", \"tool\": \"orders\"}]",
            "the plan is not valid JSON: it cannot have comments",
        ),
    ] {
        assert_eq!(check_source(source).unwrap_err()[0].message, cause);
    }
}

#[test]
fn syntax() {
    assert_snapshot!(format_rejections(&[
        "Here is the plan",
        "x = ",
        "x = [1 2]",
        "if 1 = 2: pass",
        "if (y.z := 2): pass",
        "if !True: pass",
        "x = 1 && 2",
        "// note",
        "...",
        "if True\n    x = 1",
        "if True:\nx = 1",
        "x = 1\n  y = 2",
        "  x = 1\ny = 2",
        "if True:\n    x = 1\n  y = 2",
        "if True: pass\nelse if False: pass",
        "elif True: pass",
        "x = 1\nelse: pass",
        "except: pass",
        "try: pass\nx = 1",
        "from = 'Delhi'",
        "echo(value=1, value=2)",
        "hotel(city='a', 2)",
        "sum(x for x in [], 0)",
        "break",
        "1 = 2",
        "xs = []\nxs[::2] = []",
        "x = 1\ndel x",
        "assert (1, 'why')",
        "x = *[1]",
    ]));
}

#[test]
fn unsupported_python() {
    assert_snapshot!(format_rejections(&[
        "class A: pass",
        "with open('a') as f:\n    x = f",
        "match x:\n    pass",
        "async def f(): pass",
        "x = await echo(1)",
        "yield 1",
        "raise",
        "try: pass\nexcept KeyErorr: pass\nexcept FileNotFoundError: pass",
        "import os\nos.listdir('.')",
        "import asyncio, statistics, operator",
        "from collections import ChainMap\nChainMap([])",
        "from math import sqtr",
        "json.dump(1)\nx = re.nothing",
        "input()\nopen('a')\neval('1')\ngetattr(1, 'a')\nhasattr(1, 'a')\nfrozenset()",
        "x = [(n for n in [1])]",
        "x = [zip([], [])]",
        "next([1])",
        "sorted([], key=lambda a, b: a)",
        "max(*[1], key=abs)",
        "xs = []\nys = xs.sort()",
        "'a'.uper()",
        "str.lower()",
        "[1][0]()",
    ]));
}

#[test]
fn names_and_calls() {
    assert_snapshot!(format_rejections(&[
        "total = 1\nreturn totl",
        "hotel(Jaipur, 2)",
        "x = [hotel]\ny = datetime.now\nreturn y",
        "hotle('a', 1)",
        "search_hotel('a', 1)",
        "trips.hotel('a', 1)",
        "pick_names()",
        "summ([1])",
        "send('a')",
        "notes = []\nnotes.append('a')",
        "hotel('a', night=2)",
        "hotel('a', 2, breakfast=True)",
        "hotel()",
        "hotel('a', 2, 3)",
        "hotel('a', 2, city='b')",
        "hotel('a', 'two')\nhotel('a', 0)\nhotel(None, 1)",
        "train('a', seat_class='third')",
        "n = echo(1)\ntrain('a', party=[{'id': n, 'total': 'x'}, {'total': n}])",
        "os = orders()\nos[0].totl\n[o['cost'] for o in os]\nos.total\nos[0].total.value",
        "for i, o in enumerate(sorted(orders(), key=lambda o: o.prize)):\n    echo(o.name)",
        "a = ask('q', returns={'iban': str})\nreturn a.ibam, ask('q').iban",
    ]));
}

#[test]
fn built_ins_of_plans() {
    assert_snapshot!(format_rejections(&[
        "ask()",
        "ask('q', model='big')",
        "ask('q', question='r')",
        "ask('q', **{})",
        "ask('q', returns=5)",
        "give_up('a', 'b')",
        "explore('g')",
        "explore('g', [])",
        "explore('g', [hotl, 'flight'])",
        "ts = []\nexplore('g', ts)",
        "explore('g', [hotel], rounds=0)",
        "param('city')",
        "param(1, 2)",
        "param('n', 1 + 1)",
    ]));
}

#[test]
fn one_check_reports_each_independent_error_once() {
    assert_snapshot!(format_rejections(&[
        "a = hotel('Jaipur', 2\nb = hotle('Udaipur', 3)\nc = 'open\nwith a:\n    d = flight('Delhi')\nreturn a + b + c + d + e"
    ]));
}

#[test]
fn rendering_shows_the_line_and_no_control_characters() {
    let source = "x = 1\ny = hotle('\u{1b}[2J', 2)";
    assert_snapshot!(planrail_lang::render(&check_source(source).unwrap_err(), source, "trip.py", false));
}
