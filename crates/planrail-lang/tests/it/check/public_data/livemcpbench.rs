//! Every schema of 527 real MCP tools renders as a signature, accepts valid arguments and rejects invalid ones.

use planrail_lang::{CheckInputs, ToolSpec, Value, check};
use serde_json::{Map, Value as Json, json};

use super::read_data_file;
use crate::check::{build_read_catalog, spec};

/// A valid instance of `schema`, including the optional fields of the top levels.
fn generate_example(schema: &Json, root: &Json, depth: usize) -> Json {
    if let Some(target) = schema["$ref"].as_str().and_then(|it| root.pointer(it.strip_prefix('#')?)) {
        return generate_example(target, root, depth + 1);
    }
    if let Some(value) = schema["enum"].get(0).or(schema.get("const")) {
        return value.clone();
    }
    if let Some(form) = ["anyOf", "oneOf", "allOf"]
        .into_iter()
        .find_map(|it| schema[it].get(0))
        .filter(|_| schema["type"].is_null())
    {
        return generate_example(form, root, depth + 1);
    }
    let get_minimum = |keyword: &str| schema[keyword].as_u64().unwrap_or(1) as usize;
    match schema["type"].as_str().or(schema["type"][0].as_str()) {
        Some("object") => {
            let required =
                |name: &str| schema["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
            let fields = schema["properties"]
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(name, _)| depth < 4 || required(name));
            fields.map(|(name, field)| (name.clone(), generate_example(field, root, depth + 1))).collect()
        }
        Some("array") => (0..get_minimum("minItems"))
            .map(|index| {
                generate_example(schema["items"].get(index).unwrap_or(&schema["items"]), root, depth + 1)
            })
            .collect(),
        Some("integer") if schema["exclusiveMinimum"] == true => json!(get_minimum("minimum") + 1),
        Some("integer" | "number") => {
            schema.get("minimum").or(schema.get("maximum")).cloned().unwrap_or(json!(1))
        }
        Some("boolean") => json!(true),
        Some("null") => Json::Null,
        _ => match schema["pattern"].as_str().and_then(|it| regex::Regex::new(it).ok()) {
            Some(pattern) => {
                let texts = ["G", "AS1"];
                json!(
                    texts
                        .into_iter()
                        .find(|text| pattern.is_match(text))
                        .unwrap_or_else(|| panic!("{pattern}"))
                )
            }
            None => json!("a".repeat(get_minimum("minLength"))),
        },
    }
}

#[test]
#[ignore = "needs PLANRAIL_DATA"]
fn every_schema_renders_and_checks_arguments() {
    let servers: Vec<Json> = serde_json::from_str(&read_data_file("livemcpbench/tools.json")).unwrap();
    let servers = servers.iter().flat_map(|entry| entry["tools"].as_object().unwrap());
    let specs = servers.flat_map(|(server, listing)| {
        listing["tools"].as_array().unwrap().iter().map(move |tool| ToolSpec {
            description: tool["description"].as_str().unwrap_or_default().into(),
            ..spec(server, tool["name"].as_str().unwrap(), tool["inputSchema"].clone())
        })
    });
    let catalog = build_read_catalog(specs);
    assert_eq!(catalog.tools().len(), 527);

    let (mut rejected, mut bytes, mut schema_bytes, mut mismatches) = (0, 0, 0, Vec::new());
    for tool in catalog.tools() {
        let (schema, signature) = (&tool.spec.input_schema, tool.format_signature());
        bytes += signature.len();
        schema_bytes += tool.spec.name.len() + tool.spec.description.len() + schema.to_string().len();
        let mut expect = |arguments: &Map<String, Json>, is_valid: bool| {
            let keyword = |name| {
                tool.parameters().iter().find(|it| it.name == name).map_or(name, |it| it.keyword.as_str())
            };
            let arguments_source: Vec<_> =
                arguments.iter().map(|(name, value)| format!("{}={value}", keyword(name.as_str()))).collect();
            let source = format!("{}({})", tool.name, arguments_source.join(", "));
            let checked = check(&source, catalog.clone(), CheckInputs::default());
            let sent = tool.prepare_arguments(&Value::from_json(&json!(arguments).to_string()).unwrap());
            rejected += usize::from(!is_valid);
            if (checked.is_ok(), sent.is_ok()) != (is_valid, is_valid) {
                mismatches.push(format!("{source}: {:?}\n  {schema}", checked.err()));
            }
        };
        let full = generate_example(schema, schema, 0).as_object().cloned().unwrap_or_default();
        expect(&full, true);
        for (name, value) in &full {
            let property = &schema["properties"][name];
            let choices = property["enum"].as_array().into_iter().flatten().filter(|it| it.is_string());
            assert!(choices.map(Json::to_string).all(|choice| signature.contains(&choice)), "{signature}");
            assert!(signature.contains(&name.replace(|c: char| !c.is_alphanumeric(), "_")), "{signature}");
            let mut changed = full.clone();
            if property["type"].is_string() {
                changed[name] = if value.is_array() { json!(1) } else { json!([1]) };
                expect(&changed, false);
            }
            changed.remove(name);
            expect(&changed, !schema["required"].as_array().is_some_and(|all| all.contains(&json!(name))));
        }
    }
    println!(
        "{rejected} wrong calls tried; signatures take {bytes} bytes, and names, descriptions and schemas {schema_bytes}"
    );
    assert!(mismatches.is_empty(), "{} misjudged:\n{}", mismatches.len(), mismatches.join("\n"));
}
