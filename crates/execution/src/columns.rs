//! The columns that a step computes from its input before it starts its own work.

use std::sync::Arc;

use base::{Result, bail};
use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat, take_arrays};
use datafusion::physical_expr::PhysicalExpr;
use types::numbered_batch;

pub type Expression = Arc<dyn PhysicalExpr>;

/// A list of expressions, in which each is known by its position.
#[derive(Clone, Debug, Default)]
pub struct Columns {
    pub expressions: Vec<Expression>,
    /// The first so many are not shared with an equal expression that is added later.
    pub reserved: usize,
}

impl Columns {
    /// Returns the expression's position, and adds it if it is new.
    pub fn add(&mut self, expression: &Expression) -> usize {
        let known = (self.reserved..self.expressions.len()).find(|&at| &self.expressions[at] == expression);
        known.unwrap_or_else(|| {
            self.expressions.push(expression.clone());
            self.expressions.len() - 1
        })
    }

    pub fn evaluate(&self, input: &RecordBatch) -> Result<RecordBatch> {
        let columns = self.expressions.iter().map(|expression| evaluate(expression, input));
        numbered_batch(columns.collect::<Result<_>>()?, input.num_rows())
    }
}

pub fn evaluate(expression: &Expression, input: &RecordBatch) -> Result<ArrayRef> {
    Ok(expression.evaluate(input)?.into_array(input.num_rows())?)
}

pub fn columns_at(batch: &RecordBatch, positions: &[usize]) -> Vec<ArrayRef> {
    positions.iter().map(|&at| batch.column(at).clone()).collect()
}

pub fn take_rows(columns: &[ArrayRef], rows: Vec<u32>) -> Result<Vec<ArrayRef>> {
    Ok(take_arrays(columns, &UInt32Array::from(rows), None)?)
}

/// Stands for no row, in a list of row numbers.
pub const NO_ROW: u32 = u32::MAX;

/// Returns indices for `take`, with which [`NO_ROW`] gives null.
pub fn optional_rows(mut rows: Vec<u32>) -> UInt32Array {
    if !rows.contains(&NO_ROW) {
        return rows.into();
    }
    let exists = datafusion::arrow::buffer::BooleanBuffer::collect_bool(rows.len(), |at| rows[at] != NO_ROW);
    for row in &mut rows {
        *row = if *row == NO_ROW { 0 } else { *row };
    }
    UInt32Array::new(rows.into(), Some(exists.into()))
}

/// Joins batches, each given as its columns, end to end.
pub fn concat_columns(batches: &[Vec<ArrayRef>]) -> Result<Vec<ArrayRef>> {
    let column = |at: usize| Ok(concat(&batches.iter().map(|batch| batch[at].as_ref()).collect::<Vec<_>>())?);
    match batches {
        [] => bail!("there are no batches to join"),
        [only] => Ok(only.clone()),
        [first, ..] => (0..first.len()).map(column).collect(),
    }
}
