//! The names of steps in a trace, and their lines in a profile.

use std::borrow::Cow;
use std::fmt;

use ferrule_compiler::{Action, Call, Step};
use ferrule_pjrt::profile::{Meter, Site, Timer};
use ferrule_pjrt::trace::{self, Label, Span};
use ferrule_stablehlo::{Location, LocationId, OpKind};

/// What a step does, and the op of the user's that it comes from. It prints as `tanh (model.py:41)`.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    work: Cow<'static, str>,
    location: Location,
    meter: Option<&'static Meter>,
}

const KERNEL: &str = "kernel";
const LOOP: &str = "loop";

impl Origin {
    /// The origin of a step of a schedule that has these locations.
    pub fn new(step: &Step, locations: &[Location]) -> Self {
        let origin = Self::of_step(step, locations);
        Self { meter: Meter::of(|| vec![origin.site()]), ..origin }
    }

    /// The origin of a function that is made of kernels and native loops. Its meter has a site for each kernel.
    pub fn of_function(steps: &[Step], locations: &[Location]) -> Self {
        let sites = || {
            let kernels = steps.iter().flat_map(|step| match &step.action {
                Action::Kernel { location, .. } => std::slice::from_ref(location),
                Action::Native(_, kernels) => kernels,
                _ => &[],
            });
            kernels.map(|&location| Self::at(KERNEL.into(), location, locations).site()).collect()
        };
        Self { meter: Meter::of(sites), ..Self::of_step(&steps[0], locations) }
    }

    fn of_step(step: &Step, locations: &[Location]) -> Self {
        let (work, location) = match step.action {
            Action::Kernel { location, .. } => (KERNEL.into(), location),
            Action::Call { ref call, location, .. } => {
                let work = match call {
                    Call::Product(_) => "product".into(),
                    Call::Pairs(_) => "attention".into(),
                    Call::Argsort { .. } => "argsort".into(),
                    Call::Op { kind: OpKind::CustomCall(call), .. } => call.target.clone().into(),
                    Call::Op { kind, .. } => kind.name().into(),
                };
                (work, location)
            }
            Action::Native(_, ref kernels) => {
                (LOOP.into(), kernels.iter().rev().find_map(|&location| location))
            }
            Action::Parallel { ref body, .. } => {
                (LOOP.into(), body.iter().rev().find_map(|step| location_of(&step.action)))
            }
            Action::While { .. } | Action::Case { .. } => (LOOP.into(), None),
        };
        Self::at(work, location, locations)
    }

    fn at(work: Cow<'static, str>, location: Option<LocationId>, locations: &[Location]) -> Self {
        let location = location.map(|id| locations[id.0 as usize].clone()).unwrap_or_default();
        Self { work, location, meter: None }
    }

    /// Its meter, if a profile is being taken.
    pub fn meter(&self) -> Option<&'static Meter> {
        self.meter
    }

    /// Times the step until the result is dropped, if a trace or a profile is being taken.
    #[inline]
    pub fn span(&self) -> (Span, Option<Timer>) {
        (trace::span(|| self.label()), self.meter.map(Meter::time))
    }

    fn op_name(&self) -> &str {
        // A loop's location is that of one op in it.
        if self.location.name.is_empty() || self.work == LOOP {
            &self.work
        } else {
            last(&self.location.name)
        }
    }

    fn site(&self) -> Site {
        Site { file: self.location.file.clone(), line: self.location.line, work: self.op_name().into() }
    }

    /// What a trace says of the step.
    #[cold]
    pub fn label(&self) -> Label {
        let Location { file, line, name, .. } = &self.location;
        let mut details = vec![("work", self.work.to_string())];
        details.extend((!name.is_empty()).then(|| ("op", name.to_string())));
        details.extend((!file.is_empty()).then(|| ("source", format!("{file}:{line}"))));
        Label { name: self.to_string(), details }
    }
}

fn last(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Location { file, line, .. } = &self.location;
        out.write_str(self.op_name())?;
        if file.is_empty() { Ok(()) } else { write!(out, " ({}:{line})", last(file)) }
    }
}

fn location_of(action: &Action) -> Option<LocationId> {
    if let Action::Kernel { location, .. } = *action { location } else { None }
}
