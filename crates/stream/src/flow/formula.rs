//! Writes a plan's columns as formulas over the sources' columns, such as `upper(company)`.
//!
//! A checkpoint knows its keys and aggregates by these formulas, so their text is a stored format. It holds no alias,
//! no inner column name and no filter. If a release plans a function in a new way, the new plan must be given the old
//! text here; the checkpoints in `tests/suite/streams/stored` guard that.

use std::collections::HashMap;

use base::names;
use base::time::Moment;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr::{Lambda, ScalarFunction};
use datafusion::logical_expr::utils::{merge_schema, split_conjunction};
use datafusion::logical_expr::{Expr, ExprSchemable, Join, LogicalPlan, Operator};
use operators::explode::Explode;
use python::PythonFunction;
use runtime::plan;
use types::format;

/// A longer formula is cut and ends in its hash, or a chain of selects could double its length at each step.
const MAX_CHARS: usize = 160;
/// The binder wraps these functions round their first argument, whose meaning they keep.
const WRAPPERS: [&str; 4] = ["comparable", "dated", "opaque", "widen"];
const COMMUTATIVE: [&str; 4] = ["add", "decimal_add", "decimal_multiply", "multiply"];

/// The formulas of one plan's columns.
#[derive(Clone)]
pub struct Formulas {
    schema: DFSchema,
    /// The formula of each column, by its name in the plan. A lambda's parameters are here too.
    columns: HashMap<String, String>,
    /// The condition of each join below.
    joins: Vec<String>,
    /// The number of lambda parameters that are in scope.
    parameters: usize,
}

impl Formulas {
    pub fn of(node: &LogicalPlan) -> Self {
        let inputs: Vec<_> = node.inputs().into_iter().map(Self::of).collect();
        let mut scope = Self {
            schema: merge_schema(&node.inputs()),
            columns: inputs.iter().flat_map(|input| input.columns.clone()).collect(),
            joins: inputs.iter().flat_map(|input| input.joins.clone()).collect(),
            parameters: 0,
        };
        let names = node.schema().fields().iter().map(|field| field.name().clone());
        let by_position = (1..).map(|at| format!("column{at}"));
        let computed: Vec<(String, String)> = match node {
            LogicalPlan::TableScan(_) => names.map(|name| (name.clone(), quoted(&name))).collect(),
            // Rows that the script spells out are data, which may change like a joined table's.
            LogicalPlan::Values(_) => names.zip(by_position).collect(),
            LogicalPlan::Projection(projection) if projection.input.schema().fields().is_empty() => {
                names.zip(by_position).collect()
            }
            LogicalPlan::Projection(projection) => names.zip(scope.all(&projection.expr)).collect(),
            LogicalPlan::Aggregate(aggregate) => {
                names.zip(scope.all(aggregate.group_expr.iter().chain(&aggregate.aggr_expr))).collect()
            }
            LogicalPlan::Window(window) => {
                names.skip(window.input.schema().fields().len()).zip(scope.all(&window.window_expr)).collect()
            }
            LogicalPlan::Union(_) => names.enumerate().map(|(at, name)| (name, united(&inputs, at))).collect(),
            LogicalPlan::Join(join) => scope.joined(join),
            _ => operators::exploding(node).map_or(Vec::new(), |explode| scope.exploded(explode)),
        };
        scope.columns.extend(computed.into_iter().map(|(name, formula)| (name, shortened(formula))));
        scope.columns.retain(|name, _| node.schema().has_column_with_unqualified_name(name));
        Self { schema: (**node.schema()).clone(), ..scope }
    }

    /// Lists the expressions with their types, such as `id int, upper(company) string`.
    pub fn describe(&self, expressions: &[Expr]) -> String {
        let describe = |expression: &Expr| {
            let formula = self.formula(expression);
            // A constant date is often the day of the run. It is stored with each group, so it may change.
            let is_date = formula.starts_with('\'') && Moment::parse(formula.trim_matches('\'')).is_some();
            format!("{} {}", if is_date { "a date" } else { &formula }, types::name(&self.type_of(expression)))
        };
        expressions.iter().map(describe).collect::<Vec<_>>().join(", ")
    }

    fn type_of(&self, expression: &Expr) -> DataType {
        expression.get_type(&self.schema).unwrap_or(DataType::Null)
    }

    /// A column that an operator has added keeps the name that the script gave it.
    fn column(&self, name: &str) -> String {
        match self.columns.get(name) {
            Some(formula) => formula.clone(),
            None if name.contains('#') || name.starts_with(operators::HIDDEN) => "?".into(),
            None => quoted(name),
        }
    }

    fn all<'a>(&self, expressions: impl IntoIterator<Item = &'a Expr>) -> Vec<String> {
        expressions.into_iter().map(|expression| self.formula(expression)).collect()
    }

    fn formula(&self, expression: &Expr) -> String {
        shortened(match expression {
            Expr::Alias(alias) => self.formula(&alias.expr),
            Expr::Column(column) => self.column(&column.name),
            Expr::LambdaVariable(variable) => self.column(&variable.name),
            Expr::Literal(value, _) => literal(value),
            Expr::Lambda(lambda) => self.lambda(lambda),
            Expr::Cast(cast) => self.cast("cast", &cast.expr, cast.field.data_type()),
            Expr::TryCast(cast) => self.cast("try_cast", &cast.expr, cast.field.data_type()),
            Expr::BinaryExpr(binary) => self.binary(&binary.left, binary.op, &binary.right),
            Expr::ScalarFunction(call) => self.call(call, expression),
            _ => {
                let mut operands = Vec::new();
                _ = expression.apply_children(|child| {
                    operands.push(self.formula(child));
                    Ok(TreeNodeRecursion::Continue)
                });
                if let Expr::ScalarSubquery(subquery) = expression {
                    operands.push(Self::of(&subquery.subquery).column_at(0));
                }
                format!("{}({})", name_of(expression), operands.join(", "))
            }
        })
    }

    fn column_at(&self, at: usize) -> String {
        self.column(self.schema.field(at).name())
    }

    fn lambda(&self, lambda: &Lambda) -> String {
        let mut inner = self.clone();
        for name in &lambda.params {
            inner.parameters += 1;
            inner.columns.insert(name.clone(), format!("${}", inner.parameters));
        }
        inner.formula(&lambda.body)
    }

    fn binary(&self, left: &Expr, operator: Operator, right: &Expr) -> String {
        let mut operands = self.all([left, right]);
        if matches!(operator, Operator::Plus | Operator::Multiply | Operator::Eq | Operator::NotEq) {
            operands.sort();
        }
        format!("({} {operator} {})", operands[0], operands[1])
    }

    fn cast(&self, name: &str, value: &Expr, to: &DataType) -> String {
        let from = self.type_of(value);
        let widens =
            from.is_signed_integer() && to.is_signed_integer() && from.primitive_width() < to.primitive_width();
        if widens || types::name(&from) == types::name(to) {
            return self.formula(value);
        }
        // The day or the hour of an instant depends on the zone.
        let zone = match (&from, to) {
            (DataType::Timestamp(_, Some(_)), DataType::Timestamp(_, Some(_))) => String::new(),
            (DataType::Timestamp(_, Some(zone)), other) | (other, DataType::Timestamp(_, Some(zone)))
                if !other.is_numeric() =>
            {
                format!(" in {zone}")
            }
            _ => String::new(),
        };
        format!("{name}({} as {}{zone})", self.formula(value), types::name(to))
    }

    fn call(&self, call: &ScalarFunction, whole: &Expr) -> String {
        let name = call.name();
        if let Some(function) = PythonFunction::called_by(whole) {
            let (method, code) = function.source();
            return format!(
                "python:{method}#{:08x}({})",
                runtime::stable_hash(code.as_bytes()),
                self.all(&call.args).join(", ")
            );
        }
        match (name, &call.args[..]) {
            (_, [value, ..]) if WRAPPERS.contains(&name) => self.formula(value),
            ("cast" | "try_cast", [value]) => self.cast(name, value, &self.type_of(whole)),
            ("field" | "get_field", [value, Expr::Literal(field, _)]) => {
                format!("{}.{}", self.formula(value), quoted(&field_name(&self.type_of(value), field)))
            }
            ("struct", fields) => format!("{}({})", types::name(&self.type_of(whole)), self.all(fields).join(", ")),
            (_, arguments) => {
                let mut arguments = self.all(arguments);
                if COMMUTATIVE.contains(&name) {
                    arguments.sort();
                }
                format!("{name}({})", arguments.join(", "))
            }
        }
    }

    /// Returns the formulas of the joined table's columns, which name the conditions that tie it to the other side.
    fn joined(&mut self, join: &Join) -> Vec<(String, String)> {
        let (kept, table) =
            if plan::is_stream(&join.right) { (&join.right, &join.left) } else { (&join.left, &join.right) };
        let names: Vec<_> = table.schema().fields().iter().map(|field| field.name().clone()).collect();
        for name in &names {
            self.columns.insert(name.clone(), format!("joined.{}", self.column(name)));
        }
        let reads = |condition: &Expr, side: &LogicalPlan| {
            condition.column_refs().iter().any(|column| side.schema().has_column_with_unqualified_name(&column.name))
        };
        let others = join.filter.iter().flat_map(split_conjunction);
        let mut conditions = self.all(others.filter(|condition| reads(condition, kept) && reads(condition, table)));
        conditions.extend(join.on.iter().map(|(left, right)| self.binary(left, Operator::Eq, right)));
        conditions.sort();
        let condition = conditions.join(" and ");
        let repeats = self.joins.iter().filter(|earlier| **earlier == condition).count();
        let place = if repeats == 0 { format!("on {condition}") } else { format!("on {condition} again {repeats}") };
        self.joins.push(condition);
        let added = join.schema.fields().iter().map(|field| field.name());
        let added = added.filter(|name| !kept.schema().has_column_with_unqualified_name(name));
        added.map(|name| (name.clone(), format!("({} {place})", self.column(name)))).collect()
    }

    /// Returns the formulas of the columns that hold the elements and their positions.
    fn exploded(&self, explode: &Explode) -> Vec<(String, String)> {
        let array = |path: &[String]| {
            path[1..].iter().fold(self.column(&path[0]), |parent, field| format!("{parent}.{}", quoted(field)))
        };
        let mut columns = HashMap::new();
        for (at, path) in explode.paths.iter().enumerate() {
            let holder = explode.lifted.get(at).unwrap_or(&path[0]);
            columns.insert(holder.clone(), format!("explode({})", array(path)));
            for name in &explode.positions {
                columns.entry(name.clone()).or_insert_with(|| format!("position({})", array(path)));
            }
        }
        columns.into_iter().collect()
    }
}

fn united(branches: &[Formulas], at: usize) -> String {
    let formulas: Vec<_> = branches.iter().map(|branch| branch.column_at(at)).collect();
    if formulas.iter().all(|formula| *formula == formulas[0]) {
        return formulas[0].clone();
    }
    format!("union({})", formulas.join(", "))
}

/// Names what an expression does with its children.
fn name_of(expression: &Expr) -> String {
    let not = |is_negated: bool| if is_negated { "not_" } else { "" };
    match expression {
        Expr::HigherOrderFunction(call) => call.func.name().to_owned(),
        Expr::AggregateFunction(call) if call.params.distinct => format!("{}_distinct", call.func.name()),
        Expr::AggregateFunction(call) => call.func.name().to_owned(),
        Expr::WindowFunction(call) => call.fun.name().to_owned(),
        Expr::Like(like) => format!("{}{}like", not(like.negated), if like.case_insensitive { "i" } else { "" }),
        Expr::InList(list) => format!("{}in", not(list.negated)),
        Expr::InSubquery(subquery) => format!("{}in", not(subquery.negated)),
        Expr::Exists(exists) => format!("{}exists", not(exists.negated)),
        Expr::Between(between) => format!("{}between", not(between.negated)),
        Expr::Case(case) if case.expr.is_some() => "case_of".to_owned(),
        other => other.variant_name().to_lowercase(),
    }
}

/// Returns a field's name, since its position changes when a source gains another field.
fn field_name(mut parent: &DataType, field: &ScalarValue) -> String {
    while let DataType::List(element) = parent {
        parent = element.data_type();
    }
    match (parent, field) {
        (DataType::Struct(fields), ScalarValue::Int32(Some(at))) => fields[*at as usize].name().clone(),
        _ => field.try_as_str().flatten().unwrap_or_default().to_owned(),
    }
}

fn literal(value: &ScalarValue) -> String {
    if value.is_null() {
        return "null".into();
    }
    let text = value.to_array().map(|value| format::value(&value, 0)).unwrap_or_default();
    if value.data_type().is_numeric() || value.data_type() == DataType::Boolean {
        return text;
    }
    format!("'{}'", text.replace('\'', "''"))
}

fn quoted(name: &str) -> String {
    names::quote(&names::fold(name)).to_string()
}

fn shortened(formula: String) -> String {
    if formula.chars().count() <= MAX_CHARS {
        return formula;
    }
    format!(
        "{}…#{:08x}",
        String::from_iter(formula.chars().take(MAX_CHARS / 2)),
        runtime::stable_hash(formula.as_bytes())
    )
}
