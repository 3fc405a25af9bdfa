//! `bytes`, text encodings, and the `base64` and `hashlib` modules.

use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::{Engine, alphabet};
use sha2::Digest;

use super::call::{Call, Table};
use super::{Metered, Method};
use crate::value::{Result, Subtype, fail, unsupported};
use crate::{Data, ErrorClass, Value};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub(super) const FUNCTIONS: Table = &[
    ("bytes", "source? encoding? errors?", |c| {
        match c.get(0).map(|source| (source.as_text(), &source.data)) {
            None => Ok(Vec::new().into()),
            Some((Some(_), _)) if c.get(1).is_some() => encode_text(c),
            Some((Some(_), _)) => fail(ErrorClass::Type, "`bytes()` of a string needs an `encoding`"),
            Some((_, Data::Bytes(_))) if c.get(1).is_none() => Ok(c.arg(0).to_copy()),
            Some(_) => unsupported("`bytes()` of anything but a string"),
        }
    }),
    ("base64.b64encode", "s", |c| encode_base64(c, false)),
    ("base64.urlsafe_b64encode", "s", |c| encode_base64(c, true)),
    ("base64.b64decode", "s", |c| decode_base64(c, false)),
    ("base64.urlsafe_b64decode", "s", |c| decode_base64(c, true)),
    ("hashlib.md5", "string /", compute_hash::<md5::Md5>),
    ("hashlib.sha1", "string /", compute_hash::<sha1::Sha1>),
    ("hashlib.sha256", "string /", compute_hash::<sha2::Sha256>),
];

pub(super) const STR: Table = &[("encode", "self / encoding? errors?", encode_text)];

pub(super) const METHODS: Table = &[
    ("decode", "self / encoding? errors?", decode_text),
    ("hex", "self /", |c| format_hex(c, get_bytes(c, 0)?)),
    ("strip", "self chars? /", call_as_text),
    ("lstrip", "self chars? /", call_as_text),
    ("rstrip", "self chars? /", call_as_text),
    ("startswith", "self prefix /", call_as_text),
    ("endswith", "self suffix /", call_as_text),
    ("replace", "self old new /", call_as_text),
];

pub(super) const HASH: Table = &[
    ("digest", "self /", |c| Ok(c.arg(0).get_child(0).unwrap_or_default())),
    ("hexdigest", "self /", |c| {
        format_hex(c, c.arg(0).get_child(0).unwrap_or_default().as_bytes().unwrap_or_default())
    }),
];

#[derive(Clone, Copy, PartialEq)]
enum Encoding {
    Utf8,
    /// UTF-8 with a byte order mark.
    Utf8Signature,
    /// One byte for each character, up to this code point.
    SingleByte(u8),
}

/// Takes the bytes, `encoding` and `errors`.
pub(super) fn decode_text(call: &mut Call<'_>) -> Result {
    let (bytes, encoding, replacement) =
        (get_bytes(call, 0)?, get_encoding(call)?, get_replacement(call, "\u{fffd}")?);
    call.fuel.charge_bytes(2 * bytes.len())?;
    let mut text = String::with_capacity(bytes.len());
    let replace = |text: &mut String| match replacement {
        Some(replacement) => {
            text.push_str(replacement);
            Ok(())
        }
        None => fail(ErrorClass::Unicode, "the bytes are not valid in this `encoding`"),
    };
    if let Encoding::SingleByte(max_code) = encoding {
        for byte in bytes {
            if *byte <= max_code { text.push((*byte).into()) } else { replace(&mut text)? }
        }
        return Ok(text.into());
    }
    let unsigned = bytes.strip_prefix("\u{feff}".as_bytes()).filter(|_| encoding == Encoding::Utf8Signature);
    for chunk in unsigned.unwrap_or(bytes).utf8_chunks() {
        text.push_str(chunk.valid());
        if !chunk.invalid().is_empty() {
            replace(&mut text)?;
        }
    }
    Ok(text.into())
}

fn encode_text(call: &mut Call<'_>) -> Result {
    let (text, encoding, replacement) = (call.str(0)?, get_encoding(call)?, get_replacement(call, "?")?);
    let max_code = match encoding {
        Encoding::Utf8 => return Ok(text.as_bytes().to_vec().into()),
        Encoding::Utf8Signature => return Ok(["\u{feff}", text].concat().into_bytes().into()),
        Encoding::SingleByte(max_code) => max_code,
    };
    let mut bytes = Vec::with_capacity(text.len());
    for c in text.chars() {
        match (u8::try_from(c).ok().filter(|code| *code <= max_code), replacement) {
            (Some(code), _) => bytes.push(code),
            (None, Some(replacement)) => bytes.extend(replacement.bytes()),
            (None, None) => {
                return fail(ErrorClass::Unicode, "the text has a character that this `encoding` lacks");
            }
        }
    }
    Ok(bytes.into())
}

fn get_encoding(call: &Call<'_>) -> Result<Encoding> {
    let name = call.get(1).map_or(Ok("utf-8"), |_| call.str(1))?;
    match name.to_ascii_lowercase().replace('_', "-").as_str() {
        "utf-8" | "utf8" => Ok(Encoding::Utf8),
        "utf-8-sig" => Ok(Encoding::Utf8Signature),
        "ascii" | "us-ascii" => Ok(Encoding::SingleByte(0x7f)),
        "latin-1" | "latin1" | "iso-8859-1" => Ok(Encoding::SingleByte(0xff)),
        _ => unsupported("an `encoding` other than UTF-8, ASCII or Latin-1"),
    }
}

/// The text that replaces an invalid unit, or `None` if one is an error.
fn get_replacement(call: &Call<'_>, marker: &'static str) -> Result<Option<&'static str>> {
    match call.get(2).map_or(Ok("strict"), |_| call.str(2))? {
        "strict" => Ok(None),
        "ignore" => Ok(Some("")),
        "replace" => Ok(Some(marker)),
        _ => unsupported("an `errors=` other than \"strict\", \"ignore\" or \"replace\""),
    }
}

fn get_bytes<'a>(call: &Call<'a>, index: usize) -> Result<&'a [u8]> {
    call.arg(index).as_bytes().map_or_else(|| call.fail_type("bytes", call.arg(index)), Ok)
}

fn format_hex(call: &mut Call<'_>, bytes: &[u8]) -> Result {
    call.fuel.charge_text(2 * bytes.len())?;
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    Ok(digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect::<String>().into())
}

/// Calls the `str` method of the same name on the Latin-1 decoding of each argument.
fn call_as_text(call: &mut Call<'_>) -> Result {
    let decode = |bytes: &[u8]| Value::from(bytes.iter().copied().map(char::from).collect::<String>());
    let mut args = Vec::new();
    for index in (0..3).filter(|index| call.get_non_none(*index).is_some()) {
        match call.arg(index).data {
            Data::Tuple(_) => return unsupported(&format!("`{}()` of bytes with a tuple", call.name)),
            _ => args.push(decode(get_bytes(call, index)?)),
        }
    }
    // Only ASCII whitespace is stripped from bytes.
    if call.name.ends_with("strip") && args.len() == 1 {
        args.push(" \t\n\r\x0b\x0c".into());
    }
    call.fuel.charge_bytes(4 * call.arg(0).weight())?;
    let (Some(method), Some(receiver)) = (Method::from_name(call.name), args.first()) else {
        return Ok(Value::NONE);
    };
    let result = method.call(receiver, &args, &[], call.fuel)?;
    Ok(result
        .as_str()
        .map_or(result.clone(), |text| text.chars().map(|c| c as u8).collect::<Vec<_>>().into()))
}

fn encode_base64(call: &mut Call<'_>, is_url_safe: bool) -> Result {
    let bytes = get_bytes(call, 0)?;
    call.fuel.charge_text(bytes.len().div_ceil(3) * 4)?;
    let engine = if is_url_safe { base64::engine::general_purpose::URL_SAFE } else { BASE64 };
    Ok(engine.encode(bytes).into_bytes().into())
}

/// Like CPython, this skips characters outside the alphabet, and stops at the first complete padding.
fn decode_base64(call: &mut Call<'_>, is_url_safe: bool) -> Result {
    let input = match call.arg(0).as_text() {
        Some(text) if text.is_ascii() => text.as_bytes(),
        Some(_) => return fail(ErrorClass::Value, "Base64 text must be ASCII"),
        None => get_bytes(call, 0)?,
    };
    call.fuel.charge_bytes(2 * input.len())?;
    let (mut symbols, mut padding_count) = (Vec::with_capacity(input.len()), 0);
    let is_padded =
        |symbols: &[u8], padding_count| symbols.len() % 4 >= 2 && symbols.len() % 4 + padding_count >= 4;
    for byte in input {
        let symbol = match byte {
            b'-' if is_url_safe => b'+',
            b'_' if is_url_safe => b'/',
            _ => *byte,
        };
        if symbol.is_ascii_alphanumeric() || matches!(symbol, b'+' | b'/') {
            symbols.push(symbol);
            padding_count = 0;
        } else if symbol == b'=' {
            padding_count += 1;
            if is_padded(&symbols, padding_count) {
                break;
            }
        }
    }
    match BASE64.decode(&symbols) {
        Ok(bytes) if symbols.len() % 4 == 0 || is_padded(&symbols, padding_count) => Ok(bytes.into()),
        _ => fail(ErrorClass::Base64, "the Base64 text has incorrect padding"),
    }
}

fn compute_hash<Algorithm: Digest>(call: &mut Call<'_>) -> Result {
    let bytes = get_bytes(call, 0)?;
    call.fuel.charge_bytes(256 + 2 * bytes.len())?;
    Ok(Value::try_tuple([Algorithm::digest(bytes).to_vec().into()])?.with_subtype(Subtype::Hash))
}
