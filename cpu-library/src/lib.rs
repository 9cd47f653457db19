//! Precompiled CPU kernels, and the thread and buffer pools.
