//! Java's date patterns, such as `yyyy-MM-dd HH:mm`, in English.

use std::fmt::Write;

use chrono::{Datelike, NaiveDate, NaiveDateTime, Timelike};
use serde::{Deserialize, Serialize};

use super::{DateOrder, Moment, Scan};
use crate::options::Value;
use crate::{Result, Text, error};

pub(super) const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub(super) const DAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pattern(Vec<Part>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Part {
    Literal(char),
    /// A pattern letter, and how often it is repeated.
    Field(char, usize),
    /// A section in square brackets, which the text may leave out.
    Optional(Pattern),
}

impl Part {
    fn number(&self) -> Option<(char, usize)> {
        match *self {
            Self::Field(letter, count) if "ydDHhKkmsS".contains(letter) || ("ML".contains(letter) && count < 3) => {
                Some((letter, count))
            }
            _ => None,
        }
    }
}

/// The fields that a text has given so far, by pattern letter.
#[derive(Clone, Copy)]
struct Fields([Option<i32>; 12]);

/// Returns where [`Fields`] keeps a letter that [`read_field`] gives.
#[inline]
const fn slot(letter: char) -> usize {
    match letter {
        'y' => 0,
        'M' => 1,
        'd' => 2,
        'D' => 3,
        'E' => 4,
        'H' => 5,
        'K' => 6,
        'm' => 7,
        's' => 8,
        'S' => 9,
        'a' => 10,
        _ => 11,
    }
}

impl Value for Pattern {
    fn parse(text: &Text) -> Result<Self> {
        Self::new(text)
    }
}

impl Pattern {
    pub fn new(pattern: &str) -> Result<Self> {
        let refuse = |what: String| error!("the date pattern `{pattern}` has {what}");
        let mut sections = vec![Vec::new()];
        let mut chars = pattern.chars().peekable();
        let mut quoted = false;
        while let Some(c) = chars.next() {
            let part = match c {
                '\'' if chars.next_if_eq(&'\'').is_some() => Part::Literal('\''),
                '\'' => {
                    quoted = !quoted;
                    continue;
                }
                _ if quoted => Part::Literal(c),
                '[' if sections.len() < 8 => {
                    sections.push(Vec::new());
                    continue;
                }
                ']' if sections.len() > 1 => Part::Optional(Self(sections.pop().unwrap_or_default())),
                _ if c.is_ascii_alphabetic() || "[]{}#".contains(c) => {
                    let count = 1 + std::iter::from_fn(|| chars.next_if_eq(&c)).count();
                    let max = match c {
                        'a' | 'F' => 1,
                        'd' | 'H' | 'h' | 'K' | 'k' | 'm' | 's' => 2,
                        'D' | 'X' | 'x' | 'Z' => 3,
                        'M' | 'L' | 'E' | 'G' | 'Q' | 'q' => 4,
                        'y' => 6,
                        'S' => 9,
                        _ => 0,
                    };
                    if count > max {
                        return Err(refuse(format!("`{}`, which is not supported", c.to_string().repeat(count)))
                            .hint("the letters are G y Q M d D E F H h m s S a X Z; put other text in single quotes"));
                    }
                    Part::Field(c, count)
                }
                _ => Part::Literal(c),
            };
            if let Some(section) = sections.last_mut() {
                section.push(part);
            }
        }
        match (sections.pop(), sections.is_empty() && !quoted) {
            (Some(parts), true) => Ok(Self(parts)),
            _ => Err(refuse("a quote or a bracket that is not closed".into())),
        }
    }

    /// Returns the order of the pattern's day and month, if its year comes after them.
    pub fn date_order(&self) -> Option<DateOrder> {
        let letters = self.0.iter().filter_map(|part| match part {
            Part::Field(letter @ ('y' | 'M' | 'd'), _) => Some(*letter),
            _ => None,
        });
        match letters.collect::<String>().as_str() {
            "dMy" => Some(DateOrder::Dmy),
            "Mdy" => Some(DateOrder::Mdy),
            _ => None,
        }
    }

    /// Whether the pattern writes the offset from UTC.
    pub fn has_offset(&self) -> bool {
        "XxZ".chars().any(|letter| self.has(letter))
    }

    fn has(&self, letter: char) -> bool {
        self.0.iter().any(|part| match part {
            Part::Field(own, _) => *own == letter,
            Part::Optional(section) => section.has(letter),
            Part::Literal(_) => false,
        })
    }

    /// Returns the numeric fields that directly follow the part at `at`, each as its letter and its count.
    fn numbers_after(&self, at: usize) -> impl Iterator<Item = (char, usize)> {
        self.0[at + 1..].iter().map_while(Part::number)
    }

    /// Returns the reason why Spark cannot parse text with this pattern, or None if it can.
    pub fn unreadable_by_spark(&self) -> Option<&'static str> {
        let varies = |(letter, count): (char, usize)| count == 1 || letter == 'S' || (letter == 'y' && count != 2);
        let is_ambiguous =
            |(at, part): (usize, &Part)| part.number().is_some_and(varies) && self.numbers_after(at).any(varies);
        match self.0.iter().enumerate().any(is_ambiguous) {
            true => {
                Some("two numbers of no fixed width run together; put a separator into the text, as with `overlay`")
            }
            false => "EFQqG".chars().any(|letter| self.has(letter)).then_some("E, F, G and Q are for writing alone"),
        }
    }

    pub fn format(&self, wall: NaiveDateTime, offset: i32, out: &mut String) {
        for part in &self.0 {
            match *part {
                Part::Literal(c) => out.push(c),
                Part::Optional(ref section) => section.format(wall, offset, out),
                // Only beside an era do years before the year 1 count upwards.
                Part::Field('y', count) if !(1..=9999).contains(&wall.year()) && count != 2 && !self.has('G') => {
                    let is_too_wide = count >= 4 && wall.year() >= 10i32.pow(count as u32);
                    out.push_str(if wall.year() < 0 {
                        "-"
                    } else if is_too_wide {
                        "+"
                    } else {
                        ""
                    });
                    _ = write!(out, "{:0count$}", wall.year().abs());
                }
                Part::Field(letter, count) => format_field(letter, count, wall, offset, out),
            }
        }
    }

    /// Reads the whole of `text`. Fields that the pattern lacks are those of 1970-01-01 00:00:00.
    pub fn read(&self, text: &str) -> Option<Moment> {
        let mut scan = Scan(text.as_bytes());
        let mut fields = Fields([None; 12]);
        self.read_fields(&mut scan, &mut fields).filter(|()| scan.0.is_empty())?;
        let field = |letter: char| fields.0[slot(letter)];
        let or = |letter, default| field(letter).map_or(default, |value| value as u32);
        let year = field('y').unwrap_or(1970);
        let date = match field('D') {
            Some(day) => NaiveDate::from_yo_opt(year, day as u32)?,
            None => NaiveDate::from_ymd_opt(year, or('M', 1), or('d', 1))?,
        };
        let hour = or('H', or('K', 0) + 12 * or('a', 0));
        let agrees = field('E').is_none_or(|day| day as u32 == date.weekday().num_days_from_monday())
            && field('M').is_none_or(|month| month as u32 == date.month())
            && field('d').is_none_or(|day| day as u32 == date.day())
            && field('a').is_none_or(|half| half as u32 == hour / 12);
        let wall = date.and_hms_nano_opt(hour, or('m', 0), or('s', 0), or('S', 0)).filter(|_| agrees)?;
        Some(Moment { wall, offset: field('X'), has_time: field('H').or(field('K')).is_some() })
    }

    fn read_fields(&self, scan: &mut Scan, fields: &mut Fields) -> Option<()> {
        for (at, part) in self.0.iter().enumerate() {
            match *part {
                Part::Literal(c @ ('-' | '/' | ':' | ' ' | '.')) => _ = scan.any(&[c as u8])?,
                Part::Literal(c) => _ = scan.word([c.encode_utf8(&mut [0; 4]) as &str].into_iter())?,
                Part::Optional(ref section) => {
                    let before = (scan.0, *fields);
                    if section.read_fields(scan, fields).is_none() {
                        (scan.0, *fields) = before;
                    }
                }
                Part::Field(letter, count) => {
                    // A number of no fixed width leaves enough digits for the numbers that directly follow it.
                    let digits = || scan.0.iter().take_while(|byte| byte.is_ascii_digit()).count();
                    let room = match count {
                        1 => digits().saturating_sub(self.numbers_after(at).map(|(_, count)| count).sum()),
                        _ => usize::MAX,
                    };
                    let (letter, value) = read_field(letter, count, room, scan)?;
                    fields.0[slot(letter)] = Some(value);
                }
            }
        }
        Some(())
    }
}

fn spelt(name: &str, count: usize) -> &str {
    if count == 4 { name } else { &name[..3] }
}

fn format_field(letter: char, count: usize, wall: NaiveDateTime, offset: i32, out: &mut String) {
    let number = match letter {
        'y' if count == 2 => wall.year().rem_euclid(100) as u32,
        'y' => wall.year_ce().1,
        'M' | 'L' if count > 2 => return out.push_str(spelt(MONTHS[wall.month0() as usize], count)),
        'M' | 'L' => wall.month(),
        'd' => wall.day(),
        'D' => wall.ordinal(),
        'E' => return out.push_str(spelt(DAYS[wall.weekday().num_days_from_monday() as usize], count)),
        'G' if count == 4 => return out.push_str(if wall.year() > 0 { "Anno Domini" } else { "Before Christ" }),
        'G' => return out.push_str(if wall.year() > 0 { "AD" } else { "BC" }),
        'F' => wall.day0() % 7 + 1,
        'Q' | 'q' if count == 3 => return out.push_str(&format!("Q{}", wall.quarter())),
        'Q' | 'q' if count == 4 => {
            return out.extend([["1st", "2nd", "3rd", "4th"][wall.month0() as usize / 3], " quarter"]);
        }
        'Q' | 'q' => wall.quarter(),
        'H' => wall.hour(),
        'k' => (wall.hour() + 23) % 24 + 1,
        'h' => wall.hour12().1,
        'K' => wall.hour() % 12,
        'm' => wall.minute(),
        's' => wall.second(),
        'S' => wall.nanosecond() / 10u32.pow(9 - count as u32),
        'a' => return out.push_str(if wall.hour() < 12 { "AM" } else { "PM" }),
        'X' if offset == 0 => return out.push('Z'),
        _ => {
            let (hours, minutes) = (offset.abs() / 3600, offset.abs() / 60 % 60);
            _ = write!(out, "{}{hours:02}", if offset < 0 { '-' } else { '+' });
            if letter == 'Z' || count > 1 || minutes > 0 {
                _ = write!(out, "{}{minutes:02}", if letter != 'Z' && count == 3 { ":" } else { "" });
            }
            return;
        }
    };
    let digit = |place: u32| char::from(b'0' + (number / place % 10) as u8);
    match (count, number) {
        (2, ..100) => out.extend([digit(10), digit(1)]),
        (4, ..10_000) => out.extend([digit(1000), digit(100), digit(10), digit(1)]),
        _ => _ = write!(out, "{number:0count$}"),
    }
}

/// Reads one field. Returns the letter that stands for all fields of its kind, and the value.
fn read_field(letter: char, count: usize, room: usize, scan: &mut Scan) -> Option<(char, i32)> {
    let mut number = |max: usize| scan.digits(count, max.min(room).max(count)).map(|number| number as i32);
    let within = |range: std::ops::RangeInclusive<i32>| move |value: &i32| range.contains(value);
    Some(match letter {
        'y' if count == 2 => ('y', 2000 + number(2)?),
        'y' => ('y', number(4)?),
        'M' | 'L' if count > 2 => ('M', 1 + scan.word(MONTHS.iter().map(|name| spelt(name, count)))?),
        'M' | 'L' => ('M', number(2)?),
        'D' => ('D', number(3)?),
        'E' => ('E', scan.word(DAYS.iter().map(|name| spelt(name, count)))?),
        'k' => ('H', number(2).filter(within(1..=24))? % 24),
        'h' => ('K', number(2).filter(within(1..=12))? % 12),
        'K' => ('K', number(2).filter(within(0..=11))?),
        'S' => ('S', scan.fraction(count)? as i32),
        'a' => ('a', scan.word(["AM", "PM"].into_iter())?),
        'X' | 'x' | 'Z' => {
            if letter == 'X' && scan.any(b"Z").is_some() {
                return Some(('X', 0));
            }
            let (before, offset) = (scan.0, scan.offset()?);
            let has_colon = before[..before.len() - scan.0.len()].contains(&b':');
            (has_colon == (letter != 'Z' && count == 3)).then_some(('X', offset))?
        }
        'F' | 'Q' | 'q' | 'G' => return None,
        _ => (letter, number(2)?),
    })
}

impl Scan<'_> {
    /// Consumes the first of `words` that comes next, ignoring case, and returns its index.
    pub(super) fn word<'a>(&mut self, words: impl Iterator<Item = &'a str>) -> Option<i32> {
        words.zip(0..).find_map(|(word, position)| {
            let (head, rest) = self.0.split_at_checked(word.len())?;
            if !head.eq_ignore_ascii_case(word.as_bytes()) {
                return None;
            }
            self.0 = rest;
            Some(position)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_reads_what_it_writes() {
        let wall = Moment::parse("2024-03-09 17:05:07.25").unwrap().wall;
        let pattern = Pattern::new("EEE, d MMMM yyyy 'at' hh:mm:ss.SSS a XXX").unwrap();
        let mut text = String::new();
        pattern.format(wall, 19_800, &mut text);
        assert_eq!(text, "Sat, 9 March 2024 at 05:05:07.250 PM +05:30");
        assert_eq!(pattern.read(&text), Some(Moment { wall, offset: Some(19_800), has_time: true }));
    }

    #[test]
    fn a_section_in_brackets_may_be_absent() {
        let pattern = Pattern::new("yyyyMMdd[ HH:mm]").unwrap();
        assert_eq!(pattern.read("20240309"), Moment::parse("2024-03-09"));
        assert_eq!(pattern.read("20240309 17:05"), Moment::parse("2024-03-09 17:05"));
        assert_eq!(pattern.read("20240309 17"), None);
        assert!(Pattern::new("YYYY-MM-dd").is_err());
    }
}
