//! `timedelta`, and the arithmetic of dates and times.

use crate::ops::BinOp;
use crate::ops::call::Call;
use crate::ops::number::{check_overflow, div_mod, divide, divide_rounding, to_int};
use crate::value::{DAY, DateTime, Number, Result, SECOND, fail, from_micros, to_micros};
use crate::{Data, ErrorClass, Value};

/// Returns `None` if `op` does not support these operands.
pub(in crate::ops) fn apply_binary(op: BinOp, a: &Value, b: &Value) -> Result<Option<Value>> {
    let sign = if op == BinOp::Sub { -1 } else { 1 };
    Ok(Some(match (op, &a.data, &b.data) {
        (BinOp::Add | BinOp::Sub, Data::TimeDelta(a), Data::TimeDelta(b)) => new_timedelta(a + sign * b)?,
        (BinOp::Add | BinOp::Sub, &Data::Date(date), Data::TimeDelta(step)) => {
            from_micros(to_micros(date.into()) + sign * step.div_euclid(DAY) * DAY)?.date().into()
        }
        (BinOp::Add | BinOp::Sub, Data::DateTime(time), Data::TimeDelta(step)) => {
            DateTime::new(from_micros(to_micros(time.civil) + sign * step)?, time.zone.clone()).into()
        }
        (BinOp::Sub, &Data::Date(a), &Data::Date(b)) => {
            new_timedelta(to_micros(a.into()) - to_micros(b.into()))?
        }
        (BinOp::Sub, Data::DateTime(a), Data::DateTime(b)) => match a.subtract(b) {
            Some(micros) => new_timedelta(micros)?,
            None => return fail(ErrorClass::Type, "cannot subtract datetimes with and without a time zone"),
        },
        (BinOp::Div, Data::TimeDelta(a), Data::TimeDelta(b)) => divide(*a, *b)?.into(),
        (BinOp::FloorDiv, Data::TimeDelta(a), Data::TimeDelta(b)) => div_mod(*a, *b)?.0.into(),
        (BinOp::Mod, Data::TimeDelta(a), Data::TimeDelta(b)) => new_timedelta(div_mod(*a, *b)?.1)?,
        (BinOp::FloorDiv, Data::TimeDelta(a), _) if let Some(n) = b.as_integer() => {
            new_timedelta(div_mod(*a, n)?.0)?
        }
        (BinOp::Mul | BinOp::Div, Data::TimeDelta(micros), _) if let Some(x) = b.as_number() => {
            let (numerator, denominator) = to_ratio(x)?;
            let (numerator, denominator) =
                if op == BinOp::Mul { (numerator, denominator) } else { (denominator, numerator) };
            new_timedelta(divide_rounding(check_overflow(micros.checked_mul(numerator))?, denominator)?)?
        }
        (BinOp::Add, Data::TimeDelta(_), Data::Date(_) | Data::DateTime(..))
        | (BinOp::Mul, Data::Bool(_) | Data::Int(_) | Data::Float(_), Data::TimeDelta(_)) => {
            return apply_binary(op, b, a);
        }
        _ => return Ok(None),
    }))
}

pub(in crate::ops) fn new_timedelta(micros: i128) -> Result {
    if micros.div_euclid(DAY).abs() > 999_999_999 {
        return fail(ErrorClass::Overflow, "the timedelta is too large");
    }
    Ok(Data::TimeDelta(micros).into())
}

/// A number as an exact fraction.
fn to_ratio(x: Number) -> Result<(i128, i128)> {
    let (mut numerator, mut denominator) = (x, 1i128);
    while let Number::Float(x) = numerator
        && x.is_finite()
        && x.fract() != 0.0
    {
        (numerator, denominator) = (Number::Float(x * 2.0), check_overflow(denominator.checked_mul(2))?);
    }
    Ok((to_int(numerator, f64::trunc)?, denominator))
}

/// Sums as CPython does: whole microseconds exactly, and their fractions as floats that are rounded once.
pub(super) fn construct_timedelta(call: &mut Call<'_>) -> Result {
    let units =
        [(2, 1), (3, 1000), (1, SECOND), (4, 60 * SECOND), (5, 3600 * SECOND), (0, DAY), (6, 7 * DAY)];
    let (mut total, mut remainder) = (0i128, 0.0);
    for (index, unit) in units.into_iter().filter(|(index, _)| call.get(*index).is_some()) {
        let whole = to_int(call.number(index)?, f64::trunc)?;
        let part = call.float(index)?.fract() * unit as f64;
        total = check_overflow(
            whole.checked_mul(unit).and_then(|whole| total.checked_add(whole)?.checked_add(part as i128)),
        )?;
        remainder += part.fract();
    }
    let odd = total.rem_euclid(2);
    let is_tie = remainder.fract().abs() == 0.5;
    let rounded = if is_tie {
        (remainder + odd as f64).round_ties_even() as i128 - odd
    } else {
        remainder.round() as i128
    };
    new_timedelta(total.saturating_add(rounded))
}
