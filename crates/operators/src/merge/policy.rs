//! Each source's priority and validity.

use std::collections::BTreeMap;

use base::options::Name;
use base::time::{MICROS_PER_DAY, Tz};
use base::{At, Error, Result, bail, error, names};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array, RecordBatch};
use datafusion::arrow::compute::nullif;
use datafusion::arrow::datatypes::DataType;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use types::{Caster, Strictness};

use super::MergeOptions;
use crate::blanks::Blanks;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Terms {
    /// The source's place among the policy's priorities, from 0.
    pub priority: u32,
    /// How long a record stays valid, in microseconds. None means for ever.
    pub validity: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Policy {
    sources: BTreeMap<String, Terms>,
    default: Option<Terms>,
}

fn numbers(column: &ArrayRef, name: &str) -> Result<Float64Array> {
    let blank = !&Blanks::Usual.filled(column, Tz::UTC)?;
    let numbers = Caster::new(Tz::UTC, Strictness::Ansi).cast(&nullif(column, &blank.into())?, &DataType::Float64);
    Ok(numbers.map_err(|error| error.within(format_args!("the policy's column `{name}`")))?.as_primitive().clone())
}

fn validity(days: Option<f64>) -> Result<Option<i64>> {
    match days {
        Some(days) if days.is_nan() || days < 0.0 => bail!("a validity is a number of days from 0 up, not {days}"),
        _ => Ok(days.map(|days| (days * MICROS_PER_DAY as f64).round() as i64)),
    }
}

impl Policy {
    pub fn read(table: &RecordBatch, source: &Name, options: &MergeOptions) -> Result<Self> {
        let fields = table.schema_ref().fields();
        let column = |name: &Name| Ok::<_, Error>(table.column(types::find(fields, "policy column", name)?.0));
        let sources = column(options.policy_source.as_ref().unwrap_or(source))?;
        let sources = types::views(&Caster::new(Tz::UTC, Strictness::Ansi).cast(sources, &types::TEXT)?)?;
        let priorities = numbers(column(&options.priority)?, &options.priority.text)?;
        let validities = match (&options.validity, types::position(fields, "validity")) {
            (Some(name), _) => numbers(column(name)?, &name.text)?,
            (None, Some(at)) => numbers(table.column(at), "validity")?,
            (None, None) => Float64Array::new_null(table.num_rows()),
        };
        let mut ranked: Vec<f64> = priorities.iter().chain([options.default_priority]).flatten().collect();
        ranked.sort_by(f64::total_cmp);
        let terms = |priority: f64, days| {
            Ok::<_, Error>(Terms {
                priority: ranked.partition_point(|other| *other < priority) as u32,
                validity: validity(days)?,
            })
        };
        let default = options.default_priority.map(|priority| terms(priority, options.default_validity)).transpose()?;
        let mut policy = Self { sources: BTreeMap::new(), default };
        let span = options.policy.as_ref().and_then(|name| name.span);
        for ((source, priority), days) in sources.iter().zip(&priorities).zip(&validities) {
            let source = source.ok_or_else(|| error!("the policy has a row with no source")).at(span)?;
            let refusal = |what: &str| error!("the policy {what} {}", names::shown(source)).at(span);
            let priority =
                priority.filter(|priority| !priority.is_nan()).ok_or_else(|| refusal("has no priority for"))?;
            if policy.sources.insert(source.to_owned(), terms(priority, days).at(span)?).is_some() {
                return Err(refusal("has two rows for the source").hint("keep one row for each source"));
            }
        }
        Ok(policy)
    }

    pub fn has_validities(&self) -> bool {
        self.sources.values().chain(&self.default).any(|terms| terms.validity.is_some())
    }

    /// Looks up the terms of each row's source.
    pub fn terms_of(&self, sources: &ArrayRef) -> Result<Vec<Terms>> {
        let sources = types::views(&Caster::new(Tz::UTC, Strictness::Ansi).cast(sources, &types::TEXT)?)?;
        // A short source is its own view, which is quicker to look up than text.
        let mut by_view: HashMap<u128, Terms> = HashMap::default();
        let mut by_text: HashMap<&str, Terms> = HashMap::default();
        let mut all = Vec::with_capacity(sources.len());
        for (row, view) in sources.views().iter().enumerate() {
            let is_short = *view as u32 <= 12;
            let known = match sources.is_valid(row) {
                true if is_short => by_view.get(view),
                true => by_text.get(sources.value(row)),
                false => self.default.as_ref(),
            };
            let terms = match known {
                Some(terms) => *terms,
                None => {
                    let terms = self.terms(sources.is_valid(row).then(|| sources.value(row)))?;
                    _ = if is_short { by_view.insert(*view, terms) } else { by_text.insert(sources.value(row), terms) };
                    terms
                }
            };
            all.push(terms);
        }
        Ok(all)
    }

    fn terms(&self, source: Option<&str>) -> Result<Terms> {
        source.and_then(|source| self.sources.get(source)).or(self.default.as_ref()).copied().ok_or_else(|| {
            error!("the policy has no row for the source {}", source.map_or_else(|| "null".into(), names::shown))
                .hint("add it to the policy, or give `defaultPriority` (and `defaultValidity`) for all such sources")
        })
    }
}
