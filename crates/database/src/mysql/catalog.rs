//! MySQL's catalog.

use base::Result;
use base::time::Tz;

use super::{MySql, MySqlConnection, types};
use crate::catalog::{pick_name, references, unique_keys};
use crate::dialect::{Connection, Dialect, cell};
use crate::table::{Column, Reference, Table, TableName};

pub fn schema_of(name: &TableName) -> String {
    name.schema.as_ref().map_or("database()".to_owned(), |schema| MySql.text(schema))
}

impl MySqlConnection {
    pub(super) async fn table(&mut self, name: &TableName, zone: Tz) -> Result<Option<Table>> {
        let sql = format!(
            "select t.table_name, t.table_schema, t.engine, e.transactions
             from information_schema.tables as t left join information_schema.engines as e on e.engine = t.engine
             where t.table_schema = {} and cast(lower(t.table_name) as binary) = cast(lower({}) as binary)",
            schema_of(name),
            MySql.text(&name.name)
        );
        let Some(found) = pick_name(self.query(&sql).await?, &name.name) else { return Ok(None) };
        let name = TableName { schema: Some(cell(&found, 1).to_owned()), name: cell(&found, 0).to_owned() };
        let is_own = format!(
            "table_schema = {} and table_name = {1} and cast(table_name as binary) = cast({1} as binary)",
            schema_of(&name),
            MySql.text(&name.name)
        );
        let sql = format!(
            "select column_name, column_type, collation_name, is_nullable, extra, column_comment, column_default from information_schema.columns where {is_own} order by ordinal_position"
        );
        let rows = self.query(&sql).await?;
        let column = |row: &Vec<Option<String>>| Column {
            is_nullable: cell(row, 3) == "YES",
            must_be_given: cell(row, 3) == "NO" && row[6].is_none(),
            is_serial: cell(row, 4).contains("auto_increment"),
            is_computed: ["VIRTUAL", "STORED"].iter().any(|kind| cell(row, 4).contains(kind)),
            ..types::column(cell(row, 0), cell(row, 1), row[2].as_deref(), &self.config, zone)
                .with_remark(row[5].as_deref(), zone)
        };
        let columns = rows.iter().map(column).collect();
        let sql = format!(
            "select index_name, column_name from information_schema.statistics where {is_own} and non_unique = 0 order by index_name <> 'PRIMARY', index_name, seq_in_index"
        );
        let lacks_transactions = match (cell(&found, 2), cell(&found, 3)) {
            (_, "YES") => None,
            ("", _) => Some("it is a view".to_owned()),
            (engine, _) => Some(format!("its engine, {engine}, has no transactions")),
        };
        Ok(Some(Table { name, columns, unique_keys: unique_keys(&self.query(&sql).await?), lacks_transactions }))
    }

    pub(super) async fn references(&mut self, name: &TableName) -> Result<Vec<Reference>> {
        let sql = format!(
            "select constraint_name, table_schema, table_name, column_name, referenced_column_name from information_schema.key_column_usage
             where referenced_table_schema = {} and referenced_table_name = {} order by table_schema, table_name, constraint_name, ordinal_position",
            schema_of(name),
            MySql.text(&name.name)
        );
        Ok(references(&self.query(&sql).await?))
    }
}
