//! Options are declared once, with [`options!`](crate::options!). Parsing, errors for unknown keys,
//! `!show` and the reference pages all derive from that declaration.

use crate::{At, Error, ErrorKind, Result, Span, Text, error, names};

/// The `key="value"` pairs of one statement, as written.
#[derive(Clone, Debug, Default)]
pub struct Options(Vec<(Text, Text)>);

#[derive(Clone, Copy, Debug)]
pub struct OptionSpec {
    /// The option's spellings, separated by `|`. An ending in capitals, as in `strategy.COLUMN`, stands for any name.
    pub key: &'static str,
    pub default: Option<&'static str>,
    pub required: bool,
    pub choices: &'static [&'static str],
    pub help: &'static str,
}

/// A struct that is read from a statement's options. [`options!`](crate::options!) implements it.
///
/// `SPECS` must list every key that `read` looks at, since help and errors for unknown keys come from that list.
pub trait Declared: Sized {
    const SPECS: &'static [OptionSpec];

    /// Reads the declared keys, and leaves any others alone.
    fn read(options: &Options) -> Result<Self>;

    /// Reads the declared keys, and refuses any others.
    fn read_all(options: &Options) -> Result<Self> {
        options.refuse_unknown(&[Self::SPECS])?;
        Self::read(options)
    }
}

/// A type that can be parsed from the text of one option.
///
/// An error from `parse` need only say what is wrong with the text: the caller adds the option's name and position.
/// `CHOICES` lists the allowed words for the help, if the type has a fixed set of them.
pub trait Value: Sized {
    const CHOICES: &'static [&'static str] = &[];

    fn parse(text: &Text) -> Result<Self>;
}

/// A type that a declaration's field can have: a [`Value`], an `Option` of one, or a [`Family`].
///
/// The type decides what an absent or repeated option means. `OPTIONAL` must be true if `read` succeeds when the option
/// is absent and has no default.
pub trait Field: Sized {
    const OPTIONAL: bool;
    const CHOICES: &'static [&'static str];

    fn read(options: &Options, spec: &OptionSpec) -> Result<Self>;
}

/// Declares a struct of options. Each field gives its help, its key, its type and perhaps a default:
///
/// ```ignore
/// options! {
///     pub struct TopOptions {
///         /// How many rows stay.
///         "rows" rows: usize = "10",
///     }
/// }
/// ```
#[macro_export]
macro_rules! options {
    ($(#[$meta:meta])* $vis:vis struct $name:ident {
        $($(#[doc = $help:literal])+ $key:literal $field:ident: $type:ty $(= $default:literal)?,)*
    }) => {
        $(#[$meta])*
        #[derive(Clone)]
        $vis struct $name {
            $($(#[doc = $help])+ pub $field: $type,)*
        }

        impl $crate::options::Declared for $name {
            const SPECS: &'static [$crate::options::OptionSpec] =
                &[$($crate::options::OptionSpec::of::<$type>($key, &[$($default)?], concat!($($help),+))),*];

            fn read(_options: &$crate::options::Options) -> $crate::Result<Self> {
                Ok(Self {$($field: $crate::options::Field::read(
                    _options,
                    &$crate::options::OptionSpec::of::<$type>($key, &[$($default)?], concat!($($help),+)),
                )?,)*})
            }
        }
    };
}

/// Declares an enum that an option spells with one of a few words.
#[macro_export]
macro_rules! choice {
    ($(#[$meta:meta])* $vis:vis enum $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        $vis enum $name {
            $($(#[$doc])* $variant,)+
        }

        impl $crate::options::Value for $name {
            const CHOICES: &'static [&'static str] = &[$($word),+];

            fn parse(text: &$crate::Text) -> $crate::Result<Self> {
                $(if text.trim().eq_ignore_ascii_case($word) {
                    return Ok(Self::$variant);
                })+
                Err($crate::Error::unknown("value", text, [$($word),+]))
            }
        }
    };
}

options! {
    /// The options of a statement that takes none.
    pub struct NoOptions {}
}

impl OptionSpec {
    /// Returns what the help shows as the option's default.
    pub fn default_text(&self) -> String {
        if self.required { "required".into() } else { self.default.unwrap_or_default().into() }
    }

    /// Returns the option's help, with its choices if the help does not name them all.
    pub fn full_help(&self) -> String {
        let choices: Vec<_> = self.choices.iter().map(|choice| format!("`{choice}`")).collect();
        if choices.iter().all(|choice| self.help.contains(choice)) {
            self.help.to_owned()
        } else {
            format!("{} One of {}.", self.help, choices.join(", "))
        }
    }

    #[doc(hidden)]
    pub const fn of<F: Field>(key: &'static str, default: &[&'static str], help: &'static str) -> Self {
        let default = default.first().copied();
        Self { key, default, required: !F::OPTIONAL && default.is_none(), choices: F::CHOICES, help: help.trim_ascii() }
    }

    /// Returns the option's first, and usual, spelling.
    pub fn name(&self) -> &'static str {
        self.key.split('|').next().unwrap_or_default()
    }

    /// Matches `key` against this option, and returns None if it is another option. For `strategy.COLUMN`, returns the
    /// text in place of `COLUMN`; for a plain option, returns an empty string.
    fn member<'a>(&self, key: &'a str) -> Option<&'a str> {
        self.key.split('|').find_map(|spelling| {
            let prefix = spelling.trim_end_matches(|c: char| c.is_ascii_uppercase());
            if !prefix.ends_with(['.', '-']) {
                return key.eq_ignore_ascii_case(spelling).then_some("");
            }
            let (head, member) = key.split_at_checked(prefix.len())?;
            (head.eq_ignore_ascii_case(prefix) && !member.is_empty()).then_some(member)
        })
    }
}

impl Options {
    pub fn insert(&mut self, key: Text, value: Text) -> Result<()> {
        if self.get(&key).is_some() {
            return Err(error!("the option `{key}` is given twice").at(key.span()));
        }
        self.0.push((key, value));
        Ok(())
    }

    pub fn get(&self, key: &str) -> Option<&Text> {
        self.0.iter().find(|(known, _)| names::same(known, key)).map(|(_, value)| value)
    }

    pub fn remove(&mut self, key: &str) -> Option<Text> {
        let at = self.0.iter().position(|(known, _)| names::same(known, key))?;
        Some(self.0.remove(at).1)
    }

    /// Returns the options that are not among the `declared` ones.
    pub fn without(&self, declared: &[&[OptionSpec]]) -> Self {
        let is_other = |key: &Text| declared.iter().copied().flatten().all(|spec| spec.member(key).is_none());
        Self(self.0.iter().filter(|(key, _)| is_other(key)).cloned().collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Text, Text)> {
        self.0.iter()
    }

    /// Adds each of `defaults` that is not given already.
    pub fn or(mut self, defaults: &Self) -> Self {
        let missing: Vec<_> = defaults.iter().filter(|(key, _)| self.get(key).is_none()).cloned().collect();
        self.0.extend(missing);
        self
    }

    pub fn refuse_unknown(&self, declared: &[&[OptionSpec]]) -> Result<()> {
        let specs = || declared.iter().copied().flatten();
        match self.0.iter().find(|(key, _)| specs().all(|spec| spec.member(key).is_none())) {
            Some((key, _)) => {
                Err(Error::unknown("option", key, specs().flat_map(|spec| spec.key.split('|'))).at(key.span()))
            }
            None => Ok(()),
        }
    }

    fn parsed<T: Value>(&self, spec: &OptionSpec) -> impl Iterator<Item = Result<(String, T)>> {
        self.0.iter().filter_map(|(key, value)| {
            let member = spec.member(key)?.to_owned();
            let within = |error: Error| error.within(format_args!("option `{key}`")).or_kind(ErrorKind::Script);
            let parsed = T::parse(value).map_err(within);
            Some(parsed.at(value.span().or(key.span())).map(|parsed| (member, parsed)))
        })
    }
}

impl<T: Value> Field for Option<T> {
    const OPTIONAL: bool = true;
    const CHOICES: &'static [&'static str] = T::CHOICES;

    fn read(options: &Options, spec: &OptionSpec) -> Result<Self> {
        let mut given = options.parsed(spec);
        let first = given.next().transpose()?;
        match given.next() {
            Some(_) => Err(error!("give only one of the options {}", spec.key.replace('|', " and "))),
            None => Ok(first.map(|(_, value)| value)),
        }
    }
}

impl<T: Value> Field for T {
    const OPTIONAL: bool = false;
    const CHOICES: &'static [&'static str] = T::CHOICES;

    fn read(options: &Options, spec: &OptionSpec) -> Result<Self> {
        match (Option::<T>::read(options, spec)?, spec.default) {
            (Some(value), _) => Ok(value),
            (None, Some(default)) => T::parse(&default.into()),
            (None, None) => Err(error!("the option `{}` is required", spec.name()).hint(spec.help)),
        }
    }
}

/// Options that share a prefix, such as `strategy.COLUMN`. Each entry is a key's ending and its value.
#[derive(Clone, Debug)]
pub struct Family<T>(pub Vec<(String, T)>);

impl<T: Value> Field for Family<T> {
    const OPTIONAL: bool = true;
    const CHOICES: &'static [&'static str] = T::CHOICES;

    fn read(options: &Options, spec: &OptionSpec) -> Result<Self> {
        options.parsed(spec).collect::<Result<_>>().map(Self)
    }
}

/// The name of a column or a table, with its place in the script.
#[derive(Clone, Debug)]
pub struct Name {
    pub text: String,
    pub span: Option<Span>,
}

impl Value for Name {
    fn parse(text: &Text) -> Result<Self> {
        Ok(Self { text: names::unquote(text.trim()), span: text.span() })
    }
}

/// Parses names that are separated by commas. Empty text gives an empty list.
impl Value for Vec<Name> {
    fn parse(text: &Text) -> Result<Self> {
        let parts = names::split(text, ',').into_iter().filter(|part| !part.is_empty());
        Ok(parts.map(|part| Name { text: names::unquote(part), span: text.span() }).collect())
    }
}

impl Value for Text {
    fn parse(text: &Text) -> Result<Self> {
        Ok(text.clone())
    }
}

impl Value for String {
    fn parse(text: &Text) -> Result<Self> {
        Ok(text.to_string())
    }
}

/// A length of time, such as `10 minutes`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Micros(pub i64);

impl Value for Micros {
    fn parse(text: &Text) -> Result<Self> {
        crate::time::parse_duration(text).map(Self)
    }
}

impl From<Micros> for std::time::Duration {
    fn from(micros: Micros) -> Self {
        Self::from_micros(micros.0.unsigned_abs())
    }
}

impl Family<Text> {
    /// Returns the values of numbered options, such as `statement-0`, in the order of their numbers.
    pub fn by_number(&self, prefix: &str) -> Result<Vec<Text>> {
        let numbered = self.0.iter().map(|(number, text)| {
            Ok((number.parse::<u32>().map_err(|_| error!("`{prefix}-{number}` must end in a number"))?, text))
        });
        let mut numbered = numbered.collect::<Result<Vec<_>>>()?;
        numbered.sort_by_key(|(number, _)| *number);
        Ok(numbered.into_iter().map(|(_, text)| text.clone()).collect())
    }
}

macro_rules! spelt_values {
    ($($type:ty: $expected:literal,)+) => {$(
        impl Value for $type {
            fn parse(text: &Text) -> Result<Self> {
                let spelt = text.trim().to_ascii_lowercase().parse();
                spelt.map_err(|_| error!("expected {}, found {}", $expected, names::shown(text)))
            }
        }
    )+};
}

spelt_values! {
    bool: "true or false",
    usize: "a whole number that is not negative",
    i64: "a whole number",
    f64: "a number",
}

choice! {
    /// What a `save` does when its target exists.
    pub enum SaveMode {
        Overwrite = "overwrite",
        Append = "append",
        ErrorIfExists = "errorIfExists",
        Ignore = "ignore",
    }
}
