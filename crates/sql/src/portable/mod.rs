//! Encodes functions for another process. A name is not enough: DataFusion, datafusion-spark and we each have
//! a `concat`. So an encoding starts with a byte that says whose function it is.

mod windows;

use std::any::Any;
use std::sync::{Arc, LazyLock};

use base::{Result, bail, error};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::{TableReference, not_impl_err};
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::TaskContext;
use datafusion::functions_aggregate::all_default_aggregate_functions;
use datafusion::functions_window::all_default_window_functions;
use datafusion::logical_expr::{AggregateUDF, Extension, HigherOrderUDF, LogicalPlan, ScalarUDF, WindowUDF};
use datafusion_proto::logical_plan::LogicalExtensionCodec;
use runtime::{external, wire};
pub use windows::{PortableWindow, for_cluster};

use crate::functions::{Apply, LIBRARY_SCALARS, Recomputed, Sketch};
use crate::kernel::Kernel;
use crate::once::Once;
use crate::sealed::Sealed;

const LIBRARY: u8 = 0;
const KERNEL: u8 = 1;
const SEALED: u8 = 2;
const RECOMPUTED: u8 = 3;
const SKETCH: u8 = 4;
const FOREIGN: u8 = 5;
const ONCE: u8 = 6;

static AGGREGATES: LazyLock<Vec<Arc<AggregateUDF>>> = LazyLock::new(all_default_aggregate_functions);
static WINDOWS: LazyLock<Vec<Arc<WindowUDF>>> = LazyLock::new(all_default_window_functions);

/// The codec for the functions in a plan that is sent to another process.
#[derive(Clone, Debug)]
pub struct FunctionCodec(pub Arc<dyn ForeignFunctionCodec>);

/// Encodes and decodes the scalar functions that other crates define, such as those in Python.
///
/// The bytes are decoded in another process, so they must hold all that is needed to rebuild the function there.
pub trait ForeignFunctionCodec: std::fmt::Debug + Send + Sync {
    /// Encodes a function. Returns None if it is not one of this codec's, so that DataFusion's libraries are searched.
    fn encode(&self, function: &ScalarUDF) -> Result<Option<Vec<u8>>>;
    /// Rebuilds a function from the bytes that `encode` returned.
    fn decode(&self, bytes: &[u8]) -> Result<ScalarUDF>;
}

fn position<F>(library: &[Arc<F>], name: &str, is_it: impl Fn(&F) -> bool) -> Result<usize> {
    library.iter().position(|known| is_it(known)).ok_or_else(|| error!("executors lack the function `{name}`"))
}

fn at<F>(library: &[Arc<F>], position: usize) -> Result<Arc<F>> {
    library.get(position).cloned().ok_or_else(|| error!("unknown function"))
}

fn tagged(tag: u8, bytes: Vec<u8>) -> Vec<u8> {
    [vec![tag], bytes].concat()
}

impl FunctionCodec {
    fn encode_scalar(&self, function: &ScalarUDF) -> Result<Vec<u8>> {
        Ok(if let Some(kernel) = function.inner().downcast_ref::<Kernel>() {
            tagged(KERNEL, kernel.encode()?)
        } else if let Some(sealed) = function.inner().downcast_ref::<Sealed>() {
            tagged(SEALED, sealed.encode(self)?)
        } else if let Some(once) = function.inner().downcast_ref::<Once>() {
            tagged(ONCE, wire::encode(once)?)
        } else if let Some(foreign) = self.0.encode(function)? {
            tagged(FOREIGN, foreign)
        } else {
            tagged(LIBRARY, wire::encode(&position(&LIBRARY_SCALARS, function.name(), |known| known == function)?)?)
        })
    }

    fn decode_scalar(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        match bytes {
            [KERNEL, rest @ ..] => Ok(Arc::new(Kernel::decode(name, rest)?.into())),
            [SEALED, rest @ ..] => Ok(Arc::new(Sealed::decode(rest, self)?.into())),
            [ONCE, rest @ ..] => Ok(Arc::new(wire::decode::<Once>(rest)?.into())),
            [FOREIGN, rest @ ..] => self.0.decode(rest).map(Arc::new),
            [LIBRARY, rest @ ..] => at(&LIBRARY_SCALARS, wire::decode(rest)?),
            _ => bail!("unknown function `{name}`"),
        }
    }
}

fn encode_aggregate(function: &AggregateUDF) -> Result<Vec<u8>> {
    Ok(if let Some(Recomputed(inner)) = function.inner().downcast_ref() {
        tagged(RECOMPUTED, encode_aggregate(inner)?)
    } else if let Some(sketch) = function.inner().downcast_ref::<Sketch>() {
        tagged(SKETCH, wire::encode(&sketch.bits)?)
    } else {
        // The optimiser may have marked the function's input as sorted, so only its name and Rust type are compared.
        let kind = |function: &AggregateUDF| (function.inner().as_ref() as &dyn Any).type_id();
        // An alias of `array_agg` is only a hint, which executors have no use for.
        let is_list = function.name() == "array_agg";
        let is_it =
            |known: &AggregateUDF| known.name() == function.name() && (is_list || kind(known) == kind(function));
        tagged(LIBRARY, wire::encode(&position(&AGGREGATES, function.name(), is_it)?)?)
    })
}

fn decode_aggregate(bytes: &[u8]) -> Result<Arc<AggregateUDF>> {
    match bytes {
        [RECOMPUTED, rest @ ..] => Ok(Arc::new(Recomputed(decode_aggregate(rest)?).into())),
        [SKETCH, rest @ ..] => Ok(Arc::new(Sketch::new(wire::decode(rest)?).into())),
        [LIBRARY, rest @ ..] => at(&AGGREGATES, wire::decode(rest)?),
        _ => bail!("unknown aggregate function"),
    }
}

fn encode_window(function: &WindowUDF) -> Result<Vec<u8>> {
    let Some(PortableWindow { function, ignores_nulls, .. }) = function.inner().downcast_ref() else {
        bail!("executors lack the function `{}`", function.name());
    };
    wire::encode(&(position(&WINDOWS, function.name(), |known| known == &**function)?, ignores_nulls))
}

fn decode_window(bytes: &[u8]) -> Result<Arc<WindowUDF>> {
    let (position, ignores_nulls) = wire::decode(bytes)?;
    Ok(Arc::new(PortableWindow::new(at(&WINDOWS, position)?, ignores_nulls).into()))
}

fn write(encoded: Result<Vec<u8>>, out: &mut Vec<u8>) -> DataFusionResult<()> {
    out.extend(encoded.map_err(external)?);
    Ok(())
}

impl LogicalExtensionCodec for FunctionCodec {
    fn try_encode_udf(&self, function: &ScalarUDF, out: &mut Vec<u8>) -> DataFusionResult<()> {
        write(self.encode_scalar(function), out)
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> DataFusionResult<Arc<ScalarUDF>> {
        self.decode_scalar(name, bytes).map_err(external)
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, out: &mut Vec<u8>) -> DataFusionResult<()> {
        write(encode_aggregate(function), out)
    }

    fn try_decode_udaf(&self, _: &str, bytes: &[u8]) -> DataFusionResult<Arc<AggregateUDF>> {
        decode_aggregate(bytes).map_err(external)
    }

    fn try_encode_udwf(&self, function: &WindowUDF, out: &mut Vec<u8>) -> DataFusionResult<()> {
        write(encode_window(function), out)
    }

    fn try_decode_udwf(&self, _: &str, bytes: &[u8]) -> DataFusionResult<Arc<WindowUDF>> {
        decode_window(bytes).map_err(external)
    }

    fn try_encode_higher_order_function(&self, function: &HigherOrderUDF, out: &mut Vec<u8>) -> DataFusionResult<()> {
        let apply = (function.inner().as_ref() as &dyn Any).downcast_ref::<Apply>();
        write(apply.map_or_else(|| Err(error!("executors lack the function `{}`", function.name())), wire::encode), out)
    }

    fn try_decode_higher_order_function(&self, _: &str, bytes: &[u8]) -> DataFusionResult<Arc<HigherOrderUDF>> {
        Ok(Arc::new(HigherOrderUDF::new_from_impl(wire::decode::<Apply>(bytes).map_err(external)?)))
    }

    fn try_encode(&self, _: &Extension, _: &mut Vec<u8>) -> DataFusionResult<()> {
        no_plans()
    }

    fn try_decode(&self, _: &[u8], _: &[LogicalPlan], _: &TaskContext) -> DataFusionResult<Extension> {
        no_plans()
    }

    fn try_encode_table_provider(
        &self,
        _: &TableReference,
        _: Arc<dyn TableProvider>,
        _: &mut Vec<u8>,
    ) -> DataFusionResult<()> {
        no_plans()
    }

    fn try_decode_table_provider(
        &self,
        _: &[u8],
        _: &TableReference,
        _: SchemaRef,
        _: &TaskContext,
    ) -> DataFusionResult<Arc<dyn TableProvider>> {
        no_plans()
    }
}

fn no_plans<T>() -> DataFusionResult<T> {
    not_impl_err!("only physical plans are sent")
}
