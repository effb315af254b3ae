//! Finds out what this user may do. MySQL's catalog silently leaves out whatever the user has no right to.

use base::Result;
use mysql_async::prelude::Queryable;

use super::catalog::schema_of;
use super::{MySql, MySqlConnection, failure};
use crate::dialect::{Connection, Dialect, cell};
use crate::table::TableName;

/// The errors for a missing right on a database, a table and a column.
const ACCESS_DENIED: [u16; 3] = [1044, 1142, 1143];
/// No table or database has this name. The server checks the rights first, so its error shows them.
const ABSENT: &str = "tailrace_checks_its_rights";

impl MySqlConnection {
    /// Runs a statement that cannot change anything, and says whether it got past the check of rights.
    /// Unlike the catalog's lists of grants, this also counts the rights of roles.
    pub(super) async fn is_allowed(&mut self, probe: &str) -> Result<bool> {
        match self.connection.query_drop(probe).await {
            Ok(()) => Ok(true),
            Err(mysql_async::Error::Server(refusal)) => Ok(!ACCESS_DENIED.contains(&refusal.code)),
            Err(error) => Err(failure(error)),
        }
    }

    /// Says whether the user may read every table in the database of this table.
    pub(super) async fn sees_database(&mut self, table: &TableName) -> Result<bool> {
        self.is_allowed(&format!("select 1 from {}", MySql.table(&table.beside(ABSENT.to_owned())))).await
    }

    /// Says whether the user may read every table of the server.
    pub(super) async fn sees_server(&mut self) -> Result<bool> {
        Ok(self.is_allowed(&format!("select 1 from {ABSENT}.{ABSENT}")).await? && !self.has_partial_revokes().await?)
    }

    /// Says whether a right on the whole server may have been taken away for some database.
    async fn has_partial_revokes(&mut self) -> Result<bool> {
        self.is_on("partial_revokes").await
    }

    /// Says whether a setting is on. One that this server lacks is off.
    pub(super) async fn is_on(&mut self, setting: &str) -> Result<bool> {
        let found = self.query(&format!("show variables like {}", MySql.text(setting))).await?;
        Ok(found.iter().any(|row| cell(row, 1) == "ON"))
    }

    /// Says whether the user is known to have the `TRIGGER` right, without which the catalog hides triggers.
    pub(super) async fn sees_triggers(&mut self, table: &TableName) -> Result<bool> {
        let schema = schema_of(table);
        let name = MySql.text(&table.name);
        let user = self.query("select current_user()").await?.pop().unwrap_or_default();
        let (user, host) = cell(&user, 0).rsplit_once('@').unwrap_or_default();
        let is_own = format!("cast(grantee as binary) = cast({} as binary)", MySql.text(&format!("'{user}'@'{host}'")));
        // Of several patterns that match the database only one counts, so each must have the right.
        let sql = format!(
            "select (select count(*) from information_schema.table_privileges where {is_own} and privilege_type = 'TRIGGER'
                     and cast(table_schema as binary) = cast({schema} as binary) and cast(table_name as binary) = cast({name} as binary)),
                    (select count(distinct table_schema) = sum(privilege_type = 'TRIGGER') from information_schema.schema_privileges
                     where {is_own} and cast({schema} as binary) like cast(table_schema as binary)),
                    (select count(*) from information_schema.user_privileges where {is_own} and privilege_type = 'TRIGGER')"
        );
        let found = self.query(&sql).await?.pop().unwrap_or_default();
        if cell(&found, 0) == "1" || cell(&found, 1) == "1" {
            return Ok(true);
        }
        Ok(cell(&found, 2) == "1" && !self.has_partial_revokes().await?)
    }
}
