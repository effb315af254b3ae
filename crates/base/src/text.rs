//! Script text that remembers, for each byte, where it was written and whether a variable supplied it.
//!
//! The origin lets an error name its line after macros and variables are expanded. The other mark prevents injection: a
//! quote or a backslash that a variable supplied cannot end a string that was opened outside it.

use std::fmt;
use std::ops::{Deref, Range};

use crate::{Result, Span, bail};

const MAX_BYTES: usize = 32 << 20;
const NOWHERE: u32 = u32::MAX;

#[derive(Clone, Default)]
pub struct Text {
    string: String,
    marks: Vec<Mark>,
}

#[derive(Clone, Copy)]
struct Mark {
    origin: u32,
    /// How many substitutions brought this byte here.
    depth: u8,
}

/// How a language writes its strings.
#[derive(Clone, Copy)]
pub struct Quoting {
    /// A backslash escapes the next character, except between backticks.
    pub backslash: bool,
    /// `'''` opens a block in which nothing is escaped.
    pub blocks: bool,
    /// A quote is escaped by doubling it, even where a backslash would do.
    pub doubles_quotes: bool,
}

impl Quoting {
    pub const SCRIPT: Self = Self { backslash: true, blocks: true, doubles_quotes: false };
    pub const SPARK_SQL: Self = Self { backslash: true, blocks: false, doubles_quotes: false };
    pub const STANDARD_SQL: Self = Self { backslash: false, blocks: false, doubles_quotes: true };
}

impl Text {
    pub(crate) fn at(string: &str, start: u32) -> Self {
        let marks = (start..).take(string.len()).map(|origin| Mark { origin, depth: 0 }).collect();
        Self { string: string.to_owned(), marks }
    }

    pub fn check_size(bytes: usize) -> Result<()> {
        if bytes > MAX_BYTES {
            bail!("a script or a variable may hold at most {} MB of text", MAX_BYTES >> 20);
        }
        Ok(())
    }

    pub fn as_str(&self) -> &str {
        &self.string
    }

    pub fn slice(&self, range: Range<usize>) -> Self {
        Self { string: self.string[range.clone()].to_owned(), marks: self.marks[range].to_vec() }
    }

    pub fn span(&self) -> Option<Span> {
        self.span_of(0..self.len())
    }

    /// Returns where `range` was written. An empty range stands for the byte at its start, or else the last byte.
    pub fn span_of(&self, range: Range<usize>) -> Option<Span> {
        let first = range.start.min(self.len().checked_sub(1)?);
        let marks = &self.marks[first..range.end.clamp(first + 1, self.len())];
        let mut origins = marks.iter().map(|mark| mark.origin).filter(|origin| *origin != NOWHERE);
        let start = origins.next()?;
        Some(Span { start, end: origins.next_back().map_or(start, |last| last.max(start)) + 1 })
    }

    pub fn push_slice(&mut self, other: &Self, range: Range<usize>) {
        self.string.push_str(&other.string[range.clone()]);
        self.marks.extend_from_slice(&other.marks[range]);
    }

    /// Appends `string` as if it were the byte of `other` at `at`.
    pub fn push_as(&mut self, string: &str, other: &Self, at: usize) {
        self.string.push_str(string);
        self.marks.resize(self.string.len(), other.marks[at]);
    }

    /// Appends `value` in place of the placeholder that `template` holds at `hole`.
    pub fn push_value(&mut self, value: &Self, template: &Self, hole: Range<usize>) -> Result<()> {
        Self::check_size(self.len() + value.len())?;
        let hole = &template.marks[hole];
        self.string.push_str(value);
        self.marks.extend(value.marks.iter().enumerate().map(|(at, mark)| Mark {
            origin: hole[if at + 1 == value.len() && at > 0 { hole.len() - 1 } else { 0 }].origin,
            depth: mark.depth.saturating_add(hole[0].depth).saturating_add(1),
        }));
        Ok(())
    }

    /// Whether the script's author wrote the byte at `at`, and no variable or argument supplied it.
    fn is_written(&self, at: usize) -> bool {
        self.marks[at].depth == 0
    }

    /// Whether the byte at `at` has its usual meaning inside a string opened at `opening`.
    pub fn is_active(&self, at: usize, opening: usize) -> bool {
        self.marks.get(at).is_some_and(|mark| mark.depth <= self.marks[opening].depth)
    }

    /// Returns the end of the `${…}` that starts at `start`, if one does. Quotes inside it have no effect.
    pub fn placeholder_end(&self, start: usize) -> Option<usize> {
        const MAX_BYTES: usize = 512;
        let rest = self.as_bytes()[start..].strip_prefix(b"${").filter(|_| self.is_written(start))?;
        let stop = rest.iter().take(MAX_BYTES).position(|byte| b"}\n".contains(byte))?;
        (rest[stop] == b'}').then_some(start + stop + 3)
    }

    /// Returns the end of the comment that starts at `start`, if one does. The result is past the text's end if the
    /// comment is never closed.
    pub fn comment_end(&self, start: usize) -> Option<usize> {
        let rest = &self.as_bytes()[start..];
        if rest.starts_with(b"--") {
            return Some(start + rest.iter().position(|byte| *byte == b'\n').unwrap_or(rest.len()));
        }
        let mut open = 0;
        let mut at = 0;
        while at < rest.len() {
            match &rest[at..] {
                [b'/', b'*', ..] => (open, at) = (open + 1, at + 2),
                _ if open == 0 => return None,
                [b'*', b'/', ..] if open == 1 => return Some(start + at + 2),
                [b'*', b'/', ..] => (open, at) = (open - 1, at + 2),
                _ => at += 1,
            }
        }
        (open > 0).then_some(self.len() + 1)
    }

    /// Returns the end of the string whose opening quote is at `start`, or None if it is never closed.
    pub fn quoted_end(&self, start: usize, quoting: Quoting) -> Option<usize> {
        let bytes = self.as_bytes();
        let quote = bytes[start];
        let is = |at: usize, byte: u8| bytes.get(at) == Some(&byte) && self.is_active(at, start);
        let is_fence = |at: usize| (at..at + 3).all(|at| is(at, b'\''));
        if quoting.blocks && is_fence(start) {
            return (start + 3..bytes.len()).find(|&at| is_fence(at) && !is(at + 3, b'\'')).map(|at| at + 3);
        }
        let mut at = start + 1;
        while at < bytes.len() {
            let escapes = quoting.backslash && quote != b'`' && is(at, b'\\') && self.is_active(at + 1, start);
            match self.placeholder_end(at) {
                Some(end) => at = end,
                None if escapes || (quote == b'`' && is(at, quote) && is(at + 1, quote)) => at += 2,
                None if is(at, quote) => return Some(at + 1),
                None => at += 1,
            }
        }
        None
    }

    /// Returns this text as SQL for another parser, escaping whatever variables have put inside its strings.
    pub fn to_sql(&self, quoting: Quoting) -> Self {
        let mut sql = Self::default();
        let (mut at, mut copied) = (0, 0);
        while let Some(&quote) = self.as_bytes().get(at) {
            // In `5-${n}`, a negative value must not start a comment.
            if self.as_bytes()[at..].starts_with(b"--") && self.marks[at].depth != self.marks[at + 1].depth {
                at += 1;
                sql.push_slice(self, copied..at);
                sql.push_as(" ", self, at);
                copied = at;
                continue;
            }
            let Some(end) = b"'\"`".contains(&quote).then(|| self.quoted_end(at, quoting)).flatten() else {
                at = self.comment_end(at).unwrap_or(at + 1);
                continue;
            };
            let backslash = quoting.backslash && quote != b'`';
            let mut inside = at + 1;
            while inside < end - 1 {
                let byte = self.as_bytes()[inside];
                let is_backslash = backslash && byte == b'\\';
                if is_backslash && self.is_active(inside, at) && self.is_active(inside + 1, at) {
                    inside += 1;
                } else if is_backslash || (byte == quote && !self.is_active(inside, at)) {
                    sql.push_slice(self, copied..inside);
                    let is_doubled = quoting.doubles_quotes || !backslash;
                    sql.push_as(if is_doubled { &self[inside..=inside] } else { "\\" }, self, inside);
                    copied = inside;
                }
                inside += 1;
            }
            at = end;
        }
        sql.push_slice(self, copied..self.len());
        sql
    }
}

impl From<&str> for Text {
    /// Makes text that has no position in any script.
    fn from(string: &str) -> Self {
        Self { string: string.to_owned(), marks: vec![Mark { origin: NOWHERE, depth: 0 }; string.len()] }
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.string
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.string)
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.string.fmt(f)
    }
}
