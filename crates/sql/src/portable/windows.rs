//! DataFusion's encoding of a window leaves out `ignore nulls`, and that the optimiser has reversed it.

use std::sync::Arc;

use base::Result;
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::function::{ExpressionArgs, PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{
    Expr, LogicalPlan, PartitionEvaluator, Signature, WindowFunctionDefinition, WindowUDF, WindowUDFImpl,
};
use datafusion::physical_expr::PhysicalExpr;

/// A window function that carries its own `ignore nulls` setting, and that the optimiser cannot reverse.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct PortableWindow {
    pub function: Arc<WindowUDF>,
    pub ignores_nulls: bool,
    /// The `execution` crate learns the setting from this, since DataFusion's physical plan hides it.
    name: String,
}

impl PortableWindow {
    pub fn new(function: Arc<WindowUDF>, ignores_nulls: bool) -> Self {
        let name = [function.name(), if ignores_nulls { " ignore nulls" } else { "" }].concat();
        Self { function, ignores_nulls, name }
    }
}

/// Rewrites an optimised plan so that it means the same after encoding.
pub fn for_cluster(plan: LogicalPlan) -> Result<LogicalPlan> {
    let fix = |expression: Expr| {
        let Expr::WindowFunction(call) = expression else { return Ok(Transformed::no(expression)) };
        let WindowFunction { mut fun, params } = *call;
        if let WindowFunctionDefinition::WindowUDF(function) = &mut fun
            && function.inner().downcast_ref::<PortableWindow>().is_none()
        {
            *function = Arc::new(PortableWindow::new(function.clone(), false).into());
        }
        Ok(Transformed::yes(WindowFunction { fun, params }.into()))
    };
    Ok(plan.transform_up_with_subqueries(|node| node.map_expressions(|whole| whole.transform_up(fix)))?.data)
}

impl WindowUDFImpl for PortableWindow {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        self.function.signature()
    }

    fn expressions(&self, arguments: ExpressionArgs) -> Vec<Arc<dyn PhysicalExpr>> {
        self.function.expressions(arguments)
    }

    fn partition_evaluator(&self, call: PartitionEvaluatorArgs) -> DataFusionResult<Box<dyn PartitionEvaluator>> {
        let call = PartitionEvaluatorArgs::new(call.input_exprs(), call.input_fields(), false, self.ignores_nulls);
        self.function.partition_evaluator_factory(call)
    }

    fn field(&self, arguments: WindowUDFFieldArgs) -> DataFusionResult<FieldRef> {
        self.function.field(arguments)
    }

    fn sort_options(&self) -> Option<SortOptions> {
        self.function.sort_options()
    }

    fn coerce_types(&self, types: &[DataType]) -> DataFusionResult<Vec<DataType>> {
        self.function.coerce_types(types)
    }
}
