//! Shows a session to connectors and extensions.

use std::sync::Arc;

use async_trait::async_trait;
use base::options::Name;
use base::{Error, Result, Text};
use connector::{Connection, Host, Printer, ResourceId, Scripts};
use datafusion::arrow::datatypes::Fields;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, LogicalPlan};
use runtime::plan::Runner;

use crate::events::Event;
use crate::session::Session;

pub struct StatementHost<'a> {
    pub session: &'a Session,
    pub later_plans: &'a [LogicalPlan],
}

impl<'a> StatementHost<'a> {
    pub fn new(session: &'a Session) -> Self {
        Self { session, later_plans: &[] }
    }
}

#[async_trait]
impl Host for StatementHost<'_> {
    fn runner(&self) -> &dyn Runner {
        &self.session.runner
    }

    fn table(&self, name: &Name) -> Result<LogicalPlan> {
        self.session.catalog.table_named(name)
    }

    fn query(&self, sql: &str, input: LogicalPlan) -> Result<LogicalPlan> {
        let mut catalog = self.session.catalog.clone();
        catalog.tables.insert("input", Some(input));
        sql::plan_query(&sql.into(), &catalog)
    }

    fn select_list(&self, sql: &Text, input: &LogicalPlan, values: &[(String, Expr)]) -> Result<Vec<(String, Expr)>> {
        sql::plan_select_list(sql, input, values, &self.session.catalog)
    }

    fn expressions(&self, sql: &Text, input: &DFSchema, tables: &[(&str, &Fields)]) -> Result<Vec<Expr>> {
        sql::plan_expressions(sql, input, tables, &self.session.catalog)
    }

    fn variable(&self, name: &str) -> Result<Text> {
        self.session.variables.get(name)?.ok_or_else(|| Error::unchecked("it uses a variable that the run computes"))
    }

    fn connection(&self, name: &str) -> Result<Connection> {
        self.session.catalog.connection(name).map_err(|error| {
            let kinds = self.session.connectors.connection_kinds();
            let kind = kinds.first().map_or("…", |(kind, _)| kind);
            error.or_hint(format!("name one first, with `connect {kind} where url=\"…\" as NAME;`"))
        })
    }

    fn is_stream(&self) -> bool {
        self.session.stream_name().is_some()
    }

    fn stored_schema(&self, source: &ResourceId) -> Option<String> {
        self.session.streams.checkpoints.iter().find_map(|checkpoint| stream::stored_schema(checkpoint, source.name()))
    }

    fn later_plans(&self) -> &[LogicalPlan] {
        self.later_plans
    }

    fn printer(&self) -> Printer {
        let listener = self.session.listener.clone();
        Arc::new(move |rows| listener(Event::Rows(rows)))
    }

    fn scripts(&self) -> Box<dyn Scripts> {
        (self.session.as_scripts)(self.session.fork())
    }

    async fn before_change(&self, resource: &ResourceId) -> Result<()> {
        self.session.runner.before_change(resource).await
    }
}
