//! Settles types by a column's values, since SQLite lets any column hold any value.

use ::types::{TEXT, is_date_or_time};
use base::Result;
use datafusion::arrow::datatypes::DataType;

use super::{Sqlite, SqliteConnection, types};
use crate::catalog::fitting_decimal;
use crate::dialect::{Dialect, cell};
use crate::table::Column;

/// A declared type is trusted if this many rows bear it out, so that a load does not scan every table twice.
/// A later value that does not fit is then an error.
const SAMPLED_ROWS: usize = 50_000;

impl SqliteConnection {
    /// Chooses a type by the stored values for each column whose declared type is missing or does not fit them. `from`
    /// is a table with a `where` clause.
    pub(super) fn settle_types(&self, columns: &mut [Column], from: &str) -> Result<()> {
        for column in columns {
            let name = Sqlite.quote(&column.name);
            let any_sampled = |condition: String| {
                let sample = format!("select {name} as v from {from} limit {SAMPLED_ROWS}");
                self.rows(&format!("select 1 from ({sample}) where {condition} limit 1")).map(|found| !found.is_empty())
            };
            if let DataType::Decimal128(precision, scale) = column.data_type {
                let is_too_fine = format!("abs(v * 1e{scale} - round(v * 1e{scale})) > abs(v) * 4e{}", scale - 16);
                let is_too_large = format!("abs(v * 1.0) >= 1e{}", precision as i8 - scale);
                if any_sampled(format!("typeof(v) in ('integer', 'real') and ({is_too_fine} or {is_too_large})"))? {
                    column.data_type = self.decimal_for(&name, scale, from)?;
                }
            } else if types::is_undeclared(column)
                || (is_date_or_time(&column.data_type) && any_sampled("typeof(v) in ('integer', 'real')".to_owned())?)
            {
                // A number in a column of times may count seconds, milliseconds or days, so it stays a number.
                column.data_type = self.stored_type(&name, from)?;
                column.wire_type = column.data_type.clone();
            }
        }
        Ok(())
    }

    fn stored_type(&self, name: &str, from: &str) -> Result<DataType> {
        let kinds =
            self.rows(&format!("select distinct typeof({name}) from {from} and {name} is not null order by 1"))?;
        Ok(match kinds.iter().map(|row| cell(row, 0)).collect::<Vec<_>>()[..] {
            ["integer"] => DataType::Int64,
            ["real"] | ["integer", "real"] => DataType::Float64,
            ["blob", ..] => DataType::Binary,
            _ => TEXT,
        })
    }

    /// Chooses the type that holds each of a column's numbers as SQLite shows it.
    fn decimal_for(&self, name: &str, declared_scale: i8, from: &str) -> Result<DataType> {
        let sql = format!(
            "select max(size), {declared_scale}, max(0, max(length(rtrim(substr(shown, 1, 16), '0')) - 2 - substr(shown, 18)))
             from (select abs({name} * 1.0) as size, printf('%.14e', abs({name} * 1.0)) as shown from {from} and {name} is not null)"
        );
        fitting_decimal(&self.rows(&sql)?.pop().unwrap_or_default())
    }
}
