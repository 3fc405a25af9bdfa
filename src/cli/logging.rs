//! Writes `tracing` events to stderr, one line each.

use std::io::{self, Write};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::{self, EnvFilter};
use tracing_subscriber::prelude::*;

use super::{errors, output, text};

const FILTER_VARIABLE: &str = "RUST_LOG";

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct LogOptions {
    /// Log runs and failures on stderr; `-vv` also logs each call. `RUST_LOG` takes precedence
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    verbose: u8,
    /// The format of the log
    #[arg(long, global = true, env = "PLANRAIL_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// Escapes each write as one line, so that text from a tool or a model cannot forge an entry or control a terminal.
/// The subscriber writes each event in one call, and the escapes are valid in JSON.
struct LineWriter;

/// Installs the process's subscriber. With `is_daemon`, warnings are logged by default, since no user sees an outcome.
pub fn install_subscriber(options: &LogOptions, is_daemon: bool) {
    let default_directives = match options.verbose {
        0 if is_daemon => "warn",
        0 => "off",
        1 => "warn,planrail=info",
        _ => "warn,planrail=debug",
    };
    let directives = std::env::var(FILTER_VARIABLE).ok().filter(|directives| !directives.trim().is_empty());
    let configured_filter = directives.and_then(|directives| {
        let report = |error: &_| errors::print_note(&format!("`{FILTER_VARIABLE}` is ignored: {error}"));
        EnvFilter::try_new(directives).inspect_err(report).ok()
    });
    // Below `warn`, libraries log whole requests, with their tokens and payloads.
    let hides_payloads = filter::filter_fn(|metadata| {
        *metadata.level() <= LevelFilter::WARN || metadata.target().starts_with("planrail")
    });
    let format = tracing_subscriber::fmt::layer().with_ansi(false).with_writer(|| LineWriter);
    let format = match options.log_format {
        LogFormat::Text => format.boxed(),
        LogFormat::Json => format.json().flatten_event(true).with_span_list(false).boxed(),
    };
    let filter = configured_filter.unwrap_or_else(|| EnvFilter::new(default_directives));
    let subscriber = tracing_subscriber::registry().with(format).with(hides_payloads).with(filter);
    // This fails only if a subscriber is installed already.
    let _ = subscriber.try_init();
}

impl Write for LineWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        output::eprint_line(text::escape_line(String::from_utf8_lossy(bytes).trim_end()));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
