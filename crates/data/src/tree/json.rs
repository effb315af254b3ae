//! JSON text into a [`Node`].

use base::{Error, Result, error, names};
use datafusion::arrow::array::{Array, ArrayRef, StringViewArray};
use datafusion::arrow::datatypes::DataType;
use jiter::{Jiter, JiterError, JiterErrorType, Peek};

use super::node::Body;
use super::{MOST_NESTING, Node, conform};
use crate::{Caster, Spelling, types};

/// Reads the value at the start of `text` into `row` of the node, and gives its length.
/// An error comes with the offset at which it was found.
#[inline]
pub fn read_json(text: &str, node: &mut Node, row: usize) -> Result<usize, (usize, Error)> {
    let mut reader = Reader { text, parser: Jiter::new(text.as_bytes()).with_allow_inf_nan() };
    match reader.parser.peek().map_err(Stop::from).and_then(|peek| reader.value(peek, node, row, 0)) {
        Ok(()) => Ok(reader.parser.current_index()),
        Err(Stop::Syntax(error)) => {
            let message = match &error.error_type {
                JiterErrorType::JsonError(kind) => kind.to_string().replace("EOF", "the text ends"),
                other => other.to_string(),
            };
            Err((error.index, error!("this is not valid JSON: {message}")))
        }
        Err(Stop::Refused(error)) => Err((reader.parser.current_index(), error)),
    }
}

/// A column of JSON texts as values of a declared type.
pub fn parse_json(texts: &StringViewArray, to: &DataType, caster: &Caster) -> Result<ArrayRef> {
    let mut node = Node::for_type(to);
    for (row, text) in texts.iter().enumerate().filter_map(|(row, text)| Some((row, text?))) {
        let length = read_json(text, &mut node, row).map_err(|(_, error)| error.within(names::shown(text)))?;
        if !text[length..].trim().is_empty() {
            return Err(error!("{} goes on after its JSON value", names::shown(text)));
        }
    }
    match node.finish(texts.len())? {
        (shape, _) if shape.has_mixed() => Err(error!("a JSON value does not have the shape of {}", types::name(to))),
        (_, values) => conform(&values, to, caster, None),
    }
}

enum Stop {
    Syntax(Box<JiterError>),
    Refused(Error),
}

impl From<JiterError> for Stop {
    #[cold]
    fn from(error: JiterError) -> Self {
        Self::Syntax(Box::new(error))
    }
}

struct Reader<'a> {
    text: &'a str,
    parser: Jiter<'a>,
}

impl<'a> Reader<'a> {
    /// Passes over a value, and gives it as it was written.
    fn written(&mut self, peek: Peek) -> Result<&'a str, Stop> {
        let start = self.parser.current_index();
        self.parser.known_skip(peek)?;
        Ok(&self.text[start..self.parser.current_index()])
    }

    #[inline(always)]
    fn value(&mut self, peek: Peek, node: &mut Node, row: usize, depth: usize) -> Result<(), Stop> {
        match peek {
            Peek::String => node.push_text(row, self.text, self.parser.known_str()?, || Spelling::Text),
            Peek::Null => {
                self.parser.known_null()?;
                node.pad(row + 1);
            }
            Peek::Object | Peek::Array if !matches!(node.body, Body::Raw(_)) => {
                self.nested(peek, node, row, depth + 1)?
            }
            _ if peek.is_num() => {
                let start = self.parser.current_index();
                self.parser.known_number_bytes(peek)?;
                let text = &self.text[start..self.parser.current_index()];
                match text.parse() {
                    Ok(integer) => node.push_integer(row, integer),
                    Err(_) => node.push_text(row, self.text, text, || {
                        Spelling::of_number(if text.ends_with(['y', 'N']) { "0.0" } else { text })
                    }),
                }
            }
            _ => node.push_text(row, self.text, self.written(peek)?, || Spelling::Boolean),
        }
        Ok(())
    }

    fn nested(&mut self, peek: Peek, node: &mut Node, row: usize, depth: usize) -> Result<(), Stop> {
        if depth > MOST_NESTING {
            return Err(Stop::Refused(error!("a record may be nested at most {MOST_NESTING} deep")));
        }
        let is_map = matches!(&node.body, Body::List(list) if list.is_map);
        if peek == Peek::Object && !is_map {
            return if node.start_struct(row) { self.fields(node, row, depth) } else { self.written(peek).map(drop) };
        }
        if is_map && peek == Peek::Array {
            node.body = Body::Mixed;
        }
        let Some(elements) = node.list_at(row) else { return self.written(peek).map(drop) };
        if is_map {
            return self.entries(elements, depth);
        }
        let mut next = self.parser.known_array()?;
        while let Some(peek) = next {
            self.value(peek, elements, elements.rows(), depth)?;
            next = self.parser.array_step()?;
        }
        Ok(())
    }

    #[inline(always)]
    fn fields(&mut self, node: &mut Node, row: usize, depth: usize) -> Result<(), Stop> {
        let mut expected = 0;
        let mut key = self.parser.known_object()?;
        while let Some(name) = key {
            match node.field(name, &mut expected).map_err(Stop::Refused)? {
                Some(field) if field.rows() > row => {
                    return Err(Stop::Refused(error!("an object has the key `{name}` twice")));
                }
                Some(field) => {
                    let peek = self.parser.peek()?;
                    self.value(peek, field, row, depth)?;
                }
                None => self.parser.next_skip()?,
            }
            key = self.parser.next_key()?;
        }
        Ok(())
    }

    fn entries(&mut self, entries: &mut Node, depth: usize) -> Result<(), Stop> {
        let mut key = self.parser.known_object()?;
        while let Some(name) = key {
            let (row, mut next) = (entries.rows(), 0);
            entries.start_struct(row);
            if let Some(keys) = entries.field("key", &mut next).map_err(Stop::Refused)? {
                keys.push_text(row, "", name, || Spelling::Text);
            }
            if let Some(values) = entries.field("value", &mut next).map_err(Stop::Refused)? {
                let peek = self.parser.peek()?;
                self.value(peek, values, row, depth)?;
            }
            key = self.parser.next_key()?;
        }
        Ok(())
    }
}
