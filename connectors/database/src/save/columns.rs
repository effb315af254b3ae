//! Matches the data's columns with the table's, and makes those that are missing.

use base::{Error, Result, Text, bail, error, names};
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};
use runtime::Activity;

use super::SaveOptions;
use super::rows::Rows;
use super::transaction::Transaction;
use crate::TableName;
use crate::dialect::NewColumn;
use crate::session::Author;
use crate::table::{Column, Limit, Table, remark};

/// Fails if the data has a column that the table lacks or computes itself, or breaks `strictColumns`. `addColumns`
/// allows the columns that the table lacks.
pub fn check(table: &Table, fields: &Fields, options: &SaveOptions) -> Result<()> {
    let theirs: Vec<&str> = table.columns.iter().map(|column| column.name.as_str()).collect();
    let ours: Vec<&str> = fields.iter().map(|field| field.name().as_str()).collect();
    if options.is_strict && !ours.iter().map(|name| names::fold(name)).eq(theirs.iter().map(|name| names::fold(name))) {
        bail!(
            "`strictColumns` demands the table's columns ({}), and the data has ({})",
            theirs.join(", "),
            ours.join(", ")
        );
    }
    let extra: Vec<&str> = ours.iter().copied().filter(|name| table.column(name).is_none()).collect();
    if !extra.is_empty() && !options.adds_columns {
        let unused: Vec<&str> = theirs.into_iter().filter(|name| types::position(fields, name).is_none()).collect();
        let lacking =
            if unused.is_empty() { String::new() } else { format!(", and the data lacks {}", unused.join(", ")) };
        return Err(error!("the table lacks the columns {}{lacking}", extra.join(", "))
            .hint(r#"rename or drop them in a `select`, or give addColumns="true""#));
    }
    match ours.iter().find(|name| table.column(name).is_some_and(|column| column.is_computed)) {
        Some(name) => Err(error!("the database computes the column `{name}` itself")
            .hint(format!("leave it out with `select * except ({name})`"))),
        None => Ok(()),
    }
}

/// Returns the table's column for each of the data's.
pub fn matched(table: &Table, fields: &Fields) -> Result<Vec<Column>> {
    let known = || table.columns.iter().map(|column| &column.name);
    let column = |field: &FieldRef| {
        let mut column =
            table.column(field.name()).cloned().ok_or_else(|| Error::unknown("column", field.name(), known()))?;
        // A SQLite column without a type takes the data's type. So does a column of times if the data has numbers for
        // it.
        let is_time_as_text = types::is_date_or_time(&column.data_type) && types::is_text(&column.wire_type);
        if column.data_type.is_null() || (is_time_as_text && field.data_type().is_numeric()) {
            column.data_type = field.data_type().clone();
            column.wire_type = match field.data_type() {
                DataType::Boolean => DataType::Int64,
                DataType::Float32 | DataType::Float64 => DataType::Float64,
                DataType::Binary => DataType::Binary,
                _ => types::TEXT,
            };
            if column.wire_type.is_floating() {
                column.limits.push(Limit::NotNan);
            }
        }
        Ok(column)
    };
    fields.iter().map(column).collect()
}

/// Lists the columns that need a value and are not among those `given`.
pub fn lacking<'a>(table: &'a Table, given: &'a [Column]) -> impl Iterator<Item = &'a Column> {
    let is_required = |own: &&Column| own.must_be_given && !own.is_serial && !own.is_computed;
    table.columns.iter().filter(is_required).filter(|own| given.iter().all(|given| given.name != own.name))
}

/// Parses the option `createTableColumnTypes` into each column's position and SQL type.
fn given_types(types: Option<&Text>, fields: &Fields) -> Result<Vec<(usize, String)>> {
    let Some(text) = types else { return Ok(Vec::new()) };
    let mut depth = 0;
    let items = text.split(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && depth == 0
    });
    let item = |item: &str| {
        let name = names::split(item, ' ')[0];
        let (at, _) =
            types::find(fields, "column", &base::options::Name { text: names::unquote(name), span: text.span() })?;
        let sql_type = item[name.len()..].trim();
        if sql_type.is_empty() {
            return Err(error!("`{name}` is given no type").at(text.span()));
        }
        Ok((at, sql_type.to_owned()))
    };
    items.map(str::trim).filter(|item| !item.is_empty()).map(item).collect()
}

impl Transaction<'_> {
    /// Returns the name under which a new table is filled before it is renamed. Returns None if `create` can be rolled
    /// back, since no such name is needed then.
    fn unfinished_name(&self) -> Option<TableName> {
        (!self.dialect.has_transactional_ddl())
            .then(|| self.name.beside(format!("_tailrace_new_{:016x}", self.name.fingerprint())))
    }

    /// Drops the unfinished table that a killed save has left. This save holds the table lock, so no other is using it.
    pub(super) async fn drop_unfinished(&mut self) -> Result<()> {
        if let Some(name) = self.unfinished_name()
            && self.connection.describe(&name, self.zone).await?.is_some()
            && self.connection.may_rename(&self.dialect.table(&name)).await?
        {
            self.connection.execute(&format!("drop table {}", self.dialect.table(&name))).await?;
        }
        Ok(())
    }

    fn new_column(&self, field: &FieldRef, given: Option<&String>, key_columns: Option<usize>) -> Result<NewColumn> {
        let data_type = if field.data_type().is_null() { &types::TEXT } else { field.data_type() };
        let own = || {
            let refusal = || {
                error!("this database has no type for `{}`, which is {}", field.name(), types::name(data_type))
                    .hint("cast it to another type")
            };
            self.connection.column_type(data_type, key_columns).ok_or_else(refusal)
        };
        let (sql_type, needs_remark) = given.map_or_else(own, |given| Ok((given.clone(), false)))?;
        let is_serial =
            key_columns == Some(1) && names::same(field.name(), "id") && data_type.is_integer() && given.is_none();
        Ok(NewColumn {
            name: field.name().clone(),
            sql_type,
            remark: needs_remark.then(|| remark(data_type)),
            is_serial,
        })
    }

    /// Records the remarks of the new `columns`, and reads the table's description again.
    async fn describe_changed(&mut self, name: &TableName, columns: &[NewColumn]) -> Result<Table> {
        for statement in columns.iter().filter_map(|column| self.dialect.add_remark(&self.dialect.table(name), column))
        {
            self.connection.execute(&statement).await?;
        }
        let table = self.connection.describe(name, self.zone).await?;
        let table = table.filter(|table| columns.iter().all(|column| table.column(&column.name).is_some()));
        table.ok_or_else(|| {
            error!("the database has changed the name of the table or of a column").hint("use shorter names")
        })
    }

    /// Gives the positions of the columns that make up a new table's primary key.
    async fn primary_key(&mut self, rows: &Rows, options: &SaveOptions) -> Result<Vec<usize>> {
        let fields = rows.fields();
        if options.primary_key.is_some() || !options.keys.is_empty() {
            let names = options.primary_key.as_ref().unwrap_or(&options.keys);
            return names.iter().map(|name| Ok(types::find(fields, "column", name)?.0)).collect();
        }
        let is_id = |field: &FieldRef| names::same(field.name(), "id") && field.data_type().is_integer();
        match fields.iter().position(is_id) {
            Some(at) if rows.are_identified_by(at, self.runner).await? => Ok(vec![at]),
            _ => Ok(Vec::new()),
        }
    }

    /// Loads the rows into a temporary table of this definition, if the user may have one. A user who cannot drop
    /// tables then learns of a bad value before the real table exists.
    async fn trial_load(&mut self, definition: &str, rows: &Rows) -> Result<()> {
        const NAME: &str = "tailrace_rehearsal";
        if self.connection.execute(&format!("create temporary table {NAME} {definition}")).await.is_err() {
            return Ok(());
        }
        let names: Vec<_> = rows.fields().iter().map(|field| self.dialect.quote(field.name())).collect();
        let columns =
            self.connection.describe_query(&format!("select {} from {NAME}", names.join(", ")), self.zone).await?;
        self.connection.expect_sql_of(Author::Tailrace).await?;
        self.load(NAME, rows.all(), columns, &[]).await?;
        Activity::of(&self.runner.context()).counts().rows_written = 0;
        self.on_success.extend(self.dialect.drop_staging(NAME));
        Ok(())
    }

    pub(super) async fn create(&mut self, rows: &Rows, options: &SaveOptions) -> Result<Table> {
        let fields = rows.fields();
        let key = self.primary_key(rows, options).await?;
        let given = given_types(options.column_types.as_ref(), fields)?;
        let column = |(at, field)| {
            let mut column = self.new_column(
                field,
                given.iter().find(|(own, _)| *own == at).map(|(_, sql_type)| sql_type),
                key.contains(&at).then_some(key.len()),
            )?;
            if key.contains(&at) {
                column.sql_type += " not null";
            }
            Ok(column)
        };
        let columns = fields.iter().enumerate().map(column).collect::<Result<Vec<_>>>()?;
        let key: Vec<_> = key.iter().map(|&at| self.dialect.quote(fields[at].name())).collect();
        let mut parts: Vec<_> = columns.iter().map(|column| self.dialect.column_definition(column)).collect();
        if key.is_empty() {
            parts.extend(self.connection.required_key().await?.map(str::to_owned));
        } else {
            parts.push(format!("primary key ({})", key.join(", ")));
        }
        let definition = format!("({}){}", parts.join(", "), self.dialect.table_options());
        let mut name = self.name.clone();
        if let Some(unfinished) = self.unfinished_name() {
            if self.connection.may_rename(&self.dialect.table(&unfinished)).await? {
                name = unfinished;
            } else {
                self.trial_load(&definition, rows).await?;
            }
        }
        let table = self.dialect.table(&name);
        self.connection.execute(&format!("create table {table} {definition}")).await?;
        if name != *self.name {
            self.on_success.push(format!("rename table {table} to {}", self.dialect.table(self.name)));
        }
        if !self.dialect.has_transactional_ddl() {
            self.on_failure.push(format!("drop table {table}"));
        }
        self.describe_changed(&name, &columns).await
    }

    pub(super) async fn add_columns(&mut self, table: Table, fields: &Fields, options: &SaveOptions) -> Result<Table> {
        let given = given_types(options.column_types.as_ref(), fields)?;
        let target = self.dialect.table(&table.name);
        let missing = fields.iter().enumerate().filter(|(_, field)| table.column(field.name()).is_none());
        let columns = missing.map(|(at, field)| {
            self.new_column(field, given.iter().find(|(own, _)| *own == at).map(|(_, sql_type)| sql_type), None)
        });
        let columns = columns.collect::<Result<Vec<_>>>()?;
        for column in &columns {
            self.connection
                .execute(&format!("alter table {target} add column {}", self.dialect.column_definition(column)))
                .await?;
            if !self.dialect.has_transactional_ddl() {
                self.on_failure.push(format!("alter table {target} drop column {}", self.dialect.quote(&column.name)));
            }
        }
        if columns.is_empty() { Ok(table) } else { self.describe_changed(&table.name, &columns).await }
    }
}
