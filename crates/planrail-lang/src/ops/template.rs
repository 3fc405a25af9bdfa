//! `str.format` and `%`.

use super::builtins::to_character;
use super::call::Call;
use super::format::{Scanner, Spec, convert, format_field};
use super::{Metered, index, number};
use crate::value::{Number, Result, Rounding, Seq, TextBuffer, fail, unsupported};
use crate::{Data, ErrorClass, Fuel, Value};

/// `str.format` and `str.format_map`.
pub(super) fn format(call: &mut Call<'_>) -> Result {
    let template = call.text(0)?;
    Ok(Formatter { call, next: 0, numbered: None }.render(template, 0)?.into())
}

struct Formatter<'a, 'b> {
    call: &'a mut Call<'b>,
    next: usize,
    /// Whether the fields are numbered explicitly. Python does not allow a mix.
    numbered: Option<bool>,
}

impl Formatter<'_, '_> {
    fn render(&mut self, template: &str, depth: usize) -> Result<String> {
        let (mut text, mut out) = (Scanner(template), TextBuffer::new());
        loop {
            out.push(text.take_while(|c| !"{}".contains(c)))?;
            match text.next() {
                None => return Ok(out.text),
                Some('{') if text.eat("{") => out.push("{")?,
                Some('}') if text.eat("}") => out.push("}")?,
                Some('{') => self.render_field(&mut text, &mut out, depth)?,
                Some(_) => return fail_malformed(),
            }
        }
    }

    fn render_field(&mut self, text: &mut Scanner<'_>, out: &mut TextBuffer, depth: usize) -> Result<()> {
        let mut in_key = false;
        let name = text.take_while(|c| {
            in_key = c == '[' || (in_key && c != ']');
            in_key || !"{}:!".contains(c)
        });
        let conversion = if text.eat("!") { text.next() } else { None };
        let (has_spec, mut brace_depth) = (text.eat(":"), 1);
        let spec = text.take_while(|c| {
            brace_depth += i32::from(c == '{') - i32::from(c == '}');
            has_spec && brace_depth > 0
        });
        if !text.eat("}") {
            return fail_malformed();
        }
        let mut value = self.look_up(name)?;
        self.call.fuel.charge_bytes(128 + value.weight())?;
        if let Some(conversion) = conversion {
            value = convert(&value, conversion)?.into();
        }
        let spec = match spec.contains('{') {
            true if depth > 0 => return fail_malformed(),
            true => self.render(spec, 1)?,
            false => spec.to_owned(),
        };
        out.push(&format_field(&value, None, &spec, self.call.fuel)?)
    }

    fn look_up(&mut self, name: &str) -> Result {
        let mut path = Scanner(name);
        let first = path.take_while(|c| !".[".contains(c));
        let mut value = match parse_index(first)? {
            None if !first.is_empty() && self.call.name == "format_map" => {
                index::get_item(self.call.arg(1), &first.into(), self.call.fuel)?
            }
            _ if self.call.name == "format_map" => {
                return fail(ErrorClass::Value, "`format_map()` needs a name in each field");
            }
            None if !first.is_empty() => match self.call.named.iter().find(|(name, _)| *name == first) {
                Some((_, value)) => (*value).clone(),
                None => return index::fail_missing_key(&first.into()),
            },
            number => {
                if *self.numbered.get_or_insert(number.is_some()) != number.is_some() {
                    return fail(ErrorClass::Value, "`format()` cannot mix `{}` with numbered fields");
                }
                self.next += 1;
                match self.call.rest.get(number.unwrap_or(self.next - 1)) {
                    Some(value) => value.clone(),
                    None => return fail(ErrorClass::Index, "`format()` has more fields than arguments"),
                }
            }
        };
        while let Some(step) = path.next() {
            let part = path.take_while(|c| if step == '[' { c != ']' } else { !".[".contains(c) });
            value = match step {
                '[' if !part.is_empty() && path.eat("]") => {
                    let key = parse_index(part)?.map_or_else(|| part.into(), |n| Value::from(n as i128));
                    index::get_item(&value, &key, self.call.fuel)?
                }
                // The name may come from a value, so it stays out of the summary.
                '.' if !part.is_empty() => index::get_field(&value, part, self.call.fuel)
                    .or_else(|_| unsupported("this attribute in a format string"))?,
                _ => return fail_malformed(),
            };
        }
        Ok(value)
    }
}

fn parse_index(text: &str) -> Result<Option<usize>> {
    let mut rest = Scanner(text);
    Ok(rest.parse_number()?.filter(|_| rest.0.is_empty()))
}

fn fail_malformed<T>() -> Result<T> {
    fail(ErrorClass::Value, "the format string is not valid")
}

/// `template % values`.
pub(super) fn format_percent(template: &str, values: &Value, fuel: &mut Fuel) -> Result {
    // Python accepts any subscriptable value as a mapping, and allows a mapping to be unused.
    let is_mapping = matches!(values.data, Data::Dict(_) | Data::List(_) | Data::Range(_));
    let mut arguments = PercentArguments(
        if let Data::Tuple(items) = &values.data { items.clone() } else { Seq::new([values.clone()])? },
        0,
    );
    let (mut text, mut out) = (Scanner(template), TextBuffer::new());
    loop {
        out.push(text.take_while(|c| c != '%'))?;
        if text.next().is_none() {
            break;
        }
        if text.eat("%") {
            out.push("%")?;
            continue;
        }
        if text.eat("(") {
            if !is_mapping {
                return fail(ErrorClass::Type, "`%(name)s` needs a dict");
            }
            let mut brace_depth = 1;
            let key = text.take_while(|c| {
                brace_depth += i32::from(c == '(') - i32::from(c == ')');
                brace_depth > 0
            });
            text.next().map_or_else(fail_malformed, Ok)?;
            arguments = PercentArguments(Seq::new([index::get_item(values, &key.into(), fuel)?])?, 0);
        }
        let spec = parse_percent_spec(&mut text, &mut arguments)?;
        let value = arguments.take()?;
        fuel.charge_bytes(128 + value.weight())?;
        out.push(&format_percent_field(spec, &value, fuel)?)?;
    }
    if arguments.1 < arguments.0.len() && !is_mapping {
        return fail(ErrorClass::Type, "`%` has more values than fields");
    }
    Ok(out.text.into())
}

/// The right operand of `%`, and the number of its values already consumed.
struct PercentArguments(Seq, usize);

impl PercentArguments {
    fn take(&mut self) -> Result {
        self.1 += 1;
        self.0
            .get(self.1 - 1)
            .cloned()
            .map_or_else(|| fail(ErrorClass::Type, "`%` has more fields than values"), Ok)
    }
}

fn parse_percent_spec(text: &mut Scanner<'_>, arguments: &mut PercentArguments) -> Result<Spec> {
    let flags = text.take_while(|c| "-+ #0".contains(c));
    let mut size = |text: &mut Scanner<'_>| match text.eat("*") {
        true => match arguments.take()?.as_integer().map(i32::try_from) {
            Some(Ok(n)) => Ok(n as isize),
            Some(Err(_)) => unsupported("a width past 32 bits"),
            None => fail(ErrorClass::Type, "`*` in a format needs an integer"),
        },
        false => Ok(text.parse_number()?.unwrap_or(0) as isize),
    };
    let width = size(text)?;
    let precision = if text.eat(".") { Some(size(text)?.max(0) as usize) } else { None };
    text.eat_one_of("hlL");
    let to_left = flags.contains('-') || width < 0;
    Ok(Spec {
        align: to_left.then_some('<'),
        sign: ['+', ' '].into_iter().find(|sign| flags.contains(*sign)),
        alternate: flags.contains('#'),
        zero: flags.contains('0') && !to_left,
        width: width.unsigned_abs(),
        precision,
        kind: Some(text.next().map_or_else(fail_malformed, Ok)?),
        ..Spec::default()
    })
}

fn format_percent_field(spec: Spec, value: &Value, fuel: &mut Fuel) -> Result<String> {
    let plain = Spec { align: spec.align.or(Some('>')), width: spec.width, ..Spec::default() };
    let number = match (&value.data, spec.kind) {
        (Data::Decimal(decimal), Some('d' | 'i' | 'u')) => {
            Some(Number::Int(number::check_overflow(decimal.to_integer(Rounding::Down))?))
        }
        (Data::Decimal(decimal), _) => Some(Number::Float(decimal.to_float())),
        _ => value.as_number(),
    };
    match (spec.kind.unwrap_or_default(), number) {
        (kind @ ('s' | 'r' | 'a'), _) => {
            Spec { precision: spec.precision, ..plain }.format_string(&convert(value, kind)?, fuel)
        }
        ('d' | 'i' | 'u', Some(x)) => {
            Spec { kind: None, ..spec }.format_integer(number::to_int(x, f64::trunc)?, fuel)
        }
        ('o' | 'x' | 'X', Some(Number::Int(n))) => spec.format_integer(n, fuel),
        ('e' | 'E' | 'f' | 'F' | 'g' | 'G', Some(x)) => spec.format_number(x, fuel),
        ('c', Some(Number::Int(code))) => {
            plain.format_string(&to_character(code, ErrorClass::Overflow)?.to_string(), fuel)
        }
        ('c', _) if let Some(text) = value.as_text().filter(|text| text.count() == 1) => {
            plain.format_string(text, fuel)
        }
        (kind, _) if !"diuoxXeEfFgGc".contains(kind) => fail_malformed(),
        _ if let Data::BigInt(_) = value.data => number::fail_too_large(),
        _ => fail(ErrorClass::Type, format!("a field of the `%` format cannot take `{}`", value.type_name())),
    }
}
