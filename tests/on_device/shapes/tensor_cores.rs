//! Products on tensor cores, with prologues and epilogues, and products with vectors.
