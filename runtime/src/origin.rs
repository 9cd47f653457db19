//! The names of steps in a profile.

use std::borrow::Cow;
use std::fmt;

use ferrule_compiler::{Call, Step};
use ferrule_pjrt::trace::{self, Label, Span};
use ferrule_stablehlo::{Location, OpKind};

/// What a step does, and the op of the user's that it comes from. It prints as `tanh (model.py:41)`.
#[derive(Clone, Debug)]
pub struct Origin {
    work: Cow<'static, str>,
    location: Location,
}

const LOOP: &str = "loop";

impl Origin {
    /// The origin of a step of a schedule that has these locations.
    pub fn new(step: &Step, locations: &[Location]) -> Self {
        let (work, location) = match *step {
            Step::Kernel { location, .. } => ("kernel".into(), location),
            Step::Call { ref call, location, .. } => {
                let work = match call {
                    Call::Product(_) => "product".into(),
                    Call::Argsort { .. } => "argsort".into(),
                    Call::Op { kind: OpKind::CustomCall(call), .. } => call.target.clone().into(),
                    Call::Op { kind, .. } => kind.name().into(),
                };
                (work, location)
            }
            Step::Native(_, location) => (LOOP.into(), location),
            Step::While { .. } | Step::Case { .. } => (LOOP.into(), None),
        };
        Self { work, location: location.map(|id| locations[id.0 as usize].clone()).unwrap_or_default() }
    }

    /// Starts an event for the step, if a trace is being recorded.
    #[inline]
    pub fn span(&self) -> Span {
        trace::span(|| self.label())
    }

    #[cold]
    fn label(&self) -> Label {
        let Location { file, line, name } = &self.location;
        let mut details = vec![("work", self.work.to_string())];
        details.extend((!name.is_empty()).then(|| ("op", name.to_string())));
        details.extend((!file.is_empty()).then(|| ("source", format!("{file}:{line}"))));
        Label { name: self.to_string(), details }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Location { file, line, name } = &self.location;
        let last = |path| str::rsplit(path, '/').next().unwrap_or_default();
        // A loop's location is that of one op in it.
        out.write_str(if name.is_empty() || self.work == LOOP { &self.work } else { last(name) })?;
        if file.is_empty() { Ok(()) } else { write!(out, " ({}:{line})", last(file)) }
    }
}
