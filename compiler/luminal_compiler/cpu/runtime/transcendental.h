/* The inexact rows of the elementwise table.
 *
 * The float32 functions that models spend time in are minimax fits, within a few units in the last
 * place. The rest, and all of float64, call the C library for each lane.
 */
#pragma once
#include "arithmetic.h"

#define INF __builtin_inff()

#define BY_LIBRARY(name, T, function) \
    INLINE T##v name##_##T(T##v x) { return LANEWISE(T, __builtin_##function(x[lane])); }
#define BY_LIBRARY_2(name, T, function) \
    INLINE T##v name##_##T(T##v x, T##v y) { return LANEWISE(T, __builtin_##function(x[lane], y[lane])); }

BY_LIBRARY(exp, f64, exp) BY_LIBRARY(exp2, f64, exp2) BY_LIBRARY(expm1, f64, expm1)
BY_LIBRARY(log, f64, log) BY_LIBRARY(log2, f64, log2) BY_LIBRARY(log1p, f64, log1p)
BY_LIBRARY(sin, f64, sin) BY_LIBRARY(cos, f64, cos) BY_LIBRARY(atan, f64, atan)
BY_LIBRARY(tanh, f64, tanh) BY_LIBRARY(erf, f64, erf) BY_LIBRARY(atan, f32, atanf)
BY_LIBRARY_2(pow, f64, pow) BY_LIBRARY_2(pow, f32, powf)
BY_LIBRARY_2(mod, f64, fmod) BY_LIBRARY_2(mod, f32, fmodf)

/* The coefficients run from the constant term up. */
#define POLYNOMIAL(x, ...) ({                                                           \
    const float c_[] = {__VA_ARGS__};                                                   \
    const int degree_ = sizeof c_ / sizeof *c_ - 1;                                     \
    f32v sum_ = splat_f32(c_[degree_]);                                                 \
    _Pragma("GCC unroll 16") for (int i_ = degree_ - 1; i_ >= 0; i_--)                  \
        sum_ = fma_f32(sum_, x, splat_f32(c_[i_]));                                     \
    sum_; })

/* NaN passes through. */
INLINE f32v clamp(f32v x, float low, float high) {
    return at_most_f32(at_least_f32(x, splat_f32(low)), splat_f32(high));
}

/* Adding this rounds a small float to an integer, which the low bits of the sum then hold. */
#define ROUNDER 0x1.8p23f

/* x · 2ⁿ for a whole n in -152..130. */
INLINE f32v scale(f32v x, f32v n) {
#ifdef AVX512
    return __builtin_ia32_scalefps512_mask(x, n, x, ALL, 4);
#else
    i32v power = (i32v)((u32v)(n + ROUNDER) - (u32v)splat_f32(ROUNDER)), half = power >> 1;
    return x * (f32v)((u32v)(half + 127) << 23) * (f32v)((u32v)(power - half + 127) << 23);
#endif
}

/* Splits eˣ into 2ⁿ · (1 + the result). */
INLINE f32v exp_fraction(f32v x, f32v *n) {
    *n = fma_f32(x, splat_f32(1.44269504f), splat_f32(ROUNDER)) - ROUNDER;
    f32v r = fma_f32(*n, splat_f32(-0.693145752f), x); /* ln 2, in two parts */
    r = fma_f32(*n, splat_f32(-1.42860677e-6f), r);
    f32v p = POLYNOMIAL(r, 0.5f, 0.16666539f, 0.0416662693f, 0.00836712308f, 0.00139473646f);
    return fma_f32(r * r, p, r);
}

/* Zeroing before scaling spares masked scores an underflow, which some CPUs do in microcode. */
INLINE f32v exp_f32(f32v x) {
    f32v n, p = 1 + exp_fraction(clamp(x, -104, 89), &n);
    return scale(select_f32(x < -104, (f32v){0}, p), n);
}

INLINE f32v exp2_f32(f32v x) {
    f32v clamped = clamp(x, -151, 129), n = clamped + ROUNDER - ROUNDER, r = clamped - n;
    f32v p = POLYNOMIAL(r, 1, 0.693147182f, 0.240226492f, 0.0555035733f, 0.00961823761f,
                        0.00133907353f, 0.000154035122f);
    return scale(select_f32(x < -151, (f32v){0}, p), n);
}

INLINE f32v expm1_f32(f32v x) {
    f32v n, p = exp_fraction(clamp(x, -20, 89), &n);
    f32v half = scale(splat_f32(0.5f), n); /* 2ⁿ itself would overflow too soon. */
    f32v result = select_f32(half == INF, half, 2 * fma_f32(half, p, half - 0.5f));
    return select_f32(abs_f32(x) < 0x1p-24f, x, result);
}

/* Splits a positive finite x into 2ⁿ · m with m near 1, and gives ln m. */
INLINE f32v log_fraction(f32v x, f32v *n) {
    boolv subnormal = x < 0x1p-126f;
    u32v bits = (u32v)select_f32(subnormal, x * 0x1p24f, x);
    i32v power = (i32v)(bits - (u32v)splat_f32(0.707106781f)) >> 23;
    f32v f = (f32v)(bits - ((u32v)power << 23)) - 1;
    *n = CONVERT(f32, power - (subnormal & 24));
    f32v p = POLYNOMIAL(f, -0.499999911f, 0.333333075f, -0.250014603f, 0.200029805f, -0.166123912f,
                        0.141645253f, -0.132006407f, 0.129966617f, -0.0783258528f);
    return fma_f32(f * f, p, f);
}

INLINE f32v log_edges(f32v x, f32v result) {
    f32v edge = select_f32(x < 0, splat_f32(__builtin_nanf("")), select_f32(x == 0, splat_f32(-INF), x));
    return select_f32((x > 0) & (x < INF), result, edge);
}

INLINE f32v log_f32(f32v x) {
    f32v n, fraction = log_fraction(x, &n);
    fraction = fma_f32(n, splat_f32(1.42860677e-6f), fraction);
    return log_edges(x, fma_f32(n, splat_f32(0.693145752f), fraction));
}

INLINE f32v log2_f32(f32v x) {
    f32v n, fraction = log_fraction(x, &n);
    return log_edges(x, fma_f32(fraction, splat_f32(1.44269504f), n));
}

/* The second term puts back what rounding 1 + x lost. */
INLINE f32v log1p_f32(f32v x) {
    f32v u = 1 + x, lost = select_f32((u > 0) & (u < INF), (x - (u - 1)) / u, (f32v){0});
    return select_f32(u == 1, x, log_f32(u) + lost);
}

/* Both are exactly ±1 from where the true value rounds to it. */
INLINE f32v saturate(f32v x, float edge, f32v result) {
    return select_f32(abs_f32(x) >= edge, (f32v)((i32v)splat_f32(1) | sign_f32(x)), clamp(result, -1, 1));
}

INLINE f32v erf_f32(f32v x) {
    f32v z = x * x;
    f32v p = POLYNOMIAL(z, 1.12837911f, 0.190407276f, 0.0527488366f, 0.00376565382f,
                        0.000284883863f, 2.05008496e-06f);
    f32v q = POLYNOMIAL(z, 1, 0.502076805f, 0.114109457f, 0.0149692893f, 0.00116254506f,
                        3.80917481e-05f);
    return saturate(x, 3.92f, x * p / q);
}

INLINE f32v tanh_f32(f32v x) {
    f32v z = x * x;
    f32v p = POLYNOMIAL(z, 1, 0.133797184f, 0.00349403429f, 2.05834785e-05f, 1.33190694e-08f);
    f32v q = POLYNOMIAL(z, 1, 0.467130333f, 0.025871072f, 0.000328309252f, 7.7620183e-07f);
    return saturate(x, 9.02f, x * p / q);
}

/* sin(x + turns · π/2). The angle is reduced in float64, which is exact enough below 2²⁰. */
INLINE f32v sine(f32v x, int turns) {
    boolv small = abs_f32(x) < 0x1p20f;
    f64v wide = CONVERT(f64, select_f32(small, x, (f32v){0}));
    f64v n = wide * 0.6366197723675814 + 0x1.8p52 - 0x1.8p52;
    f32v r = CONVERT(f32, wide - n * 0x1.921fb544p0 - n * 0x1.0b4611a626331p-34), z = r * r;
    u32v quadrant = (u32v)CONVERT(i32, n) + turns;
    f32v sin = r * POLYNOMIAL(z, 1, -0.166666552f, 0.00833218265f, -0.000195170229f);
    f32v cos = POLYNOMIAL(z, 1, -0.5f, 0.0416666232f, -0.00138867751f, 2.43906234e-05f);
    f32v result = (f32v)((u32v)select_f32((quadrant & 1) != 0, cos, sin) ^ (quadrant >> 1 << 31));
    if (!ACROSS_LANES(i32, and_i32, small)[0])
        EACH_LANE if (!small[lane]) result[lane] = turns ? __builtin_cosf(x[lane]) : __builtin_sinf(x[lane]);
    return result;
}

INLINE f32v sin_f32(f32v x) { return sine(x, 0); }
INLINE f32v cos_f32(f32v x) { return sine(x, 1); }
