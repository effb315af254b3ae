//! Spark SQL on DataFusion.
//!
//! A query is parsed in our own dialect ([`parse`]), and its tree is then rewritten as a DataFusion plan
//! ([`bind`]). That step resolves names in any letter case, applies Spark's rules for types ([`value`]), and picks
//! each function from a list of those known to give Spark's answer ([`functions`]). DataFusion's own SQL planner
//! is not used: it accepts much of Spark's SQL and answers differently. Whatever is not handled here is refused.
//!
//! The caller then optimises the plan with [`optimizer_rules`] and passes it to [`finish_plan`] ([`optimize`]). That
//! step wraps the expressions that we must evaluate ourselves ([`sealed`]), such as lambdas and values that are
//! computed only [`once`]. When the plan runs, each of our own scalar functions is a [`kernel`](mod@kernel) over a
//! batch. For a cluster, [`portable`] encodes the plan's functions, and an executor finds each kernel's code in a
//! registry ([`code`](mod@code)).

#[macro_use]
mod code;

mod bind;
mod compact_text;
mod functions;
mod kernel;
mod once;
mod operators;
mod optimize;
mod parse;
mod portable;
mod references;
mod sealed;
mod value;

pub use bind::{
    Catalog, SqlFunction, UserFunction, plan_condition, plan_expressions, plan_query, plan_select_list, repeatable,
};
pub use code::fingerprint;
pub use compact_text::compact_text;
pub use functions::{FunctionInfo, TIME_WINDOW, TIME_WINDOWS, function_list};
pub use optimize::{finish_plan, optimizer_rules};
pub use parse::{check_expression, check_expressions, check_query, check_select_list};
pub use portable::{ForeignFunctionCodec, FunctionCodec, for_cluster};
pub use references::tables_named;
pub use sealed::compile;
