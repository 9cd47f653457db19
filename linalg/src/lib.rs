//! Matrix decompositions and FFTs in host memory.
