//! Encodes and decodes plans. It picks the encoding of each node and function, which is defined beside that type.

use std::sync::Arc;

use ballista_core::serde::BallistaPhysicalExtensionCodec;
use base::{Result, bail};
use connector::Connectors;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF, WindowUDF};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::logical_plan::LogicalExtensionCodec;
use datafusion_proto::physical_plan::{AsExecutionPlan, PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use datafusion_proto::protobuf::PhysicalPlanNode;
use operators::OperatorExec;
use prost::Message;
use python::PythonFunction;
use runtime::external;
use runtime::outer_joins::ForgetConstantsExec;
use runtime::step::StepExec;
use runtime::wire;
use sql::{ForeignFunctionCodec, FunctionCodec};

use crate::fragment::{ClusterJob, ExecutorContext, Fragment};
use crate::opening::Opening;

type Plan = Arc<dyn ExecutionPlan>;

/// Tailrace's nodes start with this byte and then their tag. No protobuf message starts with it, so none of Ballista's
/// nodes does.
const OURS: u8 = 0;
const FRAGMENT: u8 = 0;
const OPENING: u8 = 1;
const OPERATOR: u8 = 2;
const STEP: u8 = 3;
const FORGET_CONSTANTS: u8 = 4;

/// This tag is followed by the position of the function's connector in the list.
const CONNECTOR_FUNCTION: u8 = 0;
const PYTHON_FUNCTION: u8 = 1;

#[derive(Clone, Debug, Default)]
pub struct Codec {
    /// These are needed only for what is inside a fragment.
    pub connectors: Connectors,
    /// Only an executor has this, and only an executor decodes the plans inside fragments.
    pub workplace: Option<Arc<ExecutorContext>>,
    /// The job whose fragment is being decoded.
    pub job: Option<ClusterJob>,
}

impl ForeignFunctionCodec for Codec {
    fn encode(&self, function: &ScalarUDF) -> Result<Option<Vec<u8>>> {
        if let Some(python) = function.inner().downcast_ref::<PythonFunction>() {
            return Ok(Some([vec![PYTHON_FUNCTION], wire::encode(python)?].concat()));
        }
        for (at, connector) in (0..=u8::MAX).zip(self.connectors.iter()) {
            if let Some(bytes) = connector.encode_function(function)? {
                return Ok(Some([vec![CONNECTOR_FUNCTION, at], bytes].concat()));
            }
        }
        Ok(None)
    }

    fn decode(&self, bytes: &[u8]) -> Result<ScalarUDF> {
        match (bytes, self.job.clone()) {
            ([CONNECTOR_FUNCTION, at, own @ ..], _)
                if let Some(connector) = self.connectors.iter().nth((*at).into()) =>
            {
                connector.decode_function(own)
            }
            ([PYTHON_FUNCTION, python @ ..], None) => Ok(wire::decode::<PythonFunction>(python)?.into()),
            ([PYTHON_FUNCTION, python @ ..], Some(job)) => {
                Ok(wire::decode::<PythonFunction>(python)?.within(Arc::new(job)).into())
            }
            _ => bail!("unknown function"),
        }
    }
}

impl Codec {
    pub fn encode_plan(&self, plan: Plan) -> Result<Vec<u8>> {
        Ok(PhysicalPlanNode::try_from_physical_plan(plan, self)?.encode_to_vec())
    }

    pub fn plan(&self, bytes: &[u8]) -> Result<Plan> {
        Ok(PhysicalPlanNode::decode(bytes)?.try_into_physical_plan(&TaskContext::default(), self)?)
    }

    fn functions(&self) -> FunctionCodec {
        FunctionCodec(Arc::new(self.clone()))
    }

    fn encode_ours(node: &Plan) -> Result<Option<(u8, Vec<u8>)>> {
        Ok(Some(if let Some(fragment) = node.downcast_ref::<Fragment>() {
            (FRAGMENT, fragment.encode())
        } else if let Some(opening) = node.downcast_ref::<Opening>() {
            (OPENING, wire::encode(&opening.place)?)
        } else if let Some(operator) = node.downcast_ref::<OperatorExec>() {
            (OPERATOR, operator.encode()?)
        } else if let Some(step) = node.downcast_ref::<StepExec>() {
            (STEP, step.encode()?)
        } else if node.is::<ForgetConstantsExec>() {
            (FORGET_CONSTANTS, Vec::new())
        } else {
            return Ok(None);
        }))
    }

    fn decode_ours(&self, tag: u8, bytes: &[u8], inputs: &[Plan], context: &TaskContext) -> Result<Plan> {
        Ok(match (tag, inputs) {
            (FRAGMENT, _) => {
                let job = self
                    .workplace
                    .clone()
                    .map(|place| context.session_id().parse().map(|number| ClusterJob { number, place }));
                Arc::new(Fragment::decode(bytes, inputs.to_vec(), job.transpose()?)?)
            }
            (OPENING, []) => Opening::at(wire::decode(bytes)?)?,
            (OPERATOR, [input]) => Arc::new(OperatorExec::decode(bytes, input.clone())?),
            (STEP, [input]) => {
                let steps: Vec<_> = self.connectors.iter().flat_map(|connector| connector.steps()).collect();
                StepExec::decode(bytes, input.clone(), &steps)?
            }
            (FORGET_CONSTANTS, [input]) => ForgetConstantsExec::over(input.clone()),
            _ => bail!("unknown plan node"),
        })
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        node: Plan,
        out: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> DataFusionResult<()> {
        match Self::encode_ours(&node).map_err(external)? {
            Some((tag, bytes)) => out.extend([OURS, tag].into_iter().chain(bytes)),
            None => BallistaPhysicalExtensionCodec::default().try_encode(node, out, converter)?,
        }
        Ok(())
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> DataFusionResult<Plan> {
        match bytes {
            [OURS, tag, rest @ ..] => self.decode_ours(*tag, rest, inputs, context).map_err(external),
            _ => BallistaPhysicalExtensionCodec::default().try_decode(bytes, inputs, context, converter),
        }
    }

    fn try_encode_udf(&self, function: &ScalarUDF, out: &mut Vec<u8>) -> DataFusionResult<()> {
        self.functions().try_encode_udf(function, out)
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> DataFusionResult<Arc<ScalarUDF>> {
        self.functions().try_decode_udf(name, bytes)
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, out: &mut Vec<u8>) -> DataFusionResult<()> {
        self.functions().try_encode_udaf(function, out)
    }

    fn try_decode_udaf(&self, name: &str, bytes: &[u8]) -> DataFusionResult<Arc<AggregateUDF>> {
        self.functions().try_decode_udaf(name, bytes)
    }

    fn try_encode_udwf(&self, function: &WindowUDF, out: &mut Vec<u8>) -> DataFusionResult<()> {
        self.functions().try_encode_udwf(function, out)
    }

    fn try_decode_udwf(&self, name: &str, bytes: &[u8]) -> DataFusionResult<Arc<WindowUDF>> {
        self.functions().try_decode_udwf(name, bytes)
    }
}
