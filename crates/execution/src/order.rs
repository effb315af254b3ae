//! Compares and sorts the rows of one batch.

use std::cell::OnceCell;
use std::cmp::Ordering;

use base::Result;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, DynComparator, StringViewArray, make_comparator};
use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{ArrowNativeType, DataType, Float64Type, IntervalUnit};
use operators::keyed::Members;

/// An order of rows by several columns. Most comparisons are settled by an integer that stands for the first column.
pub struct RowOrder {
    /// Rows with a smaller number come first.
    leading: Vec<u64>,
    /// These settle ties of `leading`, each those of the one before.
    rest: Vec<SortKey>,
}

struct SortKey {
    column: ArrayRef,
    options: SortOptions,
    compare: DynComparator,
    /// These are computed only if many rows tie in the keys before.
    ordinals: OnceCell<Option<Ordinals>>,
}

/// Numbers in the order of a column's values. Those of null rows are arbitrary.
pub struct Ordinals {
    pub numbers: Vec<u64>,
    /// Whether only equal values have equal numbers.
    pub is_exact: bool,
}

impl Ordinals {
    /// Returns None for a type that has no such numbers.
    pub fn of(column: &ArrayRef) -> Option<Self> {
        fn map<T: ArrowNativeType>(column: &ArrayRef, number: impl Fn(T) -> u64) -> Vec<u64> {
            let data = column.to_data();
            let values = ScalarBuffer::<T>::new(data.buffers()[0].clone(), data.offset(), data.len());
            values.iter().map(|value| number(*value)).collect()
        }
        let signed = |value: i64| value as u64 ^ (1 << 63);
        let exact = |numbers| Some(Self { numbers, is_exact: true });
        match column.data_type() {
            DataType::Int32 | DataType::Date32 | DataType::Interval(IntervalUnit::YearMonth) => {
                exact(map(column, |value: i32| signed(value.into())))
            }
            DataType::Int64 | DataType::Timestamp(..) | DataType::Duration(_) => exact(map(column, signed)),
            DataType::UInt64 => exact(map(column, |value: u64| value)),
            DataType::Float64 => {
                let bits = column.as_primitive::<Float64Type>().values().iter().map(|value| value.to_bits() as i64);
                exact(bits.map(|bits| signed(bits ^ ((bits >> 63) & i64::MAX))).collect())
            }
            DataType::Decimal128(precision, _) => {
                let clamped = |value: i128| signed(value.clamp(i64::MIN.into(), i64::MAX.into()) as i64);
                Some(Self { numbers: map(column, clamped), is_exact: *precision <= 18 })
            }
            DataType::Utf8View => Some(Self { numbers: text_prefixes(column.as_string_view()), is_exact: false }),
            _ => None,
        }
    }

    /// Returns numbers that ascend as the rows do in a sort by the column, nulls included.
    fn for_sort(column: &ArrayRef, options: SortOptions) -> Option<Self> {
        let Self { mut numbers, mut is_exact } = Self::of(column)?;
        if options.descending {
            for number in &mut numbers {
                *number = !*number;
            }
        }
        if let Some(nulls) = column.nulls().filter(|nulls| nulls.null_count() > 0) {
            let extreme = if options.nulls_first { 0 } else { u64::MAX };
            is_exact &= !numbers.contains(&extreme);
            for row in (!nulls.inner()).set_indices() {
                numbers[row] = extreme;
            }
        }
        Some(Self { numbers, is_exact })
    }
}

/// Returns eight bytes of each text, after those with which all start.
fn text_prefixes(texts: &StringViewArray) -> Vec<u64> {
    let mut all = texts.iter().flatten().map(str::as_bytes);
    let mut common = all.next().unwrap_or_default();
    while !common.is_empty()
        && let Some(text) = all.next()
    {
        common = &common[..common.iter().zip(text).take_while(|(a, b)| a == b).count()];
    }
    let prefix = |row: usize| {
        let rest = texts.value(row).as_bytes().get(common.len()..).unwrap_or_default();
        let padded =
            || rest.iter().zip((0..8).rev()).fold(0, |all, (&byte, place)| all | u64::from(byte) << (8 * place));
        rest.first_chunk().map_or_else(padded, |bytes| u64::from_be_bytes(*bytes))
    };
    (0..texts.len()).map(prefix).collect()
}

impl RowOrder {
    pub fn new(columns: &[ArrayRef], options: &[SortOptions], rows: usize) -> Result<Self> {
        let first = columns.first().and_then(|column| Ordinals::for_sort(column, options[0]));
        let mut rest = Vec::new();
        for (at, (column, &options)) in columns.iter().zip(options).enumerate() {
            let ordinals = if at == 0 { OnceCell::from(None) } else { OnceCell::new() };
            if at > 0 || !first.as_ref().is_some_and(|first| first.is_exact) {
                rest.push(SortKey {
                    column: column.clone(),
                    options,
                    compare: make_comparator(column, column, options)?,
                    ordinals,
                });
            }
        }
        Ok(Self { leading: first.map_or_else(|| vec![0; rows], |first| first.numbers), rest })
    }

    #[inline]
    pub fn compare(&self, a: usize, b: usize) -> Ordering {
        self.leading[a].cmp(&self.leading[b]).then_with(|| compare_by(&self.rest, a, b))
    }

    /// Counts how many of the first `sorted` rows, which are in order, do not come after `row`.
    #[inline]
    pub fn count_not_after(&self, sorted: usize, row: usize) -> usize {
        let (numbers, own) = (&self.leading[..sorted], self.leading[row]);
        let mut low = numbers.partition_point(|number| *number < own);
        if numbers.get(low) != Some(&own) {
            return low;
        }
        let mut high = numbers.partition_point(|number| *number <= own);
        while low < high {
            let middle = low.midpoint(high);
            if compare_by(&self.rest, middle, row).is_le() { low = middle + 1 } else { high = middle }
        }
        low
    }

    /// Sorts the rows of each group. Rows that tie stay in the order of their numbers.
    pub fn sort(&self, Members { rows, starts }: &mut Members) {
        let mut keyed: Vec<Numbered> = Vec::new();
        for bounds in starts.windows(2).filter(|bounds| bounds[1] - bounds[0] > 1) {
            let rows = &mut rows[bounds[0] as usize..bounds[1] as usize];
            keyed.clear();
            keyed.extend(rows.iter().map(|&row| numbered(self.leading[row as usize], row)));
            keyed.sort_unstable();
            if !self.rest.is_empty() {
                ties(&mut keyed).for_each(|tied| sort_tied(tied, &self.rest));
            }
            for (row, sorted) in rows.iter_mut().zip(&keyed) {
                *row = *sorted as u32;
            }
        }
    }
}

/// A number to sort by in the high half, and a row in the low one. One integer sorts faster than a pair.
type Numbered = u128;

fn numbered(number: u64, row: u32) -> Numbered {
    u128::from(number) << 64 | u128::from(row)
}

fn ties(sorted: &mut [Numbered]) -> impl Iterator<Item = &mut [Numbered]> {
    sorted.chunk_by_mut(|a, b| a >> 64 == b >> 64).filter(|tied| tied.len() > 1)
}

#[inline]
fn compare_by(keys: &[SortKey], a: usize, b: usize) -> Ordering {
    keys.iter().map(|key| (key.compare)(a, b)).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}

/// Sorts rows that tie so far by the remaining keys.
fn sort_tied(rows: &mut [Numbered], keys: &[SortKey]) {
    const FEW_ROWS: usize = 32;
    let row = |numbered: &Numbered| *numbered as u32 as usize;
    let [key, later @ ..] = keys else { return };
    if rows.len() <= FEW_ROWS {
        return rows.sort_by(|a, b| compare_by(keys, row(a), row(b)));
    }
    match key.ordinals.get_or_init(|| Ordinals::for_sort(&key.column, key.options).filter(|own| own.is_exact)) {
        Some(Ordinals { numbers, .. }) => {
            for own in rows.iter_mut() {
                *own = numbered(numbers[row(own)], *own as u32);
            }
            rows.sort_unstable();
            ties(rows).for_each(|tied| sort_tied(tied, later));
        }
        None => {
            rows.sort_by(|a, b| (key.compare)(row(a), row(b)));
            rows.chunk_by_mut(|a, b| (key.compare)(row(a), row(b)).is_eq()).for_each(|tied| sort_tied(tied, later));
        }
    }
}
