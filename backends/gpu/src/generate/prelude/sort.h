// For the kernels of `sort/`, whose constants and arrays the macros see.
#if WARP_WIDTH == 64
typedef u64 LaneSet;
#define lane_count(lanes) ((u32)ones_u64(lanes))
#define last_lane(lanes) (63 - (u32)leading_zeros_u64(lanes))
#else
typedef u32 LaneSet;
#define lane_count(lanes) ones_u32(lanes)
#define last_lane(lanes) (31 - leading_zeros_u32(lanes))
#endif

#if WARP_WIDTH == 1
#define from_lane(x, lane) (x)
#define lanes_with(condition) ((LaneSet)(condition))
#else
#define from_lane(x, lane) (sizeof(x) == 8 ? shuffle_u64((u64)(x), lane) : shuffle_u32(x, lane))
#if defined(__OPENCL_VERSION__)
#define lanes_with(condition) sub_group_reduce_add((LaneSet)(condition) << thread % WARP_WIDTH)
#elif defined(IS_HIP)
#define lanes_with(condition) ((LaneSet)__ballot(condition))
#else
#define lanes_with(condition) __ballot_sync(0xffffffffu, condition)
#endif
#endif

// An unsigned number in the order of a key. Floats that are compared as numbers have one zero, and one last NaN.
// The order of `last_key` has every bit of a key set.
#define ORDER(W) \
    FUNCTION W order_##W(W x, W sign, W infinity, bool is_total) { \
        W size = x & (sign - 1), ones = sign | (sign - 1); \
        if (infinity == 0) return x; \
        if (is_total) return x ^ (x & sign ? ones : sign); \
        return size > infinity ? ones : infinity + (x & sign ? 0 - size : size); \
    }
ORDER(u32) ORDER(u64)
#define order_of(x) \
    ((Word)(sizeof(Word) == 8 ? order_u64(x, sign, infinity, IS_TOTAL) : order_u32(x, sign, infinity, IS_TOTAL)) ^ flip)

// Copies the element at a position of `row` to the results.
#define copy_sorted(to, position) \
    do { \
        sorted_keys[to] = keys[row * LENGTH + (position)]; \
        if (CARRIES) carried[to] = HAS_VALUES ? values[row * LENGTH + (position)] : (Value)(position); \
    } while (0)

// The lanes that have the same digit as this one. It is below `bins`.
FUNCTION LaneSet lanes_with_digit(u32 digit, u32 bins) {
#if defined(__OPENCL_VERSION__) || WARP_WIDTH == 1
    LaneSet peers = 0;
    for (u32 lane = 0; lane < WARP_WIDTH; lane++) peers |= (LaneSet)(from_lane(digit, lane) == digit) << lane;
#else
    LaneSet peers = ~(LaneSet)0;
    #pragma unroll
    for (u32 bit = 1; bit < bins; bit *= 2) {
        LaneSet alike;
#ifdef __CUDA_ARCH__
        asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.ballot.b32 %0, p, 0xffffffff; @!p not.b32 %0, %0; }"
            : "=r"(alike) : "r"(digit & bit));
#else
        alike = lanes_with((digit & bit) != 0) ^ (digit & bit ? 0 : ~(LaneSet)0);
#endif
        peers &= alike;
    }
#endif
    return peers;
}

// Sums in `f32` of the 16-bit floats in a vector.
#define add_word(sums, at, word) \
    sums[2 * at] += IS_BFLOAT ? low_bfloat(word) : from_half((word) & 0xffffu); \
    sums[2 * at + 1] += IS_BFLOAT ? high_bfloat(word) : from_half((word) >> 16)
#define add_vector(sums, v) add_word(sums, 0, v.x); add_word(sums, 1, v.y); add_word(sums, 2, v.z); add_word(sums, 3, v.w)
#define rounded_word(sums, at) \
    (IS_BFLOAT ? pack_bfloats(sums[2 * at], sums[2 * at + 1]) : pack_halves(sums[2 * at], sums[2 * at + 1]))
