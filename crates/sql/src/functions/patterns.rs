//! `like`, and Java's regular expressions.

use std::cell::RefCell;
use std::rc::Rc;

use base::{Result, bail, error};
use datafusion::logical_expr::{Expr, Like};
use fancy_regex::Regex;

use super::Wants::Text;
use super::rowwise::{Compiled, rowwise};
use super::{Call, Function, scalar};
use crate::value::Value;

type Expression = Rc<Java>;

pub const FUNCTIONS: &[Function] = &[
    scalar("like ilike", like),
    rowwise!("#like_as_regex", (pattern: &str, escape: &str, flags: &str) -> String { like_as_regex(pattern, escape, flags)? }),
    rowwise!("rlike regexp regexp_like", (text: &str, regex: Expression) -> bool { regex.0.is_match(text)? }),
    rowwise!("regexp_count", (text: &str, regex: Expression) -> i32 { regex.groups(text, 0)?.len() as i32 }),
    rowwise!("regexp_substr", (text: &str, regex: Expression) -> &str {
        regex.0.find(text)?.map(|found| found.as_str()).filter(|found| !found.is_empty())
    }),
    rowwise!("regexp_instr", (text: &str, regex: Expression, _group: i32 = 0) -> i32 {
        regex.0.find(text)?.map_or(0, |found| text[..found.start()].chars().count() as i32 + 1)
    }),
    rowwise!("regexp_extract", (text: &str, regex: Expression, group: i32 = 1) -> &str {
        match regex.0.captures(text)? {
            Some(found) => found.get(regex.group(group)?).map_or("", |group| group.as_str()),
            None => "",
        }
    }),
    rowwise!("regexp_extract_all", (text: &str, regex: Expression, group: i32 = 1) -> Vec<&str> { regex.groups(text, group)? }),
    rowwise!("regexp_replace", (text: &str, regex: Expression, replacement: &str, position: i32 = 1) -> String {
        if position < 1 {
            bail!("regexp_replace counts positions from 1");
        }
        match text.char_indices().map(|(at, _)| at).chain(text.is_empty().then_some(0)).nth(position as usize - 1) {
            Some(start) => text[..start].to_owned() + &regex.replace(&text[start..], replacement)?,
            None => text.to_owned(),
        }
    }),
    rowwise!("#pair_parts", (text: &str, between: Expression, within: Expression, part: i32) -> Vec<Option<&str>> {
        between.split(text, -1)?.into_iter().map(|pair| Ok(within.split(pair, 2)?.get(part as usize).copied())).collect::<Result<Vec<_>>>()?
    }),
    rowwise!("split", (text: &str, regex: Expression, limit: i32 = -1) -> Vec<&str> { regex.split(text, limit)? }),
];

fn like(call: Call) -> Result<Value> {
    let is_folded = call.name == "ilike";
    let call = call.defaults(2, ["\\".into()]);
    let [text, pattern, escape] = call.take([Text, Text, Text])?;
    if let (Some(constant), Some("\\")) = (pattern.literal_text(), escape.literal_text()) {
        like_as_regex(constant, "\\", "")?;
        return Ok(Value::boolean(Expr::Like(Like::new(
            false,
            Box::new(text.expr),
            Box::new(pattern.expr),
            None,
            is_folded,
        ))));
    }
    let regex = call.site.call("#like_as_regex", vec![pattern, escape, if is_folded { "is" } else { "s" }.into()])?;
    call.site.call("rlike", vec![text, regex])
}

fn like_as_regex(pattern: &str, escape: &str, flags: &str) -> Result<String> {
    let escape: char = escape.parse().map_err(|_| error!("an escape is one character"))?;
    let literal = |c: char| fancy_regex::escape(c.encode_utf8(&mut [0; 4])).into_owned();
    let mut regex = format!(r"(?{flags})\A");
    let mut chars = pattern.chars();
    while let Some(c) = chars.next() {
        regex += &match c {
            _ if c == escape => match chars.next() {
                Some(next) if ['%', '_', escape].contains(&next) => literal(next),
                _ => bail!("in the pattern `{pattern}`, `{escape}` must stand before `%`, `_` or itself"),
            },
            '%' => ".*".into(),
            '_' => ".".into(),
            _ => literal(c),
        };
    }
    Ok(regex + r"\z")
}

pub struct Java(Regex);

/// Java's classes know only ASCII, and its `$` also matches before a last line break.
fn translate(java: &str) -> String {
    const CLASSES: [(&str, &str); 14] = [
        ("d", "digit"),
        ("w", "word"),
        ("s", "space"),
        ("p{Alpha}", "alpha"),
        ("p{Digit}", "digit"),
        ("p{Alnum}", "alnum"),
        ("p{Upper}", "upper"),
        ("p{Lower}", "lower"),
        ("p{Punct}", "punct"),
        ("p{Space}", "space"),
        ("p{Blank}", "blank"),
        ("p{XDigit}", "xdigit"),
        ("p{Cntrl}", "cntrl"),
        ("p{Print}", "print"),
    ];
    let (mut regex, mut rest, mut depth) = (String::new(), java, 0);
    while let Some(c) = rest.chars().next() {
        rest = &rest[c.len_utf8()..];
        let letter = rest.chars().next().filter(|_| c == '\\');
        let is_class = |(name, _): &&(&str, &str)| {
            letter.is_some_and(|letter| {
                name.starts_with(letter.to_ascii_lowercase()) && rest[1..].starts_with(&name[1..])
            })
        };
        match (c, letter, CLASSES.iter().find(is_class)) {
            (_, Some(letter), Some((name, class))) => {
                regex += &format!("[[:{}{class}:]]", if letter.is_uppercase() { "^" } else { "" });
                rest = &rest[name.len()..];
            }
            (_, Some('Q'), _) => {
                let (quoted, after) = rest[1..].split_once(r"\E").unwrap_or((&rest[1..], ""));
                (regex, rest) = (regex + &fancy_regex::escape(quoted), after);
            }
            (_, Some(letter), _) => {
                // Before these two, a backslash would mean a word's edge.
                regex.extend((!"<>".contains(letter)).then_some(c).into_iter().chain([letter]));
                rest = &rest[letter.len_utf8()..];
            }
            ('.', ..) if depth == 0 && !java.contains("(?") => regex += r"[^\n\r\x{85}\x{2028}\x{2029}]",
            ('$', ..) if depth == 0 && !java.contains("(?m") => regex += r"(?=\r?\n?\z)",
            _ => {
                depth = (depth + i32::from(c == '[') - i32::from(c == ']')).max(0);
                regex.push(c);
            }
        }
    }
    regex
}

impl Compiled for Java {
    fn compile(text: &str) -> Result<Self> {
        // A clone shares the compiled program, which would otherwise be made again for every batch.
        thread_local!(static RECENT: RefCell<Vec<(String, Regex)>> = const { RefCell::new(Vec::new()) });
        const MOST_RECENT: usize = 64;
        RECENT.with_borrow_mut(|recent| {
            if let Some((_, regex)) = recent.iter().find(|(known, _)| known == text) {
                return Ok(Self(regex.clone()));
            }
            // Java has no such classes, and ignores the case of ASCII letters alone.
            if text.contains("[:") && text.contains(":]")
                || (text.contains("(?i")
                    && text
                        .chars()
                        .any(|c| !c.is_ascii() && c.is_alphabetic() && c.to_lowercase().ne(c.to_uppercase())))
            {
                return Err(error!("`{text}` is not supported")
                    .hint(r"write \p{Alpha} for [:alpha:], and lower() in place of (?i) for letters outside ASCII"));
            }
            let regex = Regex::new(&translate(text))
                .map_err(|error| error!("`{text}` is not a regular expression: {error}"))?;
            recent.truncate(MOST_RECENT);
            recent.insert(0, (text.to_owned(), regex.clone()));
            Ok(Self(regex))
        })
    }
}

impl Java {
    fn group(&self, group: i32) -> Result<usize> {
        let count = self.0.captures_len();
        usize::try_from(group)
            .ok()
            .filter(|group| *group < count)
            .ok_or_else(|| error!("the regular expression has {} groups, and no group {group}", count - 1))
    }

    /// Unlike Rust, Java finds an empty match directly after another match.
    fn each(&self, text: &str, mut visit: impl FnMut(std::ops::Range<usize>) -> Result<bool>) -> Result<()> {
        let mut from = 0;
        while from <= text.len()
            && let Some(found) = self.0.find_from_pos(text, from)?
            && visit(found.range())?
        {
            from = found.end()
                + if found.range().is_empty() {
                    text[found.end()..].chars().next().map_or(1, char::len_utf8)
                } else {
                    0
                };
        }
        Ok(())
    }

    fn group_at<'t>(&self, text: &'t str, found: &std::ops::Range<usize>, group: i32) -> Result<&'t str> {
        if group == 0 {
            return Ok(&text[found.clone()]);
        }
        let group = self.group(group)?;
        Ok(self
            .0
            .captures_from_pos(text, found.start)?
            .and_then(|groups| groups.get(group))
            .map_or("", |group| group.as_str()))
    }

    fn groups<'t>(&self, text: &'t str, group: i32) -> Result<Vec<&'t str>> {
        let mut all = Vec::new();
        self.each(text, |found| self.group_at(text, &found, group).map(|group| all.push(group)).map(|()| true))?;
        Ok(all)
    }

    fn replace(&self, text: &str, replacement: &str) -> Result<String> {
        let (mut result, mut copied) = (String::new(), 0);
        self.each(text, |found| {
            result += &text[copied..found.start];
            copied = found.end;
            let mut chars = replacement.chars().peekable();
            while let Some(c) = chars.next() {
                match c {
                    '\\' => result.push(chars.next().ok_or_else(|| error!("the replacement ends with a backslash"))?),
                    '$' => {
                        let digit = |c: &char| c.to_digit(10).map(|digit| digit as i32);
                        let mut group = chars.next().as_ref().and_then(digit).ok_or_else(|| {
                            error!("in a replacement, `$` needs a group's number").hint(r"write a dollar sign as \\$")
                        })?;
                        while let Some(longer) = chars
                            .peek()
                            .and_then(digit)
                            .map(|digit| group * 10 + digit)
                            .filter(|longer| self.group(*longer).is_ok())
                        {
                            (group, _) = (longer, chars.next());
                        }
                        result += self.group_at(text, &found, group)?;
                    }
                    _ => result.push(c),
                }
            }
            Ok(true)
        })?;
        Ok(result + &text[copied..])
    }

    fn split<'t>(&self, text: &'t str, limit: i32) -> Result<Vec<&'t str>> {
        let (mut parts, mut start) = (Vec::new(), 0);
        self.each(text, |found| {
            let has_room = limit <= 0 || parts.len() + 1 < limit as usize;
            let is_edge = found.end == 0 || (self.0.as_str().is_empty() && found.end == text.len());
            if has_room && !is_edge {
                parts.push(&text[start..found.start]);
                start = found.end;
            }
            Ok(has_room)
        })?;
        parts.push(&text[start..]);
        Ok(parts)
    }
}
