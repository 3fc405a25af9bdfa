//! `planrail` with no command: a prompt for goals, each a follow-up of the previous one.

use std::path::PathBuf;

use anyhow::Result;
use clap::CommandFactory;
use planrail::model::Role;
use planrail::{Attachment, Engine, Job};

use super::errors::UsageError;
use super::line_editor::LineEditor;
use super::{Cli, Context, Exit, attachments, classify, drive, errors, input, output, text};

const HISTORY_FILE: &str = "chat-history";
const HELP: &str = "\
Type a goal. Each one can build on the previous ones.

  /attach FILE...  Give the next goal these files, such as images or PDFs
  /new             Start a new conversation
  /help            Show this text
  /exit            Leave; so does Ctrl-D

A paste keeps its line breaks, and a trailing \\ continues a goal on the next line.
Up and Ctrl-R recall earlier goals. A goal that starts with a space is not added to that history.
Ctrl-C clears the line.";

struct Chat<'a> {
    cx: &'a Context,
    engine: Engine,
    /// Where the user started the chat. Loading the config may change the working directory.
    directory: PathBuf,
    /// A run of the current conversation.
    conversation: Option<String>,
    /// The files for the next goal.
    attachments: Vec<Attachment>,
}

pub async fn run(cx: &Context) -> Result<Exit> {
    if cx.is_json() {
        return Err(UsageError("`--json` needs a command; `planrail --help` lists them".into()).into());
    }
    if !input::is_interactive() {
        output::eprint_styled(&Cli::command().render_help().ansi().to_string());
        return Ok(Exit::Usage);
    }
    let directory = std::env::current_dir()?;
    let engine = cx.open_engine()?;
    engine.model(Role::Planner)?;
    classify::offer_classification(cx, &engine).await?;
    let mut editor = LineEditor::new(cx.get_home()?.join(HISTORY_FILE))?;
    let mut chat = Chat { cx, engine, directory, conversation: None, attachments: Vec::new() };
    output::eprint_line(output::dim(
        "Type a goal. The next one can build on it; `/help` lists the commands and Ctrl-D leaves.",
    ));
    while let Some(entry) = editor.read_entry().await?
        && !matches!(entry.as_str(), "/exit" | "/quit" | "exit" | "quit")
    {
        if let Err(error) = chat.handle_entry(&entry).await {
            errors::report_error(&error, false);
        }
    }
    Ok(Exit::Done)
}

impl Chat<'_> {
    async fn handle_entry(&mut self, entry: &str) -> Result<()> {
        let (command, arguments) = entry.split_once(char::is_whitespace).unwrap_or((entry, ""));
        // A goal may start with a path, such as `/tmp is full`, so only a single unknown word is an error.
        let is_word = command.strip_prefix('/').is_some_and(|name| name.chars().all(char::is_alphabetic));
        match (command, arguments) {
            ("", _) => {}
            ("/help", "") => output::eprint_line(HELP),
            ("/new", "") => (self.conversation, self.attachments) = (None, Vec::new()),
            ("/attach", _) => self.attach_files(arguments).await?,
            (_, "") if is_word => {
                return Err(UsageError(format!("there is no command `{command}`; `/help` lists them")).into());
            }
            _ => self.run_goal(entry).await?,
        }
        Ok(())
    }

    async fn attach_files(&mut self, arguments: &str) -> Result<()> {
        let names = shlex::split(arguments).filter(|names| !names.is_empty());
        let names = names
            .ok_or_else(|| UsageError("write `/attach FILE...`, and quote a name with spaces".into()))?;
        let resolve_path = |name: &String| match (name.strip_prefix("~/"), std::env::home_dir()) {
            (Some(relative), Some(home)) => home.join(relative),
            _ => self.directory.join(name),
        };
        let paths = names.iter().map(resolve_path).collect();
        attachments::add_files(&mut self.attachments, paths).await?;
        let count = text::format_count(self.attachments.len(), "attachment");
        output::eprint_line(output::dim(format!("The next goal has {count}.")));
        Ok(())
    }

    async fn run_goal(&mut self, goal: &str) -> Result<()> {
        let mut job = self.conversation.iter().fold(Job::goal(goal), Job::in_conversation);
        job.request.attachments.clone_from(&self.attachments);
        let run = self.engine.start(job).await?;
        self.attachments.clear();
        self.conversation = Some(run.id().0.clone());
        drive::drive_run(self.cx, run).await.map(drop)
    }
}
