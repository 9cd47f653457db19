//! How the threads of a fold that is split into parts reach its [`Partials`].

use ferrule_compiler::kernel::Partials;

use super::writer::{Lanes, Writer};

impl Writer<'_> {
    /// Stores the fold of one part, in a scope that has no position along a combined axis.
    pub fn store_partials(&mut self, partials: &Partials, part: &str, totals: &[String]) {
        self.store_partial_lanes(partials, part, Lanes::ONE, totals);
    }

    /// The same for several results, whose totals come one after another.
    pub fn store_partial_lanes(&mut self, partials: &Partials, part: &str, lanes: Lanes, totals: &[String]) {
        self.position(&format!("a{}", partials.axis), part);
        let values = self.values(lanes, &[]);
        for (at, access) in partials.accesses.iter().enumerate() {
            let stored: Vec<_> =
                totals[at..].iter().step_by(partials.accesses.len()).map(String::as_str).collect();
            self.store(access, &values, &stored);
        }
    }

    /// The reverse of [`store_partials`](Self::store_partials).
    pub fn load_partials(&mut self, partials: &Partials, part: &str, totals: &[String]) {
        self.position(&format!("a{}", partials.axis), part);
        let values = self.values(Lanes::ONE, &[]);
        let loaded: Vec<_> =
            partials.accesses.iter().flat_map(|access| self.load(access, &values, 1)).collect();
        self.assign(totals, &loaded);
    }
}
