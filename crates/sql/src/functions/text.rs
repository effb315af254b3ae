//! Text. Positions count characters, from 1.

use base::{Result, bail, error};
use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{Operator, binary_expr};
use types::{TEXT, TextBuilder};

use super::Wants::*;
use super::rowwise::{rowwise, shared};
use super::{Call, Function, scalar};
use crate::kernel::Batch;
use crate::value::Value;

/// A mistaken count should be an error, and not fill the memory.
const MAX_BYTES: usize = 1 << 30;

pub const FUNCTIONS: &[Function] = &[
    scalar("upper ucase", |call| kernel!(call, "upper", call.take([Text])?, TEXT, |batch| recased(batch, true))),
    scalar("lower lcase", |call| kernel!(call, "lower", call.take([Text])?, TEXT, |batch| recased(batch, false))),
    scalar("length len char_length character_length", |call| match types::is_binary(&call.first_type()) {
        true => call.forward("octet_length"),
        false => call.forward("#characters"),
    }),
    rowwise!("#characters", (text: &str) -> i32 { characters(text) }),
    scalar("octet_length", |call| {
        if types::is_binary(&call.first_type()) { call.forward("#bytes") } else { call.forward("#text_bytes") }
    }),
    rowwise!("#text_bytes", (text: &str) -> i32 { text.len() as i32 }),
    rowwise!("#bytes", (bytes: &[u8]) -> i32 { bytes.len() as i32 }),
    scalar("bit_length", |call| {
        call.site.arithmetic(
            call.site.call("octet_length", call.arguments)?,
            crate::operators::Arithmetic::Multiply,
            8.into(),
        )
    }),
    scalar("concat", concat),
    scalar("concat_ws", concat_ws),
    rowwise!("substring substr", (text: &str, position: i32, length: i32 = i32::MAX) -> &str { substring(text, position, length) }),
    rowwise!("left", (text: &str, length: i32) -> &str { substring(text, 1, length) }),
    rowwise!("right", (text: &str, length: i32) -> &str { if length > 0 { substring(text, -length, length) } else { "" } }),
    rowwise!("substring_index", (text: &str, separator: &str, count: i32) -> &str {
        let nth = (count.unsigned_abs() as usize).saturating_sub(1);
        let starts = || text.char_indices().map(|(at, _)| at).filter(|&at| text[at..].starts_with(separator));
        match count {
            _ if count == 0 || separator.is_empty() => "",
            1.. => starts().nth(nth).map_or(text, |at| &text[..at]),
            _ => starts().nth_back(nth).map_or(text, |at| &text[at + separator.len()..]),
        }
    }),
    rowwise!("split_part", (text: &str, separator: &str, part: i32) -> &str {
        match part {
            0 => bail!("split_part counts from 1, or from -1 at the end"),
            1.. => split(text, separator).nth(part as usize - 1),
            _ => split(text, separator).count().checked_sub(part.unsigned_abs() as usize).and_then(|at| split(text, separator).nth(at)),
        }
        .unwrap_or_default()
    }),
    rowwise!("instr", (text: &str, needle: &str) -> i32 { locate(needle, text, 1) }),
    scalar("locate position", |mut call| {
        if let Some(from) = call.arguments.get_mut(2) {
            *from = call.site.coalesce(vec![from.clone(), 0.into()])?;
        }
        call.forward("#locate")
    }),
    rowwise!("#locate", (needle: &str, text: &str, from: i32 = 1) -> i32 { locate(needle, text, from) }),
    rowwise!("find_in_set", (needle: &str, list: &str) -> i32 { list.split(',').position(|item| item == needle).map_or(0, |at| at as i32 + 1) }),
    rowwise!("contains", (text: &str, part: &str) -> bool { text.contains(part) }),
    rowwise!("startswith", (text: &str, part: &str) -> bool { text.starts_with(part) }),
    rowwise!("endswith", (text: &str, part: &str) -> bool { text.ends_with(part) }),
    scalar("trim ltrim rtrim", |mut call| {
        call.arguments.reverse();
        let name = if call.name == "trim" { "btrim".to_owned() } else { format!("#{}", call.name) };
        call.forward(&name)
    }),
    rowwise!("btrim", (text: &str, set: &str = " ") -> &str { trim_end(trim_start(text, set), set) }),
    rowwise!("#ltrim", (text: &str, set: &str = " ") -> &str { trim_start(text, set) }),
    rowwise!("#rtrim", (text: &str, set: &str = " ") -> &str { trim_end(text, set) }),
    rowwise!("lpad", (text: &str, length: i32, pad: &str = " ") -> &str => |out| {
        push_padding(text, length, pad, out)?;
        pushed(out, substring(text, 1, length))
    }),
    rowwise!("rpad", (text: &str, length: i32, pad: &str = " ") -> &str => |out| {
        out.push_str(substring(text, 1, length));
        push_padding(text, length, pad, out)?;
        out.as_str()
    }),
    rowwise!("repeat", (text: &str, times: i32) -> &str => |out| { collected(out, std::iter::repeat_n(text, bounded(text.len(), times)?)) }),
    rowwise!("space", (times: i32) -> &str => |out| { collected(out, std::iter::repeat_n(' ', bounded(1, times)?)) }),
    rowwise!("#reverse", (text: &str) -> &str => |out| { collected(out, text.chars().rev()) }),
    rowwise!("replace", (text: &str, old: &str, new: &str = "") -> &str => |out| {
        let mut parts = split(text, old);
        out.extend(parts.next());
        collected(out, parts.flat_map(|part| [new, part]))
    }),
    rowwise!("overlay", (text: &str, new: &str, position: i32, length: i32 = -1) -> &str => |out| {
        let rest = position.saturating_add(if length < 0 { characters(new) } else { length });
        collected(out, [substring(text, 1, position.saturating_sub(1)), new, substring(text, rest, i32::MAX)])
    }),
    rowwise!("translate", (text: &str, from: &str, to: &str) -> &str => |out| {
        collected(out, text.chars().filter_map(|c| from.chars().position(|old| old == c).map_or(Some(c), |at| to.chars().nth(at))))
    }),
    rowwise!("initcap", (text: &str) -> &str => |out| {
        text.split_inclusive(' ').for_each(|word| push_capitalised(word, out));
        out.as_str()
    }),
    rowwise!("ascii", (text: &str) -> i32 { text.chars().next().map_or(0, |c| c as i32) }),
    rowwise!("char chr", (code: i64) -> &str => |out| { collected(out, (code >= 0).then_some(char::from(code as u8))) }),
    rowwise!("quote", (text: &str) -> String { format!("'{}'", text.replace('\'', "\\'")) }),
    scalar("mask", mask),
    rowwise!("#mask", (text: &str, capital: &str, small: &str, digit: &str, other: &str) -> &str => |out| {
        let kinds = |c: char| [(c.is_uppercase(), capital), (c.is_lowercase(), small), (c.is_ascii_digit() || ('０'..='９').contains(&c), digit)];
        let stand_in = |c: char| kinds(c).into_iter().find(|(is_kind, _)| *is_kind).map_or(other, |(_, own)| own);
        collected(out, text.chars().map(|c| stand_in(c).chars().next().unwrap_or(c)))
    }),
    scalar("soundex", |call| {
        call.site.library("soundex", vec![call.site.cast(call.take([Text])?[0].clone(), &DataType::Utf8)?])
    }),
    scalar("luhn_check", |call| call.library([Text])),
    scalar("format_string printf", super::printf::format_string),
    scalar("uuid", |call| {
        let ids = call.library([])?;
        Ok(call.site.random("uuid", vec![ids.clone()], ids.data_type, code!(|batch| Ok(batch.columns[0].clone()))))
    }),
];

/// Returns the letter in title case, which for a few letters differs from upper case.
fn title_case(letter: char) -> String {
    let shifted = |by: u32| char::from_u32(u32::from(letter) + by).unwrap_or(letter).to_string();
    match letter {
        'Ǆ'..='ǆ' => "ǅ".into(),
        'Ǉ'..='ǉ' => "ǈ".into(),
        'Ǌ'..='ǌ' => "ǋ".into(),
        'Ǳ'..='ǳ' => "ǲ".into(),
        'ŉ' => letter.to_uppercase().collect(),
        'ა'..='ჿ' => letter.into(),
        'ᾀ'..='ᾯ' => shifted(!u32::from(letter) & 8),
        'ᾳ' | 'ῃ' | 'ῳ' => shifted(9),
        _ => letter.to_uppercase().take(1).chain(letter.to_uppercase().skip(1).flat_map(char::to_lowercase)).collect(),
    }
}

/// Plans `mask`. The arguments after the text replace capitals, small letters, digits and the rest. A null leaves that
/// kind unchanged.
fn mask(call: Call) -> Result<Value> {
    let call = call.defaults(1, ["X".into(), "x".into(), "n".into(), Value::null()]);
    let mut arguments = call.take([Text; 5])?;
    for stand_in in &mut arguments[1..] {
        *stand_in = match stand_in.literal().map(|literal| literal.try_as_str().flatten()) {
            Some(None) => "".into(),
            Some(Some(one)) if one.encode_utf16().count() == 1 => continue,
            _ => bail!("each replacement must be one constant character, or null"),
        };
    }
    call.site.call("#mask", arguments.into())
}

fn characters(text: &str) -> i32 {
    (if text.is_ascii() { text.len() } else { text.chars().count() }) as i32
}

fn offset_of(text: &str, characters: i64) -> usize {
    let characters = characters.clamp(0, text.len() as i64) as usize;
    match text.as_bytes()[..characters].is_ascii() {
        true => characters,
        false => text.char_indices().nth(characters).map_or(text.len(), |(at, _)| at),
    }
}

/// Position 0 is position 1, and a negative one counts from the end.
fn substring(text: &str, position: i32, length: i32) -> &str {
    let start = i64::from(if position < 0 { characters(text) + position } else { (position - 1).max(0) });
    let rest = &text[offset_of(text, start)..];
    &rest[..offset_of(rest, i64::from(length) + start.min(0))]
}

fn locate(needle: &str, text: &str, from: i32) -> i32 {
    let start = offset_of(text, i64::from(from) - 1);
    match from {
        ..1 => 0,
        _ if needle.is_empty() => 1,
        _ => find(&text[start..], needle).map_or(0, |at| characters(&text[..start + at]) + 1),
    }
}

/// Returns `times`, or 0 if it is negative. Fails if that many repeats of `bytes` would pass the limit.
pub fn bounded(bytes: usize, times: i32) -> Result<usize> {
    let times = times.max(0) as usize;
    if bytes * times > MAX_BYTES { Err(error!("one text may have at most {} MB", MAX_BYTES >> 20)) } else { Ok(times) }
}

fn push_padding(text: &str, length: i32, pad: &str, out: &mut String) -> Result<()> {
    out.extend(pad.chars().cycle().take(bounded(1, length.saturating_sub(characters(text)))?));
    Ok(())
}

/// Joins texts in `out`, which is cleared first.
pub fn joined<'a, 't>(parts: impl Iterator<Item = &'t str>, separator: &str, out: &'a mut String) -> &'a str {
    out.clear();
    parts.enumerate().for_each(|(at, part)| {
        if at > 0 {
            out.push_str(separator);
        }
        out.push_str(part);
    });
    out
}

fn pushed<'a>(out: &'a mut String, last: &str) -> &'a str {
    out.push_str(last);
    out
}

/// Appends characters or texts to `out`, and returns all of it.
pub fn collected<T>(out: &mut String, parts: impl IntoIterator<Item = T>) -> &str
where
    String: Extend<T>,
{
    out.extend(parts);
    out
}

/// Splits at each separator. An empty one never matches.
pub fn split<'a>(text: &'a str, separator: &str) -> impl Iterator<Item = &'a str> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let text = rest?;
        let found = if separator.is_empty() { None } else { find(text, separator) };
        rest = found.map(|at| &text[at + separator.len()..]);
        Some(found.map_or(text, |at| &text[..at]))
    })
}

/// Returns where `needle` first stands. Unlike `str::find`, it takes no time to prepare a search of a short text.
#[inline]
fn find(text: &str, needle: &str) -> Option<usize> {
    match *needle.as_bytes() {
        [only] => text.bytes().position(|byte| byte == only),
        _ => memchr::memmem::find(text.as_bytes(), needle.as_bytes()),
    }
}

#[inline]
fn trim_start<'a>(text: &'a str, set: &str) -> &'a str {
    match *set.as_bytes() {
        [only] => &text[text.bytes().take_while(|byte| *byte == only).count()..],
        _ => text.trim_start_matches(|c| set.contains(c)),
    }
}

#[inline]
fn trim_end<'a>(text: &'a str, set: &str) -> &'a str {
    match *set.as_bytes() {
        [only] => &text[..text.len() - text.bytes().rev().take_while(|byte| *byte == only).count()],
        _ => text.trim_end_matches(|c| set.contains(c)),
    }
}

fn recased(batch: &Batch, is_upper: bool) -> Result<ArrayRef> {
    let texts = batch.columns[0].as_string_view();
    let mut results = TextBuilder::with_capacity(batch.rows);
    for text in texts {
        match text {
            None => results.push_null(),
            Some(text) if text.is_ascii() => results.push(text),
            Some(text) => results.push(&if is_upper { text.to_uppercase() } else { text.to_lowercase() }),
        }
    }
    results.set_ascii_case(is_upper);
    shared(results.finish())
}

fn push_capitalised(word: &str, out: &mut String) {
    let Some(first) = word.chars().next() else { return };
    if word.is_ascii() {
        let start = out.len();
        out.push_str(word);
        out[start..].make_ascii_lowercase();
        out[start..=start].make_ascii_uppercase();
    } else {
        out.extend([&title_case(first), &word.to_lowercase()[first.to_lowercase().map(char::len_utf8).sum()..]]);
    }
}

fn concat(call: Call) -> Result<Value> {
    if call.arguments.iter().any(|value| matches!(value.data_type, DataType::List(_))) {
        if call.arguments.iter().any(|value| value.data_type.is_null()) {
            bail!("beside an array, a null needs a type");
        }
        return call.forward("#concat_arrays");
    }
    if !call.arguments.is_empty() && call.arguments.iter().all(|value| types::is_binary(&value.data_type)) {
        let parts = call.many(1, &[], Binary)?.into_iter().map(|value| value.expr);
        return Ok(Value::new(
            parts.reduce(|a, b| binary_expr(a, Operator::StringConcat, b)).unwrap_or_default(),
            DataType::Binary,
        ));
    }
    let call = call.defaults(0, ["".into()]);
    kernel!(call, "concat", call.many(1, &[], Text)?, TEXT, |batch| {
        let parts: Vec<_> = batch.columns.iter().map(|column| column.as_string_view()).collect();
        let nulls = super::rowwise::any_null(batch.columns);
        let mut results = TextBuilder::with_capacity(batch.rows);
        let mut text = String::new();
        for row in 0..batch.rows {
            text.clear();
            text.extend(parts.iter().map(|part| part.value(row)));
            results.push_option(nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then_some(&text));
        }
        shared(results.finish())
    })
}

/// Plans `concat_ws`. Nulls are left out, and an array stands for its elements.
fn concat_ws(call: Call) -> Result<Value> {
    let typed = |value: Value| match value.data_type {
        DataType::List(_) => call.site.cast(value, &types::list_of(TEXT)),
        _ => call.coerce(value, Text),
    };
    let arguments = call.many(1, &[Text], Any)?.into_iter().map(typed).collect::<Result<Vec<_>>>()?;
    kernel!(call, "concat_ws", arguments, TEXT, |batch| {
        let mut results = TextBuilder::with_capacity(batch.rows);
        let lists = batch.columns[1..].iter().map(|column| (column.as_list_opt(), column));
        let arguments: Vec<_> =
            lists.map(|(list, column)| (list, list.map_or(column, |list| list.values()).as_string_view())).collect();
        let mut out = String::new();
        for (row, separator) in batch.columns[0].as_string_view().iter().enumerate() {
            let parts = arguments.iter().flat_map(|(list, texts)| {
                let rows = list.map_or(row..row + 1, |list| super::arrays::range(list, row));
                rows.filter(|&at| texts.is_valid(at)).map(|at| texts.value(at))
            });
            results.push_option(separator.map(|separator| joined(parts, separator, &mut out)));
        }
        shared(results.finish())
    })
}
