//! Turns script text into statements.
//!
//! A script is split at its semicolons ([`split`]). Each piece then has its `${variables}` filled in
//! ([`Variables`]) and is parsed into a [`Statement`] ([`parse`]). The [`ScriptReader`] does this one piece at a
//! time, because a variable may come from a query, and it carries out what concerns text alone: `set`,
//! `include`, a user's macros and the structure of `!if`. The rest goes to the engine.

mod dates;
mod lexer;
mod parse;
mod reader;
mod split;
mod statement;
mod tokens;
mod variables;

pub use parse::KEYWORDS;
pub use reader::{Pass, ScriptReader, Step, read_again};
pub use statement::{Arguments, Call, Place, SetKind, SetOptions, Statement};
pub use tokens::{Token, TokenKind, is_complete, tokens};
pub use variables::{TIME_ZONE, Variables, is_setting};
