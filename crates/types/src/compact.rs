//! Frees an array from the larger buffers that it was cut or picked from.

use std::sync::Arc;

use base::Result;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, StructArray};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::DataType;

use crate::spark;

/// Returns the same values in buffers that hold no text or elements of other rows, so that keeping or spilling the
/// array costs only its own size.
pub fn compact(array: &ArrayRef) -> Result<ArrayRef> {
    let trim = |offsets: &OffsetBuffer<i32>, values: &dyn Array| {
        let (first, last) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
        Ok::<_, base::Error>((
            OffsetBuffer::from_lengths(offsets.lengths()),
            compact(&values.slice(first, last - first))?,
        ))
    };
    let nulls = array.nulls().cloned();
    Ok(match array.data_type() {
        DataType::Utf8View if !array.as_string_view().data_buffers().is_empty() => {
            Arc::new(array.as_string_view().gc())
        }
        DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
        DataType::Struct(fields) => {
            let columns = array.as_struct().columns().iter().map(compact).collect::<Result<_>>()?;
            Arc::new(StructArray::try_new_with_length(fields.clone(), columns, nulls, array.len())?)
        }
        DataType::List(element) => {
            let (offsets, values) = trim(array.as_list::<i32>().offsets(), array.as_list::<i32>().values())?;
            Arc::new(ListArray::try_new(element.clone(), offsets, values, nulls)?)
        }
        DataType::Map(entry, sorted) => {
            let (offsets, entries) = trim(array.as_map().offsets(), array.as_map().entries())?;
            Arc::new(MapArray::try_new(entry.clone(), offsets, entries.as_struct().clone(), nulls, *sorted)?)
        }
        _ => array.clone(),
    })
}

/// Returns the bytes that a batch's own rows take, without the rest of the buffers that it was cut from.
pub fn slice_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0)).sum()
}

pub fn compact_batch(batch: &RecordBatch) -> Result<RecordBatch> {
    spark::batch(batch.schema_ref(), batch.columns().iter().map(compact).collect::<Result<_>>()?, batch.num_rows())
}
