//! The copy between the host's own memory and memory that the GPU can reach.

use wgpu::WriteOnly;

/// The most staging memory that a transfer holds at a time.
pub(super) const STAGING_BYTES: usize = 64 << 20;
/// One core copies slower than the bus, so a copy is shared out in parts of about this size.
const TASK_BYTES: usize = 1 << 20;

/// Both sides are `rows` equally long rows. Those of `to` are cut short or padded with zeros.
pub(super) fn copy_rows(to: WriteOnly<[u8]>, from: &[u8], rows: usize) {
    let (to_pitch, from_pitch) = (to.len() / rows, from.len() / rows);
    if rows == 1 || to_pitch == from_pitch {
        let length = to.len().min(from.len());
        let (elements, mut padding) = to.split_at(length);
        padding.fill(0);
        return copy(elements, &from[..length]);
    }
    let half = rows / 2;
    let is_large = from.len() > TASK_BYTES;
    let ((to_first, to_rest), (from_first, from_rest)) =
        (to.split_at(half * to_pitch), from.split_at(half * from_pitch));
    let (first, rest) =
        (|| copy_rows(to_first, from_first, half), || copy_rows(to_rest, from_rest, rows - half));
    if is_large {
        rayon::join(first, rest)
    } else {
        (first(), rest())
    };
}

fn copy(mut to: WriteOnly<[u8]>, from: &[u8]) {
    if from.len() <= TASK_BYTES {
        return to.copy_from_slice(from);
    }
    let half = from.len() / 2;
    let (first, rest) = to.split_at(half);
    rayon::join(|| copy(first, &from[..half]), || copy(rest, &from[half..]));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_are_padded_and_cut_in_small_and_shared_copies() {
        for (rows, tight) in [(1, 5), (7, 16), (7, 5), (1, 3 * TASK_BYTES + 1), (3001, 1001), (3001, 1024)] {
            let source: Vec<u8> = (0..rows * tight).map(|at| (at % 251) as u8 + 1).collect();
            let pitch = tight.next_multiple_of(16);
            let (mut padded, mut back) = (vec![255; rows * pitch], vec![0; source.len()]);
            copy_rows(WriteOnly::from_mut(&mut padded), &source, rows);
            for (row, original) in padded.chunks(pitch).zip(source.chunks(tight)) {
                assert!(row[..tight] == *original && row[tight..].iter().all(|&byte| byte == 0));
            }
            copy_rows(WriteOnly::from_mut(&mut back), &padded, rows);
            assert!(back == source, "{rows} rows of {tight}");
        }
    }
}
