// A block's arena of shared memory, which `ARENA` declares, and copies of 16 aligned bytes into it.
//
// `copy_16` gives zeros, and reads nothing, unless `is_wanted`. `copy_commit` closes a thread's group of copies, and
// `copy_wait` returns when at most so many groups are under way. Other threads see the bytes after a barrier.
#ifdef __OPENCL_VERSION__
#define LOCAL __local
#else
#define LOCAL
#endif

#ifdef __CUDA_ARCH__
#define ARENA(bytes) extern __shared__ __align__(16) char arena[]
#elif !defined(ARENA)
#define ARENA(bytes) SHARED u32x4 arena_vectors[((bytes) + 15) / 16]; LOCAL char* arena = (LOCAL char*)arena_vectors
#endif

#ifdef MATRIX_MMA
#ifdef __CUDA_ARCH__
#define shared_address(p) ((u32)__cvta_generic_to_shared(p))
#define cp_async_16(to, from, bytes) \
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(shared_address(to)), "l"(from), "r"(bytes) : "memory")
#define cp_async_commit_group() asm volatile("cp.async.commit_group;" ::: "memory")
#define cp_async_wait_group(count) asm volatile("cp.async.wait_group %0;" :: "n"(count) : "memory")
#endif
#define copy_16(to, from, is_wanted) cp_async_16(to, from, (is_wanted) ? 16u : 0u)
#define copy_commit() cp_async_commit_group()
#define copy_wait(count) cp_async_wait_group(count)
#else
// AMD's compiler keeps a whole vector in memory if it is set under a condition.
#define copy_16(to, from, is_wanted) \
    do { \
        u32 copied_x = 0, copied_y = 0, copied_z = 0, copied_w = 0; \
        if (is_wanted) { \
            u32x4 copied = *(GLOBAL u32x4*)(from); \
            copied_x = copied.x, copied_y = copied.y, copied_z = copied.z, copied_w = copied.w; \
        } \
        *(LOCAL u32x4*)(to) = VECTOR(u32x4, copied_x, copied_y, copied_z, copied_w); \
    } while (0)
#define copy_commit()
#define copy_wait(count)
#endif
