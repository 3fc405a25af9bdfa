//! Selects stored runs. The journal evaluates a [`Filter`] in SQL, and any other store with [`Filter::matches`].

use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime, civil};
use planrail_core::{Micros, Outcome, RunId, Status};

use super::Error;

/// The maximum size of the part of each field that is searched.
const MAX_SEARCHED_BYTES: usize = 8 << 10;

/// In place of a run id, it names the newest run. No id starts with it.
pub const LAST_RUN: &str = "last";

/// Selects the runs that [`Engine::list`](super::Engine::list) returns. The default selects all.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Selects only the runs with this status.
    pub status: Option<Status>,
    /// The maximum number of runs.
    pub limit: Option<usize>,
    /// Each of these words must occur, in any case, in the run's id, goal, plan name, answer or error, or in the tool
    /// or arguments of an open question.
    pub words: Option<String>,
    /// The earliest start time, in microseconds since the Unix epoch. See [`parse_time`].
    pub since: Option<Micros>,
    /// Selects only the runs that started before this time.
    pub until: Option<Micros>,
    /// Selects only the runs that are older than this run. The last run of a page selects the next page.
    pub before: Option<String>,
    /// Selects only the runs whose id starts with this.
    pub id_prefix: Option<String>,
    /// Selects only the runs that this user started.
    pub requester: Option<String>,
    /// Selects only the runs of the conversation with this id.
    pub conversation: Option<RunId>,
    /// Selects only the newest run of each conversation, or with `requester`, that user's newest run in it.
    pub latest_in_conversation: bool,
}

impl Filter {
    /// Whether `outcome` satisfies every field except those that depend on other runs: `limit`, `before` and
    /// `latest_in_conversation`.
    pub fn matches(&self, outcome: &Outcome) -> bool {
        let words = self.list_words();
        let text = if words.is_empty() { String::new() } else { build_search_text(outcome) };
        self.status.is_none_or(|status| status == outcome.status)
            && self.since.is_none_or(|since| outcome.started >= since)
            && self.until.is_none_or(|until| outcome.started < until)
            && self.id_prefix.as_ref().is_none_or(|it| outcome.run.0.starts_with(&it.to_ascii_lowercase()))
            && (self.requester.is_none() || self.requester == outcome.requester)
            && self.conversation.as_ref().is_none_or(|id| id == outcome.get_conversation_id())
            && words.iter().all(|word| text.contains(word))
    }

    /// The distinct words, in lower case.
    pub(crate) fn list_words(&self) -> std::collections::BTreeSet<String> {
        self.words.iter().flat_map(|words| words.split_whitespace()).map(fold_case).collect()
    }
}

/// Parses a date or a date and time in the local zone, an RFC 3339 time, or an age such as `3d` or `90m`, to
/// microseconds since the Unix epoch.
pub fn parse_time(text: &str) -> Result<Micros, Error> {
    let parse_local = || text.parse::<civil::DateTime>()?.to_zoned_datetime(TimeZone::system());
    let parse_age = || ZonedDateTime::now().checked_sub(text.parse::<Span>()?);
    let time = text
        .parse::<Timestamp>()
        .or_else(|_| parse_local().or_else(|_| parse_age()).map(|it| it.timestamp()));
    let time = time.map_err(|_| {
        Error::Setup(format!(
            "`{text:.80}` is not a time; write a date (`2027-01-31`), a date and time (`2027-01-31T09:30`) or an age (`3d`)"
        ))
    })?;
    Ok(time.as_microsecond().max(0).cast_unsigned())
}

/// The text that [`Filter::words`] is matched against.
pub(crate) fn build_search_text(outcome: &Outcome) -> String {
    let Outcome { run, goal, plan_name, answer, error, waiting, .. } = outcome;
    let mut questions = String::new();
    for question in waiting {
        if questions.len() < MAX_SEARCHED_BYTES {
            questions.extend([question.tool.as_deref().unwrap_or_default(), question.args.get()]);
        }
    }
    let fields = [goal, plan_name, answer, error].into_iter().flatten().chain([&run.0, &questions]);
    let prefixes = fields.filter_map(|field| field.get(..field.floor_char_boundary(MAX_SEARCHED_BYTES)));
    prefixes.map(fold_case).collect::<Vec<_>>().join("\n")
}

/// Unlike `str::to_lowercase`, it maps a character the same way at every position in a word.
fn fold_case(text: &str) -> String {
    text.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect()
}
