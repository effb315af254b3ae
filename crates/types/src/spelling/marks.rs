//! Numbers as spreadsheets and reports show them, such as `1,234.5`, `1.234,5`, `1 234,5` and `(12.50)`.

use std::borrow::Cow;

use base::choice;
use serde::{Deserialize, Serialize};

choice! {
    #[derive(Serialize, Deserialize)]
    pub enum DecimalMark {
        Point = ".",
        Comma = ",",
    }
}

const OTHER_THOUSANDS_MARKS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];

impl DecimalMark {
    /// Respells a number with a point and no thousands marks. Returns None if a mark is out of place; the result may
    /// still be no number.
    pub fn plain(self, text: &str) -> Option<String> {
        let (mark, other) = if self == Self::Comma { (',', '.') } else { ('.', ',') };
        let text = text.trim();
        let text: Cow<str> = if text.is_ascii() { text.into() } else { text.chars().map(in_ascii).collect() };
        let (sign, size) = split_sign(&text);
        let (whole, fraction) = size.split_once(mark).unwrap_or((size, ""));
        if size.ends_with(',') {
            return None;
        }
        let point = if fraction.is_empty() { "" } else { "." };
        let Some(separator) = whole.chars().find(|c| *c == other || OTHER_THOUSANDS_MARKS.contains(c)) else {
            return Some([sign, whole, point, fraction].concat());
        };
        let groups: Vec<_> = whole.split(separator).collect();
        let is_grouped = (1..=3).contains(&groups[0].len())
            && !groups[0].starts_with('0')
            && groups[1..].iter().all(|group| group.len() == 3)
            && groups.iter().all(|group| group.bytes().all(|byte| byte.is_ascii_digit()));
        is_grouped.then(|| format!("{sign}{}{point}{fraction}", groups.concat()))
    }
}

/// Replaces the typographic minus and full-width digits.
fn in_ascii(c: char) -> char {
    match c {
        '−' | '－' => '-',
        '．' => '.',
        '０'..='９' => char::from(b'0' + (c as u32 - '０' as u32) as u8),
        _ => c,
    }
}

/// Accountants put a negative amount in brackets, or its minus last. Without a mark, `(1)` and `1-` are codes.
fn split_sign(text: &str) -> (&str, &str) {
    let in_brackets = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    let in_accounts = in_brackets.or(text.strip_suffix('-')).filter(|size| size.contains(['.', ',']));
    match text.strip_prefix('-').or(in_accounts) {
        Some(size) => ("-", size),
        None => ("", text),
    }
}

/// Whether a number with thousands marks looks like a phone number (`555 123 456`) or an IP address.
pub fn looks_like_code(text: &str) -> bool {
    let is_phone = text.len() > 3 && text.split(' ').all(|group| group.len() == 3 && group.parse::<u16>().is_ok());
    is_phone || text.parse::<std::net::Ipv4Addr>().is_ok()
}
