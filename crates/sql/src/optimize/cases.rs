//! Evaluates a short `case` whose branches cannot fail for all rows, and then picks each row's result.
//!
//! DataFusion's `case` splits a batch for each branch and joins the parts again, which costs more than a cheap branch.

use std::sync::Arc;

use base::Result;
use base::time::Tz;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringViewArray, make_array};
use datafusion::arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use datafusion::arrow::datatypes::{ArrowNativeType, DataType};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Case, Expr, ExprSchemable, LogicalPlan};

use crate::kernel::{Batch, Kernel, may_fail};
use crate::value::Value;

const MAX_BRANCHES: usize = 6;

pub fn without_branches(plan: LogicalPlan) -> DataFusionResult<LogicalPlan> {
    let rewrite = |node: LogicalPlan| {
        let (LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_), [input]) = (&node, &node.inputs()[..]) else {
            return Ok(Transformed::no(node));
        };
        let (schema, names) = (input.schema().clone(), NamePreserver::new(&node));
        let replace = |part: Expr| {
            let Expr::Case(Case { expr: None, when_then_expr: branches, else_expr: Some(otherwise) }) = &part else {
                return Ok(Transformed::no(part));
            };
            let operands: Vec<&Expr> =
                branches.iter().flat_map(|(when, then)| [&**when, &**then]).chain([&**otherwise]).collect();
            let is_plain = |own: &DataType| {
                *own == types::TEXT
                    || matches!(own.primitive_width(), Some(4 | 8))
                    || matches!(own, DataType::Decimal128(..))
            };
            // The first condition is evaluated for all rows anyway.
            let is_cheap = branches.len() <= MAX_BRANCHES && !operands[1..].iter().any(|own| may_fail(own));
            let typed = operands.iter().map(|own| Some(Value::new((*own).clone(), own.get_type(&schema).ok()?)));
            let Some(arguments) = typed.collect::<Option<Vec<_>>>().filter(|_| is_cheap) else {
                return Ok(Transformed::no(part));
            };
            let result_type = arguments[1].data_type.clone();
            let fits = |(at, own): (usize, &Value)| {
                own.data_type
                    == if at % 2 == 1 || at == operands.len() - 1 { result_type.clone() } else { DataType::Boolean }
            };
            if !(is_plain(&result_type) && arguments.iter().enumerate().all(fits)) {
                return Ok(Transformed::no(part));
            }
            Ok(Transformed::yes(Kernel::new("choose", code!(choose), result_type, Tz::UTC, None).call(arguments).expr))
        };
        node.map_expressions(|item| {
            let name = item.exists(|part| Ok(matches!(part, Expr::Case(_))))?.then(|| names.save(&item));
            let Some(name) = name else { return Ok(Transformed::no(item)) };
            Ok(item.transform_up(replace)?.update_data(|own| name.restore(own)))
        })
    };
    Ok(plan.transform_up_with_subqueries(rewrite)?.data)
}

/// The arguments are each branch's condition and result, and then the result for all other rows.
fn choose(batch: &Batch) -> Result<ArrayRef> {
    let mut open = BooleanBuffer::new_set(batch.rows);
    let mut is_valid = BooleanBuffer::new_unset(batch.rows);
    let mut branches = Vec::new();
    for branch in batch.columns.chunks(2) {
        let (taken, result) = match branch {
            [when, then] => {
                let holds = when.as_boolean().values() & &open;
                (when.nulls().map_or_else(|| holds.clone(), |nulls| &holds & nulls.inner()), then)
            }
            _ => (open.clone(), &branch[0]),
        };
        open = &open & &!&taken;
        let given = result.nulls().map_or_else(|| taken.clone(), |nulls| &taken & nulls.inner());
        is_valid = &is_valid | &given;
        branches.push((given, result));
    }
    let nulls = Some(NullBuffer::new(is_valid)).filter(|nulls| nulls.null_count() > 0);
    let values = match batch.result_type.primitive_width() {
        Some(4) => gather::<u32>(&branches, |_, value| value),
        Some(8) => gather::<u64>(&branches, |_, value| value),
        Some(_) => gather::<u128>(&branches, |_, value| value),
        None => return Ok(Arc::new(choose_text(&branches, nulls))),
    };
    let data =
        datafusion::arrow::array::ArrayData::builder(batch.result_type.clone()).len(batch.rows).add_buffer(values);
    Ok(make_array(data.nulls(nulls).build()?))
}

/// Takes each branch's values at the rows that it marks. `moved` gets the branch's number and a value.
fn gather<T: ArrowNativeType>(branches: &[(BooleanBuffer, &ArrayRef)], moved: impl Fn(usize, T) -> T) -> Buffer {
    let mut chosen = vec![T::default(); branches[0].0.len()];
    for (number, (rows, result)) in branches.iter().enumerate() {
        let data = result.to_data();
        let values = ScalarBuffer::<T>::new(data.buffers()[0].clone(), data.offset(), data.len());
        rows.set_indices().for_each(|row| chosen[row] = moved(number, values[row]));
    }
    chosen.into()
}

#[expect(unsafe_code, reason = "Arrow's checked constructor would validate every value as UTF-8 again")]
fn choose_text(branches: &[(BooleanBuffer, &ArrayRef)], nulls: Option<NullBuffer>) -> StringViewArray {
    const INLINE_BYTES: u32 = 12;
    let (mut blocks, mut first_blocks) = (Vec::new(), Vec::new());
    for (_, result) in branches {
        first_blocks.push((blocks.len() as u128) << 64);
        blocks.extend(result.as_string_view().data_buffers().iter().cloned());
    }
    let views = gather::<u128>(
        branches,
        |number, view| if view as u32 <= INLINE_BYTES { view } else { view + first_blocks[number] },
    );
    // SAFETY: each view is empty, or is one of a text array whose blocks are here, with its block's number moved to match.
    unsafe { StringViewArray::new_unchecked(views.into(), blocks, nulls) }
}
