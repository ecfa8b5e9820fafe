// The elementwise table, as `op_<name>`. Halves are computed as float32, and nothing here can trap.
#pragma once
#include "turing.cuh"

#define INF __uint_as_float(0x7f800000)
#define NOT_A_NUMBER __uint_as_float(0x7fffffff)

INLINE f32 widen_bf16(u16 x) { return __uint_as_float((u32)x << 16); }

// Integers wrap, so they are added and multiplied in an unsigned type.
template <class T> struct Wrapping { typedef u32 Type; };
template <> struct Wrapping<i64> { typedef u64 Type; };
template <> struct Wrapping<u64> { typedef u64 Type; };
template <> struct Wrapping<f32> { typedef f32 Type; };
template <> struct Wrapping<f64> { typedef f64 Type; };
template <class T> INLINE typename Wrapping<T>::Type wrapping(T x) { return x; }

#define BINARY(name, result) template <class T> INLINE T op_##name(T a, T b) { return result; }
#define MINUS_ONE(x) ((T)-1 < (T)0 && x == (T)-1)

BINARY(add, wrapping(a) + wrapping(b))
BINARY(mul, wrapping(a) * wrapping(b))
BINARY(div, !b ? 0 : MINUS_ONE(b) ? (T)(0 - wrapping(a)) : a / b)
BINARY(mod, !b || MINUS_ONE(b) ? 0 : a % b)
BINARY(max, a > b || a != a ? a : b)
BINARY(min, a < b || a != a ? a : b)
BINARY(and, a & b)
BINARY(or, a | b)
BINARY(xor, a ^ b)
BINARY(shift_left, wrapping(b) < 8 * sizeof(T) ? wrapping(a) << b : 0)
BINARY(shift_right, wrapping(b) < 8 * sizeof(T) ? a >> b : a >> (8 * sizeof(T) - 1) >> 1)

template <class T> INLINE bool op_less_than(T a, T b) { return a < b; }
template <class T> INLINE bool op_equal(T a, T b) { return a == b; }
template <class T> INLINE T op_select(bool test, T yes, T no) { return test ? yes : no; }
template <class T> INLINE T op_recip(T x) { return 1 / x; }
template <class T> INLINE T op_fma(T a, T b, T sum) { return op_add(op_mul(a, b), sum); }

#define UNARY(name, function)                                                                      \
    INLINE f32 op_##name(f32 x) { return function##f(x); }                                         \
    INLINE f64 op_##name(f64 x) { return function(x); }
UNARY(exp, exp) UNARY(exp2, exp2) UNARY(expm1, expm1) UNARY(log, log) UNARY(log2, log2)
UNARY(log1p, log1p) UNARY(sin, sin) UNARY(cos, cos) UNARY(atan, atan) UNARY(tanh, tanh)
UNARY(erf, erf) UNARY(sqrt, sqrt) UNARY(floor, floor) UNARY(round, rint)

// The compiler contracts nothing by itself: a product goes unrounded only in `op_fma`.
#define FLOATS(T, suffix)                                                                          \
    INLINE T op_div(T a, T b) { return a / b; }                                                    \
    INLINE T op_mod(T a, T b) { return fmod##suffix(a, b); }                                       \
    INLINE T op_pow(T a, T b) { return pow##suffix(a, b); }                                        \
    INLINE T op_fma(T a, T b, T sum) { return fma##suffix(a, b, sum); }
FLOATS(f32, f)
FLOATS(f64, )

// Toward zero, saturating, with NaN as 0.
template <class T, class F> INLINE T truncated(F x) {
    constexpr bool is_signed = (T)-1 < (T)0;
    constexpr T lowest = is_signed ? (T)(1ull << (8 * sizeof(T) - 1)) : 0;
    constexpr F end = (F)(1ull << (8 * sizeof(T) - 1)) * (is_signed ? 1 : 2);
    return x >= end ? (T)~lowest : x > (F)lowest ? (T)x : x != x ? 0 : lowest;
}

// The instruction that converts integers is too slow to keep up with a stream of weights.
INLINE f32 widen_small(i32 x) { return __uint_as_float(0x4b400000 + x) - 0x1.8p23f; }

// Add to `sum` the products of the two halves of each word.
INLINE f32 dot_bf16(u32 a, u32 b, f32 sum) {
    sum = fmaf(widen_bf16(a), widen_bf16(b), sum);
    return fmaf(__uint_as_float(a & 0xffff0000), __uint_as_float(b & 0xffff0000), sum);
}

INLINE f32 dot_f16(u32 a, u32 b, f32 sum) {
    return fmaf(widen_f16(a >> 16), widen_f16(b >> 16), fmaf(widen_f16(a), widen_f16(b), sum));
}
