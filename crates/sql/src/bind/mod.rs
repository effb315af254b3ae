//! Rewrites Spark SQL's tree as a DataFusion plan.
//!
//! Inside a plan every column has a name of its own, such as `price#17`. The names that the user sees live in a
//! [`Relation`] beside the plan, so letter case, qualifiers and self-joins never reach DataFusion.

mod calls;
mod correlation;
mod expression;
mod from;
mod grouping;
mod lambdas;
mod literal;
mod naming;
mod pivot;
mod query;
mod recursion;
mod scope;
mod select;
mod subquery;
mod time_window;
mod volatile;
mod window;

use base::time::Clock;
use base::{At, Result, Text, bail, error, names};
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, ScalarUDF};
use datafusion::sql::sqlparser::ast::{self, Spanned};
pub(crate) use from::GENERATORS;
pub(crate) use lambdas::WITH_LAMBDAS;
use runtime::plan::{self, column};
use scope::{Column, Relation, Scope};
pub(crate) use subquery::has_subquery;
pub use volatile::repeatable;

use crate::parse;
use crate::value::{Site, Value};

pub(crate) const DUPLICATE_NAMES_HINT: &str =
    "names ignore letter case; give each a name of its own, or load with `schema`";
const MAX_DEPTH: usize = 1000;
/// An alias, a common table or a script's function is copied wherever it is used, so a few lines can grow
/// exponentially. This limit and the next bound that growth.
const MAX_PARTS: usize = 50_000;
const MAX_COPIES: usize = 2000;
/// DataFusion's time to plan doubles with each level of nested subqueries or lambdas.
const MAX_NESTED_SUBQUERIES: usize = 5;
const MAX_NESTED_LAMBDAS: usize = 8;

/// Supplies the tables, functions and clock that a query is bound against.
///
/// The binder may call each method many times for one query, and the answers must stay the same meanwhile.
pub trait Catalog {
    /// Returns the plan of a table, with the column names that the user sees. Fails if there is no such table. `name`
    /// is spelt as in the query, so the lookup must ignore case.
    fn table(&self, name: &str) -> Result<LogicalPlan>;
    /// Returns the script's functions in order of definition. A function hides built-in and earlier ones of its name.
    fn functions(&self) -> &[UserFunction];
    /// Returns the time that `now()` gives, in the session's time zone.
    fn clock(&self) -> Clock;
}

/// A function that a script defines.
#[derive(Clone)]
pub enum UserFunction {
    Sql(SqlFunction),
    /// A function that another crate computes, such as one in Python.
    External(ScalarUDF),
}

impl UserFunction {
    pub fn name(&self) -> &str {
        match self {
            Self::Sql(function) => &function.name,
            Self::External(function) => function.name(),
        }
    }
}

/// A function that a script defines as an expression over parameters. It is inlined where it is called.
#[derive(Clone)]
pub struct SqlFunction {
    pub name: String,
    pub parameters: Vec<String>,
    pub body: Text,
    pub result_type: Option<DataType>,
}

impl SqlFunction {
    /// Checks that the body uses only its parameters and known functions, as far as can be told without their types.
    pub fn check(&self) -> Result<()> {
        if let Some(name) = names::repeated(self.parameters.iter().map(String::as_str)) {
            bail!("the parameter `{name}` is listed twice");
        }
        parse::check_expression(&self.body)
    }
}

type Parameters<'a> = &'a dyn Fn(&str) -> Result<Expr>;

struct CommonTable {
    name: String,
    relation: Relation,
    /// The number of uses of other common tables and of the script's functions inside this table.
    copies: usize,
}

struct Binder<'a> {
    catalog: &'a dyn Catalog,
    /// The catalog's functions that may be called here. A function's body sees only those defined before it.
    functions: &'a [UserFunction],
    sql: &'a Text,
    /// Resolves `:name`. It is set only while a condition is planned.
    parameters: Option<Parameters<'a>>,
    common_tables: Vec<CommonTable>,
    /// Uses of common tables and of the script's functions, counting those inside them.
    copies: usize,
    /// The columns of the query directly around this one.
    outer: Vec<Column>,
    has_subqueries: bool,
    /// How many subqueries are around the expression, not counting those in `from`.
    subqueries: usize,
    /// How many lambdas are around the expression, counting those around a call of the script's function.
    lambdas: usize,
    depth: usize,
}

/// Parses and binds a query. The plan is not yet optimised, and its columns have the names that the user sees.
pub fn plan_query(sql: &Text, catalog: &dyn Catalog) -> Result<LogicalPlan> {
    let mut binder = Binder::new(sql, catalog);
    let relation = binder.query(&*parse::query(sql)?)?;
    let named = relation.visible().map(|column| column.value.expr.clone().alias(&column.name));
    let fields: Vec<_> = relation.visible().map(|column| types::field(&column.name, DataType::Null)).collect();
    types::refuse_repeats(&fields)?;
    binder.finish(plan::project(relation.plan.clone(), named)?)
}

/// Plans a condition as one boolean column, with a row for each row of `table`, or one row if there is no table.
/// `:name` stands for a column of the table, or for what `variable` gives.
pub fn plan_condition(
    sql: &Text,
    table: Option<LogicalPlan>,
    variable: &dyn Fn(&str) -> Result<String>,
    catalog: &dyn Catalog,
) -> Result<LogicalPlan> {
    let relation = Relation::of(table.map_or_else(|| LogicalPlanBuilder::empty(true).build(), Ok)?, None)?;
    let parameter = |name: &str| match relation.visible().find(|column| names::same(&column.name, name)) {
        Some(column) => Ok(column.value.expr.clone()),
        None => Ok(Value::from(variable(name)?.as_str()).expr),
    };
    let mut binder = Binder { parameters: Some(&parameter), ..Binder::new(sql, catalog) };
    let condition = binder.condition(&parse::expression(sql)?, &mut Scope::new(&relation.columns))?;
    binder.finish(plan::project(relation.plan.clone(), [condition.alias("holds")])?)
}

/// Binds the option `fields` of an explode: a select list over the `elements` of `input`. Returns each item's name and
/// expression.
pub fn plan_select_list(
    sql: &Text,
    input: &LogicalPlan,
    elements: &[(String, Expr)],
    catalog: &dyn Catalog,
) -> Result<Vec<(String, Expr)>> {
    let mut binder = Binder::new(sql, catalog);
    let site = Site { clock: catalog.clock(), span: sql.span() };
    let mut columns = Vec::new();
    for (element_name, element) in elements {
        let value = Value::new(element.clone(), element.get_type(input.schema())?);
        let table = Some(element_name.clone());
        let mut fields = match &value.data_type {
            DataType::Struct(_) => site.fields(&value)?,
            _ => vec![("_VALUE".to_owned(), value.clone())],
        };
        let own = fields.len();
        for whole in ["element", element_name] {
            if fields.iter().all(|(name, _)| !names::same(name, whole)) {
                fields.push((whole.to_owned(), value.clone()));
            }
        }
        let column =
            |(at, (name, value))| Column { table: table.clone(), in_star: at < own, ..Column::new(name, value) };
        columns.extend(fields.into_iter().enumerate().map(column));
    }
    let items = binder.select_items(&parse::select_list(sql)?, &mut Scope::new(&columns))?;
    if binder.has_subqueries {
        return unsupported("a subquery in `fields`").at(sql.span());
    }
    Ok(items.into_iter().map(|item| (item.name, item.value.expr)).collect())
}

/// Binds expressions between commas. `tables` lists each table's name and columns, which are the columns of `input` in
/// turn.
pub fn plan_expressions(
    sql: &Text,
    input: &DFSchema,
    tables: &[(&str, &Fields)],
    catalog: &dyn Catalog,
) -> Result<Vec<Expr>> {
    let named = tables.iter().flat_map(|(table, fields)| fields.iter().map(move |field| (table, field)));
    let column = |((table, field), own): ((&&str, &FieldRef), _)| Column {
        table: Some((*table).to_owned()),
        ..Column::new(field.name().clone(), Value::new(Expr::Column(own), field.data_type().clone()))
    };
    let columns: Vec<_> = named.zip(input.columns()).map(column).collect();
    let mut binder = Binder::new(sql, catalog);
    let values = binder.expressions(&parse::expressions(sql)?, &mut Scope::new(&columns))?;
    if binder.has_subqueries {
        return unsupported("a subquery here").at(sql.span());
    }
    Ok(values.into_iter().map(|value| value.expr).collect())
}

impl<'a> Binder<'a> {
    fn new(sql: &'a Text, catalog: &'a dyn Catalog) -> Self {
        Self {
            catalog,
            functions: catalog.functions(),
            sql,
            parameters: None,
            common_tables: Vec::new(),
            outer: Vec::new(),
            has_subqueries: false,
            subqueries: 0,
            copies: 0,
            lambdas: 0,
            depth: 0,
        }
    }

    fn finish(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let site = Site { clock: self.catalog.clock(), span: self.sql.span() };
        if self.has_subqueries { site.rewrite_subqueries(plan) } else { Ok(plan) }
    }

    fn site(&self, node: &impl Spanned) -> Site {
        Site { clock: self.catalog.clock(), span: parse::span(self.sql, node.span()) }
    }

    fn at_name(&self, name: &ast::Ident) -> Option<base::Span> {
        parse::span(self.sql, name.span)
    }

    /// Binds one level down, within the limit that keeps the stack safe.
    fn nested<T>(&mut self, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_DEPTH {
            return Err(error!("an expression or a query may be at most {MAX_DEPTH} levels deep")).at(self.sql.span());
        }
        self.depth += 1;
        let bound = bind(self);
        self.depth -= 1;
        bound
    }

    fn count_copies(&mut self, count: usize) -> Result<()> {
        self.copies += count;
        if self.copies > MAX_COPIES {
            bail!(
                "a query may use common tables and the script's functions at most {MAX_COPIES} times, counting uses inside them"
            );
        }
        Ok(())
    }

    /// Calls the script's function at index `at`. One that is written in SQL is inlined.
    fn call_user_function(&mut self, at: usize, arguments: Vec<Value>, site: Site) -> Result<Value> {
        let function = match &self.functions[at] {
            UserFunction::Sql(function) => function,
            UserFunction::External(function) => {
                let (arguments, types): (_, Vec<_>) =
                    arguments.into_iter().map(|own| (own.expr, own.data_type)).unzip();
                return Ok(Value::new(function.call(arguments), function.return_type(&types)?));
            }
        };
        if arguments.len() != function.parameters.len() {
            bail!(
                "`{}` takes ({}), and is given {} arguments",
                function.name,
                function.parameters.join(", "),
                arguments.len()
            );
        }
        let functions = &self.functions[..at];
        let body = parse::expression(&function.body)?;
        let Self { depth, lambdas, subqueries, copies, .. } = *self;
        let mut binder =
            Binder { functions, depth, lambdas, subqueries, copies, ..Binder::new(&function.body, self.catalog) };
        binder.count_copies(1)?;
        let value = site.computing_once(arguments, |arguments| {
            let named = function.parameters.iter().cloned().zip(arguments);
            let columns: Vec<_> = named.map(|(name, value)| Column::new(name, value)).collect();
            binder.expression(&body, &mut Scope::new(&columns))
        })?;
        self.has_subqueries |= binder.has_subqueries;
        self.copies = binder.copies;
        match &function.result_type {
            Some(result_type) => site.cast(value, result_type),
            None => Ok(value),
        }
    }
}

/// Returns a unique name for a column inside a plan, and the value that reads that column.
fn fresh(name: &str, data_type: DataType) -> (String, Value) {
    let name = fresh_name(name);
    (name.clone(), Value::new(column(name), data_type))
}

pub(crate) fn fresh_name(name: &str) -> String {
    use std::sync::atomic::{AtomicU64, Ordering};
    static COUNT: AtomicU64 = AtomicU64::new(0);
    format!("{name}#{}", COUNT.fetch_add(1, Ordering::Relaxed))
}

/// Adds columns to a plan, and gives the values that read them.
fn extend(input: LogicalPlan, values: impl IntoIterator<Item = Value>) -> Result<(LogicalPlan, Vec<Value>)> {
    let mut expressions: Vec<Expr> = plan::columns(&input).collect();
    let add = |value: Value| {
        let (name, reader) = fresh("", value.data_type);
        expressions.push(value.expr.alias(name));
        reader
    };
    let readers = values.into_iter().map(add).collect();
    Ok((plan::project(input, expressions)?, readers))
}

fn unsupported<T>(what: impl std::fmt::Display) -> Result<T> {
    bail!("{what} is not supported")
}
