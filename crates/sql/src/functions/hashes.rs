//! Digests, and Spark's two hashes of any values.

use base::{Result, bail};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int32Array, Int64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Int32Type, Int64Type, TimeUnit};

use super::Wants::{Any, Binary, Int};
use super::arrays::range;
use super::rowwise::shared;
use super::{Function, scalar};
use crate::kernel::Batch;

pub const FUNCTIONS: &[Function] = &[
    scalar("md5 sha1 crc32", |call| call.library([Binary])),
    scalar("sha", |call| call.forward("sha1")),
    scalar("sha2", |call| call.library([Binary, Int])),
    scalar("hash", |call| {
        kernel!(call, "hash", call.many(1, &[], Any)?, DataType::Int32, |batch| {
            shared(Int32Array::from_iter_values(hashes(batch, murmur3)?.map(|hash| hash as i32)))
        })
    }),
    scalar("xxhash64", |call| {
        kernel!(call, "xxhash64", call.many(1, &[], Any)?, DataType::Int64, |batch| {
            shared(Int64Array::from_iter_values(hashes(batch, xxhash64)?.map(|hash| hash as i64)))
        })
    }),
];

/// Hashes bytes with a seed.
type Hash = fn(&[u8], u64) -> u64;
/// Hashes the row at an index with a seed.
type Hasher = Box<dyn Fn(usize, u64) -> u64>;

/// Hashes each row. Each value's hash is the seed of the next, and a null leaves the seed unchanged.
fn hashes(batch: &Batch, hash: Hash) -> Result<impl Iterator<Item = u64> + use<>> {
    let all = chained_hasher(batch.columns, hash)?;
    Ok((0..batch.rows).map(move |row| all(row, 42)))
}

fn chained_hasher(columns: &[ArrayRef], hash: Hash) -> Result<Hasher> {
    let hashers = columns.iter().map(|column| hasher(column, hash)).collect::<Result<Vec<_>>>()?;
    Ok(Box::new(move |row, seed| hashers.iter().fold(seed, |seed, hasher| hasher(row, seed))))
}

fn hasher(column: &ArrayRef, hash: Hash) -> Result<Hasher> {
    use DataType::*;
    let bits = |width: DataType| hasher(&types::retype(&operators::normalise(column)?, &width)?, hash);
    let present: Hasher = match column.data_type() {
        Null => Box::new(|_, seed| seed),
        Boolean | Int8 | Int16 | Int32 | Date32 => {
            let values = cast(column, &Int32)?.as_primitive::<Int32Type>().clone();
            Box::new(move |row, seed| hash(&values.value(row).to_le_bytes(), seed))
        }
        Int64 | Timestamp(TimeUnit::Microsecond, _) => {
            let values = cast(column, &Int64)?.as_primitive::<Int64Type>().clone();
            Box::new(move |row, seed| hash(&values.value(row).to_le_bytes(), seed))
        }
        Float32 => bits(Int32)?,
        Float64 => bits(Int64)?,
        &Decimal128(precision, _) => {
            let values = column.as_primitive::<Decimal128Type>().clone();
            Box::new(move |row, seed| match values.value(row) {
                short if precision <= 18 => hash(&(short as i64).to_le_bytes(), seed),
                // A long decimal is hashed as the fewest bytes that keep its sign.
                long => hash(&long.to_be_bytes()[((long ^ (long >> 127)).leading_zeros() as usize - 1) / 8..], seed),
            })
        }
        List(_) => {
            let lists = column.as_list::<i32>().clone();
            let element = hasher(lists.values(), hash)?;
            Box::new(move |row, seed| range(&lists, row).fold(seed, |seed, at| element(at, seed)))
        }
        Struct(_) => chained_hasher(column.as_struct().columns(), hash)?,
        own if types::is_text(own) || types::is_binary(own) => {
            let values = cast(column, &BinaryView)?.as_binary_view().clone();
            Box::new(move |row, seed| hash(values.value(row), seed))
        }
        other => bail!("{} cannot be hashed", types::name(other)),
    };
    let nulls = column.logical_nulls();
    Ok(Box::new(
        move |row, seed| if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) { seed } else { present(row, seed) },
    ))
}

/// Computes Spark's Murmur3. Unlike the standard one, it mixes each trailing byte as a signed word of its own.
fn murmur3(bytes: &[u8], seed: u64) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let words = words.iter().map(|word| u32::from_le_bytes(*word)).chain(rest.iter().map(|byte| *byte as i8 as u32));
    let mixed = words.fold(seed as u32, |hash, word| {
        let word = word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
        (hash ^ word).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
    });
    let steps = [(16, 0x85eb_ca6b), (13, 0xc2b2_ae35), (16, 1)].into_iter();
    steps.fold(mixed ^ bytes.len() as u32, |hash, (shift, factor)| (hash ^ (hash >> shift)).wrapping_mul(factor)).into()
}

fn xxhash64(bytes: &[u8], seed: u64) -> u64 {
    const P1: u64 = 0x9e37_79b1_85eb_ca87;
    const P2: u64 = 0xc2b2_ae3d_27d4_eb4f;
    const P3: u64 = 0x1656_67b1_9e37_79f9;
    const P4: u64 = 0x85eb_ca77_c2b2_ae63;
    const P5: u64 = 0x27d4_eb2f_1656_67c5;
    let round = |lane: u64, word: u64| lane.wrapping_add(word.wrapping_mul(P2)).rotate_left(31).wrapping_mul(P1);
    let (stripes, rest) = bytes.as_chunks::<32>();
    let mut hash = seed.wrapping_add(P5);
    if !stripes.is_empty() {
        let mut lanes = [P1.wrapping_add(P2), P2, 0, P1.wrapping_neg()].map(|start| seed.wrapping_add(start));
        for (at, word) in stripes.as_flattened().as_chunks().0.iter().enumerate() {
            lanes[at % 4] = round(lanes[at % 4], u64::from_le_bytes(*word));
        }
        let sum = lanes.iter().zip([1, 7, 12, 18]).fold(0u64, |sum, (lane, by)| sum.wrapping_add(lane.rotate_left(by)));
        hash = lanes.iter().fold(sum, |hash, lane| (hash ^ round(0, *lane)).wrapping_mul(P1).wrapping_add(P4));
    }
    hash = hash.wrapping_add(bytes.len() as u64);
    let (words, rest) = rest.as_chunks();
    for word in words {
        hash = (hash ^ round(0, u64::from_le_bytes(*word))).rotate_left(27).wrapping_mul(P1).wrapping_add(P4);
    }
    let (halves, rest) = rest.as_chunks();
    for half in halves {
        hash = (hash ^ u64::from(u32::from_le_bytes(*half)).wrapping_mul(P1))
            .rotate_left(23)
            .wrapping_mul(P2)
            .wrapping_add(P3);
    }
    for byte in rest {
        hash = (hash ^ u64::from(*byte).wrapping_mul(P5)).rotate_left(11).wrapping_mul(P1);
    }
    [(33, P2), (29, P3), (32, 1)]
        .into_iter()
        .fold(hash, |hash, (shift, factor)| (hash ^ (hash >> shift)).wrapping_mul(factor))
}
