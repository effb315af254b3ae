//! Hands rows that are already under way to DataFusion's nodes.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use base::{Result, error};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, TryStreamExt};

use crate::external;
use crate::step::Batches;

pub fn for_datafusion(schema: SchemaRef, rows: Batches) -> SendableRecordBatchStream {
    Box::pin(RecordBatchStreamAdapter::new(schema, rows.map_err(external)))
}

/// Makes a plan whose one partition gives these rows. It can run only once.
pub fn plan_of(schema: SchemaRef, rows: Batches) -> Result<Arc<dyn ExecutionPlan>> {
    let partition = Arc::new(StartedStream { schema: schema.clone(), rows: Mutex::new(Some(rows)) });
    Ok(Arc::new(StreamingTableExec::try_new(schema, vec![partition], None, [], false, None)?))
}

struct StartedStream {
    schema: SchemaRef,
    rows: Mutex<Option<Batches>>,
}

impl fmt::Debug for StartedStream {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("StartedStream")
    }
}

impl PartitionStream for StartedStream {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let rows = self.rows.lock().unwrap_or_else(PoisonError::into_inner).take();
        let used_up = || futures::stream::iter([Err(error!("rows were asked for twice"))]).boxed();
        for_datafusion(self.schema.clone(), rows.unwrap_or_else(used_up))
    }
}
