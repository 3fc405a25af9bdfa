//! The planner's conversation across the revisions of a run.

use std::collections::BTreeSet;

use planrail_lang::{Label, Value};

use super::{MAX_OVERFLOW_RETRIES, RunContext};
use crate::model::{Form, Message, ModelRequest, Role, Turn, estimate_tokens};
use crate::policy::{self, Policy};
use crate::prompts::history::History;
use crate::prompts::media::describe_attachments;
use crate::prompts::planner as prompts;
use crate::protocol::{Attachment, ConversationContext, InheritedVariable, InheritedWrite};
use crate::{media, reply};

/// The variables that hold the last run's value and answer in a follow-up.
pub const LAST_VALUE: &str = "last_value";
pub const LAST_ANSWER: &str = "last_answer";

/// The maximum size of the catalog in one request, for any context window.
const MAX_CATALOG_TOKENS: u64 = 6000;

#[derive(Default)]
pub struct PlannerConversation {
    history: History,
    /// The writes of earlier turns that inherited rules count.
    inherited_writes: Vec<InheritedWrite>,
    inherited_names: Vec<String>,
    /// The variables that held the conversation's attachments when the run started.
    attachments: Vec<(String, Value)>,
    /// The answer of the turn that this run follows up.
    last_answer: Option<Value>,
    /// The number of requests that overflowed the context window. Each one shrinks `history` in the prompt.
    overflow_count: u32,
    /// The messages after the goal.
    messages: Vec<Message>,
    /// The variables that the next plan starts with.
    variables: Vec<(String, Value)>,
    /// The label of all that the planner has read. Its plans carry that label.
    observed: Label,
    /// For a large catalog, the indexes of the tools whose signatures are in the prompt.
    selected_tools: Option<BTreeSet<usize>>,
    is_repairing: bool,
    /// A reply has closed reasoning that it never opened, so the chat template supplies the opening tag.
    omits_reasoning_tag: bool,
    counts: ReplanCounts,
    /// The normalized source of each plan that failed.
    failed_sources: Vec<String>,
    last_failure: Option<String>,
}

#[derive(Clone, Copy, Default)]
pub struct ReplanCounts {
    /// The plans that followed a failure.
    pub replans: u32,
    /// The plans that `replan()` requested.
    pub stages: u32,
}

impl PlannerConversation {
    pub fn new(earlier: ConversationContext, untrusted_author: Option<&str>) -> Self {
        let variables: Vec<_> = earlier.variables.into_iter().filter_map(InheritedVariable::decode).collect();
        Self {
            history: History { turns: earlier.turns, summaries: earlier.summaries },
            inherited_writes: earlier.writes,
            omits_reasoning_tag: earlier.omits_reasoning_tag,
            inherited_names: variables.iter().map(|(name, _)| name.clone()).collect(),
            last_answer: variables
                .iter()
                .find(|(name, _)| name == LAST_ANSWER)
                .map(|(_, value)| value.clone()),
            variables,
            observed: untrusted_author
                .map_or(Label::NONE, policy::create_untrusted_label)
                .joined(&earlier.observed_label),
            ..Self::default()
        }
    }

    /// Adds the `attachments` of the run's goal to the variables.
    pub fn with_attachments(mut self, attachments: &[Attachment]) -> Self {
        media::bind_attachments(&mut self.variables, attachments);
        self.inherited_names = self.list_variable_names();
        self.attachments = media::list_attachment_variables(&self.variables).cloned().collect();
        self
    }

    pub fn attachments(&self) -> &[(String, Value)] {
        &self.attachments
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    pub fn inherited_writes(&self) -> &[InheritedWrite] {
        &self.inherited_writes
    }

    pub fn variables(&self) -> &[(String, Value)] {
        &self.variables
    }

    pub fn list_variable_names(&self) -> Vec<String> {
        self.variables.iter().map(|(name, _)| name.clone()).collect()
    }

    pub fn set_variables(&mut self, variables: Vec<(String, Value)>) {
        self.variables = variables;
    }

    pub fn observed(&self) -> &Label {
        &self.observed
    }

    pub fn observe(&mut self, label: &Label) {
        self.observed.join(label);
    }

    pub fn omits_reasoning_tag(&self) -> bool {
        self.omits_reasoning_tag
    }

    pub fn observe_reply(&mut self, reply: &str) {
        self.omits_reasoning_tag |= reply::has_unopened_reasoning(reply);
    }

    pub fn counts(&self) -> ReplanCounts {
        self.counts
    }

    pub fn restore_counts(&mut self, counts: ReplanCounts) {
        self.counts = counts;
    }

    pub fn last_failure(&self) -> Option<&str> {
        self.last_failure.as_deref()
    }

    pub fn restore_failure(&mut self, message: String) {
        self.last_failure = Some(message);
    }

    pub fn count_stage(&mut self) {
        self.counts.stages += 1;
    }

    /// Counts a replan after the plan `source` has failed with `message`.
    pub fn count_replan(&mut self, source: &str, message: String) {
        self.counts.replans += 1;
        self.failed_sources.push(normalize_source(source));
        self.last_failure = Some(message);
    }

    pub fn has_failed_before(&self, source: &str) -> bool {
        self.failed_sources.contains(&normalize_source(source))
    }

    /// Returns `false` if the rejected plan was itself a repair.
    pub fn try_start_repair(&mut self) -> bool {
        !std::mem::replace(&mut self.is_repairing, true)
    }

    pub fn end_repair(&mut self) {
        self.is_repairing = false;
    }

    /// After an overflow, shrinks the history in later requests. Returns whether it could.
    pub fn try_shrink_history(&mut self) -> bool {
        let can_shrink = !self.history.turns.is_empty() && self.overflow_count < MAX_OVERFLOW_RETRIES;
        self.overflow_count += u32::from(can_shrink);
        can_shrink
    }

    /// Appends the plan `source` and the `feedback` on it.
    pub fn add_exchange(&mut self, source: &str, feedback: String, context: &RunContext) {
        self.select_named_tools(source, context);
        let text = if source.trim().is_empty() { prompts::EMPTY_PLAN } else { source }.to_owned();
        self.messages.extend([Message::Assistant(Turn { text, ..Turn::default() }), Message::User(feedback)]);
    }

    pub fn build_request(&self, uses_grammar: bool, policy: &Policy, context: &RunContext) -> ModelRequest {
        let system = prompts::build_system_prompt(
            &context.catalog,
            &policy.list_rules(),
            self.selected_tools.as_ref(),
            context.has_small_planner(),
            &context.instructions,
        );
        let form = uses_grammar.then(|| Form::Grammar(planrail_lang::build_grammar(&context.catalog)));
        let mut request = ModelRequest::new(Role::Planner, system, self.messages.clone(), form);
        let max_bytes = context.get_prompt_bytes(request.estimate_tokens());
        let last_answer = self.last_answer.as_ref().map(|answer| {
            prompts::format_last_answer(
                answer.as_str().filter(|_| policy.is_trusted(&answer.get_deep_label())),
            )
        });
        let attachments = self.attachments.iter().find(|(name, _)| name == media::ATTACHMENTS);
        let attachments = attachments.map(|(_, list)| describe_attachments(list)).unwrap_or_default();
        let preamble = last_answer.unwrap_or_default()
            + &attachments
            + &crate::prompts::inputs::format_planner_inputs(&context.request)
            + &prompts::format_time(&context.now, context.has_small_planner());
        let (goal, names) = (context.goal(), &self.inherited_names);
        let messages =
            self.history.build_goal_messages(&preamble, goal, names, max_bytes, self.overflow_count);
        request.messages.splice(..0, messages);
        request
    }

    pub fn has_tool_selection(&self) -> bool {
        self.selected_tools.is_some()
    }

    pub fn needs_tool_selection(&self, context: &RunContext) -> bool {
        let signatures = context.catalog.tools().iter().map(|tool| estimate_tokens(&tool.format_signature()));
        !self.has_tool_selection() && signatures.sum::<u64>() > get_catalog_tokens(context)
    }

    /// Deselects all tools, and returns the request that selects some.
    pub fn start_tool_selection(&mut self, context: &RunContext) -> ModelRequest {
        self.selected_tools = Some(BTreeSet::new());
        let system = prompts::build_selection_prompt(&context.catalog, get_catalog_tokens(context));
        let goals = prompts::format_selection_goals(&self.history.turns, context.goal());
        ModelRequest::new(Role::Ask, system, vec![Message::User(goals)], None)
    }

    /// Selects the tools that `text` names, then the previously selected ones, while their signatures fit.
    pub fn select_named_tools(&mut self, text: &str, context: &RunContext) {
        let (Some(selected), catalog) = (&mut self.selected_tools, &*context.catalog) else { return };
        let index_tokens = estimate_tokens(&prompts::format_tool_index(catalog, 0));
        let mut remaining_tokens =
            (get_catalog_tokens(context) * 4 / 3).saturating_sub(index_tokens).max(500);
        let words = text.split(|c: char| !c.is_alphanumeric() && !"_.-".contains(c));
        let named = words.filter_map(|word| catalog.find(word.trim_matches(['.', '-'])));
        let previous = std::mem::take(selected).into_iter().filter_map(|index| catalog.tools().get(index));
        for tool in named.chain(previous) {
            let tokens = estimate_tokens(&tool.format_signature());
            if (tokens <= remaining_tokens || selected.is_empty()) && selected.insert(tool.index) {
                remaining_tokens = remaining_tokens.saturating_sub(tokens);
            }
        }
    }
}

fn get_catalog_tokens(context: &RunContext) -> u64 {
    (context.get_window_tokens(Role::Planner) / 2).min(MAX_CATALOG_TOKENS)
}

/// Removes blank lines, comment lines and trailing whitespace.
fn normalize_source(source: &str) -> String {
    let lines = source.trim().lines().map(str::trim_end);
    lines
        .filter(|line| !line.is_empty() && !line.trim_start().starts_with('#'))
        .collect::<Vec<_>>()
        .join("\n")
}
