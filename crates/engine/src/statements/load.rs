//! `load`.

use std::sync::Arc;

use base::options::{Declared, Name, NoOptions, Value};
use base::{At, Result, Secrets, Span, Text, names};
use data::plan;
use database::{DatabaseTable, LoadOptions};
use datafusion::arrow::array::StringViewArray;
use datafusion::logical_expr::LogicalPlan;
use files::{Format, Input};
use script::Place;
use stream::SourceInfo;

use super::storage::{Direct, direct, file_format, file_path, stream_path, unusable};
use crate::Session;
use crate::catalog::unchecked;
use crate::snapshots::{LoadedTable, SnapshotOptions};

/// Formats whose path is a variable's name, each with the file format that reads its text.
pub const INLINE_FORMATS: [(&str, Option<&str>); 3] =
    [("jsonStr", Some("json")), ("csvStr", Some("csv")), ("script", None)];

enum Origin {
    Files(&'static dyn Format),
    Variable(Option<&'static dyn Format>),
    Database(Direct),
    Stream(SourceInfo),
}

pub struct Load {
    origin: Origin,
    source: Place,
    pub table: Name,
}

impl Load {
    pub fn new(source: Place, table: Name, secrets: &mut Secrets) -> Result<Self> {
        let Place { kind, path, options } = &source;
        options.get("badRecordsPath").map(|path| base::guard::check(path.as_str()).at(path.span())).transpose()?;
        let origin = if let Some(format) = file_format(&kind.text) {
            file_path(path).and(files::check_load(format, path, options)).map(|()| Origin::Files(format))?
        } else if let Some((_, reader)) = INLINE_FORMATS.iter().find(|(name, _)| names::same(name, &kind.text)) {
            let format = reader.and_then(file_format);
            format.map_or_else(
                || NoOptions::read_all(options).map(drop),
                |format| files::check_load(format, "", options),
            )?;
            Origin::Variable(format)
        } else if let Some(stream) = SourceInfo::named(&kind.text) {
            stream_path(path).and(stream.check(options)).map(|()| Origin::Stream(stream))?
        } else if names::same(&kind.text, "jdbc") {
            let own = direct(options, &[LoadOptions::SPECS, SnapshotOptions::SPECS], secrets)?;
            SnapshotOptions::read(options)?;
            LoadOptions::read(options).map(|_| Origin::Database(own))?
        } else {
            return Err(unusable(kind, "saved to"));
        };
        Ok(Self { origin, source, table })
    }

    pub fn is_from_database(&self) -> bool {
        matches!(self.origin, Origin::Database(_))
    }

    pub fn stored_path(&self) -> Option<&str> {
        match self.origin {
            Origin::Variable(_) => None,
            // A query can read any table of its connection.
            _ if self.source.options.get("directQuery").is_some() => self.source.path.split_inclusive('.').next(),
            _ => Some(&self.source.path),
        }
    }
}

impl Session {
    pub(super) async fn load(&mut self, load: Load, span: Option<Span>) -> Result<LogicalPlan> {
        let Load { origin, source, table: name } = load;
        let Place { path, options, .. } = &source;
        let (format, inputs) = match origin {
            Origin::Files(format) => {
                let inputs = files::list(file_path(path)?, options).map_err(|error| self.excusing_outage(error));
                (format, inputs.at(path.span())?)
            }
            Origin::Variable(format) => {
                let text = self.variables.get(path).at(path.span())?;
                let text = text.ok_or_else(|| unchecked("it uses a variable that the run computes"))?;
                let Some(format) = format else {
                    return plan::of_rows(vec![("content", Arc::new(StringViewArray::from(vec![text.as_str()])))]);
                };
                // The line breaks next to the quotes of a block are not rows.
                let rows = text.trim_end_matches([' ', '\t', '\r', '\n']).trim_start_matches(['\r', '\n']);
                (format, vec![Input::inline(format!("the variable `{path}`"), rows)])
            }
            Origin::Database(own) => {
                let ((database, table), zone) = (self.database(own, &source).await?, self.catalog.clock.timezone());
                let read = LoadOptions::read(options)?;
                let table = if self.is_check {
                    let table = DatabaseTable::open_to_check(database, &table, &read, zone, span).await;
                    table.and_then(|table| table.ok_or_else(|| unchecked("its types cannot be told by reading alone")))
                } else {
                    DatabaseTable::open(database, &table, &read, zone, span).await
                };
                let is_snapshot = SnapshotOptions::read(options)?.is_snapshot;
                let table = LoadedTable::new(name.text, table.at(path.span())?, is_snapshot);
                self.catalog.add_load(&table);
                return plan::scan_all(table);
            }
            Origin::Stream(stream) => {
                let load = stream::Load {
                    path,
                    options,
                    runner: &self.runner,
                    table: &|name: &Text| self.catalog.table_named(&Name::parse(name)?),
                    checkpoints: &self.streams.checkpoints,
                    is_stream: self.stream_name().is_some(),
                    is_check: self.is_check,
                    span,
                };
                return stream.load(load).await;
            }
        };
        format.load(files::Load { inputs, options, runner: &self.runner, is_check: self.is_check }).await
    }
}
