//! Random text from a grammar.
//!
//! `== name` opens a rule. Its alternatives follow, parted by new lines or ` ; `. In one,
//! `$name` or `$(name)` is another rule,
//! and `$(name +flag -flag)` sets and clears flags below it. A leading `@flag` offers the alternative only
//! where the flag is set, and `@3` triples its weight. `¶` is a new line, `␣` a space and `∅` nothing.

use std::collections::{BTreeSet, HashMap};

use fastrand::Rng;

/// The flag `nest` is set above this depth.
const NESTING: usize = 8;
/// From this depth on, an alternative that uses no rule is taken if there is one.
const DEEPEST: usize = 11;

pub struct Grammar<'a>(HashMap<&'a str, Vec<Alternative<'a>>>);

struct Alternative<'a> {
    needs: Vec<&'a str>,
    weight: usize,
    /// Literal texts, each with the rule and flags that follow it.
    pieces: Vec<(String, Vec<&'a str>)>,
}

impl<'a> Grammar<'a> {
    pub fn parse(text: &'a str) -> Self {
        let reference = regex::Regex::new(r"\$\(([a-z][a-z +-]*)\)|\$([a-z]+)|\z").unwrap();
        let alternative = |mut line: &'a str| {
            let mut alternative = Alternative { needs: Vec::new(), weight: 1, pieces: Vec::new() };
            while let Some((mark, rest)) = line.strip_prefix('@').and_then(|line| line.split_once(' ')) {
                mark.parse()
                    .map_or_else(|_| alternative.needs.push(mark), |weight| alternative.weight = weight);
                line = rest;
            }
            let mut from = 0;
            for found in reference.captures_iter(line) {
                let literal = line.get(from..found.get_match().start()).unwrap();
                let names = found.get(1).or(found.get(2)).map_or("", |names| names.as_str());
                let literal = literal.replace('¶', "\n").replace('␣', " ").replace('∅', "");
                alternative.pieces.push((literal, names.split_whitespace().collect()));
                from = found.get_match().end();
            }
            alternative
        };
        let rules = text.split("\n== ").skip(1).map(|rule| {
            let mut lines = rule.lines().filter(|line| !line.is_empty());
            (lines.next().unwrap(), lines.flat_map(|line| line.split(" ; ")).map(alternative).collect())
        });
        Self(rules.collect())
    }

    pub fn generate(&self, seed: u64) -> String {
        self.expand("plan", &BTreeSet::new(), 0, &mut Rng::with_seed(seed)) + "\n"
    }

    fn expand(&self, rule: &str, flags: &BTreeSet<&str>, depth: usize, rng: &mut Rng) -> String {
        let is_set = |flag: &&str| flags.contains(flag) || (*flag == "nest" && depth < NESTING);
        let rule = self.0.get(rule).unwrap_or_else(|| panic!("no rule `{rule}`"));
        let mut offered: Vec<_> = rule.iter().filter(|one| one.needs.iter().all(is_set)).collect();
        let is_leaf = |one: &&Alternative| one.pieces.iter().all(|(_, names)| names.is_empty());
        if depth >= DEEPEST && offered.iter().any(is_leaf) {
            offered.retain(is_leaf);
        }
        let mut remaining_weight = rng.usize(..offered.iter().map(|one| one.weight).sum::<usize>());
        let chosen = offered.iter().find(|one| {
            remaining_weight.checked_sub(one.weight).map(|left| remaining_weight = left).is_none()
        });
        let mut text = String::new();
        for (literal, names) in &chosen.unwrap().pieces {
            text += literal;
            let Some((rule, changes)) = names.split_first() else { continue };
            let mut flags = flags.clone();
            for change in changes {
                match change.split_at(1) {
                    ("+", flag) => flags.insert(flag),
                    (_, flag) => flags.remove(flag),
                };
            }
            let indent = text.rsplit('\n').next().unwrap().chars().take_while(|c| *c == ' ').count();
            text += &self.expand(rule, &flags, depth + 1, rng).replace('\n', &format!("\n{:indent$}", ""));
        }
        text
    }
}
