// Keeps the first KEEP elements of each tile's stable order, in the order in which they lie.
SHARED u32 counts[BINS];
SHARED u32 totals[WARPS];
SHARED u32 found[3];
u64 row = block / TILES;
u32 tile = block % TILES, warp_start = (tile * WARPS + warp) * ITEMS * WARP_WIDTH;
i32 room = LENGTH - (i32)(warp_start + lane);
// What lies past the row's end is last, and so is never wanted.
Word own[ITEMS];
SORT_UNROLL
for (i32 item = 0; item < ITEMS; item++) {
    Word key = item * WARP_WIDTH < room ? keys[row * LENGTH + warp_start + lane + item * WARP_WIDTH] : last_key;
    own[item] = order_of(key);
}

// Finds the digits of the last element to keep, and how many are wanted of those that start with them.
u32 wanted = KEPT - tile * KEEP < KEEP ? KEPT - tile * KEEP : KEEP, shift = 8 * sizeof(Key);
Word prefix = 0;
#pragma unroll 1
do {
    shift -= DIGIT_BITS;
    if (thread < BINS) counts[thread] = 0;
    SHARED_BARRIER;
    SORT_UNROLL
    for (i32 item = 0; item < ITEMS; item++) {
        Word digit = (own[item] ^ prefix) >> shift;
        if (digit < BINS) add_to_u32(&counts[digit], 1);
    }
    SHARED_BARRIER;
    u32 count = thread < BINS ? counts[thread] : 0;
    #include "sum.h"
    if (start < wanted && wanted <= start + count) found[0] = thread, found[1] = wanted - start, found[2] = count;
    SHARED_BARRIER;
    prefix |= (Word)found[0] << shift;
    wanted = found[1];
} while (shift > 0 && wanted != found[2]);

// Each lane takes the marks of one item, so that the threads hold them in the order of the row.
LaneSet lesser = 0, tied = 0;
SORT_UNROLL
for (i32 item = 0; item < ITEMS; item++) {
    LaneSet below = lanes_with(own[item] < prefix);
    LaneSet level = lanes_with((own[item] ^ prefix) >> shift == 0);
    if (lane == item) lesser = below, tied = level;
}
u32 count = lane_count(tied) << 16 | lane_count(lesser);
#include "sum.h"
u32 ties = start >> 16 < wanted ? start >> 16 : wanted;
u64 to = row * KEPT + tile * KEEP + (start & 0xffff) + ties;
while (lesser != 0 || (tied != 0 && ties < wanted)) {
    LaneSet marks = ties < wanted ? lesser | tied : lesser, first = marks & (0 - marks);
    copy_sorted(to, warp_start + lane * WARP_WIDTH + last_lane(first));
    to++;
    ties += (tied & first) != 0;
    lesser &= ~first;
    tied &= ~first;
}
