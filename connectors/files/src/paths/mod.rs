//! What the names in a path mean, on a disk and on S3 alike.

pub mod markers;
pub mod partitions;

use base::{Result, bail};

/// The columns and values of the `key=value` folders above a file, outermost first.
pub type Partition = Vec<(String, Option<String>)>;

pub const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];
const MAX_ALTERNATIVES: usize = 10_000;

/// Whether a load passes over a file or folder of this name, as it does over markers and staging.
pub fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || (name.starts_with('_') && !name.contains('=')) || name.ends_with("_$folder$")
}

/// Expands `{a,b}`, which may be nested. It stops early once there are more paths than [`check_alternatives`] allows.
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

/// Refuses a pattern whose braces stand for too many paths.
pub fn check_alternatives(pattern: &str) -> Result<()> {
    if alternatives(pattern).len() > MAX_ALTERNATIVES {
        bail!("the braces of a path may stand for at most {MAX_ALTERNATIVES} paths");
    }
    Ok(())
}
