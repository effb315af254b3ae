//! The old `INT96` timestamps, which have both nanoseconds and any year. Arrow's have one or the other.

use std::io::Read;
use std::sync::Arc;

use base::{Result, error};
use bytes::Bytes;
use datafusion::arrow::datatypes::TimeUnit;
use datafusion::parquet::basic::Type;
use datafusion::parquet::column::reader::ColumnReaderImpl;
use datafusion::parquet::data_type::Int96Type;
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::parquet::file::reader::{ChunkReader, Length, SerializedPageReader};

use crate::read::Input;

/// Returns the unit that holds every `INT96` value of these files, and fails if no unit does.
pub fn unit(inputs: &[Arc<Input>], footers: &[Arc<ParquetMetaData>]) -> Result<TimeUnit> {
    let files = || inputs.iter().zip(footers);
    // Spark has only microseconds, and writes most such files.
    let is_sparks = |footer: &ParquetMetaData| {
        let mut notes = footer.file_metadata().key_value_metadata().into_iter().flatten();
        notes.any(|note| note.key.starts_with("org.apache.spark."))
    };
    let has_nanos = |micros: i64, nanos: i64| micros.wrapping_mul(1000) != nanos;
    let Some(fine) = first_with(files().filter(|(_, footer)| !is_sparks(footer)), has_nanos)? else {
        return Ok(TimeUnit::Microsecond);
    };
    match first_with(files(), |micros, _| micros.checked_mul(1000).and_then(|nanos| nanos.checked_add(999)).is_none())?
    {
        None => Ok(TimeUnit::Nanosecond),
        Some(far) => Err(error!("{fine} has nanoseconds, and {far} a time outside the years 1678 to 2261")
            .hint("no timestamp holds both; load the files apart, or write them again with microseconds")),
    }
}

/// Names the first `INT96` column that has a value which `is_wanted` accepts. `is_wanted` gets each value in
/// microseconds, and in nanoseconds that wrap on overflow.
fn first_with<'a>(
    files: impl Iterator<Item = (&'a Arc<Input>, &'a Arc<ParquetMetaData>)>,
    is_wanted: impl Fn(i64, i64) -> bool,
) -> Result<Option<String>> {
    for (input, footer) in files {
        let search = || {
            let chunks =
                footer.row_groups().iter().flat_map(|group| group.columns().iter().map(move |chunk| (group, chunk)));
            for (group, chunk) in chunks.filter(|(_, chunk)| chunk.column_type() == Type::INT96) {
                let pages =
                    SerializedPageReader::new(Arc::new(File(input.clone())), chunk, group.num_rows() as usize, None)?;
                let mut reader = ColumnReaderImpl::<Int96Type>::new(chunk.column_descr_ptr(), Box::new(pages));
                let mut values = Vec::new();
                while reader.read_records(8192, Some(&mut Vec::new()), Some(&mut Vec::new()), &mut values)?.2 > 0 {
                    if values.drain(..).any(|value| is_wanted(value.to_micros(), value.to_nanos())) {
                        return Ok(Some(format!("`{}` in {}", chunk.column_path().string(), input.name)));
                    }
                }
            }
            Ok::<_, ParquetError>(None)
        };
        if let Some(column) = search().map_err(|error| input.unreadable(error))? {
            return Ok(Some(column));
        }
    }
    Ok(None)
}

struct File(Arc<Input>);

impl Length for File {
    fn len(&self) -> u64 {
        self.0.size
    }
}

impl ChunkReader for File {
    type T = Box<dyn Read>;

    fn get_read(&self, start: u64) -> ParquetResult<Self::T> {
        Ok(Box::new(std::io::BufReader::new(self.0.raw(start.min(self.0.size)..self.0.size))))
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        self.0.bytes(start..start + length as u64).map_err(|error| ParquetError::External(error.into()))
    }
}
