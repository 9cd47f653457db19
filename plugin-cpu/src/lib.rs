//! Ferrule's PJRT plugin for CPUs.
