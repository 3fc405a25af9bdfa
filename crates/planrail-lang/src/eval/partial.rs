//! Decides whether an operation reads the [`Remainder`] of a result that is labelled by field.
//!
//! The operations listed here provably ignore a dict's key set and a result's source text. Any other one is assumed
//! to read them, so a new operation is safe by default.

use crate::ops::{BinOp, CmpOp, Op};
use crate::value::Remainder;
use crate::{Data, Label, Value};

/// The label that the result of `op` gains from the remainders of the `args` that it reads at the top level.
pub(super) fn get_remainder_label(op: &Op, args: &[Value]) -> Label {
    let mut label = Label::NONE;
    for (position, arg) in args.iter().enumerate() {
        if let Some(remainder) = arg.remainder()
            && !op.stores_argument(position)
            && !ignores_remainder(op, args, position, remainder)
        {
            label.join(&remainder.label);
        }
    }
    label
}

/// The label that an error gains, since its message may quote any part of `args`.
pub(super) fn get_error_label(args: &[Value]) -> Label {
    let partial_args = args.iter().filter(|arg| arg.label.has_fields());
    partial_args.fold(Label::NONE, |label, arg| label.joined(&arg.get_deep_label()))
}

fn ignores_remainder(op: &Op, args: &[Value], position: usize, remainder: &Remainder) -> bool {
    let Some(container) = args.get(position) else { return false };
    let name = match op {
        Op::Function(function, _) => function.name(),
        Op::Method(method, _) => method.name(),
        Op::Mutator(mutator, _) => mutator.name(),
        _ => "",
    };
    let get_key = |index: usize| args.get(index).and_then(Value::as_str);
    match (op, name, &container.data) {
        (Op::RequireBound(_) | Op::Compare(CmpOp::Is | CmpOp::IsNot), ..) | (_, "isinstance" | "type", _) => {
            true
        }
        // A dict with a remainder is never empty.
        (Op::Truth | Op::Not, ..) | (_, "bool", _) => true,
        // The value that a lookup finds has its own label, and a missing key is an error.
        (Op::Field(_) | Op::Index, _, Data::Dict(_)) => position == 0,
        (_, "get" | "__missing__", Data::Dict(dict)) => {
            position == 0
                && get_key(1).is_some_and(|key| remainder.is_listed(key) || dict.get_field(key).is_some())
        }
        // For a missing key, `in` searches the source text.
        (Op::Compare(CmpOp::In | CmpOp::NotIn), _, Data::Dict(dict)) => {
            let is_decided = |key: &str| dict.get_field(key).is_some() || container.source_text().is_none();
            position == 1 && get_key(0).is_some_and(|key| remainder.is_listed(key) && is_decided(key))
        }
        (_, _, Data::List(_)) => container.document_text().is_none() && reads_only_items(op, name, args),
        _ => false,
    }
}

fn reads_only_items(op: &Op, name: &str, args: &[Value]) -> bool {
    match op {
        Op::Index | Op::Slice | Op::Iterate | Op::Unpack { .. } | Op::SetItem => true,
        Op::Binary(BinOp::Add) | Op::InPlace(BinOp::Add) => {
            args.iter().all(|arg| matches!(arg.data, Data::List(_)))
        }
        _ => {
            matches!(name, "len" | "list" | "tuple" | "zip" | "enumerate" | "reversed" | "$iterator")
                || matches!(name, "sorted" | "min" | "max" | "sort" | "reverse" | "copy" | "__missing__")
                || matches!(name, "append" | "extend" | "insert" | "pop" | "collections.deque")
                || matches!(name, "itertools.chain" | "itertools.islice" | "itertools.batched")
        }
    }
}
