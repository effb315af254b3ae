//! Loads a table or a query.

use std::sync::Arc;

use base::options::{Declared, Options};
use base::{At, Error, Result, options};
use connector::{Context, LiveTable, ResourceId, Source, Table, async_trait};

use crate::pool::Database;
use crate::read::{DatabaseTable, LoadOptions};

options! {
    pub struct SnapshotOptions {
        /// With `false`, each statement reads the table as it then is, and no copy of it is kept.
        "snapshot" is_snapshot: bool = "true",
    }
}

pub struct TableSource {
    pub database: Arc<Database>,
    pub table: String,
    pub options: Options,
}

#[async_trait]
impl Source for TableSource {
    fn resource(&self) -> ResourceId {
        self.database.resource(&self.table)
    }

    async fn table(&self, context: &Context<'_>) -> Result<Table> {
        let database = self.database.clone();
        let options = LoadOptions::read(&self.options)?;
        let zone = context.runner().clock().timezone();
        let table = if context.is_check {
            let table = DatabaseTable::open_to_check(database, &self.table, &options, zone, context.span).await;
            table.and_then(|table| table.ok_or_else(|| Error::unchecked("its types cannot be told by reading alone")))
        } else {
            DatabaseTable::open(database, &self.table, &options, zone, context.span).await
        };
        let is_snapshot = SnapshotOptions::read(&self.options)?.is_snapshot;
        Ok(Table::Live { table: table.at(context.path.span())?, is_snapshot })
    }
}

impl LiveTable for DatabaseTable {
    fn connections(&self) -> usize {
        self.partition_count()
    }

    fn pool_id(&self) -> usize {
        Arc::as_ptr(&self.database).addr()
    }

    fn pool_size(&self) -> usize {
        self.database.max_connections()
    }

    fn is_reachable(&self, from_this_machine: bool) -> bool {
        self.database.is_reachable(from_this_machine)
    }
}
