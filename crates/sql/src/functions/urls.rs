//! URLs, by the rules of Java's `URI`, which changes nothing in the parts that it gives.

use std::net::{Ipv4Addr, Ipv6Addr};

use base::{error, names};
use datafusion::logical_expr::Operator;

use super::Wants::Text;
use super::rowwise::rowwise;
use super::{Function, scalar};
use crate::value::Value;

pub const FUNCTIONS: &[Function] = &[
    scalar("url_encode", |call| call.library([Text])),
    rowwise!("try_url_decode", (text: &str) -> String { decode(text) }),
    rowwise!("url_decode", (text: &str) -> String {
        decode(text).ok_or_else(|| error!("{} has a `%` without two hexadecimal digits", names::shown(text)))?
    }),
    scalar("parse_url try_parse_url", |call| {
        let site = call.site;
        let given = call.some(2, &[Text, Text, Text])?;
        let part =
            site.call("#url_part", vec![given[0].clone(), given[1].clone(), (call.name == "parse_url").into()])?;
        let Some(key) = given.get(2) else { return Ok(part) };
        let pattern = site.call("concat", vec!["(&|^)".into(), key.clone(), "=([^&]*)".into()])?;
        let value =
            site.call("get", vec![site.call("regexp_extract_all", vec![part, pattern, 2.into()])?, 0.into()])?;
        site.choose(vec![(site.compare(given[1].clone(), Operator::Eq, "QUERY".into())?.expr, value)], Value::null())
    }),
    rowwise!("#url_part", (text: &str, part: &str, is_strict: bool) -> String {
        match Url::parse(text) {
            None if is_strict => return Err(error!("{} is not a URL", names::shown(text)).hint("try_parse_url gives null for it")),
            url => url.and_then(|url| url.part(part)),
        }
    }),
];

fn decode(text: &str) -> Option<String> {
    let mut bytes = Vec::new();
    let mut rest = text.bytes();
    while let Some(byte) = rest.next() {
        let mut digit = || char::from(rest.next()?).to_digit(16);
        bytes.push(match byte {
            b'+' => b' ',
            b'%' => (digit()? * 16 + digit()?) as u8,
            _ => byte,
        });
    }
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

#[derive(Default)]
struct Url<'a> {
    scheme: Option<&'a str>,
    authority: Option<&'a str>,
    path: Option<&'a str>,
    query: Option<&'a str>,
    fragment: Option<&'a str>,
}

/// Splits text at the first separator. The second part is None if there is no separator.
fn cut(text: &str, separator: char) -> (&str, Option<&str>) {
    text.split_once(separator).map_or((text, None), |(before, after)| (before, Some(after)))
}

impl<'a> Url<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let is_illegal = |c: char| c.is_control() || c.is_whitespace() || "\"<>\\^`{|}".contains(c);
        let (rest, fragment) = cut(text, '#');
        if text.contains(is_illegal) || decode(text).is_none() || fragment.is_some_and(|own| own.contains('#')) {
            return None;
        }
        let (scheme, rest) = match rest.split_once(':').filter(|(scheme, _)| !scheme.contains(['/', '?'])) {
            Some((scheme, rest)) => (Some(scheme), rest),
            None => (None, rest),
        };
        if let Some(name) = scheme {
            let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
            if !is_name || rest.is_empty() {
                return None;
            }
            if !rest.starts_with('/') {
                return Some(Self { scheme, fragment, ..Self::default() });
            }
        }
        let (place, query) = cut(rest, '?');
        let (authority, path) = match place.strip_prefix("//") {
            Some(after) => after.split_at(after.find('/').unwrap_or(after.len())),
            None => ("", place),
        };
        let url = Self {
            scheme,
            authority: if authority.is_empty() { None } else { Some(authority) },
            path: Some(path),
            query,
            fragment,
        };
        let has_stray_bracket = path.contains(['[', ']']) || (authority.contains(['[', ']']) && url.server().is_none());
        (!has_stray_bracket && (rest != "//" || fragment.is_some())).then_some(url)
    }

    /// Returns the user and the host, or None if the authority does not name a server.
    fn server(&self) -> Option<(Option<&'a str>, &'a str)> {
        let (user, rest) =
            self.authority?.split_once('@').map_or((None, self.authority?), |(user, rest)| (Some(user), rest));
        let (host, port) = rest.split_at(rest.find(']').map(|end| end + 1).or(rest.find(':')).unwrap_or(rest.len()));
        let labels: Vec<_> = host.strip_suffix('.').unwrap_or(host).split('.').collect();
        let is_label = |label: &&str| {
            !label.is_empty()
                && label.trim_matches('-') == *label
                && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        };
        let is_name = labels.iter().all(is_label)
            && (labels.len() == 1 || labels.last()?.starts_with(|c: char| c.is_ascii_alphabetic()));
        let is_address = match host.strip_prefix('[') {
            Some(inside) => inside.trim_end_matches(']').parse::<Ipv6Addr>().is_ok(),
            None => host.parse::<Ipv4Addr>().is_ok(),
        };
        let is_port = port.is_empty() || port.strip_prefix(':')?.bytes().all(|byte| byte.is_ascii_digit());
        ((is_name || is_address) && is_port).then_some((user, host))
    }

    fn part(&self, name: &str) -> Option<String> {
        let part = match name {
            "FILE" => return Some([self.path?].into_iter().chain(self.query).collect::<Vec<_>>().join("?")),
            "PROTOCOL" => self.scheme,
            "AUTHORITY" => self.authority,
            "USERINFO" => self.server()?.0,
            "HOST" => Some(self.server()?.1),
            "PATH" => self.path,
            "QUERY" => self.query,
            "REF" => self.fragment,
            _ => None,
        };
        part.map(str::to_owned)
    }
}
