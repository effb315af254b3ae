//! What each database supplies.

use async_trait::async_trait;
use base::time::Tz;
use base::{Error, Result};
use datafusion::arrow::array::RecordBatch;
use futures::stream::BoxStream;

use crate::parameters::Parameter;
use crate::read::RowSink;
use crate::save::TableOperations;
use crate::session::Session;
use crate::table::{Column, Table, TableName};

/// A small result, as text.
pub type TextRows = Vec<Vec<Option<String>>>;

/// Batches in their columns' wire types.
pub type Batches = BoxStream<'static, Result<RecordBatch>>;

const RETRY_HINT: &str = "another writer was in the way; run again";

/// Marks a failure, such as a deadlock, after which the same transaction may succeed.
pub fn transient(error: Error) -> Error {
    error.hint(RETRY_HINT)
}

pub fn is_transient(error: &Error) -> bool {
    error.advice() == Some(RETRY_HINT)
}

#[async_trait]
pub trait Connection: Session + TableOperations {
    /// Gives the number of rows that the statement matched.
    async fn execute(&mut self, sql: &str) -> Result<u64>;

    async fn query(&mut self, sql: &str) -> Result<TextRows>;

    /// Nothing if there is no such table, in any letter case.
    async fn describe(&mut self, name: &TableName, zone: Tz) -> Result<Option<Table>>;

    async fn describe_query(&mut self, sql: &str, zone: Tz) -> Result<Vec<Column>>;

    /// Settles the types that only the values in `from` can tell.
    async fn survey(&mut self, _columns: &mut [Column], _from: &str) -> Result<()> {
        Ok(())
    }

    /// Streams a query's rows.
    async fn read(&mut self, sql: &str, sink: RowSink) -> Result<()>;

    /// Runs a statement once for each row, whose values fill its placeholders.
    async fn execute_each(&mut self, sql: &str, rows: Vec<Vec<Parameter>>) -> Result<()>;
}

pub struct NewColumn {
    pub name: String,
    pub sql_type: String,
    pub remark: Option<String>,
    pub is_serial: bool,
}

/// The defaults are standard SQL.
pub trait Dialect: Send + Sync {
    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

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

    /// The placeholder for a statement's parameter, counted from 1.
    fn placeholder(&self, _number: usize) -> String {
        "?".to_owned()
    }

    /// Whether a rollback undoes `create` and `alter`.
    fn has_transactional_ddl(&self) -> bool {
        true
    }

    /// Keeps others from adding rows that are about to be replaced, or that refer to them.
    fn hold_rows(&self, _table: &str, _condition: &str) -> Option<String> {
        None
    }

    fn column_definition(&self, column: &NewColumn) -> String;

    /// A statement that records a column's remark, where its definition cannot.
    fn add_remark(&self, _table: &str, _column: &NewColumn) -> Option<String> {
        None
    }

    fn table_options(&self) -> &'static str {
        ""
    }

    /// The statement that drops a staging table after the commit, unless the commit does.
    fn drop_staging(&self, name: &str) -> Option<String>;

    /// Readies a loaded staging table for a join on `keys`. `is_indexed` says whether the other side has an index on them.
    fn prepare_staging(&self, name: &str, keys: &[&Column], is_indexed: bool) -> Option<String>;

    /// The value of a text column in a form in which only the same text is equal.
    fn exactly(&self, column: &str) -> String;

    /// The staging table's column, compared as the table's own is.
    fn loosely(&self, column: &str, _collation: &str) -> String {
        column.to_owned()
    }

    /// The column in a form that compares and groups by its value, where the column itself does not.
    fn comparable(&self, _sql: &str, _column: &Column) -> Option<String> {
        None
    }

    /// What follows `update` to set columns of the table, called `t`, from the staged rows, called `s`.
    /// Each change is `column = value`.
    fn update_from(&self, table: &str, staging: &str, changes: &[String], condition: &str) -> String {
        format!("{table} as t set {} from {staging} as s where {condition}", changes.join(", "))
    }

    fn delete_using(&self, table: &str, staging: &str, keys: &[String], condition: &str) -> String;

    /// Stands between the columns and the query of an `insert` that gives serial columns their values.
    fn insert_modifier(&self) -> &'static str {
        ""
    }

    /// Moves a serial column's counter past the numbers that were given to it.
    fn advance_serial(&self, _table: &str, _column: &Column) -> Option<String> {
        None
    }
}

/// The text of one cell of a small result; empty for null.
pub fn cell(row: &[Option<String>], at: usize) -> &str {
    row.get(at).and_then(Option::as_deref).unwrap_or_default()
}
