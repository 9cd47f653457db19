// Writes where each digit starts in each pass, as the board's line before a row's first tile. That is a sum over
// the row's parts. No start depends on the count of the last digit, which takes what lies past the row's end.
SHARED u32 counts[PASSES * BINS];
SHARED u32 totals[WARPS];
u64 row = block / PARTS;
u32 part = block % PARTS;
for (u32 at = thread; at < PASSES * BINS; at += THREADS) counts[at] = 0;
SHARED_BARRIER;
#pragma unroll 1
for (u32 first = part * ITEMS * THREADS + thread; first < LENGTH; first += PARTS * ITEMS * THREADS) {
    Word own[ITEMS];
    SORT_UNROLL
    for (u32 item = 0; item < ITEMS; item++) {
        own[item] = first + item * THREADS < LENGTH ? keys[row * LENGTH + first + item * THREADS] : last_key;
    }
    SORT_UNROLL
    for (u32 item = 0; item < ITEMS; item++) {
        Word order = order_of(own[item]);
        SORT_UNROLL
        for (u32 pass = 0; pass < PASSES; pass++) add_to_u32(&counts[pass * BINS + (u32)(order >> pass * DIGIT_BITS) % BINS], 1);
    }
}
#pragma unroll 1
for (u32 pass = 0; pass < PASSES; pass++) {
    SHARED_BARRIER;
    u32 count = thread < BINS ? counts[pass * BINS + thread] : 0;
    #include "sum.h"
    u64 line = 1 + (pass * rows + row) * (TILES + 1);
    if (thread < BINS) add_to_u32(&board[line * BINS + thread], part == 0 ? start | 1u << 31 : start);
}
