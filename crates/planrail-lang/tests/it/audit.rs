//! Suspect results that depend on a tool's output schema.

use std::sync::Arc;

use planrail_lang::program::Name;
use planrail_lang::{Catalog, Effect, Evaluator, Label, Suspicion, ToolSpec, Value};
use serde_json::{Value as Json, json};

/// Runs a plan whose calls of `rows` return `results` in order.
fn run_plan(output_schema: &Json, source: &str, results: &[&str]) -> Evaluator {
    let spec = ToolSpec {
        server: "db".into(),
        name: "rows".into(),
        input_schema: json!({"properties": {"limit": {}, "page": {}}}),
        output_schema: Some(output_schema.clone()),
        ..ToolSpec::default()
    };
    let catalog = Arc::new(Catalog::new(vec![(spec, Effect::Read)]));
    let (mut evaluator, mut results) = (Evaluator::new(Label::NONE), results.iter());
    evaluator.push(planrail_lang::check(source, catalog, Default::default()).unwrap().body);
    evaluator.close();
    while let calls @ [_, ..] = evaluator.run().as_slice() {
        calls.iter().for_each(|id| evaluator.finish(*id, Value::from_text(results.next().unwrap())));
    }
    evaluator
}

/// The open suspicions of the plan's value.
fn list_suspicions(output_schema: &Json, source: &str, results: &[&str]) -> Vec<Suspicion> {
    let evaluator = run_plan(output_schema, source, results);
    let label = evaluator.outcome().unwrap().unwrap().get_deep_label();
    evaluator.get_suspects(&label).into_iter().map(|suspect| suspect.suspicion).collect()
}

#[test]
fn text_of_a_union_type_is_suspect_until_its_type_is_tested() {
    let schema = json!({"type": ["array", "string"]});
    assert_eq!(list_suspicions(&schema, "return len(rows())", &["No rows found."]), [Suspicion::TextAsRows]);
    assert_eq!(list_suspicions(&schema, "return len(rows())", &["[1]"]), []);
    assert_eq!(list_suspicions(&schema, "x = rows()\nreturn len(x), isinstance(x, str)", &["None."]), []);
}

#[test]
fn list_at_the_learned_row_limit_is_partial() {
    let schema = json!({"type": "array", "maxItems": 2, "x-learned": true});
    for (source, results, is_partial) in [
        ("return len(rows())", &["[5, 6]"][..], true),
        ("return [row for row in rows() if row > 5]", &["[5, 6]"], true),
        ("return len(rows())", &["[5]"], false),
        ("return rows()[0]", &["[5, 6]"], false),
        ("return len(rows(limit=2))", &["[5, 6]"], false),
        ("count = len(rows())\nreturn count, count == 2", &["[5, 6]"], false),
        ("return len(rows()) + len(rows(page=3))", &["[5, 6]", "[7]"], false),
        ("return len(rows()) + len(rows(page=3))", &["[5, 6]", "[7, 8]"], true),
    ] {
        let expected = Vec::from_iter(is_partial.then_some(Suspicion::Partial { field: None }));
        assert_eq!(list_suspicions(&schema, source, results), expected, "{source}");
    }
    let declared = json!({"type": "array", "maxItems": 2});
    assert_eq!(list_suspicions(&declared, "return len(rows())", &["[5, 6]"]), []);
}

#[test]
fn wrong_type_is_not_suspect_after_replan_has_shown_it() {
    for (ending, expected_count) in
        [("replan('Look.', x)", 0), ("replan('Look.')", 1), ("assert not x, x", 1)]
    {
        let mut first =
            run_plan(&json!({"type": "array"}), &format!("x = rows()\n{ending}"), &["{\"id\": 1}"]);
        let label = first.get_resolved_value(Name(1)).unwrap().get_deep_label();
        let mut second = Evaluator::new(Label::NONE);
        second.inherit_audit(&mut first);
        assert_eq!(second.get_suspects(&label).len(), expected_count, "{ending}");
    }
}
