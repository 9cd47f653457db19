// Hopper's wgmma: four warps multiply 64 rows while their threads go on. Sums and left factors lie as in matrix_mma.h.
//
// A factor in shared memory has panels of 64 elements across, which start at multiples of 1,024 bytes. The runs of 16
// bytes in a panel's line n are permuted by XOR with n % 8. A factor is named by the low word of its descriptor, which
// counts runs.
//
// NVRTC's time grows with the values that pass through C. So a statement has several instructions, and the sums that
// last for the whole kernel are in banks of 64 columns, whose registers only PTX knows.
#define warpgroup_factor(p, panel_bytes) (shared_address(p) / 16 % 0x4000u + (panel_bytes) / 16 * 0x10000u)
#ifdef __CUDA_ARCH__
#define WG_SUMS_16(s) "=f"((s)[0][0]), "=f"((s)[0][1]), "=f"((s)[0][2]), "=f"((s)[0][3]), \
    "=f"((s)[0][4]), "=f"((s)[0][5]), "=f"((s)[0][6]), "=f"((s)[0][7])
#define WG_SUMS_32(s) WG_SUMS_16(s), WG_SUMS_16(s + 1)
#define WG_SUMS_64(s) WG_SUMS_32(s), WG_SUMS_32(s + 2)
#define WG_NAMES_32(p) p "0," p "1," p "2," p "3," p "4," p "5," p "6," p "7," p "8," p "9," p "10," p "11," p "12," p "13," p "14," p "15"
#define WG_NAMES_64(p) WG_NAMES_32(p) "," p "16," p "17," p "18," p "19," p "20," p "21," p "22," p "23," \
    p "24," p "25," p "26," p "27," p "28," p "29," p "30," p "31"
// Each two neighbours of a bank: their numbers, their row, and how many bytes of 16-bit floats precede them in it.
#define WG_PAIRS(F, p, x) F(p, x, 0, 1, 0, 0) F(p, x, 2, 3, 1, 0) F(p, x, 4, 5, 0, 16) F(p, x, 6, 7, 1, 16) \
    F(p, x, 8, 9, 0, 32) F(p, x, 10, 11, 1, 32) F(p, x, 12, 13, 0, 48) F(p, x, 14, 15, 1, 48) \
    F(p, x, 16, 17, 0, 64) F(p, x, 18, 19, 1, 64) F(p, x, 20, 21, 0, 80) F(p, x, 22, 23, 1, 80) \
    F(p, x, 24, 25, 0, 96) F(p, x, 26, 27, 1, 96) F(p, x, 28, 29, 0, 112) F(p, x, 30, 31, 1, 112)
#define WG_ZERO(p, x, i, j, row, bytes) "mov.b32 " p #i ", 0; mov.b32 " p #j ", 0; "
#define WG_SCALE(p, x, i, j, row, bytes) "mul.rn.f32 " p #i ", " p #i ", %" #row "; mul.rn.f32 " p #j ", " p #j ", %" #row "; "
#define WG_READ(p, x, i, j, row, bytes) "mov.b32 %" #i ", " p #i "; mov.b32 %" #j ", " p #j "; "
#define WG_STORE(p, T, i, j, row, bytes) "cvt.rn." T "x2.f32 w, " p #j ", " p #i "; @q" #row " st.global.b32 [%" #row " + " #bytes "], w; "
#define WG_WORDS(x) "r"(x.words[0]), "r"(x.words[1]), "r"(x.words[2]), "r"(x.words[3])
#define WG_LEFT_32 "%16"
#define WG_RIGHT_32 "%17"
#define WG_LEFT_64 "%32"
#define WG_RIGHT_64 "%33"
#define WG_BEGIN "{ .reg .b32 i; .reg .b64 a, b; wgmma.fence.sync.aligned; "
#define WG_MMA(T, N, sums) "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." #T "." #T " {" sums "}, "
// Groups of 8 lines are 1,024 bytes apart, and are swizzled in 128 bytes.
#define WG_DESCRIPTOR(name, low, runs) "add.u32 i, " low ", " #runs "; mov.b64 " name ", {i, 0x40000040}; "
#define WG_MIX(instruction, left, right) \
    asm volatile(WG_BEGIN WG_DESCRIPTOR("b", "%8", 0) instruction "{%0, %1, %2, %3}, b, 1, 1, 1, 1; " \
        WG_DESCRIPTOR("b", "%8", 128) instruction "{%4, %5, %6, %7}, b, 1, 1, 1, 1; wgmma.commit_group.sync.aligned; }" \
        :: WG_WORDS((left)[0]), WG_WORDS((left)[1]), "r"(right) : "memory")

// Comes between a thread's wait for its copies and the barrier.
#define warpgroup_sees_copies() asm volatile("fence.proxy.async.shared::cta;" ::: "memory")

// N columns of sums, from factors whose terms lie along their lines. It waits for these and all earlier products.
#define warpgroup_multiply(N, s, left, right, steps) \
    asm volatile(WG_BEGIN steps "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; }" \
        : WG_SUMS_##N(s) : "r"(left), "r"(right) : "memory")
// One of its steps: 16 terms, so many runs into each factor.
#define warpgroup_step(T, N, left, right, adds) WG_DESCRIPTOR("a", WG_LEFT_##N, left) WG_DESCRIPTOR("b", WG_RIGHT_##N, right) \
    WG_MMA(T, N, WG_NAMES_##N("%")) "a, b, " #adds ", 1, 1, 0, 0; "

// Declares a bank of zeros, before the kernel's first branch. Its name does not end in a digit.
#define warpgroup_bank(bank) asm volatile(".reg .f32 " #bank "<32>; " WG_PAIRS(WG_ZERO, #bank, ))
// Starts to add 32 terms to one bank or two. The left factor is two tiles, and each term of the right is a line.
#define warpgroup_mix_1(T, left, right, bank) WG_MIX(WG_MMA(T, 64, WG_NAMES_64(#bank)), left, right)
#define warpgroup_mix_2(T, left, right, first, second) \
    WG_MIX(WG_MMA(T, 128, WG_NAMES_64(#first) "," WG_NAMES_64(#second)), left, right)
#define warpgroup_wait() asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory")
// These need a wait first. Their arrays have an element for each of the thread's two rows.
#define warpgroup_scale(bank, factors) asm volatile(WG_PAIRS(WG_SCALE, #bank, ) :: "f"(factors[0]), "f"(factors[1]))
#define warpgroup_read(bank, s) asm volatile(WG_PAIRS(WG_READ, #bank, ) : WG_SUMS_64(s))
#define warpgroup_store(T, bank, lines, first, is_inside) \
    asm volatile("{ .reg .b32 w; .reg .pred q<2>; setp.ne.u32 q0, %2, 0; setp.ne.u32 q1, %3, 0; " WG_PAIRS(WG_STORE, #bank, #T) "}" \
        :: "l"(lines[0] + first), "l"(lines[1] + first), "r"((u32)is_inside[0]), "r"((u32)is_inside[1]) : "memory")
#endif
