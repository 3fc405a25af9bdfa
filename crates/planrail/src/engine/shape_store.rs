//! Learns the shape of each tool's results as they arrive, and keeps it in the home for later runs.
//!
//! The store is a cache: a missing or unreadable file only means that a shape is learned again.

use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use planrail_core::tool::ToolReply;
use planrail_core::{RunId, ToolCommand, decode_successful_reply, sha256};
use planrail_lang::{Catalog, Effect, ToolSpec};
use planrail_util::{lock, private_file};
use serde_json::Value as Json;

use super::policy::compute_fingerprint;
use crate::shape::Shape;

/// Learning decodes a result a second time, so it covers only the first results of each tool in a run.
const MAX_RESULTS_PER_RUN: usize = 32;
const MAX_BYTES_PER_RUN: usize = 512 << 10;

pub(super) struct ShapeStore {
    directory: PathBuf,
    /// By server and tool name.
    tools: Mutex<HashMap<(String, String), ToolState>>,
}

struct ToolState {
    /// Contains only this tool.
    catalog: Catalog,
    path: PathBuf,
    shape: Shape,
    /// The last run that called the tool, and how many of its results and bytes were learned from.
    run: RunId,
    result_count: usize,
    byte_count: usize,
}

impl ShapeStore {
    pub fn new(home: &Path) -> Self {
        Self { directory: home.join("shapes"), tools: Mutex::default() }
    }

    /// The JSON Schema of the results that this definition of `tool` has given.
    pub fn get_schema(&self, tool: &ToolSpec) -> Option<Json> {
        read_shape(&self.get_path(tool)).to_schema()
    }

    /// Merges the shape of `reply` into that of `tool`, unless the tool declares one or the call failed.
    pub fn record_reply(&self, run: &RunId, command: &ToolCommand, tool: &ToolSpec, reply: &ToolReply) {
        let Some(size) = measure_reply(reply).filter(|_| tool.output_schema.is_none()) else { return };
        let mut tools = lock(&self.tools);
        let create_state = || self.create_state(run, command, tool);
        let state = tools.entry((tool.server.clone(), tool.name.clone())).or_insert_with(create_state);
        if state.run != *run {
            (state.run, state.result_count, state.byte_count) = (run.clone(), 0, 0);
            if state.catalog.tools().iter().any(|known| known.spec != *tool) {
                *state = create_state();
            }
        }
        if state.result_count == MAX_RESULTS_PER_RUN || state.byte_count + size > MAX_BYTES_PER_RUN {
            return;
        }
        (state.result_count, state.byte_count) = (state.result_count + 1, state.byte_count + size);
        let result = state
            .catalog
            .tools()
            .first()
            .and_then(|tool| decode_successful_reply(tool, &command.args, reply));
        let Some(call) = command.args.parse::<Json>().ok().zip(result) else { return };
        let calls = [call];
        if state.shape.merge_calls(&calls) != state.shape {
            // Another process may have learned more since the file was read.
            state.shape = read_shape(&state.path).merge_calls(&calls);
            let _ = self.write_shape(&state.path, &state.shape);
        }
    }

    fn create_state(&self, run: &RunId, command: &ToolCommand, tool: &ToolSpec) -> ToolState {
        let (path, effect) = (self.get_path(tool), if command.write { Effect::Write } else { Effect::Read });
        let (catalog, shape) = (Catalog::new(vec![(tool.clone(), effect)]), read_shape(&path));
        ToolState { catalog, path, shape, run: run.clone(), result_count: 0, byte_count: 0 }
    }

    fn get_path(&self, tool: &ToolSpec) -> PathBuf {
        self.directory.join(sha256(tool.full_name() + &compute_fingerprint(tool)) + ".json")
    }

    /// It does not sync the file, since a reply waits for it.
    fn write_shape(&self, path: &Path, shape: &Shape) -> std::io::Result<()> {
        private_file::create_directory(&self.directory)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.directory)?;
        file.write_all(&serde_json::to_vec(shape)?)?;
        file.persist(path)?;
        Ok(())
    }
}

fn read_shape(path: &Path) -> Shape {
    std::fs::read(path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
}

/// The size of a reply that has a value, in bytes.
fn measure_reply(reply: &ToolReply) -> Option<usize> {
    match reply {
        ToolReply::Text(text) | ToolReply::Json(text) | ToolReply::JsonWithTextPath { json: text, .. } => {
            Some(text.len())
        }
        ToolReply::Blocks(blocks) => Some(blocks.iter().map(String::len).sum()),
        ToolReply::JsonWithText { json, text } => Some(json.len() + text.len()),
        _ => None,
    }
}
