//! What a checked plan says about itself.

use insta::assert_snapshot;
use planrail_lang::program::Callee;
use planrail_lang::{CheckInputs, Evaluator, Label, check};
use serde_json::json;

use super::{catalog, check_valid, format_diagnostics, run_with};

#[test]
fn steps_have_ids_intents_needs_and_counts() {
    let plan = check_valid(
        "fare = flight('a', 'b')  # fly\n# stay\nstays = [hotel(c, 1) for c in ['x', 'y', 'z']]\n\
         if fare:\n  for o in orders():\n    echo(1)\nbudget(stays)",
    );
    let steps: Vec<_> = plan
        .steps
        .iter()
        .map(|it| (it.site.line, it.id.as_deref(), it.intent.as_deref(), &it.dependencies[..], it.repeats))
        .collect();
    assert_eq!(
        steps,
        [
            (1, Some("fare"), Some("fly"), &[][..], Some(1)),
            (3, Some("stays"), Some("stay"), &[], Some(3)),
            (5, None, None, &[0], Some(1)),
            (6, None, None, &[0, 2], None),
            (7, None, None, &[1], Some(1)),
        ]
    );
}

#[test]
fn plan_returns_text_only_if_every_return_is_text() {
    for (source, is_text) in [
        ("if echo(1): return 'a'\nreturn f'{1}'", true),
        ("if echo(1): give_up('no')\nask('q')", true),
        ("if echo(1): return 'a'", false),
        ("return ask('q', returns=int)", false),
        ("return echo('a')", false),
        ("return 'a' if echo(1) else f'{1}'", true),
        ("return 'a' if echo(1) else echo(2)", false),
        ("return echo('a') + ': ' + echo('b')", true),
        ("return ', '.join(echo([])) or 'none'", true),
        ("return '{}'.format(1) + '%d' % 2", true),
        ("return 'a' * 2 or echo(1)", false),
    ] {
        assert_eq!(check_valid(source).returns_text, is_text, "{source}");
    }
}

#[test]
fn strings_show_where_fields_go() {
    assert_eq!(
        check_valid("x = 'a'\necho(f'https://example.com/{x}')").strings,
        ["a".into(), "https://example.com/{}".into()]
    );
}

#[test]
fn invalid_views_and_functions_are_not_offered_to_later_plans() {
    let plan = check_valid("a = {}\nb = a.keys()\na[1] = 1\ndef f(): pass");
    assert_eq!(plan.names.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>(), ["a"]);
}

#[test]
fn returns_becomes_a_schema() {
    let plan = check_valid("ask('q', returns={'a': list[int], 'b': str | None, 'c': ['x', 'y']})");
    let Callee::Ask { returns } = &plan.steps[0].site.callee else { panic!() };
    let properties = json!({
        "a": {"type": "array", "items": {"type": "integer"}},
        "b": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "c": {"type": "string", "enum": ["x", "y"]},
    });
    assert_eq!(
        *returns,
        json!({"type": "object", "properties": properties, "required": ["a", "b", "c"], "additionalProperties": false})
    );
}

#[test]
fn a_field_that_the_plan_guards_against_may_be_unlisted() {
    check_valid("[o['note'] for o in orders() if 'note' in o]");
    check_valid("try: orders()[0].note\nexcept KeyError: pass");
    check_valid("os = orders()\nfor o in os: o['note'] = 1\nreturn os[0].note");
}

#[test]
fn parameters_are_read_by_the_type_of_their_default() {
    let source = "param('zip', '0'), param('n', 1), param('on', False), param('xs', []), param('kept', 1.5)";
    let set = |pairs: &[(&str, &str)]| {
        let params = pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        check(source, catalog(), CheckInputs { params, ..CheckInputs::default() })
    };
    let plan = set(&[("zip", "10"), ("n", "3"), ("on", "True"), ("xs", "[1]")]).unwrap();
    assert_eq!(run_with(Evaluator::new(Label::NONE), &plan).outcome, "('10', 3, True, [1], 1.5)");
    let errors = [set(&[("n", "many")]).unwrap_err(), set(&[("zipp", "1")]).unwrap_err()].concat();
    assert_snapshot!(format_diagnostics(source, &errors));
}

#[test]
fn now_is_the_start_of_the_run() {
    let given = CheckInputs { now: "2026-03-01T23:30:00+05:30".into(), ..CheckInputs::default() };
    let plan = check("str(date.today()), datetime.now().hour", catalog(), given).unwrap();
    assert_eq!(run_with(Evaluator::new(Label::NONE), &plan).outcome, "('2026-03-01', 23)");
}
