//! Tools' names, signatures and arguments.

use insta::assert_snapshot;
use planrail_lang::{CheckInputs, RuntimeError, ToolSpec, Value, check, schema};
use serde_json::{Value as Json, json};

use super::{build_read_catalog, spec};

fn prepare_arguments(schema: Json, arguments: Value) -> Result<String, RuntimeError> {
    build_read_catalog([spec("s", "t", schema)]).tools()[0].prepare_arguments(&arguments)?.to_json()
}

fn to_value(json: Json) -> Value {
    Value::from_json(&json.to_string()).unwrap()
}

#[test]
fn every_tool_gets_a_unique_callable_name() {
    let tools = [
        ("travel", "hotel", "hotel"),
        ("work", "send", "work.send"),
        ("my-home", "send", "my_home.send"),
        ("music", "spotify.play", "spotify_play"),
        ("calc", "sum", "calc.sum"),
        ("calc", "import", "calc.import"),
        ("calc", "2fa", "_2fa"),
        ("calc", "a-b", "a_b_2"),
        ("calc", "a_b", "a_b"),
        ("in", "ask", "in_.ask"),
        ("files", "open", "open"),
    ];
    let catalog =
        build_read_catalog(tools.map(|(server, name, _)| spec(server, name, json!({"type": "object"}))));
    let resolve_call = |name: &str| {
        check(&format!("{name}()"), catalog.clone(), CheckInputs::default()).unwrap().steps[0]
            .site
            .callee
            .tools()[0]
            .index
    };
    for (tool, (.., name)) in catalog.tools().iter().zip(tools) {
        assert_eq!((tool.name.as_str(), resolve_call(name)), (name, tool.index));
        assert_eq!(catalog.find(&tool.spec.full_name()).unwrap().index, tool.index);
    }
    assert_eq!(
        (resolve_call("travel.hotel"), resolve_call("spotify.play"), resolve_call("music.spotify.play")),
        (0, 3, 3)
    );
    assert!(catalog.find("send").is_none());
}

fn build_tree_schema() -> Json {
    let children = json!({"type": "array", "items": {"$ref": "#/properties/tree"}});
    let tree = json!({"type": "object", "properties": {"name": {"type": "string"}, "children": children}, "required": ["name"]});
    json!({"type": "object", "properties": {"tree": tree}, "required": ["tree"]})
}

#[test]
fn signatures() {
    let search = json!({
        "type": "object",
        "$defs": {"Sort": {"enum": ["new", "top"], "description": "The order"}},
        "properties": {
            "limit": {"type": "integer", "minimum": 1, "maximum": 50, "default": 10},
            "query": {"type": "string", "description": "What to\n  look for"},
            "sort": {"$ref": "#/$defs/Sort"},
            "since": {"anyOf": [{"type": "string", "format": "date"}, {"type": "null"}], "default": null},
            "http-headers": {"type": "object", "additionalProperties": {"type": "string"}},
            "near": {"type": "object", "properties": {"lat": {"type": "number", "description": "In degrees"}}, "required": ["lat"]},
        },
        "required": ["query"],
    });
    let output_schema = Some(
        json!({"type": "array", "items": {"properties": {"url": {"type": "string"}}, "required": ["url"]}}),
    );
    let either = json!({"properties": {"a": {}, "b": {}}, "anyOf": [{"required": ["a"]}, {"required": ["b"]}], "additionalProperties": true});
    let catalog = build_read_catalog([
        ToolSpec { description: "Finds pages.".into(), output_schema, ..spec("s", "search", search) },
        spec("s", "plant", build_tree_schema()),
        spec("s", "ping", json!({"type": "object"})),
        spec("s", "either", either),
    ]);
    assert_snapshot!(catalog.tools().iter().map(|tool| tool.format_signature() + "\n").collect::<String>());
}

#[test]
fn signature_omits_a_description_that_restates_the_names() {
    for (description, is_shown) in [
        ("Unique identifier of the ticket to be closed.", false),
        ("Ticket ID", false),
        ("The ID of the parent ticket", true),
        ("Ticket ID: #ID", true),
        ("工单编号", true),
    ] {
        let schema = json!({"properties": {"ticketId": {"description": description}}});
        let signature = build_read_catalog([spec("s", "close_ticket", schema)]).tools()[0].format_signature();
        assert_eq!(signature.contains(description), is_shown, "{signature}");
    }
}

#[test]
fn recursive_schema_is_validated_at_every_depth() {
    let check_leaf = |leaf| {
        prepare_arguments(
            build_tree_schema(),
            to_value(json!({"tree": {"name": "a", "children": [{"name": "b", "children": [leaf]}]}})),
        )
    };
    assert!(check_leaf(json!({"name": "c"})).is_ok());
    let summary = "the argument `tree.children[…].children[…].name` of `t` must be str, not int";
    assert_eq!(check_leaf(json!({"name": 1})).unwrap_err().summary(), summary);
}

#[test]
fn invalid_schema_leaves_its_tool_usable() {
    for property in [
        json!({"type": "text"}),
        json!({"$ref": "other.json"}),
        json!({"$ref": "#/properties/a"}),
        json!({"pattern": "("}),
    ] {
        let schema = json!({"type": "object", "properties": {"a": property}, "required": ["a"]});
        assert!(
            build_read_catalog([spec("s", "t", schema.clone())]).tools()[0]
                .format_signature()
                .starts_with("t(a: ")
        );
        assert_eq!(prepare_arguments(schema.clone(), to_value(json!({"a": "x"}))).unwrap(), r#"{"a":"x"}"#);
        assert_eq!(
            prepare_arguments(schema, to_value(json!({}))).unwrap_err().summary(),
            "`t` needs the argument `a`"
        );
    }
}

#[test]
fn older_schema_draft_is_supported() {
    let schema = json!({"properties": {"page": {"minimum": 0, "exclusiveMinimum": true}}});
    let error = prepare_arguments(schema, to_value(json!({"page": 0}))).unwrap_err();
    assert_eq!(error.summary(), "the argument `page` of `t` must be more than 0");
}

#[test]
fn only_a_string_parameter_gets_the_original_text() {
    let text = json!({"type": "string"});
    let properties = json!({"a": text, "b": {"type": "object"}, "c": {"type": "array", "items": text}, "d": {"type": ["string", "number"]}, "e": text});
    let (object, number) = (Value::from_text("{ \"x\": 1 }").unwrap(), Value::from_text("1.10").unwrap());
    let arguments = [
        ("a", object.clone()),
        ("b", object),
        ("c", Value::list([number.clone()])),
        ("d", number),
        ("e", "[1]".into()),
    ];
    let expected = r#"{"a":"{ \"x\": 1 }","b":{"x":1},"c":["1.10"],"d":1.10,"e":"[1]"}"#;
    assert_eq!(
        prepare_arguments(json!({"properties": properties}), Value::record(arguments)).unwrap(),
        expected
    );
}

#[test]
fn none_is_omitted_only_for_non_nullable_parameters() {
    let schema = json!({"properties": {"a": {"type": "string"}, "b": {"type": ["string", "null"]}, "c": {}}});
    assert_eq!(
        prepare_arguments(schema, to_value(json!({"a": null, "b": null, "c": null}))).unwrap(),
        r#"{"b":null,"c":null}"#
    );
}

#[test]
fn unlisted_argument_requires_additional_properties() {
    let extra = |schema| prepare_arguments(schema, to_value(json!({"z": 1}))).is_ok();
    assert!(!extra(json!({"properties": {"a": {}}})));
    assert!(extra(json!({"properties": {"a": {}}, "additionalProperties": true})));
    assert!(extra(json!({"type": "object"})));
}

#[test]
fn summaries_quote_neither_values_nor_their_keys() {
    let schema = json!({"properties": {
        "map": {"additionalProperties": {"type": "integer"}},
        "closed": {"properties": {"a": {}}, "additionalProperties": false},
        "pick": {"anyOf": [{"enum": ["a"]}, {"type": "null"}]},
        "code": {"pattern": "^[0-9]+$"},
    }});
    let secret = json!({"SECRET": "SECRET"});
    for arguments in [
        json!({"map": secret}),
        json!({"closed": secret}),
        json!({"pick": "SECRET"}),
        json!({"code": "SECRET"}),
        secret,
    ] {
        let errors = [
            prepare_arguments(schema.clone(), to_value(arguments.clone())).err(),
            schema::validate_value(&schema, &to_value(arguments)).err(),
        ];
        assert!(errors[0].is_some());
        for error in errors.into_iter().flatten() {
            assert!(
                !error.summary().contains("SECRET") && error.detail().unwrap().contains("SECRET"),
                "{error}"
            );
        }
    }
}

#[test]
fn a_nullable_parameter_is_sent_null() {
    let schema = json!({
        "properties": {
            "a": {"type": "string", "nullable": true},
            "b": {"type": "string", "enum": ["x"], "nullable": true},
            "c": {"$ref": "#/$defs/count", "nullable": true},
            "d": {"type": "array", "items": {"type": "integer", "nullable": true}},
            "e": {"type": "string", "nullable": false},
        },
        "required": ["a"],
        "$defs": {"count": {"type": "integer"}},
    });
    let arguments = to_value(json!({"a": null, "b": null, "c": null, "d": [null], "e": null}));
    assert_eq!(
        prepare_arguments(schema.clone(), arguments).unwrap(),
        r#"{"a":null,"b":null,"c":null,"d":[null]}"#
    );
    assert!(prepare_arguments(schema.clone(), to_value(json!({"a": "", "c": "x"}))).is_err());
    let catalog = build_read_catalog([spec("s", "t", schema)]);
    assert!(catalog.tools()[0].format_signature().starts_with("t(a: str|None, "));
    assert!(check("t(None, b=None)", catalog, CheckInputs::default()).is_ok());
}

#[test]
fn result_nan_is_omitted_like_none() {
    let schema = json!({"properties": {"a": {"type": "string"}, "b": {"type": ["string", "null"]}}});
    assert_eq!(
        prepare_arguments(schema, Value::from_text(r#"{"a": NaN, "b": NaN}"#).unwrap()).unwrap(),
        r#"{"b":null}"#
    );
}
