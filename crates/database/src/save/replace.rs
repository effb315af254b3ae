//! The first and the last step of an overwrite.

use base::{At, Result, Text, error};

use super::transaction::Transaction;
use crate::table::Table;

impl Transaction<'_> {
    /// Deletes the rows that are to be replaced, unless any other row refers to one of them.
    pub(super) async fn clear(&mut self, table: &Table, replace_where: Option<&Text>) -> Result<()> {
        let (target, condition, span) = (
            self.dialect.table(&table.name),
            self.condition(table, replace_where).await?,
            replace_where.and_then(Text::span),
        );
        let references = self.connection.references_to(table).await?;
        if let Some(statement) =
            self.dialect.hold_rows(&target, &condition).filter(|_| replace_where.is_some() || !references.is_empty())
        {
            self.connection.query(&statement).await.at(span)?;
        }
        for reference in &references {
            let (theirs, ours): (Vec<_>, Vec<_>) = reference
                .columns
                .iter()
                .map(|(theirs, ours)| (self.dialect.quote(theirs), self.dialect.quote(ours)))
                .unzip();
            let stays =
                if reference.from == table.name { format!("{condition} is not true") } else { "1 = 1".to_owned() };
            let (from, theirs, ours) = (self.dialect.table(&reference.from), theirs.join(", "), ours.join(", "));
            let sql = format!(
                "select 1 from {from} where {stays} and ({theirs}) in (select {ours} from {target} where {condition}) limit 1"
            );
            if self.value(&sql).await.at(span)?.is_some() {
                return Err(error!(
                    "rows of `{}` refer to rows that an overwrite would delete, by a foreign key",
                    reference.from.name
                )
                .hint("upsert instead: `save append` with `idCol`"));
            }
        }
        // Rows that refer to each other go together, and no row that stays refers to any of them.
        let checks = |is_on| {
            self.dialect
                .check_references(is_on)
                .filter(|_| references.iter().any(|reference| reference.from == table.name))
        };
        let delete =
            format!("delete from {target}{}", replace_where.map(|_| format!(" where {condition}")).unwrap_or_default());
        for statement in [checks(false), Some(delete), checks(true)].into_iter().flatten() {
            self.connection.execute(&statement).await.at(span)?;
        }
        Ok(())
    }

    /// The rows inside the condition are now just the new ones, so any that are missing from it lie outside.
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
