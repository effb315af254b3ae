//! Reads the start of a CSV file, to find its delimiter, its column names and where its rows begin.

use std::ops::Range;

use base::{Error, Result, bail, error};

use super::CsvOptions;
use super::records::{Field, Record, Records};
use crate::options::TableOptions;
use crate::read::heading::{self, SAMPLE_ROWS};
use crate::read::window::Origin;

pub const OTHER_DELIMITERS: [u8; 3] = [b';', b'\t', b'|'];
const MAX_COLUMNS: usize = 20_000;

pub struct Header {
    /// The options for this file. They hold the detected delimiter, unless the script gave one.
    pub options: CsvOptions,
    /// The column names, with `_c0` and so on where the file gives none. An empty file has no names.
    pub names: Vec<String>,
    /// How many fields a row has. Those past the names come from delimiters that end each line.
    pub width: usize,
    /// The offset in the file's text at which the rows start.
    pub rows_start: u64,
    /// The first rows below the header.
    pub sample: Vec<Vec<String>>,
    /// How many rows above the header were taken for a title.
    pub title_rows: usize,
    /// Whether the spaces after the file's delimiters are skipped, though no option said so.
    pub is_padded: bool,
}

impl Header {
    fn new(options: CsvOptions, names: Vec<String>, rows_start: usize) -> Self {
        let width = names.len();
        let rows_start = rows_start as u64;
        Self { options, names, width, rows_start, sample: Vec::new(), title_rows: 0, is_padded: false }
    }
}

/// The first records of a file.
#[derive(Default)]
struct FirstRecords {
    fields: Vec<Vec<String>>,
    bounds: Vec<Range<usize>>,
    /// The error in the first record, if that is malformed.
    first_error: Option<Error>,
    /// Where the first line after the skipped ones starts.
    start: Option<usize>,
}

pub fn read(origin: &Origin, options: &CsvOptions, table: &TableOptions, has_schema: bool) -> Result<Header> {
    let mut window = origin.window(None)?;
    while window.advance()? {
        let text = window.text()?;
        let mut options = options.clone();
        // Excel's own way to name the delimiter.
        let declared = text.strip_prefix("sep=").and_then(|rest| rest.split(['\r', '\n']).next());
        let declared = declared.filter(|own| own.len() == 1 && !own.contains(char::is_alphanumeric));
        options.delimiter = options.delimiter.or(declared.map(String::from));
        let skipped = table.skip_rows.unwrap_or(0).max(declared.is_some().into());
        let scan_from = |start, skipped, options: &CsvOptions| {
            let mut records = Records::new(text, window.is_last, options);
            records.at = start;
            FirstRecords::of(records, window.is_last, skipped, table)
        };
        let title = heading::may_have_title(table).then(|| title(&options, |options| scan_from(0, skipped, options)));
        let (title_rows, start) = title.flatten().unwrap_or_default();
        let scan = |options: &CsvOptions| scan_from(start, if title_rows > 0 { 0 } else { skipped }, options);
        let Some(mut top) = scan(&options) else { continue };
        let Some(first) = top.bounds.first().cloned() else {
            // Without a header, even an empty line may be a row: a null in a file of one column.
            let nulls = top.start.filter(|_| !table.header && options.comment.0.is_none());
            let names: Vec<_> = nulls.iter().map(|_| heading::unnamed(0)).collect();
            return Ok(Header::new(options, names, nulls.unwrap_or(0)));
        };
        let fail = |error| origin.fail(first.start as u64, error);
        if let Some(delimiter) = top.other_delimiter(text, &options, table).map_err(fail)? {
            options.delimiter = Some(char::from(delimiter).into());
            let Some(again) = scan(&options).filter(|again| !again.fields.is_empty()) else { continue };
            top = again;
        }
        let is_padded = options.trims_start.is_none() && top.is_padded(text, &options, table);
        if is_padded {
            options.trims_start = Some(true);
            let Some(again) = scan(&options).filter(|again| !again.fields.is_empty()) else { continue };
            top = again;
        }
        return Ok(Header { title_rows, is_padded, ..top.header(options, table, has_schema).map_err(fail)? });
    }
    Ok(Header::new(options.clone(), Vec::new(), 0))
}

/// Returns how many rows a title has, and where the header below it starts. A title hides the delimiter, so each
/// usual one is tried.
fn title(options: &CsvOptions, scan: impl Fn(&CsvOptions) -> Option<FirstRecords>) -> Option<(usize, usize)> {
    let delimiters = match &options.delimiter {
        Some(given) => vec![given.clone()],
        None => [b','].into_iter().chain(OTHER_DELIMITERS).map(|byte| char::from(byte).into()).collect(),
    };
    let mut found = None;
    let mut widest = 0;
    // Spaces after the delimiters hide the quotes that follow them, so each delimiter is also tried with such spaces.
    let trims = [options.trims_start, options.trims_start.or(Some(true))];
    for (delimiter, trims_start) in delimiters.iter().flat_map(|delimiter| trims.map(|trims| (delimiter, trims))) {
        let mut top = scan(&CsvOptions { delimiter: Some(delimiter.clone()), trims_start, ..options.clone() })?;
        // A row with too many fields is a bad row, and adds no column.
        let mut widths: Vec<_> = top.fields.iter().map(Vec::len).filter(|width| *width > 1).collect();
        widths.sort_unstable();
        let usual = widths.get(widths.len() / 2).copied().unwrap_or(1);
        for row in &mut top.fields {
            row.truncate(usual);
        }
        let rows = heading::title_rows(&top.fields, |row| top.bounds[row - 1].end < top.bounds[row].start);
        let starts_with_table = match &top.fields[..] {
            [first, second, ..] => {
                first.iter().filter(|name| !name.is_empty()).count() > 1 && first.len() == second.len()
            }
            _ => false,
        };
        if rows == 0 && starts_with_table {
            return None;
        }
        if rows > 0 && top.fields[rows].len() > widest {
            found = Some((rows, top.bounds[rows].start));
            widest = top.fields[rows].len();
        }
    }
    found
}

impl FirstRecords {
    /// Reads the first records after `skipped` lines. Returns None if more text is needed.
    fn of(mut records: Records, is_last: bool, mut skipped: usize, table: &TableOptions) -> Option<Self> {
        let mut top = Self::default();
        let header_rows = table.header_rows.unwrap_or(1);
        while !records.is_done() && top.fields.len() < SAMPLE_ROWS.max(header_rows) {
            let start = records.at;
            let mut fields = Vec::new();
            let record = match skipped {
                0 => records.next(|number, field| {
                    let text = if let Field::Text(text) = field { text } else { "" };
                    if number <= MAX_COLUMNS {
                        fields.push(text.to_owned());
                    }
                }),
                _ => records.skip_line(),
            };
            if top.start.is_none() && skipped == 0 {
                top.start = Some(start);
            }
            skipped = skipped.saturating_sub(1);
            let is_above_header = table.header && top.fields.is_empty();
            match record {
                Record::Unfinished => break,
                Record::Skipped { .. } => {}
                Record::Fields(_) if is_above_header && fields.iter().all(|field| field.trim().is_empty()) => {}
                record => {
                    if let (Record::Malformed(error), true) = (record, top.fields.is_empty()) {
                        top.first_error = Some(error);
                    }
                    top.fields.push(fields);
                    top.bounds.push(start..records.at);
                }
            }
        }
        (is_last || top.fields.len() >= header_rows).then_some(top)
    }

    /// Detects a delimiter other than the comma. Returns it if the header leaves no doubt, and fails if the rows only
    /// suggest it.
    fn other_delimiter(&self, text: &str, options: &CsvOptions, table: &TableOptions) -> Result<Option<u8>> {
        if text[self.bounds[0].clone()].contains('\0') {
            return Err(error!("this is not text, or not UTF-8")
                .hint(r#"check the format, or give `encoding`, such as encoding="utf-16le""#));
        }
        let bare = |bounds: &Range<usize>| outside_quotes(&text[bounds.clone()], options);
        let count = |line: &[u8], byte: u8| memchr::memchr_iter(byte, line).count();
        let first = bare(&self.bounds[0]);
        let mut others = OTHER_DELIMITERS.map(|byte| (count(&first, byte), byte));
        others.sort();
        let ([_, (second_count, _), (max_count @ 1.., other)], None) = (others, &options.delimiter) else {
            return Ok(None);
        };
        let commas = count(&first, b',');
        if table.header && commas == 0 && second_count == 0 {
            return Ok(Some(other));
        }
        let lines: Vec<_> = self.bounds.iter().map(bare).filter(|line| !line.trim_ascii().is_empty()).collect();
        let is_steady = |byte: u8| lines.iter().all(|line| count(line, byte) == count(&first, byte));
        let are_decimal_marks = |line: &Vec<u8>| {
            let is_digit = |at: usize| line.get(at).is_some_and(u8::is_ascii_digit);
            memchr::memchr_iter(b',', line).all(|at| is_digit(at.wrapping_sub(1)) && is_digit(at + 1))
        };
        let are_commas_text = commas == 0
            || !is_steady(b',')
            || (table.header && max_count > commas)
            || (other != b'|' && max_count >= commas && lines.iter().all(are_decimal_marks));
        if !(is_steady(other) && are_commas_text) {
            return Ok(None);
        }
        let spelt = other.escape_ascii();
        Err(error!("the fields seem to be separated by `{spelt}`, not by commas")
            .hint(format!(r#"give delimiter="{spelt}", or delimiter="," if that is meant"#)))
    }

    /// Whether a space follows every delimiter of the header and of some row, or else of all the first rows.
    fn is_padded(&self, text: &str, options: &CsvOptions, table: &TableOptions) -> bool {
        let has_spaces = |bounds: &Range<usize>| {
            let line = String::from_utf8_lossy(&outside_quotes(&text[bounds.clone()], options)).into_owned();
            let line = line.trim_end_matches(['\r', '\n']).trim_end_matches(options.delimiter());
            let mut fields = line.split(options.delimiter()).skip(1).peekable();
            fields.peek().is_some() && fields.all(|field| field.starts_with(' '))
        };
        match &self.bounds[..] {
            [header, rows @ ..] if table.header => has_spaces(header) && rows.iter().any(has_spaces),
            rows => rows.len() > 1 && rows.iter().all(has_spaces),
        }
    }

    fn header(self, options: CsvOptions, table: &TableOptions, has_schema: bool) -> Result<Header> {
        if let Some(error) = self.first_error {
            return Err(error);
        }
        let width = self.fields[0].len();
        if width > MAX_COLUMNS {
            bail!("a file may have at most {MAX_COLUMNS} columns");
        }
        if !table.header {
            let names = (0..width).map(heading::unnamed).collect();
            return Ok(Header { sample: self.fields, ..Header::new(options, names, self.start.unwrap_or(0)) });
        }
        let usual = self.fields[self.fields.len() - 1].len();
        let like_last = self.fields.iter().filter(|row| row.len() == usual).count();
        if table.header_rows.is_none() && usual > width && like_last > 1 && like_last * 2 > self.fields.len() {
            return Err(error!("the number of fields in the header is {width}, and in the rows below it {usual}")
                .hint(heading::TITLE_HINT));
        }
        // Other rows of the wrong length are left to the scan, which can set them aside.
        let mut sample: Vec<_> = self.fields.into_iter().filter(|row| row.len() == width).collect();
        let mut names = heading::names(&sample, table, has_schema)?;
        let is_unused = |at: usize| table.header_rows.is_none() && sample.iter().all(|row| row[at].is_empty());
        names.truncate((0..width).rfind(|&at| !is_unused(at)).map_or(0, |last| last + 1));
        let last = &self.bounds[table.header_rows.unwrap_or(1).min(self.bounds.len()) - 1];
        sample.drain(..table.header_rows.unwrap_or(1).min(sample.len()));
        Ok(Header { width, sample, ..Header::new(options, heading::filled(names), last.end) })
    }
}

fn outside_quotes(line: &str, options: &CsvOptions) -> Vec<u8> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let is_outside = |byte: &u8| {
        let is = |special: Option<u8>| !is_escaped && special == Some(*byte);
        (is_quoted, is_escaped) = (is_quoted ^ is(options.quote.0), is_quoted && is(options.escape()));
        !is_quoted
    };
    line.bytes().filter(is_outside).collect()
}
