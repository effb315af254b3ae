//! Saves rows to a Kafka topic. Delivery is at least once: a stream that restarts sends its unfinished batch again.

use std::sync::{Arc, Mutex, PoisonError};

use base::options::{Declared, OptionSpec, SaveMode};
use base::{Result, Text, bail, error, options};
use connector::{BatchId, Place, Receipt, ResourceId, Save, Sink, SinkInput, SpooledRows, Staged, async_trait};
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryBuilder, RecordBatch, StringViewArray, StructArray, new_null_array,
};
use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::logical_expr::LogicalPlan;
use files::messages::ValueFormat;
use runtime::plan::Runner;
use tokio::sync::OnceCell;
use types::format::{Style, json_writer};
use types::{Caster, Strictness};

use super::blocking;
use crate::messages::headers_type;
use crate::settings::ClientOptions;
use crate::write::{Messages, TopicWriter};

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

/// Refuses a mode that would replace a topic's messages, or look whether it has any.
pub fn check_mode(save: &Save) -> Result<()> {
    if !save.is_stream && matches!(save.mode, SaveMode::Overwrite | SaveMode::Ignore) {
        return Err(error!("a topic can only be added to").hint("write `save append`"));
    }
    Ok(())
}

pub struct TopicSink {
    topic: String,
    client: ClientOptions,
    wants_json: bool,
    writer: OnceCell<Arc<Mutex<TopicWriter>>>,
}

impl TopicSink {
    pub const OPTIONS: [&[OptionSpec]; 2] = [ClientOptions::SPECS, TopicOptions::SPECS];

    pub fn new(Place { path, options, .. }: &Place) -> Result<Self> {
        options.refuse_unknown(&Self::OPTIONS)?;
        let client = ClientOptions::read(options)?;
        let own = TopicOptions::read(options)?;
        let topic = own.topic.as_ref().unwrap_or(path).trim().to_owned();
        client.check()?;
        Ok(Self { topic, client, wants_json: own.format.is_some(), writer: OnceCell::new() })
    }

    fn is_json(&self, fields: &Fields) -> bool {
        self.wants_json || types::position(fields, "value").is_none()
    }

    fn check_columns(&self, fields: &Fields) -> Result<()> {
        if self.topic.is_empty() && (self.is_json(fields) || types::position(fields, "topic").is_none()) {
            return Err(error!("name a topic, as in kafka.`orders`"));
        }
        if self.is_json(fields) {
            return Ok(());
        }
        if let Some(at) = types::position(fields, "headers")
            && !Caster::allows(fields[at].data_type(), &headers_type())
        {
            bail!("the column `headers` must be an {}", types::name(&headers_type()));
        }
        let is_extra = |name: &&String| !MESSAGE_COLUMNS.iter().any(|known| base::names::same(known, name));
        match fields.iter().map(|field| field.name()).find(is_extra) {
            Some(name) => Err(error!("a message has no place for the column `{name}` beside `value`")
                .hint(r#"leave it out, or give valueFormat="json" to send whole rows"#)),
            None => Ok(()),
        }
    }

    async fn writer(&self) -> Result<Arc<Mutex<TopicWriter>>> {
        let client = self.client.clone();
        self.writer
            .get_or_try_init(|| blocking(move || Ok(Arc::new(Mutex::new(TopicWriter::open(&client)?)))))
            .await
            .cloned()
    }

    /// Sends the rows, and returns when the brokers have them all.
    async fn send(&self, rows: &SpooledRows, runner: &dyn Runner) -> Result<()> {
        let writer = self.writer().await?;
        let topic = self.topic.clone();
        let is_json = self.is_json(rows.schema.fields());
        let batches = rows.batches();
        let caster = Caster::new(runner.clock().timezone(), Strictness::Exact);
        let send = move || {
            let messages = batches.map(|batch| as_messages(&batch?, &topic, is_json, &caster));
            writer.lock().unwrap_or_else(PoisonError::into_inner).write(messages)
        };
        blocking(send).await.map_err(|error| error.within(format_args!("cannot write to {}", self.resource())))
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
    let records = StructArray::from(batch.clone());
    let mut values = BinaryBuilder::new();
    let mut text = Vec::new();
    let writer = json_writer(&records, &Style::File.into())?;
    for row in 0..records.len() {
        text.clear();
        writer.write(row, &mut text);
        values.append_value(&text);
    }
    Ok(Arc::new(values.finish()))
}

#[async_trait]
impl Sink for TopicSink {
    fn resource(&self) -> ResourceId {
        ResourceId::new(format!("the topic `{}`", self.topic), &["kafka", &self.topic])
    }

    async fn check(&self, table: &LogicalPlan, _: &dyn Runner) -> Result<Receipt> {
        self.check_columns(table.schema().fields())?;
        Ok(Receipt::default())
    }

    async fn stage<'a>(&'a self, input: SinkInput<'a>, runner: &dyn Runner) -> Result<Box<dyn Staged + 'a>> {
        self.check_columns(input.plan()?.schema().fields())?;
        Ok(Box::new(StagedMessages { sink: self, rows: input.rows(runner).await? }))
    }

    async fn recover(&self, _: BatchId<'_>, _: bool, _: &SpooledRows, _: &dyn Runner) -> Result<bool> {
        self.writer().await?;
        Ok(false)
    }
}

/// A topic has no place where readers would not see messages, so the rows wait in this process.
struct StagedMessages<'a> {
    sink: &'a TopicSink,
    rows: SpooledRows,
}

#[async_trait]
impl Staged for StagedMessages<'_> {
    async fn commit(&mut self, runner: &dyn Runner) -> Result<Receipt> {
        self.sink.send(&self.rows, runner).await?;
        Ok(Receipt::of_rows(self.rows.count()))
    }
}
