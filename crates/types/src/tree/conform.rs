//! Brings what a node has read to the type of its table.

use std::sync::Arc;

use base::{Result, bail, names};
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, StringViewArray, StructArray, UInt32Array, new_null_array,
};
use datafusion::arrow::compute::{nullif, take};
use datafusion::arrow::datatypes::{DataType, Field, Fields};
use foldhash::{HashMap, HashSet};

use crate::{Caster, first_lost, spark};

pub const PATTERN_HINT: &str =
    "give its spelling as `dateFormat` or `timestampFormat`, such as dd/MM/yyyy; a time has at most microseconds";

/// Converts `array` to the type `to`. Fields are matched by name, and those that the array lacks are null. A
/// `value_tag` means that the array was read from XML, where a list may stand for its one element, and a struct for its
/// text.
pub fn conform(array: &ArrayRef, to: &DataType, caster: &Caster, value_tag: Option<&str>) -> Result<ArrayRef> {
    let inner = |array: &ArrayRef, to: &DataType| conform(array, to, caster, value_tag);
    let cast = |array: &ArrayRef| match caster.read(array, to)? {
        values if first_lost(array, &values).is_none() => Ok(values),
        _ => caster
            .cast(array, to)
            .map_err(|error| if spark::is_date_or_time(to) { error.hint(PATTERN_HINT) } else { error }),
    };
    let nulls = array.nulls().cloned();
    Ok(match (array.data_type(), to) {
        (from, _) if from == to => array.clone(),
        (DataType::Null, _) => new_null_array(to, array.len()),
        (DataType::List(_), DataType::List(element)) => {
            let list = array.as_list::<i32>();
            Arc::new(ListArray::try_new(
                element.clone(),
                list.offsets().clone(),
                inner(list.values(), element.data_type())?,
                nulls,
            )?)
        }
        (DataType::List(_), DataType::Map(entry, _)) => {
            let list = array.as_list::<i32>();
            let entries = inner(list.values(), entry.data_type())?.as_struct().clone();
            Arc::new(MapArray::try_new(entry.clone(), list.offsets().clone(), entries, nulls, false)?)
        }
        (DataType::List(_), _) if value_tag.is_some() => inner(&only_elements(array.as_list())?, to)?,
        (DataType::Struct(own), DataType::Struct(fields)) => {
            let positions = Positions::new(own, fields);
            let column = |field: &Arc<Field>| match positions.of(field.name()) {
                Some(at) => inner(array.as_struct().column(at), field.data_type())
                    .map_err(|error| error.within(format_args!("`{}`", field.name()))),
                None => Ok(new_null_array(field.data_type(), array.len())),
            };
            Arc::new(StructArray::try_new_with_length(
                fields.clone(),
                fields.iter().map(column).collect::<Result<_>>()?,
                nulls,
                array.len(),
            )?)
        }
        (DataType::Struct(own), _) if !to.is_nested() => match value_tag.map(|tag| own.find(tag)) {
            Some(Some((at, _))) => inner(array.as_struct().column(at), to)?,
            Some(None) if own.is_empty() => new_null_array(to, array.len()),
            None if own.is_empty() => {
                Arc::new((0..array.len()).map(|row| array.is_valid(row).then_some("{}")).collect::<StringViewArray>())
            }
            _ => bail!("expected {}, found nested values", spark::name(to)),
        },
        // An XML element that is empty, or marked as missing, has no number.
        (DataType::Utf8View, _) if value_tag.is_some() => {
            let is_missing = |text| caster.spellings.is_missing(text);
            cast(&nullif(array, &array.as_string_view().iter().map(|text| text.map(is_missing)).collect())?)?
        }
        _ => cast(array)?,
    })
}

/// Finds fields by name. A name may differ in case, unless a wanted field has that other spelling too.
struct Positions<'a> {
    exact: HashMap<&'a str, usize>,
    /// The fields that are not wanted under their own spelling.
    unclaimed: Vec<(&'a str, usize)>,
}

impl<'a> Positions<'a> {
    fn new(own: &'a Fields, wanted: &Fields) -> Self {
        let wanted: HashSet<_> = wanted.iter().map(|field| field.name().as_str()).collect();
        let named = own.iter().map(|field| field.name().as_str()).zip(0..);
        Self { exact: named.clone().collect(), unclaimed: named.filter(|(name, _)| !wanted.contains(name)).collect() }
    }

    fn of(&self, name: &str) -> Option<usize> {
        let in_another_case = || self.unclaimed.iter().find(|(own, _)| names::same(own, name)).map(|(_, at)| at);
        self.exact.get(name).or_else(in_another_case).copied()
    }
}

fn only_elements(list: &ListArray) -> Result<ArrayRef> {
    if list.offsets().lengths().any(|length| length > 1) {
        bail!("it occurs several times in one record, so its type must be an array");
    }
    if list.values().len() == list.len() {
        return Ok(list.values().clone());
    }
    let places: UInt32Array =
        list.offsets().windows(2).map(|bounds| (bounds[0] < bounds[1]).then_some(bounds[0] as u32)).collect();
    Ok(take(list.values(), &places, None)?)
}
