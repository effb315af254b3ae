//! How an operator reads the values that a text column spells.

use std::cmp::Ordering;
use std::sync::Arc;

use base::number::Number;
use base::time::{Moment, Pattern, Tz, parse_clock};
use base::{Error, Result, error, names};
use datafusion::arrow::array::{Array, ArrayRef, DynComparator, Int64Array, StringViewArray};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};
use types::{Caster, Convention, DecimalMark, Spellings, Strictness, Survey};

/// What most values of a column are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Content {
    /// Words, perhaps beside values. Marks such as `NA` are words too.
    Text,
    /// Numbers, or times without a date.
    Numbers,
    /// Dates and wall-clock times. Any other value is an error.
    WallTimes,
    /// Times of which some have offsets. Any other value is an error.
    Instants,
    /// The column has no values, or they cannot be seen beforehand.
    Unknown,
}

/// What a plan has learnt about a text column. It is plain data, so that every task reads the column alike.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reading {
    pub content: Content,
    pub convention: Convention,
    /// The operator's `dateFormat`, which is tried first.
    pub pattern: Option<Pattern>,
    /// The user has listed the blanks, so among numbers any other text is a word, even `NULL`.
    pub has_own_blanks: bool,
    /// Only a sample was seen, so a value that needs another convention is an error and not a word.
    pub is_from_sample: bool,
    /// The values come from a stream, so dates must start with the year or follow the pattern.
    pub is_stream: bool,
    /// The zone in which wall-clock times are converted to and from instants.
    #[serde(with = "runtime::wire")]
    pub zone: Tz,
}

/// Where a text sorts. Values that tie here are compared exactly.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    /// The bits of the nearest double, changed so that they sort as it does.
    Number(i64),
    /// Microseconds since 1970, and the nanoseconds past them.
    Moment(i64, u16),
    Clock(i64),
    Word,
    Blank,
}

/// Reads single values as a [`Reading`] says.
pub struct ValueReader<'a> {
    reading: &'a Reading,
    spellings: Spellings,
}

impl Reading {
    pub fn reader(&self) -> ValueReader<'_> {
        let spellings = Spellings {
            convention: self.convention,
            infers: !self.is_stream,
            has_null_marks: self.content != Content::Text,
            ..Spellings::default()
        };
        ValueReader { reading: self, spellings }
    }

    /// Returns this reading for a column that must hold times, whatever most of its values are.
    pub fn of_times(self) -> Self {
        match self.content {
            Content::Instants => self,
            // Where a time is expected, digits alone can only be a date without separators.
            Content::Numbers if self.pattern.is_none() => {
                Self { content: Content::WallTimes, pattern: Pattern::new("yyyyMMdd[HHmmss]").ok(), ..self }
            }
            _ => Self { content: Content::WallTimes, ..self },
        }
    }

    /// Reads numbers in a type that holds them. Missing values become null, and any other text is an error.
    pub fn numbers(&self, texts: StringViewArray, to: &DataType) -> Result<ArrayRef> {
        let caster = Caster { zone: self.zone, strictness: Strictness::Exact, spellings: self.reader().spellings };
        let values = caster.read(&(Arc::new(texts.clone()) as ArrayRef), to)?;
        let unread = caster.unread_rows(&texts, &values).next();
        match unread {
            Some(row) => Err(Caster::failure(&texts, row, to)),
            None => Ok(values),
        }
    }

    /// Orders by the values that the texts spell: numbers, then times, then words. Missing values and the rows that
    /// are not `filled` come last in both directions.
    pub fn order(&self, texts: StringViewArray, filled: &BooleanBuffer, descending: bool) -> Result<DynComparator> {
        let reader = self.reader();
        let mark = self.convention.mark;
        let key = |row: usize| if filled.value(row) { reader.key(texts.value(row)) } else { Ok(Key::Blank) };
        let keys = (0..texts.len()).map(key).collect::<Result<Vec<_>>>()?;
        Ok(Box::new(move |a, b| {
            let order = match (keys[a], keys[b]) {
                (Key::Word, Key::Word) => texts.value(a).cmp(texts.value(b)),
                (Key::Number(x), Key::Number(y)) if x == y => compare_exactly(texts.value(a), texts.value(b), mark),
                (x, y) if x == Key::Blank || y == Key::Blank => return x.cmp(&y),
                (x, y) => x.cmp(&y),
            };
            if descending { order.reverse() } else { order }
        }))
    }
}

/// Gives `read` the number that `text` spells, as plain text.
fn with_plain<T>(text: &str, mark: Option<DecimalMark>, read: impl Fn(&str) -> Option<T>) -> Option<T> {
    match mark {
        Some(DecimalMark::Comma) => read(&DecimalMark::Comma.plain(text)?),
        Some(point) if !text.starts_with(char::is_alphabetic) => read(text).or_else(|| read(&point.plain(text)?)),
        _ => read(text),
    }
}

fn compare_exactly(a: &str, b: &str, mark: Option<DecimalMark>) -> Ordering {
    if a == b {
        return Ordering::Equal;
    }
    let compare = |a: &str| {
        let a = Number::parse(a.as_bytes())?;
        with_plain(b, mark, |b| Some(a.compare(&Number::parse(b.as_bytes())?)))
    };
    with_plain(a, mark, compare).unwrap_or(Ordering::Equal)
}

fn number_key(plain: &str) -> Option<Key> {
    let double = match plain.parse::<i64>() {
        Ok(integer) => integer as f64,
        // Adding zero turns -0.0 into 0.0.
        Err(_) => Number::parse(plain.as_bytes()).and(plain.parse::<f64>().ok())? + 0.0,
    };
    let bits = double.to_bits() as i64;
    Some(Key::Number(if bits < 0 { bits ^ i64::MAX } else { bits }))
}

impl ValueReader<'_> {
    /// Reads the `filled` rows as times, and gives each to `convert` with its text. Missing values become null.
    pub fn times(
        &self,
        texts: &StringViewArray,
        filled: &BooleanBuffer,
        convert: impl Fn(Moment, &str) -> Result<i64>,
    ) -> Result<Int64Array> {
        let mut times = Int64Array::builder(texts.len());
        for (row, is_filled) in filled.iter().enumerate() {
            let moment = if is_filled { self.moment(texts.value(row))? } else { None };
            times.append_option(moment.map(|moment| convert(moment, texts.value(row))).transpose()?);
        }
        Ok(times.finish())
    }

    #[inline]
    fn try_moment(&self, text: &str) -> Option<Moment> {
        let by_pattern = self.reading.pattern.as_ref().and_then(|pattern| pattern.read(text.trim()));
        by_pattern.or_else(|| self.spellings.moment(text))
    }

    /// Reads a date or a time. Returns None for a missing value, and an error for any other text.
    #[inline]
    fn moment(&self, text: &str) -> Result<Option<Moment>> {
        match self.try_moment(text) {
            None if !self.spellings.is_missing(text) => Err(self.unforeseen(text).unwrap_or_else(|| not_a_time(text))),
            moment => Ok(moment),
        }
    }

    fn moment_key(&self, moment: Moment) -> Key {
        let Reading { content, zone, .. } = self.reading;
        let micros = match (content, moment.offset) {
            (Content::WallTimes, None) | (Content::Instants, Some(_)) => moment.micros(),
            (Content::WallTimes, Some(_)) => moment.instant(zone).naive_local().and_utc().timestamp_micros(),
            _ => moment.instant(zone).timestamp_micros(),
        };
        Key::Moment(micros, (moment.wall.and_utc().timestamp_subsec_nanos() % 1000) as u16)
    }

    fn key(&self, text: &str) -> Result<Key> {
        if matches!(self.reading.content, Content::WallTimes | Content::Instants) {
            return Ok(self.moment(text)?.map_or(Key::Blank, |moment| self.moment_key(moment)));
        }
        let trimmed = text.trim();
        if let Some(key) = with_plain(trimmed, self.reading.convention.mark, number_key) {
            return Ok(key);
        }
        if let Some(moment) = self.try_moment(trimmed) {
            return Ok(self.moment_key(moment));
        }
        let is_dash = || self.reading.content == Content::Numbers && types::is_dash(trimmed);
        let has_usual_blanks = self.reading.content != Content::Text && !self.reading.has_own_blanks;
        if has_usual_blanks && (self.spellings.is_missing(trimmed) || is_dash()) {
            return Ok(Key::Blank);
        }
        if self.reading.content == Content::Numbers && trimmed.parse() == Ok(f64::NEG_INFINITY) {
            return Ok(Key::Number(i64::MIN));
        }
        if !trimmed.contains(char::is_numeric) {
            return Ok(Key::Word);
        }
        match parse_clock(trimmed) {
            Some(nanos) => Ok(Key::Clock(nanos)),
            None => self.unforeseen(trimmed).map_or(Ok(Key::Word), Err),
        }
    }

    /// Returns an error if `text` spells a value in a way that the sample did not show.
    fn unforeseen(&self, text: &str) -> Option<Error> {
        if !self.reading.is_from_sample {
            return None;
        }
        let survey = Survey::of([text], &Spellings { infers: true, ..Spellings::default() });
        let hint = match survey.kinds {
            kinds if kinds.moments > 0 => r#"give `dateFormat`, such as dateFormat="dd/MM/yyyy", or use to_timestamp"#,
            kinds if kinds.numbers > 0 && self.reading.content != Content::Text => {
                r#"give decimalMark="," for 1.234,5 or decimalMark="." for 1,234.5"#
            }
            _ => return None,
        };
        let why = if self.reading.is_stream { "a stream's values" } else { "the column's first values" };
        Some(error!("{why} do not show how to read {}", names::shown(text)).hint(hint))
    }
}

fn not_a_time(text: &str) -> Error {
    error!("{} is not a date or a time", names::shown(text))
        .hint("if it is one, give `dateFormat`; if it stands for no value, make it null, as with nullif")
}
