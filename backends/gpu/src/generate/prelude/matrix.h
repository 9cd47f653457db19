// Products of 16 x 16 tiles of 16-bit floats, by a team of MATRIX_LANES threads, all of which must make each call:
//     sums[row][column] += left[row][term] * right[column][term]
//
// A thread holds MATRIX_SUMS sums. The one at `at` is in MATRIX_ROW(at) and MATRIX_COLUMN(at). That row is number
// MATRIX_SLOT(at) of the thread's MATRIX_ROWS, and MATRIX_ACROSS_ROW combines a value of all threads that share it.
// The steps from a thread's first sum to another are constants, the same for all threads.
//
// Factors are loaded from shared memory, where a line has its terms side by side, or its rows or columns if it is
// `transposed`. Lines are aligned to 16 bytes, and `pitch` elements apart. A right factor may be read only when it
// is multiplied.
#define MATRIX_LANE (THREAD % MATRIX_LANES)
#define MATRIX_COLUMN(at) (MATRIX_FIRST_COLUMN + MATRIX_COLUMN_STEP(at))
#define MATRIX_ROW_STEP(at) (MATRIX_SLOT(at) * 8)
#define MATRIX_ROW(at) MATRIX_SLOT_ROW(MATRIX_SLOT(at))
#define MATRIX_JOIN(x, op, distance) \
    { f32 joined = from_bits_f32(shuffle_u32(bits_f32(x), MATRIX_LANE ^ distance)); x = op(x, joined); }

#if defined(MATRIX_MMA) && defined(__CUDA_ARCH__)
#define MATRIX_PACK(T) \
    FUNCTION u32 matrix_pack_##T(f32 low, f32 high) { \
        u32 y; asm("cvt.rn." #T "x2.f32 %0, %1, %2;" : "=r"(y) : "f"(high), "f"(low)); return y; \
    }
MATRIX_PACK(bf16) MATRIX_PACK(f16)
#else
FUNCTION u32 matrix_round(f32 x) { return x != x ? 0x7fffu : (bits_f32(x) + 0x7fffu + (bits_f32(x) >> 16 & 1u)) >> 16; }
FUNCTION u32 matrix_pack_bf16(f32 low, f32 high) { return matrix_round(low) | matrix_round(high) << 16; }
FUNCTION u32 matrix_pack_f16(f32 low, f32 high) { return to_half(low) | to_half(high) << 16; }
#endif
