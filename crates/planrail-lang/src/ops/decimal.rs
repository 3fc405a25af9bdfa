//! The `decimal` module, in its default context.

use std::sync::Arc;

use super::call::{Call, Table};
use super::strings::is_space;
use super::{BinOp, Metered};
use crate::value::{Decimal, Result, Rounding, fail, fail_with_value, unsupported};
use crate::{Data, ErrorClass, Fuel, Value};

pub(super) const ROUNDING_MODES: [(&str, Rounding); 7] = [
    ("ROUND_UP", Rounding::Up),
    ("ROUND_DOWN", Rounding::Down),
    ("ROUND_CEILING", Rounding::Ceiling),
    ("ROUND_FLOOR", Rounding::Floor),
    ("ROUND_HALF_UP", Rounding::HalfUp),
    ("ROUND_HALF_DOWN", Rounding::HalfDown),
    ("ROUND_HALF_EVEN", Rounding::HalfEven),
];

pub(super) const FUNCTIONS: Table = &[("decimal.Decimal", "value?", construct_decimal)];

pub(super) const METHODS: Table = &[
    ("quantize", "self / exp rounding?", |c| {
        let (rounding, exponent) = (get_rounding(c, 2)?, get_decimal(c, 1)?.exponent);
        Ok(get_decimal(c, 0)?.quantize(exponent.into(), rounding)?.into())
    }),
    ("to_integral_value", "self / rounding?", round_to_integral),
    ("to_integral", "self / rounding?", round_to_integral),
    ("normalize", "self /", |c| Ok(get_decimal(c, 0)?.normalize()?.into())),
    ("sqrt", "self /", |c| match get_decimal(c, 0)? {
        decimal if decimal.is_negative && !decimal.is_zero() => {
            fail(ErrorClass::InvalidOperation, "`sqrt()` of a negative decimal is undefined")
        }
        decimal => {
            c.fuel.charge_items(32 + decimal.get_width())?;
            Ok(decimal
                .compute_root_of_quotient(&Decimal::from_integer(1), decimal.exponent.div_euclid(2))?
                .into())
        }
    }),
    ("copy_abs", "self /", |c| Ok(get_decimal(c, 0)?.with_sign(false).into())),
    ("is_zero", "self /", |c| Ok(get_decimal(c, 0)?.is_zero().into())),
    ("is_signed", "self /", |c| Ok(get_decimal(c, 0)?.is_negative.into())),
    ("is_finite", "self /", |_| Ok(true.into())),
    ("is_nan", "self /", |_| Ok(false.into())),
];

/// A decimal or an integer, as an operand of decimal arithmetic.
pub(super) fn to_decimal(x: &Value) -> Option<Arc<Decimal>> {
    match &x.data {
        Data::Decimal(decimal) => Some(decimal.clone()),
        _ => x.as_integer().map(|n| Decimal::from_integer(n).into()),
    }
}

/// Returns `None` if `op` does not support these operands.
pub(super) fn apply_binary(op: BinOp, a: &Value, b: &Value, fuel: &mut Fuel) -> Result<Option<Value>> {
    let (Some(a), Some(b)) = (to_decimal(a), to_decimal(b)) else { return Ok(None) };
    fuel.charge_items(2 + (a.get_width() + b.get_width()) / 8)?;
    let result = match op {
        BinOp::Add => a.add(&b)?,
        BinOp::Sub => a.add(&b.with_sign(!b.is_negative))?,
        BinOp::Mul => a.multiply(&b)?,
        BinOp::Div => a.divide(&b)?,
        BinOp::Mod if b.is_zero() => return fail(ErrorClass::InvalidOperation, "decimal modulo by zero"),
        BinOp::FloorDiv | BinOp::Mod => {
            let [quotient, remainder] = a.divide_with_remainder(&b)?;
            if op == BinOp::Mod { remainder } else { quotient }
        }
        BinOp::Pow => {
            let Some(power) = b.to_exact_integer() else {
                return unsupported("a fractional power of a decimal");
            };
            fuel.charge_items(8 * power.unsigned_abs().max(1).ilog2() as usize)?;
            a.raise_to(power)?
        }
        _ => return Ok(None),
    };
    Ok(Some(result.into()))
}

fn construct_decimal(call: &mut Call<'_>) -> Result {
    let Some(x) = call.get(0) else { return Ok(Decimal::from_integer(0).into()) };
    // A whole result that parsed as a number is text in Python, so it keeps its digits.
    let decimal = match (&x.data, x.as_text().filter(|_| x.count().is_none())) {
        (_, Some(text)) if text.chars().any(|c| c.is_numeric() && !c.is_ascii()) => {
            return unsupported("reading a number that is not in ASCII digits");
        }
        (_, Some(text)) => Decimal::parse(x.as_str().unwrap_or(text).trim_matches(is_space))?,
        (Data::BigInt(digits), _) => Decimal::parse(digits)?,
        (Data::Float(x), _) => Some(Decimal::from_float(*x)?),
        (Data::List(_) | Data::Tuple(_), _) => return unsupported("`Decimal()` of a sequence"),
        _ => Some(Decimal::clone(&*get_decimal(call, 0)?)),
    };
    let Some(decimal) = decimal else {
        return fail_with_value(ErrorClass::InvalidOperation, "`Decimal()` cannot parse the string", x);
    };
    call.fuel.charge_items(2 + decimal.get_width() / 8)?;
    Ok(decimal.into())
}

fn round_to_integral(call: &mut Call<'_>) -> Result {
    let decimal = get_decimal(call, 0)?;
    Ok(decimal.rescale(decimal.exponent.max(0), get_rounding(call, 1)?).into())
}

fn get_decimal(call: &Call<'_>, index: usize) -> Result<Arc<Decimal>> {
    to_decimal(call.arg(index)).map_or_else(|| call.fail_type("a decimal or an integer", call.arg(index)), Ok)
}

fn get_rounding(call: &Call<'_>, index: usize) -> Result<Rounding> {
    let Some(mode) = call.get_non_none(index) else { return Ok(Rounding::HalfEven) };
    match ROUNDING_MODES.iter().find(|(name, _)| mode.as_str() == Some(name)) {
        Some((_, rounding)) => Ok(*rounding),
        None if mode.as_str() == Some("ROUND_05UP") => unsupported("`ROUND_05UP`"),
        None => call.fail_type("a rounding mode such as `ROUND_HALF_UP`", mode),
    }
}
