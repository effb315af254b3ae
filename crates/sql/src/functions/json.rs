//! JSON text.

use base::time::Pattern;
use base::{Result, bail, error};
use data::format::{Notation, Style, json_writer};
use data::tree::parse_json;
use data::{Caster, Spellings, Strictness, TextBuilder, parse_schema, parse_type, types};
use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::DataType;
use serde_json::Value as Json;

use super::Wants::{Any, Text};
use super::rowwise::{rowwise, shared};
use super::{Function, scalar};

pub const FUNCTIONS: &[Function] = &[
    // Where Spark would give null for a value that does not fit, this is an error.
    scalar("from_json", |call| {
        let ([text, _], zone) = (call.take([Text, Text])?, call.site.zone());
        let spelt = call.constant_text(1)?;
        let result_type = parse_type(spelt, zone).or_else(|_| parse_schema(spelt, zone).map(DataType::Struct))?;
        call.kernel("from_json", [text], result_type, |batch| {
            parse_json(
                batch.columns[0].as_string_view(),
                batch.result_type,
                &Caster::new(batch.zone, Strictness::Exact),
            )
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
        match (serde_json::from_str(text), path.strip_prefix('$')) {
            (Ok(json), Some(steps)) => follow(&json, steps)?.and_then(unquoted),
            _ => None,
        }
    }),
    rowwise!("#json_field", (text: &str, name: &str) -> String { serde_json::from_str::<Json>(text).ok().and_then(|json| unquoted(json.get(name)?)) }),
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

fn unquoted(json: &Json) -> Option<String> {
    (!json.is_null()).then(|| json.as_str().map_or_else(|| json.to_string(), str::to_owned))
}

/// Follows `.name`, `['name']` and `[0]`.
fn follow<'a>(json: &'a Json, steps: &str) -> Result<Option<&'a Json>> {
    if steps.starts_with("[*]") || steps.starts_with(".*") {
        return Err(error!("`*` in a JSON path is not supported").hint("use from_json, and then the array's fields"));
    }
    let step = if let Some(rest) = steps.strip_prefix("['") {
        rest.split_once("']").and_then(|(name, rest)| Some((json.get(name)?, rest)))
    } else if let Some(rest) = steps.strip_prefix('[') {
        rest.split_once(']').and_then(|(index, rest)| Some((json.get(index.parse::<usize>().ok()?)?, rest)))
    } else if let Some(rest) = steps.strip_prefix('.') {
        let (name, rest) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
        json.get(name).map(|child| (child, rest))
    } else {
        return Ok(steps.is_empty().then_some(json));
    };
    step.map_or(Ok(None), |(child, rest)| follow(child, rest))
}
