//! SQLite, the embedded database.

mod confinement;
mod session;
mod survey;
mod types;

use std::time::Duration;

use async_trait::async_trait;
use base::time::Tz;
use base::{Error, Result, error};
pub use confinement::check_file;
use confinement::checked;
use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type};
use futures::TryStreamExt;
use rusqlite::types::{Value, ValueRef};

use crate::catalog::{pick_name, references, unique_keys};
use crate::config::Config;
use crate::dialect::{Batches, Connection, Dialect, NewColumn, TextRows, cell, transient};
use crate::parameters::Parameter;
use crate::read::RowSink;
use crate::save::{DeletedKeys, TableOperations, delete_statement};
use crate::table::{Column, Reference, Table, TableName, encoded};

const MAX_WAIT_FOR_LOCK: Duration = Duration::from_secs(60);
/// One statement inserts this many values, since SQLite's cost is largely for each statement.
const VALUES_PER_INSERT: usize = 512;

pub struct Sqlite;

impl Dialect for Sqlite {
    /// SQLite keeps the comments in a table's definition.
    fn column_definition(&self, column: &NewColumn) -> String {
        let remark = column.remark.as_ref().map(|remark| format!(" /* {}={remark} */", encoded(&column.name)));
        format!("{}{} {}", self.quote(&column.name), remark.unwrap_or_default(), column.sql_type)
    }

    fn drop_staging(&self, name: &str) -> Option<String> {
        Some(format!("drop table {name}"))
    }

    fn prepare_staging(&self, name: &str, keys: &[&Column], _: bool) -> Option<String> {
        let key =
            |key: &&Column| self.loosely(&self.quote(&key.name), key.loose_collation.as_deref().unwrap_or("binary"));
        Some(format!(
            "create index temp.{name}_keys on {name} ({})",
            keys.iter().map(key).collect::<Vec<_>>().join(", ")
        ))
    }

    fn exactly(&self, column: &str) -> String {
        self.loosely(column, "binary")
    }

    fn loosely(&self, column: &str, collation: &str) -> String {
        format!("{column} collate {}", self.quote(collation))
    }

    fn delete_using(&self, table: &str, staging: &str, keys: &[String], condition: &str) -> String {
        format!("delete from {table} as t where ({0}) in (select {0} from {staging}) and {condition}", keys.join(", "))
    }
}

/// An open SQLite file. The field is None while a blocking thread has the connection.
struct SqliteConnection(Option<rusqlite::Connection>);

/// Stops the running statement when it is dropped.
struct Interrupt(Option<rusqlite::InterruptHandle>);

impl Drop for Interrupt {
    fn drop(&mut self) {
        if let Some(handle) = &self.0 {
            handle.interrupt();
        }
    }
}

pub fn open(config: &Config) -> Result<Box<dyn Connection>> {
    if let Some(folder) = std::path::Path::new(&config.database).parent() {
        std::fs::create_dir_all(folder)?;
    }
    let connection = rusqlite::Connection::open(&config.database).map_err(failure)?;
    connection.busy_timeout(MAX_WAIT_FOR_LOCK).map_err(failure)?;
    // Without this, a misspelt name in double quotes would be taken for text.
    connection.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_DQS_DML, false).map_err(failure)?;
    connection.execute_batch("pragma foreign_keys = on; pragma cache_size = -32768").map_err(failure)?;
    Ok(Box::new(SqliteConnection(Some(connection))))
}

fn failure(error: rusqlite::Error) -> Error {
    match error {
        rusqlite::Error::SqlInputError { msg, .. } => Error::new(msg),
        _ if error.sqlite_error_code() == Some(rusqlite::ErrorCode::DatabaseBusy) => {
            transient(Error::new(error.to_string()))
        }
        _ => Error::new(error.to_string()),
    }
}

impl SqliteConnection {
    fn get(&self) -> Result<&rusqlite::Connection> {
        self.0.as_ref().ok_or_else(|| error!("the connection is closed"))
    }

    /// Does `work` on a thread of its own, so that an interrupt is noticed meanwhile and stops it.
    async fn run_blocking<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut guard = Interrupt(Some(self.get()?.get_interrupt_handle()));
        let this = Self(self.0.take());
        let (outcome, returned) = tokio::task::spawn_blocking(move || (work(&this), this)).await?;
        guard.0 = None;
        *self = returned;
        outcome
    }

    fn rows(&self, sql: &str) -> Result<TextRows> {
        let mut statement = self.get()?.prepare(checked(sql)?).map_err(failure)?;
        let width = statement.column_count();
        let text = |value: ValueRef| match value {
            ValueRef::Null => None,
            ValueRef::Integer(value) => Some(value.to_string()),
            ValueRef::Real(value) => Some(value.to_string()),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Some(String::from_utf8_lossy(bytes).into_owned()),
        };
        statement
            .query_map([], |row| (0..width).map(|at| row.get_ref(at).map(text)).collect())
            .and_then(Iterator::collect)
            .map_err(failure)
    }

    fn insert(&self, start: &str, columns: &[Column], values: &[ArrayRef], rows: usize) -> rusqlite::Result<()> {
        let Some(connection) = &self.0 else { return Err(rusqlite::Error::InvalidQuery) };
        let names: Vec<_> = columns.iter().map(|column| Sqlite.quote(&column.name)).collect();
        let row_slots = format!("({})", vec!["?"; columns.len()].join(","));
        let sql = |count: usize| match columns.len() {
            0 => format!("{start} default values"),
            _ => format!("{start} ({}) values {}", names.join(", "), vec![row_slots.as_str(); count].join(",")),
        };
        let step = if columns.is_empty() { 1 } else { (VALUES_PER_INSERT / columns.len()).max(1) };
        let cells: Vec<_> = values.iter().zip(columns).map(|(values, column)| cells(values, column)).collect();
        let whole = sql(step);
        for start in (0..rows).step_by(step) {
            let count = step.min(rows - start);
            let mut statement = if count == step {
                connection.prepare_cached(&whole)?
            } else {
                connection.prepare_cached(&sql(count))?
            };
            for (value, slot) in
                (start..start + count).flat_map(|row| cells.iter().map(move |cell| cell(row))).zip(1usize..)
            {
                statement.raw_bind_parameter(slot, value)?;
            }
            statement.raw_execute()?;
        }
        Ok(())
    }
}

fn cells<'a>(values: &'a ArrayRef, column: &Column) -> Box<dyn Fn(usize) -> ValueRef<'a> + 'a> {
    let cell: Box<dyn Fn(usize) -> ValueRef<'a>> = match values.data_type() {
        DataType::Int64 => Box::new(|row| ValueRef::Integer(values.as_primitive::<Int64Type>().value(row))),
        DataType::Float64 => Box::new(|row| ValueRef::Real(values.as_primitive::<Float64Type>().value(row))),
        DataType::Binary => Box::new(|row| ValueRef::Blob(values.as_binary::<i32>().value(row))),
        _ if column.data_type.is_numeric() => Box::new(|row| types::number(values.as_string_view().value(row))),
        _ => Box::new(|row| ValueRef::Text(values.as_string_view().value(row).as_bytes())),
    };
    Box::new(move |row| if values.is_null(row) { ValueRef::Null } else { cell(row) })
}

#[async_trait]
impl Connection for SqliteConnection {
    async fn execute(&mut self, sql: &str) -> Result<u64> {
        let sql = sql.to_owned();
        let execute = move |this: &Self| {
            let connection = this.get()?;
            let before = connection.total_changes();
            connection.execute_batch(checked(&sql)?).map_err(failure)?;
            Ok(if connection.total_changes() == before { 0 } else { connection.changes() })
        };
        self.run_blocking(execute).await
    }

    async fn query(&mut self, sql: &str) -> Result<TextRows> {
        let sql = sql.to_owned();
        self.run_blocking(move |this| this.rows(&sql)).await
    }

    async fn describe(&mut self, name: &TableName, zone: Tz) -> Result<Option<Table>> {
        if name.schema.as_ref().is_some_and(|schema| !schema.eq_ignore_ascii_case("main")) {
            return Err(error!("SQLite has no schemas, so a table's path is `connection.table`"));
        }
        let sql = format!(
            "select name, sql from sqlite_master where type in ('table', 'view') and name = {} collate nocase",
            Sqlite.text(&name.name)
        );
        let Some(found) = pick_name(self.rows(&sql)?, &name.name) else { return Ok(None) };
        let name = cell(&found, 0);
        let definition = cell(&found, 1);
        let literal = Sqlite.text(name);
        let rows = self.rows(&format!(
            "select name, type, \"notnull\", pk, hidden from pragma_table_xinfo({literal}) where hidden <> 1"
        ))?;
        let indexed = self.rows(&format!(
            "select l.name, x.name, l.origin from pragma_index_list({literal}) as l, pragma_index_xinfo(l.name) as x
             where l.\"unique\" and not l.partial and x.key order by l.origin <> 'pk', l.seq, x.seqno"
        ))?;
        // A primary key without an index is the row's own number.
        let row_number = rows
            .iter()
            .find(|row| cell(row, 3) == "1" && indexed.iter().all(|index| cell(index, 2) != "pk"))
            .map(|row| cell(row, 0));
        let column = |row: &Vec<Option<String>>| {
            let own = cell(row, 0);
            let remark = definition
                .split_once(&format!("/* {}=", encoded(own)))
                .and_then(|(_, rest)| Some(rest.split_once(" */")?.0));
            let collation = self.get().ok().and_then(|connection| {
                Some(connection.column_metadata(None, name, own).ok()?.1?.to_string_lossy().into_owned())
            });
            Column {
                is_nullable: cell(row, 2) == "0",
                is_serial: row_number == Some(own),
                is_computed: cell(row, 4) != "0",
                loose_collation: collation.filter(|collation| !collation.eq_ignore_ascii_case("binary")),
                ..types::column(own, cell(row, 1), zone).with_remark(remark, zone)
            }
        };
        let unique_keys =
            row_number.map(|name| vec![name.to_owned()]).into_iter().chain(unique_keys(&indexed)).collect();
        let name = TableName { schema: None, name: name.to_owned() };
        Ok(Some(Table { unique_keys, ..Table::new(name, rows.iter().map(column).collect()) }))
    }

    async fn describe_query(&mut self, sql: &str, zone: Tz) -> Result<Vec<Column>> {
        let statement = self.get()?.prepare(checked(sql)?).map_err(failure)?;
        Ok(statement
            .columns()
            .map(|column| types::column(column.name(), column.decl_type().unwrap_or_default(), zone))
            .collect())
    }

    async fn survey(&mut self, columns: &mut [Column], from: &str) -> Result<()> {
        self.settle_types(columns, from)
    }

    async fn read(&mut self, sql: &str, mut sink: RowSink) -> Result<()> {
        let sql = sql.to_owned();
        let read = move |this: &Self| {
            let mut statement = this.get()?.prepare(checked(&sql)?).map_err(failure)?;
            let mut rows = statement.raw_query();
            while let Some(row) = rows.next().map_err(failure)? {
                let is_full = sink.row(|at, column, cells| {
                    match row.get_ref(at).map_err(failure)? {
                        ValueRef::Null => cells.null(),
                        ValueRef::Integer(value) => cells.integer(value)?,
                        ValueRef::Real(value) => match column.data_type {
                            DataType::Decimal128(_, scale) => cells.bytes(types::shown(value, scale).as_bytes())?,
                            _ => cells.float(value)?,
                        },
                        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
                            cells.bytes(bytes)?;
                            return Ok(bytes.len());
                        }
                    }
                    Ok(8)
                })?;
                if is_full {
                    futures::executor::block_on(sink.flush())?;
                }
            }
            futures::executor::block_on(sink.flush())
        };
        self.run_blocking(read).await
    }

    async fn execute_each(&mut self, sql: &str, rows: Vec<Vec<Parameter>>) -> Result<()> {
        let value = |parameter| match parameter {
            Parameter::Null => Value::Null,
            Parameter::Integer(value) => Value::Integer(value),
            Parameter::Float(value) => Value::Real(value),
            Parameter::Text(text) => Value::Text(text),
            Parameter::Instant(utc) => Value::Text(utc.to_string()),
            Parameter::Bytes(bytes) => Value::Blob(bytes),
        };
        let sql = sql.to_owned();
        let execute = move |this: &Self| {
            let mut statement = this.get()?.prepare(checked(&sql)?).map_err(failure)?;
            let mut rows = rows.into_iter().map(|row| rusqlite::params_from_iter(row.into_iter().map(value)));
            rows.try_for_each(|row| statement.execute(row).map(drop).map_err(failure))
        };
        self.run_blocking(execute).await
    }
}

#[async_trait]
impl TableOperations for SqliteConnection {
    async fn references_to(&mut self, table: &Table) -> Result<Vec<Reference>> {
        let literal = Sqlite.text(&table.name.name);
        Ok(references(&self.rows(&format!(
            "select k.id, null, m.name, k.\"from\", coalesce(k.\"to\", (select name from pragma_table_info({literal}) where pk = k.seq + 1))
             from sqlite_master as m, pragma_foreign_key_list(m.name) as k
             where m.type = 'table' and k.\"table\" = {literal} collate nocase order by m.name, k.id, k.seq"
        ))?))
    }

    /// SQLite has no users, so it hides no reference.
    async fn delete_replaced(
        &mut self,
        table: &Table,
        condition: Option<&str>,
        _: &[Reference],
    ) -> Result<Option<DeletedKeys>> {
        self.execute(&delete_statement(&Sqlite.table(&table.name), condition)).await?;
        Ok(None)
    }

    async fn create_staging(&mut self, name: &str, table: &str, columns: &[String]) -> Result<bool> {
        let select = format!("select {} from {table} where 1 = 0", columns.join(", "));
        self.execute(&format!("create temporary table {name} as {select}")).await?;
        Ok(true)
    }

    fn literal(&self, value: &str, column: &Column) -> String {
        if column.wire_type == DataType::Binary { format!("x'{value}'") } else { Sqlite.text(value) }
    }

    async fn load(&mut self, table: &str, columns: &[Column], mut batches: Batches) -> Result<u64> {
        let start = format!("insert{} into {table}", self.conflict_override(table)?);
        let mut count = 0;
        while let Some(batch) = batches.try_next().await? {
            let start = start.clone();
            let columns = columns.to_vec();
            count += batch.num_rows() as u64;
            self.run_blocking(move |this| {
                this.insert(&start, &columns, batch.columns(), batch.num_rows()).map_err(failure)
            })
            .await?;
        }
        Ok(count)
    }

    /// `or abort` also overrides the conflict clauses in the table's triggers, so it is added only for a table whose
    /// definition may have such a clause.
    fn conflict_override(&self, table: &str) -> Result<&'static str> {
        let tables = self.rows("select name from sqlite_master where type = 'table' and sql like '%conflict%'")?;
        Ok(if tables.iter().any(|row| Sqlite.quote(cell(row, 0)) == table) { " or abort" } else { "" })
    }

    fn column_type(&self, data_type: &DataType, _: Option<usize>) -> Option<(String, bool)> {
        types::for_new_column(data_type)
    }
}
