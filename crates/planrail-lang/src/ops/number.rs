//! Arithmetic on integers and floats.

use super::BinOp;
use super::call::Call;
use crate::value::{Number, Result, Rounding, fail, unsupported};
use crate::{Data, ErrorClass, Value};

pub(super) fn fail_too_large<T>() -> Result<T> {
    unsupported("computing with an integer past 128 bits")
}

pub(super) fn check_overflow(n: Option<i128>) -> Result<i128> {
    n.map_or_else(fail_too_large, Ok)
}

pub(super) fn fail_zero_division<T>() -> Result<T> {
    fail(ErrorClass::ZeroDivision, "division by zero")
}

/// Returns `None` if `op` does not support these operands.
pub(super) fn apply_binary(op: BinOp, a: Number, b: Number) -> Result<Option<Value>> {
    let (Number::Int(a), Number::Int(b)) = (a, b) else { return apply_to_floats(op, a.float(), b.float()) };
    let n = match op {
        BinOp::Add => a.checked_add(b),
        BinOp::Sub => a.checked_sub(b),
        BinOp::Mul => a.checked_mul(b),
        BinOp::Div => return Ok(Some(divide(a, b)?.into())),
        BinOp::FloorDiv => Some(div_mod(a, b)?.0),
        BinOp::Mod => Some(div_mod(a, b)?.1),
        BinOp::Pow if b < 0 => return apply_to_floats(op, a as f64, b as f64),
        // Only 0, 1 and -1 have a large power, and only its parity matters.
        BinOp::Pow => a.checked_pow(b.min(256 + b % 2) as u32),
        BinOp::BitAnd => Some(a & b),
        BinOp::BitOr => Some(a | b),
        BinOp::BitXor => Some(a ^ b),
        BinOp::Shl | BinOp::Shr if b < 0 => return fail(ErrorClass::Value, "a shift count is negative"),
        BinOp::Shl => Some(a << b.min(127)).filter(|shifted| a == 0 || (b < 128 && shifted >> b == a)),
        BinOp::Shr => Some(a >> b.min(127)),
    };
    Ok(Some(check_overflow(n)?.into()))
}

fn apply_to_floats(op: BinOp, a: f64, b: f64) -> Result<Option<Value>> {
    Ok(Some(Value::from(match op {
        BinOp::Add => a + b,
        BinOp::Sub => a - b,
        BinOp::Mul => a * b,
        BinOp::Div | BinOp::FloorDiv | BinOp::Mod if b == 0.0 => return fail_zero_division(),
        BinOp::Div => a / b,
        BinOp::FloorDiv => float_div_mod(a, b).0,
        BinOp::Mod => float_div_mod(a, b).1,
        BinOp::Pow if !a.is_finite() || !b.is_finite() => a.powf(b),
        BinOp::Pow if a == 0.0 && b < 0.0 => return fail_zero_division(),
        BinOp::Pow if a < 0.0 && b.fract() != 0.0 => return unsupported("a complex number"),
        BinOp::Pow => check_finite(a.powf(b))?,
        _ => return Ok(None),
    })))
}

pub(super) fn check_finite(x: f64) -> Result<f64> {
    if x.is_infinite() { fail(ErrorClass::Overflow, "the result is too large for a float") } else { Ok(x) }
}

/// Rounds the quotient down, so the remainder has the sign of `b`.
pub(super) fn div_mod(a: i128, b: i128) -> Result<(i128, i128)> {
    if b == 0 {
        return fail_zero_division();
    }
    let (quotient, remainder) = (check_overflow(a.checked_div(b))?, a.wrapping_rem(b));
    Ok(if remainder != 0 && (remainder < 0) != (b < 0) {
        (quotient - 1, remainder + b)
    } else {
        (quotient, remainder)
    })
}

/// The nearest integer to `a / b`, with ties to even.
pub(super) fn divide_rounding(a: i128, b: i128) -> Result<i128> {
    let (quotient, remainder) = div_mod(a, b)?;
    let (below, above) = (remainder.unsigned_abs(), (b - remainder).unsigned_abs());
    Ok(quotient + i128::from(below > above || (below == above && quotient % 2 != 0)))
}

/// The nearest float to the exact quotient. Dividing two rounded floats would round twice.
pub(super) fn divide(a: i128, b: i128) -> Result<f64> {
    let (numerator, denominator) = (a.unsigned_abs(), b.unsigned_abs());
    if b == 0 {
        return fail_zero_division();
    }
    if a == 0 || numerator.max(denominator) <= 1 << 53 {
        return Ok(a as f64 / b as f64);
    }
    let (mut quotient, mut remainder, mut scale) = (numerator / denominator, numerator % denominator, 1.0);
    while quotient < 1 << 55 {
        let bit = remainder * 2 >= denominator;
        quotient = quotient * 2 + u128::from(bit);
        remainder = remainder * 2 - if bit { denominator } else { 0 };
        scale /= 2.0;
    }
    let magnitude = (quotient | u128::from(remainder != 0)) as f64 * scale;
    Ok(if (a < 0) == (b < 0) { magnitude } else { -magnitude })
}

fn float_div_mod(a: f64, b: f64) -> (f64, f64) {
    let mut remainder = a % b;
    let mut quotient = (a - remainder) / b;
    if remainder == 0.0 {
        remainder = 0f64.copysign(b);
    } else if (b < 0.0) != (remainder < 0.0) {
        remainder += b;
        quotient -= 1.0;
    }
    let floor = quotient.floor();
    let find_nearest = if quotient - floor > 0.5 { floor + 1.0 } else { floor };
    (if quotient == 0.0 { 0f64.copysign(a / b) } else { find_nearest }, remainder)
}

/// `-x`, `+x` and `abs(x)`. `should_negate` receives whether `x` is negative.
pub(super) fn apply_sign(x: &Value, name: &str, should_negate: fn(bool) -> bool) -> Result {
    match (x.as_number(), &x.data) {
        (Some(Number::Int(n)), _) => {
            Ok(if should_negate(n < 0) { check_overflow(n.checked_neg())? } else { n }.into())
        }
        (Some(Number::Float(x)), _) => Ok(if should_negate(x.is_sign_negative()) { -x } else { x }.into()),
        (_, Data::Decimal(decimal)) => {
            let is_negative = decimal.is_negative != should_negate(decimal.is_negative) && !decimal.is_zero();
            Ok(decimal.with_sign(is_negative).finalize()?.into())
        }
        _ if x.is_counter() && name != "abs()" => unsupported("a sign on a `Counter`"),
        (_, &Data::TimeDelta(n)) => super::time::new_timedelta(if should_negate(n < 0) { -n } else { n }),
        _ => fail(ErrorClass::Type, format!("`{name}` cannot take `{}`", x.type_name())),
    }
}

/// `int()`, `round()` or `math.floor()` and its siblings, of the first argument.
pub(super) fn round_to_int(call: &Call<'_>, rounding: Rounding) -> Result {
    let round_float = match rounding {
        Rounding::Floor => f64::floor,
        Rounding::Ceiling => f64::ceil,
        Rounding::HalfEven => f64::round_ties_even,
        _ => f64::trunc,
    };
    match &call.arg(0).data {
        Data::Decimal(decimal) => check_overflow(decimal.to_integer(rounding)),
        _ => to_int(call.number(0)?, round_float),
    }
    .map(Value::from)
}

/// Converts `x` to an integer, applying `round` to a float.
pub(super) fn to_int(x: Number, round: fn(f64) -> f64) -> Result<i128> {
    match x {
        Number::Int(n) => Ok(n),
        Number::Float(x) if x.is_nan() => fail(ErrorClass::Value, "`nan` is not an integer"),
        Number::Float(x) if x.is_infinite() => fail(ErrorClass::Overflow, "`inf` is not an integer"),
        Number::Float(x) => check_overflow(Number::Float(round(x)).to_integer()),
    }
}

/// `round(x, digits)`, which rounds the exact value of a float, and ties to even.
pub(super) fn round(x: Number, digits: i128) -> Result {
    let round_int = |n: i128| {
        let unit = check_overflow(10i128.checked_pow(digits.saturating_neg().min(99) as u32))?;
        check_overflow(divide_rounding(n, unit)?.checked_mul(unit))
    };
    Ok(match x {
        Number::Int(n) if digits >= 0 => n.into(),
        Number::Int(n) => round_int(n)?.into(),
        Number::Float(x) if !x.is_finite() || digits > 323 => x.into(),
        Number::Float(x) if digits >= 0 => format!("{x:.*}", digits as usize).parse().unwrap_or(x).into(),
        Number::Float(x) => {
            // A final 1 is a sticky digit for a nonzero fraction: it only breaks ties.
            let whole = to_int(Number::Float(x.abs()), f64::trunc)?;
            let marked = whole + i128::from(x.fract() != 0.0 && whole % 5 == 0);
            (round_int(marked)? as f64).copysign(x).into()
        }
    })
}
