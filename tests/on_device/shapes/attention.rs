//! Attention, forward, backward and against a cache.
