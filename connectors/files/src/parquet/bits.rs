//! Parquet's encoding of levels and dictionary codes: runs, and packed bits between them.

const GROUP: usize = 8;

pub fn width_of(max: u64) -> u32 {
    u64::BITS - max.leading_zeros()
}

fn varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Writes each value in `width` bits (at most 56), lowest first, and zeros up to a whole group.
#[inline]
fn pack<T: Copy + Into<u64>>(values: &[T], width: u32, out: &mut Vec<u8>) {
    let start = out.len();
    let length = values.len().div_ceil(GROUP) * width as usize;
    out.resize(start + length + 16, 0);
    let bytes = &mut out[start..];
    let (mut at, mut word, mut used) = (0, 0u64, 0);
    // The word is stored after every value, since a branch on whether it is full would cost more.
    for value in values {
        word |= (*value).into() << used;
        used += width;
        bytes[at..at + 8].copy_from_slice(&word.to_le_bytes());
        (at, word, used) = (at + used as usize / 8, word >> (used & !7), used & 7);
    }
    out.truncate(start + length);
}

/// Writes the values in Parquet's RLE/bit-packing hybrid: runs of one value, and packed groups between them.
pub fn hybrid<T: Copy + Eq + Into<u64>>(values: &[T], width: u32, out: &mut Vec<u8>) {
    let packed = |values: &[T], out: &mut Vec<u8>| {
        if !values.is_empty() {
            varint((values.len().div_ceil(GROUP) as u64) << 1 | 1, out);
            pack(values, width, out);
        }
    };
    let all_are = |values: &[T], wanted: T| values.iter().fold(true, |all, value| all & (*value == wanted));
    // A shorter run would save less than its header takes.
    let min_run = if width <= 2 { 4 * GROUP } else { GROUP };
    let (mut written, mut at) = (0, 0);
    while let Some(ahead) = values.get(at..at + min_run) {
        let value = ahead[0];
        if ahead[min_run - 1] != value || !all_are(ahead, value) {
            at += GROUP;
            continue;
        }
        packed(&values[written..at], out);
        let whole = values[at..].chunks_exact(64).take_while(|chunk| all_are(chunk, value)).count() * 64;
        let length = whole + values[at + whole..].iter().take_while(|next| **next == value).count();
        varint((length as u64) << 1, out);
        out.extend_from_slice(&value.into().to_le_bytes()[..width.div_ceil(8) as usize]);
        at += length;
        written = at;
    }
    packed(&values[written..], out);
}
