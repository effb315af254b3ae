//! The extensions for the four operators: distinct, merge, overlap and explode.

use base::Result;
use connector::{About, Context, Extension, Subject};
use datafusion::logical_expr::LogicalPlan;
use operators::distinct::{self, DistinctOptions};
use operators::explode::{self, ExplodeOptions};
use operators::merge::{self, MergeOptions};
use operators::overlap::{self, OverlapOptions};

pub struct DistinctExt;

impl Extension for DistinctExt {
    type Options = DistinctOptions;

    const ABOUT: About = About {
        name: "DistinctExt",
        macro_name: "distinct",
        summary: "Keeps one row for each key.",
        example: r#"!distinct orders "id" -orderBy "updated desc";"#,
        subject: Subject::Table,
    };

    async fn apply(&self, input: LogicalPlan, options: &DistinctOptions, context: &Context<'_>) -> Result<LogicalPlan> {
        distinct::plan_surveyed(input, options, context.runner(), context.span).await
    }
}

pub struct MergeExt;

impl Extension for MergeExt {
    type Options = MergeOptions;

    const ABOUT: About = About {
        name: "MergeExt",
        macro_name: "merge",
        summary: "Makes one golden record for each key, each column from the best record that has it.",
        example: r#"!merge customers "id" -sourceCol source -timeCol updated -policyTable policy;"#,
        subject: Subject::Table,
    };

    async fn apply(&self, input: LogicalPlan, options: &MergeOptions, context: &Context<'_>) -> Result<LogicalPlan> {
        let policy = options.policy.as_ref().map(|name| context.table(name)).transpose()?;
        merge::plan(input, options, policy, context.runner(), context.span).await
    }
}

pub struct OverlapExt;

impl Extension for OverlapExt {
    type Options = OverlapOptions;

    const ABOUT: About = About {
        name: "OverlapExt",
        macro_name: "overlap",
        summary: "Finds islands of overlapping intervals, and the most that are active at once in each.",
        example: r#"!overlap trips "car" -startCol depart -endCol arrive;"#,
        subject: Subject::Table,
    };

    async fn apply(&self, input: LogicalPlan, options: &OverlapOptions, context: &Context<'_>) -> Result<LogicalPlan> {
        overlap::plan(input, options, context.runner(), context.span).await
    }
}

pub struct ExplodeExt;

impl Extension for ExplodeExt {
    type Options = ExplodeOptions;

    const ABOUT: About = About {
        name: "ExplodeExt",
        macro_name: "explode",
        summary: "Gives a row for each element of a nested array, and keeps all else.",
        example: r#"!explode responses response.indicator -fields "_VALUE as number";"#,
        subject: Subject::Table,
    };

    fn check(options: &ExplodeOptions) -> Result<()> {
        options.fields.iter().try_for_each(|fields| sql::check_select_list(&fields.to_sql(base::Quoting::SPARK_SQL)))
    }

    async fn apply(&self, input: LogicalPlan, options: &ExplodeOptions, context: &Context<'_>) -> Result<LogicalPlan> {
        let select = |fields: &base::Text, input: &LogicalPlan, elements: &[explode::Element]| {
            let values: Vec<_> = elements.iter().map(|element| (element.name.clone(), element.value.clone())).collect();
            context.select_list(&fields.to_sql(base::Quoting::SPARK_SQL), input, &values)
        };
        explode::plan(input, options, select, context.span)
    }
}
