//! Arrays. Most functions only choose positions, and the elements are then taken in one step.

use std::ops::Range;

use ::types::{self, TEXT};
use base::{Result, bail, error};
use datafusion::arrow::array::*;
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::{SortOptions, take};
use datafusion::arrow::datatypes::{DataType, Int32Type};

use super::Wants::{self, Any, Boolean, Int, Text};
use super::pool::Pool;
use super::rowwise::{any_null, shared};
use super::{Call, Function, scalar};
use crate::kernel::Batch;
use crate::value::{Value, alike, common_type};

const MAX_ELEMENTS: i64 = 100_000_000;
const LIST: Wants = Wants::Array;

pub const FUNCTIONS: &[Function] = &[
    scalar("array", |call| {
        let (values, common) = call.site.unify(call.arguments.clone())?;
        kernel!(call, "array", values, types::list_of(common), |batch| {
            Pool::of(batch, ..)?.lists(None, |pool, row, out| {
                out.extend(pool.all(row));
                Ok(())
            })
        })
    }),
    scalar("size cardinality array_size", |call| {
        let list = if matches!(call.first_type(), DataType::Map(..)) {
            call.site.call("map_keys", call.arguments.clone())?
        } else {
            call.take([LIST])?[0].clone()
        };
        kernel!(call, "size", [list], DataType::Int32, |batch| {
            let list = batch.columns[0].as_list::<i32>();
            shared(Int32Array::new(
                list.offsets().lengths().map(|length| length as i32).collect(),
                list.nulls().cloned(),
            ))
        })
    }),
    scalar("#subscript", |call| indexed(call, 0, true)),
    scalar("get", |call| indexed(call, 0, false)),
    scalar("element_at try_element_at", |call| {
        let [whole, key] = call.take([Any, Any])?;
        let is_strict = call.name == "element_at";
        match types::map_parts(&whole.data_type) {
            Some((own, _)) => alike([own, &key.data_type]).and_then(|_| call.forward("#map_value")),
            None if common_type(&key.data_type, &DataType::Int32) == Some(DataType::Int32) => {
                indexed(call, 1, is_strict)
            }
            None => Err(error!("the position must be an int, not {}", key.type_name()).hint("cast it")),
        }
    }),
    scalar("array_min array_max", |call| {
        let [list] = call.take([LIST])?;
        kernel!(
            call,
            "array_extreme",
            [list.clone(), (call.name == "array_max").into()],
            element_type(&list),
            |batch| {
                let pool = Pool::lists_of(batch, 1)?;
                let order = pool.order(SortOptions::new(flag(batch, 1), !flag(batch, 1)))?;
                pool.elements(|row| Ok(pool.range(0, row).filter(|&at| pool.is_valid(at)).min_by(|a, b| order(*a, *b))))
            }
        )
    }),
    scalar("array_contains", |call| {
        if call.arguments.iter().any(|value| value.data_type.is_null()) {
            bail!("a null needs a type here, as in cast(null as int)");
        }
        kernel!(call, "array_contains", with_element(&call)?, DataType::Boolean, |batch| {
            let pool = Pool::with_element(batch)?;
            let found = pool.matches(batch)?.into_iter().enumerate().map(|(row, position)| {
                let position = position?;
                (position > 0 || pool.range(0, row).all(|at| pool.is_valid(at))).then_some(position > 0)
            });
            shared(found.collect::<BooleanArray>())
        })
    }),
    scalar("array_position", |call| {
        kernel!(call, "array_position", with_element(&call)?, DataType::Int64, |batch| {
            shared(Int64Array::from(Pool::with_element(batch)?.matches(batch)?))
        })
    }),
    scalar("array_remove", |call| {
        same_type(
            &call,
            "array_remove",
            with_element(&call)?,
            code!(|batch| {
                let pool = Pool::with_element(batch)?;
                let order = pool.order(SortOptions::default())?;
                pool.lists(any_null(batch.columns), |pool, row, out| {
                    out.extend(pool.range(0, row).filter(|&at| order(at, pool.range(1, row).start).is_ne()));
                    Ok(())
                })
            }),
        )
    }),
    scalar("array_append", |call| {
        same_type(
            &call,
            "array_append",
            with_element(&call)?,
            code!(|batch| {
                Pool::with_element(batch)?.lists(batch.columns[0].logical_nulls(), |pool, row, out| {
                    out.extend(pool.all(row));
                    Ok(())
                })
            }),
        )
    }),
    scalar("array_prepend", |call| {
        same_type(
            &call,
            "array_prepend",
            with_element(&call)?,
            code!(|batch| {
                Pool::with_element(batch)?.lists(batch.columns[0].logical_nulls(), |pool, row, out| {
                    out.extend(pool.range(1, row).chain(pool.range(0, row)));
                    Ok(())
                })
            }),
        )
    }),
    scalar("array_insert", |call| {
        let [list, index, element] = call.take([LIST, Int, Any])?;
        let mut arguments = with_element(&Call::new(call.name, vec![list, element], call.site))?;
        arguments.extend([call.site.cast(Value::null(), &arguments[1].data_type)?, index]);
        same_type(
            &call,
            "array_insert",
            arguments,
            code!(|batch| {
                let nulls = any_null(&[batch.columns[0].clone(), batch.columns[3].clone()]);
                Pool::new(batch, &batch.columns[..1], &batch.columns[1..3])?.lists(nulls, |pool, row, out| {
                    let all = pool.range(0, row);
                    let index = int(batch, 3, row);
                    position(&all, index, 1)?;
                    // Past either end of the array, nulls fill the gap.
                    let distance = bounded(i64::from(index).abs() - 1)?;
                    let gap = std::iter::repeat_n(pool.range(2, row).start, distance.saturating_sub(all.len()));
                    let cut =
                        if index > 0 { all.start + distance.min(all.len()) } else { all.end - distance.min(all.len()) };
                    let (before, after) = if index > 0 { (gap.len(), 0) } else { (0, gap.len()) };
                    out.extend((all.start..cut).chain(gap.clone().take(before)).chain(pool.range(1, row)));
                    out.extend(gap.take(after).chain(cut..all.end));
                    Ok(())
                })
            }),
        )
    }),
    scalar("shuffle", |call| {
        let [all] = call.take([LIST])?;
        let shuffled = code!(|batch| {
            Pool::lists_of(batch, 1)?.lists(any_null(batch.columns), |pool, row, out| {
                let start = out.len();
                out.extend(pool.range(0, row));
                fastrand::shuffle(&mut out[start..]);
                Ok(())
            })
        });
        Ok(call.site.random("shuffle", vec![all.clone()], types::list_of(element_type(&all)), shuffled))
    }),
    scalar("array_repeat", |call| {
        let [element, count] = call.take([Any, Int])?;
        kernel!(call, "array_repeat", [element.clone(), count], types::list_of(element.data_type), |batch| {
            Pool::of(batch, ..1)?.lists(batch.columns[1].logical_nulls(), |_, row, out| {
                out.extend(std::iter::repeat_n(row, bounded(int(batch, 1, row).into())?));
                Ok(())
            })
        })
    }),
    scalar("#concat_arrays", |call| {
        same_type(
            &call,
            "concat_arrays",
            call.site.unify(call.many(1, &[], LIST)?)?.0,
            code!(|batch| {
                Pool::lists_of(batch, batch.columns.len())?.lists(any_null(batch.columns), |pool, row, out| {
                    out.extend(pool.all(row));
                    Ok(())
                })
            }),
        )
    }),
    scalar("array_distinct", |call| {
        same_type(&call, "array_distinct", call.take([LIST])?.into(), code!(|batch| set(batch, None)))
    }),
    scalar("array_union", |call| same_type(&call, "array_distinct", pair(&call)?, code!(|batch| set(batch, None)))),
    scalar("array_intersect", |call| {
        same_type(&call, "array_intersect", pair(&call)?, code!(|batch| set(batch, Some(true))))
    }),
    scalar("array_except", |call| {
        same_type(&call, "array_except", pair(&call)?, code!(|batch| set(batch, Some(false))))
    }),
    scalar("arrays_overlap", |call| {
        let site = call.site;
        let lists = pair(&call)?;
        let size = |name: &str, arguments| site.call("size", vec![site.call(name, arguments)?]);
        let above = |a, b| Ok::<_, base::Error>(site.compare(a, datafusion::logical_expr::Operator::Gt, b)?.expr);
        let shares = above(size("array_compact", vec![site.call("array_intersect", lists.clone())?])?, 0.into())?;
        let has_nulls =
            above(size("concat", lists.clone())?, size("array_compact", vec![site.call("concat", lists.clone())?])?)?;
        let have_elements = above(size("concat", lists[..1].into())?, 0.into())?
            .and(above(size("concat", lists[1..].into())?, 0.into())?);
        site.choose(
            vec![(shares.clone().is_true(), true.into()), (has_nulls.and(have_elements), Value::null())],
            Value::boolean(shares),
        )
    }),
    scalar("array_compact", |call| {
        same_type(
            &call,
            "array_compact",
            call.take([LIST])?.into(),
            code!(|batch| {
                if batch.columns[0].as_list::<i32>().values().logical_null_count() == 0 {
                    return Ok(batch.columns[0].clone());
                }
                Pool::lists_of(batch, 1)?.lists(any_null(batch.columns), |pool, row, out| {
                    out.extend(pool.all(row).filter(|&at| pool.is_valid(at)));
                    Ok(())
                })
            }),
        )
    }),
    scalar("reverse", |call| match call.first_type() {
        DataType::List(_) => same_type(
            &call,
            "reverse_array",
            call.take([LIST])?.into(),
            code!(|batch| {
                Pool::lists_of(batch, 1)?.lists(any_null(batch.columns), |pool, row, out| {
                    out.extend(pool.range(0, row).rev());
                    Ok(())
                })
            }),
        ),
        _ => call.forward("#reverse"),
    }),
    scalar("sort_array", |call| {
        let call = call.defaults(1, [true.into()]);
        same_type(
            &call,
            "sort_array",
            call.take([LIST, Boolean])?.into(),
            code!(|batch| { sorted(batch, SortOptions::new(!flag(batch, 1), flag(batch, 1))) }),
        )
    }),
    scalar("array_sort", |call| {
        same_type(
            &call,
            "array_sort",
            call.take([LIST])?.into(),
            code!(|batch| sorted(batch, SortOptions::new(false, false))),
        )
    }),
    scalar("slice", |call| {
        same_type(
            &call,
            "slice",
            call.take([LIST, Int, Int])?.into(),
            code!(|batch| {
                Pool::lists_of(batch, 1)?.lists(any_null(batch.columns), |pool, row, out| {
                    let all = pool.range(0, row);
                    let length = usize::try_from(int(batch, 2, row))
                        .map_err(|_| error!("a slice's length cannot be negative"))?;
                    out.extend(
                        position(&all, int(batch, 1, row), 1)?.map_or(0..0, |start| start..all.end).take(length),
                    );
                    Ok(())
                })
            }),
        )
    }),
    scalar("flatten", |call| {
        let [outer] = call.take([LIST])?;
        let inner = call.coerce(Value::new(outer.expr.clone(), element_type(&outer)), LIST)?.data_type;
        kernel!(call, "flatten", [call.site.cast(outer, &types::list_of(inner.clone()))?], inner, |batch| {
            let outer = batch.columns[0].as_list::<i32>();
            let inner = outer.values().as_list::<i32>();
            let is_whole =
                (0..batch.rows).map(|row| outer.is_valid(row) && range(outer, row).all(|at| inner.is_valid(at)));
            let offsets = OffsetBuffer::new(outer.offsets().iter().map(|&at| inner.offsets()[at as usize]).collect());
            list(batch, offsets, inner.values().clone(), Some(is_whole.collect()))
        })
    }),
    scalar("arrays_zip", |call| {
        let lists = call.many(1, &[], LIST)?;
        let fields = lists.iter().enumerate().map(|(at, list)| types::field(at.to_string(), element_type(list)));
        kernel!(call, "arrays_zip", lists.clone(), types::list_of(DataType::Struct(fields.collect())), |batch| {
            let (offsets, columns) = zipped(batch.columns, batch.rows)?;
            let DataType::Struct(fields) = element_of(batch.result_type) else { bail!("a struct has lost its type") };
            list(batch, offsets, shared(StructArray::try_new(fields, columns, None)?)?, any_null(batch.columns))
        })
    }),
    scalar("array_join", |call| {
        let mut arguments = call.some(2, &[LIST, Text, Text])?;
        arguments[0] = call.site.cast(arguments[0].clone(), &types::list_of(TEXT))?;
        kernel!(call, "array_join", arguments, TEXT, |batch| {
            let lists = batch.columns[0].as_list::<i32>();
            let nulls = any_null(batch.columns);
            let texts = lists.values().as_string_view();
            let text = |at: usize, row| batch.columns.get(at).map(|column| column.as_string_view().value(row));
            let (mut results, mut out) = (types::TextBuilder::with_capacity(batch.rows), String::new());
            for row in 0..batch.rows {
                let parts = range(lists, row)
                    .filter_map(|at| texts.is_valid(at).then(|| texts.value(at)).or_else(|| text(2, row)));
                let separator = text(1, row).filter(|_| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)));
                results.push_option(separator.map(|separator| super::text::joined(parts, separator, &mut out)));
            }
            shared(results.finish())
        })
    }),
    scalar("sequence", super::sequence::sequence),
];

/// Returns the indexes of a row's elements among the list's values. The range is empty for a null row.
#[inline]
pub fn range(list: &ListArray, row: usize) -> Range<usize> {
    let start = list.offsets()[row] as usize;
    start..if list.is_null(row) { start } else { list.offsets()[row + 1] as usize }
}

pub fn element_of(list_type: &DataType) -> DataType {
    if let DataType::List(element) = list_type { element.data_type().clone() } else { DataType::Null }
}

pub fn element_type(list: &Value) -> DataType {
    element_of(&list.data_type)
}

/// Builds a list array of the batch's result type.
pub fn list(
    batch: &Batch,
    offsets: OffsetBuffer<i32>,
    values: ArrayRef,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let DataType::List(element) = batch.result_type else { bail!("an array has lost its type") };
    shared(ListArray::try_new(element.clone(), offsets, values, nulls)?)
}

/// Lines up the elements of several arrays, padding the shorter with nulls. Returns the offsets and a column for each
/// array.
pub fn zipped(lists: &[ArrayRef], rows: usize) -> Result<(OffsetBuffer<i32>, Vec<ArrayRef>)> {
    let longest = |row| lists.iter().map(|list| range(list.as_list(), row).len()).max().unwrap_or(0);
    let padded = |list: &ArrayRef| {
        let places = (0..rows).flat_map(|row| {
            range(list.as_list(), row).map(|at| Some(at as u32)).chain(std::iter::repeat(None)).take(longest(row))
        });
        Ok(take(list.as_list::<i32>().values(), &places.collect::<UInt32Array>(), None)?)
    };
    Ok((OffsetBuffer::from_lengths((0..rows).map(longest)), lists.iter().map(padded).collect::<Result<_>>()?))
}

fn int(batch: &Batch, column: usize, row: usize) -> i32 {
    batch.columns[column].as_primitive::<Int32Type>().value(row)
}

/// Reads a boolean argument that is the same in every row.
fn flag(batch: &Batch, column: usize) -> bool {
    batch.columns[column].as_boolean().iter().next() == Some(Some(true))
}

/// Checks a number of elements against the limit. A negative number counts as 0.
pub fn bounded(count: i64) -> Result<usize> {
    if count > MAX_ELEMENTS {
        Err(error!("a function may make an array of at most {MAX_ELEMENTS} elements"))
    } else {
        Ok(count.max(0) as usize)
    }
}

/// Calls a kernel whose result is an array with the element type of its first argument.
pub fn same_type(
    call: &Call,
    name: &'static str,
    arguments: Vec<Value>,
    compute: crate::kernel::Compute,
) -> Result<Value> {
    let result_type = types::list_of(element_type(&arguments[0]));
    call.kernel(name, arguments, result_type, compute)
}

fn pair(call: &Call) -> Result<Vec<Value>> {
    Ok(call.site.unify(call.take([LIST, LIST])?.into())?.0)
}

/// Returns the call's array and value, cast so that the value has the type of the elements.
fn with_element(call: &Call) -> Result<Vec<Value>> {
    let [list, element] = call.take([LIST, Any])?;
    let common = alike([&element_type(&list), &element.data_type])?;
    // Only `array_contains` may widen a decimal to the common type.
    let is_decimal = |data_type: &DataType| matches!(data_type, DataType::Decimal128(..));
    let own = [element_type(&list), element.data_type.clone()];
    if call.name != "array_contains" && own.iter().any(|own| is_decimal(own) && *own != common) {
        return Err(error!("the array holds {}, not {}", types::name(&own[0]), element.type_name()).hint("cast it"));
    }
    Ok(vec![call.site.cast(list, &types::list_of(common.clone()))?, call.site.cast(element, &common)?])
}

/// Finds the element at an index that counts from `first`. If `first` is 1, a negative index counts from the end.
/// Returns None if the index is outside the array.
fn position(all: &Range<usize>, index: i32, first: i32) -> Result<Option<usize>> {
    let at = match (first, index) {
        (1, 0) => bail!("this function counts from 1, or from -1 at the end"),
        (1, ..0) => all.len() as i64 + i64::from(index),
        _ => i64::from(index) - i64::from(first),
    };
    Ok(usize::try_from(at).ok().and_then(|at| all.clone().nth(at)))
}

fn indexed(call: Call, first: i32, is_strict: bool) -> Result<Value> {
    let [list, index] = call.take([LIST, Int])?;
    kernel!(call, "element", [list.clone(), index, first.into(), is_strict.into()], element_type(&list), |batch| {
        let pool = Pool::lists_of(batch, 1)?;
        let nulls = any_null(batch.columns);
        let is_strict = flag(batch, 3);
        let [indexes, firsts] = [1, 2].map(|at| batch.columns[at].as_primitive::<Int32Type>().values());
        pool.elements(|row| {
            let all = pool.range(0, row);
            let index = indexes[row];
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                return Ok(None);
            }
            match position(&all, index, firsts[row])? {
                None if is_strict => Err(error!("index {index} is outside an array of {} elements", all.len())
                    .hint("get and try_element_at give null there")),
                at => Ok(at),
            }
        })
    })
}

fn sorted(batch: &Batch, options: SortOptions) -> Result<ArrayRef> {
    let pool = Pool::lists_of(batch, 1)?;
    let order = pool.order(options)?;
    pool.lists(any_null(batch.columns), |pool, row, out| {
        let start = out.len();
        out.extend(pool.range(0, row));
        out[start..].sort_by(|a, b| order(*a, *b));
        Ok(())
    })
}

/// Keeps the first occurrence of each element. With `in_second` None, this is the union of the arrays; with true, their
/// intersection; with false, their difference.
fn set(batch: &Batch, in_second: Option<bool>) -> Result<ArrayRef> {
    let pool = Pool::lists_of(batch, batch.columns.len())?;
    let order = pool.order(SortOptions::default())?;
    pool.lists(any_null(batch.columns), |pool, row, out| {
        let start = out.len();
        let first = pool.range(0, row);
        let mut all: Vec<usize> = pool.all(row).collect();
        all.sort_by(|a, b| order(*a, *b));
        let is_kept = |alike: &&[usize]| {
            in_second
                .is_none_or(|wanted| first.contains(&alike[0]) && first.contains(&alike[alike.len() - 1]) != wanted)
        };
        out.extend(all.chunk_by(|a, b| order(*a, *b).is_eq()).filter(is_kept).map(|alike| alike[0]));
        out[start..].sort_unstable();
        Ok(())
    })
}
