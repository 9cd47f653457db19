// Hopper's wgmma with swizzling in 128 bytes. It follows matrix.h. A product is done as soon as it is started.

// PTX ISA, "Matrix Descriptor Format" and "Strides": bits 0 to 13 have the address and bits 16 to 29 the leading
// dimension's offset, both in units of 16 bytes. Swizzling changes bits 4 to 6 of an address by bits 7 to 9.
UNCHECKED_ static inline void run_(float* to, const char* arena, unsigned descriptor, unsigned offset, bool is_half) {
    unsigned address = (descriptor & 0x3fff) * 16 + offset;
    const char* run = arena + (address ^ (address >> 7 & 7) << 4);
    host_->access(host_, run, 16, READ_);
    for (int i = 0; i < 8; i++) to[i] = element_(run, i, is_half);
}

// PTX ISA, "Register Fragments" of wgmma.mma_async.m64nNk16. Each warp has 16 rows, and takes 16 columns at a time.
UNCHECKED_ static inline void wgmma_(float (*d)[8], int n, const char* arena, unsigned b, bool is_transposed, bool adds, bool is_half) {
    unsigned lane = host_->thread % 32, line = lane / 2, half = lane % 2;
    for (int first = 0; first < n; first += 16, d++) {
        if (is_transposed) {
            float columns[8];
            run_(columns, arena, b, line * 128 + first * 2 + half * 16, is_half);
            for (int i = 0; i < 8; i++) tiles_.b[half * 8 + i][line] = columns[i];
        } else {
            run_(tiles_.b[line] + half * 8, arena, b, (first + line) * 128 + half * 16, is_half);
        }
        WARP_MEETS_;
        for (int i = 0; i < 8; i++) (*d)[i] = dot_(lane / 4 + i / 2 % 2 * 8, lane % 4 * 2 + i % 2 + i / 4 * 8, adds ? (*d)[i] : 0);
        WARP_MEETS_;
    }
}
UNCHECKED_ static inline void left_from_memory_(const char* arena, unsigned a, bool is_half) {
    unsigned row = host_->thread % 128 / 2, half = host_->thread % 2;
    WARP_MEETS_;
    run_(tiles_.a[row % 16] + half * 8, arena, a, row * 128 + half * 16, is_half);
}
UNCHECKED_ static inline void left_from_registers_(const unsigned* a, bool is_half) {
    unsigned lane = host_->thread % 32;
    WARP_MEETS_;
    for (int i = 0; i < 8; i++) tiles_.a[lane / 4 + i / 2 % 2 * 8][lane % 4 * 2 + i % 2 + i / 4 * 8] = element_(a, i, is_half);
}

#define IS_HALF_bf16 false
#define IS_HALF_f16 true
#define warpgroup_multiply(n, d, a, b, steps) { float (*d_)[8] = d; unsigned a_ = a, b_ = b; steps }
#define warpgroup_step(T, n, a, b, adds) \
    left_from_memory_(arena, a_ + a, IS_HALF_##T), wgmma_(d_, n, arena, b_ + b, false, adds, IS_HALF_##T);
#define warpgroup_bank(bank) float bank[4][8] = {}
#define warpgroup_mix_1(T, a, b, bank) \
    for (int i = 0; i < 2; i++) \
        left_from_registers_((a)[i].words, IS_HALF_##T), wgmma_(bank, 64, arena, (b) + 128 * i, true, true, IS_HALF_##T)
// The second 64 columns lie one leading offset further on.
#define warpgroup_mix_2(T, a, b, first, second) warpgroup_mix_1(T, a, b, first); warpgroup_mix_1(T, a, (b) + ((b) >> 16), second)
#define warpgroup_scale(bank, factors) for (int i = 0; i < 32; i++) bank[i / 8][i % 8] *= factors[i / 2 % 2]
#define warpgroup_read(bank, s) for (int i = 0; i < 32; i++) (s)[i / 8][i % 8] = bank[i / 8][i % 8]
#define warpgroup_store(T, bank, lines, first, is_inside) \
    for (int i = 0; i < 32; i += 2) \
        if (is_inside[i / 2 % 2]) *(unsigned*)(lines[i / 2 % 2] + first + i / 4 * 8) = matrix_pack_##T(bank[i / 8][i % 8], bank[i / 8][i % 8 + 1])
#define warpgroup_sees_copies()
#define warpgroup_wait()
#define shared_address(p) ((unsigned)((const char*)(p) - arena))
