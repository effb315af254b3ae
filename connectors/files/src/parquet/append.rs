//! Chooses the types in which a table is stored, and checks that they go with those of the files that are there.

use std::sync::Arc;

use base::time::Tz;
use base::{Result, error};
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields, TimeUnit};
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use runtime::plan::{self, Runner};
use types::{Caster, Strictness};

use super::{convert, load, schema};
use crate::read::Input;
use crate::write::Append;

/// Returns the columns that a scan of the files has. `INT96` counts as microseconds, whatever its values.
async fn scanned_fields(inputs: &[Arc<Input>], runner: &dyn Runner) -> Result<Fields> {
    let footers = load::footers(inputs, runner).await?;
    Ok(load::merged(inputs, footers, TimeUnit::Microsecond, runner.clock().timezone())?.0)
}

/// Returns the field as a scan would have it once it is saved.
fn as_scanned(field: &FieldRef, runner: &dyn Runner) -> FieldRef {
    schema::usual(field, runner.clock().timezone(), &mut [].iter())
}

fn has_nanos(data_type: &DataType) -> bool {
    use DataType::*;
    schema::has_leaf(data_type, |leaf| {
        matches!(leaf, Timestamp(TimeUnit::Nanosecond, _) | Time64(TimeUnit::Nanosecond))
    })
}

fn in_micros(data_type: &DataType) -> DataType {
    schema::map_leaves(data_type, &|leaf| match leaf {
        DataType::Timestamp(_, zone) => DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
        DataType::Time32(_) | DataType::Time64(_) => DataType::Time64(TimeUnit::Microsecond),
        other => other.clone(),
    })
}

/// Gives a column the type that `neighbour` has for it, if that is as wide, since most readers need one type in all
/// files. Other times are stored in microseconds, which every reader has, unless that would lose digits.
pub async fn stored_fields(
    table: &LogicalPlan,
    neighbour: Option<&Arc<Input>>,
    runner: &dyn Runner,
    is_check: bool,
) -> Result<Fields> {
    // If the neighbour cannot be read and is not replaced, `check` says so.
    let theirs = scanned_fields(neighbour.map_or(&[], std::slice::from_ref), runner).await.unwrap_or_default();
    let mut stored = Vec::new();
    for field in table.schema().fields() {
        let own = field.data_type();
        let scanned = as_scanned(field, runner);
        let known = types::position(&theirs, field.name()).map(|at| &theirs[at]);
        let as_wide = known.filter(|known| schema::wider(known, &scanned).is_ok_and(|both| both == *known.data_type()));
        let data_type = match as_wide.map(|known| known.data_type()) {
            Some(known) if known == scanned.data_type() => own.clone(),
            Some(known) if !own.is_nested() && convert::visible_type(known) == *known => known.clone(),
            _ if has_nanos(own) && !is_check && needs_nanos(table, field, runner).await? => own.clone(),
            _ => in_micros(own),
        };
        stored.push(types::field(field.name(), data_type));
    }
    Ok(stored.into())
}

/// Reads the column up to its first value that is finer than a microsecond.
async fn needs_nanos(table: &LogicalPlan, field: &FieldRef, runner: &dyn Runner) -> Result<bool> {
    let caster = Caster::new(Tz::UTC, Strictness::Exact);
    let coarser = in_micros(field.data_type());
    let mut batches = runner.stream(plan::project(table.clone(), [plan::column(field.name())])?).await?;
    while let Some(batch) = batches.try_next().await? {
        if caster.cast(batch.column(0), &coarser).is_err() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Refuses a column that a load could not merge with the same column of the existing files.
pub async fn check(append: &Append<'_>) -> Result<()> {
    let theirs = scanned_fields(&(append.open)(append.files)?, append.runner).await?;
    for field in append.fields {
        let Some(known) = types::position(&theirs, field.name()).map(|at| &theirs[at]) else { continue };
        let name = field.name();
        let own = field.data_type();
        let other = known.data_type();
        if schema::wider(known, &as_scanned(field, append.runner)).is_err() {
            let other =
                if *other == convert::UUID { "uuid".into() } else { types::name(&convert::visible_type(other)) };
            return Err(error!("the column `{name}` is {} in the table, and {other} in the files", types::name(own))
                .hint("cast it to the files' type, or save to another path"));
        }
        // A load would read both in nanoseconds, which hold only the years 1678 to 2261.
        if has_nanos(own) != has_nanos(other) && !own.is_null() && !other.is_null() {
            let side = if has_nanos(own) { "table" } else { "files" };
            return Err(error!("the column `{name}` has nanoseconds only in the {side}")
                .hint("cast it to timestamp, which has microseconds, or save to another path"));
        }
    }
    Ok(())
}
