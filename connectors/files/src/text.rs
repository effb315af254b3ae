//! Plain text, a row for each line.

use std::sync::Arc;

use async_trait::async_trait;
use base::options::{Declared, OptionSpec, Options};
use base::{Result, error, names, options};
use datafusion::arrow::array::{Int64Array, RecordBatch};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::datasource::physical_plan::FileSource;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::LogicalPlan;
use runtime::plan;
use types::TextBuilder;
use types::format::{self, Style};

use crate::options::TextOptions;
use crate::read::partitions::Partitions;
use crate::read::scan::{Batches, Decoder, FILE_SHIFT, Part, TextSource};
use crate::read::share::{Recipe, Share};
use crate::read::window::Origin;
use crate::write::{Encoder, TextEncoder, TextFormat};
use crate::{FileFormat, Load};

options! {
    struct LineOptions {
        /// Reads each file as one row.
        "wholetext" whole: bool = "false",
    }
}

pub struct Lines;

#[async_trait]
impl FileFormat for Lines {
    fn name(&self) -> &'static str {
        "text"
    }

    fn summary(&self) -> &'static str {
        "A row for each line, in the one column `value`."
    }

    fn extensions(&self) -> &'static [&'static str] {
        &["txt", "text", "log"]
    }

    fn options(&self) -> Vec<&'static [OptionSpec]> {
        vec![LineOptions::SPECS, TextOptions::SPECS]
    }

    fn check(&self, options: &Options) -> Result<()> {
        LineOptions::read(options)?;
        TextOptions::read(options)?;
        Ok(())
    }

    async fn load(&self, load: Load<'_>) -> Result<LogicalPlan> {
        let schema = plan::with_position(&Schema::new(vec![types::field("value", types::TEXT)]));
        let decoder = LineDecoder::of(&schema, load.options)?;
        let recipe = Recipe::new(self.name(), &load, &())?;
        let parts =
            load.inputs.iter().enumerate().map(|(file, input)| Part { file, input: input.clone(), bytes: None });
        let partitions = Partitions::of(&load.inputs, schema.fields(), None, load.runner.clock().timezone())?;
        plan::scan(TextSource::table(decoder, schema, parts.collect(), &partitions, recipe)?)
    }

    fn source(&self, share: &Share, context: &Arc<TaskContext>) -> Result<Arc<dyn FileSource>> {
        let decoder = LineDecoder::of(share.schema().file_schema(), &share.recipe.options)?;
        Ok(TextSource::of(decoder, share.schema(), runtime::Activity::of(context)))
    }

    fn encoder(&self, schema: &SchemaRef, options: &Options) -> Result<Arc<dyn Encoder>> {
        match schema.fields().len() {
            1 => TextEncoder::of(Self, options),
            count => Err(error!("a text file holds one column, and the table has {count}")
                .hint("join them with concat_ws, or save as csv")),
        }
    }
}

struct LineDecoder {
    schema: SchemaRef,
    text: TextOptions,
    whole: bool,
}

impl LineDecoder {
    fn of(schema: &SchemaRef, options: &Options) -> Result<Arc<dyn Decoder>> {
        let text = TextOptions::read(options)?;
        let whole = LineOptions::read(options)?.whole;
        Ok(Arc::new(Self { schema: schema.clone(), text, whole }))
    }
}

impl Decoder for LineDecoder {
    fn name(&self) -> &'static str {
        "text"
    }

    fn decode(self: Arc<Self>, part: &Part, columns: Vec<usize>) -> Result<Batches> {
        let mut window = Origin { input: part.input.clone(), options: self.text.clone() }.window(None)?;
        let first = (part.file as i64) << FILE_SHIFT;
        let mut next = move || {
            if !window.advance()? {
                return Ok(None);
            }
            let text = window.text()?;
            let mut lines = TextBuilder::with_capacity(1024);
            let mut at = 0;
            // A line may end in CR, LF or both, so a CR at the very end waits for what follows.
            let known = text.strip_suffix('\r').filter(|_| !window.is_last).unwrap_or(text).as_bytes();
            while !self.whole
                && let Some(length) = memchr::memchr2(b'\n', b'\r', &known[at..])
            {
                lines.push_from(text, &text[at..at + length]);
                at += length + if text[at + length..].starts_with("\r\n") { 2 } else { 1 };
            }
            if window.is_last && at < text.len() {
                lines.push(&text[std::mem::replace(&mut at, text.len())..]);
            }
            let positions = Int64Array::from_iter_values((first + window.start as i64..).take(lines.rows()));
            window.consume(at);
            Ok(Some(
                RecordBatch::try_new(self.schema.clone(), vec![Arc::new(lines.finish()), Arc::new(positions)])?
                    .project(&columns)?,
            ))
        };
        Ok(Box::new(std::iter::from_fn(move || next().transpose())))
    }
}

impl TextFormat for Lines {
    fn rows(&self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let writer = format::writer(batch.column(0), &Style::File.into())?;
        for row in 0..batch.num_rows() {
            let start = out.len();
            writer.write(row, out);
            if memchr::memchr2(b'\n', b'\r', &out[start..]).is_some() {
                let value = names::shown(&String::from_utf8_lossy(&out[start..]));
                return Err(error!("{value} has a line break, and would be read back as several rows")
                    .hint("save as csv or json"));
            }
            out.push(b'\n');
        }
        Ok(())
    }
}
