//! Functions that read and write JSON text.

use std::rc::Rc;

use base::time::{Moment, Pattern};
use base::{Error, Result, bail, error, names};
use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::DataType;
use types::format::{Notation, Style, json_writer_with};
use types::tree::parse_json;
use types::{Caster, Spellings, Strictness, TextBuilder, parse_schema, parse_type};

use super::Wants::{Any, Map, Text};
use super::json_path::Path;
use super::json_tree::Leniency::{ControlCharacters, NonNumbers};
use super::json_tree::{Json, is_non_number, quoted};
use super::rowwise::{rowwise, shared};
use super::{Call, Function, scalar};
use crate::kernel::Batch;
use crate::operators::has_unprintable_interval;
use crate::value::{Value, has_part};

/// The options of `from_json` and `to_json`, in the order in which a kernel gets them after its value.
const OPTIONS: [&str; 4] = ["dateFormat", "timestampFormat", "ignoreNullFields", "mode"];

pub const FUNCTIONS: &[Function] = &[
    scalar("from_json", |call| {
        let mut given = call.some(2, &[Text, Text, Map])?;
        let zone = call.site.zone();
        let spelt = call.constant_text(1)?;
        let result_type = parse_type(&spelt, zone).or_else(|_| parse_schema(&spelt, zone).map(DataType::Struct))?;
        if !result_type.is_nested() {
            bail!("expected the type of a struct, an array or a map");
        }
        kernel!(call, "from_json", with_options(&call, given.remove(0), given.get(1))?, result_type, |batch| {
            let to = batch.result_type;
            let spellings = spellings(batch)?;
            let fitted = |text: &str| {
                let value = match (Json::parse(text, NonNumbers), to) {
                    _ if text.trim().is_empty() => return None,
                    (Some(object @ Json::Object(_)), DataType::List(element)) if element.data_type().is_nested() => {
                        Some(Json::Array(vec![object]))
                    }
                    (value, _) => value,
                };
                let empty = || matches!(to, DataType::Struct(_)).then(|| "{}".to_owned());
                value.and_then(|value| fitting(&value, to, &spellings)).or_else(empty)
            };
            let texts = batch.columns[0].as_string_view().iter().map(|text| fitted(text?)).collect();
            parse_json(&texts, to, &Caster::new(batch.zone, Strictness::Try))
        })
    }),
    scalar("to_json", |call| {
        let mut given = call.some(1, &[Any, Map])?;
        let value = given.remove(0);
        let has_nested_keys = |part: &DataType| types::map_parts(part).is_some_and(|(key, _)| key.is_nested());
        if !value.data_type.is_nested() {
            bail!("expected a struct, an array or a map, found {}", value.type_name());
        } else if has_unprintable_interval(&value.data_type) || has_part(&value.data_type, &has_nested_keys) {
            bail!("{} has no form in JSON", value.type_name());
        }
        kernel!(call, "to_json", with_options(&call, value, given.first())?, types::TEXT, |batch| {
            let mut spellings = spellings(batch)?;
            spellings.timestamp.get_or_insert(Pattern::new("yyyy-MM-dd'T'HH:mm:ss.SSSXXX")?);
            let keeps_nulls = option(batch, "ignoreNullFields").is_some_and(|ignores| names::same(ignores, "false"));
            let writer =
                json_writer_with(&batch.columns[0], &Notation { style: Style::Spark, spellings }, keeps_nulls)?;
            let mut texts = TextBuilder::with_capacity(batch.rows);
            let mut text = Vec::new();
            for row in 0..batch.rows {
                text.clear();
                if writer.write(row, &mut text) { texts.push(str::from_utf8(&text)?) } else { texts.push_null() }
            }
            shared(texts.finish())
        })
    }),
    rowwise!("get_json_object", (text: &str, path: Rc<Path>) -> String {
        Json::parse(text, ControlCharacters).and_then(|value| path.find(&value))
    }),
    rowwise!("#json_field", (text: &str, name: &str) -> String {
        let is_wanted = |(own, value): &(_, Json)| *own == name && !matches!(value, Json::Null);
        members(text).and_then(|members| members.into_iter().rfind(is_wanted)).map(|(_, value)| value.unquoted())
    }),
    scalar("#json_tuple", |call| {
        let values = call.many(2, &[], Text)?;
        if let Some(other) = call.arguments.iter().find(|value| !types::is_text(&value.data_type)) {
            bail!("`json_tuple` takes text, not {}", other.type_name());
        }
        let field = |(at, name): (usize, &Value)| {
            Ok((format!("c{at}"), call.site.call("#json_field", vec![values[0].clone(), name.clone()])?))
        };
        call.site
            .call("array", vec![call.site.structure(values[1..].iter().enumerate().map(field).collect::<Result<_>>()?)])
    }),
    rowwise!("json_array_length", (text: &str) -> i32 {
        if let Some(Json::Array(items)) = Json::parse(text, ControlCharacters) { Some(items.len() as i32) } else { None }
    }),
    rowwise!("json_object_keys", (text: &str) -> Vec<String> {
        members(text).map(|members| members.into_iter().map(|(name, _)| name.into_owned()).collect::<Vec<_>>())
    }),
    scalar("schema_of_json", |call| {
        call.take([Text])?;
        let text = call.constant_text(0)?;
        let value = Json::parse(&text, NonNumbers).ok_or_else(|| error!("{} is not JSON", names::shown(&text)))?;
        Ok(schema(&[&value]).as_str().into())
    }),
];

fn members(text: &str) -> Option<Vec<(std::borrow::Cow<'_, str>, Json<'_>)>> {
    if let Json::Object(members) = Json::parse(text, ControlCharacters)? { Some(members) } else { None }
}

/// Returns a kernel's arguments: the value, and then each of [`OPTIONS`] as constant text or null.
fn with_options(call: &Call, value: Value, options: Option<&Value>) -> Result<Vec<Value>> {
    let mut chosen = [None, None, None, None];
    if let Some(options) = options {
        let options = call.site.cast(options.clone(), &types::map_of(types::TEXT, types::TEXT))?.folded();
        let options = options.literal().ok_or_else(|| error!("the options must be a constant map"))?.to_array()?;
        let [keys, texts] = [0, 1].map(|at| options.as_map().entries().column(at).as_string_view());
        for (key, text) in keys.iter().flatten().zip(texts) {
            let at = OPTIONS.iter().position(|known| names::same(known, key));
            chosen[at.ok_or_else(|| Error::unknown("option", key, OPTIONS))?] = text.map(str::to_owned);
        }
    }
    if chosen[3].as_ref().is_some_and(|mode| !names::same(mode, "permissive")) {
        bail!("the only mode is PERMISSIVE");
    }
    Ok([value].into_iter().chain(chosen.iter().map(|text| text.as_deref().into())).collect())
}

fn option<'a>(batch: &Batch<'a>, name: &str) -> Option<&'a str> {
    batch.columns[1 + OPTIONS.iter().position(|known| *known == name)?].as_string_view().iter().next()?
}

fn spellings(batch: &Batch) -> Result<Spellings> {
    let pattern = |name| option(batch, name).map(Pattern::new).transpose();
    Ok(Spellings { date: pattern("dateFormat")?, timestamp: pattern("timestampFormat")?, ..Spellings::default() })
}

/// Returns, as JSON, what Spark keeps of a value for the type `to`. Returns None if it does not fit, which makes its
/// field null.
fn fitting(value: &Json, to: &DataType, spellings: &Spellings) -> Option<String> {
    let member = |name: &str, value: String| format!("{}:{value}", quoted(name));
    let inner = |value: &Json, to: &DataType| match value {
        Json::Null => Some("null".to_owned()),
        _ => fitting(value, to, spellings),
    };
    let time = |Moment { wall, offset, .. }| match offset {
        Some(seconds) => Some(format!("\"{wall}{}\"", chrono::FixedOffset::east_opt(seconds)?)),
        None => Some(format!("\"{wall}\"")),
    };
    match (value, to) {
        (Json::Null, _) => None,
        (Json::Object(members), DataType::Struct(fields)) => {
            let kept = fields.iter().filter_map(|field| {
                let (name, value) = members.iter().rfind(|(own, _)| own == field.name())?;
                Some(member(name, fitting(value, field.data_type(), spellings)?))
            });
            Some(format!("{{{}}}", kept.collect::<Vec<_>>().join(",")))
        }
        (Json::Object(members), DataType::Map(..)) => {
            let kept = members.iter().map(|(name, value)| Some(member(name, inner(value, types::map_parts(to)?.1)?)));
            Some(format!("{{{}}}", kept.collect::<Option<Vec<_>>>()?.join(",")))
        }
        (Json::Array(items), DataType::List(element)) => {
            let kept = items.iter().map(|item| inner(item, element.data_type()));
            Some(format!("[{}]", kept.collect::<Option<Vec<_>>>()?.join(",")))
        }
        _ if types::is_text(to) => Some(quoted(&value.unquoted())),
        (Json::Text(text), DataType::Date32) if let Some(pattern) = &spellings.date => time(pattern.read(text)?),
        (Json::Text(text), DataType::Timestamp(..)) if let Some(pattern) = &spellings.timestamp => {
            time(pattern.read(text)?)
        }
        (Json::Text(text), DataType::Decimal128(..)) => Some(quoted(&text.replace(',', ""))),
        (Json::Text(text), _) if to.is_floating() => is_non_number(text).then(|| quoted(text)),
        (Json::Text(text), _) => (to.is_temporal() || types::is_binary(to)).then(|| quoted(text)),
        (Json::Boolean(value), DataType::Boolean) => Some(value.to_string()),
        (Json::Number(seconds), DataType::Timestamp(..)) => {
            let wall = chrono::DateTime::from_timestamp(seconds.parse().ok()?, 0)?.naive_utc();
            time(Moment { wall, offset: Some(0), has_time: true })
        }
        (Json::Number(digits), _) if to.is_integer() => digits.parse::<i64>().ok().map(|_| (*digits).to_owned()),
        (Json::Number(digits), _) if to.is_numeric() => Some(quoted(digits)),
        _ => None,
    }
}

/// Returns the one type that Spark infers for all the values.
fn schema(values: &[&Json]) -> String {
    let values: Vec<_> = values
        .iter()
        .filter(|value| !matches!(value, Json::Null | Json::Text(std::borrow::Cow::Borrowed(""))))
        .collect();
    let is_alike = values.iter().all(|value| std::mem::discriminant(**value) == std::mem::discriminant(*values[0]));
    let mut items = Vec::new();
    let mut members = std::collections::BTreeMap::<_, Vec<_>>::new();
    let mut numbers = Vec::new();
    for value in &values {
        match value {
            Json::Array(own) => items.extend(own),
            Json::Object(own) => {
                for (name, value) in own {
                    members.entry(name).or_default().push(value);
                }
            }
            Json::Number(digits) => numbers.push(digits.trim_start_matches('-')),
            _ => {}
        }
    }
    let max_digits = numbers.iter().map(|digits| digits.len()).max().unwrap_or(0);
    match values.first().filter(|_| is_alike) {
        Some(Json::Array(_)) => format!("ARRAY<{}>", schema(&items)),
        Some(Json::Object(_)) => {
            let fields = members.iter().map(|(name, values)| format!("{}: {}", names::quote(name), schema(values)));
            format!("STRUCT<{}>", fields.collect::<Vec<_>>().join(", "))
        }
        Some(Json::Boolean(_)) => "BOOLEAN".into(),
        Some(Json::Number(_)) if numbers.iter().all(|digits| digits.parse::<i64>().is_ok()) => "BIGINT".into(),
        Some(Json::Number(_)) if max_digits <= 38 && numbers.concat().bytes().all(|byte| byte.is_ascii_digit()) => {
            format!("DECIMAL({max_digits},0)")
        }
        Some(Json::Number(_)) => "DOUBLE".into(),
        _ => "STRING".into(),
    }
}
