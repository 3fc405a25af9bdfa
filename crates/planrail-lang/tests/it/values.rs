//! Value behavior beyond Python: source text, digits, labels and limits.

use planrail_lang::ops::{BinOp::*, CmpOp, Function, Keywords, Method, Mutator, Op};
use planrail_lang::{
    Catalog, CheckInputs, ErrorClass, Evaluator, Fuel, Label, RuntimeError, Source, Value, program::Name,
};

/// Runs a plan with `x` bound.
fn run_plan(x: Value, source: &str) -> Result<Value, RuntimeError> {
    let inputs = CheckInputs {
        names: vec!["x".into()],
        now: "2026-03-01T01:00:00+05:30[Asia/Kolkata]".into(),
        ..CheckInputs::default()
    };
    let plan = planrail_lang::check(source, Catalog::new(Vec::new()).into(), inputs).unwrap();
    let mut evaluator = Evaluator::new(Label::NONE);
    evaluator.bind(Name(1), x);
    evaluator.push(plan.body);
    evaluator.close();
    evaluator.run();
    evaluator.outcome().unwrap().map_err(|failure| failure.error)
}

/// Each case is an expression over the result `x`, and its `repr()` or its error's class.
#[track_caller]
fn assert_results(result: &str, cases: &[(&str, &str)]) {
    for (expression, expected) in cases {
        let outcome = run_plan(Value::from_text(result).unwrap(), &format!("return {expression}"));
        let actual = outcome.map_or_else(|error| format!("{:?}", error.class()), |value| value.repr());
        assert_eq!(actual, *expected, "{expression}");
    }
}

#[test]
fn parsed_number_acts_as_text_in_string_operations() {
    assert_results(
        "1.10\n",
        &[
            (
                "str(x), f'{x}', 'v' + x, '%s' % x, '{}'.format(x), ''.join([x])",
                &format!(
                    "({})",
                    ["'1.10\\n'", "'1.10\\n'", "'v1.10\\n'"].join(", ") + &", '1.10\\n'".repeat(3)
                ),
            ),
            ("x.strip(), x[:3], len(x), re.findall(r'\\d+', x)", "('1.10', '1.1', 5, ['1', '10'])"),
            ("x == '1.10\\n', x == 1.1, '.10' in x, x in {'1.10\\n': 0}", "(True, True, True, True)"),
            ("x * 2, f'{x:.1f}', [x], json.loads(x)", "(2.2, '1.1', [1.1], 1.1)"),
            ("list(x)", "Type"),
        ],
    );
    assert_results("3", &[("'ab' * x, x + x", "('ababab', 6)")]);
    assert_results("null", &[("str(x), x is None", "('null', True)"), ("len(x)", "Type")]);
}

#[test]
fn parsed_collection_prefers_collection_operations() {
    assert_results(
        r#"{ "city": "New Delhi" }"#,
        &[
            ("len(x), x.city, list(x), x.get('z')", "(1, 'New Delhi', ['city'], None)"),
            ("x[:4], x.count('i'), (x + '!')[-3:]", r#"('{ "c', 2, ' }!')"#),
            ("'city' in x, 'zip' in x, 'Delhi' in str(x)", "(True, False, True)"),
            ("'Delhi' in x", "Unsupported"),
            ("str({**x}), json.dumps(x)", r#"("{'city': 'New Delhi'}", '{"city": "New Delhi"}')"#),
        ],
    );
    assert_results(
        "[1, 2]",
        &[("x[:1], x.count(1), x + [3], x.split()", "([1], 1, [1, 2, 3], ['[1,', '2]'])")],
    );
}

#[test]
fn a_quoted_string_keeps_its_quotes_as_text() {
    assert_results(
        r#""ok""#,
        &[
            ("str(x), len(x), x[0], x[:x.find('k')], x.upper()", r#"('"ok"', 4, '"', '"o', '"OK"')"#),
            ("x == 'ok', x == '\"ok\"', json.loads(x), [x]", "(True, True, 'ok', ['ok'])"),
        ],
    );
    assert_results(r#""2024-05-06""#, &[("datetime.date.fromisoformat(x).day", "6")]);
}

#[test]
fn numbers_keep_their_digits() {
    let json = r#"{"a":1.10,"b":1E3,"c":-0,"d":1e999,"e":0.12345678901234567890,"f":1234567890123456789012345678901234567890}"#;
    assert_eq!(Value::from_json(json).unwrap().to_json().unwrap(), json);
    assert_results(
        json,
        &[
            ("f'{x.a} {x.b}', x.a + 0, x.a == '1.10', str(x.f)[-3:]", "('1.10 1E3', 1.1, False, '890')"),
            ("x.f + 1", "Unsupported"),
            ("sum([x.f])", "Unsupported"),
        ],
    );
}

#[test]
fn text_that_is_not_json_is_a_string() {
    for text in ["", "007", "NaN", "[1,,]", "1 2", "\"\\ud800\"", "\"é\\"] {
        assert_eq!(Value::from_text(text).unwrap().as_str(), Some(text));
    }
}

#[test]
fn tool_json_serializes_dates_and_sets() {
    let value = run_plan(
        Value::NONE,
        "return {'z': {2, 1}, 'a': (datetime.datetime(2024, 1, 2, 3), range(2)), 1: 'é\\n'}",
    )
    .unwrap();
    assert_eq!(value.to_sorted_json().unwrap(), r#"{"1":"é\n","a":["2024-01-02T03:00:00",[0,1]],"z":[2,1]}"#);
    assert_eq!(Value::from(f64::NAN).to_json().unwrap_err().class(), ErrorClass::Value);
}

#[test]
fn now_returns_the_run_start_time() {
    assert_results(
        "0",
        &[
            (
                "str(datetime.date.today()), str(datetime.datetime.now())",
                "('2026-03-01', '2026-03-01 01:00:00')",
            ),
            ("str(datetime.datetime.now(datetime.timezone.utc))", "'2026-02-28 19:30:00+00:00'"),
            ("datetime.datetime.now().timestamp()", "1772307000.0"),
        ],
    );
}

#[test]
fn sets_keep_insertion_order() {
    assert_results("0", &[("list({3, 1, 2} | {0}), list({3, 1, 2} & {2, 3})", "([3, 1, 2, 0], [3, 2])")]);
}

#[test]
fn derived_value_inherits_item_labels() {
    let label = Label::of(Source::new("s", "t", 1));
    let is_labelled = |expression: &str| {
        let source = format!("xs = [1, x]\nd = {{'a': 1, 'b': x}}\nreturn {expression}");
        !run_plan(Value::from(2).with_label(&label), &source).unwrap().get_deep_label().is_empty()
    };
    for read in [
        "sum(xs)",
        "sorted(xs)[0]",
        "min(xs)",
        "5 in xs",
        "xs == [1, 3]",
        "len(set(xs))",
        "len(f'{d}')",
        "len('%s' % [xs])",
        "xs.index(1)",
        "min(d, key=lambda k: d[k])",
        "len(dict([xs[::-1]]))",
        "len(d.items() & {1})",
    ] {
        assert!(is_labelled(read), "{read}");
    }
    for moved in
        ["len(xs)", "xs[0]", "(xs + xs)[:1]", "'b' in d", "d.get('a')", "list(d)", "list(zip(xs, xs))[0]"]
    {
        assert!(!is_labelled(moved), "{moved}");
    }
}

#[test]
fn a_summary_never_quotes_a_value() {
    let calls = [
        "{}[x]",
        "int(x)",
        "float(x)",
        "[].index(x)",
        "'a'.index(x)",
        "f'{1:{x}}'",
        "('{' + x + '}').format()",
        "('{0.' + x + '}').format(1)",
        "('%(' + x + ')s') % {}",
        "json.loads(x)",
        "re.search('(' + x, '')",
        "datetime.date.fromisoformat(x)",
        "datetime.datetime.strptime(x, '%Y')",
    ];
    for call in calls {
        let error = run_plan("secret".into(), &format!("return {call}")).unwrap_err();
        assert!(!error.summary().contains("secret"), "{call}: {error}");
    }
}

#[test]
fn work_above_a_limit_is_rejected() {
    let oversized = [
        "sum(range(x**12))",
        "list(range(x**7))",
        "'a' * x**10",
        "[0] * x**10",
        "['a' * x**6] * x**4",
        "f'{1:{x**12}}'",
        "f'{1:0{x**12},}'",
        "'%*s' % (x**9, '')",
        "''.center(x**15)",
        "('a' * x**5).replace('a', 'a' * x**5)",
        "('a' * x**5).join(['a'] * x**5)",
        "list(zip(range(x**9), range(x**9)))",
        "re.sub('a', 'b' * x**7, 'a' * x**2)",
        "json.loads('[' * x**5)",
    ];
    assert_results("10", &oversized.map(|expression| (expression, "Limit")));
    assert_results(
        "10",
        &["x**x**x", "1 << x**9", "f'{1.5:.{x**6}f}'", "re.search('(' * x**4, '')"]
            .map(|e| (e, "Unsupported")),
    );
    for growth in ["[y, y]", "[y]", "{'k': y}"] {
        let error = run_plan(1.into(), &format!("y = x\nfor n in range(200):\n    y = {growth}\nreturn y"))
            .unwrap_err();
        assert_eq!(error.class(), ErrorClass::Limit, "{growth}");
    }
    assert_eq!(Value::from_text(&"[".repeat(100_000)).unwrap_err().class(), ErrorClass::Limit);
}

/// A quadratic loop here would exhaust the fuel.
#[test]
fn appending_and_indexing_are_linear() {
    let source = "
s, t, xs, d, seen = '', '', [], {}, set()
for n in range(x):
    s += 'é' * 50
    t = f'{t}{n:50}'
    xs = xs + [n]
    d[n] = xs == []
    seen |= {n}
return sum(s[n * 50] == 'é' and s.find('é', n * 50) == n * 50 and n in seen for n in xs), len(t), len(d)";
    assert_eq!(run_plan(10_000.into(), source).unwrap().repr(), "(10000, 500000, 10000)");
}

/// Overflow panics in a debug build, so this also finds arithmetic that would wrap.
#[test]
fn no_operation_panics_at_the_extremes() {
    let extremes = "return [x, -2**126 * 2, 2**126 - 1 + 2**126, 2**63 - 1, -2**63, 2**31 - 1, -1, 0, 2, 1e308, -5e-324, math.nan,
        None, '', 'é{:9}%9d(a)', 'é' * 300, [], [1e308, 1e308], (2**126, 2**126), {'a': 1}, {1: []}.items(), {1}, str,
        range(1 - 2**62, 2**62 - 1), range(2**62 - 1, 0, 1 - 2**62), datetime.date(1, 1, 1), datetime.timezone.utc,
        datetime.datetime(9999, 12, 31, 23, tzinfo=datetime.timezone(datetime.timedelta(hours=-23))),
        datetime.timedelta(-999999999), re.compile('(a)|'), re.search('(a)|é', 'é'),
        Decimal('-1e1100'), Decimal('9' * 1100), 'é'.encode(), pathlib.Path('/'), deque([1], 1), Counter('ab'), io.StringIO('a\\r'),
        ZoneInfo('Asia/Tokyo'), datetime.time(1), 'a/..', 'http://[']";
    let extremes = run_plan(Value::from_json(&"9".repeat(50)).unwrap(), extremes).unwrap();
    let none = || Keywords::from([]);
    let mut ops = vec![Op::Neg, Op::Index, Op::Slice, Op::SetItem, Op::Set, Op::Format { conversion: None }];
    ops.extend([Add, Sub, Mul, Div, FloorDiv, Mod, Pow, BitAnd, BitOr, BitXor, Shl, Shr].map(Op::Binary));
    ops.extend([CmpOp::Eq, CmpOp::Lt, CmpOp::In].map(Op::Compare));
    ops.extend(Function::list_names().map(|name| Op::Function(Function::from_name(name).unwrap(), none())));
    ops.extend(Method::list_names().map(|name| Op::Method(Method::from_name(name).unwrap(), none())));
    ops.extend(Mutator::list_names().map(|name| Op::Mutator(Mutator::from_name(name).unwrap(), none())));
    let extremes: Vec<Value> = (0..).map_while(|index| extremes.get_child(index)).collect();
    let (mut rng, mut succeeded) = (fastrand::Rng::with_seed(1), 0);
    for op in &ops {
        // A sample of the second argument keeps the test quick.
        for (a, b) in extremes
            .iter()
            .flat_map(|a| extremes.iter().skip(rng.usize(..3)).step_by(3).map(move |b| (a, b)))
            .collect::<Vec<_>>()
        {
            let args =
                [a, b, rng.choice(&extremes).unwrap(), rng.choice(&extremes).unwrap()].map(Value::clone);
            for count in [2, *rng.choice(&[1, 3, 4]).unwrap()] {
                let mut fuel = Fuel::default();
                fuel.consume(Fuel::STEPS - 5000).unwrap();
                succeeded += usize::from(op.apply(&args[..count], &mut fuel).is_ok());
            }
        }
    }
    assert!(succeeded > 5000, "{succeeded}");
}
