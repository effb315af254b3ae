//! A Kafka topic.

use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use base::options::{Declared, OptionSpec, Options};
use base::{Result, Text, bail, error, options};
use data::format::{Style, json_writer};
use data::plan::Runner;
use data::{Caster, Strictness, types};
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryBuilder, RecordBatch, StringViewArray, StructArray, new_null_array,
};
use datafusion::arrow::datatypes::{DataType, Fields};
use kafka::{ClientOptions, Messages, Writer, headers_type};
use tokio::sync::OnceCell;

use super::{Batch, Sink};
use crate::blocking;
use crate::rows::Rows;
use crate::source::ValueFormat;

const MESSAGE_COLUMNS: [&str; 5] = ["key", "value", "topic", "partition", "headers"];

options! {
    pub struct TopicOptions {
        /// The topic, in place of the path. With neither, each row's column `topic` names its own.
        "topic" topic: Option<Text>,
        /// With `json`, each whole row is a message's value, and a column named `key` is also its key. That is the
        /// default for rows without a column named `value`. Otherwise the columns are `value`, and perhaps `key`,
        /// `topic`, `partition` and `headers`.
        "valueFormat" format: Option<ValueFormat>,
    }
}

pub struct ToKafka {
    topic: String,
    client: ClientOptions,
    wants_json: bool,
    writer: OnceCell<Arc<Mutex<Writer>>>,
}

impl ToKafka {
    pub const OPTIONS: [&[OptionSpec]; 2] = [ClientOptions::SPECS, TopicOptions::SPECS];

    pub fn new(path: &Text, options: &Options) -> Result<Self> {
        options.refuse_unknown(&Self::OPTIONS)?;
        let (client, own) = (ClientOptions::read(options)?, TopicOptions::read(options)?);
        let topic = own.topic.as_ref().unwrap_or(path).trim().to_owned();
        client.check().map(|()| Self { topic, client, wants_json: own.format.is_some(), writer: OnceCell::new() })
    }

    fn is_json(&self, fields: &Fields) -> bool {
        self.wants_json || types::position(fields, "value").is_none()
    }

    async fn writer(&self) -> Result<Arc<Mutex<Writer>>> {
        let client = self.client.clone();
        self.writer
            .get_or_try_init(|| blocking(move || Ok(Arc::new(Mutex::new(Writer::open(&client)?)))))
            .await
            .cloned()
    }

    /// Returns when the brokers have all the rows.
    async fn send(&self, rows: &Rows, runner: &dyn Runner) -> Result<()> {
        let (writer, topic, is_json) = (self.writer().await?, self.topic.clone(), self.is_json(rows.schema.fields()));
        let (batches, caster) = (rows.batches(), Caster::new(runner.clock().timezone(), Strictness::Exact));
        let send = move || {
            let messages = batches.map(|batch| as_messages(&batch?, &topic, is_json, &caster));
            writer.lock().unwrap_or_else(PoisonError::into_inner).write(messages)
        };
        blocking(send).await.map_err(|error| error.within(format_args!("cannot write to {}", self.name())))
    }
}

/// Makes a message of each row. As in Spark, the column `topic` counts only if the save names no `topic`.
fn as_messages(batch: &RecordBatch, topic: &str, is_json: bool, caster: &Caster) -> Result<Messages> {
    let column = |name: &str, to: &DataType| {
        let is_used = !is_json || name == "key";
        let Some(at) = types::position(batch.schema_ref().fields(), name).filter(|_| is_used) else {
            return Ok(new_null_array(to, batch.num_rows()));
        };
        let own = batch.column(at);
        if types::is_binary(own.data_type()) || to.is_nested() {
            return caster.cast(own, to);
        }
        caster.cast(&caster.cast(own, &types::TEXT)?, to)
    };
    let topics = match topic {
        "" => column("topic", &types::TEXT)?.as_string_view().clone(),
        _ => StringViewArray::from_iter_values(std::iter::repeat_n(topic, batch.num_rows())),
    };
    if topics.null_count() > 0 {
        bail!("a row's `topic` is null");
    }
    let values = if is_json { as_json(batch)? } else { column("value", &DataType::Binary)? };
    Ok(Messages {
        keys: column("key", &DataType::Binary)?.as_binary().clone(),
        values: values.as_binary().clone(),
        topics,
        partitions: column("partition", &DataType::Int32)?.as_primitive().clone(),
        headers: column("headers", &headers_type())?.as_list().clone(),
    })
}

fn as_json(batch: &RecordBatch) -> Result<ArrayRef> {
    let (records, mut values, mut text) = (StructArray::from(batch.clone()), BinaryBuilder::new(), Vec::new());
    let writer = json_writer(&records, &Style::File.into())?;
    for row in 0..records.len() {
        text.clear();
        writer.write(row, &mut text);
        values.append_value(&text);
    }
    Ok(Arc::new(values.finish()))
}

#[async_trait]
impl Sink for ToKafka {
    fn name(&self) -> String {
        format!("the topic `{}`", self.topic)
    }

    async fn check(&self, no_rows: &Rows, _: &dyn Runner) -> Result<()> {
        let fields = no_rows.schema.fields();
        if self.topic.is_empty() && (self.is_json(fields) || types::position(fields, "topic").is_none()) {
            return Err(error!("name a topic, as in kafka.`orders`"));
        }
        if let Some(at) = types::position(fields, "headers").filter(|_| !self.is_json(fields))
            && !Caster::allows(fields[at].data_type(), &headers_type())
        {
            bail!("the column `headers` must be an {}", types::name(&headers_type()));
        }
        let is_extra = |name: &&String| !MESSAGE_COLUMNS.iter().any(|known| base::names::same(known, name));
        match fields.iter().map(|field| field.name()).find(is_extra).filter(|_| !self.is_json(fields)) {
            Some(name) => Err(error!("a message has no place for the column `{name}` beside `value`")
                .hint(r#"leave it out, or give valueFormat="json" to send whole rows"#)),
            None => Ok(()),
        }
    }

    async fn recover(&self, _: Batch<'_>, _: bool, _: &Rows, _: &dyn Runner) -> Result<bool> {
        self.writer().await.map(|_| false)
    }

    async fn commit(&self, _: Batch<'_>, rows: &Rows, runner: &dyn Runner) -> Result<()> {
        self.send(rows, runner).await
    }
}
