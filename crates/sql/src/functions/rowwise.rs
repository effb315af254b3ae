//! Functions that are written for one row, and give null when any argument is null.

use std::rc::Rc;
use std::sync::Arc;

use ::types::{self, TEXT, TIMESTAMP, TextBuilder};
use base::time::Tz;
use base::{Result, error};
use chrono::{DateTime, NaiveDate, NaiveDateTime, Utc};
use datafusion::arrow::array::*;
use datafusion::arrow::datatypes::*;

use super::builders::{Finish, Numbers, TextLists, Texts};
use super::calendar::CivilDate;

/// Declares a function from its names, its typed arguments with any defaults, and its body, which gives a
/// value or an `Option` of one. `[zone]` before the arguments names the session's time zone. `=> |out|` before the
/// body names an empty `String` that all rows reuse, from which the result may borrow.
macro_rules! rowwise {
    ($names:literal, $([$zone:ident])? ($($name:ident: $type:ty $(= $default:expr)?),*) -> $result:ty $(=> |$out:ident|)? $body:block) => {
        $crate::functions::scalar($names, |call| {
            use $crate::functions::rowwise::{Argument, Outcome};
            let defaults: Vec<$crate::value::Value> = vec![$($($default.into(),)?)*];
            let wanted = [$(<$type as Argument>::data_type(call.site.zone())),*];
            call.count(wanted.len() - defaults.len()..=wanted.len())?;
            let call = call.defaults(wanted.len() - defaults.len(), defaults);
            let arguments = call.arguments.iter().zip(&wanted).map(|(value, to)| $crate::functions::rowwise::coerced(&call, value, to));
            let result_type = <$result as Outcome>::data_type(call.site.zone());
            call.kernel($names, arguments.collect::<base::Result<Vec<_>>>()?, result_type, code!(|batch| {
                $(let $zone = batch.zone;)?
                let nulls = $crate::functions::rowwise::any_null(batch.columns);
                let mut columns = 0..;
                $(let mut $name = <$type as Argument>::reader(&batch.columns[columns.next().unwrap_or_default()])?;)*
                let mut builder = <$result as Outcome>::builder(batch.rows);
                $(let mut $out = String::new();)?
                for row in 0..batch.rows {
                    $($out.clear(); let $out = &mut $out;)?
                    if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                        <$result as Outcome>::append(None, &mut builder);
                        continue;
                    }
                    $(let $name = <$type as Argument>::read(&mut $name, row)?;)*
                    let outcome = $body;
                    <$result as Outcome>::append(outcome.into(), &mut builder);
                }
                $crate::functions::rowwise::finish(builder, batch.result_type)
            }))
        })
    };
}
pub(super) use rowwise;

/// Coerces an argument, but never from binary to text: Spark's text functions would count such a value in bytes.
pub fn coerced(call: &super::Call, value: &crate::value::Value, to: &DataType) -> Result<crate::value::Value> {
    if types::is_binary(&value.data_type) && types::is_text(to) {
        return Err(error!("expected text, found binary").hint("cast it to string"));
    }
    call.site.coerce(value.clone(), to)
}

pub fn any_null(columns: &[ArrayRef]) -> Option<datafusion::arrow::buffer::NullBuffer> {
    columns.iter().fold(None, |nulls, column| {
        datafusion::arrow::buffer::NullBuffer::union(nulls.as_ref(), column.logical_nulls().as_ref())
    })
}

pub fn finish(builder: impl Finish, result_type: &DataType) -> Result<ArrayRef> {
    let result = builder.into_column();
    if result.data_type() == result_type { Ok(result) } else { types::retype(&result, result_type) }
}

/// A Rust type that a `rowwise!` function can take as an argument.
pub trait Argument<'a>: Sized {
    type Reader;
    /// Returns the type that the argument is coerced to before it is read.
    fn data_type(zone: Tz) -> DataType;
    /// Prepares to read a column of that type.
    fn reader(column: &'a ArrayRef) -> Result<Self::Reader>;
    /// Reads a row that is not null.
    fn read(reader: &mut Self::Reader, row: usize) -> Result<Self>;
}

/// A Rust type that a `rowwise!` function can return.
///
/// The builder must make an array of `data_type`, or one with the same layout, which [`finish`] then retypes.
pub trait Outcome: Sized {
    type Builder: Finish;
    fn data_type(zone: Tz) -> DataType;
    fn builder(rows: usize) -> Self::Builder;
    /// Appends exactly one row, which is null for None.
    fn append(value: Option<Self>, builder: &mut Self::Builder);
}

/// A date as it is stored, for a function that needs no calendar.
pub struct EpochDays(pub i32);

/// A wall-clock time as it is stored, in microseconds since 1970.
pub struct WallMicros(pub i64);

impl WallMicros {
    pub fn second_of_day(&self) -> i32 {
        (self.0.rem_euclid(base::time::MICROS_PER_DAY) / base::time::MICROS_PER_SECOND) as i32
    }
}

pub fn out_of_range() -> base::Error {
    error!("a date or a time is out of range")
}

macro_rules! arguments {
    ($($type:ty: |$zone:pat_param| $data_type:expr, $array:ty, |$value:ident| $read:expr;)+) => {$(
        impl<'a> Argument<'a> for $type {
            type Reader = &'a $array;

            fn data_type($zone: Tz) -> DataType {
                $data_type
            }

            fn reader(column: &'a ArrayRef) -> Result<&'a $array> {
                column.as_any().downcast_ref().ok_or_else(|| error!("an argument has lost its type"))
            }

            #[inline(always)]
            fn read(column: &mut &'a $array, row: usize) -> Result<Self> {
                let $value = column.value(row);
                $read
            }
        }
    )+};
}

arguments! {
    &'a str: |_| TEXT, StringViewArray, |text| Ok(text);
    &'a [u8]: |_| DataType::Binary, BinaryArray, |bytes| Ok(bytes);
    bool: |_| DataType::Boolean, BooleanArray, |value| Ok(value);
    i32: |_| DataType::Int32, Int32Array, |value| Ok(value);
    i64: |_| DataType::Int64, Int64Array, |value| Ok(value);
    f64: |_| DataType::Float64, Float64Array, |value| Ok(value);
    CivilDate: |_| DataType::Date32, Date32Array, |days| Ok(Self::of(days));
    EpochDays: |_| DataType::Date32, Date32Array, |days| Ok(Self(days));
    WallMicros: |_| TIMESTAMP, TimestampMicrosecondArray, |micros| Ok(Self(micros));
    NaiveDate: |_| DataType::Date32, Date32Array, |days| NaiveDate::from_epoch_days(days).ok_or_else(out_of_range);
    NaiveDateTime: |_| TIMESTAMP, TimestampMicrosecondArray, |micros| Ok(DateTime::from_timestamp_micros(micros).ok_or_else(out_of_range)?.naive_utc());
    DateTime<Utc>: |zone| types::instant(zone), TimestampMicrosecondArray, |micros| DateTime::from_timestamp_micros(micros).ok_or_else(out_of_range);
}

/// An array of doubles without nulls.
impl<'a> Argument<'a> for &'a [f64] {
    type Reader = &'a ListArray;

    fn data_type(_: Tz) -> DataType {
        types::list_of(DataType::Float64)
    }

    fn reader(column: &'a ArrayRef) -> Result<&'a ListArray> {
        Ok(column.as_list())
    }

    fn read(lists: &mut &'a ListArray, row: usize) -> Result<Self> {
        Ok(&lists.values().as_primitive::<Float64Type>().values()[super::arrays::range(lists, row)])
    }
}

/// A value that is costly to build from text, such as a regular expression. As an argument of type `Rc<T>`, it is
/// compiled again within a batch only when the text differs from the last, so `compile` must depend on the text alone.
pub trait Compiled: Sized {
    fn compile(text: &str) -> Result<Self>;
}

impl<'a, T: Compiled> Argument<'a> for Rc<T> {
    /// The texts, and the last row that was compiled.
    type Reader = (&'a StringViewArray, Option<(usize, Self)>);

    fn data_type(_: Tz) -> DataType {
        TEXT
    }

    fn reader(column: &'a ArrayRef) -> Result<Self::Reader> {
        Ok((<&str>::reader(column)?, None))
    }

    #[inline(always)]
    fn read((texts, last): &mut Self::Reader, row: usize) -> Result<Self> {
        let is_same =
            |known: usize| texts.views()[known] == texts.views()[row] || texts.value(known) == texts.value(row);
        match last {
            Some((known, compiled)) if is_same(*known) => Ok(compiled.clone()),
            _ => Ok(last.insert((row, Rc::new(T::compile(texts.value(row))?))).1.clone()),
        }
    }
}

macro_rules! outcomes {
    ($($type:ty: |$zone:pat_param| $data_type:expr, |$rows:pat_param| $builder:ty = $new:expr, |$value:ident| $stored:expr;)+) => {$(
        impl Outcome for $type {
            type Builder = $builder;

            fn data_type($zone: Tz) -> DataType {
                $data_type
            }

            fn builder($rows: usize) -> $builder {
                $new
            }

            #[inline(always)]
            fn append(value: Option<Self>, builder: &mut $builder) {
                match value {
                    Some($value) => builder.append_value($stored),
                    None => builder.append_null(),
                }
            }
        }
    )+};
}

outcomes! {
    IntervalMonthDayNano: |_| crate::operators::CALENDAR, |_| IntervalMonthDayNanoBuilder = IntervalMonthDayNanoBuilder::new(), |parts| parts;
    Vec<String>: |_| types::list_of(TEXT), |rows| TextLists = TextLists::with_capacity(rows), |texts| texts.into_iter().map(Some);
    &str: |_| TEXT, |rows| Texts = Texts(TextBuilder::with_capacity(rows)), |text| text;
    String: |_| TEXT, |rows| Texts = Texts(TextBuilder::with_capacity(rows)), |text| text;
    Vec<u8>: |_| DataType::Binary, |_| BinaryBuilder = BinaryBuilder::new(), |bytes| bytes;
    bool: |_| DataType::Boolean, |rows| BooleanBuilder = BooleanBuilder::with_capacity(rows), |value| value;
    i32: |_| DataType::Int32, |rows| Numbers<Int32Type> = Numbers::with_capacity(rows), |value| value;
    i64: |_| DataType::Int64, |rows| Numbers<Int64Type> = Numbers::with_capacity(rows), |value| value;
    f64: |_| DataType::Float64, |rows| Numbers<Float64Type> = Numbers::with_capacity(rows), |value| value;
    NaiveDate: |_| DataType::Date32, |rows| Numbers<Date32Type> = Numbers::with_capacity(rows), |date| date.to_epoch_days();
    EpochDays: |_| DataType::Date32, |rows| Numbers<Date32Type> = Numbers::with_capacity(rows), |date| date.0;
    WallMicros: |_| TIMESTAMP, |rows| Numbers<Int64Type> = Numbers::with_capacity(rows), |time| time.0;
    NaiveDateTime: |_| TIMESTAMP, |rows| Numbers<Int64Type> = Numbers::with_capacity(rows), |time| time.and_utc().timestamp_micros();
    DateTime<Utc>: |zone| types::instant(zone), |rows| Numbers<Int64Type> = Numbers::with_capacity(rows), |time| time.timestamp_micros();
    Vec<Option<&str>>: |_| types::list_of(TEXT), |rows| TextLists = TextLists::with_capacity(rows), |texts| texts;
    Vec<NaiveDateTime>: |_| types::list_of(TIMESTAMP), |_| ListBuilder<TimestampMicrosecondBuilder> = ListBuilder::new(TimestampMicrosecondBuilder::new()),
        |times| times.into_iter().map(|time| Some(time.and_utc().timestamp_micros()));
    Vec<&str>: |_| types::list_of(TEXT), |rows| TextLists = TextLists::with_capacity(rows), |texts| texts.into_iter().map(Some);
}

pub fn shared(array: impl Array + 'static) -> Result<ArrayRef> {
    Ok(Arc::new(array))
}
