//! Decodes the rows of CSV files, one piece of text at a time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use base::{Error, Result, error};
use datafusion::arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, new_null_array};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::SchemaRef;
use runtime::{Activity, plan};
use types::{Caster, Convention, TextBuilder};

use super::CsvOptions;
use super::header::Header;
use super::records::{Field, Record, Records};
use crate::options::{TableOptions, Treatment};
use crate::read::bad_rows::{BadRow, Tolerance};
use crate::read::scan::{Batches, Decoder, FILE_SHIFT, Part};
use crate::read::typed::Parse;
use crate::read::window::{Origin, Window};
use crate::read::{heading, totals};

#[derive(Clone)]
pub struct CsvDecoder {
    pub table: TableOptions,
    /// The table's columns, followed by the column that holds each row's position.
    pub schema: SchemaRef,
    /// The files, keyed by their index among the load's inputs.
    pub files: Arc<BTreeMap<usize, File>>,
    /// The caster for each of the table's columns.
    pub casters: Vec<Caster>,
    /// Whether the load has set the bad rows aside already, so that a scan only leaves them out.
    pub skips_bad_rows: bool,
    pub tolerance: Arc<Tolerance>,
    pub activity: Arc<Activity>,
}

pub struct File {
    pub origin: Origin,
    pub header: Header,
    /// The index of the table's column for each named field of the file, or None if the table leaves the field out.
    pub columns: Vec<Option<usize>>,
}

/// What a piece of text held, besides the values.
#[derive(Default)]
pub struct Piece {
    /// The byte range of each row in the piece.
    bounds: Vec<Range<usize>>,
    /// How many bytes of the text were consumed.
    length: usize,
    pub bad_rows: Vec<BadRow>,
    /// How many of the rows are only delimiters.
    empty_rows: usize,
}

fn bad_row(window: &Window, text: &str, bounds: &Range<usize>, error: Error) -> BadRow {
    let record = text[bounds.clone()].trim_end_matches(['\r', '\n']).to_owned();
    BadRow { offset: window.start + bounds.start as u64, record, error }
}

impl CsvDecoder {
    /// Reads each column by the convention that its survey has found.
    pub fn follow(&mut self, conventions: &[Convention]) {
        for (caster, convention) in self.casters.iter_mut().zip(conventions) {
            *caster = caster.with(*convention);
        }
    }

    pub fn window(&self, part: &Part) -> Result<Window> {
        let file = &self.files[&part.file];
        let mut window = file.origin.window(part.bytes.clone())?;
        while window.start < file.header.rows_start && window.advance()? {
            window.consume(window.bytes().len().min((file.header.rows_start - window.start) as usize));
        }
        Ok(window)
    }

    /// Decodes the good rows of the next piece of text, in the `wanted` columns. Returns None at the end of the part.
    pub fn next_batch(
        &self,
        window: &mut Window,
        part: &Part,
        wanted: &[usize],
    ) -> Result<Option<(RecordBatch, Piece)>> {
        if !window.advance()? {
            return Ok(None);
        }
        let text = window.text()?;
        let columns = &self.files[&part.file].columns;
        let capacity = memchr::memchr_iter(b'\n', text.as_bytes()).count() + 1;
        let mut is_wanted = vec![false; self.schema.fields().len()];
        let mut fields = vec![None; self.schema.fields().len()];
        for &at in wanted {
            is_wanted[at] = true;
        }
        let builder = |(field, column): (usize, &Option<usize>)| {
            fields[column.filter(|&at| is_wanted[at])?] = Some(field);
            Some(TextBuilder::with_capacity(capacity))
        };
        let mut builders: Vec<_> = columns.iter().enumerate().map(builder).collect();
        let mut piece = self.split(window, text, part, &mut builders)?;
        let bounds = &piece.bounds;
        let mut is_good = vec![true; piece.bounds.len()];
        let mut column = |at: usize| {
            let field = &self.schema.fields()[at];
            match fields[at].and_then(|own| builders[own].take()) {
                Some(builder) => self.casters[at].typed(&(Arc::new(builder.finish()) as _), field, |row, error| {
                    if is_good[row] {
                        is_good[row] = false;
                        piece.bad_rows.push(bad_row(window, text, &bounds[row], error));
                    }
                }),
                None if field.name() != plan::POSITION => Ok(new_null_array(field.data_type(), bounds.len())),
                None => {
                    let first = ((part.file as i64) << FILE_SHIFT) + window.start as i64;
                    Ok(Arc::new(Int64Array::from_iter_values(bounds.iter().map(|bounds| first + bounds.start as i64)))
                        as ArrayRef)
                }
            }
        };
        let values = wanted.iter().map(|&at| column(at)).collect::<Result<_>>()?;
        let batch = types::batch(&Arc::new(self.schema.project(wanted)?), values, bounds.len())?;
        let rows =
            if piece.bad_rows.is_empty() { batch } else { filter_record_batch(&batch, &BooleanArray::from(is_good))? };
        window.consume(piece.length);
        Ok(Some((rows, piece)))
    }

    /// Gives each field of the whole records in `text` to its builder, if it has one.
    fn split(&self, window: &Window, text: &str, part: &Part, builders: &mut [Option<TextBuilder>]) -> Result<Piece> {
        let Header { options, width, .. } = &self.files[&part.file].header;
        let width = *width;
        let delimiter = options.delimiter();
        let keeps_empty_rows = self.table.empty_rows != Some(Treatment::Skip);
        let may_have_total = width > 1 && part.bytes.as_ref().is_none_or(|own| own.end == part.input.size);
        let is_no_value = |c: char| c.is_whitespace() || c == '"' || delimiter.contains(c);
        let last_row_end = if may_have_total { text.trim_end_matches(is_no_value).len() } else { usize::MAX };
        let mut records = Records::new(text, window.is_last, options);
        let mut piece = Piece::default();
        while !records.is_done() {
            let start = records.at;
            let mut has_stray = false;
            let mut record = records.next(|number, field| match (builders.get_mut(number), field) {
                (Some(Some(builder)), Field::Text(value)) => builder.push_from(text, value),
                (Some(Some(builder)), Field::Null) => builder.push_null(),
                (None, Field::Text(value)) => has_stray |= !value.is_empty(),
                _ => {}
            });
            let bounds = start..records.at;
            let line = || text[bounds.clone()].trim_end_matches(['\r', '\n']);
            if bounds.end >= last_row_end && start < last_row_end {
                let cells = cells(line(), options);
                let fail = |error| window.origin.fail(window.start + start as u64, error);
                if !window.is_last && totals::has_label(cells.iter().map(String::as_str)) {
                    // Only more text can show whether this row is the last.
                    (records.at, record) = (start, Record::Unfinished);
                } else if totals::is_left_out(&cells, &self.table).map_err(fail)? {
                    record = Record::Skipped { is_empty: false };
                }
            }
            let is_empty = bounds.len() <= width * delimiter.len() + 1 && line().split(delimiter).all(str::is_empty);
            match record {
                Record::Fields(count) if count == width && !has_stray && (keeps_empty_rows || !is_empty) => {
                    piece.empty_rows += usize::from(is_empty);
                    piece.bounds.push(bounds);
                }
                // In a file of one column, this is how a null is written.
                Record::Skipped { is_empty: true } if width == 1 && keeps_empty_rows => {
                    for builder in builders.iter_mut().flatten() {
                        builder.push_null();
                    }
                    piece.bounds.push(bounds);
                }
                other => {
                    for builder in builders.iter_mut().flatten() {
                        builder.truncate(piece.bounds.len());
                    }
                    let error = match other {
                        Record::Unfinished => break,
                        Record::Fields(count) if !is_empty && !line().trim().is_empty() => misshapen(count, width),
                        Record::Malformed(error) => error,
                        _ => continue,
                    };
                    piece.bad_rows.push(bad_row(window, text, &bounds, error));
                }
            }
        }
        Ok(Piece { length: records.at, ..piece })
    }
}

/// Returns the fields of one record.
fn cells(line: &str, options: &CsvOptions) -> Vec<String> {
    let mut cells = Vec::new();
    if !line.is_empty() {
        Records::new(line, true, options)
            .next(|_, field| cells.push(if let Field::Text(text) = field { text.into() } else { String::new() }));
    }
    cells
}

fn misshapen(fields: usize, expected: usize) -> Error {
    let error = error!("the number of fields in this row is {fields}, and should be {expected}");
    match expected {
        _ if fields == expected => error!("this row has a value past the last column that has a name")
            .hint(r#"name the column, or give headerRows="1" to keep it without a name"#),
        1 => error.hint(heading::TITLE_HINT),
        _ => error.hint("check the `delimiter`, and that fields which hold it are quoted"),
    }
}

impl Decoder for CsvDecoder {
    fn name(&self) -> &'static str {
        "csv"
    }

    fn decode(self: Arc<Self>, part: &Part, columns: Vec<usize>) -> Result<Batches> {
        let mut window = self.window(part)?;
        let part = part.clone();
        // A row is bad for any of its values, whichever columns this scan needs.
        let all: Vec<usize> = (0..self.schema.fields().len()).collect();
        let mut next = move || {
            let wanted = if self.skips_bad_rows { &all } else { &columns };
            let Some((rows, piece)) = self.next_batch(&mut window, &part, wanted)? else { return Ok(None) };
            if self.table.empty_rows.is_none() {
                self.activity
                    .note(piece.empty_rows, r#"of only delimiters read as nulls; emptyRows="skip" leaves them out"#);
            }
            if self.skips_bad_rows {
                return Ok(Some(rows.project(&columns)?));
            }
            self.tolerance.admit(piece.bad_rows, &window.origin)?;
            Ok(Some(rows))
        };
        Ok(Box::new(std::iter::from_fn(move || next().transpose())))
    }
}
