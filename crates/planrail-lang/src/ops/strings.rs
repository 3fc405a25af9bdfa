//! The methods of `str`. Positions and widths count code points.

use unicode_general_category::{GeneralCategory as Category, get_general_category};

use super::builtins::to_character;
use super::call::{Call, Table};
use super::format::Spec;
use super::{Metered, index, template};
use crate::value::{
    Result, Seq, Text, TextBuffer, check_item_count, fail, fail_with_value, is_printable, unsupported,
};
use crate::{Data, ErrorClass, Fuel, Value};

pub(super) const METHODS: Table = &[
    ("upper", "self /", |c| Ok(c.text(0)?.to_uppercase().into())),
    ("lower", "self /", |c| Ok(c.text(0)?.to_lowercase().into())),
    ("casefold", "self /", casefold),
    ("title", "self /", |c| convert_case(c, |previous, _| !previous.is_some_and(is_cased))),
    ("capitalize", "self /", |c| convert_case(c, |previous, _| previous.is_none())),
    ("swapcase", "self /", |c| convert_case(c, |_, letter| !letter.is_uppercase())),
    ("strip", "self chars? /", |c| strip(c, true, true)),
    ("lstrip", "self chars? /", |c| strip(c, true, false)),
    ("rstrip", "self chars? /", |c| strip(c, false, true)),
    ("removeprefix", "self prefix /", |c| Ok(c.str(0)?.strip_prefix(c.str(1)?).unwrap_or(c.str(0)?).into())),
    ("removesuffix", "self suffix /", |c| Ok(c.str(0)?.strip_suffix(c.str(1)?).unwrap_or(c.str(0)?).into())),
    ("split", "self / sep? maxsplit?", |c| split(c, false)),
    ("rsplit", "self / sep? maxsplit?", |c| split(c, true)),
    ("splitlines", "self / keepends?", split_lines),
    ("partition", "self sep /", |c| {
        let (text, sep) = (c.str(0)?, get_separator(c)?);
        Value::try_tuple(text.split_once(sep).map_or([text, "", ""], |(a, b)| [a, sep, b]).map(Value::from))
    }),
    ("rpartition", "self sep /", |c| {
        let (text, sep) = (c.str(0)?, get_separator(c)?);
        Value::try_tuple(text.rsplit_once(sep).map_or(["", "", text], |(a, b)| [a, sep, b]).map(Value::from))
    }),
    ("join", "self iterable /", join),
    ("replace", "self old new count? /", replace),
    ("find", "self sub start? end? /", |c| Ok(find(c, false)?.unwrap_or(-1).into())),
    ("rfind", "self sub start? end? /", |c| Ok(find(c, true)?.unwrap_or(-1).into())),
    ("index", "self sub start? end? /", |c| {
        find(c, false)?.map_or_else(|| fail_not_found(c), |index| Ok(index.into()))
    }),
    ("rindex", "self sub start? end? /", |c| {
        find(c, true)?.map_or_else(|| fail_not_found(c), |index| Ok(index.into()))
    }),
    ("count", "self sub start? end? /", |c| {
        let part = c.str(1)?;
        Ok((get_search_range(c)?.map_or(0, |(_, text)| text.matches(part).count()) as i128).into())
    }),
    ("startswith", "self prefix start? end? /", |c| has_affix(c, |text, part| text.starts_with(part))),
    ("endswith", "self suffix start? end? /", |c| has_affix(c, |text, part| text.ends_with(part))),
    ("ljust", "self width fillchar? /", |c| justify(c, '<')),
    ("rjust", "self width fillchar? /", |c| justify(c, '>')),
    ("center", "self width fillchar? /", |c| justify(c, '^')),
    ("zfill", "self width /", |c| {
        let (text, spec) = (c.str(0)?, Spec { zero: true, width: get_width(c)?, ..Spec::default() });
        let (sign, digits) = text.split_at(usize::from(text.starts_with(['+', '-'])));
        Ok(spec.pad(sign, digits, '=', c.fuel)?.into())
    }),
    ("isascii", "self /", |c| Ok(c.str(0)?.is_ascii().into())),
    ("isspace", "self /", |c| test_all(c, is_space)),
    ("isalpha", "self /", |c| test_all(c, is_letter)),
    ("isalnum", "self /", |c| test_all(c, is_alphanumeric)),
    ("isdecimal", "self /", |c| test_all(c, is_decimal)),
    // Unicode's categories do not say which of the other numerals are digits, or which ideographs are numbers.
    ("isdigit", "self /", |c| {
        test_numerals(c, is_decimal, |letter| get_general_category(letter) == Category::OtherNumber)
    }),
    ("isnumeric", "self /", |c| {
        test_numerals(c, char::is_numeric, |letter| letter >= '\u{3400}' && is_letter(letter))
    }),
    ("isupper", "self /", |c| test_cased(c, |_, letter| letter.is_uppercase())),
    ("islower", "self /", |c| test_cased(c, |_, letter| letter.is_lowercase())),
    ("istitle", "self /", |c| test_cased(c, |in_word, letter| in_word == letter.is_lowercase())),
    ("format", "self / *rest **named", template::format),
    ("format_map", "self mapping /", template::format),
    ("translate", "self table /", translate),
    ("expandtabs", "self / tabsize?", |c| {
        Ok(expand_tabs(c.str(0)?, c.int32_or(1, 8)?.max(0) as usize, c.fuel)?.into())
    }),
    ("isprintable", "self /", |c| Ok(c.str(0)?.chars().all(is_printable).into())),
];

pub(super) fn is_space(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\x1c'..='\x1f')
}

pub(super) fn is_alphanumeric(c: char) -> bool {
    is_letter(c) || c.is_numeric()
}

fn is_letter(c: char) -> bool {
    use Category::*;
    matches!(
        get_general_category(c),
        UppercaseLetter | LowercaseLetter | TitlecaseLetter | ModifierLetter | OtherLetter
    )
}

fn is_decimal(c: char) -> bool {
    get_general_category(c) == Category::DecimalNumber
}

fn is_cased(c: char) -> bool {
    c.is_lowercase() || c.is_uppercase() || get_general_category(c) == Category::TitlecaseLetter
}

fn test_all(call: &Call<'_>, test: impl Fn(char) -> bool) -> Result {
    Ok((!call.str(0)?.is_empty() && call.str(0)?.chars().all(test)).into())
}

fn test_numerals(call: &Call<'_>, is_certain: fn(char) -> bool, is_possible: fn(char) -> bool) -> Result {
    match test_all(call, is_certain)? {
        sure if sure == test_all(call, |c| is_certain(c) || is_possible(c))? => Ok(sure),
        _ => unsupported(&format!("`{}()` of these characters", call.name)),
    }
}

/// Whether the string has cased letters and all pass `test`, which also receives whether the previous one is cased.
fn test_cased(call: &Call<'_>, test: fn(bool, char) -> bool) -> Result {
    let mut cased = with_previous(call.str(0)?).filter(|(_, c)| is_cased(*c)).peekable();
    Ok((cased.peek().is_some() && cased.all(|(previous, c)| test(previous.is_some_and(is_cased), c))).into())
}

fn with_previous(text: &str) -> impl Iterator<Item = (Option<char>, char)> {
    text.chars().scan(None, |previous, c| Some((previous.replace(c), c)))
}

/// Uppercases the letters that `should_uppercase` selects, and lowercases the rest.
fn convert_case(call: &mut Call<'_>, should_uppercase: fn(Option<char>, char) -> bool) -> Result {
    let text = call.str(0)?;
    call.fuel.charge_bytes(8 * text.len())?;
    // Lowercasing the whole text at once handles the context-dependent final sigma.
    let lowered = text.to_lowercase();
    let (mut lowered, mut out) = (lowered.chars(), String::with_capacity(text.len()));
    for (previous, c) in with_previous(text) {
        let lower = lowered.by_ref().take(c.to_lowercase().len());
        if !should_uppercase(previous, c) {
            out.extend(lower);
            continue;
        }
        // The title case of these differs from their upper case, and the standard library implements only the latter.
        if c.to_uppercase().len() > 1 || matches!(c, 'Ǆ'..='ǌ' | 'Ǳ'..='ǳ' | 'ა'..='ჿ') {
            return unsupported(&format!("`{}()` of a ligature, a digraph or a Georgian letter", call.name));
        }
        lower.for_each(drop);
        out.extend(c.to_uppercase());
    }
    Ok(out.into())
}

fn casefold(call: &mut Call<'_>) -> Result {
    let text = call.str(0)?;
    call.fuel.charge_bytes(8 * text.len())?;
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            'ı' => out.push(c),
            'Ꭰ'..='ᏽ' | 'ꭰ'..='ꮿ' => out.extend(c.to_uppercase()),
            _ => out.extend(c.to_lowercase().flat_map(char::to_uppercase).flat_map(char::to_lowercase)),
        }
    }
    Ok(out.into())
}

fn strip(call: &mut Call<'_>, start: bool, end: bool) -> Result {
    let chars = call.get_non_none(1).map(|_| call.str(1)).transpose()?;
    let chars = chars.map(|chars| chars.chars().collect::<std::collections::BTreeSet<_>>());
    let strips = |c| chars.as_ref().map_or_else(|| is_space(c), |chars| chars.contains(&c));
    let text = call.str(0)?;
    let text = if start { text.trim_start_matches(strips) } else { text };
    Ok(if end { text.trim_end_matches(strips) } else { text }.into())
}

fn get_separator<'a>(call: &Call<'a>) -> Result<&'a str> {
    match call.str(1)? {
        "" => fail(ErrorClass::Value, "the separator is empty"),
        separator => Ok(separator),
    }
}

/// A count in which any negative number means no limit.
fn get_max_count(call: &Call<'_>, index: usize) -> Result<usize> {
    Ok(usize::try_from(call.int64_or(index, -1)?).unwrap_or(usize::MAX))
}

fn split(call: &mut Call<'_>, from_end: bool) -> Result {
    let (text, max_count) = (call.str(0)?, get_max_count(call, 2)?.saturating_add(1));
    let parts = match call.get_non_none(1) {
        Some(_) if from_end => collect_pieces(call, text.rsplitn(max_count, get_separator(call)?))?,
        Some(_) => collect_pieces(call, text.splitn(max_count, get_separator(call)?))?,
        None => collect_pieces(call, split_words(text, max_count, from_end))?,
    };
    if from_end { Value::try_list(parts.iter().rev().cloned()) } else { Ok(Data::List(parts).into()) }
}

/// Yields at most `max_count` words. The last is the unsplit remainder.
fn split_words(text: &str, max_count: usize, from_end: bool) -> impl Iterator<Item = &str> + Clone {
    (1..=max_count).scan(text, move |rest, count| {
        let text = if from_end { rest.trim_end_matches(is_space) } else { rest.trim_start_matches(is_space) };
        let split = if from_end {
            text.rsplit_once(is_space).map(|(a, b)| (b, a))
        } else {
            text.split_once(is_space)
        };
        let word;
        (word, *rest) = split.filter(|_| count < max_count).unwrap_or((text, ""));
        (!word.is_empty()).then_some(word)
    })
}

fn split_lines(call: &mut Call<'_>) -> Result {
    let lines = iter_lines(call.str(0)?, call.flag(1)?);
    Ok(Data::List(collect_pieces(call, lines)?).into())
}

pub(super) fn iter_lines(mut rest: &str, keep_ends: bool) -> impl Iterator<Item = &str> + Clone {
    let is_break = |c| matches!(c, '\n'..='\r' | '\x1c'..='\x1e' | '\u{85}' | '\u{2028}' | '\u{2029}');
    std::iter::from_fn(move || {
        let (line, end) = rest.split_at(rest.find(is_break).unwrap_or(rest.len()));
        let end = if end.starts_with("\r\n") { 2 } else { end.chars().next().map_or(0, char::len_utf8) };
        let whole;
        (whole, rest) = rest.split_at(line.len() + end);
        (!whole.is_empty()).then_some(if keep_ends { whole } else { line })
    })
}

pub(super) fn expand_tabs(text: &str, tab_size: usize, fuel: &mut Fuel) -> Result<String> {
    fuel.charge_text(text.matches('\t').count().saturating_mul(tab_size).saturating_add(text.len()))?;
    let (mut expanded, mut column) = (String::with_capacity(text.len()), 0usize);
    for c in text.chars() {
        let count =
            if c == '\t' { column.checked_rem(tab_size).map_or(0, |offset| tab_size - offset) } else { 1 };
        expanded.extend(std::iter::repeat_n(if c == '\t' { ' ' } else { c }, count));
        column = if matches!(c, '\n' | '\r') { 0 } else { column + count };
    }
    Ok(expanded)
}

/// `str.maketrans`.
pub(super) fn build_translation_table(call: &mut Call<'_>) -> Result {
    let to_code = |c: char| Value::from(i128::from(u32::from(c)));
    if let (Data::Dict(dict), None) = (&call.arg(0).data, call.get(1)) {
        let entries =
            dict.iter().map(|(key, value)| match (key.as_str().map(str::parse), key.as_integer()) {
                (Some(Ok(c)), _) => Ok((to_code(c), value.clone())),
                (Some(Err(_)), _) => {
                    fail(ErrorClass::Value, "a key of `str.maketrans()` must be one character")
                }
                (_, Some(_)) => Ok((key.clone(), value.clone())),
                _ => call.fail_type("characters or integers as keys", key),
            });
        return Value::dict(entries.collect::<Result<Vec<_>>>()?);
    }
    let (from, to, deleted) = (call.text(0)?, call.text(1)?, call.get(2).map_or(Ok(""), |_| call.str(2))?);
    if from.count() != to.count() {
        return fail(
            ErrorClass::Value,
            "the first two arguments of `str.maketrans()` must have the same length",
        );
    }
    call.fuel.charge_items(from.count() + deleted.len())?;
    let replacements = from.chars().map(to_code).zip(to.chars().map(to_code));
    Value::dict(replacements.chain(deleted.chars().map(|c| (to_code(c), Value::NONE))))
}

fn translate(call: &mut Call<'_>) -> Result {
    let Data::Dict(table) = &call.arg(1).data else {
        return unsupported("a translation table that is not a dict");
    };
    let mut output = TextBuffer::new();
    call.fuel.charge_items(call.text(0)?.size() / 4)?;
    for c in call.str(0)?.chars() {
        match table.get(&i128::from(u32::from(c)).into())? {
            None => output.push_char(c)?,
            Some(replacement) if replacement.is_none() => {}
            Some(replacement) if let Some(text) = replacement.as_text() => {
                call.fuel.charge_bytes(text.size()).and_then(|()| output.push(text))?
            }
            Some(replacement) if let Some(code) = replacement.as_integer() => {
                output.push_char(to_character(code, ErrorClass::Value)?)?
            }
            Some(replacement) => {
                return call.fail_type("integers, strings or `None` in its table", replacement);
            }
        }
    }
    Ok(output.text.into())
}

/// Checks the number of pieces before allocating any.
fn collect_pieces<'a>(call: &mut Call<'_>, pieces: impl Iterator<Item = &'a str> + Clone) -> Result<Seq> {
    let count = pieces.clone().take(crate::value::MAX_ITEMS + 1).count();
    check_item_count(count)?;
    call.fuel.charge_items(count)?;
    Seq::new(pieces.map(Value::from))
}

fn join(call: &mut Call<'_>) -> Result {
    let parts = call
        .items(1)?
        .map(|item| item.as_text().cloned().map_or_else(|| call.fail_type("strings", &item), Ok));
    let (parts, separator) = (parts.collect::<Result<Vec<_>>>()?, call.str(0)?);
    call.fuel.charge_text(
        parts.iter().map(Text::size).sum::<usize>() + separator.len() * parts.len().saturating_sub(1),
    )?;
    Ok(parts.iter().map(Text::as_str).collect::<Vec<_>>().join(separator).into())
}

fn replace(call: &mut Call<'_>) -> Result {
    let (text, old, new) = (call.str(0)?, call.str(1)?, call.str(2)?);
    let count = text.matches(old).take(get_max_count(call, 3)?).count();
    call.fuel.charge_items(count / 4)?;
    call.fuel.charge_text(text.len() - count * old.len() + count * new.len())?;
    Ok(text.replacen(old, new, count).into())
}

/// The code point index of `start`, and the text from `start` to `end`. `None` if `start` is after `end`.
fn get_search_range<'a>(call: &mut Call<'a>) -> Result<Option<(usize, &'a str)>> {
    let text = call.text(0)?;
    let count = text.count();
    let start = index::resolve_bound(call.arg(2), count)?.unwrap_or(0).max(0);
    let end =
        index::resolve_bound(call.arg(3), count)?.map_or(count as i128, |end| end.clamp(0, count as i128));
    call.fuel.charge_bytes(text.take_join_cost())?;
    Ok((start <= end).then(|| (start as usize, text.slice_chars(start as usize, end as usize))))
}

/// Charges only for the text scanned, so iterating over a long string with `find` stays linear.
fn find(call: &mut Call<'_>, from_end: bool) -> Result<Option<i128>> {
    let part = call.str(1)?;
    let Some((start, text)) = get_search_range(call)? else { return Ok(None) };
    let found = if from_end { text.rfind(part) } else { text.find(part) };
    call.fuel
        .charge_bytes(found.map_or(text.len(), |index| if from_end { text.len() - index } else { index }))?;
    let whole = call.text(0)?;
    Ok(found.map(|index| whole.get_char_index(whole.get_byte_offset(start) + index) as i128))
}

fn fail_not_found(call: &Call<'_>) -> Result {
    fail_with_value(ErrorClass::Value, format!("`{}()` found no such text", call.name), call.arg(1))
}

fn has_affix(call: &mut Call<'_>, test: fn(&str, &str) -> bool) -> Result {
    let text = get_search_range(call)?;
    let affixes = if let Data::Tuple(affixes) = &call.arg(1).data {
        affixes.clone()
    } else {
        Seq::new([call.arg(1).clone()])?
    };
    for end in affixes.iter() {
        let Some(end) = end.as_text() else { return call.fail_type("a string or a tuple of strings", end) };
        if text.is_some_and(|(_, text)| test(text, end)) {
            return Ok(true.into());
        }
    }
    Ok(false.into())
}

fn get_width(call: &Call<'_>) -> Result<usize> {
    Ok(call.int64_or(1, 0)?.max(0) as usize)
}

fn justify(call: &mut Call<'_>, align: char) -> Result {
    let (text, width) = (call.text(0)?, get_width(call)?);
    let spec = Spec { fill: call.get(2).map(|_| call.char(2)).transpose()?, width, ..Spec::default() };
    // To an odd width, `center` puts the odd character on the left, where a format spec puts it on the right.
    if align == '^' && width % 2 == 1 && text.count() % 2 == 0 {
        let centered = Spec { width: width - 1, ..spec }.pad("", text, '^', call.fuel)?;
        return Ok(spec.pad("", &centered, '>', call.fuel)?.into());
    }
    Ok(spec.pad("", text, align, call.fuel)?.into())
}
