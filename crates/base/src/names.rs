//! Names ignore letter case, and a wrong one gets a suggestion.

/// The form in which names are compared.
pub fn fold(name: &str) -> String {
    name.to_lowercase()
}

pub fn same(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b) || (!a.is_ascii() && fold(a) == fold(b))
}

/// Counts the letters that must be added, removed, changed or swapped to turn one name into the other.
pub fn distance(a: &str, b: &str) -> usize {
    strsim::osa_distance(a, b)
}

/// The known name that `name` most likely misspells.
pub fn nearest<'a>(name: &str, known: &[&'a str]) -> Option<&'a str> {
    let name = fold(name);
    let tolerance = (name.chars().count() / 3).max(1);
    let distance = |known: &str| {
        let known = fold(known);
        let edits = strsim::osa_distance(&name, &known);
        let abbreviates = name.len().min(known.len()) >= 3 && (known.starts_with(&name) || name.starts_with(&known));
        (edits <= tolerance || abbreviates).then_some(edits)
    };
    known.iter().filter_map(|known| Some((distance(known)?, *known))).min().map(|(_, known)| known)
}

/// The first name that repeats an earlier one.
pub fn repeated<'a>(names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let mut seen = std::collections::HashSet::new();
    names.into_iter().find(|name| !seen.insert(fold(name)))
}

/// Splits at each `separator` outside backticks, and trims the parts.
pub fn split(text: &str, separator: char) -> Vec<&str> {
    let mut quoted = false;
    let separates = |c| {
        quoted ^= c == '`';
        c == separator && !quoted
    };
    text.split(separates).map(str::trim).collect()
}

/// Puts backticks round a name that is not one word.
pub fn quote(name: &str) -> String {
    let is_word = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    if is_word { name.to_owned() } else { format!("`{}`", name.replace('`', "``")) }
}

/// Removes the backticks round a name, if it has any.
pub fn unquote(name: &str) -> String {
    match name.strip_prefix('`').and_then(|name| name.strip_suffix('`')) {
        Some(inner) => inner.replace("``", "`"),
        None => name.to_owned(),
    }
}

/// A user's value as an error message shows it: quoted, and short.
pub fn shown(value: &str) -> String {
    const MOST_CHARS: usize = 80;
    match value.char_indices().nth(MOST_CHARS) {
        Some((cut, _)) => format!("{:?}…", &value[..cut]),
        None => format!("{value:?}"),
    }
}
