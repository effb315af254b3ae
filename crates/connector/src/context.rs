//! What connectors and extensions can ask of the session.

use std::any::Any;
use std::ops::Deref;
use std::sync::Arc;

use async_trait::async_trait;
use base::options::Name;
use base::{Result, Span, Text};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Fields;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, LogicalPlan};
use runtime::plan::Runner;

use crate::resource::ResourceId;

/// What a `connect` statement gives a name to. Only the connector that made it knows its type.
pub type Connection = Arc<dyn Any + Send + Sync>;

/// Shows rows to the user.
pub type Printer = Arc<dyn Fn(&RecordBatch) + Send + Sync>;

/// The current statement, and through [`Deref`] the session that it runs in.
pub struct Context<'a> {
    pub host: &'a dyn Host,
    /// The text between the statement's backticks.
    pub path: &'a Text,
    /// The statement's place in the script, for errors that only the rows can show.
    pub span: Option<Span>,
    /// Whether the script is only being checked. Nothing may then be changed.
    pub is_check: bool,
}

impl<'a> Deref for Context<'a> {
    type Target = dyn Host + 'a;

    fn deref(&self) -> &Self::Target {
        self.host
    }
}

/// The session as a connector or an extension sees it during one statement.
///
/// The engine implements this trait. No method changes the session's tables, variables or connections.
#[async_trait]
pub trait Host: Sync {
    /// Returns the means to compute a plan's rows.
    fn runner(&self) -> &dyn Runner;

    /// Looks up one of the script's tables.
    fn table(&self, name: &Name) -> Result<LogicalPlan>;

    /// Plans Spark SQL in which `input` is the table of that name. Quote a user's names with [`base::names::quote`].
    fn query(&self, sql: &str, input: LogicalPlan) -> Result<LogicalPlan>;

    /// Plans a select list that reads the named `values` of `input`, and their fields. Returns each item with its name.
    fn select_list(&self, sql: &Text, input: &LogicalPlan, values: &[(String, Expr)]) -> Result<Vec<(String, Expr)>>;

    /// Plans expressions between commas. `tables` lists each table's name and columns, which are the columns of `input`
    /// in turn.
    fn expressions(&self, sql: &Text, input: &DFSchema, tables: &[(&str, &Fields)]) -> Result<Vec<Expr>>;

    /// Returns the value of a variable or a setting.
    fn variable(&self, name: &str) -> Result<Text>;

    /// Returns the connection that a `connect` statement gave this name.
    fn connection(&self, name: &str) -> Result<Connection>;

    /// Whether the script has set `streamName`.
    fn is_stream(&self) -> bool;

    /// Returns the schema that an earlier run inferred for a stream's source, if a checkpoint of this script has it.
    fn stored_schema(&self, source: &ResourceId) -> Option<String>;

    /// Lists the plans that can still run after this save. See [`crate::Connector::needs_later_plans`].
    fn later_plans(&self) -> &[LogicalPlan];

    fn printer(&self) -> Printer;

    /// Returns a copy of the session, in which a sink can run scripts later.
    fn scripts(&self) -> Box<dyn Scripts>;

    /// Copies the loaded tables that a change to `resource` would alter. An extension calls this before it changes
    /// anything. The engine does so for a sink.
    async fn before_change(&self, resource: &ResourceId) -> Result<()>;
}

/// Lets a sink run scripts, in which `table` has the given `name`. No run affects the session or a later run.
#[async_trait]
pub trait Scripts: Send + Sync {
    /// Checks the script's syntax and options.
    fn check(&self, script: &Text, name: &Name, table: LogicalPlan) -> Result<()>;

    async fn run(&self, script: &Text, name: &Name, table: LogicalPlan) -> Result<()>;
}
