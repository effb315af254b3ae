//! Reads the words and strings of one statement.

use base::options::Name;
use base::{Error, Quoting, Result, Text, error};

pub struct Lexer<'a> {
    text: &'a Text,
    at: usize,
}

pub fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a Text) -> Self {
        Self { text, at: 0 }
    }

    fn rest(&mut self) -> &'a str {
        let rest = self.text.as_str()[self.at..].trim_start();
        self.at = self.text.len() - rest.len();
        rest
    }

    pub fn is_done(&mut self) -> bool {
        self.rest().is_empty()
    }

    /// Makes an error that points at the next word. It does not quote that word, which may be part of a password.
    pub fn expected(&mut self, what: &str) -> Error {
        let length = self.rest().find(char::is_whitespace).unwrap_or(self.text.len() - self.at);
        let place = if self.is_done() { "at the end of the statement" } else { "here" };
        error!("expected {what} {place}").at(self.text.span_of(self.at..self.at + length))
    }

    pub fn symbol(&mut self, symbol: char) -> bool {
        let found = self.rest().starts_with(symbol);
        self.at += usize::from(found) * symbol.len_utf8();
        found
    }

    pub fn keyword(&mut self, keyword: &str) -> bool {
        let found = self.rest().split(|c| !is_word(c)).next().is_some_and(|word| word.eq_ignore_ascii_case(keyword));
        self.at += usize::from(found) * keyword.len();
        found
    }

    /// Whether `keyword` comes after the next word.
    pub fn second_is(&self, keyword: &str) -> bool {
        let mut ahead = Self { ..*self };
        ahead.word().is_some() && ahead.keyword(keyword)
    }

    pub fn expect(&mut self, keyword: &str) -> Result<()> {
        if self.keyword(keyword) { Ok(()) } else { Err(self.expected(&format!("`{keyword}`"))) }
    }

    /// Consumes the longest run of characters that are `allowed`. Returns None if the run is empty.
    fn run(&mut self, mut allowed: impl FnMut(char) -> bool) -> Option<Text> {
        let rest = self.rest();
        let start = self.at;
        self.at += rest.find(|c| !allowed(c)).unwrap_or(rest.len());
        (self.at > start).then(|| self.text.slice(start..self.at))
    }

    pub fn word(&mut self) -> Option<Text> {
        self.run(is_word)
    }

    /// Reads a name, which is a word or anything between backticks.
    pub fn name(&mut self, what: &str) -> Result<Name> {
        let text = if self.rest().starts_with('`') { self.string()? } else { self.word() };
        let text = text.filter(|text| !text.is_empty()).ok_or_else(|| self.expected(what))?;
        Ok(Name { text: text.to_string(), span: text.span() })
    }

    /// Reads a string, or else a word that may hold dots and hyphens.
    pub fn key_or_value(&mut self, what: &str) -> Result<Text> {
        let text = self.string()?.or_else(|| self.run(|c| is_word(c) || ".-".contains(c)));
        text.ok_or_else(|| self.expected(what))
    }

    /// Reads a setting's value, which needs no quotes unless it has a space, as in `Asia/Shanghai`.
    pub fn setting_value(&mut self) -> Result<Text> {
        let text = self.string()?.or_else(|| self.bare_argument());
        text.ok_or_else(|| self.expected("a value"))
    }

    /// Reads a macro's argument if it is in quotes. Returns None for a path such as `` `odd name`.items ``, which only
    /// starts with a quote.
    pub fn string_argument(&mut self) -> Result<Option<Text>> {
        let is_name = self.rest().starts_with('`');
        let start = self.at;
        let string = self.string()?;
        if is_name && self.text[self.at..].starts_with(['.', ',']) {
            self.at = start;
            return Ok(None);
        }
        Ok(string)
    }

    /// Reads a macro's argument that runs to the next space outside backticks.
    pub fn bare_argument(&mut self) -> Option<Text> {
        let mut quoted = false;
        self.run(|c| {
            quoted ^= c == '`';
            quoted || !(c.is_whitespace() || c == ';')
        })
    }

    /// Reads the content of the string that comes next, in any kind of quotes. Returns None if no string comes next.
    pub fn string(&mut self) -> Result<Option<Text>> {
        let Some(quote) = self.rest().chars().next().filter(|c| "'\"`".contains(*c)) else { return Ok(None) };
        let start = self.at;
        let unclosed = || error!("this quote is never closed").at(self.text.span_of(start..start + 1));
        let end = self.text.quoted_end(start, Quoting::SCRIPT).ok_or_else(unclosed)?;
        self.at = end;
        if self.text[start..].starts_with("'''") && (1..3).all(|ahead| self.text.is_active(start + ahead, start)) {
            return Ok(Some(self.text.slice(start + 3..end - 3)));
        }
        let mut content = Text::default();
        let (mut at, mut copied) = (start + 1, start + 1);
        while at < end - 1 {
            let is_active = self.text.is_active(at, start) && self.text.is_active(at + 1, start);
            match escape(&self.text.as_bytes()[at..end - 1], quote).filter(|_| is_active) {
                Some((meaning, length)) => {
                    content.push_slice(self.text, copied..at);
                    content.push_as(meaning.encode_utf8(&mut [0; 4]), self.text, at);
                    at += length;
                    copied = at;
                }
                None => at += 1,
            }
        }
        content.push_slice(self.text, copied..end - 1);
        Ok(Some(content))
    }
}

/// Returns the meaning and the length of the escape at the start of `bytes`. Any other backslash is plain text.
fn escape(bytes: &[u8], quote: char) -> Option<(char, usize)> {
    match (quote, bytes) {
        ('`', [b'`', b'`', ..]) => Some(('`', 2)),
        ('`', _) => None,
        (_, [b'\\', b'n', ..]) => Some(('\n', 2)),
        (_, [b'\\', b'r', ..]) => Some(('\r', 2)),
        (_, [b'\\', b't', ..]) => Some(('\t', 2)),
        (_, [b'\\', c @ (b'\\' | b'"' | b'\''), ..]) => Some((char::from(*c), 2)),
        (_, [b'\\', b'u', hex @ ..]) => {
            let code = u32::from_str_radix(str::from_utf8(hex.get(..4)?).ok()?, 16).ok()?;
            Some((char::from_u32(code)?, 6))
        }
        _ => None,
    }
}
