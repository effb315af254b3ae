//! What Tab offers, by where in its statement the cursor stands.

use base::options::{OptionSpec, SaveMode, Value};
use engine::{Term, Token, TokenKind, Vocabulary, tokens};
use rustyline::completion::FilenameCompleter;
use tailrace::names;

use super::highlight::keywords;

/// Returns where the text to replace starts, and what may replace it.
pub fn complete(vocabulary: &Vocabulary, input: &str, cursor: usize) -> (usize, Vec<String>) {
    let start = input[..cursor].trim_end_matches(|c: char| c.is_alphanumeric() || c == '_').len();
    let mut before = tokens(&input[..start]);
    if tokens(&input[..cursor]).last().is_some_and(|last| last.kind == TokenKind::Comment && last.end() == cursor) {
        return (cursor, Vec::new());
    }
    before.retain(|token| token.kind != TokenKind::Comment);
    let before = before.rsplit(|token| token.is(";")).next().unwrap_or_default();
    if let [first, .., dot, path] = before
        && ["load", "save", "include"].iter().any(|word| first.is(word))
        && (dot.is(".") && path.is_open)
    {
        return paths(&input[path.start + 1..cursor], cursor);
    }
    let whole = tokens(input);
    let from = whole.partition_point(|token| token.start < before.first().map_or(start, |first| first.start));
    let statement = whole[from..].split(|token| token.is(";")).next().unwrap_or_default();
    let mut offers = match input[..start].ends_with("${") {
        true => vocabulary.variables.clone(),
        false => Place { vocabulary, before, statement }.offers(),
    };
    let typed = names::fold(&input[start..cursor]);
    offers.retain(|offer| names::fold(offer.trim_start_matches('`')).starts_with(&typed));
    offers.sort();
    offers.dedup();
    (start, offers)
}

fn paths(typed: &str, cursor: usize) -> (usize, Vec<String>) {
    // After a single quote, the library escapes nothing.
    let quoted = format!("'{typed}");
    let (_, found) = FilenameCompleter::new().complete_path(&quoted, quoted.len()).unwrap_or_default();
    (cursor - typed.len(), found.into_iter().map(|path| path.replacement.replace('`', "``")).collect())
}

struct Place<'a> {
    vocabulary: &'a Vocabulary,
    /// The statement up to the word that is being typed.
    before: &'a [Token<'a>],
    statement: &'a [Token<'a>],
}

fn owned<'a>(words: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    words.into_iter().map(str::to_owned).collect()
}

fn names_of(terms: &[Term]) -> Vec<String> {
    owned(terms.iter().map(|term| term.name))
}

impl Place<'_> {
    fn offers(&self) -> Vec<String> {
        let Vocabulary { statements, formats, extensions, macros, topics, .. } = self.vocabulary;
        let words: Vec<_> = self.before.iter().map(|token| token.text.to_ascii_lowercase()).collect();
        let words: Vec<_> = words.iter().map(String::as_str).collect();
        let has_options = words.first().is_some_and(|first| !["select", "with", "values", "("].contains(first));
        let is_quoted = self.before.last().is_some_and(|last| last.is_open);
        match words[..] {
            [] => names_of(statements),
            ["!"] => names_of(macros),
            ["!show"] => owned(topics.iter().copied()),
            ["!show", "et", "/"] | ["register"] | ["run", _, "as"] => names_of(extensions),
            ["!show", "datasources", "/"] | ["load"] | ["save", _, "as"] | ["save", _, _, "as"] => names_of(formats),
            ["connect"] => owned(self.vocabulary.connections.iter().copied()),
            ["include"] => owned(["project", "script"]),
            ["save"] => [owned(SaveMode::CHOICES.iter().copied()), self.tables()].concat(),
            ["run"] | ["save", _] | [.., "from" | "join"] => self.tables(),
            [only] if only.starts_with('!') => self.tables(),
            [.., "where" | "options" | "and" | "-"] if has_options => self.option_keys(),
            [.., key, "=", _] if has_options && is_quoted => self.values_of(key),
            [.., "-", key, _] if has_options && is_quoted => self.values_of(key),
            [.., "-", key] | [.., key, "="] if has_options => self.values_of(key),
            [.., table, "."] => self.columns(Some(table)),
            _ if is_quoted => self.columns(None),
            _ if has_options => [self.columns(None), owned(["as", "and", "where", "named", "partitionBy"])].concat(),
            _ => [self.columns(None), self.vocabulary.functions.clone(), owned(keywords())].concat(),
        }
    }

    fn tables(&self) -> Vec<String> {
        self.vocabulary.tables.iter().map(|(name, _)| names::quote(name)).collect()
    }

    /// Lists the columns of the `qualifier` if it is a table, or else of the tables that the statement names, or else
    /// of all tables.
    fn columns(&self, qualifier: Option<&str>) -> Vec<String> {
        let of = |wanted: &[&str]| -> Vec<_> {
            let is_wanted =
                |name: &str| wanted.is_empty() || wanted.iter().any(|own| names::same(&names::unquote(own), name));
            let tables = self.vocabulary.tables.iter().filter(|(name, _)| is_wanted(name));
            tables.flat_map(|(_, columns)| columns).map(|column| names::quote(column)).collect()
        };
        let named: Vec<_> = self.statement.iter().map(|token| token.text).collect();
        let choices = qualifier.map(|table| of(&[table])).into_iter().chain([of(&named), of(&[])]);
        choices.into_iter().find(|columns| !columns.is_empty()).unwrap_or_default()
    }

    /// Lists the options of the statement's keyword or macro, and of its format or extension.
    fn options(&self) -> impl Iterator<Item = &OptionSpec> {
        let Vocabulary { statements, formats, extensions, macros, .. } = self.vocabulary;
        let first = self.before.first().map_or("", |first| first.text.trim_start_matches('!'));
        let kind = self.before.windows(2).find(|pair| pair[1].is(".")).map_or("", |pair| pair[0].text);
        let of_start = statements.iter().chain(macros).filter(move |term| names::same(term.name, first));
        let kinds = if ["load", "save"].iter().any(|word| names::same(word, first)) { formats } else { extensions };
        of_start.chain(kinds.iter().filter(move |term| names::same(term.name, kind))).flat_map(|term| &term.options)
    }

    /// Lists the options' keys. For a family such as `strategy.COLUMN`, it gives only the fixed part.
    fn option_keys(&self) -> Vec<String> {
        let fixed = |key: &'static str| {
            let start = key.trim_end_matches(|c: char| c.is_ascii_uppercase());
            if start.ends_with(['.', '-']) { start } else { key }
        };
        owned(self.options().flat_map(|option| option.key.split('|')).map(fixed))
    }

    fn values_of(&self, key: &str) -> Vec<String> {
        match self.options().find(|option| names::same(option.name(), key)) {
            Some(option) if !option.choices.is_empty() => owned(option.choices.iter().copied()),
            Some(OptionSpec { default: Some("true" | "false"), .. }) => owned(["true", "false"]),
            _ => [self.columns(None), self.tables()].concat(),
        }
    }
}
