//! The format-spec mini-language, which f-strings, `str.format` and `%` share.

use super::builtins::to_character;
use super::{Metered, time};
use crate::value::{Decimal, Number, Result, Rounding, Text, TextBuffer, fail, format_float, unsupported};
use crate::{Data, ErrorClass, Fuel, RuntimeError, Value};

/// No float has more digits than this.
const MAX_PRECISION: usize = 1100;

#[derive(Default)]
pub(super) struct Spec {
    pub fill: Option<char>,
    pub align: Option<char>,
    pub sign: Option<char>,
    pub no_negative_zero: bool,
    pub alternate: bool,
    pub zero: bool,
    pub width: usize,
    pub grouping: Option<char>,
    pub precision: Option<usize>,
    pub kind: Option<char>,
}

/// The unread remainder of a spec or a template.
pub(super) struct Scanner<'a>(pub &'a str);

/// `f"{value!conversion:spec}"`.
pub(super) fn format_field(
    value: &Value,
    conversion: Option<char>,
    spec: &str,
    fuel: &mut Fuel,
) -> Result<Text> {
    if let Some(conversion) = conversion {
        return format_field(&convert(value, conversion)?.into(), None, spec, fuel);
    }
    if spec.is_empty() {
        return value.to_exact_str();
    }
    let text = match (&value.data, value.as_number()) {
        (Data::Date(_) | Data::Time(..) | Data::DateTime(_), _) => time::strftime(value, spec, fuel)?,
        (Data::Decimal(decimal), _) => Spec::parse(spec)
            .and_then(|spec| spec.format_decimal(decimal, fuel))
            .map_err(|error| attach_spec(error, spec))?,
        (_, Some(number)) if value.source_text().is_none() || !spec.ends_with('s') => Spec::parse(spec)
            .and_then(|spec| spec.format_number(number, fuel))
            .map_err(|error| attach_spec(error, spec))?,
        _ if let Some(text) = value.as_text() => Spec::parse(spec)
            .and_then(|spec| spec.format_string(text, fuel))
            .map_err(|error| attach_spec(error, spec))?,
        (Data::BigInt(_), _) => return super::number::fail_too_large(),
        _ => return fail(ErrorClass::Type, format!("`{}` takes no format spec", value.type_name())),
    };
    Ok(text.into())
}

pub(super) fn convert(value: &Value, conversion: char) -> Result<Text> {
    match conversion {
        's' => value.to_exact_str(),
        'r' => Ok(value.to_exact_repr()?.into()),
        'a' => {
            let mut out = TextBuffer::new();
            for c in value.to_exact_repr()?.chars() {
                if c.is_ascii() { out.push_char(c)? } else { out.push_escape(c)? }
            }
            Ok(out.text.into())
        }
        _ => fail(ErrorClass::Value, "a conversion must be `!s`, `!r` or `!a`"),
    }
}

fn attach_spec(error: RuntimeError, spec: &str) -> RuntimeError {
    error.with_detail(Value::from(spec).format_excerpt())
}

fn fail_wrong_type<T>(kind: &str) -> Result<T> {
    fail(ErrorClass::Value, format!("the format spec does not fit `{kind}`"))
}

impl<'a> Scanner<'a> {
    pub fn next(&mut self) -> Option<char> {
        let mut rest = self.0.chars();
        let first = rest.next();
        self.0 = rest.as_str();
        first
    }

    pub fn eat_one_of(&mut self, choices: &str) -> Option<char> {
        if self.0.starts_with(|c| choices.contains(c)) { self.next() } else { None }
    }

    pub fn eat(&mut self, word: &str) -> bool {
        self.0.strip_prefix(word).map(|rest| self.0 = rest).is_some()
    }

    pub fn take_while(&mut self, mut predicate: impl FnMut(char) -> bool) -> &'a str {
        let taken;
        (taken, self.0) = self.0.split_at(self.0.find(|c| !predicate(c)).unwrap_or(self.0.len()));
        taken
    }

    pub fn parse_number(&mut self) -> Result<Option<usize>> {
        match self.take_while(char::is_numeric) {
            "" => Ok(None),
            digits if !digits.is_ascii() => unsupported("a number that is not in ASCII digits"),
            digits => match digits.parse::<isize>() {
                Ok(n) => Ok(Some(n.unsigned_abs())),
                Err(_) => fail(ErrorClass::Value, "a number in a format has too many digits"),
            },
        }
    }
}

impl Spec {
    fn parse(text: &str) -> Result<Self> {
        let mut text = Scanner(text);
        let filled = text.0.chars().nth(1).is_some_and(|c| "<>=^".contains(c));
        let mut spec = Self {
            fill: if filled { text.next() } else { None },
            align: text.eat_one_of("<>=^"),
            sign: text.eat_one_of("+- "),
            no_negative_zero: text.eat("z"),
            alternate: text.eat("#"),
            zero: !filled && text.eat("0"),
            width: text.parse_number()?.unwrap_or(0),
            grouping: text.eat_one_of(",_"),
            ..Self::default()
        };
        let dotted = text.eat(".");
        spec.precision = if dotted { text.parse_number()? } else { None };
        spec.kind = text.next();
        let groups = match spec.grouping {
            Some(',') => "deEfFgG%",
            _ => "deEfFgG%boxX",
        };
        let has_invalid_grouping =
            spec.grouping.is_some() && spec.kind.is_some_and(|kind| !groups.contains(kind));
        if has_invalid_grouping || dotted != spec.precision.is_some() || !text.0.is_empty() {
            return fail(ErrorClass::Value, "the format spec is not valid");
        }
        Ok(spec)
    }

    pub fn format_string(&self, text: &str, fuel: &mut Fuel) -> Result<String> {
        let numeric = self.sign.or(self.grouping).is_some() || self.alternate || self.no_negative_zero;
        if numeric || self.align == Some('=') || self.kind.is_some_and(|kind| kind != 's') {
            return fail_wrong_type("str");
        }
        let end = self.precision.and_then(|count| text.char_indices().nth(count));
        self.pad("", end.and_then(|(end, _)| text.get(..end)).unwrap_or(text), '<', fuel)
    }

    pub fn format_number(&self, number: Number, fuel: &mut Fuel) -> Result<String> {
        match (number, self.kind) {
            (_, Some('e' | 'E' | 'f' | 'F' | 'g' | 'G' | '%')) | (Number::Float(_), None | Some('n')) => {
                self.format_float(number.float(), fuel)
            }
            (Number::Float(_), _) => fail_wrong_type("float"),
            _ if self.precision.is_some() || self.no_negative_zero => fail_wrong_type("int"),
            (Number::Int(n), Some('c')) if self.sign.is_none() && !self.alternate => {
                self.format_parts(false, "", "", &to_character(n, ErrorClass::Overflow)?.to_string(), fuel)
            }
            (Number::Int(n), _) => self.format_integer(n, fuel),
        }
    }

    /// The precision, which only `%` allows, is the minimum number of digits.
    pub fn format_integer(&self, n: i128, fuel: &mut Fuel) -> Result<String> {
        let magnitude = n.unsigned_abs();
        let (prefix, digits) = match self.kind {
            None | Some('d' | 'n') => ("", magnitude.to_string()),
            Some('b') => ("0b", format!("{magnitude:b}")),
            Some('o') => ("0o", format!("{magnitude:o}")),
            Some('x') => ("0x", format!("{magnitude:x}")),
            Some('X') => ("0X", format!("{magnitude:X}")),
            _ => return fail_wrong_type("int"),
        };
        let min_count = self.get_precision(0)?;
        self.format_parts(
            n < 0,
            if self.alternate { prefix } else { "" },
            &format!("{digits:0>min_count$}"),
            "",
            fuel,
        )
    }

    fn format_decimal(&self, decimal: &Decimal, fuel: &mut Fuel) -> Result<String> {
        if self.alternate
            || self.grouping == Some('_')
            || self.kind.is_some_and(|kind| !"eEfFgGn%".contains(kind))
        {
            return fail_wrong_type("Decimal");
        }
        let is_percent = self.kind == Some('%');
        let mut decimal = decimal.with_exponent(decimal.exponent + if is_percent { 2 } else { 0 });
        let text = match self.kind {
            _ if self.no_negative_zero || self.zero && self.align.is_some() => {
                return unsupported("this format spec for a decimal");
            }
            None if self.precision.is_none() => decimal.with_sign(false).to_string(),
            Some('f' | 'F' | '%') => {
                if self.precision.is_some() {
                    decimal = decimal.rescale(-(self.get_precision(0)? as i64), Rounding::HalfEven);
                }
                decimal.to_fixed_point() + if is_percent { "%" } else { "" }
            }
            _ => return unsupported("a format type other than `f` or `%` for a decimal"),
        };
        let mut rest = Scanner(&text);
        let digits = rest.take_while(|c| c.is_ascii_digit());
        if self.zero {
            return self.format_parts(decimal.is_negative, "", digits, rest.0, fuel);
        }
        // Unlike a float's, an explicit fill of zeros is not grouped.
        let number =
            Self { width: 0, ..*self }.format_parts(decimal.is_negative, "", digits, rest.0, fuel)?;
        let (sign, magnitude) = number.split_at(usize::from(number.starts_with(['+', '-', ' '])));
        self.pad(sign, magnitude, '>', fuel)
    }

    fn format_float(&self, x: f64, fuel: &mut Fuel) -> Result<String> {
        let (magnitude, precision) =
            (if self.kind == Some('%') { x * 100.0 } else { x }.abs(), self.get_precision(6)?);
        let mut text = match self.kind.map(|kind| kind.to_ascii_lowercase()) {
            _ if !magnitude.is_finite() => format_float(magnitude),
            None if self.precision.is_none() => format_float(magnitude),
            Some('f' | '%') => format!("{magnitude:.precision$}"),
            Some('e') => {
                let (mantissa, exponent) = format_scientific(magnitude, precision);
                format!("{mantissa}e{exponent:+03}")
            }
            _ => self.format_general(magnitude, precision.max(1)),
        };
        if self.alternate && magnitude.is_finite() && !text.contains('.') {
            text.insert(text.find('e').unwrap_or(text.len()), '.');
        }
        let hides_sign = x.is_nan() || (self.no_negative_zero && text.parse() == Ok(0.0));
        match self.kind {
            Some('%') => text.push('%'),
            Some('E' | 'F' | 'G') => text.make_ascii_uppercase(),
            _ => {}
        }
        let mut rest = Scanner(&text);
        let digits = rest.take_while(|c| c.is_ascii_digit());
        self.format_parts(x.is_sign_negative() && !hides_sign, "", digits, rest.0, fuel)
    }

    /// The `g` type. With no type, a whole number keeps its `.0`.
    fn format_general(&self, magnitude: f64, digits: usize) -> String {
        let (mantissa, exponent) = format_scientific(magnitude, digits - 1);
        let trim = |text: &str| match self.alternate || !text.contains('.') {
            true => text.to_owned(),
            false => text.trim_end_matches('0').trim_end_matches('.').to_owned(),
        };
        let precision = digits as isize - 1 - exponent;
        if exponent < -4 || precision < isize::from(self.kind.is_none()) {
            return format!("{}e{exponent:+03}", trim(&mantissa));
        }
        let text = trim(&format!("{magnitude:.*}", precision as usize));
        if self.kind.is_none() && !text.contains('.') { text + ".0" } else { text }
    }

    fn get_precision(&self, default: usize) -> Result<usize> {
        match self.precision.unwrap_or(default) {
            digits @ ..=MAX_PRECISION => Ok(digits),
            _ => unsupported(&format!("a precision past {MAX_PRECISION}")),
        }
    }

    /// Signs, groups and pads a number. `rest` is what follows its leading digits.
    fn format_parts(
        &self,
        negative: bool,
        prefix: &str,
        digits: &str,
        rest: &str,
        fuel: &mut Fuel,
    ) -> Result<String> {
        let sign = if negative { Some('-') } else { self.sign.filter(|sign| *sign != '-') };
        let head: String = sign.into_iter().chain(prefix.chars()).collect();
        let align = self.align.unwrap_or(if self.zero { '=' } else { '>' });
        let Some(separator) = self.grouping.filter(|_| !digits.is_empty()) else {
            return self.pad(&head, &[digits, rest].concat(), align, fuel);
        };
        // Leading zeros are grouped as digits are.
        let zeros = self.fill() == '0' && align == '=';
        let min_count = if zeros { self.width.saturating_sub(head.len() + rest.len()) } else { 0 };
        fuel.charge_items(min_count)?;
        let period = if self.kind.is_some_and(|kind| "boxX".contains(kind)) { 5 } else { 4 };
        let (mut digits, mut reversed) = (digits.chars().rev().peekable(), String::new());
        while digits.peek().is_some() || reversed.len() < min_count {
            reversed.extend(((reversed.len() + 1) % period == 0).then_some(separator));
            reversed.push(digits.next().unwrap_or('0'));
        }
        self.pad(&head, &reversed.chars().rev().chain(rest.chars()).collect::<String>(), align, fuel)
    }

    fn fill(&self) -> char {
        self.fill.unwrap_or(if self.zero { '0' } else { ' ' })
    }

    pub fn pad(&self, head: &str, body: &str, align: char, fuel: &mut Fuel) -> Result<String> {
        let padding = self.width.saturating_sub(head.len() + body.chars().count());
        fuel.charge_text(padding.saturating_mul(self.fill().len_utf8()).saturating_add(body.len()))?;
        let fill = |count: usize| self.fill().to_string().repeat(count);
        Ok(match self.align.unwrap_or(align) {
            '<' => [head, body, &fill(padding)].concat(),
            '>' => [&fill(padding), head, body].concat(),
            '^' => [&fill(padding / 2), head, body, &fill(padding - padding / 2)].concat(),
            _ => [head, &fill(padding), body].concat(),
        })
    }
}

fn format_scientific(magnitude: f64, precision: usize) -> (String, isize) {
    let text = format!("{magnitude:.precision$e}");
    let (mantissa, exponent) = text.split_once('e').unwrap_or_default();
    (mantissa.to_owned(), exponent.parse().unwrap_or(0))
}
