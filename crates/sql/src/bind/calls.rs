//! Function calls: scalar, aggregate, window, and the script's own.

use base::{Error, Result, bail, error, names};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast::{
    self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments, NullTreatment,
};

use super::from::{GENERATORS, single_name};
use super::scope::Scope;
use super::time_window::TimeWindow;
use super::{Binder, naming, unsupported};
use crate::functions::{self, Aggregation, Call, Frame, Kind, SortKey};
use crate::kernel::may_fail;
use crate::value::{Site, Value};

/// These functions take `within group (order by …)`.
const ORDERED: [&str; 5] = ["listagg", "string_agg", "mode", "percentile_cont", "percentile_disc"];
/// These functions take `ignore nulls`.
const SKIPPING_NULLS: [&str; 8] =
    ["first", "first_value", "last", "last_value", "any_value", "nth_value", "lag", "lead"];
/// These functions take a unit such as `day` as a bare word before their other arguments.
const UNIT_FIRST: [&str; 6] = ["timestampdiff", "timestampadd", "datediff", "date_diff", "dateadd", "date_add"];

pub fn arguments(call: &ast::Function) -> Result<&[FunctionArg]> {
    match &call.args {
        FunctionArguments::List(list)
            if matches!(list.clauses[..], [] | [FunctionArgumentClause::IgnoreOrRespectNulls(_)]) =>
        {
            Ok(&list.args)
        }
        FunctionArguments::None => Ok(&[]),
        other => unsupported(format_args!("`{other}`")),
    }
}

/// Returns the call's `ignore nulls` or `respect nulls`, which may stand inside the brackets or after them.
fn null_treatment(call: &ast::Function) -> Option<NullTreatment> {
    match &call.args {
        FunctionArguments::List(list)
            if let [FunctionArgumentClause::IgnoreOrRespectNulls(inside)] = list.clauses[..] =>
        {
            Some(inside)
        }
        _ => call.null_treatment,
    }
}

/// Names the fields of an `arrays_zip` result after those arguments that are columns.
fn name_zipped(zipped: Value, call: &ast::Function, site: Site) -> Result<Value> {
    let (DataType::Struct(fields), written) = (functions::element_of(&zipped.data_type), naming::arguments(call))
    else {
        return Ok(zipped);
    };
    let named = fields.iter().enumerate().map(|(at, field)| {
        let name = written.get(at).and_then(|argument| naming::last_name(argument));
        types::field(name.unwrap_or(field.name()), field.data_type().clone())
    });
    site.cast(zipped, &types::list_of(DataType::Struct(named.collect())))
}

/// Keeps an argument that can fail from being evaluated on the rows that `filter` rejects. DataFusion evaluates an
/// aggregate's arguments for all rows, and applies its `filter` afterwards.
fn only_where(filter: Option<&Expr>, argument: Value, site: Site) -> Result<Value> {
    match filter {
        Some(filter) if may_fail(&argument.expr) && argument.expr.any_column_refs() => {
            site.choose(vec![(filter.clone(), argument)], Value::null())
        }
        _ => Ok(argument),
    }
}

impl Binder<'_> {
    pub(super) fn arguments(&mut self, arguments: &[FunctionArg], scope: &mut Scope) -> Result<Vec<Value>> {
        let mut values = Vec::new();
        for argument in arguments {
            let qualifier = match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(expression)) => {
                    values.push(self.expression(expression, scope)?);
                    continue;
                }
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => None,
                FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(name)) => Some(name),
                other => return unsupported(format_args!("the argument `{other}`")),
            };
            values.extend(self.star(qualifier, Vec::new(), scope)?.into_iter().map(|column| column.value));
        }
        Ok(values)
    }

    pub(super) fn call(&mut self, call: &ast::Function, site: Site, scope: &mut Scope) -> Result<Value> {
        let written = &single_name(&call.name)?.value;
        let mut name = written.to_ascii_lowercase();
        let mut given = arguments(call)?;
        if let Some(at) = self.functions.iter().rposition(|function| names::same(function.name(), written)) {
            let values = self.arguments(given, scope)?;
            return self.call_user_function(at, values, site);
        }
        if !call.within_group.is_empty() && !ORDERED.contains(&name.as_str()) {
            bail!("`{name}` takes no `within group`");
        } else if null_treatment(call).is_some() && !SKIPPING_NULLS.contains(&name.as_str()) {
            bail!("`{name}` takes no `ignore nulls` or `respect nulls`");
        } else if null_treatment(call) != call.null_treatment && call.over.is_some() {
            bail!("before `over`, `ignore nulls` stands after the brackets");
        } else if name == "count" && matches!(given, [FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(_))]) {
            return Err(error!("`count` does not take `table.*`").hint("write count(*), or name the columns"));
        }
        if super::WITH_LAMBDAS.contains(&name.as_str()) || (name == "array_sort" && given.len() == 2) {
            return self.call_with_lambda(&name, given, site, scope);
        }
        let mut values = Vec::new();
        if let [FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Identifier(unit))), _, _] = given
            && UNIT_FIRST.contains(&name.as_str())
        {
            name = if name.ends_with("add") { "timestampadd" } else { "timestampdiff" }.into();
            values = vec![unit.value.as_str().into()];
            given = &given[1..];
        }
        let Some(function) = functions::find(&name) else {
            if GENERATORS.contains(&name.as_str()) {
                bail!("`{name}` must be a whole item of the select list, or stand in a lateral view");
            }
            let known = functions::function_list().map(|function| function.name.to_owned());
            return Err(Error::unknown(
                "function",
                written,
                known.chain(self.functions.iter().map(|function| function.name().to_owned())),
            ));
        };
        let is_distinct = matches!(&call.args, FunctionArguments::List(list) if list.duplicate_treatment == Some(DuplicateTreatment::Distinct));
        match function.kind {
            Kind::Scalar(_) if call.over.is_some() || call.filter.is_some() || is_distinct => {
                bail!("`{name}` is not an aggregate")
            }
            Kind::Scalar(_) => {
                values.extend(self.arguments(given, scope)?);
                functions::check_types(&name, &values)?;
                match name.as_str() {
                    "window" => TimeWindow::read(scope.time_window.as_ref(), &site.call(&name, values)?),
                    "window_time" if scope.time_window.as_ref().is_some_and(|own| own.is_among(&values)) => {
                        Err(error!("`window_time` takes the window of an earlier select").hint("use window.end"))
                    }
                    "arrays_zip" => name_zipped(site.call_once(&name, values)?, call, site),
                    _ => site.call_once(&name, values),
                }
            }
            Kind::Aggregate(bind) | Kind::Window(bind) => {
                let is_window = matches!(function.kind, Kind::Window(_));
                let numbers_input = name == "monotonically_increasing_id";
                if is_window && call.over.is_none() && !numbers_input {
                    bail!("`{name}` needs `over (order by …)`");
                }
                if is_window && call.filter.is_some() {
                    bail!("`{name}` is not an aggregate, and takes no `filter`");
                }
                if is_distinct && call.over.is_some() {
                    return Err(error!("a window takes no `distinct`").hint("count with size(collect_set(x) over …)"));
                }
                let has_bounds =
                    matches!(&call.over, Some(ast::WindowType::WindowSpec(spec)) if spec.window_frame.is_some());
                if is_window
                    && has_bounds
                    && name != "nth_value"
                    && !call
                        .over
                        .iter()
                        .any(|over| over.to_string().ends_with("ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW"))
                {
                    bail!("`{name}` takes no `rows` or `range`");
                }
                let frame = call.over.as_ref().map(|over| self.frame(over, is_window, site, scope)).transpose()?;
                let frame = if numbers_input { Some(Frame::of_input()) } else { frame };
                // An aggregate reads input rows, so it sees only the aliases that use no aggregate and no window.
                let mut inner = Scope {
                    aliases: scope.aliases.iter().filter(|item| scope.is_plain(&item.value)).cloned().collect(),
                    time_window: scope.time_window.clone(),
                    ..Scope::new(scope.columns)
                };
                let scope_parameters: Vec<_> = scope.parameters.iter().map(|known| known.value.expr.clone()).collect();
                let reading = if frame.is_some() { &mut *scope } else { &mut inner };
                let is_star = name == "count"
                    && matches!(given, [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)])
                    && !is_distinct;
                let mut values = if is_star { vec![1i64.into()] } else { self.arguments(given, reading)? };
                functions::check_types(&name, &values)?;
                let filter = call.filter.as_ref().map(|filter| self.condition(filter, reading)).transpose()?;
                let is_parameter = |part: &Expr| Ok(scope_parameters.iter().any(|known| known == part));
                if values.iter().any(|value| value.expr.exists(is_parameter).unwrap_or(false)) {
                    bail!("`{name}` cannot read a lambda's parameter");
                }
                let order = call.within_group.iter().map(|key| {
                    let ascends = key.options.asc != Some(false);
                    let nulls_first = key.options.nulls_first.unwrap_or(ascends);
                    Ok(SortKey { value: self.expression(&key.expr, reading)?, ascends, nulls_first })
                });
                let mut within_group: Vec<_> = order.collect::<Result<_>>()?;
                let filter = filter.into_iter().chain(scope.only_where.clone()).reduce(Expr::and);
                let mut shared = filter.iter().cloned().map(Value::boolean).collect::<Vec<_>>();
                for value in values.iter_mut().chain(within_group.iter_mut().map(|key| &mut key.value)) {
                    *value = only_where(filter.as_ref(), value.clone(), site)?;
                    shared.push(value.clone());
                }
                let owner = match &mut scope.aggregates {
                    Some(aggregates) if frame.is_none() => &mut aggregates.shared,
                    _ => &mut scope.shared,
                };
                for value in &shared {
                    owner.offer(value);
                }
                let pending = if frame.is_some() { &mut scope.windows } else { &mut scope.aggregates };
                let pending = pending.as_mut().ok_or_else(|| {
                    error!("`{name}` cannot be used here")
                        .hint("compute it in a `select` of its own first, or filter by it with `having`")
                })?;
                let ignores_nulls = null_treatment(call) == Some(NullTreatment::IgnoreNulls);
                let mut add = |call| pending.add(call);
                let mut aggregation = Aggregation {
                    call: Call::new(&name, values, site),
                    is_distinct,
                    ignores_nulls,
                    filter,
                    within_group,
                    frame,
                    add: &mut add,
                };
                bind(&mut aggregation).map_err(|error| error.within(&name))
            }
        }
    }
}
