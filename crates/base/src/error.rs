//! The one error type: what is wrong, where in the script, and what to do.

use std::fmt;

use serde::{Deserialize, Serialize};
use unicode_width::UnicodeWidthStr;

use crate::{Location, Secrets, Sources, names};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A range of bytes among all the scripts of one [`Sources`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

/// Any standard error converts into this one, which is why it is not itself a [`std::error::Error`].
#[derive(Clone, Serialize, Deserialize)]
pub struct Error(Box<Details>);

#[derive(Clone, Default, Serialize, Deserialize)]
struct Details {
    message: String,
    hint: Option<String>,
    span: Option<Span>,
    #[serde(skip)]
    location: Option<Location>,
    is_outage: bool,
}

/// Makes an [`Error`] from a format string.
#[macro_export]
macro_rules! error {
    ($($format:tt)*) => { $crate::Error::new(format!($($format)*)) };
}

/// Returns an [`Error`] made from a format string.
#[macro_export]
macro_rules! bail {
    ($($format:tt)*) => { return Err($crate::error!($($format)*)) };
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self(Box::new(Details { message: message.into(), ..Details::default() }))
    }

    /// Reports a fault in Tailrace or in an extension, such as a panic.
    pub fn internal(detail: impl fmt::Display) -> Self {
        error!("internal error: {detail}").hint("this is a fault in Tailrace or in an extension; please report it")
    }

    /// An unknown name of some `kind`, with the nearest known name as its hint.
    pub fn unknown<S: AsRef<str>>(kind: &str, name: &str, known: impl IntoIterator<Item = S>) -> Self {
        const MOST_LISTED: usize = 24;
        let known: Vec<S> = known.into_iter().collect();
        let known: Vec<&str> = known.iter().map(AsRef::as_ref).collect();
        let error = error!("unknown {kind} `{name}`");
        match names::nearest(name, &known) {
            Some(nearest) => error.hint(format!("did you mean `{nearest}`?")),
            None if (1..=MOST_LISTED).contains(&known.len()) => error.hint(format!("known: {}", known.join(", "))),
            None => error,
        }
    }

    /// Says what the user can do about it.
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    /// Says that a server is out of reach, so that the same work may succeed later.
    pub fn outage(mut self) -> Self {
        self.0.is_outage = true;
        self
    }

    pub fn is_outage(&self) -> bool {
        self.0.is_outage
    }

    /// Points at the script, unless a narrower place was given earlier.
    pub fn at(mut self, span: impl Into<Option<Span>>) -> Self {
        self.0.span = self.0.span.or(span.into());
        self
    }

    /// Puts `context` and a colon before the message.
    pub fn within(mut self, context: impl fmt::Display) -> Self {
        self.0.message = format!("{context}: {}", self.0.message);
        self
    }

    /// Readies the error for display: looks up its script line and hides passwords.
    pub fn located(mut self, sources: &Sources, secrets: &Secrets) -> Self {
        self.0.location = self.0.span.and_then(|span| sources.locate(span, secrets));
        self.0.message = secrets.hide(&self.0.message);
        self.0.hint = self.0.hint.as_deref().map(|hint| secrets.hide(hint));
        self
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub fn advice(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }

    pub fn location(&self) -> Option<&Location> {
        self.0.location.as_ref()
    }
}

/// [`Error::at`] for results.
pub trait At<T> {
    fn at(self, span: impl Into<Option<Span>>) -> Result<T>;
}

impl<T, E: Into<Error>> At<T> for Result<T, E> {
    fn at(self, span: impl Into<Option<Span>>) -> Result<T> {
        self.map_err(|error| error.into().at(span))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0.message)?;
        if let Some(Location { file, line, column, before, marked, after }) = &self.0.location {
            let gutter = " ".repeat(line.to_string().len());
            write!(f, "\n{gutter}--> {file}:{line}:{column}\n{line} | {before}{marked}{after}")?;
            write!(f, "\n{gutter} | {}{}", " ".repeat(before.width()), "^".repeat(marked.width().max(1)))?;
        }
        match &self.0.hint {
            Some(hint) => write!(f, "\nhint: {hint}"),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// An [`Error`] on its way through a library's error type.
#[derive(Debug)]
struct Carried(Error);

impl fmt::Display for Carried {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Carried {}

impl From<Error> for Box<dyn std::error::Error + Send + Sync> {
    fn from(error: Error) -> Self {
        Box::new(Carried(error))
    }
}

/// Labels by which DataFusion, Arrow and Parquet tell their own layers apart; they mean nothing to a user.
const LIBRARY_LABELS: &[&str] = &[
    "Arrow error: ",
    "Cast error: ",
    "Compute error: ",
    "Error during planning: ",
    "Execution error: ",
    "External error: ",
    "Invalid argument error: ",
    "Parquet error: ",
    "Schema error: ",
];

impl<E: std::error::Error + 'static> From<E> for Error {
    /// Keeps the root cause alone, and gives back whole an [`Error`] that a library only passed on.
    fn from(error: E) -> Self {
        let mut cause: &(dyn std::error::Error + 'static) = &error;
        loop {
            if let Some(Carried(error)) = cause.downcast_ref() {
                return error.clone();
            }
            if cause.downcast_ref::<tokio::task::JoinError>().is_some_and(|task| task.is_panic()) {
                return Self::internal(cause);
            }
            let wrapped = cause.downcast_ref::<std::io::Error>().and_then(|io| io.get_ref());
            match wrapped.map(|inner| inner as _).or(cause.source()) {
                Some(inner) => cause = inner,
                None => break,
            }
        }
        let text = cause.to_string();
        let mut message = text.as_str();
        while let Some(rest) = LIBRARY_LABELS.iter().find_map(|label| message.strip_prefix(label)) {
            message = rest;
        }
        match message.strip_prefix("Resources exhausted: ") {
            Some(detail) => error!("out of memory: {detail}").hint("raise --memory-limit"),
            None => Self::new(message),
        }
    }
}
