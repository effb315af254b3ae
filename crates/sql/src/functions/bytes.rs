//! Binary values, and the encodings that lead to and from them.

use base::{Error, Result, bail, error, names};
use datafusion::arrow::datatypes::DataType;

use super::Wants::{Binary, Long, Text};
use super::rowwise::rowwise;
use super::{Call, Function, scalar};
use crate::value::Value;

/// In this character set, each byte is one character.
const LATIN: &str = "ISO-8859-1";
const CHARSETS: [&str; 7] = ["US-ASCII", LATIN, "UTF-8", "UTF-16", "UTF-16BE", "UTF-16LE", "UTF-32"];
/// The text functions that take binary values too.
const ON_BYTES: [&str; 10] =
    ["substring", "substr", "left", "lpad", "rpad", "overlay", "reverse", "contains", "startswith", "endswith"];

pub const FUNCTIONS: &[Function] = &[
    scalar("hex", |call| if call.first_type().is_numeric() { call.library([Long]) } else { call.library([Binary]) }),
    scalar("unhex", |call| call.library([Text])),
    rowwise!("base64", (bytes: &[u8]) -> String {
        use base64::prelude::{BASE64_STANDARD, Engine};
        bytes.chunks(57).map(|line| BASE64_STANDARD.encode(line)).collect::<Vec<_>>().join("\r\n")
    }),
    rowwise!("unbase64", (text: &str) -> Vec<u8> {
        use base64::Engine;
        let lenient = base64::engine::general_purpose::NO_PAD.with_decode_allow_trailing_bits(true);
        let digits: String = text.chars().filter(|c| c.is_ascii_alphanumeric() || "+/".contains(*c)).collect();
        let decoded = base64::engine::GeneralPurpose::new(&base64::alphabet::STANDARD, lenient).decode(digits);
        decoded.map_err(|_| error!("{} is not base64", base::names::shown(text)))?
    }),
    rowwise!("encode", (text: &str, charset: &str) -> Vec<u8> {
        encode(text, known(charset)?).ok_or_else(|| error!("{} cannot be written in {charset}", names::shown(text)))?
    }),
    rowwise!("#decode", (bytes: &[u8], charset: &str) -> String {
        decode(bytes, known(charset)?).ok_or_else(|| error!("these bytes are not text in {charset}"))?
    }),
    rowwise!("is_valid_utf8", (bytes: &[u8]) -> bool { str::from_utf8(bytes).is_ok() }),
    rowwise!("make_valid_utf8", (bytes: &[u8]) -> String { String::from_utf8_lossy(bytes).into_owned() }),
    rowwise!("try_validate_utf8", (bytes: &[u8]) -> &str { str::from_utf8(bytes).ok() }),
    scalar("validate_utf8", |call| call.site.call("#decode", vec![call.take([Binary])?[0].clone(), "UTF-8".into()])),
    scalar("to_binary try_to_binary", to_binary),
    rowwise!("#only_base64", (text: &str) -> &str {
        let spelt: Vec<u8> = text.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
        let (digits, padding) = spelt.split_at(spelt.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"+/".contains(byte)).count());
        matches!((digits.len() % 4, padding), (0 | 2 | 3, b"") | (2, b"==") | (3, b"=")).then_some(text)
    }),
];

pub fn counts_bytes(call: &Call) -> bool {
    types::is_binary(&call.first_type())
        && ON_BYTES.contains(&call.name)
        && !call.arguments.iter().any(|value| types::is_text(&value.data_type))
}

/// Calls a text function with each byte as one character.
pub fn as_text(call: Call) -> Result<Value> {
    let site = call.site;
    let is_pad = call.name.ends_with("pad");
    let call = call.defaults(2, is_pad.then(|| "\0".into()));
    let text = |value: Value| match types::is_binary(&value.data_type) {
        true => site.call("#decode", vec![value, LATIN.into()]),
        false => Ok(value),
    };
    let result = site.call(call.name, call.arguments.into_iter().map(text).collect::<Result<_>>()?)?;
    if types::is_text(&result.data_type) { site.call("encode", vec![result, LATIN.into()]) } else { Ok(result) }
}

fn known(charset: &str) -> Result<&'static str> {
    let known = CHARSETS.into_iter().find(|known| known.eq_ignore_ascii_case(charset));
    known.ok_or_else(|| Error::unknown("character set", charset, CHARSETS))
}

fn encode(text: &str, charset: &str) -> Option<Vec<u8>> {
    let mark = (charset == "UTF-16" && !text.is_empty()).then_some(0xfeff);
    Some(match charset {
        "US-ASCII" if !text.is_ascii() => return None,
        "US-ASCII" | "UTF-8" => text.into(),
        LATIN => return text.chars().map(|c| c.try_into().ok()).collect(),
        "UTF-16LE" => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        "UTF-32" => text.chars().flat_map(|c| u32::from(c).to_be_bytes()).collect(),
        _ => mark.into_iter().chain(text.encode_utf16()).flat_map(u16::to_be_bytes).collect(),
    })
}

fn decode(bytes: &[u8], charset: &str) -> Option<String> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let (pairs, []) = bytes.as_chunks() else { return None };
        char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>().ok()
    };
    match (charset, bytes) {
        ("US-ASCII", _) if !bytes.is_ascii() => None,
        ("US-ASCII" | "UTF-8", _) => String::from_utf8(bytes.into()).ok(),
        (LATIN, _) => Some(bytes.iter().copied().map(char::from).collect()),
        ("UTF-16", [0xfe, 0xff, rest @ ..]) => decode(rest, "UTF-16BE"),
        ("UTF-16", [0xff, 0xfe, rest @ ..]) => decode(rest, "UTF-16LE"),
        ("UTF-16LE", _) => utf16(u16::from_le_bytes),
        ("UTF-32", _) => {
            let (codes, []) = bytes.strip_prefix(&[0, 0, 0xfe, 0xff]).unwrap_or(bytes).as_chunks() else { return None };
            codes.iter().map(|code| char::from_u32(u32::from_be_bytes(*code))).collect()
        }
        _ => utf16(u16::from_be_bytes),
    }
}

fn to_binary(call: Call) -> Result<Value> {
    let site = call.site;
    let call = call.defaults(1, ["hex".into()]);
    let [text, format] = call.take([Text, Text])?;
    if format.literal().is_some_and(|format| format.is_null()) {
        return site.cast(Value::null(), &DataType::Binary);
    }
    let bytes = match call.constant_text(1)?.to_ascii_lowercase().as_str() {
        "hex" => site.call("unhex", vec![text.clone()])?,
        "base64" => site.call("unbase64", vec![site.call("#only_base64", vec![text.clone()])?])?,
        "utf-8" | "utf8" => site.cast(text.clone(), &DataType::Binary)?,
        _ => bail!("the formats are hex, base64 and utf-8"),
    };
    if call.name == "try_to_binary" {
        return Ok(bytes);
    }
    let message = site.call("concat", vec![text.clone(), " is not written in ".into(), format])?;
    site.choose(
        vec![(bytes.expr.clone().is_null().and(text.expr.is_not_null()), site.call("raise_error", vec![message])?)],
        bytes,
    )
}
