//! The line editor.

use std::borrow::Cow;

use engine::Vocabulary;
use rustyline::completion::Completer;
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::hint::Hinter;
use rustyline::history::MemHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Behavior, ColorMode, CompletionType, Config, Context};
use tailrace::Result;

use super::history::MAX_ENTRIES;
use super::{completion, highlight};

const PROMPT: &str = "tailrace> ";

pub struct Editor(rustyline::Editor<Language, MemHistory>);

struct Language(Vocabulary);

/// Returns the prompt's own command that the input spells, if any. These commands need no `;`.
pub fn prompt_command(input: &str) -> Option<&'static str> {
    ["help", "exit", "quit"].into_iter().find(|word| input.trim().trim_end_matches(';').eq_ignore_ascii_case(word))
}

impl Editor {
    pub fn new(history: Vec<String>) -> Result<Self> {
        let is_plain = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        let config = Config::builder()
            .max_history_size(MAX_ENTRIES)?
            .auto_add_history(true)
            .completion_type(CompletionType::List)
            .color_mode(if is_plain { ColorMode::Disabled } else { ColorMode::Enabled })
            // Standard output holds the results alone.
            .behavior(Behavior::PreferTerm)
            .build();
        let mut editor = rustyline::Editor::with_history(config.clone(), MemHistory::with_config(&config))?;
        history.into_iter().try_for_each(|entry| editor.add_history_entry(entry).map(drop))?;
        Ok(Self(editor))
    }

    /// Reads whole statements, on a thread of its own so that a signal can end the wait.
    pub async fn read(mut self, vocabulary: Vocabulary) -> Result<(Self, rustyline::Result<String>)> {
        self.0.set_helper(Some(Language(vocabulary)));
        let read = move || {
            let input = self.0.readline(PROMPT);
            (self, input)
        };
        Ok(tokio::task::spawn_blocking(read).await?)
    }
}

impl rustyline::Helper for Language {}

impl Hinter for Language {
    type Hint = String;
}

impl Validator for Language {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let is_complete = engine::is_complete(context.input()) || prompt_command(context.input()).is_some();
        Ok(if is_complete { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl Highlighter for Language {
    fn highlight<'l>(&self, input: &'l str, _: usize) -> Cow<'l, str> {
        highlight::coloured(input).into()
    }

    fn highlight_char(&self, _: &str, _: usize, kind: CmdKind) -> bool {
        kind != CmdKind::MoveCursor
    }
}

impl Completer for Language {
    type Candidate = String;

    fn complete(&self, input: &str, cursor: usize, _: &Context) -> rustyline::Result<(usize, Vec<String>)> {
        Ok(completion::complete(&self.0, input, cursor))
    }
}
