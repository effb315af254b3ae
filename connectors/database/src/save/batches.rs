//! Saves a stream's batches. The number of each is recorded in a ledger table and commits with its rows, so no batch
//! goes in twice.

use std::sync::Arc;

use base::options::SaveMode;
use base::{At, Error, Result, Text, error};
use connector::BatchId;
use runtime::plan::Runner;

use super::rows::Rows;
use super::transaction::Transaction;
use super::{SaveOptions, cannot};
use crate::{Database, TableName, parameters};

const LEDGER: &str = "tailrace_streams";

/// Refuses a database whose ledger, in which the stream's last batch is `recorded`, has gone back in time.
pub fn check_follows(BatchId { stream, previous, .. }: BatchId, recorded: u64) -> Result<()> {
    if recorded >= previous {
        return Ok(());
    }
    Err(error!(
        "the stream has saved its batch {previous}, but the database is at batch {recorded}, so rows are missing; \
             was it restored from a backup, or replaced?"
    )
    .hint(format!(
        "restore the checkpoint to the same time, or empty the table and give a new checkpointLocation; \
             to go on without those rows, run: update {LEDGER} set batch = {previous} where stream = '{stream}'"
    )))
}

/// What a batch's rows do to the database.
#[derive(Clone)]
pub enum Change {
    Save(SaveMode, Box<SaveOptions>),
    /// Statements that each run once for each row, whose values fill the `?`.
    Statements(Vec<Text>),
}

impl Database {
    /// Returns the number of the stream's last batch in this database, or 0. It waits for a killed process's
    /// transaction to end.
    pub async fn last_batch(self: &Arc<Self>, name: &TableName, stream: &str, runner: &dyn Runner) -> Result<u64> {
        let mut attempts = self.attempts(name, runner);
        loop {
            let mut transaction = attempts.start().await?;
            let outcome = transaction.last_batch(stream).await;
            if let Some(number) = attempts.end(transaction, outcome).await? {
                return Ok(number);
            }
        }
    }

    /// Makes a batch's change, unless it has been made.
    pub async fn apply(
        self: &Arc<Self>,
        batch: BatchId<'_>,
        rows: &Rows,
        name: &TableName,
        change: &Change,
        runner: &dyn Runner,
    ) -> Result<()> {
        let within = |error: Error| match change {
            Change::Save(..) => error.within(cannot("save to", name)),
            Change::Statements(_) => error,
        };
        let mut attempts = self.attempts(name, runner);
        loop {
            let mut transaction = attempts.start().await?;
            let outcome = transaction.apply(batch, rows, change).await;
            if attempts.end(transaction, outcome).await.map_err(within)?.is_some() {
                return Ok(());
            }
        }
    }

    pub fn check_statements(&self, statements: &[Text], columns: usize) -> Result<()> {
        statements.iter().try_for_each(|sql| parameters::with_placeholders(sql, columns, self).map(drop))
    }
}

impl Transaction<'_> {
    fn ledger(&self) -> TableName {
        self.name.beside(LEDGER.to_owned())
    }

    async fn last_batch(&mut self, stream: &str) -> Result<u64> {
        let name = self.ledger();
        let stream = self.dialect.text(stream);
        let ledger = self.dialect.table(&name);
        if self.connection.describe(&name, self.zone).await?.is_none() {
            let columns = "stream varchar(64) not null primary key, batch bigint not null";
            let create = format!("create table if not exists {ledger} ({columns}){}", self.dialect.table_options());
            self.connection.execute(&create).await.map_err(|error| {
                error
                    .within(format_args!("cannot create `{LEDGER}`, which records the batches that streams have saved"))
                    .hint(format!("have someone who may create tables run: {create}"))
            })?;
        }
        match self.value(&format!("select batch from {ledger} where stream = {stream}")).await? {
            Some(number) => Ok(number.parse()?),
            None => {
                self.connection.execute(&format!("insert into {ledger} (stream, batch) values ({stream}, 0)")).await?;
                Ok(0)
            }
        }
    }

    async fn apply(&mut self, batch: BatchId<'_>, rows: &Rows, change: &Change) -> Result<()> {
        let recorded = self.last_batch(batch.stream).await?;
        if recorded == batch.number {
            return Ok(());
        }
        check_follows(batch, recorded)?;
        match change {
            // MySQL could not create the table in the transaction that records the batch.
            Change::Save(..) if self.connection.describe(self.name, self.zone).await?.is_none() => {
                return Err(error!("it was dropped while the stream ran").hint("a restart makes it again"));
            }
            Change::Save(mode, options) => _ = self.save(rows, *mode, options).await?,
            Change::Statements(statements) => {
                self.begin().await?;
                for statement in statements {
                    let sql = parameters::with_placeholders(statement, rows.fields().len(), self.database)?;
                    for rows in rows.batches() {
                        self.connection.execute_each(&sql, parameters::of_rows(&rows?)?).await.at(statement.span())?;
                    }
                }
            }
        }
        let ledger = self.dialect.table(&self.ledger());
        let stream = self.dialect.text(batch.stream);
        let record = format!("update {ledger} set batch = {} where stream = {stream}", batch.number);
        self.connection.execute(&record).await.map(drop)
    }
}
