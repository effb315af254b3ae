//! Turns the rows of a catalog's queries into descriptions, in the same way for each database.

use crate::dialect::{TextRows, cell};
use crate::table::{Reference, TableName};

/// The one of `found` that is spelt as `wanted`, or else the only one.
pub fn pick_name(found: TextRows, wanted: &str) -> Option<Vec<Option<String>>> {
    let is_alone = found.len() == 1;
    found.into_iter().find(|row| is_alone || cell(row, 0) == wanted)
}

/// Foreign keys from rows of the key's name, the referring schema, table and column, and the column referred to.
pub fn references(rows: &TextRows) -> Vec<Reference> {
    let reference = |rows: &[Vec<Option<String>>]| Reference {
        from: TableName { schema: rows[0][1].clone(), name: cell(&rows[0], 2).to_owned() },
        columns: rows.iter().map(|row| (cell(row, 3).to_owned(), cell(row, 4).to_owned())).collect(),
    };
    rows.chunk_by(|a, b| a[..3] == b[..3]).map(reference).collect()
}

/// Unique keys from rows of an index's name and a column's. An index on an expression has a row without a column.
pub fn unique_keys(rows: &TextRows) -> Vec<Vec<String>> {
    rows.chunk_by(|a, b| a[0] == b[0]).filter_map(|rows| rows.iter().map(|row| row[1].clone()).collect()).collect()
}
