//! The extension for the match operator.

use std::sync::Arc;

use base::{Result, Text};
use connector::{About, Context, Extension, Subject};
use datafusion::arrow::datatypes::Fields;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, LogicalPlan};
use operators::matching::{self, Binder, Condition, MatchOptions};

pub struct MatchExt;

impl Extension for MatchExt {
    type Options = MatchOptions;

    const ABOUT: About = About {
        name: "MatchExt",
        macro_name: "match",
        summary: "Finds the records that are one entity, and adds that entity's id to each.",
        example: r#"!match people "lower(email); phone; surname, born" -idCol record_id;"#,
        subject: Subject::Table,
    };

    const KEEPS_INPUT: bool = false;

    fn check(options: &MatchOptions) -> Result<()> {
        for (keys, condition) in &options.rules.0 {
            sql::check_expressions(keys)?;
            condition.iter().try_for_each(sql::check_expression)?;
        }
        Ok(())
    }

    async fn apply(&self, input: LogicalPlan, options: &MatchOptions, context: &Context<'_>) -> Result<LogicalPlan> {
        let previous = options.previous.as_ref().map(|name| context.table(name)).transpose()?;
        matching::run(input, options, previous, &SqlBinder(context), context.runner(), context.is_check).await
    }
}

struct SqlBinder<'a>(&'a Context<'a>);

impl Binder for SqlBinder<'_> {
    fn expressions(&self, sql: &Text, input: &DFSchema, tables: &[(&str, &Fields)]) -> Result<Vec<Expr>> {
        self.0.expressions(sql, input, tables)
    }

    fn compile(&self, condition: Expr, input: &DFSchema) -> Result<Condition> {
        Ok(Arc::new(sql::compile(condition, input)?))
    }
}
