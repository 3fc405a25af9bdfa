//! Finds and replaces a value inside base64 text, at any byte offset.
//!
//! The text is read as one sequence of base64 digits, so line breaks, escapes and the URL-safe alphabet hide nothing.
//! A replacement changes only the value's digits: the text still decodes, to the same data with the replacement.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};

const ALPHABET: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

/// The base64 digits of `text`, in the standard alphabet.
pub fn extract_digits(text: &str) -> String {
    iter_digits(text).map(|(digit, _)| digit).collect()
}

/// Whether the result of [`extract_digits`] encodes `value`.
pub fn contains_value(digits: &str, value: &str) -> bool {
    value.len() < digits.len() && (0..3).any(|offset| digits.contains(&encode_whole_digits(value, offset)))
}

/// Replaces each encoded `value` in `text` with the encoded `replacement`.
pub fn replace_value(text: &str, value: &str, replacement: &str) -> String {
    // Equal lengths modulo 3 keep the following bytes aligned.
    let padding = " ".repeat((value.len() + 2 * replacement.len()) % 3);
    let replacement = format!("{replacement}{padding}");
    (0..3).fold(text.to_owned(), |text, offset| replace_at_offset(&text, value, &replacement, offset))
}

fn replace_at_offset(text: &str, value: &str, replacement: &str, offset: usize) -> String {
    let (old_digits, new_digits) = (encode_digits(value, offset), encode_digits(replacement, offset));
    let (digits, pattern) = (extract_digits(text), encode_whole_digits(value, offset));
    let mut source = iter_digits(text).enumerate();
    let (mut output, mut copied_length) = (String::new(), 0);
    for (index, _) in digits.match_indices(&pattern) {
        let start = index.saturating_sub(usize::from(offset > 0));
        let matched = source.by_ref().skip_while(|(index, _)| *index < start).take(old_digits.len());
        let matched: Vec<_> = matched.map(|(_, digit)| digit).collect();
        let (Some((first, _)), Some((last, _))) = (matched.first(), matched.last()) else { break };
        // The first and the last digit also contain bits of the adjacent bytes, which must be kept.
        let mut merged: Vec<char> = new_digits.chars().collect();
        merged
            .first_mut()
            .into_iter()
            .for_each(|new| *new = replace_bits(*first, old_digits.chars().next(), *new));
        merged
            .last_mut()
            .into_iter()
            .for_each(|new| *new = replace_bits(*last, old_digits.chars().last(), *new));
        let mut merged = merged.into_iter();
        for (_, range) in matched {
            output += text.get(copied_length..range.start).unwrap_or_default();
            output.extend(merged.next());
            copied_length = range.end;
        }
        output.extend(merged);
    }
    output + text.get(copied_length..).unwrap_or_default()
}

/// Replaces the bits of `old` in `digit` with those of `new`.
fn replace_bits(digit: char, old: Option<char>, new: char) -> char {
    let bits = [digit, new].into_iter().chain(old).filter_map(|digit| ALPHABET.find(digit));
    ALPHABET.chars().nth(bits.fold(0, |result, bits| result ^ bits)).unwrap_or(new)
}

/// The digits that contain a bit of `value`, if it starts `offset` bytes into a group. All other bits are zero.
fn encode_digits(value: &str, offset: usize) -> String {
    BASE64_STANDARD_NO_PAD.encode("\0".repeat(offset) + value).split_off(offset)
}

/// As [`encode_digits`], without the digits that also depend on the adjacent bytes.
fn encode_whole_digits(value: &str, offset: usize) -> String {
    let mut digits = encode_digits(value, offset);
    digits.truncate((offset + value.len()) * 8 / 6 - offset);
    digits.split_off(usize::from(offset > 0))
}

/// Yields each digit with its byte range in `text`.
fn iter_digits(text: &str) -> impl Iterator<Item = (char, Range<usize>)> {
    let mut end = 0;
    std::iter::from_fn(move || {
        loop {
            let (digit, length) = match text.as_bytes().get(end..)? {
                [] => return None,
                [byte, ..] if byte.is_ascii_alphanumeric() => (Some(char::from(*byte)), 1),
                [b'+' | b'-', ..] => (Some('+'), 1),
                [b'/' | b'_', ..] => (Some('/'), 1),
                [b'%', b'2', b'B' | b'b', ..] => (Some('+'), 3),
                [b'%', b'2', b'F' | b'f', ..] => (Some('/'), 3),
                [b'\\', b'u', b'0', b'0', b'2', b'B' | b'b', ..] => (Some('+'), 6),
                [b'\\', b'n' | b'r', ..] => (None, 2),
                _ => (None, 1),
            };
            end += length;
            if let Some(digit) = digit {
                return Some((digit, end - length..end));
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};

    use super::*;

    #[test]
    fn replaced_text_decodes_to_the_data_with_the_replacement() {
        for value in ["s3cr?t", "s3cr?t>", "s3cr?t>~", "a-value-that-is-longer-than-its-replacement"] {
            for (prefix, suffix) in [("", ""), ("é", "é"), ("=", "\n"), ("key", "ÿÿ"), ("keys", "")] {
                let data = format!("{prefix}{value}{suffix}, {value}");
                let standard = BASE64_STANDARD.encode(&data);
                let lines: Vec<_> = standard.as_bytes().chunks(7).map(String::from_utf8_lossy).collect();
                for text in
                    [lines.join("\r\n"), lines.join(r"\\n"), BASE64_URL_SAFE.encode(&data), standard.clone()]
                {
                    assert!(contains_value(&extract_digits(&text), value), "{text}");
                    let digits = extract_digits(&replace_value(&text, value, "<replacement>"));
                    let decoded = String::from_utf8(BASE64_STANDARD_NO_PAD.decode(digits).unwrap()).unwrap();
                    let expected = format!("{prefix}<replacement>{suffix},<replacement>");
                    assert_eq!(decoded.replace(' ', ""), expected);
                }
            }
        }
    }
}
