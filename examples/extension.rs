//! A program that adds an extension of its own, and so gets the macro `!top`.
//!
//! Run it with `cargo run --example extension`.

use tailrace::arrow::util::pretty::pretty_format_batches;
use tailrace::options::Name;
use tailrace::{About, Context, Extension, LogicalPlan, Result, Session, Settings, Subject, names, options};

options! {
    struct TopOptions {
        /// The column whose greatest values stay.
        "column" column: Name,
        /// How many rows stay.
        "rows" rows: usize = "10",
    }
}

struct TopExt;

impl Extension for TopExt {
    type Options = TopOptions;

    const ABOUT: About = About {
        name: "TopExt",
        macro_name: "top",
        summary: "Keeps the rows with the greatest values in a column.",
        example: r#"!top sales "amount" -rows 3;"#,
        subject: Subject::Table,
    };

    async fn apply(&self, input: LogicalPlan, options: &TopOptions, context: &Context<'_>) -> Result<LogicalPlan> {
        let column = names::quote(&options.column.text);
        context.query(&format!("select * from input order by {column} desc limit {}", options.rows), input)
    }
}

const SCRIPT: &str = r#"
    select * from values ('north', 12), ('south', 40), ('east', 7), ('west', 25) as v(region, amount) as sales;
    !top sales "amount" -rows 2;
"#;

/// Gives the result as a printed table.
pub async fn top_sales() -> Result<String> {
    let mut session = Session::new(&Settings::default())?;
    session.register(TopExt);
    Ok(pretty_format_batches(&[session.run(SCRIPT).await?])?.to_string())
}

#[tokio::main]
async fn main() -> Result<()> {
    println!("{}", top_sales().await?);
    Ok(())
}
