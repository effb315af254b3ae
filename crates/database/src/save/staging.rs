//! Sends rows to the server.

use base::Result;
use data::Activity;
use futures::TryStreamExt;

use super::rows::Selection;
use super::transaction::Transaction;
use crate::dialect::Batches;
use crate::table::{Column, Table};

/// A temporary table, which only its own connection sees.
pub const STAGING: &str = "tailrace_staged_rows";

impl Transaction<'_> {
    /// Rows to send, sorted by the columns of `order`, which an index fills much faster from.
    pub fn on_wire(&self, rows: Selection, columns: Vec<Column>, order: &[String]) -> (Vec<Column>, Batches) {
        let context = self.runner.context();
        let (columns, batches) = rows.on_wire(columns, order, self.zone, &context);
        let activity = Activity::of(&context);
        let counted = batches.inspect_ok(move |batch| activity.counts().rows_written += batch.num_rows() as u64);
        (columns, Box::pin(counted))
    }

    pub async fn load(&mut self, table: &str, rows: Selection, columns: Vec<Column>, order: &[String]) -> Result<u64> {
        let (columns, batches) = self.on_wire(rows, columns, order);
        self.connection.load(table, &columns, batches).await
    }

    /// Loads rows into [`STAGING`], whose columns have the table's own types.
    pub async fn stage(&mut self, table: &Table, rows: Selection, columns: &[Column], keys: &[&Column]) -> Result<()> {
        let names: Vec<_> = columns.iter().map(|column| self.dialect.quote(&column.name)).collect();
        let select = format!("select {} from {} where 1 = 0", names.join(", "), self.dialect.table(&table.name));
        self.connection.execute(&self.dialect.create_staging(STAGING, &select)).await?;
        self.on_success.push(self.dialect.drop_staging(STAGING));
        let key_names: Vec<_> = keys.iter().map(|key| key.name.clone()).collect();
        self.load(STAGING, rows, columns.to_vec(), &key_names).await?;
        let is_indexed = table.unique_keys.iter().any(|unique| unique.iter().all(|name| key_names.contains(name)));
        if let Some(statement) = self.dialect.prepare_staging(STAGING, keys, is_indexed) {
            self.connection.execute(&statement).await?;
        }
        Ok(())
    }

    /// Whether the rows `t` and `s` have one key, by the table's own collation.
    pub fn same_key(&self, keys: &[&Column]) -> String {
        let equal = keys.iter().map(|key| format!("t.{0} = s.{0}", self.dialect.quote(&key.name)));
        equal.collect::<Vec<_>>().join(" and ")
    }

    /// Whether they also spell it alike; nothing where that goes without saying.
    pub fn same_spelling(&self, keys: &[&Column]) -> Option<String> {
        let exactly =
            |side: &str, key: &Column| self.dialect.exactly(&format!("{side}.{}", self.dialect.quote(&key.name)));
        let loose = keys.iter().filter(|key| key.loose_collation.is_some());
        loose.map(|key| format!("{} = {}", exactly("t", key), exactly("s", key))).reduce(|a, b| format!("{a} and {b}"))
    }
}
