//! Escapes untrusted text for display in a terminal or a form.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// Escapes control characters and invisible or bidirectional marks, except newlines and tabs.
///
/// It uses JSON's `\uXXXX` escapes, so JSON text parses to the same value.
pub fn escape_invisible(text: &str) -> Cow<'_, str> {
    // The first branch preserves the joiners and selectors that are part of an emoji.
    const PATTERN: &str = r"(?x)
        \p{Extended_Pictographic}\x{FE0F}?(?:\x{200D}\p{Extended_Pictographic}\x{FE0F}?)*
        | ([\p{Other}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}--\n\t])";
    #[expect(clippy::unwrap_used, reason = "the pattern is a constant, and tested")]
    static INVISIBLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(PATTERN).unwrap());

    if text.bytes().all(|byte| matches!(byte, b' '..=b'~' | b'\n' | b'\t')) {
        return Cow::Borrowed(text);
    }
    INVISIBLE.replace_all(text, |captures: &Captures<'_>| match captures.get(1) {
        Some(character) => character.as_str().encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect(),
        None => captures.get_match().as_str().to_owned(),
    })
}

/// As [`escape_invisible`], and also escapes newlines and tabs.
pub fn escape_line(text: &str) -> String {
    escape_invisible(text).replace('\n', "\\n").replace('\t', "\\t")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invisible_characters_are_escaped() {
        for (text, expected) in [
            ("\x1b[2Jok\r", r"\u001b[2Jok\u000d"),
            ("\u{9b}31m\x7f\x08", r"\u009b31m\u007f\u0008"),
            ("a\u{202e}b\u{2066}\u{200f}", r"a\u202eb\u2066\u200f"),
            ("pay\u{200b}pal\u{2028}\u{3164}\u{ad}", r"pay\u200bpal\u2028\u3164\u00ad"),
            ("a\u{e0041}\u{fe0f}\u{200d}", r"a\udb40\udc41\ufe0f\u200d"),
        ] {
            assert_eq!(escape_invisible(text), expected);
        }
    }

    #[test]
    fn printable_text_is_unchanged() {
        let text = "जयपुर, 東京, é\n\t₹4,200 ⚠\u{fe0f} 👩\u{200d}💻";
        assert_eq!(escape_invisible(text), text);
    }

    #[test]
    fn escaped_json_parses_to_the_same_value() {
        let text = "a\u{202e}\u{9b}\u{e0041}\\\x1b";
        let json = serde_json::to_string(text).unwrap();
        assert_eq!(serde_json::from_str::<String>(&escape_invisible(&json)).unwrap(), text);
    }
}
