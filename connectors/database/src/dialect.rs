//! The two traits that each database implements: [`Dialect`] writes its SQL, and [`Connection`] runs it.

use async_trait::async_trait;
use base::time::Tz;
use base::{Cause, Error, Result};
use datafusion::arrow::array::RecordBatch;
use futures::stream::BoxStream;

use crate::parameters::Parameter;
use crate::read::RowSink;
use crate::save::TableOperations;
use crate::session::Session;
use crate::table::{Column, Table, TableName};

/// The rows of a small result, with each value as text and None for null.
pub type TextRows = Vec<Vec<Option<String>>>;

/// A stream of batches whose columns have their [`Column::wire_type`].
pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// Marks a failure, such as a deadlock, after which the same transaction may succeed.
pub fn transient(error: Error) -> Error {
    error.hint("another writer was in the way; run again").outage().because(Cause::Conflict)
}

pub fn is_transient(error: &Error) -> bool {
    error.cause() == Some(&Cause::Conflict)
}

/// One open connection to a database.
///
/// The pool leases it to one task at a time. A statement commits by itself unless a transaction is open. An
/// implementation must mark a failure that is worth a retry, such as a deadlock, with [`transient`]. A call may be
/// dropped halfway; the connection is then closed, and never used again.
#[async_trait]
pub trait Connection: Session + TableOperations {
    /// Runs a statement, and returns the number of rows that it matched.
    async fn execute(&mut self, sql: &str) -> Result<u64>;

    /// Runs a query, and returns its whole result in memory.
    async fn query(&mut self, sql: &str) -> Result<TextRows>;

    /// Looks a table up by name, ignoring case. Returns None if it does not exist.
    async fn describe(&mut self, name: &TableName, zone: Tz) -> Result<Option<Table>>;

    /// Returns the columns of a query without running it.
    async fn describe_query(&mut self, sql: &str, zone: Tz) -> Result<Vec<Column>>;

    /// Sets the column types that depend on the stored values. `from` is a table with a `where` clause.
    async fn survey(&mut self, _columns: &mut [Column], _from: &str) -> Result<()> {
        Ok(())
    }

    /// Streams a query's rows into `sink`, and flushes it at the end.
    async fn read(&mut self, sql: &str, sink: RowSink) -> Result<()>;

    /// Runs a statement once for each row, whose values fill its placeholders.
    async fn execute_each(&mut self, sql: &str, rows: Vec<Vec<Parameter>>) -> Result<()>;
}

/// A column that a save is about to create.
pub struct NewColumn {
    pub name: String,
    pub sql_type: String,
    /// The column comment that records the script's type, if `sql_type` alone would be read back as another.
    pub remark: Option<String>,
    pub is_serial: bool,
}

/// Writes SQL in the syntax of one database. The defaults are standard SQL.
///
/// An implementation has no state and does no I/O, since all connections share it. `quote` and `text` must escape any
/// input so that it stays one identifier or one string. A `&str` that stands for a table or a column is already SQL. A
/// method that returns an optional statement returns None if the database needs none.
pub trait Dialect: Send + Sync {
    /// Quotes an identifier.
    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    /// Writes a string literal.
    fn text(&self, text: &str) -> String {
        format!("'{}'", text.replace('\'', "''"))
    }

    /// Spells an instant for a comparison with a column of instants, if the server has an exact way.
    fn instant(&self, _utc: &str) -> Option<String> {
        None
    }

    fn table(&self, name: &TableName) -> String {
        name.schema.iter().chain([&name.name]).map(|part| self.quote(part)).collect::<Vec<_>>().join(".")
    }

    /// Returns the placeholder for a statement's parameter, counted from 1.
    fn placeholder(&self, _number: usize) -> String {
        "?".to_owned()
    }

    /// Tells whether a rollback undoes `create` and `alter`.
    fn has_transactional_ddl(&self) -> bool {
        true
    }

    /// Returns a statement that keeps other sessions from adding rows that meet the condition, or that refer to such
    /// rows.
    fn lock_rows(&self, _table: &str, _condition: &str) -> Option<String> {
        None
    }

    fn column_definition(&self, column: &NewColumn) -> String;

    /// Returns a statement that records a column's remark, if the column's definition cannot hold it.
    fn add_remark(&self, _table: &str, _column: &NewColumn) -> Option<String> {
        None
    }

    /// Returns the SQL that follows the list of columns in `create table`.
    fn table_options(&self) -> &'static str {
        ""
    }

    /// Returns the statement that drops a staging table after the commit, or None if the commit drops it.
    fn drop_staging(&self, name: &str) -> Option<String>;

    /// Returns a statement that prepares a loaded staging table for a join on `keys`. `is_indexed` says whether the
    /// target table has an index on them.
    fn prepare_staging(&self, name: &str, keys: &[&Column], is_indexed: bool) -> Option<String>;

    /// Wraps a text column so that only identical texts compare equal, whatever its collation is.
    fn exactly(&self, column: &str) -> String;

    /// Wraps a staging table's column so that it compares by `collation`, as the target table's column does.
    fn loosely(&self, column: &str, _collation: &str) -> String {
        column.to_owned()
    }

    /// Wraps a column so that it compares and groups by its value. Returns None if it does so already.
    fn comparable(&self, _sql: &str, _column: &Column) -> Option<String> {
        None
    }

    /// Returns the SQL after `update` that sets columns of the table, called `t`, from the staged rows, called `s`.
    /// Each change is `column = value`.
    fn update_from(&self, table: &str, staging: &str, changes: &[String], condition: &str) -> String {
        format!("{table} as t set {} from {staging} as s where {condition}", changes.join(", "))
    }

    /// Returns a statement that deletes the rows of the table, called `t`, that meet the condition. The condition
    /// already limits them to the staged keys, so `staging` and `keys` serve only to speed the statement up.
    fn delete_using(&self, table: &str, staging: &str, keys: &[String], condition: &str) -> String;

    /// Returns the SQL between the columns and the query of an `insert` that lets it give values to serial columns.
    fn insert_modifier(&self) -> &'static str {
        ""
    }

    /// Returns a statement that moves a serial column's counter past the values that a save has given to the column.
    fn advance_serial(&self, _table: &str, _column: &Column) -> Option<String> {
        None
    }
}

/// Returns the text of one cell of a small result, which is empty for null.
pub fn cell(row: &[Option<String>], at: usize) -> &str {
    row.get(at).and_then(Option::as_deref).unwrap_or_default()
}
