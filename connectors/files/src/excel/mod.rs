//! Excel workbooks. The calamine crate reads them, and a sheet is written straight from Arrow's columns.

mod address;
mod book;
mod cell;
mod load;
mod parts;
mod pieces;
mod sheet;
mod write;

use std::sync::Arc;

use address::Address;
use async_trait::async_trait;
use base::options::{Declared, OptionSpec, Options};
use base::time::Moment;
use base::{Result, bail, choice, options};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::logical_expr::LogicalPlan;

use crate::options::{BadRecordOptions, NumberOptions, TableOptions, TypeOptions};
use crate::write::Encoder;
use crate::{FileFormat, Load};

/// Without ZIP64, sizes have 32 bits, and the largest is a marker.
const MAX_UNPACKED_BYTES: u64 = u32::MAX as u64 - 1;

options! {
    pub struct ExcelOptions {
        /// The sheet. Default: the first that is not hidden, and `Sheet1` on a save.
        "sheetName" sheet: Option<String>,
        /// Where the table is: its first cell or its range, perhaps after a sheet, as in `B3`, `A:D` or
        /// `'My Sheet'!B3:F100`.
        "dataAddress" address: Address = "A1",
        /// What a cell such as `#N/A` or `#DIV/0!` gives: a bad row, a null, or that text. Default: a bad row, but
        /// under `inferSchema` a `#N/A` among numbers or dates is null.
        "errorCells" error_cells: Option<ErrorCells>,
        /// A cell with this text is null.
        "nullValue" null_value: Option<String>,
    }
}

choice! {
    pub enum ErrorCells {
        Error = "error",
        Null = "null",
        Text = "text",
    }
}

impl ExcelOptions {
    fn sheet(&self) -> Option<&str> {
        self.sheet.as_deref().or(self.address.sheet.as_deref())
    }
}

pub struct Excel;

#[async_trait]
impl FileFormat for Excel {
    fn name(&self) -> &'static str {
        "excel"
    }

    fn summary(&self) -> &'static str {
        "One sheet of an `.xlsx` workbook; a load also takes `.xls`, `.xlsb` and `.ods`. Columns are text unless `inferSchema` or `schema` is given."
    }

    fn extensions(&self) -> &'static [&'static str] {
        &["xlsx"]
    }

    fn options(&self) -> Vec<&'static [OptionSpec]> {
        vec![
            ExcelOptions::SPECS,
            TableOptions::SPECS,
            TypeOptions::SPECS,
            NumberOptions::SPECS,
            BadRecordOptions::SPECS,
        ]
    }

    fn check(&self, options: &Options) -> Result<()> {
        TableOptions::read(options)?.check()?;
        BadRecordOptions::read(options)?;
        NumberOptions::read(options)?;
        let excel = ExcelOptions::read(options)?;
        if excel.sheet.is_some() && excel.address.sheet.is_some() {
            bail!("give the sheet in `sheetName` or in `dataAddress`, not in both");
        }
        // Date cells are read through their ISO text, so a pattern for text cells must not give that text another
        // meaning.
        let spellings = TypeOptions::read(options)?.spellings();
        let misreads = |iso: &&str| spellings.moment(iso).is_some_and(|read| Some(read) != Moment::parse(iso));
        match ["2001-02-03", "2001-02-03 04:05:06"].into_iter().find(misreads) {
            Some(iso) => bail!("a pattern that gives {iso} another meaning cannot be used with a workbook"),
            None => Ok(()),
        }
    }

    async fn load(&self, load: Load<'_>) -> Result<LogicalPlan> {
        load::load(&load).await
    }

    fn encoder(&self, schema: &SchemaRef, options: &Options) -> Result<Arc<dyn Encoder>> {
        Ok(Arc::new(write::Worksheet::new(schema, options)?))
    }
}
