//! Reads the descriptions of tables from PostgreSQL's catalog.

use base::Result;
use base::time::Tz;

use super::{Postgres, PostgresConnection, types};
use crate::catalog::{pick_name, references, unique_keys};
use crate::dialect::{Connection, Dialect, cell};
use crate::table::{Column, Reference, Table, TableName};

/// The condition that this user may not be able to read all rows of the table `c`.
pub const IS_HIDDEN: &str = "(row_security_active(c.oid) or not has_table_privilege(c.oid, 'select') or not has_schema_privilege(c.relnamespace, 'usage'))";

impl PostgresConnection {
    pub(super) async fn table(&mut self, name: &TableName, zone: Tz) -> Result<Option<Table>> {
        let mut is_in_schema = "pg_table_is_visible(c.oid)".to_owned();
        if let Some(schema) = &name.schema {
            let sql = format!(
                "select nspname, oid from pg_namespace where lower(nspname) = lower({})",
                Postgres.text(schema)
            );
            let Some(found) = pick_name(self.query(&sql).await?, schema) else { return Ok(None) };
            is_in_schema = format!("n.oid = {}", cell(&found, 1));
        }
        // A partition may have triggers of its own.
        let sql = format!(
            "select c.relname, n.nspname, c.oid, c.relkind, row_security_active(c.oid),
                    exists (select from pg_trigger where not tgisinternal
                            and (tgrelid = c.oid or tgrelid in (select inhrelid from pg_inherits where inhparent = c.oid)))
             from pg_class as c join pg_namespace as n on n.oid = c.relnamespace
             where c.relkind in ('r', 'p', 'v', 'm', 'f') and lower(c.relname) = lower({}) and {is_in_schema}",
            Postgres.text(&name.name)
        );
        let Some(found) = pick_name(self.query(&sql).await?, &name.name) else { return Ok(None) };
        let name = TableName { schema: found[1].clone(), name: cell(&found, 0).to_owned() };
        let oid = cell(&found, 2);
        let is_view = cell(&found, 3) == "v";
        let has_row_security = cell(&found, 4) == "t";
        let may_have_triggers = cell(&found, 5) == "t";
        let mut columns = self.columns(oid, zone).await?;
        for column in &mut columns {
            column.is_nullable |= may_have_triggers;
        }
        let sql = format!(
            "select i.indexrelid, a.attname from pg_index as i cross join unnest(i.indkey) with ordinality as k(number, place)
             left join pg_attribute as a on (a.attrelid, a.attnum) = (i.indrelid, k.number)
             where i.indrelid = {oid} and i.indisunique and i.indisvalid and i.indpred is null and k.place <= i.indnkeyatts
             order by not i.indisprimary, i.indexrelid, k.place"
        );
        Ok(Some(Table {
            unique_keys: unique_keys(&self.query(&sql).await?),
            lacks_transactions: (cell(&found, 3) == "f").then(|| "it is a foreign table".to_owned()),
            is_view,
            has_row_security,
            may_have_triggers,
            // `COPY` refuses both a view and a table with row security.
            needs_staging: is_view || has_row_security,
            ..Table::new(name, columns)
        }))
    }

    /// Describes a table's columns. A domain counts as the type that it is made of, also inside an array or another
    /// domain. The fields that version 11 lacks are read through JSON.
    async fn columns(&mut self, oid: &str, zone: Tz) -> Result<Vec<Column>> {
        let sql = format!(
            "select a.attname, base.spelt, a.attnotnull, a.attidentity <> '' or pg_get_expr(d.adbin, d.adrelid) like 'nextval(%',
                    a.attidentity = 'a', to_jsonb(a) ->> 'attgenerated' <> '',
                    case when base.typname = 'citext' and base.brackets = '' then base.typname
                         when to_jsonb(o) ->> 'collisdeterministic' = 'false' then o.collname end,
                    col_description(a.attrelid, a.attnum)
             from pg_attribute as a cross join lateral (
                 with recursive layers(oid, modifier, brackets, depth) as (
                     select a.atttypid, a.atttypmod, ''::text, 0
                     union all select case t.typtype when 'd' then t.typbasetype else t.typelem end,
                            case t.typtype when 'd' then t.typtypmod else modifier end,
                            case t.typtype when 'd' then brackets else brackets || '[]' end, depth + 1
                     from layers join pg_type as t on t.oid = layers.oid where t.typtype = 'd' or t.typinput = 'array_in'::regproc
                 )
                 select format_type(t.oid, modifier) || brackets as spelt, t.typname, brackets
                 from layers join pg_type as t on t.oid = layers.oid order by depth desc limit 1
             ) as base
             left join pg_attrdef as d on (d.adrelid, d.adnum) = (a.attrelid, a.attnum) left join pg_collation as o on o.oid = a.attcollation
             where a.attrelid = {oid} and a.attnum > 0 and not a.attisdropped order by a.attnum"
        );
        let column = |row: &Vec<Option<String>>| Column {
            is_nullable: cell(row, 2) != "t",
            is_serial: cell(row, 3) == "t",
            is_fixed_identity: cell(row, 4) == "t",
            is_computed: cell(row, 5) == "t",
            loose_collation: row[6].clone(),
            ..types::column(cell(row, 0), cell(row, 1), zone).with_remark(row[7].as_deref(), zone)
        };
        Ok(self.query(&sql).await?.iter().map(column).collect())
    }

    pub(super) async fn references(&mut self, name: &TableName) -> Result<Vec<Reference>> {
        let sql = format!(
            "select f.oid, n.nspname, c.relname, theirs.attname, ours.attname, nullif({IS_HIDDEN}, false)
             from pg_constraint as f join pg_class as c on c.oid = f.conrelid join pg_namespace as n on n.oid = c.relnamespace
             cross join unnest(f.conkey, f.confkey) with ordinality as k(their_number, our_number, place)
             join pg_attribute as theirs on (theirs.attrelid, theirs.attnum) = (f.conrelid, k.their_number)
             join pg_attribute as ours on (ours.attrelid, ours.attnum) = (f.confrelid, k.our_number)
             where f.contype = 'f' and f.confrelid = {}::regclass order by f.oid, k.place",
            Postgres.text(&Postgres.table(name))
        );
        Ok(references(&self.query(&sql).await?))
    }
}
