//! Every type that is serialized: to a journal, a Temporal history, a config file or JSON output.
//!
//! Stored runs must keep opening, so a serialized name never changes and a new field needs `#[serde(default)]`.

pub(crate) mod attachment;
mod command;
mod conversation;
mod decision;
mod elicitation;
mod embedded_json;
mod event;
#[expect(missing_docs, reason = "only hosts use the log, and the library does not export its types")]
pub(crate) mod log;
pub mod model;
mod outcome;
mod rejected;
mod report;
mod run_inputs;
mod server_identity;
pub mod settings;
pub mod tool;
mod trust;

pub use self::attachment::{Attachment, AttachmentError};
pub use self::command::*;
pub use self::conversation::*;
pub use self::decision::*;
pub use self::elicitation::*;
pub use self::event::*;
pub use self::outcome::*;
pub use self::rejected::*;
pub use self::report::*;
pub use self::run_inputs::ContextValues;
pub use self::server_identity::*;
