//! A registry of our functions' code. A plan names a function's code to another process by its place in the source.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use base::{Result, error};
use datafusion::arrow::array::ArrayRef;

use crate::kernel::Batch;

#[derive(Debug)]
pub struct Code {
    /// The module, line and column at which the code is written.
    pub place: &'static str,
    pub compute: fn(&Batch) -> Result<ArrayRef>,
}

pub struct Listed(pub &'static Code);

inventory::collect!(Listed);

/// Registers a function of a [`Batch`], and returns its entry.
macro_rules! code {
    ($compute:expr) => {{
        static CODE: $crate::code::Code =
            $crate::code::Code { place: concat!(module_path!(), ":", line!(), ":", column!()), compute: $compute };
        inventory::submit!($crate::code::Listed(&CODE));
        &CODE
    }};
}

/// Registers `$compute`, and passes it to the `kernel` method of a `Site` or a `Call`.
macro_rules! kernel {
    ($site:expr, $name:expr, $arguments:expr, $result_type:expr, $compute:expr $(,)?) => {
        $site.kernel($name, $arguments, $result_type, code!($compute))
    };
}

impl Code {
    pub fn at(place: &str) -> Result<&'static Self> {
        let mut found = inventory::iter::<Listed>().map(|listed| listed.0).filter(|code| code.place == place);
        found.next().filter(|_| found.next().is_none()).ok_or_else(|| error!("no one function is at {place}"))
    }
}

/// Hashes the places of all registered code. Processes compare it to check that they number their functions alike.
pub fn fingerprint() -> u64 {
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    inventory::iter::<Listed>().fold(0, |all, Listed(code)| all ^ hasher.hash_one(code.place))
}
