//! Arithmetic and wide accesses on floats of 16 bits.
