//! A whole batch in its own order, packed at every depth.

use std::sync::Arc;

use base::Result;
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanBufferBuilder, ListArray, RecordBatch, StructArray, UInt32Array, new_null_array,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields, SchemaRef};

use super::Packed;

pub struct PackedBatch {
    pub schema: SchemaRef,
    pub rows: usize,
    pub bytes: usize,
    columns: Vec<Column>,
}

enum Column {
    Leaf(Box<Packed>),
    List(FieldRef, OffsetBuffer<i32>, Box<Self>, Option<NullBuffer>),
    Struct(Fields, Vec<Self>, Option<NullBuffer>, usize),
    /// The values that are not null and their rows, and the number of all rows.
    Sparse(Option<Box<(ArrayRef, Vec<u32>)>>, DataType, usize),
    Other(ArrayRef),
}

impl PackedBatch {
    pub fn new(batch: &RecordBatch) -> Result<Self> {
        let mut bytes = 0;
        let columns = batch.columns().iter().map(|column| Column::new(column, &mut bytes)).collect::<Result<_>>()?;
        Ok(Self { schema: batch.schema(), rows: batch.num_rows(), bytes, columns })
    }

    pub fn unpack(&self, columns: &[usize]) -> Result<RecordBatch> {
        let arrays = columns.iter().map(|&at| self.columns[at].unpack()).collect::<Result<_>>()?;
        types::batch(&Arc::new(self.schema.project(columns)?), arrays, self.rows)
    }
}

impl std::fmt::Debug for PackedBatch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} packed rows", self.rows)
    }
}

impl Column {
    /// Packs `array`, and adds its packed size to `bytes`.
    fn new(array: &ArrayRef, bytes: &mut usize) -> Result<Self> {
        /// A column with fewer than one value in so many rows keeps only those values.
        const SPARSE: usize = 32;
        let nulls = array.nulls().cloned();
        if let Some(nulls) = nulls.as_ref().filter(|nulls| (nulls.len() - nulls.null_count()) * SPARSE < nulls.len()) {
            let rows: Vec<_> = nulls.valid_indices().map(|row| row as u32).collect();
            let mut present = None;
            if !rows.is_empty() {
                let values = types::compact(&take(array, &UInt32Array::from(rows.clone()), None)?)?;
                *bytes += values.get_array_memory_size() + size_of_val(&rows[..]);
                present = Some(Box::new((values, rows)));
            }
            return Ok(Self::Sparse(present, array.data_type().clone(), array.len()));
        }
        *bytes += nulls.as_ref().map_or(0, |nulls| nulls.buffer().capacity());
        Ok(match array.data_type() {
            DataType::Utf8View | DataType::Int64 => {
                let alone = RecordBatch::try_from_iter([("", array.clone())])?;
                let count = array.len() as u32;
                let packed = Packed::new(&alone, (0..count).collect(), vec![0, count], true)?;
                *bytes += packed.bytes();
                Self::Leaf(Box::new(packed))
            }
            DataType::List(element) => {
                let list = array.as_list::<i32>();
                *bytes += list.offsets().inner().inner().capacity();
                Self::List(element.clone(), list.offsets().clone(), Box::new(Self::new(list.values(), bytes)?), nulls)
            }
            DataType::Struct(fields) => {
                let columns = array.as_struct().columns().iter().map(|column| Self::new(column, bytes));
                Self::Struct(fields.clone(), columns.collect::<Result<_>>()?, nulls, array.len())
            }
            _ => {
                *bytes += array.get_array_memory_size();
                Self::Other(array.clone())
            }
        })
    }

    fn unpack(&self) -> Result<ArrayRef> {
        Ok(match self {
            Self::Leaf(packed) => Packed::unpack(&[(packed, 0)])?.column(0).clone(),
            Self::List(element, offsets, values, nulls) => {
                Arc::new(ListArray::try_new(element.clone(), offsets.clone(), values.unpack()?, nulls.clone())?)
            }
            Self::Struct(fields, columns, nulls, rows) => {
                let columns = columns.iter().map(Self::unpack).collect::<Result<_>>()?;
                Arc::new(StructArray::try_new_with_length(fields.clone(), columns, nulls.clone(), *rows)?)
            }
            Self::Sparse(None, data_type, count) => new_null_array(data_type, *count),
            Self::Sparse(Some(present), _, count) => {
                let (values, rows) = &**present;
                let (mut places, mut is_present) = (vec![0; *count], BooleanBufferBuilder::new(*count));
                is_present.append_n(*count, false);
                for (place, &row) in (0..).zip(rows) {
                    places[row as usize] = place;
                    is_present.set_bit(row as usize, true);
                }
                take(values, &UInt32Array::new(places.into(), Some(is_present.finish().into())), None)?
            }
            Self::Other(array) => array.clone(),
        })
    }
}
