//! Spark's grammar, where sqlparser's differs. Each special form becomes a plain function call.

use std::cell::Cell;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments, Ident,
    UnaryOperator, Value, visit_expressions,
};
use datafusion::sql::sqlparser::dialect::{Dialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

type Parsed = Result<Expr, ParserError>;

/// Spark's `||` binds as `+` does, and its bit operators come between that and the comparisons.
const CONCAT_PRECEDENCE: u8 = 30;
const SIGN_PRECEDENCE: u8 = 45;
const TIME_UNITS: [&str; 9] =
    ["year", "month", "week", "day", "hour", "minute", "second", "millisecond", "microsecond"];

/// Spark's dialect, with a budget of parsing steps. sqlparser tries some forms in two ways, and so may take twice as
/// long for each level of nesting.
#[derive(Debug, Default)]
pub struct Spark {
    steps_left: Cell<usize>,
}

impl Spark {
    pub fn for_tokens(count: usize) -> Self {
        Self { steps_left: Cell::new(100_000 + 20 * count) }
    }

    pub fn is_out_of_steps(&self) -> bool {
        self.steps_left.get() == 0
    }

    /// Counts one step. Returns the error to stop with once no steps are left.
    fn step(&self) -> Option<Parsed> {
        self.steps_left.update(|left| left.saturating_sub(1));
        self.is_out_of_steps().then_some(Err(ParserError::RecursionLimitExceeded))
    }

    /// Clones an operator's left operand, which sqlparser only lends, and counts a step for each of its nodes.
    fn copy(&self, left: &Expr) -> Expr {
        _ = visit_expressions(left, |_| self.step().map_or(ControlFlow::Continue(()), |_| ControlFlow::Break(())));
        left.clone()
    }
}

/// Whether the tokens from `start` on are like `((select …), …`. sqlparser would take the whole for a subquery.
fn starts_list_with_subquery(parser: &Parser, start: usize) -> bool {
    let mut tokens = (parser.index()..).map(|at| &parser.token_at(at).token);
    let mut tokens = tokens.by_ref().filter(|token| !matches!(token, Token::Whitespace(_))).skip(start);
    if (tokens.next(), tokens.next()) != (Some(&Token::LParen), Some(&Token::LParen)) {
        return false;
    }
    let mut depth = 1;
    while depth > 0 {
        match tokens.next() {
            Some(Token::LParen) => depth += 1,
            Some(Token::RParen) => depth -= 1,
            Some(Token::EOF) | None => return false,
            _ => {}
        }
    }
    // A query in brackets can go on only with a keyword, such as `union`.
    !matches!(tokens.next(), Some(Token::RParen | Token::Word(_)))
}

macro_rules! supported {
    ($($feature:ident)+) => { $(fn $feature(&self) -> bool { true })+ };
}

impl Dialect for Spark {
    supported! {
        supports_bang_not_operator supports_bitwise_shift_operators supports_cross_join_constraint supports_cte_without_as
        supports_filter_during_aggregation supports_group_by_expr supports_group_by_with_modifier supports_lambda_functions
        supports_nested_comments supports_order_by_all supports_select_item_multi_column_alias
        supports_select_wildcard_except supports_string_literal_backslash_escape supports_struct_literal
        supports_table_sample_before_alias supports_parens_around_table_factor
        supports_window_function_null_treatment_arg supports_window_clause_named_window_reference
    }

    fn is_delimited_identifier_start(&self, c: char) -> bool {
        c == '`'
    }

    fn is_identifier_start(&self, c: char) -> bool {
        c.is_alphabetic() || c == '_'
    }

    fn is_identifier_part(&self, c: char) -> bool {
        c.is_alphanumeric() || c == '_'
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        Some(Ok(match parser.peek_token_ref().token {
            Token::StringConcat => CONCAT_PRECEDENCE,
            Token::ShiftLeft | Token::ShiftRight => self.prec_value(Precedence::Xor),
            _ => return None,
        }))
    }

    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Parsed> {
        if parser.consume_token(&Token::DoubleColon) {
            return Some(type_text(parser, false).map(|to| call(Ident::new("cast"), vec![self.copy(left), to])));
        }
        if parser.consume_tokens(&[Token::ShiftRight, Token::Gt]) {
            let shift = |bits| call(Ident::new("shiftrightunsigned"), vec![self.copy(left), bits]);
            return Some(parser.parse_subexpr(precedence).map(shift));
        }
        let keyword = |at: usize| match &parser.peek_nth_token_ref(at).token {
            Token::Word(word) => word.keyword,
            _ => Keyword::NoKeyword,
        };
        let at = usize::from(keyword(0) == Keyword::NOT);
        if let (Keyword::LIKE | Keyword::ILIKE, Keyword::ANY | Keyword::SOME | Keyword::ALL) =
            (keyword(at), keyword(at + 1))
        {
            let words: Vec<_> = (0..at + 2).map(|_| parser.next_token().to_string().to_ascii_lowercase()).collect();
            return Some(like_several(parser, self.copy(left), words.join(" ")));
        }
        if keyword(at) == Keyword::IN && starts_list_with_subquery(parser, at + 1) {
            for _ in 0..at + 2 {
                parser.advance_token();
            }
            let list = parser.parse_comma_separated(Parser::parse_expr);
            let list = list.and_then(|list| parser.expect_token(&Token::RParen).map(|_| list));
            return Some(list.map(|list| Expr::InList { expr: Box::new(self.copy(left)), list, negated: at == 1 }));
        }
        if !parser.parse_keyword(Keyword::DIV) {
            return None;
        }
        Some(parser.parse_subexpr(precedence).map(|right| Expr::BinaryOp {
            left: Box::new(self.copy(left)),
            op: BinaryOperator::MyIntegerDivide,
            right: Box::new(right),
        }))
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Parsed> {
        if let Some(stop) = self.step() {
            return Some(stop);
        }
        let [first, second, third] = parser.peek_tokens_ref().map(|token| &token.token);
        let sign = match first {
            Token::Minus => Some(UnaryOperator::Minus),
            Token::Tilde => Some(UnaryOperator::BitwiseNot),
            _ => None,
        };
        if let Some(op) = sign {
            parser.advance_token();
            return Some(parser.parse_subexpr(SIGN_PRECEDENCE).map(|expr| Expr::UnaryOp { op, expr: Box::new(expr) }));
        }
        let Token::Word(word) = first else { return None };
        let is_query = matches!(third, Token::Word(word) if matches!(word.keyword, Keyword::SELECT | Keyword::WITH))
            || *third == Token::LParen;
        let is_signed =
            matches!((second, third), (Token::Minus | Token::Plus, Token::Number(..) | Token::SingleQuotedString(_)));
        let rule: fn(&mut Parser, Ident) -> Parsed = match (word.value.to_ascii_lowercase().as_str(), second) {
            _ if word.quote_style.is_some() => return None,
            ("cast" | "try_cast", Token::LParen) => cast,
            ("extract", Token::LParen) => extract,
            ("trim", Token::LParen) => trim,
            ("struct", Token::LParen) => structure,
            ("exists", Token::LParen) if !is_query => |parser, name| parser.parse_function(vec![name].into()),
            ("date" | "timestamp" | "timestamp_ntz" | "timestamp_ltz", Token::SingleQuotedString(_)) => typed_literal,
            ("interval", Token::SingleQuotedString(_) | Token::Number(..)) => interval,
            ("interval", _) if is_signed && time_unit(&parser.peek_nth_token_ref(3).token).is_some() => interval,
            _ => return None,
        };
        Some(parser.parse_identifier().and_then(|name| rule(parser, name)))
    }
}

fn text(text: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(text.into()))
}

fn call(name: Ident, arguments: Vec<Expr>) -> Expr {
    let args = arguments.into_iter().map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))).collect();
    Expr::Function(Function {
        name: vec![name].into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

/// Reads a type as text, for `types::parse_type`. The type runs to the closing bracket if `is_bracketed` is set, and is
/// otherwise one word and its sizes.
fn type_text(parser: &mut Parser, is_bracketed: bool) -> Parsed {
    let mut spelt = parser.parse_identifier()?.value;
    let mut depth = 0;
    loop {
        match parser.peek_token_ref().token {
            Token::EOF => return Ok(text(spelt)),
            Token::LParen => depth += 1,
            Token::RParen if depth > 0 => depth -= 1,
            Token::RParen => return Ok(text(spelt)),
            _ if depth == 0 && !is_bracketed => return Ok(text(spelt)),
            Token::Word(_) if spelt.ends_with(|c: char| c.is_alphanumeric() || c == '`') => spelt.push(' '),
            _ => {}
        }
        spelt += &parser.next_token().to_string();
    }
}

fn bracketed(parser: &mut Parser, inside: impl FnOnce(&mut Parser) -> Parsed) -> Parsed {
    parser.expect_token(&Token::LParen)?;
    let parsed = inside(parser)?;
    parser.expect_token(&Token::RParen)?;
    Ok(parsed)
}

fn cast(parser: &mut Parser, name: Ident) -> Parsed {
    bracketed(parser, |parser| {
        let value = parser.parse_expr()?;
        parser.expect_keyword_is(Keyword::AS)?;
        Ok(call(name, vec![value, type_text(parser, true)?]))
    })
}

fn extract(parser: &mut Parser, name: Ident) -> Parsed {
    bracketed(parser, |parser| {
        let part = text(parser.parse_identifier()?.value);
        parser.expect_keyword_is(Keyword::FROM)?;
        Ok(call(name, vec![part, parser.parse_expr()?]))
    })
}

/// Parses `trim(both 'x' from s)` and its variants. With two arguments, Spark's `trim` takes the characters first.
fn trim(parser: &mut Parser, name: Ident) -> Parsed {
    bracketed(parser, |parser| {
        let value = match parser.parse_one_of_keywords(&[Keyword::BOTH, Keyword::LEADING, Keyword::TRAILING]) {
            Some(Keyword::LEADING) => "ltrim",
            Some(Keyword::TRAILING) => "rtrim",
            _ => "trim",
        };
        _ = parser.parse_keyword(Keyword::FROM);
        let mut arguments = vec![parser.parse_expr()?];
        if parser.parse_keyword(Keyword::FROM) || parser.consume_token(&Token::Comma) {
            arguments.push(parser.parse_expr()?);
        }
        Ok(call(Ident { value: value.into(), ..name }, arguments))
    })
}

/// Parses the patterns of `text like any (a, b)` and its variants.
fn like_several(parser: &mut Parser, subject: Expr, words: String) -> Parsed {
    bracketed(parser, |parser| {
        let patterns = parser.parse_comma_separated(Parser::parse_expr)?;
        Ok(call(Ident::new("#like_several"), [text(words), subject].into_iter().chain(patterns).collect()))
    })
}

/// Parses `struct(a, b as c, t.*)`.
fn structure(parser: &mut Parser, _: Ident) -> Parsed {
    bracketed(parser, |parser| {
        let field = |parser: &mut Parser| {
            let value = parser.parse_wildcard_expr()?;
            Ok(match parser.parse_keyword(Keyword::AS) {
                true => Expr::Named { expr: Box::new(value), name: parser.parse_identifier()? },
                false => value,
            })
        };
        Ok(Expr::Struct { values: parser.parse_comma_separated(field)?, fields: Vec::new() })
    })
}

fn typed_literal(parser: &mut Parser, name: Ident) -> Parsed {
    let arguments = vec![text(parser.parse_literal_string()?), text(name.value.to_ascii_lowercase())];
    Ok(call(Ident { value: "#literal".into(), ..name }, arguments))
}

fn time_unit(token: &Token) -> Option<&'static str> {
    let Token::Word(word) = token else { return None };
    TIME_UNITS.into_iter().find(|unit| word.value.trim_end_matches(['s', 'S']).eq_ignore_ascii_case(unit))
}

/// Parses `interval 1 day 2 hours`, `interval '1 day'` or `interval '1 02' day to hour` into the text of its parts.
fn interval(parser: &mut Parser, name: Ident) -> Parsed {
    let mut parts = Vec::new();
    loop {
        let sign = usize::from(matches!(parser.peek_token_ref().token, Token::Minus | Token::Plus));
        let (Token::Number(count, _) | Token::SingleQuotedString(count)) = &parser.peek_nth_token_ref(sign).token
        else {
            break;
        };
        let unit = time_unit(&parser.peek_nth_token_ref(sign + 1).token);
        if unit.is_none() && !parts.is_empty() {
            break;
        }
        let minus = if parser.peek_token_ref().token == Token::Minus { "-" } else { "" };
        let count =
            count.strip_prefix('-').filter(|_| !minus.is_empty()).map_or(format!("{minus}{count}"), str::to_owned);
        parts.push(format!("{count} {}", unit.unwrap_or_default()));
        for _ in 0..sign + 1 + usize::from(unit.is_some()) {
            parser.advance_token();
        }
        if parser.peek_token_ref().token.to_string().eq_ignore_ascii_case("to")
            && let Some(last) = time_unit(&parser.peek_nth_token_ref(1).token)
        {
            parts.push(format!("to {last}"));
            parser.advance_token();
            parser.advance_token();
        }
    }
    Ok(call(Ident { value: "#literal".into(), ..name }, vec![text(parts.join(" ")), text("interval")]))
}
