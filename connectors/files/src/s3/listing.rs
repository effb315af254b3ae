//! Finds the objects of a path, as they were at one moment.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use base::{Result, bail, error};
use glob::{MatchOptions, Pattern};
use object_store::ObjectMeta;
use object_store::list::{PaginatedListOptions, PaginatedListStore};

use super::manifest::{self, Manifest};
use super::object::Object;
use super::runtime::wait;
use super::{Location, concurrently, upload};
use crate::paths::{self, WILDCARDS, alternatives, is_hidden, partitions};

/// A folder that saves keep changing is listed at most this many times before the listing fails.
const MAX_ATTEMPTS: usize = 50;
/// EMR marks a folder with an object beside it, whose name has this ending.
const EMR_FOLDER: &str = "_$folder$";

/// Lists every object whose key starts with `prefix`, in the bucket of `near`.
pub async fn objects(near: &Location, prefix: &str) -> Result<Vec<ObjectMeta>> {
    let store = near.bucket.store()?;
    let mut all = Vec::new();
    let mut page_token = None;
    loop {
        let options = PaginatedListOptions { page_token, ..PaginatedListOptions::default() };
        let page = near.bucket.explained(store.list_paginated(Some(prefix), options)).await?;
        all.extend(page.result.objects);
        page_token = page.page_token;
        if page_token.is_none() {
            return Ok(all);
        }
    }
}

fn folders_of(key: &str) -> impl DoubleEndedIterator<Item = &str> {
    key.match_indices('/').map(|(at, _)| &key[..at])
}

/// Keeps only the files among the objects, and drops staging, manifests, and the empty objects that stand for folders.
fn files(mut objects: Vec<ObjectMeta>, prefix: &str) -> Vec<ObjectMeta> {
    // `object_store` drops the slash that marks such an object, so it is told by its name.
    let keys = objects.iter().map(|object| object.location.as_ref()).chain([prefix]);
    let folders: HashSet<_> =
        keys.flat_map(folders_of).collect::<HashSet<_>>().into_iter().map(str::to_owned).collect();
    objects.retain(|object| {
        let key = object.location.as_ref();
        let name = object.location.filename().unwrap_or_default();
        let is_named_as_folder = name.contains('=') || !(name.contains('.') || is_hidden(name));
        let is_folder = object.size == 0 && (folders.contains(key) || is_named_as_folder);
        !is_folder
            && !name.ends_with(EMR_FOLDER)
            && name != manifest::NAME
            && key.split('/').all(|part| part != upload::STAGING)
    });
    objects
}

pub struct Listing {
    pub visible: Vec<ObjectMeta>,
    /// The files that an unfinished save has yet to publish or to delete.
    pub hidden: Vec<ObjectMeta>,
}

impl Listing {
    /// Lists the files under `prefix`, and does so again if a manifest that bears on them has changed meanwhile.
    pub async fn of(near: &Location, prefix: &str) -> Result<Self> {
        // A save writes only to its own folder and to partitions of that.
        let above = |folder: &Location| partitions::parse(folder.key.rsplit('/').next()?).map(|_| folder.parent());
        let mut folders: BTreeSet<_> =
            std::iter::successors(Some(near.with_key(prefix).parent()), above).map(|folder| folder.key).collect();
        let read = async |folders: &BTreeSet<String>| {
            concurrently(folders.iter().map(|folder| async move { Manifest::read(&near.with_key(folder)).await })).await
        };
        let mut before = read(&folders).await?;
        for _ in 0..MAX_ATTEMPTS {
            let found = objects(near, prefix).await?;
            let manifests = found.iter().filter(|object| object.location.filename() == Some(manifest::NAME));
            let listed: BTreeSet<_> = manifests.map(|it| near.with_key(it.location.as_ref()).parent().key).collect();
            folders.extend(listed.iter().cloned());
            let after = read(&folders).await?;
            if before.iter().map(|manifest| &manifest.etag).eq(after.iter().map(|manifest| &manifest.etag)) {
                let is_denied =
                    |(folder, manifest): &(&String, &Manifest)| manifest.etag.is_none() && listed.contains(*folder);
                if let Some((folder, _)) = folders.iter().zip(&after).find(is_denied) {
                    bail!("access to {} is denied", near.with_key(folder).join(manifest::NAME));
                }
                let named: HashSet<_> = after.iter().flat_map(Manifest::hidden).map(|file| file.key).collect();
                let (hidden, visible) =
                    files(found, prefix).into_iter().partition(|file| named.contains(file.location.as_ref()));
                return Ok(Self { visible, hidden });
            }
            before = after;
        }
        bail!("{} was saved to each of the {MAX_ATTEMPTS} times that it was listed", near.with_key(prefix))
    }
}

/// Lists the files that a pattern matches, or that are in a folder that it matches.
async fn matching(location: &Location) -> Result<Vec<ObjectMeta>> {
    let spellings = alternatives(&location.key);
    let patterns = spellings.iter().map(|pattern| Pattern::new(pattern)).collect::<Result<Vec<_>, _>>();
    let patterns = patterns.map_err(|error| error!("`{location}` is not a valid pattern: {}", error.msg))?;
    let mut prefixes: Vec<_> = spellings.iter().filter_map(|pattern| pattern.split(WILDCARDS).next()).collect();
    prefixes.sort();
    prefixes.dedup_by(|longer, shorter| longer.starts_with(*shorter));
    let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
    let matches = |path: &str| patterns.iter().any(|pattern| pattern.matches_with(path, options));
    let listings = concurrently(prefixes.into_iter().map(|prefix| Listing::of(location, prefix))).await?;
    let all = listings.into_iter().flat_map(|listing| listing.visible);
    Ok(all.filter(|file| matches(file.location.as_ref()) || folders_of(file.location.as_ref()).any(matches)).collect())
}

/// Returns the files of a path, and how many leading parts of their keys the path fixes.
async fn find(location: &Location) -> Result<(Vec<ObjectMeta>, usize)> {
    let parts = || location.key.split_terminator('/');
    if let Some(file) = location.head().await? {
        return Ok((vec![file], parts().count()));
    }
    let inside = Listing::of(location, &location.prefix()).await?.visible;
    match (inside.is_empty(), location.key.contains(WILDCARDS)) {
        (false, _) => Ok((inside, parts().count())),
        (true, true) => Ok((matching(location).await?, parts().take_while(|part| !part.contains(WILDCARDS)).count())),
        (true, false) => bail!("there is no file or folder `{location}`"),
    }
}

/// Returns the data files of a file's name, a folder or a glob, in the order of their names.
pub fn list(location: &Location) -> Result<Vec<(Object, paths::Partition)>> {
    let (mut found, fixed) = wait(find(location))?;
    wait(super::markers::check_found(location, &found))?;
    found.sort_by(|a, b| Path::new(a.location.as_ref()).cmp(Path::new(b.location.as_ref())));
    let data = found.iter().filter_map(|file| {
        let below: Vec<_> = file.location.as_ref().split('/').skip(fixed).collect();
        let partition = below.iter().rev().skip(1).rev().filter_map(|folder| partitions::parse(folder)).collect();
        (!below.iter().any(|name| is_hidden(name))).then(|| (Object::new(location, file), partition))
    });
    Ok(data.collect())
}
