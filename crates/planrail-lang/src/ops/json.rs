//! The `json` module, and `ast.literal_eval`.

use super::Metered;
use super::call::{Call, Table};
use crate::value::{
    JsonStyle, JsonTarget, Result, fail, parse_literal_expression, parse_python_json, unsupported,
};
use crate::{Data, ErrorClass};

pub(super) const FUNCTIONS: Table = &[
    ("json.dumps", "obj * indent? separators? sort_keys? ensure_ascii? default?", dumps),
    ("json.loads", "s", |c| parse_argument(c, parse_python_json)),
    ("ast.literal_eval", "node_or_string", |c| match c.arg(0).as_text() {
        Some(_) => parse_argument(c, parse_literal_expression),
        None => fail(
            ErrorClass::Value,
            format!("`ast.literal_eval()` needs a string, not `{}`", c.arg(0).type_name()),
        ),
    }),
];

fn parse_argument(call: &mut Call<'_>, parse: fn(&str) -> Result) -> Result {
    let argument = call.arg(0);
    let text = match argument.as_bytes().map(str::from_utf8) {
        Some(Ok(text)) if !text.contains(['\0', '\u{feff}']) => text,
        Some(_) => return unsupported("JSON in an encoding other than UTF-8"),
        None => call.str(0)?,
    };
    call.fuel.charge_bytes(8 * text.len())?;
    // The text of a decoded result may be in the other syntax, be fenced or have prose beside it.
    let is_decoded = argument.count().is_some() && argument.text_content().is_none();
    parse(text).or_else(|error| if is_decoded { Ok(argument.data.clone().into()) } else { Err(error) })
}

fn dumps(call: &mut Call<'_>) -> Result {
    let indent = match call.get_non_none(1).map(|indent| (indent.as_str(), indent.as_integer())) {
        None => None,
        Some((Some(text), _)) => Some(text.to_owned()),
        Some((_, Some(width @ ..=1000))) => Some(" ".repeat(width.max(0) as usize)),
        Some(_) => return unsupported("this `indent=`"),
    };
    let separators = call
        .get_non_none(2)
        .map(|pair| super::collections::unpack(pair, 2, false, 0, call.fuel))
        .transpose()?;
    let (comma, colon) = match separators.as_ref().map(|pair| &pair.data) {
        Some(Data::Tuple(pair)) => match [0, 1].map(|index| pair.get(index)?.as_str()) {
            [Some(comma), Some(colon)] => (comma, colon),
            _ => return unsupported("a separator that is not a string"),
        },
        _ => (if indent.is_some() { "," } else { ", " }, ": "),
    };
    let style = JsonStyle {
        python: true,
        target: JsonTarget::Program,
        comma,
        colon,
        indent: indent.as_deref(),
        sort_keys: call.arg(3).is_truthy(),
        ascii: call.get(4).is_none_or(|ascii| ascii.is_truthy()),
        default_str: match call.arg(5).data {
            Data::None => false,
            Data::Type("str") => true,
            _ => return unsupported("a `default=` other than `str`"),
        },
    };
    let text = style.write(call.arg(0))?;
    call.fuel.charge_bytes(text.len())?;
    Ok(text.into())
}
