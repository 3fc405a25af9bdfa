//! What the endpoint remembers of earlier requests, by the hash of a chat history.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use planrail::RunId;
use planrail_util::lock;
use tokio::sync::OnceCell;

/// A map has two generations of at most this many entries.
const GENERATION_SIZE: usize = 50_000;

#[derive(Default)]
pub struct TurnCache {
    /// The run that produced a history's last reply, so that the next turn inherits its variables, labels and writes.
    /// On a miss, the turn starts from the client's text alone.
    pub(super) replies: BoundedMap<CachedTurn>,
    /// The run of each request that has had no response, so that a client's automatic retry starts no second run.
    pub(super) unanswered_requests: BoundedMap<Arc<OnceCell<RunId>>>,
}

#[derive(Clone)]
pub struct CachedTurn {
    pub run: RunId,
    /// The `ask_user` question that the reply showed.
    pub question_id: Option<String>,
}

/// Holds the current generation, and then the previous one.
pub(super) struct BoundedMap<T>(Mutex<[HashMap<String, T>; 2]>);

impl<T> Default for BoundedMap<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> BoundedMap<T> {
    pub fn get(&self, history_hash: &str) -> Option<T> {
        lock(&self.0).iter().find_map(|generation| generation.get(history_hash).cloned())
    }

    pub fn insert(&self, history_hash: String, value: T) {
        let [current, previous] = &mut *lock(&self.0);
        if current.len() >= GENERATION_SIZE {
            *previous = std::mem::take(current);
        }
        current.insert(history_hash, value);
    }

    pub fn remove(&self, history_hash: &str) {
        lock(&self.0).iter_mut().for_each(|generation| drop(generation.remove(history_hash)));
    }
}
