//! A safe layer for writing PJRT plugins.
