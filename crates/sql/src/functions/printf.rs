//! `format_string`, for the common part of Java's `String.format`.

use base::number::Number;
use base::{Result, bail, error};
use data::types::TEXT;
use datafusion::arrow::array::{Array, AsArray, StringViewArray};

use super::Wants::{Any, Text};
use super::rowwise::shared;
use super::{Call, text};
use crate::value::Value;

pub fn format_string(call: Call) -> Result<Value> {
    let values = call.many(1, &[Text], Any)?;
    // One letter for each argument's kind goes along with their texts.
    let kind = |value: &Value| match &value.data_type {
        integer if integer.is_integer() => char::from(b'0' + integer.primitive_width().unwrap_or(8) as u8),
        float if float.is_floating() => 'f',
        _ => 's',
    };
    if values.iter().any(|value| value.data_type.is_temporal() || value.data_type.is_nested()) {
        bail!("cast dates, times and nested values to text first");
    }
    let kinds = Value::from(values.iter().map(kind).collect::<String>().as_str());
    let texts =
        values.into_iter().chain([kinds]).map(|value| call.site.cast(value, &TEXT)).collect::<Result<Vec<_>>>()?;
    call.kernel("format_string", texts, TEXT, |batch| {
        let format = |row: usize| {
            let mut cells: Vec<_> = batch
                .columns
                .iter()
                .map(|column| column.is_valid(row).then(|| column.as_string_view().value(row)))
                .collect();
            let kinds = cells.pop().flatten().unwrap_or_default();
            cells[0]
                .map(|pattern| fill(pattern, &cells.iter().copied().zip(kinds.chars()).collect::<Vec<_>>()))
                .transpose()
        };
        shared((0..batch.rows).map(format).collect::<Result<StringViewArray>>()?)
    })
}

fn fill(pattern: &str, arguments: &[(Option<&str>, char)]) -> Result<String> {
    let (mut result, mut rest, mut positions) = (String::new(), pattern, 1..);
    while let Some((before, after)) = rest.split_once('%') {
        let refusal = || {
            error!("cannot format by `{pattern}`").hint("%s takes anything, %d, %x and %o an integer, and %f a double")
        };
        let end = after.find(|c: char| c.is_ascii_alphabetic() || c == '%').ok_or_else(refusal)?;
        let (position, spec) = after[..end]
            .split_once('$')
            .map_or((None, &after[..end]), |(position, spec)| (position.parse().ok(), spec));
        let (flags, sizes) = spec.split_at(spec.find(|c| !"-+0, ".contains(c)).unwrap_or(spec.len()));
        let (width, precision) = sizes.split_once('.').unwrap_or((sizes, ""));
        let size = |text: &str| {
            (!text.is_empty()).then(|| text.parse::<u16>().map(usize::from).map_err(|_| refusal())).transpose()
        };
        let (width, precision, letter) = (size(width)?.unwrap_or(0), size(precision)?, &after[end..=end]);
        let mut argument = || {
            position
                .or_else(|| positions.next())
                .filter(|at| *at > 0)
                .and_then(|at| arguments.get(at))
                .copied()
                .ok_or_else(refusal)
        };
        let (text, is_number) = match (letter, if matches!(letter, "%" | "n") { (None, 's') } else { argument()? }) {
            ("%", _) => ("%".to_owned(), false),
            ("n", _) => ("\n".to_owned(), false),
            ("s", (value, _)) | ("d" | "f" | "x" | "X" | "o", (value @ None, _)) => {
                (value.unwrap_or("null").chars().take(precision.unwrap_or(usize::MAX)).collect(), false)
            }
            ("f", (Some(word), 'f')) if Number::parse(word.as_bytes()).is_none() => (word.to_owned(), false),
            ("f", (Some(number), 'f')) => (text::fixed(number, precision.unwrap_or(6), false)?, true),
            ("d", (Some(number), '1'..='8')) if precision.is_none() => (text::fixed(number, 0, false)?, true),
            ("x" | "X" | "o", (Some(number), bytes @ '1'..='8')) => {
                let bits = number.parse::<i64>()? as u64 & (u64::MAX >> (64 - 8 * (bytes as u32 - '0' as u32)));
                (
                    if letter == "o" {
                        format!("{bits:o}")
                    } else if letter == "x" {
                        format!("{bits:x}")
                    } else {
                        format!("{bits:X}")
                    },
                    true,
                )
            }
            _ => return Err(refusal()),
        };
        let text = if is_number && !flags.contains(',') { text.replace(',', "") } else { text };
        let sign = ["+", " "].into_iter().find(|sign| is_number && flags.contains(sign)).unwrap_or_default();
        let (sign, digits) =
            text.strip_prefix('-').filter(|_| is_number).map_or((sign, &text[..]), |digits| ("-", digits));
        let padding = |with: &str| with.repeat(width.saturating_sub(sign.len() + digits.chars().count()));
        result += &match () {
            _ if flags.contains('-') => [before, sign, digits, &padding(" ")].concat(),
            _ if flags.contains('0') && is_number => [before, sign, &padding("0"), digits].concat(),
            _ => [before, &padding(" "), sign, digits].concat(),
        };
        rest = &after[end + 1..];
    }
    Ok(result + rest)
}
