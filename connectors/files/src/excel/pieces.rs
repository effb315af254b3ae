//! Gathers a sheet's rows into pieces of a table.

use std::sync::Arc;

use base::{Error, Result, bail, error};
use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{DataType, FieldRef, Schema};
use runtime::{Activity, Spool};
use types::{DecimalMark, Presumption, Spelling, Survey, TextBuilder};

use super::address::letters;
use super::cell::{DIGITS, Kind, Values};
use super::sheet::Row;
use crate::read::bad_rows::BadRow;
use crate::read::heading;
use crate::read::inference::Inferred;
use crate::read::nested::Piece;
use crate::read::typed::Parse;

const PIECE_CELLS: usize = 256 << 10;
const PIECE_BYTES: usize = 8 << 20;
/// The limit on rows times columns. Empty cells count, since they take no room in the file but some in the table.
const MAX_CELLS: usize = 200_000_000;

/// What the cells of a column have shown about its type.
#[derive(Default)]
pub struct Evidence {
    survey: Survey,
    /// Whether any cell was not a text cell.
    has_values: bool,
    /// Whether any number cell had a fraction, which its text spells with a point.
    pub has_points: bool,
}

impl Evidence {
    pub fn merge(&mut self, other: Self) {
        self.survey.merge(other.survey);
        self.has_values |= other.has_values;
        self.has_points |= other.has_points;
    }

    /// Infers the column's type. A column of text cells was meant as text, even if they are all digits. Dates, and
    /// numbers with marks that the spreadsheet did not understand, are converted all the same.
    pub fn inferred(&self, name: &str, activity: &Activity) -> Inferred {
        let survey = &self.survey;
        if !(self.has_values || survey.kinds.moments > 0 || survey.needs_convention() || survey.is_text()) {
            return Inferred::default();
        }
        // A spreadsheet that has kept `1.250` as text may well use decimal commas.
        Inferred::of(name, survey, Presumption::Neither, activity)
    }
}

#[derive(Default)]
pub struct Column {
    /// The column's field. It is None if the column is left out, or so far has neither a name nor a value.
    pub field: Option<FieldRef>,
    pub evidence: Evidence,
    texts: Option<TextBuilder>,
}

impl Column {
    pub fn of(field: Option<FieldRef>) -> Self {
        Self { field, ..Self::default() }
    }
}

/// What becomes of a value in a column that has no field.
#[derive(Clone, Copy, PartialEq)]
pub enum ExtraColumns {
    Added,
    LeftOut,
    Refused,
}

pub struct Pieces<'a> {
    pub file: usize,
    pub spool: &'a Spool,
    pub values: &'a Values,
    pub infers: bool,
    pub others: ExtraColumns,
    pub first_column: u32,
    pub columns: Vec<Column>,
    pub gathered: Gathered,
}

#[derive(Default)]
pub struct Gathered {
    pub pieces: Vec<Piece>,
    /// The bad rows, whose offsets are row numbers in the sheet.
    pub bad_rows: Vec<BadRow>,
    pub rows: usize,
    /// The sheet's row number for each row of the open piece.
    numbers: Vec<u32>,
    bytes: usize,
}

impl Pieces<'_> {
    /// Returns the reason why the row cannot be read, if there is one.
    fn row_error(&self, row: &Row) -> Option<Error> {
        row.cells().find_map(|(at, kind, text)| {
            let cell = || format!("the cell {}{}", letters(self.first_column + at as u32), row.number + 1);
            let has_field = self.columns.get(at).is_some_and(|column| column.field.is_some());
            match kind {
                _ if !has_field && self.others == ExtraColumns::LeftOut => None,
                _ if !has_field && self.others == ExtraColumns::Refused => Some(
                    error!("{} is past the last column of `schema`", cell())
                        .hint("add the column, or leave it out with `dataAddress`"),
                ),
                Kind::Error => Some(
                    error!("{} holds the error {text}", cell()).hint(r#"give errorCells="null" or errorCells="text""#),
                ),
                Kind::Unreadable => {
                    Some(error!("{} holds {text}", cell()).hint("open it in Excel, correct it and save"))
                }
                _ => None,
            }
        })
    }

    pub fn push(&mut self, row: &Row) -> Result<()> {
        if let Some(error) = self.row_error(row) {
            self.gathered.bad_rows.push(BadRow { offset: row.number.into(), record: row.texts().join(","), error });
            return Ok(());
        }
        let place = self.gathered.numbers.len();
        for (at, kind, text) in row.cells() {
            if at >= self.columns.len() {
                self.columns.resize_with(at + 1, Column::default);
            }
            let column = &mut self.columns[at];
            let field = match &column.field {
                None if self.others != ExtraColumns::Added => continue,
                _ => column.field.get_or_insert_with(|| types::field(heading::unnamed(at), types::TEXT)),
            };
            let texts = column.texts.get_or_insert_with(|| TextBuilder::with_capacity(0));
            texts.pad(place);
            let spellings = &self.values.0.spellings;
            let is_decimal = matches!(field.data_type(), DataType::Decimal128(..));
            let shown = if kind == Kind::Number && is_decimal { as_shown(text) } else { None };
            // Number cells are read with the text cells, and so need the same decimal mark.
            let has_comma = spellings.convention.mark == Some(DecimalMark::Comma)
                && kind == Kind::Number
                && (self.infers || field.data_type().is_numeric());
            match (shown, has_comma) {
                (shown, true) => texts.push(&shown.as_deref().unwrap_or(text).replace('.', ",")),
                (Some(shown), _) => texts.push(&shown),
                _ => texts.push_from(&row.text, text),
            }
            let Evidence { survey, has_values, has_points } = &mut column.evidence;
            *has_points = *has_points || (kind == Kind::Number && text.contains('.'));
            if self.infers && !survey.is_settled_as_text() {
                *has_values |= kind != Kind::Text;
                match kind {
                    Kind::Number if has_comma => survey.add(&text.replace('.', ","), spellings),
                    Kind::Number => survey.add_typed(Spelling::of_number(text)),
                    Kind::Boolean => survey.add_typed(Spelling::Boolean),
                    Kind::Date => survey.add_typed(Spelling::Date),
                    Kind::Timestamp => survey.add_typed(Spelling::Timestamp),
                    _ => survey.add(text, spellings),
                }
            }
        }
        let gathered = &mut self.gathered;
        gathered.numbers.push(row.number);
        gathered.rows += 1;
        gathered.bytes += row.text.len();
        if gathered.rows * self.columns.len() > MAX_CELLS {
            bail!("a table may have at most {MAX_CELLS} cells, empty ones included; narrow it with `dataAddress`");
        }
        let is_full = gathered.numbers.len() * self.columns.len() >= PIECE_CELLS || gathered.bytes >= PIECE_BYTES;
        if is_full { self.close_piece() } else { Ok(()) }
    }

    /// Stores the rows since the last piece, in the columns that had values.
    pub fn close_piece(&mut self) -> Result<()> {
        let numbers = std::mem::take(&mut self.gathered.numbers);
        self.gathered.bytes = 0;
        let finished = self.columns.iter_mut().filter_map(|column| {
            let mut texts = column.texts.take()?;
            texts.pad(numbers.len());
            Some((column.field.clone()?, Arc::new(texts.finish()) as ArrayRef))
        });
        let (fields, texts): (Vec<_>, Vec<_>) = finished.unzip();
        let mut is_good = vec![true; numbers.len()];
        let mut refuse = |row: usize, error| {
            if std::mem::take(&mut is_good[row]) {
                let record = texts.iter().map(|texts| texts.as_string_view().value(row)).collect::<Vec<_>>().join(",");
                self.gathered.bad_rows.push(BadRow { offset: numbers[row].into(), record, error });
            }
        };
        let values = fields.iter().zip(&texts).map(|(field, texts)| self.values.typed(texts, field, &mut refuse));
        let values = values.collect::<Result<_>>()?;
        let batch: RecordBatch = types::batch(&Arc::new(Schema::new(fields)), values, numbers.len())?;
        let rows = self.spool.store(filter_record_batch(&batch, &BooleanArray::from(is_good))?)?;
        self.gathered.pieces.push(Piece { file: self.file, rows });
        Ok(())
    }
}

/// Rounds a fraction to the digits that Excel shows, which drops the binary noise that a formula leaves. Returns None
/// if the number needs no rounding.
fn as_shown(number: &str) -> Option<String> {
    let is_noisy = number.len() > DIGITS as usize + 1 && number.contains('.');
    if !is_noisy {
        return None;
    }
    Some(format!("{:.*e}", DIGITS as usize - 1, number.parse::<f64>().ok()?))
}
