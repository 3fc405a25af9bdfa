//! Provenance labels.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The names of some fields of a tool's result.
pub type FieldNames = Arc<[Arc<str>]>;

/// One tool whose result went into a value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Source {
    pub server: Arc<str>,
    pub tool: Arc<str>,
    /// The line of the plan that called it.
    pub line: u32,
    /// If set, only these fields of the result, and the containers that lead to them, went into the value.
    /// If it is empty, the value refers to the result and holds none of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fields: Option<FieldNames>,
}

/// A result that went into a value, and that the plan may have misread.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Suspect {
    pub suspicion: Suspicion,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Suspicion {
    /// The result says that there are more rows: in `field`, which is a spelling of a known paging field and so
    /// safe to show to a planner, or else in prose.
    Partial { field: Option<Arc<str>> },
    /// Text of unknown shape was counted, iterated or indexed.
    TextAsRows,
    /// A record of unknown shape was counted or iterated.
    RecordAsRows,
    /// The result's type is not that of its known shape.
    WrongType,
    /// A field or an item of the result differs from its known shape.
    WrongFields,
}

/// A set of sources and suspects. The empty label marks literals of the user or of a trusted plan.
///
/// It keeps one entry for each tool, with the latest line, so the catalog bounds its size however
/// long a chain of calls grows. It is serialized as its sources alone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Label(Option<Arc<Entries>>);

#[derive(Debug, PartialEq, Eq)]
struct Entries {
    sources: Vec<Source>,
    suspects: Vec<Suspect>,
}

impl Label {
    pub const NONE: Self = Self(None);

    pub fn of(source: Source) -> Self {
        Self::new(vec![source], Vec::new())
    }

    pub fn from_suspect(suspect: Suspect) -> Self {
        Self::new(vec![suspect.source.to_reference()], vec![suspect])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn sources(&self) -> &[Source] {
        self.0.as_deref().map_or(&[], |entries| &entries.sources)
    }

    /// This includes those that the plan has since tested for. `Evaluator::get_suspects` leaves them out.
    pub fn suspects(&self) -> &[Suspect] {
        self.0.as_deref().map_or(&[], |entries| &entries.suspects)
    }

    #[must_use]
    pub fn without_suspects(&self) -> Self {
        Self::new(self.sources().to_vec(), Vec::new())
    }

    /// Whether only some fields of one of its sources went into the value.
    pub fn has_fields(&self) -> bool {
        self.sources().iter().any(|source| source.fields.is_some())
    }

    /// The sources whose data went into the value, without the suspects.
    #[must_use]
    pub fn without_references(&self) -> Self {
        let is_reference = |source: &&Source| source.fields.as_ref().is_some_and(|fields| fields.is_empty());
        Self::new(self.sources().iter().filter(|source| !is_reference(source)).cloned().collect(), Vec::new())
    }

    /// The label of a value that refers to the same results and holds none of their data.
    pub(crate) fn to_references(&self) -> Self {
        Self::new(self.sources().iter().map(Source::to_reference).collect(), self.suspects().to_vec())
    }

    /// Adds the sources and suspects of `other`.
    pub fn join(&mut self, other: &Self) {
        if self.covers(other) {
            return;
        }
        if other.covers(self) {
            return self.clone_from(other);
        }
        let mut sources = [self.sources(), other.sources()].concat();
        sources.sort_by(|a, b| (&a.server, &a.tool, b.line).cmp(&(&b.server, &b.tool, a.line)));
        sources.dedup_by(|duplicate, kept| {
            let is_duplicate = duplicate.is_same_tool(kept);
            if is_duplicate {
                kept.add_fields(duplicate);
            }
            is_duplicate
        });
        let mut suspects = [self.suspects(), other.suspects()].concat();
        suspects.sort_by(|a, b| b.cmp(a));
        suspects.dedup_by(|a, b| b.covers(a));
        *self = Self::new(sources, suspects);
    }

    #[must_use]
    pub fn joined(&self, other: &Self) -> Self {
        let mut label = self.clone();
        label.join(other);
        label
    }

    pub(crate) fn covers(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (_, None) => true,
            (None, Some(_)) => false,
            (Some(left), Some(right)) => {
                Arc::ptr_eq(left, right)
                    || right
                        .sources
                        .iter()
                        .all(|t| left.sources.iter().any(|m| m.covers(t) && m.covers_fields(t)))
                        && right.suspects.iter().all(|t| left.suspects.iter().any(|m| m.covers(t)))
            }
        }
    }

    pub(crate) fn covers_sources(&self, other: &Self) -> bool {
        other.sources().iter().all(|right| self.sources().iter().any(|left| left.covers(right)))
    }

    fn new(sources: Vec<Source>, suspects: Vec<Suspect>) -> Self {
        Self((!sources.is_empty()).then(|| Arc::new(Entries { sources, suspects })))
    }
}

impl Serialize for Label {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.as_ref().map(|entries| &entries.sources).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Label {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::new(Option::deserialize(deserializer)?.unwrap_or_default(), Vec::new()))
    }
}

impl Source {
    /// A whole result of `tool`.
    pub fn new(server: &str, tool: &str, line: u32) -> Self {
        Self { server: server.into(), tool: tool.into(), line, fields: None }
    }

    fn to_reference(&self) -> Self {
        Self { fields: Some(FieldNames::default()), ..self.clone() }
    }

    fn covers_fields(&self, other: &Self) -> bool {
        match (&self.fields, &other.fields) {
            (None, _) => true,
            (Some(_), None) => false,
            (Some(left), Some(right)) => Arc::ptr_eq(left, right) || right.iter().all(|it| left.contains(it)),
        }
    }

    fn add_fields(&mut self, other: &Self) {
        if other.covers_fields(self) {
            self.fields.clone_from(&other.fields);
        } else if let (Some(left), Some(right)) = (&self.fields, &other.fields) {
            self.fields =
                Some(left.iter().chain(right.iter().filter(|it| !left.contains(it))).cloned().collect());
        }
    }

    fn is_same_tool(&self, other: &Self) -> bool {
        self.tool == other.tool && self.server == other.server
    }

    fn covers(&self, other: &Self) -> bool {
        self.is_same_tool(other) && self.line >= other.line
    }
}

impl Suspect {
    pub(crate) fn without_line(&self) -> Self {
        Self { source: Source { line: 0, ..self.source.clone() }, suspicion: self.suspicion.clone() }
    }

    fn covers(&self, other: &Self) -> bool {
        self.suspicion == other.suspicion && self.source.covers(&other.source)
    }
}
