//! The `load` statement, for a table or a stream.

use std::sync::Arc;

use base::options::Name;
use base::{ErrorKind, Result, Span, error};
use connector::{Connector, Context, Loads, Place, Table};
use datafusion::logical_expr::LogicalPlan;
use runtime::plan;

use super::formats::{excuse_outage, find_format};
use crate::host::StatementHost;
use crate::session::Session;
use crate::snapshots::LoadedTable;

pub struct Load {
    connector: Arc<dyn Connector>,
    loads: Loads,
    place: Place,
    pub table: Name,
}

impl Load {
    pub fn new(mut place: Place, table: Name, session: &mut Session) -> Result<Self> {
        if let Some(path) = place.options.get("badRecordsPath") {
            base::guard::check(path.as_str()).map_err(|error| error.at(path.span()))?;
        }
        let (format, connector) = find_format(&session.connectors, &place.kind)?;
        if format.loads == Loads::Nothing {
            return Err(error!("`{}` can only be saved to", place.kind.text).at(place.kind.span));
        }
        place.kind.text = format.name.into();
        connector.check_load(&format, &place, &mut session.secrets)?;
        Ok(Self { connector, loads: format.loads, place, table })
    }

    /// Whether the table's rows are read from a server each time.
    pub fn is_live(&self) -> bool {
        self.loads == Loads::LiveTable
    }

    pub fn stored_path(&self) -> Option<&str> {
        self.connector.stored_path(&self.place)
    }
}

impl Session {
    pub(super) async fn load(&mut self, load: Load, span: Option<Span>) -> Result<LogicalPlan> {
        let Load { connector, loads, place, table: name } = load;
        let is_stream = loads.can_stream() && self.stream_name().is_some();
        if loads == Loads::Stream && !is_stream {
            return Err(
                error!("`{}` is for streams", place.kind.text).hint(r#"write `set streamName="a name";` first"#)
            );
        }
        let host = StatementHost::new(self);
        let is_check = self.is_check;
        let context = Context { host: &host, path: &place.path, span, is_check };
        let failed = |error| excuse_outage(error, is_check).or_kind(ErrorKind::Data);
        let source = connector.source(&place, &context).await.map_err(failed)?;
        if is_stream {
            return stream::stream_table(source, span);
        }
        match source.table(&context).await.map_err(failed)? {
            Table::Fixed(plan) => Ok(plan),
            Table::Live { table, is_snapshot } => {
                let table = LoadedTable::new(name.text, source.resource(), table, is_snapshot);
                self.catalog.add_load(&table);
                plan::scan_all(table)
            }
        }
    }
}
