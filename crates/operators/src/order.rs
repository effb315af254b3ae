//! Compares the rows of one batch.

use std::cmp::Ordering;

use base::Result;
use datafusion::arrow::array::{ArrayRef, DynComparator, make_comparator};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::SortOptions;

use crate::keyed::normalise;
use crate::reading::Reading;

pub const ASCENDING: SortOptions = SortOptions { descending: false, nulls_first: false };

/// Makes a comparator that orders rows as `order by` does.
pub fn sql_order(column: &ArrayRef, options: SortOptions) -> Result<DynComparator> {
    let column = normalise(column)?;
    Ok(make_comparator(&column, &column, options)?)
}

/// Makes a comparator for an operator's option, such as `orderBy`, with nulls last. A text column has a `reading`, and
/// is ordered by what its `filled` rows spell.
pub fn option_order(
    column: &ArrayRef,
    reading: Option<&Reading>,
    filled: &BooleanBuffer,
    descending: bool,
) -> Result<DynComparator> {
    match reading {
        Some(reading) => reading.order(types::views(column)?, filled, descending),
        None => sql_order(column, SortOptions { descending, nulls_first: false }),
    }
}

/// Several orders, each settling the ties of the one before.
#[derive(Default)]
pub struct RowOrder(pub Vec<DynComparator>);

impl RowOrder {
    /// Breaks ties by the values of `columns`, left to right, ascending, nulls last. Only rows that look alike still
    /// tie.
    pub fn then_by_value(mut self, columns: &[ArrayRef]) -> Result<Self> {
        for column in columns {
            self.0.push(sql_order(column, ASCENDING)?);
        }
        // 0.0 and -0.0 are equal values that print differently.
        for column in columns.iter().filter(|column| column.data_type().is_floating() || column.data_type().is_nested())
        {
            self.0.push(make_comparator(column, column, ASCENDING)?);
        }
        Ok(self)
    }

    #[inline]
    pub fn compare(&self, a: usize, b: usize) -> Ordering {
        self.0.iter().map(|order| order(a, b)).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }
}
