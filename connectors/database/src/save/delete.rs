//! Deletes rows, and drops tables.

use std::sync::Arc;

use base::options::Name;
use base::{At, Result, Text, error};
use datafusion::logical_expr::LogicalPlan;
use runtime::plan::{self, Runner, column};

use super::rows::Rows;
use super::transaction::{Transaction, check_undoable};
use super::{cannot, columns};
use crate::table::{Column, Table};
use crate::{Database, TableName};

/// The keys of the rows to delete.
pub struct DeleteKeys<'a> {
    pub data: LogicalPlan,
    pub columns: &'a [Name],
    /// Whether a key may match several rows of the table.
    pub deletes_all_matches: bool,
}

impl Database {
    /// Deletes the rows that meet the condition and whose key is among those of a table; either may be absent.
    pub async fn delete(
        self: &Arc<Self>,
        name: &TableName,
        condition: Option<&Text>,
        keys: Option<DeleteKeys<'_>>,
        runner: &dyn Runner,
    ) -> Result<u64> {
        self.lease_existing().await?.release();
        let mut rows = None;
        let deletes_all_matches = keys.as_ref().is_some_and(|keys| keys.deletes_all_matches);
        if let Some(DeleteKeys { data, columns: keys, .. }) = keys {
            let fields = data.schema().fields().clone();
            let keys = keys
                .iter()
                .map(|key| Ok(types::find(&fields, "column", key)?.1.name().as_str()))
                .collect::<Result<Vec<_>>>()?;
            let key_rows = Rows::of(plan::project(data, keys.iter().map(|key| column(*key)))?, runner).await?;
            key_rows.refuse_null_keys(&keys)?;
            rows = Some(key_rows);
        }
        let mut attempts = self.attempts(name, runner);
        loop {
            let mut transaction = attempts.start().await?;
            let outcome = transaction.delete(condition, rows.as_ref(), deletes_all_matches).await;
            if let Some(count) =
                attempts.end(transaction, outcome).await.map_err(|error| error.within(cannot("delete from", name)))?
            {
                return Ok(count);
            }
        }
    }

    /// Drops a table, and says whether it existed.
    pub async fn drop_table(self: &Arc<Self>, name: &TableName, if_exists: bool, runner: &dyn Runner) -> Result<bool> {
        if if_exists && self.is_absent() {
            return Ok(false);
        }
        let mut connection = self.lease_existing().await?;
        let zone = runner.clock().timezone();
        let table = if if_exists {
            connection.visible(name, zone).await?
        } else {
            Some(connection.existing(name, zone).await?)
        };
        if let Some(table) = &table {
            // SQLite would delete the rows that refer to the table, whereas the other databases refuse the drop.
            if let Some(reference) =
                connection.references_to(table).await?.iter().find(|reference| reference.from != table.name)
            {
                return Err(error!("`{}` refers to it by a foreign key", reference.from.name)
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
    async fn delete(&mut self, written: Option<&Text>, rows: Option<&Rows>, deletes_all_matches: bool) -> Result<u64> {
        let table = self.connection.existing(self.name, self.zone).await?;
        check_undoable(&table)?;
        if table.is_view {
            self.connection.check_view(&table).await?;
        }
        if let Some(rows) = rows {
            return self.delete_by_keys(&table, written, rows, deletes_all_matches).await;
        }
        let condition = self.condition(&table, written).await?;
        let statement = format!("delete from {} where {condition}", self.dialect.table(&table.name));
        self.begin().await?;
        self.connection.execute(&statement).await.at(written.and_then(Text::span))
    }

    async fn delete_by_keys(
        &mut self,
        table: &Table,
        written: Option<&Text>,
        rows: &Rows,
        deletes_all_matches: bool,
    ) -> Result<u64> {
        let target = self.dialect.table(&table.name);
        let span = written.and_then(Text::span);
        let columns = columns::matched(table, rows.fields())?;
        let keys: Vec<_> = columns.iter().collect();
        let mut staging = self.stage(table, rows.all(), &columns, &keys).await?;
        if staging.unpin_zone.is_some() && written.is_some() {
            return Err(error!("keys that are timestamps need a temporary table when there is also a condition")
                .hint("grant the user the right to create temporary tables, or filter the keys instead"));
        }
        let condition = self.condition(table, written).await?;
        let mut matches = self.same_key(&keys);
        if let Some(same_spelling) = self.same_spelling(&keys) {
            matches += &format!(" and {same_spelling}");
        }
        self.begin().await?;
        let mut count = 0;
        while let Some(part) = self.next_part(&mut staging).await? {
            // The condition's own names must not see the staged columns.
            let condition = format!("{condition} and exists (select 1 from {} as s where {matches})", part.source);
            // The keys are counted first, so a row that another writer adds meanwhile also shows as one too many.
            let mut key_count = u64::MAX;
            if !deletes_all_matches && !table.is_unique_on(&keys) {
                key_count = self.count_keys(&target, &keys, &condition).await.at(span)?;
            }
            let statement = self.dialect.delete_using(&target, &part.source, &self.quoted(&columns), &condition);
            let deleted = self.connection.execute(&statement).await.at(span)?;
            if deleted > key_count {
                let listed = keys.iter().map(|key| key.name.as_str()).collect::<Vec<_>>().join(", ");
                return Err(error!(
                    "the table is not unique on ({listed}): {deleted} rows match {key_count} of the keys"
                )
                .hint(
                    r#"give `idCol` the table's key, or allMatches="true" to delete them all; nothing was deleted"#,
                ));
            }
            count += deleted;
        }
        Ok(count)
    }

    /// Counts the different keys among the table's rows that meet the condition.
    async fn count_keys(&mut self, target: &str, keys: &[&Column], condition: &str) -> Result<u64> {
        let mut groups = Vec::new();
        for key in keys {
            let column = self.comparable("t", key);
            groups.push(if key.loose_collation.is_some() { self.dialect.exactly(&column) } else { column });
        }
        let groups = groups.join(", ");
        let sql =
            format!("select count(*) from (select 1 from {target} as t where {condition} group by {groups}) as g");
        Ok(self.value(&sql).await?.unwrap_or_default().parse()?)
    }
}
