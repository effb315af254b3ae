//! JSON as Spark's functions read it: strings may be in single quotes, names may repeat, and only the first value of a
//! text counts.

use std::borrow::Cow;
use std::fmt;

use types::format::{java_double, write_json_string};

/// Spark treats text that is nested deeper than this as invalid JSON.
const MAX_DEPTH: usize = 1000;

pub enum Json<'a> {
    Null,
    Boolean(bool),
    Number(&'a str),
    Text(Cow<'a, str>),
    Array(Vec<Json<'a>>),
    Object(Vec<(Cow<'a, str>, Json<'a>)>),
}

/// The further departure from standard JSON that a function accepts.
#[derive(Clone, Copy, PartialEq)]
pub enum Leniency {
    /// Tabs and line breaks inside strings.
    ControlCharacters,
    /// `NaN` and `Infinity`.
    NonNumbers,
}

impl<'a> Json<'a> {
    pub fn parse(text: &'a str, leniency: Leniency) -> Option<Self> {
        Parser { rest: text, leniency }.value(0)
    }

    /// Returns a string without its quotes, or any other value as JSON.
    pub fn unquoted(&self) -> String {
        if let Self::Text(text) = self { text.to_string() } else { self.to_string() }
    }
}

pub fn quoted(text: &str) -> String {
    let mut out = Vec::new();
    write_json_string(text.as_bytes(), &mut out);
    String::from_utf8_lossy(&out).into_owned()
}

impl fmt::Display for Json<'_> {
    /// Integers stay whole, however long.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let comma = |at: usize| if at > 0 { "," } else { "" };
        match self {
            Self::Null => f.write_str("null"),
            Self::Boolean(value) => write!(f, "{value}"),
            Self::Number("-0") => f.write_str("0"),
            Self::Number(digits) if !digits.contains(|c: char| c == '.' || c.is_alphabetic()) => f.write_str(digits),
            Self::Number(digits) => match digits.parse::<f64>().unwrap_or(f64::NAN) {
                double if double.is_finite() => f.write_str(&java_double(double)),
                other => f.write_str(&quoted(&java_double(other))),
            },
            Self::Text(text) => f.write_str(&quoted(text)),
            Self::Array(items) => {
                f.write_str("[")?;
                for (at, item) in items.iter().enumerate() {
                    write!(f, "{}{item}", comma(at))?;
                }
                f.write_str("]")
            }
            Self::Object(members) => {
                f.write_str("{")?;
                for (at, (name, value)) in members.iter().enumerate() {
                    write!(f, "{}{}:{value}", comma(at), quoted(name))?;
                }
                f.write_str("}")
            }
        }
    }
}

struct Parser<'a> {
    rest: &'a str,
    leniency: Leniency,
}

impl<'a> Parser<'a> {
    fn skip_spaces(&mut self) {
        self.rest = self.rest.trim_start_matches([' ', '\t', '\n', '\r']);
    }

    fn take(&mut self, symbol: char) -> bool {
        self.skip_spaces();
        let Some(rest) = self.rest.strip_prefix(symbol) else { return false };
        self.rest = rest;
        true
    }

    fn list<T>(&mut self, close: char, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        while !self.take(close) {
            if !items.is_empty() && !self.take(',') {
                return None;
            }
            items.push(item(self)?);
        }
        Some(items)
    }

    fn value(&mut self, depth: usize) -> Option<Json<'a>> {
        if depth > MAX_DEPTH {
            return None;
        } else if self.take('[') {
            return self.list(']', |parser| parser.value(depth + 1)).map(Json::Array);
        } else if self.take('{') {
            let member =
                |parser: &mut Self| Some((parser.text().filter(|_| parser.take(':'))?, parser.value(depth + 1)?));
            return self.list('}', member).map(Json::Object);
        } else if self.rest.starts_with(['"', '\'']) {
            return self.text().map(Json::Text);
        }
        let is_past = |c: char| !c.is_ascii_alphanumeric() && !"+-.".contains(c);
        let word;
        (word, self.rest) = self.rest.split_at(self.rest.find(is_past).unwrap_or(self.rest.len()));
        match word {
            "null" => Some(Json::Null),
            "true" | "false" => Some(Json::Boolean(word == "true")),
            _ if is_non_number(word) => (self.leniency == Leniency::NonNumbers).then_some(Json::Number(word)),
            _ => serde_json::from_str::<&serde_json::value::RawValue>(word).ok().map(|_| Json::Number(word)),
        }
    }

    fn text(&mut self) -> Option<Cow<'a, str>> {
        let quote = ['"', '\''].into_iter().find(|quote| self.take(*quote))?;
        let refuses_controls = self.leniency != Leniency::ControlCharacters;
        let mut units: Vec<u16> = Vec::new();
        loop {
            let (plain, rest) = self.rest.split_at(self.rest.find([quote, '\\'])?);
            if refuses_controls && plain.bytes().any(|byte| byte < b' ') {
                return None;
            }
            if let Some(rest) = rest.strip_prefix(quote) {
                self.rest = rest;
                return Some(if units.is_empty() {
                    plain.into()
                } else {
                    (String::from_utf16_lossy(&units) + plain).into()
                });
            }
            units.extend(plain.encode_utf16());
            let (unit, length) = match *rest.as_bytes().get(1)? {
                b'u' => (u16::from_str_radix(rest.get(2..6)?, 16).ok()?, 6),
                letter => {
                    (b"\"'\\/\x08\x0c\n\r\t"[b"\"'\\/bfnrt".iter().position(|known| *known == letter)?].into(), 2)
                }
            };
            units.push(unit);
            self.rest = &rest[length..];
        }
    }
}

pub fn is_non_number(word: &str) -> bool {
    ["NaN", "Infinity", "+Infinity", "-Infinity", "+INF", "-INF"].contains(&word)
}
