//! Saved plans: making one from a run, and reading those that the config names.

use std::path::Path;

use planrail_core::{Rejected, Saved};
use planrail_lang::{SavedPlan, render};

use super::{Engine, Error, history};

impl Engine {
    /// Converts a run that is done to the text of a plan file. It requires no model and no servers.
    pub async fn save(&self, run: &str) -> Result<Saved, Error> {
        let (state, _) = history::load_run(self, &self.find_run(run).await?).await?;
        let rules = state.hosted.overrides.rules.iter();
        let notes =
            rules.map(|rule| format!("The run had the rule `{rule}`, which a plan file does not carry."));
        let create_error = |error: Rejected| {
            Error::Refused(Rejected {
                message: format!("run `{}` cannot be saved: {error}", state.id),
                ..error
            })
        };
        state.hosted.run().export_plan(notes.collect()).map_err(create_error)
    }

    /// The plans that the config names, as their files are now. [`SavedPlan::spec`] describes each as a tool, and any
    /// plan can call one as `plans.NAME(...)`.
    pub fn saved_plans(&self) -> Result<Vec<SavedPlan>, Error> {
        let mut plans = Vec::<SavedPlan>::new();
        for path in &self.0.plans {
            let create_error = |reason| Error::Setup(format!("the saved plan `{}` {reason}", path.display()));
            let plan = read_plan_file(path).map_err(create_error)?;
            if plans.iter().any(|other| other.name == plan.name) {
                return Err(create_error(format!("has the same name as another, `{}`", plan.name)));
            }
            plans.push(plan);
        }
        Ok(plans)
    }
}

fn read_plan_file(path: &Path) -> Result<SavedPlan, String> {
    let source = std::fs::read_to_string(path).map_err(|error| format!("cannot be read: {error}"))?;
    let plan = SavedPlan::new(&path.file_stem().unwrap_or_default().to_string_lossy(), source);
    let origin = path.display().to_string();
    plan.spec()
        .map_err(|errors| format!("has mistakes:\n{}", render(&errors, &plan.source, &origin, false)))?;
    Ok(plan)
}
