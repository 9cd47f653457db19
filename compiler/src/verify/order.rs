//! Any order that the dependences allow gives what the list gives: of two steps that use the same bytes, and do not
//! both only read them, one waits for the other.

use super::Result;
use super::lifetimes::Touch;
use crate::Step;

/// `footprints` has the changing memory that each step uses, nested steps included.
pub(super) fn check(steps: &[Step], footprints: &[Vec<&Touch>]) -> Result {
    let ends = |touch: &Touch| [(touch.block, touch.bytes.start), (touch.block, touch.bytes.end)];
    let mut borders: Vec<_> = footprints.iter().flatten().flat_map(|touch| ends(touch)).collect();
    borders.sort_unstable();
    borders.dedup();
    // From each border to the next: the last step that wrote there, and those that have read since.
    let mut cells = vec![(None, Vec::new()); borders.len()];
    let mut reached = vec![usize::MAX; steps.len()];
    for (position, (step, touches)) in steps.iter().zip(footprints).enumerate() {
        let is_inside = step.after.iter().all(|&distance| (1..=position).contains(&(distance as usize)));
        require!(is_inside, "step {position} waits for one that does not come before it");
        let mut needed: Vec<usize> = Vec::new();
        for touch in touches {
            let [first, end] = ends(touch).map(|border| borders.partition_point(|&other| other < border));
            for (writer, readers) in &mut cells[first..end] {
                needed.extend(*writer);
                if touch.writes {
                    needed.append(readers);
                    *writer = Some(position);
                } else if readers.last() != Some(&position) {
                    readers.push(position);
                }
            }
        }
        let before = |later: usize| steps[later].after.iter().map(move |&distance| later - distance as usize);
        before(position).chain([position]).for_each(|earlier| reached[earlier] = position);
        needed.retain(|&earlier| reached[earlier] != position);
        let Some(&earliest) = needed.iter().min() else { continue };
        let mut pending: Vec<_> = before(position).collect();
        while let Some(later) = pending.pop() {
            let is_new = |&earlier: &usize| {
                earlier >= earliest && std::mem::replace(&mut reached[earlier], position) != position
            };
            pending.extend(before(later).filter(is_new));
        }
        let missed = needed.iter().find(|&&earlier| reached[earlier] != position);
        require!(missed.is_none(), "step {position} does not wait for step {}", missed.unwrap_or(&0));
    }
    Ok(())
}
