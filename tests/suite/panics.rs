//! A panic is an ordinary error. Only a program's own extension can cause one on purpose.

use std::sync::Arc;

use tailrace::arrow::array::AsArray;
use tailrace::arrow::datatypes::{DataType, Int64Type};
use tailrace::datafusion::logical_expr::{ColumnarValue, LogicalPlanBuilder, Volatility, col, create_udf};
use tailrace::{About, Context, Extension, LogicalPlan, Result, Session, Settings, Subject, options};

use crate::support::Scratch;

options! {
    struct FaultyOptions {
        /// Panics at `check`, at `apply`, or else among the rows.
        "at" at: String = "rows",
    }
}

struct FaultyExt;

impl Extension for FaultyExt {
    type Options = FaultyOptions;

    const ABOUT: About =
        About { name: "FaultyExt", macro_name: "faulty", summary: "Panics.", example: "", subject: Subject::Table };

    fn check(options: &FaultyOptions) -> Result<()> {
        assert!(options.at != "check", "broken check");
        Ok(())
    }

    async fn apply(&self, input: LogicalPlan, options: &FaultyOptions, _: &Context<'_>) -> Result<LogicalPlan> {
        assert!(options.at != "apply", "broken apply");
        let code = |arguments: &[ColumnarValue]| {
            let ids = arguments[0].to_array(1)?;
            assert!(!ids.as_primitive::<Int64Type>().values().contains(&99_999), "broken rows");
            Ok(arguments[0].clone())
        };
        let faulty = create_udf("faulty", vec![DataType::Int64], DataType::Int64, Volatility::Volatile, Arc::new(code));
        Ok(LogicalPlanBuilder::from(input).project([faulty.call(vec![col("id")]).alias("id")])?.build()?)
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_panic_fails_its_script_and_rolls_back_and_the_session_goes_on() {
    let scratch = Scratch::new();
    let mut session = Session::new(&Settings { threads: 2, ..Settings::default() }).unwrap();
    session.register(FaultyExt);
    session.set("here", scratch.path("").to_str().unwrap());
    let prepare = r#"connect jdbc where url="jdbc:sqlite:${here}/a.db" as db; select id from range(100000) r as many;
        select 7L as id as one; save one as jdbc.`db.t`; save one as parquet.`${here}/out`;"#;
    session.run(prepare).await.unwrap();
    for (at, rest) in [
        ("check", ""),
        ("apply", ""),
        ("rows", "select id % 10 as k, count(*) as n from bad group by k;"),
        ("rows", "save overwrite bad as jdbc.`db.t`;"),
        ("rows", "save append bad as parquet.`${here}/out`;"),
    ] {
        let error = session.run(format!("!faulty many {at} named bad; {rest}").as_str()).await.unwrap_err();
        let start = format!("internal error: broken {at} (at tests/suite/panics.rs:");
        assert!(error.message().starts_with(&start), "{error}");
        assert!(at == "check" || error.location().is_some(), "{error}");
        let saved =
            "load jdbc.`db.t` as a; load parquet.`${here}/out` as b; select id from a union all select id from b";
        assert_eq!(session.run(saved).await.unwrap().column(0).as_primitive::<Int64Type>().values(), &[7, 7]);
    }
    assert!(session.check("!faulty many apply;").await.unwrap_err().message().starts_with("internal error"));
}
