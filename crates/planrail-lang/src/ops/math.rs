//! The `math` module.

use super::BinOp;
use super::call::{Call, Table};
use super::number::{check_finite, check_overflow, fail_zero_division, round_to_int};
use crate::value::{Result, Rounding, fail, unsupported};
use crate::{Data, ErrorClass, Value};

pub(super) const FUNCTIONS: Table = &[
    ("math.floor", "x /", |c| round_to_int(c, Rounding::Floor)),
    ("math.ceil", "x /", |c| round_to_int(c, Rounding::Ceiling)),
    ("math.trunc", "x /", |c| round_to_int(c, Rounding::Down)),
    ("math.fabs", "x /", |c| apply_real(c, f64::abs)),
    ("math.sqrt", "x /", |c| apply_real(c, f64::sqrt)),
    ("math.exp", "x /", |c| apply_real(c, f64::exp)),
    ("math.sin", "x /", |c| apply_real(c, f64::sin)),
    ("math.cos", "x /", |c| apply_real(c, f64::cos)),
    ("math.tan", "x /", |c| apply_real(c, f64::tan)),
    ("math.asin", "x /", |c| apply_real(c, f64::asin)),
    ("math.acos", "x /", |c| apply_real(c, f64::acos)),
    ("math.atan", "x /", |c| apply_real(c, f64::atan)),
    ("math.atan2", "y x /", |c| Ok(c.float(0)?.atan2(c.float(1)?).into())),
    ("math.radians", "x /", |c| Ok(c.float(0)?.to_radians().into())),
    ("math.degrees", "x /", |c| Ok(c.float(0)?.to_degrees().into())),
    ("math.copysign", "x y /", |c| Ok(c.float(0)?.copysign(c.float(1)?).into())),
    ("math.log2", "x /", |c| Ok(get_positive(c, 0)?.log2().into())),
    ("math.log10", "x /", |c| Ok(get_positive(c, 0)?.log10().into())),
    ("math.log", "x base? /", |c| {
        match (get_positive(c, 0)?.ln(), c.get(1).map(|_| get_positive(c, 1)).transpose()?) {
            (_, Some(1.0)) => fail_zero_division(),
            (log, base) => Ok(base.map_or(log, |base| log / base.ln()).into()),
        }
    }),
    ("math.pow", "x y /", |c| match (c.float(0)?, c.float(1)?) {
        (x, y) if !x.is_finite() || !y.is_finite() => Ok(x.powf(y).into()),
        (x, y) if x.powf(y).is_nan() || (x == 0.0 && y < 0.0) => fail_domain(c),
        (x, y) => Ok(check_finite(x.powf(y))?.into()),
    }),
    ("math.isnan", "x /", |c| Ok(c.float(0)?.is_nan().into())),
    ("math.isinf", "x /", |c| Ok(c.float(0)?.is_infinite().into())),
    ("math.isfinite", "x /", |c| Ok(c.float(0)?.is_finite().into())),
    ("math.isclose", "a b * rel_tol? abs_tol?", is_close),
    ("math.fsum", "iterable /", |c| c.items(0).and_then(|items| sum_exactly(c, items)).map(Value::from)),
    ("math.tanh", "x /", |c| apply_real(c, f64::tanh)),
    ("math.expm1", "x /", |c| apply_real(c, f64::exp_m1)),
    ("math.log1p", "x /", |c| if c.float(0)? == -1.0 { fail_domain(c) } else { apply_real(c, f64::ln_1p) }),
    ("math.fmod", "x y /", |c| match (c.float(0)?, c.float(1)?) {
        (x, y) if (x % y).is_nan() && !x.is_nan() && !y.is_nan() => fail_domain(c),
        (x, y) => Ok((x % y).into()),
    }),
    ("math.modf", "x /", |c| {
        let x = c.float(0)?;
        Value::try_tuple(
            [if x.is_infinite() { 0.0 } else { x.fract() }.copysign(x), x.trunc()].map(Value::from),
        )
    }),
    ("math.hypot", "*rest", |c| {
        let coordinates = c.rest.iter().map(|x| Ok(to_float(c, x)?.into())).collect::<Result<Vec<_>>>()?;
        super::statistics::compute_norm(c, &coordinates)
    }),
    ("math.isqrt", "n /", |c| {
        c.int(0)?.checked_isqrt().map_or_else(|| fail_domain(c), |root| Ok(root.into()))
    }),
    ("math.perm", "n k? /", |c| match (c.int(0)?, c.int(usize::from(c.get_non_none(1).is_some()))?) {
        (..0, _) | (_, ..0) => fail_domain(c),
        (n, k) if k > n => Ok(0.into()),
        (n, k) => {
            Ok(check_overflow((0..k).try_fold(1, |count, index| (n - index).checked_mul(count)))?.into())
        }
    }),
    ("math.prod", "iterable / * start?", |c| {
        let start = c.get(1).cloned().unwrap_or(1.into());
        c.items(0)?.try_fold(start, |product, item| BinOp::Mul.apply(&product, &item, c.fuel))
    }),
    ("math.gcd", "*rest", |c| fold_integers(c, 0, |a, b| Some(gcd(a, b)))),
    ("math.lcm", "*rest", |c| fold_integers(c, 1, |a, b| (a / gcd(a, b).max(1)).checked_mul(b))),
    ("math.factorial", "n /", |c| match c.int(0)? {
        ..0 => fail_domain(c),
        n => Ok(check_overflow((1..=n).try_fold(1, i128::checked_mul))?.into()),
    }),
    ("math.comb", "n k /", |c| match (c.int(0)?, c.int(1)?) {
        (..0, _) | (_, ..0) => fail_domain(c),
        (n, k) if k > n => Ok(0.into()),
        (n, k) => Ok(check_overflow(
            (0..k.min(n - k)).try_fold(1, |count, index| Some((n - index).checked_mul(count)? / (index + 1))),
        )?
        .into()),
    }),
];

fn to_float(call: &Call<'_>, x: &Value) -> Result<f64> {
    match (&x.data, x.as_number()) {
        (Data::Decimal(decimal), _) => Ok(decimal.to_float()),
        (_, Some(number)) => Ok(number.float()),
        _ => call.fail_type("numbers", x),
    }
}

fn fail_domain<T>(call: &Call<'_>) -> Result<T> {
    fail(ErrorClass::Value, format!("`{}()` is not defined for this number", call.name))
}

fn apply_real(call: &Call<'_>, function: fn(f64) -> f64) -> Result {
    let x = call.float(0)?;
    match function(x) {
        y if y.is_nan() && !x.is_nan() => fail_domain(call),
        y => Ok(if x.is_finite() { check_finite(y)? } else { y }.into()),
    }
}

fn get_positive(call: &Call<'_>, index: usize) -> Result<f64> {
    match call.float(index)? {
        ..=0.0 => fail_domain(call),
        x => Ok(x),
    }
}

fn is_close(call: &mut Call<'_>) -> Result {
    let tolerance = |index, default| call.get(index).map_or(Ok(default), |_| call.float(index));
    let (a, b, relative, absolute) =
        (call.float(0)?, call.float(1)?, tolerance(2, 1e-9)?, tolerance(3, 0.0)?);
    if relative < 0.0 || absolute < 0.0 {
        return fail_domain(call);
    }
    let near = [(relative * a).abs(), (relative * b).abs(), absolute]
        .iter()
        .any(|max_count| (a - b).abs() <= *max_count);
    Ok((a == b || (near && a.is_finite() && b.is_finite())).into())
}

/// Shewchuk's summation: non-overlapping partial sums represent the exact total, which is rounded once.
pub(super) fn sum_exactly(call: &Call<'_>, items: impl Iterator<Item = Value>) -> Result<f64> {
    let (mut partials, mut next) = (Vec::<f64>::new(), Vec::new());
    for item in items {
        let mut x = to_float(call, &item)?;
        for partial in partials.drain(..) {
            let error;
            (x, error) =
                if x.abs() < partial.abs() { add_with_error(partial, x) } else { add_with_error(x, partial) };
            next.extend((error != 0.0).then_some(error));
        }
        if !x.is_finite() {
            return unsupported("`math.fsum()` past the largest float");
        }
        next.extend((x != 0.0).then_some(x));
        std::mem::swap(&mut partials, &mut next);
    }
    let (mut total, mut error) = (0.0, 0.0);
    while error == 0.0
        && let Some(partial) = partials.pop()
    {
        (total, error) = add_with_error(total, partial);
    }
    // A halfway case is not a tie if the next partial sum has the same sign.
    let beyond_tie = partials.last().is_some_and(|below| (*below < 0.0) == (error < 0.0));
    Ok(if beyond_tie && add_with_error(total, 2.0 * error).1 == 0.0 { total + 2.0 * error } else { total })
}

/// Returns the rounded sum and its rounding error.
fn add_with_error(larger: f64, smaller: f64) -> (f64, f64) {
    let sum = larger + smaller;
    (sum, smaller - (sum - larger))
}

fn fold_integers(call: &Call<'_>, start: i128, step: fn(i128, i128) -> Option<i128>) -> Result {
    let total = call.rest.iter().try_fold(start, |total, item| match item.as_integer() {
        Some(n) => check_overflow(n.checked_abs().and_then(|n| step(total, n))),
        None => call.fail_type("integers", item),
    });
    total.map(Value::from)
}

fn gcd(a: i128, b: i128) -> i128 {
    if b == 0 { a } else { gcd(b, a % b) }
}
