//! Configures the process's one span exporter from the standard `OTEL_*` variables.

use std::cell::Cell;
use std::collections::HashMap;
use std::io::Write;
use std::sync::{Once, OnceLock};

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanId, TraceContextExt, TraceId, TracerProvider};
use opentelemetry::{Context, InstrumentationScope, Key};
use opentelemetry_otlp::{Protocol, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, IdGenerator, RandomIdGenerator, SdkTracer, SdkTracerProvider,
    SpanData, SpanExporter,
};

/// A plan can complete thousands of calls at once, which would overflow the SDK's default of 2,048.
const DEFAULT_QUEUE_SIZE: usize = 16_384;
const DEFAULT_MAX_CONTENT_CHARS: usize = 32_768;

static EXPORTER: OnceLock<Option<Exporter>> = OnceLock::new();

thread_local! {
    /// The ids of the next span that this thread starts, if they are not random.
    pub static PRESET_IDS: Cell<Option<(TraceId, SpanId)>> = const { Cell::new(None) };
}

pub struct Exporter {
    pub tracer: SdkTracer,
    /// The maximum length of a content attribute. `None` if content capture is disabled.
    pub max_content_chars: Option<usize>,
    provider: SdkTracerProvider,
}

/// Prints the first export error. The SDK discards them, which would hide a wrong URL or API key.
#[derive(Debug)]
struct ErrorReportingExporter(opentelemetry_otlp::SpanExporter);

/// The SDK has no other way to give a span the id that its children in other processes already refer to.
#[derive(Debug)]
struct PresetIdGenerator;

/// Returns the current context if it has a span, and otherwise the one in `TRACEPARENT`.
pub fn get_caller_context() -> Context {
    static INHERITED: OnceLock<Context> = OnceLock::new();
    let read_variables = || {
        let carrier: HashMap<String, String> = ["traceparent", "tracestate"]
            .into_iter()
            .filter_map(|key| Some((key.to_owned(), std::env::var(key.to_uppercase()).ok()?)))
            .collect();
        TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier)
    };
    let current = Some(Context::current()).filter(TraceContextExt::has_active_span);
    current.unwrap_or_else(|| INHERITED.get_or_init(read_variables).clone())
}

pub fn parse_traceparent(traceparent: &str) -> Context {
    let carrier = HashMap::from([("traceparent".to_owned(), traceparent.to_owned())]);
    TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier)
}

/// Formats the W3C headers of the span in `context`. There are none without a span.
pub fn format_headers(context: &Context) -> Vec<(String, String)> {
    let mut carrier = HashMap::<String, String>::new();
    TraceContextPropagator::new().inject_context(context, &mut carrier);
    carrier.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

/// Returns `None` if tracing is disabled. An invalid setting disables tracing, and never fails a run.
pub fn get_exporter() -> Option<&'static Exporter> {
    EXPORTER.get_or_init(|| create_exporter().inspect_err(|reason| warn_once(reason)).ok().flatten()).as_ref()
}

/// Exports the spans that have ended, with a timeout of five seconds.
pub async fn flush() {
    if let Some(Some(export)) = EXPORTER.get()
        && let Ok(Err(error)) = tokio::task::spawn_blocking(|| export.provider.force_flush()).await
    {
        warn_once(&error.to_string());
    }
}

fn create_exporter() -> Result<Option<Exporter>, String> {
    let has_endpoint =
        read_variable(&["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"]).is_some();
    let is_enabled = read_variable(&["OTEL_TRACES_EXPORTER"])
        .map_or(has_endpoint, |exporters| exporters.split(',').any(|name| name.trim() == "otlp"));
    if !is_enabled || read_variable(&["OTEL_SDK_DISABLED"]).is_some_and(|flag| flag == "true") {
        return Ok(None);
    }
    let protocol = read_variable(&["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"]);
    let protocol = match protocol.as_deref() {
        None | Some("http/protobuf") => Protocol::HttpBinary,
        Some("http/json") => Protocol::HttpJson,
        Some(other) => {
            return Err(format!("the protocol must be `http/protobuf` or `http/json`, not {other:?}"));
        }
    };
    let exporter = opentelemetry_otlp::SpanExporter::builder().with_http().with_protocol(protocol).build();
    let exporter = ErrorReportingExporter(exporter.map_err(|error| error.to_string())?);
    let queue_size = read_number(&["OTEL_BSP_MAX_QUEUE_SIZE"]).unwrap_or(DEFAULT_QUEUE_SIZE);
    let batch_config = BatchConfigBuilder::default().with_max_queue_size(queue_size).build();
    let provider = SdkTracerProvider::builder()
        .with_span_processor(BatchSpanProcessor::builder(exporter).with_batch_config(batch_config).build())
        .with_id_generator(PresetIdGenerator)
        .with_resource(detect_resource())
        .build();

    let scope = InstrumentationScope::builder("planrail").with_version(env!("CARGO_PKG_VERSION")).build();
    let captures_content = read_variable(&["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"])
        .is_some_and(|mode| matches!(mode.as_str(), "true" | "span_only" | "span_and_event"));
    let length =
        read_number(&["OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT", "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"]);
    Ok(Some(Exporter {
        tracer: provider.tracer_with_scope(scope),
        max_content_chars: captures_content.then_some(length.unwrap_or(DEFAULT_MAX_CONTENT_CHARS)),
        provider,
    }))
}

fn detect_resource() -> Resource {
    let detected = Resource::builder().build();
    match detected.get(&Key::new("service.name")) {
        Some(name) if !name.as_str().starts_with("unknown_service") => detected,
        _ => Resource::builder().with_service_name("planrail").build(),
    }
}

/// Returns the first of `names` that is set and not empty, in lower case.
fn read_variable(names: &[&str]) -> Option<String> {
    let values = names.iter().filter_map(|name| std::env::var(name).ok());
    values.map(|value| value.trim().to_lowercase()).find(|value| !value.is_empty())
}

fn read_number(names: &[&str]) -> Option<usize> {
    read_variable(names)?.parse().ok()
}

fn warn_once(reason: &str) {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| drop(writeln!(std::io::stderr(), "note: traces could not be sent: {reason}")));
}

impl IdGenerator for PresetIdGenerator {
    fn new_trace_id(&self) -> TraceId {
        PRESET_IDS.get().map_or_else(|| RandomIdGenerator::default().new_trace_id(), |(trace_id, _)| trace_id)
    }

    fn new_span_id(&self) -> SpanId {
        PRESET_IDS.get().map_or_else(|| RandomIdGenerator::default().new_span_id(), |(_, span_id)| span_id)
    }
}

impl SpanExporter for ErrorReportingExporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.0.export(batch).await.inspect_err(|error| warn_once(&error.to_string()))
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.0.set_resource(resource);
    }
}
