// A launch may start before the one that it follows has ended. Until AWAIT_EARLIER, it must not touch memory, but it
// may ask for some to be brought into the cache, in aligned pieces of 16 bytes. From then on the next may start.
#ifdef __CUDA_ARCH__
// NVIDIA's compilers move loads of read-only memory across the instruction, but not across a loop that may not end.
#define AWAIT_EARLIER \
    for (u64 now = 0; now == 0;) asm volatile("griddepcontrol.wait; mov.u64 %0, %%clock64;" : "=l"(now) :: "memory"); \
    asm volatile("griddepcontrol.launch_dependents;")
#define prefetch_bytes(from, bytes) asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(from), "r"(bytes))
#else
#define AWAIT_EARLIER
#define prefetch_bytes(from, bytes)
#endif
