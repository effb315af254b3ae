//! Cuts CSV text into records and fields.

use base::{Error, error};

use super::CsvOptions;

const ONES: u64 = u64::from_le_bytes([1; 8]);

pub enum Field<'a> {
    Null,
    Text(&'a str),
}

pub enum Record {
    /// A whole record with this many fields.
    Fields(usize),
    /// An empty line or a comment.
    Skipped {
        is_empty: bool,
    },
    Malformed(Error),
    /// The text ends inside the record, and more text is to come.
    Unfinished,
}

pub struct Records<'a> {
    text: &'a str,
    is_last: bool,
    options: &'a CsvOptions,
    delimiter: &'a [u8],
    unescaped: String,
    /// Where the next record starts.
    pub at: usize,
}

impl<'a> Records<'a> {
    pub fn new(text: &'a str, is_last: bool, options: &'a CsvOptions) -> Self {
        Self { text, is_last, options, delimiter: options.delimiter().as_bytes(), unescaped: String::new(), at: 0 }
    }

    pub fn is_done(&self) -> bool {
        self.at >= self.text.len()
    }

    /// Returns the offset of the first `wanted` byte from `at` on, or the length of the text. Fields are short, so this
    /// compares eight bytes at a time.
    #[inline(always)]
    fn find(&self, mut at: usize, wanted: [u8; 3]) -> usize {
        let bytes = self.text.as_bytes();
        while let Some(word) = bytes.get(at..).and_then(|rest| rest.first_chunk()) {
            let marks = |byte: u8| {
                let difference = u64::from_le_bytes(*word) ^ (ONES * u64::from(byte));
                difference.wrapping_sub(ONES) & !difference & (ONES << 7)
            };
            match marks(wanted[0]) | marks(wanted[1]) | marks(wanted[2]) {
                0 => at += 8,
                found => return at + found.trailing_zeros() as usize / 8,
            }
        }
        (at..bytes.len()).find(|&at| wanted.contains(&bytes[at])).unwrap_or(bytes.len())
    }

    #[inline(always)]
    fn is_delimiter(&self, at: usize) -> bool {
        let rest = &self.text.as_bytes()[at..];
        rest.first() == Some(&self.delimiter[0]) && (self.delimiter.len() == 1 || rest.starts_with(self.delimiter))
    }

    #[inline(always)]
    fn field_end(&self, mut at: usize) -> usize {
        loop {
            at = self.find(at, [self.delimiter[0], b'\n', b'\r']);
            if self.delimiter.len() == 1
                || self.text.as_bytes().get(at) != Some(&self.delimiter[0])
                || self.is_delimiter(at)
            {
                return at;
            }
            at += 1;
        }
    }

    fn after_spaces(&self, mut at: usize) -> usize {
        while matches!(self.text.as_bytes().get(at), Some(b' ' | b'\t')) && !self.is_delimiter(at) {
            at += 1;
        }
        at
    }

    /// Moves past the line break at `at`, unless what follows is needed to tell where the record ends.
    #[inline(always)]
    fn finish(&mut self, at: usize, record: Record) -> Record {
        self.at = match &self.text.as_bytes()[at..] {
            [] | [b'\r'] if !self.is_last => return Record::Unfinished,
            [b'\r', b'\n', ..] => at + 2,
            rest => at + rest.len().min(1),
        };
        record
    }

    /// Moves past one line, whatever it holds.
    pub fn skip_line(&mut self) -> Record {
        self.finish(self.find(self.at, [b'\n', b'\r', b'\r']), Record::Skipped { is_empty: false })
    }

    /// Reads a record, and gives each field to `visit` with its number.
    #[inline(always)]
    pub fn next(&mut self, mut visit: impl FnMut(usize, Field)) -> Record {
        let bytes = self.text.as_bytes();
        let options = self.options;
        let mut at = self.at;
        match bytes[at] {
            b'\n' | b'\r' => return self.finish(at, Record::Skipped { is_empty: true }),
            first if Some(first) == options.comment.0 => return self.skip_line(),
            _ => {}
        }
        let mut bad_row = None;
        for number in 0.. {
            if options.trims_start() {
                at = self.after_spaces(at);
            }
            match bytes.get(at).copied().filter(|first| Some(*first) == options.quote.0) {
                Some(quote) => match self.quoted(at + 1, quote) {
                    Some((text, end)) => {
                        visit(number, Field::Text(text.unwrap_or(&self.unescaped)));
                        at = self.field_end(end);
                        if at != end && self.after_spaces(end) != at {
                            bad_row =
                                Some(error!("field {} goes on after its closing quote", number + 1).hint(
                                    r#"a quote inside quotes is doubled, unless the option escape="\\" is given"#,
                                ));
                        }
                    }
                    None if !self.is_last => return Record::Unfinished,
                    None => {
                        self.skip_line();
                        return Record::Malformed(
                            error!("the quote that opens field {} is never closed", number + 1)
                                .hint(r#"give quote="" if quotes are plain text"#),
                        );
                    }
                },
                None => {
                    let end = self.field_end(at);
                    let text = if options.trims_end {
                        self.text[at..end].trim_end_matches([' ', '\t'])
                    } else {
                        &self.text[at..end]
                    };
                    visit(
                        number,
                        if text.is_empty() || text == options.null_value { Field::Null } else { Field::Text(text) },
                    );
                    at = end;
                }
            }
            if !self.is_delimiter(at) {
                return self.finish(at, bad_row.map_or(Record::Fields(number + 1), Record::Malformed));
            }
            at += self.delimiter.len();
        }
        Record::Unfinished
    }

    /// Reads a quoted field from `start`, and returns its text and the offset after its closing quote. The text is None
    /// if it had escapes, and is then in `self.unescaped`. Returns None if the quote is not closed.
    fn quoted(&mut self, start: usize, quote: u8) -> Option<(Option<&'a str>, usize)> {
        let bytes = self.text.as_bytes();
        let escape = self.options.escape().unwrap_or(quote);
        let (mut copied, mut at) = (start, start);
        self.unescaped.clear();
        loop {
            at = self.find(at, [quote, escape, quote]);
            let (this, next) = (*bytes.get(at)?, bytes.get(at + 1).copied());
            if next == Some(quote) || (this == escape && next == Some(escape)) {
                self.unescaped.push_str(&self.text[copied..at]);
                (copied, at) = (at + 1, at + 2);
            } else if this != quote {
                at += 1;
            } else if copied == start {
                return Some((Some(&self.text[start..at]), at + 1));
            } else {
                self.unescaped.push_str(&self.text[copied..at]);
                return Some((None, at + 1));
            }
        }
    }
}
