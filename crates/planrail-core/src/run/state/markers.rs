//! Heuristic decisions: computed in a live run, and read from the log in a replay.
//!
//! A decision that depends on a prompt's size, a tuning value or what the checker accepts must go through
//! [`Markers::decide`]. Otherwise a later version would decide it differently, and stored runs would diverge.

use super::LimitError;
use crate::history::{Marker, MarkerKind};

#[derive(Default)]
pub struct Markers {
    /// The positive decisions since the last log entry.
    produced: Vec<Marker>,
    /// In a replay: the current entry's markers that have not been read yet.
    recorded: Option<Vec<Marker>>,
    /// For a log that has no markers.
    pub decision_search: Option<DecisionSearch>,
}

/// A decision's kind and subject.
pub type DecisionKey = (MarkerKind, String);

#[derive(Default)]
pub struct DecisionSearch {
    /// The decisions whose computed value is inverted.
    pub inverted: Vec<DecisionKey>,
    /// The decisions so far that another version may have made differently.
    pub candidates: Vec<DecisionKey>,
}

impl Markers {
    pub fn with_decision_search(decision_search: Option<DecisionSearch>) -> Self {
        Self { decision_search, ..Self::default() }
    }

    /// Makes the following decisions come from `markers`.
    pub fn start_replay(&mut self, markers: &[Marker]) {
        self.recorded = Some(markers.to_vec());
    }

    /// Returns the first marker that the replay has not read.
    pub fn end_replay(&mut self) -> Option<Marker> {
        self.recorded.take()?.into_iter().next()
    }

    pub fn take_produced(&mut self) -> Vec<Marker> {
        std::mem::take(&mut self.produced)
    }

    /// `computed` is this version's decision, with its detail if it is positive.
    pub fn decide(
        &mut self,
        kind: MarkerKind,
        subject: impl ToString,
        computed: Option<String>,
    ) -> Option<String> {
        self.decide_marker(kind, subject, computed, None).map(|marker| marker.detail)
    }

    /// As [`decide`](Self::decide), for a decision with no detail.
    pub fn decide_flag(&mut self, kind: MarkerKind, subject: impl ToString, computed: bool) -> bool {
        self.decide(kind, subject, computed.then(String::new)).is_some()
    }

    /// As [`decide`](Self::decide), for whether a limit is reached.
    pub fn decide_limit(
        &mut self,
        subject: impl ToString,
        computed: Option<LimitError>,
    ) -> Option<LimitError> {
        let (message, key) = computed.map(|error| (error.message, error.key)).unzip();
        let marker = self.decide_marker(MarkerKind::LimitReached, subject, message, key.clone())?;
        Some(LimitError { key: marker.limit.or(key).unwrap_or_default(), message: marker.detail })
    }

    fn decide_marker(
        &mut self,
        kind: MarkerKind,
        subject: impl ToString,
        mut detail: Option<String>,
        limit: Option<String>,
    ) -> Option<Marker> {
        if let Some(recorded) = &mut self.recorded {
            let index =
                recorded.iter().position(|it| it.kind == kind && it.subject == subject.to_string())?;
            return Some(recorded.remove(index));
        }
        // The search converts logs of format 1, which deferred no call, and of Temporal, where no plan is streamed.
        if self.decision_search.is_some() && kind == MarkerKind::EffectCallDeferred {
            return None;
        }
        let is_frequent = matches!(
            kind,
            MarkerKind::LimitReached
                | MarkerKind::ModelCallQueued
                | MarkerKind::PlanRestarted
                | MarkerKind::StatementsReleased
                | MarkerKind::UnflaggedFailure
                | MarkerKind::SuspectWrite
                | MarkerKind::SuspectValue
        );
        if let Some(decision_search) =
            self.decision_search.as_mut().filter(|_| detail.is_some() || !is_frequent)
        {
            let key = (kind, subject.to_string());
            if decision_search.inverted.contains(&key) {
                detail = detail.xor(Some("the reason was not stored".to_owned()));
            }
            if !decision_search.candidates.contains(&key) {
                decision_search.candidates.push(key);
            }
        }
        let marker = Marker { kind, detail: detail?, subject: subject.to_string(), limit };
        self.produced.push(marker.clone());
        Some(marker)
    }
}
