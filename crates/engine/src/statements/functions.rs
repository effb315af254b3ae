//! Defines functions with `register ScriptUDF`.

use base::options::{Declared, Name};
use base::time::Tz;
use base::{At, Quoting, Result, Text, error, names, options};
use datafusion::arrow::datatypes::DataType;
use python::PythonFunction;
use script::Place;
use sql::{SqlFunction, UserFunction};

use crate::session::Session;

options! {
    pub struct FunctionOptions {
        /// `sql`: the code is one expression, which is inlined wherever the function is called. `python`: the code
        /// defines a function, which is called for each row.
        "lang" language: Text = "sql",
        /// The code. Default: the text in the table that the path names, as `load script` makes it.
        "code" code: Option<Text>,
        /// The result's type, as `array<string>` or as `array(string)`. Required for Python; SQL's result is cast to it.
        "dataType" data_type: Option<Text>,
        /// For SQL: the names by which the expression knows its arguments, between commas.
        "params" parameters: Vec<Name> = "",
        /// For Python: the function to call.
        "methodName" method: String = "apply",
    }
}

impl FunctionOptions {
    pub const EXAMPLE: &str = r#"register ScriptUDF.`` as gross where params="net" and code="net * 1.2";"#;

    fn is_python(&self) -> bool {
        names::same(&self.language, "python")
    }

    fn result_type(&self, zone: Tz) -> Result<Option<DataType>> {
        let parse = |name: &Text| types::parse_type(&types::from_mlsql(name), zone).at(name.span());
        self.data_type.as_ref().map(parse).transpose()
    }

    fn check(&self, code: &Text) -> Result<()> {
        match self.is_python() {
            true => python::check_code(code, &self.method),
            false => sql::check_expression(&code.to_sql(Quoting::SPARK_SQL)),
        }
    }
}

pub struct Definition {
    pub name: Name,
    table: Name,
    options: FunctionOptions,
}

impl Definition {
    pub fn new(place: Place, name: Name, allows_python: bool) -> Result<Self> {
        let options = FunctionOptions::read_all(&place.options)?;
        let language = &options.language;
        let result_type = options.result_type(Tz::UTC)?;
        if !options.is_python() && !names::same(language, "sql") {
            return Err(error!("functions in `{language}` are not supported")
                .hint(r#"write it as a SQL expression, with lang="sql" and params="a,b", or with lang="python""#)
                .at(language.span()));
        } else if options.is_python() && !allows_python {
            return Err(error!("functions in Python are turned off here")
                .hint("start the server with --allow-python")
                .at(language.span()));
        } else if options.is_python() && result_type.is_none() {
            return Err(error!("a function in Python needs `dataType`")
                .hint(r#"give the type of what it returns, as in dataType="string""#));
        } else if options.code.is_none() && place.path.is_empty() {
            return Err(error!("the function has no code")
                .hint("give the option `code`, or a table from `load script` as the path"));
        }
        let (foreign, owner) = if options.is_python() { ("params", "SQL") } else { ("methodName", "Python") };
        if let Some(value) = place.options.get(foreign) {
            return Err(error!("`{foreign}` is for functions in {owner}").at(value.span()));
        }
        if let Some(code) = &options.code {
            options.check(code)?;
        }
        Ok(Self { name, table: Name { text: place.path.to_string(), span: place.path.span() }, options })
    }
}

impl Session {
    pub(super) async fn define(&mut self, Definition { name, table, options }: Definition) -> Result<()> {
        let code = match &options.code {
            Some(code) => code.clone(),
            None => {
                let code = self.code_in(&table).await.at(table.span)?;
                options.check(&code).at(table.span)?;
                code
            }
        };
        let zone = self.catalog.clock.timezone();
        let function = match options.result_type(zone)? {
            Some(result_type) if options.is_python() => UserFunction::External(
                PythonFunction::new(&name.text, &code, &options.method, &result_type, zone)?.into(),
            ),
            result_type => {
                let parameters = options.parameters.into_iter().map(|name| name.text).collect();
                let body = code.to_sql(Quoting::SPARK_SQL);
                let function = SqlFunction { name: name.text, parameters, body, result_type };
                function.check()?;
                UserFunction::Sql(function)
            }
        };
        self.catalog.functions.push(function);
        Ok(())
    }

    /// Returns the code that a table holds. It prefers a variable with the same text, since that also knows where each
    /// part was written.
    async fn code_in(&self, table: &Name) -> Result<Text> {
        let text = self.only_text(self.catalog.table_named(table)?).await?;
        let mut values = self.variables.names().filter_map(|name| self.variables.get(name).ok()?);
        Ok(values.find(|value| value.as_str() == text).unwrap_or_else(|| text.as_str().into()))
    }
}
