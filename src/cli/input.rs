//! Reads user input: a line at a prompt, a plan file, or text from an editor.

use std::io::{self, IsTerminal, Read};
use std::path::Path;
use std::{env, fs};

use anyhow::{Context as _, Result, bail};
use console::measure_text_width;
use planrail::plan::MAX_SOURCE;
use tokio::sync::oneshot;

use super::errors::UsageError;
use super::output;

/// A menu entry: its key and its label.
pub type Choice = (char, &'static str);

pub const YES: Choice = ('y', "yes");
pub const NO: Choice = ('n', "no");

/// Whether prompts can be shown. Always false outside Unix, where typed-ahead input cannot be discarded.
pub fn is_interactive() -> bool {
    cfg!(unix) && io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Prints `choices`, and prompts until one is selected. Returns `None` at the end of input.
pub async fn read_choice(prompt: &str, choices: &[Choice]) -> Result<Option<Choice>> {
    let mut menu = String::from("\n");
    for (key, label) in choices {
        let item = format!("  {} {label} ", output::cyan(format!("[{key}]")));
        if measure_text_width(menu.rsplit('\n').next().unwrap_or_default()) + measure_text_width(&item)
            > output::get_width()
        {
            menu.push('\n');
        }
        menu += &item;
    }
    loop {
        output::eprint_line(menu.trim_end().replace(" \n", "\n"));
        let Some(response) = read_response(prompt).await? else { return Ok(None) };
        let response = response.to_lowercase();
        let matches_response = |(key, label): &&Choice| {
            response == key.to_string()
                || label
                    .split([' ', ','])
                    .next()
                    .is_some_and(|word| word == response && word.starts_with(*key))
        };
        if let Some(choice) = choices.iter().find(matches_response) {
            return Ok(Some(*choice));
        }
    }
}

/// Discards typed-ahead input, and prompts for a line that is not empty. Returns `None` at the end of input.
pub async fn read_response(prompt: &str) -> Result<Option<String>> {
    loop {
        discard_typed_input()?;
        match read_line(prompt).await? {
            Some(line) if line.is_empty() => {}
            line => return Ok(line),
        }
    }
}

pub fn discard_typed_input() -> Result<()> {
    #[cfg(unix)]
    rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush)
        .context("cannot discard typed-ahead input")?;
    Ok(())
}

/// Prompts for one line, which may have been typed ahead. Returns `None` at the end of input.
pub async fn read_line(prompt: &str) -> Result<Option<String>> {
    output::eprint_styled(&format!("{} ", output::bold(prompt)));
    // Not `spawn_blocking`: the runtime would join that thread at exit, which blocks until the next line.
    let (sender, receiver) = oneshot::channel();
    std::thread::spawn(move || sender.send(io::stdin().lines().next().transpose()));
    let line = receiver.await?.context("cannot read from the terminal")?;
    if line.is_none() {
        output::eprint_styled("\n");
    }
    Ok(line.map(|line| line.trim().to_owned()))
}

/// Opens `text` in `$VISUAL` or `$EDITOR`, and returns the saved content.
pub async fn edit_text(text: &str, suffix: &str) -> Result<String> {
    let editor =
        ["VISUAL", "EDITOR"].iter().find_map(|name| env::var(name).ok().filter(|value| !value.is_empty()));
    let editor = editor.as_deref().unwrap_or("vi");
    let file = tempfile::Builder::new().prefix("planrail-").suffix(suffix).tempfile()?;
    fs::write(&file, text)?;
    // As in git, the variable is a shell command. Its output goes to stderr, since stdout may be a pipe.
    let status = tokio::process::Command::new("sh")
        .args(["-c", &format!("{editor} \"$1\""), editor])
        .arg(file.path())
        .stdout(io::stderr())
        .kill_on_drop(true)
        .status()
        .await
        .with_context(|| format!("cannot start the editor `{editor}`"))?;
    if !status.success() {
        bail!("the editor `{editor}` ended with {status}");
    }
    Ok(fs::read_to_string(&file)?)
}

/// Reads `path`, or stdin for `-`, up to the maximum size of a plan.
pub async fn read_plan_file(path: &Path) -> Result<String> {
    let file = path.to_owned();
    // Uses a blocking thread, so that a signal can interrupt a read that blocks.
    let read_task = tokio::task::spawn_blocking(move || {
        let source: Box<dyn Read> =
            if file == Path::new("-") { Box::new(io::stdin()) } else { Box::new(fs::File::open(file)?) };
        let mut source = source.take(MAX_SOURCE as u64 + 1);
        let text = io::read_to_string(&mut source);
        if source.limit() == 0 {
            Err(io::Error::other(format!("it is larger than {} MiB", MAX_SOURCE >> 20)))
        } else {
            text
        }
    });
    Ok(read_task.await?.map_err(|error| UsageError(format!("cannot read `{}`: {error}", path.display())))?)
}
