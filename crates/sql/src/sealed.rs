//! Expressions that we evaluate ourselves, and that DataFusion sees as one plain function.
//!
//! There are three kinds. DataFusion's physical optimiser would part a lambda from its parameters. It has no node
//! for a [shared value](crate::once). And it evaluates both sides of `and` and `or` for a whole batch, where Spark
//! evaluates the right side only if it matters, so that `n <> 0 and 1 / n > 2` cannot fail.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{and_kleene, filter_record_batch, or_kleene};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::create_physical_expr;
use datafusion::physical_expr_common::utils::scatter;
use datafusion_proto::logical_plan::from_proto::parse_expr;
use datafusion_proto::logical_plan::to_proto::serialize_expr;
use prost::Message;
use runtime::external;
use runtime::plan::column;
use runtime::wire::{self, Wire};

use crate::FunctionCodec;
use crate::kernel::{any_count, may_fail};
use crate::once::Definition;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Sealed {
    /// The expression, which reads the arguments as columns that are named by their positions.
    body: Expr,
    result_type: DataType,
    signature: Signature,
}

/// Returns the parts of an `and` or an `or` whose right side must wait for its left.
fn guarded(expression: &Expr) -> Option<&BinaryExpr> {
    match expression {
        Expr::BinaryExpr(both @ BinaryExpr { op: Operator::And | Operator::Or, right, .. }) if may_fail(right) => {
            Some(both)
        }
        _ => None,
    }
}

/// Seals each outermost part of the expression that is of one of the three kinds.
pub fn seal_parts(expression: Expr, input: &DFSchema) -> Result<Transformed<Expr>> {
    expression.transform_down(|part| {
        if !matches!(part, Expr::HigherOrderFunction(_)) && Definition::of(&part).is_none() && guarded(&part).is_none()
        {
            return Ok(Transformed::no(part));
        }
        let volatility = if part.is_volatile() { Volatility::Volatile } else { Volatility::Immutable };
        Ok(Transformed::new(seal(part, input, volatility)?, true, TreeNodeRecursion::Jump))
    })
}

/// Wraps the expression in a function. The physical optimiser does not move one that is volatile.
pub fn seal(expression: Expr, input: &DFSchema, volatility: Volatility) -> Result<Expr> {
    let result_type = expression.get_type(input)?;
    let mut arguments = Vec::new();
    let body = with_arguments(expression, &[], &mut arguments)?;
    let sealed = Sealed { body, result_type, signature: Signature { volatility, ..any_count() } };
    Ok(ScalarUDF::new_from_impl(sealed).call(arguments))
}

/// Moves all that the expression reads from outside to `arguments`. `bound` are the parameters of its own lambdas.
fn with_arguments(expression: Expr, bound: &[String], arguments: &mut Vec<Expr>) -> Result<Expr> {
    let replace = |part: Expr| {
        let replacement = match part {
            Expr::Lambda(mut lambda) => {
                *lambda.body = with_arguments(*lambda.body, &[bound, &lambda.params].concat(), arguments)?;
                Expr::Lambda(lambda)
            }
            Expr::LambdaVariable(ref variable) if bound.contains(&variable.name) => part,
            Expr::Column(_) | Expr::ScalarSubquery(_) | Expr::LambdaVariable(_) => {
                let at = arguments.iter().position(|known| *known == part).unwrap_or(arguments.len());
                if at == arguments.len() {
                    arguments.push(part);
                }
                column(at.to_string())
            }
            other => return Ok(Transformed::no(other)),
        };
        Ok(Transformed::new(replacement, true, TreeNodeRecursion::Jump))
    };
    Ok(expression.transform_down(replace)?.data)
}

/// Makes a batch whose columns are named by their positions.
pub fn numbered_batch(columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    types::numbered_batch(columns, rows).map_err(external)
}

/// Prepares a bound expression for evaluation outside a plan, over [numbered batches](numbered_batch).
pub fn compile(
    expression: Expr,
    input: &DFSchema,
) -> base::Result<impl Fn(&RecordBatch) -> base::Result<ArrayRef> + use<>> {
    let coerced = ExprSimplifier::new(SimplifyContext::default()).coerce(expression, input)?;
    Ok(move |batch: &RecordBatch| Ok(evaluate(&coerced, batch)?))
}

/// Evaluates an expression over a [numbered batch](numbered_batch).
pub fn evaluate(expression: &Expr, batch: &RecordBatch) -> Result<ArrayRef> {
    let schema = DFSchema::try_from(batch.schema())?;
    let rows = batch.num_rows();
    if let Some(definition) = Definition::of(expression) {
        let row_number = column(batch.num_columns().to_string());
        let body = definition.body_over(batch, definition.value().get_type(&schema)?, row_number)?;
        let row_numbers: ArrayRef = Arc::new(UInt32Array::from_iter_values(0..rows as u32));
        return evaluate(&body, &numbered_batch([batch.columns(), &[row_numbers]].concat(), rows)?);
    }
    if let Some(both) = guarded(expression) {
        return short_circuit(both, batch);
    }
    let open = expression.clone().map_children(|child| seal_parts(child, &schema))?.data;
    create_physical_expr(&open, &schema, &ExecutionProps::new(), &Default::default())?.evaluate(batch)?.to_array(rows)
}

fn short_circuit(BinaryExpr { left, op, right }: &BinaryExpr, batch: &RecordBatch) -> Result<ArrayRef> {
    let left = evaluate(left, batch)?;
    let left = left.as_boolean();
    let is_and = *op == Operator::And;
    let mut is_open = if is_and { left.values().clone() } else { !left.values() };
    if let Some(nulls) = left.nulls() {
        is_open = &is_open | &!nulls.inner();
    }
    let is_open = BooleanArray::new(is_open, None);
    let right = match is_open.true_count() {
        0 => return Ok(Arc::new(left.clone())),
        all if all == batch.num_rows() => evaluate(right, batch)?,
        _ => scatter(&is_open, &evaluate(right, &filter_record_batch(batch, &is_open)?)?)?,
    };
    let combine = if is_and { and_kleene } else { or_kleene };
    Ok(Arc::new(combine(left, right.as_boolean())?))
}

impl Sealed {
    pub fn encode(&self, functions: &FunctionCodec) -> base::Result<Vec<u8>> {
        let body = serialize_expr(&self.body, functions)?.encode_to_vec();
        wire::encode(&(body, self.result_type.pack()?))
    }

    pub fn decode(bytes: &[u8], functions: &FunctionCodec) -> base::Result<Self> {
        let (body, result_type): (Vec<u8>, _) = wire::decode(bytes)?;
        let body = parse_expr(&Message::decode(&body[..])?, &TaskContext::default(), functions)?;
        let volatility = if body.is_volatile() { Volatility::Volatile } else { Volatility::Immutable };
        Ok(Self { body, result_type: Wire::unpack(result_type)?, signature: Signature { volatility, ..any_count() } })
    }
}

impl ScalarUDFImpl for Sealed {
    fn name(&self) -> &str {
        "sealed"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.result_type.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let columns = call.args.iter().map(|argument| argument.to_array(call.number_rows)).collect::<Result<_>>()?;
        evaluate(&self.body, &numbered_batch(columns, call.number_rows)?).map(ColumnarValue::Array)
    }
}
