//! Generates `docs/cli.md` from the clap definitions, and tests that it is current.

use clap::{Arg, Command, CommandFactory};

use super::Cli;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/cli.md");
const MARKER: &str =
    "<!-- Generated from here on by `UPDATE_DOCS=1 cargo test --bin planrail reference`. -->\n";

#[test]
fn cli_reference_is_current() {
    let page = std::fs::read_to_string(PATH).unwrap();
    let (preamble, generated) = page.split_once(MARKER).unwrap();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PATH, format!("{preamble}{MARKER}{}", generate_reference())).unwrap();
    } else {
        assert!(generated == generate_reference(), "docs/cli.md is stale: {MARKER}");
    }
}

fn generate_reference() -> String {
    let mut root = Cli::command().disable_help_subcommand(true);
    root.build();
    let mut page = format!(
        "\n## Global options\n\nThese are accepted before or after the command.\n{}",
        format_argument_table(&root, true)
    );
    append_subcommands(&mut page, &mut root, "planrail");
    page
}

fn append_subcommands(page: &mut String, parent: &mut Command, parent_name: &str) {
    let is_listed = |command: &&mut Command| !command.is_hide_set() && command.get_name() != "help";
    for command in parent.get_subcommands_mut().filter(is_listed) {
        let name = format!("{parent_name} {}", command.get_name());
        let usage = command.render_usage().to_string().replace("Usage: ", "");
        let about = command.get_long_about().or(command.get_about()).unwrap().to_string();
        let paragraphs = about.split("\n\n").map(|text| format!("{}.\n", text.trim_end_matches('.')));
        let about = paragraphs.collect::<Vec<_>>().join("\n");
        *page += &format!("\n## {name}\n\n{about}\n    {usage}\n{}", format_argument_table(command, false));
        append_subcommands(page, command, &name);
    }
}

fn format_argument_table(command: &Command, global: bool) -> String {
    let is_listed =
        |arg: &&Arg| arg.is_global_set() == global && !arg.is_hide_set() && arg.get_id() != "help";
    let rows: String = command.get_arguments().filter(is_listed).map(format_row).collect();
    if rows.is_empty() { rows } else { format!("\n| Argument | Meaning |\n|---|---|\n{rows}") }
}

fn format_row(arg: &Arg) -> String {
    let mut help = arg.get_help().unwrap().to_string();
    if arg.get_action().takes_values() {
        let values: Vec<_> =
            arg.get_possible_values().iter().map(|value| format!("`{}`", value.get_name())).collect();
        if !values.is_empty() {
            help += &format!(" [one of: {}]", values.join(", "));
        }
        if let [default] = arg.get_default_values() {
            help += &format!(" [default: `{}`]", default.display());
        }
    }
    format!("| `{arg}` | {} |\n", help.replace('|', "\\|"))
}
