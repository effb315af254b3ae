//! The extension behind `!watermark`.

use base::Result;
use connector::{About, Context, Extension, Subject};
use datafusion::logical_expr::LogicalPlan;
use stream::WatermarkOptions;

pub struct WaterMarkInPlace;

impl Extension for WaterMarkInPlace {
    type Options = WatermarkOptions;

    const ABOUT: About = About {
        name: "WaterMarkInPlace",
        macro_name: "watermark",
        summary: "Names a stream's event time, and says how late its rows may come. It leaves an ordinary table as it is.",
        example: r#"!watermark orders ts "10 minutes";"#,
        subject: Subject::Table,
    };

    async fn apply(&self, input: LogicalPlan, options: &WatermarkOptions, _: &Context<'_>) -> Result<LogicalPlan> {
        stream::watermark(input, options)
    }
}
