//! Tool schemas, as a provider receives them.

use planrail_models::{ModelRequest, OfferedTool};
use serde_json::{Value as Json, json};

use super::mock::*;
use super::wire::create_greeting;

async fn get_sent_schema(input_schema: Json) -> Json {
    let mock = Mock::new("openai", [create_greeting("openai")]).await;
    let tools = vec![OfferedTool { name: "tool".into(), description: String::new(), input_schema }];
    mock.expect_reply(&ModelRequest { tools, ..create_request() }).await;
    mock.get_values("/tools/0/function/parameters")[0].take()
}

fn create_object_schema(properties: Json) -> Json {
    json!({"type": "object", "properties": properties})
}

#[tokio::test]
async fn a_tool_without_parameters_gets_empty_properties() {
    for schema in
        [json!({"type": "object"}), json!({}), json!(true), json!({"properties": null, "required": ["gone"]})]
    {
        assert_eq!(get_sent_schema(schema).await, create_object_schema(json!({})));
    }
}

#[tokio::test]
async fn an_ordinary_schema_is_unchanged() {
    let schema = json!({
        "type": "object",
        "properties": {
            "type": {"type": ["string", "null"], "enum": ["a", null], "default": null, "description": "Which"},
            "$ref": {"type": "array", "items": {"type": "integer", "minimum": 1}, "maxItems": 3},
        },
        "required": ["type"],
        "additionalProperties": false,
    });
    assert_eq!(get_sent_schema(schema.clone()).await, schema);
}

#[tokio::test]
async fn references_are_expanded_without_cycles() {
    let node = |child| create_object_schema(json!({"children": {"type": "array", "items": child}}));
    let mut schema = create_object_schema(json!({
        "tree": node(json!({"$ref": "#/properties/tree"})),
        "city": {"$ref": "#/$defs/city", "description": "Where"},
        "far": {"$ref": "https://example.com/schema"},
        "all": {"$ref": "#"},
    }));
    schema["$defs"] = json!({"city": {"type": "string"}});
    let expected = create_object_schema(json!({
        "tree": node(node(json!({"type": "object"}))),
        "city": {"type": "string", "description": "Where"},
        "far": {},
        "all": {"type": "object"},
    }));
    assert_eq!(get_sent_schema(schema).await, expected);
}

#[tokio::test]
async fn references_cannot_multiply_without_bound() {
    let next = |level: u32| json!({"$ref": format!("#/$defs/{}", level + 1)});
    let level = |level| {
        (level, create_object_schema((0..10).map(|field| (field.to_string(), next(level))).collect()))
    };
    let levels: Json = (0..40).map(level).map(|(level, schema)| (level.to_string(), schema)).collect();
    assert!(get_sent_schema(json!({"$ref": "#/$defs/0", "$defs": levels})).await.to_string().len() < 100_000);
}

#[tokio::test]
async fn branches_at_the_root_become_one_object() {
    let branch = |name: &str| json!({"properties": {"kind": {"const": name}, name: {"type": "string"}}, "required": [name]});
    let schema = json!({"oneOf": [branch("id"), branch("url")], "allOf": [{"required": ["kind"]}]});
    let text = json!({"type": "string"});
    let mut expected = create_object_schema(
        json!({"kind": {"anyOf": [{"const": "id"}, {"const": "url"}]}, "id": text, "url": text}),
    );
    expected["required"] = json!(["kind"]);
    assert_eq!(get_sent_schema(schema).await, expected);
}

#[tokio::test]
async fn unsupported_keywords_are_rewritten() {
    let schema = create_object_schema(json!({
        "list": {"type": "array"},
        "pair": {"type": "array", "items": [{"type": "string"}, {"type": "number"}]},
        "any": true,
        "old": {"type": "float", "required": true, "exclusiveMinimum": true, "description": null},
    }));
    let list = json!({"type": "array", "items": {}});
    assert_eq!(
        get_sent_schema(schema).await,
        create_object_schema(json!({"list": list, "pair": list, "any": {}, "old": {}}))
    );
}
