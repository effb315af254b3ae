//! JSON text.

use base::time::Pattern;
use base::{Result, bail, error};
use data::format::{Notation, Style, json_writer};
use data::tree::parse_json;
use data::{Caster, Spellings, Strictness, TextBuilder, parse_schema, parse_type, types};
use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::DataType;
use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::Wants::{Any, Text};
use super::rowwise::{rowwise, shared};
use super::{Function, scalar};

pub const FUNCTIONS: &[Function] = &[
    scalar("from_json", |call| {
        let ([text, _], zone) = (call.take([Text, Text])?, call.site.zone());
        let spelt = call.constant_text(1)?;
        let result_type = parse_type(spelt, zone).or_else(|_| parse_schema(spelt, zone).map(DataType::Struct))?;
        call.kernel("from_json", [text], result_type, |batch| {
            let fitted = |text: &str| {
                let value = serde_json::Deserializer::from_str(text).into_iter().next()?.ok();
                let empty = matches!(batch.result_type, DataType::Struct(_)).then(|| "{}".to_owned());
                value.and_then(|value| fitting(value, batch.result_type)).or(empty)
            };
            let texts = batch.columns[0].as_string_view().iter().map(|text| fitted(text?)).collect();
            parse_json(&texts, batch.result_type, &Caster::new(batch.zone, Strictness::Try))
        })
    }),
    scalar("to_json", |call| {
        let [value] = call.take([Any])?;
        if !value.data_type.is_nested() {
            bail!("expected a struct, an array or a map, found {}", value.type_name());
        }
        call.kernel("to_json", [value], types::TEXT, |batch| {
            let spellings =
                Spellings { timestamp: Some(Pattern::new("yyyy-MM-dd'T'HH:mm:ss.SSSXXX")?), ..Spellings::default() };
            let writer = json_writer(&batch.columns[0], &Notation { style: Style::Spark, spellings })?;
            let (mut texts, mut text) = (TextBuilder::with_capacity(batch.rows), Vec::new());
            for row in 0..batch.rows {
                text.clear();
                if writer.write(row, &mut text) { texts.push(str::from_utf8(&text)?) } else { texts.push_null() }
            }
            shared(texts.finish())
        })
    }),
    rowwise!("get_json_object", (text: &str, path: &str) -> String {
        match path.strip_prefix('$').and_then(steps) {
            Some(steps) if steps.contains(&"*") => {
                return Err(error!("`*` in a JSON path is not supported").hint("use from_json, and then the array's fields"));
            }
            steps => steps.and_then(|steps| extract(text, &steps)),
        }
    }),
    rowwise!("#json_field", (text: &str, name: &str) -> String { extract(text, &[name]) }),
    scalar("#json_tuple", |call| {
        let values = call.many(2, &[], Text)?;
        let field = |(at, name): (usize, &crate::value::Value)| {
            Ok((format!("c{at}"), call.site.call("#json_field", vec![values[0].clone(), name.clone()])?))
        };
        call.site
            .call("array", vec![call.site.structure(values[1..].iter().enumerate().map(field).collect::<Result<_>>()?)])
    }),
    rowwise!("json_array_length", (text: &str) -> i32 { serde_json::from_str::<Vec<Json>>(text).ok().map(|items| items.len() as i32) }),
];

/// The names and the `[positions` of a path such as `.a['b'][0]`.
fn steps(mut path: &str) -> Option<Vec<&str>> {
    let mut steps = Vec::new();
    while !path.is_empty() {
        let (step, rest) = match (path.strip_prefix("['"), path.strip_prefix('.')) {
            (Some(rest), _) => rest.split_once("']")?,
            (_, Some(rest)) => rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len())),
            _ => path.split_once(']').filter(|_| path.starts_with('['))?,
        };
        steps.push(if step == "[*" { "*" } else { step });
        path = rest;
    }
    Some(steps)
}

/// A string without its quotes, or any other value as JSON in which long integers stay whole.
fn extract(text: &str, steps: &[&str]) -> Option<String> {
    let mut value: &RawValue = serde_json::Deserializer::from_str(text).into_iter().next()?.ok()?;
    for step in steps {
        value = match step.strip_prefix('[') {
            Some(position) => {
                serde_json::from_str::<Vec<&RawValue>>(value.get()).ok()?.get(position.parse::<usize>().ok()?)?
            }
            None => members(value)?.into_iter().find(|(name, _)| name == step)?.1,
        };
    }
    serde_json::from_str(value.get()).unwrap_or_else(|_| compact(value))
}

/// An object's members, with any that share a name.
fn members(object: &RawValue) -> Option<Vec<(String, &RawValue)>> {
    let (mut members, mut rest) = (Vec::new(), object.get().strip_prefix('{')?);
    while let Some(start) = rest.find('"') {
        let mut names = serde_json::Deserializer::from_str(&rest[start..]).into_iter();
        let name = names.next()?.ok()?;
        rest = rest[start + names.byte_offset()..].split_once(':')?.1;
        let mut values = serde_json::Deserializer::from_str(rest).into_iter();
        members.push((name, values.next()?.ok()?));
        rest = &rest[values.byte_offset()..];
    }
    Some(members)
}

fn compact(value: &RawValue) -> Option<String> {
    let (mut result, mut rest) = (String::new(), value.get());
    while let Some(first) = rest.chars().next() {
        let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<String>();
        let length = match first {
            '"' => strings
                .next()?
                .ok()
                .map(|text| result += &Json::from(text).to_string())
                .map(|()| strings.byte_offset())?,
            '-' | '0'..='9' => {
                let number =
                    &rest[..rest.find(|c: char| !c.is_ascii_digit() && !"+-.eE".contains(c)).unwrap_or(rest.len())];
                let double = number.parse::<f64>().ok().filter(|_| number.contains(['.', 'e', 'E']));
                result += &double.map_or(number.to_owned(), data::format::java_double);
                number.len()
            }
            _ => {
                result.push(first);
                first.len_utf8()
            }
        };
        rest = rest[length..].trim_start();
    }
    Some(result)
}

/// What Spark keeps of a value for a type, as JSON. Nothing if it does not fit, which makes its field null.
fn fitting(value: &RawValue, to: &DataType) -> Option<String> {
    let text = value.get();
    let object = |members: Vec<(&str, String)>| {
        let members: Vec<_> =
            members.into_iter().map(|(name, value)| format!("{}:{value}", Json::from(name))).collect();
        format!("{{{}}}", members.join(","))
    };
    let inner = |value: &RawValue, to: &DataType| {
        if value.get() == "null" { Some("null".to_owned()) } else { fitting(value, to) }
    };
    let fits = match (text.bytes().next()?, to) {
        (b'n', _) => false,
        (b'{', DataType::Struct(fields)) => {
            let members = members(value)?;
            let own = |name: &str| Some(members.iter().rfind(|(own, _)| own == name)?.1);
            return Some(object(
                fields
                    .iter()
                    .filter_map(|field| Some((field.name().as_str(), fitting(own(field.name())?, field.data_type())?)))
                    .collect(),
            ));
        }
        (b'{', DataType::Map(..)) => {
            let (members, (_, value_type)) = (members(value)?, types::map_parts(to)?);
            return members
                .iter()
                .map(|(name, value)| Some((name.as_str(), inner(value, value_type)?)))
                .collect::<Option<_>>()
                .map(object);
        }
        (b'[', DataType::List(element)) => {
            let items = serde_json::from_str::<Vec<&RawValue>>(text)
                .ok()?
                .into_iter()
                .map(|item| inner(item, element.data_type()));
            return Some(format!("[{}]", items.collect::<Option<Vec<_>>>()?.join(",")));
        }
        (b'"', _) if to.is_floating() => ["NaN", "Infinity", "-Infinity"].contains(&text.trim_matches('"')),
        (b'"', _) => !(to.is_nested() || to.is_integer() || *to == DataType::Boolean),
        _ if types::is_text(to) => return Some(Json::from(compact(value)?).to_string()),
        (b't' | b'f', _) => *to == DataType::Boolean,
        (b'-' | b'0'..=b'9', _) => {
            (to.is_numeric() && !to.is_integer())
                || (text.parse::<i64>().is_ok() && (to.is_integer() || matches!(to, DataType::Timestamp(..))))
        }
        _ => false,
    };
    fits.then(|| text.to_owned())
}
