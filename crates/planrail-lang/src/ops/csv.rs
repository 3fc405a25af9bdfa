//! The `csv` module.
//!
//! The reader is CPython's state machine. The `csv` crate differs from it on blank lines and on lines that have no
//! terminator, both of which `str.splitlines()` produces.

use super::Metered;
use super::call::{Call, Table};
use super::collections::{iter_items, to_iterable};
use super::itertools::collect_iterator;
use crate::value::{BoundedList, Dict, Result, Seq, Set, Subtype, TextBuffer, fail, unsupported};
use crate::{Data, ErrorClass, Fuel, Value};

pub(super) const QUOTE_MINIMAL: i128 = 0;
pub(super) const QUOTE_ALL: i128 = 1;
pub(super) const QUOTE_NONNUMERIC: i128 = 2;
pub(super) const QUOTE_NONE: i128 = 3;

pub(super) const FUNCTIONS: Table = &[
    ("csv.reader", "lines / * delimiter? quotechar? quoting? skipinitialspace?", |c| {
        collect_iterator(read_rows(c, 1)?.into_iter().map(Ok))
    }),
    (
        "csv.DictReader",
        "f fieldnames? restkey? restval? * delimiter? quotechar? quoting? skipinitialspace?",
        read_dicts,
    ),
    // The checker removes the stream from these two calls, and lowers `writer.writerow(row)` to a `write` of
    // `$csv.format_rows(writer, [row])` on that stream.
    ("csv.writer", "* delimiter? quotechar? quoting? lineterminator?", |c| construct_writer(c, 0, [])),
    (
        "csv.DictWriter",
        "fieldnames restval? extrasaction? * delimiter? quotechar? quoting? lineterminator?",
        |c| {
            let ignores_extras = match c.get(2).map_or(Ok("raise"), |_| c.str(2))? {
                "raise" => false,
                "ignore" => true,
                _ => return unsupported("an `extrasaction=` other than \"raise\" or \"ignore\""),
            };
            let options = [
                Value::try_list(c.items(0)?)?,
                c.get(1).cloned().unwrap_or("".into()),
                ignores_extras.into(),
            ];
            construct_writer(c, 3, options)
        },
    ),
    ("$csv.format_rows", "writer rows /", |c| {
        let (writer, mut output) = (Writer::from_value(c.arg(0))?, TextBuffer::new());
        for row in c.items(1)? {
            let fields = writer.get_fields(&row, c.fuel)?;
            writer.write_row(&fields, &mut output, c.fuel)?;
        }
        Ok(output.text.into())
    }),
    ("$csv.format_header", "writer /", |c| {
        let (writer, mut output) = (Writer::from_value(c.arg(0))?, TextBuffer::new());
        let Some(field_names) = &writer.field_names else {
            return fail(ErrorClass::Attribute, "only a `csv.DictWriter` has the method `writeheader`");
        };
        writer.write_row(&field_names.iter().cloned().collect::<Vec<_>>(), &mut output, c.fuel)?;
        Ok(output.text.into())
    }),
];

struct Dialect {
    delimiter: char,
    quote: char,
    with_detail: i128,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    RecordStart,
    FieldStart,
    Field,
    QuotedField,
    QuoteInQuotedField,
    LineTerminator,
}

struct Writer {
    dialect: Dialect,
    line_terminator: Value,
    /// The columns of a `DictWriter`.
    field_names: Option<Seq>,
    default_field: Value,
    ignores_extras: bool,
}

impl Dialect {
    /// Reads the three parameters from `first_index` on.
    fn from_arguments(call: &Call<'_>, first_index: usize) -> Result<Self> {
        let get_char = |index, default| call.get(index).map_or(Ok(default), |_| call.char(index));
        let (delimiter, quote) = (get_char(first_index, ',')?, get_char(first_index + 1, '"')?);
        let with_detail = call.int_or(first_index + 2, QUOTE_MINIMAL)?;
        if delimiter == quote
            || [delimiter, quote].iter().any(|c| "\r\n\0".contains(*c))
            || !(0..4).contains(&with_detail)
        {
            return unsupported("this CSV dialect");
        }
        Ok(Self { delimiter, quote, with_detail })
    }
}

fn read_rows(call: &mut Call<'_>, dialect_index: usize) -> Result<Vec<Value>> {
    let Dialect { delimiter, quote, with_detail } = Dialect::from_arguments(call, dialect_index)?;
    if with_detail == QUOTE_NONNUMERIC {
        return unsupported("reading with `csv.QUOTE_NONNUMERIC`");
    }
    let (quote, skips_spaces) =
        ((with_detail != QUOTE_NONE).then_some(quote), call.arg(dialect_index + 3).is_truthy());
    let (mut rows, mut fields, mut field) = (BoundedList::default(), BoundedList::default(), String::new());
    let mut state = State::RecordStart;
    for line in call.items(0)? {
        let Some(line) = line.as_text() else {
            return fail(ErrorClass::Csv, "a CSV reader needs lines of text");
        };
        call.fuel.charge_bytes(4 * line.size())?;
        // `None` is the end of the line.
        for c in line.chars().map(Some).chain([None]) {
            let is_line_end = matches!(c, None | Some('\r' | '\n'));
            let end_state = if c.is_none() { State::RecordStart } else { State::LineTerminator };
            state = match (state, c) {
                (State::RecordStart | State::LineTerminator, _) if is_line_end => end_state,
                // Python raises only when the loop reaches this line, after the earlier rows have been processed.
                (State::LineTerminator, _) => return unsupported("a line break in an unquoted CSV field"),
                (State::QuotedField, Some(_)) if c == quote => State::QuoteInQuotedField,
                (State::RecordStart | State::FieldStart, Some(_)) if c == quote => State::QuotedField,
                (State::RecordStart | State::FieldStart, Some(' ')) if skips_spaces => State::FieldStart,
                (State::QuotedField, _) | (State::QuoteInQuotedField, Some(_))
                    if state == State::QuotedField || c == quote =>
                {
                    field.extend(c);
                    State::QuotedField
                }
                _ if is_line_end || c == Some(delimiter) => {
                    call.fuel.charge_items(1)?;
                    fields.push(field.as_str().into())?;
                    field.clear();
                    if is_line_end { end_state } else { State::FieldStart }
                }
                _ => {
                    field.extend(c);
                    State::Field
                }
            };
        }
        if state == State::RecordStart {
            rows.push(Value::try_list(std::mem::take(&mut fields).items)?)?;
        }
    }
    if state == State::QuotedField {
        fields.push(field.into())?;
        rows.push(Value::try_list(fields.items)?)?;
    }
    Ok(rows.items)
}

fn read_dicts(call: &mut Call<'_>) -> Result {
    let mut rows = read_rows(call, 4)?.into_iter();
    let field_names = match call.get_non_none(1) {
        Some(names) => names.to_copy(),
        None => rows.next().unwrap_or_default(),
    };
    let names: Vec<_> =
        if field_names.is_none() { Vec::new() } else { iter_items(&field_names, call.fuel)?.collect() };
    let keys = Set::new(names.iter().cloned())?;
    let dicts = rows.filter(Value::is_truthy).map(|row| {
        let field_count = row.count().unwrap_or(0);
        call.fuel.charge_items(names.len())?;
        if let (Data::List(fields), true) = (&row.data, [names.len(), keys.items().len()] == [field_count; 2])
        {
            return Ok(Data::Dict(Dict::from_parts(keys.clone(), fields.clone())?).into());
        }
        let fields =
            (0..names.len()).map(|index| row.get_child(index).unwrap_or_else(|| call.arg(3).clone()));
        let extras = Value::try_list((names.len()..field_count).filter_map(|index| row.get_child(index)))?;
        let extras = extras.is_truthy().then(|| (call.arg(2).clone(), extras));
        Value::dict(names.iter().cloned().zip(fields).chain(extras))
    });
    Ok(collect_iterator(dicts)?.with_subtype(Subtype::DictReader { field_names }))
}

fn construct_writer<const N: usize>(
    call: &Call<'_>,
    dialect_index: usize,
    dict_options: [Value; N],
) -> Result {
    let Dialect { delimiter, quote, with_detail } = Dialect::from_arguments(call, dialect_index)?;
    let line_terminator = call.get(dialect_index + 3).map_or(Ok("\r\n"), |_| call.str(dialect_index + 3))?;
    let options =
        [delimiter.to_string().into(), quote.to_string().into(), with_detail.into(), line_terminator.into()];
    Ok(Value::try_tuple(options.into_iter().chain(dict_options))?.with_subtype(Subtype::CsvWriter))
}

impl Writer {
    fn from_value(writer: &Value) -> Result<Self> {
        if writer.subtype() != Some(&Subtype::CsvWriter) {
            return fail(ErrorClass::Attribute, format!("`{}` is not a CSV writer", writer.type_name()));
        }
        let [delimiter, quote, with_detail, line_terminator, field_names, default_field, ignores_extras] =
            std::array::from_fn(|index| writer.get_child(index).unwrap_or_default());
        let [delimiter, quote] = [delimiter, quote].map(|c| c.to_str().parse().unwrap_or_default());
        Ok(Self {
            dialect: Dialect { delimiter, quote, with_detail: with_detail.as_integer().unwrap_or_default() },
            line_terminator,
            field_names: if let Data::List(names) = field_names.data { Some(names) } else { None },
            default_field,
            ignores_extras: ignores_extras.is_truthy(),
        })
    }

    fn get_fields(&self, row: &Value, fuel: &mut Fuel) -> Result<Vec<Value>> {
        match (&self.field_names, &row.data) {
            (None, _) if to_iterable(row, fuel).is_err() => {
                fail(ErrorClass::Csv, "a CSV row must be iterable")
            }
            (None, _) => Ok(iter_items(row, fuel)?.collect()),
            (Some(names), Data::Dict(dict)) => {
                fuel.charge_items(2 * names.len())?;
                let columns = Set::new(names.iter().cloned())?;
                if !self.ignores_extras && dict.iter().any(|(key, _)| !columns.contains(key).unwrap_or(false))
                {
                    return fail(ErrorClass::Value, "the row has a key that is not in `fieldnames`");
                }
                names.iter().map(|name| Ok(dict.get(name)?.unwrap_or(&self.default_field).clone())).collect()
            }
            (Some(_), _) => fail(
                ErrorClass::Attribute,
                format!("a `csv.DictWriter` needs a dict, not `{}`", row.type_name()),
            ),
        }
    }

    fn write_row(&self, fields: &[Value], output: &mut TextBuffer, fuel: &mut Fuel) -> Result<()> {
        let (Dialect { delimiter, quote, with_detail }, line_terminator) =
            (&self.dialect, self.line_terminator.to_str());
        for (index, field) in fields.iter().enumerate() {
            let text = if field.is_none() { "".into() } else { field.to_exact_str()? };
            fuel.charge_bytes(64 + text.size() * (2 + line_terminator.len()))?;
            let is_special = |c| c == *delimiter || c == *quote || line_terminator.contains(c);
            let needs_quotes = text.contains(is_special) || fields.len() == 1 && text.is_empty();
            let is_number =
                field.as_number().is_some() || matches!(field.data, Data::Decimal(_) | Data::BigInt(_));
            if index > 0 {
                output.push_char(*delimiter)?;
            }
            match *with_detail {
                QUOTE_NONE if needs_quotes => {
                    return fail(ErrorClass::Csv, "a field needs quotes, and `quoting` is `QUOTE_NONE`");
                }
                _ if needs_quotes
                    || *with_detail == QUOTE_ALL
                    || *with_detail == QUOTE_NONNUMERIC && !is_number =>
                {
                    output.push(&format!(
                        "{quote}{}{quote}",
                        text.replace(*quote, &format!("{quote}{quote}"))
                    ))?;
                }
                _ => output.push(&text)?,
            }
        }
        fuel.charge_bytes(line_terminator.len())?;
        output.push(&line_terminator)
    }
}
