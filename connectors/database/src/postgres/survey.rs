//! Settles the types that only a column's values can tell: those of wide numbers and of arrays.

use base::Result;
use datafusion::arrow::datatypes::DataType;
use types::{TEXT, list_of};

use super::{Postgres, PostgresConnection};
use crate::catalog::fitting_decimal;
use crate::dialect::{Connection, Dialect, cell};
use crate::table::Column;

impl PostgresConnection {
    /// Sets the types of wide numbers and arrays by their values. `from` is a table with a `where` clause.
    pub(super) async fn settle_types(&mut self, columns: &mut [Column], from: &str) -> Result<()> {
        for column in columns {
            let name = Postgres.quote(&column.name);
            if column.is_wide_number() {
                column.data_type = self.decimal_for(&format!("select {name}::numeric from {from}")).await?;
            } else if let Some(element) = column.element.as_deref()
                && let Some(dimensions) = self.dimensions(&name, from).await?
                && (dimensions == 1 || element.data_type != DataType::Binary)
            {
                let mut data_type = element.data_type.clone();
                if element.is_wide_number() {
                    data_type = self.decimal_for(&format!("select unnest({name}::numeric[]) from {from}")).await?;
                }
                column.read_as = as_json(element);
                column.wire_type = TEXT;
                column.data_type = (0..dimensions).fold(data_type, |inner, _| list_of(inner));
            }
        }
        Ok(())
    }

    /// Chooses the type for the numbers that a query gives.
    async fn decimal_for(&mut self, query: &str) -> Result<DataType> {
        let sql = format!(
            "select max(abs(n)), max(scale(n)), max(length(rtrim(split_part(n::text, '.', 2), '0')))
             from ({query}) as numbers(n) where scale(n) is not null"
        );
        fitting_decimal(&self.query(&sql).await?.pop().unwrap_or_default())
    }

    /// Gives the number of dimensions of a column's arrays. Returns None if lists cannot stand for them, because they
    /// differ in that number or do not start at index 1.
    async fn dimensions(&mut self, name: &str, from: &str) -> Result<Option<usize>> {
        let sql = format!(
            "select coalesce(min(array_ndims({name})), 1), coalesce(max(array_ndims({name})), 1),
                    bool_or(array_dims({name}) !~ '^([[]1:[0-9]+])+$') from {from}"
        );
        let found = self.query(&sql).await?.pop().unwrap_or_default();
        if cell(&found, 0) != cell(&found, 1) || cell(&found, 2) == "t" {
            return Ok(None);
        }
        Ok(Some(cell(&found, 0).parse()?))
    }
}

/// Gives the SQL that reads an array as JSON, with each element spelt as a column of its type is read.
fn as_json(element: &Column) -> &'static str {
    match (element.sql_type.as_str(), &element.data_type) {
        ("money", _) => "to_json({}::numeric[]::text[])::text",
        ("bytea", _) => {
            "case when {} is not null then to_json(array(
                 select translate(encode(bytes, 'base64'), chr(10), '') from unnest({}) as bytes))::text end"
        }
        // JSON has dates in ISO form whatever the session's style, and an address without the mask that a cast adds.
        (sql_type, other) if sql_type == "inet" || other.is_temporal() || other.is_signed_integer() => {
            "to_json({})::text"
        }
        _ => "to_json({}::text[])::text",
    }
}
