//! Our own scalar functions, as DataFusion sees them.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use base::time::Tz;
use base::{Result, Span};
use datafusion::arrow::array::{ArrayRef, Datum, Scalar, new_null_array};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature, Volatility,
};
use runtime::external;
use runtime::wire::{self, Wire};

use crate::code::Code;
use crate::value::Value;

/// A constant is repeated afresh for a batch of at most this many rows.
const MIN_SHARED_ROWS: usize = 1024;

/// One batch of a function's arguments, already of the types that it asked for.
pub struct Batch<'a> {
    pub columns: &'a [ArrayRef],
    /// The arguments as DataFusion gave them, which tells the constants.
    given: &'a [ColumnarValue],
    pub rows: usize,
    pub result_type: &'a DataType,
    pub zone: Tz,
}

impl Batch<'_> {
    /// Returns an argument for one of Arrow's kernels, which are faster if they know a constant as one.
    pub fn datum(&self, at: usize) -> Box<dyn Datum> {
        match self.given[at] {
            ColumnarValue::Scalar(_) if self.rows > 1 => Box::new(Scalar::new(self.columns[at].slice(0, 1))),
            _ => Box::new(self.columns[at].clone()),
        }
    }
}

pub type Compute = &'static Code;

/// Returns a signature that accepts any arguments, for a function whose arguments the binder has checked.
pub fn any_count() -> Signature {
    Signature::one_of(vec![TypeSignature::Nullary, TypeSignature::VariadicAny], Volatility::Immutable)
}

/// Whether evaluating the expression can raise an error, so that it may be evaluated only where the query asks for it.
pub fn may_fail(expression: &Expr) -> bool {
    let can_raise = |part: &Expr| {
        Ok(match part {
            Expr::ScalarFunction(call) => !matches!(Kernel::of(call), Some(own) if own.never_fails()),
            other => matches!(other, Expr::HigherOrderFunction(_)),
        })
    };
    expression.exists(can_raise).unwrap_or(true)
}

/// Returns the value that an expression only puts into the form in which it is compared.
pub fn compared_value(expression: &Expr) -> &Expr {
    match expression {
        Expr::ScalarFunction(call) if Kernel::of(call).is_some_and(|own| own.name == "comparable") => &call.args[0],
        other => other,
    }
}

/// Whether the expression draws random values.
pub fn is_random(expression: &Expr) -> bool {
    let draws = |part: &Expr| {
        Ok(matches!(part, Expr::ScalarFunction(call) if Kernel::of(call).is_some_and(|own| own.draw.is_some())))
    };
    expression.exists(draws).unwrap_or(true)
}

/// A scalar function of our own. Its name, with its types, says which code runs.
#[derive(Debug)]
pub struct Kernel {
    name: Cow<'static, str>,
    argument_types: Vec<DataType>,
    result_type: DataType,
    zone: Tz,
    compute: Compute,
    span: Option<Span>,
    /// For a random function, a number that tells this call from every other.
    draw: Option<u64>,
    signature: Signature,
    /// Each constant argument as a column, which later batches share.
    constants: Mutex<Vec<(ScalarValue, ArrayRef)>>,
}

impl Kernel {
    pub fn new(name: &'static str, compute: Compute, result_type: DataType, zone: Tz, span: Option<Span>) -> Self {
        let name = name.into();
        let signature = any_count();
        Self {
            name,
            argument_types: Vec::new(),
            result_type,
            zone,
            compute,
            span,
            draw: None,
            signature,
            constants: Mutex::default(),
        }
    }

    /// Marks the function as one that gives other values at each evaluation.
    pub fn random(self) -> Self {
        static DRAWS: AtomicU64 = AtomicU64::new(0);
        self.with_draw(Some(DRAWS.fetch_add(1, Ordering::Relaxed)))
    }

    fn with_draw(mut self, draw: Option<u64>) -> Self {
        if draw.is_some() {
            self.signature.volatility = Volatility::Volatile;
        }
        Self { draw, ..self }
    }

    pub fn call(self, arguments: impl IntoIterator<Item = Value>) -> Value {
        let (arguments, argument_types) = arguments.into_iter().map(|own| (own.expr, own.data_type)).unzip();
        let result_type = self.result_type.clone();
        Value::new(ScalarUDF::new_from_impl(Self { argument_types, ..self }).call(arguments), result_type)
    }

    fn of(call: &ScalarFunction) -> Option<&Self> {
        call.func.inner().downcast_ref()
    }

    fn never_fails(&self) -> bool {
        matches!(&*self.name, "opaque" | "comparable" | "choose" | "size" | "substring substr" | "left" | "#characters")
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        let argument_types = self.argument_types.iter().map(Wire::pack).collect::<Result<Vec<_>>>()?;
        let result_type = self.result_type.pack()?;
        let zone = self.zone.pack()?;
        wire::encode(&(self.compute.place, argument_types, result_type, zone, self.span, self.draw))
    }

    pub fn decode(name: &str, bytes: &[u8]) -> Result<Self> {
        let (place, argument_types, result_type, zone, span, draw): (String, Vec<_>, _, _, _, _) = wire::decode(bytes)?;
        let argument_types = argument_types.into_iter().map(Wire::unpack).collect::<Result<_>>()?;
        let kernel = Self::new("", Code::at(&place)?, Wire::unpack(result_type)?, Wire::unpack(zone)?, span);
        Ok(Self { name: name.to_owned().into(), argument_types, ..kernel }.with_draw(draw))
    }

    fn identity(&self) -> (&str, &DataType, Tz, Option<u64>) {
        (&self.name, &self.result_type, self.zone, self.draw)
    }

    /// Makes a column of an argument. The optimiser tries functions on a null without a type, which gets its type here.
    fn column(&self, at: usize, argument: &ColumnarValue, rows: usize) -> datafusion::error::Result<ArrayRef> {
        match (argument, self.argument_types.get(at)) {
            (_, Some(expected)) if argument.data_type().is_null() => Ok(new_null_array(expected, rows)),
            (ColumnarValue::Scalar(value), _) if rows > MIN_SHARED_ROWS => self.constant_column(value, rows),
            _ => argument.to_array(rows),
        }
    }

    fn constant_column(&self, value: &ScalarValue, rows: usize) -> datafusion::error::Result<ArrayRef> {
        let mut constants = self.constants.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, column)) = constants
            .iter()
            .find(|(known, column)| known == value && column.len() >= rows && known.data_type() == value.data_type())
        {
            return Ok(column.slice(0, rows));
        }
        // A plan outlives its run, so it must not keep much.
        constants.retain(|(known, _)| known != value);
        constants.truncate(self.argument_types.len());
        let column = value.to_array_of_size(rows)?;
        if !column.data_type().is_nested() {
            constants.push((value.clone(), column.clone()));
        }
        Ok(column)
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl ScalarUDFImpl for Kernel {
    fn name(&self) -> &str {
        &self.name
    }

    fn schema_name(&self, arguments: &[Expr]) -> datafusion::error::Result<String> {
        let arguments: Vec<_> = arguments.iter().map(|argument| argument.schema_name().to_string()).collect();
        Ok(format!("{}({})::{}", self.name, arguments.join(", "), self.result_type))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::error::Result<DataType> {
        Ok(self.result_type.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::error::Result<ColumnarValue> {
        let is_constant = self.draw.is_none()
            && call.number_rows > 0
            && call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_)));
        let rows = if is_constant { 1 } else { call.number_rows };
        let columns = call.args.iter().enumerate().map(|(at, argument)| self.column(at, argument, rows));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        let batch =
            Batch { columns: &columns, given: &call.args, rows, result_type: &self.result_type, zone: self.zone };
        let result = (self.compute.compute)(&batch).map_err(|error| external(error.at(self.span)))?;
        Ok(if is_constant {
            ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?)
        } else {
            ColumnarValue::Array(result)
        })
    }
}
