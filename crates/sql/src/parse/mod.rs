//! Parses Spark SQL text into sqlparser's tree.

mod dialect;
mod tokens;

use base::{Error, Result, Span, Text, error};
use datafusion::sql::sqlparser::ast::{Expr, Query, SelectItem};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{self, Token};
use dialect::Spark;

const MAX_NESTING: usize = 200;

pub fn query(sql: &Text) -> Result<Box<Query>> {
    parse(sql, |parser| parser.parse_query())
}

pub fn expression(sql: &Text) -> Result<Expr> {
    parse(sql, |parser| parser.parse_expr())
}

pub fn expressions(sql: &Text) -> Result<Vec<Expr>> {
    parse(sql, |parser| parser.parse_comma_separated(Parser::parse_expr))
}

pub fn select_list(sql: &Text) -> Result<Vec<SelectItem>> {
    parse(sql, |parser| parser.parse_projection())
}

/// Checks a query's syntax, without resolving any name.
pub fn check_query(sql: &Text) -> Result<()> {
    query(sql).map(drop)
}

pub fn check_expression(sql: &Text) -> Result<()> {
    expression(sql).map(drop)
}

pub fn check_expressions(sql: &Text) -> Result<()> {
    expressions(sql).map(drop)
}

pub fn check_select_list(sql: &Text) -> Result<()> {
    select_list(sql).map(drop)
}

/// Returns where in the script a part of the tree was written. Tokens carry byte offsets, from 1, in place of columns.
pub fn span(sql: &Text, span: tokenizer::Span) -> Option<Span> {
    let start = span.start.column.checked_sub(1)?;
    sql.span_of(start as usize..span.end.column.saturating_sub(1) as usize)
}

fn parse<T>(sql: &Text, rule: impl FnOnce(&mut Parser) -> Result<T, ParserError>) -> Result<T> {
    let tokens = tokens::of(sql)?;
    let dialect = Spark::for_tokens(tokens.len());
    let mut parser = Parser::new(&dialect).with_recursion_limit(MAX_NESTING).with_tokens_with_locations(tokens);
    let parsed = rule(&mut parser);
    if dialect.is_out_of_steps() {
        return Err(error!("the query is nested too deeply to be read")
            .hint("look for a missing bracket or `end`")
            .at(sql.span()));
    }
    let parsed = parsed.map_err(|error| syntax_error(sql, error))?;
    match parser.peek_token() {
        next if next.token == Token::EOF => Ok(parsed),
        next => Err(error!("syntax error: `{next}` is unexpected here")
            .hint("is a comma or a `;` missing before it?")
            .at(span(sql, next.span))),
    }
}

fn syntax_error(sql: &Text, error: ParserError) -> Error {
    let (ParserError::ParserError(text) | ParserError::TokenizerError(text)) = error else {
        return error!("the query is nested more than {MAX_NESTING} deep").at(sql.span());
    };
    let (message, column) = text.split_once(" at Line: 1, Column: ").unwrap_or((&text, ""));
    let at = column.parse().map_or(sql.len(), |column: usize| column - 1);
    let message =
        message.replace("Expected:", "expected").replace("found: EOF", "found the end").replace("found:", "found");
    error!("syntax error: {message}").at(sql.span_of(at..at))
}
