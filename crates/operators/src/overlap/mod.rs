//! The overlap operator, which finds islands of overlapping intervals and their peaks.

mod bounds;
mod islands;
mod large;
mod sweep;

use std::sync::Arc;

use base::options::Name;
use base::time::{Pattern, Tz};
use base::{At, Result, Span, Text, choice, options};
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::LogicalPlan;
use runtime::Activity;
use runtime::plan::Runner;
use serde::{Deserialize, Serialize};
use types::DecimalMark;

use crate::keyed::Keyed;
use crate::node::{Operator, indices_of};
use crate::reading::Reading;
use crate::survey::{Given, Surveyor};

options! {
    pub struct OverlapOptions {
        /// Groups, as in `group by`.
        "keys" keys: Vec<Name> = "",
        /// Where each interval starts: timestamps, dates, numbers, or text that spells them.
        "startCol" start: Name,
        /// Where each interval ends.
        "endCol" end: Name,
        /// A null end means that the interval is still running, and its island's end is null.
        "openEnded" open_ended: bool = "false",
        /// Whether an interval that starts at the instant another ends overlaps it, or neither overlaps nor joins it.
        "touching" touching: Touching = "overlap",
        /// Joins islands that are no further apart than this: a length of time such as `"5 minutes"`, or a number.
        /// It never raises a peak.
        "gap" gap: Option<Text>,
        /// What a null bound, or an end before its start, leads to. Skipped rows are counted in a note.
        "invalid" invalid: Invalid = "error",
        /// `islands`: a row for each island. `rows`: every input row, with its island's columns added. `timeline`: a
        /// row for each stretch in which the number of active intervals is constant, and not zero.
        "output" output: Output = "islands",
        /// How text in the bounds spells dates or times, as a Java pattern such as `dd/MM/yyyy`.
        /// Default: the one spelling that fits all of a column's values.
        "dateFormat|timestampFormat" date_format: Option<Pattern>,
        /// The mark before a fraction, in text that spells numbers.
        /// Default: the one that fits all of a column's values.
        "decimalMark" decimal_mark: Option<DecimalMark>,
    }
}

choice! {
    #[derive(Serialize, Deserialize)]
    pub enum Touching {
        Overlap = "overlap",
        Separate = "separate",
    }
}

choice! {
    #[derive(Serialize, Deserialize)]
    pub enum Invalid {
        Error = "error",
        Skip = "skip",
    }
}

choice! {
    #[derive(Serialize, Deserialize)]
    pub enum Output {
        Islands = "islands",
        Rows = "rows",
        Timeline = "timeline",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Overlap {
    pub keys: Vec<String>,
    pub start: String,
    pub end: String,
    #[serde(with = "runtime::wire")]
    bound_type: DataType,
    /// How the bounds that are text are read.
    reading: Option<Reading>,
    #[serde(with = "runtime::wire")]
    zone: Tz,
    /// The option `gap`, in the unit and the type of the bounds' points. It is null if no gap is given.
    #[serde(with = "runtime::wire")]
    gap: ScalarValue,
    open_ended: bool,
    touching: Touching,
    invalid: Invalid,
    output: Output,
}

pub async fn plan(
    input: LogicalPlan,
    options: &OverlapOptions,
    runner: &dyn Runner,
    span: Option<Span>,
) -> Result<LogicalPlan> {
    let find = |name: &Name| Ok::<_, base::Error>(types::find(input.schema().fields(), "column", name)?.1.clone());
    let keys = options.keys.iter().map(|name| Ok(find(name)?.name().clone())).collect::<Result<_>>()?;
    let (start, end) = (find(&options.start)?, find(&options.end)?);
    let given = Given { date_format: options.date_format.clone(), decimal_mark: options.decimal_mark };
    let (bound_type, reading) = bounds::common_type(&Surveyor { input: &input, given, runner }, [&start, &end]).await?;
    let gap = match &options.gap {
        Some(gap) => bounds::gap(gap, &bound_type).map_err(|error| error.within("option `gap`")).at(gap.span())?,
        None => ScalarValue::try_from(bounds::point_type(&bound_type))?,
    };
    let &OverlapOptions { open_ended, touching, invalid, output, .. } = options;
    let (start, end) = (start.name().clone(), end.name().clone());
    let zone = runner.clock().timezone();
    let overlap = Overlap { keys, start, end, bound_type, reading, zone, gap, open_ended, touching, invalid, output };
    Operator::Overlap(overlap).over(input, span)
}

impl Overlap {
    /// Returns the indices of the input columns that the output starts with.
    fn kept(&self, input: &Fields) -> Result<Vec<usize>> {
        if self.output == Output::Rows { Ok((0..input.len()).collect()) } else { indices_of(input, &self.keys) }
    }

    pub fn output(&self, input: &Fields) -> Result<Vec<FieldRef>> {
        let bound = |name: &str| types::field(name, self.bound_type.clone());
        let count = |name: &str| types::field(name, DataType::Int64);
        let mut output: Vec<_> = self.kept(input)?.into_iter().map(|at| input[at].clone()).collect();
        output.extend(match self.output {
            Output::Timeline => vec![bound("span_start"), bound("span_end"), count("active")],
            _ => vec![bound("island_start"), bound("island_end"), count("peak"), bound("peak_at"), count("intervals")],
        });
        types::refuse_repeats(&output)?;
        Ok(output)
    }

    pub fn bind(&self, input: &Fields, output: SchemaRef, activity: Arc<Activity>) -> Result<impl Keyed + use<>> {
        Ok(islands::Islands {
            kept: self.kept(input)?,
            keys: indices_of(output.fields(), &self.keys)?,
            overlap: self.clone(),
            output,
            activity,
        })
    }
}
