//! Formats whose path is the name of a variable, and whose rows are in its text.

use std::sync::Arc;

use base::options::{Declared, NoOptions};
use base::{At, Result, Secrets, Text};
use connector::{Connector, Context, Format, Place, ResourceId, Saves, Section, Source, Table, async_trait};
use datafusion::arrow::array::StringViewArray;
use runtime::plan;

use super::{FileSource, check_options};
use crate::read::Input;
use crate::{FileFormat, csv, json};

/// Pairs each inline format with the file format that parses its text.
const READERS: [(&str, &dyn FileFormat); 2] = [("jsonStr", &json::Json), ("csvStr", &csv::Csv)];

fn reader_of(place: &Place) -> Option<&'static dyn FileFormat> {
    READERS.into_iter().find(|(name, _)| *name == place.kind.text).map(|(_, reader)| reader)
}

/// The connector for `jsonStr`, `csvStr` and `script`, which read the text of a variable.
pub struct InlineText;

#[async_trait]
impl Connector for InlineText {
    fn formats(&self) -> Vec<Format> {
        let summary = "The text of the variable that the path names, read as a file would be.";
        let parsed = READERS.map(|(name, reader)| Format::new(name, summary, &reader.options()));
        let whole = Format::new("script", "The text of a variable, as one row.", &[]);
        parsed.into_iter().chain([whole]).map(|format| Format { saves: Saves::Nothing, ..format }).collect()
    }

    fn check_load(&self, _: &Format, place: &Place, _: &mut Secrets) -> Result<()> {
        match reader_of(place) {
            Some(reader) => check_options(reader, "", &place.options, &[]),
            None => NoOptions::read_all(&place.options).map(drop),
        }
    }

    async fn source(&self, place: &Place, context: &Context<'_>) -> Result<Box<dyn Source>> {
        let text = context.variable(&place.path).at(place.path.span())?;
        let resource = ResourceId::new(format!("the variable `{}`", place.path), &["variable", &place.path]);
        let Some(format) = reader_of(place) else { return Ok(Box::new(WholeText { resource, text })) };
        // The line breaks next to the quotes of a block are not rows.
        let rows = text.trim_end_matches([' ', '\t', '\r', '\n']).trim_start_matches(['\r', '\n']);
        let inputs = vec![Input::inline(resource.to_string(), rows)];
        Ok(Box::new(FileSource { resource, format, inputs, options: place.options.clone() }))
    }

    fn stored_path<'a>(&self, _: &'a Place) -> Option<&'a str> {
        None
    }

    /// The options are those of the file formats, which the reference has already.
    fn reference(&self) -> Vec<Section> {
        Vec::new()
    }
}

struct WholeText {
    resource: ResourceId,
    text: Text,
}

#[async_trait]
impl Source for WholeText {
    fn resource(&self) -> ResourceId {
        self.resource.clone()
    }

    async fn table(&self, _: &Context<'_>) -> Result<Table> {
        plan::of_rows(vec![("content", Arc::new(StringViewArray::from(vec![self.text.as_str()])))]).map(Table::Fixed)
    }
}
