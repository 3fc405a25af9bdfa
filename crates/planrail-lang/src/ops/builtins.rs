//! The built-in functions, and the modules `copy` and `operator`.

use std::cmp::Ordering;

use super::call::{Call, Table};
use super::collections::{merge_arguments, to_iterable, to_set};
use super::{BinOp, CmpOp, Metered, index, number, sort};
use crate::error::EXCEPTIONS;
use crate::value::{
    Dict, Iter, Result, Rounding, Seq, Subtype, check_item_count, check_weight, fail, fail_with_value,
    unsupported,
};
use crate::{Data, ErrorClass, Value};

pub(super) const FUNCTIONS: Table = &[
    ("len", "x /", len),
    ("sum", "iterable / start?", sum),
    ("min", "*rest key? default?", |c| sort::find_extremum(c, Ordering::Less)),
    ("max", "*rest key? default?", |c| sort::find_extremum(c, Ordering::Greater)),
    ("sorted", "iterable / * key? reverse?", sort::sorted),
    ("reversed", "sequence /", |c| match c.arg(0).data {
        Data::Set(_) | Data::Iter(..) | Data::StringIo(_) => c.fail_type("a sequence", c.arg(0)),
        _ => Ok(Data::Iter(Iter::Reversed, Seq::new(c.items(0)?.rev())?).into()),
    }),
    ("zip", "*rest strict?", zip),
    ("enumerate", "iterable start?", |c| {
        let (start, items) = (c.int_or(1, 0)?, c.items(0)?);
        check_weight(items.len() * 144)?;
        let pairs = (0..).zip(items).map(|(index, item)| {
            Value::try_tuple([number::check_overflow(start.checked_add(index))?.into(), item])
        });
        Ok(Data::Iter(Iter::Enumerate, Seq::try_new(pairs)?).into())
    }),
    ("range", "start stop? step? /", |c| match c.get(1) {
        Some(_) => index::new_range(c.int(0)?, c.int(1)?, c.int_or(2, 1)?),
        None => index::new_range(0, c.int(0)?, 1),
    }),
    ("abs", "x /", |c| number::apply_sign(c.arg(0), "abs()", |negative| negative)),
    ("round", "number ndigits?", |c| match (c.get_non_none(1), &c.arg(0).data) {
        (None, _) => number::round_to_int(c, Rounding::HalfEven),
        (_, Data::Decimal(decimal)) => {
            Ok(decimal.quantize(c.int(1)?.saturating_neg(), Rounding::HalfEven)?.into())
        }
        _ => number::round(c.number(0)?, c.int(1)?),
    }),
    ("divmod", "a b /", |c| {
        let is_number = |x: &Value| x.as_number().is_some() || matches!(x.data, Data::Decimal(_));
        if is_number(c.arg(0)) != is_number(c.arg(1)) || c.arg(0).as_str().is_some() {
            return fail(ErrorClass::Type, "`divmod()` needs two numbers or two timedeltas");
        }
        let remainder = BinOp::Mod.apply(c.arg(0), c.arg(1), c.fuel)?;
        Value::try_tuple([BinOp::FloorDiv.apply(c.arg(0), c.arg(1), c.fuel)?, remainder])
    }),
    ("pow", "base exp", |c| BinOp::Pow.apply(c.arg(0), c.arg(1), c.fuel)),
    ("operator.add", "a b /", |c| BinOp::Add.apply(c.arg(0), c.arg(1), c.fuel)),
    ("operator.sub", "a b /", |c| BinOp::Sub.apply(c.arg(0), c.arg(1), c.fuel)),
    ("operator.mul", "a b /", |c| BinOp::Mul.apply(c.arg(0), c.arg(1), c.fuel)),
    ("operator.truediv", "a b /", |c| BinOp::Div.apply(c.arg(0), c.arg(1), c.fuel)),
    ("operator.and_", "a b /", |c| BinOp::BitAnd.apply(c.arg(0), c.arg(1), c.fuel)),
    ("operator.or_", "a b /", |c| BinOp::BitOr.apply(c.arg(0), c.arg(1), c.fuel)),
    ("operator.eq", "a b /", |c| compare(c, CmpOp::Eq)),
    ("operator.ne", "a b /", |c| compare(c, CmpOp::Ne)),
    ("operator.lt", "a b /", |c| compare(c, CmpOp::Lt)),
    ("operator.le", "a b /", |c| compare(c, CmpOp::Le)),
    ("operator.gt", "a b /", |c| compare(c, CmpOp::Gt)),
    ("operator.ge", "a b /", |c| compare(c, CmpOp::Ge)),
    ("hex", "x /", |c| format_integer(c, "#x")),
    ("oct", "x /", |c| format_integer(c, "#o")),
    ("bin", "x /", |c| format_integer(c, "#b")),
    ("ascii", "x /", |c| Ok(super::format::convert(c.arg(0), 'a')?.into())),
    ("frozenset", "iterable? /", |c| Ok(construct_set(c)?.with_subtype(Subtype::FrozenSet))),
    ("copy.copy", "x", |c| Ok(c.arg(0).to_copy())),
    ("copy.deepcopy", "x", |c| c.arg(0).clone_deeply()),
    ("isinstance", "x types /", |c| Ok(is_instance(c, c.arg(1))?.into())),
    ("type", "x /", |c| match c.arg(0).data {
        Data::Iter(..) | Data::Tuple(_) if c.arg(0).type_name() != "tuple" => {
            unsupported(&format!("`type()` of a `{}`", c.arg(0).type_name()))
        }
        _ => Ok(Data::Type(c.arg(0).type_name()).into()),
    }),
    ("repr", "x /", |c| Ok(c.arg(0).to_exact_repr()?.into())),
    ("format", "value spec? /", |c| {
        let spec = c.get(1).map_or(Ok(""), |_| c.str(1))?;
        Ok(super::format::format_field(c.arg(0), None, spec, c.fuel)?.into())
    }),
    ("ord", "c /", |c| Ok(i128::from(u32::from(c.char(0)?)).into())),
    ("chr", "i /", |c| Ok(to_character(c.int32_or(0, 0)?.into(), ErrorClass::Value)?.to_string().into())),
    ("str", "object? encoding? errors?", |c| match c.get(1).or(c.get(2)) {
        Some(_) => super::bytes::decode_text(c),
        None => Ok(c.get(0).map_or(Ok("".into()), Value::to_exact_str)?.into()),
    }),
    ("str.maketrans", "x y? z? /", super::strings::build_translation_table),
    ("int", "x? / base?", convert_to_int),
    ("float", "x? /", convert_to_float),
    ("bool", "x? /", |c| Ok(c.arg(0).is_truthy().into())),
    ("list", "iterable? /", |c| Ok(Data::List(collect_sequence(c)?).into())),
    ("tuple", "iterable? /", |c| Ok(Data::Tuple(collect_sequence(c)?).into())),
    ("set", "iterable? /", construct_set),
    ("dict", "entries? / **named", |c| merge_arguments(Dict::default(), 0, c)),
    ("dict.fromkeys", "keys value? /", |c| Value::dict(c.items(0)?.map(|key| (key, c.arg(1).clone())))),
];

pub(super) const FLOAT: Table = &[("is_integer", "self /", |c| Ok((c.float(0)?.fract() == 0.0).into()))];

pub(super) const INT: Table =
    &[("bit_length", "self /", |c| Ok(i128::from(c.int(0)?.unsigned_abs().bit_width()).into()))];

/// The character with this code. `class` is that of the error for a code out of range.
pub(super) fn to_character(code: i128, class: ErrorClass) -> Result<char> {
    match u32::try_from(code).ok().and_then(char::from_u32) {
        Some(c) => Ok(c),
        None if (0xD800..0xE000).contains(&code) => unsupported("half of a surrogate pair"),
        None => fail(class, "no character has that code"),
    }
}

fn compare(call: &mut Call<'_>, operator: CmpOp) -> Result {
    operator.apply(call.arg(0), call.arg(1), call.fuel).map(Value::from)
}

fn construct_set(call: &mut Call<'_>) -> Result {
    Ok(Data::Set(call.get(0).map(|x| to_set(x, call.fuel)).transpose()?.unwrap_or_default()).into())
}

fn format_integer(call: &mut Call<'_>, spec: &str) -> Result {
    Ok(super::format::format_field(&call.int(0)?.into(), None, spec, call.fuel)?.into())
}

fn len(call: &mut Call<'_>) -> Result {
    let x = call.arg(0);
    match index::as_text(x).map(|text| text.count()).or(x.count()).or(x.as_bytes().map(<[u8]>::len)) {
        Some(count) if !matches!(x.data, Data::Iter(..)) => Ok((count as i128).into()),
        _ => call.fail_type("a string or a collection", x),
    }
}

fn sum(call: &mut Call<'_>) -> Result {
    let (mut items, start) = (call.items(0)?, call.get(1).cloned().unwrap_or(0.into()));
    if let Data::Str(_) = start.data {
        return fail(ErrorClass::Type, "`sum()` cannot add strings; use `\"\".join()`");
    }
    items.try_fold(start, |total, item| match item.data {
        Data::BigInt(_) => number::fail_too_large(),
        _ => BinOp::Add.apply(&total, &item, call.fuel),
    })
}

fn collect_sequence(call: &mut Call<'_>) -> Result<Seq> {
    match call.get(0).map(|x| &x.data) {
        None => Ok(Seq::default()),
        Some(Data::List(items) | Data::Tuple(items) | Data::Iter(_, items))
            if !call.arg(0).is_unbounded() =>
        {
            Ok(items.clone())
        }
        Some(_) => Seq::new(call.items(0)?),
    }
}

fn zip(call: &mut Call<'_>) -> Result {
    let columns = call.rest.iter().map(|x| to_iterable(x, call.fuel)).collect::<Result<Vec<_>>>()?;
    let count = columns.iter().filter_map(Value::count).min().unwrap_or(0);
    if call.arg(0).is_truthy() && columns.iter().any(|column| column.count() != Some(count)) {
        // Python raises only at the end of the iteration, after the loop body has run.
        return fail(ErrorClass::Unsupported, "`zip(strict=True)` was given iterables of different lengths");
    }
    check_item_count(count)?;
    check_weight(count * (80 + 32 * columns.len()))?;
    call.fuel.charge_items(count * columns.len())?;
    let rows = (0..count).map(|index| {
        Value::try_tuple(columns.iter().map(|column| column.get_child(index).unwrap_or_default()))
    });
    Ok(Data::Iter(Iter::Zip, Seq::try_new(rows)?).into())
}

fn is_instance(call: &Call<'_>, types: &Value) -> Result<bool> {
    match &types.data {
        Data::Type(name) if let Some(class) = call.arg(0).get_exception_class() => Ok(EXCEPTIONS
            .iter()
            .any(|(own, classes)| own == name && (classes.is_empty() || classes.contains(&class)))),
        Data::Type(name) => {
            let (own_name, base_name) = (call.arg(0).type_name(), call.arg(0).base_type_name());
            let is_subclass = matches!(
                (own_name, *name),
                ("bool", "int")
                    | ("datetime.datetime", "datetime.date")
                    | ("pathlib.PosixPath", "pathlib.Path" | "pathlib.PurePath" | "pathlib.PurePosixPath")
                    | ("pathlib.PurePosixPath", "pathlib.PurePath")
            );
            Ok(is_subclass || [own_name, base_name].contains(name))
        }
        Data::Tuple(types) => types.iter().try_fold(false, |found, one| Ok(found || is_instance(call, one)?)),
        _ => call.fail_type("a type or a tuple of types", types),
    }
}

fn convert_to_int(call: &mut Call<'_>) -> Result {
    let x = match (call.get(0), call.get(1)) {
        (None, None) => return Ok(0.into()),
        (Some(x), None) if let Data::BigInt(_) = x.data => return Ok(x.data.clone().into()),
        (Some(x), None) if x.as_number().is_some() || matches!(x.data, Data::Decimal(_)) => {
            return number::round_to_int(call, Rounding::Down);
        }
        (Some(x), _) if x.as_bytes().is_some() => return unsupported("`int()` of bytes"),
        (None, Some(_)) => return fail(ErrorClass::Type, "`int()` is missing its string"),
        (Some(x), _) => x,
    };
    let base = match call.int_or(1, 10)? {
        0 => return unsupported("`int()` with base 0"),
        base @ 2..=36 => base as u32,
        _ => return fail(ErrorClass::Value, "the base of `int()` must be from 2 to 36"),
    };
    let Some(text) = x.as_str().or(call.get(1).and(x.as_text()).map(|text| text.as_str())) else {
        return call.fail_type("a string or a number", x);
    };
    let text = normalize_numeral(text)?;
    let digits = text.strip_prefix(['+', '-']).unwrap_or(&text);
    let prefix = [(2, "0b"), (8, "0o"), (16, "0x")].into_iter().find(|(radix, _)| *radix == base);
    let unprefixed = prefix.and_then(|(_, prefix)| digits.strip_prefix(prefix));
    let digits = unprefixed.map_or(digits, |rest| rest.strip_prefix('_').unwrap_or(rest));
    if !digits.split('_').all(|group| !group.is_empty() && group.chars().all(|c| c.is_digit(base))) {
        return fail_with_value(ErrorClass::Value, "`int()` cannot read the string", x);
    }
    let magnitude = number::check_overflow(i128::from_str_radix(&digits.replace('_', ""), base).ok())?;
    Ok(if text.starts_with('-') { -magnitude } else { magnitude }.into())
}

fn convert_to_float(call: &mut Call<'_>) -> Result {
    let Some(x) = call.get(0) else { return Ok(0.0.into()) };
    if x.as_bytes().is_some() {
        return unsupported("`float()` of bytes");
    }
    let Some(text) = x.as_str() else { return Ok(call.float(0)?.into()) };
    let text = normalize_numeral(text)?;
    let is_digit = |index: usize| text.as_bytes().get(index).is_some_and(u8::is_ascii_digit);
    let grouped =
        text.match_indices('_').all(|(index, _)| is_digit(index.wrapping_sub(1)) && is_digit(index + 1));
    match text.replace('_', "").parse::<f64>() {
        Ok(x) if grouped => Ok(x.into()),
        _ => fail_with_value(ErrorClass::Value, "`float()` cannot read the string", x),
    }
}

/// The text of a number, trimmed and in lower case.
fn normalize_numeral(text: &str) -> Result<String> {
    if text.chars().any(|c| c.is_numeric() && !c.is_ascii()) {
        return unsupported("reading a number that is not in ASCII digits");
    }
    Ok(text.trim().to_ascii_lowercase())
}
