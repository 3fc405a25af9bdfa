//! The abstract domain: which objects a value may share with variables, and which of its parts may be out of date.

use super::path::{Path, PathSegment};
use crate::check::flow::Join;
use crate::program::{Name, Span};

/// Links and duplicates above this number are widened to escapes, which bounds the work for each statement.
pub const MAX_ALIASES: usize = 32;
const MAX_ESCAPES: usize = 8;

/// Any two values that may contain the same object have a link between them, or have both escaped.
#[derive(Clone, Default, PartialEq)]
pub struct AliasFacts {
    pub kind: ValueKind,
    pub aliases: Vec<Alias>,
    /// Pairs of paths in this value that may lead to the same object.
    pub duplicates: Vec<(Path, Path)>,
    /// An object at or below one of these paths may be in any other value that has escaped.
    pub escaped: Vec<Path>,
    pub annotations: Vec<Annotation>,
    pub loop_key: Option<LoopKey>,
    /// A path of a link was too long, so the links stand for everything below their paths, and must escape.
    pub has_truncated_aliases: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ValueKind {
    #[default]
    Unassigned,
    /// A scalar that is not iterable.
    Number,
    /// Neither an object nor a container of objects.
    Scalar,
    Dict,
    Tuple,
    Any,
}

/// The object at `value_path` in this value may be the object at `path` in the variable `name`.
#[derive(Clone, Copy, PartialEq)]
pub struct Alias {
    pub value_path: Path,
    pub name: Name,
    pub path: Path,
}

/// A property that the object at `path` may have.
#[derive(Clone, Copy, PartialEq)]
pub struct Annotation {
    pub path: Path,
    /// It also applies to every object below `path`.
    pub is_recursive: bool,
    pub kind: AnnotationKind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum AnnotationKind {
    /// Indexing it inserts a missing key.
    DefaultDict,
    /// `log` has a later version, which differs at `key`. With `span`, that mutation invalidates its iterators.
    Stale { log: Name, key: PathSegment, span: Option<Span> },
}

/// The value is definitely a key or an index that a loop has reached.
#[derive(Clone, Copy, PartialEq)]
pub struct LoopKey {
    /// The variable for the loop's remaining items.
    pub source: Name,
    /// The value is a pair whose first item is the key.
    pub is_in_pair: bool,
    /// The type that the loop's container must have for this to be true, unless that is certain.
    pub required_type: Option<&'static str>,
}

pub fn insert_unique<T: PartialEq>(items: &mut Vec<T>, item: T) {
    if !items.contains(&item) {
        items.push(item);
    }
}

impl Alias {
    /// Whether both ends are whole variables or their views. Such links detect a mutation during iteration.
    pub fn is_top_level(&self) -> bool {
        self.value_path.has_only_views() && self.path.has_only_views()
    }
}

impl Join for AliasFacts {
    fn join(&mut self, other: &Self) {
        if self != other {
            *self = std::mem::take(self).union(other.clone());
        }
    }
}

impl ValueKind {
    pub fn is_scalar(self) -> bool {
        matches!(self, Self::Number | Self::Scalar)
    }

    fn join(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unassigned, kind) | (kind, Self::Unassigned) => kind,
            _ if self == other => self,
            _ if self.is_scalar() && other.is_scalar() => Self::Scalar,
            _ => Self::Any,
        }
    }
}

impl Annotation {
    pub fn is_stale(&self) -> bool {
        matches!(self.kind, AnnotationKind::Stale { .. })
    }

    fn implies(&self, other: &Self) -> bool {
        let implies_kind = || match (self.kind, other.kind) {
            (
                AnnotationKind::Stale { log, key, .. },
                AnnotationKind::Stale { log: other_log, key: other_key, .. },
            ) => {
                log == other_log
                    && (key == other_key || key == PathSegment::ANY)
                    && other.get_invalidating_span().is_none()
            }
            (kind, other_kind) => kind == other_kind,
        };
        self == other || (self.is_recursive && implies_kind() && self.path.is_prefix_of(other.path))
    }

    /// The span of the mutation, if it invalidates a value that is, or is a view of, the annotated object.
    pub fn get_invalidating_span(&self) -> Option<Span> {
        let AnnotationKind::Stale { span, .. } = self.kind else { return None };
        span.filter(|_| self.path.has_only_views())
    }
}

impl AliasFacts {
    /// A value that shares no object.
    pub fn new(kind: ValueKind) -> Self {
        Self { kind, ..Self::default() }
    }

    pub fn fresh() -> Self {
        Self::new(ValueKind::Any)
    }

    pub fn with_kind(self, kind: ValueKind) -> Self {
        Self { kind, ..self }
    }

    /// A value that is either `self` or `other`.
    pub fn union(mut self, other: Self) -> Self {
        self.loop_key = match (self.kind, other.kind) {
            (ValueKind::Unassigned, _) => other.loop_key,
            (_, ValueKind::Unassigned) => self.loop_key,
            _ => self.loop_key.filter(|_| self.loop_key == other.loop_key),
        };
        self.kind = self.kind.join(other.kind);
        self.has_truncated_aliases |= other.has_truncated_aliases;
        other.aliases.into_iter().for_each(|alias| insert_unique(&mut self.aliases, alias));
        other.duplicates.into_iter().for_each(|(left, right)| self.add_duplicate(left, right));
        other.escaped.into_iter().for_each(|path| self.add_escape(path));
        other.annotations.into_iter().for_each(|annotation| self.add_annotation(annotation));
        self
    }

    /// The child at `segment`.
    pub fn select_one_child(self, segment: PathSegment) -> Self {
        let mut child = self.select_all_children(segment);
        child.duplicates.retain(|(left, right)| {
            !left.is_empty() && !right.is_empty() && (left != right || left.contains(PathSegment::ANY))
        });
        child
    }

    /// The children at `segment`. Unlike `select_one_child`, it keeps the duplicates among them, for a following `wrap`.
    pub fn select_all_children(mut self, segment: PathSegment) -> Self {
        let enter = |path: &mut Path| {
            path.split_first().is_none_or(|(first, rest)| {
                *path = rest;
                first.may_equal(segment)
            })
        };
        self.extend_top_level_links(if self.kind == ValueKind::Tuple || !segment.is_index() {
            segment
        } else {
            PathSegment::ANY
        });
        self.aliases.retain_mut(|alias| enter(&mut alias.value_path));
        self.duplicates.retain_mut(|(left, right)| enter(left) && enter(right));
        self.escaped.retain_mut(enter);
        self.annotations.retain_mut(|annotation| {
            if annotation.path.is_empty() { annotation.is_recursive } else { enter(&mut annotation.path) }
        });
        let loop_key = self.loop_key.filter(|key| key.is_in_pair && segment == PathSegment::from_index(0));
        self.loop_key = loop_key.map(|key| LoopKey { is_in_pair: false, ..key });
        self.kind = if self.kind.is_scalar() { ValueKind::Scalar } else { ValueKind::Any };
        self
    }

    /// An item that iteration yields. The keys of a dict are immutable.
    pub fn select_one_item(self) -> Self {
        if self.kind == ValueKind::Dict { Self::fresh() } else { self.select_one_child(PathSegment::ANY) }
    }

    /// All items that iteration yields, as `select_all_children` returns them.
    pub fn select_all_items(self) -> Self {
        if self.kind == ValueKind::Dict { Self::fresh() } else { self.select_all_children(PathSegment::ANY) }
    }

    /// A new container with this value at `segment`.
    pub fn wrap(mut self, segment: PathSegment) -> Self {
        self.has_truncated_aliases |= self.aliases.iter().any(|alias| alias.value_path.is_full());
        self.annotations
            .iter_mut()
            .for_each(|annotation| annotation.is_recursive |= annotation.path.is_full());
        let too_long = self.duplicates.extract_if(.., |(left, right)| left.is_full() || right.is_full());
        self.escaped.extend(too_long.flat_map(<[Path; 2]>::from));
        self.iter_paths_mut().for_each(|path| *path = Path::from(segment).concat(*path));
        Self { kind: ValueKind::Any, loop_key: None, ..self }
    }

    /// A new container with the same children under the same keys and indices.
    pub fn copy(mut self) -> Self {
        self.clear_top_level_staleness();
        self.extend_top_level_links(PathSegment::ANY);
        let paths = self.aliases.iter_mut().map(|alias| &mut alias.value_path).chain(&mut self.escaped);
        paths.filter(|path| path.is_empty()).for_each(|path| *path = Path::CHILD);
        self
    }

    /// A `copy` whose children may be at other indices.
    pub fn copy_reordered(self) -> Self {
        let mut copy = self.copy();
        for path in copy.iter_paths_mut() {
            if let Some((_, rest)) = path.split_first().filter(|(first, _)| first.is_index()) {
                *path = Path::CHILD.concat(rest);
            }
        }
        let kind = if copy.kind == ValueKind::Tuple { ValueKind::Any } else { copy.kind };
        Self { kind, loop_key: None, ..copy }
    }

    /// Records that the top-level object is the latest version.
    pub fn clear_top_level_staleness(&mut self) {
        self.annotations.retain_mut(|annotation| {
            let is_top_level = annotation.is_stale() && annotation.path.is_empty();
            annotation.path = if is_top_level { Path::CHILD } else { annotation.path };
            !is_top_level || annotation.is_recursive
        });
    }

    pub fn add_duplicate(&mut self, left: Path, right: Path) {
        if self.duplicates.contains(&(left, right)) || (self.is_escaped_at(left) && self.is_escaped_at(right))
        {
            return;
        }
        // An object that may contain itself has no finite set of paths.
        let may_be_cyclic = left.len() != right.len() && left.may_overlap(right);
        if may_be_cyclic || self.duplicates.len() >= MAX_ALIASES || left.is_full() || right.is_full() {
            self.add_escape(left);
            self.add_escape(right);
        } else {
            self.duplicates.push((left, right));
        }
    }

    pub fn is_escaped_at(&self, path: Path) -> bool {
        self.escaped.iter().any(|outer| outer.is_prefix_of(path))
    }

    pub fn add_escape(&mut self, path: Path) {
        if !self.is_escaped_at(path) {
            let path = if self.escaped.len() >= MAX_ESCAPES && !path.is_empty() { Path::CHILD } else { path };
            self.escaped.retain(|inner| !path.is_prefix_of(*inner));
            self.escaped.push(path);
        }
    }

    pub fn add_annotation(&mut self, mut annotation: Annotation) {
        if self.annotations.iter().any(|known| known.implies(&annotation)) {
            return;
        }
        if self.annotations.len() >= MAX_ALIASES && annotation.get_invalidating_span().is_none() {
            let kind = match annotation.kind {
                AnnotationKind::Stale { log, .. } => {
                    AnnotationKind::Stale { log, key: PathSegment::ANY, span: None }
                }
                AnnotationKind::DefaultDict => AnnotationKind::DefaultDict,
            };
            annotation = Annotation { path: Path::EMPTY, is_recursive: true, kind };
        }
        if annotation.is_recursive {
            self.annotations.retain(|known| !annotation.implies(known));
        }
        self.annotations.push(annotation);
    }

    /// Makes each link of the top-level object end at its child `segment` in the linked variable.
    fn extend_top_level_links(&mut self, segment: PathSegment) {
        for alias in self.aliases.iter_mut().filter(|alias| alias.value_path.is_empty()) {
            self.has_truncated_aliases |= alias.path.is_full();
            if !self.has_truncated_aliases {
                alias.path = alias.path.concat(segment.into());
            }
        }
    }

    fn iter_paths_mut(&mut self) -> impl Iterator<Item = &mut Path> {
        (self.aliases.iter_mut().map(|alias| &mut alias.value_path))
            .chain(self.duplicates.iter_mut().flat_map(|(left, right)| [left, right]))
            .chain(&mut self.escaped)
            .chain(self.annotations.iter_mut().map(|annotation| &mut annotation.path))
    }
}

impl AnnotationKind {
    /// For an annotation whose path is too imprecise to justify rejecting a plan.
    pub fn without_span(self) -> Self {
        match self {
            Self::Stale { log, key, .. } => Self::Stale { log, key, span: None },
            Self::DefaultDict => self,
        }
    }
}
