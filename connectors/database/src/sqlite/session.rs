//! Transactions on a SQLite file.

use async_trait::async_trait;
use base::Result;

use super::SqliteConnection;
use crate::dialect::Connection;
use crate::session::{Access, Session};

#[async_trait]
impl Session for SqliteConnection {
    async fn begin(&mut self, access: Access<'_>) -> Result<()> {
        self.execute(if access == Access::Write { "begin immediate" } else { "begin" }).await.map(drop)
    }

    async fn commit(&mut self) -> Result<()> {
        self.execute("commit").await.map(drop)
    }

    async fn rollback(&mut self) -> Result<()> {
        self.execute("rollback").await.map(drop)
    }

    async fn is_in_transaction(&mut self) -> Result<bool> {
        Ok(!self.get()?.is_autocommit())
    }
}
