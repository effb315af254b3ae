//! Parses JSON text into a [`Node`].
//!
//! Nearly all of a data file is punctuation, the keys that the record before had, plain strings and short
//! integers. Those are read here, at twice the speed of a general parser; all else, and every error, is jiter's.

use base::{Error, Result, error, names};
use datafusion::arrow::array::{Array, ArrayRef, StringViewArray};
use datafusion::arrow::datatypes::DataType;
use jiter::{Jiter, JiterErrorType};

use super::node::Body;
use super::{MAX_NESTING, Node, conform};
use crate::{Caster, Spelling, Spellings, spark};

const ONES: u64 = u64::from_le_bytes([1; 8]);

/// Reads the value at the start of `text` into `row` of the node, and gives its length.
/// An error comes with the offset at which it was found.
#[inline]
pub fn read_json(text: &str, node: &mut Node, row: usize) -> Result<usize, (usize, Error)> {
    let mut reader = JsonParser { text, at: 0, refusal: None };
    match reader.value(node, row, 0) {
        Some(()) => Ok(reader.at),
        None => Err(reader.refusal.map_or_else(|| syntax_error(text), |refusal| (reader.at, refusal))),
    }
}

fn parser(text: &str) -> Jiter<'_> {
    Jiter::new(text.as_bytes()).with_allow_inf_nan()
}

fn syntax_error(text: &str) -> (usize, Error) {
    match parser(text).next_value().map_err(|error| (error.index, error.error_type)) {
        Err((at, JiterErrorType::JsonError(kind))) => {
            (at, error!("this is not valid JSON: {}", kind.to_string().replace("EOF", "the text ends")))
        }
        _ => (0, error!("this is not valid JSON")),
    }
}

/// Parses a column of JSON texts into values of a declared type.
pub fn parse_json(texts: &StringViewArray, to: &DataType, caster: &Caster) -> Result<ArrayRef> {
    let caster = &Caster { spellings: Spellings { is_base64: true, ..caster.spellings.clone() }, ..caster.clone() };
    let mut node = Node::for_type(to);
    for (row, text) in texts.iter().enumerate().filter_map(|(row, text)| Some((row, text?))) {
        let length = read_json(text, &mut node, row).map_err(|(_, error)| error.within(names::shown(text)))?;
        if !text[length..].trim().is_empty() {
            return Err(error!("{} goes on after its JSON value", names::shown(text)));
        }
    }
    match node.finish(texts.len())? {
        (shape, _) if shape.has_mixed() => Err(error!("a JSON value does not have the shape of {}", spark::name(to))),
        (_, values) => conform(&values, to, caster, None),
    }
}

/// A cursor over JSON text. Its methods return None when they cannot go on. The reason is then in `refusal`, or else it
/// is a syntax error.
struct JsonParser<'a> {
    text: &'a str,
    at: usize,
    refusal: Option<Error>,
}

impl<'a> JsonParser<'a> {
    #[cold]
    fn refuse<T>(&mut self, error: Error) -> Option<T> {
        self.refusal = Some(error);
        None
    }

    /// Skips white space and returns the next byte, without consuming it.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.at)? {
                byte if byte > b' ' => return Some(byte),
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                _ => return None,
            }
        }
    }

    #[inline(always)]
    fn take(&mut self, wanted: u8) -> Option<bool> {
        let is_next = self.peek()? == wanted;
        self.at += usize::from(is_next);
        Some(is_next)
    }

    /// Consumes the comma or the `close` that follows an item, and returns whether it was a comma.
    #[inline(always)]
    fn has_more(&mut self, close: u8) -> Option<bool> {
        let next = self.peek().filter(|next| *next == b',' || *next == close)?;
        self.at += 1;
        Some(next == b',')
    }

    /// Passes over a value, and gives it as it was written.
    fn written(&mut self) -> Option<&'a str> {
        let rest = &self.text[self.at..];
        let mut parser = parser(rest);
        parser.next_skip().ok()?;
        self.at += parser.current_index();
        Some(&rest[..parser.current_index()])
    }

    /// Gives `visit` the string that comes next.
    #[inline(always)]
    fn string<T>(&mut self, visit: impl FnOnce(&str) -> T) -> Option<T> {
        let (bytes, start) = (self.text.as_bytes(), self.at + 1);
        let mut end = start;
        while let Some(word) = bytes.get(end..).and_then(|rest| rest.first_chunk()) {
            let word = u64::from_le_bytes(*word);
            let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
            let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
            let marks = (equal(b'"') | equal(b'\\') | below(word, b' ')) & (ONES << 7);
            end += marks.trailing_zeros() as usize / 8;
            if marks != 0 {
                break;
            }
        }
        if bytes.get(end) == Some(&b'"') {
            self.at = end + 1;
            return Some(visit(self.text.get(start..end)?));
        }
        let mut parser = parser(&self.text[self.at..]);
        let visited = visit(parser.known_str().ok()?);
        self.at += parser.current_index();
        Some(visited)
    }

    /// Consumes an integer of up to 18 digits, if one comes next.
    #[inline(always)]
    fn short_integer(&mut self) -> Option<i64> {
        let bytes = &self.text.as_bytes()[self.at..];
        let digits = bytes.strip_prefix(b"-").unwrap_or(bytes);
        let (mut count, mut size) = (0, 0);
        while let Some(digit @ b'0'..=b'9') = digits.get(count).filter(|_| count < 18) {
            (count, size) = (count + 1, size * 10 + i64::from(digit - b'0'));
        }
        let goes_on = matches!(digits.get(count), Some(b'0'..=b'9' | b'.' | b'e' | b'E'));
        if count == 0 || goes_on || (digits[0] == b'0' && count > 1) {
            return None;
        }
        self.at += bytes.len() - digits.len() + count;
        Some(if digits.len() < bytes.len() { -size } else { size })
    }

    /// Consumes a number with a point and no exponent, if one comes next.
    #[inline]
    fn plain_fraction(&mut self) -> Option<&'a str> {
        let bytes = self.text.as_bytes();
        let after_digits = |from: usize| from + bytes[from..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        let first = self.at + usize::from(bytes[self.at] == b'-');
        let point = after_digits(first);
        if point <= first || bytes.get(point) != Some(&b'.') {
            return None;
        }
        let end = after_digits(point + 1);
        let is_plain = end > point + 1
            && (bytes[first] != b'0' || point == first + 1)
            && !matches!(bytes.get(end), Some(b'e' | b'E'));
        if !is_plain {
            return None;
        }
        let start = std::mem::replace(&mut self.at, end);
        Some(&self.text[start..end])
    }

    #[inline(always)]
    fn value(&mut self, node: &mut Node, row: usize, depth: usize) -> Option<()> {
        let source = self.text;
        match self.peek()? {
            b'"' => self.string(|text| node.push_text(row, source, text, || Spelling::Text)),
            first @ (b'{' | b'[') if !matches!(node.body, Body::Raw(_)) => self.nested(first, node, row, depth + 1),
            _ => match self.short_integer() {
                Some(integer) => {
                    node.push_integer(row, integer);
                    Some(())
                }
                None => self.other(node, row),
            },
        }
    }

    fn other(&mut self, node: &mut Node, row: usize) -> Option<()> {
        if let Some(text) = self.plain_fraction() {
            node.push_text(row, self.text, text, || Spelling::of_number(text));
            return Some(());
        }
        let rest = &self.text[self.at..];
        let word = ["null", "true", "false"].into_iter().find(|word| rest.starts_with(word));
        self.at += word.map_or(0, str::len);
        match word.map(|word| &rest[..word.len()]).or_else(|| self.written())? {
            "null" => node.pad(row + 1),
            text @ ("true" | "false") => node.push_text(row, self.text, text, || Spelling::Boolean),
            text @ ("NaN" | "Infinity" | "-Infinity") => node.push_text(row, "", text, || Spelling::of_number("0.0")),
            text => match text.parse() {
                Ok(integer) => node.push_integer(row, integer),
                Err(_) => node.push_text(row, self.text, text, || Spelling::of_number(text)),
            },
        }
        Some(())
    }

    fn nested(&mut self, first: u8, node: &mut Node, row: usize, depth: usize) -> Option<()> {
        if depth > MAX_NESTING {
            return self.refuse(error!("a record may be nested at most {MAX_NESTING} deep"));
        }
        let is_map = matches!(&node.body, Body::List(list) if list.is_map);
        if first == b'{' && !is_map {
            return if node.start_struct(row) { self.fields(node, row, depth) } else { self.written().map(drop) };
        }
        if is_map && first == b'[' {
            node.body = Body::Mixed;
        }
        let Some(elements) = node.list_at(row) else { return self.written().map(drop) };
        let close = if is_map { b'}' } else { b']' };
        self.at += 1;
        let mut has_more = !self.take(close)?;
        while has_more {
            if is_map {
                self.entry(elements, depth)?
            } else {
                self.value(elements, elements.rows(), depth)?
            }
            has_more = self.has_more(close)?;
        }
        Some(())
    }

    /// Gives `visit` the key that comes next, and moves past its colon.
    fn key<T>(&mut self, visit: impl FnOnce(&str) -> T) -> Option<T> {
        self.peek().filter(|first| *first == b'"')?;
        let visited = self.string(visit)?;
        self.take(b':')?.then_some(visited)
    }

    #[inline(always)]
    fn fields(&mut self, node: &mut Node, row: usize, depth: usize) -> Option<()> {
        let Body::Struct(fields) = &mut node.body else { return None };
        let mut expected = 0;
        self.at += 1;
        let mut has_more = !self.take(b'}')?;
        while has_more {
            self.peek()?;
            let found = match fields.json_key_length(expected, &self.text.as_bytes()[self.at..]) {
                Some(length) => {
                    self.at += length;
                    Some(expected)
                }
                None => match self.key(|name| fields.position(name, expected))? {
                    Ok(found) => found,
                    Err(error) => return self.refuse(error),
                },
            };
            match found.map(|at| &mut fields.fields[at]) {
                Some((name, field)) if field.rows() > row => {
                    return self.refuse(error!("an object has the key `{name}` twice"));
                }
                Some((_, field)) => self.value(field, row, depth)?,
                None => _ = self.written()?,
            }
            expected = found.map_or(expected, |at| at + 1);
            has_more = self.has_more(b'}')?;
        }
        Some(())
    }

    fn entry(&mut self, entries: &mut Node, depth: usize) -> Option<()> {
        let row = entries.rows();
        entries.start_struct(row);
        let Body::Struct(entry) = &mut entries.body else { return None };
        self.key(|name| entry.fields[0].1.push_text(row, "", name, || Spelling::Text))?;
        self.value(&mut entry.fields[1].1, row, depth)
    }
}
