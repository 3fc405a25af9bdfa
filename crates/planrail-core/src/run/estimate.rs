//! Estimates the calls and tokens of a plan before it runs.

use planrail_lang::Step;
use planrail_lang::program::Callee;

use crate::protocol::Estimate;

/// The tokens that one call and its result are assumed to add to a prompt.
const RESULT_TOKENS: u64 = 300;

/// The tokens of each prompt before any result is in it.
pub struct PromptTokens {
    /// The instructions, the catalog and the goal.
    pub planner: u64,
    pub calls_planner: bool,
    pub writer: Option<u64>,
    pub ask: u64,
}

impl Estimate {
    pub(crate) fn from_steps(steps: &[Step], prompts: &PromptTokens) -> Self {
        let sum_over_calls = |per_call: &dyn Fn(&Step) -> u64| {
            steps.iter().fold(0u64, |sum, step| {
                sum.saturating_add(step.repeats.unwrap_or(1).saturating_mul(per_call(step)))
            })
        };
        let count_rounds = |step: &Step| match step.site.callee {
            Callee::Ask { .. } | Callee::Judge => 1,
            Callee::Explore { rounds, .. } => u64::from(rounds),
            _ => 0,
        };
        let tool_calls = sum_over_calls(&|step| match step.site.callee {
            Callee::Tool(_) => 1,
            Callee::Explore { .. } => count_rounds(step),
            _ => 0,
        });
        let step_tokens = sum_over_calls(&|step| match step.site.callee {
            Callee::Explore { .. } => estimate_resent_tokens(prompts.ask, count_rounds(step)),
            _ => count_rounds(step) * (prompts.ask + RESULT_TOKENS * step.dependencies.len() as u64),
        });
        let results = RESULT_TOKENS.saturating_mul(tool_calls);
        let run_tokens = (u64::from(prompts.calls_planner) * prompts.planner)
            .saturating_add(prompts.writer.map_or(0, |base| base.saturating_add(results)));
        let react_rounds = tool_calls.saturating_add(1);
        Self {
            model_calls: sum_over_calls(&count_rounds)
                .saturating_add(u64::from(prompts.calls_planner) + u64::from(prompts.writer.is_some())),
            tool_calls,
            at_least: steps.iter().any(|step| step.repeats.is_none() && !is_sleep(step)),
            tokens_in: run_tokens.saturating_add(step_tokens),
            critical_path: find_critical_path(steps),
            react_rounds,
            react_tokens_in: estimate_resent_tokens(prompts.planner, react_rounds),
        }
    }
}

fn is_sleep(step: &Step) -> bool {
    matches!(step.site.callee, Callee::Sleep)
}

/// The input of a conversation that sends its whole history each round.
fn estimate_resent_tokens(base: u64, rounds: u64) -> u64 {
    let history = rounds.saturating_mul(rounds.saturating_sub(1)) / 2;
    base.saturating_mul(rounds).saturating_add(RESULT_TOKENS.saturating_mul(history))
}

fn find_critical_path(steps: &[Step]) -> Vec<usize> {
    // For each step: the length of the longest chain that ends in it, and the step before it in that chain.
    let mut chains: Vec<(usize, Option<usize>)> = Vec::with_capacity(steps.len());
    let (mut longest, mut last_barrier) = (None, None);
    for (index, step) in steps.iter().enumerate() {
        let is_barrier = step.site.callee.effect().is_write() || is_sleep(step);
        let dependencies =
            step.dependencies.iter().copied().chain(if is_barrier { longest } else { last_barrier });
        let length = |step: &usize| chains.get(*step).map_or(0, |chain| chain.0);
        let before = dependencies.rev().max_by_key(length);
        let chain = (before.as_ref().map_or(0, length) + 1, before);
        if chain.0 > longest.as_ref().map_or(0, length) {
            longest = Some(index);
        }
        if is_barrier {
            last_barrier = Some(index);
        }
        chains.push(chain);
    }
    let mut path: Vec<usize> = std::iter::successors(longest, |step| chains.get(*step)?.1).collect();
    path.reverse();
    path
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resent_tokens_grow_quadratically() {
        assert_eq!([estimate_resent_tokens(2000, 13), estimate_resent_tokens(2000, 26)], [49_400, 149_500]);
    }
}
