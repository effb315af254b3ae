//! `register ScriptUDF`.

use base::options::{Declared, Name};
use base::{At, Quoting, Result, Text, error, options};
use script::Place;
use sql::SqlFunction;

use crate::Session;

options! {
    pub struct FunctionOptions {
        /// `sql`: the code is one expression, which is inlined wherever the function is called.
        "lang" language: Text = "sql",
        /// The names by which the expression knows its arguments, between commas.
        "params" parameters: Vec<Name> = "",
        /// The code. Default: the text in the table that the path names, as `load script` makes it.
        "code" code: Option<Text>,
        /// A type to cast the result to.
        "dataType" data_type: Option<Text>,
    }
}

pub struct Definition {
    pub name: Name,
    table: Name,
    options: FunctionOptions,
}

impl Definition {
    pub fn new(place: Place, name: Name) -> Result<Self> {
        let options = FunctionOptions::read_all(&place.options)?;
        if !options.language.eq_ignore_ascii_case("sql") {
            let refusal = error!("functions in `{}` are not supported", options.language);
            return Err(refusal
                .hint(r#"write it as a SQL expression, with lang="sql" and params="a,b""#)
                .at(options.language.span()));
        }
        if options.code.is_none() && place.path.is_empty() {
            return Err(error!("the function has no code")
                .hint("give the option `code`, or a table from `load script` as the path"));
        }
        options.code.iter().try_for_each(|code| sql::check_expression(&code.to_sql(Quoting::SPARK_SQL)))?;
        Ok(Self { name, table: Name { text: place.path.to_string(), span: place.path.span() }, options })
    }
}

impl Session {
    pub(super) async fn define(&mut self, Definition { name, table, options }: Definition) -> Result<()> {
        let body = match options.code {
            Some(code) => code.to_sql(Quoting::SPARK_SQL),
            None => self.only_text(self.catalog.table_named(&table)?).await.at(table.span)?.as_str().into(),
        };
        let result_type = options
            .data_type
            .map(|name| data::parse_type(&name, self.catalog.clock.timezone()).at(name.span()))
            .transpose()?;
        let function = SqlFunction {
            name: name.text,
            parameters: options.parameters.into_iter().map(|name| name.text).collect(),
            body,
            result_type,
        };
        function.check()?;
        self.catalog.functions.push(function);
        Ok(())
    }
}
