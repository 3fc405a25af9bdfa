//! Dataflow facts about each variable, across branches and joins.
//!
//! States are persistent maps, and a log says which variables changed. A join then costs what its branches
//! changed, however many variables the plan has.

use rpds::HashTrieMapSync;

pub trait Join: Clone + Default + PartialEq {
    /// Computes the least upper bound.
    fn join(&mut self, other: &Self);
}

pub struct Flow<T> {
    now: HashTrieMapSync<u32, T>,
    /// Whether control can be here.
    pub is_reachable: bool,
    log: Vec<u32>,
    unassigned: T,
    /// Where the `continue`s and `break`s of each open loop go.
    loops: Vec<(State<T>, State<T>)>,
    /// Where an error in each open `try` goes.
    tries: Vec<State<T>>,
}

/// A point that control can reach in one way or in several. The default is one that it cannot reach yet.
#[derive(Clone, Default)]
pub struct State<T> {
    facts: HashTrieMapSync<u32, T>,
    is_reachable: bool,
    /// The length of the log when control first came here, and when it last did.
    first: usize,
    last: usize,
}

impl<T: Join> Default for Flow<T> {
    fn default() -> Self {
        let (now, log, unassigned, loops, tries) = Default::default();
        Self { now, is_reachable: true, log, unassigned, loops, tries }
    }
}

impl<T: Join> Flow<T> {
    pub fn get(&self, key: u32) -> &T {
        self.now.get(&key).unwrap_or(&self.unassigned)
    }

    pub fn set(&mut self, key: u32, facts: T) {
        if facts == self.unassigned {
            self.now.remove_mut(&key);
        } else {
            self.now.insert_mut(key, facts);
        }
        self.log.push(key);
    }

    pub fn update(&mut self, key: u32, change: impl FnOnce(&mut T)) {
        let mut facts = self.get(key).clone();
        change(&mut facts);
        if facts != *self.get(key) {
            self.set(key, facts);
        }
    }

    /// Counts as a change of `key`.
    pub fn get_mut(&mut self, key: u32) -> &mut T {
        if !self.now.contains_key(&key) {
            self.now.insert_mut(key, T::default());
        }
        self.log.push(key);
        self.now.get_mut(&key).unwrap_or(&mut self.unassigned)
    }

    pub fn get_state(&self) -> State<T> {
        State {
            facts: self.now.clone(),
            is_reachable: self.is_reachable,
            first: self.log.len(),
            last: self.log.len(),
        }
    }

    /// Merges the current facts into `state`, and returns whether that changed it.
    pub fn merge_into(&self, state: &mut State<T>) -> bool {
        if !self.is_reachable {
            return false;
        }
        if !state.is_reachable {
            *state = self.get_state();
            return true;
        }
        let mut changed = false;
        for key in self.list_changed_keys(state.last) {
            let before = state.facts.get(&key).unwrap_or(&self.unassigned);
            if before == self.get(key) {
                continue;
            }
            let mut joined = before.clone();
            joined.join(self.get(key));
            if joined != *before {
                state.facts.insert_mut(key, joined);
                changed = true;
            }
        }
        state.last = self.log.len();
        changed
    }

    pub fn restore_state(&mut self, state: &State<T>) {
        self.is_reachable = state.is_reachable;
        if state.is_reachable {
            let mut keys = self.list_changed_keys(state.first);
            keys.retain(|key| state.facts.get(key).unwrap_or(&self.unassigned) != self.get(*key));
            self.log.append(&mut keys);
            self.now = state.facts.clone();
        }
    }

    /// Continues from the join of the current facts and `state`.
    pub fn merge(&mut self, mut state: State<T>) {
        self.merge_into(&mut state);
        self.restore_state(&state);
    }

    /// What has changed since `state`, with its present facts.
    pub fn list_changes(&self, state: &State<T>) -> Vec<(u32, T)> {
        self.list_changed_keys(state.first)
            .into_iter()
            .map(|key| (key, self.get(key).clone()))
            .filter(|(_, facts)| *facts != self.unassigned)
            .collect()
    }

    pub fn open_loop(&mut self) {
        self.loops.push(Default::default());
    }

    pub fn leave_loop(&mut self, breaks: bool) {
        if let Some((mut next, mut after)) = self.loops.pop() {
            self.merge_into(if breaks { &mut after } else { &mut next });
            self.loops.push((next, after));
        }
        self.is_reachable = false;
    }

    /// Ends one iteration of a loop's body, and returns the state at its `break`s.
    pub fn close_loop(&mut self) -> State<T> {
        let (next, after) = self.loops.pop().unwrap_or_default();
        self.merge(next);
        after
    }

    pub fn open_try(&mut self) {
        self.tries.push(self.get_state());
    }

    pub fn get_try_depth(&self) -> usize {
        self.tries.len()
    }

    pub fn in_try(&self) -> bool {
        !self.tries.is_empty()
    }

    /// Merges the current facts into the entry state of each enclosing handler.
    pub fn record_failure_point(&mut self) {
        let mut tries = std::mem::take(&mut self.tries);
        for state in &mut tries {
            self.merge_into(state);
        }
        self.tries = tries;
    }

    /// Returns the entry state of the handlers.
    pub fn close_try(&mut self) -> State<T> {
        self.tries.pop().unwrap_or_default()
    }

    /// Between top-level statements no state is held, so the log is not needed.
    pub fn clear_log(&mut self) {
        self.log.clear();
    }

    fn list_changed_keys(&self, position: usize) -> Vec<u32> {
        let mut keys = self.log.get(position..).unwrap_or_default().to_vec();
        // Most repeats are adjacent.
        keys.dedup();
        keys.sort_unstable();
        keys.dedup();
        keys
    }
}
