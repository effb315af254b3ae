//! Maps. Keys are never null, and a key that comes twice is an error.

use base::{Result, bail};
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, UInt32Array, new_null_array,
};
use datafusion::arrow::compute::{SortOptions, take};
use datafusion::arrow::datatypes::DataType;
use types::format;

use super::Wants::{self, Any, Map, Text};
use super::arrays::{element_of, list, zipped};
use super::pool::Pool;
use super::rowwise::{any_null, shared};
use super::{Call, Function, scalar};
use crate::kernel::Batch;
use crate::value::Value;

pub const FUNCTIONS: &[Function] = &[
    scalar("map", |call| {
        if call.arguments.len() % 2 == 1 {
            bail!("expected keys and values in pairs");
        }
        let every_other =
            |first: usize| call.site.call("array", call.arguments.iter().skip(first).step_by(2).cloned().collect());
        call.site.call("map_from_arrays", vec![every_other(0)?, every_other(1)?])
    }),
    scalar("map_from_arrays", |call| {
        let [keys, values] = call.take([Wants::Array, Wants::Array])?;
        let keys = if element_of(&keys.data_type).is_null() {
            call.site.cast(keys, &types::list_of(types::TEXT))?
        } else {
            keys
        };
        let result_type = types::map_of(element_of(&keys.data_type), element_of(&values.data_type));
        kernel!(call, "map_from_arrays", [keys, values], result_type, from_arrays)
    }),
    scalar("map_from_entries", |call| {
        let [entries] = call.take([Wants::Array])?;
        let DataType::Struct(fields) = element_of(&entries.data_type) else { bail!("expected an array of structs") };
        if fields.len() != 2 {
            bail!("each entry needs a key and a value");
        }
        let site = call.site;
        let map =
            site.call("map_from_arrays", vec![site.field_at(entries.clone(), 0)?, site.field_at(entries.clone(), 1)?])?;
        let size = |list: Value| site.call("size", vec![list]);
        let is_whole = size(site.call("array_compact", vec![entries.clone()])?)?.expr.eq(size(entries)?.expr);
        site.choose(vec![(is_whole, map)], Value::null())
    }),
    scalar("map_keys", |call| {
        let (map, key, _) = parts(&call)?;
        kernel!(call, "map_keys", [map], types::list_of(key), |batch| {
            entries(batch, batch.columns[0].as_map().keys().clone())
        })
    }),
    scalar("map_values", |call| {
        let (map, _, value) = parts(&call)?;
        kernel!(call, "map_values", [map], types::list_of(value), |batch| {
            entries(batch, batch.columns[0].as_map().values().clone())
        })
    }),
    scalar("map_entries", |call| {
        let (map, key, value) = parts(&call)?;
        let entry = DataType::Struct(vec![types::field("key", key), types::field("value", value)].into());
        kernel!(call, "map_entries", [map], types::list_of(entry), |batch| {
            let DataType::Struct(fields) = element_of(batch.result_type) else { bail!("a struct has lost its type") };
            entries(
                batch,
                shared(StructArray::try_new(fields, batch.columns[0].as_map().entries().columns().to_vec(), None)?)?,
            )
        })
    }),
    scalar("map_contains_key", |call| {
        let [map, key] = call.take([Map, Any])?;
        call.site.call("array_contains", vec![call.site.call("map_keys", vec![map])?, key])
    }),
    scalar("#map_value", |call| {
        let [map, key] = call.take([Map, Any])?;
        let own = types::map_parts(&map.data_type).map_or(DataType::Null, |(own, _)| own.clone());
        let key = if own.is_integer() && key.data_type.is_integer() { key } else { call.site.coerce(key, &own)? };
        let position = call.site.call("array_position", vec![call.site.call("map_keys", vec![map.clone()])?, key])?;
        let value = types::map_parts(&map.data_type);
        kernel!(
            call,
            "map_value",
            [map.clone(), position],
            value.map_or(DataType::Null, |(_, value)| value.clone()),
            |batch| {
                let map = batch.columns[0].as_map();
                let positions = batch.columns[1].as_primitive::<datafusion::arrow::datatypes::Int64Type>();
                let place = |(position, start): (Option<i64>, &i32)| {
                    position.filter(|position| *position > 0).map(|position| *start as u32 + position as u32 - 1)
                };
                let places: UInt32Array = positions.iter().zip(map.offsets().iter()).map(place).collect();
                Ok(if map.values().is_empty() {
                    new_null_array(batch.result_type, batch.rows)
                } else {
                    take(map.values(), &places, None)?
                })
            }
        )
    }),
    scalar("map_concat", |call| {
        if call.arguments.is_empty() {
            return call.forward("map");
        }
        let (maps, _) = call.site.unify(call.many(1, &[], Map)?)?;
        let joined = |part: &str| {
            call.site
                .call("concat", maps.iter().map(|map| call.site.call(part, vec![map.clone()])).collect::<Result<_>>()?)
        };
        call.site.call("map_from_arrays", vec![joined("map_keys")?, joined("map_values")?])
    }),
    scalar("str_to_map", |call| {
        let call = call.defaults(1, [",".into(), ":".into()]);
        let part = |at: i32| {
            call.site.call("#pair_parts", call.take([Text, Text, Text])?.into_iter().chain([at.into()]).collect())
        };
        call.site.call("map_from_arrays", vec![part(0)?, part(1)?])
    }),
];

/// Returns the call's one argument, a map, with the types of its keys and its values.
fn parts(call: &Call) -> Result<(Value, DataType, DataType)> {
    let [map] = call.take([Map])?;
    let (key, value) = types::map_parts(&map.data_type)
        .map_or((DataType::Null, DataType::Null), |(key, value)| (key.clone(), value.clone()));
    Ok((map, key, value))
}

fn entries(batch: &Batch, values: ArrayRef) -> Result<ArrayRef> {
    let map = batch.columns[0].as_map();
    list(batch, map.offsets().clone(), values, map.nulls().cloned())
}

fn from_arrays(batch: &Batch) -> Result<ArrayRef> {
    let nulls = any_null(batch.columns);
    let whole = |column: &ArrayRef| {
        let (element, offsets, values, _) = column.as_list::<i32>().clone().into_parts();
        shared(ListArray::try_new(element, offsets, values, nulls.clone())?)
    };
    let lists = batch.columns.iter().map(whole).collect::<Result<Vec<_>>>()?;
    let keys = Pool::new(batch, &lists[..1], &[])?;
    let order = keys.order(SortOptions::default())?;
    for row in 0..batch.rows {
        let mut places: Vec<usize> = keys.range(0, row).collect();
        places.sort_by(|a, b| order(*a, *b));
        if places.len() != super::arrays::range(lists[1].as_list(), row).len() {
            bail!("a map needs as many values as keys");
        } else if places.first().is_some_and(|&at| !keys.is_valid(at)) {
            bail!("a map's key cannot be null");
        } else if let Some(pair) = places.windows(2).find(|pair| order(pair[0], pair[1]).is_eq()) {
            bail!("a map has the key {} twice", format::value(lists[0].as_list::<i32>().values(), pair[0]));
        }
    }
    let DataType::Map(entry, _) = batch.result_type else { bail!("a map has lost its type") };
    let DataType::Struct(fields) = entry.data_type() else { bail!("a map has lost its type") };
    let (offsets, columns) = zipped(&lists, batch.rows)?;
    shared(MapArray::try_new(
        entry.clone(),
        offsets,
        StructArray::try_new(fields.clone(), columns, None)?,
        nulls,
        false,
    )?)
}
