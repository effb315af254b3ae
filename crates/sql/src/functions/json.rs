//! Functions that read and write JSON text.

use std::cell::RefCell;
use std::rc::Rc;

use base::time::Pattern;
use base::{Error, Result, bail, error, names};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, StructArray};
use datafusion::arrow::datatypes::DataType;
use types::format::{Notation, Style, json_writer_with};
use types::tree::parse_json;
use types::{Caster, Spellings, Strictness, TextBuilder, parse_schema, parse_type};

use super::Wants::{Any, Map, Text};
use super::json_fit::Fitter;
use super::json_path::Path;
use super::json_tree::Leniency::{ControlCharacters, NonNumbers};
use super::json_tree::{Json, Tape};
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
            let fitter = Fitter { spellings: spellings(batch)? };
            let (mut texts, mut tape, mut out) =
                (TextBuilder::with_capacity(batch.rows), Tape::default(), String::new());
            for text in batch.columns[0].as_string_view() {
                out.clear();
                let text = text.filter(|text| !text.trim().is_empty());
                let fits = text.is_some_and(|text| fitter.push_whole(tape.parse(text, NonNumbers), to, &mut out));
                texts.push_option(fits.then_some(&out));
            }
            parse_json(&texts.finish(), to, &Caster::new(batch.zone, Strictness::Try))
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
    rowwise!("get_json_object", (text: &str, path: Rc<Path>) -> &str => |out| {
        with_json(text, |value| path.find(&value, out).then_some(())).map(|()| out.as_str())
    }),
    scalar("#json_tuple", |call| {
        let values = call.many(2, &[], Text)?;
        if let Some(other) = call.arguments.iter().find(|value| !types::is_text(&value.data_type)) {
            bail!("`json_tuple` takes text, not {}", other.type_name());
        }
        let fields = (0..values.len() - 1).map(|at| types::field(format!("c{at}"), types::TEXT));
        let tuple = kernel!(call, "json_tuple", values.clone(), DataType::Struct(fields.collect()), json_tuple)?;
        call.site.call("array", vec![tuple])
    }),
    rowwise!("json_array_length", (text: &str) -> i32 {
        with_json(text, |value| if let Json::Array(items) = value { Some(items.count() as i32) } else { None })
    }),
    rowwise!("json_object_keys", (text: &str) -> Vec<String> {
        with_json(text, |value| {
            let Json::Object(members) = value else { return None };
            Some(members.map(|(name, _)| name.into_owned()).collect::<Vec<_>>())
        })
    }),
    scalar("schema_of_json", |call| {
        call.take([Text])?;
        let text = call.constant_text(0)?;
        let mut tape = Tape::default();
        let value = tape.parse(&text, NonNumbers).ok_or_else(|| error!("{} is not JSON", names::shown(&text)))?;
        Ok(schema(vec![value]).as_str().into())
    }),
];

/// Parses a text, and reads its value if it is valid.
fn with_json<T>(text: &str, read: impl FnOnce(Json) -> Option<T>) -> Option<T> {
    thread_local!(static TAPE: RefCell<Tape> = RefCell::default());
    TAPE.with_borrow_mut(|tape| read(tape.parse(text, ControlCharacters)?))
}

/// Parses the first argument once, and gives a struct of the members that the others name.
fn json_tuple(batch: &Batch) -> Result<ArrayRef> {
    let DataType::Struct(fields) = batch.result_type else { bail!("a struct has lost its type") };
    let names: Vec<_> = batch.columns[1..].iter().map(|names| names.as_string_view()).collect();
    let mut columns: Vec<_> = names.iter().map(|_| TextBuilder::with_capacity(batch.rows)).collect();
    let (mut tape, mut out) = (Tape::default(), String::new());
    for (row, text) in batch.columns[0].as_string_view().iter().enumerate() {
        let members = match text.and_then(|text| tape.parse(text, ControlCharacters)) {
            Some(Json::Object(members)) => Some(members),
            _ => None,
        };
        for (names, column) in names.iter().zip(&mut columns) {
            let named = members.filter(|_| names.is_valid(row)).map(|members| members.named(names.value(row)));
            match named.and_then(|values| values.filter(|value| !matches!(value, Json::Null)).last()) {
                None => column.push_null(),
                Some(Json::Text(text)) => column.push(&text),
                Some(other) => {
                    out.clear();
                    other.push(&mut out);
                    column.push(&out);
                }
            }
        }
    }
    let columns = columns.into_iter().map(|column| shared(column.finish())).collect::<Result<_>>()?;
    shared(StructArray::try_new(fields.clone(), columns, None)?)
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

/// Returns the one type that Spark infers for all the values.
fn schema(mut values: Vec<Json>) -> String {
    values.retain(|value| !matches!(value, Json::Null | Json::Text(std::borrow::Cow::Borrowed(""))));
    let is_alike = values.iter().all(|value| std::mem::discriminant(value) == std::mem::discriminant(&values[0]));
    let mut items = Vec::new();
    let mut members = std::collections::BTreeMap::<_, Vec<_>>::new();
    let mut numbers = Vec::new();
    for value in &values {
        match value {
            Json::Array(own) => items.extend(*own),
            Json::Object(own) => {
                for (name, value) in *own {
                    members.entry(name).or_default().push(value);
                }
            }
            Json::Number(digits) => numbers.push(digits.trim_start_matches('-')),
            _ => {}
        }
    }
    let max_digits = numbers.iter().map(|digits| digits.len()).max().unwrap_or(0);
    match values.first().filter(|_| is_alike) {
        Some(Json::Array(_)) => format!("ARRAY<{}>", schema(items)),
        Some(Json::Object(_)) => {
            let fields =
                members.into_iter().map(|(name, values)| format!("{}: {}", names::quote(&name), schema(values)));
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
