//! The conditions of a scan, as they are tested on one row group.

use std::sync::Arc;

use base::Result;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array, new_null_array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::error::Result as DataFusionResult;
use datafusion::physical_expr::expressions::{DynamicFilterPhysicalExpr, lit};
use datafusion::physical_expr::utils::{collect_columns, reassign_expr_columns};
use datafusion::physical_expr::{conjunction, split_conjunction};
use datafusion::physical_expr_common::physical_expr::snapshot_physical_expr;

use super::Expression;
use super::column::Stored;
use super::values::widened;

/// Returns the filter as it stands now, after `with_constants` has put in the file's constants. A condition that is then
/// constant is computed, since statistics cannot rule it out.
pub fn for_pruning(
    filter: &Expression,
    with_constants: impl Fn(Expression) -> DataFusionResult<Expression>,
) -> Result<Expression> {
    let filter = with_constants(snapshot_physical_expr(filter.clone())?)?;
    let one_row = types::numbered_batch(Vec::new(), 1)?;
    let never_holds = |part: &&Expression| {
        collect_columns(part).is_empty() && holds(part, &one_row).is_ok_and(|holds| !holds.value(0))
    };
    Ok(if split_conjunction(&filter).iter().any(never_holds) { lit(false) } else { filter })
}

fn holds(condition: &Expression, rows: &RecordBatch) -> Result<BooleanBuffer> {
    let outcome = condition.evaluate(rows)?.into_array(rows.num_rows())?;
    let Some(outcome) = outcome.as_boolean_opt() else { return Ok(BooleanBuffer::new_unset(rows.num_rows())) };
    Ok(outcome.nulls().map_or_else(|| outcome.values().clone(), |nulls| outcome.values() & nulls.inner()))
}

pub struct Condition {
    /// The positions in the table of the columns that it reads.
    pub columns: Vec<usize>,
    schema: SchemaRef,
    expression: Expression,
    /// Whether a join or a sort has only suggested it, and checks the rows again itself.
    pub is_optional: bool,
    /// Whether it holds for each value of its one column's dictionary, and last for null.
    by_code: Option<Vec<bool>>,
    may_use_dictionary: bool,
}

impl Condition {
    /// Returns the conditions in the order in which they are tested. Those on the same one column become one.
    pub fn all(given: &[Expression], table: &Schema) -> Result<Vec<Self>> {
        let (optional, required): (Vec<_>, Vec<_>) =
            given.iter().partition(|own| own.is::<DynamicFilterPhysicalExpr>());
        let mut parts: Vec<(Vec<usize>, bool, Vec<Expression>)> = Vec::new();
        for (whole, is_optional) in
            required.into_iter().map(|own| (own, false)).chain(optional.into_iter().map(|own| (own, true)))
        {
            let whole = if is_optional { snapshot_physical_expr(whole.clone())? } else { whole.clone() };
            for part in split_conjunction(&whole) {
                let mut columns: Vec<_> = collect_columns(part).iter().map(|column| column.index()).collect();
                columns.sort_unstable();
                match parts
                    .iter_mut()
                    .find(|known| columns.len() == 1 && (&known.0, known.1) == (&columns, is_optional))
                {
                    Some((.., known)) => known.push(part.clone()),
                    None => parts.push((columns, is_optional, vec![part.clone()])),
                }
            }
        }
        let condition = |(columns, is_optional, parts): (Vec<usize>, bool, Vec<Expression>)| {
            let schema = Arc::new(table.project(&columns)?);
            let expression = reassign_expr_columns(conjunction(parts), &schema)?;
            Ok(Self { may_use_dictionary: columns.len() == 1, columns, schema, expression, is_optional, by_code: None })
        };
        parts.into_iter().map(condition).collect()
    }

    /// Returns those of `rows` that pass, given their values in the condition's columns.
    pub fn test(&self, columns: Vec<ArrayRef>, rows: Option<&UInt32Array>, count: usize) -> Result<UInt32Array> {
        let holds = holds(&self.expression, &types::batch(&self.schema, columns, count)?)?;
        let mut passing = Vec::with_capacity(holds.count_set_bits());
        match rows {
            Some(rows) => holds.set_indices().for_each(|at| passing.push(rows.value(at))),
            None => passing.extend(holds.set_indices_u32()),
        }
        Ok(passing.into())
    }

    /// Returns those of `rows` that pass, by a test of the dictionary's values. Returns None if that would not be faster.
    pub fn test_codes(&mut self, stored: &Stored, rows: Option<&UInt32Array>) -> Option<UInt32Array> {
        let codes = stored.positions.as_ref().filter(|_| self.may_use_dictionary && stored.is_dictionary)?;
        if self.by_code.is_none() && stored.values.len() <= rows.map_or(codes.len(), Array::len) {
            // A value of a row that is ruled out already may make the condition fail.
            self.by_code = self.test_dictionary(&stored.values).ok();
            self.may_use_dictionary = self.by_code.is_some();
        }
        let (&holds_for_null, by_code) = self.by_code.as_ref()?.split_last()?;
        let values = &codes.values()[..];
        Some(match codes.nulls() {
            None => passing(rows, values.len(), |row| by_code[values[row] as usize]),
            Some(nulls) => passing(rows, values.len(), |row| {
                if nulls.is_valid(row) { by_code[values[row] as usize] } else { holds_for_null }
            }),
        })
    }

    fn test_dictionary(&self, stored: &ArrayRef) -> Result<Vec<bool>> {
        let data_type = self.schema.field(0).data_type();
        let values = concat(&[&widened(stored.clone(), data_type), &new_null_array(data_type, 1)])?;
        Ok(holds(&self.expression, &types::batch(&self.schema, vec![values], stored.len() + 1)?)?.iter().collect())
    }
}

/// Returns those of `rows`, or else of the first `count`, for which a test holds.
#[inline]
fn passing(rows: Option<&UInt32Array>, count: usize, holds: impl Fn(usize) -> bool) -> UInt32Array {
    let (mut passing, mut end) = (vec![0; rows.map_or(count, Array::len)], 0);
    // This has no branch, which would be mispredicted for many rows.
    let mut test = |row: u32| {
        passing[end] = row;
        end += usize::from(holds(row as usize));
    };
    match rows {
        Some(rows) => rows.values().iter().copied().for_each(&mut test),
        None => (0..count as u32).for_each(&mut test),
    }
    passing.truncate(end);
    passing.into()
}
