//! Finds the files of a path.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use base::options::Options;
use base::{Error, Result, bail, error, names};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;

use super::Input;
use super::scan::{FileTable, part_of};
use super::walk::{self, Step};
use crate::paths::{self, WILDCARDS, alternatives, check_alternatives};
use crate::s3::{self, Location};

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Opens the files that a file name, a folder or a glob stands for, in name order. Fails if there are none.
pub fn list(path: &Path, options: &Options) -> Result<Vec<Arc<Input>>> {
    let inputs = match Location::of(path, options)? {
        Some(location) => {
            check_alternatives(&path.to_string_lossy())?;
            Input::of_objects(s3::listing::list(&location)?)?
        }
        None => on_disk(path, &|(path, partition)| Input::open(&path, partition))?,
    };
    if inputs.is_empty() {
        bail!("there are no files in `{}`", path.display());
    }
    Ok(inputs)
}

/// Returns the files that a plan reads, perhaps with repeats.
pub fn inputs_of(plan: &LogicalPlan) -> Result<Vec<Arc<Input>>> {
    let mut inputs = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Some(table) = (&*source_as_provider(&scan.source)? as &dyn std::any::Any).downcast_ref::<FileTable>()
        {
            for part in &table.parts {
                inputs.push(part_of(part)?.input.clone());
            }
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(inputs)
}

/// Finds the files of a local path as [`list`] does, but does not open them, and may return none.
pub fn find(path: &Path) -> Result<Vec<Found>> {
    on_disk(path, &Ok)
}

/// Calls `open` once for each file of a local path, and returns the results in the order of the files' names.
fn on_disk<T>(path: &Path, open: &dyn Fn(Found) -> Result<T>) -> Result<Vec<T>> {
    let spelt = path.to_string_lossy();
    let keyed = |found: Found| Ok((found.0.clone(), open(found)?));
    base::guard::check(path)?;
    let mut found = Vec::new();
    if path.is_dir() {
        found = walk::files(path, &[], &keyed)?;
    } else if path.exists() {
        found.push(keyed((path.to_owned(), Vec::new()))?);
    } else if spelt.contains(WILDCARDS) {
        check_alternatives(&spelt)?;
        // What a wildcard passes through is partitioned as it would be below the folder before it.
        let fixed = path.iter().take_while(|part| !part.to_string_lossy().contains(WILDCARDS)).count();
        for pattern in alternatives(&spelt) {
            base::guard::check_pattern(&pattern)?;
            let parts: Vec<_> = Path::new(&pattern).iter().collect();
            let (start, rest) = parts.split_at(fixed.min(parts.len()));
            let steps = rest.iter().map(|part| Step::parse(&part.to_string_lossy())).collect::<Result<Vec<_>, _>>();
            let steps = steps.map_err(|error| error!("`{spelt}` is not a valid pattern: {}", error.msg))?;
            found.extend(walk::files(&PathBuf::from_iter(start), &steps, &keyed)?);
        }
    } else {
        path.try_exists().map_err(|error| base::Error::from(error).within(format_args!("cannot read {spelt}")))?;
        return Err(missing(path));
    }
    found.sort_by(|a, b| a.0.cmp(&b.0));
    found.dedup_by(|a, b| a.0 == b.0);
    Ok(found.into_iter().map(|(_, file)| file).collect())
}

/// A file, with the values of the `key=value` folders above it.
pub type Found = (PathBuf, paths::Partition);

fn missing(path: &Path) -> Error {
    let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let siblings: Vec<String> =
        folder.read_dir().into_iter().flatten().flatten().map(|entry| name_of(&entry.path())).collect();
    let hint = match names::nearest(&name_of(path), &siblings.iter().map(String::as_str).collect::<Vec<_>>()) {
        Some(nearest) => format!("did you mean `{}`?", path.with_file_name(nearest).display()),
        None => "a path starts from the working folder, not from the script's".into(),
    };
    error!("there is no file or folder `{}`", path.display()).hint(hint)
}
