//! Checks an append in a format whose files declare no types, by how one existing file starts.

use std::io::Read;
use std::sync::Arc;

use base::options::{Declared, Options};
use base::{Result, bail, error, names};
use datafusion::arrow::datatypes::DataType;
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use runtime::Activity;
use serde_json::Value;
use types::{Convention, DecimalMark, Presumption, Spellings, Survey};

use super::Append;
use crate::options::{NumberOptions, TableOptions, TextOptions};
use crate::read::Input;
use crate::read::Load;

const SAMPLE_BYTES: u64 = 256 << 10;
/// Files are opened this many at a time, until one has content.
const FILES_AT_ONCE: usize = 4;

pub async fn check(append: &Append<'_>) -> Result<()> {
    for files in append.files.chunks(FILES_AT_ONCE) {
        for input in (append.open)(files)?.into_iter().filter(|input| input.size > 0) {
            if input.bytes(0..input.size.min(4))? == b"PAR1"[..] {
                bail!("{} is a parquet file, and this save writes {}", input.name, append.format.name());
            }
            if append.format.name() == "excel" {
                return check_header(append, &input).await;
            }
            let text = start_of(append, &input)?;
            match append.format.name() {
                _ if text.trim().is_empty() => continue,
                "csv" => {
                    check_header(append, &input).await?;
                    return check_decimal_mark(append, &input, &text);
                }
                "json" => return check_json(append, &input, &text),
                "xml" => return check_row_tag(append, &input, &text),
                _ => return Ok(()),
            }
        }
    }
    Ok(())
}

/// Returns the start of a file's text. It refuses a file that is plainly in another encoding than the save's.
fn start_of(append: &Append, input: &Arc<Input>) -> Result<String> {
    let options = TextOptions { compression: None, ..TextOptions::read(append.options)? };
    let mut bytes = Vec::new();
    input
        .decompressed(&options)?
        .take(SAMPLE_BYTES)
        .read_to_end(&mut bytes)
        .map_err(|error| input.unreadable(error))?;
    let encoding = options.encoding.map_or(UTF_8, |encoding| encoding.0);
    // The sample may end in the middle of a character.
    let is_utf8 = str::from_utf8(&bytes).err().is_none_or(|error| error.error_len().is_none());
    let is_other = match encoding {
        _ if bytes.is_empty() || Encoding::for_bom(&bytes).is_some() => false,
        _ if encoding == UTF_8 => !is_utf8,
        _ if encoding == UTF_16LE || encoding == UTF_16BE => is_utf8 && !bytes.contains(&0),
        _ => is_utf8 && !bytes.is_ascii(),
    };
    if is_other {
        return Err(error!("{} is not in {}, which this save writes", input.name, encoding.name())
            .hint("give the `encoding` that the file has"));
    }
    Ok(encoding.decode(&bytes).0.into_owned())
}

/// Returns the fields of a file's first row, as a load with a header names them.
async fn first_row(append: &Append<'_>, input: &Arc<Input>, has_header: bool) -> Result<Vec<String>> {
    let mut options = Options::default();
    let kept = ["quote", "escape", "comment", "encoding", "charset", "sheetName", "dataAddress", "skipRows"];
    for (key, value) in append.options.iter().filter(|(key, _)| kept.iter().any(|own| names::same(own, key))) {
        options.insert(key.clone(), value.clone())?;
    }
    // The delimiter is always given, or the load would find the file's own.
    let delimiter = append.options.get("delimiter").or(append.options.get("sep")).cloned();
    options.insert("delimiter".into(), delimiter.unwrap_or(",".into()))?;
    for (key, value) in [("header", "true"), ("totalRow", "keep"), ("errorCells", "text")] {
        options.insert(key.into(), value.into())?;
    }
    if !has_header {
        options.insert("headerRows".into(), "1".into())?;
    }
    // The notes and counts of this load must not be reported as the save's.
    let activity = Activity::of(&append.runner.context());
    let counts = activity.counts().clone();
    let load = Load { inputs: vec![input.clone()], options: &options, runner: append.runner, is_check: true };
    let table = append.format.table(load).await;
    *activity.counts() = counts;
    Ok(table?.schema().fields().iter().map(|field| field.name().clone()).collect())
}

async fn check_header(append: &Append<'_>, input: &Arc<Input>) -> Result<()> {
    let has_header = TableOptions::read(append.options)?.header;
    let first = first_row(append, input, has_header).await;
    if has_header {
        // The writer of one file compares its header name by name. In a folder, columns may come and go.
        if append.is_to_one_file() {
            return Ok(());
        }
        let first = first?;
        if first.iter().all(|name| types::position(append.fields, name).is_none()) {
            return Err(error!(
                "{} has no header with any of the table's columns: it starts with {}",
                input.name,
                shown(&first)
            )
            .hint("give the `header` and the `delimiter` that the files were saved with"));
        }
        return Ok(());
    }
    // A row that cannot be read as a header is not a header.
    let Ok(first) = first else { return Ok(()) };
    if looks_like_header(append, &first) {
        return Err(error!("{} starts with a header, {}, and this save has none", input.name, shown(&first))
            .hint(r#"give header="true""#));
    }
    // A sheet does not show the columns at its end that have no values.
    if append.format.name() == "csv" && !append.is_to_one_file() && first.len() != append.fields.len() {
        return Err(error!(
            "the table has {} columns, and the rows of {} have {}",
            append.fields.len(),
            input.name,
            first.len()
        )
        .hint("select the same columns, and give the `delimiter` that the files were saved with"));
    }
    Ok(())
}

/// Refuses fractions with another decimal mark than the sample has, since `1.125` would then be read as 1125.
fn check_decimal_mark(append: &Append, input: &Input, text: &str) -> Result<()> {
    let delimiter = append.options.get("delimiter").or(append.options.get("sep")).map_or(",", |it| it.as_str());
    let own = NumberOptions::read(append.options)?.decimal_mark.unwrap_or(DecimalMark::Point);
    // The text is split simply, so only the lines without a quoted delimiter count.
    let mut rows: Vec<Vec<_>> =
        text.lines().map(|line| line.split(delimiter).map(|cell| cell.trim_matches('"')).collect()).collect();
    let width = rows.first().map_or(0, Vec::len);
    rows.retain(|row| row.len() == width);
    let header = if TableOptions::read(append.options)?.header && width > 0 { Some(rows.remove(0)) } else { None };
    for (at, field) in append.fields.iter().enumerate() {
        let has_fraction = field.data_type().is_floating() || matches!(field.data_type(), DataType::Decimal128(_, 1..));
        let at = header.as_ref().map_or(Some(at), |all| all.iter().position(|name| names::same(name, field.name())));
        let Some(at) = at.filter(|at| has_fraction && *at < width) else { continue };
        let survey = Survey::of(rows.iter().map(|row| row[at]), &Spellings { infers: true, ..Spellings::default() });
        if let Ok(Convention { mark: Some(mark), .. }) = survey.convention(Presumption::Neither)
            && mark != own
        {
            let mark = if mark == DecimalMark::Comma { "," } else { "." };
            return Err(error!("{} has the decimal mark `{mark}` in the column `{}`", input.name, field.name())
                .hint(format!(r#"give decimalMark="{mark}""#)));
        }
    }
    Ok(())
}

fn shown(row: &[String]) -> String {
    names::shown(&row.join(", ")).to_string()
}

/// Whether a row has mostly the table's column names, or has words wherever the table has numbers and dates.
fn looks_like_header(append: &Append, row: &[String]) -> bool {
    let is_column = |text: &&String| types::position(append.fields, text).is_some();
    // A load gives an empty field a name such as `_c1`, which the table's column may have too.
    let named = row.iter().filter(is_column).filter(|text| !text.starts_with("_c")).count();
    if row.iter().all(|text| is_column(&text)) || named * 2 > row.len() {
        return true;
    }
    let null_value = append.options.get("nullValue").map_or("", |text| text.as_str());
    let is_word = |text: &String| {
        let values = ["nan", "infinity", "inf", "null", "none", "na", "n/a", null_value];
        text.starts_with(char::is_alphabetic)
            && !text.contains(|c: char| c.is_ascii_digit())
            && !values.iter().any(|value| names::same(value, text))
    };
    let has_digits = |data_type: &DataType| data_type.is_numeric() || types::is_date_or_time(data_type);
    let typed: Vec<_> = append.fields.iter().zip(row).filter(|(field, _)| has_digits(field.data_type())).collect();
    row.len() == append.fields.len() && !typed.is_empty() && typed.iter().all(|(_, text)| is_word(text))
}

/// Refuses a column whose values are of another kind than all those in the sample. A load would make text of both.
fn check_json(append: &Append, input: &Input, text: &str) -> Result<()> {
    if !text.trim_start().starts_with(['{', '[']) {
        bail!("{} does not hold JSON", input.name);
    }
    let records = serde_json::Deserializer::from_str(text).into_iter::<Value>().map_while(Result::ok);
    let records: Vec<_> = records.collect();
    for field in append.fields {
        let values = || records.iter().filter_map(|record| record.get(field.name()));
        let fits = |value: &Value| fits(value, field.data_type());
        if let Some(other) = values().find(|value| fits(value) == Some(false))
            && values().all(|value| fits(value) != Some(true))
        {
            let (name, own) = (field.name(), types::name(field.data_type()));
            let other = other.to_string();
            return Err(error!(
                "the column `{name}` is {own} in the table, and {} has values such as {} in it",
                input.name,
                names::shown(&other)
            )
            .hint("cast it to the files' type, or save to another path"));
        }
    }
    Ok(())
}

/// Whether a JSON value is of the kind that this type is written as. Returns None if the value does not tell.
fn fits(value: &Value, data_type: &DataType) -> Option<bool> {
    fn all(parts: impl Iterator<Item = Option<bool>>) -> Option<bool> {
        parts.flatten().min()
    }
    match (value, data_type) {
        (Value::Null, _) | (_, DataType::Null) => None,
        (Value::Array(values), DataType::List(element)) => all(values.iter().map(|it| fits(it, element.data_type()))),
        (Value::Object(members), DataType::Struct(fields)) => {
            all(fields.iter().map(|field| fits(members.get(field.name())?, field.data_type())))
        }
        (Value::Object(members), _) if members.is_empty() => None,
        (Value::Object(_), _) => Some(matches!(data_type, DataType::Map(..))),
        (Value::Array(_), _) => Some(false),
        (Value::Bool(_), _) => Some(*data_type == DataType::Boolean),
        (Value::Number(_), _) => Some(data_type.is_numeric()),
        (Value::String(text), _) if ["NaN", "Infinity", "-Infinity"].contains(&text.as_str()) => None,
        (Value::String(_), _) => {
            Some(!(data_type.is_numeric() || data_type.is_nested() || *data_type == DataType::Boolean))
        }
    }
}

/// Refuses a file whose rows have another tag, since a load would pass over either its rows or the new ones.
fn check_row_tag(append: &Append, input: &Input, text: &str) -> Result<()> {
    let row_tag = append.options.get("rowTag").map_or("ROW", |tag| tag.as_str());
    let tags = text.split('<').skip(1).filter(|tag| !tag.starts_with(['/', '?', '!']));
    let tags: Vec<_> = tags.filter_map(|tag| tag.split(['>', '/', ' ', '\t', '\r', '\n']).next()).collect();
    // The root alone is a table without rows.
    if tags.len() != 1 && !tags.iter().any(|tag| *tag == row_tag || tag.rsplit(':').next() == Some(row_tag)) {
        return Err(error!("{} has no element `{row_tag}`", input.name).hint("give the `rowTag` that the files have"));
    }
    Ok(())
}
