//! Looks at text columns while an operator is planned, to learn how they spell their values.
//!
//! A pass over all rows would double the time of the usual case, in which dates start with the year and numbers are
//! plain. So a sample is taken first, straight from the sources, and all rows are read only if it shows anything
//! else. A later value that the sample did not prepare for is an error, never a guess.

use base::time::{Pattern, Tz};
use base::{Result, error, names};
use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::nullif;
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use futures::TryStreamExt;
use runtime::plan::{self, Materialized, Runner};
use runtime::tasks;
use types::{Convention, DecimalMark, Presumption, Spelling, Spellings, Survey};

use crate::blanks::Blanks;
use crate::node::index_of;
use crate::reading::{Content, Reading};

const SAMPLE_ROWS: usize = 1 << 16;

/// What an operator's options say about how values are spelt.
#[derive(Clone)]
pub struct Given {
    pub date_format: Option<Pattern>,
    pub decimal_mark: Option<DecimalMark>,
}

/// A column of a plan, by its position.
type PlanColumn<'a> = (&'a LogicalPlan, usize);

pub struct Surveyor<'a> {
    pub input: &'a LogicalPlan,
    pub given: Given,
    pub runner: &'a dyn Runner,
}

impl Given {
    fn convention(&self) -> Convention {
        Convention { order: self.date_format.as_ref().and_then(Pattern::date_order), mark: self.decimal_mark }
    }

    /// Returns the reading for values that cannot be seen beforehand.
    pub fn for_stream(&self, zone: Tz) -> Reading {
        let convention = self.convention();
        let pattern = self.date_format.clone();
        Reading {
            content: Content::Unknown,
            convention,
            pattern,
            has_own_blanks: false,
            is_from_sample: true,
            is_stream: true,
            zone,
        }
    }
}

/// Follows a column down to the sources that hold its values. Returns None if it is computed.
fn sources<'a>((plan, at): PlanColumn<'a>) -> Option<Vec<PlanColumn<'a>>> {
    match plan {
        LogicalPlan::TableScan(_) | LogicalPlan::Values(_) => Some(vec![(plan, at)]),
        // A materialised plan's rows are kept, and its own sources may have changed since.
        _ if Materialized::at(plan).is_some() => Some(vec![(plan, at)]),
        LogicalPlan::RecursiveQuery(_) => None,
        LogicalPlan::Projection(projection) => match projection.expr[at].clone().unalias_nested().data {
            Expr::Column(own) => sources((&projection.input, projection.input.schema().maybe_index_of_column(&own)?)),
            _ => None,
        },
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
            let branches = plan.inputs().into_iter().map(|input| sources((input, at)));
            Some(branches.collect::<Option<Vec<_>>>()?.concat())
        }
        _ => {
            let (qualifier, field) = plan.schema().qualified_field(at);
            let passed_on = |input: &'a LogicalPlan| {
                let at = input.schema().index_of_column_by_name(qualifier, field.name())?;
                types::is_text(input.schema().field(at).data_type()).then_some((input, at))
            };
            sources(plan.inputs().into_iter().find_map(passed_on)?)
        }
    }
}

/// Returns what the files below `plan` suggest about numbers. One file with semicolons is enough to cause doubt.
fn presumption(plan: &LogicalPlan) -> Presumption {
    if let LogicalPlan::TableScan(scan) = plan {
        return Presumption::ALL.into_iter().find(|it| it.source_name() == scan.table_name.table()).unwrap_or_default();
    }
    weakest(plan.inputs().into_iter().map(presumption))
}

fn weakest(presumptions: impl Iterator<Item = Presumption>) -> Presumption {
    presumptions.reduce(Presumption::weaker).unwrap_or_default()
}

fn content(survey: &Survey) -> Content {
    let kinds = survey.kinds;
    let others = kinds.numbers + kinds.clocks + kinds.words;
    if kinds.moments > 0 && kinds.moments >= others {
        if survey.has_offsets { Content::Instants } else { Content::WallTimes }
    } else if others == 0 {
        Content::Unknown
    } else if kinds.words > kinds.dashes {
        Content::Text
    } else {
        Content::Numbers
    }
}

impl Surveyor<'_> {
    /// Finds how the text columns `names`, taken together, are read. `blanks` are left out.
    pub async fn reading(&self, names: &[&str], blanks: &Blanks) -> Result<Reading> {
        let zone = self.runner.clock().timezone();
        if plan::is_stream(self.input) {
            return Ok(self.given.for_stream(zone));
        }
        let columns = self.columns(names)?;
        let presumption = self.presumption(names)?;
        let nearest: Vec<_> = columns.iter().flat_map(|&own| sources(own).unwrap_or_else(|| vec![own])).collect();
        let (sample, has_more) = self.survey(&nearest, blanks, Some(SAMPLE_ROWS)).await?;
        let kinds = sample.kinds;
        // The sources may hold rows that a filter removes, so a sample of mixed kinds says nothing about the input.
        let is_one_kind =
            [kinds.numbers, kinds.moments, kinds.clocks, kinds.words].iter().filter(|n| **n > 0).count() < 2;
        let is_plain = is_one_kind
            && !sample.needs_convention()
            && match content(&sample) {
                Content::WallTimes | Content::Instants => !sample.is_text(),
                Content::Numbers => !matches!(presumption, Presumption::Neither | Presumption::Mixed),
                Content::Text => true,
                Content::Unknown => !has_more,
            };
        let survey = if is_plain { sample } else { self.survey(&columns, blanks, None).await?.0 };
        let content = content(&survey);
        let convention = match self.convention(&survey, names) {
            // Among many words, a few values that look like numbers or dates are words too.
            Err(_) if survey.kinds.words > survey.kinds.numbers + survey.kinds.moments => self.given.convention(),
            convention => convention?,
        };
        let pattern = self.given.date_format.clone();
        Ok(Reading {
            content,
            convention,
            pattern,
            has_own_blanks: *blanks != Blanks::Usual,
            is_from_sample: is_plain && has_more,
            is_stream: false,
            zone,
        })
    }

    /// Finds how text columns of numbers are read, and a type that holds them all exactly, or else `double`.
    pub async fn numbers(&self, names: &[&str], blanks: &Blanks) -> Result<(Reading, DataType)> {
        let unseen = self.given.for_stream(self.runner.clock().timezone());
        if plan::is_stream(self.input) {
            return Ok((unseen, DataType::Float64));
        }
        let (survey, _) = self.survey(&self.columns(names)?, blanks, None).await?;
        let convention = self.convention(&survey, names)?;
        let data_type = match (survey.number_spelling(convention), &survey.word) {
            (_, Some(word)) => return Err(error!("{} is not a number", names::shown(word)).within(shown(names))),
            (Spelling::Number(numbers), _) => numbers.exact_type().unwrap_or(DataType::Float64),
            _ => DataType::Int64,
        };
        let content = Content::Numbers;
        Ok((Reading { content, convention, is_from_sample: false, is_stream: false, ..unseen }, data_type))
    }

    fn columns(&self, names: &[&str]) -> Result<Vec<PlanColumn<'_>>> {
        names.iter().map(|name| Ok((self.input, index_of(self.input.schema().fields(), name)?))).collect()
    }

    fn presumption(&self, names: &[&str]) -> Result<Presumption> {
        let nearest = self.columns(names)?.into_iter().flat_map(|own| sources(own).unwrap_or_else(|| vec![own]));
        Ok(weakest(nearest.map(|(plan, _)| presumption(plan))))
    }

    fn convention(&self, survey: &Survey, names: &[&str]) -> Result<Convention> {
        let found = survey.convention(self.presumption(names)?).map_err(|error| error.within(shown(names)))?;
        Ok(self.given.convention().or(found))
    }

    /// Surveys the columns together, and says whether `limit` may have left rows out.
    async fn survey(
        &self,
        columns: &[PlanColumn<'_>],
        blanks: &Blanks,
        limit: Option<usize>,
    ) -> Result<(Survey, bool)> {
        let (mut all, mut has_more) = (Survey::default(), false);
        for &(plan, at) in columns {
            let values = Expr::Column(plan.schema().qualified_field(at).into());
            let mut values = LogicalPlanBuilder::from(plan::project(plan.clone(), [values])?);
            if limit.is_some() {
                values = values.limit(0, limit)?;
            }
            let partitions = self.runner.partitions(values.build()?).await?;
            let surveys = partitions.into_iter().map(|mut batches| {
                let (given, blanks) = (self.given.clone(), blanks.clone());
                async move {
                    let (mut survey, mut rows) = (Survey::default(), 0);
                    while let Some(batch) = batches.try_next().await? {
                        add_column(&mut survey, batch.column(0), &given, &blanks)?;
                        rows += batch.num_rows();
                    }
                    Ok((survey, rows))
                }
            });
            let mut rows = 0;
            for (survey, count) in tasks::all(surveys.collect()).await? {
                all.merge(survey);
                rows += count;
            }
            has_more |= limit == Some(rows);
        }
        Ok((all, has_more))
    }
}

fn add_column(survey: &mut Survey, column: &ArrayRef, given: &Given, blanks: &Blanks) -> Result<()> {
    let spellings =
        Spellings { convention: given.convention(), infers: true, has_null_marks: true, ..Spellings::default() };
    let texts = nullif(&types::views(column)?, &(!&blanks.filled(column, Tz::UTC)?).into())?;
    let Some(pattern) = &given.date_format else {
        survey.add_all(texts.as_string_view(), &spellings, false);
        return Ok(());
    };
    for text in texts.as_string_view().iter().flatten() {
        match pattern.read(text.trim()) {
            Some(moment) => survey.add_moment(&moment),
            None => survey.add(text, &spellings),
        }
    }
    Ok(())
}

fn shown(names: &[&str]) -> String {
    format!("column{} `{}`", if names.len() > 1 { "s" } else { "" }, names.join("` and `"))
}
