//! The collectives that the compiler leaves, all of which only move bytes between devices.

use ferrule_stablehlo::{Collective, CollectiveKind, Error, Result, Type};

/// One collective of one array. Devices are known by their positions in the program.
#[derive(Hash)]
pub(crate) struct Exchange {
    /// Devices that wait for each other. Each device is in one group, if need be its own.
    groups: Vec<Vec<usize>>,
    /// For each device: its group, and its place there.
    places: Vec<(usize, usize)>,
    pattern: Pattern,
    /// The bytes that a device gets from each of its sources.
    pub piece_bytes: usize,
}

#[derive(Hash)]
enum Pattern {
    /// A result is every member's operand in turn, or with `splits` the receiver's piece of each. A device that
    /// is in no group of `members` has no source.
    Join { splits: bool, members: usize },
    /// The device whose operand each device receives.
    Copy(Vec<Option<usize>>),
}

impl Exchange {
    pub fn new(collective: &Collective, operand: &Type, device_count: usize) -> Result<Self> {
        if let Some(device) = collective.groups.iter().flatten().find(|&&device| device >= device_count) {
            let message = format!("there is no device {device}; the program is compiled for {device_count}");
            return Err(Error::invalid(message));
        }
        let members = collective.groups.first().map_or(0, Vec::len);
        let (mut sources, mut piece_bytes) = (vec![None; device_count], operand.byte_size());
        let join = |splits| (collective.groups.clone(), Pattern::Join { splits, members });
        let (mut groups, pattern) = match collective.kind {
            CollectiveKind::AllGather { .. } => join(false),
            CollectiveKind::AllToAll { .. } => {
                piece_bytes /= members;
                join(true)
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
        Ok(Self { groups, places, pattern, piece_bytes })
    }

    /// The devices that must all have come to the collective before this one can go on.
    pub fn group(&self, device: usize) -> &[usize] {
        &self.groups[self.places[device].0]
    }

    /// The devices whose pieces make up a device's result, and the byte at which the piece starts in their
    /// operands. With none, the result is zeros.
    pub fn sources(&self, device: usize) -> (&[usize], usize) {
        match self.pattern {
            Pattern::Copy(ref sources) => (sources[device].as_slice(), 0),
            Pattern::Join { members, .. } if self.group(device).len() != members => (&[], 0),
            Pattern::Join { splits: true, .. } => {
                (self.group(device), self.places[device].1 * self.piece_bytes)
            }
            Pattern::Join { splits: false, .. } => (self.group(device), 0),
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
