//! Keeps of a JSON value what `from_json` keeps for a type, as standard JSON that the reader of files can convert.

use std::fmt::Write;

use base::time::Moment;
use datafusion::arrow::datatypes::DataType;
use types::Spellings;

use super::json_tree::{Json, is_non_number, push_comma, push_quoted};

pub struct Fitter {
    pub spellings: Spellings,
}

impl Fitter {
    /// Appends a whole text's value, which is None if the text is not JSON. Returns false if the result is null.
    pub fn push_whole(&self, value: Option<Json>, to: &DataType, out: &mut String) -> bool {
        match (value, to) {
            (Some(object @ Json::Object(_)), DataType::List(element)) if element.data_type().is_nested() => {
                out.push('[');
                self.push(&object, element.data_type(), out).map(|()| out.push(']')).is_some()
            }
            (Some(value), _) if self.push(&value, to, out).is_some() => true,
            (_, DataType::Struct(_)) => {
                out.replace_range(.., "{}");
                true
            }
            _ => false,
        }
    }

    /// Returns None if the value does not fit, which makes its field null. Part of it may have been appended.
    fn push(&self, value: &Json, to: &DataType, out: &mut String) -> Option<()> {
        let push_name = |name: &str, out: &mut String| {
            push_comma(out);
            push_quoted(name, out);
            out.push(':');
        };
        match (value, to) {
            (Json::Null, _) => return None,
            (Json::Object(members), DataType::Struct(fields)) => {
                out.push('{');
                for field in fields {
                    let Some(value) = members.named(field.name()).last() else { continue };
                    let start = out.len();
                    push_name(field.name(), out);
                    if self.push(&value, field.data_type(), out).is_none() {
                        out.truncate(start);
                    }
                }
                out.push('}');
            }
            (Json::Object(members), DataType::Map(..)) => {
                out.push('{');
                for (name, value) in *members {
                    push_name(&name, out);
                    self.push_element(&value, types::map_parts(to)?.1, out)?;
                }
                out.push('}');
            }
            (Json::Array(items), DataType::List(element)) => {
                out.push('[');
                for item in *items {
                    push_comma(out);
                    self.push_element(&item, element.data_type(), out)?;
                }
                out.push(']');
            }
            _ => self.push_plain(value, to, out)?,
        }
        Some(())
    }

    fn push_element(&self, value: &Json, to: &DataType, out: &mut String) -> Option<()> {
        if let Json::Null = value {
            value.push(out);
            return Some(());
        }
        self.push(value, to, out)
    }

    fn push_plain(&self, value: &Json, to: &DataType, out: &mut String) -> Option<()> {
        match (value, to) {
            (Json::Text(text), _) if types::is_text(to) => push_quoted(text, out),
            _ if types::is_text(to) => {
                let mut text = String::new();
                value.push(&mut text);
                push_quoted(&text, out);
            }
            (Json::Text(text), DataType::Date32) if let Some(pattern) = &self.spellings.date => {
                push_time(pattern.read(text)?, out)?
            }
            (Json::Text(text), DataType::Timestamp(..)) if let Some(pattern) = &self.spellings.timestamp => {
                push_time(pattern.read(text)?, out)?;
            }
            (Json::Text(text), DataType::Decimal128(..)) => push_quoted(&text.replace(',', ""), out),
            (Json::Text(text), _) if to.is_floating() && is_non_number(text.as_bytes()) => push_quoted(text, out),
            (Json::Text(text), _) if to.is_temporal() || types::is_binary(to) => push_quoted(text, out),
            (Json::Boolean(_), DataType::Boolean) => value.push(out),
            (Json::Number(seconds), DataType::Timestamp(..)) => {
                let wall = chrono::DateTime::from_timestamp(seconds.parse().ok()?, 0)?.naive_utc();
                push_time(Moment { wall, offset: Some(0), has_time: true }, out)?;
            }
            (Json::Number(digits), _) if to.is_integer() => digits.parse::<i64>().map(|_| out.push_str(digits)).ok()?,
            (Json::Number(digits), _) if to.is_numeric() => push_quoted(digits, out),
            _ => return None,
        }
        Some(())
    }
}

fn push_time(Moment { wall, offset, .. }: Moment, out: &mut String) -> Option<()> {
    match offset {
        Some(seconds) => write!(out, "\"{wall}{}\"", chrono::FixedOffset::east_opt(seconds)?).ok(),
        None => write!(out, "\"{wall}\"").ok(),
    }
}
