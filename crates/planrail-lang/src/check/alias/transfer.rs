//! What each operation reads of its operands, and which of their objects its result may contain.

use std::sync::Arc;

use super::AliasAnalysis;
use super::facts::{Alias, AliasFacts, Annotation, AnnotationKind, MAX_ALIASES, ValueKind};
use super::path::{Path, PathSegment};
use crate::ops::{BinOp, CmpOp, Op};
use crate::program::{Expr, Operation};
use crate::{Data, Value};

/// How much of an operand must be up to date.
#[derive(Clone, Copy)]
pub enum ReadDepth {
    /// The operand is only stored or passed on.
    None,
    /// The top-level object, at this key.
    TopLevel(PathSegment),
    Deep {
        is_shallow_for_dict: bool,
    },
}

/// Whether `op` mutates its first operand, and returns that object's next version.
pub fn is_mutation(op: &Op) -> bool {
    match op {
        Op::Spread(inner) => is_mutation(inner),
        _ => matches!(op, Op::Mutator(..) | Op::SetItem | Op::InPlace(_)),
    }
}

/// Whether `op` may return one of its operands, as opposed to a copy of it.
pub fn returns_operand(op: &Op) -> bool {
    match op {
        Op::Spread(inner) => returns_operand(inner),
        Op::RequireBound(_) | Op::Iterate => true,
        _ => {
            matches!(get_builtin_name(op), "get" | "pop" | "setdefault" | "min" | "max" | "sum" | "__next__")
        }
    }
}

pub fn get_builtin_name(op: &Op) -> &'static str {
    match op {
        Op::Function(function, _) => function.name(),
        Op::Method(method, _) => method.name(),
        Op::Mutator(mutator, _) => mutator.name(),
        _ => "",
    }
}

pub fn get_literal_kind(value: &Value) -> ValueKind {
    match value.data {
        Data::Bool(_) | Data::Int(_) | Data::Float(_) => ValueKind::Number,
        Data::Dict(_) => ValueKind::Dict,
        Data::Tuple(_) => ValueKind::Tuple,
        Data::List(_) | Data::Set(_) => ValueKind::Any,
        _ => ValueKind::Scalar,
    }
}

/// Whether `left op= right` can mutate `left`.
pub fn may_mutate_in_place(op: BinOp, left: ValueKind, right: ValueKind) -> bool {
    match op {
        _ if left.is_scalar() || left == ValueKind::Tuple => false,
        BinOp::Mul => true,
        BinOp::Add | BinOp::Sub | BinOp::BitOr | BinOp::BitAnd | BinOp::BitXor => right != ValueKind::Number,
        _ => false,
    }
}

impl AliasAnalysis {
    pub(super) fn get_read_depth(&mut self, operation: &Operation, position: usize) -> ReadDepth {
        let op = &operation.op;
        match (op, get_builtin_name(op), position) {
            _ if op.stores_argument(position) => ReadDepth::None,
            (Op::RequireBound(_) | Op::Compare(CmpOp::Is | CmpOp::IsNot), ..)
            | (_, "isinstance" | "type", 0) => ReadDepth::None,
            (Op::Index | Op::Field(_), _, 0) | (Op::Method(..), "get" | "setdefault", 0) => {
                ReadDepth::TopLevel(self.get_key_segment(operation))
            }
            _ => {
                let reads_deeply =
                    |operand: Value| op.reads_deeply(position, &vec![operand; operation.args.len()]);
                match reads_deeply(Value::list([])) {
                    true => ReadDepth::Deep { is_shallow_for_dict: !reads_deeply(Value::record([])) },
                    false => ReadDepth::TopLevel(PathSegment::ANY),
                }
            }
        }
    }

    /// The step for the key of an operation that accesses one child of its first operand.
    pub(super) fn get_key_segment(&mut self, operation: &Operation) -> PathSegment {
        match &operation.op {
            Op::Field(name) => self.intern_key(name),
            _ => self.get_literal_segment(operation.args.get(1)),
        }
    }

    /// The result of an operation that does not mutate.
    pub(super) fn apply_operation(&mut self, operation: &Operation, mut args: Vec<AliasFacts>) -> AliasFacts {
        let first = |args: Vec<AliasFacts>| args.into_iter().next().unwrap_or_default();
        match &operation.op {
            Op::RequireBound(_) | Op::Iterate => first(args),
            Op::Index | Op::Field(_) => {
                let segment = match operation.args.get(1) {
                    Some(Expr::Literal(Value { data: Data::Int(index @ 0..), .. })) => {
                        usize::try_from(*index).map_or(PathSegment::ANY, PathSegment::from_index)
                    }
                    _ => self.get_key_segment(operation),
                };
                first(args).select_one_child(segment)
            }
            Op::Slice => first(args).copy_reordered(),
            Op::Unpack { star: false, .. } => first(args).copy().with_kind(ValueKind::Tuple),
            Op::Unpack { before, after, .. } => {
                let items = first(args).select_all_items();
                let parts = (0..=before + after).map(|index| match index == *before {
                    true => items.clone().wrap(PathSegment::ANY).wrap(PathSegment::from_index(index)),
                    false => items.clone().wrap(PathSegment::from_index(index)),
                });
                self.build_container(parts.collect()).with_kind(ValueKind::Tuple)
            }
            Op::List => {
                self.build_container(args.into_iter().map(|item| item.wrap(PathSegment::ANY)).collect())
            }
            Op::Tuple => {
                let parts = args
                    .into_iter()
                    .enumerate()
                    .map(|(index, item)| item.wrap(PathSegment::from_index(index)));
                self.build_container(parts.collect()).with_kind(ValueKind::Tuple)
            }
            Op::Dict => {
                let entries = operation.args.iter().step_by(2).zip(args.into_iter().skip(1).step_by(2));
                let parts =
                    entries.map(|(key, value)| value.wrap(self.get_literal_segment(Some(key)))).collect();
                self.build_container(parts).with_kind(ValueKind::Dict)
            }
            Op::Merge => self
                .build_container(args.into_iter().map(AliasFacts::copy).collect())
                .with_kind(ValueKind::Dict),
            Op::Binary(op) | Op::InPlace(op) => {
                let right = args.pop().unwrap_or_default();
                self.apply_binary(*op, first(args), right)
            }
            Op::Function(_, keywords) | Op::Method(_, keywords) => {
                let named = args.split_off(args.len().saturating_sub(keywords.len()));
                self.apply_builtin(operation, args, keywords.iter().zip(named).collect())
            }
            // The operands are a list and a dict of the arguments, so `min` may return a child of one.
            Op::Spread(inner) if returns_operand(inner) => {
                self.escape_operands(args).select_one_child(PathSegment::ANY)
            }
            Op::Spread(inner)
                if matches!(get_builtin_name(inner), "zip" | "dict") || may_alias_argument_items(inner) =>
            {
                self.escape_operands(
                    args.into_iter()
                        .map(|arguments| arguments.select_all_children(PathSegment::ANY))
                        .collect(),
                )
            }
            Op::Neg | Op::Pos | Op::Not | Op::Truth | Op::Compare(_) => AliasFacts::new(ValueKind::Number),
            Op::Concat | Op::Format { .. } => AliasFacts::new(ValueKind::Scalar),
            _ if is_mutation(&operation.op) => self.escape_operands(args),
            _ => AliasFacts::fresh(),
        }
    }

    /// For a mutation with the operands `args` after its receiver: the key that it changes, and what it stores.
    pub(super) fn apply_mutation(
        &mut self,
        operation: &Operation,
        mut args: Vec<AliasFacts>,
    ) -> (PathSegment, AliasFacts) {
        let key = self.get_key_segment(operation);
        let last = |mut args: Vec<AliasFacts>| args.pop().unwrap_or_default();
        let stored = match (&operation.op, get_builtin_name(&operation.op)) {
            (Op::SetItem, _) | (_, "setdefault") => return (key, last(args).wrap(key)),
            (_, "append" | "appendleft" | "insert") => last(args).wrap(PathSegment::ANY),
            (Op::InPlace(BinOp::Add), _) | (_, "extend" | "extendleft" | "$replace_slice") => {
                last(args).select_all_items().wrap(PathSegment::ANY)
            }
            (Op::InPlace(BinOp::Mul), _) => mark_children_aliased(AliasFacts::fresh()),
            (Op::InPlace(BinOp::BitOr), _) => self.build_dict(args, Vec::new()),
            (Op::Mutator(_, keywords), "update") => {
                let named = args.split_off(args.len().saturating_sub(keywords.len()));
                self.build_dict(args, keywords.iter().zip(named).collect())
            }
            (Op::Spread(_), _) => self.escape_operands(args),
            _ => AliasFacts::fresh(),
        };
        (PathSegment::ANY, stored)
    }

    fn apply_binary(&mut self, op: BinOp, left: AliasFacts, right: AliasFacts) -> AliasFacts {
        let has_kind = |kind| left.kind == kind || right.kind == kind;
        match op {
            BinOp::Div | BinOp::FloorDiv | BinOp::Pow => AliasFacts::new(ValueKind::Number),
            BinOp::Mul if !left.kind.is_scalar() || !right.kind.is_scalar() => mark_children_aliased(
                left.copy_reordered().union(right.copy_reordered()).with_kind(ValueKind::Any),
            ),
            BinOp::Add | BinOp::Sub if has_kind(ValueKind::Number) => AliasFacts::new(ValueKind::Number),
            BinOp::Add | BinOp::Mod if has_kind(ValueKind::Scalar) => AliasFacts::new(ValueKind::Scalar),
            _ if left.kind.is_scalar() && right.kind.is_scalar() => {
                let is_number = left.kind == ValueKind::Number && right.kind == ValueKind::Number;
                AliasFacts::new(if is_number { ValueKind::Number } else { ValueKind::Scalar })
            }
            BinOp::Add | BinOp::BitOr => {
                self.build_container(vec![left.copy_reordered(), right.copy_reordered()])
            }
            _ => AliasFacts::fresh(),
        }
    }

    fn apply_builtin(
        &mut self,
        operation: &Operation,
        args: Vec<AliasFacts>,
        named: Vec<(&Arc<str>, AliasFacts)>,
    ) -> AliasFacts {
        // An iterator is invalid once a container that it reads is mutated.
        let is_lazy = reads_arguments_lazily(get_builtin_name(&operation.op));
        let views: Vec<_> = args.iter().filter(|_| is_lazy).map(create_view).collect();
        views.into_iter().fold(self.compute_builtin_result(operation, args, named), AliasFacts::union)
    }

    fn compute_builtin_result(
        &mut self,
        operation: &Operation,
        args: Vec<AliasFacts>,
        named: Vec<(&Arc<str>, AliasFacts)>,
    ) -> AliasFacts {
        let first = || args.first().cloned().unwrap_or_default();
        let union_remaining_args = || {
            let named = named.iter().filter(|(keyword, _)| &***keyword != "key").map(|(_, value)| value);
            args.iter().skip(1).chain(named).cloned().fold(AliasFacts::default(), AliasFacts::union)
        };
        match get_builtin_name(&operation.op) {
            "len" | "int" | "float" | "bool" | "round" | "abs" | "datetime.timedelta" => {
                AliasFacts::new(ValueKind::Number)
            }
            "str" | "range" => AliasFacts::new(ValueKind::Scalar),
            "list" | "tuple" | "sorted" | "collections.deque" | "$iterator" | "itertools.islice" => {
                first().select_all_items().wrap(PathSegment::ANY)
            }
            "copy" | "copy.copy" => first().copy_reordered(),
            "reversed" | "values" => first().select_all_children(PathSegment::ANY).wrap(PathSegment::ANY),
            "keys" => AliasFacts::fresh().wrap(PathSegment::ANY),
            "items" => first()
                .select_all_children(PathSegment::ANY)
                .wrap(PathSegment::from_index(1))
                .wrap(PathSegment::ANY),
            "enumerate" => {
                let items = first().union(union_remaining_args()).select_all_items();
                items.wrap(PathSegment::from_index(1)).wrap(PathSegment::ANY)
            }
            "zip" => {
                let column = |(index, arg): (usize, &AliasFacts)| {
                    arg.clone().select_all_items().wrap(PathSegment::from_index(index))
                };
                self.build_container(args.iter().enumerate().map(column).collect()).wrap(PathSegment::ANY)
            }
            "get" | "pop" | "setdefault" => {
                let default = args.get(2).cloned().unwrap_or_default();
                first().select_one_child(self.get_key_segment(operation)).union(default)
            }
            "popleft" | "__next__" => {
                first().select_one_child(PathSegment::ANY).union(union_remaining_args())
            }
            "popitem" => first().select_one_child(PathSegment::ANY).wrap(PathSegment::from_index(1)),
            "collections.Counter" | "most_common" => AliasFacts::fresh(),
            "min" | "max" if args.len() > 1 => first().union(union_remaining_args()),
            "min" | "max" => first().select_one_item().union(union_remaining_args()),
            "sum" if args.len() + named.len() == 1 => AliasFacts::new(ValueKind::Number),
            "sum" => {
                let items =
                    first().select_all_items().select_all_children(PathSegment::ANY).wrap(PathSegment::ANY);
                union_remaining_args()
                    .union(self.build_container(vec![union_remaining_args().copy_reordered(), items]))
            }
            "dict" | "collections.OrderedDict" => self.build_dict(args, named),
            "dict.fromkeys" => mark_children_aliased(union_remaining_args().wrap(PathSegment::ANY))
                .with_kind(ValueKind::Dict),
            "collections.defaultdict" => {
                let defaults = AliasFacts {
                    annotations: args.get(1).cloned().unwrap_or_default().annotations,
                    ..AliasFacts::fresh()
                }
                .wrap(PathSegment::ANY);
                let mut dict = defaults.union(self.build_dict(args.into_iter().skip(2).collect(), named));
                dict.add_annotation(Annotation {
                    path: Path::EMPTY,
                    is_recursive: false,
                    kind: AnnotationKind::DefaultDict,
                });
                self.has_default_dicts = true;
                dict.with_kind(ValueKind::Dict)
            }
            "copy.deepcopy" => {
                let annotations =
                    first().annotations.into_iter().filter(|annotation| !annotation.is_stale()).collect();
                AliasFacts { annotations, ..AliasFacts::fresh() }
            }
            _ if may_alias_argument_items(&operation.op) => self
                .escape_operands(args.into_iter().chain(named.into_iter().map(|(_, value)| value)).collect()),
            _ => AliasFacts::fresh(),
        }
    }

    /// `dict(...)`, whose positional arguments are dicts or iterables of pairs.
    fn build_dict(&mut self, args: Vec<AliasFacts>, named: Vec<(&Arc<str>, AliasFacts)>) -> AliasFacts {
        let to_entries = |arg: AliasFacts| match arg.kind {
            ValueKind::Dict => arg.copy(),
            _ => arg.clone().copy_reordered().union(
                arg.select_all_children(PathSegment::ANY)
                    .select_all_children(PathSegment::from_index(1))
                    .wrap(PathSegment::ANY),
            ),
        };
        let named = named.into_iter().map(|(keyword, value)| value.wrap(self.intern_key(keyword)));
        let parts = args.into_iter().map(to_entries).chain(named).collect();
        self.build_container(parts).with_kind(ValueKind::Dict)
    }

    /// One new container with the children of all `parts`.
    fn build_container(&mut self, parts: Vec<AliasFacts>) -> AliasFacts {
        let mut combined = AliasFacts::fresh();
        for part in parts {
            let pairs =
                part.aliases.iter().flat_map(|left| combined.aliases.iter().map(move |right| (left, right)));
            let get_overlap_path =
                |own: &Alias, other: &Alias| own.value_path.concat(other.path.skip(own.path.len()));
            let duplicates: Vec<_> = pairs
                .filter(|(left, right)| left.name == right.name && left.path.may_overlap(right.path))
                .map(|(left, right)| (get_overlap_path(left, right), get_overlap_path(right, left)))
                .collect();
            combined = combined.union(AliasFacts { duplicates, ..AliasFacts::fresh() }).union(part);
            if combined.aliases.len() > 4 * MAX_ALIASES {
                self.escape_aliases(&mut combined);
            }
        }
        combined
    }

    /// A new container that may have any descendant of `args` at any depth.
    fn escape_operands(&mut self, args: Vec<AliasFacts>) -> AliasFacts {
        let mut result = AliasFacts { escaped: vec![Path::CHILD], ..AliasFacts::fresh() };
        for mut children in args.into_iter().map(AliasFacts::copy) {
            self.escape_aliases(&mut children);
            for annotation in children.annotations {
                result.add_annotation(Annotation {
                    path: Path::CHILD,
                    is_recursive: true,
                    kind: annotation.kind.without_span(),
                });
            }
        }
        result
    }

    fn get_literal_segment(&mut self, key: Option<&Expr>) -> PathSegment {
        match key {
            Some(Expr::Literal(key)) if let Some(text) = key.as_str() => self.intern_key(text),
            _ => PathSegment::ANY,
        }
    }

    fn intern_key(&mut self, text: &str) -> PathSegment {
        PathSegment::from_key(self.key_indices.get(text).copied().unwrap_or_else(|| {
            let key = Arc::<str>::from(text);
            self.key_indices.insert(key.clone(), self.keys.len());
            self.keys.push(key);
            self.keys.len() - 1
        }))
    }
}

fn mark_children_aliased(mut container: AliasFacts) -> AliasFacts {
    container.add_duplicate(Path::CHILD, Path::CHILD);
    container
}

/// Whether, in Python, the built-in returns a view or an iterator that reads its arguments as it is consumed.
fn reads_arguments_lazily(name: &str) -> bool {
    match name.strip_prefix("itertools.") {
        Some(name) => !matches!(
            name,
            "count"
                | "repeat"
                | "product"
                | "permutations"
                | "combinations"
                | "combinations_with_replacement"
        ),
        None => matches!(
            name,
            "$iterator"
                | "csv.DictReader"
                | "csv.reader"
                | "enumerate"
                | "items"
                | "keys"
                | "reversed"
                | "values"
                | "zip"
        ),
    }
}

/// A view of the containers that `source` is, or is itself a view of.
fn create_view(source: &AliasFacts) -> AliasFacts {
    let containers = source.aliases.iter().filter(|alias| alias.value_path.has_only_views());
    let aliases = containers.map(|alias| Alias { value_path: Path::EMPTY, ..*alias }).collect();
    AliasFacts { aliases, has_truncated_aliases: source.has_truncated_aliases, ..AliasFacts::fresh() }
        .wrap(PathSegment::VIEW)
}

fn may_alias_argument_items(op: &Op) -> bool {
    crate::ops::shares_items(get_builtin_name(op))
}
