//! Goes through the rows of one sheet.

use base::{Error, Result, bail, error, names};
use calamine::{SheetType, SheetVisible};

use super::address::{MAX_COLUMNS, MAX_ROWS};
use super::book::{Cell, Cells, Workbook, damaged, too_large};
use super::cell::{self, Kind};
use super::{ErrorCells, ExcelOptions};

impl Workbook {
    /// Opens the sheet that the options choose, by its name or else by its number from 0. The default is the first
    /// visible sheet.
    pub fn sheet<'a>(&'a mut self, options: &'a ExcelOptions, has_null_marks: bool) -> Result<Sheet<'a>> {
        let all: Vec<_> = self.sheets().iter().filter(|own| own.typ == SheetType::WorkSheet).collect();
        let name = match options.sheet() {
            Some(name) => {
                let numbered = || all.get(name.parse::<usize>().ok()?);
                let found = all.iter().find(|own| names::same(&own.name, name)).or_else(numbered);
                found.ok_or_else(|| Error::unknown("sheet", name, all.iter().map(|own| &own.name)))?
            }
            None => (all.iter().find(|own| own.visible == SheetVisible::Visible).or(all.first()))
                .ok_or_else(|| error!("the workbook has no sheet of cells"))?,
        };
        let others = all.iter().filter(|own| own.visible == SheetVisible::Visible && own.name != name.name);
        let passed_over = others.filter(|_| options.sheet().is_none()).map(|own| own.name.clone()).collect();
        let name = name.name.clone();
        let is_1904 = self.is_1904();
        let bytes_left = self.max_bytes;
        let mut cells = self.cells(&name)?;
        let next = cells()?;
        Ok(Sheet { name, passed_over, cells, next, options, is_1904, has_null_marks, bytes_left, end: 0 })
    }
}

/// The cells of a row that have values.
#[derive(Default)]
pub struct Row {
    pub number: u32,
    pub text: String,
    /// Each cell's column, counted from the table's first, its kind, and where it ends in `text`.
    cells: Vec<(usize, Kind, usize)>,
}

impl Row {
    pub fn empty(number: u32) -> Self {
        Self { number, ..Self::default() }
    }

    pub fn cells(&self) -> impl Iterator<Item = (usize, Kind, &str)> {
        let mut start = 0;
        self.cells
            .iter()
            .map(move |&(column, kind, end)| (column, kind, &self.text[std::mem::replace(&mut start, end)..end]))
    }

    /// Returns a text for every column up to the row's last value.
    pub fn texts(&self) -> Vec<String> {
        let mut texts = vec![String::new(); self.cells.last().map_or(0, |(column, ..)| column + 1)];
        for (column, _, text) in self.cells() {
            texts[column] = text.to_owned();
        }
        texts
    }
}

pub struct Sheet<'a> {
    pub name: String,
    /// The other visible sheets, if the script chose none.
    pub passed_over: Vec<String>,
    cells: Cells<'a>,
    next: Option<Cell<'a>>,
    options: &'a ExcelOptions,
    is_1904: bool,
    /// Whether the error `#N/A` is the text that marks a missing value.
    has_null_marks: bool,
    /// How many more bytes of text the cells may have.
    bytes_left: u64,
    /// The row after the last one so far that has cells in the table, even empty ones.
    pub end: u32,
}

impl Sheet<'_> {
    /// Fills `row` with the next one that has a value within `dataAddress`, and says whether there was one.
    pub fn read(&mut self, row: &mut Row) -> Result<bool> {
        let ExcelOptions { address, error_cells, null_value, .. } = self.options;
        row.text.clear();
        row.cells.clear();
        while let Some(cell) = self.next.take_if(|cell| row.cells.is_empty() || cell.position.0 == row.number) {
            let (number, column) = cell.position;
            self.next = (self.cells)()?;
            if number >= MAX_ROWS || column >= MAX_COLUMNS {
                bail!("a sheet may have at most {MAX_ROWS} rows and {MAX_COLUMNS} columns");
            }
            if self.next.as_ref().is_some_and(|next| next.position <= cell.position) {
                return Err(damaged(error!("the cells after row {} are out of order", number + 1)));
            }
            if number >= address.rows.end {
                self.next = None;
            } else if number >= address.rows.start && address.columns.contains(&column) {
                (row.number, self.end) = (number, number + 1);
                let start = row.text.len();
                match cell::spell(&cell.value, cell.is_formula, self.is_1904, &mut row.text) {
                    Some(Kind::Error) if *error_cells == Some(ErrorCells::Null) => row.text.truncate(start),
                    Some(_) if null_value.as_deref() == Some(&row.text[start..]) => row.text.truncate(start),
                    Some(kind) => {
                        let is_mark = error_cells.is_none() && self.has_null_marks && &row.text[start..] == "#N/A";
                        let is_text = kind == Kind::Error && (*error_cells == Some(ErrorCells::Text) || is_mark);
                        let column = (column - address.columns.start) as usize;
                        row.cells.push((column, if is_text { Kind::Text } else { kind }, row.text.len()));
                    }
                    None => {}
                }
                self.bytes_left = self.bytes_left.checked_sub((row.text.len() - start) as u64).ok_or_else(too_large)?;
            }
        }
        Ok(!row.cells.is_empty())
    }
}
