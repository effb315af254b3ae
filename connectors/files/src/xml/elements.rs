//! Finds the rows of an XML file and reads them into a node. Every child is read as a list of structs, and made
//! simpler once all have been seen.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;

use base::{Error, Result, bail, error};
use datafusion::arrow::datatypes::{DataType, Fields};
use quick_xml::escape::{partial_escape, resolve_predefined_entity, unescape};
use quick_xml::events::attributes::Attribute;
use quick_xml::events::{BytesStart, Event};
use types::Spelling;
use types::tree::{MAX_NESTING, Node};

use super::XmlOptions;
use super::text::CheckedText;
use crate::read::window::Origin;

const MAX_SUGGESTED_NAMES: usize = 20;

/// Buffers for one level of nesting.
#[derive(Default)]
struct Level {
    event: Vec<u8>,
    text: String,
}

pub struct XmlReader<'a> {
    parser: quick_xml::Reader<CheckedText>,
    options: &'a XmlOptions,
    levels: Vec<Level>,
    name: String,
    event: Vec<u8>,
    /// How many elements are open round the rows.
    depth: usize,
    /// Some of the elements outside any row.
    pub other_names: BTreeSet<String>,
}

fn too_deep() -> Error {
    error!("elements may be nested at most {MAX_NESTING} deep")
}

fn cut_short() -> Error {
    error!("the file ends inside an element; it may be cut short")
}

/// What `schema` says of an element.
#[derive(Clone, Copy, Default)]
struct Declaration<'a> {
    /// The element's fields, if it is a struct.
    fields: Option<&'a Fields>,
    is_text: bool,
}

/// Returns a name as the `declared` fields spell it, and what they say of it; None if they leave it out.
#[inline]
fn resolve<'a>(name: &'a str, declared: Option<&'a Fields>, expected: usize) -> Option<(&'a str, Declaration<'a>)> {
    let Some(fields) = declared else { return Some((name, Declaration::default())) };
    let usual = fields.get(expected).filter(|field| field.name() == name);
    let field = usual.or_else(|| Some(&fields[types::position(fields, name)?]))?;
    let element = if let DataType::List(element) = field.data_type() { element } else { field };
    let fields = if let DataType::Struct(inner) = element.data_type() { Some(inner) } else { None };
    Some((field.name(), Declaration { fields, is_text: types::is_text(element.data_type()) }))
}

fn put(text: &str, node: Option<&mut Node>, row: usize) {
    if let Some(node) = node {
        node.push_text(row, "", text, || Spelling::Text);
    }
}

/// Whether an attribute is `xsi:nil`, or declares its prefix. Such an attribute is about the element, and is no data.
fn is_about_nil(attribute: &Attribute) -> bool {
    attribute.key.0.ends_with(":nil")
        || (attribute.key.0.starts_with("xmlns:") && attribute.value.ends_with("/XMLSchema-instance"))
}

fn says_nil(attribute: &Attribute) -> bool {
    attribute.key.0.ends_with(":nil") && ["true", "1"].contains(&attribute.value.trim())
}

impl<'a> XmlReader<'a> {
    pub fn new(origin: &Origin, options: &'a XmlOptions) -> Result<Self> {
        let mut parser = quick_xml::Reader::from_reader(CheckedText::new(origin)?);
        parser.config_mut().expand_empty_elements = true;
        let (levels, name, event, other_names) = Default::default();
        Ok(Self { parser, options, levels, name, event, depth: 0, other_names })
    }

    pub fn offset(&self) -> u64 {
        self.parser.buffer_position()
    }

    /// Adds the next row to the node, and returns its byte range in the text. Returns None at the end of the file.
    pub fn row(&mut self, node: &mut Node, declared: Option<&Fields>) -> Result<Option<Range<u64>>> {
        let mut buffer = std::mem::take(&mut self.event);
        loop {
            buffer.clear();
            let offset = self.offset();
            self.parser.get_mut().record_start = offset;
            match self.parser.read_event_into(&mut buffer)? {
                Event::Start(start) if start.name().0 == self.options.row_tag => {
                    self.element(&start, node, node.rows(), 0, Declaration { fields: declared, is_text: false })?;
                    self.event = buffer;
                    return Ok(Some(offset..self.offset()));
                }
                Event::Start(_) if self.depth == MAX_NESTING => return Err(too_deep()),
                Event::Start(start) => {
                    self.depth += 1;
                    if self.other_names.len() < MAX_SUGGESTED_NAMES {
                        self.other_names.insert(start.name().0.to_owned());
                    }
                }
                Event::End(_) => self.depth -= 1,
                Event::Eof if self.depth > 0 => return Err(cut_short()),
                Event::Eof => return Ok(None),
                _ => {}
            }
        }
    }

    /// Reads the rest of an element's content into `markup`, as it is written. Its first `child` has been opened.
    fn markup(&mut self, child: &BytesStart, markup: &mut String) -> Result<()> {
        markup.extend(["<", child, ">"]);
        let mut depth = 1;
        loop {
            self.event.clear();
            match self.parser.read_event_into(&mut self.event)? {
                Event::Start(start) => {
                    depth += 1;
                    markup.extend(["<", &start, ">"]);
                }
                Event::End(_) if depth == 0 => return Ok(()),
                Event::End(end) => {
                    depth -= 1;
                    markup.extend(["</", &end, ">"]);
                }
                Event::Text(text) => markup.push_str(&text.xml10_content()),
                Event::CData(text) => markup.extend(["<![CDATA[", &text, "]]>"]),
                Event::GeneralRef(entity) => markup.extend(["&", &entity, ";"]),
                Event::Eof => return Err(cut_short()),
                _ => {}
            }
        }
    }

    /// Reads the rest of an element into `row` of the node.
    fn element(
        &mut self,
        start: &BytesStart,
        node: &mut Node,
        row: usize,
        depth: usize,
        Declaration { fields: declared, is_text }: Declaration,
    ) -> Result<()> {
        if depth == MAX_NESTING {
            return Err(too_deep());
        }
        let has_nil = depth > 0 && start.attributes_raw().contains(":nil");
        let is_nil = has_nil && start.attributes().flatten().any(|attribute| says_nil(&attribute));
        if is_nil && start.attributes().flatten().all(|attribute| is_about_nil(&attribute)) {
            node.pad(row + 1);
            self.parser.read_to_end_into(start.name(), &mut self.event)?;
            return Ok(());
        }
        node.start_struct(row);
        let mut next = 0;
        let mut is_plain = true;
        for attribute in start.attributes() {
            let attribute = attribute?;
            if has_nil && is_about_nil(&attribute) {
                continue;
            }
            self.name.clear();
            self.name.extend([self.options.attribute_prefix.as_str(), attribute.key.0]);
            // The attributes of an element that is read as text are left out.
            if is_text {
                continue;
            }
            is_plain = false;
            let Some((name, _)) = resolve(&self.name, declared, next) else {
                node.pass_over(&self.name);
                continue;
            };
            let value = if attribute.value.contains('&') {
                unescape(&attribute.value).map_err(|error| error!("{error}; a DTD is not applied"))?
            } else {
                Cow::Borrowed(&*attribute.value)
            };
            let field = node.field(name, &mut next)?;
            if field.as_ref().is_some_and(|field| field.rows() > row) {
                bail!("an element has the attribute `{}` in two letter cases", attribute.key.0);
            }
            put(&value, field, row);
        }
        let mut level = self.levels.pop().unwrap_or_default();
        level.text.clear();
        // This range of the text came from CDATA or references, and is never trimmed.
        let mut literal = Range { start: usize::MAX, end: 0 };
        loop {
            level.event.clear();
            let before = level.text.len();
            match self.parser.read_event_into(&mut level.event)? {
                Event::Start(child) if is_text => {
                    level.text = partial_escape(&level.text).into_owned();
                    self.markup(&child, &mut level.text)?;
                    literal = Range { start: usize::MAX, end: 0 };
                    break;
                }
                Event::Start(child) => {
                    is_plain = false;
                    let Some((name, inner)) = resolve(child.name().0, declared, next) else {
                        node.pass_over(child.name().0);
                        self.parser.read_to_end_into(child.name(), &mut self.event)?;
                        continue;
                    };
                    let Some(list) = node.field(name, &mut next)?.and_then(|field| field.list_at(row)) else {
                        bail!(
                            "an attribute and a child are both named `{}`; give another `attributePrefix`",
                            child.name().0
                        );
                    };
                    let place = list.rows();
                    self.element(&child, list, place, depth + 1, inner)?;
                    continue;
                }
                Event::Text(text) => {
                    level.text.push_str(&text.xml10_content());
                    continue;
                }
                Event::CData(text) => level.text.push_str(&text.xml10_content()),
                Event::GeneralRef(entity) => match (entity.resolve_char_ref()?, resolve_predefined_entity(&entity)) {
                    (Some(c), _) => level.text.push(c),
                    (_, Some(text)) => level.text.push_str(text),
                    _ => bail!("the entity `&{};` is not one of XML's own five, and a DTD is not applied", &*entity),
                },
                Event::End(_) => break,
                Event::Eof => return Err(cut_short()),
                _ => continue,
            }
            literal = literal.start.min(before)..level.text.len();
        }
        let end = level.text.trim_ascii_end().len().max(literal.end);
        let trimmed =
            &level.text[(level.text.len() - level.text.trim_ascii_start().len()).min(literal.start).min(end)..end];
        if !trimmed.is_empty() || (is_plain && !is_nil && depth > 0) {
            let field = node.field(&self.options.value_tag, &mut next)?;
            if field.as_ref().is_some_and(|field| field.rows() > row) {
                bail!("an attribute or a child is named `{}`; give another `valueTag`", self.options.value_tag);
            }
            put(if self.options.trims { trimmed } else { &level.text }, field, row);
        }
        self.levels.push(level);
        Ok(())
    }
}
