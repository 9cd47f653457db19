// Finds where each row's terms start, and adds up each chunk that has the terms of one row only.
u64 point = block * THREADS + thread, chunk = point / VECTORS;
if (point <= ROWS) {
    u32 low = 0;
    for (u32 high = COUNT; low < high;) {
        u32 middle = (low + high) / 2;
        if (numbers[middle] < point) low = middle + 1; else high = middle;
    }
    bounds[point] = low;
}
if (chunk < COUNT / CHUNK && numbers[chunk * CHUNK] == numbers[chunk * CHUNK + CHUNK - 1] && numbers[chunk * CHUNK] < ROWS) {
    f32 sums[8] = {-0.0f, -0.0f, -0.0f, -0.0f, -0.0f, -0.0f, -0.0f, -0.0f};
    #pragma unroll 4
    for (u32 at = 0; at < CHUNK; at++) {
        u32x4 term = terms[(u64)places[chunk * CHUNK + at] * VECTORS + point % VECTORS];
        add_vector(sums, term);
    }
    SORT_UNROLL
    for (u32 at = 0; at < LANES; at++) partials[(chunk * LANES + at) * VECTORS + point % VECTORS] = sums[at];
}
