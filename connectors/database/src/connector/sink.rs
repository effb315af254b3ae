//! Saves to a table. A stream's batch commits its number with its rows, so none goes in twice.

use std::sync::Arc;

use base::options::{Declared, Family, Name, SaveMode};
use base::{Result, Text, bail, error, options};
use connector::{BatchId, Receipt, ResourceId, Save, Sink, SinkInput, SpooledRows, Staged, async_trait};
use datafusion::logical_expr::LogicalPlan;
use operators::Ordered;
use operators::distinct::{self, DistinctOptions};
use runtime::plan::{self, Runner, column};

use crate::pool::Database;
use crate::save::{Change, Rows, SaveOptions, Saved, cannot, check_follows};
use crate::table::TableName;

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
        self.setup.by_number("driver-statement")?;
        if self.statements.by_number("statement")?.is_empty() {
            bail!("give a statement, as `statement-0`");
        }
        Ok(())
    }
}

pub struct TableSink {
    database: Arc<Database>,
    table: TableName,
    change: Change,
    /// The statements that run at each start of a stream.
    setup: Vec<Text>,
    is_stream: bool,
}

impl TableSink {
    pub fn table(database: Arc<Database>, table: TableName, save: &Save) -> Result<Self> {
        let change = Change::Save(save.mode, Box::new(SaveOptions::read(&save.place.options)?));
        Ok(Self { database, table, change, setup: Vec::new(), is_stream: save.is_stream })
    }

    pub fn statements(database: Arc<Database>, table: TableName, options: &StatementOptions) -> Result<Self> {
        let change = Change::Statements(options.statements.by_number("statement")?);
        Ok(Self { database, table, change, setup: options.setup.by_number("driver-statement")?, is_stream: true })
    }

    fn receipt(&self, Saved { inserted, updated }: Saved) -> Receipt {
        let mut receipt = Receipt::of_rows(inserted + updated);
        if matches!(&self.change, Change::Save(_, options) if !options.keys.is_empty()) {
            receipt.details = vec![("inserted", inserted), ("updated", updated)];
        }
        receipt
    }

    async fn keyed(
        &self,
        table: LogicalPlan,
        keys: &[Name],
        version: Option<&Name>,
        runner: &dyn Runner,
    ) -> Result<Rows> {
        Rows::keyed(table, keys, version, runner).await.map_err(|error| error.within(cannot("save to", &self.table)))
    }

    /// Computes the rows to be saved. Returns None if the save's mode leaves the table alone.
    async fn rows(&self, input: &SinkInput<'_>, runner: &dyn Runner) -> Result<Option<Rows>> {
        let table = input.plan()?;
        let in_order = || Result::<_>::Ok(operators::in_input_order(&table, &[])?.unwrap_or(table.clone()));
        let rows = match &self.change {
            Change::Statements(_) => Rows::of(in_order()?, runner).await?,
            Change::Save(_, options) if self.is_stream => {
                let rows = if options.keys.is_empty() { in_order()? } else { last_of_each_key(table, options)? };
                self.keyed(rows, &options.keys, None, runner).await?
            }
            Change::Save(mode, options) => {
                if !self.database.check_save(&table, &self.table, *mode, options, runner).await? {
                    return Ok(None);
                }
                self.keyed(table, &options.keys, options.version.as_ref(), runner).await?
            }
        };
        Ok(Some(rows))
    }
}

/// Keeps one row for each key of an upsert: the last to arrive among those with the highest version.
fn last_of_each_key(rows: LogicalPlan, options: &SaveOptions) -> Result<LogicalPlan> {
    let Ordered { plan: ordered, keys, .. } = Ordered::of(&rows)?;
    let arrival = keys.into_iter().map(|(text, _)| Name { text, span: None });
    let last = DistinctOptions::keeping_greatest(
        options.keys.clone(),
        options.version.iter().cloned().chain(arrival).collect(),
    );
    plan::project(
        distinct::plan(ordered, &last, None)?,
        rows.schema().fields().iter().map(|field| column(field.name())),
    )
}

#[async_trait]
impl Sink for TableSink {
    fn resource(&self) -> ResourceId {
        self.database.resource(&self.table)
    }

    fn needs_order(&self) -> bool {
        self.is_stream
    }

    async fn check(&self, table: &LogicalPlan, runner: &dyn Runner) -> Result<Receipt> {
        match &self.change {
            Change::Save(mode, options) => {
                _ = self.database.check_save(table, &self.table, *mode, options, runner).await?
            }
            Change::Statements(statements) => {
                self.database.check_statements(statements, table.schema().fields().len())?
            }
        }
        Ok(self.receipt(Saved::default()))
    }

    async fn stage<'a>(&'a self, input: SinkInput<'a>, runner: &dyn Runner) -> Result<Box<dyn Staged + 'a>> {
        Ok(Box::new(StagedRows { sink: self, rows: self.rows(&input, runner).await?, batch: input.batch() }))
    }

    async fn recover(
        &self,
        next: BatchId<'_>,
        is_pending: bool,
        no_rows: &SpooledRows,
        runner: &dyn Runner,
    ) -> Result<bool> {
        let last = self.database.last_batch(&self.table, next.stream, runner).await?;
        if last >= next.number + u64::from(is_pending) {
            return Err(error!(
                "the database has this stream's batch {last}, and the checkpoint is at {}",
                next.number - 1
            )
            .hint("the checkpoint is an old copy, and would repeat rows; use the newer one"));
        }
        check_follows(next, last)?;
        if let Change::Save(_, options) = &self.change {
            // The rows to come are unknown, so a new table has only the key that the script names.
            let primary_key = Some(options.primary_key.clone().unwrap_or(options.keys.clone()));
            let options = SaveOptions { primary_key, ..(**options).clone() };
            let table = no_rows.table()?;
            if self.database.check_save(&table, &self.table, SaveMode::Ignore, &options, runner).await? {
                let rows = self.keyed(table, &options.keys, None, runner).await?;
                self.database.save(&rows, &self.table, SaveMode::Ignore, &options, runner).await?;
            }
        }
        if !self.setup.is_empty() {
            self.database.run(&self.setup).await?;
        }
        Ok(last == next.number)
    }
}

/// Rows that wait in this process until the commit, so that the transaction is short and can be tried again.
struct StagedRows<'a> {
    sink: &'a TableSink,
    rows: Option<Rows>,
    batch: Option<BatchId<'a>>,
}

#[async_trait]
impl Staged for StagedRows<'_> {
    async fn commit(&mut self, runner: &dyn Runner) -> Result<Receipt> {
        let TableSink { database, table, change, .. } = self.sink;
        let saved = match (&self.rows, self.batch, change) {
            (Some(rows), Some(batch), _) => {
                database.apply(batch, rows, table, change, runner).await?;
                Saved::default()
            }
            (Some(rows), None, Change::Save(mode, options)) => {
                database.save(rows, table, *mode, options, runner).await?
            }
            _ => Saved::default(),
        };
        Ok(self.sink.receipt(saved))
    }
}
