//! Parses one logical line: simple statements, or the header of a block.

use super::Origin;
use super::ast::{Expr, Function, Identifier, Kind, Stmt, StmtKind};
use super::expression::find_operator;
use super::lexer::{Line, TokenKind};
use super::parser::{Parsed, Parser};
use crate::Diagnostic;
use crate::program::Span;

pub struct ParsedLine {
    pub indent: usize,
    pub span: Span,
    pub comment: Option<String>,
    pub header: Option<Header>,
    /// The simple statements on the line, after the head if there is one.
    pub statements: Vec<Stmt>,
    pub error: Option<Diagnostic>,
}

pub enum Header {
    If(Expr),
    Elif(Expr),
    Else,
    For {
        target: Expr,
        items: Expr,
    },
    While(Expr),
    Def(Function),
    /// `with io.StringIO(...) as name`, as the assignment to `name`.
    With(StmtKind),
    Try,
    Finally,
    Except {
        classes: Option<Expr>,
        name: Option<Identifier>,
    },
    /// An invalid line, which may have a block under it. With `is_continuation`, it is a clause of the statement above.
    Invalid {
        binds: Vec<String>,
        is_continuation: bool,
        check_body: bool,
    },
}

impl ParsedLine {
    pub fn is_continuation(&self) -> bool {
        matches!(
            self.header,
            Some(
                Header::Elif(_)
                    | Header::Else
                    | Header::Finally
                    | Header::Except { .. }
                    | Header::Invalid { is_continuation: true, .. }
            )
        )
    }
}

pub fn parse(source: &str, mut line: Line, origin: Option<Origin>) -> ParsedLine {
    let mut parser = Parser::new(source, &line.tokens, origin);
    let last = line.tokens.last().filter(|_| origin.is_none());
    let span = last.map_or(parser.get_span(), |last| parser.get_span().to(last.span));
    let parsed = line.error.take().map_or_else(|| parser.parse_line(line.comment.as_deref()), Err);
    let (header, statements, error) = match parsed {
        Ok((header, statements)) => (header, statements, None),
        Err(error) => (Some(recover_header(source, &line)), Vec::new(), Some(error)),
    };
    ParsedLine { indent: line.indent, span, comment: line.comment, header, statements, error }
}

/// Infers the names that an invalid line was meant to bind.
fn recover_header(source: &str, line: &Line) -> Header {
    let tokens = || line.tokens.iter().map(|token| (&token.tok, token.span.get_text(source)));
    let first = tokens().next().map_or("", |(_, text)| text);
    let assigned = tokens().position(|(tok, text)| *tok == TokenKind::Operator && text == "=");
    let count = match (first, assigned) {
        ("def" | "class", _) => 2,
        (_, Some(count)) if !super::is_keyword(first) => count,
        _ if super::is_keyword(first) => usize::MAX,
        _ => 0,
    };
    let binds = tokens()
        .take(count)
        .filter(|(tok, _)| **tok == TokenKind::Identifier)
        .map(|(_, text)| text.to_owned());
    Header::Invalid {
        binds: binds.collect(),
        is_continuation: matches!(first, "elif" | "else" | "except" | "finally"),
        check_body: !matches!(first, "def" | "class" | "async"),
    }
}

impl Parser<'_> {
    fn parse_line(&mut self, comment: Option<&str>) -> Parsed<(Option<Header>, Vec<Stmt>)> {
        let header = self.parse_header()?;
        let mut statements = Vec::new();
        while self.peek_kind().is_some() {
            let start = self.get_span();
            let kind = self.parse_simple_statement()?;
            statements.push(Stmt {
                kind,
                span: self.get_span_since(start),
                comment: comment.map(str::to_owned),
            });
            if !self.eat(";") {
                self.expect_end()?;
            }
        }
        Ok((header, statements))
    }

    fn parse_header(&mut self) -> Parsed<Option<Header>> {
        let header = if self.eat("if") {
            Header::If(self.parse_expression()?)
        } else if self.eat("elif") {
            Header::Elif(self.parse_expression()?)
        } else if self.eat("else") {
            if self.peek() == "if" {
                return Err(self.describe_expected("`:`").help("write `elif`"));
            }
            Header::Else
        } else if self.eat("for") {
            let target = self.parse_targets()?;
            self.expect("in")?;
            Header::For { target, items: self.parse_expressions()? }
        } else if self.eat("while") {
            Header::While(self.parse_expression()?)
        } else if self.eat("def") {
            Header::Def(self.parse_signature()?)
        } else if self.peek() == "with" && [1, 3].iter().any(|distance| self.peek_at(*distance) == "StringIO")
        {
            self.bump();
            let value = self.parse_expression()?;
            self.expect("as")?;
            let name = self.parse_name()?;
            Header::With(StmtKind::Assign {
                targets: vec![Expr::new(Kind::Name(name.text), name.span)],
                value,
            })
        } else if self.eat("finally") {
            Header::Finally
        } else if self.eat("try") {
            Header::Try
        } else if self.eat("except") {
            let classes = if self.peek() == ":" { None } else { Some(self.parse_expression()?) };
            Header::Except { classes, name: if self.eat("as") { Some(self.parse_name()?) } else { None } }
        } else {
            return Ok(None);
        };
        self.expect(":")?;
        Ok(Some(header))
    }

    fn parse_simple_statement(&mut self) -> Parsed<StmtKind> {
        let (start, word) = (self.get_span(), self.peek());
        if let Some(help) = self.get_unsupported_help() {
            return Err(Diagnostic::new(start, format!("plans have no `{word}`")).help(help));
        }
        if !matches!(
            word,
            "pass"
                | "break"
                | "continue"
                | "return"
                | "raise"
                | "assert"
                | "del"
                | "import"
                | "from"
                | "global"
                | "nonlocal"
                | "yield"
        ) {
            return self.parse_assignment();
        }
        if self.peek_at(1) == "=" {
            let error = Diagnostic::new(start, format!("`{word}` is a keyword and cannot be a variable"));
            return Err(error.help(format!("call it `{word}_`")));
        }
        self.bump();
        let bare = self.peek_kind().is_none() || self.peek() == ";";
        Ok(match word {
            "pass" => StmtKind::Pass,
            "break" => StmtKind::Break,
            "continue" => StmtKind::Continue,
            "return" => StmtKind::Return(if bare { None } else { Some(self.parse_expressions()?) }),
            "yield" if bare => StmtKind::Yield(Expr::new(Kind::Literal(Default::default()), start)),
            "yield" if self.eat("from") => {
                let (items, span) = (self.parse_expression()?, self.get_span_since(start));
                let target = Expr::new(Kind::Name("$item".into()), span);
                let body = vec![Stmt { kind: StmtKind::Yield(target.clone()), span, comment: None }];
                StmtKind::For { target, items, body, otherwise: Vec::new() }
            }
            "yield" => StmtKind::Yield(self.parse_expressions()?),
            "raise" if bare => StmtKind::Raise(None),
            "raise" => {
                let error = self.parse_expression()?;
                if self.eat("from") {
                    self.parse_expression()?;
                }
                StmtKind::Raise(Some(error))
            }
            "global" | "nonlocal" => {
                StmtKind::Declare { is_global: word == "global", names: self.parse_list(Self::parse_name)? }
            }
            "assert" => {
                let condition = self.parse_expression()?;
                StmtKind::Assert {
                    condition,
                    message: if self.eat(",") { Some(self.parse_expression()?) } else { None },
                }
            }
            "del" => StmtKind::Delete(self.parse_list(Self::parse_expression)?),
            "import" => StmtKind::Import(self.parse_list(|parser| parser.parse_import(""))?),
            _ => {
                let module = format!("{}.", self.parse_dotted_name()?.text);
                self.expect("import")?;
                let bracketed = self.eat("(");
                let names = self.parse_list(|parser| parser.parse_import(&module))?;
                if bracketed {
                    self.expect(")")?;
                }
                StmtKind::Import(names)
            }
        })
    }

    fn get_unsupported_help(&self) -> Option<&'static str> {
        Some(match self.peek() {
            "class" => "keep data in dicts",
            "with" => "call the tools directly; nothing needs opening or closing",
            "async" => "call tools directly: calls that do not depend on each other already run together",
            "match" if super::is_identifier(self.peek_at(1)) && !super::is_keyword(self.peek_at(1)) => {
                "write `if` and `elif`"
            }
            _ => return None,
        })
    }

    fn parse_assignment(&mut self) -> Parsed<StmtKind> {
        let mut value = self.parse_expressions()?;
        if let Some((op, _)) = self.peek().strip_suffix('=').and_then(find_operator) {
            self.bump();
            return Ok(StmtKind::Augment { target: value, op, value: self.parse_expressions()? });
        }
        if value.name().is_some() && self.eat(":") {
            let is_type =
                ["str", "int", "float", "bool", "list", "dict", "set", "tuple"].contains(&self.peek());
            self.skip_annotation();
            // Any other line of this form is more likely prose, such as `Note: ...`.
            if is_type && self.peek_kind().is_none() {
                return Ok(StmtKind::Pass);
            }
            if self.peek() != "=" {
                return Err(self.describe_expected("`=`"));
            }
        }
        let mut targets = Vec::new();
        while self.eat("=") {
            targets.push(std::mem::replace(&mut value, self.parse_expressions()?));
        }
        Ok(if targets.is_empty() { StmtKind::Expr(value) } else { StmtKind::Assign { targets, value } })
    }

    fn parse_list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") && self.peek() != ")" {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn parse_import(&mut self, module: &str) -> Parsed<(Identifier, String)> {
        let name = self.parse_dotted_name()?;
        let path = Identifier { text: format!("{module}{}", name.text), span: name.span };
        Ok((path, if self.eat("as") { self.parse_name()?.text } else { name.text }))
    }

    fn parse_dotted_name(&mut self) -> Parsed<Identifier> {
        let mut word = self.parse_name()?;
        while self.eat(".") {
            word.text.push('.');
            word.text.push_str(&self.parse_word()?.text);
        }
        Ok(Identifier { span: self.get_span_since(word.span), ..word })
    }
}
