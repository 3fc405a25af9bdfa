//! Seeded plans, run by CPython and by the evaluator under several finishing orders.
//!
//! `PLANRAIL_PLANS` sets how many plans each test makes, and `PLANRAIL_SEED` the first seed. CPython 3.11 is
//! the reference: `PLANRAIL_PYTHON` names it if `python3` is another version.

mod grammar;
mod harness;

use std::collections::BTreeMap;

use self::grammar::Grammar;
use self::harness::{Expected, Outcome, Run};

/// Each must occur in a generated plan that the checker accepts.
const CONSTRUCTS: [&str; 16] = [
    "while ",
    "def f(",
    "lambda ",
    ":=",
    "finally:",
    "nonlocal ",
    "print(",
    "map(",
    "filter(",
    "time.sleep(",
    "defaultdict(",
    "def add(",
    "yield ",
    "heapq.",
    "bisect.",
    "raise ",
];

#[test]
fn plans_agree_with_cpython_in_any_finishing_order() {
    let summary = compare_with_cpython(include_str!("differential/plans.txt"), list_seeds(600), 4);
    assert!(summary.get_fraction("value") > 0.45 && summary.get_fraction("error") > 0.1, "{summary:?}");
    assert!(summary.get_fraction("rejected") + summary.get_fraction("unsupported") < 0.1, "{summary:?}");
    assert!(CONSTRUCTS.iter().all(|construct| summary.constructs.contains_key(construct)), "{summary:?}");
}

#[test]
fn builtins_agree_with_cpython() {
    let summary = compare_with_cpython(include_str!("differential/builtins.txt"), list_seeds(6000), 1);
    assert!(summary.get_fraction("value") > 0.5 && summary.get_fraction("error") > 0.1, "{summary:?}");
    assert!(summary.get_fraction("rejected") + summary.get_fraction("unsupported") < 0.06, "{summary:?}");
}

/// The default number of plans rarely generates these.
#[test]
fn rare_plans_agree_with_cpython() {
    for plan in [
        "try:¶    a = 1 // (num(1) * 0)¶    num(get(num(num(2)) * 0))¶except Exception:¶    put(0, 5)¶return 1",
        "xs = nums(1)¶if word(1) != 0:¶    if num(2) > 99:¶        return 0¶    try:¶        a = xs[9]¶    except Exception:¶        pass¶return 1",
        "return {1.0, 3}.intersection({0: 0, 1: 0, 3: 0}.keys())",
        "for v in [num(num(1)), 3]:¶    assert num(2) == 99¶return 1",
        "return next((v for v in nums(1)), 1 // 0)",
        "def f():¶    raise RuntimeError('no')¶return next((3 for v in [1] if f()), put(0, num(2)))",
        "def f(t):¶    for v in t:¶        raise RuntimeError('no')¶        put(1, 1)¶return f(map(lambda v: num(v), [num(0), 3]))",
        "rows = table(3)¶def f():¶    try:¶        a = rows[-1].extra¶    finally:¶        pass¶return next((3 for v in [1, num(1)] if f() * num(v)), num(2) if num(3) else 0)",
        "xs = nums(1)¶def f():¶    for x in [1]:¶        if x:¶            return x¶    return 0¶if len(xs) + 1:¶    if num(2) == 99:¶        return 1¶return num(f())",
        "if num(1) != 99:¶    flaky(0)¶    flaky(1)¶    flaky(2)¶return get(0)",
        "try:¶    a = {1: 2}['k' * 900]¶except KeyError as e:¶    return len(str(e))",
        "d, w = {'a': 1}, 2¶while (w := w - 1) > 0:¶    a = get('b')¶    d['a'] += 1¶c = d['z']¶return a, num(4)",
    ] {
        let summary = compare_with_cpython(&format!("\n== plan\n{plan}"), vec![0], 4);
        assert!(summary.reasons.is_empty(), "{summary:?}");
    }
}

/// How the plans ended, and the reasons for those that were not compared.
#[derive(Debug, Default)]
struct Summary {
    outcomes: BTreeMap<&'static str, usize>,
    reasons: BTreeMap<String, usize>,
    /// The number of accepted plans that contain each of `CONSTRUCTS`.
    constructs: BTreeMap<&'static str, usize>,
    calls: usize,
}

impl Summary {
    fn add(&mut self, outcome: &'static str, reason: Option<&str>) {
        *self.outcomes.entry(outcome).or_default() += 1;
        if let Some(reason) = reason {
            *self.reasons.entry(reason.into()).or_default() += 1;
        }
    }

    fn get_fraction(&self, outcome: &str) -> f64 {
        self.outcomes.get(outcome).copied().unwrap_or(0) as f64 / self.outcomes.values().sum::<usize>() as f64
    }
}

fn list_seeds(plans: u64) -> Vec<u64> {
    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let first = setting("PLANRAIL_SEED", 0);
    (first..first + setting("PLANRAIL_PLANS", plans)).collect()
}

fn compare_with_cpython(grammar: &str, seeds: Vec<u64>, orders: u64) -> Summary {
    let (grammar, catalog) = (Grammar::parse(grammar), harness::catalog());
    let (mut summary, mut mismatches) = (Summary::default(), Vec::new());
    for seeds in seeds.chunks(10_000) {
        let sources: Vec<String> = seeds.iter().map(|seed| grammar.generate(*seed)).collect();
        for ((seed, source), expected) in seeds.iter().zip(&sources).zip(harness::run_cpython(&sources)) {
            // The grammar can put `:=` in the iterable of a comprehension, which CPython does not compile.
            if let Outcome::Unsupported(reason) = &expected.outcome {
                summary.add("rejected", Some(reason));
                continue;
            }
            let plan = match planrail_lang::check(source, catalog.clone(), Default::default()) {
                Ok(plan) => plan,
                Err(errors) => {
                    summary.add("rejected", Some(&errors[0].message));
                    continue;
                }
            };
            let runs: Vec<Run> = (0..orders).map(|order| harness::run(&plan, order, *seed)).collect();
            for construct in CONSTRUCTS.into_iter().filter(|construct| source.contains(construct)) {
                *summary.constructs.entry(construct).or_default() += 1;
            }
            summary.calls += expected.calls.len();
            match &runs[0].outcome {
                Outcome::Value(_) => summary.add("value", None),
                Outcome::Error(..) => summary.add("error", None),
                Outcome::Unsupported(reason) => summary.add("unsupported", Some(reason)),
            }
            if let Some(fault) = runs.iter().find_map(|run| find_mismatch(run, &runs[0], &expected)) {
                mismatches.push((source.len(), format!("PLANRAIL_SEED={seed}\n{source}\n{fault}\n")));
            }
        }
    }
    println!("{summary:#?}");
    mismatches.sort();
    let shortest: Vec<_> = mismatches.iter().take(8).map(|(_, report)| report.as_str()).collect();
    assert!(
        mismatches.is_empty(),
        "{} plans disagree. The shortest:\n\n{}",
        mismatches.len(),
        shortest.join("\n")
    );
    summary
}

fn find_mismatch(run: &Run, first: &Run, expected: &Expected) -> Option<String> {
    let writes = |calls: &[String]| {
        calls
            .iter()
            .filter(|call| call.starts_with("put") || call.starts_with("sleep"))
            .cloned()
            .collect::<Vec<_>>()
    };
    let (written, expected_writes) = (writes(&run.calls), writes(&expected.calls));
    let times = |calls: &[String], call| calls.iter().filter(|made| *made == call).count();
    if (&run.outcome, &run.with_label) != (&first.outcome, &first.with_label) {
        let only = |a: &Run, b: &Run| {
            format!("{:?} {:#?}", a.outcome, a.with_label.difference(&b.with_label).collect::<Vec<_>>())
        };
        Some(format!("one order: {}\nanother:   {}", only(first, run), only(run, first)))
    } else if matches!(&run.outcome, Outcome::Unsupported(reason) if reason.contains("never came")) {
        Some("no failure was reported".to_owned())
    } else if let Outcome::Unsupported(_) = run.outcome {
        (!expected_writes.starts_with(&written))
            .then(|| format!("wrote {written:?}\nCPython {expected_writes:?}"))
    } else if run.outcome != expected.outcome {
        Some(format!("got     {:?}\nCPython {:?}", run.outcome, expected.outcome))
    } else if run.printed != expected.printed {
        Some(format!("printed {:?}\nCPython {:?}", run.printed, expected.printed))
    } else if written != expected_writes {
        Some(format!("wrote   {written:?}\nCPython {expected_writes:?}"))
    } else if let Some(call) =
        expected.calls.iter().find(|call| times(&run.calls, *call) < times(&expected.calls, *call))
    {
        Some(format!("did not call {call}"))
    } else {
        // Only a failure, caught or not, can leave reads behind that CPython never made.
        (!expected.raised && run.calls.len() != expected.calls.len())
            .then(|| format!("called  {:?}\nCPython {:?}", run.calls, expected.calls))
    }
}
