//! Strings with cheap appends and cheap indexing by code point.

use std::fmt;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use rpds::VectorSync;

use super::{Result, check_text_size};

/// Up to this many bytes, copying and scanning are faster than a rope.
const MAX_SHORT_BYTES: usize = 256;

#[derive(Clone)]
pub struct Text(Storage);

#[derive(Clone)]
enum Storage {
    Short(Arc<str>),
    Long(Arc<Rope>),
}

/// `s += piece` only records the piece. The pieces are joined on the first read.
struct Rope {
    pieces: Option<VectorSync<Arc<str>>>,
    joined: OnceLock<Arc<str>>,
    /// Separate from `joined`, so that a read by the host does not change the fuel that a plan consumes.
    is_join_unpaid: AtomicBool,
    bytes: usize,
    chars: usize,
    /// The byte offset of every `MAX_SHORT_BYTES`th code point. Unused for ASCII text.
    checkpoints: OnceLock<Vec<usize>>,
}

impl Text {
    pub fn as_str(&self) -> &str {
        self.get_joined()
    }

    /// Its length in bytes, without joining it.
    pub(crate) fn size(&self) -> usize {
        match &self.0 {
            Storage::Short(text) => text.len(),
            Storage::Long(long) => long.bytes,
        }
    }

    /// Its length in code points.
    pub(crate) fn count(&self) -> usize {
        match &self.0 {
            Storage::Short(text) => text.chars().count(),
            Storage::Long(long) => long.chars,
        }
    }

    /// The number of bytes that the first read has to copy. Later calls return 0.
    pub(crate) fn take_join_cost(&self) -> usize {
        match &self.0 {
            Storage::Long(long) if long.is_join_unpaid.swap(false, Ordering::Relaxed) => long.bytes,
            _ => 0,
        }
    }

    pub(crate) fn concat(&self, other: &Self) -> Result<Self> {
        let bytes = self.size() + other.size();
        check_text_size(bytes)?;
        let Storage::Long(long) = &self.0 else { return Ok([self.as_str(), other].concat().into()) };
        let mut pieces = match (long.joined.get(), &long.pieces) {
            (None, Some(pieces)) => pieces.clone(),
            _ => VectorSync::new_sync().push_back(self.get_joined().clone()),
        };
        match pieces.last().filter(|last| last.len() + other.size() <= MAX_SHORT_BYTES) {
            Some(last) => _ = pieces.set_mut(pieces.len() - 1, [last, other.as_str()].concat().into()),
            None => pieces.push_back_mut(other.get_joined().clone()),
        }
        Ok(Self::new_long(Some(pieces), OnceLock::new(), bytes, long.chars + other.count()))
    }

    /// The byte offset of a code point, or of the end.
    pub(crate) fn get_byte_offset(&self, char_index: usize) -> usize {
        let (from, skip) = match &self.0 {
            Storage::Long(long) if long.bytes == long.chars => return char_index.min(long.bytes),
            Storage::Long(long) => (
                self.get_checkpoints(long).get(char_index / MAX_SHORT_BYTES).copied(),
                char_index % MAX_SHORT_BYTES,
            ),
            Storage::Short(_) => (Some(0), char_index),
        };
        from.and_then(|from| Some(from + self.get(from..)?.char_indices().nth(skip)?.0))
            .unwrap_or(self.size())
    }

    /// The number of code points before a byte offset.
    pub(crate) fn get_char_index(&self, offset: usize) -> usize {
        let (char_count, from) = match &self.0 {
            Storage::Long(long) if long.bytes == long.chars => return offset,
            Storage::Long(long) => {
                let checkpoints = self.get_checkpoints(long);
                let checkpoint =
                    checkpoints.partition_point(|checkpoint| *checkpoint <= offset).saturating_sub(1);
                (checkpoint * MAX_SHORT_BYTES, checkpoints.get(checkpoint).copied().unwrap_or(0))
            }
            Storage::Short(_) => (0, 0),
        };
        char_count + self.get(from..offset).map_or(0, |rest| rest.chars().count())
    }

    /// The text between two positions, counted in code points.
    pub(crate) fn slice_chars(&self, start: usize, end: usize) -> &str {
        self.get(self.get_byte_offset(start)..self.get_byte_offset(end)).unwrap_or_default()
    }

    fn get_checkpoints<'a>(&self, long: &'a Rope) -> &'a [usize] {
        long.checkpoints
            .get_or_init(|| self.char_indices().step_by(MAX_SHORT_BYTES).map(|(offset, _)| offset).collect())
    }

    fn get_joined(&self) -> &Arc<str> {
        match &self.0 {
            Storage::Short(text) => text,
            Storage::Long(long) => long.joined.get_or_init(|| {
                let mut text = String::with_capacity(long.bytes);
                text.extend(long.pieces.iter().flatten().map(|piece| &**piece));
                text.into()
            }),
        }
    }

    fn new_long(
        pieces: Option<VectorSync<Arc<str>>>,
        joined: OnceLock<Arc<str>>,
        bytes: usize,
        chars: usize,
    ) -> Self {
        let is_join_unpaid = pieces.is_some().into();
        Self(Storage::Long(Arc::new(Rope {
            pieces,
            joined,
            is_join_unpaid,
            bytes,
            chars,
            checkpoints: OnceLock::new(),
        })))
    }
}

impl From<Arc<str>> for Text {
    fn from(text: Arc<str>) -> Self {
        if text.len() <= MAX_SHORT_BYTES {
            return Self(Storage::Short(text));
        }
        let (bytes, chars) = (text.len(), text.chars().count());
        Self::new_long(None, text.into(), bytes, chars)
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Arc::<str>::from(text).into()
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        Arc::<str>::from(text).into()
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl PartialEq for Text {
    fn eq(&self, other: &Self) -> bool {
        self.size() == other.size() && self.as_str() == other.as_str()
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}
