//! The `html` module.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::Metered;
use super::call::{Call, Table};
use super::format::Scanner;
use crate::Value;
use crate::value::{Result, TextBuffer};

/// The characters that references to the codes 0x80 to 0x9f represent.
const WINDOWS_1252: &str = "€\u{81}‚ƒ„…†‡ˆ‰Š‹Œ\u{8d}Ž\u{8f}\u{90}‘’“”•–—˜™š›œ\u{9d}žŸ";
/// The length of the longest entity name, with its semicolon.
const MAX_NAME_LENGTH: usize = 32;

/// Each entity's text by its name, which has no `&` and may have a `;`.
static ENTITIES: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
    entities::ENTITIES.iter().map(|it| (it.entity.trim_start_matches('&'), it.characters)).collect()
});

pub(super) const FUNCTIONS: Table = &[
    ("html.escape", "s quote?", |c| {
        c.fuel.charge_text(2 * c.text(0)?.size())?;
        let (escapes_quotes, mut output) = (c.get(1).is_none_or(Value::is_truthy), TextBuffer::new());
        for character in c.str(0)?.chars() {
            match character {
                '&' => output.push("&amp;")?,
                '<' => output.push("&lt;")?,
                '>' => output.push("&gt;")?,
                '"' if escapes_quotes => output.push("&quot;")?,
                '\'' if escapes_quotes => output.push("&#x27;")?,
                _ => output.push_char(character)?,
            }
        }
        Ok(output.text.into())
    }),
    ("html.unescape", "s", unescape),
];

fn unescape(call: &mut Call<'_>) -> Result {
    let (mut text, mut output) = (Scanner(call.str(0)?), TextBuffer::new());
    loop {
        output.push(text.take_while(|c| c != '&'))?;
        if text.next().is_none() {
            return Ok(output.text.into());
        }
        call.fuel.charge_items(4)?;
        let mut number = Scanner(text.0);
        let radix =
            if number.eat("#x") || number.eat("#X") { Some(16) } else { number.eat("#").then_some(10) };
        let digits = number.take_while(|c| radix.is_some_and(|radix| c.is_digit(radix)));
        if let Some(radix) = radix.filter(|_| !digits.is_empty()) {
            number.eat(";");
            text = number;
            decode_code_point(u32::from_str_radix(digits, radix).unwrap_or(u32::MAX))
                .map_or(Ok(()), |c| output.push_char(c))?;
            continue;
        }
        let max_length =
            text.0.bytes().take(MAX_NAME_LENGTH).take_while(u8::is_ascii_alphanumeric).count() + 1;
        let longest_name =
            (2..=max_length).rev().find_map(|length| ENTITIES.get_key_value(text.0.get(..length)?));
        let (name, replacement) = longest_name.unwrap_or((&"", &"&"));
        text.eat(name);
        output.push(replacement)?;
    }
}

/// Returns `None` for the control characters and noncharacters that Python removes.
fn decode_code_point(code: u32) -> Option<char> {
    match code {
        0x80..0xa0 => WINDOWS_1252.chars().nth(code as usize - 0x80),
        1..=8 | 0xb | 0xe..=0x1f | 0x7f | 0xfdd0..=0xfdef => None,
        ..=0x10ffff if code & 0xfffe == 0xfffe => None,
        _ => Some(char::from_u32(code).filter(|c| *c != '\0').unwrap_or(char::REPLACEMENT_CHARACTER)),
    }
}
