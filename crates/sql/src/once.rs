//! A value that an expression uses in several places, but that is computed once, and only for the rows that need it.
//!
//! Many of Spark's functions are built by repeating an argument: `nullif(a, b)` is `case when a = b then null else a
//! end`. Two copies of a random value would disagree, two copies of a Python call would cost double, and copies of
//! copies would fill the memory. So the plan holds `once(value, body)`, and the body holds references to the value.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array, new_empty_array};
use datafusion::arrow::compute::{interleave, take_arrays};
use datafusion::arrow::datatypes::{DataType, UInt32Type};
use datafusion::common::exec_err;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use serde::{Deserialize, Serialize};

use crate::kernel::any_count;
use crate::sealed::{evaluate, numbered_batch};
use crate::value::{Site, Value};

/// An expression of more parts than this is not copied.
const MAX_COPIED_PARTS: usize = 100;

static SIGNATURE: LazyLock<Signature> = LazyLock::new(any_count);

/// The two functions that stand for a shared value in a plan. `name` ties a reference to its definition.
#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Once {
    /// Its arguments are the value and the body.
    Definition { name: u64 },
    Reference {
        name: u64,
        #[serde(with = "runtime::wire")]
        data_type: DataType,
    },
}

/// The parts of a call of [`Once::Definition`].
pub struct Definition<'a> {
    name: u64,
    value: &'a Expr,
    body: &'a Expr,
}

impl<'a> Definition<'a> {
    pub fn of(expression: &'a Expr) -> Option<Self> {
        let Expr::ScalarFunction(call) = expression else { return None };
        match (call.func.inner().downcast_ref()?, &call.args[..]) {
            (Once::Definition { name }, [value, body]) => Some(Self { name: *name, value, body }),
            _ => None,
        }
    }

    /// Returns the body with references that compute the value on demand. They look it up for the rows of `batch`
    /// whose numbers `row_number` gives.
    pub fn body_over(&self, batch: &RecordBatch, data_type: DataType, row_number: Expr) -> DataFusionResult<Expr> {
        let known = ComputedRows { places: vec![None; batch.num_rows()], parts: Vec::new() };
        let memo = Memo { value: self.value.clone(), data_type, batch: batch.clone(), known: Mutex::new(known) };
        replace_references(self.body.clone(), self.name, &ScalarUDF::new_from_impl(memo).call(vec![row_number]))
    }

    pub fn value(&self) -> &Expr {
        self.value
    }
}

/// Equal expressions get equal names, so that an item of the select list still matches its twin in `group by`.
fn name_of(value: &Expr) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

/// Returns a reference to the value, for the body of [`define`].
pub fn reference(value: &Value) -> Expr {
    let reference = Once::Reference { name: name_of(&value.expr), data_type: value.data_type.clone() };
    ScalarUDF::new_from_impl(reference).call(Vec::new())
}

pub fn define(value: Expr, body: Expr) -> Expr {
    ScalarUDF::new_from_impl(Once::Definition { name: name_of(&value) }).call(vec![value, body])
}

fn referred_name(part: &Expr) -> Option<u64> {
    let Expr::ScalarFunction(call) = part else { return None };
    match call.func.inner().downcast_ref()? {
        Once::Reference { name, .. } => Some(*name),
        Once::Definition { .. } => None,
    }
}

fn replace_references(body: Expr, name: u64, replacement: &Expr) -> DataFusionResult<Expr> {
    let replace = |part: Expr| {
        Ok(if referred_name(&part) == Some(name) {
            Transformed::new(replacement.clone(), true, TreeNodeRecursion::Jump)
        } else if Definition::of(&part).is_some_and(|inner| inner.name == name) {
            Transformed::new(part, false, TreeNodeRecursion::Jump)
        } else {
            Transformed::no(part)
        })
    };
    Ok(body.transform_down(replace)?.data)
}

/// Whether a row may evaluate the reference more than once. A lambda does so for each element.
fn is_repeated(body: &Expr, name: u64) -> DataFusionResult<bool> {
    let is_reference = |part: &Expr| Ok(referred_name(part) == Some(name));
    let mut uses = 0;
    body.apply(|part| {
        if let Expr::Lambda(lambda) = part {
            uses += 2 * usize::from(lambda.body.exists(is_reference)?);
            return Ok(TreeNodeRecursion::Jump);
        }
        uses += usize::from(is_reference(part)?);
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(uses > 1)
}

impl Site {
    /// Returns what `build` makes of the values. `build` may use each value many times: one that is volatile or large
    /// is still computed only once.
    pub fn computing_once(
        &self,
        values: Vec<Value>,
        build: impl FnOnce(Vec<Value>) -> base::Result<Value>,
    ) -> base::Result<Value> {
        let (mut given, mut shared) = (Vec::new(), Vec::new());
        for mut value in values {
            if value.expr.is_volatile() || crate::value::count_parts(&value.expr, |_| true) > MAX_COPIED_PARTS {
                // A function may need a constant argument to be a literal.
                value = value.folded();
                if value.literal().is_none() {
                    let reference = reference(&value);
                    shared.push(std::mem::replace(&mut value.expr, reference));
                }
            }
            given.push(value);
        }
        let Value { mut expr, data_type } = build(given)?;
        for value in shared {
            let name = name_of(&value);
            expr =
                if is_repeated(&expr, name)? { define(value, expr) } else { replace_references(expr, name, &value)? };
        }
        Ok(Value::new(expr, data_type))
    }

    /// Calls a scalar function with arguments that the user wrote.
    pub fn call_once(&self, name: &str, arguments: Vec<Value>) -> base::Result<Value> {
        self.computing_once(arguments, |arguments| self.call(name, arguments))
    }
}

impl ScalarUDFImpl for Once {
    fn name(&self) -> &str {
        match self {
            Self::Definition { .. } => "once",
            Self::Reference { .. } => "once_value",
        }
    }

    fn signature(&self) -> &Signature {
        &SIGNATURE
    }

    fn return_type(&self, arguments: &[DataType]) -> DataFusionResult<DataType> {
        match (self, arguments) {
            (Self::Reference { data_type, .. }, _) | (_, [_, data_type]) => Ok(data_type.clone()),
            _ => exec_err!("a shared value has lost its body"),
        }
    }

    /// This keeps the optimiser from computing a part of the value or the body in advance.
    fn short_circuits(&self) -> bool {
        true
    }

    /// Only a sealed expression can evaluate these functions. The optimiser tries, and takes an error for "unknown".
    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        exec_err!("a shared value is not known here")
    }
}

/// A function from the numbers of a batch's rows to the shared value in those rows.
#[derive(Debug)]
struct Memo {
    value: Expr,
    data_type: DataType,
    batch: RecordBatch,
    known: Mutex<ComputedRows>,
}

#[derive(Debug)]
struct ComputedRows {
    /// For each row that is computed, the index of its array in `parts` and its index in that array.
    places: Vec<Option<(usize, usize)>>,
    parts: Vec<ArrayRef>,
}

impl Memo {
    fn values_at(&self, rows: &[u32]) -> DataFusionResult<ArrayRef> {
        if rows.is_empty() {
            return Ok(new_empty_array(&self.data_type));
        }
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        let ComputedRows { places, parts } = &mut *known;
        let mut missing = Vec::new();
        for &row in rows {
            if places[row as usize].is_none() {
                places[row as usize] = Some((parts.len(), missing.len()));
                missing.push(row);
            }
        }
        if !missing.is_empty() {
            let missing = UInt32Array::from(missing);
            let batch = numbered_batch(take_arrays(self.batch.columns(), &missing, None)?, missing.len())?;
            parts.push(evaluate(&self.value, &batch)?);
        }
        let wanted: Vec<_> = rows.iter().filter_map(|&row| places[row as usize]).collect();
        match &parts[..] {
            [only] if wanted.iter().map(|(_, at)| *at).eq(0..only.len()) => Ok(only.clone()),
            _ => Ok(interleave(&parts.iter().map(Arc::as_ref).collect::<Vec<_>>(), &wanted)?),
        }
    }
}

impl PartialEq for Memo {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Memo {}

impl Hash for Memo {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}

impl ScalarUDFImpl for Memo {
    fn name(&self) -> &str {
        "once_value"
    }

    fn signature(&self) -> &Signature {
        static VOLATILE: LazyLock<Signature> = LazyLock::new(|| Signature::any(1, Volatility::Volatile));
        &VOLATILE
    }

    fn return_type(&self, _: &[DataType]) -> DataFusionResult<DataType> {
        Ok(self.data_type.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        let rows = call.args[0].to_array(call.number_rows)?;
        match rows.as_primitive_opt::<UInt32Type>() {
            Some(rows) => self.values_at(rows.values()).map(ColumnarValue::Array),
            None => exec_err!("a shared value is not known here"),
        }
    }
}
