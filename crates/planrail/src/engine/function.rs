//! Functions of the host program as tools.

use std::fmt::{self, Display};
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use planrail_core::tool::ToolReply;
use planrail_lang::ToolSpec;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use super::CallContext;

type Handler = dyn Fn(Arc<str>, CallContext) -> BoxFuture<'static, ToolReply> + Send + Sync;

/// A tool that runs in this process. Like any tool it is a write, and asks first, unless it is
/// [`read_only`](Self::read_only).
#[derive(Clone)]
pub struct Function {
    pub(super) spec: ToolSpec,
    pub(super) handler: Arc<Handler>,
}

impl Function {
    /// The server that functions belong to in full names and settings, unless [`server`](Self::server) says otherwise.
    pub const SERVER: &str = "app";

    /// A function whose arguments are a struct. The planner is shown the shapes of that struct and of the result.
    pub fn new<A, R, E, F>(
        name: impl Into<String>,
        description: impl Into<String>,
        handler: impl Fn(A) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema,
        R: Serialize + JsonSchema,
        E: Display,
        F: Future<Output = Result<R, E>> + Send + 'static,
    {
        Self::with_context(name, description, move |args, _| handler(args))
    }

    /// As [`new`](Self::new), for a `handler` that also receives the id and the context values of the calling run.
    pub fn with_context<A, R, E, F>(
        name: impl Into<String>,
        description: impl Into<String>,
        handler: impl Fn(A, CallContext) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema,
        R: Serialize + JsonSchema,
        E: Display,
        F: Future<Output = Result<R, E>> + Send + 'static,
    {
        let arguments = generate_schema::<A>(SchemaSettings::default().for_deserialize());
        let function = Self::untyped_with_context(name, description, arguments, move |args, context| {
            let call = serde_json::from_str(&args).map(|args| handler(args, context));
            async move {
                let call = match call {
                    Ok(call) => call,
                    Err(error) => return ToolReply::Error(format!("bad arguments: {error}")),
                };
                match call.await.map(|result| serde_json::to_string(&result)) {
                    Ok(Ok(json)) => ToolReply::Json(json),
                    // The function has done its work, so this must not read as a failure that changed nothing.
                    Ok(Err(error)) => ToolReply::NoResponse(format!("the result is not JSON: {error}")),
                    Err(error) => ToolReply::Error(error.to_string()),
                }
            }
        });
        function.returns(generate_schema::<R>(SchemaSettings::default().for_serialize()))
    }

    /// A function that takes the text of a JSON object, which has passed `input_schema`.
    pub fn untyped<F>(
        name: impl Into<String>,
        description: impl Into<String>,
        input_schema: Json,
        handler: impl Fn(Arc<str>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = ToolReply> + Send + 'static,
    {
        Self::untyped_with_context(name, description, input_schema, move |args, _| handler(args))
    }

    /// As [`untyped`](Self::untyped), for a `handler` that also receives the calling run.
    pub fn untyped_with_context<F>(
        name: impl Into<String>,
        description: impl Into<String>,
        input_schema: Json,
        handler: impl Fn(Arc<str>, CallContext) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = ToolReply> + Send + 'static,
    {
        let spec = ToolSpec {
            server: Self::SERVER.to_owned(),
            name: name.into(),
            description: description.into(),
            input_schema,
            ..ToolSpec::default()
        };
        Self { spec, handler: Arc::new(move |args, context| handler(args, context).boxed()) }
    }

    /// Declares that the function has no side effects, so it may run without approval, early, in parallel and
    /// repeatedly.
    pub fn read_only(mut self) -> Self {
        self.spec.read_only = Some(true);
        self
    }

    /// Declares that the function never contacts a URL in its arguments, so no argument can exfiltrate data.
    pub fn closed_world(mut self) -> Self {
        self.spec.open_world = Some(false);
        self
    }

    /// States the result's shape as a JSON Schema, for the planner and the checker.
    pub fn returns(mut self, schema: Json) -> Self {
        self.spec.output_schema = Some(schema);
        self
    }

    /// Groups the function under another server's name. Trust is given to a server as a whole.
    pub fn server(mut self, server: impl Into<String>) -> Self {
        self.spec.server = server.into();
        self
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Function").field(&self.spec.full_name()).finish()
    }
}

fn generate_schema<T: JsonSchema>(mut settings: SchemaSettings) -> Json {
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    settings.into_generator().into_root_schema_for::<T>().to_value()
}
