//! Upserts rows with `insert … on duplicate key update`.

use async_trait::async_trait;
use base::Result;

use super::catalog::schema_of;
use super::{MySql, MySqlConnection};
use crate::dialect::{Batches, Connection, Dialect, cell};
use crate::save::Merger;
use crate::table::{Column, Table};

#[async_trait]
impl Merger for MySqlConnection {
    /// The statement matches on every unique index, so the keys' whole values must make up the only one.
    async fn can_merge(&mut self, table: &Table, keys: &[&Column]) -> Result<bool> {
        let schema = schema_of(&table.name);
        let name = MySql.text(&table.name.name);
        let sql = format!(
            "select index_name, if(sub_part is null, column_name, null) from information_schema.statistics
             where table_schema = {schema} and table_name = {name} and non_unique = 0"
        );
        let found = self.query(&sql).await?;
        let is_key = |row: &Vec<_>| row[0] == found[0][0] && keys.iter().any(|key| key.name == cell(row, 1));
        // Such types as `uuid` take several texts for one value.
        let is_exact = |key: &&Column| !types::is_text(&key.data_type) || key.sql_type.contains("char");
        Ok(found.len() == keys.len() && found.iter().all(is_key) && keys.iter().all(is_exact))
    }

    async fn merge(&mut self, table: &str, columns: &[Column], keys: &[String], batches: Batches) -> Result<u64> {
        let changed = columns.iter().filter(|column| !keys.contains(&column.name));
        let changes: Vec<_> = changed.map(|column| format!("{0} = values({0})", MySql.quote(&column.name))).collect();
        self.insert(table, columns, &format!(" on duplicate key update {}", changes.join(", ")), batches).await
    }
}
