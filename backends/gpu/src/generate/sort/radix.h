// Orders a tile by one digit after another in shared memory. A row of one tile gets all its passes here. Of a longer
// row, each launch makes one pass, and a block learns from the board where its elements of each digit go.
//
// The board has a line for each tile in each pass. A word of it is 0, then one more than the tile's count of a
// digit, and at last the top bit and the end of those elements in the row. A block waits only for tiles with earlier
// tickets, whose blocks are running or done, and write their counts before they wait. The tickets go on from one
// launch to the next, which tells a block its pass.
SHARED Key staged_keys[ITEMS * THREADS];
SHARED Value staged_values[CARRIES ? ITEMS * THREADS : 1];
SHARED u32 counters[WARPS * BINS];
SHARED u32 totals[WARPS];
SHARED u32 distances[BINS];
enum { IS_EVEN = LENGTH % (ITEMS * THREADS) == 0 };
u32 first_pass = 0, tile = 0;
u64 row = block;
if (TILES > 1) {
    if (thread == 0) totals[0] = add_to_u32(board, 1);
    SHARED_BARRIER;
    u32 ticket = totals[0];
    first_pass = ticket / (u32)(rows * TILES), row = ticket / TILES % (u32)rows, tile = ticket % TILES;
}
u32 in_tile = warp * ITEMS * WARP_WIDTH + lane, position = tile * ITEMS * THREADS + in_tile, pass = first_pass;
i32 room = LENGTH - (i32)position;
// What lies past the row's end stays last.
Word own[ITEMS];
Value held[ITEMS];
SORT_UNROLL
for (i32 item = 0; item < ITEMS; item++) {
    own[item] = IS_EVEN || item * WARP_WIDTH < room ? keys[row * LENGTH + position + item * WARP_WIDTH] : last_key;
}
#pragma unroll 1
for (;; pass++) {
    for (u32 at = 0; at < WARPS * BINS; at += THREADS) counters[at + thread] = 0;
    SHARED_BARRIER;
    u32 ranks[ITEMS];
    SORT_UNROLL
    for (i32 item = 0; item < ITEMS; item++) {
        u32 digit = (u32)(order_of(own[item]) >> pass * DIGIT_BITS) % BINS;
        LaneSet peers = lanes_with_digit(digit, BINS);
        u32 leader = last_lane(peers), below = lane_count(peers & (((LaneSet)1 << lane) - 1)), before = 0;
        if (lane == leader) before = add_to_u32(&counters[warp * BINS + digit], below + 1);
        ranks[item] = (digit << 16) + (u32)from_lane(before, leader) + below;
    }
    SHARED_BARRIER;
    u32 count = 0;
    GLOBAL u32* word = board + (TILES > 1 ? (2 + (pass * rows + row) * (TILES + 1) + tile) * BINS + thread : 0);
    if (thread < BINS) {
        for (u32 other = 0; other < WARPS; other++) count += counters[other * BINS + thread];
        if (TILES > 1) poke_u32(word, count + 1);
    }
    #include "sum.h"
    if (thread < BINS) {
        for (u32 other = 0, next = start; other < WARPS; other++) {
            u32 size = counters[other * BINS + thread];
            counters[other * BINS + thread] = next;
            next += size;
        }
    }
    SHARED_BARRIER;
    SORT_UNROLL
    for (i32 item = 0; item < ITEMS; item++) {
        ranks[item] = (ranks[item] & 0xffff) + counters[warp * BINS + (ranks[item] >> 16)];
        staged_keys[ranks[item]] = (Key)own[item];
    }
    if (CARRIES && pass == first_pass) {
        SORT_UNROLL
        for (i32 item = 0; item < ITEMS; item++) {
            bool is_read = (HAS_VALUES || pass > 0) && (IS_EVEN || item * WARP_WIDTH < room);
            held[item] = is_read ? values[row * LENGTH + position + item * WARP_WIDTH] : (Value)(position + item * WARP_WIDTH);
        }
    }
    if (TILES > 1 && thread < BINS) {
        u32 before = 0, seen = 0;
        #pragma unroll 1
        for (GLOBAL u32* earlier = word - BINS; seen >> 31 == 0; earlier -= seen != 0 ? BINS : 0) {
            seen = peek_u32(earlier);
            before += seen >> 31 ? seen ^ 1u << 31 : seen - (seen != 0);
        }
        poke_u32(word, (before + count) | 1u << 31);
        distances[thread] = before - start;
    }
    SORT_UNROLL
    for (i32 item = 0; CARRIES && item < ITEMS; item++) staged_values[ranks[item]] = held[item];
    SHARED_BARRIER;
    if (TILES > 1 || pass == PASSES - 1) break;
    SORT_UNROLL
    for (i32 item = 0; item < ITEMS; item++) {
        own[item] = staged_keys[in_tile + item * WARP_WIDTH];
        if (CARRIES) held[item] = staged_values[in_tile + item * WARP_WIDTH];
    }
}
u32 pitch = pass == PASSES - 1 ? KEEP : LENGTH;
GLOBAL Key* row_keys = sorted_keys + row * pitch;
GLOBAL Value* row_values = carried + (CARRIES ? row * pitch : 0);
room = LENGTH - (i32)(tile * ITEMS * THREADS + thread);
SORT_UNROLL
for (i32 item = 0; item < ITEMS; item++) {
    u32 at = item * THREADS + thread;
    Word key = staged_keys[at];
    u32 to = TILES > 1 ? at + distances[(u32)(order_of(key) >> pass * DIGIT_BITS) % BINS] : at;
    if ((IS_EVEN || item * THREADS < room) && (KEEP == LENGTH || to < pitch)) {
        row_keys[to] = (Key)key;
        if (CARRIES) row_values[to] = staged_values[at];
    }
}
