//! JSON as Spark's functions read it: strings may be in single quotes, names may repeat, and only the first value of a
//! text counts.
//!
//! A text is parsed into a flat list of tokens, which the next text reuses, so that no value needs memory of its own.

use std::borrow::Cow;
use std::fmt::Write;

use types::format::{java_double, write_json_string};

/// Spark treats text that is nested deeper than this as invalid JSON.
const MAX_DEPTH: usize = 1000;

#[derive(Clone)]
pub enum Json<'a> {
    Null,
    Boolean(bool),
    Number(&'a str),
    Text(Cow<'a, str>),
    Array(Items<'a>),
    Object(Members<'a>),
}

/// The further departure from standard JSON that a function accepts.
#[derive(Clone, Copy, PartialEq)]
pub enum Leniency {
    /// Tabs and line breaks inside strings.
    ControlCharacters,
    /// `NaN` and `Infinity`.
    NonNumbers,
}

#[derive(Clone, Copy)]
enum Kind {
    Null,
    True,
    False,
    Number,
    Text,
    EscapedText,
    Array,
    Object,
}

/// For an array or an object, `end - start` tokens follow that belong to it. Otherwise they are the value's bytes.
#[derive(Clone, Copy)]
struct Token {
    kind: Kind,
    start: u32,
    end: u32,
}

/// The tokens of the text that was parsed last.
#[derive(Default)]
pub struct Tape(Vec<Token>);

impl Tape {
    pub fn parse<'a>(&'a mut self, text: &'a str, leniency: Leniency) -> Option<Json<'a>> {
        self.0.clear();
        Parser { bytes: text.as_bytes(), at: 0, leniency, tokens: &mut self.0 }.value(0)?;
        Items { text, tokens: &self.0 }.next()
    }
}

/// The values of an array.
#[derive(Clone, Copy)]
pub struct Items<'a> {
    text: &'a str,
    tokens: &'a [Token],
}

impl<'a> Iterator for Items<'a> {
    type Item = Json<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Json<'a>> {
        let &Token { kind, start, end } = self.tokens.split_off_first()?;
        let own = start as usize..end as usize;
        let text = self.text;
        Some(match kind {
            Kind::Null => Json::Null,
            Kind::True => Json::Boolean(true),
            Kind::False => Json::Boolean(false),
            Kind::Number => Json::Number(&text[own]),
            Kind::Text => Json::Text(text[own].into()),
            Kind::EscapedText => Json::Text(unescaped(&text[own])?.into()),
            Kind::Array => Json::Array(Items { text, tokens: self.tokens.split_off(..own.len())? }),
            Kind::Object => Json::Object(Members(Items { text, tokens: self.tokens.split_off(..own.len())? })),
        })
    }
}

/// The names and values of an object.
#[derive(Clone, Copy)]
pub struct Members<'a>(Items<'a>);

impl<'a> Iterator for Members<'a> {
    type Item = (Cow<'a, str>, Json<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let Json::Text(name) = self.0.next()? else { return None };
        Some((name, self.0.next()?))
    }
}

impl<'a> Members<'a> {
    /// Returns the values of the members of this name, and builds no others.
    #[inline]
    pub fn named(self, name: &str) -> impl Iterator<Item = Json<'a>> {
        let Items { text, mut tokens } = self.0;
        std::iter::from_fn(move || {
            loop {
                let [key, value, ..] = *tokens else { return None };
                let inner = if matches!(value.kind, Kind::Array | Kind::Object) { value.end - value.start } else { 0 };
                let own = tokens.split_off(..2 + inner as usize)?;
                let spelt = key.start as usize..key.end as usize;
                let is_wanted = match key.kind {
                    Kind::Text => spelt.len() == name.len() && text.as_bytes()[spelt].iter().eq(name.as_bytes()),
                    _ => unescaped(&text[spelt])? == name,
                };
                if is_wanted {
                    return Items { text, tokens: &own[1..] }.next();
                }
            }
        })
    }
}

/// Returns the position of the first quote, backslash or control character. It looks at eight bytes at a time.
#[inline(always)]
fn end_of_plain_text(bytes: &[u8], quote: u8) -> Option<usize> {
    const ONES: u64 = u64::MAX / 255;
    // The high bit of a byte is set where it is below the limit. Only the lowest such bit is certain.
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
    let (words, rest) = bytes.as_chunks::<8>();
    for (number, word) in words.iter().map(|word| u64::from_le_bytes(*word)).enumerate() {
        let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        let found = (equal(quote) | equal(b'\\') | below(word, b' ')) & (ONES << 7);
        if found != 0 {
            return Some(number * 8 + found.trailing_zeros() as usize / 8);
        }
    }
    rest.iter().position(|&byte| byte == quote || byte == b'\\' || byte < b' ').map(|at| words.len() * 8 + at)
}

pub fn push_quoted(text: &str, out: &mut String) {
    if end_of_plain_text(text.as_bytes(), b'"').is_some() {
        let mut escaped = Vec::new();
        write_json_string(text.as_bytes(), &mut escaped);
        out.push_str(&String::from_utf8_lossy(&escaped));
    } else {
        out.extend(["\"", text, "\""]);
    }
}

/// Appends a comma, unless an array or an object has just been opened.
pub fn push_comma(out: &mut String) {
    if !out.ends_with(['[', '{']) {
        out.push(',');
    }
}

impl Json<'_> {
    /// Appends a string without its quotes, or any other value as JSON.
    pub fn push_unquoted(&self, out: &mut String) {
        if let Self::Text(text) = self { out.push_str(text) } else { self.push(out) }
    }

    /// Appends the value as JSON. Integers stay whole, however long.
    pub fn push(&self, out: &mut String) {
        match self {
            Self::Null => out.push_str("null"),
            Self::Boolean(value) => _ = write!(out, "{value}"),
            Self::Number("-0") => out.push('0'),
            Self::Number(digits) if !digits.bytes().any(|byte| byte == b'.' || byte.is_ascii_alphabetic()) => {
                out.push_str(digits)
            }
            Self::Number(digits) => match digits.parse::<f64>().unwrap_or(f64::NAN) {
                double if double.is_finite() => out.push_str(&java_double(double)),
                other => push_quoted(&java_double(other), out),
            },
            Self::Text(text) => push_quoted(text, out),
            Self::Array(items) => {
                out.push('[');
                for item in *items {
                    push_comma(out);
                    item.push(out);
                }
                out.push(']');
            }
            Self::Object(members) => {
                out.push('{');
                for (name, value) in *members {
                    push_comma(out);
                    push_quoted(&name, out);
                    out.push(':');
                    value.push(out);
                }
                out.push('}');
            }
        }
    }
}

struct Parser<'a> {
    bytes: &'a [u8],
    at: usize,
    leniency: Leniency,
    tokens: &'a mut Vec<Token>,
}

impl Parser<'_> {
    /// Returns the next byte that is not a space, and stays before it.
    #[inline]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.bytes.get(self.at)? {
                b' ' | b'\t' | b'\n' | b'\r' => self.at += 1,
                other => return Some(other),
            }
        }
    }

    #[inline]
    fn take(&mut self, symbol: u8) -> bool {
        let is_next = self.peek() == Some(symbol);
        self.at += usize::from(is_next);
        is_next
    }

    #[inline]
    fn push(&mut self, kind: Kind, start: usize, end: usize) {
        self.tokens.push(Token { kind, start: start as u32, end: end as u32 });
    }

    #[inline(always)]
    fn value(&mut self, depth: usize) -> Option<()> {
        match self.peek().filter(|_| depth <= MAX_DEPTH)? {
            b'[' => self.container(Kind::Array, b']', depth),
            b'{' => self.container(Kind::Object, b'}', depth),
            b'"' | b'\'' => self.text(),
            _ => self.word(),
        }
    }

    #[inline(never)]
    fn container(&mut self, kind: Kind, close: u8, depth: usize) -> Option<()> {
        let own = self.tokens.len();
        self.at += 1;
        self.push(kind, own + 1, 0);
        while !self.take(close) {
            if self.tokens.len() > own + 1 && !self.take(b',') {
                return None;
            }
            if close == b'}' {
                self.text().filter(|()| self.take(b':'))?;
            }
            self.value(depth + 1)?;
        }
        self.tokens[own].end = self.tokens.len() as u32;
        Some(())
    }

    #[inline]
    fn word(&mut self) -> Option<()> {
        let rest = &self.bytes[self.at..];
        let is_past = |byte: &u8| !byte.is_ascii_alphanumeric() && !matches!(byte, b'+' | b'-' | b'.');
        let word = &rest[..rest.iter().position(is_past).unwrap_or(rest.len())];
        let kind = match word {
            [b'1'..=b'9', others @ ..] if others.iter().all(u8::is_ascii_digit) => Kind::Number,
            b"null" => Kind::Null,
            b"true" => Kind::True,
            b"false" => Kind::False,
            _ if is_non_number(word) => (self.leniency == Leniency::NonNumbers).then_some(Kind::Number)?,
            _ => serde_json::from_slice::<serde::de::IgnoredAny>(word).ok().map(|_| Kind::Number)?,
        };
        self.push(kind, self.at, self.at + word.len());
        self.at += word.len();
        Some(())
    }

    #[inline(always)]
    fn text(&mut self) -> Option<()> {
        let quote = self.peek().filter(|byte| matches!(byte, b'"' | b'\''))?;
        let start = self.at + 1;
        let (mut kind, mut end) = (Kind::Text, start);
        loop {
            end += end_of_plain_text(self.bytes.get(end..)?, quote)?;
            match self.bytes[end] {
                b'\\' => {
                    kind = Kind::EscapedText;
                    end += escape(&self.bytes[end..])?.1;
                }
                byte if byte == quote => break,
                _ if self.leniency == Leniency::ControlCharacters => end += 1,
                _ => return None,
            }
        }
        self.push(kind, start, end);
        self.at = end + 1;
        Some(())
    }
}

/// Reads the escape with which the bytes start. Returns its UTF-16 unit and its length.
fn escape(bytes: &[u8]) -> Option<(u16, usize)> {
    Some(match *bytes.get(1)? {
        b'u' => (u16::from_str_radix(str::from_utf8(bytes.get(2..6)?).ok()?, 16).ok()?, 6),
        letter => (b"\"'\\/\x08\x0c\n\r\t"[b"\"'\\/bfnrt".iter().position(|known| *known == letter)?].into(), 2),
    })
}

fn unescaped(mut text: &str) -> Option<String> {
    let mut units = Vec::new();
    while let Some(at) = text.find('\\') {
        let (unit, length) = escape(&text.as_bytes()[at..])?;
        units.extend(text[..at].encode_utf16().chain([unit]));
        text = &text[at + length..];
    }
    Some(String::from_utf16_lossy(&units) + text)
}

pub fn is_non_number(word: &[u8]) -> bool {
    matches!(word, b"NaN" | b"Infinity" | b"+Infinity" | b"-Infinity" | b"+INF" | b"-INF")
}
