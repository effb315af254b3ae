//! Numbers as text by a pattern: Java's in `format_number`, and SQL's in `to_char` and `to_number`.

use std::rc::Rc;

use base::{Result, bail, error, names};
use datafusion::arrow::datatypes::DataType;

use super::Wants::{Any, Int, Number, Text};
use super::rowwise::{Compiled, rowwise};
use super::text::bounded;
use super::{Call, Function, scalar};
use crate::value::{Value, decimal};

pub const FUNCTIONS: &[Function] = &[
    scalar("format_number", |call| {
        let [number, form] = call.take([Number, Any])?;
        let number = if number.data_type.is_floating() { call.site.call("#all_digits", vec![number])? } else { number };
        match types::is_text(&form.data_type) {
            true => call.site.call("#format_by_pattern", vec![number, form]),
            false => call.site.call("#format_number", vec![number, call.coerce(form, Int)?]),
        }
    }),
    rowwise!("#all_digits", (number: f64) -> String { if number.abs() < 1e15 { format!("{number:.60}") } else { number.to_string() } }),
    rowwise!("#format_number", (number: &str, digits: i32) -> String { (digits >= 0).then(|| fixed(number, digits as usize, true)).transpose()? }),
    rowwise!("#format_by_pattern", (number: &str, pattern: Rc<JavaPattern>) -> String { pattern.write(number)? }),
    scalar("to_char to_varchar", to_char),
    rowwise!("#to_char", (number: &str, picture: Rc<Picture>) -> String { picture.write(number) }),
    scalar("to_number try_to_number", |call| {
        let [text, written] = call.take([Text, Text])?;
        let picture = Picture::compile(&call.constant_text(1)?)?;
        let digits = call.site.call("#to_number", vec![text, written, (call.name == "to_number").into()])?;
        call.site.cast(digits, &decimal((picture.whole_digits() + picture.scale) as i32, picture.scale as i32, 0))
    }),
    rowwise!("#to_number", (text: &str, picture: Rc<Picture>, is_strict: bool) -> String {
        match picture.read(&text.replace(char::is_whitespace, "")) {
            None if is_strict => {
                return Err(error!("{} does not fit the number's format", names::shown(text)).hint("try_to_number gives null for it"));
            }
            number => number,
        }
    }),
];

fn to_char(call: Call) -> Result<Value> {
    let [value, format] = call.take([Any, Text])?;
    let site = call.site;
    if types::is_date_or_time(&value.data_type) {
        return call.forward("date_format");
    }
    let written = call.constant_text(1)?;
    if types::is_binary(&value.data_type) {
        return match written.to_ascii_lowercase().as_str() {
            name @ ("hex" | "base64") => site.call(name, vec![value]),
            "utf-8" => site.call("validate_utf8", vec![value]),
            _ => bail!("the formats of a binary value are hex, base64 and utf-8"),
        };
    }
    Picture::compile(&written)?;
    let number = site.number(value)?;
    let number =
        if number.data_type.is_floating() { site.cast(number, &DataType::Decimal128(30, 15))? } else { number };
    site.call("#to_char", vec![number, format])
}

/// Formats a number with `digits` after the point and commas between thousands. A half is rounded to even if `to_even`
/// is set, and otherwise away from zero.
pub fn fixed(number: &str, digits: usize, to_even: bool) -> Result<String> {
    let plain = if number.contains('E') { number.parse::<f64>()?.to_string() } else { number.to_owned() };
    let number = plain.as_str();
    let Some(parsed) = base::number::Number::parse(number.as_bytes()) else { return Ok(number.replace("inf", "∞")) };
    let mut kept: Vec<u8> = [b"0", parsed.whole].concat();
    kept.extend(parsed.fraction.iter().chain(std::iter::repeat(&b'0')).take(bounded(1, digits as i32)?));
    let rounds_up = match parsed.fraction.get(digits..).unwrap_or_default() {
        [b'5', rest @ ..] => !to_even || rest.iter().any(|digit| *digit != b'0') || kept[kept.len() - 1] % 2 == 1,
        [first, ..] => *first > b'5',
        [] => false,
    };
    if rounds_up && let Some(at) = kept.iter().rposition(|digit| *digit != b'9') {
        kept[at] += 1;
        kept[at + 1..].fill(b'0');
    }
    let (whole, fraction) = kept.split_at(kept.len() - digits);
    let whole = &whole[whole.iter().position(|digit| *digit != b'0').unwrap_or(whole.len() - 1)..];
    let thousands: Vec<_> = whole.rchunks(3).rev().map(String::from_utf8_lossy).collect();
    let sign = if parsed.negative { "-" } else { "" };
    let point = if digits > 0 { "." } else { "" };
    Ok(format!("{sign}{}{point}{}", thousands.join(","), String::from_utf8_lossy(fraction)))
}

/// Splits a number into whether it is negative, its whole digits without leading zeros, and its fraction without
/// trailing ones.
fn parts(number: &str) -> (bool, &str, &str) {
    let unsigned = number.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    (number.starts_with('-'), whole.trim_start_matches('0'), fraction.trim_end_matches('0'))
}

/// A pattern of Java's `DecimalFormat`, such as `$#,##0.0#`.
struct JavaPattern {
    before: String,
    after: String,
    min_whole: usize,
    group: Option<usize>,
    min_fraction: usize,
    max_fraction: usize,
}

impl Compiled for JavaPattern {
    fn compile(text: &str) -> Result<Self> {
        let text = if text.is_empty() { "#,##0" } else { text };
        let is_digit = |c| "#0,.".contains(c);
        let (before, rest) = text.split_at(text.find(is_digit).unwrap_or(0));
        let (digits, after) = rest.split_at(rest.find(|c| !is_digit(c)).unwrap_or(rest.len()));
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let is_known = !digits.is_empty()
            && !digits.ends_with(['.', ','])
            && ![before, after].concat().contains(|c| "#0,.%‰¤E;'".contains(c))
            && !whole.replace(',', "").contains("0#")
            && fraction.trim_start_matches('0').trim_start_matches('#').is_empty();
        if !is_known {
            return Err(error!("cannot format by `{text}`").hint("write a pattern such as #,##0.00"));
        }
        let implies_zero = digits.contains('.') && !digits.contains('0') && !whole.is_empty();
        Ok(Self {
            before: before.to_owned(),
            after: after.to_owned(),
            min_whole: whole.matches('0').count().max(implies_zero.into()),
            group: whole.rsplit_once(',').map(|(_, last)| last.len()).filter(|size| *size > 0),
            min_fraction: fraction.matches('0').count().max((whole.is_empty()).into()),
            max_fraction: fraction.len(),
        })
    }
}

impl JavaPattern {
    fn write(&self, number: &str) -> Result<String> {
        let rounded = fixed(number, self.max_fraction, true)?.replace(',', "");
        let (is_negative, whole, fraction) = parts(&rounded);
        let digits = match whole {
            "NaN" => return Ok(rounded),
            "∞" => whole.to_owned(),
            _ => {
                let fraction = format!("{fraction:0<least$}", least = self.min_fraction);
                let whole = format!("{whole:0>least$}", least = self.min_whole.max(fraction.is_empty().into()));
                let groups = whole.as_bytes().rchunks(self.group.unwrap_or(usize::MAX)).rev();
                let point = if fraction.is_empty() { "" } else { "." };
                groups.map(String::from_utf8_lossy).collect::<Vec<_>>().join(",") + point + &fraction
            }
        };
        Ok([if is_negative { "-" } else { "" }, &self.before, &digits, &self.after].concat())
    }
}

/// A number format of `to_char` and `to_number`, such as `S$9,990.00`.
struct Picture {
    /// `S`, `MI` or `PR`, before the digits and after them.
    signs: [&'static str; 2],
    has_dollar: bool,
    /// The runs of 9 and 0 between commas. One that starts with 0 is always written in full.
    groups: Vec<String>,
    scale: usize,
}

impl Compiled for Picture {
    fn compile(text: &str) -> Result<Self> {
        let upper = text.to_ascii_uppercase().replace('G', ",").replace('D', ".");
        let before = ["S", "MI"].into_iter().find(|sign| upper.starts_with(sign)).unwrap_or_default();
        let rest = &upper[before.len()..];
        let after =
            ["S", "MI", "PR"].into_iter().find(|sign| before.is_empty() && rest.ends_with(sign)).unwrap_or_default();
        let digits = rest.strip_prefix('$').unwrap_or(rest).strip_suffix(after).unwrap_or_default();
        let (whole, fraction) =
            digits.split_once('.').map_or((digits, None), |(whole, fraction)| (whole, Some(fraction)));
        let groups: Vec<_> = whole.split(',').filter(|_| !whole.is_empty()).map(str::to_owned).collect();
        let is_run = |run: &str| !run.is_empty() && run.trim_matches(['0', '9']).is_empty();
        let is_known = groups.iter().map(String::as_str).chain(fraction).all(is_run);
        let picture = Self {
            signs: [before, after],
            has_dollar: rest.starts_with('$'),
            groups,
            scale: fraction.map_or(0, str::len),
        };
        if !is_known || !(1..=38).contains(&(picture.whole_digits() + picture.scale)) {
            return Err(error!("`{text}` is not a number's format").hint("write it as in S$9,990.00 or 999PR"));
        }
        Ok(picture)
    }
}

impl Picture {
    fn whole_digits(&self) -> usize {
        self.groups.iter().map(String::len).sum()
    }

    /// A number that does not fit is written with `#` for each digit.
    fn write(&self, number: &str) -> String {
        let (is_negative, whole, fraction) = parts(number);
        let width = self.whole_digits();
        let scale = self.scale;
        let (whole, fraction) = match whole.len() > width || fraction.len() > scale {
            true => ("#".repeat(width), "#".repeat(scale)),
            false => (format!("{whole:>width$}"), format!("{fraction:0<scale$}")),
        };
        let mut text = String::from(if self.has_dollar { "$" } else { "" });
        let mut rest = whole.as_str();
        for (at, group) in self.groups.iter().enumerate() {
            if at > 0 {
                text.push(if text.ends_with(|c: char| c.is_ascii_digit()) { ',' } else { ' ' });
            }
            let own;
            (own, rest) = rest.split_at(group.len());
            text += &own.replace(' ', if group.starts_with('0') { "0" } else { " " });
        }
        let [before, after] = match (self.signs, is_negative) {
            ([_, "PR"], true) => ["<", ">"],
            ([_, "PR"], false) => ["", "  "],
            (signs, _) => signs.map(|sign| match sign {
                "" => "",
                _ if is_negative => "-",
                "S" => "+",
                _ => " ",
            }),
        };
        // A sign goes directly beside the digits, inside any padding.
        text.insert_str(text.len() - text.trim_start().len(), before);
        if scale > 0 {
            text = text.strip_suffix(' ').map_or(text.clone(), |start| format!("{start}0")) + "." + &fraction;
        }
        text.insert_str(text.trim_end().len(), after);
        text
    }

    fn read(&self, text: &str) -> Option<String> {
        let (is_negative, unsigned) = match self.signs {
            [_, "PR"] => {
                text.strip_prefix('<').map_or(Some((false, text)), |inside| Some((true, inside.strip_suffix('>')?)))?
            }
            [before, after] => {
                let allowed =
                    |sign: &'static str| move |c: char| (c == '-' && !sign.is_empty()) || (c == '+' && sign == "S");
                let unsigned = text.strip_prefix(allowed(before)).or(text.strip_suffix(allowed(after))).unwrap_or(text);
                (text.contains('-'), unsigned)
            }
        };
        let digits = if self.has_dollar { unsigned.strip_prefix('$')? } else { unsigned };
        let (whole, fraction) = digits.split_once('.').filter(|_| self.scale > 0).unwrap_or((digits, ""));
        let mut given = whole.rsplit(',');
        let fits = self.groups.iter().rev().all(|group| {
            let length = given.next().map_or(0, str::len);
            if group.starts_with('0') { length == group.len() } else { length <= group.len() }
        });
        let whole = whole.replace(',', "");
        let all = [&whole, fraction].concat();
        let is_number =
            !all.is_empty() && all.bytes().all(|byte| byte.is_ascii_digit()) && fraction.len() <= self.scale;
        (fits && is_number && given.all(|extra| extra.is_empty() && self.groups.len() != 1))
            .then(|| format!("{}0{whole}.{fraction}", if is_negative { "-" } else { "" }))
    }
}
