//! BFCL's ground-truth calls are accepted, unless they violate their function's schema.

use planrail_lang::{CheckInputs, check};
use serde_json::{Value as Json, json};

use super::read_data_file;
use crate::check::{build_read_catalog, spec};

/// BFCL names types as Python does.
fn to_json_schema(schema: &Json) -> Json {
    let Json::Object(members) = schema else { return schema.clone() };
    let member = |(key, value): (&String, &Json)| match (key.as_str(), value.as_str()) {
        ("type", Some("any")) => None,
        ("type", Some("dict")) => Some((key.clone(), json!("object"))),
        ("type", Some("float")) => Some((key.clone(), json!("number"))),
        ("type", Some("tuple")) => Some((key.clone(), json!("array"))),
        _ => Some((key.clone(), to_json_schema(value))),
    };
    members.iter().filter_map(member).collect()
}

/// Each field of an answer lists the accepted values, where `""` means that it may be omitted.
fn select_first_choices(answer: &Json) -> Json {
    match answer {
        Json::Array(items) => items.iter().map(select_first_choices).collect(),
        Json::Object(fields) => {
            let choose = |(name, choices): (&String, &Json)| {
                let choice = choices
                    .as_array()
                    .map_or(Some(choices), |all| all.iter().find(|it| *it != "" && !it.is_null()));
                Some((name.clone(), select_first_choices(choice?)))
            };
            fields.iter().filter_map(choose).collect()
        }
        other => other.clone(),
    }
}

/// A schema validator that shares no code with the checker's.
fn is_valid_instance(schema: &Json, value: &Json) -> bool {
    let listed = |keyword: &str| schema[keyword].as_array().into_iter().flatten();
    let typed = match (schema["type"].as_str(), value) {
        (Some("array"), Json::Array(items)) => {
            items.iter().all(|item| is_valid_instance(&schema["items"], item))
        }
        (Some("object"), Json::Object(fields)) => {
            listed("required").all(|name| fields.contains_key(name.as_str().unwrap()))
                && fields.iter().all(|(name, field)| is_valid_instance(&schema["properties"][name], field))
        }
        (Some("integer"), Json::Number(number)) => number.as_f64().unwrap().fract() == 0.0,
        (None, _)
        | (Some("string"), Json::String(_))
        | (Some("number"), Json::Number(_))
        | (Some("boolean"), Json::Bool(_)) => true,
        _ => false,
    };
    typed && (schema["enum"].is_null() || listed("enum").any(|choice| choice == value))
}

#[test]
#[ignore = "needs PLANRAIL_DATA"]
fn ground_truth_calls_are_accepted() {
    let (mut accepted, mut rejected) = (0, 0);
    for set in ["multiple", "parallel", "live_simple", "live_parallel"] {
        let [tasks, answers] = ["", "possible_answer/"]
            .map(|directory| read_data_file(&format!("bfcl/{directory}BFCL_v4_{set}.json")));
        for (task, answer) in tasks.lines().zip(answers.lines()) {
            let [task, answer] = [task, answer].map(|line| serde_json::from_str::<Json>(line).unwrap());
            let functions = task["function"].as_array().unwrap().iter();
            let catalog = build_read_catalog(
                functions
                    .map(|it| spec("bfcl", it["name"].as_str().unwrap(), to_json_schema(&it["parameters"]))),
            );
            for (name, choices) in
                answer["ground_truth"].as_array().unwrap().iter().flat_map(|it| it.as_object().unwrap())
            {
                let (tool, arguments) = (catalog.find(name).unwrap(), select_first_choices(choices));
                let (schema, actual) = (&tool.spec.input_schema, arguments.as_object().unwrap());
                let is_valid = is_valid_instance(schema, &arguments)
                    && actual.keys().all(|name| schema["properties"].get(name).is_some());
                let arguments_source: Vec<_> =
                    actual.iter().map(|(name, value)| format!("{name}={value}")).collect();
                let source = format!("{}({})", tool.name, arguments_source.join(", "));
                let outcome = check(&source, catalog.clone(), CheckInputs::default());
                assert_eq!(outcome.is_ok(), is_valid, "{source}: {:?}", outcome.err());
                match outcome {
                    Ok(plan) => accepted += plan.steps.len(),
                    Err(errors) => {
                        rejected += 1;
                        println!("{}: {}", task["id"], errors[0].message);
                    }
                }
            }
        }
    }
    println!("{accepted} calls accepted; {rejected} break their own schema");
    assert!(accepted > 20 * rejected);
}
