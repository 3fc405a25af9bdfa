//! The fuel that bounds the evaluation of a plan.

use std::sync::Arc;

use crate::ops::CompiledPattern;
use crate::{ErrorClass, RuntimeError};

/// The remaining evaluation steps of a plan. Work is counted, not timed, so a replay stops at the same operation.
#[derive(Clone, Debug)]
pub struct Fuel(u64, Vec<Arc<CompiledPattern>>);

impl Fuel {
    /// One step is about one operation, one item visited or 64 bytes of text.
    pub const STEPS: u64 = 10_000_000;

    /// Fuel for `steps` steps.
    pub(crate) fn new(steps: u64) -> Self {
        Self(steps, Vec::new())
    }

    pub(crate) fn is_exhausted(&self) -> bool {
        self.0 == 0
    }

    /// Adds steps, unless the fuel is exhausted. Each tool result adds the steps needed to process it.
    pub(crate) fn add_steps(&mut self, steps: u64) {
        if !self.is_exhausted() {
            self.0 += steps;
        }
    }

    pub(crate) fn exhaust(&mut self) {
        self.0 = 0;
    }

    pub fn consume(&mut self, steps: u64) -> Result<(), RuntimeError> {
        let remaining = self.0.checked_sub(steps).filter(|remaining| *remaining > 0);
        self.0 = remaining.unwrap_or(0);
        remaining.map(drop).ok_or_else(|| {
            RuntimeError::new(
                ErrorClass::Limit,
                format!("the plan takes more than {} evaluation steps", Self::STEPS),
            )
        })
    }

    /// The compiled regular expressions that have been charged for, least recently used first.
    pub(crate) fn patterns(&mut self) -> &mut Vec<Arc<CompiledPattern>> {
        &mut self.1
    }
}

impl Default for Fuel {
    fn default() -> Self {
        Self::new(Self::STEPS)
    }
}
