//! One try at changing a table: its turn among saves, its transaction, and the clean-up after it.

use std::sync::Arc;
use std::time::Duration;

use base::time::Tz;
use base::{Error, Result, error};
use data::Activity;
use data::plan::Runner;

use crate::dialect::{Dialect, cell, is_transient};
use crate::pool::Lease;
use crate::table::Table;
use crate::{Database, TableName};

const MOST_ATTEMPTS: u32 = 6;

pub struct Attempts<'a> {
    database: &'a Arc<Database>,
    name: &'a TableName,
    runner: &'a dyn Runner,
    made: u32,
}

pub struct Transaction<'a> {
    pub connection: Lease,
    pub database: &'a Database,
    pub dialect: &'static dyn Dialect,
    pub name: &'a TableName,
    pub zone: Tz,
    pub runner: &'a dyn Runner,
    is_open: bool,
    /// Statements for after a commit, and for after a rollback.
    pub on_success: Vec<String>,
    pub on_failure: Vec<String>,
}

pub fn check_undoable(table: &Table) -> Result<()> {
    match &table.lacks_transactions {
        Some(reason) => Err(error!("{reason}, so a change that failed halfway could not be undone")
            .hint("use a table with transactions, such as one of engine InnoDB")),
        None => Ok(()),
    }
}

impl Database {
    pub(super) fn attempts<'a>(self: &'a Arc<Self>, name: &'a TableName, runner: &'a dyn Runner) -> Attempts<'a> {
        Attempts { database: self, name, runner, made: 0 }
    }
}

impl<'a> Attempts<'a> {
    pub async fn start(&mut self) -> Result<Transaction<'a>> {
        let Self { database, name, runner, .. } = *self;
        self.made += 1;
        let (connection, dialect, zone) = (database.lease().await?, database.dialect, runner.clock().timezone());
        let mut transaction = Transaction {
            connection,
            database,
            dialect,
            name,
            zone,
            runner,
            is_open: false,
            on_success: Vec::new(),
            on_failure: Vec::new(),
        };
        if let Some((wait, _)) = dialect.turn(name) {
            while transaction.value(&wait).await.map_err(Error::outage)?.is_some_and(|has_turn| has_turn == "0") {}
        }
        if dialect.has_transactional_ddl() {
            transaction.begin().await.map_err(|error| if is_transient(&error) { error.outage() } else { error })?;
        }
        Ok(transaction)
    }

    /// Commits or rolls back. Gives nothing if the change should be tried again.
    pub async fn end<T>(&self, mut transaction: Transaction<'_>, outcome: Result<T>) -> Result<Option<T>> {
        let error = match outcome {
            Ok(value) => match transaction.commit().await {
                Ok(()) => {
                    transaction.connection.release();
                    return Ok(Some(value));
                }
                Err(error) => error,
            },
            Err(error) => error,
        };
        // Where the connection is lost, the server rolls back, and the next save sweeps up.
        for statement in ["rollback".to_owned()].iter().chain(&transaction.on_failure) {
            transaction.connection.execute(statement).await.ok();
        }
        let is_lost = transaction.connection.query("select 1").await.is_err();
        drop(transaction);
        Activity::of(&self.runner.context()).counts().rows_written = 0;
        if !is_transient(&error) || self.made == MOST_ATTEMPTS {
            return Err(if is_lost || is_transient(&error) { error.outage() } else { error });
        }
        tokio::time::sleep(Duration::from_millis(fastrand::u64(20..60) << self.made)).await;
        Ok(None)
    }
}

impl Transaction<'_> {
    pub async fn begin(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.is_open, true) {
            self.connection.execute(self.dialect.begin()).await?;
        }
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        // The last moment at which an interrupt is noticed.
        tokio::task::yield_now().await;
        let ending = self.is_open.then(|| "commit".to_owned()).into_iter().chain(std::mem::take(&mut self.on_success));
        for statement in ending.chain(self.dialect.turn(self.name).map(|(_, leave)| leave)) {
            self.connection.execute(&statement).await?;
        }
        Ok(())
    }

    /// The first cell of a query's first row.
    pub async fn value(&mut self, sql: &str) -> Result<Option<String>> {
        Ok(self.connection.query(sql).await?.first().map(|row| cell(row, 0).to_owned()))
    }
}
