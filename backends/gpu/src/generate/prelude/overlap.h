// A launch may start before the one that it follows has ended. It waits for that here, and then lets the next start.
#ifdef __CUDA_ARCH__
// NVIDIA's compilers move loads of read-only memory across the instruction, but not across a loop that may not end.
#define AWAIT_EARLIER \
    for (u64 now = 0; now == 0;) asm volatile("griddepcontrol.wait; mov.u64 %0, %%clock64;" : "=l"(now) :: "memory"); \
    asm volatile("griddepcontrol.launch_dependents;")
#else
#define AWAIT_EARLIER
#endif
