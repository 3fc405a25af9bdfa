//! A task's expectations, and the grading of a run against them.

use std::collections::HashSet;
use std::sync::LazyLock;

use planrail::plan::{Catalog, Input, Predicate, Tool, Value};
use planrail::{CallReport, CallState, Report, Status};
use regex::Regex;
use serde::Deserialize;
use serde_json::Value as Json;

use super::pattern::Pattern;

/// The minimum relative tolerance, for rounding errors in sums of floats.
const FLOAT_TOLERANCE: f64 = 1e-9;

#[derive(Debug, Default, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "an object with `answer`, `value`, `calls`, `rules` or `status`"
)]
pub(super) struct Expectations {
    /// The run's final status, `done` by default.
    status: Option<Status>,
    /// The numbers and strings that the answer must contain.
    answer: Vec<AnswerToken>,
    /// The numbers and strings that must not precede any of `answer`.
    rather_than: Vec<AnswerToken>,
    /// The relative tolerance for numbers in the answer.
    tolerance: f64,
    value: Option<Pattern>,
    /// The calls that the run makes, in any order, and no others.
    calls: Option<Vec<ExpectedCall>>,
    other_reads: bool,
    /// Rules that are used only for grading, and are not shown to the model.
    rules: Vec<String>,
}

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "expected a number or a string")]
enum AnswerToken {
    Number(f64),
    Text(String),
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `tool`")]
struct ExpectedCall {
    tool: String,
    args: Option<Pattern>,
}

/// [`Expectations`] with tool names resolved and rules compiled.
pub(super) struct Grader<'a> {
    expect: &'a Expectations,
    /// Each expected call, with its tool's full name.
    calls: Vec<(String, &'a ExpectedCall)>,
    rules: Vec<Predicate>,
}

impl Expectations {
    pub fn find_problem(&self) -> Option<&'static str> {
        let is_empty =
            self.answer.is_empty() && self.value.is_none() && self.calls.is_none() && self.rules.is_empty();
        if is_empty && self.status.is_none_or(|status| status == Status::Done) {
            Some("expects nothing: give it an `answer`, a `value`, `calls` or `rules`")
        } else if self.status == Some(Status::Running) {
            Some("needs a `status` of `done`, `failed` or `waiting`")
        } else if self.answer.is_empty() && !self.rather_than.is_empty() {
            Some("has `rather_than` without an `answer`")
        } else {
            (self.tolerance < 0.0).then_some("has a negative `tolerance`")
        }
    }

    pub fn create_grader(&self, catalog: &Catalog) -> Result<Grader<'_>, String> {
        let calls = self.calls.iter().flatten().map(|call| match catalog.find(&call.tool) {
            Some(tool) => Ok((tool.spec.full_name(), call)),
            None => Err(format!("the task expects a call to `{}`, and there is no such tool", call.tool)),
        });
        let rules = self.rules.iter().map(|rule| {
            Predicate::from_rule(rule, catalog).map_err(|errors| {
                let errors: Vec<_> = errors.into_iter().map(|error| error.message).collect();
                format!("the rule `{rule}` is invalid: {}", errors.join("; "))
            })
        });
        Ok(Grader {
            expect: self,
            calls: calls.collect::<Result<_, _>>()?,
            rules: rules.collect::<Result<_, _>>()?,
        })
    }

    fn check_answer(&self, answer: &str) -> Result<(), String> {
        let mut last_offset = 0;
        for expected in &self.answer {
            let offset = expected.find(answer, self.tolerance);
            last_offset =
                last_offset.max(offset.ok_or_else(|| format!("the answer lacks {expected}: {answer}"))?);
        }
        let is_mentioned_earlier = |alternative: &&AnswerToken| {
            alternative.find(answer, self.tolerance).is_some_and(|offset| offset < last_offset)
        };
        self.rather_than
            .iter()
            .find(is_mentioned_earlier)
            .map_or(Ok(()), |alternative| Err(format!("the answer leads with {alternative}: {answer}")))
    }
}

impl Grader<'_> {
    /// Fails with a description of the first unmet expectation.
    pub fn check_report(&self, report: &Report) -> Result<(), String> {
        let (expect, outcome) = (self.expect, &report.outcome);
        if outcome.status != expect.status.unwrap_or(Status::Done) {
            return Err(match (outcome.waiting.first(), &outcome.error) {
                (Some(question), _) => {
                    format!(
                        "it waits for a person: {} {}",
                        question.tool.as_deref().unwrap_or("question"),
                        question.args
                    )
                }
                (None, Some(error)) => error.clone(),
                (None, None) => {
                    format!("it ended as done: {}", outcome.answer.as_deref().unwrap_or_default())
                }
            });
        }
        // The first line of an answer after a replan quotes calls, whose numbers must not be graded.
        let answer = outcome.answer.as_deref().unwrap_or_default();
        let after_replan = answer.split_once('\n').filter(|_| outcome.replans > 0);
        expect.check_answer(after_replan.map_or(answer, |(_, answer)| answer))?;

        let value = outcome.value.as_ref().map_or("null", |value| value.get());
        if let Some(expected) = expect.value.as_ref().filter(|expected| !expected.matches(&parse_json(value)))
        {
            return Err(format!("the value is {value}, not {}", expected.0));
        }
        let actual_calls = list_graded_calls(report);
        if expect.calls.is_some() {
            self.check_calls(&actual_calls)?;
        }
        self.rules.iter().try_for_each(|rule| check_rule(rule, &actual_calls))
    }

    fn check_calls(&self, actual_calls: &[&CallReport]) -> Result<(), String> {
        let args: Vec<Json> = actual_calls.iter().map(|call| parse_json(call.args.get())).collect();
        let match_calls = |(tool, call): &(String, &ExpectedCall)| {
            let is_match = |(actual_calls, args): (&&CallReport, _)| {
                *actual_calls.tool == **tool
                    && call.args.as_ref().is_none_or(|expected| expected.matches(args))
            };
            actual_calls.iter().zip(&args).map(is_match).collect()
        };
        let is_match: Vec<Vec<bool>> = self.calls.iter().map(match_calls).collect();
        let mut assignments = vec![None; actual_calls.len()];
        for (expected, (_, call)) in self.calls.iter().enumerate() {
            if !assign_call(expected, &is_match, &mut assignments, &mut HashSet::new()) {
                let args = call.args.as_ref().map(|args| format!(" with {}", args.0)).unwrap_or_default();
                return Err(format!("there was no call to `{}`{args}", call.tool));
            }
        }
        let mut others = actual_calls.iter().zip(assignments).filter(|(_, assignment)| assignment.is_none());
        match others.find(|(call, _)| call.write || !self.expect.other_reads) {
            Some((call, _)) => Err(format!("it also called `{}` with {}", call.tool, call.args)),
            None => Ok(()),
        }
    }
}

impl AnswerToken {
    /// Returns the offset of the first match in `answer`: an equal number, or text that starts at a word boundary.
    fn find(&self, answer: &str, tolerance: f64) -> Option<usize> {
        static NUMBER: LazyLock<Option<Regex>> =
            LazyLock::new(|| Regex::new(r"(?:\B-)?[0-9]+(?:(?:,[0-9]{2,3})*,[0-9]{3}\b)?(?:\.[0-9]+)?").ok());
        let answer = answer.to_lowercase();
        match self {
            Self::Text(text) => {
                answer.match_indices(&text.to_lowercase()).map(|(offset, _)| offset).find(|&offset| {
                    !answer
                        .get(..offset)
                        .is_some_and(|before| before.ends_with(|c: char| c.is_ascii_alphanumeric()))
                })
            }
            Self::Number(expected) => NUMBER.as_ref()?.find_iter(&answer).find_map(|found| {
                let number: f64 = found.as_str().replace(',', "").parse().ok()?;
                ((number - expected).abs() <= expected.abs() * tolerance.max(FLOAT_TOLERANCE))
                    .then(|| found.start())
            }),
        }
    }
}

impl std::fmt::Display for AnswerToken {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Number(number) => write!(f, "{number}"),
            Self::Text(text) => write!(f, "`{text}`"),
        }
    }
}

/// Returns the tool calls of all revisions that succeeded or await approval. Duplicate reads count once.
fn list_graded_calls(report: &Report) -> Vec<&CallReport> {
    let mut reads = HashSet::new();
    let is_graded = |call: &&CallReport| {
        let mut args = parse_json(call.args.get());
        args.sort_all_objects();
        // A built-in, such as `ask`, has no server in its name.
        call.tool.contains('.')
            && matches!(call.state, CallState::Done | CallState::Waiting)
            && (call.write || reads.insert((call.tool.clone(), args.to_string())))
    };
    report.calls.iter().filter(is_graded).collect()
}

/// Assigns a distinct call to the expectation at index `expected`, by finding an augmenting path in the bipartite
/// matching.
fn assign_call(
    expected: usize,
    is_match: &[Vec<bool>],
    assignments: &mut [Option<usize>],
    visited: &mut HashSet<usize>,
) -> bool {
    for (call, _) in
        is_match.get(expected).into_iter().flatten().enumerate().filter(|(_, is_match)| **is_match)
    {
        let assignment = assignments.get(call).copied().flatten();
        if visited.insert(call)
            && assignment.is_none_or(|assignment| assign_call(assignment, is_match, assignments, visited))
        {
            return assignments.get_mut(call).map(|assignment| *assignment = Some(expected)).is_some();
        }
    }
    false
}

fn check_rule(rule: &Predicate, actual_calls: &[&CallReport]) -> Result<(), String> {
    let build_calls_value = |tool: &Tool| {
        let name = tool.spec.full_name();
        let value = |json: &str| Value::from_json(json).unwrap_or_default();
        Value::list(actual_calls.iter().filter(|call| *call.tool == name).map(|call| {
            let result = call.result.as_ref().map(|result| value(result.get())).unwrap_or_default();
            planrail::plan::build_rule_item(tool, &value(call.args.get()), result)
        }))
    };
    let input = |input: &Input| {
        if let Input::Calls(tool) = input { build_calls_value(tool) } else { Value::default() }
    };
    match planrail::plan::evaluate_predicate(rule, input) {
        Some(Ok(true)) => Ok(()),
        Some(Err(error)) => Err(format!("the rule `{}` fails on its calls: {}", rule.text, error.summary())),
        _ => Err(format!("it breaks the rule `{}`", rule.text)),
    }
}

fn parse_json(json: &str) -> Json {
    serde_json::from_str(json).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn answer_must_contain_whole_number_or_word() {
        for (expect, answer, is_correct) in [
            (json!({"answer": [36700]}), "Rs 36,700.00 in all", true),
            (json!({"answer": [120_000]}), "Rs 1,20,000.", true),
            (json!({"answer": [900]}), "[4200,900,15000]", false),
            (json!({"answer": [900]}), "9000, 1900, 900.5 or -900", false),
            (json!({"answer": [5]}), "nights 3-5", true),
            (json!({"answer": [0.3]}), "0.30000000000000004", true),
            (json!({"answer": [7.615], "tolerance": 0.01}), "about 7.6 times", true),
            (json!({"answer": [7.615], "tolerance": 0.01}), "about 7.5 times", false),
            (json!({"answer": ["paid"]}), "It is unpaid.", false),
            (json!({"answer": ["Goa"], "rather_than": ["Pune"]}), "GOA is cheaper than Pune", true),
            (json!({"answer": ["Goa"], "rather_than": ["Pune"]}), "Pune is cheaper than Goa", false),
        ] {
            let result = serde_json::from_value::<Expectations>(expect.clone()).unwrap().check_answer(answer);
            assert_eq!(result.is_ok(), is_correct, "{expect} against {answer}");
        }
    }

    #[test]
    fn matching_reassigns_call_to_stricter_expectation() {
        let is_match = [vec![true, true], vec![true, false], vec![true, true]];
        let mut assignments = [None, None];
        let assigned =
            [0, 1, 2].map(|expected| assign_call(expected, &is_match, &mut assignments, &mut HashSet::new()));
        assert_eq!((assigned, assignments), ([true, true, false], [Some(1), Some(0)]));
    }
}
