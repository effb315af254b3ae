//! The format `kafka`.

mod sink;
mod source;

use base::options::{Declared, OptionSpec};
use base::{Result, Secrets};
use connector::{Connector, Context, Format, Loads, Page, Place, Save, Section, Sink, Source, async_trait};
use datafusion::common::runtime::SpawnedTask;
use files::messages::ValueOptions;
use sink::TopicSink;
use source::TopicSource;

use crate::read::ReadOptions;
use crate::settings::ClientOptions;

const LOAD_OPTIONS: [&[OptionSpec]; 3] = [ClientOptions::SPECS, ReadOptions::SPECS, ValueOptions::SPECS];
const SUMMARY: &str = "The messages of Kafka topics: a stream, or without `streamName` a table.";

/// The connector for Kafka topics.
pub struct Kafka;

#[async_trait]
impl Connector for Kafka {
    fn formats(&self) -> Vec<Format> {
        vec![Format { loads: Loads::StreamOrTable, ..Format::new("kafka", SUMMARY, &LOAD_OPTIONS) }]
    }

    fn check_load(&self, _: &Format, Place { options, .. }: &Place, _: &mut Secrets) -> Result<()> {
        options.refuse_unknown(&LOAD_OPTIONS)?;
        ClientOptions::read(options)?.check()?;
        ReadOptions::read(options)?;
        ValueOptions::read(options)?.check()
    }

    fn check_save(&self, _: &Format, save: &Save, _: &mut Secrets) -> Result<()> {
        TopicSink::new(&save.place).map(drop)
    }

    async fn source(&self, place: &Place, context: &Context<'_>) -> Result<Box<dyn Source>> {
        Ok(Box::new(TopicSource::new(place, context)?))
    }

    async fn sink(&self, save: &Save, _: &Context<'_>) -> Result<Box<dyn Sink>> {
        sink::check_mode(save)?;
        Ok(Box::new(TopicSink::new(&save.place)?))
    }

    fn reference(&self) -> Vec<Section> {
        let saving = "Sends a stream's rows, or a table's, to a topic.";
        vec![
            Section::new(Page::Streams, "load kafka", SUMMARY, &LOAD_OPTIONS),
            Section::new(Page::Streams, "save kafka", saving, &TopicSink::OPTIONS),
        ]
    }
}

/// Runs a call of Kafka's library, which blocks, on a thread where it holds up no other work.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    SpawnedTask::spawn_blocking(work).await?
}
