//! Turns the rows of a catalog's queries into descriptions, in the same way for each database.

use base::Result;
use base::number::Number;
use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};

use crate::dialect::{TextRows, cell};
use crate::table::{Reference, TableName};

/// Chooses among rows whose first cells differ only in letter case: the one that is spelt as `wanted`, or else the one
/// in lower case, as an unquoted name is, or else the only one.
pub fn pick_name(mut found: TextRows, wanted: &str) -> Option<Vec<Option<String>>> {
    let spelt = |name: &str| found.iter().position(|row| cell(row, 0) == name);
    match spelt(wanted).or_else(|| spelt(&wanted.to_lowercase())) {
        Some(at) => Some(found.swap_remove(at)),
        None if found.len() == 1 => found.pop(),
        None => None,
    }
}

/// Chooses a column's decimal type from a row of three cells: the largest magnitude, the scale at which the values
/// are stored, and the scale that they need. If no type holds them all, reading the column fails at the first misfit.
pub fn fitting_decimal(found: &[Option<String>]) -> Result<DataType> {
    /// A greater scale would leave too few digits for sums, so it is used only where the values need it.
    const MAX_PADDED_SCALE: u64 = 18;
    let scale = |at: usize| if cell(found, at).is_empty() { Ok(0) } else { cell(found, at).parse::<u64>() };
    let whole_digits = Number::parse(cell(found, 0).as_bytes()).map_or(0, |largest| largest.digits().0);
    let room = u64::from(DECIMAL128_MAX_PRECISION).saturating_sub(whole_digits);
    let (stored, needed) = (scale(1)?, scale(2)?);
    let scale = if stored <= MAX_PADDED_SCALE { stored.max(needed) } else { needed };
    Ok(DataType::Decimal128(DECIMAL128_MAX_PRECISION, scale.min(room) as i8))
}

/// Builds foreign keys from rows of the key's name, the referring schema, table and column, and the column referred to.
/// A sixth cell that is not null marks a key whose rows are hidden.
pub fn references(rows: &TextRows) -> Vec<Reference> {
    let reference = |rows: &[Vec<Option<String>>]| Reference {
        from: TableName { schema: rows[0][1].clone(), name: cell(&rows[0], 2).to_owned() },
        columns: rows.iter().map(|row| (cell(row, 3).to_owned(), cell(row, 4).to_owned())).collect(),
        is_hidden: !cell(&rows[0], 5).is_empty(),
    };
    rows.chunk_by(|a, b| a[..3] == b[..3]).map(reference).collect()
}

/// Builds unique keys from rows of an index's name and a column's name. An index on an expression has a row without a
/// column, and is left out.
pub fn unique_keys(rows: &TextRows) -> Vec<Vec<String>> {
    rows.chunk_by(|a, b| a[0] == b[0]).filter_map(|rows| rows.iter().map(|row| row[1].clone()).collect()).collect()
}
