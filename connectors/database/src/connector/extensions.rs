//! The extensions that delete rows, drop tables, and run statements in a database's own SQL.

use std::sync::Arc;

use base::options::{Family, Name};
use base::{At, Error, Result, Text, bail, error, options};
use connector::{About, Context, Extension, Subject};
use datafusion::arrow::array::{BooleanArray, Int64Array};
use datafusion::logical_expr::LogicalPlan;
use runtime::plan;

use super::named_connection;
use crate::pool::Database;
use crate::save::DeleteKeys;
use crate::table::TableName;

/// Readies the database of the statement's path for a change. Returns it, and the rest of the path.
async fn changed_database<'a>(context: &Context<'a>) -> Result<(Arc<Database>, &'a str)> {
    let (database, rest) = named_connection(context)?;
    if context.is_check {
        return Err(Error::unchecked("the database would have to carry it out"));
    }
    context.before_change(&database.resource(rest)).await?;
    Ok((database, rest))
}

options! {
    pub struct DeleteOptions {
        /// Deletes the rows for which this holds, in the server's SQL.
        "condition" condition: Option<Text>,
        /// Deletes the rows whose values in these columns are among the input table's.
        "idCol" keys: Vec<Name> = "",
        /// Lets one key delete several rows. Without it that is an error, since the input may hold only some of them.
        "allMatches" deletes_all_matches: bool = "false",
    }
}

pub struct DeleteExt;

impl Extension for DeleteExt {
    type Options = DeleteOptions;

    const ABOUT: About = About {
        name: "DeleteExt",
        macro_name: "delete",
        summary: "Deletes rows of a database table by a condition or by keys, and gives their number.",
        example: r#"!delete shop.members "m_id = 'member_1'";"#,
        subject: Subject::Path,
    };

    fn check(options: &DeleteOptions) -> Result<()> {
        match options.condition.as_ref().map(|condition| condition.trim()) {
            Some("") => bail!("the condition is empty"),
            None if options.keys.is_empty() => {
                Err(error!("a delete needs a condition or keys")
                    .hint(r#"to delete every row, give the condition "1 = 1""#))
            }
            _ => Ok(()),
        }
    }

    async fn apply(&self, input: LogicalPlan, options: &DeleteOptions, context: &Context<'_>) -> Result<LogicalPlan> {
        for key in &options.keys {
            types::find(input.schema().fields(), "column", key)?;
        }
        let (database, table) = changed_database(context).await?;
        let keys = (!options.keys.is_empty()).then_some(DeleteKeys {
            data: input,
            columns: &options.keys,
            deletes_all_matches: options.deletes_all_matches,
        });
        let table = TableName::parse(table).at(context.path.span())?;
        let rows = database.delete(&table, options.condition.as_ref(), keys, context.runner()).await?;
        plan::of_counts(&[("rows", rows)])
    }
}

options! {
    pub struct DropOptions {
        /// A table that does not exist is no error.
        "ifExists" if_exists: bool = "false",
    }
}

pub struct DropTableExt;

impl Extension for DropTableExt {
    type Options = DropOptions;

    const ABOUT: About = About {
        name: "DropTableExt",
        macro_name: "dropTable",
        summary: "Drops a database table.",
        example: "!dropTable shop.members -ifExists true;",
        subject: Subject::Path,
    };

    async fn apply(&self, _: LogicalPlan, options: &DropOptions, context: &Context<'_>) -> Result<LogicalPlan> {
        let (database, table) = changed_database(context).await?;
        let dropped = database
            .drop_table(&TableName::parse(table).at(context.path.span())?, options.if_exists, context.runner())
            .await?;
        plan::of_rows(vec![("dropped", Arc::new(BooleanArray::from(vec![dropped])))])
    }
}

options! {
    pub struct JdbcOptions {
        /// One statement, in the server's SQL.
        "statement" statement: Option<Text>,
        /// Several, numbered from 0. They run in that order on one connection, and each commits by itself.
        "driver-statement-N" statements: Family<Text>,
        /// Accepted for MLSQL's sake.
        "sqlMode" mode: Option<String>,
    }
}

impl JdbcOptions {
    fn in_order(&self) -> Result<Vec<Text>> {
        Ok(self.statement.iter().cloned().chain(self.statements.by_number("driver-statement")?).collect())
    }
}

pub struct Jdbc;

impl Extension for Jdbc {
    type Options = JdbcOptions;

    const ABOUT: About = About {
        name: "JDBC",
        macro_name: "jdbc",
        summary: "Runs statements in a database's own SQL, and gives the number of rows that each changed.",
        example: r#"!jdbc shop "create index by_day on visits(day)";"#,
        subject: Subject::Path,
    };

    fn check(options: &JdbcOptions) -> Result<()> {
        if options.mode.as_ref().is_some_and(|mode| mode.eq_ignore_ascii_case("query")) {
            return Err(error!("`JDBC` does not give a query's rows").hint("load them with the option `directQuery`"));
        }
        if options.in_order()?.is_empty() { Err(error!("give a statement, as `driver-statement-0`")) } else { Ok(()) }
    }

    async fn apply(&self, _: LogicalPlan, options: &JdbcOptions, context: &Context<'_>) -> Result<LogicalPlan> {
        let (database, _) = changed_database(context).await?;
        context.before_change(&database.whole_resource()).await?;
        let counts = database.run(&options.in_order()?).await?;
        plan::of_rows(vec![(
            "rows",
            Arc::new(Int64Array::from_iter_values(counts.into_iter().map(|count| count as i64))),
        )])
    }
}
