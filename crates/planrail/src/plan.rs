//! The plan language, as far as an interface needs it: the tool catalog, diagnostics, values and rules.

pub use planrail_core::elide_base64;
pub use planrail_core::prompts::{PLAN_LANGUAGE, PLAN_LANGUAGE_ASK};
pub use planrail_core::{build_rule_item, evaluate_predicate};
pub use planrail_lang::schema::get_json_type;
pub use planrail_lang::{
    Catalog, Diagnostic, Effect, Input, MAX_SOURCE, Parameter, Predicate, RuntimeError, Tool, ToolSpec,
    Value, render,
};
