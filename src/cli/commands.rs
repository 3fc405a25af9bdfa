//! The subcommands. Each is a module with a clap `Args`, whose doc comment is its help text, and a `run` function.

mod approve;
mod cancel;
mod check;
mod completions;
mod demo;
mod demo_server;
mod deny;
mod eval;
mod init;
mod keep_session;
mod login;
mod mcp;
mod plan;
mod prune;
mod replay;
mod resolve;
mod resume;
mod run;
mod runs;
mod save;
mod serve;
mod show;
mod skip;
mod token;
mod tools;
mod worker;

use super::{Context, Exit};

macro_rules! commands {
    ($($name:ident => $module:ident,)*) => {
        #[derive(clap::Subcommand)]
        pub enum Command {
            $($name($module::Args),)*
        }

        impl Command {
            pub(super) async fn run(self, cx: &Context) -> anyhow::Result<Exit> {
                match self {
                    $(Self::$name(args) => $module::run(args, cx).await,)*
                }
            }
        }
    };
}

// In the order of `--help`.
commands! {
    Demo => demo,
    Init => init,
    Run => run,
    Plan => plan,
    Check => check,
    Save => save,
    Approve => approve,
    Skip => skip,
    Deny => deny,
    Resolve => resolve,
    Resume => resume,
    Cancel => cancel,
    Runs => runs,
    Show => show,
    Replay => replay,
    Prune => prune,
    Tools => tools,
    Eval => eval,
    Login => login,
    Serve => serve,
    Token => token,
    Worker => worker,
    Mcp => mcp,
    Completions => completions,
    DemoServer => demo_server,
    KeepSession => keep_session,
}
