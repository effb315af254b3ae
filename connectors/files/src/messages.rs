//! Decodes the JSON values of a stream's messages into columns.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use base::time::Tz;
use base::{At, Error, Result, Text, bail, choice, error, options};
use connector::{SpooledRows, arrived_rows};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, StringViewArray, StructArray};
use datafusion::arrow::compute::{cast, filter, is_not_null};
use datafusion::arrow::datatypes::{DataType, Fields};
use futures::TryStreamExt;
use runtime::plan::Runner;
use runtime::{Activity, tasks};
use types::format::{self, Style, write_json_string};
use types::tree::parse_json;
use types::{Caster, Strictness};

const PARSED_TOGETHER: usize = 16 << 10;
const RAW: &str = "kafkaValue";
/// The columns that identify a message.
const ADDRESS: [&str; 3] = ["topic", "partition", "offset"];

choice! {
    pub enum ValueFormat {
        Json = "json",
    }
}

options! {
    pub struct ValueOptions {
        /// With `json`, the columns are the fields of each message's value. Default: the message's own columns.
        "valueFormat" format: Option<ValueFormat>,
        /// Those fields, as `"id string, n int"` or as `"st(field(id,string),field(n,integer))"`. Other fields are
        /// left out, and a value that its type cannot hold is an error.
        "valueSchema" schema: Option<Text>,
        /// Adds the message's other columns, as a struct named `kafkaValue`.
        "containRaw" keeps_raw: bool = "false",
        /// A folder for the messages that cannot be read, which are kept there as JSON Lines with their offset and
        /// the reason. Without it, such a message is an error.
        "badRecordsPath" bad_path: Option<String>,
        /// More bad messages than this in one micro-batch are an error even so.
        "maxBadRecords" max_bad: usize = "10000",
    }
}

impl ValueOptions {
    pub fn check(&self) -> Result<()> {
        self.fields(Tz::UTC).map(drop)
    }

    fn fields(&self, zone: Tz) -> Result<Option<Fields>> {
        let Some(schema) = &self.schema else {
            if self.format.is_some() {
                return Err(error!("`valueFormat` needs `valueSchema`"));
            }
            return Ok(None);
        };
        let ddl = if schema.trim_start().starts_with("st(") { types::from_mlsql(schema) } else { schema.to_string() };
        types::parse_schema(&ddl, zone).map(Some).at(schema.span())
    }
}

/// Turns batches of messages into a stream's rows, and sets aside the messages that cannot be read.
#[derive(Clone)]
pub struct MessageDecoder {
    options: ValueOptions,
    /// The type of a message's value, if values are parsed.
    value: Option<DataType>,
    caster: Caster,
    pub fields: Fields,
}

#[derive(Default)]
struct Decoded {
    pieces: Vec<Vec<ArrayRef>>,
    bad: Vec<(RecordBatch, Error)>,
    without_value: usize,
}

impl MessageDecoder {
    pub fn new(options: ValueOptions, message: &Fields, zone: Tz) -> Result<Self> {
        let parsed = options.fields(zone)?;
        let mut fields = message.clone();
        if let Some(parsed) = &parsed {
            if types::position(message, "value").is_none() {
                bail!("`valueSchema` needs a column named `value`");
            }
            let others = message.iter().filter(|field| !base::names::same(field.name(), "value")).cloned().collect();
            let raw = options.keeps_raw.then(|| types::field(RAW, DataType::Struct(others)));
            fields = parsed.iter().cloned().chain(raw).collect();
        }
        Ok(Self { options, value: parsed.map(DataType::Struct), caster: Caster::new(zone, Strictness::Exact), fields })
    }

    /// Decodes the messages on all threads. Each batch is paired with the position of its first message.
    pub async fn rows(&self, messages: Vec<(i64, RecordBatch)>, runner: &dyn Runner) -> Result<SpooledRows> {
        let pieces = messages.into_iter().flat_map(|(first, batch)| {
            let starts = (0..batch.num_rows()).step_by(PARSED_TOGETHER);
            starts.map(move |at| Ok((first + at as i64, batch.slice(at, PARSED_TOGETHER.min(batch.num_rows() - at)))))
        });
        let decoder = Arc::new(self.clone());
        let context = runner.context();
        let decode = move |(first, batch): (i64, RecordBatch)| {
            let mut decoded = Decoded::default();
            decoder.sift(first, &batch, &mut decoded)?;
            Ok::<_, Error>(decoded)
        };
        let pieces = futures::stream::iter(pieces.collect::<Vec<_>>());
        let mut all = std::pin::pin!(tasks::map_in_order(pieces, context.session_config().target_partitions(), decode));
        let mut rows = arrived_rows(&self.fields, runner);
        let mut bad = Vec::new();
        while let Some(decoded) = all.try_next().await? {
            for columns in decoded.pieces {
                rows.push(columns.clone(), columns[0].len())?;
            }
            Activity::of(&context).note(decoded.without_value, "without a value, such as deletions, gave no row");
            bad.extend(decoded.bad);
        }
        self.set_aside(&bad, &Activity::of(&context))?;
        Ok(rows)
    }

    /// Halves a batch that cannot be read until the bad messages stand alone.
    fn sift(&self, first: i64, batch: &RecordBatch, decoded: &mut Decoded) -> Result<()> {
        let (count, half) = (batch.num_rows(), batch.num_rows() / 2);
        match self.decode(first, batch) {
            Ok(columns) => {
                decoded.without_value += count - columns[0].len();
                decoded.pieces.push(columns);
            }
            Err(error) if count == 1 && self.options.bad_path.is_none() => {
                return Err(error.within(address(batch)).hint("give `badRecordsPath` to set such messages aside"));
            }
            Err(error) if count == 1 => decoded.bad.push((batch.clone(), error)),
            Err(_) => {
                self.sift(first, &batch.slice(0, half), decoded)?;
                self.sift(first + half as i64, &batch.slice(half, count - half), decoded)?;
            }
        }
        Ok(())
    }

    fn decode(&self, first: i64, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let positions: ArrayRef = Arc::new(Int64Array::from_iter_values((first..).take(batch.num_rows())));
        let Some(kind) = &self.value else { return Ok([batch.columns(), &[positions]].concat()) };
        let mut others = batch.clone();
        let bytes = cast(&others.remove_column(value_index(batch)), &DataType::Binary)?;
        let texts = bytes.as_binary::<i32>().iter().map(|bytes| bytes.map(str::from_utf8).transpose());
        let texts: StringViewArray =
            texts.collect::<Result<_, _>>().map_err(|_| error!("its value is not UTF-8 text"))?;
        let records = parse_json(&texts, kind, &self.caster)?;
        let raw = self.options.keeps_raw.then(|| Arc::new(StructArray::from(others)) as ArrayRef);
        let columns = records.as_struct().columns().iter().cloned();
        let has_value = is_not_null(&records)?;
        columns.chain(raw).chain([positions]).map(|column| Ok(filter(&column, &has_value)?)).collect()
    }

    fn set_aside(&self, bad: &[(RecordBatch, Error)], activity: &Activity) -> Result<()> {
        let (Some(folder), Some((message, error))) = (&self.options.bad_path, bad.first()) else { return Ok(()) };
        if bad.len() > self.options.max_bad {
            let many = format!("more than {} messages are bad, such as {}", self.options.max_bad, address(message));
            return Err(error.clone().within(many).hint("raise `maxBadRecords`"));
        }
        let mut out = Vec::new();
        for (message, error) in bad {
            out.push(b'{');
            for (name, column) in ADDRESS.iter().filter_map(|name| Some((name, message.column_by_name(name)?))) {
                write!(out, "\"{name}\":")?;
                format::json_writer(column, &Style::File.into())?.write_or_null(0, &mut out);
                out.push(b',');
            }
            out.extend_from_slice(b"\"reason\":");
            write_json_string(error.message().as_bytes(), &mut out);
            out.extend_from_slice(b",\"record\":");
            let bytes = cast(message.column(value_index(message)), &DataType::Binary)?;
            write_json_string(String::from_utf8_lossy(bytes.as_binary::<i32>().value(0)).as_bytes(), &mut out);
            out.extend_from_slice(b"}\n");
        }
        crate::read::bad_rows::keep_bad_records(Path::new(folder), &Default::default(), &out, bad.len(), activity)
    }
}

fn value_index(messages: &RecordBatch) -> usize {
    types::position(messages.schema_ref().fields(), "value").unwrap_or_default()
}

/// Names a message for an error, as in `topic orders, partition 0, offset 17`.
fn address(message: &RecordBatch) -> String {
    let part = |name: &&str| Some(format!("{name} {}", format::value(message.column_by_name(name)?, 0)));
    let text = ADDRESS.iter().filter_map(part).collect::<Vec<_>>().join(", ");
    if text.is_empty() { "a message".into() } else { text }
}
