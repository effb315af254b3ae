//! Looks at text columns before planning, since a plan's types are fixed before it runs.

use base::{Result, error, names};
use data::plan::{self, Runner, column};
use data::{Spelling, tasks, types};
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, lit};
use futures::TryStreamExt;

/// Some value of a text column that is not empty.
pub async fn any_value(input: &LogicalPlan, name: &str, runner: &dyn Runner) -> Result<Option<String>> {
    let values = LogicalPlanBuilder::from(plan::project(input.clone(), [column(name)])?);
    let first = runner.collect(values.filter(column(name).not_eq(lit("")))?.limit(0, Some(1))?.build()?).await?;
    Ok(types::views(first.column(0))?.iter().flatten().next().map(str::to_owned))
}

/// A type that holds every number in a text column exactly, or else `double`.
pub async fn number_type(
    input: &LogicalPlan,
    name: &str,
    is_blank: impl Fn(&str) -> bool + Clone + Send + 'static,
    runner: &dyn Runner,
) -> Result<DataType> {
    let partitions = runner.partitions(plan::project(input.clone(), [column(name)])?).await?;
    let surveys = partitions.into_iter().map(|mut batches| {
        let (name, is_blank) = (name.to_owned(), is_blank.clone());
        async move {
            let mut all = Spelling::Nothing;
            while let Some(batch) = batches.try_next().await? {
                for text in types::views(batch.column(0))?.iter().flatten().filter(|text| !is_blank(text)) {
                    all = all.and(Spelling::of_number(text));
                    if all == Spelling::Text {
                        return Err(error!("column `{name}`: {} is not a number", names::shown(text)));
                    }
                }
            }
            Ok(all)
        }
    });
    Ok(match tasks::all(surveys.collect()).await?.into_iter().fold(Spelling::Nothing, Spelling::and) {
        Spelling::Number(numbers) => numbers.exact_type().unwrap_or(DataType::Float64),
        _ => DataType::Int64,
    })
}
