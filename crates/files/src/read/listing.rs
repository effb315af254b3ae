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
use crate::s3::{self, Location};

pub const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];
const MAX_ALTERNATIVES: usize = 10_000;

/// Such names are markers and staging, not data.
pub fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || (name.starts_with('_') && !name.contains('=')) || name.ends_with("_$folder$")
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The files of a file's name, a folder or a glob, in the order of their names.
pub fn list(path: &Path, options: &Options) -> Result<Vec<Arc<Input>>> {
    let inputs = match Location::of(path, options)? {
        Some(location) => {
            check_alternatives(&path.to_string_lossy())?;
            s3::listing::list(&location)?
        }
        None => on_disk(path, &|(path, partition)| Input::open(&path, partition))?,
    };
    if inputs.is_empty() {
        bail!("there are no files in `{}`", path.display());
    }
    Ok(inputs)
}

/// The files that running a plan reads, perhaps with repeats.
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

/// As [`list`] for a local path, but the files are not opened, and there may be none.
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
        path.try_exists().map_err(|error| error!("cannot read {spelt}: {error}"))?;
        return Err(missing(path));
    }
    found.sort_by(|a, b| a.0.cmp(&b.0));
    found.dedup_by(|a, b| a.0 == b.0);
    Ok(found.into_iter().map(|(_, file)| file).collect())
}

/// Spells out `{a,b}`, which may be nested. It stops early once there are more than [`check_alternatives`] allows.
pub fn alternatives(pattern: &str) -> Vec<String> {
    let (mut done, mut waiting) = (Vec::new(), vec![pattern.to_owned()]);
    while done.len() <= MAX_ALTERNATIVES
        && let Some(pattern) = waiting.pop()
    {
        let innermost = pattern.match_indices('}').find_map(|(end, _)| Some((pattern[..end].rfind('{')?, end)));
        match innermost {
            Some((start, end)) => {
                let (before, after) = (&pattern[..start], &pattern[end + 1..]);
                waiting.extend(pattern[start + 1..end].rsplit(',').map(|choice| format!("{before}{choice}{after}")));
            }
            None => done.push(pattern),
        }
    }
    done
}

fn check_alternatives(pattern: &str) -> Result<()> {
    if alternatives(pattern).len() > MAX_ALTERNATIVES {
        bail!("the braces of a path may stand for at most {MAX_ALTERNATIVES} paths");
    }
    Ok(())
}

/// A file, with the values of the `key=value` folders above it.
pub type Found = (PathBuf, Vec<(String, Option<String>)>);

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
