//! Names and numbers that identify what is stored.

use chrono::{DateTime, Utc};

/// Makes a name that no other process makes, and that sorts after those made earlier.
pub fn unique_name() -> String {
    format!("{}-{:08x}", name_at(Utc::now()), fastrand::u32(..))
}

/// Returns the text with which the unique names of a moment start.
pub fn name_at(time: DateTime<Utc>) -> String {
    time.format("%Y%m%dT%H%M%S%6f").to_string()
}

/// Hashes bytes. Checkpoints store the result, so this function must never change.
pub fn stable_hash(bytes: &[u8]) -> u32 {
    let mix = |hash: u64, word: u64| {
        let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
        product as u64 ^ (product >> 64) as u64
    };
    let (words, rest) = bytes.as_chunks();
    let hash = words.iter().fold(0x243f_6a88_85a3_08d3, |hash, word| mix(hash, u64::from_le_bytes(*word)));
    let last = rest.iter().fold(1, |word, byte| word << 8 | u64::from(*byte));
    (mix(mix(hash, last), 0) >> 32) as u32
}
