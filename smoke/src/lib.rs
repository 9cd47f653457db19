//! Opens any PJRT plugin and checks it.
