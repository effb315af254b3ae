//! The extensions that work on any table. Those that work on one kind of storage come with its connector.

mod matching;
mod operators;
mod tables;
mod watermark;

use std::sync::Arc;

use connector::{Connectors, Registered, Registration};

pub fn built_in(connectors: &Connectors) -> Vec<Arc<dyn Registered>> {
    let mut all = vec![
        Registration::built_in(operators::DistinctExt),
        Registration::built_in(operators::MergeExt),
        Registration::built_in(matching::MatchExt),
        Registration::built_in(operators::OverlapExt),
        Registration::built_in(operators::ExplodeExt),
        Registration::built_in(watermark::WaterMarkInPlace),
    ];
    all.extend(connectors.iter().flat_map(|connector| connector.extensions()));
    all.extend([
        Registration::built_in(tables::CacheExt),
        Registration::built_in(tables::JsonExpandExt),
        Registration::built_in(tables::TableRepartition),
    ]);
    all
}
