//! A short path into nested containers, packed into one integer because the analysis copies and compares many.

const STEP_BITS: usize = 10;
const STEP_MASK: u64 = (1 << STEP_BITS) - 1;
const MAX_LENGTH: usize = 6;

/// One step into a container. The code 0 ends a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PathSegment(u64);

/// The first step is in the lowest bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Path(u64);

impl PathSegment {
    pub const ANY: Self = Self(1);
    /// From a view or an iterator to the container that it reads.
    pub const VIEW: Self = Self(2);
    const FIRST_INDEX: u64 = 3;
    const FIRST_KEY: u64 = 32;

    /// An index into a tuple. Items of lists can move, so they are always `ANY`.
    pub fn from_index(index: usize) -> Self {
        Some(Self::FIRST_INDEX.saturating_add(index as u64))
            .filter(|code| *code < Self::FIRST_KEY)
            .map_or(Self::ANY, Self)
    }

    /// A string literal key, by its index in `AliasAnalysis::keys`.
    pub fn from_key(key_index: usize) -> Self {
        Some(Self::FIRST_KEY + key_index as u64).filter(|code| *code <= STEP_MASK).map_or(Self::ANY, Self)
    }

    pub fn is_index(self) -> bool {
        (Self::FIRST_INDEX..Self::FIRST_KEY).contains(&self.0)
    }

    pub fn get_key_index(self) -> Option<usize> {
        self.0.checked_sub(Self::FIRST_KEY).map(|index| index as usize)
    }

    pub fn may_equal(self, other: Self) -> bool {
        self == other || self.includes(other) || other.includes(self)
    }

    fn includes(self, other: Self) -> bool {
        self == other || (self == Self::ANY && other != Self::VIEW)
    }
}

impl Path {
    pub const EMPTY: Self = Self(0);
    /// Any child.
    pub const CHILD: Self = Self(PathSegment::ANY.0);

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn len(self) -> usize {
        ((u64::BITS - self.0.leading_zeros()) as usize).div_ceil(STEP_BITS)
    }

    /// Whether adding a step would drop the last one.
    pub fn is_full(self) -> bool {
        self.len() == MAX_LENGTH
    }

    pub fn iter(self) -> impl DoubleEndedIterator<Item = PathSegment> {
        (0..self.len()).map(move |index| PathSegment(self.0 >> (index * STEP_BITS) & STEP_MASK))
    }

    pub fn contains(self, segment: PathSegment) -> bool {
        self.iter().any(|own| own == segment)
    }

    /// Whether it leads to the value itself, or to a container that the value is a view of.
    pub fn has_only_views(self) -> bool {
        self.is_empty() || (self.0 & STEP_MASK == PathSegment::VIEW.0 && self.skip(1).has_only_views())
    }

    pub fn split_first(self) -> Option<(PathSegment, Self)> {
        (!self.is_empty()).then_some((PathSegment(self.0 & STEP_MASK), self.skip(1)))
    }

    pub fn skip(self, step_count: usize) -> Self {
        Self(self.0 >> (step_count * STEP_BITS))
    }

    /// The steps of both, truncated to the maximum length.
    pub fn concat(self, suffix: Self) -> Self {
        Self((self.0 | suffix.0 << (self.len() * STEP_BITS)) & ((1 << (MAX_LENGTH * STEP_BITS)) - 1))
    }

    /// Whether one may be a prefix of the other.
    pub fn may_overlap(self, other: Self) -> bool {
        self.all_pairs(other, PathSegment::may_equal)
    }

    /// Whether every path that `inner` stands for starts with one that this stands for.
    pub fn is_prefix_of(self, inner: Self) -> bool {
        self.is_empty() || (self.len() <= inner.len() && self.all_pairs(inner, PathSegment::includes))
    }

    /// Whether `predicate` is true of the steps at each position that both paths have.
    fn all_pairs(self, other: Self, predicate: fn(PathSegment, PathSegment) -> bool) -> bool {
        let (mut left, mut right) = (self.0, other.0);
        while left != 0
            && right != 0
            && predicate(PathSegment(left & STEP_MASK), PathSegment(right & STEP_MASK))
        {
            (left, right) = (left >> STEP_BITS, right >> STEP_BITS);
        }
        left == 0 || right == 0
    }
}

impl From<PathSegment> for Path {
    fn from(segment: PathSegment) -> Self {
        Self(segment.0)
    }
}
