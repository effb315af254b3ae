//! An error as data, which goes from a worker to the server, and on to any client that asks for errors as JSON.

use base::{Error, ErrorKind};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Problem {
    kind: ErrorKind,
    pub message: String,
    hints: Vec<String>,
    file: Option<String>,
    line: Option<usize>,
    column: Option<usize>,
    /// The length of the marked part of the line, in characters.
    length: Option<usize>,
    /// All of the above, as the command line shows it.
    pub text: String,
}

impl From<Error> for Box<Problem> {
    fn from(error: Error) -> Self {
        let place = error.location();
        Box::new(Problem {
            kind: error.kind(),
            message: error.message().to_owned(),
            hints: error.advice().map(str::to_owned).into_iter().collect(),
            file: place.map(|place| place.file.clone()),
            line: place.map(|place| place.line),
            column: place.map(|place| place.column),
            length: place.map(|place| place.marked.chars().count()),
            text: error.to_string(),
        })
    }
}

/// How a script has ended.
pub type Outcome = Result<(), Box<Problem>>;
