//! Finite decimal numbers, with the arithmetic of Python's default context: 28 digits, ties to even.
//!
//! The decimal crates do not keep the exponent that Python prints, or round as its context does, so this follows
//! the General Decimal Arithmetic specification on top of `num-bigint`.

use std::cmp::Ordering;
use std::fmt;

use num_bigint::{BigInt, BigUint, Sign};

use super::{Result, fail, unsupported};
use crate::ErrorClass;

const PRECISION: i64 = 28;
/// The maximum number of digits, and the maximum magnitude of an exponent. Every float is within it.
const MAX_DIGITS: i64 = 1100;

/// The number `±coefficient × 10^exponent`.
#[derive(Clone, Debug)]
pub struct Decimal {
    pub(crate) is_negative: bool,
    coefficient: BigUint,
    pub(crate) exponent: i64,
}

#[derive(Clone, Copy)]
pub(crate) enum Rounding {
    Up,
    Down,
    Ceiling,
    Floor,
    HalfUp,
    HalfDown,
    HalfEven,
}

impl Decimal {
    pub(crate) fn from_parts(coefficient: BigInt, exponent: i64) -> Self {
        let (sign, coefficient) = coefficient.into_parts();
        Self { is_negative: sign == Sign::Minus, coefficient, exponent }
    }

    pub(crate) fn from_integer(n: i128) -> Self {
        Self::from_parts(n.into(), 0)
    }

    /// The exact value of `x`.
    pub(crate) fn from_float(x: f64) -> Result<Self> {
        let Some((mantissa, exponent)) = decompose_float(x) else { return reject_non_finite() };
        let magnitude = BigUint::from(mantissa.unsigned_abs());
        let coefficient = match exponent {
            0.. => magnitude << exponent,
            _ => magnitude * BigUint::from(5u8).pow(exponent.unsigned_abs() as u32),
        };
        Ok(Self { is_negative: x.is_sign_negative(), coefficient, exponent: exponent.min(0) })
    }

    /// Returns `None` if `text` is not a number.
    pub(crate) fn parse(text: &str) -> Result<Option<Self>> {
        let text = text.replace('_', "").to_ascii_lowercase();
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
        let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
        let payload = unsigned.strip_prefix("nan").or(unsigned.strip_prefix("snan"));
        if matches!(unsigned, "inf" | "infinity") || payload.is_some_and(is_digits) {
            return reject_non_finite();
        }
        let (mantissa, exponent) = unsigned.split_once('e').unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = [whole, fraction].concat();
        let parts = [&digits, exponent.strip_prefix(['+', '-']).unwrap_or(exponent)];
        if parts.iter().any(|part| part.is_empty() || !is_digits(part)) {
            return Ok(None);
        }
        match exponent.parse::<i32>() {
            Ok(exponent) if digits.len() as i64 <= MAX_DIGITS => {
                let (coefficient, is_negative) = (digits.parse().unwrap_or_default(), text.starts_with('-'));
                let exponent = i64::from(exponent) - fraction.len() as i64;
                Self { is_negative, coefficient, exponent }.check_range().map(Some)
            }
            _ => reject_out_of_range(),
        }
    }

    pub(crate) fn is_zero(&self) -> bool {
        self.coefficient == BigUint::ZERO
    }

    /// An upper bound on the digits of its fixed-point form, which the cost of an operation depends on.
    pub(crate) fn get_width(&self) -> usize {
        (self.coefficient.bits() / 3 + 1 + self.exponent.unsigned_abs()) as usize
    }

    /// The integer `self / 10^exponent`, for an `exponent` that is at most its own.
    pub(crate) fn to_scaled(&self, exponent: i64) -> BigInt {
        let sign = if self.is_negative { Sign::Minus } else { Sign::Plus };
        BigInt::from_biguint(sign, &self.coefficient * get_power_of_ten(self.exponent - exponent))
    }

    pub(crate) fn to_float(&self) -> f64 {
        self.to_string().parse().unwrap_or(f64::NAN)
    }

    /// Returns `None` if the result needs more than 128 bits.
    pub(crate) fn to_integer(&self, rounding: Rounding) -> Option<i128> {
        self.rescale(0, rounding).to_scaled(0).try_into().ok()
    }

    pub(crate) fn to_exact_integer(&self) -> Option<i128> {
        self.to_integer(Rounding::Down).filter(|n| self.compare(&Self::from_integer(*n)).is_eq())
    }

    /// The digits of its magnitude, with a decimal point and without an exponent.
    pub(crate) fn to_fixed_point(&self) -> String {
        let digits = self.to_scaled(self.exponent.min(0)).magnitude().to_string();
        let scale = self.exponent.min(0).unsigned_abs() as usize;
        let mut text = format!("{digits:0>width$}", width = scale + 1);
        if scale > 0 {
            text.insert(text.len() - scale, '.');
        }
        text
    }

    pub(crate) fn compare(&self, other: &Self) -> Ordering {
        let exponent = self.exponent.min(other.exponent);
        self.to_scaled(exponent).cmp(&other.to_scaled(exponent))
    }

    pub(crate) fn with_sign(&self, is_negative: bool) -> Self {
        Self { is_negative, ..self.clone() }
    }

    pub(crate) fn with_exponent(&self, exponent: i64) -> Self {
        Self { exponent, ..self.clone() }
    }

    /// The nearest number by `rounding` that has this `exponent`.
    pub(crate) fn rescale(&self, exponent: i64, rounding: Rounding) -> Self {
        if exponent <= self.exponent {
            return Self { coefficient: self.to_scaled(exponent).into_parts().1, exponent, ..*self };
        }
        let unit = get_power_of_ten(exponent - self.exponent);
        let (quotient, remainder) = (&self.coefficient / &unit, &self.coefficient % &unit);
        let (is_inexact, to_half) = (remainder != BigUint::ZERO, (remainder * 2u8).cmp(&unit));
        let rounds_away = match rounding {
            Rounding::Up => is_inexact,
            Rounding::Down => false,
            Rounding::Ceiling => is_inexact && !self.is_negative,
            Rounding::Floor => is_inexact && self.is_negative,
            Rounding::HalfUp => to_half.is_ge(),
            Rounding::HalfDown => to_half.is_gt(),
            Rounding::HalfEven => to_half.is_gt() || to_half.is_eq() && quotient.bit(0),
        };
        Self { coefficient: quotient + u8::from(rounds_away), exponent, ..*self }
    }

    pub(crate) fn quantize(&self, exponent: i128, rounding: Rounding) -> Result<Self> {
        if exponent.unsigned_abs() > MAX_DIGITS as u128 {
            return reject_out_of_range();
        }
        Some(self.rescale(exponent as i64, rounding)).filter(|it| it.count_digits() <= PRECISION).map_or_else(
            || fail(ErrorClass::InvalidOperation, "the rounded decimal would have more than 28 digits"),
            Ok,
        )
    }

    /// Rounds to the context's precision.
    pub(crate) fn finalize(self) -> Result<Self> {
        self.round_to(PRECISION).check_range()
    }

    pub(crate) fn normalize(&self) -> Result<Self> {
        if self.is_zero() {
            Ok(self.with_exponent(0))
        } else {
            self.clone().finalize()?.strip_zeros(i64::MAX).check_range()
        }
    }

    pub(crate) fn add(&self, other: &Self) -> Result<Self> {
        let exponent = self.exponent.min(other.exponent);
        let mut sum = Self::from_parts(self.to_scaled(exponent) + other.to_scaled(exponent), exponent);
        sum.is_negative |= self.is_negative && other.is_negative;
        sum.finalize()
    }

    pub(crate) fn multiply(&self, other: &Self) -> Result<Self> {
        self.multiply_exactly(other).finalize()
    }

    pub(crate) fn divide(&self, divisor: &Self) -> Result<Self> {
        self.check_divisor(divisor)?;
        self.divide_to(divisor, PRECISION).check_range()
    }

    /// `//` and `%`, which truncate toward zero.
    pub(crate) fn divide_with_remainder(&self, divisor: &Self) -> Result<[Self; 2]> {
        self.check_divisor(divisor)?;
        let exponent = self.exponent.min(divisor.exponent);
        let [a, b] = [self, divisor].map(|it| it.to_scaled(exponent).into_parts().1);
        let quotient =
            Self { is_negative: self.is_negative != divisor.is_negative, coefficient: &a / &b, exponent: 0 };
        if quotient.count_digits() > PRECISION {
            return fail(ErrorClass::InvalidOperation, "the integer quotient would have more than 28 digits");
        }
        Ok([quotient, Self { coefficient: a % b, exponent, ..*self }.finalize()?])
    }

    /// The correctly rounded square root of `self / divisor`, for operands that are not negative.
    pub(crate) fn compute_root_of_quotient(&self, divisor: &Self, ideal_exponent: i64) -> Result<Self> {
        let exponent = self.exponent.min(divisor.exponent);
        let [dividend, divisor] = [self, divisor].map(|it| it.to_scaled(exponent).into_parts().1);
        let shift = (PRECISION + 2 + divisor.bits() as i64 / 6).max(-ideal_exponent);
        let dividend = dividend * get_power_of_ten(2 * shift);
        let root = (&dividend / &divisor).sqrt();
        let sticky_digit = u8::from(&root * &root * divisor != dividend);
        let root = Self {
            is_negative: self.is_negative,
            coefficient: root * 10u8 + sticky_digit,
            exponent: -shift - 1,
        };
        root.strip_zeros(ideal_exponent).finalize()
    }

    /// Binary exponentiation at the working precision of libmpdec, so that the last digit is CPython's.
    pub(crate) fn raise_to(&self, power: i128) -> Result<Self> {
        let one = Self::from_integer(1);
        match (self.is_zero(), power) {
            (true, 0) => return fail(ErrorClass::InvalidOperation, "`0 ** 0` is undefined for decimals"),
            (true, ..0) => return reject_non_finite(),
            (true, _) => return Ok(self.with_exponent(0).with_sign(self.is_negative && power % 2 != 0)),
            (false, 0) => return Ok(one),
            (false, _) => {}
        }
        let magnitude = power.unsigned_abs();
        let precision = PRECISION + i64::from(magnitude.ilog10()) + 3 + i64::from(power < 0);
        let base = if power < 0 { one.divide_to(self, precision) } else { self.clone() };
        let mut result = base.clone();
        for bit in (0..magnitude.ilog2()).rev() {
            result = result.multiply_exactly(&result).round_to(precision);
            if magnitude >> bit & 1 == 1 {
                result = result.multiply_exactly(&base).round_to(precision);
            }
            result = result.check_range()?;
        }
        result.finalize()
    }

    fn multiply_exactly(&self, other: &Self) -> Self {
        Self {
            is_negative: self.is_negative != other.is_negative,
            coefficient: &self.coefficient * &other.coefficient,
            exponent: self.exponent + other.exponent,
        }
    }

    fn check_divisor(&self, divisor: &Self) -> Result<()> {
        match (self.is_zero(), divisor.is_zero()) {
            (true, true) => fail(ErrorClass::InvalidOperation, "`0 / 0` is undefined for decimals"),
            (false, true) => fail(ErrorClass::ZeroDivision, "division by zero"),
            (_, false) => Ok(()),
        }
    }

    fn divide_to(&self, divisor: &Self, precision: i64) -> Self {
        let ideal_exponent = self.exponent - divisor.exponent;
        let shift = (divisor.count_digits() - self.count_digits() + precision + 1).max(0);
        let dividend = &self.coefficient * get_power_of_ten(shift);
        let is_exact = &dividend % &divisor.coefficient == BigUint::ZERO;
        // A final 1 is a sticky digit for a nonzero remainder.
        let coefficient = dividend / &divisor.coefficient * 10u8 + u8::from(!is_exact);
        let is_negative = self.is_negative != divisor.is_negative;
        let quotient = Self { is_negative, coefficient, exponent: ideal_exponent - shift - 1 };
        quotient.strip_zeros(ideal_exponent).round_to(precision)
    }

    fn strip_zeros(mut self, max_exponent: i64) -> Self {
        while self.exponent < max_exponent && &self.coefficient % 10u8 == BigUint::ZERO {
            self.coefficient /= 10u8;
            self.exponent += 1;
        }
        self
    }

    fn round_to(self, precision: i64) -> Self {
        match self.count_digits() - precision {
            ..=0 => self,
            // A carry adds a digit, which the second pass removes.
            excess => self.rescale(self.exponent + excess, Rounding::HalfEven).round_to(precision),
        }
    }

    fn count_digits(&self) -> i64 {
        match u128::try_from(&self.coefficient) {
            Ok(n) => i64::from(n.max(1).ilog10()) + 1,
            Err(_) => self.coefficient.to_string().len() as i64,
        }
    }

    fn check_range(self) -> Result<Self> {
        if self.exponent.abs() > MAX_DIGITS { reject_out_of_range() } else { Ok(self) }
    }
}

/// Python's `str()`.
impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.is_negative { "-" } else { "" };
        let adjusted_exponent = self.exponent + self.count_digits() - 1;
        if self.exponent <= 0 && adjusted_exponent >= -6 {
            return write!(f, "{sign}{}", self.to_fixed_point());
        }
        let mantissa = self.with_exponent(1 - self.count_digits()).to_fixed_point();
        write!(f, "{sign}{mantissa}E{adjusted_exponent:+}")
    }
}

/// The mantissa and exponent with `x == mantissa × 2^exponent`, where the mantissa is odd or both are 0.
/// Returns `None` if `x` is not finite.
pub(crate) fn decompose_float(x: f64) -> Option<(i64, i64)> {
    let (biased_exponent, fraction) =
        ((x.to_bits() >> 52 & 0x7ff) as i64, (x.to_bits() & ((1 << 52) - 1)) as i64);
    let mantissa = if biased_exponent == 0 { fraction } else { fraction | 1 << 52 };
    if mantissa == 0 {
        return Some((0, 0));
    }
    let (zeros, sign) = (mantissa.trailing_zeros(), if x < 0.0 { -1 } else { 1 });
    x.is_finite().then(|| (sign * (mantissa >> zeros), biased_exponent.max(1) - 1075 + i64::from(zeros)))
}

fn get_power_of_ten(exponent: i64) -> BigUint {
    BigUint::from(10u8).pow(exponent as u32)
}

fn reject_non_finite<T>() -> Result<T> {
    unsupported("a decimal that is infinite or NaN")
}

fn reject_out_of_range<T>() -> Result<T> {
    unsupported(&format!("a decimal with more than {MAX_DIGITS} digits, or an exponent above that,"))
}
