//! XML files as a table. Every child is read as a list of structs, and made simpler once all have been seen.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io::{BufRead, Read};
use std::sync::Arc;

use base::options::Declared;
use base::{Error, Result, bail, error};
use data::tree::{MOST_NESTING, Node, Shape};
use data::{Activity, Spelling, Spellings, Spool, tasks, types};
use datafusion::arrow::datatypes::Fields;
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use quick_xml::escape::{resolve_predefined_entity, unescape};
use quick_xml::events::{BytesStart, Event};

use super::XmlOptions;
use crate::Load;
use crate::options::{Encoding, TextOptions, TypeOptions};
use crate::read::Input;
use crate::read::nested::{self, Layout, Piece};
use crate::read::partitions::Partitions;
use crate::read::window::{MOST_RECORD_BYTES, Origin, Window};

const PIECE_BYTES: u64 = 4 << 20;
const MOST_SUGGESTED_NAMES: usize = 20;

pub async fn load(load: &Load<'_>) -> Result<LogicalPlan> {
    let (options, text, typing) =
        (XmlOptions::read(load.options)?, TextOptions::read(load.options)?, TypeOptions::read(load.options)?);
    let (context, zone) = (load.runner.context(), load.runner.clock().timezone());
    let (spool, activity) = (Spool::new(&context), Activity::of(&context));
    activity.counts().bytes_to_read += load.inputs.iter().map(|input| input.size).sum::<u64>();
    let (store, shared, spellings) = (spool.clone(), Arc::new(options.clone()), typing.spellings());
    let read = move |(file, input): (usize, Arc<Input>)| {
        let origin = Origin {
            options: TextOptions { encoding: text.encoding.or(declared_encoding(&input, &text)?), ..text.clone() },
            input,
        };
        let mut parser = quick_xml::Reader::from_reader(Checked { window: origin.window(None)?, length: 0, at: 0 });
        parser.config_mut().expand_empty_elements = true;
        let mut reader = Reader {
            parser,
            options: &shared,
            spellings: &spellings,
            levels: Vec::new(),
            name: String::new(),
            row_start: 0,
        };
        reader.pieces(file, &store, &activity).map_err(|error| match error.message().starts_with(&origin.input.name) {
            true => error,
            false => origin.fail(reader.parser.buffer_position().saturating_sub(1), error),
        })
    };
    let files = futures::stream::iter(load.inputs.clone().into_iter().enumerate().map(Ok));
    let mut results = std::pin::pin!(tasks::map_in_order(files, context.session_config().target_partitions(), read));
    let mut all = Contents::default();
    let mut inputs = load.inputs.iter();
    while let Some((mut file, input)) = results.try_next().await?.zip(inputs.next()) {
        // A root alone is an empty table; with other elements in it, its rows have another name.
        if file.pieces.is_empty() && file.other_names.len() > 1 {
            return Err(no_rows(input, &options, file.other_names));
        }
        all.shape = all.shape.and(file.shape)?;
        all.pieces.append(&mut file.pieces);
        all.other_names.append(&mut file.other_names);
    }
    let declared = typing.fields(zone)?;
    let fields = match (&declared, all.shape) {
        (_, shape) if shape.has_mixed() => {
            bail!("an attribute and a child have the same name; give another `attributePrefix`")
        }
        (Some(declared), _) => Partitions::without(declared, &load.inputs),
        (_, Shape::Struct(fields)) => fields
            .iter()
            .map(|(name, field)| types::field(name, field.xml_type(&options.value_tag, zone)))
            .collect::<Fields>(),
        _ => return Err(no_rows(&load.inputs[0], &options, all.other_names)),
    };
    nested::table(
        all.pieces,
        Layout { fields, declared, caster: typing.caster(zone), value_tag: Some(options.value_tag) },
        spool,
        load,
    )
    .await
}

fn no_rows(input: &Input, options: &XmlOptions, names: BTreeSet<String>) -> Error {
    let found =
        if names.is_empty() { "no elements".to_owned() } else { names.into_iter().collect::<Vec<_>>().join(", ") };
    error!("{} has no element <{}>", input.name, options.row_tag)
        .hint(format!("give `rowTag` with the name of the rows' element; the file has {found}"))
}

/// What `<?xml encoding="…"?>` names. A file that could say so in ASCII is not UTF-16, whatever it claims.
fn declared_encoding(input: &Arc<Input>, options: &TextOptions) -> Result<Option<Encoding>> {
    let mut start = Vec::new();
    input.decompressed(options)?.take(256).read_to_end(&mut start).map_err(|error| input.unreadable(error))?;
    Ok(match quick_xml::Reader::from_str(&String::from_utf8_lossy(&start)).read_event() {
        Ok(Event::Decl(declaration)) => {
            let label = declaration.encoding().and_then(Result::ok);
            label
                .and_then(|label| encoding_rs::Encoding::for_label(label.as_bytes()))
                .map(|encoding| Encoding(encoding.output_encoding()))
        }
        _ => None,
    })
}

/// A window's checked text, for the parser.
struct Checked {
    window: Window,
    length: usize,
    at: usize,
}

impl Read for Checked {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

impl BufRead for Checked {
    #[inline]
    fn fill_buf(&mut self) -> std::io::Result<&[u8]> {
        if self.at == self.length {
            self.window.consume(std::mem::take(&mut self.at));
            self.length = self.window.advance().and_then(|_| self.window.text()).map_err(std::io::Error::other)?.len();
        }
        Ok(&self.window.bytes()[self.at..self.length])
    }

    fn consume(&mut self, count: usize) {
        self.at += count;
    }
}

#[derive(Default)]
struct Contents {
    shape: Shape,
    pieces: Vec<Piece>,
    /// Some of the elements outside any row.
    other_names: BTreeSet<String>,
}

/// Buffers for one level of nesting.
#[derive(Default)]
struct Level {
    event: Vec<u8>,
    text: String,
}

struct Reader<'a> {
    parser: quick_xml::Reader<Checked>,
    options: &'a XmlOptions,
    spellings: &'a Spellings,
    levels: Vec<Level>,
    name: String,
    row_start: u64,
}

fn too_deep() -> Error {
    error!("elements may be nested at most {MOST_NESTING} deep")
}

fn cut_short() -> Error {
    error!("the file ends inside an element; it may be cut short")
}

impl Reader<'_> {
    fn pieces(&mut self, file: usize, spool: &Spool, activity: &Activity) -> Result<Contents> {
        let (mut contents, mut node, mut buffer) = (Contents::default(), Node::default(), Vec::new());
        let (mut depth, mut piece_start) = (0, 0);
        loop {
            buffer.clear();
            self.row_start = self.parser.buffer_position();
            let event = self.parser.read_event_into(&mut buffer)?;
            match &event {
                Event::Start(start) if start.name().0 == self.options.row_tag => {
                    let row = node.rows();
                    self.element(start, &mut node, row, 0)?;
                }
                Event::Start(_) if depth == MOST_NESTING => return Err(too_deep()),
                Event::Start(start) => {
                    depth += 1;
                    contents
                        .other_names
                        .extend((contents.other_names.len() < MOST_SUGGESTED_NAMES).then(|| start.name().0.to_owned()));
                }
                Event::End(_) => depth -= 1,
                Event::Eof if depth > 0 => return Err(cut_short()),
                _ => {}
            }
            let (is_end, rows, at) = (event == Event::Eof, node.rows(), self.parser.buffer_position());
            if rows > 0 && (is_end || at - piece_start >= PIECE_BYTES) {
                let (shape, records) = std::mem::take(&mut node).finish(rows)?;
                contents.shape = contents.shape.and(shape)?;
                contents.pieces.push(Piece::store(file, &records, spool)?);
                activity.counts().bytes_read += at - std::mem::replace(&mut piece_start, at);
            }
            if is_end {
                return Ok(contents);
            }
        }
    }

    fn put(&self, text: &str, node: Option<&mut Node>, row: usize) {
        let spelling = || match text {
            _ if !self.options.infer_schema => Spelling::Text,
            "" => Spelling::Nothing,
            _ => Spelling::of(text, self.spellings),
        };
        node.into_iter().for_each(|node| node.push_text(row, "", text, spelling));
    }

    /// Reads the rest of an element into `row` of the node.
    fn element(&mut self, start: &BytesStart, node: &mut Node, row: usize, depth: usize) -> Result<()> {
        if depth == MOST_NESTING {
            return Err(too_deep());
        }
        if self.parser.buffer_position() - self.row_start > MOST_RECORD_BYTES as u64 {
            bail!("a record may have at most {} MB", MOST_RECORD_BYTES >> 20);
        }
        node.start_struct(row);
        let mut next = 0;
        for attribute in start.attributes() {
            let attribute = attribute?;
            self.name.clear();
            self.name.extend([self.options.attribute_prefix.as_str(), attribute.key.0]);
            let value = if attribute.value.contains('&') {
                unescape(&attribute.value).map_err(|error| error!("{error}; a DTD is not applied"))?
            } else {
                Cow::Borrowed(&*attribute.value)
            };
            self.put(&value, node.field(&self.name, &mut next)?, row);
        }
        let is_plain = next == 0;
        let mut level = self.levels.pop().unwrap_or_default();
        level.text.clear();
        // The part of the text that CDATA or a reference made, which is meant as it is.
        let mut literal = std::ops::Range { start: usize::MAX, end: 0 };
        let mut has_children = false;
        loop {
            level.event.clear();
            let before = level.text.len();
            match self.parser.read_event_into(&mut level.event)? {
                Event::Start(child) => {
                    has_children = true;
                    let Some(list) = node.field(child.name().0, &mut next)?.and_then(|field| field.list_at(row)) else {
                        bail!(
                            "an attribute and a child are both named `{}`; give another `attributePrefix`",
                            child.name().0
                        );
                    };
                    let place = list.rows();
                    self.element(&child, list, place, depth + 1)?;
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
        if !trimmed.is_empty() || (is_plain && !has_children && depth > 0) {
            let field = node.field(&self.options.value_tag, &mut next)?;
            if field.as_ref().is_some_and(|field| field.rows() > row) {
                bail!("an attribute or a child is named `{}`; give another `valueTag`", self.options.value_tag);
            }
            self.put(if self.options.trims { trimmed } else { &level.text }, field, row);
        }
        self.levels.push(level);
        Ok(())
    }
}
