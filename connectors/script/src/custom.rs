//! The `custom` sink, which runs a script on each micro-batch.

use base::options::{Declared, Name};
use base::{Result, Secrets, Text, options};
use connector::{
    Connector, Context, Format, Loads, Page, Receipt, ResourceId, Save, Saves, Scripts, Section, Sink, SinkInput,
    Staged, async_trait,
};
use datafusion::logical_expr::LogicalPlan;
use runtime::plan::Runner;

options! {
    pub struct CustomOptions {
        /// A script that runs on each micro-batch that has rows. After a kill it may see a batch again.
        "code" code: Text,
        /// The name by which the script knows the micro-batch.
        "sourceTable" table: Name,
    }
}

pub struct Custom;

#[async_trait]
impl Connector for Custom {
    fn formats(&self) -> Vec<Format> {
        let format = Format::new("custom", "Runs a script on each micro-batch.", &[CustomOptions::SPECS]);
        vec![Format { loads: Loads::Nothing, saves: Saves::StreamThroughScript, ..format }]
    }

    fn check_save(&self, _: &Format, save: &Save, _: &mut Secrets) -> Result<()> {
        CustomOptions::read_all(&save.place.options).map(drop)
    }

    async fn sink(&self, save: &Save, context: &Context<'_>) -> Result<Box<dyn Sink>> {
        Ok(Box::new(ScriptSink { scripts: context.scripts(), options: CustomOptions::read(&save.place.options)? }))
    }

    fn reference(&self) -> Vec<Section> {
        self.formats().iter().map(|format| format.section(Page::Streams, "save custom")).collect()
    }
}

struct ScriptSink {
    scripts: Box<dyn Scripts>,
    options: CustomOptions,
}

#[async_trait]
impl Sink for ScriptSink {
    fn resource(&self) -> ResourceId {
        ResourceId::new("a custom script", &["custom"])
    }

    async fn check(&self, table: &LogicalPlan, _: &dyn Runner) -> Result<Receipt> {
        self.scripts.check(&self.options.code, &self.options.table, table.clone())?;
        Ok(Receipt::default())
    }

    async fn stage<'a>(&'a self, input: SinkInput<'a>, _: &dyn Runner) -> Result<Box<dyn Staged + 'a>> {
        Ok(Box::new(StagedRun { sink: self, table: input.plan()? }))
    }
}

/// A run of the script that is yet to start. The script's own saves publish the rows, so all of it runs in the commit.
struct StagedRun<'a> {
    sink: &'a ScriptSink,
    table: LogicalPlan,
}

#[async_trait]
impl Staged for StagedRun<'_> {
    async fn commit(&mut self, _: &dyn Runner) -> Result<Receipt> {
        let ScriptSink { scripts, options } = self.sink;
        scripts.run(&options.code, &options.table, self.table.clone()).await?;
        Ok(Receipt::default())
    }
}
