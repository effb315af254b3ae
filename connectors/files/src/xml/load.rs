//! Loads XML files as a table.

use std::collections::BTreeSet;
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use base::options::{Declared, Options};
use base::time::Tz;
use base::{Error, Result, bail, error};
use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::datasource::physical_plan::FileSource;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use runtime::{Activity, Spool, plan, tasks};
use types::tree::{Node, Shape, conform};
use types::{Caster, Presumption, Survey, compact};

use super::elements::XmlReader;
use super::{XmlOptions, text};
use crate::Load;
use crate::options::{BadRecordOptions, TextOptions, TypeOptions, text_caster};
use crate::read::Input;
use crate::read::bad_rows::{BadRow, Tolerance};
use crate::read::field_names::FieldNames;
use crate::read::inference::Inferred;
use crate::read::nested::{self, Layout, Piece};
use crate::read::nested_inference::{self, Inferences, Surveys};
use crate::read::partitions::Partitions;
use crate::read::scan::Part;
use crate::read::share::{Recipe, Share};
use crate::read::window::Origin;

const PIECE_BYTES: u64 = 4 << 20;

/// One pass over the files, which all threads share.
struct Pass {
    options: XmlOptions,
    text: TextOptions,
    declared: Option<Fields>,
    caster: Caster,
    tolerance: Tolerance,
    spool: Option<Arc<Spool>>,
    activity: Arc<Activity>,
    /// Whether the texts are surveyed, to infer their types.
    infers: bool,
    field_names: FieldNames,
}

#[derive(Default)]
struct Contents {
    shape: Shape,
    surveys: Surveys,
    pieces: Vec<Piece>,
    other_names: BTreeSet<String>,
    /// The rows that do not fit the schema, by where they stand in the text.
    misfits: Vec<(Range<u64>, Error)>,
}

pub async fn load(load: &Load<'_>) -> Result<LogicalPlan> {
    let options = XmlOptions::read(load.options)?;
    let typing = TypeOptions::read(load.options)?;
    let context = load.runner.context();
    let zone = load.runner.clock().timezone();
    let declared = typing.fields(zone)?;
    let own = declared.as_ref().map(|declared| Partitions::without(declared, &load.inputs));
    let pass = Arc::new(Pass::new(load.options, zone, own, nested::spool(load), Activity::of(&context))?);
    let for_tasks = |fields, inferences: &Inferences| {
        reader(Recipe::new("xml", load, inferences)?, fields, &context)?.table(Vec::new(), load)
    };
    if let Some(fields) = pass.declared.clone().filter(|_| pass.spool.is_none() && pass.tolerance.is_strict()) {
        return for_tasks(fields, &Inferences::new());
    }
    pass.activity.counts().bytes_to_read += load.inputs.iter().map(|input| input.size).sum::<u64>();
    let files = futures::stream::iter(load.inputs.clone().into_iter().enumerate().map(Ok));
    let shared = pass.clone();
    let read = move |(file, input)| shared.read(file, input);
    let mut results = std::pin::pin!(tasks::map_in_order(files, context.session_config().target_partitions(), read));
    let mut all = Contents::default();
    let mut bad_rows_by_file = Vec::new();
    while let Some((origin, mut file, bad_rows)) = results.try_next().await? {
        all.shape = all.shape.and(file.shape)?;
        for (path, survey) in file.surveys {
            all.surveys.entry(path).or_default().merge(survey);
        }
        all.pieces.append(&mut file.pieces);
        all.other_names.append(&mut file.other_names);
        bad_rows_by_file.push((origin, bad_rows));
    }
    let has_decimal_commas = all.surveys.values().any(Survey::has_decimal_commas);
    let presumption = if has_decimal_commas { Presumption::Neither } else { Presumption::PlainNumbers };
    let infer = |(path, survey): (&String, _)| {
        let name = path[1..].strip_suffix(&format!(".{}", options.value_tag)).unwrap_or(&path[1..]);
        (path.clone(), Inferred::of(name, survey, presumption, &pass.activity))
    };
    let inferences: Inferences = all.surveys.iter().map(infer).collect();
    let leaf_type = |path: &str| inferences.get(path).map_or(types::TEXT, |inferred| inferred.data_type(zone));
    let fields = match (&pass.declared, all.shape) {
        (_, shape) if shape.has_mixed() => {
            bail!("an attribute and a child have the same name; give another `attributePrefix`")
        }
        (Some(declared), _) => {
            pass.field_names.note_absent(declared, &pass.caster.spellings, &pass.activity);
            declared.clone()
        }
        (_, Shape::Struct(fields)) => fields
            .iter()
            .map(|(name, field)| {
                types::field(name, field.xml_type(&options.value_tag, &format!(".{name}"), &leaf_type))
            })
            .collect::<Fields>(),
        _ => return Err(no_rows(&load.inputs[0], &options, all.other_names)),
    };
    pass.tolerance.set_aside(bad_rows_by_file, load)?;
    let Some(spool) = pass.spool.clone() else { return for_tasks(fields, &inferences) };
    nested::table(all.pieces, layout(fields, inferences, load.options, zone)?, spool, load).await
}

fn layout(fields: Fields, inferences: Inferences, options: &Options, zone: Tz) -> Result<Layout> {
    let XmlOptions { value_tag, infer_schema, .. } = XmlOptions::read(options)?;
    let caster = text_caster(options, zone, infer_schema)?;
    Ok(Layout { caster, value_tag: Some(value_tag), inferences, ..Layout::new(fields, options, zone)? })
}

pub fn source(share: &Share, context: &Arc<TaskContext>) -> Result<Arc<dyn FileSource>> {
    reader(share.recipe.clone(), plan::without_position(share.schema().file_schema()), context)?.source(share)
}

fn reader(recipe: Arc<Recipe>, fields: Fields, context: &Arc<TaskContext>) -> Result<nested::NestedReader> {
    let layout = layout(fields, recipe.learnt()?, &recipe.options, recipe.zone)?;
    Ok(nested::NestedReader::new("xml", read_part, recipe, layout, context))
}

fn read_part(recipe: &Recipe, layout: &Layout, part: &Part, spool: Arc<Spool>) -> Result<Vec<Piece>> {
    let declared = layout.declared.as_ref().map(|_| layout.fields.clone());
    let pass = Pass::new(&recipe.options, recipe.zone, declared, Some(spool), Arc::default())?;
    Ok(Pass { infers: false, ..pass }.read(part.file, part.input.clone())?.1.pieces)
}

fn no_rows(input: &Input, options: &XmlOptions, names: BTreeSet<String>) -> Error {
    let found =
        if names.is_empty() { "no elements".to_owned() } else { names.into_iter().collect::<Vec<_>>().join(", ") };
    error!("{} has no element <{}>", input.name, options.row_tag)
        .hint(format!("give `rowTag` with the name of the rows' element; the file has {found}"))
}

impl Pass {
    fn new(
        options: &Options,
        zone: Tz,
        declared: Option<Fields>,
        spool: Option<Arc<Spool>>,
        activity: Arc<Activity>,
    ) -> Result<Self> {
        let xml = XmlOptions::read(options)?;
        Ok(Self {
            infers: xml.infer_schema && declared.is_none(),
            caster: text_caster(options, zone, xml.infer_schema)?,
            options: xml,
            text: TextOptions::read(options)?,
            declared,
            field_names: FieldNames::default(),
            tolerance: Tolerance::new(BadRecordOptions::read(options)?),
            spool,
            activity,
        })
    }

    fn read(&self, file: usize, input: Arc<Input>) -> Result<(Origin, Contents, Vec<BadRow>)> {
        let origin = text::origin(input, &self.text)?;
        let mut reader = XmlReader::new(&origin, &self.options)?;
        let mut contents = self.gather(file, &mut reader).map_err(|error| {
            let is_placed = error.cause() == Some(&base::Cause::PlacedInFile);
            if is_placed { error } else { origin.fail(reader.offset().saturating_sub(1), error) }
        })?;
        // A root alone is an empty table; with other elements in it, its rows have another name.
        if contents.pieces.is_empty() && contents.misfits.is_empty() && reader.other_names.len() > 1 {
            return Err(no_rows(&origin.input, &self.options, reader.other_names));
        }
        contents.other_names = reader.other_names;
        let bad_rows = self.tolerance.admit(bad_rows(std::mem::take(&mut contents.misfits), &origin)?, &origin)?;
        Ok((origin, contents, bad_rows))
    }

    fn gather(&self, file: usize, reader: &mut XmlReader) -> Result<Contents> {
        let mut contents = Contents::default();
        while !self.tolerance.is_exceeded(contents.misfits.len()) {
            let mut node = Node::default();
            let mut rows = Vec::new();
            let start = reader.offset();
            while reader.offset() - start < PIECE_BYTES
                && let Some(row) = reader.row(&mut node, self.declared.as_ref())?
            {
                rows.push(row);
            }
            self.activity.counts().bytes_read += reader.offset() - start;
            if rows.is_empty() {
                break;
            }
            if self.declared.is_some() {
                self.field_names.add(&node);
            }
            let (shape, records) = node.finish(rows.len())?;
            if self.infers {
                nested_inference::survey(&records, &self.caster.spellings, &mut contents.surveys)?;
            }
            contents.shape = contents.shape.and(shape)?;
            match &self.declared {
                Some(fields) => self.sift(file, &records, &rows, &DataType::Struct(fields.clone()), &mut contents)?,
                None => contents.pieces.push(Piece::store(file, &records, self.spool.as_deref())?),
            }
        }
        Ok(contents)
    }

    /// Keeps the records that fit the declared type, and finds the others by halving.
    fn sift(
        &self,
        file: usize,
        records: &ArrayRef,
        rows: &[Range<u64>],
        to: &DataType,
        contents: &mut Contents,
    ) -> Result<()> {
        match (conform(records, to, &self.caster, Some(&self.options.value_tag)), rows) {
            (Ok(records), _) => contents.pieces.push(Piece::store(file, &records, self.spool.as_deref())?),
            (Err(error), [row]) => contents.misfits.push((row.clone(), error)),
            _ => {
                for half in [0..rows.len() / 2, rows.len() / 2..rows.len()] {
                    if !self.tolerance.is_exceeded(contents.misfits.len()) {
                        self.sift(file, &compact(&records.slice(half.start, half.len()))?, &rows[half], to, contents)?;
                    }
                }
            }
        }
        Ok(())
    }
}

/// Reads the text of the rows again, since the parser keeps none.
fn bad_rows(misfits: Vec<(Range<u64>, Error)>, origin: &Origin) -> Result<Vec<BadRow>> {
    if misfits.is_empty() {
        return Ok(Vec::new());
    }
    let mut text = origin.input.text(&origin.options)?;
    let mut at = 0;
    let bad_row = |(row, error): (Range<u64>, Error)| {
        let mut record = String::new();
        std::io::copy(&mut text.by_ref().take(row.start - std::mem::replace(&mut at, row.end)), &mut std::io::sink())?;
        text.by_ref().take(row.end - row.start).read_to_string(&mut record)?;
        Ok(BadRow { offset: row.start, record, error })
    };
    misfits.into_iter().map(bad_row).collect()
}
