//! Kafka topics, as a stream or as a table.

use std::sync::{Arc, Mutex, PoisonError};

use base::options::Declared;
use base::time::Tz;
use base::{At, Result};
use connector::{
    ARRIVAL, Arrival, Context, Feed, FeedInfo, PARTITION_SHIFT, Partition, Place, ResourceId, Resume, Source,
    SpooledRows, Table, arrived_rows, async_trait,
};
use datafusion::logical_expr::LogicalPlan;
use files::messages::{MessageDecoder, ValueOptions};
use runtime::plan::{self, POSITION, Runner, column};
use serde_json::Value;

use super::blocking;
use crate::messages::message_schema;
use crate::read::{Fetched, Positions, ReadOptions, TopicReader, TopicSet};
use crate::settings::ClientOptions;

#[derive(Clone)]
pub struct TopicSource {
    topics: TopicSet,
    client: ClientOptions,
    options: ReadOptions,
    decoder: MessageDecoder,
    zone: Tz,
}

struct Subscription {
    reader: Arc<Mutex<TopicReader>>,
    positions: Positions,
    decoder: MessageDecoder,
}

impl TopicSource {
    pub fn new(place: &Place, context: &Context) -> Result<Self> {
        let options = ReadOptions::read(&place.options)?;
        let zone = context.runner().clock().timezone();
        let topics = options.topics(&place.path, context.is_stream())?;
        let message = message_schema(zone, options.has_headers);
        let decoder = MessageDecoder::new(ValueOptions::read(&place.options)?, message.fields(), zone)?;
        Ok(Self { topics, client: ClientOptions::read(&place.options)?, options, decoder, zone })
    }

    async fn subscribe(&self, stored: Option<Positions>, is_stream: bool) -> Result<Subscription> {
        let Self { topics, client, options, decoder, zone } = self.clone();
        let last = stored.clone();
        let reader = blocking(move || TopicReader::open(&client, &options, &topics, stored, is_stream, zone)).await?;
        let positions = last.unwrap_or_else(|| reader.positions());
        Ok(Subscription { positions, reader: Arc::new(Mutex::new(reader)), decoder })
    }

    /// Reads all the messages that the topics have at present. Their input order is partition, then offset.
    async fn read_all(&self, context: &Context<'_>) -> Result<LogicalPlan> {
        let mut all = arrived_rows(&self.decoder.fields, context.runner());
        if !context.is_check {
            let mut subscription = self.subscribe(None, false).await.at(context.path.span())?;
            let mut needs_refresh = false;
            loop {
                let arrival = subscription.read(needs_refresh, all.count() as i64, context.runner()).await?;
                for batch in arrival.rows.iter().flat_map(SpooledRows::batches) {
                    let batch = batch?;
                    all.push(batch.columns().to_vec(), batch.num_rows())?;
                }
                if arrival.lag == 0 {
                    break;
                }
                // A refresh notices that the brokers have gone, and gets the reader past lost messages.
                needs_refresh = arrival.rows.is_none() || arrival.note.is_some();
            }
        }
        let visible = self.decoder.fields.iter().map(|field| column(field.name()));
        plan::hide_position(plan::project(all.table()?, visible.chain([column(ARRIVAL).alias(POSITION)]))?)
    }
}

#[async_trait]
impl Source for TopicSource {
    fn resource(&self) -> ResourceId {
        let name = self.topics.to_string();
        ResourceId::new(&name, &["kafka", &name])
    }

    async fn table(&self, context: &Context<'_>) -> Result<Table> {
        self.read_all(context).await.map(Table::Fixed)
    }

    fn feed_info(&self) -> Result<FeedInfo> {
        Ok(FeedInfo::appending(self.decoder.fields.clone()))
    }

    async fn feed(&self, resume: Resume, _: &dyn Runner) -> Result<Box<dyn Feed>> {
        Ok(Box::new(self.subscribe(resume.position.map(serde_json::from_value).transpose()?, true).await?))
    }

    /// A topic of the same name may be on other brokers, as it is for a mirror.
    fn would_read(&self, _: &ResourceId) -> bool {
        false
    }
}

impl Subscription {
    /// Reads the next messages. Within each partition, their positions in the input order start at `first`.
    async fn read(&mut self, needs_refresh: bool, first: i64, runner: &dyn Runner) -> Result<Arrival> {
        let reader = self.reader.clone();
        let read = move || {
            let mut reader = reader.lock().unwrap_or_else(PoisonError::into_inner);
            if needs_refresh {
                reader.refresh()?;
            }
            Ok((reader.read()?, reader.positions(), reader.take_note()))
        };
        let (fetched, positions, note): (Vec<Fetched>, _, _) = blocking(read).await?;
        let has_moved = self.positions != positions;
        self.positions = positions;
        let partitions =
            fetched.iter().map(|part| Partition::new(format!("{}/{}", part.topic, part.partition), part.lag)).collect();
        let lag = fetched.iter().map(|part| part.lag).sum();
        let messages = (0..)
            .map(|number: i64| (number << PARTITION_SHIFT) + first)
            .zip(fetched.into_iter().map(|part| part.messages));
        let rows = if has_moved { Some(self.decoder.rows(messages.collect(), runner).await?) } else { None };
        Ok(Arrival { rows, position: self.position(), partitions, lag, note, ..Arrival::default() })
    }
}

#[async_trait]
impl Feed for Subscription {
    fn position(&self) -> Value {
        serde_json::json!(self.positions)
    }

    async fn next(&mut self, runner: &dyn Runner) -> Result<Arrival> {
        self.read(true, 0, runner).await
    }
}
