//! Rows that are reduced and then used, and columns that are reduced.
