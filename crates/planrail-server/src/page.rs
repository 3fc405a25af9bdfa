//! A run as a web page, and as a Mermaid graph.
//!
//! The page is one document with an inline style and script, whether it is served or exported. Its content security
//! policy allows only those two, by hash, and requires Trusted Types, so no string is parsed as HTML.

mod graph;
mod markdown;

use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use planrail::{DecisionRecord, Outcome, Report, Status};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

pub use self::graph::render_mermaid;
pub(crate) use self::markdown::{MarkdownRequest, MarkdownToken, parse_markdown};

macro_rules! assets {
    ($($name:literal),*) => { [$(include_str!(concat!("page/assets/", $name))),*] };
}

/// Line endings are normalized as a browser normalizes them before it computes the hash.
static STYLE: LazyLock<String> = LazyLock::new(|| {
    assets!["base.css", "app.css", "questions.css", "run.css"].concat().replace("\r\n", "\n")
});

/// The modules, concatenated in dependency order without their `import` statements. Top-level names must
/// therefore be unique across modules.
static SCRIPT: LazyLock<String> = LazyLock::new(|| {
    let modules = assets![
        "dom.js",
        "format.js",
        "syntax.js",
        "api.js",
        "permissions.js",
        "virtual-list.js",
        "tasks.js",
        "timeline.js",
        "rows.js",
        "source.js",
        "layout.js",
        "graph.js",
        "details.js",
        "fields.js",
        "schema-form.js",
        "dispositions.js",
        "decision-history.js",
        "card.js",
        "batch.js",
        "layout-shift.js",
        "questions.js",
        "markdown.js",
        "result.js",
        "summary.js",
        "run.js",
        "live-run.js",
        "inbox.js",
        "new-run.js",
        "run-list.js",
        "search.js",
        "sidebar.js",
        "main.js"
    ];
    let mut is_in_import = false;
    let lines = modules.iter().flat_map(|module| module.lines()).filter(|line| {
        let is_import = is_in_import || line.starts_with("import ");
        is_in_import = is_import && !line.ends_with(';');
        !is_import
    });
    lines.flat_map(|line| [line, "\n"]).collect()
});

/// A run's plans and calls up to this moment, with the additional data that the page renders.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "RunReport", deny_unknown_fields)]
pub struct RunReport {
    #[serde(flatten)]
    report: Report,
    /// The run is listed as running, and no process drives it. It can be resumed.
    interrupted: bool,
    /// For each plan, the `[before, after]` pairs of step indices that are ordered only because one step is a write.
    order: Vec<Vec<(usize, usize)>>,
    /// The running time at this moment. The outcome's `seconds` is as of the run's last event.
    running_seconds: f64,
    /// The answer, parsed as Markdown.
    answer_markdown: Vec<MarkdownToken>,
}

impl RunReport {
    pub fn new(report: Report, interrupted: bool) -> Self {
        let order = report.plans.iter().map(|plan| graph::find_order_edges(&plan.steps)).collect();
        let is_running = report.outcome.status == Status::Running;
        let idle_time = SystemTime::now().duration_since(UNIX_EPOCH + Duration::from_micros(report.updated));
        let idle_time = idle_time.ok().filter(|_| is_running && !interrupted).unwrap_or_default();
        Self {
            interrupted: interrupted && is_running,
            order,
            running_seconds: report.outcome.seconds + idle_time.as_secs_f64(),
            answer_markdown: parse_markdown(report.outcome.answer.as_deref().unwrap_or_default()),
            report,
        }
    }

    /// Encodes each `value`, `result` and `args` as a JSON string, since a browser would round their numbers.
    pub(crate) fn quote_values(mut self) -> Self {
        quote_outcome(&mut self.report.outcome);
        self.report.decisions.iter_mut().for_each(quote_decision);
        for call in &mut self.report.calls {
            call.result.iter_mut().chain([&mut call.args]).for_each(quote_value);
        }
        self
    }

    /// Renders the page as a self-contained file, which shows this run and cannot make requests.
    pub fn render_html(self) -> serde_json::Result<String> {
        // In JSON, `<` occurs only in strings. Escaping it keeps the data from closing the `<script>` element.
        let json = serde_json::to_string(&self.quote_values())?.replace('<', "\\u003c");
        Ok(render_document(
            "'none'",
            &format!(r#"<script type="application/json" id="saved-run">{json}</script>"#),
        ))
    }
}

/// Returns the page that fetches runs from its own origin.
pub(crate) fn get_live_page() -> &'static str {
    static PAGE: LazyLock<String> = LazyLock::new(|| render_document("'self'", ""));
    &PAGE
}

/// As [`RunReport::quote_values`].
pub(crate) fn quote_outcome(outcome: &mut Outcome) {
    let arguments = outcome.waiting.iter_mut().map(|question| &mut question.args);
    outcome.value.iter_mut().chain(arguments).for_each(quote_value);
    outcome.queued.iter_mut().chain(&mut outcome.unsent).for_each(quote_decision);
}

fn quote_decision(record: &mut DecisionRecord) {
    record.original_args.iter_mut().chain([&mut record.args]).for_each(quote_value);
}

fn quote_value(json: &mut Box<RawValue>) {
    // A string always serializes.
    *json = serde_json::value::to_raw_value(json.get()).unwrap_or_default();
}

fn render_document(connect_src: &str, data_element: &str) -> String {
    let (style, script) = (STYLE.as_str(), SCRIPT.as_str());
    let [style_hash, script_hash] = [style, script].map(|text| STANDARD.encode(Sha256::digest(text)));
    let icon = STANDARD.encode(include_str!("page/assets/icon.svg"));
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'sha256-{script_hash}'; style-src 'sha256-{style_hash}'; connect-src {connect_src}; img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'; trusted-types 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Planrail</title>
<link rel="icon" href="data:image/svg+xml;base64,{icon}">
<style>{style}</style>
<body>
<noscript>This page needs JavaScript.</noscript>
{data_element}
<script type="module">{script}</script>
</html>
"#
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The page's policy blocks every module request, so one leftover import would leave the page blank.
    #[test]
    fn script_has_no_leftover_import() {
        let is_import = |line: &&str| line.contains(".js\"") || line.contains("import(");
        let is_comment = |line: &&str| line.trim_start().starts_with(['*', '/']);
        let leftovers: Vec<_> = SCRIPT.lines().filter(is_import).filter(|line| !is_comment(line)).collect();
        assert_eq!(leftovers, [""; 0], "only static imports at the start of a line are removed");
    }
}
