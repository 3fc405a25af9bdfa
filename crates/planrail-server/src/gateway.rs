//! The engine as an MCP server. The client's model writes plans, and the user approves their writes.
//!
//! That model's context may contain injected text, so all that it sends is untrusted. No tool accepts a decision as
//! an argument: decisions come only from the client's response to an elicitation form.

mod content;
mod elicitation;
mod error;
mod response;
mod runs;
mod saved_plans;
mod tools;

use std::time::Duration;

use planrail::{Config, Engine, Job, Request};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

pub use self::error::ServeError;
use self::error::{Result, ToolError};
use self::response::Responder;
use self::tools::{FindToolsArgs, RunArgs, RunPlanArgs, RunStatusArgs};

/// The source in the label of the caller's plans, as in "`to` came from the calling model".
const CALLER_LABEL: &str = "the calling model";
const INSTRUCTIONS: &str = "Planrail runs many tool calls from one short plan, in parallel, and returns only what \
the plan returns. Look tools up with find_tools, then call run_plan. Only the user can approve a write.";

type Context = RequestContext<RoleServer>;

/// An MCP server whose tools run plans on an [`Engine`].
pub struct Gateway {
    engine: Engine,
    responder: Responder,
    /// How long a request waits for its run to stop before it returns the status `running`.
    wait_timeout: Duration,
}

impl Gateway {
    pub fn new(engine: Engine, config: &Config, wait_timeout: Duration) -> Result<Self, planrail::Error> {
        // Reports an invalid saved plan at startup, where the user sees it, and not in the client's log.
        engine.saved_plans()?;
        Ok(Self { responder: Responder::new(&engine, config)?, engine, wait_timeout })
    }

    /// Serves on stdin and stdout until the client disconnects.
    pub async fn serve_stdio(self) -> Result<(), ServeError> {
        let service = self.serve(rmcp::transport::stdio()).await;
        service.map_err(|error| ServeError::Initialize(error.into()))?.waiting().await?;
        Ok(())
    }

    /// Returns `None` if no tool has the requested name.
    async fn dispatch_call(
        &self,
        request: CallToolRequestParams,
        context: &Context,
    ) -> Result<Option<CallToolResponse>> {
        // The client retries a request to submit a form, and the retry must not start a second run.
        if let Some(state) = &request.request_state {
            return self
                .handle_form_responses(state, request.input_responses.unwrap_or_default(), context)
                .await
                .map(Some);
        }
        let args = Json::Object(request.arguments.unwrap_or_default());
        let response = match &*request.name {
            tools::RUN_PLAN => {
                let RunPlanArgs { plan } = parse_arguments(args)?;
                self.start_run(plan, None, context).await?
            }
            tools::FIND_TOOLS => {
                let FindToolsArgs { query } = parse_arguments(args)?;
                let listing = tools::find_tools(&self.engine.inventory().await?, &query.unwrap_or_default());
                CallToolResult::success(vec![ContentBlock::text(listing)]).into()
            }
            tools::RUN_STATUS => {
                let RunStatusArgs { run, offset } = parse_arguments(args)?;
                self.poll_status(&self.resolve_run_id(run).await?, offset, None, context).await?
            }
            tools::RESUME_RUN => {
                let RunArgs { run } = parse_arguments(args)?;
                self.follow_run(self.engine.resume(&self.resolve_run_id(run).await?).await?, 0, context)
                    .await?
            }
            tools::CANCEL_RUN => {
                let RunArgs { run } = parse_arguments(args)?;
                self.responder
                    .respond_with_outcome(&self.engine.cancel(&self.resolve_run_id(run).await?).await?, 0)?
            }
            name => match saved_plans::list_tools(&self.engine)?.iter().find(|saved| saved.tool.name == name)
            {
                Some(saved) => {
                    self.start_run(saved.build_plan(&args)?, Some(name.to_owned()), context).await?
                }
                None => return Ok(None),
            },
        };
        Ok(Some(response))
    }

    async fn start_run(
        &self,
        plan: String,
        plan_name: Option<String>,
        context: &Context,
    ) -> Result<CallToolResponse> {
        let untrusted_author = Some(CALLER_LABEL.to_owned());
        let job = Job::from(Request { plan: Some(plan), plan_name, untrusted_author, ..Request::default() });
        let run =
            context.ct.run_until_cancelled(self.engine.start(job)).await.ok_or(ToolError::Cancelled)??;
        self.follow_run(run, 0, context).await
    }

    /// Accepts only a full id, so that the caller cannot enumerate the user's other runs by prefix.
    async fn resolve_run_id(&self, run: String) -> Result<String> {
        match self.engine.outcome(&run).await {
            Ok(outcome) if outcome.run.0 == run => Ok(run),
            Err(error) if !error.is_usage() => Err(error.into()),
            _ => Err(ToolError::NoSuchRun(run)),
        }
    }
}

impl ServerHandler for Gateway {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("planrail", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: Context,
    ) -> Result<ListToolsResult, ErrorData> {
        let saved_tools = saved_plans::list_tools(&self.engine)
            .map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
        let tools = tools::list_built_in(&self.engine)
            .into_iter()
            .chain(saved_tools.into_iter().map(|saved| saved.tool));
        Ok(ListToolsResult::with_all_items(tools.collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: Context,
    ) -> Result<CallToolResponse, ErrorData> {
        let unknown_tool =
            ErrorData::invalid_params(format!("there is no tool `{:.80}`", request.name), None);
        match self.dispatch_call(request, &context).await {
            Ok(response) => response.ok_or(unknown_tool),
            // A tool result and not a protocol error, so that the model reads it and can correct its request.
            Err(error) => Ok(CallToolResult::error(vec![ContentBlock::text(error.to_string())]).into()),
        }
    }
}

fn parse_arguments<T: DeserializeOwned>(args: Json) -> Result<T> {
    serde_json::from_value(args).map_err(ToolError::InvalidArguments)
}
