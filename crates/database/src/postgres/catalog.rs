//! PostgreSQL's catalog.

use base::Result;
use base::time::Tz;
use data::types::TEXT;
use datafusion::arrow::datatypes::DataType;

use super::{Postgres, PostgresConnection, types};
use crate::catalog::{pick_name, references, unique_keys};
use crate::dialect::{Connection, Dialect, cell};
use crate::table::{Column, Reference, Table, TableName};

impl PostgresConnection {
    pub(super) async fn table(&mut self, name: &TableName, zone: Tz) -> Result<Option<Table>> {
        let is_in_schema = name.schema.as_ref().map_or("pg_table_is_visible(c.oid)".to_owned(), |schema| {
            format!("lower(n.nspname) = lower({})", Postgres.text(schema))
        });
        let sql = format!(
            "select c.relname, n.nspname, c.oid, c.relkind from pg_class as c join pg_namespace as n on n.oid = c.relnamespace
             where c.relkind in ('r', 'p', 'v', 'm', 'f') and lower(c.relname) = lower({}) and {is_in_schema}",
            Postgres.text(&name.name)
        );
        let Some(found) = pick_name(self.query(&sql).await?, &name.name) else { return Ok(None) };
        let (name, oid) = (TableName { schema: found[1].clone(), name: cell(&found, 0).to_owned() }, cell(&found, 2));
        // A domain is read and checked as the type that it is made of.
        let sql = format!(
            "select a.attname, case t.typtype when 'd' then format_type(t.typbasetype, t.typtypmod) else format_type(a.atttypid, a.atttypmod) end,
                    a.attnotnull, a.attidentity <> '' or pg_get_expr(d.adbin, d.adrelid) like 'nextval(%', a.attgenerated <> '',
                    case when t.typname = 'citext' then t.typname when not o.collisdeterministic then o.collname end, col_description(a.attrelid, a.attnum)
             from pg_attribute as a join pg_type as t on t.oid = a.atttypid
             left join pg_attrdef as d on (d.adrelid, d.adnum) = (a.attrelid, a.attnum) left join pg_collation as o on o.oid = a.attcollation
             where a.attrelid = {oid} and a.attnum > 0 and not a.attisdropped order by a.attnum"
        );
        let column = |row: &Vec<Option<String>>| Column {
            is_nullable: cell(row, 2) != "t",
            is_serial: cell(row, 3) == "t",
            is_computed: cell(row, 4) == "t",
            loose_collation: row[5].clone(),
            ..types::column(cell(row, 0), cell(row, 1), zone).with_remark(row[6].as_deref(), zone)
        };
        let columns = self.query(&sql).await?.iter().map(column).collect();
        let sql = format!(
            "select i.indexrelid, a.attname from pg_index as i cross join unnest(i.indkey) with ordinality as k(number, place)
             left join pg_attribute as a on (a.attrelid, a.attnum) = (i.indrelid, k.number)
             where i.indrelid = {oid} and i.indisunique and i.indisvalid and i.indpred is null and k.place <= i.indnkeyatts
             order by not i.indisprimary, i.indexrelid, k.place"
        );
        let lacks_transactions = (cell(&found, 3) == "f").then(|| "it is a foreign table".to_owned());
        Ok(Some(Table { name, columns, unique_keys: unique_keys(&self.query(&sql).await?), lacks_transactions }))
    }

    pub(super) async fn references(&mut self, name: &TableName) -> Result<Vec<Reference>> {
        let sql = format!(
            "select f.oid, n.nspname, c.relname, theirs.attname, ours.attname
             from pg_constraint as f join pg_class as c on c.oid = f.conrelid join pg_namespace as n on n.oid = c.relnamespace
             cross join unnest(f.conkey, f.confkey) with ordinality as k(their_number, our_number, place)
             join pg_attribute as theirs on (theirs.attrelid, theirs.attnum) = (f.conrelid, k.their_number)
             join pg_attribute as ours on (ours.attrelid, ours.attnum) = (f.confrelid, k.our_number)
             where f.contype = 'f' and f.confrelid = {}::regclass order by f.oid, k.place",
            Postgres.text(&Postgres.table(name))
        );
        Ok(references(&self.query(&sql).await?))
    }

    /// A `numeric` without a size is a decimal if one holds all its values. An array is one if it is a plain list.
    pub(super) async fn settle_types(&mut self, columns: &mut [Column], from: &str) -> Result<()> {
        for column in columns {
            let name = Postgres.quote(&column.name);
            if column.sql_type == "numeric" {
                let sql =
                    format!("select coalesce(max(scale({name})), 0), coalesce(max(abs({name})), 0)::text from {from}");
                let found = self.query(&sql).await?.pop().unwrap_or_default();
                let (scale, largest) =
                    (cell(&found, 0).parse::<u64>()?, base::number::Number::parse(cell(&found, 1).as_bytes()));
                if largest.is_some_and(|largest| largest.digits().0 + scale <= 38) {
                    column.data_type = DataType::Decimal128(38, scale as i8);
                }
            } else if let Some(list_type) = types::list_type(&column.sql_type) {
                let sql = format!(
                    "select 1 from {from} and (array_ndims({name}) > 1 or array_lower({name}, 1) <> 1) limit 1"
                );
                if self.query(&sql).await?.is_empty() {
                    (column.data_type, column.wire_type, column.read_as) = (list_type, TEXT, "to_json({})::text");
                }
            }
        }
        Ok(())
    }
}
