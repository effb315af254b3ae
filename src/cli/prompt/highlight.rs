//! Colours for what is typed.

use engine::{Token, TokenKind, tokens};

/// The keywords of statements and of SQL that get a colour.
const KEYWORDS: &str = "all and append as asc between by case cast connect cross desc distinct else end errorIfExists \
    except exists false from full group having ignore in include inner intersect interval is join lateral left like \
    limit load named not null on options or order outer over overwrite partition partitionBy pivot register right rlike \
    run save select set then true union using values view when where with";

pub fn keywords() -> impl Iterator<Item = &'static str> {
    KEYWORDS.split(' ')
}

/// Returns a token's colour, as the parameters of an ANSI escape code.
fn colour(token: &Token) -> Option<&'static str> {
    match token.kind {
        TokenKind::Macro => Some("1;35"),
        TokenKind::Quoted => Some("32"),
        TokenKind::Variable => Some("36"),
        TokenKind::Comment => Some("2"),
        TokenKind::Word if token.text.starts_with(|c: char| c.is_ascii_digit()) => Some("33"),
        TokenKind::Word if keywords().any(|keyword| token.is(keyword)) => Some("1;34"),
        TokenKind::Word | TokenKind::Symbol => None,
    }
}

pub fn coloured(input: &str) -> String {
    let mut result = String::new();
    let mut copied = 0;
    for (token, colour) in tokens(input).into_iter().filter_map(|token| Some((token, colour(&token)?))) {
        result.extend([&input[copied..token.start], "\x1b[", colour, "m", token.text, "\x1b[0m"]);
        copied = token.end();
    }
    result + &input[copied..]
}
