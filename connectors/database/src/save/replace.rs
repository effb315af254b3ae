//! The first and the last step of an overwrite.

use base::{At, Result, Text, error};

use super::operations::{DeletedKeys, referred_to};
use super::transaction::Transaction;
use crate::table::Table;

impl Transaction<'_> {
    /// Deletes the rows that are to be replaced, unless any other row refers to one of them.
    pub(super) async fn clear(&mut self, table: &Table, replace_where: Option<&Text>) -> Result<Option<DeletedKeys>> {
        let target = self.dialect.table(&table.name);
        let span = replace_where.and_then(Text::span);
        let references = self.connection.references_to(table).await?;
        let condition = self.condition(table, replace_where).await?;
        if (replace_where.is_some() || !references.is_empty())
            && let Some(statement) = self.dialect.lock_rows(&target, &condition)
        {
            self.connection.query(&statement).await.at(span)?;
        }
        for reference in references.iter().filter(|reference| !reference.is_hidden) {
            let (theirs, ours): (Vec<_>, Vec<_>) = reference
                .columns
                .iter()
                .map(|(theirs, ours)| (self.dialect.quote(theirs), self.dialect.quote(ours)))
                .unzip();
            let stays =
                if reference.from == table.name { format!("{condition} is not true") } else { "1 = 1".to_owned() };
            let from = self.dialect.table(&reference.from);
            let theirs = theirs.join(", ");
            let ours = ours.join(", ");
            let sql = format!(
                "select 1 from {from} where {stays} and ({theirs}) in (select {ours} from {target} where {condition}) limit 1"
            );
            if self.value(&sql).await.at(span)?.is_some() {
                return Err(referred_to(&reference.from.name));
            }
        }
        let chosen = replace_where.map(|_| condition.as_str());
        let deleted = self.connection.delete_replaced(table, chosen, &references).await.at(span)?;
        // A policy may show a row and yet keep it from being deleted, without an error.
        if (table.has_row_security || table.is_view)
            && self.value(&format!("select 1 from {target} where {condition} limit 1")).await?.is_some()
        {
            return Err(error!("row security or a rule keeps this user from deleting some of the rows to be replaced")
                .hint("replace only the user's own rows with `replaceWhere`, or save as another user"));
        }
        Ok(deleted)
    }

    /// Fails unless the new rows have brought back every deleted key.
    pub(super) async fn check_restored(
        &mut self,
        table: &Table,
        replace_where: Option<&Text>,
        mut deleted: DeletedKeys,
    ) -> Result<()> {
        // The query holds the condition, which needs the user's SQL mode.
        self.condition(table, replace_where).await?;
        for key in self.connection.query(&deleted.query).await?.into_iter().flatten().flatten() {
            deleted.keys.remove(&key);
        }
        if deleted.keys.is_empty() {
            return Ok(());
        }
        Err(error!(
            "the overwrite would remove keys to which a table that this user cannot see may refer, by a foreign key"
        )
        .hint("upsert instead (`save append` with `idCol`), or save as a user who may read every table"))
    }

    /// Fails if a new row lies outside `replaceWhere`. The old rows that met the condition have been deleted, so it
    /// must match as many rows as were inserted.
    pub(super) async fn check_inside(
        &mut self,
        table: &Table,
        replace_where: Option<&Text>,
        inserted: u64,
    ) -> Result<()> {
        let Some(written) = replace_where else { return Ok(()) };
        let sql = format!(
            "select count(*) from {} where {}",
            self.dialect.table(&table.name),
            self.condition(table, replace_where).await?
        );
        let inside: u64 = self.value(&sql).await.at(written.span())?.unwrap_or_default().parse()?;
        match inserted.saturating_sub(inside) {
            0 => Ok(()),
            outside => Err(error!("{outside} of the {inserted} new rows lie outside `replaceWhere`")
                .hint("filter the data by the same condition")
                .at(written.span())),
        }
    }
}
