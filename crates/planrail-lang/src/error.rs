//! Runtime errors of a plan.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Label;

/// An error in a running plan. Its message has a summary and a detail, because the replanner may see only the summary.
#[derive(Clone, Debug, PartialEq)]
pub struct RuntimeError(Box<ErrorParts>);

#[derive(Clone, Debug, PartialEq)]
struct ErrorParts {
    class: ErrorClass,
    summary: String,
    detail: Option<String>,
    label: Label,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorClass {
    Type,
    Value,
    Key,
    Index,
    Attribute,
    Name,
    ZeroDivision,
    Overflow,
    StopIteration,
    Assertion,
    /// An `Exception` that the plan raised.
    Exception,
    /// A `RuntimeError` or `ToolError` that the plan raised.
    Runtime,
    /// A `TimeoutError` that the plan raised.
    Timeout,
    /// `re.error`.
    Pattern,
    /// `csv.Error`.
    Csv,
    /// `decimal.InvalidOperation`.
    InvalidOperation,
    /// `statistics.StatisticsError`.
    Statistics,
    /// `UnicodeEncodeError` or `UnicodeDecodeError`.
    Unicode,
    /// `binascii.Error`.
    Base64,
    /// `zoneinfo.ZoneInfoNotFoundError`.
    ZoneNotFound,
    /// The `ValueError` or `SyntaxError` of `ast.literal_eval`.
    Literal,
    /// A tool, `ask` or `explore` failed.
    Tool,
    /// Valid Python that Planrail does not implement.
    Unsupported,
    Limit,
    Rule,
    /// A write was held back because it depends on a suspect result.
    Suspect,
    Denied,
    GaveUp,
    /// The plan called `replan()`.
    Replan,
}

/// The exceptions that a plan can name, and the classes that each catches. An empty list catches all.
/// `raise` uses the first class.
pub(crate) const EXCEPTIONS: &[(&str, &[ErrorClass])] = {
    use ErrorClass::*;
    &[
        ("Exception", &[]),
        ("BaseException", &[]),
        ("ToolError", &[Tool, Runtime]),
        ("RuntimeError", &[Runtime, Tool]),
        ("TimeoutError", &[Timeout]),
        ("KeyError", &[Key, ZoneNotFound]),
        ("IndexError", &[Index]),
        ("LookupError", &[Key, Index, ZoneNotFound]),
        ("ValueError", &[Value, Statistics, Unicode, Base64, Literal]),
        ("SyntaxError", &[Literal]),
        ("UnicodeError", &[Unicode]),
        ("UnicodeDecodeError", &[Unicode]),
        ("UnicodeEncodeError", &[Unicode]),
        ("TypeError", &[Type]),
        ("AttributeError", &[Attribute]),
        ("NameError", &[Name]),
        ("ZeroDivisionError", &[ZeroDivision]),
        ("OverflowError", &[Overflow]),
        ("ArithmeticError", &[ZeroDivision, Overflow, InvalidOperation]),
        ("StopIteration", &[StopIteration]),
        ("AssertionError", &[Assertion]),
        ("binascii.Error", &[Base64]),
        ("csv.Error", &[Csv]),
        ("decimal.DivisionByZero", &[ZeroDivision]),
        ("decimal.InvalidOperation", &[InvalidOperation]),
        ("json.JSONDecodeError", &[Value]),
        ("re.error", &[Pattern]),
        ("statistics.StatisticsError", &[Statistics]),
        ("zoneinfo.ZoneInfoNotFoundError", &[ZoneNotFound]),
    ]
};

impl RuntimeError {
    /// `summary` may contain type names and plan source, and must never quote a value.
    pub fn new(class: ErrorClass, summary: impl Into<String>) -> Self {
        Self(Box::new(ErrorParts { class, summary: summary.into(), detail: None, label: Label::NONE }))
    }

    /// Adds the detail, which may quote values or a tool's output.
    #[must_use]
    pub fn with_detail(mut self, detail: impl Into<String>) -> Self {
        self.0.detail = Some(detail.into());
        self
    }

    /// Adds the label of the values that the error, and therefore its detail, depends on.
    #[must_use]
    pub fn with_label(mut self, label: &Label) -> Self {
        self.0.label.join(label);
        self
    }

    pub fn class(&self) -> ErrorClass {
        self.0.class
    }

    pub fn summary(&self) -> &str {
        &self.0.summary
    }

    pub fn detail(&self) -> Option<&str> {
        self.0.detail.as_deref()
    }

    pub fn label(&self) -> &Label {
        &self.0.label
    }
}

impl fmt::Display for RuntimeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.detail() {
            Some(detail) => write!(f, "{}: {detail}", self.summary()),
            None => f.write_str(self.summary()),
        }
    }
}

impl std::error::Error for RuntimeError {}

impl ErrorClass {
    /// The name of its Python exception.
    pub(crate) fn get_exception_name(self) -> &'static str {
        EXCEPTIONS
            .iter()
            .find(|(_, classes)| classes.first() == Some(&self))
            .map_or("Exception", |(name, _)| name)
    }

    /// Whether any `except` can catch it.
    pub fn is_catchable(self) -> bool {
        !matches!(
            self,
            Self::Unsupported
                | Self::Limit
                | Self::Rule
                | Self::Suspect
                | Self::Denied
                | Self::GaveUp
                | Self::Replan
        )
    }
}
