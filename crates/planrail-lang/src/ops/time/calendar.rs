//! The `calendar` module, in the C locale and with weeks that start on Monday.

use jiff::civil;

use crate::Value;
use crate::ops::call::{Call, Table};
use crate::value::{Result, unsupported};

pub(super) const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

pub(in crate::ops) const FUNCTIONS: Table = &[
    ("calendar.isleap", "year", |c| {
        c.int(0).map(|year| (year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)).into())
    }),
    ("calendar.weekday", "year month day", |c| Ok(get_weekday(get_date(c)?).into())),
    ("calendar.monthrange", "year month", |c| {
        let first_day = get_date(c)?;
        Value::try_tuple([get_weekday(first_day), first_day.days_in_month().into()].map(Value::from))
    }),
    ("calendar.monthcalendar", "year month", |c| {
        let first_day = get_date(c)?;
        let day_count = i128::from(first_day.days_in_month());
        let list_week = |monday: i128| {
            Value::list(
                (monday..monday + 7).map(|day| if (1..=day_count).contains(&day) { day } else { 0 }.into()),
            )
        };
        Ok(Value::list((1 - get_weekday(first_day)..=day_count).step_by(7).map(list_week)))
    }),
];

pub(in crate::ops) fn get_constant(name: &str) -> Option<Value> {
    let length = if name.ends_with("_abbr") { 3 } else { usize::MAX };
    let shorten = |name: &str| Value::from(name.get(..length).unwrap_or(name));
    match name {
        "month_name" | "month_abbr" => Some(Value::list([""].into_iter().chain(MONTHS).map(shorten))),
        "day_name" | "day_abbr" => Some(Value::list(WEEKDAYS.map(shorten))),
        _ => WEEKDAYS
            .iter()
            .position(|day| day.to_ascii_uppercase() == name)
            .map(|index| (index as i128).into()),
    }
}

pub(super) fn get_weekday(date: civil::Date) -> i128 {
    date.weekday().to_monday_zero_offset().into()
}

fn get_date(call: &Call<'_>) -> Result<civil::Date> {
    if !(1..=9999).contains(&call.int(0)?) {
        return unsupported("a year outside 1 to 9999");
    }
    Ok(super::read_fields(call, 0, super::DATE_FIELDS, [1, 1, 1, 0, 0, 0, 0])?.date())
}
