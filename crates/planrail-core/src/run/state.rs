//! The parts of a [`Run`](super::Run). Each part keeps its own invariants, and none refers to `Run`.

mod answer_writer;
mod budget;
mod call_table;
mod context;
mod conversation;
mod explore_loop;
mod job;
mod lifecycle;
mod markers;
mod plan_stream;
mod recorder;
mod revisions;
mod sessions;
mod work_queue;

pub use self::answer_writer::*;
pub use self::budget::*;
pub use self::call_table::*;
pub use self::context::*;
pub use self::conversation::*;
pub use self::explore_loop::*;
pub use self::job::*;
pub use self::lifecycle::*;
pub use self::markers::*;
pub use self::plan_stream::*;
pub use self::recorder::*;
pub use self::revisions::*;
pub use self::sessions::*;
pub use self::work_queue::*;
