//! The steps of a save that are specific to MySQL and MariaDB.

use async_trait::async_trait;
use base::number::Number;
use base::{Result, error};
use datafusion::arrow::datatypes::DataType;

use super::{MySql, MySqlConnection, types};
use crate::dialect::{Batches, Connection, Dialect, cell, is_transient};
use crate::save::{DeletedKeys, Merger, TableOperations};
use crate::table::{Column, Reference, Table};

#[async_trait]
impl TableOperations for MySqlConnection {
    async fn references_to(&mut self, table: &Table) -> Result<Vec<Reference>> {
        self.references(&table.name).await
    }

    async fn delete_replaced(
        &mut self,
        table: &Table,
        condition: Option<&str>,
        references: &[Reference],
    ) -> Result<Option<DeletedKeys>> {
        self.delete_without_cascade(table, condition, references).await
    }

    async fn check_view(&mut self, view: &Table) -> Result<()> {
        let reason = if !self.sees_database(&view.name).await? {
            "this user cannot see whether the tables behind the view have transactions".to_owned()
        } else if let Some(table) = self.tables_behind(&view.name).await?.iter().find(|row| cell(row, 2) != "YES") {
            format!(
                "the view may be made of `{}`, whose engine, {}, has no transactions",
                cell(table, 0),
                cell(table, 1)
            )
        } else {
            return Ok(());
        };
        Err(error!("{reason}, so a change that failed halfway might not be undone")
            .hint("change the table itself, or grant the user `select` and `show view` on the database"))
    }

    /// The outer join makes every column nullable. The key is there for servers that demand one.
    async fn create_staging(&mut self, name: &str, table: &str, columns: &[String]) -> Result<bool> {
        let columns: Vec<_> = columns.iter().map(|column| format!("t.{column}")).collect();
        let sql = format!(
            "create temporary table {name} (tailrace_staged_row bigint unsigned auto_increment primary key)
             select {} from (select 1) as one left join {table} as t on 1 = 0 where 1 = 0",
            columns.join(", ")
        );
        // Besides a missing right, some servers refuse this statement inside a transaction, or altogether.
        match self.execute(&sql).await {
            Err(error) if is_transient(&error) => Err(error),
            outcome => Ok(outcome.is_ok()),
        }
    }

    /// A number in quotes would be compared as a double.
    fn literal(&self, value: &str, column: &Column) -> String {
        let is_number = column.wire_type.is_numeric() || column.is_wide_number();
        if is_number && Number::parse(value.as_bytes()).is_some() {
            return value.to_owned();
        }
        column.written_as.replace("{}", &MySql.text(value))
    }

    /// Text needs the column's collation. With most other types, a union would turn the literals into text.
    fn lends_type(&self, column: &Column) -> bool {
        ["char", "text", "enum(", "set("].iter().any(|kind| column.sql_type.contains(kind))
    }

    /// A `timestamp` is written as a time in the session's zone, in which an hour may come twice. The zone's present
    /// offset has no such hour, and leaves defaults such as `current_timestamp` as they are.
    async fn pin_zone(&mut self, columns: &[Column]) -> Result<Option<String>> {
        if !columns.iter().any(Column::is_instant) {
            return Ok(None);
        }
        let Some((zone, minutes)) = self.changing_zone().await? else { return Ok(None) };
        let sign = if minutes < 0 { '-' } else { '+' };
        self.execute(&format!("set time_zone = '{sign}{:02}:{:02}'", minutes.abs() / 60, minutes.abs() % 60)).await?;
        Ok(Some(format!("set time_zone = {}", MySql.text(&zone))))
    }

    /// This statement takes any right on the table, and is refused before the server looks whether it exists.
    async fn may_be_hidden(&mut self, table: &str) -> Result<bool> {
        Ok(!self.is_allowed(&format!("show create table {table}")).await?)
    }

    /// Renaming a table to itself needs the rights to create, fill, rename and drop it, and always fails.
    async fn may_rename(&mut self, table: &str) -> Result<bool> {
        self.is_allowed(&format!("rename table {table} to {table}")).await
    }

    async fn required_key(&mut self) -> Result<Option<&'static str>> {
        let setting = if self.is_mariadb { "innodb_force_primary_key" } else { "sql_require_primary_key" };
        let definition = "tailrace_row_id bigint unsigned not null auto_increment invisible primary key";
        Ok(self.is_on(setting).await?.then_some(definition))
    }

    async fn load(&mut self, table: &str, columns: &[Column], batches: Batches) -> Result<u64> {
        if self.allows_local_files && !columns.is_empty() {
            self.load_data(table, columns, batches).await
        } else {
            self.insert(table, columns, "", batches).await
        }
    }

    fn merger(&mut self) -> Option<&mut dyn Merger> {
        Some(self)
    }

    fn column_type(&self, data_type: &DataType, key_columns: Option<usize>) -> Option<(String, bool)> {
        let collation = if self.is_mariadb {
            "utf8mb4_nopad_bin"
        } else if self.connection.server_version() >= (8, 0, 17) {
            "utf8mb4_0900_bin"
        } else {
            // This one ignores trailing spaces, so keys that differ only in those are refused.
            "utf8mb4_bin"
        };
        types::for_new_column(data_type, key_columns, collation)
    }
}
