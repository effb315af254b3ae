//! CSV, as in RFC 4180.

mod decode;
mod header;
mod load;
mod records;
mod split;
mod survey;
mod write;

use std::sync::Arc;

use async_trait::async_trait;
use base::options::{Declared, OptionSpec, Options, Value};
use base::{Result, Text, bail, options};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::datasource::physical_plan::FileSource;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::LogicalPlan;
pub use write::Lines as CsvLines;

use crate::options::{BadRecordOptions, NumberOptions, TableOptions, TextOptions, TypeOptions};
use crate::read::share::Share;
use crate::write::{Encoder, TextEncoder};
use crate::{FileFormat, Load};

options! {
    pub struct CsvOptions {
        /// What stands between fields. Default: a tab in a `.tsv` file, and else a comma, unless a header has
        /// only semicolons, tabs or bars.
        "delimiter|sep" delimiter: Option<String>,
        /// Encloses a field that has delimiters or line breaks, and is doubled inside it. Empty for none.
        "quote" quote: Character = "\"",
        /// Inside quotes, makes the quote after it plain text. Default: none.
        "escape" escape: Character = "",
        /// Lines that start with this are left out. Default: none.
        "comment" comment: Character = "",
        /// Text that stands for null, unless it is quoted. An empty field is null too, and `""` is empty text.
        "nullValue" null_value: String = "",
        /// Drops spaces before a field, outside any quotes. Default: `false`, unless a space follows every
        /// delimiter.
        "ignoreLeadingWhiteSpace" trims_start: Option<bool>,
        /// Drops spaces after a field, outside any quotes.
        "ignoreTrailingWhiteSpace" trims_end: bool = "false",
        /// Writes quotes round every value.
        "quoteAll" quote_all: bool = "false",
    }
}

/// One ASCII character, or none.
#[derive(Clone, Copy)]
pub struct Character(Option<u8>);

impl Value for Character {
    fn parse(text: &Text) -> Result<Self> {
        match text.as_bytes() {
            [] | [0] => Ok(Self(None)),
            [byte] if !b"\r\n".contains(byte) => Ok(Self(Some(*byte))),
            _ => bail!("expected one ASCII character"),
        }
    }
}

impl CsvOptions {
    fn delimiter(&self) -> &str {
        match self.delimiter.as_deref() {
            Some("\\t") => "\t",
            given => given.unwrap_or(","),
        }
    }

    fn trims_start(&self) -> bool {
        self.trims_start == Some(true)
    }

    /// Returns the escape character, or None if it is the quote itself, since doubled quotes are always understood.
    fn escape(&self) -> Option<u8> {
        self.escape.0.filter(|escape| Some(*escape) != self.quote.0)
    }
}

pub struct Csv;

#[async_trait]
impl FileFormat for Csv {
    fn name(&self) -> &'static str {
        "csv"
    }

    fn summary(&self) -> &'static str {
        "Delimited text, as in RFC 4180. Columns are text unless `inferSchema` or `schema` is given."
    }

    fn extensions(&self) -> &'static [&'static str] {
        &["csv", "tsv"]
    }

    fn options(&self) -> Vec<&'static [OptionSpec]> {
        vec![
            TableOptions::SPECS,
            CsvOptions::SPECS,
            TypeOptions::SPECS,
            NumberOptions::SPECS,
            TextOptions::SPECS,
            BadRecordOptions::SPECS,
        ]
    }

    fn check(&self, options: &Options) -> Result<()> {
        TableOptions::read(options)?.check()?;
        NumberOptions::read(options)?;
        let csv = CsvOptions::read(options)?;
        TypeOptions::read(options)?;
        TextOptions::read(options)?;
        BadRecordOptions::read(options)?;
        if csv.delimiter().is_empty()
            || csv.delimiter().bytes().any(|byte| b"\r\n".contains(&byte) || Some(byte) == csv.quote.0)
        {
            bail!("the `delimiter` cannot be empty, or hold a line break or the quote");
        }
        Ok(())
    }

    async fn load(&self, load: Load<'_>) -> Result<LogicalPlan> {
        load::load(&load).await
    }

    fn source(&self, share: &Share, context: &Arc<TaskContext>) -> Result<Arc<dyn FileSource>> {
        load::source(share, context)
    }

    fn encoder(&self, schema: &SchemaRef, options: &Options) -> Result<Arc<dyn Encoder>> {
        TextEncoder::of(CsvLines::new(schema, options)?, options)
    }
}
