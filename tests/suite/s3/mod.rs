//! Files on S3, against a server on loopback.

mod faults;
mod interrupted;
mod profiles;
mod reading;
mod refusals;
mod relay;
mod saving;
pub mod server;
mod tasks;

use server::Bucket;

/// The numbers below 200,000, in rows that make a file too large to be copied at its load.
const LARGE: &str = "select id as n, md5(cast(id as string)) as noise from range(200000)";
const LARGE_SUM: i64 = 199_999 * 200_000 / 2;

impl Bucket {
    /// The column `n` of what `source` loads, as sorted numbers.
    #[track_caller]
    fn numbers(&self, source: &str) -> Vec<i64> {
        let rows = self.run(&format!("load {source} as t; select cast(n as bigint) as n from t order by 1")).rows();
        rows.iter().map(|row| row["n"].as_i64().unwrap()).collect()
    }

    /// The keys below a folder, without the unique ends of part files' names.
    fn layout(&self, folder: &str) -> Vec<String> {
        let short = |key: &str| key.split_once("part-").map_or(key.to_owned(), |(folder, _)| format!("{folder}part"));
        self.keys().iter().filter_map(|key| key.strip_prefix(&format!("{folder}/")).map(short)).collect()
    }
}
