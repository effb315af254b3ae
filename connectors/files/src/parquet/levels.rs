//! Flattens a column into Parquet's leaves, whose levels record its nulls and its nesting.

use base::Result;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::filter;
use datafusion::arrow::datatypes::DataType;

pub struct Page {
    pub levels: Levels,
    /// The values that are not null.
    pub values: ArrayRef,
}

/// The levels of a leaf column, with an entry for each value, null, or empty array.
#[derive(Clone)]
pub struct Levels {
    /// How many of the steps down to the leaf exist.
    pub definition: Vec<u8>,
    /// At which depth of arrays the entry goes on from the one before. Empty outside any array.
    pub repetition: Vec<u8>,
    /// The definition level of the entries that the array at hand has values for.
    defined: u8,
    depth: u8,
}

/// Returns a page for each leaf of the column. Every field counts as nullable, except a map's keys.
pub fn shred(column: &ArrayRef) -> Result<Vec<Page>> {
    let mut pages = Vec::new();
    descend(
        column,
        true,
        Levels { definition: vec![0; column.len()], repetition: Vec::new(), defined: 0, depth: 0 },
        &mut pages,
    )?;
    Ok(pages)
}

fn descend(array: &ArrayRef, is_nullable: bool, mut levels: Levels, pages: &mut Vec<Page>) -> Result<()> {
    let present = if is_nullable { levels.drop_nulls(array)? } else { array.clone() };
    let elements = |offsets: &OffsetBuffer<i32>, values: &ArrayRef| {
        values.slice(offsets[0] as usize, (offsets[offsets.len() - 1] - offsets[0]) as usize)
    };
    match present.data_type() {
        DataType::Struct(_) => {
            for field in present.as_struct().columns() {
                descend(field, true, levels.clone(), pages)?;
            }
            Ok(())
        }
        DataType::List(_) => {
            let list = present.as_list::<i32>();
            descend(&elements(list.offsets(), list.values()), true, levels.repeat(list.offsets()), pages)
        }
        DataType::Map(..) => {
            let map = present.as_map();
            descend(&elements(map.offsets(), map.keys()), false, levels.repeat(map.offsets()), pages)?;
            descend(&elements(map.offsets(), map.values()), true, levels.repeat(map.offsets()), pages)
        }
        _ => {
            pages.push(Page { levels, values: present });
            Ok(())
        }
    }
}

impl Levels {
    fn drop_nulls(&mut self, array: &ArrayRef) -> Result<ArrayRef> {
        let reached = self.defined;
        self.defined += 1;
        let Some(nulls) = array.logical_nulls().filter(|nulls| nulls.null_count() > 0) else {
            for level in &mut self.definition {
                *level += u8::from(*level == reached);
            }
            return Ok(array.clone());
        };
        let entries = self.definition.iter_mut().filter(|level| **level == reached);
        for (level, is_valid) in entries.zip(&nulls) {
            *level += u8::from(is_valid);
        }
        Ok(filter(array, &BooleanArray::from(nulls.into_inner()))?)
    }

    /// Returns the levels of the elements of the arrays that have these `offsets`.
    fn repeat(&self, offsets: &OffsetBuffer<i32>) -> Self {
        let mut inner =
            Self { definition: Vec::new(), repetition: Vec::new(), defined: self.defined + 1, depth: self.depth + 1 };
        let mut lengths = offsets.lengths();
        for (at, &level) in self.definition.iter().enumerate() {
            let length = if level == self.defined { lengths.next().unwrap_or(0) } else { 0 };
            inner.definition.extend(std::iter::repeat_n(level + u8::from(length > 0), length.max(1)));
            inner.repetition.push(self.repetition.get(at).copied().unwrap_or(0));
            inner.repetition.resize(inner.definition.len(), inner.depth);
        }
        inner
    }
}
