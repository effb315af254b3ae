//! The steps of a save that are specific to PostgreSQL.

use async_trait::async_trait;
use base::Result;
use datafusion::arrow::datatypes::DataType;

use super::{Postgres, PostgresConnection, types};
use crate::dialect::{Batches, Connection, Dialect, cell};
use crate::save::{DeletedKeys, Merger, TableOperations};
use crate::table::{Column, Reference, Table};

#[async_trait]
impl TableOperations for PostgresConnection {
    async fn references_to(&mut self, table: &Table) -> Result<Vec<Reference>> {
        self.references(&table.name).await
    }

    async fn delete_replaced(
        &mut self,
        table: &Table,
        condition: Option<&str>,
        _: &[Reference],
    ) -> Result<Option<DeletedKeys>> {
        self.delete_without_cascade(table, condition).await?;
        Ok(None)
    }

    async fn create_staging(&mut self, name: &str, table: &str, columns: &[String]) -> Result<bool> {
        if self.query("select 1 where has_database_privilege(current_database(), 'temporary')").await?.is_empty() {
            return Ok(false);
        }
        let select = format!("select {} from {table}", columns.join(", "));
        self.execute(&format!("create temporary table {name} on commit drop as {select} with no data")).await?;
        Ok(true)
    }

    fn literal(&self, value: &str, column: &Column) -> String {
        Postgres.text(&types::input_text(value, column))
    }

    async fn first_rounded(&mut self, values: &[Option<String>], column: &Column) -> Result<Option<usize>> {
        let Some(unrounded) = &column.unrounded_type else { return Ok(None) };
        let literal = |value: &Option<String>| value.as_ref().map_or("null".to_owned(), |text| Postgres.text(text));
        let sql = format!(
            "select place - 1 from unnest(array[{}]::text[]) with ordinality as v(given, place)
             where given::{}::{unrounded} <> given::{unrounded} order by place limit 1",
            values.iter().map(literal).collect::<Vec<_>>().join(", "),
            column.sql_type
        );
        Ok(self.query(&sql).await?.first().map(|row| cell(row, 0).parse()).transpose()?)
    }

    async fn load(&mut self, table: &str, columns: &[Column], batches: Batches) -> Result<u64> {
        self.copy_in(table, columns, batches).await
    }

    fn merger(&mut self) -> Option<&mut dyn Merger> {
        Some(self)
    }

    fn column_type(&self, data_type: &DataType, _: Option<usize>) -> Option<(String, bool)> {
        types::for_new_column(data_type)
    }
}
