//! Writes Parquet files, a row group on each thread.
//!
//! The parquet crate lays out the file. The pages are encoded here, straight from Arrow's buffers, because its
//! general writer takes longer than all the rest of a pipeline.

use std::sync::Arc;

use base::time::Tz;
use base::{Result, bail, error};
use bytes::Bytes;
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::parquet::arrow::{ArrowSchemaConverter, add_encoded_arrow_schema_to_metadata};
use datafusion::parquet::column::writer::ColumnCloseResult;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::parquet::file::writer::{SerializedFileWriter, TrackedWrite};
use datafusion::parquet::schema::types::SchemaDescriptor;

use super::{Codec, calendar, chunk, footer, levels};
use crate::read::Input;
use crate::write::{Encoded, Encoder, FileWriter, Output};

/// Readers refuse a file whose Arrow schema, which is only a hint, is nested much deeper.
const MAX_HINTED_DEPTH: usize = 32;
const PAGE_BYTES: usize = 1 << 20;

pub struct RowGroups {
    schema: Schema,
    descriptor: SchemaDescriptor,
    codec: Codec,
}

/// Returns the field as other programs should see it: nullable, with plain text, and with the usual names inside it.
fn stored(name: &str, data_type: &DataType) -> Result<FieldRef> {
    let data_type = match (data_type, types::map_parts(data_type)) {
        (_, Some((key, value))) => {
            let entry = vec![Field::clone(&*stored("key", key)?).with_nullable(false).into(), stored("value", value)?];
            DataType::Map(Arc::new(Field::new_struct("key_value", entry, false)), false)
        }
        (DataType::List(element), _) => DataType::List(stored("element", element.data_type())?),
        (DataType::Struct(fields), _) if !fields.is_empty() => {
            DataType::Struct(fields.iter().map(|field| stored(field.name(), field.data_type())).collect::<Result<_>>()?)
        }
        (DataType::Timestamp(unit, Some(_)), _) => DataType::Timestamp(*unit, Some("UTC".into())),
        (text, _) if types::is_text(text) => DataType::Utf8,
        (binary, _) if types::is_binary(binary) => DataType::Binary,
        (other, _) if other.is_nested() || matches!(other, DataType::Interval(_) | DataType::Decimal256(..)) => {
            return Err(
                error!("Parquet cannot hold `{name}`, which is {}", types::name(other)).hint("cast it to another type")
            );
        }
        (other, _) => other.clone(),
    };
    Ok(types::field(name, data_type))
}

impl RowGroups {
    pub fn of(schema: &SchemaRef, codec: Codec) -> Result<Arc<dyn Encoder>> {
        let schema = Schema::new(
            schema.fields().iter().map(|field| stored(field.name(), field.data_type())).collect::<Result<Vec<_>>>()?,
        );
        Ok(Arc::new(Self { descriptor: ArrowSchemaConverter::new().convert(&schema)?, schema, codec }))
    }
}

impl Encoder for RowGroups {
    fn group_rows(&self) -> usize {
        120_000
    }

    fn create(self: Arc<Self>, out: Output, existing: Option<Arc<Input>>) -> Result<Box<dyn FileWriter>> {
        let mut properties = WriterProperties::builder()
            .set_created_by(format!("tailrace version {}", env!("CARGO_PKG_VERSION")))
            .build();
        if self.descriptor.columns().iter().all(|leaf| leaf.path().parts().len() <= MAX_HINTED_DEPTH) {
            add_encoded_arrow_schema_to_metadata(&self.schema, &mut properties);
        }
        let mut file = SerializedFileWriter::new(out, self.descriptor.root_schema_ptr(), Arc::new(properties))?;
        if let Some(input) = existing {
            let footer = footer::read(&input)?;
            if calendar::Legacy::of(&footer, Tz::UTC)?.is_any() {
                bail!("its dates are in Spark 2's calendar; append to a folder instead");
            }
            if footer.file_metadata().schema_descr().columns() != self.descriptor.columns() {
                bail!("its columns or their types are not the table's; append to a folder instead");
            }
            for group in footer.row_groups() {
                let mut copy = file.next_row_group()?;
                for column in group.columns() {
                    let (start, length) = column.byte_range();
                    let moved = |offset: i64| offset - start as i64;
                    let metadata = column.clone().into_builder().set_data_page_offset(moved(column.data_page_offset()));
                    let metadata =
                        metadata.set_dictionary_page_offset(column.dictionary_page_offset().map(moved)).build()?;
                    copy.append_column(
                        &input.bytes(start..start + length)?,
                        chunk::closed(metadata, group.num_rows() as usize),
                    )?;
                }
                copy.close()?;
            }
        }
        Ok(Box::new(file))
    }

    fn encode(&self, batches: &[RecordBatch]) -> Result<Encoded> {
        let rows = batches.iter().map(RecordBatch::num_rows).sum();
        let mut out = TrackedWrite::new(Vec::with_capacity(rows * self.descriptor.num_columns() * 4));
        let mut descriptors = self.descriptor.columns().iter();
        let mut columns: Vec<ColumnCloseResult> = Vec::new();
        for at in 0..self.schema.fields().len() {
            // Each leaf of the column has its own list of pages.
            let mut leaves: Vec<Vec<levels::Page>> = Vec::new();
            for column in batches.iter().map(|batch| batch.column(at)) {
                let long_text = column
                    .as_string_view_opt()
                    .filter(|text| !text.data_buffers().is_empty())
                    .map(|text| text.total_buffer_bytes_used());
                let step = column.len().div_ceil(long_text.unwrap_or(0) / PAGE_BYTES + 1);
                for start in (0..column.len()).step_by(step) {
                    let pages = levels::shred(&column.slice(start, step.min(column.len() - start)))?;
                    leaves.resize_with(pages.len(), Vec::new);
                    for (leaf, page) in leaves.iter_mut().zip(pages) {
                        leaf.push(page);
                    }
                }
            }
            for (pages, descriptor) in leaves.iter().zip(&mut descriptors) {
                columns.push(chunk::closed(chunk::write(pages, descriptor, self.codec, &mut out)?, rows));
            }
        }
        Ok(Encoded { bytes: out.into_inner()?, columns })
    }
}

impl FileWriter for SerializedFileWriter<Output> {
    fn append(&mut self, encoded: Encoded) -> Result<()> {
        let mut group = self.next_row_group()?;
        let bytes = Bytes::from(encoded.bytes);
        for column in encoded.columns {
            group.append_column(&bytes, column)?;
        }
        Ok(group.close().map(drop)?)
    }

    fn finish(self: Box<Self>) -> Result<Output> {
        Ok(self.into_inner()?)
    }
}
