//! Plans that are sampled from the grammar parse, and call real tools with their own arguments.

use std::collections::{HashMap, HashSet};

use planrail_lang::{CheckInputs, build_grammar, check};
use regex::Regex;

use super::catalog;

struct Sampler<'a> {
    rules: HashMap<&'a str, Vec<&'a str>>,
    rng: fastrand::Rng,
    text: String,
}

impl<'a> Sampler<'a> {
    fn new(grammar: &'a str) -> Self {
        let token = Regex::new(r#""(\\.|[^"\\])*"|\[(\\.|[^\]\\])*\]|\{[0-9,]+\}|[a-z0-9-]+|\S"#).unwrap();
        let parse_rule = |line: &'a str| {
            let (name, body) = line.split_once(" ::= ").unwrap();
            (name, token.find_iter(body).map(|found| found.as_str()).collect())
        };
        Self {
            rules: grammar.lines().map(parse_rule).collect(),
            rng: fastrand::Rng::with_seed(1),
            text: String::new(),
        }
    }

    /// Above a `depth` of 14 it takes the first alternative and the minimum repeat count, so that it terminates.
    fn sample_alternatives(&mut self, tokens: &[&'a str], depth: usize) {
        let mut nesting = 0;
        let mut update_nesting = |token: &str| {
            nesting += i32::from(token == "(") - i32::from(token == ")");
            nesting
        };
        let alternatives: Vec<_> =
            tokens.split(|token| update_nesting(token) == 0 && *token == "|").collect();
        let is_at_max_depth = depth > 14;
        let mut rest = alternatives[if is_at_max_depth { 0 } else { self.rng.usize(..alternatives.len()) }];
        while !rest.is_empty() {
            let item;
            (item, rest) =
                rest.split_at(rest.iter().position(|token| update_nesting(token) == 0).unwrap() + 1);
            let repeat = rest.first().filter(|token| token.starts_with(['?', '{'])).copied();
            rest = &rest[usize::from(repeat.is_some())..];
            let min_count = usize::from(repeat.is_none_or(|repeat| repeat.starts_with("{1")));
            let has_extra_repeat = repeat.is_some() && !is_at_max_depth && self.rng.usize(..depth + 1) < 2;
            (0..min_count + usize::from(has_extra_repeat)).for_each(|_| self.sample_item(item, depth));
        }
    }

    fn sample_item(&mut self, item: &[&'a str], depth: usize) {
        match item {
            ["(", inner @ .., ")"] => self.sample_alternatives(inner, depth),
            ["name"] => self.text.push('x'),
            [text] if text.starts_with('"') => self.text += &serde_json::from_str::<String>(text).unwrap(),
            [class] if class.starts_with('[') => {
                let class = Regex::new(class).unwrap();
                let matching: Vec<_> = ["1", "n", "'", "\"", "\\", "{", "#", "é"]
                    .into_iter()
                    .filter(|c| class.is_match(c))
                    .collect();
                self.text += self.rng.choice(matching).unwrap();
            }
            _ => self.sample_alternatives(&self.rules[item[0]].clone(), depth + 1),
        }
    }
}

#[test]
fn sampled_plans_parse_and_call_tools_with_valid_arguments() {
    let catalog = catalog();
    let grammar = build_grammar(&catalog);
    let mut sampler = Sampler::new(&grammar);
    // A grammar cannot express types or aliasing.
    let semantic_error =
        Regex::new("^the argument `.*` of|has no field|^this (mutates|iterator|asserts)").unwrap();
    let (mut called_tools, mut has_final_branch) = (HashSet::new(), false);
    for _ in 0..400 {
        sampler.text = "x = 1\n".into();
        sampler.sample_item(&["root"], 0);
        has_final_branch |= sampler.text.lines().last().unwrap().starts_with("    return ");
        match check(&sampler.text, catalog.clone(), CheckInputs::default()) {
            Ok(plan) => called_tools
                .extend(plan.steps.iter().flat_map(|step| step.site.callee.tools()).map(|tool| tool.index)),
            Err(errors) => assert!(
                errors.iter().all(|error| semantic_error.is_match(&error.message)),
                "{}\n{errors:?}",
                sampler.text
            ),
        }
    }
    assert_eq!(called_tools.len(), catalog.tools().len());
    assert!(has_final_branch);
}
