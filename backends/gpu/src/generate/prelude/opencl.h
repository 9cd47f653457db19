// OpenCL C 1.2.
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define HAS_F64
#endif
#ifdef cl_khr_int64_base_atomics
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#endif
typedef int i32;
typedef long i64;
#define UNSIGNED(T, name) typedef name T; typedef name##2 T##x2; typedef name##4 T##x4;
UNSIGNED(u8, uchar) UNSIGNED(u16, ushort) UNSIGNED(u32, uint) UNSIGNED(u64, ulong)

#define ZEROS(T) (T)(0)
#define VECTOR(T, ...) ((T)(__VA_ARGS__))
#define GLOBAL __global
#define SHARED __local
#define FUNCTION static inline
#define RARE_FUNCTION static inline
#ifdef HIDES_THREAD_RANGE
// The offset is always zero. Knowing the sum's range, Intel's compiler for CPUs gets some positions below 256 wrong.
#define THREAD ((u32)get_local_id(0) + (u32)get_global_offset(0))
#else
#define THREAD ((u32)get_local_id(0))
#endif
#define BLOCK ((u32)get_group_id(0))
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define SHARED_BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#define MATH_f32(name) name
#define MATH_f64(name) name
#define shuffle_u32(x, lane) intel_sub_group_shuffle((u32)(x), (u32)(lane))

#define bits_f32(x) as_uint(x)
#define from_bits_f32(x) as_float((u32)(x))
#define bits_f64(x) as_ulong(x)
#define from_bits_f64(x) as_double((u64)(x))
#define ones_u32(x) popcount((u32)(x))
#define ones_u64(x) popcount((u64)(x))
#define leading_zeros_u32(x) clz((u32)(x))
#define leading_zeros_u64(x) clz((u64)(x))

#define peek_u32(p) atomic_add(p, 0u)
#define peek_u64(p) atom_add(p, 0ul)
#define poke_u32(p, x) atomic_xchg(p, (u32)(x))
#define poke_u64(p, x) atom_xchg(p, (u64)(x))
#define swap_if_u32(p, expected, x) atomic_cmpxchg(p, (u32)(expected), (u32)(x))
#define swap_if_u64(p, expected, x) atom_cmpxchg(p, (u64)(expected), (u64)(x))
#define add_to_u32(p, x) atomic_add(p, (u32)(x))
#define add_to_u64(p, x) atom_add(p, (u64)(x))

FUNCTION float from_half(u32 x) { u16 bits = (u16)x; return vload_half(0, (const __private half*)&bits); }
FUNCTION u32 to_half(float x) { u16 bits; vstore_half_rte(x, 0, (__private half*)&bits); return bits; }

#define UNKNOWN_f32(x) (x)
#define exp2_estimate exp2
#define log2_estimate log2
#define reciprocal_estimate(x) (1.0f / (x))
#define reciprocal_root_estimate rsqrt
#define quotient_estimate(a, b) ((a) / (b))
