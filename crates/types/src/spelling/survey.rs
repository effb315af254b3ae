//! Looks at all values of a column, to find the one spelling that fits them.

use base::time::{Moment, parse_clock};
use base::{Result, error, names};
use datafusion::arrow::array::{Array, StringViewArray};

use super::date_order::Dates;
use super::marks::looks_like_code;
use super::plain::{Plain, is_plain_date};
use super::{Convention, DecimalMark, Numbers, Spelling, Spellings};

const MARKS: [DecimalMark; 2] = [DecimalMark::Point, DecimalMark::Comma];

/// What a column's source suggests about numbers that fit both decimal marks, such as `1.250` and `1,250`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Presumption {
    /// `1.250` has a decimal point, as in SQL, and `1,250` is ambiguous.
    #[default]
    PlainNumbers,
    /// Commas separate the file's fields, so its decimal mark is the point and `1,250` is 1250.
    DecimalPoint,
    /// The file may come from a place that writes decimal commas, so both are ambiguous.
    Neither,
    /// Some values were a sheet's number cells, so another value's decimal comma says nothing about `1.250`.
    SomePoints,
    /// The files may differ in their marks, so no other value says anything about `1.250` or `1,250`.
    Mixed,
}

impl Presumption {
    pub const ALL: [Self; 5] = [Self::PlainNumbers, Self::DecimalPoint, Self::Neither, Self::SomePoints, Self::Mixed];

    /// Returns what can be presumed of values that come from both sources.
    pub fn weaker(self, other: Self) -> Self {
        match (self, other) {
            _ if self == other => self,
            (Self::Mixed, _) | (_, Self::Mixed) => Self::Mixed,
            (Self::Neither, Self::PlainNumbers) | (Self::PlainNumbers, Self::Neither) => Self::Neither,
            (Self::Neither, _) | (_, Self::Neither) => Self::Mixed,
            (Self::SomePoints, _) | (_, Self::SomePoints) => Self::SomePoints,
            _ => Self::PlainNumbers,
        }
    }

    /// Returns what a plan calls a source with this presumption, which is how an operator learns of it.
    pub fn source_name(self) -> &'static str {
        match self {
            Self::PlainNumbers => "source",
            Self::DecimalPoint => "commas",
            Self::Neither => "semicolons",
            Self::SomePoints => "sheet",
            Self::Mixed => "mixed",
        }
    }
}

/// How many values of each kind a column has.
#[derive(Clone, Copy, Debug, Default)]
pub struct Kinds {
    pub numbers: usize,
    pub moments: usize,
    /// Times without a date.
    pub clocks: usize,
    /// Text such as `n/a`.
    pub null_marks: usize,
    /// All other text that is not blank.
    pub words: usize,
    /// Those of the words that are a dash alone.
    pub dashes: usize,
}

/// What the values of a column have shown so far. Surveys of its parts can be merged in any order.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    pub kinds: Kinds,
    /// The first value that was counted as a word.
    pub word: Option<String>,
    /// Whether some time has an offset or a zone.
    pub has_offsets: bool,
    /// What is spelt by the values that are not numbers and that read the same under every convention.
    fixed: Spelling,
    integers: Spelling,
    dates: Dates,
    numbers: MarkedNumbers,
    /// How many values are NaN or infinite.
    non_finite: usize,
}

/// The numbers that have marks, or are otherwise not plain.
#[derive(Clone, Debug, Default)]
struct MarkedNumbers {
    /// What the numbers spell with each of [`MARKS`], which is `Text` if that mark does not fit.
    by_mark: [Spelling; 2],
    /// The first number that is not plain.
    example: Option<String>,
    /// The first number whose value depends on the mark.
    ambiguous: Option<String>,
    /// How many numbers look like codes, such as phone numbers.
    codes: usize,
}

pub(super) fn keep_first(example: &mut Option<String>, text: &str) {
    example.get_or_insert_with(|| text.to_owned());
}

pub(super) fn join_all<const N: usize>(all: &mut [Spelling; N], others: [Spelling; N]) {
    for (spelling, other) in all.iter_mut().zip(others) {
        *spelling = spelling.and(other);
    }
}

impl Survey {
    pub fn of<'a>(texts: impl IntoIterator<Item = &'a str>, spellings: &Spellings) -> Self {
        let mut survey = Self::default();
        for text in texts {
            survey.add(text, spellings);
        }
        survey
    }

    /// Whether the column is text whatever follows.
    pub fn is_text(&self) -> bool {
        self.fixed == Spelling::Text
    }

    /// Whether the column is text, and enough has been seen to say why.
    pub fn is_settled_as_text(&self) -> bool {
        const ENOUGH: usize = 20;
        self.is_text() && self.kinds.numbers + self.kinds.moments + self.kinds.clocks + self.kinds.words >= ENOUGH
    }

    /// Adds the values of `texts`. With `stops_at_text`, it ends early in a column that is plainly text.
    pub fn add_all(&mut self, texts: &StringViewArray, spellings: &Spellings, stops_at_text: bool) {
        let is_usual = spellings.are_iso() && spellings.convention.mark != Some(DecimalMark::Comma);
        for (row, &view) in texts.views().iter().enumerate() {
            if view as u32 == 0 || texts.is_null(row) {
                continue;
            }
            if is_usual && self.add_plain(texts, row, view) {
                continue;
            }
            if stops_at_text && self.is_settled_as_text() {
                break;
            }
            self.add(texts.value(row), spellings);
        }
    }

    /// Adds a plain date or number that is like an earlier one, which is the usual case, and says whether it did.
    #[inline(always)]
    fn add_plain(&mut self, texts: &StringViewArray, row: usize, view: u128) -> bool {
        if matches!(self.fixed, Spelling::Date) {
            let is_date = is_plain_date(view);
            self.kinds.moments += usize::from(is_date);
            return is_date;
        }
        let Some(number) = Plain::at(texts, row, view) else { return false };
        match (&mut self.integers, &mut self.numbers.by_mark) {
            (Spelling::Number(all), _) if number.is_whole() => *all = all.and(number.numbers()),
            _ if number.is_whole() => return false,
            // The first number that fits both marks is kept as an example.
            _ if self.numbers.ambiguous.is_none() && number.as_thousands().is_some() => return false,
            (_, [Spelling::Number(all), Spelling::Text]) => *all = all.and(number.numbers()),
            (_, [Spelling::Number(with_point), Spelling::Number(with_comma)]) if self.numbers.ambiguous.is_some() => {
                let Some(thousands) = number.as_thousands() else { return false };
                *with_point = with_point.and(number.numbers());
                *with_comma = with_comma.and(thousands.numbers());
            }
            _ => return false,
        }
        self.kinds.numbers += 1;
        true
    }

    pub fn add(&mut self, text: &str, spellings: &Spellings) {
        let text = text.trim();
        if text.is_empty() {
            return;
        }
        if matches!(self.fixed, Spelling::Boolean) && matches!(Spelling::of_word(text), Spelling::Boolean) {
            return self.add_typed(Spelling::Boolean);
        }
        let plain = Plain::of(text).filter(|_| spellings.are_iso());
        if let Some(number) = plain.filter(Plain::is_whole) {
            return self.add_typed(Spelling::Number(number.numbers()));
        }
        if plain.is_none() {
            if let Some(moment) = spellings.moment(text) {
                return self.add_moment(&moment);
            }
            if spellings.is_missing(text) {
                self.kinds.null_marks += 1;
                return;
            }
            if spellings.infers
                && spellings.are_iso()
                && let Some(moment) = self.dates.add(text)
            {
                self.has_offsets |= moment.offset.is_some();
                self.kinds.moments += 1;
                return;
            }
        }
        if !self.add_number(text, spellings) {
            self.add_word(text);
        }
    }

    pub fn add_moment(&mut self, moment: &Moment) {
        self.fixed = self.fixed.and(Spelling::of_moment(moment));
        self.has_offsets |= moment.offset.is_some();
        self.kinds.moments += 1;
    }

    /// Adds a value that its source has given a type, such as a workbook's date cell. Its text is plain.
    pub fn add_typed(&mut self, spelling: Spelling) {
        match spelling {
            Spelling::Number(Numbers { scale: 1.., .. }) => {
                join_all(&mut self.numbers.by_mark, [spelling, Spelling::Text]);
            }
            Spelling::Number(_) => self.integers = self.integers.and(spelling),
            _ => self.fixed = self.fixed.and(spelling),
        }
        match spelling {
            Spelling::Number(_) => self.kinds.numbers += 1,
            Spelling::Date | Spelling::Timestamp | Spelling::Instant => self.kinds.moments += 1,
            _ => self.kinds.words += 1,
        }
    }

    fn add_number(&mut self, text: &str, spellings: &Spellings) -> bool {
        if ["nan", "inf", "infinity"].iter().any(|word| word.eq_ignore_ascii_case(text.trim_start_matches('-'))) {
            self.non_finite += 1;
            return true;
        }
        if text.starts_with(char::is_alphabetic) {
            return false;
        }
        let is_plain = Spelling::of_digits(text).is_some();
        let respelt = MARKS.map(|mark| match spellings.convention.mark {
            Some(given) if given != mark => None,
            None if !spellings.infers => (is_plain && mark == DecimalMark::Point).then(|| text.to_owned()),
            _ => mark.plain(text),
        });
        let read = respelt.each_ref().map(|plain| Spelling::of_digits(plain.as_deref()?));
        if read == [None, None] {
            return false;
        }
        // A code such as `007` makes the column text, and is a number where text is ordered.
        if read.contains(&Some(Spelling::Text)) {
            self.fixed = Spelling::Text;
        }
        let numbers = &mut self.numbers;
        let sizes = [0, 1].map(|at| read[at].and(respelt[at].as_deref()).map_or(Spelling::Text, Spelling::of_number));
        join_all(&mut numbers.by_mark, sizes);
        if !is_plain {
            keep_first(&mut numbers.example, text);
            numbers.codes += usize::from(spellings.convention.mark.is_none() && looks_like_code(text));
        }
        if read[0].is_some() && read[1].is_some() && respelt[0] != respelt[1] {
            keep_first(&mut numbers.ambiguous, text);
        }
        self.kinds.numbers += 1;
        true
    }

    fn add_word(&mut self, text: &str) {
        if parse_clock(text).is_some() {
            self.kinds.clocks += 1;
        } else {
            self.kinds.words += 1;
            self.kinds.dashes += usize::from(super::is_dash(text));
            keep_first(&mut self.word, text);
        }
        self.fixed = self.fixed.and(Spelling::of_word(text));
    }

    pub fn merge(&mut self, other: Self) {
        let (kinds, numbers) = (&mut self.kinds, &mut self.numbers);
        kinds.numbers += other.kinds.numbers;
        kinds.moments += other.kinds.moments;
        kinds.clocks += other.kinds.clocks;
        kinds.null_marks += other.kinds.null_marks;
        kinds.words += other.kinds.words;
        kinds.dashes += other.kinds.dashes;
        self.word = self.word.take().or(other.word);
        self.fixed = self.fixed.and(other.fixed);
        self.integers = self.integers.and(other.integers);
        self.has_offsets |= other.has_offsets;
        self.non_finite += other.non_finite;
        self.dates.merge(other.dates);
        join_all(&mut numbers.by_mark, other.numbers.by_mark);
        numbers.example = numbers.example.take().or(other.numbers.example);
        numbers.ambiguous = numbers.ambiguous.take().or(other.numbers.ambiguous);
        numbers.codes += other.numbers.codes;
    }

    /// Whether some value can be read only once the column's convention is known.
    pub fn needs_convention(&self) -> bool {
        !self.dates.is_empty() || self.numbers.example.is_some()
    }

    /// Whether the numbers fit only a decimal comma.
    pub fn has_decimal_commas(&self) -> bool {
        matches!(self.numbers.by_mark, [Spelling::Text, Spelling::Number(_)]) && !self.is_text()
    }

    /// Finds the convention that fits all values. It is an error if none does, or if two do and disagree.
    pub fn convention(&self, presumption: Presumption) -> Result<Convention> {
        Ok(Convention { order: self.dates.order()?, mark: self.numbers.mark(presumption)? })
    }

    /// Returns what the numbers alone spell under a convention, whether or not some are padded like codes.
    pub fn number_spelling(&self, convention: Convention) -> Spelling {
        self.integers.and(self.numbers.by_mark[usize::from(convention.mark == Some(DecimalMark::Comma))])
    }

    /// Returns what all values spell under a convention.
    pub fn spelling(&self, convention: Convention) -> Spelling {
        let dates = convention.order.map_or(Spelling::Nothing, |order| self.dates.spelling(order));
        match self.fixed.and(dates).and(self.number_spelling(convention)) {
            Spelling::Number(_) if self.numbers.codes == self.kinds.numbers => Spelling::Text,
            Spelling::Number(numbers) if self.non_finite > 0 && numbers.fit_doubles => {
                Spelling::Number(Numbers { bits: 128, ..numbers })
            }
            _ if self.non_finite > 0 => Spelling::Text,
            Spelling::Boolean if self.kinds.null_marks > 0 => Spelling::Text,
            spelling => spelling,
        }
    }
}

impl MarkedNumbers {
    /// Returns None if the numbers say nothing about the mark and there is no presumption.
    fn mark(&self, presumption: Presumption) -> Result<Option<DecimalMark>> {
        let refuse = |example: &str, what: &str| {
            error!("numbers such as {} {what}", names::shown(example))
                .hint(r#"give decimalMark="," for 1.234,5 or decimalMark="." for 1,234.5"#)
        };
        let [point, comma] = self.by_mark.map(|spelling| spelling != Spelling::Text);
        match (point, comma, &self.ambiguous) {
            (false, true, Some(example)) if presumption == Presumption::SomePoints => {
                Err(error!("{} may be a number cell, or text with a thousands mark", names::shown(example))
                    .hint(r#"load the sheet with inferSchema="true" and decimalMark=",", which tells them apart"#))
            }
            (.., Some(example)) if presumption == Presumption::Mixed && (point || comma) => {
                Err(refuse(example, "can be read in two ways, and the files may differ in their decimal marks")
                    .hint("load each kind of file by itself, or give `decimalMark` if they all have the same one"))
            }
            (true, false, _) => Ok(Some(DecimalMark::Point)),
            (false, true, _) => Ok(Some(DecimalMark::Comma)),
            (false, false, _) => {
                Err(refuse(self.example.as_deref().unwrap_or_default(), "have another decimal mark than the others"))
            }
            _ if presumption == Presumption::DecimalPoint => Ok(Some(DecimalMark::Point)),
            (.., None) => Ok(self.example.is_some().then_some(DecimalMark::Point)),
            _ if presumption != Presumption::Neither && self.example.is_none() => Ok(None),
            (.., Some(example)) => Err(refuse(example, "can have a decimal mark or a thousands mark")),
        }
    }
}
