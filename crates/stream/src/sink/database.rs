//! A database, which commits each batch's number with its rows.

use std::sync::Arc;

use async_trait::async_trait;
use base::options::{Declared, Family, Options, SaveMode};
use base::{Result, Text, bail, error, names, options};
use data::plan::{self, Runner, column};
use database::{Change, Database, SaveOptions, TableName};
use datafusion::logical_expr::LogicalPlan;
use operators::Ordered;
use operators::distinct::{self, DistinctOptions};

use super::{Batch, Sink};
use crate::rows::Rows;

options! {
    pub struct StatementOptions {
        /// Statements in the server's SQL, numbered from 0. Each runs once for every row, in order, with the row's
        /// values for its `?`. All of a micro-batch's commit together.
        "statement-N" statements: Family<Text>,
        /// Statements that run at each start, such as `create table if not exists`.
        "driver-statement-N" setup: Family<Text>,
    }
}

impl StatementOptions {
    pub fn check(&self) -> Result<()> {
        if self.setup.by_number("driver-statement").and(self.statements.by_number("statement"))?.is_empty() {
            bail!("give a statement, as `statement-0`");
        }
        Ok(())
    }
}

pub struct ToDatabase {
    database: Arc<Database>,
    table: TableName,
    change: Change,
    setup: Vec<Text>,
}

impl ToDatabase {
    /// If it `replaces`, each batch is the whole result, which takes the place of the table's rows.
    pub fn table(database: Arc<Database>, table: TableName, options: SaveOptions, replaces: bool) -> Self {
        let mode = if replaces { SaveMode::Overwrite } else { SaveMode::Append };
        Self { database, table, change: Change::Save(mode, Box::new(options)), setup: Vec::new() }
    }

    pub fn statements(database: Arc<Database>, table: TableName, options: &StatementOptions) -> Result<Self> {
        let change = Change::Statements(options.statements.by_number("statement")?);
        Ok(Self { database, table, change, setup: options.setup.by_number("driver-statement")? })
    }
}

/// Of an upsert's rows with one key, the last to arrive among those of the highest version.
fn last_of_each_key(rows: LogicalPlan, options: &SaveOptions) -> Result<LogicalPlan> {
    let Ordered { plan: ordered, keys, .. } = Ordered::of(&rows)?;
    let order = options.version.iter().map(|version| &version.text).chain(keys.iter().map(|(name, _)| name));
    let order: Vec<_> = order.map(|name| format!("{} desc", names::quote(name))).collect();
    let mut given = Options::default();
    given.insert("orderBy".into(), order.join(",").as_str().into())?;
    let last = DistinctOptions { columns: options.keys.clone(), ..DistinctOptions::read(&given)? };
    plan::project(
        distinct::plan(ordered, &last, None)?,
        rows.schema().fields().iter().map(|field| column(field.name())),
    )
}

#[async_trait]
impl Sink for ToDatabase {
    fn name(&self) -> String {
        format!("the table `{}`", self.table)
    }

    async fn check(&self, no_rows: &Rows, runner: &dyn Runner) -> Result<()> {
        match &self.change {
            Change::Save(mode, options) => {
                self.database.check_save(&no_rows.table()?, &self.table, *mode, options, runner).await.map(drop)
            }
            Change::Statements(statements) => self.database.check_statements(statements, no_rows.schema.fields().len()),
        }
    }

    async fn recover(&self, next: Batch<'_>, is_pending: bool, no_rows: &Rows, runner: &dyn Runner) -> Result<bool> {
        let last = self.database.last_batch(&self.table, next.stream, runner).await?;
        if last >= next.number + u64::from(is_pending) {
            return Err(error!(
                "the database has this stream's batch {last}, and the checkpoint is at {}",
                next.number - 1
            )
            .hint("the checkpoint is an old copy, and would repeat rows; use the newer one"));
        }
        next.check_follows(last)?;
        if let Change::Save(_, options) = &self.change {
            // The rows to come are unknown, so a new table has only the key that the script names.
            let primary_key = Some(options.primary_key.clone().unwrap_or(options.keys.clone()));
            let options = SaveOptions { primary_key, ..(**options).clone() };
            self.database.save(no_rows.table()?, &self.table, SaveMode::Ignore, &options, runner).await?;
        }
        if !self.setup.is_empty() {
            self.database.run(&self.setup).await?;
        }
        Ok(last == next.number)
    }

    async fn commit(&self, batch: Batch<'_>, rows: &Rows, runner: &dyn Runner) -> Result<()> {
        let rows = match &self.change {
            Change::Save(_, options) if !options.keys.is_empty() => last_of_each_key(rows.in_order()?, options)?,
            _ => operators::in_input_order(&rows.in_order()?, &[])?.map_or_else(|| rows.table(), Ok)?,
        };
        self.database.apply(batch, rows, &self.table, &self.change, runner).await
    }
}
