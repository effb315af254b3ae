//! Compares, quotes and splits names. Names ignore letter case, and a misspelt one gets a suggestion.

/// Returns the form in which names are compared.
pub fn fold(name: &str) -> String {
    name.to_lowercase()
}

pub fn same(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b) || (!(a.is_ascii() && b.is_ascii()) && fold(a) == fold(b))
}

/// Counts the letters that must be added, removed, changed or swapped to turn one name into the other.
pub fn distance(a: &str, b: &str) -> usize {
    strsim::osa_distance(a, b)
}

/// Returns the known name that `name` most likely misspells, or None if none is close.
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

/// Returns the first name that repeats an earlier one, ignoring case.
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

/// Quotes and shortens a user's value for an error message.
pub fn shown(value: &str) -> String {
    const MAX_CHARS: usize = 80;
    match value.char_indices().nth(MAX_CHARS) {
        Some((cut, _)) => format!("{:?}…", &value[..cut]),
        None => format!("{value:?}"),
    }
}

/// Splits text into its runs of letters, digits and underscores.
pub fn words(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// Whether the statement `text` may refer to `table`. Both must be in lower case.
pub fn mentions(text: &str, table: &str) -> bool {
    text.contains(table) && words(table).all(|part| words(text).any(|word| word == part))
}
