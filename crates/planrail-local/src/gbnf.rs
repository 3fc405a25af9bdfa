//! Translates GBNF, llama.cpp's grammar format, to the Lark dialect that llguidance reads.
//!
//! GBNF has no lexer. llguidance has a greedy one that never backtracks, so with `[a-z]+` as a lexeme the grammar
//! `[a-z]+ "s"` could not end. Making each character its own lexeme keeps the language exactly.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

pub(crate) fn to_lark(gbnf: &str) -> Result<String, String> {
    let mut translator = Translator {
        input: gbnf.chars().peekable(),
        output: String::new(),
        names: BTreeMap::new(),
        lexemes: BTreeMap::new(),
    };
    if let Err(problem) = translator.parse_rules() {
        let offset = gbnf.chars().count() - translator.input.count();
        let line = 1 + gbnf.chars().take(offset.saturating_sub(1)).filter(|&c| c == '\n').count();
        return Err(format!("line {line}: {problem}"));
    }
    let root = translator.intern_rule("root".into()).number;
    if let Some((name, _)) = translator.names.iter().find(|(_, rule)| !rule.is_defined) {
        return Err(format!("the rule `{name}` is not defined"));
    }
    let lexemes = translator.lexemes.iter().map(|(class, number)| format!("C{number}: /{class}/\n"));
    Ok(format!("start: r{root}{}\n{}", translator.output, lexemes.collect::<String>()))
}

struct Translator<'a> {
    input: Peekable<Chars<'a>>,
    output: String,
    /// Rules are numbered, because Lark gives meaning to the case of a name.
    names: BTreeMap<String, Rule>,
    lexemes: BTreeMap<String, usize>,
}

struct Rule {
    number: usize,
    is_defined: bool,
}

impl Translator<'_> {
    fn parse_rules(&mut self) -> Result<(), String> {
        while let Some(c) = self.skip_whitespace() {
            if is_name_character(c) {
                self.parse_name()?;
                continue;
            }
            if self.output.is_empty() {
                return Err("a grammar starts with `name ::=`".into());
            }
            self.input.next();
            let item = match c {
                '"' => self.parse_literal()?,
                '[' => self.parse_class()?,
                '.' => self.intern_lexeme("(?s:.)".into()),
                '{' => self.parse_repetition()?,
                '(' | ')' | '|' | '*' | '+' | '?' => c.to_string(),
                _ => return Err(format!("unexpected `{}`", c.escape_debug())),
            };
            self.output += &format!(" {item}");
        }
        Ok(())
    }

    /// A rule's definition if `::=` follows, and otherwise a use of it.
    fn parse_name(&mut self) -> Result<(), String> {
        let name = self.take_while(is_name_character);
        let is_definition = self.skip_whitespace() == Some(':');
        if is_definition && !self.input.by_ref().take(3).eq("::=".chars())
            || !is_definition && self.output.is_empty()
        {
            return Err(format!("expected `::=` after `{name}`"));
        }
        let rule = self.intern_rule(name.clone());
        if is_definition && rule.is_defined {
            return Err(format!("the rule `{name}` is defined twice"));
        }
        rule.is_defined |= is_definition;
        let number = rule.number;
        self.output += &if is_definition { format!("\nr{number}:") } else { format!(" r{number}") };
        Ok(())
    }

    fn parse_literal(&mut self) -> Result<String, String> {
        let mut lexemes = Vec::new();
        while self.input.next_if_eq(&'"').is_none() {
            let c = self.parse_character()?;
            lexemes.push(self.intern_lexeme(c));
        }
        Ok(if lexemes.is_empty() { "\"\"".into() } else { format!("({})", lexemes.join(" ")) })
    }

    fn parse_class(&mut self) -> Result<String, String> {
        let mut class = String::from("[");
        class.extend(self.input.next_if_eq(&'^'));
        while self.input.next_if_eq(&']').is_none() {
            class += &self.parse_character()?;
            if self.input.peek() == Some(&'-') && self.input.clone().nth(1) != Some(']') {
                class.extend(self.input.next());
                class += &self.parse_character()?;
            }
        }
        Ok(self.intern_lexeme(class + "]"))
    }

    fn parse_repetition(&mut self) -> Result<String, String> {
        let counts = self.take_while(|c| c.is_ascii_digit() || c == ',' || c == ' ').replace(' ', "");
        self.input.next_if_eq(&'}').ok_or("a repeat is `{m}`, `{m,}` or `{m,n}`")?;
        Ok(format!("{{{counts}}}"))
    }

    /// One character of a literal or a class, as a regex escape.
    fn parse_character(&mut self) -> Result<String, String> {
        const UNCLOSED_MESSAGE: &str = "a literal or a class is not closed";
        let c = match self.input.next().ok_or(UNCLOSED_MESSAGE)? {
            '\\' => match self.input.next().ok_or(UNCLOSED_MESSAGE)? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'x' => self.parse_hex_escape(2)?,
                'u' => self.parse_hex_escape(4)?,
                'U' => self.parse_hex_escape(8)?,
                c @ ('\\' | '"' | '[' | ']') => c,
                c => return Err(format!("unknown escape `\\{}`", c.escape_debug())),
            },
            c => c,
        };
        Ok(format!("\\x{{{:x}}}", u32::from(c)))
    }

    fn parse_hex_escape(&mut self, length: usize) -> Result<char, String> {
        let digits: String = self.input.by_ref().take(length).collect();
        let c = u32::from_str_radix(&digits, 16).ok().and_then(char::from_u32);
        c.ok_or_else(|| format!("`{}` is not a character's code", digits.escape_debug()))
    }

    fn intern_lexeme(&mut self, class: String) -> String {
        let next = self.lexemes.len();
        format!("C{}", self.lexemes.entry(class).or_insert(next))
    }

    fn intern_rule(&mut self, name: String) -> &mut Rule {
        let number = self.names.len();
        self.names.entry(name).or_insert(Rule { number, is_defined: false })
    }

    /// Skips whitespace and comments, and returns the next character without consuming it.
    fn skip_whitespace(&mut self) -> Option<char> {
        loop {
            self.take_while(char::is_whitespace);
            match self.input.peek() {
                Some('#') => self.take_while(|c| c != '\n'),
                next => return next.copied(),
            };
        }
    }

    fn take_while(&mut self, predicate: impl Fn(char) -> bool) -> String {
        std::iter::from_fn(|| self.input.next_if(|&c| predicate(c))).collect()
    }
}

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '-' || c == '_'
}

#[cfg(test)]
mod tests {
    use llguidance::api::TopLevelGrammar;
    use llguidance::toktrie::ApproximateTokEnv;
    use llguidance::{Matcher, ParserFactory};

    use super::*;

    fn assert_language(gbnf: &str, accepted: &[&str], rejected: &[&str]) {
        let bytes = ApproximateTokEnv::single_byte_env();
        let factory = ParserFactory::new_simple(&bytes).unwrap();
        let parser = factory.create_parser(TopLevelGrammar::from_lark(to_lark(gbnf).unwrap())).unwrap();
        let matcher = Matcher::new(Ok(parser));
        let accepts = |text: &str| {
            let (mut matcher, tokens) = (matcher.deep_clone(), bytes.tokenize(text));
            matcher.try_consume_tokens(&tokens).unwrap() == tokens.len() && matcher.is_accepting().unwrap()
        };
        for text in accepted {
            assert!(accepts(text), "{gbnf} should accept {text:?}");
        }
        for text in rejected {
            assert!(!accepts(text), "{gbnf} should reject {text:?}");
        }
    }

    #[test]
    fn nothing_is_lexed_greedily() {
        assert_language(r#"root ::= [a-z]+ "s""#, &["cats", "ss"], &["cat", "s"]);
        assert_language(
            r#"root ::= ("a" | "abc") "bd" | "(" root ")""#,
            &["abd", "abcbd", "((abd))"],
            &["abc", "(abd"],
        );
    }

    #[test]
    fn classes_and_escapes() {
        assert_language(r#"root ::= "\"" [^"\\\n]* "\"""#, &["\"\"", "\"é/😀\""], &["\"\n\"", "\"\\\""]);
        assert_language(
            r#"root ::= [-+*/] [\]\[a-] "\x41\u00e9#" ."#,
            &["-]Aé#\n", "/-Aé#x"],
            &[",]Aé#x", "+bAé#x"],
        );
    }

    #[test]
    fn repeats() {
        assert_language(
            r#"root ::= "ab"{2} [0-9]{1, 2} "x"{1,} "y"?"#,
            &["abab1x", "abab12xxy"],
            &["ab1x", "abab123x"],
        );
    }

    #[test]
    fn empty_choices_comments_and_rules_over_several_lines() {
        let gbnf = "# a list\nroot ::= Item-1 ( # more\n  \",\" ws Item-1\n)* end\n\
                    Item-1 ::= \"a\" |\n  \"b\"\nws ::= | \" \"\nend ::= \"\" | \".\"";
        assert_language(gbnf, &["a", "a, b,a."], &["a,", "a,  b"]);
    }

    #[test]
    fn left_recursion() {
        assert_language(r#"root ::= root "+" [0-9] | [0-9]"#, &["1", "1+2+3"], &["1+"]);
    }

    #[test]
    fn syntax_errors_name_their_cause() {
        let error = |gbnf| to_lark(gbnf).unwrap_err();
        assert_eq!(error("root ::= item"), "the rule `item` is not defined");
        assert_eq!(error(""), "the rule `root` is not defined");
        assert_eq!(error("root ::= a\na ::= \"x"), "line 2: a literal or a class is not closed");
        assert_eq!(error("root ::= [\\d]"), "line 1: unknown escape `\\d`");
        assert_eq!(error("root ::= <[5]>"), "line 1: unexpected `<`");
    }
}
