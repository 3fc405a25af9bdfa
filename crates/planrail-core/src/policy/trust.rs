//! Which results are trusted, and which writes would store untrusted data where it is trusted later.

use std::collections::BTreeMap;

use planrail_lang::{Catalog, FieldNames, Label, Source, Tool, ToolSpec, Value, split_identifier};

use super::{Policy, is_changed};
use crate::protocol::RunConfig;
use crate::settings::{Settings, Trust, matches_key};

/// The trust settings of one config.
pub(super) struct TrustTable {
    trusted_servers: Vec<String>,
    /// The keys of `tools` whose `trusted` is not `true`.
    restricted_keys: Vec<String>,
    /// By server and name, each tool of the catalog.
    tools: BTreeMap<String, BTreeMap<String, ToolTrust>>,
}

struct ToolTrust {
    /// The tool's own setting.
    setting: Option<Trust>,
    /// The setting was made for another definition of the tool, so no result is trusted.
    is_outdated: bool,
}

impl Settings {
    /// Whether all of each result of the tool is trusted: by its own setting, or else by its server's.
    pub fn is_tool_trusted(&self, spec: &ToolSpec) -> bool {
        self.resolve_tool_settings(spec)
            .trusted
            .map_or(self.trusted.contains(&spec.server), |it| it == Trust::Flag(true))
    }
}

impl Policy {
    pub fn is_trusted(&self, label: &Label) -> bool {
        label.sources().iter().all(|source| self.is_trusted_source(source))
    }

    pub fn is_trusted_source(&self, source: &Source) -> bool {
        !self.tainted_servers.contains(&*source.server)
            && self.list_trust_tables().all(|table| table.is_trusted(source))
    }

    /// Labels the `result` of a call to `tool`, by field if the tool has a list of trusted fields.
    pub fn label_result(&self, tool: &Tool, result: Value, label: &Label) -> Value {
        match (label.sources(), self.get_trusted_fields(&tool.spec.server, &tool.spec.name)) {
            ([source], Some(fields)) if !tool.returns_text() => result.label_by_field(source, &fields),
            _ => result.with_label(label),
        }
    }

    /// The label that a result of `tool` inherits from the call's `args`.
    ///
    /// A write's `content` is left out if the tool lists trusted fields: storing it in one of those taints the server,
    /// and every other field is untrusted anyway. So the id of a new record stays trusted, whatever its text.
    pub fn get_argument_label(&self, tool: &Tool, args: &Value) -> Label {
        if !self.is_write(tool)
            || tool.returns_text()
            || self.get_trusted_fields(&tool.spec.server, &tool.spec.name).is_none()
        {
            return args.get_deep_label();
        }
        let is_content = |name: &str| {
            let mut lists = self.list_tool_policies(tool).map(|policy| &policy.settings.content);
            lists.all(|content| content.iter().flatten().any(|listed| listed == name))
        };
        let other_args = args.entries().filter(|(name, _)| !name.as_str().is_some_and(is_content));
        other_args.fold(args.label.clone(), |label, (_, arg)| label.joined(&arg.get_deep_label()))
    }

    /// Whether `label` has an unlisted part of a result whose tool has a list of trusted fields.
    pub fn has_unlisted_data(&self, label: &Label) -> bool {
        let mut sources = label.sources().iter().filter(|source| source.fields.is_none());
        sources.any(|source| self.get_trusted_fields(&source.server, &source.tool).is_some())
    }

    /// Stops trusting the server of `tool`, if a write with `args` may store untrusted data in a trusted result.
    pub fn record_write(&mut self, tool: &Tool, args: &Value) {
        let server = &tool.spec.server;
        let is_tainted = match self.list_trust_tables().any(|table| table.has_tool_settings(server)) {
            true => self.describe_trusted_target(tool, args, |_| true).is_some(),
            false => !self.is_trusted(&args.get_deep_label()),
        };
        if is_tainted {
            self.taint_server(server);
        }
    }

    /// Describes an untrusted argument that a later read could return as trusted. `filter` selects arguments by name.
    pub(super) fn describe_trusted_target(
        &self,
        tool: &Tool,
        args: &Value,
        filter: impl Fn(&str) -> bool,
    ) -> Option<String> {
        args.entries().find_map(|(name, value)| {
            let name = name.as_str().unwrap_or_default();
            if !filter(name) || self.is_trusted(&value.get_deep_label().joined(&args.label)) {
                return None;
            }
            // An argument such as `field="status"` names the field that another argument is written to.
            let selectors = args.entries().filter_map(|(_, other)| other.as_str());
            let mut names: Vec<_> = selectors.filter(|text| is_name(text)).map(split_identifier).collect();
            names.push(split_identifier(name));
            collect_keys(value, &mut names);
            let target = self.list_trust_tables().find_map(|table| table.find_target(&tool.spec, &names))?;
            Some(format!("`{name}` holds untrusted data, which would be stored in {target}"))
        })
    }

    /// The fields that every snapshot with a list trusts. `None` if there are none.
    fn get_trusted_fields(&self, server: &str, tool: &str) -> Option<FieldNames> {
        let lists = self.list_trust_tables().filter_map(|table| match table.find_tool(server, tool)? {
            ToolTrust { setting: Some(Trust::Fields(fields)), .. } => Some(fields.clone()),
            _ => None,
        });
        let intersect =
            |a: FieldNames, b: FieldNames| a.iter().filter(|it| b.contains(it)).cloned().collect();
        lists.reduce(intersect).filter(|fields| !fields.is_empty())
    }

    fn list_trust_tables(&self) -> impl Iterator<Item = &TrustTable> {
        self.list_snapshots().map(|policy| &policy.trust)
    }
}

impl TrustTable {
    pub fn new(setup: &RunConfig, catalog: &Catalog) -> Self {
        let settings = &setup.settings;
        let mut tools = BTreeMap::<_, BTreeMap<_, _>>::new();
        for Tool { spec, .. } in catalog.tools().iter().map(|tool| &**tool) {
            let setting = settings.resolve_tool_settings(spec).trusted;
            let trust = ToolTrust { is_outdated: setting.is_some() && is_changed(setup, spec), setting };
            tools.entry(spec.server.clone()).or_default().insert(spec.name.clone(), trust);
        }
        let restrictions = settings.tools.iter().filter(|(_, entry)| entry.restricts_trust());
        Self {
            trusted_servers: settings.trusted.iter().filter(|name| !name.is_empty()).cloned().collect(),
            restricted_keys: restrictions.map(|(key, _)| key.clone()).collect(),
            tools,
        }
    }

    fn is_trusted(&self, Source { server, tool, fields, .. }: &Source) -> bool {
        match self.find_tool(server, tool) {
            Some(ToolTrust { is_outdated: true, .. }) => false,
            Some(ToolTrust { setting: Some(Trust::Flag(flag)), .. }) => *flag,
            Some(ToolTrust { setting: Some(Trust::Fields(listed)), .. }) => {
                fields.as_ref().is_some_and(|fields| fields.iter().all(|field| listed.contains(field)))
            }
            Some(_) => self.is_trusted_server(server),
            // An earlier turn called a tool that this run does not have.
            None => {
                self.is_trusted_server(server)
                    && !self.restricted_keys.iter().any(|key| matches_key(key, server, tool))
            }
        }
    }

    /// The trusted result that could return what `write` stores under one of `names`, each split into words.
    fn find_target(&self, write: &ToolSpec, names: &[Vec<String>]) -> Option<String> {
        if self.is_trusted_server(&write.server) {
            return Some(format!("the trusted server `{}`", write.server));
        }
        let tools = self.tools.get(&write.server)?;
        let settings = || tools.iter().filter_map(|(name, tool)| Some((name, tool.setting.as_ref()?)));
        let is_target = |field: &str| {
            let field = split_identifier(field);
            names.iter().any(|name| !name.is_empty() && (name.ends_with(&field) || field.ends_with(name)))
        };
        if let Some(field) = settings().flat_map(|(_, trust)| trust.fields()).find(|field| is_target(field)) {
            return Some(format!("the trusted field `{field}`"));
        }
        let is_untrusted_store = tools.get(&write.name)?.setting == Some(Trust::Flag(false));
        let (name, _) = settings().find(|(_, trust)| !is_untrusted_store && **trust == Trust::Flag(true))?;
        Some(format!("the server of the trusted tool `{name}`"))
    }

    fn has_tool_settings(&self, server: &str) -> bool {
        self.tools.get(server).is_some_and(|tools| tools.values().any(|tool| tool.setting.is_some()))
    }

    fn is_trusted_server(&self, server: &str) -> bool {
        self.trusted_servers.iter().any(|name| name == server)
    }

    fn find_tool(&self, server: &str, tool: &str) -> Option<&ToolTrust> {
        self.tools.get(server)?.get(tool)
    }
}

/// Whether `text` could be a field's name, and is not prose.
fn is_name(text: &str) -> bool {
    text.len() <= 64 && !text.contains(char::is_whitespace)
}

fn collect_keys(value: &Value, names: &mut Vec<Vec<String>>) {
    names.extend(value.entries().filter_map(|(key, _)| key.as_str()).map(split_identifier));
    (0..).map_while(|index| value.get_child(index)).for_each(|child| collect_keys(&child, names));
}
