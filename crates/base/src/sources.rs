//! The scripts of a session, laid end to end so that one number names a position in any of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::{Result, Secrets, Span, Text, bail};

const POSITIONS: u64 = 1 << 31;

#[derive(Clone, Default)]
pub struct Sources {
    scripts: Vec<Script>,
    /// How many positions this set and its siblings have given out. Positions wrap round at [`POSITIONS`].
    taken: Arc<AtomicU64>,
}

#[derive(Clone)]
struct Script {
    name: String,
    start: u32,
    text: String,
    /// The offset of each line break in the text.
    line_ends: Vec<usize>,
}

/// A place in a script, with its line split round the marked part.
#[derive(Clone, Debug)]
pub struct Location {
    pub file: String,
    pub line: usize,
    pub column: usize,
    pub before: String,
    pub marked: String,
    pub after: String,
}

impl Sources {
    /// Records a script, and returns its text with positions attached.
    pub fn add(&mut self, name: &str, text: &str) -> Result<Text> {
        if let Some(known) = self.scripts.iter().find(|known| known.name == name && known.text == text) {
            return Ok(Text::at(text, known.start));
        }
        Text::check_size(text.len())?;
        let start = (self.taken.fetch_add(text.len() as u64 + 1, Ordering::Relaxed) % POSITIONS) as u32;
        if self.scripts.iter().map(|known| known.text.len() as u64).sum::<u64>() > POSITIONS {
            bail!("this session has run more than 2 GB of scripts; start a new one");
        }
        let line_ends = text.match_indices('\n').map(|(at, _)| at).collect();
        self.scripts.push(Script { name: name.to_owned(), start, text: text.to_owned(), line_ends });
        Ok(Text::at(text, start))
    }

    /// Makes an empty set of scripts that shares this set's counter, so that their positions do not overlap.
    pub fn sibling(&self) -> Self {
        Self { scripts: Vec::new(), taken: self.taken.clone() }
    }

    fn script_of(&self, span: Span) -> Option<&Script> {
        self.scripts
            .iter()
            .rfind(|script| (script.start..=script.start + script.text.len() as u32).contains(&span.start))
    }

    /// Returns the name of the script that holds `span`, and the number of its line, from 1.
    pub fn line_of(&self, span: Span) -> Option<(String, usize)> {
        let script = self.script_of(span)?;
        let offset = (span.start - script.start) as usize;
        Some((script.name.clone(), script.line_ends.partition_point(|end| *end < offset) + 1))
    }

    pub fn locate(&self, span: Span, secrets: &Secrets) -> Option<Location> {
        const MAX_CHARS: usize = 120;
        let script = self.script_of(span)?;
        let text = secrets.blot(&script.text);
        let start = text.floor_char_boundary((span.start - script.start) as usize);
        let line_start = text[..start].rfind('\n').map_or(0, |at| at + 1);
        let line_end = text[start..].find(['\r', '\n']).map_or(text.len(), |at| start + at);
        let end = text.ceil_char_boundary(span.end.saturating_sub(script.start) as usize).clamp(start, line_end);
        let column = text[line_start..start].chars().count();
        let excerpt = |part: &str, skip: usize| {
            Secrets::show_blots(part).chars().skip(skip).take(MAX_CHARS).collect::<String>().replace('\t', " ")
        };
        Some(Location {
            file: script.name.clone(),
            line: text[..start].matches('\n').count() + 1,
            column: column + 1,
            before: excerpt(&text[line_start..start], column.saturating_sub(MAX_CHARS)),
            marked: excerpt(&text[start..end], 0),
            after: excerpt(&text[end..line_end], 0),
        })
    }
}
