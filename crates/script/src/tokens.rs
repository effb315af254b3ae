//! A script that is still being typed, as an editor sees it. Nothing is an error here.

use base::{Quoting, Text};

use crate::lexer::is_word;
use crate::split::is_query;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    Word,
    /// A macro's name with its `!`, at the start of a statement.
    Macro,
    /// Text in quotes of any kind, or in backticks.
    Quoted,
    Variable,
    Comment,
    Symbol,
}

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub kind: TokenKind,
    pub start: usize,
    pub text: &'a str,
    /// Whether this is a quote or a comment that is never closed.
    pub is_open: bool,
}

impl Token<'_> {
    pub fn is(&self, text: &str) -> bool {
        self.text.eq_ignore_ascii_case(text)
    }

    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }
}

/// Splits a script into tokens, which cover all of it but its white space.
pub fn tokens(script: &str) -> Vec<Token<'_>> {
    let marked = Text::from(script);
    let mut tokens = Vec::new();
    let (mut at, mut statement) = (0, None);
    while let Some((start, first)) = script[at..].char_indices().find(|(_, c)| !c.is_whitespace()) {
        let (start, next) = (at + start, at + start + first.len_utf8());
        let word_end = script[next..].find(|c| !is_word(c)).map_or(script.len(), |length| next + length);
        let (kind, end) = match first {
            _ if let Some(end) = marked.comment_end(start) => (TokenKind::Comment, end),
            _ if let Some(end) = marked.placeholder_end(start) => (TokenKind::Variable, end),
            '\'' | '"' | '`' => {
                let in_query = statement.is_some_and(|from| is_query(&script[from..]));
                let quoting = if in_query { Quoting::SPARK_SQL } else { Quoting::SCRIPT };
                (TokenKind::Quoted, marked.quoted_end(start, quoting).unwrap_or(usize::MAX))
            }
            '!' if statement.is_none() => (TokenKind::Macro, word_end),
            _ if is_word(first) => (TokenKind::Word, word_end),
            _ => (TokenKind::Symbol, next),
        };
        at = end.min(script.len());
        if kind != TokenKind::Comment {
            statement = statement.or(Some(start)).filter(|_| first != ';');
        }
        tokens.push(Token { kind, start, text: &script[start..at], is_open: end > at });
    }
    tokens
}

/// Whether the script's last statement has its `;`, and each `!if` has its `!fi`.
pub fn is_complete(script: &str) -> bool {
    let mut tokens = tokens(script);
    tokens.retain(|token| token.kind != TokenKind::Comment || token.is_open);
    let count = |name| tokens.iter().filter(|token| token.is(name)).count();
    tokens.last().is_none_or(|last| last.is(";")) && count("!if") <= count("!fi")
}
