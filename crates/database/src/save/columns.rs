//! Matches the data's columns with the table's, and makes those that are missing.

use base::{Error, Result, Text, bail, error, names};
use data::types;
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};

use super::SaveOptions;
use super::transaction::Transaction;
use crate::TableName;
use crate::dialect::NewColumn;
use crate::table::{Column, Limit, Table, remark};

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

/// For each of the data's columns, the table's.
pub fn matched(table: &Table, fields: &Fields) -> Result<Vec<Column>> {
    let known = || table.columns.iter().map(|column| &column.name);
    let column = |field: &FieldRef| {
        let mut column =
            table.column(field.name()).cloned().ok_or_else(|| Error::unknown("column", field.name(), known()))?;
        // A SQLite column without a type takes the data's.
        if column.data_type.is_null() {
            column.data_type = field.data_type().clone();
            column.wire_type = match field.data_type() {
                DataType::Boolean => DataType::Int64,
                DataType::Float32 | DataType::Float64 => DataType::Float64,
                DataType::Binary => DataType::Binary,
                _ => types::TEXT,
            };
            column.limits.extend(column.wire_type.is_floating().then_some(Limit::NotNan));
        }
        if column.sql_type.ends_with("[]") && field.data_type().is_nested() {
            column.data_type = field.data_type().clone();
        }
        Ok(column)
    };
    fields.iter().map(column).collect()
}

/// The option `createTableColumnTypes`: each column's position with its type.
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
        Some((at, item[name.len()..].trim().to_owned()))
            .filter(|(_, sql_type)| !sql_type.is_empty())
            .ok_or_else(|| error!("`{name}` is given no type").at(text.span()))
    };
    items.map(str::trim).filter(|item| !item.is_empty()).map(item).collect()
}

impl Transaction<'_> {
    /// Where `create` cannot be rolled back, a new table is filled under this name, and then renamed.
    fn unfinished_name(&self) -> Option<TableName> {
        (!self.dialect.has_transactional_ddl())
            .then(|| self.name.beside(format!("_tailrace_new_{:016x}", self.name.fingerprint())))
    }

    /// Drops what a killed save has left. This save has its turn, so no other is using it.
    pub(super) async fn sweep(&mut self) -> Result<()> {
        if let Some(name) = self.unfinished_name()
            && self.connection.describe(&name, self.zone).await?.is_some()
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

    pub(super) async fn create(&mut self, fields: &Fields, options: &SaveOptions) -> Result<Table> {
        let is_id = |field: &FieldRef| names::same(field.name(), "id") && field.data_type().is_integer();
        let key: Vec<usize> = match options.primary_key.as_ref().or(Some(&options.keys).filter(|keys| !keys.is_empty()))
        {
            Some(names) => {
                names.iter().map(|name| Ok(types::find(fields, "column", name)?.0)).collect::<Result<_>>()?
            }
            None => fields.iter().position(is_id).into_iter().collect(),
        };
        let given = given_types(options.column_types.as_ref(), fields)?;
        let column = |(at, field)| {
            let mut column = self.new_column(
                field,
                given.iter().find(|(own, _)| *own == at).map(|(_, sql_type)| sql_type),
                key.contains(&at).then_some(key.len()),
            )?;
            column.sql_type += if key.contains(&at) { " not null" } else { "" };
            Ok(column)
        };
        let columns = fields.iter().enumerate().map(column).collect::<Result<Vec<_>>>()?;
        let key: Vec<_> = key.iter().map(|&at| self.dialect.quote(fields[at].name())).collect();
        let mut parts: Vec<_> = columns.iter().map(|column| self.dialect.column_definition(column)).collect();
        parts.extend((!key.is_empty()).then(|| format!("primary key ({})", key.join(", "))));
        let name = self.unfinished_name().unwrap_or(self.name.clone());
        let table = self.dialect.table(&name);
        self.connection
            .execute(&format!("create table {table} ({}){}", parts.join(", "), self.dialect.table_options()))
            .await?;
        if name != *self.name {
            self.on_success.push(format!("rename table {table} to {}", self.dialect.table(self.name)));
            self.on_failure.push(format!("drop table {table}"));
        }
        self.describe_changed(&name, &columns).await
    }

    pub(super) async fn add_columns(&mut self, table: Table, fields: &Fields, options: &SaveOptions) -> Result<Table> {
        let (given, target) = (given_types(options.column_types.as_ref(), fields)?, self.dialect.table(&table.name));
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
