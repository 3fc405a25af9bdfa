//! Finds a literal in prose: in the goal, or in the text of a plan's strings.

use std::ops::Range;

use crate::syntax::is_word_char;
use crate::{Data, Value};

const NUMBERS: [&str; 12] =
    ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"];

/// Where `text` has the value as a whole word or number, in any case and with any grouping of digits.
pub fn find_mentions(value: &Value, text: &str) -> Vec<Range<usize>> {
    let number = match &value.data {
        Data::Str(word) if word.contains(char::is_alphanumeric) => return find_word(word, text),
        Data::Int(number) => *number as f64,
        Data::Float(number) => *number,
        _ => return Vec::new(),
    };
    let literal_text = (1..).zip(NUMBERS).find(|(count, _)| f64::from(*count) == number);
    let mut found = literal_text.map(|(_, word)| find_word(word, text)).unwrap_or_default();
    let mut start = 0;
    // Dates, times and codes stay whole, so that no part of one passes for a number.
    for piece in text.split_inclusive(|c| !is_word_char(c) && !".,:/-".contains(c)) {
        let token = piece.trim_end_matches(|c| !is_word_char(c));
        let token =
            token.split_once('-').filter(|it| it.1.chars().all(char::is_alphabetic)).map_or(token, |it| it.0);
        if token.starts_with(|c: char| c.is_ascii_digit()) && token.replace(',', "").parse() == Ok(number) {
            found.push(start..start + token.len());
        }
        start += piece.len();
    }
    found
}

/// The word that follows a mention, in lower case: what a number counts.
pub fn find_unit(text: &str, mention: &Range<usize>) -> Option<String> {
    let rest = text.get(mention.end..)?.strip_prefix([' ', '-'])?;
    rest.split(|c: char| !c.is_alphabetic()).next().filter(|word| word.len() > 3).map(str::to_lowercase)
}

fn find_word(word: &str, text: &str) -> Vec<Range<usize>> {
    let (word, text) = (word.to_ascii_lowercase(), text.to_ascii_lowercase());
    let is_whole = |found: &Range<usize>| {
        !text.get(..found.start).is_some_and(|before| before.ends_with(is_word_char))
            && !text.get(found.end..).is_some_and(|after| after.starts_with(is_word_char))
    };
    text.match_indices(&word).map(|(index, _)| index..index + word.len()).filter(is_whole).collect()
}
