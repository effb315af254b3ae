//! Looks on S3 for the [`markers`] of a table format.

use std::collections::BTreeSet;
use std::path::Path;

use base::Result;
use object_store::ObjectMeta;

use super::listing::objects;
use super::{Location, concurrently};
use crate::paths::markers;

/// Refuses the objects that a load has `found` for `location`, if they belong to a table format. A file that the load
/// names alone is always plain.
pub async fn check_found(location: &Location, found: &[ObjectMeta]) -> Result<()> {
    let keys = found.iter().map(|object| object.location.as_ref()).filter(|key| *key != location.key);
    check(location, keys.filter_map(|key| Path::new(key).parent()).collect()).await
}

/// Refuses `folders` that belong to a table format. They must include every folder that has objects below `listed`, so
/// that the markers there need no request.
pub async fn check(listed: &Location, folders: BTreeSet<&Path>) -> Result<()> {
    let mut unseen = BTreeSet::new();
    for folder in folders {
        let below = folder.ancestors().take_while(|above| above.starts_with(&listed.key) && **above != *listed.key);
        for log in below.filter(|above| above.file_name().is_some_and(|it| markers::is_log(&it.to_string_lossy()))) {
            markers::check(log, [], listed.with_key(log.to_string_lossy()))?;
        }
        let is_unseen = |place: &Path| !place.starts_with(&listed.key) || place.ends_with(markers::ICEBERG_LOG);
        unseen.extend(markers::places(folder).into_iter().filter(|place| is_unseen(place)));
    }
    let probes = unseen.iter().map(|place| async move {
        let log = listed.with_key(place.to_string_lossy());
        let inside = match objects(&log, &log.prefix()).await {
            Err(error) if error.is_outage() => return Err(error),
            // A user may have the right to list only the path itself.
            other => other.unwrap_or_default(),
        };
        if inside.is_empty() {
            return Ok(());
        }
        markers::check(place, inside.iter().map(|object| object.location.to_string()), &log)
    });
    concurrently(probes).await.map(drop)
}
