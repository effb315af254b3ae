//! CSV files as a table.

use std::sync::Arc;

use base::options::Declared;
use base::{Result, bail, error};
use data::{Caster, Spelling, TextBuilder, first_lost, plan, tasks, types};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, new_null_array};
use datafusion::arrow::compute::{filter_record_batch, nullif};
use datafusion::arrow::datatypes::{FieldRef, Fields, Schema, SchemaRef};
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;

use super::header::{self, Header};
use super::records::{Field, Record, Records};
use super::{CsvOptions, split};
use crate::Load;
use crate::options::{BadRecordOptions, TextOptions, TypeOptions};
use crate::read::flaws::{Flaw, Tolerance};
use crate::read::partitions::Partitions;
use crate::read::scan::{Batches, Decoder, FILE_SHIFT, Part, TextSource};
use crate::read::window::{Origin, Window};

#[derive(Clone)]
struct CsvDecoder {
    options: CsvOptions,
    /// The table's columns, and the position.
    schema: SchemaRef,
    files: Arc<[File]>,
    caster: Caster,
    /// The load has set the bad rows aside already, so a scan only leaves them out.
    skips_flaws: bool,
    tolerance: Arc<Tolerance>,
}

struct File {
    origin: Origin,
    rows_start: u64,
    /// For each of its fields, the table's column.
    columns: Vec<Option<usize>>,
}

pub async fn load(load: &Load<'_>) -> Result<LogicalPlan> {
    let (options, text, typing) =
        (CsvOptions::read(load.options)?, TextOptions::read(load.options)?, TypeOptions::read(load.options)?);
    let (zone, threads) = (load.runner.clock().timezone(), load.runner.context().session_config().target_partitions());
    let origins: Vec<_> =
        load.inputs.iter().map(|input| Origin { input: input.clone(), options: text.clone() }).collect();
    let headers = origins.iter().map(|origin| header::read(origin, &options)).collect::<Result<Vec<_>>>()?;
    let declared = typing.fields(zone)?;
    let fields = declared
        .as_ref()
        .map_or_else(|| columns_of(&headers, options.header), |declared| Partitions::without(declared, &load.inputs));
    if fields.is_empty() {
        return Err(error!("{} is empty, so its columns are unknown", load.inputs[0].name)
            .hint("give `schema` to read it as an empty table"));
    }
    // A schema that shares no name with the one header of all files renames its columns.
    let renames = |header: &Header| {
        header.names == headers[0].names
            && header.names.len() == fields.len()
            && header.names.iter().all(|name| types::position(&fields, name).is_none())
    };
    let is_named = options.header && !headers.iter().all(renames);
    let (mut files, mut parts) = (Vec::new(), Vec::new());
    for (file, (origin, header)) in
        origins.into_iter().zip(headers).enumerate().filter(|(_, (_, header))| !header.names.is_empty())
    {
        let ranges = if threads > 1 { split::parts(&origin, header.rows_start, &options)? } else { None };
        let part = |bytes| Part { file, input: origin.input.clone(), bytes };
        parts.extend(
            ranges
                .map_or_else(|| vec![part(None)], |ranges| ranges.into_iter().map(|range| part(Some(range))).collect()),
        );
        let columns = matched(&header, &fields, is_named, declared.is_some())
            .map_err(|error| error.within(&origin.input.name))?;
        files.resize_with(file, || File { origin: origin.clone(), rows_start: 0, columns: Vec::new() });
        files.push(File { origin, rows_start: header.rows_start, columns });
    }
    let tolerance = Arc::new(Tolerance::new(BadRecordOptions::read(load.options)?));
    let infers = options.infer_schema && declared.is_none();
    let schema = plan::with_position(&Schema::new(fields.clone()));
    let mut decoder =
        CsvDecoder { options, schema, files: files.into(), caster: typing.caster(zone), skips_flaws: false, tolerance };
    if infers || !decoder.tolerance.is_strict() {
        let spellings = decoder.survey(&parts, infers, threads, load).await?;
        let typed = fields.iter().zip(spellings).map(|(field, spelling)| {
            if infers { types::field(field.name(), spelling.data_type(zone)) } else { field.clone() }
        });
        (decoder.schema, decoder.skips_flaws) =
            (plan::with_position(&Schema::new(typed.collect::<Vec<_>>())), !decoder.tolerance.is_strict());
    }
    let partitions = Partitions::of(&load.inputs, &fields, declared.as_ref(), zone)?;
    plan::scan(TextSource::table(Arc::new(decoder.clone()), decoder.schema, parts, &partitions)?)
}

/// Every column of any file, in the order first seen. Without headers, the first file sets the number.
fn columns_of(headers: &[Header], are_named: bool) -> Fields {
    let mut seen = std::collections::HashSet::new();
    let headers = headers.iter().filter(|header| !header.names.is_empty()).take(if are_named { usize::MAX } else { 1 });
    let names = headers.flat_map(|header| &header.names).filter(|name| seen.insert(base::names::fold(name)));
    names.map(|name| types::field(name, types::TEXT)).collect()
}

fn matched(header: &Header, fields: &Fields, is_named: bool, is_declared: bool) -> Result<Vec<Option<usize>>> {
    let by_name: Vec<_> = header.names.iter().map(|name| types::position(fields, name)).collect();
    if !is_named {
        return Ok((0..fields.len()).map(Some).collect());
    }
    if let Some((_, missing)) = fields.iter().enumerate().find(|(at, _)| is_declared && !by_name.contains(&Some(*at))) {
        bail!("the header lacks the column `{}` of `schema`; it has {}", missing.name(), header.names.join(", "));
    }
    Ok(by_name)
}

impl CsvDecoder {
    /// Reads everything once, to set bad rows aside and to learn what each column spells.
    async fn survey(&self, parts: &[Part], infers: bool, threads: usize, load: &Load<'_>) -> Result<Vec<Spelling>> {
        let (decoder, width) = (Arc::new(self.clone()), self.schema.fields().len() - 1);
        let survey = move |part: Part| {
            let (mut window, mut spellings, mut flaws) =
                (decoder.window(&part)?, vec![Spelling::Nothing; width], Vec::new());
            while let Some((batch, more)) =
                decoder.next_batch(&mut window, part.file, &(0..width).collect::<Vec<_>>())?
            {
                flaws.extend(decoder.tolerance.admit(more, &window.origin)?);
                for (all, column) in spellings.iter_mut().zip(batch.columns()).filter(|_| infers) {
                    let mut texts = column.as_string_view().iter().flatten().filter(|text| !text.is_empty());
                    while let Some(text) = texts.next().filter(|_| *all != Spelling::Text) {
                        *all = all.and(Spelling::of(text, &decoder.caster.spellings));
                    }
                }
            }
            Ok((part.file, spellings, flaws))
        };
        let mut surveys = std::pin::pin!(tasks::map_in_order(
            futures::stream::iter(parts.iter().cloned().map(Ok).collect::<Vec<_>>()),
            threads,
            survey
        ));
        let mut flawed: Vec<_> = self.files.iter().map(|file| (file.origin.clone(), Vec::new())).collect();
        let mut all = vec![Spelling::Nothing; width];
        while let Some((file, spellings, flaws)) = surveys.try_next().await? {
            all.iter_mut().zip(spellings).for_each(|(all, spelling)| *all = all.and(spelling));
            flawed[file].1.extend(flaws);
        }
        self.tolerance.set_aside(flawed, load).map(|()| all)
    }

    fn window(&self, part: &Part) -> Result<Window> {
        let file = &self.files[part.file];
        let mut window = file.origin.window(part.bytes.clone())?;
        while window.start < file.rows_start && window.advance()? {
            window.consume(window.bytes().len().min((file.rows_start - window.start) as usize));
        }
        Ok(window)
    }

    /// The next piece's good rows, in the `wanted` columns, and its flaws.
    fn next_batch(
        &self,
        window: &mut Window,
        file: usize,
        wanted: &[usize],
    ) -> Result<Option<(RecordBatch, Vec<Flaw>)>> {
        if !window.advance()? {
            return Ok(None);
        }
        let (text, columns) = (window.text()?, &self.files[file].columns);
        let capacity = memchr::memchr_iter(b'\n', text.as_bytes()).count() + 1;
        let is_wanted = |column: &Option<usize>| column.is_some_and(|column| wanted.contains(&column));
        let mut builders: Vec<_> =
            columns.iter().map(|column| is_wanted(column).then(|| TextBuilder::with_capacity(capacity))).collect();
        let (mut bounds, mut flaws) = (Vec::with_capacity(capacity), Vec::new());
        let flaw = |bounds: &std::ops::Range<usize>, error| Flaw {
            offset: window.start + bounds.start as u64,
            record: text[bounds.clone()].trim_end_matches(['\r', '\n']).to_owned(),
            error,
        };
        let mut records = Records::new(text, window.is_last, &self.options);
        while !records.is_done() {
            let start = records.at;
            let record = records.next(|number, field| match (builders.get_mut(number), field) {
                (Some(Some(builder)), Field::Text(value)) => builder.push_from(text, value),
                (Some(Some(builder)), Field::Null) => builder.push_null(),
                _ => {}
            });
            match record {
                Record::Fields(count) if count == columns.len() => bounds.push(start..records.at),
                // In a file of one column, this is how a null is written.
                Record::Skipped { is_empty: true } if columns.len() == 1 => {
                    builders.iter_mut().flatten().for_each(TextBuilder::push_null);
                    bounds.push(start..records.at);
                }
                other => {
                    builders.iter_mut().flatten().for_each(|builder| builder.truncate(bounds.len()));
                    match other {
                        Record::Unfinished => break,
                        Record::Fields(count) if !text[start..records.at].trim().is_empty() => {
                            flaws.push(flaw(&(start..records.at), miscounted(count, columns.len())))
                        }
                        Record::Malformed(error) => flaws.push(flaw(&(start..records.at), error)),
                        _ => {}
                    }
                }
            }
        }
        let mut is_good = vec![true; bounds.len()];
        let mut column = |at: usize| {
            let field = &self.schema.fields()[at];
            match columns.iter().position(|column| *column == Some(at)).and_then(|own| builders[own].take()) {
                Some(builder) => self.typed(Arc::new(builder.finish()), field, |row, error| {
                    flaws.extend(std::mem::take(&mut is_good[row]).then(|| flaw(&bounds[row], error)));
                }),
                None if field.name() != plan::POSITION => Ok(new_null_array(field.data_type(), bounds.len())),
                None => {
                    let first = ((file as i64) << FILE_SHIFT) + window.start as i64;
                    Ok(Arc::new(Int64Array::from_iter_values(bounds.iter().map(|bounds| first + bounds.start as i64)))
                        as ArrayRef)
                }
            }
        };
        let batch = types::batch(
            &Arc::new(self.schema.project(wanted)?),
            wanted.iter().map(|&at| column(at)).collect::<Result<_>>()?,
            bounds.len(),
        )?;
        let batch = if flaws.is_empty() { batch } else { filter_record_batch(&batch, &BooleanArray::from(is_good))? };
        window.consume(records.at);
        Ok(Some((batch, flaws)))
    }

    fn typed(&self, texts: ArrayRef, field: &FieldRef, mut refuse: impl FnMut(usize, base::Error)) -> Result<ArrayRef> {
        if types::is_text(field.data_type()) {
            return Ok(texts);
        }
        let values = self.caster.attempt(&texts, field.data_type())?;
        if first_lost(&texts, &values).is_some() {
            // Quotes round nothing are no number, and no mistake either.
            let texts = nullif(
                &texts,
                &texts.as_string_view().iter().map(|text| text.map(|text| text.trim().is_empty())).collect(),
            )?;
            for row in (0..texts.len()).filter(|&row| texts.is_valid(row) && values.is_null(row)) {
                refuse(
                    row,
                    Caster::failure(&texts, row, field.data_type()).within(format_args!("column `{}`", field.name())),
                );
            }
        }
        Ok(values)
    }
}

fn miscounted(found: usize, expected: usize) -> base::Error {
    let error = error!("the number of fields in this row is {found}, and should be {expected}");
    if expected == 1 {
        error.hint(header::title_hint())
    } else {
        error.hint("check the `delimiter`, and that fields which hold it are quoted")
    }
}

impl Decoder for CsvDecoder {
    fn name(&self) -> &'static str {
        "csv"
    }

    fn decode(self: Arc<Self>, part: &Part, columns: Vec<usize>) -> Result<Batches> {
        let (mut window, file) = (self.window(part)?, part.file);
        // A row is bad for any of its values, whichever columns this scan needs.
        let all: Vec<usize> = (0..self.schema.fields().len()).collect();
        let mut next =
            move || match self.next_batch(&mut window, file, if self.skips_flaws { &all } else { &columns })? {
                Some((batch, _)) if self.skips_flaws => Ok(Some(batch.project(&columns)?)),
                Some((batch, flaws)) => self.tolerance.admit(flaws, &window.origin).map(|_| Some(batch)),
                None => Ok(None),
            };
        Ok(Box::new(std::iter::from_fn(move || next().transpose())))
    }
}
