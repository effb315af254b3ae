//! An upsert is an update and an insert from a staging table. A server's own upsert is up to twice as fast, but it
//! may match on other unique columns, and it checks each row as a new one first. It is used only where neither matters.

use base::options::Name;
use base::{Result, bail, error, names};
use data::types;

use super::rows::{Rows, Selection, shown_key};
use super::staging::STAGING;
use super::transaction::Transaction;
use super::{SaveOptions, Saved, columns};
use crate::dialect::cell;
use crate::table::{Column, Table};

pub fn check_unique(table: &Table, keys: &[Name]) -> Result<()> {
    let is_key = |name: &String| keys.iter().any(|key| names::same(&key.text, name));
    if table.unique_keys.iter().any(|unique| unique.iter().all(is_key)) {
        return Ok(());
    }
    let listed = keys.iter().map(|key| key.text.as_str()).collect::<Vec<_>>().join(", ");
    Err(error!("an upsert needs the table to be unique on ({listed}), and it has no such primary key or index")
        .hint(format!("add one: create unique index {0}_key on {0} ({listed})", table.name.name)))
}

pub fn named<'a>(columns: &'a [Column], names: &[Name]) -> Vec<&'a Column> {
    names.iter().filter_map(|name| columns.iter().find(|column| names::same(&column.name, &name.text))).collect()
}

/// Whether keys that differ in the data may become one in the table's types.
fn is_any_converted(keys: &[&Column], rows: &Rows) -> bool {
    keys.iter().any(|key| {
        let own = types::position(rows.fields(), &key.name).map(|at| rows.fields()[at].data_type());
        own.is_some_and(|own| (types::is_text(own) && !types::is_text(&key.data_type)) || own.is_floating())
    })
}

impl Transaction<'_> {
    /// Nothing if the server's own upsert will not do.
    async fn merge(
        &mut self,
        table: &Table,
        rows: &Rows,
        columns: &[Column],
        keys: &[&Column],
    ) -> Result<Option<Saved>> {
        let names: Vec<_> = keys.iter().map(|key| key.name.clone()).collect();
        let is_whole_row = columns.len() == table.columns.iter().filter(|column| !column.is_computed).count()
            && columns.len() > keys.len()
            && columns.iter().all(|column| !column.is_serial || names.contains(&column.name));
        let is_exact = keys.iter().all(|key| key.loose_collation.is_none()) && !is_any_converted(keys, rows);
        let Some(merger) = self.connection.merger().filter(|_| is_whole_row && is_exact) else { return Ok(None) };
        if !merger.can_merge(table, keys).await? {
            return Ok(None);
        }
        self.begin().await?;
        let target = self.dialect.table(&table.name);
        let (maybe_stored, new) = self.split_at_last_key(&target, rows, keys).await?;
        let (columns, batches) = self.on_wire(maybe_stored, columns.to_vec(), &names);
        let Some(merger) = self.connection.merger() else { return Ok(None) };
        let mut inserted = merger.merge(&target, &columns, &names, batches).await?;
        if let Some(new) = new {
            inserted += self.load(&target, new, columns.clone(), &names).await?;
        }
        self.advance_serial(&target, &columns).await?;
        Ok(Some(Saved { inserted, updated: rows.count().saturating_sub(inserted) }))
    }

    /// New rows mostly get higher numbers than the stored ones. Those cannot match, and so can be loaded in bulk.
    async fn split_at_last_key(
        &mut self,
        table: &str,
        rows: &Rows,
        keys: &[&Column],
    ) -> Result<(Selection, Option<Selection>)> {
        /// Fewer rows would not repay the question.
        const LEAST_ROWS: u64 = 1000;
        let is_integer = |at: &usize| rows.fields()[*at].data_type().is_signed_integer();
        if let [key] = keys
            && let Some(at) = types::position(rows.fields(), &key.name).filter(is_integer)
            && key.wire_type.is_integer()
            && rows.count() >= LEAST_ROWS
            && let Some(last) =
                self.value(&format!("select max({}) from {table}", self.dialect.quote(&key.name))).await?
            && let Ok(last) = if last.is_empty() { Ok(i64::MIN) } else { last.parse() }
        {
            let [maybe_stored, new] = rows.split_at(at, last);
            return Ok((maybe_stored, new.has_any()?.then_some(new)));
        }
        Ok((rows.all(), None))
    }

    pub(super) async fn upsert(&mut self, table: &Table, rows: &Rows, options: &SaveOptions) -> Result<Saved> {
        let (target, columns) = (self.dialect.table(&table.name), columns::matched(table, rows.fields())?);
        let (keys, version) = (named(&columns, &options.keys), named(&columns, options.version.as_slice()).pop());
        if let Some(version) =
            version.filter(|version| !version.data_type.is_numeric() && !version.data_type.is_temporal())
        {
            bail!("`versionCol` must be a number or a time, and the table has {}", version.label());
        }
        if version.is_none()
            && options.updated.is_none()
            && let Some(saved) = self.merge(table, rows, &columns, &keys).await?
        {
            return Ok(saved);
        }
        self.stage(table, rows.all(), &columns, &keys).await?;
        self.begin().await?;
        self.refuse_merged_keys(&target, &keys, rows).await?;
        let same_key = self.same_key(&keys);
        let quoted =
            |columns: &[&Column]| columns.iter().map(|column| self.dialect.quote(&column.name)).collect::<Vec<_>>();
        let mut changed =
            options.updated.as_ref().map_or_else(|| columns.iter().collect(), |names| named(&columns, names));
        changed.retain(|column| keys.iter().chain(&version).all(|kept| kept.name != column.name));
        changed.extend(version);
        let is_newer = quoted(version.as_slice())
            .pop()
            .map(|version| format!(" and (t.{version} is null or s.{version} >= t.{version})"));
        let update = self.dialect.update_from(
            &target,
            STAGING,
            &quoted(&changed),
            &format!("{same_key}{}", is_newer.unwrap_or_default()),
        );
        let strictly = self.connection.conflict_override(&target)?;
        let update = format!("update{strictly} {update}");
        let all = quoted(&columns.iter().collect::<Vec<_>>()).join(", ");
        let is_new = format!("not exists (select 1 from {target} as t where {same_key})");
        let insert = format!(
            "insert{strictly} into {target} ({all}) {} select {all} from {STAGING} as s where {is_new}",
            self.dialect.insert_modifier()
        );
        let updated = if changed.is_empty() { 0 } else { self.connection.execute(&update).await? };
        // When every row has matched, the insert would only complain of required columns that the data lacks.
        let inserted = if updated == rows.count() { 0 } else { self.connection.execute(&insert).await? };
        self.advance_serial(&target, &columns).await?;
        Ok(Saved { inserted, updated })
    }

    /// Keys that differ in the data may be one in the table: by its collation, or as `1` and `01` are in a column of numbers.
    async fn refuse_merged_keys(&mut self, target: &str, keys: &[&Column], rows: &Rows) -> Result<()> {
        let same_spelling = self.same_spelling(keys);
        let of =
            |side: &str| keys.iter().map(|key| format!("{side}.{}", self.dialect.quote(&key.name))).collect::<Vec<_>>();
        let grouped = of("s").into_iter().zip(keys).map(|(column, key)| {
            key.loose_collation.as_ref().map_or(column.clone(), |own| self.dialect.loosely(&column, own))
        });
        let (ours, theirs, grouped) = (of("s").join(", "), of("t").join(", "), grouped.collect::<Vec<_>>().join(", "));
        let names: Vec<&str> = keys.iter().map(|key| key.name.as_str()).collect();
        let key = |row: &[Option<String>], from: usize| {
            shown_key(&names, (from..).map(|at| base::names::shown(cell(row, at))))
        };
        let hint = "spell each key one way, or give the column a collation that compares exactly";
        if (same_spelling.is_some() || is_any_converted(keys, rows))
            && let Some(row) = self
                .connection
                .query(&format!("select {ours} from {STAGING} as s group by {grouped} having count(*) > 1 limit 1"))
                .await?
                .pop()
        {
            return Err(error!(
                "the data spells the key {} in several ways, which the table's type or collation takes for one",
                key(&row, 0)
            )
            .hint(hint));
        }
        if let Some(same_spelling) = same_spelling {
            let sql = format!(
                "select {ours}, {theirs} from {STAGING} as s join {target} as t on {} where not ({same_spelling}) limit 1",
                self.same_key(keys)
            );
            if let Some(row) = self.connection.query(&sql).await?.pop() {
                return Err(error!(
                    "the table's collation takes the key {} for the stored {}",
                    key(&row, 0),
                    key(&row, keys.len())
                )
                .hint(hint));
            }
        }
        Ok(())
    }
}
