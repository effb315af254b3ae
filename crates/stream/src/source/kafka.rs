//! Kafka topics, as a stream or as a table.

use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use base::options::{Declared, Options};
use base::time::Tz;
use base::{At, Result};
use data::plan::{self, POSITION, Runner, column};
use datafusion::logical_expr::LogicalPlan;
use kafka::{ClientOptions, Fetched, Positions, ReadOptions, Reader, TopicSet, message_schema};
use serde_json::Value;

use super::messages::{Decoder, ValueOptions};
use super::{ARRIVAL, Arrival, Feed, LANE_SHIFT, Lane, Load, Opener, Source, arrived_rows};
use crate::blocking;
use crate::rows::Rows;
use crate::state::Store;

#[derive(Clone)]
pub struct Topics {
    topics: TopicSet,
    client: ClientOptions,
    options: ReadOptions,
    decoder: Decoder,
    zone: Tz,
}

struct Subscription {
    reader: Arc<Mutex<Reader>>,
    positions: Positions,
    decoder: Decoder,
}

impl Topics {
    pub fn check(options: &Options) -> Result<()> {
        ClientOptions::read(options)?.check().and(ReadOptions::read(options)).and(ValueOptions::read(options)?.check())
    }

    pub fn new(load: &Load) -> Result<Self> {
        let (options, zone) = (ReadOptions::read(load.options)?, load.runner.clock().timezone());
        let topics = options.topics(load.path, load.is_stream)?;
        let message = message_schema(zone, options.has_headers);
        let decoder = Decoder::new(ValueOptions::read(load.options)?, message.fields(), zone)?;
        Ok(Self { topics, client: ClientOptions::read(load.options)?, options, decoder, zone })
    }

    pub fn source(self, load: &Load) -> Source {
        let name = self.topics.to_string();
        Source { name, fields: self.decoder.fields.clone(), inferred: None, span: load.span, opener: Box::new(self) }
    }

    async fn subscribe(&self, stored: Option<Positions>, is_stream: bool) -> Result<Subscription> {
        let Self { topics, client, options, decoder, zone } = self.clone();
        let last = stored.clone();
        let reader = blocking(move || Reader::open(&client, &options, &topics, stored, is_stream, zone)).await?;
        let positions = last.unwrap_or_else(|| reader.positions());
        Ok(Subscription { positions, reader: Arc::new(Mutex::new(reader)), decoder })
    }

    /// The messages that are there now. Their input order is partition, then offset.
    pub async fn read_all(self, load: &Load<'_>) -> Result<LogicalPlan> {
        let mut all = arrived_rows(&self.decoder.fields, load.runner);
        if !load.is_check {
            let (mut subscription, mut looks_again) = (self.subscribe(None, false).await.at(load.path.span())?, false);
            loop {
                let arrival = subscription.read(looks_again, all.count() as i64, load.runner).await?;
                for batch in arrival.rows.iter().flat_map(Rows::batches) {
                    batch.and_then(|batch| all.push(batch.columns().to_vec(), batch.num_rows()))?;
                }
                if arrival.lag == 0 {
                    break;
                }
                // A look notices that the brokers have gone, and gets the reader past a loss.
                looks_again = arrival.rows.is_none() || arrival.note.is_some();
            }
        }
        let visible = self.decoder.fields.iter().map(|field| column(field.name()));
        plan::hide_position(plan::project(all.table()?, visible.chain([column(ARRIVAL).alias(POSITION)]))?)
    }
}

#[async_trait]
impl Opener for Topics {
    async fn open(&self, position: Option<Value>, _: &Store, _: &dyn Runner) -> Result<Box<dyn Feed>> {
        Ok(Box::new(self.subscribe(position.map(serde_json::from_value).transpose()?, true).await?))
    }
}

impl Subscription {
    /// Each partition's positions start at `first`.
    async fn read(&mut self, looks_again: bool, first: i64, runner: &dyn Runner) -> Result<Arrival> {
        let reader = self.reader.clone();
        let read = move || {
            let mut reader = reader.lock().unwrap_or_else(PoisonError::into_inner);
            looks_again.then(|| reader.look()).transpose()?;
            Ok((reader.read()?, reader.positions(), reader.take_note()))
        };
        let (fetched, positions, note): (Vec<Fetched>, _, _) = blocking(read).await?;
        let has_moved = std::mem::replace(&mut self.positions, positions) != self.positions;
        let lanes =
            fetched.iter().map(|part| Lane::new(format!("{}/{}", part.topic, part.partition), part.lag)).collect();
        let lag = fetched.iter().map(|part| part.lag).sum();
        let messages =
            (0..).map(|lane: i64| (lane << LANE_SHIFT) + first).zip(fetched.into_iter().map(|part| part.messages));
        let rows = if has_moved { Some(self.decoder.rows(messages.collect(), runner).await?) } else { None };
        Ok(Arrival { rows, position: self.position(), lanes, lag, note, ..Arrival::default() })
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
