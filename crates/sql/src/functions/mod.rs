//! The built-in functions. One is listed only if it gives Spark's answer.

mod aggregates;
mod arrays;
mod builders;
mod bytes;
mod calendar;
mod conditional;
mod distributions;
mod estimate;
mod hashes;
mod higher_order;
mod intervals;
mod java_regex;
mod json;
mod json_fit;
mod json_path;
mod json_tree;
mod lambda_parts;
mod maps;
mod math;
mod number_formats;
mod patterns;
mod pool;
mod printf;
mod rowwise;
mod sequence;
mod similarity;
mod sliding;
mod strictness;
mod structs;
mod text;
mod time;
mod time_windows;
mod urls;
mod windows;

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock};

pub use aggregates::{ALL_KEYS, Aggregation, Frame, INPUT_ORDER, SortKey};
pub use arrays::element_of;
use base::{Error, Result, bail, error};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::DFSchema;
use datafusion::logical_expr::{ExprSchemable, ScalarUDF};
use runtime::plan::column;
use types::{TEXT, TIMESTAMP};

pub use estimate::Sketch;
pub use higher_order::{Apply, apply, variable};
pub use sliding::Recomputed;
pub use strictness::check_types;
pub use time_windows::{TIME_WINDOW, TIME_WINDOWS};

use crate::kernel::Compute;
use crate::value::{Site, Value};

const FAMILIES: &[(&str, &[Function])] = &[
    ("Text", text::FUNCTIONS),
    ("Text", similarity::FUNCTIONS),
    ("Text", number_formats::FUNCTIONS),
    ("Text", urls::FUNCTIONS),
    ("Bytes and hashes", bytes::FUNCTIONS),
    ("Bytes and hashes", hashes::FUNCTIONS),
    ("Patterns", patterns::FUNCTIONS),
    ("Dates and times", time::FUNCTIONS),
    ("Dates and times", time_windows::FUNCTIONS),
    ("Dates and times", intervals::FUNCTIONS),
    ("Maths", math::FUNCTIONS),
    ("Conditions and casts", conditional::FUNCTIONS),
    ("Arrays", arrays::FUNCTIONS),
    ("Arrays", lambda_parts::FUNCTIONS),
    ("Maps", maps::FUNCTIONS),
    ("Structs", structs::FUNCTIONS),
    ("JSON", json::FUNCTIONS),
    ("Aggregates", aggregates::FUNCTIONS),
    ("Aggregates", distributions::FUNCTIONS),
    ("Aggregates", estimate::FUNCTIONS),
    ("Windows", windows::FUNCTIONS),
];

/// DataFusion's scalar functions, and then those of datafusion-spark, some of which have the same names.
pub static LIBRARY_SCALARS: LazyLock<Vec<Arc<ScalarUDF>>> = LazyLock::new(|| {
    let own =
        [datafusion::functions::all_default_functions(), datafusion::functions_nested::all_default_nested_functions()];
    [own.concat(), datafusion_spark::all_default_scalar_functions()].concat()
});

pub struct Function {
    /// The function's names, separated by spaces. A name that starts with `#` is internal, for other functions to call.
    names: &'static str,
    pub kind: Kind,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Scalar(fn(Call) -> Result<Value>),
    Aggregate(fn(&mut Aggregation) -> Result<Value>),
    Window(fn(&mut Aggregation) -> Result<Value>),
}

pub struct FunctionInfo {
    pub name: &'static str,
    pub family: &'static str,
}

const fn scalar(names: &'static str, bind: fn(Call) -> Result<Value>) -> Function {
    Function { names, kind: Kind::Scalar(bind) }
}

pub fn function_list() -> impl Iterator<Item = FunctionInfo> {
    let listed = FAMILIES.iter().flat_map(|&(family, functions)| {
        functions.iter().flat_map(|function| function.names.split(' ')).map(move |name| FunctionInfo { name, family })
    });
    let generators = crate::bind::GENERATORS.into_iter().map(|name| FunctionInfo { name, family: "Generators" });
    let with_lambdas = crate::bind::WITH_LAMBDAS.into_iter().map(|name| FunctionInfo { name, family: "With a lambda" });
    listed.filter(|function| !function.name.starts_with('#')).chain(generators).chain(with_lambdas)
}

pub fn find(name: &str) -> Option<&'static Function> {
    static BY_NAME: LazyLock<HashMap<&str, &Function>> = LazyLock::new(|| {
        let functions = FAMILIES.iter().flat_map(|(_, functions)| *functions);
        functions.flat_map(|function| function.names.split(' ').map(move |name| (name, function))).collect()
    });
    BY_NAME.get(name).copied()
}

impl Site {
    /// Calls a scalar function.
    pub fn call(&self, name: &str, arguments: Vec<Value>) -> Result<Value> {
        let Some(Function { kind: Kind::Scalar(bind), .. }) = find(name) else {
            bail!("`{name}` is not a scalar function")
        };
        let is_shown = !name.starts_with('#') && !name.ends_with("cast");
        let call = Call::new(name, arguments, *self);
        if bytes::counts_bytes(&call) { bytes::as_text(call) } else { bind(call) }
            .map_err(|error| if is_shown { error.within(name) } else { error })
    }

    /// Calls a function of datafusion-spark, or else of DataFusion.
    fn library(&self, name: &str, arguments: Vec<Value>) -> Result<Value> {
        static LIBRARY: LazyLock<HashMap<&str, &Arc<ScalarUDF>>> =
            LazyLock::new(|| LIBRARY_SCALARS.iter().map(|function| (function.name(), function)).collect());
        let function = LIBRARY.get(name).ok_or_else(|| error!("DataFusion has no function `{name}`"))?;
        let stand_ins = arguments
            .iter()
            .enumerate()
            .map(|(at, value)| if value.literal().is_some() { value.expr.clone() } else { column(at.to_string()) });
        let fields: Vec<_> = arguments
            .iter()
            .enumerate()
            .map(|(at, value)| types::field(at.to_string(), value.data_type.clone()))
            .collect();
        let data_type = function.call(stand_ins.collect()).get_type(&DFSchema::try_from(Schema::new(fields))?);
        let data_type = data_type.map_err(|_| wrong_types(&arguments))?;
        Ok(Value::new(function.call(arguments.into_iter().map(|value| value.expr).collect()), data_type))
    }
}

fn wrong_types(arguments: &[Value]) -> Error {
    error!("it does not take ({})", arguments.iter().map(Value::type_name).collect::<Vec<_>>().join(", "))
}

/// The type that a function coerces an argument to.
#[derive(Clone, Copy)]
pub enum Wants {
    Any,
    Text,
    Binary,
    Boolean,
    Int,
    Long,
    Double,
    Number,
    Timestamp,
    Array,
    Map,
}

/// One call, while it is planned.
pub struct Call<'a> {
    pub name: &'a str,
    pub arguments: Vec<Value>,
    pub site: Site,
}

impl<'a> Call<'a> {
    pub fn new(name: &'a str, arguments: Vec<Value>, site: Site) -> Self {
        Self { name, arguments, site }
    }

    fn count(&self, allowed: RangeInclusive<usize>) -> Result<()> {
        match (*allowed.start(), *allowed.end(), self.arguments.len()) {
            (_, _, given) if allowed.contains(&given) => Ok(()),
            (least, usize::MAX, given) => bail!("expected at least {least} arguments, found {given}"),
            (least, most, given) if least == most => bail!("expected {least} arguments, found {given}"),
            (least, most, given) => bail!("expected {least} to {most} arguments, found {given}"),
        }
    }

    fn coerce(&self, value: Value, wants: Wants) -> Result<Value> {
        let to = match (wants, &value.data_type) {
            (Wants::Any, _) | (Wants::Array, DataType::List(_)) | (Wants::Map, DataType::Map(..)) => return Ok(value),
            (Wants::Number, _) => return self.site.number(value),
            (Wants::Array, DataType::Null) => types::list_of(DataType::Null),
            (Wants::Map, DataType::Null) => types::map_of(TEXT, TEXT),
            (Wants::Array, _) => bail!("expected an array, found {}", value.type_name()),
            (Wants::Map, _) => bail!("expected a map, found {}", value.type_name()),
            (Wants::Binary, _) => DataType::Binary,
            (Wants::Text, _) => TEXT,
            (Wants::Boolean, _) => DataType::Boolean,
            (Wants::Int, _) => DataType::Int32,
            (Wants::Long, _) => DataType::Int64,
            (Wants::Double, _) => DataType::Float64,
            (Wants::Timestamp, _) => TIMESTAMP,
        };
        self.site.coerce(value, &to)
    }

    /// Requires exactly `N` arguments, and coerces each as `wants` says.
    fn take<const N: usize>(&self, wants: [Wants; N]) -> Result<[Value; N]> {
        self.count(N..=N)?;
        self.some(N, &wants)?.try_into().map_err(|_| wrong_types(&self.arguments))
    }

    /// Requires from `min` to `wants.len()` arguments, and coerces each as `wants` says.
    fn some(&self, min: usize, wants: &[Wants]) -> Result<Vec<Value>> {
        self.count(min..=wants.len())?;
        self.arguments.iter().zip(wants).map(|(value, wants)| self.coerce(value.clone(), *wants)).collect()
    }

    /// Requires at least `min` arguments. Coerces the leading ones as `first` says, and all others to `rest`.
    fn many(&self, min: usize, first: &[Wants], rest: Wants) -> Result<Vec<Value>> {
        self.count(min..=usize::MAX)?;
        let wants = first.iter().chain(std::iter::repeat(&rest));
        self.arguments.iter().zip(wants).map(|(value, wants)| self.coerce(value.clone(), *wants)).collect()
    }

    /// Fills in the optional arguments that are missing. The first default belongs to the argument at index `from`.
    fn defaults(mut self, from: usize, defaults: impl IntoIterator<Item = Value>) -> Self {
        if let Some(given) = self.arguments.len().checked_sub(from) {
            self.arguments.extend(defaults.into_iter().skip(given));
        }
        self
    }

    fn constant_text(&self, at: usize) -> Result<String> {
        let text = self.arguments.get(at).and_then(|value| Some(value.clone().folded().literal_text()?.to_owned()));
        text.ok_or_else(|| error!("argument {} must be constant text", at + 1))
    }

    fn first_type(&self) -> DataType {
        self.arguments.first().map_or(DataType::Null, |value| value.data_type.clone())
    }

    /// Calls another function with the same arguments.
    fn forward(self, name: &str) -> Result<Value> {
        self.site.call(name, self.arguments)
    }

    /// Calls the function of the same name in datafusion-spark, or else in DataFusion.
    fn library<const N: usize>(&self, wants: [Wants; N]) -> Result<Value> {
        self.site.library(self.name, self.take(wants)?.into())
    }

    fn kernel(
        &self,
        name: &'static str,
        arguments: impl IntoIterator<Item = Value>,
        result_type: DataType,
        compute: Compute,
    ) -> Result<Value> {
        Ok(self.site.kernel(name, arguments, result_type, compute))
    }
}
