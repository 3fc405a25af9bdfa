//! A config file's text, and the problems found in it, each with its line and column.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};

use jsonc_parser::ast::Object;
use jsonc_parser::common::Ranged;
use jsonc_parser::errors::ParseError;
use jsonc_parser::{CollectOptions, ParseOptions, ast};
use serde::de::DeserializeOwned;

/// An error in loading or editing a config file.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's comment and message describe its fields")]
pub enum ConfigError {
    /// The file cannot be read.
    #[error("cannot read the config `{}`: {error}", path.display())]
    Read { path: PathBuf, error: io::Error },
    /// The file cannot be replaced.
    #[error("cannot write the config `{}`: {error}", path.display())]
    Write { path: PathBuf, error: io::Error },
    /// A search found a file that another user owns.
    #[error("the config `{}` belongs to another user, so it is not used", path.display())]
    ForeignOwner { path: PathBuf },
    /// The file has syntax errors or invalid settings, in order of position.
    #[error("{}", problems.iter().map(|p| format!("{}:{p}", path.display())).collect::<Vec<_>>().join("\n"))]
    Invalid { path: PathBuf, problems: Vec<Problem> },
}

/// One error in a config file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    /// The line, from 1.
    pub line: usize,
    /// The column in characters, from 1.
    pub column: usize,
    /// The description of the error.
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: {}", self.line, self.column, self.message)
    }
}

impl ConfigError {
    pub(super) fn from_read_error(path: &Path, error: io::Error) -> Self {
        Self::Read { path: path.to_owned(), error }
    }

    pub(super) fn at_position(path: &Path, line: usize, column: usize, message: String) -> Self {
        Self::Invalid { path: path.to_owned(), problems: vec![Problem { line, column, message }] }
    }

    pub(super) fn from_parse_error(path: &Path, error: &ParseError) -> Self {
        let message = (JSON_TYPE_NAMES.iter())
            .fold(error.kind().to_string(), |text, (rust_name, json_name)| {
                text.replace(rust_name, json_name)
            });
        Self::at_position(path, error.line_display(), error.column_display(), message)
    }

    pub(super) fn not_an_object(path: &Path) -> Self {
        Self::at_position(path, 1, 1, "a config is an object with the key `mcpServers` or `servers`".into())
    }
}

/// Replaces the Rust type names in serde's messages with JSON terms.
const JSON_TYPE_NAMES: [(&str, &str); 8] = [
    ("unit value", "`null`"),
    ("expected f64", "expected a number"),
    ("expected u16", "expected a whole number up to 65535"),
    ("expected u32", "expected a whole number"),
    ("expected u64", "expected a whole number"),
    ("a nonzero u16", "a whole number from 1 to 65535"),
    ("expected a sequence", "expected a list"),
    ("expected a map", "expected an object"),
];

pub(super) const BYTE_ORDER_MARK: &str = "\u{feff}";

/// JSON with comments and trailing commas. The parser's other extensions would hide syntax errors.
pub(super) const PARSE_OPTIONS: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

pub(super) struct Source<'a> {
    pub path: &'a Path,
    pub root: Object<'a>,
    text: &'a str,
    problems: Vec<Problem>,
}

impl<'a> Source<'a> {
    pub fn parse(path: &'a Path, text: &'a str) -> Result<Self, ConfigError> {
        let text = text.trim_start_matches(BYTE_ORDER_MARK);
        let parsed = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &PARSE_OPTIONS)
            .map_err(|error| ConfigError::from_parse_error(path, &error))?;
        match parsed.value {
            Some(ast::Value::Object(root)) => Ok(Self { path, root, text, problems: Vec::new() }),
            _ => Err(ConfigError::not_an_object(path)),
        }
    }

    pub fn deserialize<T: DeserializeOwned>(&self) -> Result<T, ConfigError> {
        jsonc_parser::parse_to_serde_value(self.text, &PARSE_OPTIONS)
            .map_err(|error| ConfigError::from_parse_error(self.path, &error))
    }

    pub fn add_problem(&mut self, offset: usize, message: String) {
        let before = self.text.get(..offset).unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        self.problems.push(Problem { line, column, message });
    }

    /// Adds a problem at the position of the last of the nested `keys`.
    pub fn add_problem_at_key(&mut self, keys: &[&str], message: String) {
        let (mut object, mut offset) = (Some(&self.root), 0);
        for &key in keys {
            let alias = if key == "mcpServers" { "servers" } else { key };
            let Some(property) = object.and_then(|o| o.get(key).or_else(|| o.get(alias))) else { break };
            (object, offset) = (property.value.as_object(), property.start());
        }
        self.add_problem(offset, message);
    }

    /// Returns an error if any problem has been added.
    pub fn check_problems(&mut self) -> Result<(), ConfigError> {
        if self.problems.is_empty() {
            return Ok(());
        }
        let mut problems = std::mem::take(&mut self.problems);
        problems.sort();
        problems.dedup();
        Err(ConfigError::Invalid { path: self.path.to_owned(), problems })
    }
}
