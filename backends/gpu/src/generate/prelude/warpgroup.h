// Hopper's wgmma: four warps multiply 64 rows while their threads go on. Sums and left factors lie as in matrix_mma.h.
//
// A factor in shared memory has panels of 64 elements across, which start at multiples of 1,024 bytes. The runs of 16
// bytes in a panel's line n are permuted by XOR with n % 8. A factor is named by the low word of its descriptor, which
// counts runs. NVRTC's time grows with the operands of `asm` statements, so each of these has several instructions.
#define warpgroup_factor(p, panel_bytes) (shared_address(p) / 16 + (panel_bytes) / 16 * 0x10000u)
#ifdef __CUDA_ARCH__
#define SUMS_16(C, s) C((s)[0][0]), C((s)[0][1]), C((s)[0][2]), C((s)[0][3]), C((s)[0][4]), C((s)[0][5]), C((s)[0][6]), C((s)[0][7])
#define SUMS_32(C, s) SUMS_16(C, s), SUMS_16(C, s + 1)
#define SUMS_64(C, s) SUMS_32(C, s), SUMS_32(C, s + 2)
#define SUMS_128(C, s) SUMS_64(C, s), SUMS_64(C, s + 4)
#define WORDS(x) "r"(x.words[0]), "r"(x.words[1]), "r"(x.words[2]), "r"(x.words[3])
#define TEN(n) ",%" #n "0,%" #n "1,%" #n "2,%" #n "3,%" #n "4,%" #n "5,%" #n "6,%" #n "7,%" #n "8,%" #n "9"
#define NAMES_32 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define NAMES_64 NAMES_32 ",%16,%17,%18,%19" TEN(2) ",%30,%31"
#define NAMES_128 NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39" TEN(4) TEN(5) ",%60,%61,%62,%63"
#define RIGHT_32 "%16"
#define LEFT_32 "%17"
#define RIGHT_64 "%32"
#define LEFT_64 "%33"
#define RIGHT_128 "%64"
#define FIRST_64 "{%33,%34,%35,%36}"
#define SECOND_64 "{%37,%38,%39,%40}"
#define FIRST_128 "{%65,%66,%67,%68}"
#define SECOND_128 "{%69,%70,%71,%72}"
#define BEGIN "{ .reg .b32 i; .reg .b64 a, b; wgmma.fence.sync.aligned; "
#define WGMMA(T, N) "wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." #T "." #T " {" NAMES_##N "}, "
// Groups of 8 lines are 1,024 bytes apart, and are swizzled in 128 bytes.
#define DESCRIPTOR(name, low, runs) "add.u32 i, " low ", " #runs "; mov.b64 " name ", {i, 0x40000040}; "

// Comes between a thread's wait for its copies and the barrier.
#define warpgroup_sees_copies() asm volatile("fence.proxy.async.shared::cta;" ::: "memory")

// N columns of sums, from factors whose terms lie along their lines. It waits for these and all earlier products.
#define warpgroup_multiply(N, s, left, right, steps) \
    asm volatile(BEGIN steps "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; }" \
        : SUMS_##N("=f", s) : "r"(right), "r"(left) : "memory")
// One of its steps: 16 terms, so many runs into each factor.
#define warpgroup_step(T, N, left, right, adds) \
    DESCRIPTOR("a", LEFT_##N, left) DESCRIPTOR("b", RIGHT_##N, right) WGMMA(T, N) "a, b, " #adds ", 1, 1, 0, 0; "

// Starts to add 32 terms to N columns. The left factor is two tiles in registers, and each term of the right is a line.
#define warpgroup_mix(T, N, s, left, right) \
    asm volatile(BEGIN DESCRIPTOR("b", RIGHT_##N, 0) WGMMA(T, N) FIRST_##N ", b, 1, 1, 1, 1; " \
        DESCRIPTOR("b", RIGHT_##N, 128) WGMMA(T, N) SECOND_##N ", b, 1, 1, 1, 1; wgmma.commit_group.sync.aligned; }" \
        : SUMS_##N("+f", s) : "r"(right), WORDS((left)[0]), WORDS((left)[1]))
#define warpgroup_wait() asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory")
// A zero that exists only after a wait. Sums are used only with what follows from it, or from later products.
FUNCTION u32 warpgroup_done() { u32 zero; asm volatile("mov.u32 %0, 0;" : "=r"(zero) :: "memory"); return zero; }
#endif
