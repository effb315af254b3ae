//! The paths of `get_json_object`, such as `$.a['b'][0]` and `$.a[*].b`.

use base::Result;

use super::json_tree::{Items, Json, push_comma};
use super::rowwise::Compiled;

enum Step {
    Name(String),
    Position(usize),
    Every,
}

/// How a match is written, which depends on the `[*]` steps before it.
#[derive(Clone, Copy, PartialEq)]
enum OutputStyle {
    Alone,
    InArray,
    Flattened,
}

/// A parsed path. It holds None if the text is not a valid path, and then matches nothing.
pub struct Path(Option<Vec<Step>>);

impl Compiled for Path {
    fn compile(text: &str) -> Result<Self> {
        Ok(Self(text.strip_prefix('$').and_then(steps)))
    }
}

fn steps(mut path: &str) -> Option<Vec<Step>> {
    let name = |name: &str| (!["", "*"].contains(&name)).then(|| Step::Name(name.trim_start().to_owned()));
    let mut steps = Vec::new();
    while !path.is_empty() {
        let (step, rest) = if let Some(rest) = path.strip_prefix("['") {
            rest.split_once("']").map(|(own, rest)| (name(own), rest))?
        } else if let Some(rest) = path.strip_prefix('.') {
            let (own, rest) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
            (name(own), rest)
        } else {
            let (own, rest) = path.strip_prefix('[')?.split_once(']')?;
            (if own == "*" { Some(Step::Every) } else { own.parse().ok().map(Step::Position) }, rest)
        };
        steps.push(step?);
        path = rest;
    }
    Some(steps)
}

impl Path {
    /// Writes what the path leads to. Returns whether there was anything.
    pub fn find(&self, value: &Json, out: &mut String) -> bool {
        self.0.as_ref().is_some_and(|steps| write(value, steps, OutputStyle::Alone, out))
    }
}

/// Appends the values that the steps lead to, each after a comma unless it stands alone or first. Returns whether there
/// were any.
fn write(value: &Json, steps: &[Step], style: OutputStyle, out: &mut String) -> bool {
    let each = |items: Items, steps: &[Step], style, out: &mut String| {
        items.filter(|item| write(item, steps, style, out)).count()
    };
    let separate = |out: &mut String| {
        if !out.is_empty() {
            push_comma(out);
        }
    };
    match (value, steps) {
        (Json::Array(items), []) if style == OutputStyle::Flattened => each(*items, steps, style, out) > 0,
        (_, []) => {
            separate(out);
            if style == OutputStyle::Alone {
                value.push_unquoted(out)
            } else {
                value.push(out)
            }
            true
        }
        (Json::Object(members), [Step::Name(name), rest @ ..]) => {
            members.named(name).any(|value| !matches!(value, Json::Null) && write(&value, rest, style, out))
        }
        (Json::Array(items), [Step::Position(at), rest @ ..]) => {
            let style = if matches!(rest, [Step::Every, ..]) { OutputStyle::InArray } else { style };
            { *items }.nth(*at).is_some_and(|item| write(&item, rest, style, out))
        }
        (Json::Array(items), [Step::Every, rest @ ..]) => {
            let (inner, rest, keeps_brackets) = match rest {
                [Step::Every, rest @ ..] => (OutputStyle::Flattened, rest, true),
                _ if style == OutputStyle::Flattened => (style, rest, false),
                _ => (OutputStyle::InArray, rest, style == OutputStyle::InArray),
            };
            let mut parts = String::new();
            let count = each(*items, rest, inner, &mut parts);
            if keeps_brackets || count > 1 {
                separate(out);
                out.extend(["[", &parts, "]"]);
            } else if count == 1 {
                separate(out);
                out.push_str(&parts);
            }
            count > 0
        }
        _ => false,
    }
}
