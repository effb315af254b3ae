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

/// The error type of every crate. Any standard error converts into it, which is why it is not itself a
/// [`std::error::Error`].
#[derive(Clone, Serialize, Deserialize)]
pub struct Error(Box<Details>);

#[derive(Clone, Default, Serialize, Deserialize)]
struct Details {
    message: String,
    hint: Option<String>,
    span: Option<Span>,
    #[serde(skip)]
    location: Option<Location>,
    kind: Option<ErrorKind>,
    cause: Option<Cause>,
}

/// Whose fault an error is, and so what its reader should do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ErrorKind {
    /// The script, or a flag or a setting, must be changed.
    Script,
    /// An input is missing or has a bad value, or a target refuses a row.
    Data,
    /// An `!assert` did not hold.
    Assertion,
    /// A login failed, or a right is missing.
    Permission,
    /// A server was out of reach or busy, so the same run may succeed later.
    Unavailable,
    /// The run was told to stop, or ran out of time.
    Interrupted,
    /// Tailrace or an extension has a fault.
    Internal,
}

/// A particular reason for an error, which some caller deals with in a way of its own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// A check cannot go on with the statement, although the script is not at fault.
    Unchecked,
    /// A name is unknown. `what` says what it should have named, such as "option".
    UnknownName { what: String, name: String },
    /// Another writer was in the way, so the same transaction may succeed at once.
    Conflict,
    /// A cluster's task lost the executor that had its input.
    LostInput,
    /// A write ran out of disk space, and the error does not name the file.
    NoRoom,
    /// A file's content is wrong, and the error already says where.
    PlacedInFile,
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
        error!("internal error: {detail}")
            .hint("this is a fault in Tailrace or in an extension; please report it")
            .with_kind(ErrorKind::Internal)
    }

    /// Says why a check cannot go on with a statement.
    pub fn unchecked(reason: impl Into<String>) -> Self {
        Self::new(reason).hint("only a run can tell").because(Cause::Unchecked)
    }

    /// Reports that the program was built without a Cargo feature.
    pub fn missing_feature(feature: &str) -> Self {
        error!("this build of Tailrace has no `{feature}`")
            .hint(format!("build it without --no-default-features, or with --features {feature}"))
    }

    /// Reports an unknown name of some `kind`, with the nearest known name as the hint.
    pub fn unknown<S: AsRef<str>>(kind: &str, name: &str, known: impl IntoIterator<Item = S>) -> Self {
        const MAX_LISTED: usize = 24;
        let known: Vec<S> = known.into_iter().collect();
        let known: Vec<&str> = known.iter().map(AsRef::as_ref).collect();
        let cause = Cause::UnknownName { what: kind.to_owned(), name: name.to_owned() };
        let error = error!("unknown {kind} `{name}`").with_kind(ErrorKind::Script).because(cause);
        match names::nearest(name, &known) {
            Some(nearest) => error.hint(format!("did you mean `{nearest}`?")),
            None if (1..=MAX_LISTED).contains(&known.len()) => error.hint(format!("known: {}", known.join(", "))),
            None => error,
        }
    }

    /// Says what the user can do about it.
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    /// Says that a server is out of reach, so that the same work may succeed later.
    pub fn outage(self) -> Self {
        self.with_kind(ErrorKind::Unavailable)
    }

    pub fn is_outage(&self) -> bool {
        self.kind() == ErrorKind::Unavailable
    }

    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = Some(kind);
        self
    }

    /// Sets the kind, unless a step that knew more has set it.
    pub fn or_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind.get_or_insert(kind);
        self
    }

    /// Returns the kind. An error that no step has given one was found in the script's text.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind.unwrap_or(ErrorKind::Script)
    }

    pub fn because(mut self, cause: Cause) -> Self {
        self.0.cause = Some(cause);
        self
    }

    pub fn cause(&self) -> Option<&Cause> {
        self.0.cause.as_ref()
    }

    /// Returns the unknown name, if this error reports an unknown `what`, such as "variable".
    pub fn unknown_name(&self, what: &str) -> Option<&str> {
        match self.cause() {
            Some(Cause::UnknownName { what: own, name }) if own == what => Some(name),
            _ => None,
        }
    }

    /// Gives a hint, unless a step that knew more has given one.
    pub fn or_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint.get_or_insert_with(|| hint.into());
        self
    }

    /// Points at the script, unless a narrower place was given earlier.
    pub fn at(mut self, span: impl Into<Option<Span>>) -> Self {
        self.0.span = self.0.span.or(span.into());
        self
    }

    /// Puts `context` and a colon before the message.
    pub fn within(mut self, context: impl fmt::Display) -> Self {
        self.0.message = format!("{context}: {}", self.0.message);
        self.0.cause.take_if(|cause| *cause == Cause::NoRoom);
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

/// Offers [`Error::at`] on results. An implementation keeps a span that the error already has.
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
    /// Keeps only the root cause. An [`Error`] that a library merely passed on is returned unchanged.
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
        let error = match message.strip_prefix("Resources exhausted: ") {
            Some(detail) => error!("out of memory: {detail}").hint("raise --memory-limit"),
            None => Self::new(message),
        };
        use std::io::ErrorKind::{FileTooLarge, PermissionDenied, QuotaExceeded, StorageFull};
        match cause.downcast_ref::<std::io::Error>().map(std::io::Error::kind) {
            Some(PermissionDenied) => error.with_kind(ErrorKind::Permission),
            Some(StorageFull | FileTooLarge | QuotaExceeded) => error.because(Cause::NoRoom),
            _ => error,
        }
    }
}
