//! Python's operators and built-ins, as pure functions of values.
//!
//! An operation returns what CPython 3.11 returns, fails with the class that CPython raises, or fails with
//! `ErrorClass::Unsupported`. It ignores labels and never reads a cell: `stores_argument` and `reads_deeply` tell the evaluator
//! which values to await, and therefore which labels the result inherits.

mod builtins;
mod bytes;
mod call;
mod collections;
mod csv;
mod decimal;
mod format;
mod html;
mod index;
mod io;
mod itertools;
mod json;
mod math;
mod number;
mod operator;
mod path;
mod re;
mod registry;
mod sort;
mod statistics;
mod strings;
mod subtypes;
mod template;
mod text;
mod time;
mod url;

use std::sync::Arc;

pub use self::call::Keywords;
pub use self::operator::{BinOp, CmpOp};
pub(crate) use self::re::CompiledPattern;
pub use self::registry::{Function, Method, Mutator, TYPES, get_constant, shares_items};
pub(crate) use self::sort::sort_by_key;
use crate::value::{Dict, Result, Set, Text, check_text_size, fail};
use crate::{Data, ErrorClass, Fuel, RuntimeError, Value};

#[derive(Clone, Debug)]
pub enum Op {
    Binary(BinOp),
    /// Augmented assignment.
    InPlace(BinOp),
    Compare(CmpOp),
    Not,
    Neg,
    Pos,
    Truth,
    /// Takes the container and the key.
    Index,
    /// `x.field`: a key of a dict, or an attribute.
    Field(Arc<str>),
    /// Takes the value, start, stop and step, with `None` where absent.
    Slice,
    /// Takes the container, key and value, and returns the new container.
    SetItem,
    /// A call with `*` or `**`. Takes a list of the positional arguments and a dict of the others.
    Spread(Arc<Op>),
    List,
    Tuple,
    Set,
    /// Takes alternating keys and values.
    Dict,
    /// `{**a, **b}`.
    Merge,
    /// An f-string's field. Takes the value, and its format spec if it has one.
    Format {
        conversion: Option<char>,
    },
    /// Joins strings.
    Concat,
    /// Returns a value whose children are the items to iterate over.
    Iterate,
    /// Returns a tuple, with a list at the index of the starred target.
    Unpack {
        before: usize,
        star: bool,
        after: usize,
    },
    /// Returns its argument, or fails if the variable is unbound.
    RequireBound(Arc<str>),
    Fail(ErrorClass, &'static str),
    Function(Function, Keywords),
    /// The receiver comes first.
    Method(Method, Keywords),
    /// A method that mutates its receiver. Returns the new receiver.
    Mutator(Mutator, Keywords),
}

impl Op {
    /// Whether the argument is only stored or returned, and so may be a cell.
    pub fn stores_argument(&self, position: usize) -> bool {
        match self {
            Self::List | Self::Tuple => true,
            Self::Dict => position % 2 == 1,
            Self::SetItem => position == 2,
            _ => matches!(
                (self.method_name(), position),
                (Some("append" | "appendleft"), 1) | (Some("insert" | "get" | "setdefault" | "pop"), 2)
            ),
        }
    }

    /// Whether the argument must be resolved at every depth. Arguments that are not stored are already resolved at the
    /// top level.
    pub fn reads_deeply(&self, position: usize, args: &[Value]) -> bool {
        let Some(arg) = args.get(position).filter(|_| !self.stores_argument(position)) else { return false };
        match self {
            Self::Binary(op) | Self::InPlace(op) => op.reads_deeply(position, args),
            Self::Compare(op) => op.reads_deeply(position, args),
            Self::Index | Self::SetItem => position == 1,
            Self::Set | Self::Dict | Self::Spread(_) => true,
            Self::Concat => position > 0,
            // A field without a conversion or a spec returns a string unchanged.
            Self::Format { conversion } => conversion.is_some() || args.len() > 1 || arg.as_text().is_none(),
            Self::Function(function, keywords) => {
                registry::reads_deeply(function.name(), keywords, position, args)
            }
            Self::Method(method, keywords) => registry::reads_deeply(method.name(), keywords, position, args),
            Self::Mutator(mutator, keywords) => {
                registry::reads_deeply(mutator.name(), keywords, position, args)
            }
            _ => false,
        }
    }

    pub fn apply(&self, args: &[Value], fuel: &mut Fuel) -> Result<Value, RuntimeError> {
        // This charges one pass over each deeply read argument. An operation charges any further work itself.
        let read = args.iter().enumerate().filter(|(position, _)| self.reads_deeply(*position, args));
        fuel.charge_items(1)?;
        fuel.charge_bytes(read.map(|(_, arg)| arg.weight()).sum())?;
        let is_big_int = |arg: &Value| matches!(arg.data, Data::BigInt(_));
        match self.dispatch(args, fuel) {
            Err(error) if error.class() == ErrorClass::Type && args.iter().any(is_big_int) => {
                number::fail_too_large()
            }
            // Changing case can make a string up to three times as long.
            Ok(value) => check_text_size(
                value.as_text().map(Text::size).or(value.as_bytes().map(<[u8]>::len)).unwrap_or(0),
            )
            .map(|()| value),
            Err(error) => Err(error),
        }
    }

    fn dispatch(&self, args: &[Value], fuel: &mut Fuel) -> Result {
        match (self, args) {
            (Self::Binary(op), [a, b]) => op.apply(a, b, fuel),
            (Self::InPlace(op), [a, b]) => op.apply_in_place(a, b, fuel),
            (Self::Compare(op), [a, b]) => op.apply(a, b, fuel).map(Value::from),
            (Self::Not, [x]) => Ok((!x.is_truthy()).into()),
            (Self::Truth, [x]) => Ok(x.is_truthy().into()),
            (Self::Neg, [x]) => number::apply_sign(x, "-", |_| true),
            (Self::Pos, [x]) => number::apply_sign(x, "+", |_| false),
            (Self::Index, [x, key]) => index::get_item(x, key, fuel),
            (Self::Field(name), [x]) => index::get_field(x, name, fuel),
            (Self::Slice, [x, start, stop, step]) => index::slice(x, [start, stop, step], fuel),
            (Self::SetItem, [x, key, value]) => index::set_item(x, key, value, fuel),
            (Self::Spread(call), [positional, named]) => call.apply_spread(positional, named, fuel),
            (Self::List, _) => Value::try_list(args.iter().cloned()),
            (Self::Tuple, _) => Value::try_tuple(args.iter().cloned()),
            (Self::Set, _) => Ok(Data::Set(Set::new(args.iter().cloned())?).into()),
            (Self::Dict, _) => Value::dict(args.as_chunks().0.iter().map(|[k, v]| (k.clone(), v.clone()))),
            (Self::Merge, _) => merge_dicts(args, fuel),
            (Self::Format { conversion }, [x, spec @ ..]) => {
                let spec = spec.first().and_then(Value::as_str).unwrap_or_default();
                Ok(format::format_field(x, *conversion, spec, fuel)?.into())
            }
            (Self::Concat, _) => concat_strings(args),
            (Self::Iterate, [x]) => collections::to_iterable(x, fuel),
            (&Self::Unpack { before, star, after }, [x]) => collections::unpack(x, before, star, after, fuel),
            (Self::RequireBound(name), [x]) => match x.data {
                Data::Unbound => fail(ErrorClass::Name, format!("`{name}` has no value here")),
                _ => Ok(x.clone()),
            },
            (Self::Fail(class, summary), _) => fail(*class, *summary),
            (Self::Function(function, keywords), _) => function.call(args, keywords, fuel),
            (Self::Method(method, keywords), [x, ..]) => method.call(x, args, keywords, fuel),
            (Self::Mutator(mutator, keywords), [x, ..]) => mutator.call(x, args, keywords, fuel),
            _ => fail(ErrorClass::Unsupported, format!("{self:?} cannot take {} arguments", args.len())),
        }
    }

    fn apply_spread(&self, positional: &Value, named: &Value, fuel: &mut Fuel) -> Result {
        let names = named.entries().map(|(name, _)| name.as_str().map(Arc::from));
        let Some(keywords) = names.collect::<Option<Keywords>>() else {
            return fail(ErrorClass::Type, "the keys after `**` must be strings");
        };
        let values = named.entries().map(|(_, value)| value.clone());
        let args: Vec<_> = collections::iter_items(positional, fuel)?.chain(values).collect();
        match self {
            Self::Function(function, _) => function.call(&args, &keywords, fuel),
            Self::Method(method, _) => Self::Method(*method, keywords).dispatch(&args, fuel),
            Self::Mutator(mutator, _) => Self::Mutator(*mutator, keywords).dispatch(&args, fuel),
            _ => self.dispatch(&args, fuel),
        }
        // The error may quote a keyword, and these keywords come from a value.
        .map_err(|error| {
            RuntimeError::new(error.class(), "a call with `*` or `**` failed").with_detail(error.to_string())
        })
    }

    fn method_name(&self) -> Option<&'static str> {
        match self {
            Self::Method(method, _) => Some(method.name()),
            Self::Mutator(mutator, _) => Some(mutator.name()),
            _ => None,
        }
    }
}

fn merge_dicts(dicts: &[Value], fuel: &mut Fuel) -> Result {
    let mut merged = Dict::default();
    for dict in dicts {
        if !matches!(dict.data, Data::Dict(_)) {
            return fail(ErrorClass::Type, format!("`**` needs a dict, not `{}`", dict.type_name()));
        }
        collections::update(&mut merged, dict, fuel)?;
    }
    Ok(Data::Dict(merged).into())
}

/// Appends to the first string without copying it, so `s = f"{s}..."` in a loop stays linear.
fn concat_strings(pieces: &[Value]) -> Result {
    let pieces = pieces.iter().map(Value::to_exact_str).collect::<Result<Vec<_>>>()?;
    check_text_size(pieces.iter().map(Text::size).sum())?;
    let Some((first, rest)) = pieces.split_first() else { return Ok("".into()) };
    Ok(first.concat(&rest.iter().map(Text::as_str).collect::<String>().into())?.into())
}

/// The units in which operations consume fuel.
trait Metered {
    fn charge_items(&mut self, count: usize) -> Result<()>;

    fn charge_bytes(&mut self, count: usize) -> Result<()> {
        self.charge_items(count / 64)
    }

    /// Checks and charges a string of `bytes` before it is allocated.
    fn charge_text(&mut self, bytes: usize) -> Result<()> {
        check_text_size(bytes)?;
        self.charge_bytes(bytes)
    }
}

impl Metered for Fuel {
    fn charge_items(&mut self, count: usize) -> Result<()> {
        self.consume(count as u64)
    }
}
