//! Rules and `allow` expressions.

use insta::assert_snapshot;
use planrail_lang::{Input, Predicate};

use super::{catalog, format_diagnostics};

#[test]
fn a_rule_has_one_input_for_each_tool() {
    let rule = Predicate::from_rule(
        "len(calls('hotel')) + len(calls(travel.hotel)) == len(calls(flight))",
        &catalog(),
    )
    .unwrap();
    let name =
        |(input, _): &(Input, _)| if let Input::Calls(tool) = input { tool.name.clone() } else { panic!() };
    assert_eq!(rule.inputs.iter().map(name).collect::<Vec<_>>(), ["hotel", "flight"]);
}

#[test]
fn upper_bound_rule_stays_violated_after_more_calls() {
    for (rule, is_upper_bound) in [
        ("sum(c.nights for c in calls('hotel')) <= 6", true),
        ("9 > len(calls('bus')) + len(calls('flight')) and all(c.nights < 3 for c in calls('hotel'))", true),
        ("not any(c.to == 'Goa' for c in calls('bus'))", true),
        ("len(calls('bus')) == 0", true),
        ("sum(c.nights for c in calls('hotel')) == 6", false),
        ("len(calls('bus')) >= 1", false),
        ("len(calls('bus')) <= len(calls('flight'))", false),
        ("all(any(h.city == c.to for h in calls('hotel')) for c in calls('bus'))", false),
    ] {
        assert_eq!(Predicate::from_rule(rule, &catalog()).unwrap().is_upper_bound, is_upper_bound, "{rule}");
    }
}

#[test]
fn allow_takes_arguments_by_the_names_that_plans_use() {
    let predicate =
        Predicate::from_allow_condition("seat_class == 'second'", catalog().find("train").unwrap()).unwrap();
    assert!(
        predicate
            .inputs
            .iter()
            .any(|(input, _)| matches!(input, Input::Argument(name) if name == "seat-class"))
    );
}

#[test]
fn diagnostics() {
    let catalog = catalog();
    let rules = [
        "",
        "calls('hotle')",
        "all(c.night for c in calls('hotel'))",
        "hotel('a', 1) > 0",
        "date.today().year > 1",
    ];
    let rules =
        rules.map(|rule| format_diagnostics(rule, &Predicate::from_rule(rule, &catalog).unwrap_err()));
    let allow = "too.endswith('@example.com')";
    assert_snapshot!(
        rules.concat()
            + &format_diagnostics(
                allow,
                &Predicate::from_allow_condition(allow, catalog.find("work.send").unwrap()).unwrap_err()
            )
    );
}
