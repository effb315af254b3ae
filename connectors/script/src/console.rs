//! The `console` sink, which prints the rows that are saved to it.

use base::options::Declared;
use base::{Result, Secrets, options};
use connector::{
    Connector, Context, Format, Loads, Page, Printer, Receipt, ResourceId, Save, Section, Sink, SinkInput, SpooledRows,
    Staged, async_trait,
};
use datafusion::arrow::compute::concat_batches;
use runtime::plan::Runner;

options! {
    pub struct ConsoleOptions {
        /// Accepted for Spark's sake. `--format` decides how much is shown.
        "numRows" rows: Option<usize>,
        /// Accepted for Spark's sake.
        "truncate" truncates: Option<bool>,
    }
}

pub struct Console;

#[async_trait]
impl Connector for Console {
    fn formats(&self) -> Vec<Format> {
        vec![Format {
            loads: Loads::Nothing,
            ..Format::new("console", "Prints each micro-batch.", &[ConsoleOptions::SPECS])
        }]
    }

    fn check_save(&self, _: &Format, save: &Save, _: &mut Secrets) -> Result<()> {
        ConsoleOptions::read_all(&save.place.options).map(drop)
    }

    async fn sink(&self, _: &Save, context: &Context<'_>) -> Result<Box<dyn Sink>> {
        Ok(Box::new(ConsoleSink(context.printer())))
    }

    fn reference(&self) -> Vec<Section> {
        self.formats().iter().map(|format| format.section(Page::Streams, "save console")).collect()
    }
}

struct ConsoleSink(Printer);

#[async_trait]
impl Sink for ConsoleSink {
    fn resource(&self) -> ResourceId {
        ResourceId::new("the console", &["console"])
    }

    fn prints(&self) -> bool {
        true
    }

    async fn stage<'a>(&'a self, input: SinkInput<'a>, runner: &dyn Runner) -> Result<Box<dyn Staged + 'a>> {
        Ok(Box::new(StagedRows { print: self.0.clone(), rows: input.rows(runner).await? }))
    }
}

struct StagedRows {
    print: Printer,
    rows: SpooledRows,
}

#[async_trait]
impl Staged for StagedRows {
    async fn commit(&mut self, _: &dyn Runner) -> Result<Receipt> {
        let batches = self.rows.batches().collect::<Result<Vec<_>>>()?;
        (self.print)(&concat_batches(&self.rows.schema, &batches)?);
        Ok(Receipt::of_rows(self.rows.count()))
    }
}
