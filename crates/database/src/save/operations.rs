//! What a save needs of a connection, besides running SQL.

use async_trait::async_trait;
use base::Result;
use datafusion::arrow::datatypes::DataType;

use crate::dialect::Batches;
use crate::table::{Column, Reference, Table};

#[async_trait]
pub trait TableOperations: Send {
    async fn references_to(&mut self, table: &Table) -> Result<Vec<Reference>>;

    /// Inserts rows by the fastest path, and gives their number.
    async fn load(&mut self, table: &str, columns: &[Column], batches: Batches) -> Result<u64>;

    /// The server's own upsert, if it has one that is worth using.
    fn merger(&mut self) -> Option<&mut dyn Merger> {
        None
    }

    /// What follows `insert` or `update` to override a table's own rule of replacing or ignoring rows that conflict.
    fn conflict_override(&self, _table: &str) -> Result<&'static str> {
        Ok("")
    }

    /// The type for a new column, and whether it needs a remark to be read back as `data_type`.
    /// `key_columns` is the size of the primary key, if the column is in it.
    fn column_type(&self, data_type: &DataType, key_columns: Option<usize>) -> Option<(String, bool)>;
}

/// An upsert of whole rows in one pass over the table.
#[async_trait]
pub trait Merger: Send {
    /// Whether it would do just what an update and an insert do, when rows match on `keys`.
    async fn can_merge(&mut self, table: &Table, keys: &[&Column]) -> Result<bool>;

    /// Gives the number of rows that were new.
    async fn merge(&mut self, table: &str, columns: &[Column], keys: &[String], batches: Batches) -> Result<u64>;
}
