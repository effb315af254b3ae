//! Java's regular expressions, rewritten for Rust's.

use std::cell::RefCell;

use base::{Result, bail, error};
use fancy_regex::Regex;

use super::rowwise::Compiled;

/// The characters that end a line.
const BREAKS: &str = r"\n\r\x{85}\x{2028}\x{2029}";
const END: &str = r"(?=(?:\r\n|(?<!\r)\n|[\r\x{85}\x{2028}\x{2029}])?\z)";
const LINE_END: &str = r"(?=(?<!\r)\n|[\r\x{85}\x{2028}\x{2029}]|\z)";
const LINE_START: &str = r"(?:\A|(?<=[\n\x{85}\x{2028}\x{2029}])|(?<=\r)(?!\n))(?!\z)";

/// Each escape with the character class that it stands for. A capital letter negates the class. Java's `\d`, `\w`, `\s`
/// and POSIX classes match only ASCII.
const CLASSES: [(&str, &str); 18] = [
    ("d", "[:digit:]"),
    ("w", "[:word:]"),
    ("s", "[:space:]"),
    ("h", r"\x20\t\xA0\x{1680}\x{180e}\x{2000}-\x{200a}\x{202f}\x{205f}\x{3000}"),
    ("v", r"\n-\r\x{85}\x{2028}\x{2029}"),
    ("p{Alpha}", "[:alpha:]"),
    ("p{Digit}", "[:digit:]"),
    ("p{Alnum}", "[:alnum:]"),
    ("p{Upper}", "[:upper:]"),
    ("p{Lower}", "[:lower:]"),
    ("p{Punct}", "[:punct:]"),
    ("p{Space}", "[:space:]"),
    ("p{Blank}", "[:blank:]"),
    ("p{XDigit}", "[:xdigit:]"),
    ("p{Cntrl}", "[:cntrl:]"),
    ("p{Print}", "[:print:]"),
    ("p{Graph}", "[:graph:]"),
    ("p{ASCII}", "[:ascii:]"),
];

struct Translation<'a> {
    rest: &'a str,
    regex: String,
    /// The letters of the flags in force, for each open group.
    flags: Vec<String>,
    /// How many classes are open.
    classes: usize,
}

impl Translation<'_> {
    fn has(&self, flag: char) -> bool {
        self.flags.last().is_some_and(|flags| flags.contains(flag))
    }

    fn skip(&mut self, bytes: usize) {
        self.rest = &self.rest[bytes..];
    }

    fn copy(&mut self, bytes: usize) {
        self.regex += &self.rest[..bytes];
        self.skip(bytes);
    }

    fn character(&mut self, c: char) -> Result<()> {
        let in_class = self.classes > 0;
        match c {
            '\\' => return self.escape(),
            '[' if in_class && self.rest.starts_with(':') => {
                return Err(error!("Java has no classes such as [:alpha:]").hint(r"write \p{Alpha}"));
            }
            '[' => {
                self.classes += 1;
                self.regex.push(c);
                self.copy(usize::from(self.rest.starts_with('^')));
                self.copy(usize::from(self.rest.starts_with(']')));
            }
            ']' if in_class => {
                self.classes -= 1;
                self.regex.push(c);
            }
            // Doubled, these two would combine classes.
            '~' | '-' if in_class && self.regex.ends_with(c) => self.regex.extend(['\\', c]),
            // Without the flag u, Java ignores the case of ASCII letters alone.
            _ if !c.is_ascii() && self.has('i') && !self.has('u') && c.to_lowercase().ne(c.to_uppercase()) => {
                if in_class {
                    return Err(error!("`{c}` is in a class that ignores case").hint("write (?iu) in place of (?i)"));
                }
                self.regex += &format!("(?-i:{c})");
            }
            _ if in_class => self.regex.push(c),
            '(' => self.group()?,
            ')' => {
                self.flags.pop();
                self.regex.push(c);
            }
            '{' if !self.rest.starts_with(|c: char| c.is_ascii_digit()) => {
                return Err(error!("`{{` starts a count of repeats").hint(r"write the bracket itself as \\{"));
            }
            '.' if self.has('s') => self.regex += "(?s:.)",
            '.' => self.regex += &format!("[^{BREAKS}]"),
            '$' => self.regex += if self.has('m') { LINE_END } else { END },
            '^' if self.has('m') => self.regex += LINE_START,
            _ => self.regex.push(c),
        }
        Ok(())
    }

    fn group(&mut self) -> Result<()> {
        let mut flags = self.flags.last().cloned().unwrap_or_default();
        let letters =
            self.rest.strip_prefix('?').map(|rest| rest.split_at(rest.find(|c| !"idmsuxU-".contains(c)).unwrap_or(0)));
        let Some((letters, after)) = letters.filter(|(letters, _)| !letters.is_empty()) else {
            self.flags.push(flags);
            self.regex.push('(');
            return Ok(());
        };
        if letters.contains(['d', 'U', 'x']) {
            bail!("the flags are i, m, s and u");
        }
        let (on, off) = letters.split_once('-').unwrap_or((letters, ""));
        flags = (flags + on).replace(|c| off.contains(c), "");
        self.regex += if flags.contains('i') { "(?i" } else { "(?-i" };
        if after.starts_with(')') {
            self.flags.pop();
        }
        self.flags.push(flags);
        self.rest = after;
        self.copy(usize::from(after.starts_with([')', ':'])));
        Ok(())
    }

    fn escape(&mut self) -> Result<()> {
        let letter = self.rest.chars().next().ok_or_else(|| error!("it ends with a backslash"))?;
        self.skip(letter.len_utf8());
        let is_class = |(name, _): &&(&str, &str)| {
            name.starts_with(letter.to_ascii_lowercase()) && self.rest.starts_with(&name[1..])
        };
        if let Some((name, class)) = CLASSES.iter().find(is_class) {
            self.regex += &format!("[{}{class}]", if letter.is_uppercase() { "^" } else { "" });
            self.skip(name.len() - 1);
            return Ok(());
        }
        match letter {
            'Q' => {
                let (quoted, after) = self.rest.split_once(r"\E").unwrap_or((self.rest, ""));
                self.regex.extend(quoted.chars().map(|c| format!(r"\x{{{:x}}}", u32::from(c))));
                self.rest = after;
            }
            '0' => {
                let max_digits = if self.rest.starts_with(['0', '1', '2', '3']) { 3 } else { 2 };
                let digits = self.rest.bytes().take(max_digits).take_while(|byte| (b'0'..b'8').contains(byte)).count();
                self.regex += &format!(r"\x{:02x}", u8::from_str_radix(&self.rest[..digits], 8)?);
                self.skip(digits);
            }
            'Z' => self.regex += END,
            'R' => self.regex += &format!(r"(?:\r\n|[\x0b\f{BREAKS}])"),
            'p' | 'P' | 'x' if self.rest.starts_with('{') => {
                self.regex.extend(['\\', letter]);
                self.copy(self.rest.find('}').map_or(0, |end| end + 1));
            }
            _ if "123456789aefnrtuxpPbBAzk".contains(letter) => self.regex.extend(['\\', letter]),
            _ if letter.is_ascii_alphabetic() => bail!("\\{letter} is not supported"),
            _ => self.regex += &format!(r"\x{{{:x}}}", u32::from(letter)),
        }
        Ok(())
    }
}

fn translate(java: &str) -> Result<Regex> {
    let mut translation = Translation { rest: java, regex: String::new(), flags: vec![String::new()], classes: 0 };
    while let Some(c) = translation.rest.chars().next() {
        translation.skip(c.len_utf8());
        translation.character(c)?;
    }
    Regex::new(&translation.regex).map_err(|error| error!("{error}"))
}

pub struct Java(pub Regex);

impl Compiled for Java {
    fn compile(text: &str) -> Result<Self> {
        // A clone shares the compiled program, which would otherwise be made again for every batch.
        thread_local!(static RECENT: RefCell<Vec<(String, Regex)>> = const { RefCell::new(Vec::new()) });
        const MAX_RECENT: usize = 64;
        RECENT.with_borrow_mut(|recent| {
            if let Some((_, regex)) = recent.iter().find(|(known, _)| known == text) {
                return Ok(Self(regex.clone()));
            }
            let regex =
                translate(text).map_err(|error| error.within(format_args!("the regular expression `{text}`")))?;
            recent.truncate(MAX_RECENT);
            recent.insert(0, (text.to_owned(), regex.clone()));
            Ok(Self(regex))
        })
    }
}

impl Java {
    pub fn group(&self, group: i32) -> Result<usize> {
        let count = self.0.captures_len();
        usize::try_from(group)
            .ok()
            .filter(|group| *group < count)
            .ok_or_else(|| error!("the regular expression has {} groups, and no group {group}", count - 1))
    }

    /// Visits each match until `visit` returns false. Unlike Rust, Java finds an empty match directly after another
    /// match.
    fn each(&self, text: &str, mut visit: impl FnMut(std::ops::Range<usize>) -> Result<bool>) -> Result<()> {
        let mut from = 0;
        while from <= text.len()
            && let Some(found) = self.0.find_from_pos(text, from)?
            && visit(found.range())?
        {
            if found.range().is_empty() && text[found.end()..].starts_with(|c: char| c.len_utf16() > 1) {
                self.refuse_halving()?;
            }
            from = found.end()
                + if found.range().is_empty() {
                    text[found.end()..].chars().next().map_or(1, char::len_utf8)
                } else {
                    0
                };
        }
        Ok(())
    }

    /// Fails if the regex would match between the two UTF-16 halves of an emoji. After an empty match Java tries there,
    /// and breaks the character.
    fn refuse_halving(&self) -> Result<()> {
        const HALF: &str = "\u{fffd}";
        match self.0.find_from_pos(&HALF.repeat(2), HALF.len())? {
            Some(found) if found.start() == HALF.len() => {
                Err(error!("the regular expression matches empty text inside an emoji")
                    .hint("make it match at least one character, as with + in place of *"))
            }
            _ => Ok(()),
        }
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

    pub fn groups<'t>(&self, text: &'t str, group: i32) -> Result<Vec<&'t str>> {
        let mut all = Vec::new();
        self.each(text, |found| {
            all.push(self.group_at(text, &found, group)?);
            Ok(true)
        })?;
        Ok(all)
    }

    pub fn replace(&self, text: &str, replacement: &str) -> Result<String> {
        let mut result = String::new();
        let mut copied = 0;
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
                            group = longer;
                            chars.next();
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

    pub fn split<'t>(&self, text: &'t str, limit: i32) -> Result<Vec<&'t str>> {
        if self.0.as_str().is_empty() {
            let starts = text.char_indices().map(|(at, _)| at).skip(1).take(if limit > 0 {
                limit as usize - 1
            } else {
                usize::MAX
            });
            let cuts: Vec<_> = [0].into_iter().chain(starts).chain([text.len()]).collect();
            return Ok(cuts.windows(2).map(|cut| &text[cut[0]..cut[1]]).collect());
        }
        let mut parts = Vec::new();
        let mut start = 0;
        self.each(text, |found| {
            let has_room = limit <= 0 || parts.len() + 1 < limit as usize;
            if has_room && found.end > 0 {
                parts.push(&text[start..found.start]);
                start = found.end;
            }
            Ok(has_room)
        })?;
        parts.push(&text[start..]);
        Ok(parts)
    }
}
