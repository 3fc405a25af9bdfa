//! The state that all commands share: the global options, and the engines built from them.

use std::cell::{OnceCell, RefCell};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use planrail::config::{DEFAULT_PATH, find_config_file};
use planrail::model::ModelConfig;
use planrail::{Config, Engine, RunId, RunService};
use tokio_util::sync::CancellationToken;

use super::errors::{UsageError, print_note};
use super::{input, text};

pub const NO_TEMPORAL: &str = "this build lacks the `temporal` feature; in a clone, reinstall with \
    `cargo install --locked --path . --features temporal`, or with `pip install ./crates/planrail-py`, \
    which has every feature";

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct GlobalOptions {
    /// The config [default: planrail.json in this directory or its nearest ancestor]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Use this model instead of the config's
    #[arg(long, global = true, value_name = "PROVIDER:NAME", value_parser = parse_model)]
    model: Option<ModelConfig>,
    /// Run on the workers of this Temporal server, with their config
    #[arg(long, global = true, value_name = "ADDRESS", value_parser = parse_temporal_address)]
    temporal: Option<String>,
    /// Print one JSON value on stdout, also for an error
    #[arg(long, global = true)]
    pub json: bool,
}

pub struct Context {
    options: GlobalOptions,
    engines: RefCell<Vec<Engine>>,
    /// Set before a change of directory, since `PLANRAIL_HOME` may be relative.
    home: OnceCell<PathBuf>,
    /// The result of the search for a config file, which is made once.
    nearest_config: OnceCell<Option<PathBuf>>,
    /// Cancelled by the first signal. It interrupts the runs of every engine that has a config.
    pub interrupt: CancellationToken,
    /// The run that this process is driving, for the report after a signal.
    pub active_run: RefCell<Option<RunId>>,
    /// Cancelled when the command's background task has finished, and no longer uses the servers.
    pub background_finished: RefCell<Option<CancellationToken>>,
}

impl Context {
    pub fn new(options: GlobalOptions) -> Self {
        Self {
            options,
            engines: RefCell::default(),
            home: OnceCell::new(),
            nearest_config: OnceCell::new(),
            interrupt: CancellationToken::new(),
            active_run: RefCell::default(),
            background_finished: RefCell::default(),
        }
    }

    pub fn is_json(&self) -> bool {
        self.options.json
    }

    pub fn load_config(&self) -> Result<Config> {
        self.load_config_or(None)
    }

    /// Loads the file in `--config`, or else `default_path`, or else the nearest config file.
    pub fn load_config_or(&self, default_path: Option<&Path>) -> Result<Config> {
        match self.config_flag().or(default_path) {
            Some(path) => Ok(Config::load(path)?),
            None => self.load_nearest_config(),
        }
    }

    /// Enters the directory of the nearest config file, since its servers may use relative paths, and loads it.
    fn load_nearest_config(&self) -> Result<Config> {
        let directory = std::env::current_dir().context("cannot read the working directory")?;
        let path = self.nearest_config.get_or_init(|| {
            let print_error = |error: &_| print_note(&format!("{error}; pass `--config` if you trust it"));
            find_config_file(&directory).inspect_err(print_error).ok().flatten()
        });
        let Some(path) = path else { return Ok(Config::default()) };
        if let Some(parent) = path.parent().filter(|parent| *parent != directory) {
            print_note(&format!("using the config `{}`", path.display()));
            self.enter_directory(parent)?;
        }
        Ok(Config::load(DEFAULT_PATH)?)
    }

    fn enter_directory(&self, directory: &Path) -> Result<()> {
        let home = self.get_home()?;
        self.home.get_or_init(|| home);
        std::env::set_current_dir(directory)
            .with_context(|| format!("cannot enter the working directory `{}`", directory.display()))
    }

    pub fn config_flag(&self) -> Option<&Path> {
        self.options.config.as_deref()
    }

    pub fn model_flag(&self) -> Option<&ModelConfig> {
        self.options.model.as_ref()
    }

    pub fn is_remote(&self) -> bool {
        self.options.temporal.is_some()
    }

    #[cfg(feature = "temporal")]
    pub fn get_temporal_settings(&self) -> Option<planrail_temporal::Settings> {
        self.options.temporal.as_ref().map(planrail_temporal::Settings::from_env)
    }

    /// Opens the service that starts runs: Temporal, or an engine for the config and `--model`.
    pub async fn open_service(&self) -> Result<Arc<dyn RunService>> {
        if !self.is_remote() {
            return Ok(Arc::new(self.open_engine()?));
        }
        if self.model_flag().is_some() {
            bail!(UsageError("on Temporal the workers choose the model: give them `--model`".into()));
        }
        if self.options.config.is_some() {
            print_note("on Temporal the workers' config applies, and not this one");
        }
        self.open_stored_runs().await
    }

    /// Opens a service for reading stored runs, which requires no valid config or API key.
    pub async fn open_stored_runs(&self) -> Result<Arc<dyn RunService>> {
        #[cfg(feature = "temporal")]
        if let Some(settings) = self.get_temporal_settings() {
            return Ok(Arc::new(
                planrail_temporal::TemporalClient::connect(settings, &self.get_home()?).await?,
            ));
        }
        Ok(Arc::new(self.open_journal()?))
    }

    /// Builds an engine for the config and `--model`. It is shut down when the command exits.
    pub fn open_engine(&self) -> Result<Engine> {
        self.reject_temporal()?;
        self.build_session_keeping_engine(self.load_config()?)
    }

    /// As [`open_service`](Self::open_service), in the working directory and with the config file that `run` was started with.
    ///
    /// If either no longer exists, or `--config` names another file, a call to a server whose definition then differs
    /// requires approval.
    pub async fn open_service_for_run(&self, run: &str) -> Result<Arc<dyn RunService>> {
        if self.is_remote() {
            return self.open_service().await;
        }
        let origin = self.open_journal()?.read_origin(run).await?;
        let flag_path = self.options.config.as_deref().map(std::path::absolute).transpose()?;
        // The recorded path is not canonicalized, since `${workspaceFolder}` expands to it.
        let recorded_path =
            origin.config_path.filter(|recorded| match (recorded.canonicalize(), &flag_path) {
                (Ok(recorded), Some(flag_path)) => {
                    flag_path.canonicalize().is_ok_and(|flag_path| flag_path == recorded)
                }
                (recorded, _) => recorded.is_ok(),
            });
        if let Some(directory) = origin.working_directory.filter(|directory| directory.is_dir()) {
            self.enter_directory(&directory)?;
        }
        let config = match recorded_path.or(flag_path) {
            Some(path) => Config::load(path)?,
            None => self.load_nearest_config()?,
        };
        Ok(Arc::new(self.build_session_keeping_engine(config)?))
    }

    fn build_session_keeping_engine(&self, config: Config) -> Result<Engine> {
        let builder = match std::env::current_exe() {
            Ok(program) => Engine::builder().keep_sessions_with(program),
            Err(_) => Engine::builder(),
        };
        let builder = if input::is_interactive() { builder } else { builder.release_sleeping_runs() };
        self.build_engine(builder, config)
    }

    pub fn get_home(&self) -> Result<PathBuf> {
        Ok(planrail::engine::resolve_home(self.home.get().cloned())?)
    }

    pub fn open_engine_for(&self, config: Config) -> Result<Engine> {
        self.open_engine_from(Engine::builder(), config)
    }

    pub fn open_engine_from(&self, builder: planrail::Builder, config: Config) -> Result<Engine> {
        self.reject_temporal()?;
        self.build_engine(builder, config)
    }

    pub fn reject_temporal(&self) -> Result<(), UsageError> {
        if self.is_remote() {
            Err(UsageError("this command does not take `--temporal`".into()))
        } else {
            Ok(())
        }
    }

    #[cfg(feature = "temporal")]
    pub fn open_worker_engine(&self, config: Config) -> Result<Engine> {
        self.build_engine(Engine::builder(), config)
    }

    fn build_engine(&self, builder: planrail::Builder, config: Config) -> Result<Engine> {
        let model = self.model_flag().map(|named| config.resolve_model(named));
        let mut builder = builder.config(config).reload_config().interrupt_on(self.interrupt.clone());
        if let Some(model) = model {
            builder = builder.model(model);
        }
        Ok(self.register_engine(builder.home(self.get_home()?).build()?))
    }

    /// Builds an engine for reading stored runs, which requires no valid config or API key.
    pub fn open_journal(&self) -> Result<Engine> {
        self.reject_temporal()?;
        Ok(self.register_engine(Engine::builder().home(self.get_home()?).build()?))
    }

    pub async fn shutdown(&self) {
        if let Some(finished) = self.background_finished.take() {
            finished.cancelled().await;
        }
        for engine in self.engines.take() {
            engine.shutdown().await;
        }
    }

    /// Formats a shell command with `arguments` and this command's `--config`, `--model` and `--temporal`.
    pub fn format_command<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> String {
        let config =
            self.options.config.iter().flat_map(|path| ["--config".to_owned(), path.display().to_string()]);
        let model = self.options.model.iter().flat_map(|model| ["--model".to_owned(), model.to_string()]);
        let temporal =
            self.options.temporal.iter().flat_map(|address| ["--temporal".to_owned(), address.clone()]);
        let arguments = arguments.into_iter().map(str::to_owned).chain(config).chain(model).chain(temporal);
        // Quoting fails only for a NUL, which `escape_line` escapes.
        let quoted = arguments
            .map(|argument| shlex::try_quote(&text::escape_line(&argument)).unwrap_or_default().into_owned());
        format!("planrail {}", quoted.collect::<Vec<_>>().join(" "))
    }

    /// Registers `engine` to be shut down when the command exits.
    pub fn register_engine(&self, engine: Engine) -> Engine {
        self.engines.borrow_mut().retain(|engine| !engine.is_shut_down());
        self.engines.borrow_mut().push(engine.clone());
        engine
    }
}

fn parse_temporal_address(text: &str) -> Result<String, &'static str> {
    if cfg!(feature = "temporal") { Ok(text.to_owned()) } else { Err(NO_TEMPORAL) }
}

/// Makes a `local` model's path absolute if loading the config may change the working directory.
pub fn parse_model(text: &str) -> Result<ModelConfig> {
    let mut model: ModelConfig = text.parse()?;
    if model.provider == "local"
        && Path::new(&model.name).exists()
        && !Path::new(planrail::config::DEFAULT_PATH).exists()
    {
        model.name = std::path::absolute(&model.name)?.display().to_string();
    }
    Ok(model)
}
