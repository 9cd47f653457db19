//! Independent trips of a loop, with a block for each.
