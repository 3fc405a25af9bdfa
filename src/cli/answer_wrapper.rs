//! Word-wraps a streamed answer for a terminal, with a margin that distinguishes it from prompts.

use console::measure_text_width;

use super::text;

const MARGIN: &str = "  ";

pub struct AnswerWrapper {
    /// All text received so far.
    pub text: String,
    /// The last word, which is buffered until it is complete.
    word: String,
    column: usize,
    width: usize,
}

impl AnswerWrapper {
    pub fn new(width: usize) -> Self {
        Self { text: String::new(), word: String::new(), column: 0, width: width - MARGIN.len() }
    }

    /// Appends `chunk`, and returns the text that is ready to print.
    pub fn push(&mut self, chunk: &str) -> String {
        self.text.push_str(chunk);
        let mut output = String::new();
        for character in chunk.chars() {
            match character {
                '\n' => {
                    output += &self.flush();
                    output.push('\n');
                    self.column = 0;
                }
                '\t' => self.word += "    ",
                _ => self.word.push(character),
            }
            // Some scripts have no spaces.
            if character == ' ' || self.word.len() >= 4 * self.width {
                output += &self.flush();
            }
        }
        output
    }

    /// Returns the buffered word, and clears the buffer.
    pub fn flush(&mut self) -> String {
        let mut output = String::new();
        for row in
            text::wrap_lines(&std::mem::take(&mut self.word), self.width).iter().filter(|row| !row.is_empty())
        {
            let columns = measure_text_width(row);
            if self.column > 0 && self.column + columns > self.width {
                output.push('\n');
                self.column = 0;
            }
            output.extend([if self.column == 0 { MARGIN } else { "" }, row]);
            self.column += columns;
        }
        output
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn layout_is_independent_of_chunk_size() {
        let text = "The trip costs Rs 36,700.\n\n\tsee\x1b[2J abcdefghijklmnopqrstuvwxyz";
        for size in 1..=text.len() {
            let mut answer = AnswerWrapper::new(20);
            let output: String = text
                .as_bytes()
                .chunks(size)
                .map(|chunk| answer.push(str::from_utf8(chunk).unwrap()))
                .collect();
            assert_eq!(
                output + &answer.flush(),
                "  The trip costs Rs \n  36,700.\n\n      see\\u001b[2J \n  abcdefghijklmnopqr\n  stuvwxyz"
            );
        }
    }
}
