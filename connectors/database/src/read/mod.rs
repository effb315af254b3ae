//! Reads a database's table or query as a DataFusion table.
//!
//! [`DatabaseTable`] learns the columns when it is opened. A scan writes a `select` with the filters that can be pushed
//! down ([`filters`]), runs it on one or more connections ([`query`]), and collects the rows into batches ([`sink`]).

mod filters;
mod query;
mod sink;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use base::options::Name;
use base::time::Tz;
use base::{At, Error, Result, Span, Text, bail, error, options};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::TableType;
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown};
use datafusion::physical_plan::{ExecutionPlan, project_schema};
pub use query::READ_STEP;
use query::{Query, Statements};
use runtime::external;
pub use sink::{Cells, RowSink};

use crate::Database;
use crate::config::Product;
use crate::pool::Lease;
use crate::session::Access;
use crate::table::{Column, TableName};

const MAX_PARTITIONS: usize = 1024;

options! {
    pub struct LoadOptions {
        /// Reads only the rows for which this holds, in the server's SQL.
        "condition" condition: Option<Text>,
        /// Reads this query, in the server's SQL, in place of the table.
        "directQuery|query" query: Option<Text>,
        /// Splits a read from PostgreSQL among connections by this column: a number, a date or a timestamp.
        "partitionColumn" partition_column: Option<Name>,
        /// Where the partitions' ranges start. Rows below it, and nulls, are read too. Default: the least value.
        "lowerBound" lower_bound: Option<String>,
        /// Where they end. Rows above it are read too. Default: the greatest value.
        "upperBound" upper_bound: Option<String>,
        /// How many ranges there are.
        "numPartitions" partitions: usize = "1",
        /// Accepted for Spark's sake. Rows are always streamed.
        "fetchsize" fetch_size: Option<i64>,
    }
}

pub struct DatabaseTable {
    pub database: Arc<Database>,
    label: String,
    /// A table, or a query in brackets with a name.
    from: String,
    condition: Option<String>,
    /// A condition for each partition, if there are several.
    ranges: Vec<String>,
    /// Why the read is not partitioned, though the script asks for that.
    unpartitioned_because: Option<&'static str>,
    columns: Vec<Column>,
    schema: SchemaRef,
    zone: Tz,
    span: Option<Span>,
}

impl fmt::Debug for DatabaseTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
    }
}

impl DatabaseTable {
    pub async fn open(
        database: Arc<Database>,
        path: &str,
        options: &LoadOptions,
        zone: Tz,
        span: Option<Span>,
    ) -> Result<Arc<Self>> {
        let mut connection = database.lease_existing().await?;
        let mut table = Self::describe(database, &mut connection, path, options, zone, span).await?;
        table.survey(&mut connection).await?;
        if let Some(column) = table.partition_column(options)?
            && table.unpartitioned_because.is_none()
        {
            table.ranges = filters::ranges(
                &mut *connection,
                table.database.dialect,
                column,
                &table.table_with_condition(),
                options,
            )
            .await?;
        }
        connection.release();
        Ok(Arc::new(table))
    }

    /// Opens the table for `check`, which changes nothing. Returns None if its types depend on values that a read-only
    /// transaction cannot get, as when its query calls `nextval`.
    pub async fn open_to_check(
        database: Arc<Database>,
        path: &str,
        options: &LoadOptions,
        zone: Tz,
        span: Option<Span>,
    ) -> Result<Option<Arc<Self>>> {
        let mut connection = database.lease_existing().await?;
        let mut table = Self::describe(database, &mut connection, path, options, zone, span).await?;
        connection.begin(Access::ReadOnly).await?;
        let outcome = table.survey(&mut connection).await;
        connection.rollback().await?;
        connection.release();
        if outcome.is_err() {
            return Ok(None);
        }
        table.partition_column(options)?;
        Ok(Some(Arc::new(table)))
    }

    /// Finds out all that can be told without running the query.
    async fn describe(
        database: Arc<Database>,
        connection: &mut Lease,
        path: &str,
        options: &LoadOptions,
        zone: Tz,
        span: Option<Span>,
    ) -> Result<Self> {
        let mut obstacle = None;
        if database.product() != Product::Postgres {
            obstacle = Some("only PostgreSQL can give several the same snapshot");
        }
        let (label, from, columns) = match &options.query {
            Some(written) => {
                let query = connection.direct_query(written).await?;
                if query.is_ordered {
                    obstacle = Some("it sorts or limits its rows");
                }
                let columns = connection.describe_query(&query.sql, zone).await.at(written.span())?;
                ("the query".to_owned(), format!("({}\n) as q", query.sql), columns)
            }
            None => {
                let table = connection.existing(&TableName::parse(path)?, zone).await?;
                (format!("table `{path}`"), database.dialect.table(&table.name), table.columns)
            }
        };
        let written = options.condition.as_ref().filter(|condition| !condition.trim().is_empty());
        let condition = match written {
            Some(written) => Some(connection.condition(written, &from, &columns).await?),
            None => None,
        };
        let table = Self {
            database,
            label,
            from,
            condition,
            ranges: Vec::new(),
            unpartitioned_because: obstacle.filter(|_| options.partition_column.is_some() && options.partitions > 1),
            schema: schema_of(&columns)?,
            columns,
            zone,
            span,
        };
        // This shows a missing privilege or a wrong condition now, at this statement. PostgreSQL checks privileges only
        // in a run. MySQL does so when it prepares, and in a run might compute a query whose rows are not needed.
        let probe = format!("select 1 from {} and 1 = 0", table.table_with_condition());
        let outcome = match connection.product() {
            Product::MySql => connection.describe_query(&probe, zone).await.map(drop),
            _ => connection.query(&probe).await.map(drop),
        };
        outcome.at(written.and_then(Text::span))?;
        Ok(table)
    }

    /// Returns the SQL after `from` in a query for the loaded rows. It ends in a condition, so `and` may follow.
    fn table_with_condition(&self) -> String {
        format!("{} where {}", self.from, self.condition.as_deref().unwrap_or("1 = 1"))
    }

    /// Sets the column types that depend on the stored values.
    async fn survey(&mut self, connection: &mut Lease) -> Result<()> {
        let table_with_condition = self.table_with_condition();
        connection.survey(&mut self.columns, &table_with_condition).await?;
        self.schema = schema_of(&self.columns)?;
        Ok(())
    }

    /// Checks the options of a partitioned read. Returns None if there is to be one partition.
    fn partition_column(&self, options: &LoadOptions) -> Result<Option<&Column>> {
        let Some(name) = &options.partition_column else {
            if options.lower_bound.is_some() || options.upper_bound.is_some() {
                bail!("`lowerBound` and `upperBound` need `partitionColumn`");
            }
            return Ok(None);
        };
        let known = self.columns.iter().map(|column| &column.name);
        let column = self.columns.iter().find(|column| base::names::same(&column.name, &name.text));
        let column = column.ok_or_else(|| Error::unknown("column", &name.text, known).at(name.span))?;
        let is_ordered = types::is_date_or_time(&column.data_type) || column.data_type.is_numeric();
        if !is_ordered || !(1..=MAX_PARTITIONS).contains(&options.partitions) {
            bail!(
                "`partitionColumn` must be a number, a date or a timestamp, and `numPartitions` from 1 to {MAX_PARTITIONS}"
            );
        }
        Ok(if options.partitions > 1 { Some(column) } else { None })
    }

    /// Returns the number of partitions, each of which takes a connection to read.
    pub fn partition_count(&self) -> usize {
        self.ranges.len().max(1)
    }

    /// Returns the filter in the server's SQL, or None if it cannot be pushed down.
    fn pushed_sql(&self, filter: &Expr) -> Option<String> {
        filters::to_sql(filter, &self.columns, self.database.dialect)
    }
}

#[async_trait]
impl TableProvider for DatabaseTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// A collation may keep more rows than Spark would, so each filter is applied here again.
    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> DataFusionResult<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| {
            if self.pushed_sql(filter).is_some() {
                TableProviderFilterPushDown::Inexact
            } else {
                TableProviderFilterPushDown::Unsupported
            }
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        let wanted = projection.cloned().unwrap_or_else(|| (0..self.columns.len()).collect());
        let schema = project_schema(&self.schema, projection)?;
        let columns: Vec<_> = wanted.iter().map(|&at| self.columns[at].clone()).collect();
        let listed: Vec<_> = columns
            .iter()
            .map(|column| column.read_as.replace("{}", &self.database.dialect.quote(&column.name)))
            .collect();
        let listed = if listed.is_empty() { "1".to_owned() } else { listed.join(", ") };
        let partition = |range: Option<&String>| {
            let conditions: Vec<_> = self
                .condition
                .iter()
                .chain(range)
                .cloned()
                .chain(filters.iter().filter_map(|filter| self.pushed_sql(filter)))
                .collect();
            let mut sql = format!("select {listed} from {}", self.from);
            if !conditions.is_empty() {
                sql.push_str(&format!(" where {}", conditions.join(" and ")));
            }
            if let Some(limit) = limit {
                sql.push_str(&format!(" limit {limit}"));
            }
            sql
        };
        let statements =
            Statements { whole: partition(None), ranges: self.ranges.iter().map(Some).map(partition).collect() };
        let query = Query { label: self.label.clone(), columns, schema, zone: self.zone, span: self.span };
        if let Some(reason) = self.unpartitioned_because {
            query.note_one_connection(&session.task_ctx(), reason);
        }
        query::plan(&self.database, query, statements, session).await.map_err(external)
    }
}

fn schema_of(columns: &[Column]) -> Result<SchemaRef> {
    let fields: Vec<_> = columns.iter().map(|column| types::field(&column.name, column.data_type.clone())).collect();
    types::refuse_repeats(&fields)?;
    Ok(Arc::new(Schema::new(fields)))
}

fn closed() -> Error {
    error!("the rows are no longer wanted")
}
