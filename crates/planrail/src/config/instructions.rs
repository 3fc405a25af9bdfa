//! The config's `instructions`.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::source::BYTE_ORDER_MARK;

/// Standing text for the models.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "expected a text, or `{\"file\": PATH}`")]
pub enum Instructions {
    /// The text itself.
    Text(String),
    /// A UTF-8 file, which is read whenever a run starts.
    File {
        /// Its path, relative to the config's directory.
        file: PathBuf,
    },
}

impl Default for Instructions {
    fn default() -> Self {
        Self::Text(String::new())
    }
}

impl Instructions {
    pub(crate) fn read_text(&self) -> Result<String, String> {
        match self {
            Self::Text(text) => Ok(text.clone()),
            Self::File { file } => std::fs::read_to_string(file)
                .map(|text| text.trim_start_matches(BYTE_ORDER_MARK).replace("\r\n", "\n"))
                .map_err(|error| {
                    format!("the `instructions` file `{}` cannot be read: {error}", file.display())
                }),
        }
    }
}
