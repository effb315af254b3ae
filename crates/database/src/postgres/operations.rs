//! What a save needs of this database.

use async_trait::async_trait;
use base::Result;
use datafusion::arrow::datatypes::DataType;

use super::{PostgresConnection, types};
use crate::dialect::Batches;
use crate::save::{Merger, TableOperations};
use crate::table::{Column, Reference, Table};

#[async_trait]
impl TableOperations for PostgresConnection {
    async fn references_to(&mut self, table: &Table) -> Result<Vec<Reference>> {
        self.references(&table.name).await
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
