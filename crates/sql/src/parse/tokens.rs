//! Spark's tokens: its string escapes, its number suffixes, and its few reserved words.

use base::{Result, Text, bail, error};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer};

use super::Spark;

/// A chain of operators makes a tree as deep as the chain is long.
const MAX_OPERATORS: usize = 20_000;

/// sqlparser knows a thousand keywords from other dialects. All but these are plain names here.
const KEYWORDS: &str = "ALL AND ANTI ANY AS ASC BETWEEN BOTH BY CASE CLUSTER CROSS CUBE CURRENT DESC DISTINCT DISTRIBUTE DIV \
    ELSE END ESCAPE EXCEPT EXCLUDE EXISTS FALSE FILTER FIRST FOLLOWING FOR FROM FULL GROUP GROUPING GROUPS HAVING IGNORE \
    ILIKE IN INCLUDE INNER INTERSECT IS JOIN LAST LATERAL LEADING LEFT LIKE LIMIT MINUS NATURAL NOT NULL NULLS OFFSET ON \
    OR ORDER OUTER OVER PARTITION PERCENT PIVOT PLACING PRECEDING QUALIFY RANGE RECURSIVE REGEXP RESPECT RIGHT RLIKE ROLLUP ROW \
    ROWS SELECT SEMI SETS SOME SORT TABLESAMPLE THEN TRAILING TRUE UNBOUNDED UNION UNKNOWN UNPIVOT USING VALUES VIEW \
    WHEN WHERE WITH WITHIN";
/// These functions have a syntax of their own between their brackets.
const SPECIAL_CALLS: &str = "SUBSTRING SUBSTR OVERLAY POSITION";

pub fn of(sql: &Text) -> Result<Vec<TokenWithSpan>> {
    let mut offsets = Offsets { rest: sql.char_indices(), at: Location::new(1, 1) };
    let raw =
        Tokenizer::new(&Spark::default(), sql).with_unescape(false).tokenize_with_location().map_err(|error| {
            let at = offsets.of(error.location);
            error!("syntax error: {}", error.message.to_lowercase()).at(sql.span_of(at..at))
        })?;
    let mut tokens: Vec<TokenWithSpan> = Vec::new();
    for TokenWithSpan { token, span } in raw {
        let [start, end] = [span.start, span.end].map(|location| Location::new(1, offsets.of(location) as u64 + 1));
        if !matches!(token, Token::Whitespace(_)) {
            push(&mut tokens, TokenWithSpan::new(token, Span::new(start, end)));
        }
    }
    for at in 0..tokens.len() {
        let is_call = tokens.get(at + 1).is_some_and(|next| next.token == Token::LParen);
        let is_field = at > 0 && tokens[at - 1].token == Token::Period;
        let names_window = matches!(tokens.get(at + 1..at + 4), Some([_, second, third])
            if third.token == Token::LParen && second.token.to_string().eq_ignore_ascii_case("as"));
        if let Token::Word(word) = &mut tokens[at].token {
            let is_among = |words: &str| words.split(' ').any(|known| known.eq_ignore_ascii_case(&word.value));
            let is_special = (is_call && is_among(SPECIAL_CALLS)) || (names_window && is_among("WINDOW"));
            if is_field || !(is_among(KEYWORDS) || is_special) {
                word.keyword = Keyword::NoKeyword;
            }
        }
    }
    let is_operator = |token: &&TokenWithSpan| match &token.token {
        Token::Word(word) => word.keyword != Keyword::NoKeyword && word.keyword != Keyword::NULL,
        other => !matches!(
            other,
            Token::Comma | Token::LParen | Token::RParen | Token::Number(..) | Token::SingleQuotedString(_)
        ),
    };
    if tokens.iter().filter(is_operator).count() > MAX_OPERATORS {
        bail!("a query may have at most {MAX_OPERATORS} operators and keywords");
    }
    Ok(bracket_inline_tables(bracket_bare_rows(tokens)))
}

/// Turns `values 1, 2` into `values (1), (2)`.
fn bracket_bare_rows(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    use Keyword::*;
    let mut bracketed: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    // The depth of brackets within the row that is open.
    let mut open: Option<usize> = None;
    for (at, token) in tokens.iter().enumerate() {
        let bracket = |bracket| TokenWithSpan::new(bracket, token.span);
        let keyword = if let Token::Word(word) = &token.token { word.keyword } else { NoKeyword };
        let follows_value =
            at > 0 && matches!(tokens[at - 1].token, Token::Number(..) | Token::SingleQuotedString(_) | Token::RParen);
        let is_alias = follows_value && keyword == NoKeyword && matches!(token.token, Token::Word(_));
        let ends_rows =
            is_alias || token.token == Token::RParen || [AS, WHERE, GROUP, ORDER, LIMIT, UNION].contains(&keyword);
        match (open, &token.token) {
            (Some(0), Token::Comma) => {
                bracketed.extend([bracket(Token::RParen), token.clone(), bracket(Token::LParen)])
            }
            (Some(0), _) if ends_rows => {
                bracketed.extend([bracket(Token::RParen), token.clone()]);
                open = None;
            }
            (Some(depth), own) => {
                open = Some(depth + usize::from(*own == Token::LParen) - usize::from(*own == Token::RParen));
                bracketed.push(token.clone());
            }
            (None, _) => {
                bracketed.push(token.clone());
                let starts_value = |next: &TokenWithSpan| match &next.token {
                    Token::Word(word) => [NULL, TRUE, FALSE].contains(&word.keyword),
                    other => matches!(other, Token::Number(..) | Token::SingleQuotedString(_)),
                };
                if keyword == VALUES && tokens.get(at + 1).is_some_and(starts_value) {
                    bracketed.push(bracket(Token::LParen));
                    open = Some(0);
                }
            }
        }
    }
    if open.is_some()
        && let Some(last) = tokens.last()
    {
        bracketed.push(TokenWithSpan::new(Token::RParen, last.span));
    }
    bracketed
}

/// Makes `from values (1), (2)` a subquery, after which sqlparser allows all that may follow a table.
fn bracket_inline_tables(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let keyword = |at: usize| match tokens.get(at).map(|token| &token.token) {
        Some(Token::Word(word)) => word.keyword,
        _ => Keyword::NoKeyword,
    };
    let is = |at: usize, wanted: Token| tokens.get(at).is_some_and(|token| token.token == wanted);
    let mut bracketed = Vec::with_capacity(tokens.len());
    // The depth of brackets, and that at which the rows of each open table stand.
    let mut depth = 0;
    let mut tables = Vec::new();
    for (at, token) in tokens.iter().enumerate() {
        let follows_from =
            at > 0 && (matches!(keyword(at - 1), Keyword::FROM | Keyword::JOIN) || is(at - 1, Token::Comma));
        if keyword(at) == Keyword::VALUES && follows_from && is(at + 1, Token::LParen) {
            bracketed.push(TokenWithSpan::new(Token::LParen, token.span));
            tables.push(depth);
        }
        bracketed.push(token.clone());
        depth += i32::from(is(at, Token::LParen)) - i32::from(is(at, Token::RParen));
        let ends_rows = is(at, Token::RParen) && !(is(at + 1, Token::Comma) && is(at + 2, Token::LParen));
        if ends_rows && tables.last() == Some(&depth) {
            tables.pop();
            bracketed.push(token.clone());
        }
    }
    bracketed
}

/// Adds a token, joining it to the one before where the two are one literal.
fn push(tokens: &mut Vec<TokenWithSpan>, mut next: TokenWithSpan) {
    let touching = tokens.last().filter(|last| last.span.end == next.span.start).map(|last| &last.token);
    let is_raw = matches!(touching, Some(Token::Word(word)) if word.value.eq_ignore_ascii_case("r") && word.quote_style.is_none());
    match (touching, &mut next.token) {
        (Some(Token::Number(number, _)), Token::Word(word))
            if ["d", "f", "l", "s", "y", "bd"].contains(&word.value.to_ascii_lowercase().as_str())
                && word.quote_style.is_none() =>
        {
            next.token = Token::Number(format!("{number}{}", word.value), false);
            tokens.pop();
        }
        // A name may start with digits.
        (Some(Token::Number(digits, is_long)), Token::Word(word))
            if word.quote_style.is_none() && digits.bytes().all(|byte| byte.is_ascii_digit()) =>
        {
            next.token = Token::make_word(&format!("{digits}{}{}", if *is_long { "L" } else { "" }, word.value), None);
            tokens.pop();
        }
        (_, Token::Word(word)) if word.quote_style.is_some() => word.value = word.value.replace("``", "`"),
        (_, Token::SingleQuotedString(text) | Token::DoubleQuotedString(text)) if is_raw => {
            next.token = Token::SingleQuotedString(std::mem::take(text));
            tokens.pop();
        }
        (_, Token::SingleQuotedString(text)) => *text = unescape(text, '\''),
        (_, Token::DoubleQuotedString(text)) => next.token = Token::SingleQuotedString(unescape(text, '"')),
        _ => {}
    }
    match (tokens.last_mut().map(|last| &mut last.token), &next.token) {
        (Some(Token::SingleQuotedString(text)), Token::SingleQuotedString(more)) => text.push_str(more),
        _ => tokens.push(next),
    }
}

fn unescape(text: &str, quote: char) -> String {
    let mut units: Vec<u16> = Vec::new();
    let mut rest = text;
    while let Some(c) = rest.chars().next() {
        let digits = |skip: usize, count: usize, radix| u32::from_str_radix(rest.get(skip..skip + count)?, radix).ok();
        let (code, length) = match (c, rest[c.len_utf8()..].chars().next()) {
            ('\\', Some('u')) if let Some(unit) = digits(2, 4, 16) => (unit, 6),
            ('\\', Some('U')) if let Some(code) = digits(2, 8, 16) => (code, 10),
            ('\\', Some('0' | '1')) if let Some(code) = digits(1, 3, 8) => (code, 4),
            // `like` needs these two escapes for itself.
            ('\\', Some('%' | '_')) => ('\\'.into(), 1),
            ('\\', Some(letter)) => {
                let meanings = [('0', '\0'), ('b', '\x08'), ('n', '\n'), ('r', '\r'), ('t', '\t'), ('Z', '\x1a')];
                (
                    meanings.iter().find(|(known, _)| *known == letter).map_or(letter, |(_, meaning)| *meaning).into(),
                    1 + letter.len_utf8(),
                )
            }
            (_, Some(next)) if c == quote && next == quote => (c.into(), 2),
            _ => (c.into(), c.len_utf8()),
        };
        match char::from_u32(code) {
            Some(c) => units.extend_from_slice(c.encode_utf16(&mut [0; 2])),
            None => units.push(code as u16),
        }
        rest = &rest[length..];
    }
    String::from_utf16_lossy(&units)
}

/// Turns lines and columns, asked for in order, into byte offsets.
struct Offsets<'a> {
    rest: std::str::CharIndices<'a>,
    at: Location,
}

impl Offsets<'_> {
    fn of(&mut self, location: Location) -> usize {
        while self.at < location {
            self.at = match self.rest.next() {
                Some((_, '\n')) => Location::new(self.at.line + 1, 1),
                Some(_) => Location::new(self.at.line, self.at.column + 1),
                None => location,
            };
        }
        self.rest.offset()
    }
}
