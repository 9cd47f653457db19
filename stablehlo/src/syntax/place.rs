//! MLIR's locations, and how they come down to one line of the user's source.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::{Location, MAX_ATTRIBUTE_NESTING, Result};

/// A location, which refers to others by their numbers.
#[derive(Clone)]
pub(crate) enum Place {
    Line(Arc<str>, u32),
    Named(Arc<str>, usize),
    /// A call site, callee first, or fused locations. An unknown location is an empty list.
    FirstOf(SmallVec<[usize; 2]>),
}

/// Resolves each numbered place at most once.
pub(crate) struct Places {
    seen: Vec<bool>,
    /// `None` for a place that says nothing, or that nobody asked for.
    pub resolved: Vec<Option<Location>>,
    empty: Arc<str>,
}

impl Places {
    pub fn new(count: usize) -> Self {
        Self { seen: vec![false; count], resolved: vec![None; count], empty: "".into() }
    }

    /// Fills in `resolved[index]` with the innermost frame and the outermost name. `find` must refuse a
    /// number that is out of range.
    pub fn resolve(&mut self, index: usize, find: &mut impl FnMut(usize) -> Result<Place>) -> Result<()> {
        self.resolve_at(index, 0, find)
    }

    fn resolve_at(
        &mut self,
        index: usize,
        depth: usize,
        find: &mut impl FnMut(usize) -> Result<Place>,
    ) -> Result<()> {
        if self.seen.get(index) == Some(&true) {
            return Ok(());
        }
        let place = find(index)?;
        // A location only improves messages, so one that is too deep or circular is just unknown.
        if depth > MAX_ATTRIBUTE_NESTING {
            return Ok(());
        }
        self.seen[index] = true;
        self.resolved[index] = match place {
            Place::Line(file, line) => Some(Location { file, line, name: self.empty.clone() }),
            Place::Named(name, child) => {
                self.resolve_at(child, depth + 1, find)?;
                Some(match &self.resolved[child] {
                    // JAX wraps an op's name in one that gives only its kind, such as `mul:`.
                    Some(inner) if name.ends_with(':') && !inner.name.is_empty() => inner.clone(),
                    Some(inner) => Location { file: inner.file.clone(), line: inner.line, name },
                    None => Location { file: self.empty.clone(), line: 0, name },
                })
            }
            Place::FirstOf(children) => {
                let mut best = None;
                for child in children {
                    self.resolve_at(child, depth + 1, find)?;
                    let Some(location) = &self.resolved[child] else { continue };
                    if !location.file.is_empty() {
                        best = Some(location.clone());
                        break;
                    }
                    best.get_or_insert_with(|| location.clone());
                }
                best
            }
        };
        Ok(())
    }
}
