//! Each launch of a kernel takes only the buffers that it uses. Second passes then have the same source, and are
//! compiled once, whatever their first passes read.

use crate::Source;

/// Leaves out the parameters that a source never names, and gives the old numbers of the others.
pub(super) fn drop_unused(source: &mut Source) -> Vec<usize> {
    let is_in_word = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    let (mut kept, mut body) = (Vec::new(), String::with_capacity(source.body.len()));
    let parameter = |piece: &str| {
        let word = piece.trim_end_matches(|letter| !is_in_word(letter));
        Some((word.strip_prefix('p')?.parse::<usize>().ok()?, word.len()))
    };
    let pieces = || source.body.split_inclusive(|letter| !is_in_word(letter));
    kept.extend(pieces().filter_map(parameter).map(|(number, _)| number));
    kept.sort_unstable();
    kept.dedup();
    for piece in pieces() {
        match parameter(piece) {
            Some((number, length)) => {
                body.extend([
                    "p",
                    &kept.partition_point(|&other| other < number).to_string(),
                    &piece[length..],
                ]);
            }
            None => body.push_str(piece),
        }
    }
    (source.body, source.parameter_count) = (body, kept.len());
    kept
}
