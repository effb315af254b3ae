//! Reads types and schemas as Spark SQL writes them: `id int, tags array<string>`.

use base::time::Tz;
use base::{Error, Result, bail, error, names};
use datafusion::arrow::datatypes::{DataType, Fields, TimeUnit};

use crate::spark::{self, TEXT, TIMESTAMP};

const MAX_NESTING: usize = 64;
const NAMES: [&str; 16] = [
    "string",
    "boolean",
    "tinyint",
    "smallint",
    "int",
    "bigint",
    "float",
    "double",
    "decimal",
    "date",
    "timestamp",
    "timestamp_ltz",
    "binary",
    "array",
    "map",
    "struct",
];

/// Parses a type such as `array<int>`. Any `timestamp_ltz` in it gets `zone`.
pub fn parse_type(text: &str, zone: Tz) -> Result<DataType> {
    let mut parser = Parser { rest: text, zone };
    let data_type = parser.data_type(0)?;
    parser.end()?;
    Ok(data_type)
}

pub fn parse_schema(text: &str, zone: Tz) -> Result<Fields> {
    if let Ok(DataType::Struct(fields)) = parse_type(text, zone) {
        return Ok(fields);
    }
    let mut parser = Parser { rest: text, zone };
    let fields = parser.fields(0)?;
    parser.end()?;
    Ok(fields)
}

/// Rewrites a type from MLSQL's syntax, such as `st(field(id,integer))`, into Spark's.
pub fn from_mlsql(text: &str) -> String {
    let (mut ddl, mut open) = (String::new(), Vec::new());
    for token in text.split_inclusive(['(', ')', ',']) {
        let word = token.trim_end_matches(['(', ')', ',']).trim();
        let (piece, end) = match (word, token.chars().next_back()) {
            ("st", Some('(')) => ("struct<".to_owned(), Some(">")),
            ("array" | "map", Some('(')) => (format!("{word}<"), Some(">")),
            ("field", Some('(')) => (String::new(), Some("")),
            (_, Some('(')) => (format!("{word}("), Some(")")),
            (_, Some(')')) => (format!("{word}{}", open.pop().unwrap_or(")")), None),
            _ if open.last() == Some(&"") => (format!("{}:", names::quote(word)), None),
            _ => (token.to_owned(), None),
        };
        ddl += &piece;
        open.extend(end);
    }
    ddl
}

struct Parser<'a> {
    rest: &'a str,
    zone: Tz,
}

impl<'a> Parser<'a> {
    fn expected(&self, what: &str) -> Error {
        error!(
            "expected {what} before {}",
            if self.rest.is_empty() { "the end".into() } else { names::shown(self.rest) }
        )
        .hint("write a schema as in \"id int, tags array<string>\"")
    }

    fn end(&self) -> Result<()> {
        if self.rest.trim().is_empty() { Ok(()) } else { Err(self.expected("a comma")) }
    }

    fn take(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        let found = self.rest.split_at_checked(token.len()).filter(|(head, _)| head.eq_ignore_ascii_case(token));
        let Some((_, rest)) = found else { return false };
        self.rest = rest;
        true
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.take(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    fn word(&mut self, what: &str) -> Result<&'a str> {
        self.rest = self.rest.trim_start();
        let mut quoted = false;
        let ends = |c: char| {
            quoted ^= c == '`';
            !(quoted || c.is_alphanumeric() || "_`".contains(c))
        };
        let (word, rest) = self.rest.split_at(self.rest.find(ends).unwrap_or(self.rest.len()));
        self.rest = rest;
        if word.is_empty() { Err(self.expected(what)) } else { Ok(word) }
    }

    fn fields(&mut self, nesting: usize) -> Result<Fields> {
        let mut fields = Vec::new();
        while fields.is_empty() || self.take(",") {
            let name = names::unquote(self.word("a column's name")?);
            self.take(":");
            fields.push(spark::field(name, self.data_type(nesting)?));
            self.take("not null");
        }
        spark::refuse_repeats(&fields)?;
        Ok(fields.into())
    }

    /// Reads the numbers in brackets after a type's name.
    fn sizes(&mut self) -> Result<Vec<u32>> {
        let mut sizes = Vec::new();
        while self.take(if sizes.is_empty() { "(" } else { "," }) {
            sizes.push(self.word("a number")?.parse().map_err(|_| self.expected("a number"))?);
        }
        if !sizes.is_empty() {
            self.expect(")")?;
        }
        Ok(sizes)
    }

    fn nested(&mut self, name: &str, nesting: usize) -> Result<DataType> {
        if nesting > MAX_NESTING {
            bail!("a type may be nested at most {MAX_NESTING} deep");
        }
        self.expect("<")?;
        let data_type = match name {
            "array" => spark::list_of(self.data_type(nesting)?),
            "map" => {
                let key = self.data_type(nesting)?;
                self.expect(",")?;
                spark::map_of(key, self.data_type(nesting)?)
            }
            _ => DataType::Struct(self.fields(nesting)?),
        };
        self.expect(">")?;
        Ok(data_type)
    }

    fn data_type(&mut self, nesting: usize) -> Result<DataType> {
        let name = self.word("a type")?.to_ascii_lowercase();
        Ok(match (name.as_str(), &self.sizes()?[..]) {
            ("string" | "varchar" | "char", _) => TEXT,
            ("void", []) => DataType::Null,
            ("boolean", []) => DataType::Boolean,
            ("tinyint" | "byte", []) => DataType::Int8,
            ("smallint" | "short", []) => DataType::Int16,
            ("int" | "integer", []) => DataType::Int32,
            ("bigint" | "long", []) => DataType::Int64,
            ("float" | "real", []) => DataType::Float32,
            ("double", []) => DataType::Float64,
            ("decimal" | "dec" | "numeric", sizes) => match *sizes {
                [] => DataType::Decimal128(10, 0),
                [precision @ 1..=38] => DataType::Decimal128(precision as u8, 0),
                [precision @ 1..=38, scale] if scale <= precision => DataType::Decimal128(precision as u8, scale as i8),
                _ => bail!("a decimal has 1 to 38 digits, and a scale no greater than that"),
            },
            ("date", []) => DataType::Date32,
            ("time", []) => DataType::Time64(TimeUnit::Microsecond),
            ("timestamp" | "timestamp_ntz", []) => TIMESTAMP,
            ("timestamp_ltz", []) => spark::instant(self.zone),
            ("interval", []) => DataType::Duration(TimeUnit::Microsecond),
            ("binary", []) => DataType::Binary,
            ("array" | "map" | "struct", []) => self.nested(&name, nesting + 1)?,
            _ => return Err(Error::unknown("type", &name, NAMES)),
        })
    }
}
