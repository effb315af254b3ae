//! Reads a file's footer, and corrects what the reader would otherwise take on trust.

use std::sync::Arc;

use base::{Result, error};
use datafusion::parquet::basic::{ConvertedType, SortOrder, Type as Physical};
use datafusion::parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, FooterTail, KeyValue, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
};
use datafusion::parquet::file::statistics::Statistics;
use datafusion::parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use crate::read::Input;

const TAIL_BYTES: u64 = 8;

/// Reads the footer. The result counts the rows of its row groups, and has only statistics that can be trusted.
pub fn read(input: &Input) -> Result<ParquetMetaData> {
    let damaged = || error!("{} is not a Parquet file, or is cut short", input.name);
    let end = input.size.checked_sub(TAIL_BYTES).ok_or_else(damaged)?;
    let length = FooterTail::try_from(&input.bytes(end..input.size)?[..]).map_err(|_| damaged())?.metadata_length();
    let start = end.checked_sub(length as u64).ok_or_else(damaged)?;
    let footer = ParquetMetaDataReader::decode_metadata(&input.bytes(start..end)?).map_err(|_| damaged())?;
    let file = footer.file_metadata().clone();
    let mut groups = footer.into_builder().take_row_groups();
    if groups.iter().any(|group| !(0..=i64::from(u32::MAX)).contains(&group.num_rows())) {
        return Err(damaged());
    }
    for chunk in groups.iter_mut().flat_map(RowGroupMetaData::columns_mut) {
        if has_misleading_statistics(chunk) {
            let unindexed = chunk.clone().into_builder().set_column_index_offset(None).set_column_index_length(None);
            *chunk = unindexed.clear_statistics().build()?;
        }
    }
    Ok(assemble(&file, file.schema_descr().root_schema_ptr(), file.key_value_metadata().cloned(), groups))
}

/// Whether skipping row groups by this chunk's statistics could skip rows that match.
fn has_misleading_statistics(chunk: &ColumnChunkMetaData) -> bool {
    // No order is defined for INT96.
    if chunk.column_type() == Physical::INT96 {
        return true;
    }
    let Some(statistics) = chunk.statistics() else { return false };
    // The reader takes a missing count of nulls for zero.
    if statistics.null_count_opt().is_none() && chunk.column_descr().max_def_level() > 0 {
        return true;
    }
    // Some writers let NaN be a bound, which says nothing of the numbers.
    if let Statistics::Double(doubles) = statistics
        && doubles.min_opt().into_iter().chain(doubles.max_opt()).any(|bound| bound.is_nan())
    {
        return true;
    }
    // Old writers compared everything as signed numbers, and text and long decimals as signed bytes.
    let is_signed_number = chunk.column_descr().sort_order() == SortOrder::SIGNED
        && !matches!(chunk.column_type(), Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY);
    statistics.is_min_max_deprecated() && statistics.min_bytes_opt().is_some() && !is_signed_number
}

/// Makes a footer like `file`'s from these parts. Some writers leave the total of rows at zero, so it is added up here.
pub fn assemble(
    file: &FileMetaData,
    root: TypePtr,
    notes: Option<Vec<KeyValue>>,
    groups: Vec<RowGroupMetaData>,
) -> ParquetMetaData {
    let is_same_schema = Arc::ptr_eq(&root, &file.schema_descr().root_schema_ptr());
    let file = FileMetaData::new(
        file.version(),
        groups.iter().map(RowGroupMetaData::num_rows).sum(),
        file.created_by().map(String::from),
        notes,
        if is_same_schema { file.schema_descr_ptr() } else { Arc::new(SchemaDescriptor::new(root)) },
        file.column_orders().cloned(),
    );
    ParquetMetaData::new(file, groups)
}

/// Declares `INTERVAL` columns as plain bytes, since the reader drops either their months or their days.
pub fn with_raw_intervals(footer: Arc<ParquetMetaData>) -> Result<Arc<ParquetMetaData>> {
    fn raw(node: &TypePtr) -> Result<TypePtr> {
        let mut copy = Type::clone(node);
        let info = node.get_basic_info();
        match &mut copy {
            Type::GroupType { fields, .. } => *fields = fields.iter().map(raw).collect::<Result<_>>()?,
            Type::PrimitiveType { type_length, .. } if info.converted_type() == ConvertedType::INTERVAL => {
                let bytes = Type::primitive_type_builder(info.name(), Physical::FIXED_LEN_BYTE_ARRAY);
                copy = bytes.with_length(*type_length).with_repetition(info.repetition()).build()?;
            }
            Type::PrimitiveType { .. } => {}
        }
        Ok(Arc::new(copy))
    }
    let file = footer.file_metadata();
    if file.schema_descr().columns().iter().all(|leaf| leaf.converted_type() != ConvertedType::INTERVAL) {
        return Ok(footer);
    }
    let root = raw(&file.schema_descr().root_schema_ptr())?;
    Ok(Arc::new(assemble(file, root, file.key_value_metadata().cloned(), footer.row_groups().to_vec())))
}
