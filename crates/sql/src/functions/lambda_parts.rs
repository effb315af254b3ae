//! The steps before and after a lambda, of which `filter`, `array_sort` and their kin are made.

use base::{bail, error};
use datafusion::arrow::array::{Array, AsArray, BooleanArray, Int32Array, StructArray, UInt32Array};
use datafusion::arrow::buffer::{BooleanBuffer, OffsetBuffer};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Int32Type};

use super::Wants::Array as List;
use super::arrays::{bounded, element_of, element_type, list, range, same_type};
use super::pool::Pool;
use super::rowwise::{any_null, shared};
use super::{Function, scalar};

pub const FUNCTIONS: &[Function] = &[
    scalar("#positions", |call| {
        kernel!(call, "positions", call.take([List])?, types::list_of(DataType::Int32), |batch| {
            let given = batch.columns[0].as_list::<i32>();
            let positions = Int32Array::from_iter_values(given.offsets().lengths().flat_map(|length| 0..length as i32));
            list(
                batch,
                OffsetBuffer::from_lengths(given.offsets().lengths()),
                shared(positions)?,
                given.nulls().cloned(),
            )
        })
    }),
    scalar("#keep", |call| {
        let [all, marks] = call.take([List, List])?;
        let marks = if element_type(&marks).is_null() {
            call.site.cast(marks, &types::list_of(DataType::Boolean))?
        } else {
            marks
        };
        if element_type(&marks) != DataType::Boolean {
            bail!("the lambda must give true or false");
        }
        same_type(
            &call,
            "keep",
            vec![all, marks],
            code!(|batch| {
                let [all, marks] = [0, 1].map(|at| batch.columns[at].as_list::<i32>());
                let is_true = true_elements(marks.values().as_boolean());
                let (mut places, mut offsets) = (vec![0; marks.values().len() + 1], vec![0]);
                let mut count = 0;
                for row in 0..batch.rows {
                    // This loop has no branch, which would be mispredicted for every other element.
                    for (at, mark) in range(all, row).zip(range(marks, row)) {
                        places[count] = at as u32;
                        count += usize::from(is_true.value(mark));
                    }
                    offsets.push(count as i32);
                }
                places.truncate(count);
                let kept = take(all.values(), &UInt32Array::from(places), None)?;
                list(batch, OffsetBuffer::new(offsets.into()), kept, any_null(batch.columns))
            }),
        )
    }),
    scalar("#pairs", |call| {
        let [all] = call.take([List])?;
        let pair = DataType::Struct(["later", "earlier"].map(|side| types::field(side, element_type(&all))).into());
        kernel!(call, "pairs", [all], types::list_of(pair), |batch| {
            let given = batch.columns[0].as_list::<i32>();
            let counts =
                || (0..batch.rows).map(|row| range(given, row).len()).map(|size| size * size.saturating_sub(1) / 2);
            bounded(counts().sum::<usize>() as i64)?;
            let places = (0..batch.rows).flat_map(|row| pairs(range(given, row)));
            let (later, earlier): (Vec<_>, Vec<_>) = places.map(|(a, b)| (a as u32, b as u32)).unzip();
            let side = |places: Vec<u32>| take(given.values(), &UInt32Array::from(places), None);
            let DataType::Struct(fields) = element_of(batch.result_type) else { bail!("a struct has lost its type") };
            let both = StructArray::try_new(fields, vec![side(later)?, side(earlier)?], None)?;
            list(batch, OffsetBuffer::from_lengths(counts()), shared(both)?, given.nulls().cloned())
        })
    }),
    // An element's place is the number of those that come before it.
    scalar("#sort_by_pairs", |call| {
        let [all, outcomes] = call.take([List, List])?;
        if element_type(&outcomes) != DataType::Int32 {
            bail!("the lambda must give an int: below 0, 0 or above 0");
        }
        same_type(
            &call,
            "sort_by_pairs",
            vec![all, outcomes],
            code!(|batch| {
                let lists = batch.columns[1].as_list::<i32>();
                let outcomes = lists.values().as_primitive::<Int32Type>();
                Pool::lists_of(batch, 1)?.lists(any_null(batch.columns), |pool, row, out| {
                    let mut ranked: Vec<_> = pool.range(0, row).map(|at| (0, at)).collect();
                    for ((later, earlier), at) in pairs(0..ranked.len()).zip(range(lists, row)) {
                        let outcome = outcomes.is_valid(at).then(|| outcomes.value(at));
                        let outcome = outcome.ok_or_else(|| error!("the lambda of array_sort gave null"))?;
                        ranked[if outcome < 0 { earlier } else { later }].0 += 1;
                    }
                    ranked.sort_unstable();
                    out.extend(ranked.into_iter().map(|(_, at)| at));
                    Ok(())
                })
            }),
        )
    }),
];

fn true_elements(marks: &BooleanArray) -> BooleanBuffer {
    marks.nulls().map_or_else(|| marks.values().clone(), |nulls| marks.values() & nulls.inner())
}

/// Pairs each index with every index before it.
fn pairs(all: std::ops::Range<usize>) -> impl Iterator<Item = (usize, usize)> {
    all.clone().flat_map(move |later| (all.start..later).map(move |earlier| (later, earlier)))
}
