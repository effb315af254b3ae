//! Python code as a script gives it.

use base::{Result, Span, Text, error};

/// Returns the position in the script of each line of the code, without its indentation.
pub fn places(code: &Text) -> Vec<Option<Span>> {
    let mut end = 0;
    let place = |line: &str| {
        end += line.len();
        let start = end - line.trim_start().len();
        code.span_of(start..start + line.trim().len())
    };
    code.split_inclusive('\n').map(place).collect()
}

/// Escapes what variables have put inside the code's strings and comments, so that it can neither end them nor run as
/// code.
pub fn escaped(code: &Text) -> Result<Text> {
    let (mut result, mut at) = (Text::default(), 0);
    while let Some(start) = code[at..].find(['#', '\'', '"']).map(|ahead| at + ahead) {
        let fences = ["'''", "\"\"\"", "'", "\"", "#"];
        let is_at = |at: usize, fence: &str| {
            code[at..].starts_with(fence) && (at..at + fence.len()).all(|at| code.is_active(at, start))
        };
        let opening = fences.into_iter().find(|fence| is_at(start, fence)).unwrap_or("#");
        let (is_comment, closing) = if opening == "#" { (true, "\n") } else { (false, opening) };
        let prefix = code[..start].rsplit(|c: char| !c.is_alphanumeric()).next().unwrap_or_default().to_lowercase();
        let is_raw = !is_comment && matches!(&*prefix, "r" | "rb" | "br" | "rf" | "fr");
        result.push_slice(code, at..start + opening.len());
        at = start + opening.len();
        let mut is_escaped = false;
        while let Some(c) = code[at..].chars().next().filter(|_| is_escaped || !is_at(at, closing)) {
            let (is_written, end) = (code.is_active(at, start), at + c.len_utf8());
            let acts = match c {
                '\'' | '"' | '\n' | '\r' => true,
                '{' | '}' => prefix.contains('f'),
                '\\' => !is_raw || code.is_active(end, start),
                _ => false,
            };
            if !is_written && !is_comment && (is_escaped && !is_raw || acts && is_raw) {
                return Err(error!("this variable's value cannot stand in a raw string, or after a backslash")
                    .hint("put it in a plain string of its own")
                    .at(code.span_of(at..end)));
            }
            match acts && !is_written {
                true => result.push_as(&format!("\\x{:02x}", c as u32), code, at),
                false => result.push_slice(code, at..end),
            }
            (at, is_escaped) = (end, c == '\\' && is_written && !is_comment && !is_escaped);
        }
        let end = code.len().min(at + closing.len());
        result.push_slice(code, at..end);
        at = end;
    }
    result.push_slice(code, at..code.len());
    Ok(result)
}
