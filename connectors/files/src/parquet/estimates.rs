//! Estimates, from the footers, the range and the number of distinct values of each column. They only guide the order
//! of joins.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, SchemaRef};
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, ScalarValue};
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use datafusion::parquet::file::metadata::ParquetMetaData;

const MAX_SAMPLED_FILES: usize = 32;

/// Returns a function that makes the estimates.
pub fn of_columns(
    schema: SchemaRef,
    footers: &[Arc<ParquetMetaData>],
) -> Box<dyn FnOnce() -> Vec<ColumnStatistics> + Send> {
    let spread = footers.iter().step_by(footers.len().div_ceil(MAX_SAMPLED_FILES).max(1));
    let sample: Vec<_> = spread.chain(footers.last()).cloned().collect();
    Box::new(move || schema.fields().iter().map(|field| of_column(field, &schema, &sample)).collect())
}

fn of_column(field: &Field, schema: &SchemaRef, footers: &[Arc<ParquetMetaData>]) -> ColumnStatistics {
    let mut bounds = Vec::new();
    let mut distinct = None;
    for footer in footers {
        let stored = footer.file_metadata().schema_descr();
        let Ok(converter) = StatisticsConverter::try_new(field.name(), schema, stored) else { continue };
        if field.data_type().is_primitive() {
            let both = [converter.row_group_mins(footer.row_groups()), converter.row_group_maxes(footer.row_groups())];
            for values in both.iter().flatten() {
                bounds.extend((0..values.len()).filter_map(|group| ScalarValue::try_from_array(values, group).ok()));
            }
        } else if let Some(leaf) = converter.parquet_column_index() {
            distinct = distinct.max(dictionary_size(footer, leaf));
        }
    }
    bounds.retain(|bound| !bound.is_null());
    let order = |a: &&ScalarValue, b: &&ScalarValue| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal);
    let inexact = |value: Option<&ScalarValue>| value.cloned().map_or(Precision::Absent, Precision::Inexact);
    ColumnStatistics::new_unknown()
        .with_min_value(inexact(bounds.iter().min_by(order)))
        .with_max_value(inexact(bounds.iter().max_by(order)))
        .with_distinct_count(distinct.map_or(Precision::Absent, Precision::Inexact))
}

/// Guesses the number of values in the first row group's dictionary, if that is far smaller than the group.
fn dictionary_size(footer: &ParquetMetaData, leaf: usize) -> Option<usize> {
    const PAGE_HEADER_BYTES: i64 = 14;
    const USUAL_BYTES_PER_VALUE: i64 = 10;
    let group = footer.row_groups().first()?;
    let chunk = group.column(leaf);
    let values =
        (chunk.data_page_offset() - chunk.dictionary_page_offset()? - PAGE_HEADER_BYTES) / USUAL_BYTES_PER_VALUE;
    (values < group.num_rows() / 10).then_some(values.max(2) as usize)
}
