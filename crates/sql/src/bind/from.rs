//! The `from` clause: tables, joins and generators.

use base::{At, Error, Result, bail, error, names};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::datasource::provider_as_source;
use datafusion::functions_table::generate_series::{GenSeriesArgs, GenerateSeriesTable};
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, lit};
use datafusion::sql::sqlparser::ast::{
    self, FunctionArg, Ident, JoinConstraint, JoinOperator, ObjectName, TableFactor,
};
use operators::explode::Explode;
use runtime::plan::{self, POSITION};

use super::correlation::{Domain, is_correlated};
use super::scope::{Column, Generator, Relation, Scope, rename};
use super::volatile::join_conditions;
use super::{Binder, extend, fresh, unsupported};
use crate::value::{Site, Value};

pub const GENERATORS: [&str; 8] =
    ["explode", "explode_outer", "posexplode", "posexplode_outer", "inline", "inline_outer", "stack", "json_tuple"];

pub fn single_name(name: &ObjectName) -> Result<&Ident> {
    match &name.0[..] {
        [part] => part.as_ident().ok_or_else(|| error!("`{name}` is not a name")),
        _ => Err(error!("unknown name `{name}`")
            .hint("names have one part; `load` a file or a database table to give it one")),
    }
}

impl Generator {
    /// Returns the generator and the columns that it produces.
    pub fn new(name: &str, arguments: Vec<Value>, keeps_empty: bool, site: Site) -> Result<(Self, Vec<Column>)> {
        let (array, is_spread) = match (name, &arguments[..]) {
            ("stack" | "json_tuple", _) => (site.call(&format!("#{name}"), arguments)?, true),
            (_, [map]) if matches!(map.data_type, DataType::Map(..)) => (site.call("map_entries", arguments)?, true),
            (_, [array]) => (array.clone(), name.starts_with("inline")),
            _ => bail!("`{name}` takes one argument"),
        };
        let DataType::List(element) = &array.data_type else {
            return Err(error!("`{name}` needs an array or a map, not {}", array.type_name())
                .hint("`!explode` also takes a lone value"));
        };
        let (element, element_value) = fresh("", element.data_type().clone());
        let (position, position_value) = fresh("", DataType::Int32);
        let mut columns =
            if is_spread { site.fields(&element_value)? } else { vec![("col".to_owned(), element_value)] };
        if name.starts_with("pos") {
            columns.insert(0, ("pos".to_owned(), position_value));
        }
        let columns = columns.into_iter().map(|(name, value)| Column::new(name, value)).collect();
        Ok((Self { array, element, position, keeps_empty: keeps_empty || name.ends_with("_outer") }, columns))
    }

    /// Adds the generator to a plan, so that each element of its array gets a row.
    pub fn over(self, input: LogicalPlan) -> Result<LogicalPlan> {
        let (input, array) = extend(input, [self.array])?;
        let paths = vec![vec![array[0].name()]];
        Explode { paths, keep_empty: self.keeps_empty, positions: vec![self.position], lifted: vec![self.element] }
            .over(input, None)
    }
}

fn one_row() -> Result<Relation> {
    Ok(Relation { plan: LogicalPlanBuilder::empty(true).build()?, columns: Vec::new() })
}

impl Binder<'_> {
    pub(super) fn tables(&mut self, select: &ast::Select) -> Result<Relation> {
        let mut relation = None;
        for table in &select.from {
            relation = Some(self.joined(relation, table)?);
        }
        let mut relation = relation.map_or_else(one_row, Ok)?;
        for view in &select.lateral_views {
            let ast::Expr::Function(call) = &view.lateral_view else {
                return unsupported("a lateral view without a generator");
            };
            let name = single_name(&call.name)?;
            let kept = relation.columns.len();
            relation = self.generated(relation, name, super::calls::arguments(call)?, view.outer)?;
            let added = &mut relation.columns[kept..];
            for column in added.iter_mut() {
                column.table = view.lateral_view_name.0.first().and_then(|part| Some(part.as_ident()?.value.clone()));
            }
            rename(added, view.lateral_col_alias.iter().collect()).at(self.at_name(name))?;
        }
        Ok(relation)
    }

    /// Returns `input` with a generator's columns added.
    fn generated(
        &mut self,
        input: Relation,
        name: &Ident,
        arguments: &[FunctionArg],
        keeps_empty: bool,
    ) -> Result<Relation> {
        let site = Site { clock: self.catalog.clock(), span: self.at_name(name) };
        let lower = name.value.to_ascii_lowercase();
        if !GENERATORS.contains(&lower.as_str()) {
            return Err(Error::unknown("generator", &name.value, GENERATORS).at(site.span));
        }
        let arguments = self.arguments(arguments, &mut Scope::new(&input.columns))?;
        super::select::refuse_correlated(arguments.iter().map(|value| &value.expr), "a generator").at(site.span)?;
        let (generator, added) = Generator::new(&lower, arguments, keeps_empty, site).at(site.span)?;
        Relation::select(generator.over(input.plan)?, input.columns.into_iter().chain(added).collect())
    }

    /// Binds one item of `from`, with its joins. `earlier` holds the items before the comma, which are cross-joined to
    /// it.
    fn joined(&mut self, earlier: Option<Relation>, table: &ast::TableWithJoins) -> Result<Relation> {
        let mut relation = match earlier {
            Some(earlier) => self.join(earlier, &table.relation, JoinType::Inner, &JoinConstraint::None)?,
            None => self.factor(&table.relation)?,
        };
        for join in &table.joins {
            let (join_type, constraint) = match &join.join_operator {
                JoinOperator::Join(on) | JoinOperator::Inner(on) | JoinOperator::CrossJoin(on) => (JoinType::Inner, on),
                JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => (JoinType::Left, on),
                JoinOperator::Right(on) | JoinOperator::RightOuter(on) => (JoinType::Right, on),
                JoinOperator::FullOuter(on) => (JoinType::Full, on),
                JoinOperator::Semi(on) | JoinOperator::LeftSemi(on) => (JoinType::LeftSemi, on),
                JoinOperator::Anti(on) | JoinOperator::LeftAnti(on) => (JoinType::LeftAnti, on),
                _ => return unsupported("this kind of join").at(self.site(join).span),
            };
            relation = self.join(relation, &join.relation, join_type, constraint)?;
        }
        Ok(relation)
    }

    fn join(
        &mut self,
        mut left: Relation,
        factor: &TableFactor,
        join_type: JoinType,
        constraint: &JoinConstraint,
    ) -> Result<Relation> {
        if let (TableFactor::Function { lateral: true, name, args, alias, .. }, JoinConstraint::None) =
            (factor, constraint)
        {
            let kept = left.columns.len();
            let mut relation = self.generated(left, single_name(name)?, args, join_type == JoinType::Left)?;
            let added = Relation { plan: relation.plan.clone(), columns: relation.columns.split_off(kept) };
            relation.columns.extend(added.aliased(alias.as_ref())?.columns);
            return Ok(relation);
        }
        let site = self.site(factor);
        let (mut right, is_lateral) = match factor {
            TableFactor::Derived { lateral: true, subquery, alias, sample: None } => {
                let right = self.correlated(subquery, &left.columns)?.named(None).aliased(alias.as_ref())?;
                let is_lateral = is_correlated(&right.plan);
                (right, is_lateral)
            }
            _ => (self.factor(factor)?, false),
        };
        let mut columns: Vec<Column> = left.columns.iter().chain(&right.columns).cloned().collect();
        let (mut conditions, shared): (Vec<Expr>, Vec<Ident>) = match constraint {
            JoinConstraint::On(condition) => {
                let condition = self.condition(condition, &mut Scope { is_join: true, ..Scope::new(&columns) })?;
                (join_conditions(condition, [&mut left.plan, &mut right.plan]).at(site.span)?, Vec::new())
            }
            JoinConstraint::Using(names) => {
                (Vec::new(), names.iter().map(|name| single_name(name).cloned()).collect::<Result<_>>()?)
            }
            JoinConstraint::Natural => {
                let is_in_right = |name: &&String| right.visible().any(|column| names::same(&column.name, name));
                (Vec::new(), left.visible().map(|column| &column.name).filter(is_in_right).map(Ident::new).collect())
            }
            JoinConstraint::None => (Vec::new(), Vec::new()),
        };
        if matches!(join_type, JoinType::LeftSemi | JoinType::LeftAnti) {
            columns.truncate(left.columns.len());
        }
        for (at, name) in shared.iter().enumerate() {
            let (left_name, a) = self.resolve(&[name], &Scope::new(&left.columns))?;
            let (_, b) = self.resolve(&[name], &Scope::new(&right.columns))?;
            conditions.push(site.compare(a.clone(), Operator::Eq, b.clone()).at(site.span)?.expr);
            for merged in columns.iter_mut().filter(|column| column.value == a || column.value == b) {
                merged.in_star = false;
                merged.needs_table = true;
            }
            let value = match join_type {
                JoinType::Full => site.coalesce(vec![a, b])?,
                JoinType::Right => b,
                _ => a,
            };
            columns.insert(at, Column::new(left_name, value));
        }
        if conditions.is_empty() {
            conditions.push(Value::from(true).expr);
        }
        let plan = match join_type {
            _ if !is_lateral => {
                LogicalPlanBuilder::from(left.plan).join_on(right.plan, join_type, conditions)?.build()?
            }
            JoinType::Inner | JoinType::Left => {
                let domain = Domain::new(&mut left.plan, &right.plan, site).at(site.span)?;
                domain.join(left.plan, domain.rows_of(&right.plan).at(site.span)?, join_type, conditions)?
            }
            _ => return Err(error!("a lateral join is an inner or a left join").at(site.span)),
        };
        if shared.is_empty() && !is_lateral { Ok(Relation { plan, columns }) } else { Relation::select(plan, columns) }
    }

    pub(super) fn factor(&mut self, factor: &TableFactor) -> Result<Relation> {
        let (relation, alias) = match factor {
            TableFactor::Table { sample: Some(_), args: Some(_), .. } => return unsupported("a sample of a function"),
            TableFactor::Table { name, alias, args: None, .. } => {
                (self.table(single_name(name).at(self.site(name).span)?)?, alias)
            }
            TableFactor::Table { name, alias, args: Some(call), .. } => match single_name(name)? {
                name if name.value.eq_ignore_ascii_case("range") => {
                    (self.range(&call.args).at(self.at_name(name))?, alias)
                }
                name => (self.generated(one_row()?, name, &call.args, false)?, alias),
            },
            TableFactor::Derived { lateral: false, subquery, alias, .. } => (self.query(subquery)?.named(None), alias),
            TableFactor::NestedJoin { table_with_joins, alias } => {
                (self.nested(|binder| binder.joined(None, table_with_joins))?, alias)
            }
            TableFactor::Pivot { alias, .. } => (self.pivot(factor)?, alias),
            TableFactor::Unpivot { alias, .. } => (self.unpivot(factor)?, alias),
            _ => return unsupported("this kind of table").at(self.site(factor).span),
        };
        let relation = match factor {
            TableFactor::Table { sample: Some(sample), .. } | TableFactor::Derived { sample: Some(sample), .. } => {
                self.sample(relation, sample).at(self.site(factor).span)?
            }
            _ => relation,
        };
        relation.aliased(alias.as_ref()).at(alias.as_ref().and_then(|alias| self.at_name(&alias.name)))
    }

    fn sample(&mut self, table: Relation, sample: &ast::TableSampleKind) -> Result<Relation> {
        let (ast::TableSampleKind::BeforeTableAlias(sample) | ast::TableSampleKind::AfterTableAlias(sample)) = sample;
        let (Some(ast::TableSampleQuantity { value, unit: Some(unit), .. }), None) = (&sample.quantity, &sample.offset)
        else {
            bail!("expected `tablesample (n percent)` or `tablesample (n rows)`");
        };
        let rows = LogicalPlanBuilder::from(table.plan);
        let site = self.site(value);
        let sampled = match unit {
            ast::TableSampleUnit::Rows => rows.limit(0, Some(self.constant_count(value)? as usize))?,
            ast::TableSampleUnit::Percent => {
                let percent = site.cast(self.expression(value, &mut Scope::default())?, &DataType::Float64)?;
                let Some(&ScalarValue::Float64(Some(percent @ 0.0..=100.0))) = percent.literal() else {
                    bail!("a sample is from 0 to 100 percent");
                };
                rows.filter(site.call("rand", Vec::new())?.expr.lt(lit(percent / 100.0)))?
            }
        };
        Ok(Relation { plan: sampled.build()?, ..table })
    }

    fn table(&mut self, name: &Ident) -> Result<Relation> {
        match self.common_tables.iter().rfind(|common| names::same(&common.name, &name.value)) {
            Some(common) => {
                let Relation { plan, columns } = common.relation.clone();
                self.count_copies(1 + common.copies).at(self.at_name(name))?;
                Relation::select(plan, columns)
            }
            None => Relation::of(self.catalog.table(&name.value).at(self.at_name(name))?, Some(&name.value)),
        }
    }

    fn range(&mut self, arguments: &[FunctionArg]) -> Result<Relation> {
        let numbers: Option<Vec<i64>> = self
            .arguments(arguments, &mut Scope::default())?
            .into_iter()
            .map(|value| value.folded().literal_integer())
            .collect();
        let (start, end, step) = match numbers.as_deref() {
            Some(&[end]) => (0, end, 1),
            Some(&[start, end]) => (start, end, 1),
            Some(&[start, end, step] | &[start, end, step, _]) if step != 0 => (start, end, step),
            _ => bail!("`range` takes whole numbers: an end, or a start, an end and perhaps a step that is not 0"),
        };
        let schema = std::sync::Arc::new(datafusion::arrow::datatypes::Schema::new(vec![
            datafusion::arrow::datatypes::Field::new("id", DataType::Int64, false),
        ]));
        let series = GenerateSeriesTable::new(
            schema,
            GenSeriesArgs::Int64Args { start, end, step, include_end: false, name: "range" },
        );
        let scan = LogicalPlanBuilder::scan("range", provider_as_source(std::sync::Arc::new(series)), None)?.build()?;
        let id = Expr::Column(scan.schema().columns().remove(0));
        let position = if step > 0 { id.clone() } else { -id.clone() };
        Relation::of(plan::hide_position(plan::project(scan, [id.alias("id"), position.alias(POSITION)])?)?, None)
    }
}
