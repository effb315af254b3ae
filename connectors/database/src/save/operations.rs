//! What a save needs of a connection, besides running SQL.

use std::collections::HashSet;

use async_trait::async_trait;
use base::{Error, Result, error};
use datafusion::arrow::datatypes::DataType;

use crate::dialect::Batches;
use crate::table::{Column, Reference, Table};

/// The steps of a save that each database does in its own way.
///
/// A method that changes rows works in the caller's transaction and must not commit it, so that a rollback undoes the
/// whole save. A `&str` that stands for a table or a column is already SQL.
#[async_trait]
pub trait TableOperations: Send {
    /// Lists the foreign keys to the table that the catalog shows to this user.
    async fn references_to(&mut self, table: &Table) -> Result<Vec<Reference>>;

    /// Deletes the rows that an overwrite replaces: those that meet the `condition`, or all. The caller has seen that
    /// no row refers to them by those `references` that are not hidden. Whatever else refers to them, no other row
    /// may change, unless an error follows.
    async fn delete_replaced(
        &mut self,
        table: &Table,
        condition: Option<&str>,
        references: &[Reference],
    ) -> Result<Option<DeletedKeys>>;

    /// Refuses a view unless a change through it can be undone.
    async fn check_view(&mut self, _view: &Table) -> Result<()> {
        Ok(())
    }

    /// Creates an empty temporary table with the types of these columns of `table`, in which null is allowed.
    /// Returns false if this user cannot have one.
    async fn create_staging(&mut self, name: &str, table: &str, columns: &[String]) -> Result<bool>;

    /// Writes a value, as `text_rows::spelt` spells it, in SQL. It stages rows where there is no temporary table.
    fn literal(&self, value: &str, column: &Column) -> String;

    /// Says whether literals should take their type from the table's column, by a union with it.
    fn lends_type(&self, _column: &Column) -> bool {
        true
    }

    /// Prepares the session so that values for these columns arrive exactly. Returns the statement that undoes it.
    async fn pin_zone(&mut self, _columns: &[Column]) -> Result<Option<String>> {
        Ok(None)
    }

    /// Finds the first value that the server would round, for a column that has an `unrounded_type`.
    async fn first_rounded(&mut self, _values: &[Option<String>], _column: &Column) -> Result<Option<usize>> {
        Ok(None)
    }

    /// Says whether a table that the catalog does not show may exist all the same, hidden for want of a right.
    async fn may_be_hidden(&mut self, _table: &str) -> Result<bool> {
        Ok(false)
    }

    /// Says whether this user may create, fill, rename and drop a table of this name.
    async fn may_rename(&mut self, _table: &str) -> Result<bool> {
        Ok(true)
    }

    /// Defines the invisible key that a new table without a key gets, if the server demands one.
    async fn required_key(&mut self) -> Result<Option<&'static str>> {
        Ok(None)
    }

    /// Inserts rows by the fastest path, and gives their number.
    async fn load(&mut self, table: &str, columns: &[Column], batches: Batches) -> Result<u64>;

    /// Returns the server's own upsert, if it has one that is worth using.
    fn merger(&mut self) -> Option<&mut dyn Merger> {
        None
    }

    /// Returns the SQL after `insert` or `update` that overrides a table's own rule of replacing or ignoring rows that
    /// conflict.
    fn conflict_override(&self, _table: &str) -> Result<&'static str> {
        Ok("")
    }

    /// Returns the SQL type for a new column, and whether it needs a remark to be read back as `data_type`. Returns
    /// None if no type fits. `key_columns` is the size of the primary key, if the column is in it.
    fn column_type(&self, data_type: &DataType, key_columns: Option<usize>) -> Option<(String, bool)>;
}

/// A server's own upsert, which writes whole rows in one pass over the table.
///
/// The caller uses `merge` only after `can_merge` has agreed. It works in the caller's transaction, and must leave the
/// table as an update and an insert would.
#[async_trait]
pub trait Merger: Send {
    /// Tells whether `merge` would do just what an update and an insert do, when rows match on `keys`.
    async fn can_merge(&mut self, table: &Table, keys: &[&Column]) -> Result<bool>;

    /// Upserts the rows, and returns the number that were new.
    async fn merge(&mut self, table: &str, columns: &[Column], keys: &[String], batches: Batches) -> Result<u64>;
}

/// The keys of deleted rows to which unseen rows may still refer. The overwrite must bring each of them back.
pub struct DeletedKeys {
    /// The query that lists the keys of the replaced rows, as text.
    pub query: String,
    pub keys: HashSet<String>,
}

/// Writes the statement that deletes the rows that meet the condition, or all rows.
pub fn delete_statement(table: &str, condition: Option<&str>) -> String {
    match condition {
        Some(condition) => format!("delete from {table} where {condition}"),
        None => format!("delete from {table}"),
    }
}

/// Refuses an overwrite because rows of the table `from` refer to the rows that it replaces.
pub fn referred_to(from: &str) -> Error {
    error!("rows of `{from}` refer to rows that an overwrite would delete, by a foreign key")
        .hint("upsert instead: `save append` with `idCol`")
}
