//! The plan language: parser, checker, labelled values and the dataflow evaluator.
//!
//! This crate does no I/O and knows nothing about models.

mod catalog;
mod cell;
mod check;
mod diagnostic;
mod error;
mod eval;
mod fuel;
mod grammar;
mod label;
pub mod ops;
pub mod program;
mod result;
pub mod rewrite;
pub mod schema;
mod slice;
mod syntax;
mod tool;
pub mod value;

pub use catalog::{Catalog, Parameter, Tool};
pub use cell::Cell;
pub use check::{
    CheckInputs, Checker, Inlined, Input, MAX_SOURCE, Param, Plan, Predicate, SavedPlan, Step, check,
};
pub use diagnostic::{Diagnostic, find_nearest, render};
pub use error::{ErrorClass, RuntimeError};
pub use eval::{Call, CallId, CallPath, Evaluator, Failure, MAX_PENDING, Stage};
pub use fuel::Fuel;
pub use grammar::build_grammar;
pub use label::{FieldNames, Label, Source, Suspect, Suspicion};
pub use result::is_page_parameter;
pub use slice::Slice;
pub use syntax::{MAX_NESTING, split_identifier};
pub use tool::{Effect, ToolSpec};
pub use value::{Data, Value};
