//! The last step of reading JSON or XML: the pieces, each with its own type, become one table.

use std::sync::Arc;

use base::{Result, error};
use data::tree::conform;
use data::{Caster, Spool, Stored, plan, tasks, types};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StructArray};
use datafusion::arrow::datatypes::{DataType, Fields, Schema};
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;

use super::partitions::Partitions;
use crate::Load;

pub struct Piece {
    /// Its position among the load's inputs.
    pub file: usize,
    pub rows: Stored,
}

impl Piece {
    /// `records` is what a node has read.
    pub fn store(file: usize, records: &ArrayRef, spool: &Spool) -> Result<Self> {
        let records =
            records.as_struct_opt().cloned().unwrap_or_else(|| StructArray::new_empty_fields(records.len(), None));
        Ok(Self { file, rows: spool.store(records.into())? })
    }
}

pub struct Layout {
    /// Of the files' own columns.
    pub fields: Fields,
    pub declared: Option<Fields>,
    pub caster: Caster,
    pub value_tag: Option<String>,
}

pub async fn table(pieces: Vec<Piece>, layout: Layout, spool: Arc<Spool>, load: &Load<'_>) -> Result<LogicalPlan> {
    let Layout { fields, declared, caster, value_tag } = layout;
    let partitions = Arc::new(Partitions::of(&load.inputs, &fields, declared.as_ref(), caster.zone)?);
    if fields.is_empty() {
        return Err(error!("{} has no records with fields, so its columns are unknown", load.inputs[0].name)
            .hint("give `schema` to read it as an empty table"));
    }
    let schema = Arc::new(Schema::new([fields.to_vec(), partitions.fields.clone()].concat()));
    let context = load.runner.context();
    let (table_schema, store, inputs) = (schema.clone(), spool.clone(), Arc::new(load.inputs.clone()));
    let complete = move |Piece { file, rows }| {
        let (count, records): (usize, ArrayRef) = (rows.rows(), Arc::new(StructArray::from(store.remove(rows)?)));
        let records = conform(&records, &DataType::Struct(fields.clone()), &caster, value_tag.as_deref());
        let mut columns = records.map_err(|error| error.within(&inputs[file].name))?.as_struct().columns().to_vec();
        for value in partitions.values(file)? {
            columns.push(value.to_array_of_size(count)?);
        }
        let batch: RecordBatch = types::batch(&table_schema, columns, count)?;
        store.store(batch)
    };
    let pieces = futures::stream::iter(pieces.into_iter().map(Ok));
    let batches =
        tasks::map_in_order(pieces, context.session_config().target_partitions(), complete).try_collect().await?;
    plan::scan(spool.into_table(&schema, batches))
}
