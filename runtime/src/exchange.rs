//! The collectives that the compiler leaves, all of which only move bytes between devices.

use ferrule_stablehlo::{Collective, CollectiveKind, Error, Result, Type};

/// One collective of one array. Devices are known by their positions in the launch.
pub(crate) struct Exchange {
    /// Devices that wait for each other. Each device is in one group, if need be its own.
    groups: Vec<Vec<usize>>,
    /// For each device: its group, and its place there.
    places: Vec<(usize, usize)>,
    pattern: Pattern,
}

enum Pattern {
    /// Each of `rows` rows of a result is that row of every member's operand, or with `splits` the
    /// receiver's piece of it. A device that is in no group of `members` receives zeros.
    Join { rows: usize, splits: bool, members: usize },
    /// The device whose operand each device receives. The others receive zeros.
    Copy(Vec<Option<usize>>),
}

impl Exchange {
    pub fn new(collective: &Collective, operand: &Type, device_count: usize) -> Result<Self> {
        if let Some(device) = collective.groups.iter().flatten().find(|&&device| device >= device_count) {
            let message = format!("there is no device {device}; the program is compiled for {device_count}");
            return Err(Error::invalid(message));
        }
        let members = collective.groups.first().map_or(0, Vec::len);
        let join = |dimension, splits| Pattern::Join {
            rows: operand.shape[..dimension].iter().product(),
            splits,
            members,
        };
        let mut sources = vec![None; device_count];
        let (mut groups, pattern) = match collective.kind {
            CollectiveKind::AllGather { dimension } => (collective.groups.clone(), join(dimension, false)),
            CollectiveKind::AllToAll { split_dimension, .. } => {
                (collective.groups.clone(), join(split_dimension, true))
            }
            CollectiveKind::Permute => {
                collective.groups.iter().for_each(|pair| sources[pair[1]] = Some(pair[0]));
                (chains(&sources), Pattern::Copy(sources))
            }
            _ => {
                for group in &collective.groups {
                    group.iter().for_each(|&member| sources[member] = Some(group[0]));
                }
                (collective.groups.clone(), Pattern::Copy(sources))
            }
        };
        let mut places = vec![None; device_count];
        for (index, group) in groups.iter().enumerate() {
            group.iter().enumerate().for_each(|(place, &member)| places[member] = Some((index, place)));
        }
        let or_alone = |(device, place): (usize, Option<_>)| {
            place.unwrap_or_else(|| {
                groups.push(vec![device]);
                (groups.len() - 1, 0)
            })
        };
        let places = places.into_iter().enumerate().map(or_alone).collect();
        Ok(Self { groups, places, pattern })
    }

    /// The devices that must all have come to the collective before this one can go on.
    pub fn group(&self, device: usize) -> &[usize] {
        &self.groups[self.places[device].0]
    }

    /// Writes a device's result, given the operand of each device of its group.
    pub fn receive(&self, device: usize, operands: &[Vec<u8>], result: &mut [u8]) {
        match self.pattern {
            Pattern::Copy(ref sources) => match sources[device] {
                Some(source) => result.copy_from_slice(&operands[source]),
                None => result.fill(0),
            },
            Pattern::Join { members, .. } if self.group(device).len() != members => result.fill(0),
            Pattern::Join { rows, splits, .. } => {
                let group = self.group(device);
                let piece = result.len() / rows / group.len();
                let (start, stride) =
                    if splits { (self.places[device].1 * piece, piece * group.len()) } else { (0, piece) };
                for (row, pieces) in result.chunks_exact_mut(piece * group.len()).enumerate() {
                    for (target, &source) in pieces.chunks_exact_mut(piece).zip(group) {
                        target.copy_from_slice(&operands[source][row * stride + start..][..piece]);
                    }
                }
            }
        }
    }
}

/// The paths and cycles of a permutation, given each device's source.
fn chains(sources: &[Option<usize>]) -> Vec<Vec<usize>> {
    let mut sends = vec![false; sources.len()];
    sources.iter().flatten().for_each(|&source| sends[source] = true);
    let mut seen = vec![false; sources.len()];
    // A path is followed back from its end. What is left after those are cycles.
    let ends = (0..sources.len()).filter(|&device| !sends[device]).chain(0..sources.len());
    let chain = |end| {
        let path = std::iter::successors(Some(end), |&device: &usize| sources[device]);
        path.take_while(|&device| !std::mem::replace(&mut seen[device], true)).collect::<Vec<_>>()
    };
    ends.map(chain).filter(|chain| !chain.is_empty()).collect()
}
