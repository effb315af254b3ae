//! One aggregate function with its arguments, and its accumulators.

use std::sync::Arc;

use base::Result;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::GroupsAccumulatorAdapter;
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::expressions::Literal;

use super::collect::Collect;
use super::extreme::{Extreme, Pick, Shape};
use crate::columns::{Columns, Expression};

/// Computes an aggregate for many groups at once. `ids` gives each row's group, which is less than `groups`.
///
/// The state is some columns with a row for each group. Taking the state or the result uses the accumulator up.
pub trait Accumulator: Send {
    /// Adds the rows for which `filter`, which has no nulls, is true. Without a filter, every new group must have a row.
    fn update(
        &mut self,
        values: &[ArrayRef],
        ids: &[usize],
        filter: Option<&BooleanArray>,
        groups: usize,
    ) -> Result<()>;
    fn merge(&mut self, states: &[ArrayRef], ids: &[usize], groups: usize) -> Result<()>;
    /// Returns, for each row, the state of a group that has only that row.
    fn states_of_rows(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>>;
    fn state(&mut self) -> Result<Vec<ArrayRef>>;
    fn evaluate(&mut self) -> Result<ArrayRef>;
    /// Returns the bytes that it holds.
    fn size(&self) -> usize;
}

#[derive(Clone, Debug)]
pub enum Function {
    /// DataFusion computes it, as if it had no `distinct`.
    Library(Arc<AggregateFunctionExpr>),
    Extreme(Pick),
    /// A list of the first argument's values, sorted by the other arguments.
    Collect(Vec<SortOptions>),
}

#[derive(Clone, Debug)]
pub struct Call {
    pub name: String,
    pub function: Function,
    /// The positions of the arguments among the step's columns.
    pub arguments: Vec<usize>,
    filter: Option<usize>,
    pub is_distinct: bool,
}

impl Call {
    /// Adds the call's arguments to `columns`. Returns None for a call that only DataFusion can run.
    pub fn new(
        call: &AggregateFunctionExpr,
        filter: Option<&Expression>,
        columns: &mut Columns,
        input: &SchemaRef,
    ) -> Result<Option<Self>> {
        let name = call.fun().name();
        let mut arguments = call.expressions();
        let order: Vec<_> = call.order_bys().iter().map(|key| key.options).collect();
        let keys = call.order_bys().iter().map(|key| key.expr.clone());
        let has_alias = |alias: &str| call.fun().aliases().iter().any(|own| own == alias);
        let greatest_first = |is_max: bool| SortOptions::new(is_max, !is_max);
        let function = match name {
            "first_value" | "last_value" => {
                arguments.extend(keys);
                let is_last = name == "last_value";
                let order = order.into_iter().map(|options| if is_last { !options } else { options }).collect();
                Function::Extreme(Pick::new(Shape::Value { skips_nulls: call.ignore_nulls(), is_last }, order))
            }
            "min" | "max" if let DataType::Struct(fields) = call.field().data_type() => {
                let order = vec![greatest_first(name == "max"); fields.len()];
                Function::Extreme(Pick::new(Shape::Struct(fields.clone()), order))
            }
            "array_agg" if has_alias("min") || has_alias("max") => {
                Function::Extreme(Pick::new(Shape::List, vec![greatest_first(has_alias("max"))]))
            }
            "array_agg" if !call.is_distinct() => {
                arguments.extend(keys);
                Function::Collect(order)
            }
            _ if name == "array_agg" || !order.is_empty() => return Ok(None),
            _ => {
                let plain = AggregateExprBuilder::new(Arc::new(call.fun().clone()), arguments.clone());
                Function::Library(Arc::new(plain.schema(input.clone()).alias(call.name()).build()?))
            }
        };
        let is_distinct = call.is_distinct() && matches!(function, Function::Library(_));
        // `count(*)` counts a constant, and a byte is the cheapest one to make and to move.
        let is_constant =
            |argument: &Expression| argument.downcast_ref::<Literal>().is_some_and(|own| !own.value().is_null());
        if name == "count" && arguments.iter().all(is_constant) {
            arguments = vec![Arc::new(Literal::new(true.into()))];
        }
        let arguments = arguments.iter().map(|argument| columns.add(argument)).collect();
        let filter = filter.map(|filter| columns.add(filter));
        Ok(Some(Self { name: name.to_owned(), function, arguments, filter, is_distinct }))
    }

    /// Whether making and merging a state for each row is cheap.
    pub fn suits_many_states(&self) -> bool {
        match &self.function {
            Function::Library(function) => function.groups_accumulator_supported() && !self.is_distinct,
            Function::Extreme(_) => true,
            Function::Collect(_) => false,
        }
    }

    pub fn has_filter(&self) -> bool {
        self.filter.is_some()
    }

    pub fn accumulator(&self) -> Result<Box<dyn Accumulator>> {
        Ok(match self.function.clone() {
            Function::Library(function) if function.groups_accumulator_supported() => {
                Box::new(function.create_groups_accumulator()?)
            }
            Function::Library(function) => {
                let adapter = GroupsAccumulatorAdapter::new(move || function.create_accumulator());
                Box::new(Box::new(adapter) as Box<dyn GroupsAccumulator>)
            }
            Function::Extreme(pick) => Box::new(Extreme::new(pick)),
            Function::Collect(order) => Box::new(Collect::new(order)),
        })
    }

    pub fn values(&self, columns: &[ArrayRef]) -> Vec<ArrayRef> {
        self.arguments.iter().map(|&at| columns[at].clone()).collect()
    }

    /// Marks the rows that pass the call's filter. Returns None if it has no filter.
    pub fn passing(&self, columns: &[ArrayRef]) -> Option<BooleanBuffer> {
        let filter = columns[self.filter?].as_boolean();
        Some(filter.nulls().map_or_else(|| filter.values().clone(), |nulls| filter.values() & nulls.inner()))
    }

    /// Adds rows to an accumulator: those that `chosen` marks, or else those that pass the call's filter.
    pub fn update(
        &self,
        accumulator: &mut dyn Accumulator,
        columns: &[ArrayRef],
        ids: &[usize],
        groups: usize,
        chosen: Option<BooleanBuffer>,
    ) -> Result<()> {
        let filter = chosen.or_else(|| self.passing(columns)).map(BooleanArray::from);
        accumulator.update(&self.values(columns), ids, filter.as_ref(), groups)
    }
}

impl Accumulator for Box<dyn GroupsAccumulator> {
    fn update(
        &mut self,
        values: &[ArrayRef],
        ids: &[usize],
        filter: Option<&BooleanArray>,
        groups: usize,
    ) -> Result<()> {
        Ok(self.update_batch(values, ids, filter, groups)?)
    }

    fn merge(&mut self, states: &[ArrayRef], ids: &[usize], groups: usize) -> Result<()> {
        Ok(self.merge_batch(states, ids, groups)?)
    }

    fn states_of_rows(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        Ok(self.convert_to_state(values, filter)?)
    }

    fn state(&mut self) -> Result<Vec<ArrayRef>> {
        Ok((**self).state(EmitTo::All)?)
    }

    fn evaluate(&mut self) -> Result<ArrayRef> {
        Ok((**self).evaluate(EmitTo::All)?)
    }

    fn size(&self) -> usize {
        (**self).size()
    }
}
