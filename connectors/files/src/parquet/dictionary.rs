//! Finds a column chunk's distinct values, if there are few enough for a dictionary to pay off.

/// When this many values are nearly all different, the rest are not looked at.
const SAMPLE: usize = 2048;
const MAX_ENTRIES: usize = 1 << 15;
const VACANT: u16 = u16::MAX;

pub struct Dictionary {
    /// The page, and the index in it, at which each distinct value first occurs.
    pub firsts: Vec<(usize, usize)>,
    /// The dictionary code of each value, page by page.
    pub codes: Vec<Vec<u16>>,
}

/// A value that a dictionary can hold. Equal keys must have equal hashes, and a hash's high bits must be well mixed,
/// since they choose the slot.
pub trait Key: Copy + Eq {
    fn hash(&self) -> u64;
}

impl Key for u64 {
    #[inline]
    fn hash(&self) -> u64 {
        (self ^ (self >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}

impl Key for u128 {
    #[inline]
    fn hash(&self) -> u64 {
        ((*self as u64).hash() ^ (self >> 64) as u64).hash()
    }
}

impl Key for &[u8] {
    #[inline]
    fn hash(&self) -> u64 {
        std::hash::BuildHasher::hash_one(&foldhash::fast::FixedState::default(), self)
    }
}

impl Dictionary {
    /// Builds the dictionary for `count` values in all pages. Returns None if there are no values, or too many distinct
    /// ones.
    pub fn of<K: Key>(pages: impl Iterator<Item = impl ExactSizeIterator<Item = K>>, count: usize) -> Option<Self> {
        let max_entries = (count / 3).min(MAX_ENTRIES);
        let bits = (max_entries * 2 + 2).next_power_of_two().ilog2();
        let mut slots = vec![VACANT; 1 << bits];
        let mut keys = Vec::new();
        let mut dictionary = Self { firsts: Vec::new(), codes: Vec::new() };
        let mut seen = 0;
        for (page, values) in pages.enumerate() {
            let mut codes = vec![0; values.len()];
            for ((place, key), code) in values.enumerate().zip(&mut codes) {
                let mut at = (key.hash() >> (64 - bits)) as usize;
                while slots[at] != VACANT && keys[usize::from(slots[at])] != key {
                    at = (at + 1) & (slots.len() - 1);
                }
                if slots[at] == VACANT {
                    if keys.len() == max_entries || (keys.len() == SAMPLE && seen + place < SAMPLE + SAMPLE / 24) {
                        return None;
                    }
                    slots[at] = keys.len() as u16;
                    keys.push(key);
                    dictionary.firsts.push((page, place));
                }
                *code = slots[at];
            }
            seen += codes.len();
            dictionary.codes.push(codes);
        }
        (!keys.is_empty()).then_some(dictionary)
    }
}
