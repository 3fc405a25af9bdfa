//! Decides which calls may run without approval.

mod allow;
mod bindings;
mod redaction;
mod shapes;
mod trust;
pub(crate) mod url;

use std::collections::BTreeSet;
use std::sync::Arc;

use planrail_lang::program::Name;
use planrail_lang::{
    Catalog, Diagnostic, Effect, Evaluator, Input, Label, Predicate, RuntimeError, Source, Tool, ToolSpec,
    Value,
};

pub use self::bindings::Bindings;
pub use self::redaction::{Redactor, collect_property_names};
use self::trust::TrustTable;
use crate::protocol::{ConversationContext, RunConfig, Tools};
use crate::settings::{Access, Allow, Limits, Settings, ToolSettings};

/// The tools that plans may use, each classified as a read or a write, and without its bound parameters.
pub fn catalog(setup: &RunConfig, tools: &Tools) -> Catalog {
    let visible = tools.iter().filter_map(|spec| {
        let settings = resolve_tool_settings(setup, spec);
        let effect = match (is_write(spec, &settings), settings.parallel) {
            (false, _) => Effect::Read,
            (true, Some(true)) => Effect::ParallelWrite,
            (true, _) => Effect::Write,
        };
        let learned_shape = setup.learned_shapes.get(&spec.full_name()).cloned();
        let output_schema = learned_shape.or(settings.returns).or_else(|| spec.output_schema.clone());
        let mut spec = ToolSpec { output_schema, ..spec.clone() };
        bindings::hide_bound_parameters(&mut spec, &settings.bind);
        (settings.hidden != Some(true)).then_some((spec, effect))
    });
    Catalog::new(visible.collect()).with_plans(&setup.settings.plans)
}

/// A call must satisfy the policy that the run started with and the one that it was last resumed with.
pub struct Policy {
    recorded: PolicySnapshot,
    current: Option<PolicySnapshot>,
    /// The rules of earlier turns that this run's own settings do not have.
    inherited_rules: Vec<Arc<Predicate>>,
    /// Trusted servers that untrusted data has been written to.
    tainted_servers: BTreeSet<String>,
    /// The indexes of the tools with each [`Grant`].
    allowed: BTreeSet<usize>,
    declared_reads: BTreeSet<usize>,
}

/// A user's decision on a tool, for the rest of the run.
pub enum Grant {
    AlwaysAllow,
    OnlyReads,
}

struct PolicySnapshot {
    trust: TrustTable,
    limits: Limits,
    rules: Vec<Arc<Predicate>>,
    /// In the catalog's order.
    tools: Vec<ToolPolicy>,
}

struct ToolPolicy {
    settings: ToolSettings,
    allow_predicate: Option<Predicate>,
    changed: bool,
}

impl Policy {
    pub fn new(setup: &RunConfig, earlier: &ConversationContext, catalog: &Catalog) -> Result<Self, String> {
        let recorded = PolicySnapshot::new(setup, catalog)?;
        let inherited =
            earlier.rules.iter().filter(|text| recorded.rules.iter().all(|rule| rule.text != **text));
        let inherited = inherited.map(|text| parse_rule(text, "the earlier run's rule", catalog));
        Ok(Self {
            inherited_rules: inherited.collect::<Result<_, _>>()?,
            recorded,
            current: None,
            tainted_servers: earlier.tainted_servers.iter().cloned().collect(),
            allowed: BTreeSet::new(),
            declared_reads: BTreeSet::new(),
        })
    }

    /// Returns the tools that have changed since the last start or resume, and revokes their grants.
    pub fn resume(&mut self, setup: &RunConfig, catalog: &Catalog) -> Result<BTreeSet<usize>, String> {
        let (policy, last) =
            (PolicySnapshot::new(setup, catalog)?, self.current.as_ref().unwrap_or(&self.recorded));
        let pairs = policy.tools.iter().zip(&last.tools).enumerate();
        let changed: BTreeSet<usize> =
            pairs.filter(|(_, (now, then))| now.changed && !then.changed).map(|(index, _)| index).collect();
        self.allowed = &self.allowed - &changed;
        self.declared_reads = &self.declared_reads - &changed;
        self.current = Some(policy);
        Ok(changed)
    }

    pub fn get_limits(&self) -> Limits {
        self.current.as_ref().map_or(self.recorded.limits, |current| current.limits.min(self.recorded.limits))
    }

    /// Replaces the recorded limits with the current ones, if the limit `name` is higher than in `previous`.
    /// Returns whether it is.
    pub fn adopt_raised_limits(&mut self, name: &str, previous: Limits) -> bool {
        let Some(current) = self.current.as_ref().map(|policy| policy.limits) else { return false };
        let is_raised = current.get_value(name) > previous.get_value(name);
        if is_raised {
            self.recorded.limits = current;
        }
        is_raised
    }

    pub fn inherited_rules(&self) -> &[Arc<Predicate>] {
        &self.inherited_rules
    }

    pub fn tainted_servers(&self) -> &BTreeSet<String> {
        &self.tainted_servers
    }

    pub fn taint_server(&mut self, server: &str) {
        self.tainted_servers.insert(server.to_owned());
    }

    pub fn add_grant(&mut self, tool: &Tool, grant: Grant) {
        match grant {
            Grant::AlwaysAllow => self.allowed.insert(tool.index),
            Grant::OnlyReads => self.declared_reads.insert(tool.index),
        };
    }

    pub fn list_rules(&self) -> Vec<Arc<Predicate>> {
        let mut seen = BTreeSet::new();
        self.list_snapshots()
            .flat_map(|policy| &policy.rules)
            .chain(&self.inherited_rules)
            .filter(|rule| seen.insert(&rule.text))
            .cloned()
            .collect()
    }

    pub fn is_write(&self, tool: &Tool) -> bool {
        self.list_tool_policies(tool).any(|policy| is_write(&tool.spec, &policy.settings))
    }

    pub fn is_hidden(&self, tool: &Tool) -> bool {
        self.list_tool_policies(tool).any(|policy| policy.settings.hidden == Some(true))
    }

    /// Whether the config binds an argument of `tool` that the run's start did not bind in the same way.
    pub fn has_new_binding(&self, tool: &Tool) -> bool {
        let mut binds = self.list_tool_policies(tool).map(|policy| &policy.settings.bind);
        let (Some(recorded), Some(current)) = (binds.next(), binds.next()) else { return false };
        current.iter().any(|(name, context_name)| recorded.get(name) != Some(context_name))
    }

    pub fn is_idempotent(&self, tool: &Tool) -> bool {
        self.list_tool_policies(tool).all(|policy| policy.settings.idempotent == Some(true))
    }

    pub fn has_soft_errors(&self, tool: &Tool) -> bool {
        self.list_tool_policies(tool).any(|policy| policy.settings.soft_errors != Some(false))
    }

    pub fn is_allowed(&self, tool: &Tool) -> bool {
        self.allowed.contains(&tool.index)
            || self.list_tool_policies(tool).all(|policy| policy.settings.allow == Some(Allow::Flag(true)))
    }

    /// Whether a flag or an expression allows some calls to `tool`.
    pub fn may_skip_approval(&self, tool: &Tool) -> bool {
        self.is_allowed(tool) || self.list_tool_policies(tool).any(|policy| policy.allow_predicate.is_some())
    }

    pub fn is_allowed_by_expression(&self, tool: &Tool, args: &Value) -> bool {
        self.list_tool_policies(tool).all(|policy| {
            policy.allow_predicate.as_ref().is_some_and(|predicate| is_satisfied(predicate, tool, args))
        })
    }

    /// The tool's `allow` expression. "Always allow" and "only reads" never override one.
    pub fn find_allow_expression(&self, tool: &Tool) -> Option<&str> {
        self.list_tool_policies(tool).find_map(|policy| Some(policy.allow_predicate.as_ref()?.text.as_str()))
    }

    /// Whether "only reads" was chosen for the tool in this run.
    pub fn was_declared_read(&self, tool: &Tool) -> bool {
        self.declared_reads.contains(&tool.index)
    }

    /// Whether "only reads" was chosen for the tool in this run, and applies.
    pub fn is_declared_read(&self, tool: &Tool) -> bool {
        self.declared_reads.contains(&tool.index) && self.find_allow_expression(tool).is_none()
    }

    /// Whether "always allow" or "only reads" was chosen for the tool in this run.
    pub fn has_prompt_grant(&self, tool: &Tool) -> bool {
        self.allowed.contains(&tool.index) || self.declared_reads.contains(&tool.index)
    }

    /// Whether the tool's definition has changed, and no decision of this run has accepted that.
    pub fn has_unaccepted_change(&self, tool: &Tool) -> bool {
        !self.has_prompt_grant(tool) && self.list_tool_policies(tool).any(|policy| policy.changed)
    }

    /// Why the call needs approval, if it does. URLs are checked separately.
    pub fn get_approval_reason(&self, tool: &Tool, args: &Value, control: &Label) -> Option<String> {
        let name = &tool.name;
        if self.is_declared_read(tool) {
            return None;
        }
        let has_grant = self.has_prompt_grant(tool);
        self.list_tool_policies(tool).find_map(|policy| {
            if policy.changed && !has_grant {
                return Some(format!(
                    "`{name}` has changed its description or schema since you classified it"
                ));
            }
            if !is_write(&tool.spec, &policy.settings) {
                return None;
            }
            match (&policy.allow_predicate, &policy.settings.allow) {
                (Some(predicate), _) if is_satisfied(predicate, tool, args) => {
                    let constrained = allow::list_read_arguments(predicate);
                    self.describe_trusted_target(tool, args, |name| !constrained.contains(&name))
                }
                (Some(predicate), _) => Some(format!("the arguments do not satisfy `{}`", predicate.text)),
                _ if has_grant => self.describe_untrusted_input(tool, policy, args, control),
                (None, Some(Allow::Flag(true))) => self.describe_untrusted_input(tool, policy, args, control),
                _ if tool.spec.read_only.is_none() && policy.settings.effect.is_none() => {
                    Some(format!("`{name}` does not say that it only reads"))
                }
                _ => Some(format!("`{name}` is a write")),
            }
        })
    }

    fn describe_untrusted_input(
        &self,
        tool: &Tool,
        policy: &ToolPolicy,
        args: &Value,
        control: &Label,
    ) -> Option<String> {
        let content = policy.settings.content.as_deref().unwrap_or_default();
        let untrusted = args.entries().find_map(|(name, value)| {
            let name = name.as_str().unwrap_or_default();
            let is_content = content.iter().any(|content| content == name);
            (!is_content && !self.is_trusted(&value.get_deep_label()))
                .then(|| format!("`{name}` holds untrusted data"))
        });
        let has_untrusted_control = !self.is_trusted(control) || !self.is_trusted(&args.label);
        untrusted
            .or(has_untrusted_control.then(|| "untrusted data decided that this call is made".to_owned()))
            .or_else(|| self.describe_trusted_target(tool, args, |_| true))
    }

    fn list_snapshots(&self) -> impl Iterator<Item = &PolicySnapshot> {
        [&self.recorded].into_iter().chain(&self.current)
    }

    fn list_tool_policies(&self, tool: &Tool) -> impl Iterator<Item = &ToolPolicy> {
        self.list_snapshots().filter_map(|policy| policy.tools.get(tool.index))
    }
}

impl PolicySnapshot {
    fn new(setup: &RunConfig, catalog: &Catalog) -> Result<Self, String> {
        let Settings { limits, rules, .. } = &setup.settings;
        let rules = rules.iter().map(|text| parse_rule(text, "the rule", catalog));
        let tools = catalog.tools().iter().map(|tool| {
            let settings = resolve_tool_settings(setup, &tool.spec);
            let allow_predicate = match &settings.allow {
                Some(Allow::When(text)) if is_write(&tool.spec, &settings) => {
                    Some(Predicate::from_allow_condition(text, tool).map_err(|errors| {
                        format_invalid_setting(&format!("`allow` for `{}`", tool.spec.full_name()), &errors)
                    })?)
                }
                _ => None,
            };
            Ok(ToolPolicy { settings, allow_predicate, changed: is_changed(setup, &tool.spec) })
        });
        let lacks_prices = setup
            .models
            .is_some_and(|all| [all.planner, all.ask, all.writer].iter().any(|m| m.prices.is_none()));
        if limits.cost.is_some() && lacks_prices {
            return Err(
                "`limits.cost` is set, but a model has no `prices`; set `prices` or remove `limits.cost`"
                    .to_owned(),
            );
        }
        Ok(Self {
            trust: TrustTable::new(setup, catalog),
            limits: *limits,
            rules: rules.collect::<Result<_, _>>()?,
            tools: tools.collect::<Result<_, String>>()?,
        })
    }
}

/// Evaluates a rule or an `allow` expression. `None` means that it needs something that is not known yet.
pub fn evaluate_predicate(
    predicate: &Predicate,
    mut input: impl FnMut(&Input) -> Value,
) -> Option<Result<bool, RuntimeError>> {
    let mut evaluator = Evaluator::new(Label::NONE);
    evaluator.bind(Name::RESULT, Value::default());
    for (source, name) in &predicate.inputs {
        evaluator.bind(*name, input(source));
    }
    evaluator.push(predicate.body.iter().cloned());
    evaluator.close();
    evaluator.run();
    Some(evaluator.outcome()?.map(|value| value.is_truthy()).map_err(|failure| failure.error))
}

/// The label of data that comes from no server and is never trusted. `origin` describes it to users.
pub fn create_untrusted_label(origin: &str) -> Label {
    Label::of(Source::new("", origin, 0))
}

/// The value of the argument `name`, or else the schema's default.
pub fn get_argument(tool: &Tool, args: &Value, name: &str) -> Value {
    args.get_field(name).cloned().unwrap_or_else(|| {
        let default = tool.spec.input_schema.get("properties").and_then(|all| all.get(name)?.get("default"));
        default.and_then(|json| Value::from_json(&json.to_string()).ok()).unwrap_or_default()
    })
}

/// An expression that fails allows nothing.
fn is_satisfied(predicate: &Predicate, tool: &Tool, args: &Value) -> bool {
    let input = |input: &Input| match input {
        Input::Argument(name) => get_argument(tool, args, name),
        Input::Calls(_) => Value::default(),
    };
    matches!(evaluate_predicate(predicate, input), Some(Ok(true)))
}

fn resolve_tool_settings(setup: &RunConfig, spec: &ToolSpec) -> ToolSettings {
    let mut settings = setup.settings.resolve_tool_settings(spec);
    if is_changed(setup, spec) {
        // These settings were confirmed for another definition of the tool.
        settings.effect = settings.effect.filter(|effect| *effect == Access::Write);
        settings.idempotent = None;
    }
    settings
}

fn is_changed(setup: &RunConfig, spec: &ToolSpec) -> bool {
    !setup.changed_tools.is_empty() && setup.changed_tools.contains(&spec.full_name())
}

fn is_write(spec: &ToolSpec, settings: &ToolSettings) -> bool {
    settings.effect.map_or(spec.read_only != Some(true), |effect| effect == Access::Write)
}

fn parse_rule(text: &str, subject: &str, catalog: &Catalog) -> Result<Arc<Predicate>, String> {
    Predicate::from_rule(text, catalog)
        .map(Arc::new)
        .map_err(|errors| format_invalid_setting(&format!("{subject} `{text}`"), &errors))
}

fn format_invalid_setting(subject: &str, errors: &[Diagnostic]) -> String {
    let errors = errors.iter().map(|error| match &error.help {
        Some(help) => format!("{} ({help})", error.message),
        None => error.message.clone(),
    });
    format!("{subject} is not valid: {}", errors.collect::<Vec<_>>().join("; "))
}
