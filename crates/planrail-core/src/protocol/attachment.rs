//! A file that accompanies a goal or a model request.

use std::fmt;
use std::sync::Arc;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const PDF_TYPE: &str = "application/pdf";
const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const MAX_METADATA_FIELD_BYTES: usize = 255;

/// A file. Its name and its content are untrusted.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Attachment {
    /// The file's name.
    #[serde(default)]
    pub name: String,
    /// The media type. Images and PDFs are recognized from their content, so it may be empty.
    #[serde(default)]
    pub mime_type: String,
    /// The content, in standard base64 with padding.
    pub data: Arc<str>,
}

/// The reason that an attachment is invalid.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct AttachmentError(String);

impl Attachment {
    /// The maximum number of attachments of one run.
    pub const MAX_COUNT: usize = 20;
    /// The maximum decoded size of all attachments of one run.
    pub const MAX_TOTAL_BYTES: usize = 20_000_000;

    /// Encodes `bytes`.
    pub fn from_bytes(name: impl Into<String>, bytes: &[u8]) -> Self {
        Self { name: name.into(), mime_type: String::new(), data: BASE64_STANDARD.encode(bytes).into() }
    }

    /// Parses a URL of the form `data:TYPE;base64,DATA`.
    pub fn from_data_url(name: impl Into<String>, url: &str) -> Result<Self, AttachmentError> {
        let (mime_type, data) = split_data_url(url).ok_or_else(|| {
            AttachmentError("an attachment's URL must have the form `data:TYPE;base64,DATA`".into())
        })?;
        Ok(Self { name: name.into(), mime_type: mime_type.into(), data: data.into() })
    }

    /// Formats the file as `data:TYPE;base64,DATA`.
    pub fn to_data_url(&self) -> String {
        format!("data:{};base64,{}", self.mime_type, self.data)
    }

    /// Returns the size of the decoded content in bytes.
    pub fn get_byte_count(&self) -> usize {
        self.data.trim_end_matches('=').len() * 3 / 4
    }

    /// Whether `mime_type` is that of a PDF. Any other file of a model request is an image.
    pub fn is_pdf(&self) -> bool {
        self.mime_type == PDF_TYPE
    }

    /// Checks the limits and the encoding of a run's `attachments`.
    pub fn validate_all(attachments: &[Self]) -> Result<(), AttachmentError> {
        let total_bytes: usize = attachments.iter().map(Self::get_byte_count).sum();
        if attachments.len() > Self::MAX_COUNT {
            let (count, limit) = (attachments.len(), Self::MAX_COUNT);
            return Err(AttachmentError(format!("there are {count} attachments, and the limit is {limit}")));
        }
        if total_bytes > Self::MAX_TOTAL_BYTES {
            let limit = Self::MAX_TOTAL_BYTES / 1_000_000;
            return Err(AttachmentError(format!(
                "the attachments have {total_bytes} bytes in total, and the limit is {limit} MB"
            )));
        }
        for (index, Self { name, mime_type, data }) in attachments.iter().enumerate() {
            let problem = if name.len().max(mime_type.len()) > MAX_METADATA_FIELD_BYTES {
                format!("has a `name` or `mime_type` longer than {MAX_METADATA_FIELD_BYTES} bytes")
            } else if !is_base64(data) {
                "has `data` that is not standard base64 with padding and without line breaks".to_owned()
            } else {
                continue;
            };
            return Err(AttachmentError(format!("`attachments[{index}]` {problem}")));
        }
        Ok(())
    }

    /// Returns the content, if it is UTF-8 text.
    pub(crate) fn decode_text(&self) -> Option<String> {
        let text = String::from_utf8(BASE64_STANDARD.decode(&*self.data).ok()?).ok()?;
        (!text.contains('\0')).then(|| text.trim_start_matches('\u{feff}').to_owned())
    }
}

impl fmt::Debug for Attachment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Attachment({:?}, {:?}, {} bytes)", self.name, self.mime_type, self.get_byte_count())
    }
}

/// Returns the media type of the base64 text `data`, if it is one that models read: an image or a PDF.
/// The content's signature takes precedence over `declared_type`, since providers reject a mismatch.
pub(crate) fn detect_media_type(data: &str, declared_type: &str) -> Option<&'static str> {
    let [png, jpeg, gif, webp] = IMAGE_TYPES;
    let prefix = data.get(..16).and_then(|prefix| BASE64_STANDARD.decode(prefix).ok()).unwrap_or_default();
    match prefix.as_slice() {
        [0x89, b'P', b'N', b'G', ..] => Some(png),
        [0xff, 0xd8, 0xff, ..] => Some(jpeg),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some(gif),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P'] => Some(webp),
        [b'%', b'P', b'D', b'F', b'-', ..] => Some(PDF_TYPE),
        _ if data.is_empty() => None,
        _ => {
            IMAGE_TYPES.into_iter().chain([PDF_TYPE]).find(|known| known.eq_ignore_ascii_case(declared_type))
        }
    }
}

/// Returns the media type, without parameters, and the data of a base64 `data:` URL.
pub(crate) fn split_data_url(url: &str) -> Option<(&str, &str)> {
    let (header, data) = url.strip_prefix("data:")?.split_once(',')?;
    Some((header.strip_suffix(";base64")?.split(';').next()?, data))
}

pub(crate) fn is_base64(data: &str) -> bool {
    BASE64_STANDARD.decode(data).is_ok()
}
