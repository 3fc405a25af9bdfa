//! The time that a run's plans and models see.

use jiff::ZonedDateTime;
use jiff::fmt::temporal::{Pieces, PiecesOffset};
use jiff::tz::TimeZone;

use super::Error;

/// Formats `time`, or else the current time, as RFC 9557 with a UTC offset and a time zone.
pub fn format_start_time(time: Option<&str>) -> Result<String, Error> {
    let parse = |text: &str| {
        parse_time(text.trim()).map_err(|error| {
            Error::Setup(format!(
                "`now` is `{text}`, which is not a time such as `2027-03-01T09:00+05:30`: {error}"
            ))
        })
    };
    let time = time.map_or_else(|| Ok(ZonedDateTime::now()), parse)?;
    Ok(time.strftime("%Y-%m-%dT%H:%M:%S%:z[%:Q]").to_string())
}

fn parse_time(text: &str) -> Result<ZonedDateTime, jiff::Error> {
    let pieces = Pieces::parse(text)?;
    let time_zone = match pieces.offset() {
        _ if pieces.time_zone_annotation().is_some() => return text.parse(),
        Some(PiecesOffset::Zulu) => TimeZone::UTC,
        Some(offset) => TimeZone::fixed(offset.to_numeric_offset()),
        None => TimeZone::system(),
    };
    time_zone.to_zoned_datetime(pieces.date().to_datetime(pieces.time().unwrap_or_default()))
}
