//! `format_string`, for the common part of Java's `String.format`.

use base::number::Number;
use base::{Result, bail, error};
use datafusion::arrow::array::{Array, AsArray, StringViewArray};
use datafusion::arrow::datatypes::DataType;
use types::TEXT;

use super::Call;
use super::Wants::{Any, Text};
use super::number_formats::fixed;
use super::rowwise::shared;
use crate::value::Value;

pub fn format_string(call: Call) -> Result<Value> {
    let values = call.many(1, &[Text], Any)?;
    // One letter for each argument's kind goes along with their texts.
    let kind = |value: &Value| match &value.data_type {
        integer if integer.is_integer() => char::from(b'0' + integer.primitive_width().unwrap_or(8) as u8),
        DataType::Float64 => 'f',
        DataType::Float32 => 'g',
        DataType::Boolean => 'b',
        _ => 's',
    };
    if values
        .iter()
        .any(|value| value.data_type.is_temporal() || value.data_type.is_nested() || types::is_binary(&value.data_type))
    {
        bail!("cast dates, times and nested values to text first");
    }
    let kinds = Value::from(values.iter().map(kind).collect::<String>().as_str());
    let texts =
        values.into_iter().chain([kinds]).map(|value| call.site.cast(value, &TEXT)).collect::<Result<Vec<_>>>()?;
    kernel!(call, "format_string", texts, TEXT, |batch| {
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
    let mut result = String::new();
    let mut rest = pattern;
    let mut positions = 1..;
    while let Some((before, after)) = rest.split_once('%') {
        let refusal = || {
            error!("cannot format by `{pattern}`")
                .hint("%s takes anything, %d, %x and %o an integer, %c a character's code, and %f and %e a double")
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
        let width = size(width)?.unwrap_or(0);
        let precision = size(precision)?;
        let letter = &after[end..=end];
        let mut argument = || {
            position
                .or_else(|| positions.next())
                .filter(|at| *at > 0)
                .and_then(|at| arguments.get(at))
                .copied()
                .ok_or_else(refusal)
        };
        let argument = if matches!(letter, "%" | "n") { (None, 's') } else { argument()? };
        let allowed = match letter {
            "d" | "f" => "-+0, ",
            "e" | "E" => "-+0 ",
            "x" | "X" | "o" => "-0",
            _ => "-",
        };
        let pads = flags.matches(['-', '0']).count();
        if flags.contains(|flag| !allowed.contains(flag)) || pads > usize::from(width > 0) {
            return Err(refusal());
        }
        let (text, is_number) = convert(&letter.to_ascii_lowercase(), argument, precision)?.ok_or_else(refusal)?;
        let text = match letter {
            "S" | "B" | "C" | "X" | "E" => text.to_uppercase(),
            _ if letter.starts_with(char::is_uppercase) => return Err(refusal()),
            _ => text,
        };
        let text = if is_number && !flags.contains(',') { text.replace(',', "") } else { text };
        let sign = ["+", " "].into_iter().find(|sign| is_number && flags.contains(sign)).unwrap_or_default();
        let (sign, digits) =
            text.strip_prefix('-').filter(|_| is_number).map_or((sign, &text[..]), |digits| ("-", digits));
        let padding = |with: &str| with.repeat(width.saturating_sub(sign.len() + digits.encode_utf16().count()));
        result += &match () {
            _ if flags.contains('-') => [before, sign, digits, &padding(" ")].concat(),
            _ if flags.contains('0') && is_number => [before, sign, &padding("0"), digits].concat(),
            _ => [before, &padding(" "), sign, digits].concat(),
        };
        rest = &after[end + 1..];
    }
    Ok(result + rest)
}

/// Returns an argument's text, and whether that is a number. Returns None if the conversion `letter` does not take the
/// argument.
fn convert(letter: &str, argument: (Option<&str>, char), precision: Option<usize>) -> Result<Option<(String, bool)>> {
    // Java counts an emoji as two characters.
    let cut = |text: &str| {
        let units: Vec<_> = text.encode_utf16().take(precision.unwrap_or(usize::MAX)).collect();
        String::from_utf16(&units).map_err(|_| error!("the precision would cut an emoji in half"))
    };
    Ok(Some(match (letter, argument) {
        ("%", _) => ("%".to_owned(), false),
        ("n", _) => ("\n".to_owned(), false),
        ("b", (value, kind)) => (cut(value.map_or("false", |own| if kind == 'b' { own } else { "true" }))?, false),
        ("s", (value, _)) | ("c" | "d" | "e" | "f" | "x" | "o", (value @ None, _)) => {
            (cut(value.unwrap_or("null"))?, false)
        }
        ("f" | "e", (Some(word), 'f' | 'g')) if Number::parse(word.as_bytes()).is_none() => (word.to_owned(), false),
        ("f" | "e", (Some(number), kind @ ('f' | 'g'))) => {
            let number: f64 = if kind == 'g' { number.parse::<f32>()?.into() } else { number.parse()? };
            let digits = precision.unwrap_or(6);
            (if letter == "f" { fixed(&number.to_string(), digits, false)? } else { scientific(number, digits)? }, true)
        }
        _ if precision.is_some() => return Ok(None),
        ("c", (Some(code), '1'..='4')) => {
            return Ok(code.parse().ok().and_then(char::from_u32).map(|c| (c.into(), false)));
        }
        ("d", (Some(number), '1'..='8')) => (fixed(number, 0, false)?, true),
        ("x" | "o", (Some(number), bytes @ '1'..='8')) => {
            let bits = number.parse::<i64>()? as u64 & (u64::MAX >> (64 - 8 * (bytes as u32 - '0' as u32)));
            (if letter == "o" { format!("{bits:o}") } else { format!("{bits:x}") }, true)
        }
        _ => return Ok(None),
    }))
}

fn scientific(number: f64, digits: usize) -> Result<String> {
    let shortest = format!("{number:e}");
    let (mantissa, exponent) = shortest.split_once('e').unwrap_or((&shortest, "0"));
    let rounded = fixed(mantissa, digits, false)?;
    let exponent = exponent.parse::<i32>()?;
    let carries = rounded.trim_start_matches('-').starts_with("10");
    Ok(format!("{}e{:+03}", rounded.replacen("10", "1", carries.into()), exponent + i32::from(carries)))
}
