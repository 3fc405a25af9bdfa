//! `io.StringIO`.

use super::Metered;
use super::call::{Call, Table};
use crate::value::{Result, Seq, Text, fail, unsupported};
use crate::{Data, ErrorClass, Fuel, Value};

/// The fields of a `Data::StringIo`.
struct Stream<'a> {
    text: &'a Text,
    /// The position, in bytes.
    offset: usize,
    /// Whether a lone `\r` ends a line, as with `newline=""`.
    splits_at_return: bool,
}

pub(super) const FUNCTIONS: Table = &[("io.StringIO", "initial_value? newline?", |c| {
    let splits_at_return = match c.get(1).map(Value::as_str) {
        None | Some(Some("\n")) => false,
        Some(Some("")) => true,
        Some(_) => return unsupported("a `newline=` other than \"\" or \"\\n\""),
    };
    let text = c.get_non_none(0).map_or(Ok("".into()), |_| c.text(0).cloned())?;
    Stream { text: &text, offset: 0, splits_at_return }.to_value()
})];

pub(super) const METHODS: Table = &[
    ("getvalue", "self /", |c| Ok(Stream::from_value(c.arg(0))?.text.clone().into())),
    ("write", "self text /", |c| Ok((c.text(1)?.count() as i128).into())),
    ("read", "self /", |c| {
        let text = Stream::from_value(c.arg(0))?.get_unread_text();
        c.fuel.charge_bytes(text.len())?;
        Ok(text.into())
    }),
    ("readline", "self /", |c| Ok(read_line(c)?.into())),
    ("readlines", "self /", |c| Ok(Data::List(read_lines(c.arg(0), c.fuel)?).into())),
];

pub(super) const MUTATORS: Table = &[
    ("write", "self text /", |c| {
        let stream = Stream::from_value(c.arg(0))?;
        if stream.offset != stream.text.size() {
            return unsupported("writing to a `StringIO` before its end");
        }
        let text = stream.text.concat(c.text(1)?)?;
        Stream { text: &text, offset: text.size(), ..stream }.to_value()
    }),
    ("read", "self /", |c| advance(c, usize::MAX)),
    ("readlines", "self /", |c| advance(c, usize::MAX)),
    ("readline", "self /", |c| read_line(c).and_then(|line| advance(c, line.len()))),
    ("seek", "self position /", |c| {
        let stream = Stream::from_value(c.arg(0))?;
        if c.int(1)? != 0 {
            return unsupported("`seek()` to a position other than 0");
        }
        Stream { offset: 0, ..stream }.to_value()
    }),
    ("close", "self /", |_| Ok(Data::StringIo(Seq::default()).into())),
];

/// The unread lines of `stream`, each with its terminator.
pub(super) fn read_lines(stream: &Value, fuel: &mut Fuel) -> Result<Seq> {
    let stream = Stream::from_value(stream)?;
    let mut unread = stream.get_unread_text();
    Seq::try_new(std::iter::from_fn(|| {
        let line;
        (line, unread) = split_line(unread, stream.splits_at_return);
        (!line.is_empty()).then(|| fuel.charge_bytes(64 + line.len()).map(|()| line.into()))
    }))
}

fn read_line<'a>(call: &mut Call<'a>) -> Result<&'a str> {
    let stream = Stream::from_value(call.arg(0))?;
    let (line, _) = split_line(stream.get_unread_text(), stream.splits_at_return);
    call.fuel.charge_bytes(stream.text.take_join_cost() + line.len())?;
    Ok(line)
}

fn split_line(text: &str, splits_at_return: bool) -> (&str, &str) {
    let end = text.find(|c| c == '\n' || splits_at_return && c == '\r');
    let is_pair = |index: usize| text.get(index..index + 2) == Some("\r\n");
    text.split_at(end.map_or(text.len(), |index| index + 1 + usize::from(is_pair(index))))
}

fn advance(call: &Call<'_>, byte_count: usize) -> Result {
    let stream = Stream::from_value(call.arg(0))?;
    let offset = stream.offset.saturating_add(byte_count).min(stream.text.size());
    Stream { offset, ..stream }.to_value()
}

impl<'a> Stream<'a> {
    /// A closed stream has no fields.
    fn from_value(x: &'a Value) -> Result<Self> {
        let get_field = |index| if let Data::StringIo(fields) = &x.data { fields.get(index) } else { None };
        let (Some(text), Some(offset)) =
            (get_field(0).and_then(Value::as_text), get_field(1).and_then(Value::as_integer))
        else {
            return fail(ErrorClass::Value, "the `StringIO` is closed");
        };
        Ok(Self {
            text,
            offset: offset as usize,
            splits_at_return: get_field(2).is_some_and(Value::is_truthy),
        })
    }

    fn to_value(&self) -> Result {
        let fields = [self.text.clone().into(), (self.offset as i128).into(), self.splits_at_return.into()];
        Ok(Data::StringIo(Seq::new(fields)?).into())
    }

    fn get_unread_text(&self) -> &'a str {
        self.text.get(self.offset..).unwrap_or_default()
    }
}
