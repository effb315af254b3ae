//! The merge operator, which combines the records of each key into one golden record.

mod golden;
mod large;
mod options;
mod policy;
mod rank;
mod strategy;

use std::sync::Arc;

use base::options::Name;
use base::time::{MICROS_PER_SECOND, Tz};
use base::{Result, Span, bail, error};
use chrono::Offset;
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields, SchemaRef};
use datafusion::logical_expr::LogicalPlan;
pub use options::MergeOptions;
use options::{Rule, Strategy, Ties};
use policy::Policy;
use rank::AsOf;
use runtime::Activity;
use runtime::plan::Runner;
use serde::{Deserialize, Serialize};

use crate::blanks::Blanks;
use crate::keyed::Keyed;
use crate::node::{Operator, indices_of};
use crate::reading::Reading;
use crate::survey::{Given, Surveyor};

/// A planned merge. Whole rows settle ties, so no input column is ever pruned, and columns can be known by position.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Merge {
    pub keys: Vec<String>,
    time: Option<usize>,
    source: Option<usize>,
    policy: Option<Policy>,
    as_of: AsOf,
    #[serde(with = "runtime::wire")]
    zone: Tz,
    rule: Rule,
    ties: Ties,
    /// For each column, the values that count as missing.
    blanks: Vec<Blanks>,
    /// For each column, how its text is read, if it is the time or is compared or added.
    readings: Vec<Option<Reading>>,
    /// Every column is in exactly one choice. The first choice has the key, the source and the time.
    choices: Vec<Choice>,
    lineage: Option<String>,
}

/// Columns whose values are chosen together.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Choice {
    columns: Vec<usize>,
    strategy: Strategy,
    #[serde(with = "runtime::wire")]
    sum_type: Option<DataType>,
}

/// Plans a merge. `policy` is the table that the option `policyTable` names.
pub async fn plan(
    input: LogicalPlan,
    options: &MergeOptions,
    policy: Option<LogicalPlan>,
    runner: &dyn Runner,
    span: Option<Span>,
) -> Result<LogicalPlan> {
    let fields = input.schema().fields();
    let find = |name: &Name| Ok::<_, base::Error>(types::find(fields, "column", name)?.0);
    let keys = options.keys.iter().map(find).collect::<Result<Vec<_>>>()?;
    if keys.is_empty() {
        bail!("the option `keys` names no column");
    }
    let time = options.time.as_ref().map(find).transpose()?;
    let source = options.source.as_ref().map(find).transpose()?;
    if let Some(field) = time.map(|at| &fields[at]) {
        let data_type = field.data_type();
        if !(types::is_date_or_time(data_type) || types::is_text(data_type) || data_type.is_null()) {
            bail!(
                "`timeCol` must hold dates, timestamps or text, and `{}` is {}",
                field.name(),
                types::name(data_type)
            );
        }
    }
    let policy = match (policy, &options.source) {
        (Some(table), Some(source)) => Some(Policy::read(&runner.collect(table).await?, source, options)?),
        (Some(_), None) => bail!("`policyTable` needs `sourceCol`, the column that names each record's source"),
        (None, _) => None,
    };
    if time.is_none() && policy.as_ref().is_some_and(Policy::has_validities) {
        return Err(error!("the policy has validities, which count from each record's time").hint("give `timeCol`"));
    }
    if options.lineage.is_some() && time.or(source).is_none() {
        bail!("`lineageCol` needs `sourceCol` or `timeCol`");
    }
    let zone = runner.clock().timezone();
    let now = options.as_of.map_or(runner.clock(), |moment| moment.instant(&zone));
    let offset_micros = i64::from(now.offset().fix().local_minus_utc()) * MICROS_PER_SECOND;
    // A wall-clock `asOf` stays as it was spelt, even in an hour that the zone skips.
    let spelt = options.as_of.filter(|moment| moment.offset.is_none()).map(|moment| moment.micros() - offset_micros);
    let blanks = blanks_by_column(fields, options, zone)?;
    let mut choices = choices(fields, options, keys.iter().copied().chain(source).chain(time).collect())?;
    let given = Given { date_format: options.date_format.clone(), decimal_mark: options.decimal_mark };
    let readings = survey_columns(&Surveyor { input: &input, given, runner }, time, &mut choices, &blanks).await?;
    let merge = Merge {
        keys: keys.iter().map(|&at| fields[at].name().clone()).collect(),
        time,
        source,
        policy,
        as_of: AsOf { utc_micros: spelt.unwrap_or(now.timestamp_micros()), offset_micros },
        zone,
        rule: options.rule,
        ties: options.ties,
        blanks,
        readings,
        choices,
        lineage: options.lineage.as_ref().map(|name| name.text.clone()),
    };
    Operator::Merge(merge).over(input, span)
}

/// Finds the column that is named after the dot in an option such as `strategy.spend`.
fn named_by_option(fields: &Fields, name: &str) -> Result<usize> {
    Ok(types::find(fields, "column", &Name { text: base::names::unquote(name), span: None })?.0)
}

fn blanks_by_column(fields: &Fields, options: &MergeOptions, zone: Tz) -> Result<Vec<Blanks>> {
    let general = |field: &FieldRef| options.blanks.clone().filter(|_| types::is_text(field.data_type()));
    let mut blanks: Vec<_> = fields.iter().map(|field| general(field).unwrap_or(Blanks::Usual)).collect();
    for (name, own) in &options.column_blanks.0 {
        let at = named_by_option(fields, name)?;
        own.values(fields[at].data_type(), zone)
            .map_err(|error| error.within(format_args!("option `blanks.{name}`")))?;
        blanks[at] = own.clone();
    }
    Ok(blanks)
}

fn choices(fields: &Fields, options: &MergeOptions, from_best: Vec<usize>) -> Result<Vec<Choice>> {
    let choice = |columns, strategy| Choice { columns, strategy, sum_type: None };
    let mut choices = vec![choice(from_best, Strategy::Winner)];
    for (_, names) in &options.groups.0 {
        let columns = names.iter().map(|name| Ok(types::find(fields, "column", name)?.0));
        choices.push(choice(columns.collect::<Result<_>>()?, Strategy::Best));
    }
    for (name, strategy) in &options.strategies.0 {
        if matches!(strategy, Strategy::Newest | Strategy::Oldest) && options.time.is_none() {
            bail!("`strategy.{name}` goes by the records' times, and so needs `timeCol`");
        }
        choices.push(choice(vec![named_by_option(fields, name)?], *strategy));
    }
    choices.retain(|choice| !choice.columns.is_empty());
    for (at, field) in fields.iter().enumerate() {
        match choices.iter().filter(|choice| choice.columns.contains(&at)).count() {
            0 => choices.push(choice(vec![at], Strategy::Best)),
            1 => {}
            _ => {
                return Err(error!("there are two rules for the column `{}`", field.name())
                    .hint("a column has one strategy or one group; keys, source and time come from the best record"));
            }
        }
    }
    Ok(choices)
}

/// Finds how each text column that matters is read, and the type of each sum.
async fn survey_columns(
    surveyor: &Surveyor<'_>,
    time: Option<usize>,
    choices: &mut [Choice],
    blanks: &[Blanks],
) -> Result<Vec<Option<Reading>>> {
    let fields = surveyor.input.schema().fields();
    let is_text = |at: &usize| types::is_text(fields[*at].data_type());
    let mut readings = vec![None; fields.len()];
    if let Some(at) = time.filter(is_text) {
        readings[at] = Some(surveyor.reading(&[fields[at].name()], &blanks[at]).await?.of_times());
    }
    for choice in choices {
        let at = choice.columns[0];
        match choice.strategy {
            Strategy::Min | Strategy::Max if is_text(&at) => {
                readings[at] = Some(surveyor.reading(&[fields[at].name()], &blanks[at]).await?);
            }
            Strategy::Sum if is_text(&at) => {
                let (reading, sum_type) = surveyor.numbers(&[fields[at].name()], &blanks[at]).await?;
                readings[at] = Some(reading);
                choice.sum_type = Some(sum_type);
            }
            Strategy::Sum => choice.sum_type = Some(sum_type(&fields[at])?),
            _ => {}
        }
    }
    Ok(readings)
}

fn sum_type(field: &FieldRef) -> Result<DataType> {
    Ok(match field.data_type() {
        DataType::UInt64 => DataType::Decimal128(38, 0),
        DataType::Decimal128(precision, scale) => DataType::Decimal128((precision + 10).min(38), *scale),
        other if other.is_integer() || other.is_null() => DataType::Int64,
        other if other.is_floating() => DataType::Float64,
        other => bail!("`sum` needs numbers, and `{}` is {}", field.name(), types::name(other)),
    })
}

impl Merge {
    pub fn output(&self, input: &Fields) -> Result<Vec<FieldRef>> {
        let mut output = input.to_vec();
        for choice in &self.choices {
            let field = &input[choice.columns[0]];
            let collected = (choice.strategy == Strategy::Collect).then(|| types::list_of(field.data_type().clone()));
            if let Some(data_type) = choice.sum_type.clone().or(collected) {
                output[choice.columns[0]] = types::field(field.name(), data_type);
            }
        }
        if let Some(name) = &self.lineage {
            let origin = self.origin_columns().map(|(name, at)| types::field(name, input[at].data_type().clone()));
            let origin = DataType::Struct(origin.collect());
            let traced = self.traced_columns().map(|at| types::field(input[at].name(), origin.clone()));
            output.push(types::field(name, DataType::Struct(traced.collect())));
        }
        types::refuse_repeats(&output)?;
        Ok(output)
    }

    /// Returns the fields of a lineage entry, each with the index of the column that it copies.
    fn origin_columns(&self) -> impl Iterator<Item = (&'static str, usize)> {
        [("source", self.source), ("time", self.time)].into_iter().filter_map(|(name, at)| Some((name, at?)))
    }

    /// Returns the indices of the columns that have a lineage.
    fn traced_columns(&self) -> impl Iterator<Item = usize> {
        (0..self.blanks.len()).filter(|at| !self.choices[0].columns.contains(at))
    }

    pub fn bind(&self, input: &Fields, output: SchemaRef, activity: Arc<Activity>) -> Result<impl Keyed + use<>> {
        Ok(golden::GoldenRecords { keys: indices_of(input, &self.keys)?, merge: self.clone(), output, activity })
    }
}
