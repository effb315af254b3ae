//! The extensions that come with Tailrace.

mod database;
mod operators;
mod tables;
mod watermark;

use std::sync::Arc;

use crate::Extension;
use crate::extension::{Registered, Registration};

fn entry(extension: impl Extension) -> Arc<dyn Registered> {
    Arc::new(Registration { extension, is_built_in: true })
}

pub fn built_in() -> Vec<Arc<dyn Registered>> {
    vec![
        entry(operators::DistinctExt),
        entry(operators::MergeExt),
        entry(operators::OverlapExt),
        entry(operators::ExplodeExt),
        entry(watermark::WaterMarkInPlace),
        entry(database::DeleteExt),
        entry(database::DropTableExt),
        entry(database::Jdbc),
        entry(tables::CacheExt),
        entry(tables::JsonExpandExt),
        entry(tables::TableRepartition),
    ]
}
