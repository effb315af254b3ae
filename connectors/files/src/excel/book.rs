//! Opens a workbook of any kind, within limits, and gives the cells of one sheet.

use std::io::Cursor;

use base::{Error, Result, error};
use bytes::Bytes;
use calamine::{Data, DataRef, Ods, Reader, Sheets, Xls, XlsError, Xlsb, Xlsx};
use zip::ZipArchive;
use zip::result::ZipResult;

use super::MAX_UNPACKED_BYTES;
use crate::read::Input;

/// A workbook's parts, and the text of its cells, may each be this many times the size of its file.
const MAX_GROWTH: u64 = 200;
const ALWAYS_ALLOWED_BYTES: u64 = 256 << 20;

pub struct Workbook {
    parts: Sheets<Cursor<Bytes>>,
    pub max_bytes: u64,
}

pub struct Cell<'a> {
    /// The row and the column, from 0.
    pub position: (u32, u32),
    pub value: DataRef<'a>,
    pub is_formula: bool,
}

/// Gives the next cell of a sheet, row by row.
pub type Cells<'a> = Box<dyn FnMut() -> Result<Option<Cell<'a>>> + 'a>;

pub fn too_large() -> Error {
    error!(
        "a workbook may expand to {} MB or {MAX_GROWTH} times its size, and never to 4 GB; this one is larger",
        ALWAYS_ALLOWED_BYTES >> 20
    )
    .hint("save the sheet as CSV")
}

pub fn damaged(cause: impl Into<Error>) -> Error {
    cause.into().within("the workbook is cut short or damaged")
}

fn has(bytes: &[u8], name: &[u8]) -> bool {
    memchr::memmem::rfind(bytes, name).is_some()
}

/// Opens a compound file, which holds either an `.xls` workbook or a newer one that is encrypted.
fn open_compound_file(bytes: Bytes) -> Result<Xls<Cursor<Bytes>>> {
    let encrypted: Vec<u8> = "EncryptedPackage".encode_utf16().flat_map(u16::to_le_bytes).collect();
    Xls::new(Cursor::new(bytes.clone())).map_err(|error| {
        if matches!(error, XlsError::Password) || has(&bytes, &encrypted) {
            return error!("the workbook has a password").hint("save it without one");
        }
        Error::from(error).within("the `.xls` workbook is cut short or damaged")
    })
}

/// Adds up the sizes that the archive's entries declare. The reader stops an entry that outgrows its declared size.
fn unpacked_bytes(archive: &[u8]) -> ZipResult<u64> {
    let mut archive = ZipArchive::new(Cursor::new(archive))?;
    (0..archive.len()).try_fold(0_u64, |sum, entry| Ok(sum.saturating_add(archive.by_index_raw(entry)?.size())))
}

impl Workbook {
    /// Tells the kind of workbook by the file's content, since names are often wrong.
    pub fn open(input: &Input) -> Result<Self> {
        let bytes = input.bytes(0..input.size)?;
        let max_bytes = (input.size * MAX_GROWTH).clamp(ALWAYS_ALLOWED_BYTES, MAX_UNPACKED_BYTES);
        if bytes.starts_with(b"\xd0\xcf\x11\xe0") {
            return Ok(Self { parts: Sheets::Xls(open_compound_file(bytes)?), max_bytes });
        }
        if !bytes.starts_with(b"PK") {
            return Err(error!("this is not an `.xlsx`, `.xlsb`, `.xls` or `.ods` workbook")
                .hint("if it is text, load it as `csv` or `xml`"));
        }
        if unpacked_bytes(&bytes).map_err(damaged)? > max_bytes {
            return Err(too_large());
        }
        let is_xlsx = has(&bytes, b"xl/workbook.xml");
        let parts = if !is_xlsx && has(&bytes, b"xl/workbook.bin") {
            Sheets::Xlsb(Xlsb::new(Cursor::new(bytes)).map_err(damaged)?)
        } else if !is_xlsx && has(&bytes, b"META-INF/manifest.xml") {
            Sheets::Ods(Ods::new(Cursor::new(bytes))?)
        } else {
            Sheets::Xlsx(Xlsx::new(Cursor::new(bytes)).map_err(damaged)?)
        };
        Ok(Self { parts, max_bytes })
    }

    pub fn sheets(&self) -> &[calamine::Sheet] {
        self.parts.sheets_metadata()
    }

    /// Whether the workbook's dates count from 1904.
    pub fn is_1904(&self) -> bool {
        match &self.parts {
            Sheets::Xlsx(parts) => parts.has_1904_epoch(),
            Sheets::Xlsb(parts) => parts.has_1904_epoch(),
            Sheets::Xls(parts) => parts.has_1904_epoch(),
            Sheets::Ods(_) => false,
        }
    }

    pub fn cells(&mut self, sheet: &str) -> Result<Cells<'_>> {
        Ok(match &mut self.parts {
            Sheets::Xlsx(parts) => {
                let mut cells = parts.worksheet_cells_reader(sheet).map_err(damaged)?;
                Box::new(move || {
                    let cell = cells.next_cell_with_formula_metadata().map_err(damaged)?;
                    Ok(cell.map(|it| Cell { position: it.pos, is_formula: it.formula.is_some(), value: it.value }))
                })
            }
            Sheets::Xlsb(parts) => {
                let mut cells = parts.worksheet_cells_reader(sheet).map_err(damaged)?;
                Box::new(move || {
                    let cell = cells.next_cell().map_err(damaged)?;
                    Ok(cell.map(|it| Cell {
                        position: it.get_position(),
                        value: it.get_value().clone(),
                        is_formula: false,
                    }))
                })
            }
            // These two kinds can only be read a whole sheet at a time.
            whole => {
                let range = whole.worksheet_range(sheet).map_err(damaged)?;
                let (top, left) = range.start().unwrap_or_default();
                let cell = |(row, column, value): (usize, usize, &Data)| Cell {
                    position: (top + row as u32, left + column as u32),
                    value: owned(value.clone()),
                    is_formula: false,
                };
                let mut cells = range.used_cells().map(cell).collect::<Vec<_>>().into_iter();
                Box::new(move || Ok(cells.next()))
            }
        })
    }
}

fn owned<'a>(value: Data) -> DataRef<'a> {
    match value {
        Data::Int(integer) => DataRef::Int(integer),
        Data::Float(number) => DataRef::Float(number),
        Data::String(text) => DataRef::String(text),
        Data::Bool(is) => DataRef::Bool(is),
        Data::DateTime(serial) => DataRef::DateTime(serial),
        Data::DateTimeIso(text) => DataRef::DateTimeIso(text),
        Data::DurationIso(text) => DataRef::DurationIso(text),
        Data::Error(error) => DataRef::Error(error),
        Data::Empty => DataRef::Empty,
    }
}
