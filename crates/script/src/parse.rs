//! The grammar of one statement.

use std::sync::LazyLock;

use base::options::{Declared, Name, Options, SaveMode, Value};
use base::{At, Error, Quoting, Result, Text, error};
use regex::Regex;

use crate::is_setting;
use crate::lexer::Lexer;
use crate::split::is_query;
use crate::statement::{Argument, Call, Place, SetOptions, Statement};

pub const KEYWORDS: [&str; 8] = ["load", "select", "save", "connect", "run", "register", "set", "include"];
const VALUE: &str = "a value in quotes";

static TRAILING_NAME: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(?i)\bas(\s+\w+|\s*`(?:[^`]|``)+`)\s*$").ok());

pub fn statement(text: &Text) -> Result<Statement> {
    if is_query(text) {
        return query(text);
    }
    let mut lexer = Lexer::new(text);
    let statement = if lexer.symbol('!') { call(&mut lexer)? } else { keyword_statement(&mut lexer)? };
    if !lexer.is_done() {
        return Err(lexer.expected("`;`").hint("options are joined with `and`, and statements end with `;`"));
    }
    Ok(statement)
}

fn query(text: &Text) -> Result<Statement> {
    let sql = text.to_sql(Quoting::SPARK_SQL);
    let Some(found) = TRAILING_NAME.as_ref().and_then(|pattern| pattern.find(&sql)) else {
        return Ok(Statement::Select { sql, table: None });
    };
    let table = Lexer::new(&sql.slice(found.start() + 2..sql.len())).name("a table's name")?;
    Ok(Statement::Select { sql: sql.slice(0..found.start()), table: Some(table) })
}

fn call(lexer: &mut Lexer) -> Result<Statement> {
    let name = lexer.name("a macro's name")?;
    let mut arguments = Vec::new();
    loop {
        let argument = match lexer.string_argument()? {
            Some(text) => Argument { text, quoted: true },
            None => match lexer.bare_argument() {
                Some(text) => Argument { text, quoted: false },
                None => return Ok(Statement::Call(Call { name, arguments })),
            },
        };
        arguments.push(argument);
    }
}

fn keyword_statement(lexer: &mut Lexer) -> Result<Statement> {
    let keyword = lexer.word().ok_or_else(|| lexer.expected("a statement"))?;
    Ok(match keyword.to_ascii_lowercase().as_str() {
        "load" => Statement::Load { source: place(lexer)?, table: alias(lexer, "a table's name")? },
        "save" => save(lexer)?,
        "connect" => Statement::Connect {
            format: lexer.name("a format")?,
            options: options(lexer)?,
            name: alias(lexer, "a name for the connection")?,
        },
        "run" => {
            let table = lexer.name("a table's name")?;
            lexer.expect("as")?;
            let extension = place(lexer)?;
            let output = if lexer.keyword("as") { Some(lexer.name("a table's name")?) } else { None };
            Statement::Run { table, extension, output }
        }
        "register" => {
            let extension = place(lexer)?;
            let name = alias(lexer, "a name")?;
            Statement::Register {
                extension: Place { options: options(lexer)?.or(&extension.options), ..extension },
                name,
            }
        }
        "set" => {
            let name = key(lexer, "a variable's name")?;
            let value = if is_setting(&name) { lexer.setting_value()? } else { lexer.key_or_value(VALUE)? };
            let kind = SetOptions::read_all(&options(lexer)?)?.kind;
            Statement::Set { name: Name { text: name.to_string(), span: name.span() }, value, kind }
        }
        "include" => Statement::Include { source: place(lexer)? },
        "train" | "predict" => {
            let refusal = error!("`{keyword}` is not supported: Tailrace has no machine learning");
            return Err(refusal.hint("to apply an extension, write `run`").at(keyword.span()));
        }
        _ => return Err(Error::unknown("statement", &keyword, KEYWORDS).at(keyword.span())),
    })
}

fn save(lexer: &mut Lexer) -> Result<Statement> {
    let word = if lexer.second_is("as") { None } else { lexer.word() };
    let mode = match word {
        Some(word) => SaveMode::parse(&word).map_err(|error| error.within("save mode")).at(word.span())?,
        None => SaveMode::ErrorIfExists,
    };
    let table = lexer.name("a table's name")?;
    lexer.expect("as")?;
    let mut target = place(lexer)?;
    let mut partition_by = Vec::new();
    let mut more = lexer.keyword("partitionBy");
    while more {
        partition_by.push(lexer.name("a column's name")?);
        more = lexer.symbol(',');
    }
    target.options = options(lexer)?.or(&target.options);
    Ok(Statement::Save { mode, table, target, partition_by })
}

fn alias(lexer: &mut Lexer, what: &str) -> Result<Name> {
    lexer.expect("as").map_err(|error| error.hint(format!("join options with `and`, and end with `as` and {what}")))?;
    lexer.name(what)
}

fn place(lexer: &mut Lexer) -> Result<Place> {
    let kind = lexer.name("a format or an extension")?;
    let path = if lexer.symbol('.') { lexer.string()?.or_else(|| lexer.word()) } else { None };
    let path = path.ok_or_else(|| lexer.expected(&format!("a path, as in {}.`path`,", kind.text)))?;
    Ok(Place { kind, path, options: options(lexer)? })
}

fn options(lexer: &mut Lexer) -> Result<Options> {
    let mut options = Options::default();
    let mut more = lexer.keyword("where") || lexer.keyword("options");
    while more {
        options.insert(key(lexer, "an option's name")?, lexer.key_or_value(VALUE)?)?;
        more = lexer.keyword("and");
    }
    Ok(options)
}

/// Reads a key and its `=`.
fn key(lexer: &mut Lexer, what: &str) -> Result<Text> {
    let key = lexer.key_or_value(what)?;
    if !lexer.symbol('=') {
        return Err(lexer.expected("`=`"));
    }
    Ok(key)
}
