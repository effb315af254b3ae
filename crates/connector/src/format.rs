//! How a connector describes its formats.

use base::options::OptionSpec;

/// A name that can follow `load`, or the `as` of a `save`.
#[derive(Clone, Debug)]
pub struct Format {
    pub name: &'static str,
    /// One sentence for `!show datasources` and the reference.
    pub summary: &'static str,
    pub options: Vec<&'static [OptionSpec]>,
    pub loads: Loads,
    pub saves: Saves,
    /// If a save takes `partitionBy`, these are the options that concern its folders.
    pub partitioning: Option<&'static [OptionSpec]>,
}

impl Format {
    /// Describes a format that loads and saves ordinary tables.
    pub fn new(name: &'static str, summary: &'static str, options: &[&'static [OptionSpec]]) -> Self {
        Self { name, summary, options: options.into(), loads: Loads::Table, saves: Saves::Any, partitioning: None }
    }

    /// Returns a section of the reference that lists the format's options.
    pub fn section(&self, page: Page, title: impl Into<String>) -> Section {
        Section::new(page, title, self.summary, &self.options)
    }
}

/// What a `load` of a format gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loads {
    Nothing,
    /// The table keeps the rows that it had at the `load`.
    Table,
    /// The table is a [`LiveTable`](crate::LiveTable). A stream that joins it loads it again for each micro-batch.
    LiveTable,
    Stream,
    /// It gives a stream in a script that sets `streamName`, and otherwise a table.
    StreamOrTable,
}

impl Loads {
    pub fn can_stream(self) -> bool {
        matches!(self, Self::Stream | Self::StreamOrTable)
    }
}

/// What can be saved in a format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Saves {
    Nothing,
    /// It takes tables and streams.
    Any,
    Stream,
    /// It takes streams, and runs a script on them that may read any of the session's tables.
    StreamThroughScript,
}

/// A page of the generated reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Page {
    Tables,
    Streams,
}

/// A heading in the reference, with a table of options under it.
#[derive(Clone, Debug)]
pub struct Section {
    pub page: Page,
    pub title: String,
    pub introduction: &'static str,
    pub options: Vec<&'static [OptionSpec]>,
}

impl Section {
    pub fn new(
        page: Page,
        title: impl Into<String>,
        introduction: &'static str,
        options: &[&'static [OptionSpec]],
    ) -> Self {
        Self { page, title: title.into(), introduction, options: options.into() }
    }
}
