//! Keeps an overwrite's `delete` from cascading to tables that this user cannot see.
//!
//! The catalog hides the foreign keys of such tables. Unless there is known to be none, the rows are deleted with the
//! checks of foreign keys off, so nothing cascades. What remains is to leave no hidden row without its parent.

use base::{Result, error};

use super::catalog::schema_of;
use super::{MySql, MySqlConnection};
use crate::dialect::{Connection, Dialect, cell, is_transient};
use crate::save::{DeletedKeys, delete_statement};
use crate::table::{Reference, Table};

const SAVEPOINT: &str = "savepoint tailrace_probe";

/// Whether a table that the user cannot see refers to the table.
#[derive(PartialEq, Eq)]
enum HiddenReferences {
    None,
    /// Such a table could only be in another database, and there is no sign of one.
    Unlikely,
    Possible,
}

impl MySqlConnection {
    /// Deletes the rows without a cascade. Returns their keys if a hidden table may refer to them.
    pub(super) async fn delete_without_cascade(
        &mut self,
        table: &Table,
        condition: Option<&str>,
        references: &[Reference],
    ) -> Result<Option<DeletedKeys>> {
        let statement = delete_statement(&MySql.table(&table.name), condition);
        let refers_to_itself = references.iter().any(|reference| reference.from == table.name);
        let mut deleted = None;
        match self.hidden_references(table, references).await? {
            // MySQL checks row by row, so it would refuse rows that refer to each other and go together.
            HiddenReferences::None | HiddenReferences::Unlikely if refers_to_itself => {}
            HiddenReferences::None => {
                self.execute(&statement).await?;
                return Ok(None);
            }
            HiddenReferences::Unlikely if table.unique_keys.is_empty() && !table.is_view => {}
            // A trial delete with the checks on fails if a foreign key restricts it.
            HiddenReferences::Unlikely => _ = self.execute_and_undo(&statement).await?,
            HiddenReferences::Possible => deleted = self.keys(table, condition).await?,
        }
        let checks = self.query("select @@foreign_key_checks").await?.pop().unwrap_or_default();
        let checks: u8 = cell(&checks, 0).parse()?;
        self.execute("set foreign_key_checks = 0").await?;
        self.execute(&statement).await?;
        self.execute(&format!("set foreign_key_checks = {checks}")).await?;
        Ok(deleted)
    }

    async fn hidden_references(&mut self, table: &Table, references: &[Reference]) -> Result<HiddenReferences> {
        if table.is_view {
            self.refuse_references_behind(table).await?;
        }
        if self.sees_server().await? {
            return Ok(HiddenReferences::None);
        }
        let can_tell = references.is_empty() && table.unique_keys.len() == 1 && !self.is_tidb().await?;
        if can_tell && self.replaces_in_place(table).await? {
            return Ok(HiddenReferences::None);
        }
        if !self.sees_database(&table.name).await? || (can_tell && !self.shows_triggers(&table.name).await?) {
            return Ok(HiddenReferences::Possible);
        }
        Ok(HiddenReferences::Unlikely)
    }

    /// Replaces a row by itself, and undoes that. In a table with one unique key, the server then counts one row if
    /// no foreign key points at the table. Otherwise, or for the sake of a trigger, it deletes and inserts, which is two.
    async fn replaces_in_place(&mut self, table: &Table) -> Result<bool> {
        let target = MySql.table(&table.name);
        let stored = table.columns.iter().chain(&table.invisible_columns).filter(|column| !column.is_computed);
        let names = stored.map(|column| MySql.quote(&column.name)).collect::<Vec<_>>().join(", ");
        let has_key = table.unique_keys.iter().flatten().map(|name| format!("{} is not null", MySql.quote(name)));
        let has_key = has_key.collect::<Vec<_>>().join(" and ");
        match self
            .execute_and_undo(&format!(
                "replace into {target} ({names}) select {names} from {target} where {has_key} limit 1"
            ))
            .await
        {
            Ok(rows) => Ok(rows < 2),
            Err(error) if is_transient(&error) => Err(error),
            Err(_) => Ok(false),
        }
    }

    /// Runs a statement and rolls it back. Gives the number of rows that it changed.
    async fn execute_and_undo(&mut self, statement: &str) -> Result<u64> {
        self.execute(SAVEPOINT).await?;
        let rows = self.execute(statement).await?;
        self.execute(&format!("rollback to {SAVEPOINT}")).await?;
        Ok(rows)
    }

    /// Reads the values of every unique key in the rows that are about to be deleted.
    async fn keys(&mut self, table: &Table, condition: Option<&str>) -> Result<Option<DeletedKeys>> {
        let mut spellings = Vec::new();
        for (number, key) in table.unique_keys.iter().enumerate() {
            if table.invisible_columns.iter().all(|column| !key.contains(&column.name)) {
                let parts = key.iter().map(|name| format!("' ', hex(cast({} as binary))", MySql.quote(name)));
                spellings.push(format!("concat({number}, {})", parts.collect::<Vec<_>>().join(", ")));
            }
        }
        if spellings.is_empty() {
            return Ok(None);
        }
        let target = MySql.table(&table.name);
        let condition = condition.unwrap_or("1 = 1");
        let query = format!("select {} from {target} where {condition} for update", spellings.join(", "));
        let keys = self.query(&query).await?.into_iter().flatten().flatten().collect();
        Ok(Some(DeletedKeys { query, keys }))
    }

    /// Refuses to overwrite a view if a foreign key points at one of its tables, since its rows cannot be traced to them.
    async fn refuse_references_behind(&mut self, view: &Table) -> Result<()> {
        let tables = self.tables_behind(&view.name).await?;
        let sql = format!(
            "select referenced_table_name, table_name from information_schema.key_column_usage where referenced_table_schema = {}",
            schema_of(&view.name)
        );
        let references = self.query(&sql).await?;
        match references.iter().find(|reference| tables.iter().any(|table| table[0] == reference[0])) {
            Some(reference) => Err(error!(
                "rows of `{}` may refer to rows that an overwrite of the view would delete, by a foreign key",
                cell(reference, 1)
            )
            .hint("upsert instead (`save append` with `idCol`), or overwrite the table itself")),
            None => Ok(()),
        }
    }

    async fn is_tidb(&mut self) -> Result<bool> {
        Ok(self.query("select version()").await?.iter().any(|row| cell(row, 0).contains("TiDB")))
    }
}
