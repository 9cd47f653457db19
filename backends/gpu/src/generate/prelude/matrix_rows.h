// The units in which a thread's sums lie in one row, and it holds a run of that row's terms: AMD's MFMA and WMMA,
// and plain arithmetic. AMD's instructions keep a column in each lane, so they get the factors in reverse.
#define MATRIX_ROWS 1
#define MATRIX_SUMS (256 / MATRIX_LANES)
#define MATRIX_SLOT(at) 0
#define MATRIX_SLOT_ROW(slot) (THREAD % 16)
#if defined(MATRIX_MFMA) || defined(MATRIX_FLUSHING_MFMA)
#define MATRIX_LANES 64u
#define MATRIX_WORDS 2
#define MATRIX_FIRST_TERM (MATRIX_LANE / 16 * 4)
#define MATRIX_FIRST_COLUMN MATRIX_FIRST_TERM
#define MATRIX_COLUMN_STEP(at) (at)
#define MATRIX_ACROSS_ROW(x, op) { MATRIX_JOIN(x, op, 16) MATRIX_JOIN(x, op, 32) }
#define MATRIX_INSTRUCTION_bf16(a, b, c) __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(a, b, c, 0, 0, 0)
#ifdef MATRIX_MFMA
#define MATRIX_INSTRUCTION_f16(a, b, c) __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, c, 0, 0, 0)
#else
// That instruction of gfx90a takes any f16 below 2^-14 for zero. The one for f32 takes one term from each lane.
template <class Factor, class Sums> FUNCTION Sums MATRIX_INSTRUCTION_f16(Factor a, Factor b, Sums c) {
    for (u32 at = 0; at < 4; at++) c = __builtin_amdgcn_mfma_f32_16x16x4f32((f32)a[at], (f32)b[at], c, 0, 0, 0);
    return c;
}
#endif
#elif defined(MATRIX_WMMA)
#define MATRIX_LANES 32u
#define MATRIX_WORDS 8
#define MATRIX_FIRST_TERM 0
#define MATRIX_FIRST_COLUMN (MATRIX_LANE / 16)
#define MATRIX_COLUMN_STEP(at) ((at) * 2)
#define MATRIX_ACROSS_ROW(x, op) MATRIX_JOIN(x, op, 16)
#define MATRIX_INSTRUCTION_bf16 __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32
#define MATRIX_INSTRUCTION_f16 __builtin_amdgcn_wmma_f32_16x16x16_f16_w32
#else
#define MATRIX_LANES 16u
#define MATRIX_WORDS 8
#define MATRIX_FIRST_TERM 0
#define MATRIX_FIRST_COLUMN 0
#define MATRIX_COLUMN_STEP(at) (at)
#define MATRIX_ACROSS_ROW(x, op) {}
#endif
typedef struct { u32 words[MATRIX_WORDS]; } matrix_left;

FUNCTION matrix_left matrix_load_left(LOCAL const u16* tile, u32 pitch) {
    matrix_left x;
    LOCAL const u32x2* run = (LOCAL const u32x2*)(tile + THREAD % 16 * pitch + MATRIX_FIRST_TERM);
    for (u32 at = 0; at < MATRIX_WORDS / 2; at++) { u32x2 two = run[at]; x.words[2 * at] = two.x; x.words[2 * at + 1] = two.y; }
    return x;
}
FUNCTION matrix_left matrix_load_left_transposed(LOCAL const u16* tile, u32 pitch) {
    matrix_left x;
    tile += MATRIX_FIRST_TERM * pitch + THREAD % 16;
    for (u32 at = 0; at < MATRIX_WORDS; at++) x.words[at] = tile[2 * at * pitch] | (u32)tile[(2 * at + 1) * pitch] << 16;
    return x;
}

#ifdef MATRIX_PORTABLE
typedef struct { LOCAL const u16* tile; u32 column_step, term_step; } matrix_right;
FUNCTION matrix_right matrix_load_right(LOCAL const u16* tile, u32 pitch) { matrix_right x = {tile, pitch, 1}; return x; }
FUNCTION matrix_right matrix_load_right_transposed(LOCAL const u16* tile, u32 pitch) { matrix_right x = {tile, 1, pitch}; return x; }
#define matrix_widen_bf16(x) from_bits_f32((u32)(x) << 16)
#define matrix_widen_f16(x) from_half(x)
// A short loop compiles quickly. The terms move past its first word, and so stay in registers.
#define MATRIX_MULTIPLY(T, Element) \
    FUNCTION void matrix_multiply_##T(f32* sums, matrix_left a, matrix_right b) { \
        _Pragma("unroll 1") for (u32 term = 0; term < 16; term++) { \
            f32 left = matrix_widen_##T(a.words[0] & 0xffffu); \
            for (u32 at = 0; at < 8; at++) a.words[at] = a.words[at] >> 16 | (at < 7 ? a.words[at + 1] << 16 : 0); \
            for (u32 at = 0; at < 16; at++) \
                sums[at] = MATH_f32(fma)(left, matrix_widen_##T(b.tile[at * b.column_step + term * b.term_step]), sums[at]); \
        } \
    }
#else
typedef matrix_left matrix_right;
#define matrix_load_right matrix_load_left
#define matrix_load_right_transposed matrix_load_left_transposed
#define MATRIX_MULTIPLY(T, Element) \
    FUNCTION void matrix_multiply_##T(f32* sums, matrix_left a, matrix_right b) { \
        typedef Element Factor __attribute__((vector_size(4 * MATRIX_WORDS))); \
        f32 __attribute__((vector_size(4 * MATRIX_SUMS))) all; \
        for (u32 at = 0; at < MATRIX_SUMS; at++) all[at] = sums[at]; \
        all = MATRIX_INSTRUCTION_##T(__builtin_bit_cast(Factor, b), __builtin_bit_cast(Factor, a), all); \
        for (u32 at = 0; at < MATRIX_SUMS; at++) sums[at] = all[at]; \
    }
#endif
MATRIX_MULTIPLY(bf16, short) MATRIX_MULTIPLY(f16, _Float16)

#ifdef MATRIX_WMMA
// The even columns are in the lower half of the warp and the odd ones in the upper, and each half needs them all.
FUNCTION u32 matrix_pair(u32 own) {
    u32 other = shuffle_u32(own, MATRIX_LANE ^ 16);
    return MATRIX_LANE < 16 ? own | other << 16 : other | own << 16;
}
#define MATRIX_WORD(T, sums, at) matrix_pair(matrix_pack_##T(sums[at], 0))
#else
#define MATRIX_WORD(T, sums, at) matrix_pack_##T(sums[2 * at], sums[2 * at + 1])
#endif
#define MATRIX_FROM_SUMS(T) \
    FUNCTION matrix_left matrix_from_sums_##T(const f32* sums) { \
        matrix_left x; \
        for (u32 at = 0; at < MATRIX_WORDS; at++) x.words[at] = MATRIX_WORD(T, sums, at); \
        return x; \
    }
MATRIX_FROM_SUMS(bf16) MATRIX_FROM_SUMS(f16)
