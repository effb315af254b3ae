//! Changes a table, with all of a save's rows or none.
//!
//! The rows are first computed and kept ([`rows`]), so a save can read the table that it writes, holds no
//! transaction open meanwhile, and can be tried again after a deadlock. Each value is checked against its column
//! before it is sent ([`fit`]), because servers round and cut without a word.

mod batches;
mod columns;
mod delete;
mod fit;
mod operations;
mod replace;
mod rows;
mod staging;
mod transaction;
mod upsert;
mod waits;

use std::sync::Arc;

use base::options::{Name, SaveMode};
use base::{Result, Text, bail, error, options};
pub use batches::{Change, check_follows};
use datafusion::logical_expr::LogicalPlan;
pub use delete::DeleteKeys;
pub use operations::{DeletedKeys, Merger, TableOperations, delete_statement, referred_to};
pub use rows::Rows;
use rows::Selection;
use runtime::plan::Runner;
use transaction::Transaction;

use crate::table::{Column, Table};
use crate::{Database, TableName};

options! {
    pub struct SaveOptions {
        /// Makes an `append` an upsert: rows that match on these columns are updated, and the others inserted.
        /// The table must be unique on them.
        "idCol" keys: Vec<Name> = "",
        /// The columns that an upsert changes in a row that matches. Default: all that the data has.
        "updateCols" updated: Option<Vec<Name>>,
        /// A number or a time. Of rows with one key the highest version wins, and never replaces a higher stored one.
        /// Without it, a key that the data holds twice is an error.
        "versionCol" version: Option<Name>,
        /// Makes an `overwrite` replace only the rows for which this holds, in the server's SQL. It must hold for
        /// every new row.
        "replaceWhere" replace_where: Option<Text>,
        /// The primary key of a table that the save creates; `""` for none. Default: `idCol`, else an integer column
        /// named `id` in which every row has a value of its own.
        "primaryKey" primary_key: Option<Vec<Name>>,
        /// Types for new columns, in the server's SQL, such as `"name varchar(64), price decimal(8,2)"`.
        "createTableColumnTypes" column_types: Option<Text>,
        /// Adds the columns that the table lacks. Without it they are an error.
        "addColumns" adds_columns: bool = "false",
        /// Demands that the data has the table's columns: the same count, names and order.
        "strictColumns" is_strict: bool = "false",
        /// Accepted for Spark's sake. An overwrite always keeps the table, its indexes and its grants.
        "truncate" truncate: bool = "true",
        /// Accepted for Spark's sake. Rows are always loaded in bulk.
        "batchsize" batch_size: Option<usize>,
    }
}

impl SaveOptions {
    /// Refuses options that mean nothing in this mode.
    pub fn check(&self, mode: SaveMode) -> Result<()> {
        if self.replace_where.is_some() && mode != SaveMode::Overwrite {
            bail!("`replaceWhere` needs `save overwrite`");
        }
        if self.keys.is_empty() && (self.updated.is_some() || self.version.is_some()) {
            bail!("`updateCols` and `versionCol` are for an upsert, which needs `idCol`");
        }
        if self.updated.is_some() && mode != SaveMode::Append {
            bail!("`updateCols` is for an upsert, which is `save append` with `idCol`");
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct Saved {
    pub inserted: u64,
    pub updated: u64,
}

impl Database {
    /// Saves the rows in one transaction, which is tried again if another writer is in its way.
    pub async fn save(
        self: &Arc<Self>,
        rows: &Rows,
        name: &TableName,
        mode: SaveMode,
        options: &SaveOptions,
        runner: &dyn Runner,
    ) -> Result<Saved> {
        let mut attempts = self.attempts(name, runner);
        loop {
            let mut transaction = attempts.start().await?;
            let outcome = transaction.save(rows, mode, options).await;
            if let Some(saved) =
                attempts.end(transaction, outcome).await.map_err(|error| error.within(cannot("save to", name)))?
            {
                return Ok(saved);
            }
        }
    }

    /// Checks what can be told without the rows, and says whether the save has anything to do.
    pub async fn check_save(
        self: &Arc<Self>,
        data: &LogicalPlan,
        name: &TableName,
        mode: SaveMode,
        options: &SaveOptions,
        runner: &dyn Runner,
    ) -> Result<bool> {
        let fields = data.schema().fields();
        let named = options
            .keys
            .iter()
            .chain(options.updated.iter().flatten())
            .chain(&options.version)
            .chain(options.primary_key.iter().flatten());
        for name in named {
            types::find(fields, "column", name)?;
        }
        if self.is_absent() {
            return Ok(true);
        }
        let mut connection = self.lease().await?;
        let table = connection.describe(name, runner.clock().timezone()).await?;
        connection.release();
        match table {
            Some(table) => {
                accepts(&table, fields, mode, options).map_err(|error| error.within(cannot("save to", name)))
            }
            None => Ok(true),
        }
    }
}

/// Returns the start of an error message about a table.
pub fn cannot(verb: &str, name: &TableName) -> String {
    format!("cannot {verb} table `{name}`")
}

/// Checks a save against an existing table. Returns false if the mode leaves that table alone.
fn accepts(
    table: &Table,
    fields: &datafusion::arrow::datatypes::Fields,
    mode: SaveMode,
    options: &SaveOptions,
) -> Result<bool> {
    match mode {
        SaveMode::Ignore => return Ok(false),
        SaveMode::ErrorIfExists => {
            return Err(error!("it exists already").hint("write `save overwrite` or `save append`"));
        }
        SaveMode::Append if !options.keys.is_empty() => upsert::check_unique(table, &options.keys)?,
        _ => {}
    }
    transaction::check_undoable(table)?;
    columns::check(table, fields, options)?;
    Ok(true)
}

impl Transaction<'_> {
    async fn save(&mut self, rows: &Rows, mode: SaveMode, options: &SaveOptions) -> Result<Saved> {
        self.drop_unfinished().await?;
        let Some(table) = self.connection.describe(self.name, self.zone).await? else {
            let table = self.create(rows, options).await?;
            self.begin().await?;
            let inserted = self.insert(&table, rows).await?;
            self.check_inside(&table, options.replace_where.as_ref(), inserted).await?;
            return Ok(Saved { inserted, updated: 0 });
        };
        if !accepts(&table, rows.fields(), mode, options)? {
            return Ok(Saved::default());
        }
        if table.is_view {
            self.connection.check_view(&table).await?;
        }
        let table = self.add_columns(table, rows.fields(), options).await?;
        if mode == SaveMode::Append && !options.keys.is_empty() {
            return self.upsert(&table, rows, options).await;
        }
        self.begin().await?;
        let mut deleted = None;
        if mode == SaveMode::Overwrite {
            deleted = self.clear(&table, options.replace_where.as_ref()).await?;
            self.end_condition().await?;
        }
        let inserted = self.insert(&table, rows).await?;
        if let Some(deleted) = deleted {
            self.check_restored(&table, options.replace_where.as_ref(), deleted).await?;
        }
        self.check_inside(&table, options.replace_where.as_ref(), inserted).await?;
        Ok(Saved { inserted, updated: 0 })
    }

    /// Inserts the rows, and returns their number. Rows whose serial column is null go in last, without that column, so
    /// that their numbers follow all the given ones.
    async fn insert(&mut self, table: &Table, rows: &Rows) -> Result<u64> {
        let columns = columns::matched(table, rows.fields())?;
        if let Some(lacking) = columns::lacking(table, &columns).next()
            && rows.count() > 0
            && !table.may_have_triggers
            && !table.is_view
        {
            return Err(error!("the data lacks the column `{}`, which has no default", lacking.name)
                .hint("add it in a `select`"));
        }
        let order = table.unique_keys.first().map_or(&[][..], Vec::as_slice);
        let Some(serial) = columns.iter().position(|column| column.is_serial) else {
            return self.insert_some(table, rows.all(), columns, order).await;
        };
        let mut count = self.insert_some(table, rows.where_null(serial, false), columns.clone(), order).await?;
        self.advance_serial(&self.dialect.table(&table.name), &columns).await?;
        let unnumbered = rows.where_null(serial, true);
        if unnumbered.has_any()? {
            count += self.insert_some(table, unnumbered, columns, &[]).await?;
        }
        Ok(count)
    }

    async fn insert_some(
        &mut self,
        table: &Table,
        rows: Selection,
        columns: Vec<Column>,
        order: &[String],
    ) -> Result<u64> {
        let target = self.dialect.table(&table.name);
        let sent = rows.sent(&columns);
        // A bulk load makes up a value for a required column, where an `insert` fails unless a trigger fills it.
        let needs_insert = table.needs_staging || columns::lacking(table, &sent).next().is_some();
        if !needs_insert || sent.is_empty() {
            return self.load(&target, rows, columns, order).await;
        }
        let mut staging = self.stage(table, rows, &columns, &[]).await?;
        let mut count = 0;
        while let Some(part) = self.next_part(&mut staging).await? {
            count += self.insert_part(table, &sent, &part, "1 = 1").await?;
        }
        Ok(count)
    }

    async fn advance_serial(&mut self, table: &str, columns: &[Column]) -> Result<()> {
        for statement in columns
            .iter()
            .filter(|column| column.is_serial)
            .filter_map(|column| self.dialect.advance_serial(table, column))
        {
            self.connection.query(&statement).await?;
        }
        Ok(())
    }
}
