//! MLSQL's small extensions.

use base::options::Name;
use base::{Result, bail, choice, error, names, options};
use connector::{About, Context, Extension, Subject};
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use runtime::Spool;
use runtime::plan::{self, column};
use types::tree::{Node, Shape, read_json};

options! {
    pub struct CacheOptions {
        /// Accepted for MLSQL's sake. The rows are kept for as long as a table uses them.
        "lifeTime" life_time: Option<String>,
        /// `unpersist` leaves the table as it is.
        "execute" action: CacheAction = "cache",
        /// Accepted for MLSQL's sake. The rows are always computed at once.
        "isEager" is_eager: bool = "true",
    }
}

choice! {
    pub enum CacheAction {
        Cache = "cache",
        Unpersist = "unpersist",
        Uncache = "uncache",
    }
}

pub struct CacheExt;

impl Extension for CacheExt {
    type Options = CacheOptions;

    const ABOUT: About = About {
        name: "CacheExt",
        macro_name: "cache",
        summary: "Computes a table now and keeps its rows, on disk if memory is short.",
        example: "!cache orders;",
        subject: Subject::Table,
    };

    const KEEPS_INPUT: bool = false;

    async fn apply(&self, input: LogicalPlan, options: &CacheOptions, context: &Context<'_>) -> Result<LogicalPlan> {
        if context.is_check || options.action != CacheAction::Cache {
            return Ok(input);
        }
        let schema = input.schema().inner().clone();
        let spool = Spool::new(&context.runner().context());
        let ordered = operators::in_input_order(&input, &[])?;
        let scan = if ordered.is_some() { plan::scan } else { plan::scan_unordered };
        let batches = spool.fill(context.runner().stream(ordered.unwrap_or(input)).await?).await?;
        scan(spool.into_table(&schema, batches))
    }
}

options! {
    pub struct JsonExpandOptions {
        /// The column whose text is a JSON object.
        "inputCol" column: Name,
        /// Makes the column a struct. Otherwise its fields take its place as columns.
        "structColumn" as_struct: bool = "false",
        /// Accepted for MLSQL's sake. Types always come from every row.
        "samplingRatio" sampling_ratio: Option<f64>,
    }
}

pub struct JsonExpandExt;

impl Extension for JsonExpandExt {
    type Options = JsonExpandOptions;

    const ABOUT: About = About {
        name: "JsonExpandExt",
        macro_name: "jsonExpand",
        summary: "Turns a column of JSON text into columns, or into a struct.",
        example: "!jsonExpand events payload;",
        subject: Subject::Table,
    };

    async fn apply(
        &self,
        input: LogicalPlan,
        options: &JsonExpandOptions,
        context: &Context<'_>,
    ) -> Result<LogicalPlan> {
        let field = types::find(input.schema().fields(), "column", &options.column)?.1.clone();
        if !types::is_text(field.data_type()) {
            bail!("the column `{}` is {}, not text", field.name(), types::name(field.data_type()));
        }
        let mut batches = context.runner().stream(plan::project(input.clone(), [column(field.name())])?).await?;
        let mut shape = Shape::default();
        while let Some(batch) = batches.try_next().await? {
            let texts = types::views(batch.column(0))?;
            let mut node = Node::default();
            for text in texts.iter().flatten().filter(|text| !text.trim().is_empty()) {
                let row = node.rows();
                let length = read_json(text, &mut node, row).map_err(|(_, error)| error.within(names::shown(text)))?;
                if !text[length..].trim().is_empty() {
                    bail!("{} goes on after its JSON value", names::shown(text));
                }
            }
            let rows = node.rows();
            shape = shape.and(node.finish(rows)?.0)?;
        }
        let parsed @ DataType::Struct(_) = shape.json_type(context.runner().clock().timezone()) else {
            return Err(error!("the column `{}` does not hold JSON objects with fields", field.name()));
        };
        let name = names::quote(field.name());
        let schema = types::name(&parsed).replace('\\', "\\\\").replace('\'', "\\'");
        let all = |own: String| {
            let listed = input.schema().fields().iter().map(|other| {
                if *other == field { own.clone() } else { format!("input.{}", names::quote(other.name())) }
            });
            format!("select {} from input", listed.collect::<Vec<_>>().join(", "))
        };
        let nested = context
            .query(&all(format!("from_json(nullif(trim(input.{name}), ''), '{schema}') as {name}")), input.clone())?;
        if options.as_struct { Ok(nested) } else { context.query(&all(format!("input.{name}.*")), nested) }
    }
}

options! {
    pub struct RepartitionOptions {
        /// Accepted for MLSQL's sake.
        "partitionNum" partitions: usize = "1",
        /// Accepted for MLSQL's sake.
        "partitionType" kind: Option<String>,
        /// Accepted for MLSQL's sake.
        "partitionCols" columns: Vec<Name> = "",
        /// Accepted for MLSQL's sake.
        "shuffle" shuffles: bool = "true",
    }
}

pub struct TableRepartition;

impl Extension for TableRepartition {
    type Options = RepartitionOptions;

    const ABOUT: About = About {
        name: "TableRepartition",
        macro_name: "tableRepartition",
        summary: "Gives the table back. Work is spread over all threads anyway, and a save writes one file in each folder.",
        example: "!tableRepartition orders 1;",
        subject: Subject::Table,
    };

    async fn apply(&self, input: LogicalPlan, options: &RepartitionOptions, _: &Context<'_>) -> Result<LogicalPlan> {
        for name in &options.columns {
            types::find(input.schema().fields(), "column", name)?;
        }
        Ok(input)
    }
}
