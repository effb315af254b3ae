//! Reads the descriptions of tables from MySQL's catalog.

use base::Result;
use base::time::Tz;

use super::{MySql, MySqlConnection, types};
use crate::catalog::{fitting_decimal, pick_name, references, unique_keys};
use crate::dialect::{Connection, Dialect, TextRows, cell};
use crate::table::{Column, Reference, Table, TableName, sizes};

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
        let mut found = self.query(&sql).await?;
        let is_in_exact_schema = |row: &Vec<Option<String>>| row[1] == name.schema;
        if found.iter().any(is_in_exact_schema) {
            found.retain(is_in_exact_schema);
        }
        let Some(found) = pick_name(found, &name.name) else { return Ok(None) };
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
        let is_view = found[2].is_none();
        let may_have_triggers = self.shows_triggers(&name).await? || !self.sees_triggers(&name).await?;
        let column = |row: &Vec<Option<String>>| Column {
            // A server may put the present time in the place of a null `timestamp`.
            is_nullable: cell(row, 3) == "YES"
                || ((may_have_triggers || is_view) && !cell(row, 1).starts_with("timestamp")),
            must_be_given: cell(row, 3) == "NO" && row[6].is_none(),
            is_serial: cell(row, 4).contains("auto_increment"),
            is_computed: ["VIRTUAL", "STORED"].iter().any(|kind| cell(row, 4).contains(kind)),
            ..types::column(cell(row, 0), cell(row, 1), row[2].as_deref(), &self.config, zone)
                .with_remark(row[5].as_deref(), zone)
        };
        let is_invisible_key =
            |row: &&Vec<_>| ["auto_increment", "INVISIBLE"].iter().all(|word| cell(row, 4).contains(word));
        let invisible_columns = rows.iter().filter(is_invisible_key).map(column).collect();
        let columns: Vec<_> = rows.iter().filter(|row| !is_invisible_key(row)).map(column).collect();
        let sql = format!(
            "select index_name, column_name from information_schema.statistics where {is_own} and non_unique = 0 order by index_name <> 'PRIMARY', index_name, seq_in_index"
        );
        let unique_keys = unique_keys(&self.query(&sql).await?);
        let mut lacks_transactions = None;
        if !is_view && cell(&found, 3) != "YES" {
            lacks_transactions = Some(format!("its engine, {}, has no transactions", cell(&found, 2)));
        }
        // A load of timestamps runs at a fixed offset, at which the server must not compute anything from them.
        let computes = may_have_triggers || columns.iter().any(|column| column.is_computed);
        let needs_own_zone =
            computes && columns.iter().any(Column::is_instant) && self.changing_zone().await?.is_some();
        Ok(Some(Table {
            invisible_columns,
            unique_keys,
            lacks_transactions,
            is_view,
            may_have_triggers,
            needs_staging: is_view || needs_own_zone,
            ..Table::new(name, columns)
        }))
    }

    /// Says whether the catalog shows this user a trigger on the table.
    pub(super) async fn shows_triggers(&mut self, name: &TableName) -> Result<bool> {
        let sql = format!(
            "select 1 from information_schema.triggers where event_object_schema = {} and event_object_table = {}",
            schema_of(name),
            MySql.text(&name.name)
        );
        Ok(!self.query(&sql).await?.is_empty())
    }

    /// Gives the session's zone and its present offset in minutes. Returns None if the offset never changes.
    pub(super) async fn changing_zone(&mut self) -> Result<Option<(String, i32)>> {
        let sql = "select @@session.time_zone, @@system_time_zone, timestampdiff(minute, utc_timestamp(), now())";
        let found = self.query(sql).await?.pop().unwrap_or_default();
        let zone = cell(&found, 0);
        let name = if zone == "SYSTEM" { cell(&found, 1) } else { zone };
        if zone.starts_with(['+', '-']) || name == "UTC" {
            return Ok(None);
        }
        Ok(Some((zone.to_owned(), cell(&found, 2).parse()?)))
    }

    /// Lists the tables that a view may be made of, each with its engine and whether that has transactions. They are
    /// all tables of its database if the user may not read its definition, or if it reads another view.
    pub(super) async fn tables_behind(&mut self, view: &TableName) -> Result<TextRows> {
        let schema = schema_of(view);
        let sql = format!(
            "select view_definition from information_schema.views where table_schema = {schema} and table_name = {}",
            MySql.text(&view.name)
        );
        let definition = self.query(&sql).await?.pop().unwrap_or_default();
        let sql = format!(
            "select t.table_name, t.engine, e.transactions from information_schema.tables as t
             left join information_schema.engines as e on e.engine = t.engine where t.table_schema = {schema}"
        );
        let mut tables = self.query(&sql).await?;
        let is_named =
            |row: &Vec<_>| cell(&definition, 0).contains(&MySql.table(&view.beside(cell(row, 0).to_owned())));
        if tables.iter().any(is_named) && tables.iter().all(|row| row[1].is_some() || !is_named(row)) {
            tables.retain(is_named);
        }
        tables.retain(|row| row[1].is_some());
        Ok(tables)
    }

    /// Chooses the type of each decimal of more than 38 digits by its values. `from` is a table with a `where` clause.
    pub(super) async fn settle_types(&mut self, columns: &mut [Column], from: &str) -> Result<()> {
        for column in columns.iter_mut().filter(|column| column.is_wide_number()) {
            let name = MySql.quote(&column.name);
            let scale = sizes(&column.sql_type).get(1).copied().unwrap_or(0);
            let needed = format!("length(trim(trailing '0' from right({name}, {scale})))");
            let found = self.query(&format!("select max(abs({name})), {scale}, max({needed}) from {from}")).await?;
            column.data_type = fitting_decimal(found.first().map_or(&[], Vec::as_slice))?;
        }
        Ok(())
    }

    pub(super) async fn references(&mut self, name: &TableName) -> Result<Vec<Reference>> {
        let sql = format!(
            "select constraint_name, table_schema, table_name, column_name, referenced_column_name from information_schema.key_column_usage
             where referenced_table_schema = {0} and referenced_table_name = {1}
             and (@@lower_case_table_names > 0 or (cast(referenced_table_schema as binary) = cast({0} as binary)
                  and cast(referenced_table_name as binary) = cast({1} as binary)))
             order by table_schema, table_name, constraint_name, ordinal_position",
            schema_of(name),
            MySql.text(&name.name)
        );
        Ok(references(&self.query(&sql).await?))
    }
}
