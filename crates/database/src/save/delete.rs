//! Deletes rows, and drops tables.

use std::sync::Arc;

use base::options::Name;
use base::{At, Result, Text};
use data::plan::{self, Runner, column};
use data::types;
use datafusion::logical_expr::LogicalPlan;

use super::rows::Rows;
use super::staging::STAGING;
use super::transaction::{Transaction, check_undoable};
use super::{cannot, columns};
use crate::{Database, TableName};

impl Database {
    /// Deletes the rows that meet the condition and whose key is among those of a table; either may be absent.
    pub async fn delete(
        self: &Arc<Self>,
        name: &TableName,
        condition: Option<&Text>,
        keys: Option<(LogicalPlan, &[Name])>,
        runner: &dyn Runner,
    ) -> Result<u64> {
        self.lease_existing().await?.release();
        let mut rows = None;
        if let Some((data, keys)) = keys {
            let fields = data.schema().fields().clone();
            let keys = keys
                .iter()
                .map(|key| Ok(types::find(&fields, "column", key)?.1.name().as_str()))
                .collect::<Result<Vec<_>>>()?;
            rows.insert(Rows::of(plan::project(data, keys.iter().map(|key| column(*key)))?, runner).await?)
                .refuse_null_keys(&keys)?;
        }
        let mut attempts = self.attempts(name, runner);
        loop {
            let mut transaction = attempts.start().await?;
            let outcome = transaction.delete(condition, rows.as_ref()).await;
            if let Some(count) =
                attempts.end(transaction, outcome).await.map_err(|error| error.within(cannot("delete from", name)))?
            {
                return Ok(count);
            }
        }
    }

    /// Says whether there was a table to drop.
    pub async fn drop_table(self: &Arc<Self>, name: &TableName, if_exists: bool, runner: &dyn Runner) -> Result<bool> {
        if if_exists && self.is_absent() {
            return Ok(false);
        }
        let (mut connection, zone) = (self.lease_existing().await?, runner.clock().timezone());
        let table = if if_exists {
            connection.describe(name, zone).await?
        } else {
            Some(connection.existing(name, zone).await?)
        };
        if let Some(table) = &table {
            // SQLite would delete the rows that refer to it, where the others refuse.
            if let Some(reference) =
                connection.references_to(table).await?.iter().find(|reference| reference.from != table.name)
            {
                return Err(base::error!("`{}` refers to it by a foreign key", reference.from.name)
                    .within(cannot("drop", name))
                    .hint("drop that table first"));
            }
            connection
                .execute(&format!("drop table {}", self.dialect.table(&table.name)))
                .await
                .map_err(|error| error.within(cannot("drop", name)))?;
        }
        connection.release();
        Ok(table.is_some())
    }
}

impl Transaction<'_> {
    async fn delete(&mut self, written: Option<&Text>, rows: Option<&Rows>) -> Result<u64> {
        let table = self.connection.existing(self.name, self.zone).await?;
        check_undoable(&table)?;
        let target = self.dialect.table(&table.name);
        let statement = match rows {
            None => format!("delete from {target} where {}", self.condition(&table, written).await?),
            Some(rows) => {
                let columns = columns::matched(&table, rows.fields())?;
                let keys: Vec<_> = columns.iter().collect();
                self.stage(&table, rows.all(), &columns, &keys).await?;
                // The condition's own names must not see the staging table's columns.
                let names: Vec<_> = keys.iter().map(|key| self.dialect.quote(&key.name)).collect();
                let matches = [self.same_key(&keys)]
                    .into_iter()
                    .chain(self.same_spelling(&keys))
                    .collect::<Vec<_>>()
                    .join(" and ");
                let condition = self.condition(&table, written).await?;
                let condition = format!("{condition} and exists (select 1 from {STAGING} as s where {matches})");
                self.dialect.delete_using(&target, STAGING, &names, &condition)
            }
        };
        self.begin().await?;
        self.connection.execute(&statement).await.at(written.and_then(Text::span))
    }
}
