//! The tools that a plan may call, and the names that it calls them by.

mod arguments;
mod signature;

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::{Arc, OnceLock};

use jsonschema::Validator;
use serde_json::Value as Json;

use crate::check::{Shape, is_builtin};
use crate::result::Structure;
use crate::schema::{self, Node};
use crate::syntax::{is_keyword, to_identifier};
use crate::{Effect, SavedPlan, ToolSpec, Value};

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    tools: Vec<Arc<Tool>>,
    by_name: HashMap<String, usize>,
    /// They are called like tools, but no call to one is ever sent.
    plans: Vec<(Arc<Tool>, SavedPlan)>,
}

pub struct Tool {
    /// Its index in the catalog.
    pub index: usize,
    pub spec: ToolSpec,
    pub effect: Effect,
    /// The shortest name that a plan may use.
    pub name: String,
    // A plan calls few of a catalog's tools, so these are computed lazily.
    parameters: OnceLock<Vec<Parameter>>,
    validator: OnceLock<Option<Validator>>,
    shape: OnceLock<Shape>,
    structure: OnceLock<Option<Structure>>,
    stated_row_limit: OnceLock<Option<usize>>,
    /// The input schema in standard form, if it uses `nullable`.
    standard_input: OnceLock<Option<Json>>,
}

#[derive(Clone, Debug)]
pub struct Parameter {
    /// The name in the tool's schema.
    pub name: String,
    /// The name as a Python identifier.
    pub keyword: String,
    pub required: bool,
}

impl Catalog {
    pub fn new(specs: Vec<(ToolSpec, Effect)>) -> Self {
        let get_names = |(spec, _): &(ToolSpec, Effect)| {
            let server = to_identifier(&spec.server);
            let server = if is_reserved(&server) { format!("{server}_") } else { server };
            (format!("{server}.{}", to_identifier(&spec.name)), spec.full_name())
        };
        let qualified = deduplicate_names(specs.iter().map(get_names).collect());
        let short =
            |qualified: &str| qualified.split_once('.').map_or(qualified, |(_, short)| short).to_owned();

        // In order of decreasing priority. A name that two tools share at one priority resolves to neither.
        let mut by_name = HashMap::new();
        let mut ambiguous = HashSet::new();
        let candidates: [Vec<String>; 4] = [
            qualified.clone(),
            specs.iter().map(|(spec, _)| spec.full_name()).collect(),
            qualified.iter().map(|qualified| short(qualified)).collect(),
            specs.iter().map(|(spec, _)| spec.name.clone()).collect(),
        ];
        for names in candidates {
            let mut indices = HashMap::new();
            for (index, name) in names.into_iter().enumerate() {
                if indices.insert(name.clone(), index).is_some() {
                    ambiguous.insert(name);
                }
            }
            for (name, index) in indices.into_iter().filter(|(name, _)| !ambiguous.contains(name)) {
                by_name.entry(name).or_insert(index);
            }
        }

        let tools =
            specs.into_iter().zip(qualified).enumerate().map(|(index, ((spec, effect), qualified))| {
                let short = short(&qualified);
                let is_available =
                    by_name.get(&short) == Some(&index) && !is_reserved(&short) && !is_builtin(&short);
                let name = if is_available { short } else { qualified };
                Arc::new(Tool::new(index, spec, effect, name))
            });
        Self { tools: tools.collect(), by_name, plans: Vec::new() }
    }

    /// Adds the saved plans that parse. A tool keeps its name, and a plan that shares it is `plans.NAME`.
    #[must_use]
    pub fn with_plans(mut self, plans: &[SavedPlan]) -> Self {
        for (plan, spec) in plans.iter().filter_map(|plan| Some((plan, plan.spec().ok()?))) {
            let is_tool_name = self.tools.iter().any(|tool| to_identifier(&tool.spec.name) == spec.name);
            let is_available = !is_tool_name && !is_reserved(&spec.name) && !is_builtin(&spec.name);
            let name = if is_available { spec.name.clone() } else { spec.full_name() };
            let tool = Tool::new(self.tools.len() + self.plans.len(), spec, Effect::Write, name);
            self.plans.push((Arc::new(tool), plan.clone()));
        }
        self
    }

    /// The saved plans, as tools.
    pub fn plans(&self) -> impl Iterator<Item = &Arc<Tool>> {
        self.plans.iter().map(|(tool, _)| tool)
    }

    pub(crate) fn iter_callees(&self) -> impl Iterator<Item = &Arc<Tool>> {
        self.tools.iter().chain(self.plans())
    }

    /// As [`find`](Self::find), with saved plans too.
    pub(crate) fn find_callee(&self, name: &str) -> Option<&Arc<Tool>> {
        self.find(name)
            .or_else(|| self.plans().find(|plan| plan.name == name || plan.spec.full_name() == name))
    }

    pub(crate) fn get_saved_plan(&self, tool: &Tool) -> Option<&SavedPlan> {
        self.plans.get(tool.index.checked_sub(self.tools.len())?).map(|(_, plan)| plan)
    }

    pub fn tools(&self) -> &[Arc<Tool>] {
        &self.tools
    }

    /// Accepts the name in a plan or the server's own name, with or without the server prefix.
    pub fn find(&self, name: &str) -> Option<&Arc<Tool>> {
        self.tools.get(*self.by_name.get(name)?)
    }
}

impl Tool {
    fn new(index: usize, spec: ToolSpec, effect: Effect, name: String) -> Self {
        let (parameters, validator, shape, structure, stated_row_limit, standard_input) = Default::default();
        Self {
            index,
            spec,
            effect,
            name,
            parameters,
            validator,
            shape,
            structure,
            stated_row_limit,
            standard_input,
        }
    }

    /// In the order of the signature, which is the order of positional arguments: the required ones come first.
    pub fn parameters(&self) -> &[Parameter] {
        self.parameters.get_or_init(|| {
            let input = self.input();
            let required: HashSet<_> = input.required().collect();
            let mut seen = HashSet::new();
            let listed = input.properties().map(|(name, _)| name).chain(input.required());
            let mut names: Vec<_> = listed.filter(|name| seen.insert(*name)).collect();
            names.sort_by_key(|name| !required.contains(name));
            let keywords = deduplicate_names(
                names.iter().map(|name| (to_identifier(name), (*name).to_owned())).collect(),
            );
            let parameter = |(name, keyword): (&str, String)| Parameter {
                name: name.to_owned(),
                keyword,
                required: required.contains(name),
            };
            names.into_iter().zip(keywords).map(parameter).collect()
        })
    }

    pub(crate) fn find_parameter(&self, name: &str) -> Option<&Parameter> {
        self.parameters().iter().find(|parameter| parameter.keyword == name || parameter.name == name)
    }

    pub(crate) fn input(&self) -> Node<'_> {
        let standard = self.standard_input.get_or_init(|| schema::expand_nullable(&self.spec.input_schema));
        Node::new(standard.as_ref().unwrap_or(&self.spec.input_schema))
    }

    pub(crate) fn get_validator(&self) -> Option<&Validator> {
        self.validator.get_or_init(|| schema::compile(self.input().root)).as_ref()
    }

    /// `None` if the shape of its results is unknown.
    pub(crate) fn structure(&self) -> Option<&Structure> {
        let build = |output: &Json| {
            Structure::from_schema(schema::expand_nullable(output).as_ref().unwrap_or(output))
        };
        self.structure
            .get_or_init(|| self.spec.output_schema.as_ref().map(build).filter(|it| !it.is_unknown()))
            .as_ref()
    }

    /// Whether `result` differs from the output schema, or is a record with none of the declared fields.
    pub fn is_schema_contradicted_by(&self, result: &Value) -> bool {
        self.structure().is_some_and(|structure| structure.is_contradicted_by(result))
    }

    /// The row limit that a read's description states, as in "Returns at most 5 events".
    pub(crate) fn get_stated_row_limit(&self) -> Option<usize> {
        const PHRASES: [&str; 4] = ["at most ", "up to ", "maximum of ", "limited to "];
        *self.stated_row_limit.get_or_init(|| {
            let description = self.spec.description.to_lowercase();
            let mut clauses =
                description.split(['.', '\n']).filter_map(|sentence| Some(sentence.split_once("return")?.1));
            let row_limit = clauses.find_map(|clause| {
                PHRASES.iter().find_map(|phrase| clause.split_once(phrase)?.1.split(' ').next()?.parse().ok())
            });
            row_limit.filter(|limit| *limit > 1 && !self.effect.is_write())
        })
    }

    pub(crate) fn shape(&self) -> &Shape {
        self.shape.get_or_init(|| self.spec.output_schema.as_ref().map(Shape::of).unwrap_or_default())
    }
}

impl fmt::Debug for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tool({})", self.spec.full_name())
    }
}

fn is_reserved(word: &str) -> bool {
    is_keyword(word) || matches!(word, "true" | "false" | "null")
}

/// Takes pairs of identifier and original name, and adds a numeric suffix to colliding identifiers. An identifier that
/// equals its original is unchanged.
fn deduplicate_names(names: Vec<(String, String)>) -> Vec<String> {
    let exact: HashSet<_> = names
        .iter()
        .filter(|(identifier_name, original)| identifier_name == original)
        .map(|it| it.0.clone())
        .collect();
    let mut used = HashSet::new();
    let choose = |(identifier_name, original): (String, String)| {
        let mut name = identifier_name.clone();
        let mut number = 1;
        while (name != original && exact.contains(&name)) || !used.insert(name.clone()) {
            number += 1;
            name = format!("{identifier_name}_{number}");
        }
        name
    };
    names.into_iter().map(choose).collect()
}
