//! Cuts a large CSV file into parts that start at records, by following its quotes from the start.

use std::ops::Range;

use base::Result;

use super::CsvOptions;
use crate::read::window::Origin;

const PART_BYTES: u64 = 8 << 20;
const BLOCK_BYTES: u64 = 256 << 10;

/// Returns the byte ranges of the file's parts, or None if the file must be read whole.
pub fn parts(origin: &Origin, rows_start: u64, options: &CsvOptions) -> Result<Option<Vec<Range<u64>>>> {
    let input = &origin.input;
    // With escapes, comments, trimming or a long delimiter, only the full parser can tell which quotes open a field.
    let is_simple = options.escape().is_none()
        && options.comment.0.is_none()
        && !options.trims_start()
        && options.delimiter().len() == 1;
    let Some(mark) = input.plain_start(&origin.options)?.filter(|_| is_simple && input.size > PART_BYTES) else {
        return Ok(None);
    };
    let delimiter = options.delimiter().as_bytes()[0];
    let quote = options.quote.0;
    let mut starts = vec![mark + rows_start];
    let mut is_quoted = false;
    let mut last_byte = b'\n';
    let mut closed_at = None;
    for block in input.blocks(starts[0], BLOCK_BYTES) {
        let (block_start, block) = block?;
        let mut wants_cut =
            block_start - starts[starts.len() - 1] >= PART_BYTES && block_start + 2 * BLOCK_BYTES < input.size;
        let mut from = 0;
        for at in quote.into_iter().flat_map(|quote| memchr::memchr_iter(quote, &block)).chain([block.len()]) {
            if wants_cut
                && !is_quoted
                && let Some(line_end) = memchr::memchr(b'\n', &block[from..at])
            {
                starts.push(block_start + (from + line_end + 1) as u64);
                wants_cut = false;
            }
            if at < block.len() {
                let before = at.checked_sub(1).map_or(last_byte, |before| block[before]);
                let offset = block_start + at as u64;
                let opens =
                    !is_quoted && ([delimiter, b'\n', b'\r'].contains(&before) || closed_at == offset.checked_sub(1));
                closed_at = is_quoted.then_some(offset);
                (is_quoted, from) = (opens, at);
            }
        }
        last_byte = block[block.len() - 1];
    }
    starts.push(input.size);
    Ok(Some(starts.windows(2).map(|bounds| bounds[0]..bounds[1]).collect()))
}
