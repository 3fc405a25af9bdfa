//! Detects a failure that a server reports in a result without setting `isError`.
//!
//! A write's result is about the call, so any sign of failure in it counts. A read's result may be about something
//! else that failed, such as a CI job or a line of a log, so there the result must be nothing but an error.

use planrail_lang::{Data, ErrorClass, RuntimeError, Tool, Value};

use crate::text;

/// A read's text that is longer than this is a document, unless it is a traceback.
const MAX_READ_ERROR_BYTES: usize = 1000;
/// How much of a text's first line is inspected.
const MAX_LINE_BYTES: usize = 300;

/// The fields, in lower case and without punctuation, that an error envelope may have.
const ENVELOPE_FIELDS: &str = "error errors errorcode errortype errormessage errordescription errordetails errormsg \
    errcode errmsg code status statuscode statustext httpstatus message msg detail details reason description type \
    title hint suggestion help ok success retryable retryafter requestid traceid timestamp documentationurl stack \
    traceback tool path";

/// Verbs in the name of a tool that only reports, although its server does not say so.
const READ_VERBS: &str =
    "get list read search fetch find check describe show lookup is has exists validate verify";
/// Words that override those, as in `mark_read` and `check_out`.
const WRITE_WORDS: &str =
    "add change clear create delete edit insert mark move out remove replace send set update write";
/// Words in the name of a tool that reports on the health of something else.
const STATUS_WORDS: &str = "status state health healthcheck poll log logs validate verify lint";

/// How a failed call's text starts. A read's text must continue with one of `OPERATION_VERBS`.
const INABILITY_PREFIXES: &[&str] =
    &["failed to ", "unable to ", "could not ", "couldn't ", "cannot ", "can't "];
const OPERATION_VERBS: &str = "access authenticate call complete connect download establish evaluate execute extract \
    fetch find get initialize list load locate open parse perform process query read resolve retrieve run search";

/// How a text starts when any call has failed.
const ERROR_PREFIXES: &[&str] = &[
    "traceback (most recent call last)",
    "an error occurred",
    "an error has occurred",
    "an unexpected error",
    "error occurred",
    "error while ",
    "error during ",
    "error from ",
    "mcp error",
    "<error>",
];

/// Phrases that are an error when punctuation or the end of the line follows them.
const ERROR_PHRASES: &[&str] = &[
    "permission denied",
    "access denied",
    "unauthorized",
    "forbidden",
    "bad request",
    "bad gateway",
    "internal server error",
    "service unavailable",
    "too many requests",
    "rate limit exceeded",
    "quota exceeded",
    "connection refused",
    "request timed out",
    "invalid api key",
    "no such file or directory",
];

/// The words before `error:` that make it a measurement or a field, as in "Standard error: small".
const NOT_ERROR_PREFIXES: &str =
    "no zero last previous standard mean absolute relative squared of and on the a";
/// The words before `failed` that name the call itself.
const CALL_NOUNS: &str = "request query search lookup call operation command connection authentication \
    authorization fetch read execution validation";

/// The call that a result answers.
struct Call<'a> {
    args: &'a Value,
    is_write: bool,
    /// The tool reports on something else, so "failed" in its result is data.
    reports_status: bool,
    /// The tool runs queries, so a list is rows, whatever their columns.
    returns_rows: bool,
}

/// Whether `result` says that the call with `args` failed. `is_write` is the policy's classification of `tool`.
pub(crate) fn is_failure(tool: &Tool, is_write: bool, args: &Value, result: &Value) -> bool {
    let words = planrail_lang::split_identifier(&tool.spec.name);
    let has_word = |words: &[String], list| words.iter().any(|word| is_listed(word, list));
    // A tool with no annotation is a write to the policy, and `get_job` is still a read to its author.
    let has_read_name = has_word(words.get(..2).unwrap_or(&words), READ_VERBS)
        && !has_word(&words, WRITE_WORDS)
        || words.len() == 2
            && has_word(words.get(1..).unwrap_or_default(), "status state")
            && !has_word(&words, WRITE_WORDS);
    let is_write = is_write && !(tool.spec.read_only.is_none() && has_read_name);
    let call = Call {
        args,
        is_write,
        returns_rows: has_word(&words, "query sql select"),
        reports_status: !is_write && has_word(&words, STATUS_WORDS),
    };
    call.is_failure(result)
        || result.notice().is_some_and(|notice| call.is_error_text(notice))
        || is_write && result.text_content().is_some_and(|body| call.is_error_text(body))
}

/// The error for a `result` that reports a failure. It quotes a lone `error` field, or else the whole result.
pub(crate) fn build_failure(result: &Value) -> RuntimeError {
    let message =
        result.get_field("error").filter(|error| error.as_str().is_some() && result.get_child(1).is_none());
    RuntimeError::new(ErrorClass::Tool, "the tool's result says that it failed")
        .with_detail(text::format_for_user(message.unwrap_or(result)))
}

impl Call<'_> {
    fn is_failure(&self, result: &Value) -> bool {
        match &result.data {
            Data::Bool(false) => self.is_write,
            Data::Str(text) => self.is_write && text.trim() == "False" || self.is_error_text(text),
            Data::Dict(_) => self.is_error_record(result),
            // A batch reports on each item.
            Data::List(items) if self.is_write && !self.returns_rows => items.iter().any(|item| {
                let is_lone_error = items.len() == 1 && item.get_child(1).is_none();
                ["ok", "success"]
                    .iter()
                    .any(|name| matches!(item.get_field(name).map(|it| &it.data), Some(Data::Bool(false))))
                    || is_lone_error && item.get_field("error").is_some_and(Value::is_truthy)
            }),
            _ => false,
        }
    }

    fn is_error_record(&self, record: &Value) -> bool {
        let fields =
            || record.entries().filter_map(|(name, field)| Some((normalize_name(name.as_str()?), field)));
        let is_envelope = fields().all(|(name, field)| {
            is_listed(&name, ENVELOPE_FIELDS) || !field.is_truthy() || self.is_argument(field)
        });
        let is_entity =
            !is_envelope && (record.get_field("id").is_some() || record.get_field("name").is_some());
        let is_about_call = self.is_write || is_envelope && !self.reports_status;
        let has_succeeded = fields().take(64).any(|(name, field)| {
            matches!((name.as_str(), &field.data), ("ok" | "success", Data::Bool(true)))
        });
        fields().take(64).any(|(name, field)| match (name.as_str(), &field.data) {
            ("success", Data::Bool(false)) if !is_entity => true,
            ("ok" | "success" | "succeeded" | "successful", Data::Bool(false)) => {
                self.is_write || !is_entity && !self.reports_status
            }
            ("iserror", Data::Bool(true)) => self.is_write || !is_entity,
            ("exitcode" | "returncode" | "exitstatus", Data::Int(code)) => {
                *code != 0 && (self.is_write || !is_entity && !self.reports_status)
            }
            _ if has_succeeded || self.is_argument(field) => false,
            ("error", _) if record.get_field("status").is_none() && is_envelope => is_error_value(field),
            ("error" | "errormessage", _) => is_about_call && is_error_value(field),
            ("errors", Data::List(_) | Data::Dict(_)) => is_about_call && field.is_truthy(),
            ("status" | "result", Data::Str(status))
                if is_listed(&status.to_ascii_lowercase(), "error failed failure fail") =>
            {
                // `{"status": "failed"}` alone is how a read reports on a job.
                is_about_call
                    && (self.is_write
                        || status.eq_ignore_ascii_case("error")
                        || record.get_child(1).is_some())
            }
            ("status" | "statuscode" | "code", _) if is_http_error(field) => {
                is_about_call
                    && (is_envelope && record.get_child(1).is_some() || self.is_write && name != "code")
            }
            ("message" | "result", Data::Str(message)) => {
                (is_envelope || record.get_child(1).is_none()) && is_about_call && self.is_error_text(message)
            }
            _ => false,
        })
    }

    fn is_error_text(&self, text: &str) -> bool {
        let text = text.trim();
        // Servers put an emoji or Markdown before the words. `#`, `[` and `-` start a heading, a log line or a list.
        let start =
            text.trim_start_matches(|c: char| !c.is_ascii() && !c.is_alphanumeric() || c == '*' || c == ' ');
        let start = if self.is_write { start.trim_start_matches(['[', '#', ' ']) } else { start };
        let line = start.get(..start.floor_char_boundary(MAX_LINE_BYTES)).unwrap_or_default();
        let line = line.lines().next().unwrap_or_default().to_lowercase().replace('*', "");
        let is_document =
            !self.is_write && !line.starts_with("traceback (") && text.len() > MAX_READ_ERROR_BYTES;
        if is_document || !self.is_write && is_log(text) || self.reports_status && text.contains('\n') {
            return false;
        }
        let is_error = ERROR_PREFIXES.iter().any(|prefix| line.starts_with(prefix))
            || self.has_error_heading(&line, text.len() > line.len())
            || self.has_inability_prefix(&line)
            || !self.reports_status && self.is_error_sentence(&line, start);
        is_error && !self.args.entries().any(|(_, arg)| arg.as_str().is_some_and(|arg| arg.trim() == text))
    }

    /// "Error: ...", "Database error: ...", "ValueError: ...", "Error 404: ...", "Error reading file: ...".
    fn has_error_heading(&self, line: &str, has_more_lines: bool) -> bool {
        let Some((heading, message)) = line.split_once([':', ']', '!']).or_else(|| line.split_once(" - "))
        else {
            return line.trim_end_matches('.') == "error" && !has_more_lines && !self.reports_status
                || self.is_write && line.starts_with("error ");
        };
        let message = message.trim();
        let is_measure = !message.is_empty() && !message.contains(char::is_alphabetic) && heading != "error";
        if is_measure || is_listed(message.trim_end_matches('.'), "none null false no n/a") {
            return false;
        }
        let words: Vec<_> = heading.split_whitespace().collect();
        let is_error_word = |word: &str| {
            word.starts_with(char::is_alphabetic)
                && (word == "fatal"
                    || word.ends_with("exception")
                    || word.ends_with("error") && word != "terror")
        };
        let is_code =
            |word: &str| word.starts_with(['(', '[', '-']) || word.starts_with(|c: char| c.is_ascii_digit());
        let Some(index) = words.iter().position(|word| is_error_word(word)) else {
            return false;
        };
        let (before, after) =
            (words.get(..index).unwrap_or_default(), words.get(index + 1..).unwrap_or_default());
        let has_simple_prefix = before.len() <= 2
            && before.iter().all(|word| word.chars().all(char::is_alphanumeric) && !is_code(word))
            && !before.iter().any(|word| is_listed(word, NOT_ERROR_PREFIXES) || is_past_tense(word));
        has_simple_prefix
            && after.first().is_none_or(|next| {
                is_code(next)
                    || is_listed(next, "code in on when with")
                    || next.ends_with("ing")
                        && !is_listed(next, "handling reporting logging tracking monitoring")
            })
    }

    fn has_inability_prefix(&self, line: &str) -> bool {
        let line = line.strip_prefix("sorry, ").unwrap_or(line);
        let line = line.strip_prefix("i ").unwrap_or(line);
        let rest = INABILITY_PREFIXES.iter().find_map(|prefix| line.strip_prefix(prefix));
        rest.is_some_and(|rest| {
            self.is_write
                || rest.split([' ', ':']).next().is_some_and(|verb| is_listed(verb, OPERATION_VERBS))
        })
    }

    /// "Permission denied", "404 Not Found", "ENOENT: ...", "Event not found.", "Insert failed: ...".
    fn is_error_sentence(&self, line: &str, original: &str) -> bool {
        let is_errno = original.split_once(':').is_some_and(|(code, _)| {
            is_listed(code, "ENOENT EACCES EPERM EEXIST EISDIR ENOTDIR ENOSPC EROFS ECONNREFUSED ECONNRESET ETIMEDOUT ENOTFOUND")
        });
        let (clause, rest) = line.split_once([':', '(', ',']).unwrap_or((line, ""));
        let clause = clause.split(". ").next().unwrap_or_default().trim_end_matches(['.', '!', ' ']);
        let is_status =
            |word: &&str| *word == "http" || word.parse().is_ok_and(|code: u16| (400..600).contains(&code));
        let words: Vec<_> = clause.split_whitespace().skip_while(is_status).collect();
        let clause = words.join(" ");
        let is_count =
            rest.trim().starts_with(|c: char| c.is_ascii_digit()) && !rest.contains(char::is_alphabetic);
        let has_subject = |suffix: &str| {
            let subject =
                clause.strip_suffix(suffix).filter(|subject| subject.is_empty() || subject.ends_with(' '));
            subject.is_some_and(|subject| {
                let first = subject.split_whitespace().next().unwrap_or_default();
                subject.split_whitespace().count() <= if self.is_write { 4 } else { 2 }
                    && !first.starts_with(|c: char| c.is_ascii_digit())
                    && !is_past_tense(first)
            })
        };
        let is_one_line = !original.contains('\n');
        if is_errno || ERROR_PHRASES.contains(&clause.as_str()) && (is_one_line || self.is_write) {
            return true;
        }
        if !self.is_write {
            let is_call = |noun: &str| is_listed(noun.rsplit(' ').next().unwrap_or_default(), CALL_NOUNS);
            return is_one_line
                && (has_subject("not found") || clause.strip_suffix(" failed").is_some_and(is_call));
        }
        [
            "not found",
            "failed",
            "failure",
            "does not exist",
            "denied",
            "not allowed",
            "not permitted",
            "is required",
        ]
        .iter()
        .any(|suffix| has_subject(suffix) && !is_count)
            || ["invalid ", "missing required", "please provide", "no such ", "failed with "]
                .iter()
                .any(|prefix| clause.starts_with(prefix))
    }

    /// Whether `field` repeats an argument, as the `status` of `update_task(status="failed")` does.
    fn is_argument(&self, field: &Value) -> bool {
        let is_equal =
            |arg: &Value| field.count().is_none() && arg.type_name() == field.type_name() && arg == field;
        self.args.entries().any(|(_, arg)| is_equal(arg) || arg.entries().any(|(_, inner)| is_equal(inner)))
    }
}

/// A number in a field called `error` is a measurement.
fn is_error_value(field: &Value) -> bool {
    field.is_truthy() && !matches!(field.data, Data::Float(_))
}

fn is_http_error(field: &Value) -> bool {
    let code = match &field.data {
        Data::Int(code) => Some(*code),
        _ => field.as_str().and_then(|code| code.parse().ok()),
    };
    code.is_some_and(|code| (400..600).contains(&code))
}

/// Whether a later line starts with a log level, or the first has a date or a time after its first word.
fn is_log(text: &str) -> bool {
    let has_level = |line: &str| {
        let level = line.split([' ', ':']).next().unwrap_or_default().to_ascii_lowercase();
        is_listed(&level, "error warn warning info debug")
    };
    let second_word = text.split_whitespace().nth(1).unwrap_or_default().trim_start_matches('[');
    let has_timestamp = second_word.bytes().take(8).filter(u8::is_ascii_digit).count() >= 6
        && second_word.bytes().take(8).any(|byte| b"-:/".contains(&byte));
    has_timestamp || text.lines().skip(1).any(has_level)
}

/// "Created", "Sent": how the report of a successful write starts.
fn is_past_tense(word: &str) -> bool {
    word.ends_with("ed") && !is_listed(word, "unexpected unhandled unauthorized failed")
        || is_listed(word, "sent wrote set successfully")
}

fn is_listed(word: &str, list: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed == word)
}

fn normalize_name(name: &str) -> String {
    name.chars().take(32).filter(|c| c.is_alphanumeric()).map(|c| c.to_ascii_lowercase()).collect()
}
