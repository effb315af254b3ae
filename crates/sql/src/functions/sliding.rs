//! Aggregates over a frame that drops rows as it moves. DataFusion subtracts those rows again, which fails for
//! some aggregates and leaves a sum of floats wrong ever after a huge value or a NaN. This starts afresh for each row.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, Signature};
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};

/// Wraps an aggregate so that it is computed from all rows of the frame each time.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Recomputed(pub Arc<AggregateUDF>);

impl AggregateUDFImpl for Recomputed {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field(&self, fields: &[FieldRef]) -> Result<FieldRef> {
        self.0.return_field(fields)
    }

    fn aliases(&self) -> &[String] {
        self.0.aliases()
    }

    fn groups_accumulator_supported(&self, call: AccumulatorArgs) -> bool {
        self.0.groups_accumulator_supported(call)
    }

    fn create_groups_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        self.0.create_groups_accumulator(call)
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let builder =
            AggregateExprBuilder::new(self.0.clone(), call.exprs.to_vec()).schema(Arc::new(Schema::clone(call.schema)));
        Ok(Box::new(FrameAccumulator { aggregate: builder.alias(call.name).build()?, rows: VecDeque::new() }))
    }
}

#[derive(Debug)]
struct FrameAccumulator {
    aggregate: AggregateFunctionExpr,
    /// The arguments' values, in runs of rows.
    rows: VecDeque<Vec<ArrayRef>>,
}

impl Accumulator for FrameAccumulator {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.rows.push_back(values.to_vec());
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let mut count = values[0].len();
        while let Some(run) = self.rows.pop_front_if(|_| count > 0) {
            let dropped = count.min(run[0].len());
            count -= dropped;
            if dropped < run[0].len() {
                self.rows.push_front(run.iter().map(|values| values.slice(dropped, values.len() - dropped)).collect());
            }
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut accumulator = self.aggregate.create_accumulator()?;
        for run in &self.rows {
            accumulator.update_batch(run)?;
        }
        accumulator.evaluate()
    }

    fn size(&self) -> usize {
        self.rows.len() * size_of::<Vec<ArrayRef>>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        datafusion::common::internal_err!("a window is never computed in parts")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        self.state().map(drop)
    }
}
