//! Literals, with the types that Spark gives them.

use base::number::Number;
use base::time::Moment;
use base::{Result, error};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast;
use types::{Caster, Strictness};

use super::unsupported;
use crate::operators::interval_literal;
use crate::value::{Site, Value};

impl Site {
    pub(super) fn literal(&self, literal: &ast::Value, sign: &str) -> Result<Value> {
        Ok(match literal {
            ast::Value::Null => Value::null(),
            ast::Value::Boolean(value) => (*value).into(),
            ast::Value::SingleQuotedString(text) => text.as_str().into(),
            ast::Value::Number(digits, is_long) => {
                self.number_literal(&format!("{sign}{digits}{}", if *is_long { "l" } else { "" }))?
            }
            ast::Value::HexStringLiteral(digits) => self.call("unhex", vec![digits.as_str().into()])?,
            other => return unsupported(format_args!("the literal {other}")),
        })
    }

    pub(super) fn number_literal(&self, text: &str) -> Result<Value> {
        let digits = text.trim_end_matches(char::is_alphabetic);
        let number = Number::parse(digits.as_bytes()).ok_or_else(|| error!("`{text}` is not a number"))?;
        let scale = (number.fraction.len() as i64 - i64::from(number.exponent.unwrap_or(0))).max(0) as u64;
        let data_type = match text[digits.len()..].to_ascii_lowercase().as_str() {
            "y" => DataType::Int8,
            "s" => DataType::Int16,
            "l" => DataType::Int64,
            "f" => DataType::Float32,
            "d" => DataType::Float64,
            "" if number.exponent.is_some() => DataType::Float64,
            "" if digits.parse::<i32>().is_ok() => DataType::Int32,
            "" if digits.parse::<i64>().is_ok() => DataType::Int64,
            _ => match number.digits().0 + scale {
                precision @ ..=38 => DataType::Decimal128(precision.max(1) as u8, scale as i8),
                _ => return Err(error!("`{text}` has more than 38 digits").hint("end it with D for a double")),
            },
        };
        self.parsed(digits, &data_type)
    }

    /// Parses a literal that follows the name of a type, such as `date '2024-01-05'`.
    pub fn typed_literal(&self, text: &str, kind: &str) -> Result<Value> {
        let has_offset = Moment::parse(text).is_some_and(|moment| moment.offset.is_some());
        match kind {
            "interval" => interval_literal(text),
            "timestamp" if has_offset => self.parsed(text, &types::instant(self.zone())),
            _ => self.parsed(text, &types::parse_type(kind, self.zone())?),
        }
    }

    fn parsed(&self, text: &str, data_type: &DataType) -> Result<Value> {
        let parsed =
            Caster::new(self.zone(), Strictness::Ansi).cast(&ScalarValue::from(text).to_array()?, data_type)?;
        Ok(ScalarValue::try_from_array(&parsed, 0)?.into())
    }
}
