/* The exact rows of the elementwise table, as `<op>_<type>` on vectors. Nothing here can trap. */
#pragma once
#include "vector.h"

#ifdef NEON
#include <arm_neon.h>
#endif

#define COMPARE_NARROW(T, a, op, b) CONVERT(i32, a op b)

/* A vector of 64-bit lanes fills two registers, and GCC would compare it one lane at a time. */
#define COMPARE_WIDE(T, a, op, b) ({                                                    \
    typedef T half __attribute__((vector_size(LANES * 4)));                             \
    union { T##v whole; half halves[2]; } a_ = {a}, b_ = {b}, r_;                       \
    r_.halves[0] = (half)(a_.halves[0] op b_.halves[0]);                                \
    r_.halves[1] = (half)(a_.halves[1] op b_.halves[1]);                                \
    CONVERT(i32, (i64v)r_.whole); })

#define DEFINE_EXTREMES(T)                                                              \
    INLINE T##v max_##T(T##v a, T##v b) { return select_##T(less_than_##T(b, a) | ~equal_##T(a, a), a, b); } \
    INLINE T##v min_##T(T##v a, T##v b) { return select_##T(less_than_##T(a, b) | ~equal_##T(a, a), a, b); }

/* `S` is the signed integer type as wide as `T`, and `U` the unsigned one. */
#define DEFINE_ORDER(T, S, COMPARE)                                                     \
    INLINE boolv less_than_##T(T##v a, T##v b) { return COMPARE(T, a, <, b); }          \
    INLINE boolv equal_##T(T##v a, T##v b) { return COMPARE(T, a, ==, b); }             \
    INLINE T##v select_##T(boolv test, T##v yes, T##v no) {                             \
        S##v bits = CONVERT(S, test);                                                   \
        return (T##v)((bits & (S##v)yes) | (~bits & (S##v)no));                         \
    }

#define DEFINE_INTEGER(T, S, U, COMPARE)                                                \
    DEFINE_ORDER(T, S, COMPARE) DEFINE_EXTREMES(T)                                      \
    INLINE T##v add_##T(T##v a, T##v b) { return (T##v)((U##v)a + (U##v)b); }           \
    INLINE T##v mul_##T(T##v a, T##v b) { return (T##v)((U##v)a * (U##v)b); }           \
    INLINE T##v fma_##T(T##v a, T##v b, T##v c) { return add_##T(mul_##T(a, b), c); }   \
    INLINE T##v and_##T(T##v a, T##v b) { return a & b; }                               \
    INLINE T##v or_##T(T##v a, T##v b) { return a | b; }                                \
    INLINE T##v xor_##T(T##v a, T##v b) { return a ^ b; }                               \
    INLINE T quotient_##T(T a, T b) { return !b ? 0 : (T)-1 < 0 && b == (T)-1 ? (T)-(U)a : a / b; } \
    INLINE T remainder_##T(T a, T b) { return !b || ((T)-1 < 0 && b == (T)-1) ? 0 : a % b; } \
    INLINE T##v div_##T(T##v a, T##v b) { return LANEWISE(T, quotient_##T(a[lane], b[lane])); } \
    INLINE T##v mod_##T(T##v a, T##v b) { return LANEWISE(T, remainder_##T(a[lane], b[lane])); } \
    INLINE T##v shift_left_##T(T##v a, T##v b) {                                        \
        const U top = 8 * sizeof(T) - 1;                                                \
        return select_##T(equal_##T(b & (T)top, b), (T##v)((U##v)a << ((U##v)b & top)), (T##v){0}); \
    }                                                                                   \
    INLINE T##v shift_right_##T(T##v a, T##v b) {                                       \
        const T top = 8 * sizeof(T) - 1;                                                \
        return select_##T(equal_##T(b & top, b), a >> (b & top), a >> top >> 1);        \
    }

DEFINE_INTEGER(i8, i8, u8, COMPARE_NARROW) DEFINE_INTEGER(u8, i8, u8, COMPARE_NARROW)
DEFINE_INTEGER(i16, i16, u16, COMPARE_NARROW) DEFINE_INTEGER(u16, i16, u16, COMPARE_NARROW)
DEFINE_INTEGER(i32, i32, u32, COMPARE_NARROW) DEFINE_INTEGER(u32, i32, u32, COMPARE_NARROW)
DEFINE_INTEGER(i64, i64, u64, COMPARE_WIDE) DEFINE_INTEGER(u64, i64, u64, COMPARE_WIDE)

INLINE boolv splat_bool(int x) { return splat_i32(-x); }
INLINE boolv less_than_bool(boolv a, boolv b) { return ~a & b; }
#define equal_bool equal_i32
#define select_bool select_i32
#define and_bool and_i32
#define or_bool or_i32
#define xor_bool xor_i32
#define max_bool or_i32
#define min_bool and_i32

DEFINE_ORDER(f32, i32, COMPARE_NARROW)
DEFINE_ORDER(f64, i64, COMPARE_WIDE) DEFINE_EXTREMES(f64)

/* `at_least` and `at_most` are `max` and `min` for a bound that is not NaN. x86 gives its second
 * operand if either is NaN, and all bits set are a NaN too. */
#if defined(AVX512) || defined(AVX2)
#define X86(instruction, a, b) \
    ({ f32v r_; __asm__(instruction " %2, %1, %0" : "=v"(r_) : "v"(a), "v"(b)); r_; })
INLINE f32v at_least_f32(f32v x, f32v bound) { return X86("vmaxps", bound, x); }
INLINE f32v at_most_f32(f32v x, f32v bound) { return X86("vminps", bound, x); }
INLINE f32v max_f32(f32v a, f32v b) { return (f32v)((i32v)at_least_f32(a, b) | (b != b)); }
INLINE f32v min_f32(f32v a, f32v b) { return (f32v)((i32v)at_most_f32(a, b) | (b != b)); }
#else
DEFINE_EXTREMES(f32)
#define at_least_f32 max_f32
#define at_most_f32 min_f32
#endif

#ifdef AVX512
#define HALVED(x) x
#else
#define HALVED(x) CONVERT(i16, x)
#endif

/* Toward zero, saturating, with NaN as 0. `end` is the power of two just past the range. */
#define DEFINE_TRUNCATION(F, T, low, end)                                               \
    INLINE T##v truncate_##F##_##T(F##v x) {                                            \
        boolv fits = less_than_##F(x, splat_##F(end)), number = equal_##F(x, x);        \
        F##v safe = select_##F(fits, max_##F(x, splat_##F(low)), (F##v){0});            \
        if (sizeof(T) < 4) { /* By halves, or GCC would go one lane at a time. */       \
            i32v whole = select_i32(fits | ~number, CONVERT(i32, safe), splat_i32((T)~(T)(low))); \
            return CONVERT(T, HALVED(whole));                                   \
        }                                                                               \
        return select_##T(fits | ~number, CONVERT(T, safe), splat_##T(~(T)(low)));      \
    }

#ifdef AVX512
#define X86_ROUND "vrndscaleps $8,"
#else
#define X86_ROUND "vroundps $8,"
#endif
#if defined(AVX512) || defined(AVX2)
#define X86_IF_f32(instruction, x, otherwise) X86_UNARY(f32, instruction, x)
#else
#define X86_IF_f32(instruction, x, otherwise) otherwise
#endif
#define X86_IF_f64(instruction, x, otherwise) otherwise

/* `whole` is the power of two from which on every value is an integer. */
#define DEFINE_FLOAT(T, S, suffix, whole)                                               \
    INLINE T##v add_##T(T##v a, T##v b) { return a + b; }                               \
    INLINE T##v sub_##T(T##v a, T##v b) { return a - b; }                               \
    INLINE T##v mul_##T(T##v a, T##v b) { return a * b; }                               \
    INLINE T##v div_##T(T##v a, T##v b) { return a / b; }                               \
    INLINE T##v recip_##T(T##v x) { return 1 / x; }                                     \
    INLINE T##v sqrt_##T(T##v x) {                                                      \
        return X86_IF_##T("vsqrtps", x, LANEWISE(T, __builtin_sqrt##suffix(x[lane]))); \
    }                                                                                   \
    INLINE S##v sign_##T(T##v x) { return (S##v)x & (S##v)splat_##T(-0.0); }            \
    INLINE T##v abs_##T(T##v x) { return (T##v)((S##v)x ^ sign_##T(x)); }               \
    INLINE T##v round_##T(T##v x) {                                                     \
        T##v rounded = (T##v)((S##v)(abs_##T(x) + whole - whole) | sign_##T(x));        \
        rounded = select_##T(less_than_##T(abs_##T(x), splat_##T(whole)), rounded, x);  \
        return X86_IF_##T(X86_ROUND, x, rounded);                                    \
    }                                                                                   \
    INLINE T##v floor_##T(T##v x) {                                                     \
        T##v nearest = round_##T(x);                                                    \
        return select_##T(less_than_##T(x, nearest), nearest - 1, nearest);             \
    }                                                                                   \
    DEFINE_TRUNCATION(T, i8, -0x1p7, 0x1p7) DEFINE_TRUNCATION(T, u8, 0, 0x1p8)          \
    DEFINE_TRUNCATION(T, i16, -0x1p15, 0x1p15) DEFINE_TRUNCATION(T, u16, 0, 0x1p16)     \
    DEFINE_TRUNCATION(T, i32, -0x1p31, 0x1p31) DEFINE_TRUNCATION(T, u32, 0, 0x1p32)     \
    DEFINE_TRUNCATION(T, i64, -0x1p63, 0x1p63) DEFINE_TRUNCATION(T, u64, 0, 0x1p64)

DEFINE_FLOAT(f32, i32, f, 0x1p23f)
DEFINE_FLOAT(f64, i64, , 0x1p52)

/* The compiler contracts nothing by itself: a product goes unrounded only where this is called. */
INLINE f64v fma_f64(f64v a, f64v b, f64v c) { return a * b + c; }
INLINE f32v fma_f32(f32v a, f32v b, f32v c) {
#if defined(AVX512)
    return __builtin_ia32_vfmaddps512_mask(a, b, c, ALL, 4);
#elif defined(AVX2) && !defined(__clang__)
    return __builtin_ia32_vfmaddps256(a, b, c);
#elif defined(AVX2)
    return LANEWISE(f32, __builtin_fmaf(a[lane], b[lane], c[lane]));
#elif defined(NEON)
    return (f32v)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
#else
    return a * b + c;
#endif
}

/* An operand that several products share. GCC would rather load it again for each. */
INLINE f32v in_register(f32v x) {
#if defined(AVX512) || defined(AVX2)
    __asm__("" : "+v"(x));
#endif
    return x;
}

/* Evict whatever the compiler has hoisted, or it may spill an accumulator to keep a constant. */
#define TEN_REGISTERS(tens) "xmm" #tens "0", "xmm" #tens "1", "xmm" #tens "2", "xmm" #tens "3", "xmm" #tens "4", \
                            "xmm" #tens "5", "xmm" #tens "6", "xmm" #tens "7", "xmm" #tens "8", "xmm" #tens "9"
INLINE void free_registers(void) {
#if defined(AVX512)
    __asm__ volatile("" ::: TEN_REGISTERS(), TEN_REGISTERS(1), TEN_REGISTERS(2), "xmm30", "xmm31");
#elif defined(AVX2)
    __asm__ volatile("" ::: TEN_REGISTERS(), "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
#endif
}

/* Leave the reduction of all lanes in every lane. */
#ifdef __clang__
#define SWAP_LANES(T, v, distance) LANEWISE(T, v[lane ^ (distance)])
#else
#define SWAP_LANES(T, v, distance) \
    __builtin_shuffle(v, __builtin_convertvector(LANE_NUMBERS ^ (distance), __typeof__(v == v)))
#endif
#define ACROSS_LANES(T, combine, value) ({                                              \
    T##v all_ = value;                                                                  \
    _Pragma("GCC unroll 4") for (int distance = LANES / 2; distance; distance /= 2)     \
        all_ = combine(all_, SWAP_LANES(T, all_, distance));                            \
    all_; })
