//! The standard library modules, in what the CPython comparison cannot cover: labels, snapshots, JSON, the local
//! time zone, limits and rejections.

use std::sync::Arc;

use planrail_lang::program::Name;
use planrail_lang::value::Snapshot;
use planrail_lang::{
    Catalog, CheckInputs, Effect, ErrorClass, Evaluator, Label, Plan, RuntimeError, Source, ToolSpec, Value,
};
use serde_json::json;

const START: &str = "2026-03-01T01:00:00-05:00[America/New_York]";

/// One value of each type that the modules add.
const VALUES: &str = "[Decimal('1.10'), Counter('aab'), OrderedDict(b=1, a=2), defaultdict(list, a=[1]), deque([1, 2], 2),
    frozenset([1]), 'é'.encode(), pathlib.Path('a/b.txt'), datetime.time(9, 30), ZoneInfo('Asia/Tokyo'),
    datetime.datetime(2026, 11, 1, 1, 30, tzinfo=ZoneInfo('America/New_York'), fold=1), datetime.datetime.now().astimezone(),
    urllib.parse.urlsplit('http://a/b')]";

fn check_plan(source: &str, now: &str) -> Result<Plan, String> {
    let inputs = CheckInputs { names: vec!["x".into()], now: now.into(), ..CheckInputs::default() };
    planrail_lang::check(source, Arc::default(), inputs).map_err(|errors| errors[0].message.clone())
}

/// Runs a plan that starts at `now`, with `x` bound.
fn run_plan_at(now: &str, x: Value, source: &str) -> Result<Value, RuntimeError> {
    let mut evaluator = Evaluator::new(Label::NONE);
    evaluator.bind(Name(1), x);
    evaluator.push(check_plan(source, now).unwrap_or_else(|error| panic!("{source}: {error}")).body);
    evaluator.close();
    // The only calls are sleeps.
    while let sleeps @ [_, ..] = evaluator.run().as_slice() {
        sleeps.iter().for_each(|id| evaluator.finish(*id, Ok(Value::NONE)));
    }
    evaluator.outcome().unwrap().map_err(|failure| failure.error)
}

fn run_plan(x: impl Into<Value>, source: &str) -> Result<Value, RuntimeError> {
    run_plan_at(START, x.into(), source)
}

#[track_caller]
fn assert_returns(x: impl Into<Value>, source: &str, expected: &str) {
    assert_eq!(run_plan(x, source).map(|value| value.repr()).as_deref(), Ok(expected), "{source}");
}

#[test]
fn everyday_programs_run() {
    assert_returns(
        0,
        "from collections import Counter, defaultdict\nsizes = defaultdict(int)\nfor word in ['a', 'b', 'a']:\n    sizes[word] += 1\n\
         return [Counter(['a', 'b', 'a']).most_common(1)[0][0], sizes['a']]",
        "['a', 2]",
    );
    assert_returns(
        0,
        "from decimal import Decimal\nimport statistics\nreturn [str(Decimal('0.1') * 3), statistics.median([1, 9, 2])]",
        "['0.3', 2]",
    );
    assert_returns(
        "name,topic\nops,\"alerts, pages\"\n",
        "import csv\nreturn [row['topic'] for row in csv.DictReader(x.splitlines())]",
        "['alerts, pages']",
    );
    assert_returns("see #4 and #15", r"return re.findall(r'(?<=#)\d+', x)", "['4', '15']");
}

/// The expected values are CPython's.
#[test]
fn heaps_sorted_lists_and_streams() {
    for (source, expected) in [
        (
            "def len(items): return 0\nheap = [5, 3, 8, 1, 9, 2]\nheapq.heapify(heap)\nheapq.heappush(heap, 0)\n\
             return heapq.heappop(heap), heapq.heapreplace(heap, 7), heapq.heappushpop(heap, 1), heap",
            "(0, 1, 1, [2, 3, 7, 5, 9, 8])",
        ),
        (
            "from bisect import bisect, bisect_left, insort, insort_left\nxs = [1, 2, 2]\ninsort(xs, 2.0)\ninsort_left(xs, 1.0)\n\
             return xs, bisect(xs, 2), bisect_left(xs, 2), bisect(xs, 2, hi=3)",
            "([1.0, 1, 2, 2, 2.0], 5, 2, 3)",
        ),
        ("with io.StringIO() as f:\n    f.write('a')\n    text = f.getvalue()\nreturn text", "'a'"),
        ("import time\nreturn time.strftime('%Y-%m-%d %Z')", "'2026-03-01 EST'"),
        ("count: int\nreturn set.intersection(*[{1, 2}, {2}]), operator.lt(1, 2)", "({2}, True)"),
    ] {
        assert_returns(0, source, expected);
    }
}

#[test]
fn decimal_of_a_parsed_result_keeps_its_digits() {
    assert_returns(Value::from_text("1.10").unwrap(), "return Decimal(x)", "Decimal('1.10')");
    assert_returns(Value::from_text("[1.10]").unwrap(), "return Decimal(str(x[0])) * 2", "Decimal('2.20')");
}

#[test]
fn decimal_formats_group_only_the_zeros_of_the_zero_flag() {
    assert_returns(
        25,
        "d = Decimal(x)\nreturn f'{d:0=7,f} {d:07,f} {-d:*^9.1f} {d:=+6}'",
        "'0000025 000,025 **-25.0** +   25'",
    );
}

#[test]
fn a_variable_may_have_the_name_of_a_module() {
    assert_returns(
        0,
        "copy, string, time = [1], 'a b', {'hour': 2}\nreturn copy.copy(), string.split(), time.hour",
        "([1], ['a', 'b'], 2)",
    );
}

/// The expected values are CPython's with `TZ=America/New_York`.
#[test]
fn naive_datetimes_are_in_the_zone_that_the_run_recorded() {
    for (expression, expected) in [
        ("datetime.now().astimezone().isoformat()", "'2026-03-01T01:00:00-05:00'"),
        ("datetime(2026, 7, 15, 12).astimezone().strftime('%Z %z')", "'EDT -0400'"),
        ("datetime(2026, 11, 1, 1, 30).timestamp()", "1793511000.0"),
        ("datetime.fromtimestamp(1793514600)", "datetime.datetime(2026, 11, 1, 1, 30, fold=1)"),
        ("date.fromtimestamp(0)", "datetime.date(1969, 12, 31)"),
        ("datetime.now(ZoneInfo('Asia/Kolkata')).isoformat()", "'2026-03-01T11:30:00+05:30'"),
        ("time.time()", "1772344800.0"),
    ] {
        assert_returns(
            0,
            &format!("import time\nfrom datetime import date, datetime\nreturn {expression}"),
            expected,
        );
    }
}

#[test]
fn sleeps_advance_the_clock() {
    let source = "
def wait():
    time.sleep(3600 * 24 * 5)
first = datetime.now()
start, attempt_count = time.monotonic(), 0
while time.monotonic() - start < 3600 * 24 * 12:
    attempt_count += 1
    wait()
time.sleep(0.25)
return attempt_count, str(first), datetime.now().astimezone().isoformat(), str(date.today())";
    assert_returns(0, source, "(3, '2026-03-01 01:00:00', '2026-03-16T02:00:00.250000-04:00', '2026-03-16')");
}

#[test]
fn a_start_without_a_zone_name_gives_an_offset_only_near_it() {
    let convert = |time: &str| {
        run_plan_at(
            "2026-03-01T01:00:00+05:30",
            Value::NONE,
            &format!("return {time}.astimezone().isoformat()"),
        )
    };
    assert_eq!(convert("datetime.now()").unwrap().to_str(), "2026-03-01T01:00:00+05:30");
    assert_eq!(convert("datetime(2026, 7, 1)").unwrap_err().class(), ErrorClass::Unsupported);
}

#[test]
fn results_inherit_the_labels_of_what_they_read() {
    let label = Label::of(Source::new("s", "t", 1));
    let assert_labelled = |x: Value, statements: &str| {
        let result = run_plan(x.with_label(&label), &format!("xs = [1, x]\n{statements}")).unwrap();
        assert!(!result.get_deep_label().is_empty(), "{statements}");
    };
    for expression in [
        "len(Counter(xs))",
        "Counter({'a': 1, 'b': x}).most_common(1)[0][0]",
        "len(Counter(a=x) + Counter(a=-1))",
        "Counter(a=1, b=x) == Counter(a=1)",
        "len(deque([1, 1, 1], x))",
        "deque([], x).maxlen",
        "defaultdict(int, {x: 1})[3]",
        "len(frozenset(xs))",
        "len([k for k, _ in itertools.groupby(xs)])",
        "len(list(itertools.chain.from_iterable([[1], [1] * x])))",
        "len(list(itertools.compress([1, 1], xs)))",
        "list(itertools.islice([1, 2, 3], x))[-1]",
        "list(itertools.islice(itertools.count(x), 1))[0]",
        "list(itertools.accumulate(xs))[1]",
        "heapq.nsmallest(1, xs)[0]",
        "heapq.nlargest(1, [0, 1], key=lambda n: xs[n])[0]",
        "bisect.bisect(xs, 1)",
        "heapq.heapify(xs) or xs[0]",
        "functools.reduce(max, xs)",
        "len(list(itertools.takewhile(lambda n: n < x, [1, 2])))",
        "list(itertools.dropwhile(lambda n: n < x, [1, 2]))[0]",
        "functools.partial(max, x)(5)",
        "operator.itemgetter(x)([1, 1, 1])",
        "collections.namedtuple('P', 'a b')(1, x).b",
        "re.sub('a', lambda found: 'b' * x, 'a')",
        "statistics.median_low(xs)",
        "statistics.mode(xs)",
        "Decimal(1).quantize(Decimal(x))",
        "datetime.time(x).hour",
        "urllib.parse.urlencode({'a': xs})",
    ] {
        assert_labelled(2.into(), &format!("return {expression}"));
    }
    for expression in [
        "len(list(csv.reader(['a', x])))",
        "io.StringIO(x).getvalue()",
        "base64.b64encode(x.encode()).decode()",
        "hashlib.md5(x.encode()).hexdigest()",
        "urllib.parse.urlsplit('//a')._replace(netloc=x).hostname",
        "(pathlib.Path('a') / x).parent",
        "os.path.join('a', x)",
        "re.search('(?<!b)a', x) is None",
        "ast.literal_eval(repr(xs))[0]",
        "shlex.join(['a', x])",
        "ZoneInfo(x).key",
    ] {
        assert_labelled("UTC".into(), &format!("return {expression}"));
    }
    assert_labelled(2.into(), "c = Counter()\nc['a'] = x\nc.update('a')\nreturn c['a']");
    assert_labelled(2.into(), "q = deque([1, 2, 3])\nq.rotate(x)\nreturn q[0]");
    assert_labelled(2.into(), "r = iter([1, 1, 1])\nlist(itertools.islice(r, x))\nreturn next(r)");
    assert_labelled(2.into(), "f = io.StringIO()\nw = csv.writer(f)\nw.writerow(xs)\nreturn f.getvalue()");
    assert_labelled(
        2.into(),
        "f = io.StringIO()\nw = csv.writer(f)\nif x:\n    w.writerow([1])\nreturn f.getvalue()",
    );
    assert_labelled("a".into(), "f = io.StringIO()\nf.write(x)\nreturn f.getvalue()");
}

#[test]
fn new_types_survive_a_snapshot() {
    let values = run_plan(0, &format!("return {VALUES}, io.StringIO('a\\nb')")).unwrap();
    let stored = serde_json::to_string(&Snapshot::encode(&values).unwrap()).unwrap();
    let restored = serde_json::from_str::<Snapshot>(&stored).unwrap().decode().unwrap();
    assert_eq!(restored.repr(), values.repr());
    assert_returns(
        restored,
        "values, f = x\nreturn values[1]['z'], values[3]['z'], str(values[10]), values[12].hostname, list(f)",
        r"(0, [], '2026-11-01 01:30:00-05:00', 'a', ['a\n', 'b'])",
    );
}

#[test]
fn new_types_are_written_as_json() {
    assert_eq!(
        run_plan(0, &format!("return {VALUES}")).unwrap().to_json().unwrap(),
        r#"[1.10,{"a":2,"b":1},{"b":1,"a":2},{"a":[1]},[1,2],[1],"é","a/b.txt","09:30:00","Asia/Tokyo","2026-11-01T01:30:00-05:00","2026-03-01T01:00:00-05:00",["http","a","/b","",""]]"#
    );
    let binary = run_plan(0, "return base64.b64decode('/w==')").unwrap();
    assert_eq!(binary.to_json().unwrap_err().class(), ErrorClass::Value);
    assert_eq!(binary.to_display_json().unwrap(), r#""b'\\xff'""#);
}

#[test]
fn a_decimal_argument_gets_the_type_of_its_parameter() {
    let input_schema =
        json!({"properties": {"a": {"type": "number"}, "b": {"type": "string"}, "c": {"type": "string"}}});
    let catalog = Catalog::new(vec![(ToolSpec { input_schema, ..ToolSpec::default() }, Effect::Read)]);
    let arguments =
        run_plan(0, "return {'a': Decimal('19.90'), 'b': Decimal('19.90'), 'c': pathlib.Path('/a')}")
            .unwrap();
    assert_eq!(
        catalog.tools()[0].prepare_arguments(&arguments).unwrap().to_json().unwrap(),
        r#"{"a":19.90,"b":"19.90","c":"/a"}"#
    );
}

#[test]
fn the_checker_rejects_what_constants_make_unsupported() {
    for (source, expected) in [
        ("re.search('(?<=a+)b', x)", "a lookbehind must have a fixed width"),
        ("re.sub('(a', '', x, flags=re.I | re.M)", "a `(` is not closed"),
        ("re.findall(r'(a)?(?(1)b)', x)", "a conditional group"),
        ("x.strftime('%Q')", "a directive in this date format"),
        ("x.encode('utf-16')", "an `encoding` other than"),
        ("Decimal('NaN')", "infinite or NaN"),
        ("list(csv.reader(x, dialect='excel'))", "cannot take `dialect=`"),
        ("json.loads(x, parse_float=float)", "cannot take `parse_float=`"),
        ("pathlib.Path(x).read_text()", "unknown method `read_text`"),
        ("rows = csv.reader(x)\nreturn list(rows), list(rows)", "already have been consumed"),
        ("rows = csv.reader(x)\nfor row in rows:\n    next(rows)", "already have been consumed"),
        ("rows = zip(x, x)\nreturn [list(rows) for _ in x]", "already have been consumed"),
        ("collections.namedtuple('P', x)", "literal field names"),
        ("os.path.exists(x)", "plans have no `os.path.exists`"),
        ("while time.time() < x:\n    pass", "advances only in `time.sleep`"),
    ] {
        let message = check_plan(source, START).err().unwrap_or_default();
        assert!(message.contains(expected), "{source}: {message}");
    }
}

#[test]
fn error_summaries_do_not_quote_values() {
    for call in [
        "Decimal(x)",
        "ZoneInfo(x)",
        "ast.literal_eval(x)",
        "re.compile(x + '[')",
        "'a'.encode(x)",
        "pathlib.Path('a').relative_to(x)",
    ] {
        let error = run_plan("secret", &format!("return {call}")).unwrap_err();
        assert!(!error.summary().contains("secret"), "{call}: {error}");
    }
}

#[test]
fn a_catastrophic_pattern_stops_at_the_step_limit() {
    for call in [r"re.match(r'(?=a)(a+)+$', 'a' * x + '!')", r"re.search(r'(?=.*b)', 'a' * x * 1000)"] {
        let error = run_plan(50, &format!("return {call}")).unwrap_err();
        assert_eq!(error.class(), ErrorClass::Limit);
        assert!(error.summary().contains("10000000 backtracking steps"), "{error}");
    }
    assert_returns(50, r"return re.match(r'(a+)+$', 'a' * x + '!')", "None");
}

#[test]
fn a_search_that_rescans_its_text_is_charged_for_it() {
    assert_returns(5000, "return len(re.findall('a.*z|b', 'ab' * x))", "5000");
    assert_returns(40, "return len(re.findall('(a+)+z|b', 'b' * 300 + 'a' * x + 'b'))", "301");
}

#[test]
fn combinatorial_work_stops_at_a_limit() {
    for expression in [
        "list(itertools.count())",
        "list(itertools.repeat(1, x**9))",
        "list(Counter(a=x**9).elements())",
        "'\\t'.expandtabs(x**9)",
    ] {
        assert_eq!(
            run_plan(10, &format!("return {expression}")).unwrap_err().class(),
            ErrorClass::Limit,
            "{expression}"
        );
    }
}

/// A quadratic loop here would exhaust the fuel.
#[test]
fn queues_counters_and_streams_are_linear() {
    let source = "
queue, items, counts, stream = deque(), list(range(x)), Counter(), io.StringIO()
writer, numbers = csv.writer(stream), list(range(x))
remaining = iter(numbers)
for n in range(x):
    next(remaining)
    queue.appendleft(n)
    queue.append(n)
    counts.update([n])
    writer.writerow('ab')
for n in range(x):
    queue.popleft()
    items.pop(0)
text = stream.getvalue()
return len(queue), items, counts.total(), len(list(csv.reader(io.StringIO(text)))), len(re.findall(r'(?<=,)\\w|a+z', text))";
    assert_returns(10_000, source, "(10000, [], 10000, 10000, 10000)");
}
