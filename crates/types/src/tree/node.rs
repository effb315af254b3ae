//! A column that learns its type from the values that are put into it.

use std::collections::BTreeSet;
use std::sync::Arc;

use base::{Result, error, names};
use datafusion::arrow::array::{Array, ArrayRef, Int64Builder, ListArray, NullArray, NullBufferBuilder, StructArray};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{DataType, Field, Int64Type};
use foldhash::{HashMap, HashSet};

use super::Shape;
use crate::{Spelling, TextBuilder, spark};

const MAX_FIELDS: usize = 5000;

pub(super) fn check_width(fields: usize) -> Result<()> {
    if fields > MAX_FIELDS {
        return Err(error!("records may have at most {MAX_FIELDS} different fields at one level")
            .hint("if these names are data, give `schema` with a map<string,…> for them"));
    }
    Ok(())
}

/// A column under construction. Values are added at ascending rows, and the rows that are skipped are null.
#[derive(Default)]
pub struct Node {
    rows: usize,
    pub(super) body: Body,
}

#[derive(Default)]
pub(super) enum Body {
    #[default]
    Empty,
    Integers(Int64Builder),
    /// Scalars as they were written.
    Text(TextBuilder, Spelling),
    /// Values of any kind as their JSON text.
    Raw(TextBuilder),
    List(Box<List>),
    Struct(Box<Struct>),
    Mixed,
}

pub(super) struct List {
    /// Where each list starts among the elements.
    starts: Vec<i32>,
    nulls: NullBufferBuilder,
    pub elements: Node,
    /// The elements are the entries of a JSON object.
    pub is_map: bool,
}

pub(super) struct Struct {
    nulls: NullBufferBuilder,
    pub fields: Vec<(String, Node)>,
    /// For each field that has a short, plain name: `"name":` as a number, and its length.
    json_keys: Vec<Option<(u128, usize)>>,
    by_name: HashMap<String, usize>,
    /// A schema gave the fields, so others are passed over.
    is_closed: bool,
    /// The names that were passed over, up to a limit.
    passed_over: HashSet<String>,
}

impl Body {
    fn list(elements: Node, is_map: bool) -> Self {
        Self::List(Box::new(List { starts: Vec::new(), nulls: NullBufferBuilder::new(0), elements, is_map }))
    }

    fn of_fields(fields: Vec<(String, Node)>, is_closed: bool) -> Self {
        let json_keys = fields.iter().map(|(name, _)| json_key(name)).collect();
        let by_name = fields.iter().map(|(name, _)| name.clone()).zip(0..).collect();
        let nulls = NullBufferBuilder::new(0);
        let passed_over = HashSet::default();
        Self::Struct(Box::new(Struct { nulls, fields, json_keys, by_name, is_closed, passed_over }))
    }

    #[inline(never)]
    fn push_nulls(&mut self, count: usize) {
        match self {
            Self::Empty | Self::Mixed => {}
            Self::Integers(integers) => integers.append_nulls(count),
            Self::Text(text, _) | Self::Raw(text) => text.pad(text.rows() + count),
            Self::List(list) => {
                list.starts.extend(std::iter::repeat_n(list.elements.rows as i32, count));
                list.nulls.append_n_nulls(count);
            }
            Self::Struct(fields) => fields.nulls.append_n_nulls(count),
        }
    }
}

impl From<Body> for Node {
    fn from(body: Body) -> Self {
        Self { rows: 0, body }
    }
}

impl Node {
    /// Makes a node for values whose shape is known from an earlier pass. It reads mixed values as their JSON text.
    pub fn for_shape(shape: &Shape) -> Self {
        Self::from(match shape {
            Shape::Scalar(_) => Body::Empty,
            Shape::List { element, .. } => Body::list(Self::for_shape(element), false),
            Shape::Struct(fields) => Body::of_fields(
                fields.iter().map(|(name, field)| (name.clone(), Self::for_shape(field))).collect(),
                false,
            ),
            Shape::Mixed => Body::Raw(TextBuilder::with_capacity(0)),
        })
    }

    /// Makes a node for JSON values of a declared type.
    pub fn for_type(data_type: &DataType) -> Self {
        Self::from(match (data_type, spark::map_parts(data_type)) {
            (_, Some((key, value))) => {
                let entry = vec![("key".to_owned(), Self::for_type(key)), ("value".to_owned(), Self::for_type(value))];
                Body::list(Body::of_fields(entry, true).into(), true)
            }
            (DataType::List(element), _) => Body::list(Self::for_type(element.data_type()), false),
            (DataType::Struct(fields), _) => Body::of_fields(
                fields.iter().map(|field| (field.name().clone(), Self::for_type(field.data_type()))).collect(),
                true,
            ),
            (integer, _) if integer.is_integer() => Body::Empty,
            _ => Body::Raw(TextBuilder::with_capacity(0)),
        })
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Returns how many fields the node has, if it holds structs, and otherwise 1.
    #[inline]
    pub fn width(&self) -> usize {
        if let Body::Struct(all) = &self.body { all.fields.len() } else { 1 }
    }

    /// Fills the rows before `rows` with nulls.
    #[inline]
    pub fn pad(&mut self, rows: usize) {
        if self.rows < rows {
            self.body.push_nulls(rows - self.rows);
            self.rows = rows;
        }
    }

    /// Makes way for a value at `row`. An empty node becomes what `first` makes.
    #[inline(always)]
    pub(super) fn open(&mut self, row: usize, first: impl FnOnce() -> Body) -> &mut Body {
        if matches!(self.body, Body::Empty) {
            self.begin(first);
        }
        self.pad(row);
        self.rows += 1;
        &mut self.body
    }

    #[cold]
    #[inline(never)]
    fn begin(&mut self, first: impl FnOnce() -> Body) {
        *self = first().into();
    }

    #[inline(always)]
    pub(super) fn push_integer(&mut self, row: usize, integer: i64) {
        match self.open(row, || Body::Integers(Int64Builder::with_capacity(0))) {
            Body::Integers(integers) => integers.append_value(integer),
            _ => self.push_digits(row, integer),
        }
    }

    /// Adds an integer as text, at a row that is already open, in a node that holds more than integers.
    #[inline(never)]
    fn push_digits(&mut self, row: usize, integer: i64) {
        self.rows -= 1;
        let mut digits = itoa::Buffer::new();
        let text = digits.format(integer);
        self.push_text(row, "", text, || Spelling::of_number(text));
    }

    /// Adds a scalar as text. `source` is as in [`TextBuilder::push_from`]. `spelling` is called only while it can
    /// still change the node's type.
    #[inline]
    pub fn push_text(&mut self, row: usize, source: &str, text: &str, spelling: impl FnOnce() -> Spelling) {
        let body = self.open(row, || Body::Text(TextBuilder::with_capacity(0), Spelling::Nothing));
        if let Body::Integers(integers) = body {
            *body = as_text(integers);
        }
        match body {
            Body::Text(texts, all) => {
                texts.push_from(source, text);
                if !matches!(all, Spelling::Text) {
                    *all = all.and(spelling());
                }
            }
            Body::Raw(texts) => texts.push_from(source, text),
            other => *other = Body::Mixed,
        }
    }

    /// Starts a list at `row`, unless one is started there, and returns the node of its elements. Returns None if the
    /// node holds values that are not lists.
    #[inline]
    pub fn list_at(&mut self, row: usize) -> Option<&mut Self> {
        let is_new = self.rows <= row;
        match if is_new { self.open(row, || Body::list(Self::default(), false)) } else { &mut self.body } {
            Body::List(list) => {
                if is_new {
                    list.starts.push(list.elements.rows as i32);
                    list.nulls.append_non_null();
                }
                Some(&mut list.elements)
            }
            other => {
                *other = Body::Mixed;
                None
            }
        }
    }

    /// Starts a struct at `row`, and says whether it could.
    #[inline(always)]
    pub fn start_struct(&mut self, row: usize) -> bool {
        match self.open(row, || Body::of_fields(Vec::new(), false)) {
            Body::Struct(fields) => fields.nulls.append_non_null(),
            other => *other = Body::Mixed,
        }
        matches!(self.body, Body::Struct(_))
    }

    /// Returns the struct's field `name`, or None if it is to be skipped. Records tend to keep one order of fields, so
    /// `next` holds the position that is tried first.
    #[inline]
    pub fn field(&mut self, name: &str, next: &mut usize) -> Result<Option<&mut Self>> {
        let Body::Struct(fields) = &mut self.body else { return Ok(None) };
        let Some(at) = fields.position(name, *next)? else { return Ok(None) };
        *next = at + 1;
        Ok(Some(&mut fields.fields[at].1))
    }

    /// Remembers that the struct had a field which was not read.
    pub fn pass_over(&mut self, name: &str) {
        if let Body::Struct(fields) = &mut self.body {
            fields.pass_over(name);
        }
    }

    /// Adds the path of each field that some record had, whether it was read or passed over. `path` leads to this node.
    pub fn add_field_paths(&self, path: &mut Vec<String>, paths: &mut BTreeSet<Vec<String>>) {
        match &self.body {
            Body::List(list) => list.elements.add_field_paths(path, paths),
            Body::Struct(all) => {
                for (name, field) in all.fields.iter().filter(|(_, field)| field.rows > 0) {
                    path.push(name.clone());
                    paths.insert(path.clone());
                    field.add_field_paths(path, paths);
                    path.pop();
                }
                paths.extend(all.passed_over.iter().map(|name| [&path[..], std::slice::from_ref(name)].concat()));
            }
            _ => {}
        }
    }

    pub fn finish(mut self, rows: usize) -> Result<(Shape, ArrayRef)> {
        self.pad(rows);
        Ok(match self.body {
            Body::Empty => (Shape::default(), Arc::new(NullArray::new(rows))),
            Body::Mixed => (Shape::Mixed, Arc::new(NullArray::new(rows))),
            Body::Integers(mut integers) => {
                // This makes a copy, which has no spare capacity.
                let integers = integers.finish().unary::<_, Int64Type>(|integer| integer);
                let (min, max) =
                    integers.values().iter().fold((0, 0), |(min, max), value| (*value.min(&min), *value.max(&max)));
                (
                    Shape::Scalar(Spelling::of_number(&min.to_string()).and(Spelling::of_number(&max.to_string()))),
                    Arc::new(integers),
                )
            }
            Body::Text(texts, spelling) => (Shape::Scalar(spelling), Arc::new(texts.finish())),
            Body::Raw(texts) => (Shape::Scalar(Spelling::Text), Arc::new(texts.finish())),
            Body::List(mut list) => {
                let count = list.elements.rows;
                list.starts.push(count as i32);
                let offsets = OffsetBuffer::new(list.starts.into());
                let (element, values) = list.elements.finish(count)?;
                let shape =
                    Shape::List { element: Box::new(element), repeats: offsets.lengths().any(|length| length > 1) };
                let field = Arc::new(Field::new_list_field(values.data_type().clone(), true));
                (shape, Arc::new(ListArray::try_new(field, offsets, values, list.nulls.finish())?))
            }
            Body::Struct(mut all) => {
                let (mut shapes, mut fields, mut columns) = (Vec::new(), Vec::new(), Vec::new());
                for (name, field) in all.fields {
                    let (shape, column) = field.finish(rows)?;
                    fields.push(spark::field(&name, column.data_type().clone()));
                    shapes.push((name, shape));
                    columns.push(column);
                }
                (
                    Shape::Struct(shapes),
                    Arc::new(StructArray::try_new_with_length(fields.into(), columns, all.nulls.finish(), rows)?),
                )
            }
        })
    }
}

#[cold]
fn as_text(integers: &mut Int64Builder) -> Body {
    let (mut texts, mut all) = (TextBuilder::with_capacity(1024), Spelling::Nothing);
    for integer in &integers.finish() {
        match integer.map(|integer| integer.to_string()) {
            Some(text) => {
                texts.push(&text);
                all = all.and(Spelling::of_number(&text));
            }
            None => texts.push_null(),
        }
    }
    Body::Text(texts, all)
}

fn json_key(name: &str) -> Option<(u128, usize)> {
    let (mut key, mut bytes) = (Vec::new(), [0; 16]);
    crate::format::write_json_string(name.as_bytes(), &mut key);
    key.push(b':');
    bytes.get_mut(..key.len())?.copy_from_slice(&key);
    Some((u128::from_le_bytes(bytes), key.len()))
}

impl Struct {
    fn pass_over(&mut self, name: &str) {
        const MAX_NAMES: usize = 200;
        if self.passed_over.len() < MAX_NAMES && !self.passed_over.contains(name) {
            self.passed_over.insert(name.to_owned());
        }
    }

    /// Returns the length of the key of the field `at`, with its colon, if `json` starts with exactly that key.
    #[inline(always)]
    pub fn json_key_length(&self, at: usize, json: &[u8]) -> Option<usize> {
        let (key, length) = (*self.json_keys.get(at)?)?;
        ((u128::from_le_bytes(*json.first_chunk()?) ^ key).trailing_zeros() as usize >= 8 * length).then_some(length)
    }

    /// Returns the position of the field `name`, adding it if it is new. Returns None if a schema gave the fields and
    /// lacks this one.
    #[inline]
    pub fn position(&mut self, name: &str, expected: usize) -> Result<Option<usize>> {
        if self.fields.get(expected).is_some_and(|(own, _)| own == name) {
            return Ok(Some(expected));
        }
        if let Some(&at) = self.by_name.get(name) {
            return Ok(Some(at));
        }
        if self.is_closed {
            if self.passed_over.contains(name) {
                return Ok(None);
            }
            let found = self.fields.iter().position(|(known, _)| names::same(known, name));
            if found.is_none() {
                self.pass_over(name);
            }
            return Ok(found);
        }
        check_width(self.fields.len() + 1)?;
        self.by_name.insert(name.to_owned(), self.fields.len());
        self.json_keys.push(json_key(name));
        self.fields.push((name.to_owned(), Node::default()));
        Ok(Some(self.fields.len() - 1))
    }
}
