//! The names that an expression can see.

use base::{At, Error, Result, bail, error, names};
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast::{Ident, NamedWindowDefinition, TableAlias};
use runtime::plan;

use super::time_window::TimeWindow;
use super::volatile::SharedValues;
use super::{Binder, fresh};
use crate::value::{Site, Value};

/// A column under the names that the user sees, with the value that reads it in the plan.
#[derive(Clone)]
pub struct Column {
    pub table: Option<String>,
    pub name: String,
    pub value: Value,
    /// Whether `*` lists it.
    pub in_star: bool,
    /// Whether only `table.name` reaches this column, because a join's `using` has merged it with the other side's.
    pub needs_table: bool,
}

impl Column {
    pub fn new(name: String, value: Value) -> Self {
        Self { table: None, name, value, in_star: true, needs_table: false }
    }

    pub fn is_in(&self, table: &str) -> bool {
        self.table.as_ref().is_some_and(|own| names::same(own, table))
    }
}

/// A plan, and the names by which a query refers to its columns.
#[derive(Clone)]
pub struct Relation {
    pub plan: LogicalPlan,
    pub columns: Vec<Column>,
}

impl Relation {
    /// Wraps a plan whose columns have the names that the user sees.
    pub fn of(plan: LogicalPlan, table: Option<&str>) -> Result<Self> {
        let columns = plan.schema().fields().iter().zip(plan::columns(&plan));
        let columns =
            columns.map(|(field, expr)| Column::new(field.name().clone(), Value::new(expr, field.data_type().clone())));
        let columns = columns.collect();
        Ok(Self::select(plan, columns)?.named(table))
    }

    /// Computes the columns over `input`, each under a fresh name.
    pub fn select(input: LogicalPlan, mut columns: Vec<Column>) -> Result<Self> {
        let compute = |column: &mut Column| {
            let (name, reader) = fresh(&column.name, column.value.data_type.clone());
            std::mem::replace(&mut column.value, reader).expr.alias(name)
        };
        let expressions: Vec<_> = columns.iter_mut().map(compute).collect();
        Ok(Self { plan: plan::project(input, expressions)?, columns })
    }

    pub fn visible(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| column.in_star)
    }

    pub fn values(&self) -> Vec<Value> {
        self.visible().map(|column| column.value.clone()).collect()
    }

    pub fn named(mut self, table: Option<&str>) -> Self {
        self.columns.retain(|column| column.in_star);
        for column in &mut self.columns {
            column.table = table.map(str::to_owned);
        }
        self
    }

    pub fn aliased(self, alias: Option<&TableAlias>) -> Result<Self> {
        let Some(alias) = alias else { return Ok(self) };
        let mut relation = self.named(Some(&alias.name.value));
        rename(&mut relation.columns, alias.columns.iter().map(|column| &column.name).collect())?;
        Ok(relation)
    }
}

/// Gives the columns new names, if there are any.
pub fn rename(columns: &mut [Column], names: Vec<&Ident>) -> Result<()> {
    if !names.is_empty() && names.len() != columns.len() {
        bail!("there are {} names for {} columns", names.len(), columns.len());
    }
    for (column, name) in columns.iter_mut().zip(names) {
        column.name = name.value.clone();
    }
    Ok(())
}

/// Calls that need a plan node of their own, each with the value that will read its result.
#[derive(Default)]
pub struct Pending {
    pub calls: Vec<(Expr, Value)>,
    /// The calls' volatile arguments, of which a call may hold several copies.
    pub shared: SharedValues,
}

impl Pending {
    pub fn add(&mut self, call: Value) -> Value {
        if let Some((_, reader)) = self.calls.iter().find(|(known, _)| *known == call.expr) {
            return reader.clone();
        }
        let (_, reader) = fresh("", call.data_type);
        self.calls.push((call.expr, reader.clone()));
        reader
    }

    pub fn expressions(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.calls.iter_mut().map(|(call, _)| call)
    }

    pub fn aliased(&self) -> Vec<Expr> {
        self.calls.iter().map(|(call, reader)| call.clone().alias(reader.name())).collect()
    }

    pub fn is_used_by(&self, expression: &Expr) -> bool {
        expression.exists(|part| Ok(self.calls.iter().any(|(_, reader)| reader.expr == *part))).unwrap_or(false)
    }
}

/// A generator in a select list: the array to explode, and the names under which its results will be read.
pub struct Generator {
    pub array: Value,
    pub element: String,
    pub position: String,
    pub keeps_empty: bool,
}

/// What an expression can refer to, and the aggregates, windows and generators found while it is bound.
#[derive(Default)]
pub struct Scope<'a> {
    pub columns: &'a [Column],
    /// The items of the select list that can be referred to so far.
    pub aliases: Vec<Column>,
    /// Whether an alias hides an input column of the same name, as in `order by`.
    pub aliases_first: bool,
    /// The volatile values among the select's named items, sort keys and windows' arguments.
    pub shared: SharedValues,
    /// The parameters of the lambdas around the expression, innermost last.
    pub parameters: Vec<Column>,
    /// Whether the expression is part of a join's `on`.
    pub is_join: bool,
    pub named_windows: &'a [NamedWindowDefinition],
    pub time_window: Option<TimeWindow>,
    /// A pivot limits every aggregate to these rows.
    pub only_where: Option<Expr>,
    /// This and the next two fields are None where such calls are not allowed.
    pub aggregates: Option<Pending>,
    pub windows: Option<Pending>,
    pub generators: Option<Vec<Generator>>,
}

impl<'a> Scope<'a> {
    pub fn new(columns: &'a [Column]) -> Self {
        Self { columns, ..Self::default() }
    }

    /// Whether the value uses no aggregate and no window.
    pub fn is_plain(&self, value: &Value) -> bool {
        [&self.aggregates, &self.windows].into_iter().flatten().all(|pending| !pending.is_used_by(&value.expr))
    }
}

/// Finds the column that `parts` start with. Returns it with the number of parts that name it; the rest are its fields.
fn lookup<'a>(columns: &'a [Column], parts: &[&Ident]) -> Result<Option<(&'a Column, usize)>> {
    for used in (1..=parts.len().min(2)).rev() {
        let name = &parts[used - 1].value;
        let is_reachable =
            |column: &Column| if used == 2 { column.is_in(&parts[0].value) } else { !column.needs_table };
        let mut found: Vec<_> =
            columns.iter().filter(|column| names::same(&column.name, name) && is_reachable(column)).collect();
        found.dedup_by(|a, b| a.value == b.value);
        match found[..] {
            [] => {}
            [only] => return Ok(Some((only, used))),
            _ => {
                let tables: Vec<_> =
                    found.iter().filter_map(|column| Some(format!("{}.{name}", column.table.as_ref()?))).collect();
                let hint = if tables.iter().any(|table| *table != tables[0]) {
                    format!("write {}", tables.join(" or "))
                } else {
                    super::DUPLICATE_NAMES_HINT.into()
                };
                return Err(error!("the column `{name}` is ambiguous").hint(hint));
            }
        }
    }
    Ok(None)
}

impl Binder<'_> {
    /// Resolves a column or a field of one. Returns its name, as its source spells it, and its value.
    pub(super) fn resolve(&self, parts: &[&Ident], scope: &Scope) -> Result<(String, Value)> {
        let span = parts.iter().map(|part| part.span).reduce(|a, b| a.union(&b));
        let site = Site { clock: self.catalog.clock(), span: span.and_then(|span| crate::parse::span(self.sql, span)) };
        let own = if scope.aliases_first { [&scope.aliases, scope.columns] } else { [scope.columns, &scope.aliases] };
        let parameter = scope.parameters.iter().rposition(|parameter| names::same(&parameter.name, &parts[0].value));
        let own = parameter.map_or(own, |at| [&scope.parameters[at..=at], &[]]);
        for (level, columns) in own.into_iter().chain([&self.outer[..]]).enumerate() {
            let Some((column, used)) = lookup(columns, parts).at(site.span)? else { continue };
            let value = if level < own.len() { column.value.clone() } else { from_outside(column.value.clone())? };
            return parts[used..].iter().try_fold((column.name.clone(), value), |(_, value), field| {
                site.field(value, &field.value).at(site.span)
            });
        }
        let known = || scope.columns.iter().chain(&scope.aliases).chain(&self.outer);
        let error = match parts {
            [table, name, ..] if known().any(|column| column.is_in(&table.value)) => Error::unknown(
                "column",
                &name.value,
                known().filter(|column| column.is_in(&table.value)).map(|column| &column.name),
            ),
            [first, _, ..] => {
                let tables: std::collections::BTreeSet<_> =
                    known().filter_map(|column| column.table.as_ref()).collect();
                Error::unknown(
                    "table or column",
                    &first.value,
                    tables.into_iter().chain(known().map(|column| &column.name)),
                )
            }
            _ => Error::unknown("column", &parts[0].value, known().map(|column| &column.name)),
        };
        Err(error.at(site.span))
    }
}

/// Turns a column of the enclosing query into an outer reference.
fn from_outside(value: Value) -> Result<Value> {
    match value.expr {
        Expr::Column(own) => Ok(Value::new(
            Expr::OuterReferenceColumn(types::field(&own.name, value.data_type.clone()), own),
            value.data_type,
        )),
        _ => bail!("a subquery cannot read a function's parameter"),
    }
}
