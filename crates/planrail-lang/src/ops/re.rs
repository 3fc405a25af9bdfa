//! The `re` module.

mod backtrack;
mod engine;
mod linear;
mod parse;

use std::ops::Range;
use std::sync::Arc;

use self::engine::Anchor;
pub(crate) use self::engine::CompiledPattern;
use self::parse::{ASCII, DOTALL, IGNORECASE, MULTILINE, Syntax, UNICODE, VERBOSE, fail_invalid};
use super::Metered;
use super::call::{Call, Table};
use super::format::Scanner;
use crate::value::{BoundedList, Iter, Match, Result, Seq, Text, TextBuffer, fail, unsupported};
use crate::{Data, ErrorClass, Fuel, Value};

/// A compiled pattern has these as its methods too, with itself as the first argument.
pub(super) const FUNCTIONS: Table = &[
    ("re.search", "pattern string flags?", |c| find_first(c, Anchor::Nowhere)),
    ("re.match", "pattern string flags?", |c| find_first(c, Anchor::Start)),
    ("re.fullmatch", "pattern string flags?", |c| find_first(c, Anchor::Both)),
    ("re.findall", "pattern string flags?", find_all),
    ("re.finditer", "pattern string flags?", |c| find_iter(c, 2, usize::MAX)),
    // The checker lowers `re.sub` with a function to `$re.find_matches`, a loop of calls and `$re.splice`.
    ("$re.find_matches", "pattern string count? flags?", |c| {
        get_max_count(c, 2).and_then(|count| find_iter(c, 3, count))
    }),
    ("$re.splice", "string matches replacements /", splice),
    ("re.sub", "pattern repl string count? flags?", |c| Ok(substitute(c)?.0)),
    ("re.subn", "pattern repl string count? flags?", substitute_and_count),
    ("re.split", "pattern string maxsplit? flags?", split),
    ("re.compile", "pattern flags?", |c| {
        let (source, flags) = get_pattern(c, 1)?;
        CompiledPattern::get(source, flags, Anchor::Nowhere, "", c.fuel)?;
        Ok(Data::Pattern(source.into(), flags).into())
    }),
    ("re.escape", "pattern", |c| {
        let special = |c: char| "()[]{}?*+-|^$\\.&~# \t\n\r\x0b\x0c".contains(c);
        c.fuel.charge_text(2 * c.text(0)?.size())?;
        Ok(c.str(0)?
            .chars()
            .flat_map(|c| special(c).then_some('\\').into_iter().chain([c]))
            .collect::<String>()
            .into())
    }),
];

pub(super) const PATTERN: Table = &[
    ("search", "self / string", |c| find_first(c, Anchor::Nowhere)),
    ("match", "self / string", |c| find_first(c, Anchor::Start)),
    ("fullmatch", "self / string", |c| find_first(c, Anchor::Both)),
    ("findall", "self / string", find_all),
    ("finditer", "self / string", |c| find_iter(c, 2, usize::MAX)),
    ("sub", "self / repl string count?", |c| Ok(substitute(c)?.0)),
    ("subn", "self / repl string count?", substitute_and_count),
    ("split", "self / string maxsplit?", split),
];

pub(super) const MATCH: Table = &[
    ("group", "self / *rest", |c| match c.rest {
        [] => get_group(get_match(c)?, &0.into(), c.fuel),
        [group] => get_group(get_match(c)?, group, c.fuel),
        several => Ok(Data::Tuple(Seq::try_new(
            several.iter().map(|group| get_group(get_match(c)?, group, c.fuel)),
        )?)
        .into()),
    }),
    ("groups", "self / default?", |c| {
        let found = get_match(c)?;
        Ok(Data::Tuple(Seq::try_new(
            (1..found.groups.len()).map(|index| found.get_value(index, c.arg(1), c.fuel)),
        )?)
        .into())
    }),
    ("groupdict", "self / default?", |c| {
        let found = get_match(c)?;
        let named = found
            .names
            .iter()
            .map(|(name, index)| Ok((name.as_str().into(), found.get_value(*index, c.arg(1), c.fuel)?)));
        Value::dict(named.collect::<Result<Vec<_>>>()?)
    }),
    ("start", "self group? /", |c| get_span(c).map(|[start, _]| start)),
    ("end", "self group? /", |c| get_span(c).map(|[_, end]| end)),
    ("span", "self group? /", |c| Value::try_tuple(get_span(c)?)),
];

/// A flag, by its name in the module.
pub(super) fn get_flag(name: &str) -> Option<u32> {
    Some(match name {
        "I" | "IGNORECASE" => IGNORECASE,
        "M" | "MULTILINE" => MULTILINE,
        "S" | "DOTALL" => DOTALL,
        "U" | "UNICODE" => UNICODE,
        "X" | "VERBOSE" => VERBOSE,
        "A" | "ASCII" => ASCII,
        "NOFLAG" => 0,
        _ => return None,
    })
}

/// `re.match(source, text)`.
pub(super) fn match_start(source: &str, text: &Text, fuel: &mut Fuel) -> Result<Option<Match>> {
    let mut first = None;
    CompiledPattern::get(source, 0, Anchor::Start, text, fuel)?.for_each_match(
        text,
        1,
        fuel,
        |found, _| {
            first = Some(found);
            Ok(())
        },
    )?;
    Ok(first)
}

pub(super) fn get_group(found: &Match, group: &Value, fuel: &mut Fuel) -> Result {
    found.get_value(found.resolve_group(group)?, &Value::NONE, fuel)
}

impl Match {
    fn get_range(&self, index: usize) -> Option<Range<usize>> {
        self.groups.get(index)?.clone()
    }

    pub(super) fn get_text(&self, index: usize) -> Option<&str> {
        self.text.get(self.get_range(index)?)
    }

    fn get_value(&self, index: usize, default: &Value, fuel: &mut Fuel) -> Result {
        fuel.charge_bytes(64 + self.get_text(index).map_or(0, str::len))?;
        Ok(self.get_text(index).map_or_else(|| default.clone(), Value::from))
    }

    fn resolve_group(&self, group: &Value) -> Result<usize> {
        let named =
            || self.names.iter().find(|(name, _)| group.as_str() == Some(name)).map(|(_, index)| *index);
        match group.as_integer().map_or_else(named, |index| usize::try_from(index).ok()) {
            Some(index) if index < self.groups.len() => Ok(index),
            _ if group.count().is_some() => unsupported("a collection as the name of a group"),
            _ => fail(ErrorClass::Index, "the pattern has no such group"),
        }
    }
}

fn get_match<'a>(call: &Call<'a>) -> Result<&'a Match> {
    if let Data::Match(found) = &call.arg(0).data {
        Ok(found)
    } else {
        call.fail_type("a match", call.arg(0))
    }
}

fn get_span(call: &Call<'_>) -> Result<[Value; 2]> {
    let found = get_match(call)?;
    let range = found.get_range(call.get(1).map_or(Ok(0), |group| found.resolve_group(group))?);
    Ok(range
        .map_or([-1; 2], |range| {
            [range.start, range.end].map(|index| found.text.get_char_index(index) as i128)
        })
        .map(Value::from))
}

fn get_pattern<'a>(call: &Call<'a>, flags_index: usize) -> Result<(&'a str, u32)> {
    match (&call.arg(0).data, call.get(flags_index).map_or(Some(0), Value::as_integer).map(u32::try_from)) {
        (Data::Pattern(source, flags), Some(Ok(0))) => Ok((source, *flags)),
        (Data::Pattern(..), _) | (_, None | Some(Err(_))) => unsupported("this use of `flags`"),
        (_, Some(Ok(flags))) => Ok((call.str(0)?, flags)),
    }
}

/// Calls `visit` with each of the first `max_count` matches.
fn for_each_match(
    call: &mut Call<'_>,
    [text_index, flags_index]: [usize; 2],
    anchor: Anchor,
    max_count: usize,
    visit: impl FnMut(Match, &mut Fuel) -> Result<()>,
) -> Result<()> {
    let ((source, flags), text) = (get_pattern(call, flags_index)?, call.text(text_index)?);
    CompiledPattern::get(source, flags, anchor, text, call.fuel)?
        .for_each_match(text, max_count, call.fuel, visit)
}

fn find_first(call: &mut Call<'_>, anchor: Anchor) -> Result {
    let mut first = Value::NONE;
    for_each_match(call, [1, 2], anchor, 1, |found, _| {
        first = Data::Match(Arc::new(found)).into();
        Ok(())
    })?;
    Ok(first)
}

fn find_all(call: &mut Call<'_>) -> Result {
    let (mut all, empty) = (BoundedList::default(), Value::from(""));
    for_each_match(call, [1, 2], Anchor::Nowhere, usize::MAX, |found, fuel| {
        all.push(match found.groups.len() {
            count @ ..=2 => found.get_value(count - 1, &empty, fuel)?,
            count => Data::Tuple(Seq::try_new((1..count).map(|index| found.get_value(index, &empty, fuel)))?)
                .into(),
        })
    })?;
    Value::try_list(all.items)
}

fn find_iter(call: &mut Call<'_>, flags_index: usize, max_count: usize) -> Result {
    let mut all = BoundedList::default();
    for_each_match(call, [1, flags_index], Anchor::Nowhere, max_count, |found, _| {
        all.push(Data::Match(Arc::new(found)).into())
    })?;
    Ok(Data::Iter(Iter::Items, Seq::new(all.items)?).into())
}

fn split(call: &mut Call<'_>) -> Result {
    let (text, max_count, mut all, mut from) =
        (call.str(1)?, get_max_count(call, 2)?, BoundedList::default(), 0);
    for_each_match(call, [1, 3], Anchor::Nowhere, max_count, |found, fuel| {
        let whole = found.get_range(0).unwrap_or_default();
        all.push(text.get(from..whole.start).unwrap_or_default().into())?;
        from = whole.end;
        (1..found.groups.len()).try_for_each(|index| all.push(found.get_value(index, &Value::NONE, fuel)?))
    })?;
    all.push(text.get(from..).unwrap_or_default().into())?;
    Value::try_list(all.items)
}

/// Returns the new string and the number of replacements.
fn substitute(call: &mut Call<'_>) -> Result<(Value, i128)> {
    let (source, flags) = get_pattern(call, 4)?;
    let Some(template) = call.arg(1).as_text() else {
        return unsupported("a replacement that is not a string");
    };
    let pieces = parse_replacement(
        template,
        &CompiledPattern::get(source, flags, Anchor::Nowhere, call.str(2)?, call.fuel)?.syntax,
    )?;
    let mut replacement_count = 0;
    let (text, max_count, mut out, mut from) = (call.str(2)?, get_max_count(call, 3)?, TextBuffer::new(), 0);
    for_each_match(call, [2, 4], Anchor::Nowhere, max_count, |found, fuel| {
        let whole = found.get_range(0).unwrap_or_default();
        out.push(text.get(from..whole.start).unwrap_or_default())?;
        from = whole.end;
        replacement_count += 1;
        pieces.iter().try_for_each(|(literal, group)| {
            let part = group.and_then(|index| found.get_text(index)).unwrap_or_default();
            fuel.charge_bytes(64 + literal.len() + part.len())?;
            out.push(literal).and(out.push(part))
        })
    })?;
    out.push(text.get(from..).unwrap_or_default())?;
    Ok((out.text.into(), replacement_count))
}

fn substitute_and_count(call: &mut Call<'_>) -> Result {
    substitute(call).and_then(|(text, count)| Value::try_tuple([text, count.into()]))
}

fn splice(call: &mut Call<'_>) -> Result {
    let (text, mut out, mut from) = (call.str(0)?, TextBuffer::new(), 0);
    for (found, replacement) in call.items(1)?.zip(call.items(2)?) {
        let Data::Match(found) = &found.data else { return call.fail_type("a match", &found) };
        let whole = found.get_range(0).unwrap_or_default();
        out.push(text.get(from..whole.start).unwrap_or_default())?;
        from = whole.end;
        match replacement.as_text() {
            Some(replacement) => out.push(replacement)?,
            None if replacement.is_none() => {}
            None => {
                return fail(
                    ErrorClass::Type,
                    format!(
                        "the function of `sub()` must return a string, not `{}`",
                        replacement.type_name()
                    ),
                );
            }
        }
    }
    out.push(text.get(from..).unwrap_or_default())?;
    Ok(out.text.into())
}

/// Splits a replacement into literal texts, each with the group that follows it.
fn parse_replacement(template: &str, pattern: &Syntax) -> Result<Vec<(String, Option<usize>)>> {
    let (mut template, mut pieces, mut literal) = (Scanner(template), Vec::new(), String::new());
    loop {
        literal.push_str(template.take_while(|c| c != '\\'));
        if template.next().is_none() {
            pieces.push((literal, None));
            return Ok(pieces);
        }
        let digits = template.take_while(|c| c.is_ascii_digit());
        let name = if !digits.is_empty() {
            Some(digits).filter(|digits| digits.len() <= 2 && !digits.starts_with('0'))
        } else if template.eat("g<") {
            let name = template.take_while(|c| c.is_ascii_alphanumeric() || c == '_');
            template.eat(">").then_some(name)
        } else {
            match template.next() {
                Some('\\') => literal.push('\\'),
                Some(c) if let Some(control) = parse::get_control_character(c) => literal.push(control),
                Some(c) if !c.is_ascii_alphabetic() => literal.extend(['\\', c]),
                _ => return fail_invalid("its replacement has an unknown escape"),
            }
            continue;
        };
        let named =
            |name| pattern.names.iter().find(|(candidate, _)| candidate == name).map(|(_, index)| *index);
        match name.and_then(|name| name.parse().ok().or_else(|| named(name))) {
            Some(index) if index < pattern.group_count && pieces.len() < 1000 => {
                pieces.push((std::mem::take(&mut literal), Some(index)));
            }
            Some(index) if index >= pattern.group_count => {
                return fail_invalid("its replacement names a group that it lacks");
            }
            _ => return unsupported("this group or octal escape in a replacement"),
        }
    }
}

/// A count argument, where 0 means no limit and a negative number means no matches.
fn get_max_count(call: &Call<'_>, index: usize) -> Result<usize> {
    Ok(match call.int64_or(index, 0)? {
        0 => usize::MAX,
        max_count => max_count.max(0) as usize,
    })
}
