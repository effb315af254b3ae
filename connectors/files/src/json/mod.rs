//! JSON: a record on each line, an array of records, or one document.

mod load;
mod pieces;

use std::sync::Arc;

use async_trait::async_trait;
use base::options::{Declared, OptionSpec, Options};
use base::{Result, error};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::datasource::physical_plan::FileSource;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::LogicalPlan;
use types::format::{Notation, Style, write_json_lines};

use crate::options::{BadRecordOptions, TextOptions, TypeOptions};
use crate::read::share::Share;
use crate::read::window::Origin;
use crate::write::{Encoder, TextEncoder, TextFormat};
use crate::{FileFormat, Load};

pub struct Json;

#[async_trait]
impl FileFormat for Json {
    fn name(&self) -> &'static str {
        "json"
    }

    fn summary(&self) -> &'static str {
        "JSON Lines, an array of objects, or one document; written as JSON Lines. Types come from every record."
    }

    fn extensions(&self) -> &'static [&'static str] {
        &["json", "jsonl", "ndjson"]
    }

    fn options(&self) -> Vec<&'static [OptionSpec]> {
        vec![TypeOptions::SPECS, TextOptions::SPECS, BadRecordOptions::SPECS]
    }

    fn check(&self, options: &Options) -> Result<()> {
        TypeOptions::read(options)?;
        TextOptions::read(options)?;
        BadRecordOptions::read(options)?;
        Ok(())
    }

    async fn load(&self, load: Load<'_>) -> Result<LogicalPlan> {
        load::load(&load).await
    }

    fn source(&self, share: &Share, context: &Arc<TaskContext>) -> Result<Arc<dyn FileSource>> {
        load::source(share, context)
    }

    fn encoder(&self, _: &SchemaRef, options: &Options) -> Result<Arc<dyn Encoder>> {
        TextEncoder::of(
            JsonLines(Notation { style: Style::File, spellings: TypeOptions::read(options)?.spellings() }),
            options,
        )
    }
}

pub struct JsonLines(pub Notation);

impl TextFormat for JsonLines {
    fn rows(&self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        write_json_lines(batch, &self.0, out)
    }

    fn check_append(&self, existing: &Origin) -> Result<()> {
        let mut window = existing.window(None)?;
        match window.advance()? && window.bytes().trim_ascii_start().starts_with(b"[") {
            true => Err(error!("it holds one JSON array, and rows are written as JSON Lines")),
            false => Ok(()),
        }
    }
}
