//! NESTFUL's gold plans are accepted if they match their specs, and otherwise rejected with the expected errors.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use planrail_lang::{CheckInputs, Diagnostic, ToolSpec, check};
use regex::Regex;
use serde_json::{Map, Value as Json, json};

use super::read_data_file;
use crate::check::{build_read_catalog, spec};

fn parameters(api: &Json) -> impl Iterator<Item = (&String, &Json)> {
    ["query_parameters", "path_parameters", "parameters", "arguments"]
        .into_iter()
        .filter_map(|key| api[key].as_object())
        .flatten()
}

fn json_type(parameter: &Json) -> Option<String> {
    let name = parameter["type"].as_str()?.to_lowercase();
    ["string", "number", "integer", "boolean", "array", "object"].contains(&name.as_str()).then_some(name)
}

fn choices(parameter: &Json) -> Option<&Vec<Json>> {
    ["enum", "allowed_values"]
        .into_iter()
        .find_map(|key| parameter[key].as_array())
        .filter(|all| !all.is_empty())
}

fn tool(api: &Json) -> ToolSpec {
    let property = |(name, parameter): (&String, &Json)| {
        let keywords = [
            ("type", json_type(parameter).map(Json::from)),
            ("enum", choices(parameter).map(|it| json!(it))),
        ];
        (
            name.clone(),
            keywords.into_iter().filter_map(|(keyword, value)| Some((keyword, value?))).collect::<Json>(),
        )
    };
    let required: Vec<_> =
        parameters(api).filter(|(_, it)| it["required"] == true).map(|(name, _)| name).collect();
    let input = json!({"properties": parameters(api).map(property).collect::<Map<_, _>>(), "required": required, "additionalProperties": false});
    let fields: Map<_, _> =
        api["output_parameters"].as_object().unwrap().keys().map(|name| (name.clone(), json!({}))).collect();
    let output_schema = Some(json!({"type": "object", "properties": fields, "additionalProperties": false}));
    ToolSpec { output_schema, ..spec("api", api["name"].as_str().unwrap(), input) }
}

/// `$var1$` or `$var1.field$`, where more of a path may follow the field.
struct References(Regex);

impl References {
    fn all(&self, value: &Json) -> Vec<(String, Option<String>)> {
        let text = value.to_string();
        self.0
            .captures_iter(&text)
            .map(|it| (it[1].to_owned(), it.get(2).map(|field| field.as_str().to_owned())))
            .collect()
    }

    /// Nested result fields have no schema, so a string is replaced by the list of the fields that it references.
    fn to_source(&self, value: &Json) -> String {
        let read = |(name, field): (String, Option<String>)| {
            field.map_or(name.clone(), |field| format!("{name}[{field:?}]"))
        };
        let used: Vec<_> = self.all(value).into_iter().map(read).collect();
        match value {
            _ if used.is_empty() => value.to_string(),
            Json::String(_) => format!("[{}][0]", used.join(", ")),
            Json::Array(_) => format!("[{}]", used.join(", ")),
            _ => format!("{{'of': [{}]}}", used.join(", ")),
        }
    }
}

/// The errors in a plan, derived directly from the specs.
fn find_expected_errors(
    calls: &[Json],
    apis: &HashMap<&str, &Json>,
    references: &References,
) -> BTreeSet<&'static str> {
    let (mut found, mut labels) = (BTreeSet::new(), HashMap::<&str, Option<&Json>>::new());
    for call in calls {
        for (name, field) in references.all(&call["arguments"]) {
            match (labels.get(name.as_str()), field) {
                (None, _) => found.extend(["unknown name"]),
                (Some(Some(api)), Some(field)) if api["output_parameters"].get(&field).is_none() => {
                    found.extend(["unknown field"])
                }
                _ => {}
            }
        }
        let Some(label) = call["label"].as_str() else { continue };
        let api = apis.get(call["name"].as_str().unwrap()).copied();
        labels.insert(label, api);
        let Some(api) = api else {
            found.insert("unknown tool");
            continue;
        };
        let (known, actual): (HashMap<_, _>, _) =
            (parameters(api).collect(), call["arguments"].as_object().unwrap());
        found.extend(
            known
                .iter()
                .any(|(name, it)| it["required"] == true && !actual.contains_key(*name))
                .then_some("missing argument"),
        );
        for (name, value) in actual {
            let Some(parameter) = known.get(name) else {
                found.insert("unknown argument");
                continue;
            };
            let typed = match (json_type(parameter).as_deref(), value) {
                (Some("integer"), Json::Number(number)) => number.as_f64().unwrap().fract() == 0.0,
                (None, _) | (Some("string"), Json::String(_)) | (Some("number"), Json::Number(_)) => true,
                (Some("boolean"), Json::Bool(_))
                | (Some("array"), Json::Array(_))
                | (Some("object"), Json::Object(_)) => true,
                _ => false,
            };
            let computed = value.is_string() && !references.all(value).is_empty();
            let listed = choices(parameter).is_none_or(|all| all.contains(value));
            found.extend((!(computed || typed && listed)).then_some("wrong value"));
        }
    }
    found
}

fn classify_error(error: &Diagnostic) -> &'static str {
    let reasons = [
        ("unknown name", "unknown name"),
        ("unknown tool", "unknown tool"),
        ("has no field", "unknown field"),
        ("has no argument", "unknown argument"),
        ("needs the argument", "missing argument"),
        (" must be ", "wrong value"),
    ];
    reasons
        .into_iter()
        .find(|(fragment, _)| error.message.contains(fragment))
        .unwrap_or_else(|| panic!("{error:?}"))
        .1
}

#[test]
#[ignore = "needs PLANRAIL_DATA"]
fn gold_plans_are_checked_against_their_specs() {
    let references = References(Regex::new(r"\$(var[0-9]+)(?:\.([^$.\[]+)[^$]*)?\$").unwrap());
    let mut counts = BTreeMap::<&str, usize>::new();
    for set in
        ["executable/executable", "non-executable/non-executable-sgd", "non-executable/non-executable-glaive"]
    {
        let [apis, tasks] = ["spec", "data"].map(|part| {
            serde_json::from_str::<Vec<Json>>(&read_data_file(&format!("nestful/{set}-{part}.json"))).unwrap()
        });
        // Some names have two specs. The last one is used.
        let apis: HashMap<_, _> = apis.iter().map(|api| (api["name"].as_str().unwrap(), api)).collect();
        let catalog = build_read_catalog(apis.values().map(|api| tool(api)));
        for task in &tasks {
            let calls = task["output"].as_array().unwrap();
            let line = |call: &Json| {
                let Some(label) = call["label"].as_str() else {
                    return format!("return {}\n", references.to_source(&call["arguments"]));
                };
                let name = call["name"].as_str().unwrap();
                let to_identifier = |name: &str| name.replace(|c: char| !c.is_alphanumeric(), "_");
                let arguments = call["arguments"].as_object().unwrap().iter();
                let arguments: Vec<_> = arguments
                    .map(|(name, value)| format!("{}={}", to_identifier(name), references.to_source(value)))
                    .collect();
                format!(
                    "{label} = {}({})\n",
                    catalog.find(name).map_or(to_identifier(name), |tool| tool.name.clone()),
                    arguments.join(", ")
                )
            };
            let source: String = calls.iter().map(line).collect();
            let errors = check(&source, catalog.clone(), CheckInputs::default()).err().unwrap_or_default();
            let (mut actual, mut expected) = (
                errors.iter().map(classify_error).collect::<BTreeSet<_>>(),
                find_expected_errors(calls, &apis, &references),
            );
            // A misspelt argument is reported once, and not also as missing.
            if errors.iter().any(|it| {
                classify_error(it) == "unknown argument"
                    && it.help.as_ref().unwrap().starts_with("did you mean")
            }) {
                actual.remove("missing argument");
                expected.remove("missing argument");
            }
            assert_eq!(actual, expected, "{source}{errors:#?}");
            *counts.entry("rejected only for a literal's type or enum").or_default() +=
                usize::from(actual.iter().eq(&["wrong value"]));
            for key in [if actual.is_empty() { "accepted" } else { "rejected" }].into_iter().chain(actual) {
                *counts.entry(key).or_default() += 1;
            }
        }
    }
    println!("{counts:?}");
    assert_eq!(counts["accepted"] + counts["rejected"], 300);
}
