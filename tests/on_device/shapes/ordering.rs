//! Sorts, the largest elements, and scatters that collide.
