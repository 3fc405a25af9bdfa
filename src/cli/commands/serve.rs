//! `planrail serve`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use futures::StreamExt;
use planrail::Engine;
use planrail_server::http::{Backend, Origin, Server, ServerOptions, Token, TokenStore};
use serde_json::json;

use crate::cli::errors::UsageError;
use crate::cli::{Context, Exit, output, text};

const TOKEN_VARIABLE: &str = "PLANRAIL_TOKEN";
const TOKEN_FILE: &str = "serve-token";

/// Serve the HTTP API, the chat endpoint and the run page
///
/// The admin token is `PLANRAIL_TOKEN`, or else the file `serve-token` in `PLANRAIL_HOME`, which is created on first use.
/// `planrail token` creates tokens for other users.
#[derive(clap::Args)]
pub struct Args {
    /// The IP address to listen on, such as `0.0.0.0`. The server has no TLS of its own
    #[arg(long, value_name = "ADDRESS", default_value_t = Ipv4Addr::LOCALHOST.into())]
    host: IpAddr,
    /// The port; 0 selects a free one
    #[arg(long, default_value_t = 7420)]
    port: u16,
    /// Also accept this origin, for a reverse proxy, such as `https://runs.example.com`
    #[arg(long, value_name = "URL")]
    origin: Vec<Origin>,
    /// Let no token approve the runs that it started, whatever its roles
    #[arg(long)]
    no_self_approval: bool,
    /// The maximum number of runs in flight. Waiting runs do not count
    #[arg(long, value_name = "COUNT", default_value_t = 1000, value_parser = clap::value_parser!(u16).range(1..))]
    max_runs: u16,
    /// The maximum size of a request body
    #[arg(long, value_name = "BYTES", default_value_t = 32 << 20)]
    max_body: usize,
}

pub async fn run(args: Args, cx: &Context) -> Result<Exit> {
    let service = if cx.is_remote() { cx.open_service().await? } else { Arc::new(open_project_engine(cx)?) };
    let backend = Backend::new(service, args.max_runs)
        .with_error_handler(|run, error| tracing::error!(%run, %error, "run stopped"));
    let backend = Arc::new(backend);

    let (address, token) = (SocketAddr::new(args.host, args.port), load_token(cx)?);
    let options = ServerOptions {
        address,
        token: token.clone(),
        named_tokens: TokenStore::new(&cx.get_home()?),
        allows_self_approval: !args.no_self_approval,
        origins: args.origin,
        max_body_bytes: args.max_body,
    };
    let server = Server::bind(backend.clone(), options).with_context(|| {
        format!("cannot listen on {address}; `--host` or `--port` chooses another address")
    })?;
    let resumes = backend.resume_abandoned_runs().await?;

    let url = format!("http://{}", server.local_addr()?);
    if !args.host.is_loopback() {
        // The output of a deployed server goes to its logs, so it omits the token.
        output::eprint_line(
            "Serving until interrupted, without TLS. Other machines should connect through a proxy.",
        );
        if cx.is_json() { output::print_json(&json!({ "url": url })) } else { output::print_data(&url) }?;
    } else if cx.is_json() {
        output::print_json(&json!({ "url": url, "token": token.as_str() }))?;
    } else {
        output::eprint_line("Serving until interrupted. Whoever has this link can start and approve runs:");
        output::print_data(&format!("{url}/#token={}", token.as_str()))?;
    }

    let report_resumes = async {
        let (mut resumes, mut resumed_count) = (pin!(resumes), 0);
        while let Some(resume) = resumes.next().await {
            match resume {
                Ok(_) => resumed_count += 1,
                Err(error) => tracing::warn!(%error, "an interrupted run was not resumed"),
            }
        }
        if resumed_count > 0 {
            output::eprint_line(format!(
                "Picked up {}.",
                text::format_count(resumed_count, "interrupted run")
            ));
        }
        backend.resume_due_runs(|error| tracing::warn!(%error, "a sleeping run was not resumed")).await
    };
    tokio::select! {
        served = server.run() => served.context("the server stopped").map(|()| Exit::Done),
        never = report_resumes => match never {},
    }
}

/// Sets the project as the engine's owner: several projects may share a journal, and a run requires its original
/// config.
fn open_project_engine(cx: &Context) -> Result<Engine> {
    let config = cx.load_config()?;
    let project = std::fs::canonicalize(config.path.as_deref().unwrap_or(".".as_ref()))?;
    let builder = Engine::builder().owner(format!("serve {}", project.display())).release_sleeping_runs();
    cx.open_engine_from(builder, config)
}

fn load_token(cx: &Context) -> Result<Token> {
    if let Some(token) = std::env::var_os(TOKEN_VARIABLE) {
        return Ok(token
            .to_string_lossy()
            .parse()
            .map_err(|reason| UsageError(format!("`{TOKEN_VARIABLE}`: {reason}")))?);
    }
    let path = cx.get_home()?.join(TOKEN_FILE);
    Token::load_or_create(&path).with_context(|| format!("cannot use the token in `{}`", path.display()))
}
