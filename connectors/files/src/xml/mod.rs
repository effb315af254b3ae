//! XML, a row for each element of one name.

mod elements;
mod load;
mod text;
mod write;

use std::sync::Arc;

use async_trait::async_trait;
use base::options::{Declared, OptionSpec, Options};
use base::{Result, options};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::datasource::physical_plan::FileSource;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::LogicalPlan;

use crate::options::{BadRecordOptions, NumberOptions, TextOptions, TypeOptions};
use crate::read::share::Share;
use crate::write::{Encoder, TextEncoder};
use crate::{FileFormat, Load};

options! {
    pub struct XmlOptions {
        /// The name of the elements that are rows.
        "rowTag" row_tag: String = "ROW",
        /// The name of the element that is written round all rows.
        "rootTag" root_tag: String = "ROWS",
        /// What an attribute's name gets in front of it.
        "attributePrefix" attribute_prefix: String = "_",
        /// The field that holds the text of an element that also has attributes or children.
        "valueTag" value_tag: String = "_VALUE",
        /// Finds each value's type from all records. Codes such as `007` stay text, and long numbers whole.
        "inferSchema" infer_schema: bool = "false",
        /// Drops spaces and line breaks round an element's text. Attributes are never trimmed.
        "ignoreSurroundingSpaces" trims: bool = "true",
    }
}

pub struct Xml;

#[async_trait]
impl FileFormat for Xml {
    fn name(&self) -> &'static str {
        "xml"
    }

    fn summary(&self) -> &'static str {
        "A row for each element named `rowTag`. A child that ever repeats is an array. A DTD is not applied."
    }

    fn extensions(&self) -> &'static [&'static str] {
        &["xml"]
    }

    fn options(&self) -> Vec<&'static [OptionSpec]> {
        vec![XmlOptions::SPECS, TypeOptions::SPECS, NumberOptions::SPECS, TextOptions::SPECS, BadRecordOptions::SPECS]
    }

    fn check(&self, options: &Options) -> Result<()> {
        BadRecordOptions::read(options)?;
        NumberOptions::read(options)?;
        XmlOptions::read(options)?;
        TypeOptions::read(options)?;
        TextOptions::read(options)?;
        Ok(())
    }

    async fn load(&self, load: Load<'_>) -> Result<LogicalPlan> {
        load::load(&load).await
    }

    fn source(&self, share: &Share, context: &Arc<TaskContext>) -> Result<Arc<dyn FileSource>> {
        load::source(share, context)
    }

    fn encoder(&self, schema: &SchemaRef, options: &Options) -> Result<Arc<dyn Encoder>> {
        TextEncoder::of(write::Elements::new(schema, options)?, options)
    }
}
