//! Finds the encoding of each node and function. The encodings stand beside them.

use std::sync::Arc;

use ballista_core::serde::BallistaPhysicalExtensionCodec;
use base::{Result, bail};
use data::external;
use data::step::StepExec;
use data::wire::{self, Wire};
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF, TypeSignature, WindowUDF};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::logical_plan::LogicalExtensionCodec;
use datafusion_proto::physical_plan::{AsExecutionPlan, PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use datafusion_proto::protobuf::PhysicalPlanNode;
use operators::OperatorExec;
use prost::Message;
use python::PythonFunction;
use sql::{Foreign, Functions};

use crate::fragment::{Fragment, Job, Workplace};
use crate::opening::Opening;

type Plan = Arc<dyn ExecutionPlan>;

/// Our nodes start with this and then their tag. No protobuf message, and so none of Ballista's nodes, starts so.
const OURS: u8 = 0;
const FRAGMENT: u8 = 0;
const OPENING: u8 = 1;
const OPERATOR: u8 = 2;
const STEP: u8 = 3;

const PARQUET_FUNCTION: u8 = 0;
const PYTHON_FUNCTION: u8 = 1;

#[derive(Clone, Debug, Default)]
pub struct Codec {
    /// Only an executor has one, and looks inside the fragments that it decodes.
    pub workplace: Option<Arc<Workplace>>,
    /// The job whose fragment is being decoded.
    pub job: Option<Job>,
}

pub fn encode(plan: Plan) -> Result<Vec<u8>> {
    Ok(PhysicalPlanNode::try_from_physical_plan(plan, &Codec::default())?.encode_to_vec())
}

impl Foreign for Codec {
    fn encode(&self, function: &ScalarUDF) -> Result<Option<Vec<u8>>> {
        let (tag, bytes) =
            match (function.inner().downcast_ref::<PythonFunction>(), &function.signature().type_signature) {
                (Some(python), _) => (PYTHON_FUNCTION, wire::encode(python)?),
                (_, TypeSignature::Exact(types)) if function.name() == files::PARQUET_CONVERSION => {
                    (PARQUET_FUNCTION, types[0].pack()?)
                }
                _ => return Ok(None),
            };
        Ok(Some([vec![tag], bytes].concat()))
    }

    fn decode(&self, bytes: &[u8]) -> Result<ScalarUDF> {
        match (bytes, self.job.clone()) {
            ([PARQUET_FUNCTION, from @ ..], _) => Ok(files::parquet_conversion(Wire::unpack(from.to_vec())?)),
            ([PYTHON_FUNCTION, python @ ..], None) => Ok(wire::decode::<PythonFunction>(python)?.into()),
            ([PYTHON_FUNCTION, python @ ..], Some(job)) => {
                Ok(wire::decode::<PythonFunction>(python)?.within(Arc::new(job)).into())
            }
            _ => bail!("unknown function"),
        }
    }
}

impl Codec {
    pub fn plan(&self, bytes: &[u8]) -> Result<Plan> {
        Ok(PhysicalPlanNode::decode(bytes)?.try_into_physical_plan(&TaskContext::default(), self)?)
    }

    fn functions(&self) -> Functions {
        Functions(Arc::new(self.clone()))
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
                    .map(|place| context.session_id().parse().map(|number| Job { number, place }));
                Arc::new(Fragment::decode(bytes, inputs.to_vec(), job.transpose()?)?)
            }
            (OPENING, []) => Opening::at(wire::decode(bytes)?)?,
            (OPERATOR, [input]) => Arc::new(OperatorExec::decode(bytes, input.clone())?),
            (STEP, [input]) => {
                StepExec::decode(bytes, input.clone(), &[&files::STEPS[..], &[database::READ_STEP]].concat())?
            }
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
