//! Computes a variable with a query.

use base::{Result, error};
use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use runtime::plan::Runner;
use types::{Caster, Strictness, format};

use crate::session::Session;

impl Session {
    /// Returns the one value of a table, as text that stands for exactly that value.
    pub(super) async fn only_text(&self, table: LogicalPlan) -> Result<String> {
        let rows = self.runner.collect(LogicalPlanBuilder::from(table).limit(0, Some(2))?.build()?).await?;
        let [column] = rows.columns() else {
            return Err(error!("the query must give one column, and gives {}", rows.num_columns()));
        };
        match (column.len(), column.logical_null_count()) {
            (1, 0) => self.exact_text(column),
            (1, _) => Err(error!("the query gives null").hint("give a value for that case with coalesce")),
            (0, _) => Err(error!("the query gives no row")),
            _ => Err(error!("the query gives more than one row").hint("aggregate, or add `order by` and `limit 1`")),
        }
    }

    /// This is Spark's cast to string, except where reading that text back would give another value.
    fn exact_text(&self, value: &ArrayRef) -> Result<String> {
        let zone = self.catalog.clock.timezone();
        let value = match value.data_type() {
            // Without its offset, an instant would be read in whichever zone the reader has.
            DataType::Timestamp(unit, Some(_)) => {
                let in_session_zone = cast(value, &DataType::Timestamp(*unit, Some(zone.name().into())))?;
                return Ok(format::value(&in_session_zone, 0));
            }
            // SQL compares a float with a literal as doubles, and the float 0.1 is not the double 0.1.
            DataType::Float32 => cast(value, &DataType::Float64)?,
            binary if types::is_binary(binary) => {
                let bytes = cast(value, &DataType::Binary)?;
                return String::from_utf8(bytes.as_binary::<i32>().value(0).to_vec()).map_err(|_| {
                    error!("the query gives bytes that are not text").hint("spell them with hex or base64")
                });
            }
            nested if holds_instants(nested) => {
                return Err(error!("the instants in {} would lose their offsets as text", types::name(nested))
                    .hint("spell the value with to_json, or each instant with date_format"));
            }
            _ => value.clone(),
        };
        Ok(types::views(&Caster::new(zone, Strictness::Ansi).cast(&value, &types::TEXT)?)?.value(0).to_owned())
    }
}

fn holds_instants(data_type: &DataType) -> bool {
    match data_type {
        DataType::Timestamp(_, zone) => zone.is_some(),
        DataType::List(inner) | DataType::Map(inner, _) => holds_instants(inner.data_type()),
        DataType::Struct(fields) => fields.iter().any(|field| holds_instants(field.data_type())),
        _ => false,
    }
}
