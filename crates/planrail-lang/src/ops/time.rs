//! The `datetime` and `zoneinfo` modules.
//!
//! Nothing here reads a clock or the machine's time zone. The checker passes the plan's clock as the parameter `now`,
//! in RFC 9557 form: `2027-01-09T21:30:00+05:30[Asia/Kolkata]`.

pub(super) mod calendar;
mod text;
mod timedelta;

use std::ops::Range;

use jiff::civil;

pub(super) use self::text::strftime;
pub(super) use self::timedelta::{apply_binary, new_timedelta};
use super::call::{Call, Table};
use super::number::{divide, to_int};
use crate::value::{
    DAY, DateTime, EPOCH, Result, SECOND, TimeZone, fail, fail_with_value, from_micros, get_time_offset,
    to_micros, unsupported,
};
use crate::{Data, ErrorClass, Value};

const FIELDS: [&str; 7] = ["year", "month", "day", "hour", "minute", "second", "microsecond"];
const DATE_FIELDS: Range<usize> = 0..3;
const TIME_FIELDS: Range<usize> = 3..7;
/// `date(1970, 1, 1).toordinal()`.
const EPOCH_ORDINAL: i128 = 719_163;

pub(super) const FUNCTIONS: Table = &[
    ("datetime.date", "year month day", |c| Ok(read_fields(c, 0, DATE_FIELDS, [0; 7])?.date().into())),
    ("datetime.time", "hour? minute? second? microsecond? tzinfo?", |c| {
        let zone = get_zone(c, 4)?;
        Ok(Data::Time(read_fields(c, 0, TIME_FIELDS, to_fields(EPOCH))?.time(), zone).into())
    }),
    ("datetime.datetime", "year month day hour? minute? second? microsecond? tzinfo? * fold?", |c| {
        let (zone, fold) = (get_zone(c, 7)?, get_fold(c, 8, false)?);
        Ok(DateTime { civil: read_fields(c, 0, 0..7, [0; 7])?, zone, fold }.into())
    }),
    ("datetime.datetime.combine", "date time tzinfo?", |c| match (&c.arg(0).data, &c.arg(1).data) {
        (Data::Date(_) | Data::DateTime(_), Data::Time(time, zone)) => {
            let zone = if c.get(2).is_some() { get_zone(c, 2)? } else { zone.clone() };
            Ok(DateTime::new(to_datetime(c.arg(0)).civil.date().to_datetime(*time), zone).into())
        }
        (_, Data::Time(..)) => c.fail_type("a date", c.arg(0)),
        _ => c.fail_type("a time", c.arg(1)),
    }),
    (
        "datetime.timedelta",
        "days? seconds? microseconds? milliseconds? minutes? hours? weeks?",
        timedelta::construct_timedelta,
    ),
    ("datetime.timezone", "offset name?", |c| match c.arg(0).data {
        Data::TimeDelta(micros) if micros % SECOND != 0 => {
            unsupported("an offset with a fraction of a second")
        }
        Data::TimeDelta(micros) => {
            let name = c.get(1).map(|_| c.str(1)).transpose()?;
            Ok(Data::Zone(TimeZone::from_offset(check_offset(micros / SECOND)?, name)).into())
        }
        _ => c.fail_type("a timedelta", c.arg(0)),
    }),
    ("zoneinfo.ZoneInfo", "key", |c| {
        let key = get_unquoted(c, 0)?;
        let is_valid_path = key.split('/').all(|segment| !matches!(segment, "" | "." | ".."));
        let class = if is_valid_path { ErrorClass::ZoneNotFound } else { ErrorClass::Value };
        let zone = TimeZone::from_key(key).map(|zone| Data::Zone(zone).into());
        zone.map_or_else(|| fail_with_value(class, "no time zone has this IANA name", c.arg(0)), Ok)
    }),
    ("datetime.date.today", "now /", |c| Ok(get_now(c, 0)?.civil.date().into())),
    ("datetime.datetime.today", "now /", |c| Ok(DateTime::new(get_now(c, 0)?.civil, None).into())),
    ("datetime.datetime.now", "now / tz?", |c| match (get_now(c, 0)?, get_zone(c, 1)?) {
        (start, Some(zone)) => Ok(DateTime::from_instant(start.to_instant(), zone)?.into()),
        (start, None) => {
            let local =
                DateTime::from_instant(start.to_instant(), get_local_zone(c, 0, start.to_instant())?)?;
            Ok(DateTime { zone: None, ..local }.into())
        }
    }),
    ("datetime.datetime.utcnow", "now /", |c| {
        Ok(DateTime::new(from_micros(get_now(c, 0)?.to_instant())?, None).into())
    }),
    ("time.time", "now /", get_timestamp),
    ("time.monotonic", "now /", get_timestamp),
    ("time.perf_counter", "now /", get_timestamp),
    ("$advance_clock", "start current seconds /", advance_clock),
    ("datetime.date.fromisoformat", "text /", |c| Ok(text::parse_iso_date(get_unquoted(c, 0)?)?.into())),
    ("datetime.time.fromisoformat", "text /", |c| {
        let text = get_unquoted(c, 0)?;
        let DateTime { civil, zone, .. } =
            text::parse_iso_datetime(&format!("1970-01-01T{}", text.strip_prefix('T').unwrap_or(text)))?;
        Ok(Data::Time(civil.time(), zone).into())
    }),
    ("datetime.datetime.fromisoformat", "text /", |c| {
        Ok(text::parse_iso_datetime(get_unquoted(c, 0)?)?.into())
    }),
    ("datetime.datetime.strptime", "text format /", |c| {
        text::strptime(get_unquoted(c, 0)?, c.str(1)?, c.fuel)
    }),
    ("datetime.date.fromtimestamp", "now timestamp /", |c| {
        let instant = get_instant(c, 1).and_then(|_| to_int(c.number(1)?, f64::floor))? * SECOND;
        Ok(DateTime::from_instant(instant, get_local_zone(c, 0, instant)?)?.civil.date().into())
    }),
    ("datetime.datetime.fromtimestamp", "now / timestamp tz?", |c| {
        match (get_zone(c, 2)?, get_instant(c, 1)?) {
            (Some(zone), instant) => Ok(DateTime::from_instant(instant, zone)?.into()),
            (None, instant) => Ok(DateTime {
                zone: None,
                ..DateTime::from_instant(instant, get_local_zone(c, 0, instant)?)?
            }
            .into()),
        }
    }),
    ("datetime.datetime.utcfromtimestamp", "timestamp /", |c| {
        Ok(DateTime::new(from_micros(get_instant(c, 0)?)?, None).into())
    }),
    ("datetime.date.fromordinal", "ordinal /", |c| {
        let time = from_micros((i128::from(c.int32_or(0, 0)?) - EPOCH_ORDINAL) * DAY);
        time.map_or_else(|_| fail_invalid_date(), |time| Ok(time.date().into()))
    }),
    ("datetime.date.fromisocalendar", "year week day", |c| Ok(read_iso_week_date(c)?.into())),
    ("datetime.datetime.fromisocalendar", "year week day", |c| {
        Ok(DateTime::new(read_iso_week_date(c)?.into(), None).into())
    }),
];

/// The methods of both dates and datetimes.
pub(super) const SHARED: Table = &[
    ("weekday", "self /", |c| Ok(calendar::get_weekday(to_datetime(c.arg(0)).civil.date()).into())),
    ("isoweekday", "self /", |c| Ok((calendar::get_weekday(to_datetime(c.arg(0)).civil.date()) + 1).into())),
    ("toordinal", "self /", |c| {
        Ok((to_micros(to_datetime(c.arg(0)).civil).div_euclid(DAY) + EPOCH_ORDINAL).into())
    }),
    ("isocalendar", "self /", |c| {
        let date = to_datetime(c.arg(0)).civil.date().iso_week_date();
        let fields: [i128; 3] =
            [date.year().into(), date.week().into(), date.weekday().to_monday_one_offset().into()];
        Value::new_named_tuple(
            "datetime.IsoCalendarDate",
            &["year", "week", "weekday"],
            fields.map(Value::from),
        )
    }),
];

/// The methods of dates, times and datetimes.
pub(super) const FORMATTING: Table =
    &[("strftime", "self / format", |c| Ok(strftime(c.arg(0), c.str(1)?, c.fuel)?.into()))];

pub(super) const DATE: Table = &[
    ("isoformat", "self /", |c| Ok(c.arg(0).to_str().into())),
    ("replace", "self / year? month? day?", |c| Ok(replace_fields(c, DATE_FIELDS)?.date().into())),
];

pub(super) const TIME: Table = &[
    ("isoformat", "self / timespec?", |c| Ok(text::format_iso_clock(c, 1)?.into())),
    ("replace", "self / hour? minute? second? microsecond? tzinfo?", |c| {
        let zone = replace_zone(c, 5)?;
        Ok(Data::Time(replace_fields(c, TIME_FIELDS)?.time(), zone).into())
    }),
];

pub(super) const DATETIME: Table = &[
    ("isoformat", "self / sep? timespec?", |c| {
        let (date, separator) =
            (to_datetime(c.arg(0)).civil.date(), c.get(1).map_or(Ok('T'), |_| c.char(1))?);
        Ok(format!("{date}{separator}{}", text::format_iso_clock(c, 2)?).into())
    }),
    ("replace", "self / year? month? day? hour? minute? second? microsecond? tzinfo? * fold?", |c| {
        let (zone, fold) = (replace_zone(c, 8)?, get_fold(c, 9, to_datetime(c.arg(0)).fold)?);
        Ok(DateTime { civil: replace_fields(c, 0..7)?, zone, fold }.into())
    }),
    ("date", "self /", |c| Ok(to_datetime(c.arg(0)).civil.date().into())),
    ("time", "self /", |c| Ok(Data::Time(to_datetime(c.arg(0)).civil.time(), None).into())),
    ("timestamp", "self now /", |c| Ok(divide(make_aware(c)?.to_instant(), SECOND)?.into())),
    ("astimezone", "self now / tz?", convert_zone),
    ("tzname", "self /", |c| Ok(to_datetime(c.arg(0)).get_zone_name().map_or(Value::NONE, Value::from))),
    ("utcoffset", "self /", |c| {
        to_datetime(c.arg(0))
            .get_offset()
            .map_or(Ok(Value::NONE), |offset| new_timedelta(i128::from(offset) * SECOND))
    }),
];

pub(super) const TIMEDELTA: Table = &[("total_seconds", "self /", |c| match c.arg(0).data {
    Data::TimeDelta(micros) => Ok(divide(micros, SECOND)?.into()),
    _ => c.fail_type("a timedelta", c.arg(0)),
})];

/// A constant of the `datetime` module, by its name in the module.
pub(super) fn get_constant(name: &str) -> Option<Value> {
    let (earliest, latest) =
        (civil::datetime(1, 1, 1, 0, 0, 0, 0), civil::datetime(9999, 12, 31, 23, 59, 59, 999_999_000));
    let bound = if name.ends_with(".min") { earliest } else { latest };
    Some(match name {
        "timezone.utc" | "UTC" => Data::Zone(TimeZone::from_offset(0, None)).into(),
        "date.min" | "date.max" => bound.date().into(),
        "time.min" | "time.max" => Data::Time(bound.time(), None).into(),
        "datetime.min" | "datetime.max" => DateTime::new(bound, None).into(),
        "timedelta.min" => Data::TimeDelta(-999_999_999 * DAY).into(),
        "timedelta.max" => Data::TimeDelta(1_000_000_000 * DAY - 1).into(),
        _ => return None,
    })
}

pub(super) fn get_attribute(x: &Value, name: &str) -> Option<Value> {
    let get_field = |range: Range<usize>| {
        let index = FIELDS.iter().position(|field| *field == name).filter(|index| range.contains(index))?;
        to_fields(to_datetime(x).civil).get(index).copied()
    };
    Some(match (&x.data, name) {
        (Data::DateTime(DateTime { zone, .. }) | Data::Time(_, zone), "tzinfo") => {
            zone.clone().map_or(Data::None, Data::Zone).into()
        }
        (Data::DateTime(time), "fold") => i128::from(time.fold).into(),
        (Data::DateTime(_), _) => get_field(0..7)?.into(),
        (Data::Date(_), _) => get_field(DATE_FIELDS)?.into(),
        (Data::Time(..), _) => get_field(TIME_FIELDS)?.into(),
        (Data::Zone(zone), "key") => zone.key()?.into(),
        (Data::TimeDelta(micros), "days") => micros.div_euclid(DAY).into(),
        (Data::TimeDelta(micros), "seconds") => (micros.rem_euclid(DAY) / SECOND).into(),
        (Data::TimeDelta(micros), "microseconds") => micros.rem_euclid(SECOND).into(),
        _ => return None,
    })
}

/// A date is at midnight. A time is on the day that `strftime` assumes, and keeps only a fixed offset.
fn to_datetime(x: &Value) -> DateTime {
    match &x.data {
        Data::DateTime(time) => time.clone(),
        Data::Date(date) => DateTime::new((*date).into(), None),
        Data::Time(time, zone) => DateTime::new(
            civil::date(1900, 1, 1).to_datetime(*time),
            zone.clone().filter(|zone| get_time_offset(Some(zone)).is_some()),
        ),
        _ => DateTime::new(EPOCH, None),
    }
}

fn to_fields(time: civil::DateTime) -> [i128; 7] {
    let [month, day, hour, minute, second] =
        [time.month(), time.day(), time.hour(), time.minute(), time.second()].map(i128::from);
    [time.year().into(), month, day, hour, minute, second, (time.subsec_nanosecond() / 1000).into()]
}

fn from_fields([year, month, day, hour, minute, second, micro]: [i128; 7]) -> Result<civil::DateTime> {
    let [month, day, hour, minute, second] =
        [month, day, hour, minute, second].map(|n| i8::try_from(n).unwrap_or(-1));
    let (year, nanos) = (year.clamp(0, 10_000) as i16, micro.clamp(-1, SECOND) as i32 * 1000);
    match civil::DateTime::new(year, month, day, hour, minute, second, nanos) {
        Ok(time) if year > 0 => Ok(time),
        _ => fail_invalid_date(),
    }
}

fn fail_invalid_date<T>() -> Result<T> {
    fail(ErrorClass::Value, "there is no such date or time")
}

/// Overrides the `fields` in `range` with the call's arguments from `first_index` on.
fn read_fields(
    call: &Call<'_>,
    first_index: usize,
    range: Range<usize>,
    mut fields: [i128; 7],
) -> Result<civil::DateTime> {
    for (index, field) in (first_index..).zip(fields.get_mut(range).unwrap_or_default()) {
        *field = call.int32_or(index, *field as i32)?.into();
    }
    from_fields(fields)
}

fn replace_fields(call: &Call<'_>, range: Range<usize>) -> Result<civil::DateTime> {
    read_fields(call, 1, range, to_fields(to_datetime(call.arg(0)).civil))
}

fn replace_zone(call: &Call<'_>, index: usize) -> Result<Option<TimeZone>> {
    match &call.arg(0).data {
        Data::DateTime(DateTime { zone, .. }) | Data::Time(_, zone) if call.get(index).is_none() => {
            Ok(zone.clone())
        }
        _ => get_zone(call, index),
    }
}

fn read_iso_week_date(call: &Call<'_>) -> Result<civil::Date> {
    let (year, week, day) = (call.int(0)?, call.int(1)?, call.int(2)?);
    let build = || {
        let weekday = civil::Weekday::from_monday_one_offset(day.try_into().ok()?).ok()?;
        civil::ISOWeekDate::new(year.try_into().ok().filter(|_| year > 0)?, week.try_into().ok()?, weekday)
            .ok()
    };
    build().map_or_else(fail_invalid_date, |date| Ok(date.date()))
}

fn check_offset(seconds: i128) -> Result<i32> {
    if seconds.abs() < 86_400 {
        Ok(seconds as i32)
    } else {
        fail(ErrorClass::Value, "an offset must be under 24 hours")
    }
}

fn get_zone(call: &Call<'_>, index: usize) -> Result<Option<TimeZone>> {
    match &call.arg(index).data {
        Data::None => Ok(None),
        Data::Zone(zone) => Ok(Some(zone.clone())),
        _ => call.fail_type("a time zone or `None`", call.arg(index)),
    }
}

fn get_fold(call: &Call<'_>, index: usize, default: bool) -> Result<bool> {
    match call.int32_or(index, default.into())? {
        fold @ (0 | 1) => Ok(fold == 1),
        _ => fail(ErrorClass::Value, "`fold` must be 0 or 1"),
    }
}

fn get_timestamp(call: &mut Call<'_>) -> Result {
    Ok(divide(get_now(call, 0)?.to_instant(), SECOND)?.into())
}

/// The value of `now` that is `seconds` after `current`, or after `start` while `current` is unassigned.
fn advance_clock(call: &mut Call<'_>) -> Result {
    let (index, micros) = (usize::from(call.arg(1).as_str().is_some()), (call.float(2)? * 1e6).ceil() as i64);
    let (Ok(now), 1..) = (get_now(call, index), micros) else { return Ok(call.arg(index).clone()) };
    let instant = now.to_instant() + i128::from(micros);
    let zone = get_local_zone(call, index, now.to_instant())?;
    let suffix = zone.key().map(|key| format!("[{key}]")).unwrap_or_default();
    Ok((DateTime::from_instant(instant, zone)?.to_iso('T') + &suffix).into())
}

/// The time in the parameter `now` at `index`.
fn get_now(call: &Call<'_>, index: usize) -> Result<DateTime> {
    let start = text::parse_iso_datetime(call.str(index)?.split('[').next().unwrap_or_default());
    start
        .ok()
        .filter(|start| start.zone.is_some())
        .map_or_else(|| unsupported("reading the clock or the local time zone here"), Ok)
}

/// The local time zone, for a conversion near `instant`. A run that recorded no IANA name knows only the offset at
/// its start.
fn get_local_zone(call: &Call<'_>, now_index: usize, instant: i128) -> Result<TimeZone> {
    let key = call.str(now_index)?.split_once('[').and_then(|(_, suffix)| suffix.strip_suffix(']'));
    if let Some(zone) = key.and_then(TimeZone::from_key) {
        return Ok(zone);
    }
    let start = get_now(call, now_index)?;
    start.zone.clone().filter(|_| instant.abs_diff(start.to_instant()) <= DAY as u128).map_or_else(
        || {
            fail(
                ErrorClass::Unsupported,
                format!("`{}()` needs the local time zone, which has no IANA name; pass a zone", call.name),
            )
        },
        Ok,
    )
}

/// The receiver, in the local time zone if it is naive.
fn make_aware(call: &Call<'_>) -> Result<DateTime> {
    let time = to_datetime(call.arg(0));
    match time.zone {
        Some(_) => Ok(time),
        None => Ok(DateTime { zone: Some(get_local_zone(call, 1, time.to_instant())?), ..time }),
    }
}

fn convert_zone(call: &mut Call<'_>) -> Result {
    let (zone, time) = (get_zone(call, 2)?, make_aware(call)?);
    let (instant, is_naive) = (time.to_instant(), to_datetime(call.arg(0)).zone.is_none());
    // Whether CPython converts through UTC, and fails there, depends on the identity of the zones.
    if from_micros(instant).is_err() || is_naive && time.is_skipped() {
        return unsupported(
            "converting a local time that does not exist, or a time outside the years 1 to 9999 in UTC,",
        );
    }
    let zone = match zone {
        Some(zone) if !is_naive && time.zone.as_ref().is_some_and(|own| is_same_object(own, &zone)) => {
            return Ok(time.into());
        }
        Some(zone) => zone,
        None => {
            let (offset, name) = get_local_zone(call, 1, instant)?.get_offset_at(instant);
            TimeZone::from_offset(offset, Some(&name))
        }
    };
    Ok(DateTime::from_instant(instant, zone)?.into())
}

/// Whether both are certainly one object in CPython, which caches each `ZoneInfo` and has one `timezone.utc`.
fn is_same_object(a: &TimeZone, b: &TimeZone) -> bool {
    a == b && [a, b].iter().all(|zone| matches!(zone.as_fixed(), None | Some((0, None))))
}

/// A POSIX timestamp argument, in microseconds.
fn get_instant(call: &Call<'_>, index: usize) -> Result<i128> {
    let (whole, fraction) = (to_int(call.number(index)?, f64::trunc)?, call.float(index)?.fract());
    if whole.unsigned_abs() > 1 << 55 {
        return unsupported("a timestamp above 55 bits");
    }
    let instant = whole * SECOND + (fraction * 1e6).round_ties_even() as i128;
    match from_micros(instant) {
        Ok(_) => Ok(instant),
        Err(_) => fail(ErrorClass::Value, "the timestamp is out of range; is it in milliseconds?"),
    }
}

/// A result that is a quoted JSON string is read without its quotes, since no date has them.
fn get_unquoted<'a>(call: &Call<'a>, index: usize) -> Result<&'a str> {
    call.arg(index).as_str().map_or_else(|| call.str(index), Ok)
}
