//! The distinct operator, which keeps one row for each key.

mod two_pass;

use base::options::{Micros, Name, Value};
use base::time::{Pattern, Tz};
use base::{Result, Span, Text, error, names, options};
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{Fields, Int64Type};
use datafusion::logical_expr::LogicalPlan;
use runtime::plan::{self, Runner};
use serde::{Deserialize, Serialize};
use types::DecimalMark;

use crate::blanks::Blanks;
use crate::input_order::Ordered;
use crate::keyed::{Groups, Keyed, pick};
use crate::node::{Operator, index_of, indices_of};
use crate::order::{ASCENDING, RowOrder, option_order, sql_order};
use crate::reading::Reading;
use crate::survey::{Given, Surveyor};

options! {
    pub struct DistinctOptions {
        /// The key, as names between commas; without any, every column. Nulls equal each other, as do NaNs,
        /// and 0.0 equals -0.0.
        "columns" columns: Vec<Name> = "",
        /// Keeps the first row by this order, such as `"updated desc, id"`, with nulls and blanks last. Otherwise,
        /// and on a tie, the first row in input order stays.
        "orderBy" order_by: OrderBy = "",
        /// How text in `orderBy` spells dates or times, as a Java pattern such as `dd/MM/yyyy`.
        /// Default: the one spelling that fits all of a column's values.
        "dateFormat|timestampFormat" date_format: Option<Pattern>,
        /// The mark before a fraction, in text that spells numbers.
        /// Default: the one that fits all of a column's values.
        "decimalMark" decimal_mark: Option<DecimalMark>,
        /// Lets a stream forget a key once its watermark has passed the kept row's time plus this, such as `"1 day"`.
        "within" within: Option<Micros>,
    }
}

/// Columns, each with whether it descends.
#[derive(Clone)]
pub struct OrderBy(Vec<(Name, bool)>);

impl Value for OrderBy {
    fn parse(text: &Text) -> Result<Self> {
        let key = |key: &str| {
            let is = |word: &str, keyword: &str| word.eq_ignore_ascii_case(keyword);
            let mut words = names::split(key, ' ');
            words.retain(|word| !word.is_empty());
            let (name, descending) = match words[..] {
                [name] => (name, false),
                [name, direction] if is(direction, "asc") || is(direction, "desc") => (name, is(direction, "desc")),
                _ => {
                    return Err(error!("expected a column and perhaps `asc` or `desc`, found {}", names::shown(key))
                        .hint("put a name with spaces in backticks, and compute anything else in a `select` first"));
                }
            };
            Ok((Name { text: names::unquote(name), span: text.span() }, descending))
        };
        names::split(text, ',').into_iter().filter(|key| !key.is_empty()).map(key).collect::<Result<_>>().map(Self)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Distinct {
    pub keys: Vec<String>,
    pub order_by: Vec<SortKey>,
    pub within: Option<i64>,
    #[serde(with = "runtime::wire")]
    input_order: Vec<(String, SortOptions)>,
    /// Rows can tie in the orders above, and then the smallest by these columns' values stays.
    by_value: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct SortKey {
    name: String,
    descending: bool,
    /// How the column is read, if it is text.
    reading: Option<Reading>,
}

impl DistinctOptions {
    /// Makes the options that keep, for each key, the row with the greatest values in the `order` columns.
    pub fn keeping_greatest(columns: Vec<Name>, order: Vec<Name>) -> Self {
        let order_by = OrderBy(order.into_iter().map(|name| (name, true)).collect());
        Self { columns, order_by, date_format: None, decimal_mark: None, within: None }
    }

    fn given(&self) -> Given {
        Given { date_format: self.date_format.clone(), decimal_mark: self.decimal_mark }
    }

    /// Resolves `orderBy`. Text columns get the reading for values that have not been seen.
    fn sort_keys(&self, fields: &Fields) -> Result<Vec<SortKey>> {
        let key = |(name, descending): &(Name, bool)| {
            let field = types::find(fields, "column", name)?.1;
            let reading = types::is_text(field.data_type()).then(|| self.given().for_stream(Tz::UTC));
            Ok(SortKey { name: field.name().clone(), descending: *descending, reading })
        };
        self.order_by.0.iter().map(key).collect()
    }
}

/// Plans a distinct for a micro-batch, whose values say nothing of later ones. Text in `orderBy` may therefore spell
/// only plain numbers and year-first dates.
pub fn plan(input: LogicalPlan, options: &DistinctOptions, span: Option<Span>) -> Result<LogicalPlan> {
    let order_by = options.sort_keys(input.schema().fields())?;
    plan_in_order(input, options, order_by, span)
}

/// Plans a distinct, after a look at how the text columns of `orderBy` spell their values.
pub async fn plan_surveyed(
    input: LogicalPlan,
    options: &DistinctOptions,
    runner: &dyn Runner,
    span: Option<Span>,
) -> Result<LogicalPlan> {
    let mut order_by = options.sort_keys(input.schema().fields())?;
    let surveyor = Surveyor { input: &input, given: options.given(), runner };
    for key in &mut order_by {
        if key.reading.is_some() {
            key.reading = Some(surveyor.reading(&[&key.name], &Blanks::Usual).await?);
        }
    }
    plan_in_order(input, options, order_by, span)
}

fn plan_in_order(
    input: LogicalPlan,
    options: &DistinctOptions,
    order_by: Vec<SortKey>,
    span: Option<Span>,
) -> Result<LogicalPlan> {
    if options.within.is_some() && !plan::is_stream(&input) {
        return Err(error!("`within` is for streams; a batch remembers every key"));
    }
    let fields = input.schema().fields();
    let resolve = |name: &Name| Ok(types::find(fields, "column", name)?.1.name().clone());
    let all: Vec<String> = fields.iter().map(|field| field.name().clone()).collect();
    let keys = if options.columns.is_empty() {
        all.clone()
    } else {
        options.columns.iter().map(resolve).collect::<Result<_>>()?
    };
    let ordered = Ordered::of(&input)?;
    let by_value = if ordered.is_total { Vec::new() } else { all };
    let within = options.within.map(|within| within.0);
    let distinct = Distinct { keys, order_by, within, input_order: ordered.keys, by_value };
    plan::project(Operator::Distinct(distinct).over(ordered.plan, span)?, plan::columns(&input))
}

impl Distinct {
    pub fn reads(&self) -> Option<Vec<&String>> {
        let orders = self.order_by.iter().map(|key| &key.name).chain(self.input_order.iter().map(|(name, _)| name));
        Some(self.keys.iter().chain(orders).chain(&self.by_value).collect())
    }

    pub fn bind(&self, input: &Fields) -> Result<impl Keyed + use<>> {
        Ok(FirstRows { keys: indices_of(input, &self.keys)?, distinct: self.clone() })
    }
}

struct FirstRows {
    keys: Vec<usize>,
    distinct: Distinct,
}

impl Keyed for FirstRows {
    fn keys(&self) -> &[usize] {
        &self.keys
    }

    fn can_shrink(&self) -> bool {
        true
    }

    fn shrink(&self, batch: &RecordBatch, groups: &Groups) -> Result<RecordBatch> {
        let Distinct { order_by, input_order, by_value, .. } = &self.distinct;
        let column = |name: &String| Ok::<_, base::Error>(batch.column(index_of(batch.schema_ref().fields(), name)?));
        if let ([], [(position, ASCENDING)], []) = (&order_by[..], &input_order[..], &by_value[..])
            && let Some(positions) = column(position)?.as_primitive_opt::<Int64Type>()
        {
            let positions = &positions.values()[..];
            return pick(batch, groups.min_rows(|a, b| positions[a].cmp(&positions[b])));
        }
        let chosen = order_by.iter().map(|SortKey { name, descending, reading }| {
            let values = column(name)?;
            option_order(values, reading.as_ref(), &Blanks::Usual.filled(values, Tz::UTC)?, *descending)
                .map_err(|error| error.within(format_args!("column `{name}`")))
        });
        let given = input_order.iter().map(|(name, options)| sql_order(column(name)?, *options));
        let values = by_value.iter().map(|name| column(name).cloned()).collect::<Result<Vec<_>>>()?;
        let order = RowOrder(chosen.chain(given).collect::<Result<_>>()?).then_by_value(&values)?;
        pick(batch, groups.min_rows(|a, b| order.compare(a, b)))
    }

    fn finish(&self, batch: &RecordBatch, groups: &Groups) -> Result<RecordBatch> {
        self.shrink(batch, groups)
    }
}
