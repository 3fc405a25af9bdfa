//! `planrail token`.

use anyhow::Result;
use planrail_server::http::{Role, TokenError, TokenStore, User};
use serde_json::json;

use crate::cli::errors::UsageError;
use crate::cli::run_inputs::parse_assignment;
use crate::cli::{Context, Exit, output, text};

/// Create, list or revoke the named tokens of `serve`
///
/// Their hashes are stored in `PLANRAIL_HOME`. A change applies to a running server immediately.
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a token, and print it once
    Create {
        /// The user's name, which is recorded with their runs and decisions
        name: String,
        /// A role of the token; repeat the flag for several
        #[arg(long, default_value = "requester")]
        role: Vec<RoleArg>,
        /// Give every run of this token a context value, which a request cannot change
        #[arg(long, value_name = "NAME=VALUE", value_parser = parse_assignment)]
        context: Vec<(String, String)>,
        /// Let a request set this context name. Only an admin may set names that are not listed
        #[arg(long, value_name = "NAME")]
        allow_context: Vec<String>,
    },
    /// List the tokens, with their roles and context
    List,
    /// Revoke a token. A new token with the same name has access to the same runs
    Revoke {
        /// The token's name
        name: String,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum RoleArg {
    /// Starts runs, and sees only its own
    Requester,
    /// A requester that also approves its own runs
    #[value(name = "self_approver", alias = "self-approver")]
    SelfApprover,
    /// Sees every run, and decides on its questions
    Approver,
    /// Has every permission
    Admin,
}

pub async fn run(args: Args, cx: &Context) -> Result<Exit> {
    let store = TokenStore::new(&cx.get_home()?);
    match args.action {
        Action::Create { name, role, context, allow_context } => {
            let user = User {
                name: name.clone(),
                roles: role.into_iter().map(Role::from).collect(),
                context: context.into_iter().collect(),
                allow_context: allow_context.into_iter().collect(),
            };
            let token = store.create_token(user).map_err(convert_error)?;
            if cx.is_json() {
                output::print_json(&json!({ "name": name, "token": token }))?;
            } else {
                output::eprint_line(format!("The token of `{name}`. It cannot be shown again:"));
                output::print_data(&token)?;
            }
        }
        Action::List => match store.list_users()? {
            users if cx.is_json() => output::print_json(&users)?,
            users if users.is_empty() => output::eprint_line("There are no named tokens."),
            users => output::print_lines(&users.iter().map(format_user).collect::<Vec<_>>())?,
        },
        Action::Revoke { name } => {
            store.revoke_token(&name).map_err(convert_error)?;
            if cx.is_json() {
                output::print_json(&json!({ "revoked": name }))?;
            } else {
                output::eprint_line(format!("Revoked the token of `{name}`."));
            }
        }
    }
    Ok(Exit::Done)
}

impl From<RoleArg> for Role {
    fn from(role: RoleArg) -> Self {
        match role {
            RoleArg::Requester => Self::Requester,
            RoleArg::SelfApprover => Self::SelfApprover,
            RoleArg::Approver => Self::Approver,
            RoleArg::Admin => Self::Admin,
        }
    }
}

fn format_user(user: &User) -> String {
    let roles: Vec<_> = user.roles.iter().map(|role| json!(role).to_string().replace('"', "")).collect();
    let pinned = user.context.iter().map(|(name, value)| format!("{name}={value}"));
    let context: Vec<_> = pinned.chain(user.allow_context.iter().map(|name| format!("{name}=*"))).collect();
    let line = format!("{:20} {:20} {}", user.name, roles.join(","), context.join(" "));
    text::escape_line(line.trim_end()).to_string()
}

fn convert_error(error: TokenError) -> anyhow::Error {
    match error {
        TokenError::Storage { .. } => error.into(),
        error => UsageError(error.to_string()).into(),
    }
}
