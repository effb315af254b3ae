//! `like`, and Java's regular expressions.

use std::rc::Rc;

use base::{Result, bail, error};
use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::logical_expr::{Expr, Like};

use super::Wants::Text;
use super::builders::{Finish, TextLists};
use super::java_regex::Java;
use super::rowwise::rowwise;
use super::{Call, Function, scalar};
use crate::kernel::Batch;
use crate::value::Value;

type Expression = Rc<Java>;

pub const FUNCTIONS: &[Function] = &[
    scalar("like ilike", like),
    scalar("#like_several", |call| {
        let site = call.site;
        let words = call.constant_text(0)?;
        let name = if words.contains("ilike") { "ilike" } else { "like" };
        let tests =
            call.arguments[2..].iter().map(|pattern| site.call(name, vec![call.arguments[1].clone(), pattern.clone()]));
        // The list is searched for one deciding result: a pattern that fails `all`, or one that satisfies `any`.
        let is_all = words.ends_with("all");
        let is_negated = words.starts_with("not");
        let is_decided = site.call(
            "array_contains",
            vec![site.call("array", tests.collect::<Result<_>>()?)?, (is_all == is_negated).into()],
        )?;
        Ok(if is_all { Value::boolean(!is_decided.expr) } else { is_decided })
    }),
    rowwise!("#like_as_regex", (pattern: &str, escape: &str, flags: &str) -> String { like_as_regex(pattern, escape, flags)? }),
    rowwise!("rlike regexp regexp_like", (text: &str, regex: Expression) -> bool { regex.0.is_match(text)? }),
    rowwise!("regexp_count", (text: &str, regex: Expression) -> i32 { regex.groups(text, 0)?.len() as i32 }),
    rowwise!("regexp_substr", (text: &str, regex: Expression) -> &str {
        regex.0.find(text)?.map(|found| found.as_str()).filter(|found| !found.is_empty())
    }),
    rowwise!("regexp_instr", (text: &str, regex: Expression, _group: i32 = 0) -> i32 {
        regex.0.find(text)?.map_or(0, |found| text[..found.start()].chars().count() as i32 + 1)
    }),
    rowwise!("regexp_extract", (text: &str, regex: Expression, group: i32 = 1) -> &str {
        match regex.0.captures(text)? {
            Some(found) => found.get(regex.group(group)?).map_or("", |group| group.as_str()),
            None => "",
        }
    }),
    rowwise!("regexp_extract_all", (text: &str, regex: Expression, group: i32 = 1) -> Vec<&str> { regex.groups(text, group)? }),
    rowwise!("regexp_replace", (text: &str, regex: Expression, replacement: &str, position: i32 = 1) -> String {
        if position < 1 {
            bail!("regexp_replace counts positions from 1");
        }
        match text.char_indices().map(|(at, _)| at).chain(text.is_empty().then_some(0)).nth(position as usize - 1) {
            Some(start) => text[..start].to_owned() + &regex.replace(&text[start..], replacement)?,
            None => text.to_owned(),
        }
    }),
    rowwise!("#pair_parts", (text: &str, between: Expression, within: Expression, part: i32) -> Vec<Option<&str>> {
        between.split(text, -1)?.into_iter().map(|pair| Ok(within.split(pair, 2)?.get(part as usize).copied())).collect::<Result<Vec<_>>>()?
    }),
    scalar("split", |call| match &call.arguments[..] {
        [text, pattern]
            if types::is_text(&text.data_type)
                && let Some(separator) = pattern.literal_text().and_then(plain_text) =>
        {
            kernel!(
                call,
                "split_plain",
                [call.coerce(text.clone(), Text)?, separator.as_str().into()],
                types::list_of(types::TEXT),
                split_plain
            )
        }
        _ => call.forward("#split"),
    }),
    rowwise!("#split", (text: &str, regex: Expression, limit: i32 = -1) -> Vec<&str> { regex.split(text, limit)? }),
];

/// Returns the one text that a regular expression matches, if it plainly has only one.
fn plain_text(regex: &str) -> Option<String> {
    let (mut text, mut chars) = (String::new(), regex.chars());
    while let Some(c) = chars.next() {
        text.push(match c {
            '\\' => chars.next().filter(char::is_ascii_punctuation)?,
            _ if "^$.|?*+()[]{}".contains(c) => return None,
            _ => c,
        });
    }
    (!text.is_empty()).then_some(text)
}

fn split_plain(batch: &Batch) -> Result<ArrayRef> {
    let [texts, separators] = [0, 1].map(|at| batch.columns[at].as_string_view());
    let separator = separators.iter().flatten().next().unwrap_or_default();
    let mut lists = TextLists::with_capacity(batch.rows);
    for text in texts {
        if let Some(text) = text {
            super::text::split(text, separator).for_each(|part| lists.elements.push(part));
        }
        lists.end_list(text.is_some());
    }
    Ok(lists.into_column())
}

fn like(call: Call) -> Result<Value> {
    let is_folded = call.name == "ilike";
    let call = call.defaults(2, ["\\".into()]);
    let [text, pattern, escape] = call.take([Text, Text, Text])?;
    if let (Some(constant), Some("\\")) = (pattern.literal_text(), escape.literal_text()) {
        like_as_regex(constant, "\\", "")?;
        return Ok(Value::boolean(Expr::Like(Like::new(
            false,
            Box::new(text.expr),
            Box::new(pattern.expr),
            None,
            is_folded,
        ))));
    }
    let regex = call.site.call("#like_as_regex", vec![pattern, escape, if is_folded { "ius" } else { "s" }.into()])?;
    call.site.call("rlike", vec![text, regex])
}

fn like_as_regex(pattern: &str, escape: &str, flags: &str) -> Result<String> {
    let escape: char = escape.parse().map_err(|_| error!("an escape is one character"))?;
    let literal = |c: char| fancy_regex::escape(c.encode_utf8(&mut [0; 4])).into_owned();
    let mut regex = format!(r"(?{flags})\A");
    let mut chars = pattern.chars();
    while let Some(c) = chars.next() {
        regex += &match c {
            _ if c == escape => match chars.next() {
                Some(next) if ['%', '_', escape].contains(&next) => literal(next),
                _ => bail!("in the pattern `{pattern}`, `{escape}` must stand before `%`, `_` or itself"),
            },
            '%' => ".*".into(),
            '_' => ".".into(),
            _ => literal(c),
        };
    }
    Ok(regex + r"\z")
}
