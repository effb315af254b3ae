//! Splits a script's own SQL into tokens, without parsing it, since each server has a grammar of its own.

use std::ops::Range;

use base::{Quoting, Text};

use crate::config::Product;

/// The words, quoted texts and signs of some SQL, without its spaces and comments.
pub struct Tokens<'a> {
    pub sql: &'a Text,
    pub ranges: Vec<Range<usize>>,
}

impl<'a> Tokens<'a> {
    pub fn of(sql: &'a Text, product: Product, quoting: Quoting) -> Self {
        let mut ranges = Vec::new();
        let mut at = 0;
        while let Some(first) = sql[at..].chars().next() {
            let rest = &sql[at..];
            let run = |is_part: fn(char) -> bool| at + rest.find(|next| !is_part(next)).unwrap_or(rest.len());
            let skipped = match first {
                '#' if product == Product::MySql => Some(run(|next| next != '\n')),
                _ if first.is_whitespace() => Some(run(char::is_whitespace)),
                _ => sql.comment_end(at),
            };
            if let Some(end) = skipped {
                at = end.min(sql.len());
                continue;
            }
            let end = match first {
                '\'' | '"' | '`' => sql.quoted_end(at, quoting),
                '$' if product == Product::Postgres => dollar_quoted_length(rest).map(|length| at + length),
                '<' | '>' | '=' | '!' => Some(run(|next| "<>=!".contains(next))),
                _ if is_in_word(first) => Some(run(|next| is_in_word(next) || next == '$')),
                _ => None,
            };
            let end = end.unwrap_or(at + first.len_utf8());
            ranges.push(at..end);
            at = end;
        }
        Self { sql, ranges }
    }

    pub fn count(&self) -> usize {
        self.ranges.len()
    }

    /// Returns a token's text, which is empty for a position outside the SQL.
    pub fn text(&self, at: usize) -> &'a str {
        self.ranges.get(at).map_or("", |range| &self.sql[range.clone()])
    }

    /// Returns the position `steps` before `at`, which may lie outside the SQL.
    pub fn before(at: usize, steps: usize) -> usize {
        at.wrapping_sub(steps)
    }

    /// Tells whether a token is one of the `words`, which spaces separate, in any letter case.
    pub fn is(&self, at: usize, words: &str) -> bool {
        words.split(' ').any(|word| word.eq_ignore_ascii_case(self.text(at)))
    }

    /// Returns the tokens of each statement.
    pub fn statements(&self) -> Vec<Range<usize>> {
        let mut start = 0;
        let ends = (0..=self.count()).filter(|at| *at == self.count() || self.is(*at, ";"));
        ends.map(|end| std::mem::replace(&mut start, end + 1)..end).filter(|range| !range.is_empty()).collect()
    }

    /// Walks back from a token over those that are in the same brackets, and ends with the opening bracket.
    pub fn siblings_before(&self, at: usize) -> Vec<usize> {
        let mut found = Vec::new();
        let mut depth = 0;
        for earlier in (0..at).rev() {
            depth += i32::from(self.is(earlier, ")"));
            if depth == 0 {
                found.push(earlier);
            }
            depth -= i32::from(self.is(earlier, "("));
            if depth < 0 || self.is(earlier, ";") {
                break;
            }
        }
        found
    }

    /// Returns the brackets that are open at a token, innermost first.
    pub fn open_brackets(&self, mut at: usize) -> Vec<usize> {
        let mut brackets = Vec::new();
        while let Some(bracket) = self.siblings_before(at).pop().filter(|last| self.is(*last, "(")) {
            brackets.push(bracket);
            at = bracket;
        }
        brackets
    }

    /// Returns the SQL of some tokens, in which each of the `changes` replaces a run of them.
    pub fn rewritten(&self, within: Range<usize>, mut changes: Vec<(Range<usize>, String)>) -> String {
        let Some(first) = self.ranges.get(within.start) else { return String::new() };
        changes.sort_by_key(|(tokens, _)| tokens.start);
        changes.dedup();
        let mut sql = String::new();
        let mut copied = first.start;
        for (tokens, replacement) in changes {
            sql += &self.sql[copied..self.ranges[tokens.start].start];
            sql += &replacement;
            copied = self.ranges[tokens.end - 1].end;
        }
        sql + &self.sql[copied..self.ranges[within.end - 1].end]
    }

    /// Returns the whole SQL with the `changes`. It keeps comments at either end, which MySQL may take for code.
    pub fn changed(&self, changes: Vec<(Range<usize>, String)>) -> String {
        match self.ranges.first().zip(self.ranges.last()) {
            Some((first, last)) => {
                [&self.sql[..first.start], &self.rewritten(0..self.count(), changes), &self.sql[last.end..]].concat()
            }
            None => self.sql.to_string(),
        }
    }
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Measures a string such as `$tag$text$tag$` at the start of `sql`.
fn dollar_quoted_length(sql: &str) -> Option<usize> {
    let tag = sql.get(..=sql[1..].find(|next| !is_in_word(next))? + 1).filter(|tag| tag.ends_with('$'))?;
    Some(sql[tag.len()..].find(tag)? + 2 * tag.len())
}
