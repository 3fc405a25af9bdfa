//! A GBNF grammar of common plans, for servers that support constrained decoding.
//!
//! It is made for weak models: there is one way to lay a plan out, every repeat is bounded, and only real tools can
//! be called, with their own parameters. It cannot know which variables exist, so its plans are checked like any other.

use serde_json::Value as Json;

use crate::schema::Node;
use crate::{Catalog, Parameter, Tool};

/// `call` and the rules that it uses come from the catalog.
const BASE_GRAMMAR: &str = r#"root ::= statement{0,30} ("return " value | returning-if) "\n"?
returning-if ::= if-head returning-block ("\nel" if-head returning-block){0,4} "\nelse:\n" returning-block
returning-block ::= indented-statement{0,7} "    return " value
statement ::= simple-statement "\n" | (for-head | if-head) indented-statement{1,8} | "while " value ":\n" (indented-statement | "    " if-head "        break\n"){1,8} | if-head indented-statement{1,8} "else:\n" indented-statement{1,8}
indented-statement ::= "    " (simple-or-return "\n" | if-head ("        " simple-or-return "\n"){1,4})
for-head ::= "for " targets " in " iterable ":\n"
if-head ::= "if " value ":\n"
simple-or-return ::= simple-statement | "return " value
simple-statement ::= name (" = " | " += ") value | call | name ".append(" value ")" | "assert " value (", " string)? | "give_up(" string ")"
targets ::= name (", " name){0,3}
value ::= test ((" and " | " or ") test){0,3} (" if " test " else " test)?
test ::= "not "? arithmetic (relation arithmetic)?
relation ::= " == " | " != " | " < " | " <= " | " > " | " >= " | " in " | " not in "
arithmetic ::= term arithmetic-tail
arithmetic-tail ::= ((" + " | " - " | " * " | " / ") term){0,15}
term ::= number | string | constant | list | dict | "(" values ")" | postfix
postfix ::= (name | call | builtin | ask) suffix{0,4}
suffix ::= "[" (number | string | name | ":" number) "]" | "." name | "." method "(" values? ")"
method ::= "get" | "items" | "keys" | "values" | "lower" | "upper" | "strip" | "split" | "replace" | "startswith" | "endswith"
builtin ::= ("len" | "round" | "abs" | "str" | "int" | "float" | "range") "(" values ")" | ("sum" | "any" | "all") "(" value comprehension-clause? ")" | ("min" | "max" | "sorted") "(" values (", key=lambda " name ": " access-path)? (", reverse=True")? ")" | "\", \".join(" value comprehension-clause? ")"
ask ::= "ask(" string (", " value){0,6} ")"
iterable ::= list | postfix | ("zip" | "enumerate") "(" values ")"
comprehension-clause ::= " for " targets " in " iterable (" if " test)?
values ::= value (", " value){0,19}
list ::= "[" (values | value comprehension-clause)? "]"
dict ::= "{" (string ": " value (", " string ": " value){0,11})? "}"
constant ::= "True" | "False" | "None"
number ::= "-"? ("0" | [1-9] [0-9]{0,14}) ("." [0-9]{1,8})?
string ::= "\"" ([^"\\\x00-\x1F] | escape){0,400} "\"" | "f\"" ([^"\\{}\x00-\x1F] | escape | field){0,400} "\""
escape ::= "\\" ["\\nt]
field ::= "{" (access-path ((" + " | " - ") access-path){0,7} | ("len" | "sum") "(" access-path ")") (":," | ":.2f")? "}"
access-path ::= name ("." name | "[" ([0-9] | "'" name "'") "]"){0,3}
name ::= [a-z_] [a-zA-Z0-9_]{0,31}
text-value ::= (string | postfix) arithmetic-tail
number-value ::= (number | postfix) arithmetic-tail
bool-value ::= "True" | "False" | postfix
list-value ::= (list | postfix) arithmetic-tail
dict-value ::= dict | postfix
"#;

pub fn build_grammar(catalog: &Catalog) -> String {
    let calls = catalog.iter_callees().map(|tool| format!("tool{}", tool.index));
    let calls: Vec<_> = calls.chain(["ask".to_owned()]).collect();
    let rules = catalog.iter_callees().flat_map(|tool| build_tool_rules(tool));
    rules.fold(format!("{BASE_GRAMMAR}call ::= {}\n", calls.join(" | ")), |all, rule| all + &rule + "\n")
}

/// The required arguments come in order, by position and then by name. Any of the others may follow, in order.
fn build_tool_rules(tool: &Tool) -> Vec<String> {
    let (required, optional): (Vec<_>, Vec<_>) = tool.parameters().iter().partition(|it| it.required);
    let id = format!("tool{}", tool.index);
    let get_parameter_rule =
        |parameter: &Parameter| get_value_rule(tool.input().get_property(&parameter.name));
    let format_keyword_argument = |parameter: &Parameter| {
        format!("{} {}", quote_literal(&format!("{}=", parameter.keyword)), get_parameter_rule(parameter))
    };
    let mut rules = Vec::new();
    for (index, parameter) in required.iter().enumerate() {
        let format_next_rule = |kind| {
            if index + 1 < required.len() {
                format!(" \", \" {id}-{kind}{}", index + 1)
            } else {
                String::new()
            }
        };
        rules.push(format!(
            "{id}-positional{index} ::= {}{} | {id}-keyword{index}",
            get_parameter_rule(parameter),
            format_next_rule("positional")
        ));
        rules.push(format!(
            "{id}-keyword{index} ::= {}{}",
            format_keyword_argument(parameter),
            format_next_rule("keyword")
        ));
    }
    for (index, parameter) in optional.iter().enumerate() {
        let next = format!("{id}-optional{}", index + 1);
        let rest =
            if index + 1 < optional.len() { format!(" (\", \" {next})? | {next}") } else { String::new() };
        rules.push(format!("{id}-optional{index} ::= {}{rest}", format_keyword_argument(parameter)));
    }
    let arguments = match (required.is_empty(), optional.is_empty()) {
        (true, true) => String::new(),
        (true, false) => format!("{id}-optional0? "),
        (false, true) => format!("{id}-positional0 "),
        (false, false) => format!("{id}-positional0 (\", \" {id}-optional0)? "),
    };
    rules.push(format!("{id} ::= {} {arguments}\")\"", quote_literal(&format!("{}(", tool.name))));
    rules
}

fn get_value_rule(schema: Option<Node>) -> String {
    let mut types = schema.map(Node::types).unwrap_or_default();
    types.retain(|name| *name != "null");
    let choices = schema.and_then(|schema| schema.get("enum")).and_then(Json::as_array);
    match (choices, types.as_slice()) {
        (Some(choices), ["string" | "integer"]) => {
            format!(
                "({}postfix)",
                choices.iter().map(|it| quote_literal(&it.to_string()) + " | ").collect::<String>()
            )
        }
        (_, ["string"]) => "text-value".to_owned(),
        (_, ["integer" | "number"]) => "number-value".to_owned(),
        (_, ["boolean"]) => "bool-value".to_owned(),
        (_, ["array"]) => "list-value".to_owned(),
        (_, ["object"]) => "dict-value".to_owned(),
        _ => "value".to_owned(),
    }
}

fn quote_literal(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}
