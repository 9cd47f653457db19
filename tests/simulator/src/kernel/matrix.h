// The instructions for matrices, with the layouts that their vendors publish. It follows shim.h.
//
// Each lane puts its elements where the vendor's table says, the warp meets, and each takes its results likewise.

struct Tiles_ { float a[16][16], b[16][16]; unsigned short lines[32][8]; };
static Tiles_ tiles_ __attribute__((section(".data")));
#define WARP_MEETS_ meet_(SHUFFLE_, 0, 0)

UNCHECKED_ static inline float element_(const void* words, int i, bool is_half) {
    unsigned short bits = ((const unsigned short*)words)[i];
    return is_half ? (float)__builtin_bit_cast(_Float16, bits) : __builtin_bit_cast(float, (unsigned)bits << 16);
}
// `b` holds its columns as rows.
UNCHECKED_ static inline float dot_(int row, int column, float sum, int terms = 16) {
    for (float *a = tiles_.a[row], *b = tiles_.b[column], *end = a + terms; a < end;) sum += *a++ * *b++;
    return sum;
}

// PTX ISA, "Matrix Fragments for mma.m16n8k16 with floating point type".
UNCHECKED_ static inline void mma_(float* c, const unsigned* a, const unsigned* b, bool is_half) {
    int groupID = host_->thread % 32 >> 2, threadID_in_group = host_->thread % 4;
    for (int i = 0; i < 8; i++) {
        int row = i < 2 || (4 <= i && i < 6) ? groupID : groupID + 8;
        tiles_.a[row][threadID_in_group * 2 + (i & 1) + (i < 4 ? 0 : 8)] = element_(a, i, is_half);
    }
    for (int i = 0; i < 4; i++) tiles_.b[groupID][threadID_in_group * 2 + (i & 1) + (i < 2 ? 0 : 8)] = element_(b, i, is_half);
    WARP_MEETS_;
    for (int i = 0; i < 4; i++) c[i] = dot_(i < 2 ? groupID : groupID + 8, threadID_in_group * 2 + (i & 1), c[i]);
    WARP_MEETS_;
}
#define mma_m16n8k16_bf16(c, a, b) mma_(c, a, b, false)
#define mma_m16n8k16_f16(c, a, b) mma_(c, a, b, true)

// PTX ISA, "Matrix Fragments for mma.m16n8k8", with .tf32, of which the low 13 bits do not count.
UNCHECKED_ static inline void mma_m16n8k8_tf32(float* c, const unsigned* a, const unsigned* b) {
    int groupID = host_->thread % 32 >> 2, threadID_in_group = host_->thread % 4;
    for (int i = 0; i < 4; i++) {
        int row = i == 0 || i == 2 ? groupID : groupID + 8;
        tiles_.a[row][i < 2 ? threadID_in_group : threadID_in_group + 4] = __builtin_bit_cast(float, a[i] & ~0x1fffu);
    }
    for (int i = 0; i < 2; i++) tiles_.b[groupID][threadID_in_group + 4 * i] = __builtin_bit_cast(float, b[i] & ~0x1fffu);
    WARP_MEETS_;
    for (int i = 0; i < 4; i++) c[i] = dot_(i < 2 ? groupID : groupID + 8, threadID_in_group * 2 + (i & 1), c[i], 8);
    WARP_MEETS_;
}

// PTX ISA, "ldmatrix": threads 8m to 8m + 7 name the rows of matrix m, and four consecutive threads receive a row,
// or with `.trans` a column.
UNCHECKED_ static inline void ldmatrix_(unsigned* registers, const unsigned short* line, bool trans) {
    int lane = host_->thread % 32, first = lane % 4 * 2;
    host_->access(host_, line, 16, READ_);
    __builtin_memcpy(tiles_.lines[lane], line, 16);
    WARP_MEETS_;
    for (int m = 0; m < 4; m++) {
        unsigned short(*rows)[8] = tiles_.lines + 8 * m;
        registers[m] = trans ? rows[first][lane / 4] | (unsigned)rows[first + 1][lane / 4] << 16
                             : rows[lane / 4][first] | (unsigned)rows[lane / 4][first + 1] << 16;
    }
    WARP_MEETS_;
}
#define ldmatrix_x4(registers, line) ldmatrix_(registers, line, false)
#define ldmatrix_x4_trans(registers, line) ldmatrix_(registers, line, true)

// PTX ISA, "cp.async". A copy may land at any time until it is waited for. So its target is NaN from the start, and
// counts as written both then and at the wait.
struct Copies_ {
    struct { void* to; const void* from; unsigned bytes, group; } ring[256];
    unsigned first = 0, end = 0, groups = 0;

    UNCHECKED_ void start(void* to, const void* from, unsigned bytes) {
        if (end - first == 256) meet_(OUTSIDE_ARRAY_, 256, 0);
        if (bytes) host_->access(host_, from, 16, READ_);
        host_->access(host_, to, 16, WRITE_);
        __builtin_memset(to, 0xff, 16);
        ring[end++ % 256] = {to, from, bytes, groups};
    }
    UNCHECKED_ void wait(unsigned pending) {
        for (; first < end && ring[first % 256].group + pending < groups; first++) {
            auto& copy = ring[first % 256];
            host_->access(host_, copy.to, 16, WRITE_);
            __builtin_memset(copy.to, 0, 16);
            __builtin_memcpy(copy.to, copy.from, copy.bytes);
        }
    }
};
#define cp_async_16(to, from, bytes) copies_.start(to, from, bytes)
#define cp_async_commit_group() copies_.groups++
#define cp_async_wait_group(pending) copies_.wait(pending)
// The driver checks that a launch provides these bytes.
#define ARENA(bytes) alignas(16) static char arena[bytes]; Copies_ copies_

// AMD's Matrix Instruction Calculator, "Register to matrix element mapping", for v_mfma_f32_16x16x16 on CDNA 2 and 3.
template <class Factor, class Sums> UNCHECKED_ static inline Sums mfma_(Factor a, Factor b, Sums c, bool is_half) {
    static_assert(sizeof a == 8 && sizeof c == 16);
    int lane = host_->thread % 64;
    for (int gpr = 0; gpr < 2; gpr++) {
        for (int half = 0; half < 2; half++) {
            int k = 4 * (lane / 16) + 2 * gpr + half;
            tiles_.a[lane % 16][k] = element_(&a, 2 * gpr + half, is_half);
            tiles_.b[lane % 16][k] = element_(&b, 2 * gpr + half, is_half);
        }
    }
    WARP_MEETS_;
    for (int gpr = 0; gpr < 4; gpr++) c[gpr] = dot_(4 * (lane / 16) + gpr % 4, lane % 16, c[gpr]);
    WARP_MEETS_;
    return c;
}
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(a, b, c, cbsz, abid, blgp) mfma_(a, b, c, false)
#define __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, c, cbsz, abid, blgp) mfma_(a, b, c, true)

// The same, for v_mfma_f32_16x16x4f32.
template <class Sums> UNCHECKED_ static inline Sums mfma_wide_(float a, float b, Sums c) {
    int lane = host_->thread % 64;
    tiles_.a[lane % 16][lane / 16] = a;
    tiles_.b[lane % 16][lane / 16] = b;
    WARP_MEETS_;
    for (int gpr = 0; gpr < 4; gpr++) c[gpr] = dot_(4 * (lane / 16) + gpr % 4, lane % 16, c[gpr], 4);
    WARP_MEETS_;
    return c;
}
#define __builtin_amdgcn_mfma_f32_16x16x4f32(a, b, c, cbsz, abid, blgp) mfma_wide_(a, b, c)

// The same, for v_wmma_f32_16x16x16 on RDNA 3 with 32 lanes. The upper 16 must repeat the factors of the lower.
template <class Factor, class Sums> UNCHECKED_ static inline Sums wmma_(Factor a, Factor b, Sums c, bool is_half) {
    static_assert(sizeof a == 32 && sizeof c == 32);
    int lane = host_->thread % 32;
    for (int k = 0; k < 16; k++) {
        float own[] = {element_(&a, k, is_half), element_(&b, k, is_half)};
        float* places[] = {&tiles_.a[lane % 16][k], &tiles_.b[lane % 16][k]};
        for (int side = 0; side < 2; side++) *places[side] = lane < 16 || *places[side] == own[side] ? own[side] : __builtin_nanf("");
    }
    WARP_MEETS_;
    for (int gpr = 0; gpr < 8; gpr++) c[gpr] = dot_(2 * gpr + lane / 16, lane % 16, c[gpr]);
    WARP_MEETS_;
    return c;
}
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(a, b, c) wmma_(a, b, c, false)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(a, b, c) wmma_(a, b, c, true)
