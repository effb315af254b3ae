//! Places in a sheet, as Excel spells them. Rows and columns count from 0 here.

use std::ops::Range;

use base::options::Value;
use base::{Result, Text, error};

pub const MAX_ROWS: u32 = 1 << 20;
pub const MAX_COLUMNS: u32 = 1 << 14;

#[derive(Clone)]
pub struct Address {
    pub sheet: Option<String>,
    pub rows: Range<u32>,
    pub columns: Range<u32>,
}

impl Value for Address {
    fn parse(text: &Text) -> Result<Self> {
        let (sheet, cells) = text.rsplit_once('!').map_or((None, text.as_str()), |(sheet, cells)| (Some(sheet), cells));
        let unquoted = |sheet: &str| match sheet.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
            Some(inside) => inside.replace("''", "'"),
            None => sheet.to_owned(),
        };
        let address = || {
            let ((column, row), (last_column, last_row)) = match cells.split_once(':') {
                Some((first, last)) => (corner(first)?, corner(last)?),
                None => (corner(cells).filter(|(_, row)| row.is_some())?, (MAX_COLUMNS, None)),
            };
            let (rows, columns) = (row.unwrap_or(1) - 1..last_row.unwrap_or(MAX_ROWS), column - 1..last_column);
            (!rows.is_empty() && !columns.is_empty()).then(|| Self { sheet: sheet.map(unquoted), rows, columns })
        };
        address().ok_or_else(|| error!("expected a cell or a range, such as B3 or 'My Sheet'!B3:F100"))
    }
}

/// Parses `B3` or `B` into a column and an optional row, both counted from 1.
fn corner(text: &str) -> Option<(u32, Option<u32>)> {
    let text = text.trim().replace('$', "").to_ascii_uppercase();
    let (letters, digits) = text.split_at(text.bytes().take_while(u8::is_ascii_uppercase).count().min(3));
    let column = letters.bytes().fold(0, |column, letter| column * 26 + u32::from(letter - b'A') + 1);
    let row = match digits {
        "" => None,
        _ => Some(digits.parse().ok().filter(|row| (1..=MAX_ROWS).contains(row))?),
    };
    (1..=MAX_COLUMNS).contains(&column).then_some((column, row))
}

/// Returns the letters of a column, such as `A` for 0 and `AA` for 26.
pub fn letters(column: u32) -> String {
    let before = if column < 26 { String::new() } else { letters(column / 26 - 1) };
    format!("{before}{}", char::from(b'A' + (column % 26) as u8))
}
