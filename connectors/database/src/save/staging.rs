//! Sends rows to the server: straight into a table, or first to a place from which statements can read them.
//!
//! That place is a temporary table. A user who may not create one gets the rows as literals instead, a part at a time.

use std::collections::VecDeque;

use base::Result;
use datafusion::arrow::array::RecordBatch;
use futures::TryStreamExt;
use runtime::Activity;

use super::columns::lacking;
use super::fit;
use super::rows::Selection;
use super::transaction::Transaction;
use crate::dialect::Batches;
use crate::table::{Column, Table};
use crate::text_rows::spelt;

/// Servers parse a union recursively, so a part of literals stays small.
const MAX_PART_ROWS: usize = 200;
const MAX_PART_BYTES: usize = 256 << 10;

/// Staged rows, which [`Transaction::next_part`] hands out.
pub struct Staging {
    parts: VecDeque<Part>,
    literals: Option<Literals>,
    /// The statement that restores the session's zone after the last part.
    pub unpin_zone: Option<String>,
}

/// A part of the staged rows that one statement can read.
pub struct Part {
    /// A table, or a query in brackets.
    pub source: String,
    pub rows: u64,
}

/// The rows that are still to be written as literals.
struct Literals {
    /// A query without rows, which gives the columns their names and types.
    heading: String,
    columns: Vec<Column>,
    batches: Batches,
}

impl Transaction<'_> {
    pub fn quoted<'c>(&self, columns: impl IntoIterator<Item = &'c Column>) -> Vec<String> {
        columns.into_iter().map(|column| self.dialect.quote(&column.name)).collect()
    }

    /// Returns the columns and the rows to send. The rows are sorted by the columns of `order`, since an index fills
    /// much faster from sorted rows.
    pub async fn on_wire(
        &mut self,
        rows: Selection,
        columns: Vec<Column>,
        order: &[String],
    ) -> Result<(Vec<Column>, Batches)> {
        self.refuse_rounding(&rows, &columns).await?;
        let context = self.runner.context();
        let (columns, batches) = rows.on_wire(columns, order, self.zone, &context);
        let activity = Activity::of(&context);
        let counted = batches.inspect_ok(move |batch| activity.counts().rows_written += batch.num_rows() as u64);
        Ok((columns, Box::pin(counted)))
    }

    /// Fails if the server would round a value of a type that only the server can parse.
    async fn refuse_rounding(&mut self, rows: &Selection, columns: &[Column]) -> Result<()> {
        for (at, column) in columns.iter().enumerate().filter(|(_, column)| column.unrounded_type.is_some()) {
            let mut first_row = 0;
            for values in rows.whole_column(at) {
                let values = values?;
                let texts = spelt(&fit::to_wire(&values, column, first_row, self.zone)?)?;
                if let Some(row) = self.connection.first_rounded(&texts, column).await? {
                    return Err(fit::refusal(&values, row, first_row + row, column, "would be rounded or cut"));
                }
                first_row += values.len();
            }
        }
        Ok(())
    }

    /// Inserts rows in bulk, and gives their number.
    pub async fn load(&mut self, table: &str, rows: Selection, columns: Vec<Column>, order: &[String]) -> Result<u64> {
        let (columns, batches) = self.on_wire(rows, columns, order).await?;
        let unpin = self.connection.pin_zone(&columns).await?;
        let count = self.connection.load(table, &columns, batches).await?;
        self.execute_if_some(unpin).await?;
        Ok(count)
    }

    pub async fn execute_if_some(&mut self, statement: Option<String>) -> Result<()> {
        if let Some(statement) = statement {
            self.connection.execute(&statement).await?;
        }
        Ok(())
    }

    /// Stages rows in the types of the table's columns, ready for a join on `keys`.
    pub async fn stage(
        &mut self,
        table: &Table,
        rows: Selection,
        columns: &[Column],
        keys: &[&Column],
    ) -> Result<Staging> {
        let target = self.dialect.table(&table.name);
        let order: Vec<_> = keys.iter().map(|key| key.name.clone()).collect();
        let sent = rows.sent(columns);
        let names = self.quoted(&sent);
        let name = format!("tailrace_staged_{:08x}", fastrand::u32(..));
        if self.connection.create_staging(&name, &target, &names).await? {
            self.on_success.extend(self.dialect.drop_staging(&name));
            let count = self.load(&name, rows, columns.to_vec(), &order).await?;
            if !keys.is_empty() {
                self.execute_if_some(self.dialect.prepare_staging(&name, keys, table.is_unique_on(keys))).await?;
            }
            return Ok(Staging {
                parts: [Part { source: name, rows: count }].into(),
                literals: None,
                unpin_zone: None,
            });
        }
        let mut heading = Vec::new();
        for (column, name) in sent.iter().zip(names) {
            heading.push(if self.connection.lends_type(column) { name } else { format!("null as {name}") });
        }
        let heading = format!("select {} from {target} where 1 = 0", heading.join(", "));
        let (columns, batches) = self.on_wire(rows, columns.to_vec(), &order).await?;
        let unpin_zone = self.connection.pin_zone(&columns).await?;
        Ok(Staging { parts: VecDeque::new(), literals: Some(Literals { heading, columns, batches }), unpin_zone })
    }

    /// Gives the next part of the staged rows. The caller must go on until there is none.
    pub async fn next_part(&mut self, staging: &mut Staging) -> Result<Option<Part>> {
        while staging.parts.is_empty()
            && let Some(literals) = &mut staging.literals
            && let Some(batch) = literals.batches.try_next().await?
        {
            staging.parts = self.literal_parts(literals, &batch)?;
        }
        if staging.parts.is_empty() {
            self.execute_if_some(staging.unpin_zone.take()).await?;
        }
        Ok(staging.parts.pop_front())
    }

    fn literal_parts(&self, literals: &Literals, batch: &RecordBatch) -> Result<VecDeque<Part>> {
        let texts = batch.columns().iter().map(spelt).collect::<Result<Vec<_>>>()?;
        let mut parts = VecDeque::new();
        let mut selects = String::new();
        let mut rows = 0;
        for row in 0..batch.num_rows() {
            let literal = |(texts, column): (&Vec<Option<String>>, &Column)| match &texts[row] {
                Some(text) => self.connection.literal(text, column),
                None => "null".to_owned(),
            };
            selects += " union all select ";
            selects += &texts.iter().zip(&literals.columns).map(literal).collect::<Vec<_>>().join(", ");
            rows += 1;
            if rows == MAX_PART_ROWS || selects.len() >= MAX_PART_BYTES || row + 1 == batch.num_rows() {
                parts.push_back(Part { source: format!("({}{selects})", literals.heading), rows: rows as u64 });
                selects.clear();
                rows = 0;
            }
        }
        Ok(parts)
    }

    /// Inserts those staged rows, called `s`, that meet the condition, and gives their number.
    pub async fn insert_part(
        &mut self,
        table: &Table,
        columns: &[Column],
        part: &Part,
        condition: &str,
    ) -> Result<u64> {
        let target = self.dialect.table(&table.name);
        let mut names = self.quoted(columns);
        let mut values = names.clone();
        // MariaDB lets a trigger fill a required column only if the statement names it.
        for column in lacking(table, columns).filter(|column| column.is_nullable && !table.is_view) {
            names.push(self.dialect.quote(&column.name));
            values.push("null".to_owned());
        }
        let strictly = self.connection.conflict_override(&target)?;
        let insert =
            format!("insert{strictly} into {target} ({}) {}", names.join(", "), self.dialect.insert_modifier());
        let select = format!("select {} from {} as s where {condition}", values.join(", "), part.source);
        self.connection.execute(&format!("{insert} {select}")).await
    }

    /// Writes a column of the table with the alias `side` in a form that compares by its value.
    pub fn comparable(&self, side: &str, column: &Column) -> String {
        let sql = format!("{side}.{}", self.dialect.quote(&column.name));
        self.dialect.comparable(&sql, column).unwrap_or(sql)
    }

    /// Lists columns in the form of [`Self::comparable`], as for `select` or `group by`.
    pub fn listed(&self, side: &str, columns: &[&Column]) -> String {
        columns.iter().map(|column| self.comparable(side, column)).collect::<Vec<_>>().join(", ")
    }

    /// Writes the condition that the rows `t` and `s` have one key, by the table's own collation.
    pub fn same_key(&self, keys: &[&Column]) -> String {
        let mut conditions = Vec::new();
        for key in keys {
            let name = self.dialect.quote(&key.name);
            conditions.push(format!("t.{name} = s.{name}"));
            if self.dialect.comparable(&name, key).is_some() {
                conditions.push(format!("{} = {}", self.comparable("t", key), self.comparable("s", key)));
            }
        }
        conditions.join(" and ")
    }

    /// Writes the condition that the rows `t` and `s` spell their key identically. Returns None if no key has a loose
    /// collation, since equal keys are then identical.
    pub fn same_spelling(&self, keys: &[&Column]) -> Option<String> {
        let exactly = |side: &str, key: &Column| self.dialect.exactly(&self.comparable(side, key));
        let loose = keys.iter().filter(|key| key.loose_collation.is_some());
        loose.map(|key| format!("{} = {}", exactly("t", key), exactly("s", key))).reduce(|a, b| format!("{a} and {b}"))
    }
}
