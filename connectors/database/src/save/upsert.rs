//! An upsert is an update and an insert from a staging table. A server's own upsert is up to twice as fast, but it
//! may match on other unique columns, and it checks each row as a new one first. It is used only where neither matters.

use base::options::Name;
use base::{Result, bail, error, names};

use super::rows::{Rows, Selection, shown_key};
use super::staging::Part;
use super::transaction::Transaction;
use super::{SaveOptions, Saved, columns};
use crate::dialect::cell;
use crate::table::{Column, Table};

/// Demands an index that makes the table unique on the keys. A view has none, so its rows are checked when they match.
pub fn check_unique(table: &Table, keys: &[Name]) -> Result<()> {
    let columns: Vec<_> = keys.iter().filter_map(|key| table.column(&key.text)).collect();
    if table.is_view || table.is_unique_on(&columns) {
        return Ok(());
    }
    let listed = keys.iter().map(|key| key.text.as_str()).collect::<Vec<_>>().join(", ");
    Err(error!("an upsert needs the table to be unique on ({listed}), and it has no such primary key or index")
        .hint(format!("add one: create unique index {0}_key on {0} ({listed})", table.name.name)))
}

pub fn named<'a>(columns: &'a [Column], names: &[Name]) -> Vec<&'a Column> {
    names.iter().filter_map(|name| columns.iter().find(|column| names::same(&column.name, &name.text))).collect()
}

/// Tells whether keys that differ in the data may become equal in the table's types.
fn is_any_converted(keys: &[&Column], rows: &Rows) -> bool {
    keys.iter().any(|key| {
        let own = types::position(rows.fields(), &key.name).map(|at| rows.fields()[at].data_type());
        own.is_some_and(|own| (types::is_text(own) && !types::is_text(&key.data_type)) || own.is_floating())
    })
}

/// An upsert that is done by an update and an insert.
struct Upsert<'a> {
    table: &'a Table,
    /// The table's name in SQL.
    target: String,
    rows: &'a Rows,
    /// The table's column for each of the data's.
    columns: &'a [Column],
    keys: Vec<&'a Column>,
    /// The columns that change in a row that matches.
    changed: Vec<&'a Column>,
    version: Option<&'a Column>,
}

impl Upsert<'_> {
    /// Shows the key with which a row of a query starts.
    fn shown(&self, row: &[Option<String>]) -> String {
        let names: Vec<&str> = self.keys.iter().map(|key| key.name.as_str()).collect();
        shown_key(&names, (0..).map(|at| names::shown(cell(row, at))))
    }
}

impl Transaction<'_> {
    /// Saves the rows by the server's own upsert. Returns None if that cannot be used.
    async fn merge(
        &mut self,
        table: &Table,
        rows: &Rows,
        columns: &[Column],
        keys: &[&Column],
    ) -> Result<Option<Saved>> {
        let names: Vec<_> = keys.iter().map(|key| key.name.clone()).collect();
        let is_given = |own: &Column| own.is_computed || columns.iter().any(|column| column.name == own.name);
        let is_whole_row = table.columns.iter().all(is_given)
            && columns.len() > keys.len()
            && columns.iter().all(|column| !column.is_serial || names.contains(&column.name));
        let is_exact = keys.iter().all(|key| key.loose_collation.is_none()) && !is_any_converted(keys, rows);
        if !is_whole_row || !is_exact || table.may_have_triggers || table.needs_staging {
            return Ok(None);
        }
        let Some(merger) = self.connection.merger() else { return Ok(None) };
        if !merger.can_merge(table, keys).await? {
            return Ok(None);
        }
        self.begin().await?;
        let target = self.dialect.table(&table.name);
        let (maybe_stored, new) = self.split_at_last_key(&target, rows, keys).await?;
        let (columns, batches) = self.on_wire(maybe_stored, columns.to_vec(), &names).await?;
        let unpin = self.connection.pin_zone(&columns).await?;
        let Some(merger) = self.connection.merger() else { return Ok(None) };
        let mut inserted = merger.merge(&target, &columns, &names, batches).await?;
        self.execute_if_some(unpin).await?;
        if let Some(new) = new {
            inserted += self.load(&target, new, columns.clone(), &names).await?;
        }
        self.advance_serial(&target, &columns).await?;
        Ok(Some(Saved { inserted, updated: rows.count().saturating_sub(inserted) }))
    }

    /// Splits the rows into those that may match a stored row and those whose key is above the highest stored one. New
    /// rows mostly have such keys, and they can be loaded in bulk.
    async fn split_at_last_key(
        &mut self,
        table: &str,
        rows: &Rows,
        keys: &[&Column],
    ) -> Result<(Selection, Option<Selection>)> {
        /// With fewer rows, the query for the highest key costs more than it saves.
        const MIN_ROWS: u64 = 1000;
        let is_integer = |at: &usize| rows.fields()[*at].data_type().is_signed_integer();
        if let [key] = keys
            && let Some(at) = types::position(rows.fields(), &key.name).filter(is_integer)
            && key.wire_type.is_integer()
            && rows.count() >= MIN_ROWS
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
        let target = self.dialect.table(&table.name);
        let columns = columns::matched(table, rows.fields())?;
        let keys = named(&columns, &options.keys);
        let version = named(&columns, options.version.as_slice()).pop();
        if let Some(version) = version
            && !(version.data_type.is_numeric() || version.is_wide_number() || version.data_type.is_temporal())
        {
            bail!("`versionCol` must be a number or a time, and the table has {}", version.label());
        }
        if version.is_none()
            && options.updated.is_none()
            && let Some(saved) = self.merge(table, rows, &columns, &keys).await?
        {
            return Ok(saved);
        }
        let mut changed =
            options.updated.as_ref().map_or_else(|| columns.iter().collect(), |names| named(&columns, names));
        changed.retain(|column| keys.iter().chain(&version).all(|kept| kept.name != column.name));
        changed.extend(version);
        let upsert = Upsert { table, target, rows, columns: &columns, keys, changed, version };
        let mut staging = self.stage(table, rows.all(), &columns, &upsert.keys).await?;
        self.begin().await?;
        let mut saved = Saved::default();
        while let Some(part) = self.next_part(&mut staging).await? {
            self.refuse_merged_keys(&upsert, &part).await?;
            if table.is_view {
                self.refuse_repeated_matches(&upsert, &part).await?;
            }
            let updated = self.update_matches(&upsert, &part).await?;
            saved.updated += updated;
            // When every row has matched, the insert would only complain of required columns that the data lacks.
            if updated < part.rows {
                saved.inserted += self.insert_unmatched(&upsert, &part).await?;
            }
        }
        self.advance_serial(&upsert.target, &columns).await?;
        Ok(saved)
    }

    async fn update_matches(&mut self, upsert: &Upsert<'_>, part: &Part) -> Result<u64> {
        let Upsert { table, target, keys, version, .. } = upsert;
        let mut condition = self.same_key(keys);
        if let Some(version) = version {
            let (stored, given) = (self.comparable("t", version), self.comparable("s", version));
            condition += &format!(" and ({stored} is null or {given} >= {stored})");
        }
        let matches = format!("{} as s join {target} as t on {condition}", part.source);
        let mut changes = Vec::new();
        for column in &upsert.changed {
            let name = self.dialect.quote(&column.name);
            if column.is_fixed_identity {
                self.refuse_new_identity(column, &matches).await?;
            } else if column.is_serial {
                changes.push(format!("{name} = coalesce(s.{name}, t.{name})"));
            } else {
                changes.push(format!("{name} = s.{name}"));
            }
        }
        if changes.is_empty() {
            return Ok(0);
        }
        // A policy may show a row and yet keep it from being updated, without an error.
        let mut expected = 0;
        if table.has_row_security || table.is_view {
            expected = self.value(&format!("select count(*) from {matches}")).await?.unwrap_or_default().parse()?;
        }
        let strictly = self.connection.conflict_override(target)?;
        let update = self.dialect.update_from(target, &part.source, &changes, &condition);
        let updated = self.connection.execute(&format!("update{strictly} {update}")).await?;
        if updated < expected {
            return Err(error!("row security or a rule keeps this user from updating some of the rows that match")
                .hint("filter those rows out, or save as another user"));
        }
        Ok(updated)
    }

    /// Inserts the staged rows that match no stored row. Those whose serial column is null go in last, without that
    /// column, as in an append.
    async fn insert_unmatched(&mut self, upsert: &Upsert<'_>, part: &Part) -> Result<u64> {
        let Upsert { table, target, columns, keys, rows, .. } = upsert;
        let is_new = format!("not exists (select 1 from {target} as t where {})", self.same_key(keys));
        let serial = match columns.iter().position(|column| column.is_serial) {
            Some(serial) if rows.where_null(serial, true).has_any()? => serial,
            _ => return self.insert_part(table, columns, part, &is_new).await,
        };
        let name = self.dialect.quote(&columns[serial].name);
        let numbered = self.insert_part(table, columns, part, &format!("s.{name} is not null and {is_new}")).await?;
        self.advance_serial(target, columns).await?;
        let others = rows.where_null(serial, true).sent(columns);
        Ok(numbered + self.insert_part(table, &others, part, &format!("s.{name} is null and {is_new}")).await?)
    }

    /// Fails if one of the `matches` gives a stored row another value of an identity column that cannot be updated.
    async fn refuse_new_identity(&mut self, column: &Column, matches: &str) -> Result<()> {
        let name = self.dialect.quote(&column.name);
        let sql = format!("select t.{name}, s.{name} from {matches} where t.{name} <> s.{name} limit 1");
        let Some(row) = self.connection.query(&sql).await?.pop() else { return Ok(()) };
        Err(error!(
            "`{}` is generated always, so an update cannot change it from {} to {}",
            column.name,
            cell(&row, 0),
            cell(&row, 1)
        )
        .hint("leave it out of the data, or out of `updateCols`"))
    }

    async fn refuse_repeated_matches(&mut self, upsert: &Upsert<'_>, part: &Part) -> Result<()> {
        let keys = self.listed("s", &upsert.keys);
        let matches = format!("{} as s join {} as t on {}", part.source, upsert.target, self.same_key(&upsert.keys));
        let sql = format!("select {keys} from {matches} group by {keys} having count(*) > 1 limit 1");
        let Some(row) = self.connection.query(&sql).await?.pop() else { return Ok(()) };
        Err(error!("an upsert needs the view to be unique on its key, and several rows have {}", upsert.shown(&row))
            .hint("give `idCol` the key of the view's table"))
    }

    /// Fails if different keys would count as one in the table: by its collation, or as `1` and `01` do in a column of
    /// numbers.
    async fn refuse_merged_keys(&mut self, upsert: &Upsert<'_>, part: &Part) -> Result<()> {
        let Upsert { target, keys, rows, .. } = upsert;
        let source = &part.source;
        let same_spelling = self.same_spelling(keys);
        let (ours, theirs) = (self.listed("s", keys), self.listed("t", keys));
        let mut grouped = Vec::new();
        for key in keys {
            let column = self.comparable("s", key);
            grouped.push(key.loose_collation.as_ref().map_or(column.clone(), |own| self.dialect.loosely(&column, own)));
        }
        let grouped = grouped.join(", ");
        let hint = "spell each key one way, or give the column a collation that compares exactly";
        // The server parses such types as `uuid` and `char(n)`, and takes several texts for one value.
        let is_parsed = |key: &&Column| {
            let sql_type = key.sql_type.to_ascii_lowercase();
            types::is_text(&key.data_type) && !sql_type.contains("text") && !sql_type.contains("var")
        };
        if same_spelling.is_some() || is_any_converted(keys, rows) || keys.iter().any(is_parsed) {
            let sql = format!("select {ours} from {source} as s group by {grouped} having count(*) > 1 limit 1");
            if let Some(row) = self.connection.query(&sql).await?.pop() {
                return Err(error!(
                    "the data spells the key {} in several ways, which the table's type or collation takes for one",
                    upsert.shown(&row)
                )
                .hint(hint));
            }
        }
        if let Some(same_spelling) = same_spelling {
            let sql = format!(
                "select {ours}, {theirs} from {source} as s join {target} as t on {} where not ({same_spelling}) limit 1",
                self.same_key(keys)
            );
            if let Some(row) = self.connection.query(&sql).await?.pop() {
                return Err(error!(
                    "the table's collation takes the key {} for the stored {}",
                    upsert.shown(&row),
                    upsert.shown(&row[keys.len()..])
                )
                .hint(hint));
            }
        }
        Ok(())
    }
}
