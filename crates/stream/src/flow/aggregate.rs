//! An aggregate on a stream. It runs the accumulators that a batch does, and keeps their state for each group.
//!
//! The values of a `distinct` aggregate are entries of their own, and only one that is new reaches the
//! accumulator. A batch therefore costs the same however many values a group has seen.

use std::ops::Range;
use std::sync::Arc;

use base::{Result, error};
use connector::SpooledRows;
use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{filter, take};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{Aggregate, EmitTo, Expr, ExprSchemable, GroupsAccumulator, LogicalPlan, Sort, lit};
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_expr::{GroupsAccumulatorAdapter, PhysicalExpr};
use runtime::plan::{self, Runner};

use super::step::Expiry;
use crate::chunks::Chunks;
use crate::state::{Entries, Keys, State};

pub fn calls(aggregate: &Aggregate) -> Result<Vec<AggregateFunction>> {
    let call = |expression: &Expr| match expression.clone().unalias() {
        Expr::AggregateFunction(call) => Ok(call),
        other => Err(error!("`{other}` cannot run on a stream")),
    };
    aggregate.aggr_expr.iter().map(call).collect()
}

pub struct Grouping {
    /// The name of this aggregate's state store.
    name: String,
    /// A plan whose columns are the keys, and then each call's filter and arguments.
    input: LogicalPlan,
    keys: usize,
    calls: Vec<Call>,
    expiry: Option<Expiry>,
}

struct Call {
    function: Arc<AggregateFunctionExpr>,
    /// The position of the call's filter among the input's columns. Its arguments follow.
    filter: usize,
    arguments: Range<usize>,
    /// The positions of the accumulator's state among a stored entry's values.
    state: Range<usize>,
    is_distinct: bool,
}

impl Call {
    fn accumulator(&self) -> Result<Box<dyn GroupsAccumulator>> {
        let function = self.function.clone();
        Ok(match function.groups_accumulator_supported() {
            true => function.create_groups_accumulator()?,
            false => Box::new(GroupsAccumulatorAdapter::new(move || function.create_accumulator())),
        })
    }
}

impl Grouping {
    pub fn new(aggregate: &Aggregate, name: String, expiry: Option<Expiry>) -> Result<Self> {
        let logical = calls(aggregate)?;
        let mut input = (*aggregate.input).clone();
        // Rows that come in the order of arrival, after the stored state, need no order in the accumulator.
        if let Some(call) = logical.iter().find(|call| !call.params.order_by.is_empty()) {
            input = LogicalPlan::Sort(Sort { expr: call.params.order_by.clone(), input: Arc::new(input), fetch: None });
        }
        let mut columns = aggregate.group_expr.clone();
        let mut places = Vec::new();
        for AggregateFunction { func, params } in &logical {
            let fields = params.args.iter().map(|argument| Ok(argument.to_field(input.schema())?.1));
            let wanted = fields_with_udf(&fields.collect::<Result<Vec<_>>>()?, &**func)?;
            places.push(columns.len());
            columns.push(params.filter.clone().map_or(lit(true), |filter| filter.is_true()));
            for (argument, field) in params.args.iter().zip(wanted) {
                columns.push(argument.clone().cast_to(field.data_type(), input.schema())?);
            }
        }
        let named = columns.iter().enumerate().map(|(at, column)| column.clone().alias(format!("#input{at}")));
        let input = plan::project(input, named)?;
        let keys = aggregate.group_expr.len();
        let schema: SchemaRef = input.schema().inner().clone();
        let mut calls: Vec<Call> = Vec::new();
        for (AggregateFunction { func, params }, filter) in logical.into_iter().zip(places) {
            let arguments = filter + 1..filter + 1 + params.args.len();
            let argument = |at: usize| -> Arc<dyn PhysicalExpr> {
                match columns[at].as_literal() {
                    Some(value) => Arc::new(Literal::new(value.clone())),
                    None => Arc::new(Column::new(schema.field(at).name(), at)),
                }
            };
            let function = AggregateExprBuilder::new(func, arguments.clone().map(argument).collect())
                .schema(schema.clone())
                .alias("result")
                .with_ignore_nulls(params.null_treatment == Some(NullTreatment::IgnoreNulls))
                .build()?;
            let first = calls.last().map_or(keys, |call| call.state.end);
            let state = first..first + function.state_fields()?.len();
            calls.push(Call { function: Arc::new(function), filter, arguments, state, is_distinct: params.distinct });
        }
        Ok(Self { name, input, keys, calls, expiry })
    }

    pub async fn update(&self, state: &mut State, watermark: i64, runner: &dyn Runner) -> Result<()> {
        let mut chunks = Chunks::of(self.input.clone(), runner).await?;
        while let Some(chunk) = chunks.next().await? {
            let key_columns = &chunk.columns()[..self.keys];
            let keys = Keys::of(key_columns, chunk.num_rows())?;
            let stored = state.store(&self.name).find(&keys, watermark)?;
            let firsts = UInt32Array::from(keys.firsts.clone());
            let mut values =
                key_columns.iter().map(|column| take(column, &firsts, None)).collect::<Result<Vec<_>, _>>()?;
            for (number, call) in self.calls.iter().enumerate() {
                let mut accumulator = call.accumulator()?;
                for (values, ids) in stored.values() {
                    accumulator.merge_batch(&values[call.state.clone()], ids, keys.len())?;
                }
                let counted = match call.is_distinct {
                    true => self.new_values(&chunk, number, state, watermark)?,
                    false => chunk.column(call.filter).as_boolean().clone(),
                };
                let counted = if counted.true_count() < counted.len() { Some(&counted) } else { None };
                accumulator.update_batch(&chunk.columns()[call.arguments.clone()], &keys.ids, counted, keys.len())?;
                values.extend(accumulator.state(EmitTo::All)?);
            }
            state.store(&self.name).put(&keys, Expiry::of_rows(self.expiry, key_columns)?, values)?;
        }
        Ok(())
    }

    /// Marks the rows that pass a call's filter, and are the first of their group to have their value.
    fn new_values(
        &self,
        chunk: &RecordBatch,
        number: usize,
        state: &mut State,
        watermark: i64,
    ) -> Result<BooleanArray> {
        let call = &self.calls[number];
        let passes = chunk.column(call.filter).as_boolean();
        let columns = (0..self.keys).chain(call.arguments.clone()).map(|at| filter(chunk.column(at), passes));
        let columns = columns.collect::<Result<Vec<ArrayRef>, _>>()?;
        let keys = Keys::of(&columns, passes.true_count())?;
        let expiry = Expiry::of_rows(self.expiry, &columns)?;
        let is_new = state.store(&format!("{}.{number}", self.name)).add_new(&keys, expiry, watermark)?;
        let mut is_new = is_new.values().iter();
        Ok(passes.values().iter().map(|passes| Some(passes && is_new.next() == Some(true))).collect())
    }

    /// Adds the results of stored groups to `rows`.
    pub fn finish(&self, Entries(entries): Entries, rows: &mut SpooledRows) -> Result<()> {
        let values = &entries.columns()[Entries::FIRST_VALUE..];
        let count = entries.num_rows();
        let mut columns = values[..self.keys].to_vec();
        let ids = Vec::from_iter(0..count);
        for call in &self.calls {
            let mut accumulator = call.accumulator()?;
            accumulator.merge_batch(&values[call.state.clone()], &ids, count)?;
            columns.push(accumulator.evaluate(EmitTo::All)?);
        }
        rows.push(columns.iter().map(types::compact).collect::<Result<_>>()?, count)
    }
}
