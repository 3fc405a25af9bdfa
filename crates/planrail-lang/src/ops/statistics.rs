//! The `statistics` module. Like CPython's, it sums exact fractions and rounds once.

use num_bigint::{BigInt, BigUint, Sign};

use super::call::{Call, Table};
use super::number::check_finite;
use super::{BinOp, Metered, decimal, math, sort, subtypes};
use crate::value::{Decimal, Number, Result, decompose_float, fail, unsupported};
use crate::{Data, ErrorClass, Value};

pub(super) const FUNCTIONS: Table = &[
    ("statistics.mean", "data", |c| {
        let sample = Sample::from_data(c, 1)?;
        sample.convert(sample.sum.clone(), &sample.unit * sample.count)
    }),
    ("statistics.fmean", "data", |c| {
        let items = get_items(c, 1)?;
        Ok((math::sum_exactly(c, items.iter().cloned())? / items.len() as f64).into())
    }),
    ("statistics.variance", "data", |c| compute_variance(c, 1)),
    ("statistics.pvariance", "data", |c| compute_variance(c, 0)),
    ("statistics.stdev", "data", |c| compute_deviation(c, 1)),
    ("statistics.pstdev", "data", |c| compute_deviation(c, 0)),
    ("statistics.median", "data", |c| match get_middle_items(c)? {
        (median, None) => Ok(median),
        (high, Some(low)) => BinOp::Div.apply(&BinOp::Add.apply(&low, &high, c.fuel)?, &2.into(), c.fuel),
    }),
    ("statistics.median_low", "data", |c| get_middle_items(c).map(|(high, low)| low.unwrap_or(high))),
    ("statistics.median_high", "data", |c| get_middle_items(c).map(|(high, _)| high)),
    ("statistics.mode", "data", |c| find_modes(c)?.into_iter().next().map_or_else(|| fail_too_few(c, 1), Ok)),
    ("statistics.multimode", "data", |c| Value::try_list(find_modes(c)?)),
    ("statistics.quantiles", "data * n? method?", compute_quantiles),
];

#[derive(Clone, Copy, PartialEq)]
enum NumberType {
    Int,
    Float,
    Decimal,
}

/// The exact sums of a list of numbers, each scaled by `unit` to an integer.
struct Sample {
    number_type: NumberType,
    count: usize,
    unit: BigUint,
    sum: BigInt,
    square_sum: BigInt,
}

impl Sample {
    fn from_data(call: &mut Call<'_>, min_count: usize) -> Result<Self> {
        let items = get_items(call, 0)?;
        let sample = Self::from_items(call, &items)?;
        if sample.count < min_count { fail_too_few(call, min_count) } else { Ok(sample) }
    }

    fn from_items(call: &mut Call<'_>, items: &[Value]) -> Result<Self> {
        let (mut number_type, mut min_exponent) = (NumberType::Int, 0);
        for item in items {
            let (item_type, exponent) = match &item.data {
                Data::Bool(_) | Data::Int(_) => continue,
                Data::Decimal(decimal) => (NumberType::Decimal, decimal.exponent),
                Data::Float(x) if let Some((_, exponent)) = decompose_float(*x) => {
                    (NumberType::Float, exponent)
                }
                Data::Float(_) => return unsupported(&format!("`{}()` of `nan` or an infinity", call.name)),
                _ => return call.fail_type("numbers", item),
            };
            if ![NumberType::Int, item_type].contains(&number_type) {
                return fail(ErrorClass::Type, format!("`{}()` cannot mix floats and decimals", call.name));
            }
            (number_type, min_exponent) = (item_type, min_exponent.min(exponent));
        }
        let (mut sum, mut square_sum) = (BigInt::ZERO, BigInt::ZERO);
        for item in items {
            let scaled = match item.as_number() {
                Some(Number::Float(x)) => {
                    let (mantissa, exponent) = decompose_float(x).unwrap_or_default();
                    BigInt::from(mantissa) << (exponent - min_exponent)
                }
                Some(Number::Int(n)) if number_type != NumberType::Decimal => {
                    BigInt::from(n) << -min_exponent
                }
                _ => decimal::to_decimal(item).map(|it| it.to_scaled(min_exponent)).unwrap_or_default(),
            };
            call.fuel.charge_items(1 + scaled.bits() as usize / 256)?;
            square_sum += &scaled * &scaled;
            sum += scaled;
        }
        let radix: u8 = if number_type == NumberType::Decimal { 10 } else { 2 };
        let unit = BigUint::from(radix).pow(min_exponent.unsigned_abs() as u32);
        Ok(Self { number_type, count: items.len(), unit, sum, square_sum })
    }

    /// The variance as a fraction, where the divisor is the count less `correction`.
    fn get_variance(&self, correction: usize) -> (BigInt, BigUint) {
        let numerator = &self.square_sum * self.count - &self.sum * &self.sum;
        (numerator, &self.unit * &self.unit * self.count * (self.count - correction))
    }

    /// Converts a fraction to the type of the data. Integers give a float unless the division is exact.
    fn convert(&self, numerator: BigInt, denominator: BigUint) -> Result {
        let divisor = BigInt::from(denominator);
        match self.number_type {
            NumberType::Decimal => {
                Ok(Decimal::from_parts(numerator, 0).divide(&Decimal::from_parts(divisor, 0))?.into())
            }
            NumberType::Int if &numerator % &divisor == BigInt::ZERO => {
                Ok(super::number::check_overflow((numerator / divisor).try_into().ok())?.into())
            }
            _ => {
                let magnitude = check_finite(divide_to_float(numerator.magnitude(), divisor.magnitude()))?;
                Ok(if numerator.sign() == Sign::Minus { -magnitude } else { magnitude }.into())
            }
        }
    }
}

/// The correctly rounded Euclidean norm of finite floats.
pub(super) fn compute_norm(call: &mut Call<'_>, coordinates: &[Value]) -> Result {
    let sample = Sample::from_items(call, coordinates)?;
    Ok(compute_square_root(sample.square_sum.magnitude(), &(&sample.unit * &sample.unit)).into())
}

fn compute_variance(call: &mut Call<'_>, correction: usize) -> Result {
    let sample = Sample::from_data(call, correction + 1)?;
    let (numerator, denominator) = sample.get_variance(correction);
    sample.convert(numerator, denominator)
}

fn compute_deviation(call: &mut Call<'_>, correction: usize) -> Result {
    let sample = Sample::from_data(call, correction + 1)?;
    let (numerator, denominator) = sample.get_variance(correction);
    if sample.number_type == NumberType::Decimal {
        let [dividend, divisor] = [numerator, denominator.into()].map(|it| Decimal::from_parts(it, 0));
        let ideal_exponent = dividend.divide(&divisor)?.exponent.div_euclid(2);
        return Ok(dividend.compute_root_of_quotient(&divisor, ideal_exponent)?.into());
    }
    Ok(check_finite(compute_square_root(numerator.magnitude(), &denominator))?.into())
}

/// The correctly rounded square root of a fraction.
fn compute_square_root(numerator: &BigUint, denominator: &BigUint) -> f64 {
    let shift = 60 + denominator.bits().saturating_sub(numerator.bits()) / 2;
    let scaled = numerator << (2 * shift);
    let root = (&scaled / denominator).sqrt();
    let sticky_bit = u8::from(&root * &root * denominator != scaled);
    divide_to_float(&(root * 2u8 + sticky_bit), &(BigUint::from(2u8) << shift))
}

/// The nearest float to a fraction, with ties to even.
fn divide_to_float(numerator: &BigUint, denominator: &BigUint) -> f64 {
    // The quotient has 2 or 3 bits more than the float, whose least significant bit is at least 2^-1074.
    let exponent = (numerator.bits() as i64 - denominator.bits() as i64 - 55).max(-1076);
    let (numerator, denominator) = (numerator << (-exponent).max(0), denominator << exponent.max(0));
    let sticky_bit = u64::from(&numerator % &denominator != BigUint::ZERO);
    let quotient = u64::try_from(numerator / denominator).unwrap_or(u64::MAX) | sticky_bit;
    let extra_bits = if quotient >> 55 == 0 { 2 } else { 3 };
    let mantissa = (quotient + (1 << (extra_bits - 1)) - 1 + (quotient >> extra_bits & 1)) >> extra_bits;
    // Each half of the exponent is a normal power of two.
    let exponent = (exponent + extra_bits).min(2000);
    let get_power = |exponent: i64| f64::from_bits(((exponent + 1023) as u64) << 52);
    mantissa as f64 * get_power(exponent / 2) * get_power(exponent - exponent / 2)
}

fn get_items(call: &mut Call<'_>, min_count: usize) -> Result<Vec<Value>> {
    let items = call.items(0)?;
    if items.len() < min_count { fail_too_few(call, min_count) } else { Ok(items.collect()) }
}

fn get_sorted_items(call: &mut Call<'_>, min_count: usize) -> Result<Vec<Value>> {
    let items = get_items(call, min_count)?;
    sort::sort_values(items.iter().zip(&items).collect(), false, call.fuel)
}

/// The middle item, and for an even count the item before it.
fn get_middle_items(call: &mut Call<'_>) -> Result<(Value, Option<Value>)> {
    let mut items = get_sorted_items(call, 1)?;
    let is_even = items.len() % 2 == 0;
    items.truncate(items.len() / 2 + 1);
    Ok((items.pop().unwrap_or_default(), items.pop().filter(|_| is_even)))
}

fn find_modes(call: &mut Call<'_>) -> Result<Vec<Value>> {
    let counts = subtypes::count_items(call.arg(0), call.fuel)?;
    let max_count = counts.values().iter().filter_map(Value::as_integer).max();
    Ok(counts
        .iter()
        .filter(|(_, count)| count.as_integer() == max_count)
        .map(|(item, _)| item.clone())
        .collect())
}

fn compute_quantiles(call: &mut Call<'_>) -> Result {
    let interval_count = i128::from(call.int64_or(1, 4)?);
    if interval_count < 1 {
        return fail(ErrorClass::Statistics, "`n` of `statistics.quantiles()` must be at least 1");
    }
    let items = get_sorted_items(call, 2)?;
    let count = items.len() as i128;
    let is_inclusive = match call.get(2).map(Value::as_str) {
        None | Some(Some("exclusive")) => false,
        Some(Some("inclusive")) => true,
        _ => return fail(ErrorClass::Value, "`method` must be \"exclusive\" or \"inclusive\""),
    };
    let mut quantiles = Vec::new();
    for quantile in 1..interval_count {
        call.fuel.charge_items(4)?;
        let position =
            if is_inclusive { quantile * (count - 1) + interval_count } else { quantile * (count + 1) };
        let upper_index = (position / interval_count).clamp(1, count - 1);
        let upper_weight = position - upper_index * interval_count;
        let mut weigh = |index: i128, weight: i128| {
            BinOp::Mul.apply(items.get(index as usize).unwrap_or(&Value::NONE), &weight.into(), call.fuel)
        };
        let (lower, upper) =
            (weigh(upper_index - 1, interval_count - upper_weight)?, weigh(upper_index, upper_weight)?);
        let sum = BinOp::Add.apply(&lower, &upper, call.fuel)?;
        quantiles.push(BinOp::Div.apply(&sum, &interval_count.into(), call.fuel)?);
    }
    Value::try_list(quantiles)
}

fn fail_too_few<T>(call: &Call<'_>, min_count: usize) -> Result<T> {
    let items = if min_count == 1 { "one item" } else { "two items" };
    fail(ErrorClass::Statistics, format!("`{}()` needs at least {items}", call.name))
}
