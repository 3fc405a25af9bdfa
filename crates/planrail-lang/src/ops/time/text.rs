//! Dates and times to and from text, in the C locale.

use std::sync::LazyLock;

use jiff::civil;
use regex::Regex;

use super::calendar::MONTHS;
use super::{check_offset, from_fields, to_datetime};
use crate::ops::call::Call;
use crate::ops::format::Scanner;
use crate::ops::{Metered, re};
use crate::value::{
    DAY, DateTime, Result, TextBuffer, TimeZone, fail, fail_with_value, format_iso_offset, from_micros,
    to_micros, unsupported,
};
use crate::{ErrorClass, Fuel, Value};

pub(in crate::ops) fn strftime(x: &Value, format: &str, fuel: &mut Fuel) -> Result<String> {
    fuel.charge_items(format.len() / 2)?;
    let (datetime, mut format, mut out) = (to_datetime(x), Scanner(format), TextBuffer::new());
    let time = datetime.civil;
    loop {
        out.push(format.take_while(|c| !"%\0".contains(c)))?;
        let Some(start) = format.next() else { return Ok(out.text) };
        let flag = if format.eat("-") { "-" } else { "" };
        let directive = format.next().filter(|_| start == '%').unwrap_or_default();
        let format_with_jiff = |format: &str| {
            jiff::fmt::strtime::format(format, time).or_else(|_| unsupported("this date format"))
        };
        out.push(&match (flag, directive) {
            (_, 'Y' | 'G' | 'F' | 'c') if time.year() <= 1000 => {
                return unsupported("formatting a year before 1001");
            }
            ("", 'f') => format!("{:06}", time.subsec_nanosecond() / 1000),
            ("", 'z') => format_iso_offset(datetime.get_offset()).replace(':', ""),
            ("", 'Z') => datetime.get_zone_name().unwrap_or_default(),
            ("", 'c') => format_with_jiff("%a %b %e %T %Y")?,
            ("", 'x' | 'D') => {
                format_with_jiff("%m/%d").map(|text| format!("{text}/{:02}", time.year() % 100))?
            }
            ("", 'X') => format_with_jiff("%T")?,
            ("", 'y') => format!("{:02}", time.year() % 100),
            ("", _) if "aAbBhFpPRTnt%".contains(directive) => format_with_jiff(&format!("%{directive}"))?,
            _ if "deGHIjklmMSuUVwWY".contains(directive) => format_with_jiff(&format!("%{flag}{directive}"))?,
            _ => return unsupported("a directive in this date format"),
        })?;
    }
}

/// The receiver's time of day and offset, to the precision of the argument `timespec`.
pub(super) fn format_iso_clock(call: &Call<'_>, timespec_index: usize) -> Result<String> {
    let datetime = to_datetime(call.arg(0));
    let time = datetime.civil.time();
    let length = match call.get(timespec_index).map_or(Ok("auto"), |_| call.str(timespec_index))? {
        "hours" => 2,
        "minutes" => 5,
        "auto" if time.subsec_nanosecond() == 0 => 8,
        "seconds" => 8,
        "milliseconds" => 12,
        "auto" | "microseconds" => 15,
        _ => return fail(ErrorClass::Value, "there is no such `timespec`"),
    };
    let clock = format!("{time:.6}");
    Ok(format!("{clock:.length$}{}", format_iso_offset(datetime.get_offset())))
}

static ISO: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let clock = r"(\d\d)(?::(\d\d)(?::(\d\d)(?:[.,](\d+))?)?|(\d\d)(?:(\d\d)(?:[.,](\d+))?)?)?";
    let pattern =
        format!(r"(?s)^(\d\d\d\d)(?:-(\d\d)-(\d\d)|(\d\d)(\d\d))(?:.{clock}(Z|[+-]\d\d(?::?\d\d)?)?$)?");
    Regex::new(&pattern.replace(r"\d", "[0-9]")).ok()
});

pub(super) fn parse_iso_date(text: &str) -> Result<civil::Date> {
    match text.len() {
        8 | 10 | 7
            if text.contains('W') || text.len() == 10 - 2 * usize::from(text.get(4..5) != Some("-")) =>
        {
            Ok(parse_iso_datetime(text)?.civil.date())
        }
        10 if text.bytes().take(8).all(|byte| byte.is_ascii_digit()) => unsupported("this form of ISO date"),
        _ => fail_not_iso(text),
    }
}

/// Parses the common forms. CPython accepts some others, so only a text that it certainly rejects is a `ValueError`.
pub(super) fn parse_iso_datetime(text: &str) -> Result<DateTime> {
    let Some(found) = ISO.as_ref().and_then(|iso| iso.captures(text)) else {
        let is_week = text.get(4..).is_some_and(|rest| rest.trim_start_matches('-').starts_with('W'));
        return if is_week { unsupported("an ISO week date") } else { fail_not_iso(text) };
    };
    let mut rest = Scanner(text.get(found.get_match().end()..).unwrap_or_default());
    if rest.next().is_some() {
        let clock_like =
            rest.0.contains(['Z', '+', '-', '\0']) || rest.0.chars().all(|c| "0123456789:.,".contains(c));
        let has_hour = rest.take_while(|c| c.is_ascii_digit()).len() >= 2;
        return if has_hour && clock_like {
            unsupported("this form of ISO time")
        } else {
            fail_not_iso(text)
        };
    }
    let part = |a, b| found.get(a).or(found.get(b)).map_or("", |part| part.as_str());
    let [year, month, day, hour, minute, second] =
        [(1, 1), (2, 4), (3, 5), (6, 6), (7, 10), (8, 11)].map(|(a, b)| parse_digits(part(a, b)));
    let time = from_fields([year, month, day, hour, minute, second, parse_fraction(part(9, 12))])?;
    Ok(DateTime::new(time, found.get(13).map(|zone| parse_offset(zone.as_str())).transpose()?))
}

pub(super) fn strptime(text: &str, format: &str, fuel: &mut Fuel) -> Result {
    if !text.is_ascii() && text.chars().any(|c| !c.is_ascii() && (c.is_numeric() || "ſİı".contains(c))) {
        return unsupported("reading a date with these characters");
    }
    let (pattern, directives) = translate_date_format(format)?;
    let found = re::match_start(&pattern, &text.into(), fuel)?;
    let Some(found) = found.filter(|found| found.get_text(0) == Some(text)) else {
        return fail_with_value(ErrorClass::Value, "the text does not fit the date format", &text.into());
    };
    let [mut year, mut month, mut day, mut hour, mut minute, mut second, mut micro] =
        [1900, 1, 1, 0, 0, 0, 0];
    let (mut zone, mut day_of_year) = (None, None);
    let iter_fields = || directives.chars().zip((1..).map_while(|group| found.get_text(group)));
    let is_pm = iter_fields().any(|(directive, part)| directive == 'p' && part.eq_ignore_ascii_case("pm"));
    for (directive, part) in iter_fields() {
        let n = parse_digits(part.trim());
        match directive {
            'Y' => year = n,
            'y' => year = n + if n <= 68 { 2000 } else { 1900 },
            'm' => month = n,
            'b' | 'B' => {
                month = 1 + MONTHS
                    .iter()
                    .take_while(|name| !name.to_lowercase().starts_with(&part.to_lowercase()))
                    .count() as i128
            }
            'd' => day = n,
            'j' => day_of_year = Some(n),
            'H' => hour = n,
            'I' => hour = n % 12 + if is_pm { 12 } else { 0 },
            'M' => minute = n,
            'S' => second = n,
            'f' => micro = parse_fraction(part),
            'z' => zone = Some(parse_offset(part)?),
            _ => {}
        }
    }
    let time = match day_of_year {
        Some(day) => {
            from_micros(to_micros(from_fields([year, 1, 1, hour, minute, second, micro])?) + (day - 1) * DAY)
                .or_else(|_| from_fields([0; 7]))?
        }
        None => from_fields([year, month, day, hour, minute, second, micro])?,
    };
    Ok(DateTime::new(time, zone).into())
}

/// The regular expression that CPython builds from a format, and the directive of each of its groups.
fn translate_date_format(format: &str) -> Result<(String, String)> {
    let (mut format, mut pattern, mut directives) = (Scanner(format), String::from("(?i)"), String::new());
    while let Some(c) = format.next() {
        if crate::ops::strings::is_space(c) {
            format.take_while(crate::ops::strings::is_space);
            pattern.push_str(r"[\s\x1c-\x1f]+");
            continue;
        }
        if c != '%' || format.eat("%") {
            pattern.push_str(&regex::escape(&c.to_string()));
            continue;
        }
        let directive = format.next().unwrap_or_default();
        let group = match directive {
            _ if directives.contains(directive) => return unsupported("a directive twice in a date format"),
            'Y' => r"\d\d\d\d",
            'y' => r"\d\d",
            'm' | 'I' => "1[0-2]|0[1-9]|[1-9]",
            'B' => &MONTHS.join("|"),
            'b' => "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec",
            'A' => "(?:mon|tues|wednes|thurs|fri|satur|sun)day",
            'a' => "mon|tue|wed|thu|fri|sat|sun",
            'd' => r"3[01]|[12]\d|0[1-9]|[1-9]| [1-9]",
            'j' => r"36[0-6]|3[0-5]\d|[12]\d\d|0[1-9]\d|00[1-9]|[1-9]\d|0[1-9]|[1-9]",
            'H' => r"2[0-3]|[01]\d|\d",
            'M' => r"[0-5]\d|\d",
            'S' => r"6[01]|[0-5]\d|\d",
            'f' => r"\d{1,6}",
            'p' => "am|pm",
            'z' => r"[+-]\d\d:?[0-5]\d(?::?[0-5]\d(?:\.\d{1,6})?)?|(?-i:Z)",
            'Z' if !format.0.contains("%z") && !directives.contains('z') => "utc|gmt",
            'c' | 'x' | 'X' | 'U' | 'W' | 'V' | 'G' | 'u' | 'w' | 'Z' | '\0' => {
                return unsupported("a directive in this date format");
            }
            _ => return fail(ErrorClass::Value, "the date format has an unknown directive"),
        };
        pattern.push_str(&format!("({})", group.replace(r"\d", "[0-9]")));
        directives.push(directive);
    }
    Ok((pattern, directives))
}

fn fail_not_iso<T>(text: &str) -> Result<T> {
    fail_with_value(ErrorClass::Value, "the text is not an ISO 8601 date", &text.into())
}

fn parse_digits(digits: &str) -> i128 {
    digits.parse().unwrap_or(0)
}

/// The digits after a decimal point, as microseconds.
fn parse_fraction(digits: &str) -> i128 {
    parse_digits(&format!("{digits:0<6.6}"))
}

fn parse_offset(text: &str) -> Result<TimeZone> {
    let digits = text.replace(['Z', '+', '-', ':'], "");
    if digits.len() > 4 {
        return unsupported("reading an offset with seconds");
    }
    let clock = parse_digits(&format!("{digits:0<4}"));
    let seconds = (clock / 100 * 3600 + clock % 100 * 60) * if text.starts_with('-') { -1 } else { 1 };
    Ok(TimeZone::from_offset(check_offset(seconds)?, None))
}
