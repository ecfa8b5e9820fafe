/* Vectors of LANES elements of every dtype, and how they move to and from memory.
 *
 * In registers a bool is an int32 that is 0 or -1, and a 16-bit float is a float32. A `mask` has
 * one bit for each lane; lanes outside it touch no memory and may hold anything.
 */
#pragma once
#include "call.h"

#if LANES == 16 && defined(__AVX512F__)
#define AVX512 1
#elif LANES == 8 && defined(__AVX2__)
#define AVX2 1
#elif LANES == 4 && defined(__aarch64__) && !defined(PORTABLE)
#define NEON 1
#endif

typedef uint32_t mask;
#define ALL ((mask)((1u << LANES) - 1))
#define EACH_LANE for (int64_t lane = 0; lane < LANES; lane++)

INLINE mask first_lanes(int64_t count) { return (1u << least(greatest(count, 0), LANES)) - 1; }

/* These take an expression in `lane`. */
#define LANEWISE(T, value) ({ T##v v_; EACH_LANE v_[lane] = (value); v_; })
#define LANES_WHERE(test) ({ mask m_ = 0; EACH_LANE m_ |= (mask)(test) << lane; m_; })
#define GATHER(T, m, element) ({ T##v v_ = {0}; EACH_LANE if ((m) >> lane & 1) v_[lane] = (element); v_; })
#define SCATTER(m, element, v) do { _Pragma("GCC unroll 16") EACH_LANE if ((m) >> lane & 1) (element) = (v)[lane]; } while (0)

#define CONVERT(T, value) __builtin_convertvector(value, T##v)

#define DEFINE_VECTOR(T, scalar)                                                        \
    typedef scalar T;                                                                   \
    typedef scalar T##v __attribute__((vector_size(LANES * sizeof(scalar))));           \
    typedef T##v T##v_in_memory __attribute__((aligned(1), may_alias));                 \
    INLINE T##v splat_##T(T x) { return x - (T##v){0}; }                                \
    static __attribute__((noinline, unused)) void copy_lanes_##T(T *to, const T *from, mask m) { \
        EACH_LANE if (m >> lane & 1) to[lane] = from[lane];                             \
    }

#define DEFINE_MOVES(T)                                                                 \
    INLINE T##v load_##T(const T *p, mask m) {                                          \
        if (m == ALL) return *(const T##v_in_memory *)p;                                \
        T part[LANES] = {0};                                                            \
        copy_lanes_##T(part, p, m);                                                     \
        return *(const T##v_in_memory *)part;                                           \
    }                                                                                   \
    INLINE void store_##T(T *p, T##v v, mask m) {                                       \
        T part[LANES];                                                                  \
        *(T##v_in_memory *)(m == ALL ? p : part) = v;                                   \
        if (m != ALL) copy_lanes_##T(p, part, m);                                       \
    }

DEFINE_VECTOR(i8, int8_t) DEFINE_VECTOR(u8, uint8_t)
DEFINE_VECTOR(i16, int16_t) DEFINE_VECTOR(u16, uint16_t)
DEFINE_VECTOR(i32, int32_t) DEFINE_VECTOR(u32, uint32_t)
DEFINE_VECTOR(i64, int64_t) DEFINE_VECTOR(u64, uint64_t)
DEFINE_VECTOR(f32, float) DEFINE_VECTOR(f64, double)
typedef i32v boolv;

/* Spelled out, because GCC would fill sixteen lanes in a loop, each time. */
#define IN_LANE(n, value) ({ const int64_t lane = n; value; })
#define FOUR_LANES(n, value) IN_LANE(n, value), IN_LANE(n + 1, value), IN_LANE(n + 2, value), IN_LANE(n + 3, value)
#if LANES == 4
#define GATHER_ALL(T, value) ((T##v){FOUR_LANES(0, value)})
#elif LANES == 8
#define GATHER_ALL(T, value) ((T##v){FOUR_LANES(0, value), FOUR_LANES(4, value)})
#else
#define GATHER_ALL(T, value) ((T##v){FOUR_LANES(0, value), FOUR_LANES(4, value), FOUR_LANES(8, value), FOUR_LANES(12, value)})
#endif
#define LANE_NUMBERS GATHER_ALL(i32, lane)
INLINE boolv spread(mask m) { return (splat_i32(m) & 1 << LANE_NUMBERS) != 0; }

DEFINE_MOVES(i8) DEFINE_MOVES(u8) DEFINE_MOVES(i16) DEFINE_MOVES(u16)
DEFINE_MOVES(i64) DEFINE_MOVES(u64) DEFINE_MOVES(f64) DEFINE_MOVES(u32)

/* Builtins, because parsing <immintrin.h> takes longer than compiling a kernel. AddressSanitizer
 * cannot see into them. */
#if (defined(AVX512) || defined(AVX2)) && !defined(__SANITIZE_ADDRESS__)
INLINE f32v load_f32(const f32 *p, mask m) {
    if (__builtin_constant_p(m) && m == ALL) return *(const f32v_in_memory *)p;
#ifdef AVX512
    return __builtin_ia32_loadups512_mask(p, (f32v){0}, m);
#else
    return __builtin_ia32_maskloadps256((const f32v *)p, spread(m));
#endif
}
INLINE void store_f32(f32 *p, f32v v, mask m) {
#ifdef AVX512
    if (__builtin_constant_p(m) && m == ALL) *(f32v_in_memory *)p = v;
    else __builtin_ia32_storeups512_mask(p, v, m);
#else
    if (m == ALL) *(f32v_in_memory *)p = v;
    else __builtin_ia32_maskstoreps256((f32v *)p, spread(m), v);
#endif
}
INLINE i32v load_i32(const i32 *p, mask m) { return (i32v)load_f32((const f32 *)p, m); }
INLINE void store_i32(i32 *p, i32v v, mask m) { store_f32((f32 *)p, (f32v)v, m); }
#else
DEFINE_MOVES(f32) DEFINE_MOVES(i32)
#endif

/* The dtypes that memory and registers hold differently. */

INLINE u32v blend(boolv test, u32v yes, u32v no) { return ((u32v)test & yes) | (~(u32v)test & no); }

INLINE boolv widen_bool(u8v x) { return CONVERT(i32, x) != 0; }
INLINE u8v narrow_bool(boolv x) { return CONVERT(u8, x & 1); }

INLINE u16v narrow_bf16(f32v x) {
    u32v bits = (u32v)x, rounded = bits + 0x7fff + (bits >> 16 & 1);
    return CONVERT(u16, blend(x != x, bits | 0x400000, rounded) >> 16);
}

/* GCC would convert these in pieces, or even one lane at a time. */
#if defined(AVX512) || defined(AVX2)
#define X86_UNARY(T, instruction, x) ({ T##v r_; __asm__(instruction " %1, %0" : "=v"(r_) : "vm"(x)); r_; })
#ifdef AVX512
#define AS_BYTES(x) x
#else
#define AS_BYTES(x) ((union { __typeof__(x) bytes; double bits; }){x}).bits /* A type that it keeps in such a register. */
#endif
INLINE i32v widen_i8(i8v x) { return X86_UNARY(i32, "vpmovsxbd", AS_BYTES(x)); }
INLINE i32v widen_u8(u8v x) { return X86_UNARY(i32, "vpmovzxbd", AS_BYTES(x)); }
INLINE f32v widen_bf16(u16v x) { return (f32v)(X86_UNARY(u32, "vpmovzxwd", x) << 16); }
#else
INLINE f32v widen_bf16(u16v x) { return (f32v)(CONVERT(u32, x) << 16); }
INLINE i32v widen_i8(i8v x) { return CONVERT(i32, CONVERT(i16, x)); }
INLINE i32v widen_u8(u8v x) { return CONVERT(i32, CONVERT(u16, x)); }
#endif

#if defined(AVX512) || defined(AVX2)
INLINE f32v widen_f16(u16v x) { return X86_UNARY(f32, "vcvtph2ps", x); }
INLINE u16v narrow_f16(f32v x) {
    u16v half;
    __asm__("vcvtps2ph $0, %1, %0" : "=v"(half) : "v"(x));
    return half;
}
#else
INLINE f32v widen_f16(u16v x) {
    u32v bits = CONVERT(u32, x), magnitude = bits & 0x7fff;
    u32v normal = (magnitude << 13) + blend(magnitude >= 0x7c00, splat_u32(224 << 23), splat_u32(112 << 23));
    u32v subnormal = (u32v)(CONVERT(f32, (i32v)magnitude) * 0x1p-24f);
    return (f32v)(blend(magnitude < 0x400, subnormal, normal) | (bits & 0x8000) << 16);
}
INLINE u16v narrow_f16(f32v x) {
    u32v bits = (u32v)x & 0x7fffffff;
    f32v magnitude = (f32v)bits;
    u32v half = (bits - (112 << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
    /* Adding a half leaves a subnormal's digits, rounded, at the bottom of the sum. */
    half = blend(magnitude < 0x1p-14f, (u32v)(magnitude + 0.5f) & 0x7ff, half);
    half = blend(magnitude >= 65520.0f, splat_u32(0x7c00), half);
    half = blend(x != x, splat_u32(0x7e00), half);
    return CONVERT(u16, half | ((u32v)x >> 16 & 0x8000));
}
#endif
