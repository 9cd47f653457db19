// Adds up a row's whole chunks, and the terms before and after them.
u64 point = block * THREADS + thread, row = point / VECTORS;
if (row < ROWS) {
    u32 column = point % VECTORS, first = bounds[row], end = bounds[row + 1];
    u32 first_chunk = (first + CHUNK - 1) / CHUNK, chunks = end / CHUNK > first_chunk ? end / CHUNK - first_chunk : 0;
    u32x4 vector = ZEROS(u32x4);
    if (HAS_START) vector = start[point];
    if (first < end) {
        f32 sums[8] = {-0.0f, -0.0f, -0.0f, -0.0f, -0.0f, -0.0f, -0.0f, -0.0f};
        #pragma unroll 2
        for (u32 at = first; at < end - chunks * CHUNK; at++) {
            u32x4 term = terms[(u64)places[at < first_chunk * CHUNK ? at : at + chunks * CHUNK] * VECTORS + column];
            add_vector(sums, term);
        }
        #pragma unroll 1
        for (u32 chunk = first_chunk; chunk < first_chunk + chunks; chunk++) {
            SORT_UNROLL
            for (u32 at = 0; at < LANES; at++) sums[at] += partials[((u64)chunk * LANES + at) * VECTORS + column];
        }
        add_vector(sums, vector);
        vector = VECTOR(u32x4, rounded_word(sums, 0), rounded_word(sums, 1), rounded_word(sums, 2), rounded_word(sums, 3));
    }
    result[point] = vector;
}
