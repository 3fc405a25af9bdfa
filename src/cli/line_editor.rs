//! Reads the chat's input with line editing, bracketed paste and a history file.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{Behavior, Config, Editor};
use tokio::sync::oneshot;

use super::{errors, output};

const MAX_HISTORY_ENTRIES: usize = 1000;
const PROMPT: &str = "planrail> ";
const CONTINUATION_PROMPT: &str = "      ... ";

pub struct LineEditor {
    /// `None` while a thread reads a line with it.
    editor: Option<Editor<(), FileHistory>>,
    history_path: PathBuf,
}

impl LineEditor {
    /// `history_path` is created for its owner only.
    pub fn new(history_path: PathBuf) -> Result<Self> {
        // The editor writes to stdout, which may be a pipe for the answers.
        let behavior = if io::stdout().is_terminal() { Behavior::Stdio } else { Behavior::PreferTerm };
        let config = Config::builder().max_history_size(MAX_HISTORY_ENTRIES)?;
        let mut editor = Editor::with_config(config.history_ignore_space(true).behavior(behavior).build())?;
        let loaded = planrail::private_file::create_if_missing(&history_path, b"")
            .map_err(ReadlineError::Io)
            .and_then(|()| editor.load_history(&history_path));
        if let Err(error) = loaded {
            errors::print_note(&format!("cannot read the history `{}`: {error}", history_path.display()));
        }
        Ok(Self { editor: Some(editor), history_path })
    }

    /// Reads one entry, which continues on the next line after a trailing backslash. Ctrl-C gives an empty entry, and
    /// the end of input gives `None`.
    pub async fn read_entry(&mut self) -> Result<Option<String>> {
        let mut editor = self.editor.take().context("the line editor is in use")?;
        #[cfg(unix)]
        let mut terminal_guard = TerminalGuard(rustix::termios::tcgetattr(io::stdin()).ok());
        output::eprint_line("");
        // Not `spawn_blocking`: the runtime would join that thread at exit, which blocks until the next line.
        let (sender, receiver) = oneshot::channel();
        std::thread::spawn(move || {
            let entry = read_lines(&mut editor);
            let _ = sender.send((editor, entry));
        });
        let (editor, entry) = receiver.await?;
        #[cfg(unix)]
        terminal_guard.disarm();
        let editor = self.editor.insert(editor);
        match entry {
            Ok(entry) => {
                if editor.add_history_entry(&entry)?
                    && let Err(error) = editor.append_history(&self.history_path)
                {
                    tracing::warn!(%error, "the chat history was not saved");
                }
                Ok(Some(entry.trim().to_owned()))
            }
            Err(ReadlineError::Interrupted) => Ok(Some(String::new())),
            Err(ReadlineError::Eof) => Ok(None),
            Err(error) => Err(error).context("cannot read from the terminal"),
        }
    }
}

fn read_lines(editor: &mut Editor<(), FileHistory>) -> rustyline::Result<String> {
    let mut entry = editor.readline(PROMPT)?;
    while entry.ends_with('\\') {
        entry.pop();
        entry = format!("{entry}\n{}", editor.readline(CONTINUATION_PROMPT)?);
    }
    Ok(entry)
}

/// Restores the terminal's modes if a signal ends the process while the editor's thread has them changed.
#[cfg(unix)]
struct TerminalGuard(Option<rustix::termios::Termios>);

#[cfg(unix)]
impl TerminalGuard {
    fn disarm(&mut self) {
        self.0 = None;
    }
}

#[cfg(unix)]
impl Drop for TerminalGuard {
    fn drop(&mut self) {
        const DISABLE_BRACKETED_PASTE: &[u8] = b"\x1b[?2004l";
        if let Some(modes) = &self.0 {
            let _ = rustix::termios::tcsetattr(io::stdin(), rustix::termios::OptionalActions::Now, modes);
            let _ = io::Write::write_all(&mut io::stderr(), DISABLE_BRACKETED_PASTE);
        }
    }
}
