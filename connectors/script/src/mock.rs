//! A table that is fed to a stream a few rows at a time, to try a script without a server.

use base::options::{Declared, Name, Value as OptionValue};
use base::{Result, Secrets, Text, error, options};
use connector::{
    Arrival, Connector, Context, Feed, FeedInfo, Format, Loads, Page, Partition, Place, ResourceId, Resume, Saves,
    Section, Source, async_trait,
};
use datafusion::arrow::array::RecordBatch;
use files::messages::{MessageDecoder, ValueOptions};
use runtime::plan::Runner;
use serde_json::Value;
use types::{Caster, Strictness};

options! {
    pub struct MockOptions {
        /// How many rows a micro-batch has: from the first number to the second, and at least one.
        "stepSizeRange" steps: Steps = "1-1",
    }
}

/// The minimum and the maximum number of rows in a micro-batch.
#[derive(Clone, Copy)]
pub struct Steps(usize, usize);

impl OptionValue for Steps {
    fn parse(text: &Text) -> Result<Self> {
        let (min, max) = text.split_once('-').unwrap_or((text, text));
        match (min.trim().parse::<usize>(), max.trim().parse::<usize>()) {
            (Ok(min), Ok(max)) if min <= max => Ok(Self(min.max(1), max.max(1))),
            _ => Err(error!("expected two numbers, as in 1-3")),
        }
    }
}

#[derive(Clone)]
struct Mock {
    resource: ResourceId,
    rows: RecordBatch,
    /// The index of the first row that has not been fed yet.
    next: usize,
    steps: Steps,
    decoder: MessageDecoder,
}

/// The connector for `load mockStream`.
pub struct MockStream;

#[async_trait]
impl Connector for MockStream {
    fn formats(&self) -> Vec<Format> {
        let summary = "The table that the path names, as a stream of a few rows at a time.";
        let format = Format::new("mockStream", summary, &[MockOptions::SPECS, ValueOptions::SPECS]);
        vec![Format { loads: Loads::Stream, saves: Saves::Nothing, ..format }]
    }

    fn check_load(&self, format: &Format, Place { options, .. }: &Place, _: &mut Secrets) -> Result<()> {
        options.refuse_unknown(&format.options)?;
        MockOptions::read(options)?;
        ValueOptions::read(options)?.check()
    }

    async fn source(&self, place: &Place, context: &Context<'_>) -> Result<Box<dyn Source>> {
        Ok(Box::new(open(place, context).await?))
    }

    fn reference(&self) -> Vec<Section> {
        self.formats().iter().map(|format| format.section(Page::Streams, "load mockStream")).collect()
    }
}

async fn open(place: &Place, context: &Context<'_>) -> Result<Mock> {
    let table = context.table(&Name::parse(&place.path)?)?;
    let zone = context.runner().clock().timezone();
    let rows = context.runner().collect(operators::in_input_order(&table, &[])?.unwrap_or(table)).await?;
    let mut columns = Vec::new();
    for (field, column) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        // MLSQL's scripts spell a message's time as text.
        let is_time = field.name() == "timestamp" && types::is_text(field.data_type());
        let column = if is_time {
            Caster::new(zone, Strictness::Exact).cast(column, &types::TIMESTAMP)?
        } else {
            column.clone()
        };
        columns.push((field.name(), column, true));
    }
    let rows = RecordBatch::try_from_iter_with_nullable(columns)?;
    let decoder = MessageDecoder::new(ValueOptions::read(&place.options)?, rows.schema_ref().fields(), zone)?;
    let resource = ResourceId::new(format!("the table `{}`", place.path), &["table", &place.path]);
    Ok(Mock { resource, rows, next: 0, steps: MockOptions::read(&place.options)?.steps, decoder })
}

#[async_trait]
impl Source for Mock {
    fn resource(&self) -> ResourceId {
        self.resource.clone()
    }

    fn feed_info(&self) -> Result<FeedInfo> {
        Ok(FeedInfo::appending(self.decoder.fields.clone()))
    }

    async fn feed(&self, resume: Resume, _: &dyn Runner) -> Result<Box<dyn Feed>> {
        Ok(Box::new(Self { next: resume.position.map_or(Ok(0), serde_json::from_value)?, ..self.clone() }))
    }
}

#[async_trait]
impl Feed for Mock {
    fn position(&self) -> Value {
        self.next.into()
    }

    async fn next(&mut self, runner: &dyn Runner) -> Result<Arrival> {
        let first = self.next;
        let left = self.rows.num_rows().saturating_sub(self.next);
        // The position is the seed, so that a restart cuts the same batches.
        let count = fastrand::Rng::with_seed(first as u64).usize(self.steps.0..=self.steps.1).min(left);
        let rows = match count {
            0 => None,
            _ => Some(self.decoder.rows(vec![(0, self.rows.slice(first, count))], runner).await?),
        };
        self.next += count;
        let lag = (left - count) as u64;
        Ok(Arrival {
            rows,
            position: self.position(),
            partitions: vec![Partition::new("rows", lag)],
            lag,
            ..Arrival::default()
        })
    }
}
