//! Runs a compiled schedule on any device.
