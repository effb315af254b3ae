//! One attempt to change a table: its table lock, its transaction, and the clean-up after it.

use std::sync::Arc;
use std::time::Duration;

use base::time::Tz;
use base::{Result, Text, error};
use runtime::Activity;
use runtime::plan::Runner;
use tokio::task::JoinSet;

use crate::dialect::{Dialect, cell, is_transient};
use crate::pool::Lease;
use crate::session::{Access, Author};
use crate::table::Table;
use crate::{Database, TableName};

const MAX_ATTEMPTS: u32 = 6;

/// Counts the attempts at one change, which is retried after a transient failure.
pub struct Attempts<'a> {
    database: &'a Arc<Database>,
    name: &'a TableName,
    runner: &'a dyn Runner,
    made: u32,
}

/// One attempt to change a table, on a connection that holds the table lock.
pub struct Transaction<'a> {
    pub connection: Lease,
    pub database: &'a Database,
    pub dialect: &'static dyn Dialect,
    pub name: &'a TableName,
    pub zone: Tz,
    pub runner: &'a dyn Runner,
    is_open: bool,
    lock_watch: JoinSet<()>,
    /// The statements to run after a commit.
    pub on_success: Vec<String>,
    /// The statements to run after a rollback.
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
        let connection = database.lease().await?;
        let dialect = database.dialect;
        let zone = runner.clock().timezone();
        let mut transaction = Transaction {
            connection,
            database,
            dialect,
            name,
            zone,
            runner,
            is_open: false,
            lock_watch: JoinSet::new(),
            on_success: Vec::new(),
            on_failure: Vec::new(),
        };
        if dialect.has_transactional_ddl() {
            transaction.begin().await?;
        }
        transaction.lock_table().await?;
        transaction.lock_watch = transaction.watch_locks(database.clone());
        Ok(transaction)
    }

    /// Commits or rolls back, as the `outcome` requires. Returns None if the change should be tried again.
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
        // If the connection is lost, the server rolls back, and the next save drops any unfinished table.
        transaction.connection.rollback().await.ok();
        for statement in &transaction.on_failure {
            transaction.connection.execute(statement).await.ok();
        }
        let is_lost = transaction.connection.query("select 1").await.is_err();
        transaction.lock_watch.abort_all();
        transaction.connection.close();
        Activity::of(&self.runner.context()).counts().rows_written = 0;
        if !is_transient(&error) || self.made == MAX_ATTEMPTS {
            return Err(if is_lost { error.or_kind(base::ErrorKind::Unavailable) } else { error });
        }
        tokio::time::sleep(Duration::from_millis(fastrand::u64(20..60) << self.made)).await;
        Ok(None)
    }
}

impl Transaction<'_> {
    pub async fn begin(&mut self) -> Result<()> {
        if !self.is_open {
            self.is_open = true;
            self.connection.begin(Access::Write).await?;
        }
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        // This is the last point at which an interrupt can stop the change.
        tokio::task::yield_now().await;
        if self.is_open {
            self.connection.commit().await?;
        }
        for statement in std::mem::take(&mut self.on_success) {
            self.connection.execute(&statement).await?;
        }
        self.connection.unlock_table(self.name).await
    }

    /// Spells a script's condition on the table, which holds for all rows if there is none. A written one puts the
    /// session in the user's SQL mode: call [`Self::end_condition`] before the next rows are sent.
    pub async fn condition(&mut self, table: &Table, written: Option<&Text>) -> Result<String> {
        let Some(written) = written else { return Ok("1 = 1".to_owned()) };
        self.connection.condition(written, &self.dialect.table(&table.name), &table.columns).await
    }

    /// Goes back to Tailrace's own SQL mode. A condition must be spelt anew before its next use.
    pub async fn end_condition(&mut self) -> Result<()> {
        self.connection.expect_sql_of(Author::Tailrace).await
    }

    /// Returns the first cell of a query's first row, or None if it has no rows.
    pub async fn value(&mut self, sql: &str) -> Result<Option<String>> {
        Ok(self.connection.query(sql).await?.first().map(|row| cell(row, 0).to_owned()))
    }
}
