//! A Python function as a scalar function of DataFusion.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use base::time::{Tz, parse_zone};
use base::{Error, Result, Span, Text};
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility};
use runtime::external;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::watch::Readers;
use crate::wire::{self, Shape};
use crate::{source, worker};

/// The function is volatile, so that the optimiser neither copies a call nor makes one while it plans.
static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| Signature::user_defined(Volatility::Volatile));

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PythonFunction {
    /// Tells definitions apart, so that no two share their global variables.
    id: u64,
    name: String,
    code: Code,
    result_type: String,
    zone: String,
    #[serde(skip)]
    pub(crate) readers: Readers,
    #[serde(skip)]
    job: Option<Arc<dyn RemoteJob>>,
}

/// A job that this process runs for another one, such as a cluster's. Its Python calls are cancelled when it ends.
///
/// `has_ended` is polled from the threads that wait for Python, so it must return quickly.
pub trait RemoteJob: std::fmt::Debug + Send + Sync {
    fn has_ended(&self) -> bool;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Code {
    text: String,
    method: String,
    /// The position in the script of each line of the code.
    places: Vec<Option<Span>>,
}

#[derive(Deserialize)]
struct Failure {
    message: String,
    /// The line of the code that failed, counted from 1.
    line: Option<usize>,
}

/// Checks that the code compiles and has the method, and runs none of it.
pub fn check_code(code: &Text, method: &str) -> Result<()> {
    let code = Code::new(code, method)?;
    code.ask(json!({ "code": code.for_worker() }), Vec::new(), &|| true).map(drop)
}

impl Code {
    fn new(code: &Text, method: &str) -> Result<Self> {
        let code = source::escaped(code)?;
        Ok(Self { text: code.to_string(), method: method.to_owned(), places: source::places(&code) })
    }

    fn for_worker(&self) -> serde_json::Value {
        json!({ "text": self.text, "method": self.method })
    }

    fn ask(
        &self,
        request: serde_json::Value,
        mut parts: Vec<Buffer>,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Vec<Buffer>> {
        parts.push(Buffer::from_vec(serde_json::to_vec(&request)?));
        let mut answer = worker::exchange(&parts, is_wanted)?;
        match answer.pop().filter(|failure| !failure.is_empty()) {
            Some(failure) => Err(self.error(serde_json::from_slice(&failure)?)),
            None => Ok(answer),
        }
    }

    fn error(&self, Failure { message, line }: Failure) -> Error {
        let error = Error::new(message);
        let Some(at) = line.and_then(|line| line.checked_sub(1)) else { return error };
        match self.places.get(at).copied().flatten() {
            Some(place) => error.at(place),
            None => error.hint(format!(
                "see line {} of its code: {}",
                at + 1,
                self.text.lines().nth(at).unwrap_or_default().trim()
            )),
        }
    }
}

impl PythonFunction {
    /// `method` is the function in `code` that is called for each row. `zone` is that of any `timestamp_ltz`.
    pub fn new(name: &str, code: &Text, method: &str, result_type: &DataType, zone: Tz) -> Result<Self> {
        Ok(Self {
            id: fastrand::u64(..),
            name: name.to_owned(),
            code: Code::new(code, method)?,
            result_type: types::name(result_type),
            zone: zone.name().to_owned(),
            readers: Readers::default(),
            job: None,
        })
    }

    /// Ties the function's calls to `job`. A function that another process has sent needs this, since its readers are
    /// in that process.
    pub fn within(self, job: Arc<dyn RemoteJob>) -> Self {
        Self { job: Some(job), ..self }
    }

    /// Returns the Python function that the expression calls, or None if it is no such call.
    pub fn called_by(expression: &Expr) -> Option<&Self> {
        if let Expr::ScalarFunction(call) = expression { call.func.inner().downcast_ref() } else { None }
    }

    /// Returns the name of the Python function that is called, and the code that defines it.
    pub fn source(&self) -> (&str, &str) {
        (&self.code.method, &self.code.text)
    }

    /// Returns the type of a call's result. It is an error if Python has no type for one of the arguments.
    pub fn result_type(&self, arguments: &[DataType]) -> Result<DataType> {
        for argument in arguments {
            Shape::of(argument)?;
        }
        types::parse_type(&self.result_type, parse_zone(&self.zone)?)
    }

    fn compute(&self, call: &ScalarFunctionArgs) -> Result<ArrayRef> {
        let (mut parts, mut shapes) = (Vec::new(), Vec::new());
        let rows = call.number_rows;
        for argument in &call.args {
            shapes.push(Shape::of(&argument.data_type())?);
            wire::write(&argument.to_array(rows)?, &mut parts)?;
        }
        let result = Shape::of(call.return_type())?;
        let request = json!({
            "code": self.code.for_worker(),
            "id": self.id,
            "rows": rows,
            "arguments": shapes,
            "result": result,
        });
        let is_read = self.readers.still_wanted();
        let has_ended = || self.job.as_ref().is_some_and(|job| job.has_ended());
        let answer = self.code.ask(request, parts, &|| is_read() && !has_ended())?;
        wire::read(call.return_type(), rows, &mut answer.into_iter())
    }
}

impl PartialEq for PythonFunction {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for PythonFunction {}

impl Hash for PythonFunction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

impl ScalarUDFImpl for PythonFunction {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &SIGNATURE
    }

    fn coerce_types(&self, arguments: &[DataType]) -> datafusion::error::Result<Vec<DataType>> {
        Ok(arguments.to_vec())
    }

    fn return_type(&self, arguments: &[DataType]) -> datafusion::error::Result<DataType> {
        self.result_type(arguments).map_err(external)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::error::Result<ColumnarValue> {
        let named = |error: Error| external(error.within(format_args!("the function `{}` failed", self.name)));
        self.compute(&call).map(ColumnarValue::Array).map_err(named)
    }
}
