//! Keeps an overwrite's `delete` from cascading to rows that this user cannot see.
//!
//! Everyone may read the foreign keys, but not the rows behind them. The server counts the rows that a transaction
//! has changed in each table, cascades included, so the counts before and after the `delete` show what it reached.

use base::{Result, error};

use super::catalog::IS_HIDDEN;
use super::{Postgres, PostgresConnection};
use crate::dialect::{Connection, Dialect, cell};
use crate::save::{delete_statement, referred_to};
use crate::table::Table;

/// A table that the `delete` may change.
struct Watched {
    name: String,
    /// Whether it holds rows of the table that is overwritten, which may be a view or have partitions.
    is_target: bool,
    /// Whether a cascade can reach it.
    is_referring: bool,
    changed_rows: u64,
}

impl PostgresConnection {
    /// Deletes the rows, and fails if a cascade has changed any other row.
    pub(super) async fn delete_without_cascade(&mut self, table: &Table, condition: Option<&str>) -> Result<()> {
        let target = Postgres.table(&table.name);
        let mut statement = delete_statement(&target, condition);
        if table.has_row_security {
            // A `delete` that reads no column also takes the rows that the user may delete and may not see.
            statement = format!("delete from {target} where tableoid is not null and {}", condition.unwrap_or("true"));
        }
        let before = self.watched(&target).await?;
        let Some(referring) = before.iter().find(|table| table.is_referring) else {
            return self.execute(&statement).await.map(drop);
        };
        if self.query("select 1 where current_setting('track_counts')::boolean").await?.is_empty() {
            return Err(error!("rows of `{}` may refer to it by a foreign key, and cannot be checked", referring.name)
                .hint("upsert instead (`save append` with `idCol`), or turn the server's track_counts on"));
        }
        let deleted = self.execute(&statement).await?;
        let mut changed_in_target = 0;
        for (before, after) in before.iter().zip(self.watched(&target).await?) {
            let changed = after.changed_rows.saturating_sub(before.changed_rows);
            if after.is_target {
                changed_in_target += changed;
            } else if changed > 0 {
                return Err(referred_to(&after.name));
            }
        }
        match before.iter().find(|table| table.is_target && table.is_referring) {
            Some(own) if changed_in_target > deleted => Err(referred_to(&own.name)),
            _ => Ok(()),
        }
    }

    /// Lists the tables behind the target, and those with a cascading key to them whose rows the save has not checked.
    async fn watched(&mut self, target: &str) -> Result<Vec<Watched>> {
        let sql = format!(
            "with recursive targets(oid) as (
                 select {0}::regclass::oid
                 union select part.oid from targets, lateral (
                     select inhrelid from pg_inherits where inhparent = targets.oid
                     union all select d.refobjid from pg_rewrite as r join pg_depend as d on d.objid = r.oid
                     where r.ev_class = targets.oid and d.classid = 'pg_rewrite'::regclass and d.refclassid = 'pg_class'::regclass
                 ) as part(oid)
             ), referring(oid) as (
                 select c.oid from pg_constraint as f join pg_class as c on c.oid = f.conrelid
                 where f.contype = 'f' and f.confdeltype in ('c', 'n', 'd') and f.confrelid in (select oid from targets)
                 and (f.confrelid <> {0}::regclass or {IS_HIDDEN})
                 union select inhrelid from pg_inherits join referring on inhparent = referring.oid
             )
             select relname, oid in (select oid from targets), oid in (select oid from referring),
                    pg_stat_get_xact_tuples_deleted(oid) + pg_stat_get_xact_tuples_updated(oid)
             from pg_class where oid in (select oid from targets union select oid from referring) order by oid",
            Postgres.text(target)
        );
        let watched = |row: &Vec<Option<String>>| {
            Ok(Watched {
                name: cell(row, 0).to_owned(),
                is_target: cell(row, 1) == "t",
                is_referring: cell(row, 2) == "t",
                changed_rows: cell(row, 3).parse()?,
            })
        };
        self.query(&sql).await?.iter().map(watched).collect()
    }
}
