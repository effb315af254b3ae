//! The last step of reading JSON or XML: the pieces, each with its own type, become one table.
//!
//! Without a cluster, a load keeps the rows that it has parsed. With one it only learns their types, and tasks read
//! them.

use std::ops::Range;
use std::sync::Arc;

use base::options::{Declared, Options};
use base::time::Tz;
use base::{Result, error};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, StructArray};
use datafusion::arrow::datatypes::{DataType, Fields, Schema};
use datafusion::datasource::physical_plan::FileSource;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use runtime::{Activity, Spool, Stored, plan, tasks};
use types::Caster;
use types::tree::conform;

use super::Load;
use super::nested_inference::{self, Inferences};
use super::partitions::Partitions;
use super::scan::{Batches, Decoder, FILE_SHIFT, Part, TextSource};
use super::share::{Recipe, Share};
use crate::options::TypeOptions;

/// Returns the spool in which a load keeps its rows, or None on a cluster, where it keeps none.
pub fn spool(load: &Load) -> Option<Arc<Spool>> {
    load.runner.cluster().is_none().then(|| Spool::new(&load.runner.context()))
}

pub struct Piece {
    /// The index of the piece's file among the load's inputs.
    pub file: usize,
    /// The rows, which are empty if there was no spool.
    pub rows: Stored,
}

impl Piece {
    /// Stores the `records` that a node has read in the spool, or drops them if there is no spool.
    pub fn store(file: usize, records: &ArrayRef, spool: Option<&Spool>) -> Result<Self> {
        let records =
            records.as_struct_opt().cloned().unwrap_or_else(|| StructArray::new_empty_fields(records.len(), None));
        let none = || Ok(Stored::Memory(RecordBatch::new_empty(Arc::new(Schema::empty()))));
        Ok(Self { file, rows: spool.map_or_else(none, |spool| spool.store_packed(&records.into()))? })
    }
}

pub struct Layout {
    /// The columns that the files hold, without those from partition folders.
    pub fields: Fields,
    pub declared: Option<Fields>,
    pub caster: Caster,
    pub value_tag: Option<String>,
    /// The type that was inferred for each path of text in XML records.
    pub inferences: Inferences,
    pub presumption: types::Presumption,
}

impl Layout {
    /// Returns the layout of records that are not XML.
    pub fn new(fields: Fields, options: &Options, zone: Tz) -> Result<Self> {
        let typing = TypeOptions::read(options)?;
        let declared = typing.fields(zone)?;
        let caster = typing.caster(zone);
        Ok(Self {
            fields,
            declared,
            caster,
            value_tag: None,
            inferences: Inferences::new(),
            presumption: Default::default(),
        })
    }

    fn partitions(&self, load: &Load) -> Result<Partitions> {
        let partitions = Partitions::of(&load.inputs, &self.fields, self.declared.as_ref(), self.caster.zone)?;
        if self.fields.is_empty() {
            return Err(error!("{} has no records with fields, so its columns are unknown", load.inputs[0].name)
                .hint("give `schema` to read it as an empty table"));
        }
        Ok(partitions)
    }

    /// Takes a piece's rows out of the spool, in the table's types.
    fn columns(&self, rows: Stored, spool: &Spool, file_name: &str) -> Result<Vec<ArrayRef>> {
        let mut records: ArrayRef = Arc::new(StructArray::from(spool.remove(rows)?));
        if !self.inferences.is_empty() {
            records = nested_inference::read(&records, &self.inferences, &self.caster)?;
        }
        let records =
            conform(&records, &DataType::Struct(self.fields.clone()), &self.caster, self.value_tag.as_deref());
        Ok(records.map_err(|error| error.within(file_name))?.as_struct().columns().to_vec())
    }
}

pub async fn table(pieces: Vec<Piece>, layout: Layout, spool: Arc<Spool>, load: &Load<'_>) -> Result<LogicalPlan> {
    let partitions = Arc::new(layout.partitions(load)?);
    let source_name = layout.presumption.source_name();
    let layout = Arc::new(layout);
    let schema = Arc::new(Schema::new([layout.fields.to_vec(), partitions.fields.clone()].concat()));
    let context = load.runner.context();
    let table_schema = schema.clone();
    let store = spool.clone();
    let inputs = Arc::new(load.inputs.clone());
    let complete = move |Piece { file, rows }| {
        if matches!(&rows, Stored::Packed(packed) if packed.schema == table_schema) {
            return Ok(rows);
        }
        let count = rows.rows();
        let mut columns = layout.columns(rows, &store, &inputs[file].name)?;
        for value in partitions.values(file)? {
            columns.push(value.to_array_of_size(count)?);
        }
        store.store_packed(&types::batch(&table_schema, columns, count)?)
    };
    let pieces = futures::stream::iter(pieces.into_iter().map(Ok));
    let batches =
        tasks::map_in_order(pieces, context.session_config().target_partitions(), complete).try_collect().await?;
    plan::hide_position(plan::scan_as(source_name, spool.into_table(&schema, batches))?)
}

/// Reads a part's rows into a spool.
pub type ReadPart = fn(&Recipe, &Layout, &Part, Arc<Spool>) -> Result<Vec<Piece>>;

/// Reads parts in the types that the load has settled.
pub struct NestedReader {
    name: &'static str,
    read: ReadPart,
    recipe: Arc<Recipe>,
    layout: Layout,
    context: Arc<TaskContext>,
}

impl NestedReader {
    pub fn new(
        name: &'static str,
        read: ReadPart,
        recipe: Arc<Recipe>,
        layout: Layout,
        context: &Arc<TaskContext>,
    ) -> Self {
        Self { name, read, recipe, layout, context: context.clone() }
    }

    pub fn source(self, share: &Share) -> Result<Arc<dyn FileSource>> {
        let activity = Activity::of(&self.context);
        Ok(TextSource::of(Arc::new(self), share.schema(), activity))
    }

    /// Returns a plan that scans the load's files. `cuts` has the byte ranges of each file that can be read in parts.
    pub fn table(self, mut cuts: Vec<Vec<Range<u64>>>, load: &Load) -> Result<LogicalPlan> {
        cuts.resize(load.inputs.len(), Vec::new());
        let parts = load.inputs.iter().zip(cuts).enumerate().flat_map(|(file, (input, cuts))| {
            let ranges: Vec<_> = if cuts.is_empty() { vec![None] } else { cuts.into_iter().map(Some).collect() };
            ranges.into_iter().map(move |bytes| Part { file, input: input.clone(), bytes })
        });
        let partitions = self.layout.partitions(load)?;
        let recipe = self.recipe.clone();
        let schema = plan::with_position(&Schema::new(self.layout.fields.clone()));
        plan::scan(TextSource::table(Arc::new(self), schema, parts.collect(), &partitions, recipe)?)
    }
}

impl Decoder for NestedReader {
    fn name(&self) -> &'static str {
        self.name
    }

    fn decode(self: Arc<Self>, part: &Part, wanted: Vec<usize>) -> Result<Batches> {
        let spool = Spool::new(&self.context);
        let name = part.input.name.clone();
        let pieces = (self.read)(&self.recipe, &self.layout, part, spool.clone())?;
        let schema = plan::with_position(&Schema::new(self.layout.fields.clone()));
        // A part has fewer rows than bytes, so its positions end before those of the next part start.
        let mut next = ((part.file as i64) << FILE_SHIFT) + part.bytes.as_ref().map_or(0, |bytes| bytes.start as i64);
        Ok(Box::new(pieces.into_iter().map(move |Piece { rows, .. }| {
            let count = rows.rows();
            let mut columns = self.layout.columns(rows, &spool, &name)?;
            columns.push(Arc::new(Int64Array::from_iter_values((next..).take(count))));
            next += count as i64;
            Ok(types::batch(&schema, columns, count)?.project(&wanted)?)
        })))
    }
}
