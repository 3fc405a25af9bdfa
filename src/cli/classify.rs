//! Displays the tool classification that the model proposes, and saves it once the user confirms.

use std::fs;
use std::sync::Arc;

use anyhow::Result;
use planrail::classify::{Classification, ResultProposal, ServerProposal, ToolProposal, Unclassified};
use planrail::model::Role;
use planrail::settings::{Access, Trust};
use planrail::{Engine, RunService, sha256};

use super::input::{self, Choice, NO, YES};
use super::output::{self, bold, dim, green, yellow};
use super::{Context, errors, text};

const CHANGE: Choice = ('c', "change some");

pub async fn request_classification(engine: &Engine, unclassified: &Unclassified) -> Result<Classification> {
    // Fails before the message, and with the error type that determines the exit status.
    engine.model(Role::Planner)?;
    let counts =
        describe_counts([unclassified.tools.len(), unclassified.servers.len(), unclassified.results.len()]);
    output::eprint_line(dim(format!("Asking the model about {counts}")));
    Ok(unclassified.propose_classification(engine).await?)
}

/// `counts` are those of the tools, the servers and the results.
fn describe_counts(counts: [usize; 3]) -> String {
    let counts = counts.into_iter().zip(["tool", "server", "result type"]).filter(|(count, _)| *count > 0);
    counts.map(|(count, noun)| text::format_count(count, noun)).collect::<Vec<_>>().join(" and ")
}

pub fn format_proposals(proposals: &Classification) -> Vec<String> {
    let format_tool = |(proposal, number): (&ToolProposal, usize)| {
        let effect = if proposal.effect == Access::Read { green("read ") } else { yellow("write") };
        let name = text::truncate_line(&proposal.tool, output::get_width().saturating_sub(12));
        let max_width = output::get_width().saturating_sub(console::measure_text_width(&name) + 13);
        let description =
            text::truncate_line(proposal.description.trim().lines().next().unwrap_or_default(), max_width);
        format!("{} {effect} {}  {}", dim(format!("{number:>4}")), bold(name), dim(description))
    };
    let format_server = |(proposal, number): (&ServerProposal, usize)| {
        let state =
            if proposal.stateful { yellow("keeps session state") } else { green("keeps no session state") };
        let name = text::truncate_line(&proposal.server, output::get_width().saturating_sub(36));
        format!("{} server {} {state}", dim(format!("{number:>4}")), bold(name))
    };
    let server_rows = proposals.servers.iter().zip(proposals.tools.len() + 1..).map(format_server);
    let first_result_number = proposals.tools.len() + proposals.servers.len() + 1;
    let result_rows = proposals.results.iter().zip(first_result_number..).flat_map(format_result);
    proposals.tools.iter().zip(1..).map(format_tool).chain(server_rows).chain(result_rows).collect()
}

fn format_result((proposal, number): (&ResultProposal, usize)) -> Vec<String> {
    let is_trusted = |field: &&str| proposal.trusted.fields().iter().any(|trusted| **trusted == **field);
    let (trusted, untrusted): (Vec<_>, Vec<_>) =
        proposal.fields.iter().map(String::as_str).partition(is_trusted);
    let trust = match &proposal.trusted {
        Trust::Flag(true) => "trusted: all of it".to_owned(),
        _ if trusted.is_empty() => "trusted: nothing".to_owned(),
        _ if untrusted.is_empty() => format!("trusted: {}", trusted.join(", ")),
        _ => format!("trusted: {}; untrusted: {}", trusted.join(", "), untrusted.join(", ")),
    };
    let name = text::truncate_line(&proposal.tool, output::get_width().saturating_sub(16));
    let details = proposal.shape.iter().map(|shape| &shape.signature).chain([&trust]);
    let details = details.flat_map(|line| text::wrap_with_prefix(line, "       ", output::get_width()));
    [format!("{} results of {}", dim(format!("{number:>4}")), bold(name))]
        .into_iter()
        .chain(details)
        .collect()
}

/// Shows the proposals and lets the user change them. Returns whether to save them.
pub async fn confirm_proposals(proposals: &mut Classification) -> Result<bool> {
    let trust_note = match proposals.results.is_empty() {
        true => "",
        false => " A trusted field can steer an allowed write; change a result to trust none of it.",
    };
    loop {
        output::eprint_line(format!(
            "\n{}\n\nA read runs without asking you.{trust_note}",
            format_proposals(proposals).join("\n")
        ));
        match input::read_choice("Save this to the config?", &[YES, NO, CHANGE]).await? {
            Some(CHANGE) => {}
            choice => return Ok(choice == Some(YES)),
        }
        let response = input::read_response("The numbers of those to change:").await?.unwrap_or_default();
        for token in response.split([' ', ',']).filter(|token| !token.is_empty()) {
            let index = token.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
            let server_index = index.and_then(|index| index.checked_sub(proposals.tools.len()));
            let result_index = server_index.and_then(|index| index.checked_sub(proposals.servers.len()));
            if let Some(it) = index.and_then(|index| proposals.tools.get_mut(index)) {
                it.effect = if it.effect == Access::Read { Access::Write } else { Access::Read };
            } else if let Some(it) = server_index.and_then(|index| proposals.servers.get_mut(index)) {
                it.stateful = !it.stateful;
            } else if let Some(it) = result_index.and_then(|index| proposals.results.get_mut(index)) {
                it.trusted = Trust::Fields(Arc::default());
            } else {
                errors::print_note(&format!("`{token}` is not one of the numbers"));
            }
        }
    }
}

pub async fn save_proposals(engine: &Engine, proposals: &Classification) -> Result<()> {
    proposals.save_to_config(engine).await?;
    output::eprint_line(format!(
        "{} {} to the config",
        green("Saved"),
        describe_counts([proposals.tools.len(), proposals.servers.len(), proposals.results.len()])
    ));
    Ok(())
}

/// Offers classification once for each config and set of servers, since the check starts every server.
pub async fn offer_classification(cx: &Context, engine: &Engine) -> Result<()> {
    if !input::is_interactive() || engine.model(Role::Planner).is_err() {
        return Ok(());
    }
    let config = cx.load_config()?;
    let Some(path) = &config.path else { return Ok(()) };
    let key = format!("{:?}", (std::path::absolute(path)?, config.servers.keys()));
    let marker_path = engine.home().join(format!("offered-{:.16}", sha256(key)));
    if marker_path.exists() {
        return Ok(());
    }
    let inventory = engine.inventory().await?;
    let unclassified = Unclassified::new(engine, &inventory, &config.settings());
    let tools = &unclassified.tools;
    if !tools.is_empty() {
        let count = text::format_count(tools.len(), "tool");
        output::eprint_line(format!(
            "Nothing says whether {count} of yours can change anything, so each call would ask you."
        ));
        if input::read_choice("Have the model sort them into reads and writes?", &[YES, NO]).await?
            == Some(YES)
        {
            match request_classification(engine, &unclassified).await {
                Ok(mut proposals) => {
                    if confirm_proposals(&mut proposals).await? {
                        save_proposals(engine, &proposals).await?;
                    }
                }
                Err(error) => errors::print_note(&format!("{error:#}")),
            }
        }
        output::eprint_line(dim("`planrail tools --classify` does this at any time.\n"));
    }
    if !tools.is_empty() || inventory.servers.iter().all(|server| server.error.is_none()) {
        // If this fails, the offer is repeated, and the run itself reports the unwritable home.
        let _ = fs::write(marker_path, "");
    }
    Ok(())
}

/// Opens the service that starts runs, and offers to classify the tools if it is a local engine.
pub async fn open_service_and_offer(cx: &Context) -> Result<Arc<dyn RunService>> {
    if cx.is_remote() {
        return cx.open_service().await;
    }
    let engine = cx.open_engine()?;
    offer_classification(cx, &engine).await?;
    Ok(Arc::new(engine))
}
