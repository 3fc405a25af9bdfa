//! Binds a call's arguments to the parameters of a built-in.

use std::sync::Arc;

use super::collections;
use crate::value::{Number, Result, Text, fail};
use crate::{Data, ErrorClass, Fuel, Value};

/// The names of a call's last arguments.
pub type Keywords = Arc<[Arc<str>]>;

/// A name, a signature and a body.
///
/// The signature lists the parameters, starting with the receiver. `?` marks an optional one, `/` and `*` are as in
/// Python, and `*rest` and `**named` collect the remaining arguments.
pub(super) type Builtin = (&'static str, &'static str, fn(&mut Call<'_>) -> Result);
pub(super) type Table = &'static [Builtin];

/// The arguments of one call, by parameter index.
pub(super) struct Call<'a> {
    pub name: &'static str,
    slots: [Option<&'a Value>; 10],
    pub rest: &'a [Value],
    pub named: Vec<(&'a str, &'a Value)>,
    pub fuel: &'a mut Fuel,
}

pub(super) fn bind_and_call(
    builtin: &Builtin,
    args: &[Value],
    keywords: &[Arc<str>],
    fuel: &mut Fuel,
) -> Result {
    builtin.2(&mut bind_arguments(builtin, args, keywords, fuel)?)
}

pub(super) fn bind_arguments<'a>(
    builtin: &Builtin,
    args: &'a [Value],
    keywords: &'a [Arc<str>],
    fuel: &'a mut Fuel,
) -> Result<Call<'a>> {
    let &(name, signature, _) = builtin;
    let (mut positional, named) = args.split_at(args.len().saturating_sub(keywords.len()));
    let mut named: Vec<_> = keywords.iter().map(|name| &**name).zip(named).collect();
    let (mut slots, mut rest) = ([None; 10], &[][..]);
    let (mut by_name, mut by_position, mut any_name) = (!signature.contains('/'), true, false);
    let mut free_slots = slots.iter_mut();
    for parameter in signature.split_ascii_whitespace() {
        match parameter {
            "/" => by_name = true,
            "*" => by_position = false,
            "*rest" => rest = std::mem::take(&mut positional),
            "**named" => any_name = true,
            _ => {
                let parameter_name = parameter.trim_end_matches('?');
                let value = if by_position { positional.split_off_first() } else { None };
                let value = value.or_else(|| {
                    Some(
                        named
                            .remove(named.iter().position(|(name, _)| by_name && *name == parameter_name)?)
                            .1,
                    )
                });
                if value.is_none() && parameter_name == parameter {
                    return fail(
                        ErrorClass::Type,
                        format!("`{name}()` is missing its argument `{parameter_name}`"),
                    );
                }
                if let Some(slot) = free_slots.next() {
                    *slot = value;
                }
            }
        }
    }
    match named.first() {
        _ if !positional.is_empty() => {
            fail(ErrorClass::Type, format!("`{name}()` was given too many arguments"))
        }
        Some((extra, _)) if !any_name => {
            fail(ErrorClass::Type, format!("`{name}()` cannot take `{extra}=` here"))
        }
        _ => Ok(Call { name, slots, rest, named, fuel }),
    }
}

impl<'a> Call<'a> {
    /// `None` if the argument was omitted.
    pub fn get(&self, index: usize) -> Option<&'a Value> {
        self.slots.get(index).copied().flatten()
    }

    /// `None` if the argument was omitted or is Python's `None`.
    pub fn get_non_none(&self, index: usize) -> Option<&'a Value> {
        self.get(index).filter(|value| !value.is_none())
    }

    /// Python's `None` if the argument was omitted.
    pub fn arg(&self, index: usize) -> &'a Value {
        self.get(index).unwrap_or(&Value::NONE)
    }

    pub fn text(&self, index: usize) -> Result<&'a Text> {
        self.arg(index).as_text().map_or_else(|| self.fail_type("a string", self.arg(index)), Ok)
    }

    pub fn str(&self, index: usize) -> Result<&'a str> {
        self.text(index).map(Text::as_str)
    }

    pub fn char(&self, index: usize) -> Result<char> {
        let letter = self.str(index)?.parse();
        letter.or_else(|_| fail(ErrorClass::Type, format!("`{}()` needs exactly one character", self.name)))
    }

    pub fn int(&self, index: usize) -> Result<i128> {
        self.arg(index).as_integer().map_or_else(|| self.fail_type("an integer", self.arg(index)), Ok)
    }

    pub fn int_or(&self, index: usize, default: i128) -> Result<i128> {
        self.get(index).map_or(Ok(default), |_| self.int(index))
    }

    /// An integer that CPython converts to `Py_ssize_t`.
    pub fn int64_or(&self, index: usize, default: i64) -> Result<i64> {
        self.int_or(index, default.into())?.try_into().or_else(|_| self.fail_overflow())
    }

    /// An integer that CPython converts to a C `int`.
    pub fn int32_or(&self, index: usize, default: i32) -> Result<i32> {
        self.int64_or(index, default.into())?.try_into().or_else(|_| self.fail_overflow())
    }

    pub fn flag(&self, index: usize) -> Result<bool> {
        Ok(self.int32_or(index, 0)? != 0)
    }

    fn fail_overflow<T>(&self) -> Result<T> {
        fail(ErrorClass::Overflow, format!("an integer is too large for `{}()`", self.name))
    }

    pub fn number(&self, index: usize) -> Result<Number> {
        self.arg(index).as_number().map_or_else(|| self.fail_type("a number", self.arg(index)), Ok)
    }

    pub fn float(&self, index: usize) -> Result<f64> {
        match &self.arg(index).data {
            Data::Decimal(decimal) => Ok(decimal.to_float()),
            _ => self.number(index).map(Number::float),
        }
    }

    /// The items of an iterable argument.
    pub fn items(
        &mut self,
        index: usize,
    ) -> Result<impl DoubleEndedIterator<Item = Value> + ExactSizeIterator + use<>> {
        collections::iter_items(self.arg(index), self.fuel)
    }

    pub fn fail_type<T>(&self, expected: &str, actual: &Value) -> Result<T> {
        if let Data::BigInt(_) = actual.data {
            return super::number::fail_too_large();
        }
        fail(ErrorClass::Type, format!("`{}()` needs {expected}, not `{}`", self.name, actual.type_name()))
    }
}
