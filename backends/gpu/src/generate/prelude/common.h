// The primitives that C leaves undefined for some operands, or defines otherwise. Integers are unsigned
// throughout, so that they wrap.
#define INTEGER(U, I, W) \
    FUNCTION U shift_left_##U(U a, U b) { return b < W ? a << b : 0; } \
    FUNCTION U shift_right_##U(U a, U b) { return b < W ? a >> b : 0; } \
    FUNCTION U shift_signed_##U(U a, U b) { return (U)((I)a >> (b < W ? b : W - 1)); } \
    FUNCTION U rotate_##U(U a, U b) { return a << (b & (W - 1)) | a >> ((W - b) & (W - 1)); }
INTEGER(u32, i32, 32)
INTEGER(u64, i64, 64)

#define EXTREMES(F) \
    FUNCTION F minimum_##F(F a, F b) { \
        return a == b ? from_bits_##F(bits_##F(a) | bits_##F(b)) : a < b || a != a ? a : b; \
    } \
    FUNCTION F maximum_##F(F a, F b) { \
        return a == b ? from_bits_##F(bits_##F(a) & bits_##F(b)) : a > b || a != a ? a : b; \
    }

#define FLOAT(F, U, MANTISSA, BIAS) \
    FUNCTION F abs_##F(F a) { return from_bits_##F(bits_##F(a) & (~(U)0 >> 1)); } \
    FUNCTION u32 u32_from_##F(F a) { return a >= -2147483648.0f && a < 2147483648.0f ? (u32)(i32)a : 0; } \
    FUNCTION u64 u64_from_##F(F a) { \
        return a >= -9223372036854775808.0f && a < 9223372036854775808.0f ? (u64)(i64)a : 0; \
    } \
    FUNCTION F scale_##F(F a, F b) { \
        u32 whole = u32_from_##F(b), part = (u32)((i32)whole >> 1); \
        return a * from_bits_##F((U)(part + BIAS) << MANTISSA) * from_bits_##F((U)(whole - part + BIAS) << MANTISSA); \
    } \
    RARE_FUNCTION F sine_##F(F a) { return MATH_##F(sin)(a); } \
    RARE_FUNCTION F cosine_##F(F a) { return MATH_##F(cos)(a); } \
    RARE_FUNCTION F tangent_##F(F a) { return MATH_##F(tan)(a); } \
    RARE_FUNCTION F remainder_##F(F a, F b) { return MATH_##F(fmod)(a, b); }

typedef float f32;
FLOAT(f32, u32, 23, 127)
#ifndef HAS_EXTREMES_F32
EXTREMES(f32)
#endif
#ifdef HAS_F64
typedef double f64;
FLOAT(f64, u64, 52, 1023)
EXTREMES(f64)
#endif

FUNCTION f32 from_half_or_nan(u32 x) {
    return (x & 0x7fffu) > 0x7c00u ? from_bits_f32((x & 0x8000u) << 16 | 0x7f800000u | (x & 0x3ffu) << 13) : from_half(x);
}
FUNCTION u32 to_half_or_nan(f32 x) {
    u32 payload = bits_f32(x) >> 13 & 0x3ffu;
    return x != x ? (bits_f32(x) >> 16 & 0x8000u) | 0x7c00u | (payload ? payload : 0x200u) : to_half(x);
}

#define low_bfloat(pair) from_bits_f32((pair) << 16)
#define high_bfloat(pair) from_bits_f32((pair) & 0xffff0000u)
#ifndef HAS_PERMUTATIONS
#define low_halves(low, high) (((low) & 0xffffu) | (high) << 16)
#define high_halves(low, high) ((low) >> 16 | ((high) & 0xffff0000u))
#endif
#ifndef HAS_PACKING
FUNCTION f32 round_to_bfloat(f32 x) {
    u32 bits = bits_f32(x);
    return high_bfloat(x != x ? 0x7fff0000u : bits + 0x7fffu + (bits >> 16 & 1u));
}
#define pack_bfloats(low, high) high_halves(bits_f32(round_to_bfloat(low)), bits_f32(round_to_bfloat(high)))
#define pack_halves(low, high) (to_half(low) | to_half(high) << 16)
#endif
#ifndef HAS_BFLOAT_ARITHMETIC
#ifndef HAS_ARITHMETIC_ROUNDING
#define round_arithmetic round_to_bfloat
#endif
#define add_bfloats(a, b) round_arithmetic((a) + (b))
#define subtract_bfloats(a, b) round_arithmetic((a) - (b))
#define multiply_bfloats(a, b) round_arithmetic((a) * (b))
#endif
// No quotient of two numbers of 8 bits is within 2^-17 of a tie, so one that is 2 units off in `f32` rounds alike.
#define divide_bfloats(a, b) round_to_bfloat(quotient_estimate(a, b))
#ifndef HAS_HALF_ARITHMETIC
#define add_halves(a, b) to_half(from_half(a) + from_half(b))
#define subtract_halves(a, b) to_half(from_half(a) - from_half(b))
#define multiply_halves(a, b) to_half(from_half(a) * from_half(b))
#endif
#ifndef HAS_SATURATION
FUNCTION f32 saturate_f32(f32 x) { return MATH_f32(fmin)(MATH_f32(fmax)(x, 0.0f), 1.0f); }
#endif
#ifndef HAS_TANH
FUNCTION f32 tanh_estimate(f32 x) {
    f32 far = MATH_f32(fma)(reciprocal_estimate(exp2_estimate(x * 2.88539f) + 1.0f), -2.0f, 1.0f);
    return abs_f32(x) < 0.015625f ? x : far;
}
#endif

// Newton's step for the reciprocal, and then for the quotient. Any overflow on the way gives NaN.
FUNCTION f32 quick_quotient(f32 a, f32 b) {
    f32 estimate = reciprocal_estimate(b);
    f32 reciprocal = MATH_f32(fma)(estimate, MATH_f32(fma)(estimate, -b, 1.0f), estimate), first = a * reciprocal;
    f32 second = MATH_f32(fma)(reciprocal, MATH_f32(fma)(first, -b, a), first);
    return from_bits_f32(bits_f32(second) | (bits_f32(first) & 0x80000000u));
}
// Whether that has met nothing subnormal, and so is correctly rounded.
FUNCTION bool is_quotient(f32 a, f32 quick) {
    return ((MATH_f32(fabs)(a) >= 0x1p-100f) & (MATH_f32(fabs)(quick) >= 0x1p-124f)) | ((a == 0.0f) & (quick == 0.0f));
}
RARE_FUNCTION f32 divide_f32(f32 a, f32 b) { return a / b; }

#ifndef HAS_BYTE_FLOATS
FUNCTION u32 to_byte_float(f32 x, u32 mantissa, u32 bias, u32 overflow) {
    u32 size = bits_f32(x) & 0x7fffffffu, shift = 23 - mantissa;
    u32 normal = ((size + (1u << (shift - 1)) - 1 + (size >> shift & 1)) >> shift) - ((127 - bias) << mantissa);
    u32 shifter = (151 - bias - mantissa) << 23, subnormal = bits_f32(from_bits_f32(size) + from_bits_f32(shifter)) - shifter;
    u32 code = size < (128 - bias) << 23 ? subnormal : normal < overflow ? normal : overflow;
    return x != x ? 0x7fu : code | (bits_f32(x) >> 24 & 0x80u);
}
#define to_e4m3(x) to_byte_float(x, 3, 7, 0x7f)
#define to_e5m2(x) to_byte_float(x, 2, 15, 0x7c)
FUNCTION f32 from_e4m3(u32 x) {
    return from_half((x & 0x7fu) == 0x7fu ? 0x7f80u : (x & 0x7fu) << 7 | (x & 0x80u) << 8) * 256.0f;
}
#endif

#define shuffle_u64(x, lane) ((u64)shuffle_u32((u32)((x) >> 32), lane) << 32 | shuffle_u32((u32)(x), lane))
