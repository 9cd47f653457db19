// CUDA and HIP.
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef int i32;
typedef long long i64;
#define VECTORS(T) \
    struct alignas(2 * sizeof(T)) T##x2 { T x, y; }; \
    struct alignas(sizeof(T) < 8 ? 4 * sizeof(T) : 16) T##x4 { T x, y, z, w; };
VECTORS(u8) VECTORS(u16) VECTORS(u32) VECTORS(u64)

#define HAS_F64
#define ZEROS(T) T()
#define VECTOR(T, ...) (T{__VA_ARGS__})
#define GLOBAL
#define SHARED __shared__
#define FUNCTION static __device__ inline
#define RARE_FUNCTION static __device__ __attribute__((noinline))
#define THREAD threadIdx.x
#define BLOCK blockIdx.x
#define BARRIER __syncthreads()
#define SHARED_BARRIER __syncthreads()
#define MATH_f32(name) name##f
#define MATH_f64(name) name

#define bits_f32 __float_as_uint
#define from_bits_f32 __uint_as_float
#define bits_f64(x) ((u64)__double_as_longlong(x))
#define from_bits_f64(x) __longlong_as_double((i64)(x))
#define ones_u32(x) ((u32)__popc(x))
#define ones_u64(x) ((u64)__popcll(x))
#define leading_zeros_u32(x) ((u32)__clz((i32)(x)))
#define leading_zeros_u64(x) ((u64)__clzll((i64)(x)))

#define peek_u32(p) (*(volatile u32*)(p))
#define peek_u64(p) (*(volatile u64*)(p))
#define poke_u32(p, x) (*(volatile u32*)(p) = (x))
#define poke_u64(p, x) (*(volatile u64*)(p) = (x))
#define swap_if_u32(p, expected, x) atomicCAS(p, (u32)(expected), (u32)(x))
#define swap_if_u64(p, expected, x) atomicCAS(p, (u64)(expected), (u64)(x))
#define add_to_u32(p, x) atomicAdd(p, (u32)(x))
#define add_to_u64(p, x) atomicAdd(p, (u64)(x))
#define add_to_f64(p, x) atomicAdd((double*)(p), x)
// The instruction flushes subnormals. From 2^-100 on, a term neither is moved by one nor can cancel to one.
FUNCTION void add_to_f32(u32* p, float x) {
    if ((bits_f32(x) & 0x7fffffffu) >= 27u << 23) {
        atomicAdd((float*)p, x);
        return;
    }
    for (u32 seen = peek_u32(p), expected = ~seen; seen != expected;) {
        u32 wanted = bits_f32(from_bits_f32(seen) + x);
        expected = seen;
        if (wanted != seen) seen = swap_if_u32(p, seen, wanted);
    }
}

// The prelude for all dialects has a portable form of each group here whose `HAS_` is not defined.
#ifdef __CUDA_ARCH__
#define UNARY_PTX(name, op) FUNCTION float name(float a) { asm(op " %0, %0;" : "+f"(a)); return a; }
#define BINARY_PTX(name, op) FUNCTION float name(float a, float b) { asm(op " %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
#define HALVES_PTX(name, op) \
    FUNCTION u32 name(u32 a, u32 b) { u16 y; asm(op " %0, %1, %2;" : "=h"(y) : "h"((u16)a), "h"((u16)b)); return y; }
// As an `f32`, a `bf16` is a pair whose low half is zero, and arithmetic on pairs leaves that so.
#define BFLOATS_PTX(name, instruction) FUNCTION float name(float a, float b) { \
    u32 y = bits_f32(a); asm(instruction : "+r"(y) : "r"(bits_f32(b))); return from_bits_f32(y); }
#define PACK_PTX(name, op) \
    FUNCTION u32 name(float low, float high) { u32 y; asm(op " %0, %1, %2;" : "=r"(y) : "f"(high), "f"(low)); return y; }

FUNCTION float from_half(u32 x) { float y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"((u16)x)); return y; }
FUNCTION u32 to_half(float x) { u16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
// The assembler would compute an estimate of a constant by itself, to other bits than the chip's.
#define UNKNOWN_f32(x) from_bits_f32(bits_f32(x) + (gridDim.y - 1))
#define HAS_PERMUTATIONS
#define low_halves(low, high) __byte_perm(low, high, 0x5410)
#define high_halves(low, high) __byte_perm(low, high, 0x7632)
#define HAS_SATURATION
UNARY_PTX(saturate_f32, "cvt.sat.f32.f32")
UNARY_PTX(exp2_estimate, "ex2.approx.ftz.f32")
UNARY_PTX(log2_estimate, "lg2.approx.f32")
UNARY_PTX(reciprocal_estimate, "rcp.approx.ftz.f32")
UNARY_PTX(reciprocal_root_estimate, "rsqrt.approx.f32")
BINARY_PTX(quotient_estimate, "div.full.f32")
#if __CUDA_ARCH__ >= 750
#define HAS_TANH
UNARY_PTX(tanh_estimate, "tanh.approx.f32")
#define HAS_HALF_ARITHMETIC
HALVES_PTX(add_halves, "add.rn.f16")
HALVES_PTX(subtract_halves, "sub.rn.f16")
HALVES_PTX(multiply_halves, "mul.rn.f16")
#endif
#if __CUDA_ARCH__ >= 800
#define HAS_EXTREMES_F32
BINARY_PTX(minimum_f32, "min.NaN.f32")
BINARY_PTX(maximum_f32, "max.NaN.f32")
#define HAS_PACKING
PACK_PTX(pack_bfloats, "cvt.rn.bf16x2.f32")
PACK_PTX(pack_halves, "cvt.rn.f16x2.f32")
#define round_to_bfloat(x) from_bits_f32(pack_bfloats(0.0f, x))
#define HAS_BFLOAT_ARITHMETIC
#if __CUDA_ARCH__ >= 900
BFLOATS_PTX(add_bfloats, "add.rn.bf16x2 %0, %0, %1;")
BFLOATS_PTX(subtract_bfloats, "sub.rn.bf16x2 %0, %0, %1;")
BFLOATS_PTX(multiply_bfloats, "mul.rn.bf16x2 %0, %0, %1;")
#else
BFLOATS_PTX(add_bfloats, "{.reg.b32 c; mov.b32 c, 0x3f800000; fma.rn.bf16x2 %0, %1, c, %0;}")
BFLOATS_PTX(subtract_bfloats, "{.reg.b32 c; mov.b32 c, 0xbf800000; fma.rn.bf16x2 %0, %1, c, %0;}")
BFLOATS_PTX(multiply_bfloats, "{.reg.b32 c; mov.b32 c, 0x80000000; fma.rn.bf16x2 %0, %0, %1, c;}")
#endif
#endif
#if __CUDA_ARCH__ >= 890 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1201
#define HAS_BYTE_FLOATS
// The instructions saturate, where a conversion overflows.
FUNCTION u32 to_e4m3(float x) {
    u16 y; asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(y) : "f"(0.0f), "f"(x)); return y + (fabsf(x) > 464.0f);
}
FUNCTION u32 to_e5m2(float x) {
    u16 y; asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(y) : "f"(0.0f), "f"(x)); return y + (fabsf(x) >= 61440.0f);
}
FUNCTION float from_e4m3(u32 x) { u32 y; asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(y) : "h"((u16)x)); return from_half(y); }
#endif
#else
FUNCTION float from_half(u32 x) { return (float)__builtin_bit_cast(_Float16, (u16)x); }
FUNCTION u32 to_half(float x) { return __builtin_bit_cast(u16, (_Float16)x); }
#define quotient_estimate(a, b) ((a) / (b))
// Here a NaN from arithmetic is an operand or has no payload, so its low half is zero and nothing carries out of it.
FUNCTION float round_arithmetic(float x) {
    return from_bits_f32((bits_f32(x) + 0x7fffu + (bits_f32(x) >> 16 & 1u)) & 0xffff0000u);
}
#define HAS_ARITHMETIC_ROUNDING
#ifdef __AMDGCN__
// The compiler would compute an estimate of a constant by itself, to other bits than the chip's.
FUNCTION float UNKNOWN_f32(float x) { asm("" : "+v"(x)); return x; }
#define exp2_estimate __builtin_amdgcn_exp2f
#define log2_estimate __builtin_log2f
#define reciprocal_estimate __builtin_amdgcn_rcpf
#define reciprocal_root_estimate rsqrtf
#else
#define UNKNOWN_f32(x) (x)
FUNCTION float flushed_f32(float x) { return bits_f32(x) & 0x7f800000u ? x : from_bits_f32(bits_f32(x) & 0x80000000u); }
#define exp2_estimate(x) flushed_f32(__builtin_exp2f(x))
#define log2_estimate __builtin_log2f
#define reciprocal_estimate(x) flushed_f32(1.0f / flushed_f32(x))
#define reciprocal_root_estimate(x) (1.0f / sqrtf(x))
#endif
#endif
