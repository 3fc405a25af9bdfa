//! An inverted index that finds the first text containing a URL, without scanning every text.

use std::collections::BTreeMap;
use std::ops::Bound;

/// A text's index, and a byte offset in that text.
type Position = (usize, usize);

#[derive(Default)]
pub struct TextIndex {
    texts: Vec<Box<str>>,
    /// Where each token occurs, in ascending order.
    postings: BTreeMap<Box<str>, Vec<Position>>,
}

impl TextIndex {
    /// The index that the next stored text will get.
    pub fn text_count(&self) -> usize {
        self.texts.len()
    }

    /// Stores the text, unless it cannot contain a URL.
    pub fn insert(&mut self, text: &str) {
        if !may_contain_url(text) {
            return;
        }
        let mut word_offset = 0;
        for word in text.split_inclusive(char::is_whitespace) {
            for (offset, token) in may_contain_url(word).then(|| split_tokens(word)).into_iter().flatten() {
                let position = (self.texts.len(), word_offset + offset);
                match self.postings.get_mut(token) {
                    Some(positions) => positions.push(position),
                    None => drop(self.postings.insert(token.into(), vec![position])),
                }
            }
            word_offset += word.len();
        }
        self.texts.push(text.into());
    }

    /// The index of the first text that contains `url`. Only the occurrences of its rarest token are compared.
    pub fn find_first(&self, url: &str) -> Option<usize> {
        let mut tokens: Vec<_> = split_tokens(url.split(char::is_whitespace).next()?).collect();
        // A URL that was truncated ends in a prefix of an indexed token.
        let last_token = tokens.pop_if(|(offset, token)| *offset + token.len() == url.len());
        let get_positions = |token: &str| self.postings.get(token).map_or(&[][..], Vec::as_slice);
        let rarest = tokens.into_iter().map(|(offset, token)| (offset, get_positions(token)));
        let rarest = rarest.min_by_key(|(_, positions)| positions.len());
        let find_among = |token_offset: usize, positions: &[Position]| {
            let is_match = |&&(index, offset): &&Position| {
                let suffix = || self.texts.get(index)?.get(offset.checked_sub(token_offset)?..);
                suffix().is_some_and(|suffix| suffix.starts_with(url))
            };
            positions.iter().find(is_match).map(|(index, _)| *index)
        };
        if let Some((offset, prefix)) = last_token {
            let completions = self.postings.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
            let completions = completions.take_while(|(token, _)| token.starts_with(prefix));
            let max_count = rarest.map_or(usize::MAX, |(_, positions)| positions.len());
            let remaining =
                completions.clone().try_fold(max_count, |count, (_, it)| count.checked_sub(it.len()));
            if remaining.is_some() {
                return completions.filter_map(|(_, positions)| find_among(offset, positions)).min();
            }
        }
        rarest.and_then(|(offset, positions)| find_among(offset, positions))
    }
}

pub fn may_contain_url(text: &str) -> bool {
    text.contains(['.', '/', '\\', '。'])
}

/// Each run of ASCII letters and digits, and each other letter alone, with its byte offset.
fn split_tokens(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut characters = text.char_indices().peekable();
    std::iter::from_fn(move || {
        let (start, first) = characters.find(|(_, c)| c.is_alphanumeric())?;
        let mut end = start + first.len_utf8();
        while first.is_ascii() && characters.next_if(|(_, c)| c.is_ascii_alphanumeric()).is_some() {
            end += 1;
        }
        Some((start, text.get(start..end)?))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn find_first_matches_linear_scan() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut generate_url = || {
            let mut choose = |choices: &[&'static str]| choices.get(random.usize(..choices.len())).copied();
            let host = choose(&["https://a.io/", "https://b.io/", "https://пример.рф/"]);
            let path = [(); 3].map(|()| choose(&["1", "12", "/", "?q=", "x", "é", ""]));
            host.into_iter().chain(path.into_iter().flatten()).collect::<String>()
        };
        let texts: Vec<_> =
            (0..100).map(|_| format!("见{} or ({})", generate_url(), generate_url())).collect();
        let mut index = TextIndex::default();
        texts.iter().for_each(|text| index.insert(text));
        for url in std::iter::repeat_with(generate_url).take(2000) {
            assert_eq!(index.find_first(&url), texts.iter().position(|text| text.contains(&url)), "{url}");
        }
    }
}
