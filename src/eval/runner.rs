//! Runs one task for one candidate, with new server processes, so that trials share no state.

use std::sync::{Arc, Mutex};

use planrail::plan::Catalog;
use planrail::{Decision, Question, QuestionKind, Report, Status, Strategy, Usage, settings};

use super::lock;
use super::recording::RecordReplayModel;
use super::{Candidate, EvalStrategy, Recording, Task, Trial, TrialResult, mock};
use planrail::{Config, Engine, Job, Update};

pub struct TrialRunner {
    config: Config,
    approved_tools: Vec<String>,
    recording: Mutex<Recording>,
}

impl TrialRunner {
    /// Calls to `approved_tools`, which are patterns as in the config's `tools`, are approved automatically. The
    /// config's `allow` settings are meant for real goals, and are removed.
    pub fn new(mut config: Config, approved_tools: Vec<String>) -> Self {
        config.tools.values_mut().for_each(|tool| tool.allow = None);
        let config = Config { on_waiting: Vec::new(), path: None, ..config };
        Self { config, approved_tools, recording: Mutex::default() }
    }

    /// Builds the engine for one trial. It starts nothing, and the caller shuts it down.
    fn build_engine(
        &self,
        task: &Task,
        candidate: &Candidate,
        model: Arc<RecordReplayModel>,
    ) -> Result<Engine, String> {
        let mut config = self.config.clone();
        if let Some(servers) = &task.servers {
            if let Some(name) = servers.iter().find(|name| !config.servers.contains_key(*name)) {
                return Err(format!("the config has no server `{name}`"));
            }
            let unused_servers = config.servers.extract_if(.., |name, _| !servers.contains(name));
            config.disabled_servers.extend(unused_servers.map(|(name, _)| name));
        }
        let builder =
            Engine::builder().config(config).custom_model(model).model_capabilities(candidate.capabilities);
        let builder = task.mocks.iter().fold(builder, |builder, mock| builder.function(mock.to_function()));
        builder.ignore_learned_shapes().build().map_err(|error| error.to_string())
    }

    /// `on_engine_built` receives the engine before it starts anything, so that the caller can shut it down on a
    /// signal.
    pub async fn run_trial(
        &self,
        task: &Task,
        candidate: &Candidate,
        on_engine_built: impl FnOnce(&Engine),
    ) -> Trial {
        let mut trial = Trial {
            task: task.id.clone(),
            candidate: candidate.name(),
            result: TrialResult::Error,
            reason: None,
            run: None,
            answer: None,
            approved: Vec::new(),
            usage: Usage::default(),
            seconds: 0.0,
        };
        let model = Arc::new(RecordReplayModel::new(candidate, &task.id));
        let graded = async {
            let engine = self.build_engine(task, candidate, model.clone())?;
            on_engine_built(&engine);
            let graded = self.run_and_grade(&engine, task, candidate.strategy, &mut trial).await;
            engine.shutdown().await;
            graded
        };
        if let Some(reason) = graded.await.err().or(model.get_error()) {
            (trial.result, trial.reason) = (TrialResult::Error, Some(reason));
        }
        lock(&self.recording).add_trial(candidate, &task.id, &model);
        trial
    }

    /// Writes the model replies received so far to `path`.
    pub fn save_recording(&self, path: &std::path::Path) -> Result<(), super::EvalError> {
        lock(&self.recording).save(path)
    }

    async fn run_and_grade(
        &self,
        engine: &Engine,
        task: &Task,
        strategy: EvalStrategy,
        trial: &mut Trial,
    ) -> Result<(), String> {
        let inventory = engine.inventory().await.map_err(|error| error.to_string())?;
        if let Some((name, reason)) =
            inventory.servers.iter().find_map(|it| Some((&it.name, it.error.as_ref()?)))
        {
            return Err(format!("the server `{name}` did not start: {reason}"));
        }
        let grader = task.expect.create_grader(&inventory.catalog)?;
        let strategy = if strategy == EvalStrategy::React { Strategy::React } else { Strategy::Plan };
        let job = Job {
            rules: task.rules.clone(),
            now: task.now.clone(),
            ..Job::goal(&task.goal).strategy(strategy)
        };
        let should_approve = |question: &Question| self.should_approve(question, task, &inventory.catalog);
        let report = drive_job(engine, job, should_approve, &mut trial.approved)
            .await
            .map_err(|error| error.to_string())?;

        trial.reason = grader.check_report(&report).err();
        let outcome = report.outcome;
        trial.result = match (&trial.reason, outcome.status) {
            (None, _) => TrialResult::Correct,
            (Some(_), Status::Done) => TrialResult::Incorrect,
            (Some(_), _) => TrialResult::Failed,
        };
        (trial.run, trial.answer) = (Some(outcome.run), outcome.answer);
        (trial.usage, trial.seconds) = (outcome.usage, outcome.seconds);
        Ok(())
    }

    fn should_approve(&self, question: &Question, task: &Task, catalog: &Catalog) -> bool {
        let Some(tool) = question.tool.as_deref().and_then(|name| catalog.find(name)) else { return false };
        let is_mock =
            tool.spec.server == mock::SERVER && task.mocks.iter().any(|mock| mock.name == tool.spec.name);
        question.kind == QuestionKind::Approval
            && (is_mock || self.approved_tools.iter().any(|key| settings::matches_tool(key, &tool.spec)))
    }
}

/// Runs `job` until it stops. A run that is then waiting is cancelled, so that it cannot be approved accidentally.
async fn drive_job(
    engine: &Engine,
    job: Job,
    should_approve: impl Fn(&Question) -> bool,
    approved: &mut Vec<String>,
) -> Result<Report, planrail::Error> {
    let mut run = engine.start(job).await?;
    while let Some(update) = run.next().await {
        let Update::Waiting(mut questions) = update else { continue };
        questions.retain(&should_approve);
        if !questions.is_empty() {
            approved.extend(
                questions.iter().map(|it| format!("{} {}", it.tool.as_deref().unwrap_or_default(), it.args)),
            );
            run.decide(questions.into_iter().map(|question| (question.id, Decision::Approve)).collect())
                .await?;
        }
    }
    let outcome = run.outcome().await?;
    let report = engine.report(&outcome.run.0).await?;
    if outcome.status == Status::Waiting {
        engine.cancel(&outcome.run.0).await?;
    }
    Ok(report)
}
