//! `window(…)` in a select: a column that is added to its input, with a row for each window.

use std::ops::ControlFlow;

use base::{At, Result, error, names};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{NullHandling, UnnestOptions};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{self, Visit, Visitor};
use runtime::plan;

use super::scope::{Column, Relation, Scope};
use super::{Binder, calls, extend};
use crate::value::{Site, Value};

/// A call of `window`, and the column that stands for it.
#[derive(Clone)]
pub struct TimeWindow {
    call: Value,
    reader: Value,
}

impl TimeWindow {
    pub fn is_among(&self, values: &[Value]) -> bool {
        values.contains(&self.reader)
    }

    pub fn read(known: Option<&Self>, call: &Value) -> Result<Value> {
        match known {
            Some(known) if known.call == *call => Ok(known.reader.clone()),
            Some(_) => Err(error!("a select can have only one time window")),
            None => Err(error!("`window` belongs in `group by` or the select list")),
        }
    }
}

/// Finds the first call of `window` that is not in a subquery.
#[derive(Default)]
struct FirstCall {
    subqueries: usize,
}

impl Visitor for FirstCall {
    type Break = Box<ast::Function>;

    fn pre_visit_query(&mut self, _: &ast::Query) -> ControlFlow<Self::Break> {
        self.subqueries += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &ast::Query) -> ControlFlow<Self::Break> {
        self.subqueries -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expression: &ast::Expr) -> ControlFlow<Self::Break> {
        match expression {
            ast::Expr::Function(call) if self.subqueries == 0 && names::same(&call.name.to_string(), "window") => {
                ControlFlow::Break(Box::new(call.clone()))
            }
            _ => ControlFlow::Continue(()),
        }
    }
}

/// Hides from DataFusion which columns are unique. It would assume that they stay so when an unnest repeats rows.
fn forget_uniqueness(input: LogicalPlan, site: Site) -> Result<LogicalPlan> {
    if input.schema().functional_dependencies().is_empty() {
        return Ok(input);
    }
    let columns = plan::columns(&input).zip(input.schema().fields());
    let hidden =
        columns.map(|(own, field)| site.opaque(Value::new(own, field.data_type().clone())).expr.alias(field.name()));
    plan::project(input.clone(), hidden)
}

impl Binder<'_> {
    /// Adds the select's time window to `input`, if it has one. A row without a time is in no window.
    pub(super) fn time_window(&mut self, select: &ast::Select, input: &mut Relation) -> Result<Option<TimeWindow>> {
        let in_group_by = select.group_by.visit(&mut FirstCall::default()).break_value();
        let Some(written) = in_group_by.or_else(|| select.projection.visit(&mut FirstCall::default()).break_value())
        else {
            return Ok(None);
        };
        let site = self.site(&*written);
        let arguments = self.arguments(calls::arguments(&written)?, &mut Scope::new(&input.columns))?;
        let call = site.call("window", arguments).at(site.span)?;
        let (extended, mut readers) = extend(input.plan.clone(), [call.clone()])?;
        let mut reader = readers.remove(0);
        input.plan = match &call.data_type {
            DataType::List(window) => {
                reader.data_type = window.data_type().clone();
                let options = UnnestOptions::new().with_null_handling(NullHandling::Drop);
                LogicalPlanBuilder::from(forget_uniqueness(extended, site)?)
                    .unnest_column_with_options(datafusion::common::Column::new_unqualified(reader.name()), options)?
            }
            _ => LogicalPlanBuilder::from(extended).filter(Expr::is_not_null(reader.expr.clone()))?,
        }
        .build()?;
        if !input.columns.iter().any(|column| names::same(&column.name, "window")) {
            input.columns.push(Column { in_star: false, ..Column::new("window".to_owned(), reader.clone()) });
        }
        Ok(Some(TimeWindow { call, reader }))
    }
}
