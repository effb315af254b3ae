//! Adds the format `shelf`, which keeps tables in the program's memory.

use std::collections::HashMap;
use std::sync::Arc;

use tailrace::connector::{
    Connector, Context, Format, Place, Receipt, ResourceId, Save, Sink, SinkInput, Source, SpooledRows, Staged, Table,
    async_trait,
};
use tailrace::{Result, Runner, Session, Settings, error};
use tokio::sync::Mutex;

#[derive(Clone, Default)]
pub struct Shelf(Arc<Mutex<HashMap<String, SpooledRows>>>);

/// One table on the shelf, by its name.
struct Slot(Shelf, String);

#[async_trait]
impl Connector for Shelf {
    fn formats(&self) -> Vec<Format> {
        vec![Format::new("shelf", "A table in this program's memory. Each save replaces it.", &[])]
    }

    async fn source(&self, place: &Place, _: &Context<'_>) -> Result<Box<dyn Source>> {
        Ok(Box::new(Slot(self.clone(), place.path.to_string())))
    }

    async fn sink(&self, save: &Save, _: &Context<'_>) -> Result<Box<dyn Sink>> {
        Ok(Box::new(Slot(self.clone(), save.place.path.to_string())))
    }
}

#[async_trait]
impl Source for Slot {
    fn resource(&self) -> ResourceId {
        ResourceId::new(format!("the slot `{}`", self.1), &["shelf", &self.1])
    }

    async fn table(&self, _: &Context<'_>) -> Result<Table> {
        let rows = self.0.0.lock().await.get(&self.1).cloned();
        rows.ok_or_else(|| error!("the slot `{}` is empty", self.1))?.in_order().map(Table::Fixed)
    }
}

#[async_trait]
impl Sink for Slot {
    fn resource(&self) -> ResourceId {
        Source::resource(self)
    }

    async fn stage<'a>(&'a self, input: SinkInput<'a>, runner: &dyn Runner) -> Result<Box<dyn Staged + 'a>> {
        Ok(Box::new(NewRows(self, input.rows(runner).await?)))
    }
}

/// Rows that wait for their commit.
struct NewRows<'a>(&'a Slot, SpooledRows);

#[async_trait]
impl Staged for NewRows<'_> {
    async fn commit(&mut self, _: &dyn Runner) -> Result<Receipt> {
        let Self(Slot(shelf, name), rows) = self;
        shelf.0.lock().await.insert(name.clone(), rows.clone());
        Ok(Receipt::of_rows(rows.count()))
    }
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let mut session = Session::new(&Settings::default())?;
    session.add_connector(Shelf::default());
    session.run("select id from range(3) as numbers; save overwrite numbers as shelf.`top`;").await?;
    let batch = session.run("load shelf.`top` as again;").await?;
    println!("{} rows", batch.num_rows());
    Ok(())
}
