//! Tells the user of a field in `schema` that no JSON or XML record has, since it is most likely misspelt.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use base::names;
use datafusion::arrow::datatypes::{DataType, Fields};
use runtime::Activity;
use types::Spellings;
use types::tree::Node;

/// The fields that the records have, each as its path of names. All threads of a load add to it.
#[derive(Default)]
pub struct FieldNames(Mutex<BTreeSet<Vec<String>>>);

impl FieldNames {
    fn paths(&self) -> MutexGuard<'_, BTreeSet<Vec<String>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, records: &Node) {
        records.add_field_paths(&mut Vec::new(), &mut self.paths());
    }

    /// Makes a note of each `declared` field that was never seen. A stream's later records may yet have the field, so
    /// if `spellings.infers` is off, as is a stream's default, only a field that is near an unused name gets a note.
    pub fn note_absent(&self, declared: &Fields, spellings: &Spellings, activity: &Activity) {
        let paths = self.paths();
        let mut absent = Vec::new();
        if !paths.is_empty() {
            find_absent(&paths, &[], declared, &mut absent);
        }
        for (path, nearest) in absent {
            let remark = format!("no record has the field `{path}` of `schema`, so it is null");
            match nearest {
                Some(name) => activity.remark(format!("{remark}; did you mean `{name}`?")),
                None if spellings.infers => activity.remark(remark),
                None => {}
            }
        }
    }
}

/// Adds each `declared` field below `parent` that is not among `paths`, with the nearest name that is.
fn find_absent<'a>(
    paths: &'a BTreeSet<Vec<String>>,
    parent: &[String],
    declared: &Fields,
    absent: &mut Vec<(String, Option<&'a str>)>,
) {
    for field in declared {
        let path = [parent, std::slice::from_ref(field.name())].concat();
        if !paths.contains(&path) {
            let siblings = paths.iter().filter_map(|other| other.split_last().filter(|(_, above)| *above == parent));
            let unused: Vec<_> =
                siblings.map(|(name, _)| name.as_str()).filter(|name| declared.find(name).is_none()).collect();
            absent.push((path.join("."), names::nearest(field.name(), &unused)));
            continue;
        }
        let mut inner = field.data_type();
        while let DataType::List(element) = inner {
            inner = element.data_type();
        }
        if let DataType::Struct(fields) = inner {
            find_absent(paths, &path, fields, absent);
        }
    }
}
