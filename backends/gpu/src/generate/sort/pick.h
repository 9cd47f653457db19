// A team of lanes holds a row in registers, and takes out its least element KEEP times.
u64 row = block * (THREADS / TEAM) + thread / TEAM;
u32 member = thread % TEAM, left = 0;
Word own[ITEMS];
SORT_UNROLL
for (u32 item = 0; item < ITEMS; item++) {
    bool exists = row < rows && item * TEAM + member < LENGTH;
    Word key = exists ? keys[row * LENGTH + item * TEAM + member] : 0;
    own[item] = order_of(key);
    left |= (u32)exists << item;
}
#pragma unroll 1
for (u32 rank = 0; rank < KEEP; rank++) {
    Word best = ~(Word)0;
    u32 position = ~0u;
    SORT_UNROLL
    for (u32 item = ITEMS; item > 0; item--) {
        bool is_better = ((left >> (item - 1) & 1) != 0) & (own[item - 1] <= best);
        best = is_better ? own[item - 1] : best;
        position = is_better ? (item - 1) * TEAM + member : position;
    }
    SORT_UNROLL
    for (u32 distance = 1; distance < TEAM; distance *= 2) {
        Word rival = from_lane(best, lane ^ distance);
        u32 rival_position = from_lane(position, lane ^ distance);
        bool is_better = rival == best ? rival_position < position : rival < best;
        best = is_better ? rival : best;
        position = is_better ? rival_position : position;
    }
    if (row < rows && position % TEAM == member) {
        left ^= 1u << position / TEAM;
        copy_sorted(row * KEEP + rank, position);
    }
}
