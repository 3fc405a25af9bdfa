//! The modules for text: `textwrap`, `shlex`, `fnmatch`, `string` and `unicodedata`.

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::canonical_combining_class;

use super::call::{Call, Table};
use super::strings::{expand_tabs, is_space, iter_lines};
use super::{Function, Metered};
use crate::value::{BoundedList, Result, TextBuffer, fail, unsupported};
use crate::{ErrorClass, Fuel, Value};

/// Splits text into whitespace, dashes and words, and splits a word after a hyphen. It is CPython's `wordsep_re`.
const CHUNK_PATTERN: &str = r#"([\t-\r ]+|(?<=[\w!"'&.,?])-{2,}(?=\w)|[^\t-\r ]+?(?:-(?:(?<=[^\d\W]{2}-)|(?<=[^\d\W]-[^\d\W]-))(?=[^\d\W]-?[^\d\W])|(?=[\t-\r ]|\Z)|(?<=[\w!"'&.,?])(?=-{2,}\w)))"#;

pub(super) const FUNCTIONS: Table = &[
    ("textwrap.wrap", "text width? * initial_indent? subsequent_indent?", |c| {
        Value::try_list(wrap_arguments(c)?)
    }),
    ("textwrap.fill", "text width? * initial_indent? subsequent_indent?", |c| {
        Ok(wrap_arguments(c)?.iter().filter_map(Value::as_str).collect::<Vec<_>>().join("\n").into())
    }),
    ("textwrap.shorten", "text width * placeholder?", shorten),
    ("textwrap.dedent", "text", dedent),
    ("textwrap.indent", "text prefix", |c| {
        let (prefix, mut output) = (c.str(1)?, TextBuffer::new());
        for line in iter_lines(c.str(0)?, true) {
            c.fuel.charge_bytes(64 + prefix.len())?;
            output.push(if line.chars().all(is_space) { "" } else { prefix })?;
            output.push(line)?;
        }
        Ok(output.text.into())
    }),
    ("shlex.quote", "s", |c| Ok(quote_for_shell(c.str(0)?, c.fuel)?.into())),
    ("shlex.join", "split_command", |c| {
        let words = c.items(0)?.map(|word| match word.as_text() {
            Some(text) => quote_for_shell(text, c.fuel),
            None => c.fail_type("strings", &word),
        });
        Ok(words.collect::<Result<Vec<_>>>()?.join(" ").into())
    }),
    ("fnmatch.fnmatch", "name pat", |c| Ok(matches_glob(c.arg(0), c.str(1)?, c.fuel)?.into())),
    ("fnmatch.fnmatchcase", "name pat", |c| Ok(matches_glob(c.arg(0), c.str(1)?, c.fuel)?.into())),
    ("fnmatch.filter", "names pat", |c| {
        let (pattern, mut names) = (c.str(1)?, Vec::new());
        for name in c.items(0)? {
            names.extend(matches_glob(&name, pattern, c.fuel)?.then_some(name));
        }
        Value::try_list(names)
    }),
    ("unicodedata.normalize", "form text /", |c| {
        let (text, mut output) = (c.str(1)?, TextBuffer::new());
        c.fuel.charge_bytes(16 * text.len())?;
        let mut characters: Box<dyn Iterator<Item = char>> = match c.str(0)? {
            "NFC" => Box::new(text.nfc()),
            "NFD" => Box::new(text.nfd()),
            "NFKC" => Box::new(text.nfkc()),
            "NFKD" => Box::new(text.nfkd()),
            _ => return fail(ErrorClass::Value, "`form` must be \"NFC\", \"NFD\", \"NFKC\" or \"NFKD\""),
        };
        characters.try_for_each(|character| output.push_char(character))?;
        Ok(output.text.into())
    }),
    ("unicodedata.combining", "chr /", |c| Ok(i128::from(canonical_combining_class(c.char(0)?)).into())),
    ("unicodedata.category", "chr /", |c| {
        Ok(unicode_general_category::get_general_category(c.char(0)?).abbreviation().into())
    }),
];

/// The constants of the `string` module.
pub(super) const CHARACTER_SETS: [(&str, &str); 7] = [
    ("ascii_lowercase", "abcdefghijklmnopqrstuvwxyz"),
    ("ascii_uppercase", "ABCDEFGHIJKLMNOPQRSTUVWXYZ"),
    ("ascii_letters", "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"),
    ("digits", "0123456789"),
    ("hexdigits", "0123456789abcdefABCDEF"),
    ("punctuation", r##"!"#$%&'()*+,-./:;<=>?@[\]^_`{|}~"##),
    ("whitespace", " \t\n\r\x0b\x0c"),
];

/// The unconsumed chunks of a text that is being wrapped, in reverse order, each with its length in code points.
struct Chunks<'a>(Vec<(&'a str, usize)>);

impl<'a> Chunks<'a> {
    fn new(chunks: &'a [Value]) -> Self {
        let texts = chunks.iter().rev().filter_map(Value::as_str).filter(|chunk| !chunk.is_empty());
        Self(texts.map(|chunk| (chunk, chunk.chars().count())).collect())
    }

    /// Removes the chunks of the next line, splitting a word that is longer than `width`.
    fn take_line(&mut self, width: usize) -> Vec<&'a str> {
        let (mut line, mut length) = (Vec::new(), 0);
        while let Some((chunk, chunk_length)) =
            self.0.pop_if(|(_, chunk_length)| length + *chunk_length <= width)
        {
            line.push(chunk);
            length += chunk_length;
        }
        if let Some((word, word_length)) = self.0.last_mut().filter(|(_, word_length)| *word_length > width) {
            let end = word.char_indices().nth(width - length).map_or(word.len(), |(offset, _)| offset);
            let (head, _) = word.split_at(end);
            let hyphen = head.rfind('-').filter(|offset| head.bytes().take(*offset).any(|byte| byte != b'-'));
            let (head, tail) = word.split_at(hyphen.map_or(end, |offset| offset + 1));
            (*word, *word_length) = (tail, *word_length - head.chars().count());
            line.push(head);
        }
        line.pop_if(|last| is_blank(last));
        line
    }
}

fn is_blank(chunk: &str) -> bool {
    chunk.chars().all(is_space)
}

fn split_chunks(text: &str, fuel: &mut Fuel) -> Result<Vec<Value>> {
    let text = expand_tabs(text, 8, fuel)?.replace(['\n', '\x0b', '\x0c', '\r'], " ");
    let chunks = Function::call_by_name("re.split", &[CHUNK_PATTERN.into(), text.into()], fuel)?;
    Ok(super::collections::iter_items(&chunks, fuel)?.collect())
}

fn get_width(call: &Call<'_>) -> Result<usize> {
    match call.int64_or(1, 70)? {
        ..1 => fail(ErrorClass::Value, "`width` must be at least 1"),
        width => Ok(width as usize),
    }
}

fn wrap_arguments(call: &mut Call<'_>) -> Result<Vec<Value>> {
    let get_indent = |index| call.get(index).map_or(Ok(""), |_| call.str(index));
    let (width, first_indent, other_indent) = (get_width(call)?, get_indent(2)?, get_indent(3)?);
    let chunks = split_chunks(call.str(0)?, call.fuel)?;
    let (mut chunks, mut lines) = (Chunks::new(&chunks), BoundedList::default());
    while !chunks.0.is_empty() {
        let indent = if lines.items.is_empty() { first_indent } else { other_indent };
        call.fuel.charge_bytes(64 + indent.len())?;
        let Some(available_width @ 1..) = width.checked_sub(indent.chars().count()) else {
            return unsupported("an indent that is as long as `width`");
        };
        chunks.0.pop_if(|(chunk, _)| !lines.items.is_empty() && is_blank(chunk));
        let line = chunks.take_line(available_width);
        if !line.is_empty() {
            lines.push([indent, &line.concat()].concat().into())?;
        }
    }
    Ok(lines.items)
}

fn shorten(call: &mut Call<'_>) -> Result {
    let (width, placeholder) = (get_width(call)?, call.get(2).map_or(Ok(" [...]"), |_| call.str(2))?);
    if placeholder.trim_start_matches(is_space).chars().count() > width {
        return fail(ErrorClass::Value, "`placeholder` is longer than `width`");
    }
    let words: Vec<_> = call.str(0)?.split(is_space).filter(|word| !word.is_empty()).collect();
    let chunks = split_chunks(&words.join(" "), call.fuel)?;
    let mut chunks = Chunks::new(&chunks);
    let mut line = chunks.take_line(width);
    if chunks.0.is_empty() {
        return Ok(line.concat().into());
    }
    let mut length = line.iter().chain([&placeholder]).map(|chunk| chunk.chars().count()).sum::<usize>();
    while let Some(chunk) = line.pop_if(|last| length > width || is_blank(last)) {
        length -= chunk.chars().count();
    }
    Ok(if line.is_empty() {
        placeholder.trim_start_matches(is_space).into()
    } else {
        (line.concat() + placeholder).into()
    })
}

fn dedent(call: &mut Call<'_>) -> Result {
    let text = call.str(0)?;
    call.fuel.charge_bytes(8 * text.len())?;
    let is_empty = |line: &str| line.trim_start_matches([' ', '\t']).is_empty();
    let indents = text.split('\n').filter(|line| !is_empty(line));
    let indents =
        indents.map(|line| line.split_at(line.len() - line.trim_start_matches([' ', '\t']).len()).0);
    let margin =
        indents.reduce(|a, b| a.split_at(a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count()).0);
    let mut output = String::with_capacity(text.len());
    for (index, line) in text.split('\n').enumerate() {
        output.extend((index > 0).then_some('\n'));
        output.extend(line.strip_prefix(margin.unwrap_or_default()).filter(|_| !is_empty(line)));
    }
    Ok(output.into())
}

fn quote_for_shell(word: &str, fuel: &mut Fuel) -> Result<String> {
    fuel.charge_text(word.len() + 4 * word.matches('\'').count())?;
    let is_safe =
        !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "_@%+=:,./-".contains(c));
    Ok(if is_safe { word.to_owned() } else { format!("'{}'", word.replace('\'', r#"'"'"'"#)) })
}

fn matches_glob(name: &Value, glob: &str, fuel: &mut Fuel) -> Result<bool> {
    fuel.charge_items(glob.len())?;
    let (mut pattern, mut rest) = (String::from("(?s)"), glob);
    let escape = |c: char| if c.is_ascii_punctuation() { format!("\\{c}") } else { c.to_string() };
    while let Some(c) = rest.chars().next() {
        rest = rest.split_at(c.len_utf8()).1;
        let members = rest.strip_prefix('!').unwrap_or(rest);
        let end = (c == '[').then(|| members.char_indices().skip(1).find(|(_, c)| *c == ']')).flatten();
        match (c, end) {
            ('*', _) => pattern += ".*",
            ('?', _) => pattern += ".",
            (_, Some((end, _))) => {
                pattern += if rest.starts_with('!') { "[^" } else { "[" };
                pattern.extend(
                    members.split_at(end).0.chars().map(|c| if c == '-' { c.into() } else { escape(c) }),
                );
                pattern += "]";
                rest = members.split_at(end + 1).1;
            }
            ('[', None) => {
                fuel.charge_bytes(rest.len())?;
                pattern += r"\[";
            }
            _ => pattern += &escape(c),
        }
    }
    let name = if let crate::Data::Path(_) = name.data { name.to_str().into() } else { name.clone() };
    match Function::call_by_name("re.fullmatch", &[pattern.into(), name], fuel) {
        Err(error) if error.class() == ErrorClass::Pattern => unsupported("a reversed range in a glob"),
        found => Ok(found?.is_truthy()),
    }
}
