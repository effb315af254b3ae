//! Keys as bytes. Checkpoints hold these bytes in the order of this hash, so neither may ever change.

use base::{Result, bail};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BinaryBuilder, StructArray, UInt32Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;

/// The distinct keys among some rows, in the order of their hashes.
pub struct Keys {
    pub hashes: UInt32Array,
    pub bytes: BinaryArray,
    /// For each key, the first row that has it.
    pub firsts: Vec<u32>,
    /// For each row, the position of its key.
    pub ids: Vec<usize>,
}

type Encode = Box<dyn Fn(usize, &mut Vec<u8>)>;

impl Keys {
    /// Finds the distinct keys in the `columns`. Nulls equal each other, as do NaNs, and 0.0 equals -0.0.
    pub fn of(columns: &[ArrayRef], rows: usize) -> Result<Self> {
        let encoders =
            columns.iter().map(|column| encoder(&operators::normalise(column)?)).collect::<Result<Vec<_>>>()?;
        let mut all = Vec::new();
        let mut starts = vec![0];
        let mut order = Vec::with_capacity(rows);
        for row in 0..rows {
            for encode in &encoders {
                encode(row, &mut all);
            }
            order.push(u64::from(runtime::stable_hash(&all[starts[row]..])) << 32 | row as u64);
            starts.push(all.len());
        }
        order.sort_unstable();
        let key = |row: u32| &all[starts[row as usize]..starts[row as usize + 1]];
        let (mut hashes, mut firsts, mut ids) = (Vec::with_capacity(rows), Vec::with_capacity(rows), vec![0; rows]);
        for alike in order.chunk_by(|a, b| a >> 32 == b >> 32) {
            let from = firsts.len();
            for &entry in alike {
                let known = (from..firsts.len()).find(|&id| key(firsts[id]) == key(entry as u32));
                ids[entry as u32 as usize] = known.unwrap_or_else(|| {
                    hashes.push((entry >> 32) as u32);
                    firsts.push(entry as u32);
                    firsts.len() - 1
                });
            }
        }
        let mut bytes = BinaryBuilder::with_capacity(firsts.len(), all.len());
        for &row in &firsts {
            bytes.append_value(key(row));
        }
        Ok(Self { hashes: hashes.into(), bytes: bytes.finish(), firsts, ids })
    }

    pub fn len(&self) -> usize {
        self.firsts.len()
    }
}

/// A value starts with its length plus one, seven bits to a byte. A null is a zero alone.
#[inline]
fn put_length(length: usize, out: &mut Vec<u8>) {
    let mut rest = length + 1;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

#[inline]
fn put(bytes: &[u8], out: &mut Vec<u8>) {
    put_length(bytes.len(), out);
    out.extend_from_slice(bytes);
}

fn encoder(column: &ArrayRef) -> Result<Encode> {
    let encode: Encode = match column.data_type() {
        DataType::Null => Box::new(|_, _| {}),
        DataType::Boolean => encoder(&cast(column, &DataType::Int8)?)?,
        DataType::Struct(_) => of_struct(column.as_struct())?,
        DataType::List(_) => {
            of_list(column.as_list::<i32>().value_offsets(), encoder(column.as_list::<i32>().values())?)
        }
        DataType::Map(..) => of_list(column.as_map().value_offsets(), of_struct(column.as_map().entries())?),
        kind if types::is_text(kind) || types::is_binary(kind) => {
            let values = match types::is_text(kind) {
                true => types::views(column)?.to_binary_view(),
                false => cast(&cast(column, &DataType::Binary)?, &DataType::BinaryView)?.as_binary_view().clone(),
            };
            Box::new(move |row, out| put(values.value(row), out))
        }
        kind => {
            let Some(width) = kind.primitive_width() else { bail!("a key cannot be of type {}", types::name(kind)) };
            let data = column.to_data();
            let values = data.buffers()[0].slice(data.offset() * width);
            // Without its high zero bytes, a small number is short.
            Box::new(move |row, out| {
                let value = &values[row * width..][..width];
                put(&value[..value.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)], out);
            })
        }
    };
    Ok(match column.logical_nulls().filter(|nulls| nulls.null_count() > 0) {
        Some(nulls) => Box::new(move |row, out| if nulls.is_null(row) { out.push(0) } else { encode(row, out) }),
        None => encode,
    })
}

fn of_struct(values: &StructArray) -> Result<Encode> {
    let fields = values.columns().iter().map(encoder).collect::<Result<Vec<_>>>()?;
    Ok(Box::new(move |row, out| {
        put_length(0, out);
        for encode in &fields {
            encode(row, out);
        }
    }))
}

fn of_list(offsets: &[i32], element: Encode) -> Encode {
    let offsets = offsets.to_vec();
    Box::new(move |row, out| {
        let elements = offsets[row] as usize..offsets[row + 1] as usize;
        put_length(elements.len(), out);
        for at in elements {
            element(at, out);
        }
    })
}
