/* The most arithmetic that one core can do: independent multiply-adds that never leave the registers. */

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

/* Enough to cover the latency of two units, and few enough for sixteen registers. */
#define CHAINS 12

typedef float vector __attribute__((vector_size(VECTOR_BYTES)));

/* Returns the number of f32 operations done. */
double multiply_add(long steps) {
    volatile float unknown = 0.5f;
    vector factor = (vector){0} + unknown, chains[CHAINS];
    for (int chain = 0; chain < CHAINS; chain++) chains[chain] = factor + (float)chain;
    for (long step = 0; step < steps; step++) {
#pragma GCC unroll 12
        for (int chain = 0; chain < CHAINS; chain++) chains[chain] = chains[chain] * factor + factor;
    }
    volatile vector kept;
    for (int chain = 0; chain < CHAINS; chain++) kept = chains[chain];
    (void)kept;
    return 2.0 * steps * CHAINS * (VECTOR_BYTES / sizeof(float));
}
