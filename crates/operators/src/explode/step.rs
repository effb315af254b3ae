//! Explodes one level of arrays, a bounded batch at a time.

use std::ops::Range;
use std::sync::Arc;

use base::{Result, bail};
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Int32Array, RecordBatch, StructArray, UInt32Array, new_empty_array,
};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields, SchemaRef};
use serde::{Deserialize, Serialize};

use crate::node::index_of;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Explode {
    /// The arrays, which are zipped. Each is a column, or a field that is reached through structs alone.
    pub paths: Vec<Vec<String>>,
    pub keep_empty: bool,
    /// Columns to add, each with the element's position.
    pub positions: Vec<String>,
    /// For each array, the name of a new column that takes its element, while the array is removed from its parent. If
    /// this is empty, each element takes its array's place.
    pub lifted: Vec<String>,
}

/// The arrays of one batch at one path.
struct Arrays {
    offsets: OffsetBuffer<i32>,
    elements: ArrayRef,
    /// Marks arrays that are null, or whose parent is.
    nulls: Option<NullBuffer>,
}

impl Arrays {
    fn at(path: &[String], batch: &RecordBatch) -> Result<Self> {
        let mut value: ArrayRef = Arc::new(StructArray::from(batch.clone()));
        let mut nulls = None;
        for name in path {
            let Some(parent) = value.as_struct_opt() else { bail!("the plan has lost its field `{name}`") };
            value = parent.column(index_of(parent.fields(), name)?).clone();
            nulls = NullBuffer::union(nulls.as_ref(), value.logical_nulls().as_ref());
        }
        Ok(match value.as_list_opt::<i32>() {
            Some(list) => Self { offsets: list.offsets().clone(), elements: list.values().clone(), nulls },
            None => Self { offsets: OffsetBuffer::from_repeated_length(1, value.len()), elements: value, nulls },
        })
    }

    #[inline]
    fn range(&self, row: usize) -> Range<u32> {
        let start = self.offsets[row] as u32;
        start..if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            start
        } else {
            self.offsets[row + 1] as u32
        }
    }

    /// Picks the element at each position of each row, or null where the array is shorter.
    fn pick(&self, rows: &[u32], positions: &[u32]) -> Result<ArrayRef> {
        let places: Vec<u32> =
            rows.iter().zip(positions).map(|(&row, position)| self.offsets[row as usize] as u32 + position).collect();
        let exists = BooleanBuffer::collect_bool(rows.len(), |at| places[at] < self.range(rows[at] as usize).end);
        let nulls = NullBuffer::new(exists);
        let nulls = if nulls.null_count() > 0 { Some(nulls) } else { None };
        Ok(match (places.first(), places.last()) {
            (Some(&first), Some(&last)) if nulls.is_none() && (last - first) as usize + 1 == places.len() => {
                self.elements.slice(first as usize, places.len())
            }
            _ if self.elements.is_empty() => {
                datafusion::arrow::array::new_null_array(self.elements.data_type(), rows.len())
            }
            _ => {
                let last = self.elements.len() as u32 - 1;
                take(
                    &self.elements,
                    &UInt32Array::new(places.iter().map(|place| last.min(*place)).collect(), nulls),
                    None,
                )?
            }
        })
    }
}

impl Explode {
    pub(crate) fn output(&self, input: &Fields) -> Result<Vec<FieldRef>> {
        let empty = StructArray::try_new_with_length(
            input.clone(),
            input.iter().map(|field| new_empty_array(field.data_type())).collect(),
            None,
            0,
        )?;
        let batch = RecordBatch::from(empty);
        let arrays = self.paths.iter().map(|path| Arrays::at(path, &batch)).collect::<Result<Vec<_>>>()?;
        let output: Vec<_> =
            self.piece(&batch, &arrays, Vec::new(), Vec::new())?.into_iter().map(|(field, _)| field).collect();
        types::refuse_repeats(&output)?;
        Ok(output)
    }

    pub(crate) fn apply(
        &self,
        batch: RecordBatch,
        output: &SchemaRef,
        max_rows: usize,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let arrays = self.paths.iter().map(|path| Arrays::at(path, &batch)).collect::<Result<Vec<_>>>()?;
        let (explode, output) = (self.clone(), output.clone());
        let (mut row, mut position) = (0, 0);
        Ok(std::iter::from_fn(move || {
            let (mut rows, mut positions) = (Vec::with_capacity(max_rows), Vec::with_capacity(max_rows));
            while row < batch.num_rows() && rows.len() < max_rows {
                let count =
                    arrays.iter().map(|arrays| arrays.range(row).len()).fold(explode.keep_empty.into(), usize::max);
                let end = count.min(position + max_rows - rows.len());
                positions.extend(position as u32..end as u32);
                rows.resize(positions.len(), row as u32);
                (row, position) = if end == count { (row + 1, 0) } else { (row, end) };
            }
            let count = rows.len();
            if count == 0 {
                return None;
            }
            let columns = explode.piece(&batch, &arrays, rows, positions);
            Some(columns.and_then(|columns| {
                types::batch(&output, columns.into_iter().map(|(_, column)| column).collect(), count)
            }))
        }))
    }

    /// Builds the output's columns for the given positions of the given rows.
    fn piece(
        &self,
        batch: &RecordBatch,
        arrays: &[Arrays],
        rows: Vec<u32>,
        positions: Vec<u32>,
    ) -> Result<Vec<(FieldRef, ArrayRef)>> {
        let elements = arrays.iter().map(|arrays| arrays.pick(&rows, &positions)).collect::<Result<Vec<_>>>()?;
        let mut added = Vec::new();
        if !self.positions.is_empty() {
            let has_elements = |at: usize| arrays.iter().any(|arrays| !arrays.range(rows[at] as usize).is_empty());
            let nulls = NullBuffer::new(BooleanBuffer::collect_bool(rows.len(), has_elements));
            let column: ArrayRef =
                Arc::new(Int32Array::new(positions.iter().map(|&at| at as i32).collect(), Some(nulls)));
            added.extend(self.positions.iter().map(|name| (types::field(name, DataType::Int32), column.clone())));
        }
        added.extend(self.lifted.iter().zip(&elements).map(|(name, element)| named(name, element.clone())));
        let in_place = self
            .paths
            .iter()
            .zip(elements)
            .map(|(path, element)| (&path[..], self.lifted.is_empty().then_some(element)));
        let mut columns =
            repeat(batch.schema_ref().fields(), batch.columns(), &rows.into(), &in_place.collect::<Vec<_>>())?;
        columns.extend(added);
        Ok(columns)
    }
}

fn named(name: &str, column: ArrayRef) -> (FieldRef, ArrayRef) {
    (types::field(name, column.data_type().clone()), column)
}

/// Takes `rows` of the columns. The field at the end of each changed path is replaced, or dropped if it has no
/// replacement.
fn repeat(
    fields: &Fields,
    columns: &[ArrayRef],
    rows: &UInt32Array,
    changes: &[(&[String], Option<ArrayRef>)],
) -> Result<Vec<(FieldRef, ArrayRef)>> {
    let mut repeated = Vec::new();
    for (field, column) in fields.iter().zip(columns) {
        let inside = changes.iter().filter(|(path, _)| path[0] == *field.name());
        let inside: Vec<_> = inside.map(|(path, replacement)| (&path[1..], replacement.clone())).collect();
        match &inside[..] {
            [] => repeated.push((field.clone(), take(column, rows, None)?)),
            [([], replacement)] => repeated.extend(replacement.clone().map(|element| named(field.name(), element))),
            _ => {
                let parent = column.as_struct();
                let (fields, children): (Vec<_>, Vec<_>) =
                    repeat(parent.fields(), parent.columns(), rows, &inside)?.into_iter().unzip();
                let is_valid = |nulls: &NullBuffer| {
                    BooleanBuffer::collect_bool(rows.len(), |at| nulls.is_valid(rows.value(at) as usize))
                };
                if !fields.is_empty() {
                    let parent = StructArray::try_new(
                        fields.into(),
                        children,
                        parent.nulls().map(|nulls| is_valid(nulls).into()),
                    )?;
                    repeated.push(named(field.name(), Arc::new(parent)));
                }
            }
        }
    }
    Ok(repeated)
}
