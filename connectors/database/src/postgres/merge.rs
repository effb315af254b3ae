//! Upserts rows with `insert … on conflict`, from a temporary table.

use async_trait::async_trait;
use base::Result;

use super::{Postgres, PostgresConnection};
use crate::dialect::{Batches, Connection, Dialect, cell};
use crate::save::{Merger, TableOperations};
use crate::table::{Column, Table};

const MERGED: &str = "tailrace_merged_rows";

#[async_trait]
impl Merger for PostgresConnection {
    async fn can_merge(&mut self, table: &Table, keys: &[&Column]) -> Result<bool> {
        let is_key = |name: &String| keys.iter().any(|key| key.name == *name);
        let sql = format!(
            "select 1 from pg_class as c where c.oid = {}::regclass and c.relkind = 'r'
             and not (c.relhassubclass or c.relhasrules or c.relrowsecurity)
             and not exists (select from pg_index where indrelid = c.oid and not indimmediate)
             and has_table_privilege(c.oid, 'select') and has_database_privilege(current_database(), 'temporary')",
            Postgres.text(&Postgres.table(&table.name))
        );
        let has_index = table.unique_keys.iter().any(|unique| unique.len() == keys.len() && unique.iter().all(is_key));
        Ok(has_index && !self.query(&sql).await?.is_empty())
    }

    async fn merge(&mut self, table: &str, columns: &[Column], keys: &[String], batches: Batches) -> Result<u64> {
        let names: Vec<_> = columns.iter().map(|column| Postgres.quote(&column.name)).collect();
        let all = names.join(", ");
        let changed = columns.iter().filter(|column| !keys.contains(&column.name));
        let changes: Vec<_> =
            changed.map(|column| format!("{0} = excluded.{0}", Postgres.quote(&column.name))).collect();
        let keys: Vec<_> = keys.iter().map(|key| Postgres.quote(key)).collect();
        self.create_staging(MERGED, table, &names).await?;
        self.copy_in(MERGED, columns, batches).await?;
        // An updated row carries the lock that was taken on it, and a new one has none.
        let sql = format!(
            "with merged as (
                 insert into {table} ({all}) overriding system value select {all} from {MERGED}
                 on conflict ({}) do update set {} returning xmax = 0 as is_new
             ) select count(*) filter (where is_new) from merged",
            keys.join(", "),
            changes.join(", ")
        );
        Ok(cell(&self.query(&sql).await?.pop().unwrap_or_default(), 0).parse()?)
    }
}
