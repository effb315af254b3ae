//! Loads JSON files as a table.

use std::ops::Range;
use std::sync::Arc;

use base::options::{Declared, Options};
use base::time::Tz;
use base::{Error, Result, error};
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::datasource::physical_plan::FileSource;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use runtime::{Activity, Spool, plan, tasks};
use types::Caster;
use types::tree::{Node, Shape, conform, read_json};

use super::pieces::{Piece, Pieces};
use crate::Load;
use crate::options::{BadRecordOptions, TextOptions, TypeOptions};
use crate::read::Input;
use crate::read::bad_rows::{BadRow, Tolerance};
use crate::read::field_names::FieldNames;
use crate::read::nested::{self, Layout, NestedReader};
use crate::read::partitions::Partitions;
use crate::read::scan::Part;
use crate::read::share::{Recipe, Share};
use crate::read::window::Origin;

/// One pass over all the files.
struct Pass {
    origins: Vec<Origin>,
    declared: Option<DataType>,
    /// What an earlier pass has found.
    known: Shape,
    caster: Caster,
    tolerance: Tolerance,
    spool: Option<Arc<Spool>>,
    field_names: FieldNames,
}

/// A batch has room for every field in every row, so records with many optional fields go into smaller batches.
const MAX_BATCH_CELLS: usize = 2 << 20;

/// For a cluster, a file is cut into parts of about this size.
const PART_BYTES: u64 = 4 << 20;

pub async fn load(load: &Load<'_>) -> Result<LogicalPlan> {
    let typing = TypeOptions::read(load.options)?;
    let context = load.runner.context();
    let zone = load.runner.clock().timezone();
    let declared = typing.fields(zone)?;
    let own = declared.as_ref().map(|declared| Partitions::without(declared, &load.inputs));
    let mut known = Shape::default();
    loop {
        let pass = Arc::new(Pass::new(&load.inputs, load.options, zone, own.clone(), known, nested::spool(load))?);
        let is_settled = pass.spool.is_none() && own.is_some() && pass.tolerance.is_strict();
        let (shape, pieces, cuts) = if is_settled { Default::default() } else { pass.clone().read_all(load).await? };
        // Where objects or arrays are mixed with other values, all are read again as their text.
        if shape.has_mixed() {
            known = shape;
            continue;
        }
        if let Some(declared) = &own {
            pass.field_names.note_absent(declared, &pass.caster.spellings, &Activity::of(&context));
        }
        let fields =
            own.unwrap_or(if let DataType::Struct(fields) = shape.json_type(zone) { fields } else { Fields::empty() });
        return match &pass.spool {
            Some(spool) => nested::table(pieces, Layout::new(fields, load.options, zone)?, spool.clone(), load).await,
            None => reader(Recipe::new("json", load, &pass.known)?, fields, &context)?.table(cuts, load),
        };
    }
}

pub fn source(share: &Share, context: &Arc<TaskContext>) -> Result<Arc<dyn FileSource>> {
    reader(share.recipe.clone(), plan::without_position(share.schema().file_schema()), context)?.source(share)
}

fn reader(recipe: Arc<Recipe>, fields: Fields, context: &Arc<TaskContext>) -> Result<NestedReader> {
    let layout = Layout::new(fields, &recipe.options, recipe.zone)?;
    Ok(NestedReader::new("json", read_part, recipe, layout, context))
}

fn read_part(recipe: &Recipe, layout: &Layout, part: &Part, spool: Arc<Spool>) -> Result<Vec<nested::Piece>> {
    let inputs = std::slice::from_ref(&part.input);
    let declared = layout.declared.as_ref().map(|_| layout.fields.clone());
    let pass = Arc::new(Pass::new(inputs, &recipe.options, recipe.zone, declared, recipe.learnt()?, Some(spool))?);
    let mut pieces = pass.clone().pieces();
    let Some(bytes) = part.bytes.clone() else {
        let all = pieces.map(|piece| Ok(pass.read(0, &piece?.1)?.1)).collect::<Result<Vec<_>>>()?;
        return Ok(all.into_iter().flatten().collect());
    };
    let is_in_array = pieces.next().transpose()?.is_some_and(|(_, first)| first.is_in_array);
    let start = bytes.start - part.input.plain_start(&pass.origins[0].options)?.unwrap_or(0);
    Ok(pass.read(0, &Piece { bytes: part.input.bytes(bytes)?.into(), start, is_in_array })?.1)
}

impl Pass {
    fn new(
        inputs: &[Arc<Input>],
        options: &Options,
        zone: Tz,
        declared: Option<Fields>,
        known: Shape,
        spool: Option<Arc<Spool>>,
    ) -> Result<Self> {
        let text = TextOptions::read(options)?;
        Ok(Self {
            origins: inputs.iter().map(|input| Origin { input: input.clone(), options: text.clone() }).collect(),
            declared: declared.map(DataType::Struct),
            known,
            caster: TypeOptions::read(options)?.caster(zone),
            tolerance: Tolerance::new(BadRecordOptions::read(options)?),
            spool,
            field_names: FieldNames::default(),
        })
    }

    /// Reads all files. Returns the shape of all records, their rows, and the ranges in which tasks can read each file.
    async fn read_all(self: Arc<Self>, load: &Load<'_>) -> Result<(Shape, Vec<nested::Piece>, Vec<Vec<Range<u64>>>)> {
        let context = load.runner.context();
        let activity = Activity::of(&context);
        let pass = self.clone();
        activity.counts().bytes_to_read += load.inputs.iter().map(|input| input.size).sum::<u64>();
        let read = move |(file, piece): (usize, Piece)| {
            activity.counts().bytes_read += piece.bytes.len() as u64;
            Ok((file, pass.read(file, &piece)?, piece.start..piece.start + piece.bytes.len() as u64))
        };
        let pieces = futures::stream::iter(self.clone().pieces());
        let mut results =
            std::pin::pin!(tasks::map_in_order(pieces, context.session_config().target_partitions(), read));
        let mut shape = Shape::default();
        let mut pieces = Vec::new();
        let mut cuts = vec![Vec::new(); self.origins.len()];
        let mut bad_rows_by_file: Vec<_> = self.origins.iter().map(|origin| (origin.clone(), Vec::new())).collect();
        while let Some((file, (own, parsed, bad_rows), text)) = results.try_next().await? {
            shape = shape.and(own).map_err(|error| error.within(&load.inputs[file].name))?;
            bad_rows_by_file[file].1.extend(bad_rows);
            match cuts[file].last_mut() {
                Some(Range { start, end }) if *end - *start < PART_BYTES => *end = text.end,
                _ => cuts[file].push(text),
            }
            pieces.extend(parsed);
        }
        for (cuts, Origin { input, options }) in cuts.iter_mut().zip(&self.origins) {
            let start = if cuts.len() > 1 { input.plain_start(options)? } else { None };
            *cuts = cuts.iter().filter_map(|cut| start.map(|start| cut.start + start..cut.end + start)).collect();
        }
        if !shape.has_mixed() {
            self.tolerance.set_aside(bad_rows_by_file, load)?;
        }
        Ok((shape, pieces, cuts))
    }

    fn pieces(self: Arc<Self>) -> impl Iterator<Item = Result<(usize, Piece)>> {
        (0..self.origins.len()).flat_map(move |file| {
            let mut pieces = Pieces::new(&self.origins[file]);
            std::iter::from_fn(move || {
                pieces.as_mut().map_err(|error| error.clone()).and_then(Pieces::next).transpose()
            })
            .map(move |piece| Ok((file, piece?)))
        })
    }

    fn read(&self, file: usize, piece: &Piece) -> Result<(Shape, Vec<nested::Piece>, Vec<BadRow>)> {
        let origin = &self.origins[file];
        let text = origin.checked(&piece.bytes, piece.start, true)?;
        let mut bad_rows = Vec::new();
        let store = |records: &ArrayRef| nested::Piece::store(file, records, self.spool.as_deref());
        let (shape, pieces) = match self.records(text, std::slice::from_ref(&(0..text.len())), piece.is_in_array, store)
        {
            Ok(read) => read,
            Err(_) => {
                let good = self.sift(text, piece, &mut bad_rows);
                bad_rows = self.tolerance.admit(bad_rows, origin)?;
                self.records(text, &good, piece.is_in_array, store)
                    .map_err(|(at, error)| origin.fail(piece.start + at as u64, error))?
            }
        };
        Ok((shape, pieces, bad_rows))
    }

    /// Reads all records in these ranges of the text, and returns what `store` makes of each batch of them. One bad
    /// record fails the call, with its offset.
    fn records<T>(
        &self,
        text: &str,
        ranges: &[Range<usize>],
        is_in_array: bool,
        store: impl Fn(&ArrayRef) -> Result<T>,
    ) -> Result<(Shape, Vec<T>), (usize, Error)> {
        let new_node = || self.declared.as_ref().map_or_else(|| Node::for_shape(&self.known), Node::for_type);
        let (mut shape, mut stored) = (Shape::default(), Vec::new());
        let mut finish = |node: Node, rows: usize| {
            let (own, records) = self.finish(node, rows)?;
            shape = std::mem::take(&mut shape).and(own)?;
            stored.push(store(&records)?);
            Ok(())
        };
        let at_start = |error| (ranges.first().map_or(0, |range| range.start), error);
        let (mut node, mut rows) = (new_node(), 0);
        for range in ranges {
            let mut at = range.start;
            while let Some(start) = next_record(&text[..range.end], at, is_in_array) {
                if !text[start..].starts_with('{') {
                    return Err((start, error!("expected a JSON object, which starts with `{{`")));
                }
                if rows * node.width() > MAX_BATCH_CELLS {
                    finish(std::mem::replace(&mut node, new_node()), std::mem::take(&mut rows)).map_err(at_start)?;
                }
                at = start + read_json(&text[start..], &mut node, rows).map_err(|(at, error)| (start + at, error))?;
                rows += 1;
            }
        }
        finish(node, rows).map_err(at_start)?;
        Ok((shape, stored))
    }

    fn finish(&self, node: Node, rows: usize) -> Result<(Shape, ArrayRef)> {
        if self.declared.is_some() {
            self.field_names.add(&node);
        }
        match (node.finish(rows)?, &self.declared) {
            ((shape, _), Some(_)) if shape.has_mixed() => {
                Err(error!("a value is not of the kind that `schema` gives it: an array, an object, or neither"))
            }
            ((_, records), Some(declared)) => Ok((Shape::default(), conform(&records, declared, &self.caster, None)?)),
            (read, None) => Ok(read),
        }
    }

    /// Tries the records one by one, and returns the ranges of the good ones. After a record that is not JSON, it goes
    /// on at the next line.
    fn sift(&self, text: &str, piece: &Piece, bad_rows: &mut Vec<BadRow>) -> Vec<Range<usize>> {
        let mut good = Vec::new();
        let mut at = 0;
        while let Some(start) =
            next_record(text, at, piece.is_in_array).filter(|_| bad_rows.is_empty() || !self.tolerance.is_strict())
        {
            let line_end = text[start..].find(['\n', '\r']).map_or(text.len(), |length| start + length);
            let length = read_json(&text[start..], &mut Node::for_shape(&Shape::Mixed), 0);
            at = length.as_ref().map_or(line_end, |length| start + length);
            match self.records(text, std::slice::from_ref(&(start..at)), false, |_| Ok(())) {
                Ok(_) => good.push(start..at),
                Err((found, error)) => {
                    // The parser notices a truncated line only on the next one, so a bad row is placed at its start. An
                    // error in a document of many lines is placed where it was found.
                    let is_document = text[start..line_end].trim_end().len() == 1;
                    let offset =
                        piece.start + if is_document && self.tolerance.is_strict() { found } else { start } as u64;
                    bad_rows.push(BadRow { offset, record: text[start..at].to_owned(), error });
                }
            }
        }
        good
    }
}

/// Finds the start of the next record. Commas may stand between records even outside an array, as in MLSQL's scripts.
#[inline]
fn next_record(text: &str, from: usize, is_in_array: bool) -> Option<usize> {
    let is_between = |byte: &u8| byte.is_ascii_whitespace() || *byte == b',' || (is_in_array && b"[]".contains(byte));
    text.as_bytes()[from..].iter().position(|byte| !is_between(byte)).map(|skipped| from + skipped)
}
