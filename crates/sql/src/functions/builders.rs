//! Collect a function's results row by row. They do less for each row than Arrow's builders.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayBuilder, ArrayRef, BooleanBufferBuilder, ListArray, NullBufferBuilder, PrimitiveArray,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{ArrowPrimitiveType, Field};
use types::{TEXT, TextBuilder};

/// Gives the column that a builder has collected.
pub trait Finish {
    fn into_column(self) -> ArrayRef;
}

impl<T: ArrayBuilder> Finish for T {
    fn into_column(mut self) -> ArrayRef {
        self.finish()
    }
}

pub struct Numbers<T: ArrowPrimitiveType> {
    values: Vec<T::Native>,
    null_rows: Vec<usize>,
}

impl<T: ArrowPrimitiveType> Numbers<T> {
    pub fn with_capacity(rows: usize) -> Self {
        Self { values: Vec::with_capacity(rows), null_rows: Vec::new() }
    }

    #[inline(always)]
    pub fn append_value(&mut self, value: T::Native) {
        self.values.push(value);
    }

    #[inline]
    pub fn append_null(&mut self) {
        self.null_rows.push(self.values.len());
        self.values.push(T::Native::default());
    }
}

impl<T: ArrowPrimitiveType> Finish for Numbers<T> {
    fn into_column(self) -> ArrayRef {
        let mut is_valid = BooleanBufferBuilder::new(self.values.len());
        is_valid.append_n(self.values.len(), true);
        self.null_rows.iter().for_each(|&row| is_valid.set_bit(row, false));
        let nulls = (!self.null_rows.is_empty()).then(|| is_valid.finish().into());
        Arc::new(PrimitiveArray::<T>::new(self.values.into(), nulls))
    }
}

pub struct Texts(pub TextBuilder);

impl Texts {
    #[inline(always)]
    pub fn append_value(&mut self, text: impl AsRef<str>) {
        self.0.push(text.as_ref());
    }

    pub fn append_null(&mut self) {
        self.0.push_null();
    }
}

impl Finish for Texts {
    fn into_column(self) -> ArrayRef {
        Arc::new(self.0.finish())
    }
}

pub struct TextLists {
    /// The elements of all lists. Those after the last offset belong to the list that is being built.
    pub elements: TextBuilder,
    offsets: Vec<i32>,
    nulls: NullBufferBuilder,
}

impl TextLists {
    pub fn with_capacity(rows: usize) -> Self {
        Self { elements: TextBuilder::with_capacity(rows), offsets: vec![0], nulls: NullBufferBuilder::new(rows) }
    }

    #[inline]
    pub fn end_list(&mut self, is_valid: bool) {
        self.offsets.push(self.elements.rows() as i32);
        self.nulls.append(is_valid);
    }

    pub fn append_value<T: AsRef<str>>(&mut self, texts: impl IntoIterator<Item = Option<T>>) {
        texts.into_iter().for_each(|text| self.elements.push_option(text.as_ref().map(T::as_ref)));
        self.end_list(true);
    }

    pub fn append_null(&mut self) {
        self.end_list(false);
    }
}

impl Finish for TextLists {
    fn into_column(mut self) -> ArrayRef {
        let element = Arc::new(Field::new_list_field(TEXT, true));
        Arc::new(ListArray::new(
            element,
            OffsetBuffer::new(self.offsets.into()),
            Arc::new(self.elements.finish()),
            self.nulls.finish(),
        ))
    }
}
