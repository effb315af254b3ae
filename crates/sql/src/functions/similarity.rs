//! Functions that tell how alike two texts are.
//!
//! Names are short and mostly ASCII, and for those a row of each algorithm's table fits in the bits of one integer.
//! That is several times as fast as the general way, which takes all other text.

use super::Function;
use super::rowwise::rowwise;

pub const FUNCTIONS: &[Function] = &[
    rowwise!("levenshtein", (a: &str, b: &str, max_edits: i32 = i32::MAX) -> i32 {
        let edits = with_places(a, b, |places| edit_distance(a.len(), places, b)).unwrap_or_else(|| strsim::levenshtein(a, b)) as i32;
        if edits <= max_edits { edits } else { -1 }
    }),
    rowwise!("jaro_winkler_similarity", (a: &str, b: &str) -> f64 { jaro_winkler(a, b) }),
];

/// For each ASCII character, the places at which a text has it, as bits.
type Places = [u64; 128];

/// Calls `measure` with the places of the characters of `a`. Returns None unless both texts are short and ASCII.
#[inline]
fn with_places<T>(a: &str, b: &str, measure: impl FnOnce(&Places) -> T) -> Option<T> {
    thread_local!(static PLACES: std::cell::RefCell<Places> = const { std::cell::RefCell::new([0; 128]) });
    if !((1..64).contains(&a.len()) && (1..64).contains(&b.len()) && a.is_ascii() && b.is_ascii()) {
        return None;
    }
    PLACES.with_borrow_mut(|places| {
        a.bytes().enumerate().for_each(|(at, byte)| places[usize::from(byte & 127)] |= 1 << at);
        let outcome = measure(places);
        a.bytes().for_each(|byte| places[usize::from(byte & 127)] = 0);
        Some(outcome)
    })
}

/// This is Gene Myers' algorithm, from "A fast bit-vector algorithm for approximate string matching" (1999). It keeps
/// where a column of the table of distances goes up by one, and where down.
fn edit_distance(length: usize, places: &Places, other: &str) -> usize {
    let (mut up, mut down) = (u64::MAX, 0);
    for byte in other.bytes() {
        let equal = places[usize::from(byte & 127)] | down;
        let stays = ((equal & up).wrapping_add(up) ^ up) | equal;
        let (rises, falls) = ((down | !(stays | up)) << 1 | 1, (up & stays) << 1);
        (up, down) = (falls | !(stays | rises), rises & stays);
    }
    let own = (1 << length) - 1;
    other.len() + (up & own).count_ones() as usize - (down & own).count_ones() as usize
}

/// As in Spark, characters are UTF-16 units, and a common start counts however low the score is.
fn jaro_winkler(a: &str, b: &str) -> f64 {
    if a == b {
        return 1.0;
    }
    let (lengths, (common, misplaced)) =
        match with_places(a, b, |places| common_bytes(a.as_bytes(), places, b.as_bytes())) {
            Some(counts) => ([a.len(), b.len()], counts),
            None => {
                let [a, b] = [a, b].map(|text| text.encode_utf16().collect::<Vec<_>>());
                ([a.len(), b.len()], common_characters(&a, &b))
            }
        };
    if common == 0 {
        return 0.0;
    }
    let common = common as f64;
    let jaro =
        (common / lengths[0] as f64 + common / lengths[1] as f64 + (common - misplaced as f64 / 2.0) / common) / 3.0;
    let prefix = a.encode_utf16().zip(b.encode_utf16()).take(4).take_while(|(a, b)| a == b).count();
    jaro + 0.1 * prefix as f64 * (1.0 - jaro)
}

/// Returns how far apart two equal characters may be and still count as common.
fn reach(a: usize, b: usize) -> usize {
    (a.max(b) / 2).saturating_sub(1)
}

/// Counts the characters that two texts have in common, and how many of those are not in the same order.
fn common_characters(a: &[u16], b: &[u16]) -> (usize, usize) {
    let reach = reach(a.len(), b.len());
    let mut is_taken = vec![false; a.len()];
    let mut take = |at: usize| {
        let found =
            (at.saturating_sub(reach)..a.len().min(at + reach + 1)).find(|&own| !is_taken[own] && a[own] == b[at]);
        found.map(|own| is_taken[own] = true).is_some()
    };
    let of_b: Vec<_> = (0..b.len()).filter(|&at| take(at)).map(|at| b[at]).collect();
    let of_a = a.iter().zip(&is_taken).filter(|(_, is_taken)| **is_taken);
    (of_b.len(), of_a.zip(&of_b).filter(|((a, _), b)| a != b).count())
}

/// Does the same as [`common_characters`], for short ASCII texts.
#[inline]
fn common_bytes(a: &[u8], places: &Places, b: &[u8]) -> (usize, usize) {
    let reach = reach(a.len(), b.len());
    let (mut of_a, mut of_b, mut window) = (0u64, 0u64, (2u64 << reach) - 1);
    for (at, byte) in b.iter().enumerate() {
        let free = places[usize::from(byte & 127)] & window & !of_a;
        of_a |= free & free.wrapping_neg();
        of_b |= u64::from(free != 0) << at;
        window = window << 1 | u64::from(at < reach);
    }
    let (common, mut misplaced) = (of_a.count_ones() as usize, 0);
    while of_a != 0 {
        misplaced += usize::from(a[of_a.trailing_zeros() as usize] != b[of_b.trailing_zeros() as usize]);
        (of_a, of_b) = (of_a & (of_a - 1), of_b & (of_b - 1));
    }
    (common, misplaced)
}
