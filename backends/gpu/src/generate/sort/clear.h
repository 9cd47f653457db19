// Zeroes the board.
if (block * THREADS + thread < vectors) ((GLOBAL u32x4*)board)[block * THREADS + thread] = ZEROS(u32x4);
