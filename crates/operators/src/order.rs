//! Compares the rows of one batch.

use std::cmp::Ordering;

use base::Result;
use base::number::natural_order;
use data::types;
use datafusion::arrow::array::{Array, ArrayRef, DynComparator, make_comparator};
use datafusion::arrow::compute::SortOptions;

use crate::keyed::normalise;

pub const ASCENDING: SortOptions = SortOptions { descending: false, nulls_first: false };

/// Orders as `order by` does.
pub fn sql_order(column: &ArrayRef, options: SortOptions) -> Result<DynComparator> {
    let column = normalise(column)?;
    Ok(make_comparator(&column, &column, options)?)
}

/// Orders as an option does: nulls last, and text that spells a number as that number.
pub fn option_order(column: &ArrayRef, descending: bool) -> Result<DynComparator> {
    if !types::is_text(column.data_type()) {
        return sql_order(column, SortOptions { descending, nulls_first: false });
    }
    let text = types::views(column)?;
    Ok(Box::new(move |a, b| match (text.is_null(a), text.is_null(b)) {
        (false, false) if descending => natural_order(text.value(b), text.value(a)),
        (false, false) => natural_order(text.value(a), text.value(b)),
        (a, b) => a.cmp(&b),
    }))
}

/// Several orders, each settling the ties of the one before.
#[derive(Default)]
pub struct RowOrder(pub Vec<DynComparator>);

impl RowOrder {
    /// Goes on by the values of `columns`, left to right, ascending, nulls last. Only rows that look alike still tie.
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
