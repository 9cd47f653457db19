// `start` is the sum of `count` over the threads before this one.
u32 start = count;
#if WARP_WIDTH == 1
for (u32 distance = 1; distance < THREADS; distance *= 2) {
    totals[thread] = start;
    SHARED_BARRIER;
    start += thread >= distance ? totals[thread - distance] : 0;
    SHARED_BARRIER;
}
#else
SORT_UNROLL
for (u32 distance = 1; distance < WARP_WIDTH; distance *= 2) {
    u32 earlier = from_lane(start, (lane - distance) % WARP_WIDTH);
    start += lane >= distance ? earlier : 0;
}
if (lane == WARP_WIDTH - 1) totals[warp] = start;
SHARED_BARRIER;
for (u32 earlier = 0; earlier < WARPS; earlier++) start += earlier < warp ? totals[earlier] : 0;
#endif
start -= count;
