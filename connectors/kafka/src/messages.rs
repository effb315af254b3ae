//! Gathers messages into Arrow batches with the columns of Spark's Kafka source.

use std::sync::Arc;

use base::Result;
use base::time::Tz;
use datafusion::arrow::array::{
    ArrayBuilder, ArrayRef, BinaryBuilder, Int32Array, Int32Builder, Int64Builder, ListArray, RecordBatch,
    StringViewArray, StringViewBuilder, StructArray, TimestampMicrosecondBuilder,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{Message, Timestamp};

const HEADERS: &str = "headers";

fn header_fields() -> Fields {
    [types::field("key", types::TEXT), types::field("value", DataType::Binary)].into()
}

/// Gives the type of the column `headers`.
pub fn headers_type() -> DataType {
    types::list_of(DataType::Struct(header_fields()))
}

pub fn message_schema(zone: Tz, has_headers: bool) -> SchemaRef {
    let mut columns = vec![
        types::field("key", DataType::Binary),
        types::field("value", DataType::Binary),
        types::field("topic", types::TEXT),
        types::field("partition", DataType::Int32),
        types::field("offset", DataType::Int64),
        types::field("timestamp", types::instant(zone)),
        types::field("timestampType", DataType::Int32),
    ];
    if has_headers {
        columns.push(types::field(HEADERS, headers_type()));
    }
    Arc::new(Schema::new(columns))
}

/// Gathers one partition's messages.
#[derive(Default)]
pub struct BatchBuilder {
    keys: BinaryBuilder,
    values: BinaryBuilder,
    offsets: Int64Builder,
    times: TimestampMicrosecondBuilder,
    time_kinds: Int32Builder,
    header_counts: Vec<usize>,
    header_keys: StringViewBuilder,
    header_values: BinaryBuilder,
}

impl BatchBuilder {
    pub fn push(&mut self, message: &BorrowedMessage, keeps_headers: bool) {
        self.keys.append_option(message.key());
        self.values.append_option(message.payload());
        self.offsets.append_value(message.offset());
        self.times.append_option(message.timestamp().to_millis().and_then(|millis| millis.checked_mul(1000)));
        self.time_kinds.append_value(matches!(message.timestamp(), Timestamp::LogAppendTime(_)).into());
        if keeps_headers {
            self.header_counts.push(message.headers().map_or(0, Headers::count));
            for header in message.headers().into_iter().flat_map(Headers::iter) {
                self.header_keys.append_value(header.key);
                self.header_values.append_option(header.value);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.offsets.is_empty()
    }

    /// Takes the messages as a batch of the [`message_schema`].
    pub fn finish(&mut self, topic: &str, partition: i32, schema: &SchemaRef) -> Result<RecordBatch> {
        let rows = self.offsets.len();
        let mut columns: Vec<ArrayRef> = vec![
            Arc::new(self.keys.finish()),
            Arc::new(self.values.finish()),
            Arc::new(StringViewArray::from_iter_values(std::iter::repeat_n(topic, rows))),
            Arc::new(Int32Array::from_value(partition, rows)),
            Arc::new(self.offsets.finish()),
            Arc::new(self.times.finish().with_data_type(schema.field(5).data_type().clone())),
            Arc::new(self.time_kinds.finish()),
        ];
        if schema.column_with_name(HEADERS).is_some() {
            columns.push(self.finish_headers()?);
        }
        types::batch(schema, columns, rows)
    }

    /// Builds the column `headers`. As in Spark, it is null for a message without headers.
    fn finish_headers(&mut self) -> Result<ArrayRef> {
        let counts = std::mem::take(&mut self.header_counts);
        let parts: Vec<ArrayRef> = vec![Arc::new(self.header_keys.finish()), Arc::new(self.header_values.finish())];
        let headers = Arc::new(StructArray::try_new(header_fields(), parts, None)?);
        let element = Arc::new(Field::new_list_field(DataType::Struct(header_fields()), true));
        let nulls = counts.iter().map(|count| *count > 0).collect();
        Ok(Arc::new(ListArray::try_new(element, OffsetBuffer::from_lengths(counts), headers, Some(nulls))?))
    }
}
