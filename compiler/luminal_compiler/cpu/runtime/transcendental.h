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

/* For x <= 0, in half the instructions. What would be subnormal is zero. */
INLINE f32v exp_nonpositive_f32(f32v x) {
    x = at_least_f32(x, splat_f32(-88));
    f32v biased = fma_f32(x, splat_f32(1.44269504f), splat_f32(ROUNDER + 127)), n = biased - (ROUNDER + 127);
    f32v r = fma_f32(n, splat_f32(-1.42860677e-6f), fma_f32(n, splat_f32(-0.693145752f), x));
    f32v p = POLYNOMIAL(r, 1, 1, 0.5f, 0.16666539f, 0.0416662693f, 0.00836712308f, 0.00139473646f);
    return p * (f32v)((u32v)biased << 23);
}

/* 1 + eˣ, as a sigmoid has it: nothing small matters, so neither does underflow. The power of two
 * is halved and the polynomial doubled, or it would overflow too soon. */
INLINE f32v one_plus_exp_f32(f32v x) {
    x = clamp(x, -20, 89);
    f32v biased = fma_f32(x, splat_f32(1.44269504f), splat_f32(ROUNDER + 126)), n = biased - (ROUNDER + 126);
    f32v r = fma_f32(n, splat_f32(-0.693147182f), x);
    f32v p = POLYNOMIAL(r, 2, 1.9999994f, 0.999982953f, 0.333352745f, 0.0837961957f, 0.0165805537f);
    return fma_f32(p, (f32v)((u32v)biased << 23), splat_f32(1));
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

/* An odd function that tends to 1: `x + x·near` within ±`edge`, and `far` beyond. Each `far` is 1
 * minus something small, so that GELU's 1 + erf(x) keeps its digits. */
INLINE f32v odd(f32v x, float edge, f32v near, f32v far) {
    f32v size = abs_f32(x), result = select_f32(size < edge, fma_f32(size, near, size), far);
    return (f32v)((i32v)result | sign_f32(x));
}

INLINE f32v erf_f32(f32v x) {
    f32v z = x * x, t = at_most_f32(abs_f32(x), splat_f32(3.92f)) - 1;
    f32v near = POLYNOMIAL(z, 0.128379121f, -0.37612322f, 0.112801455f, -0.0267102756f,
                           0.00491627585f, -0.000562592351f);
    f32v root = POLYNOMIAL(t, 0.793580174f, -0.261779368f, -0.040445935f, 0.0186393131f,
                           0.00281818863f, -0.00157116109f, 0.000151155633f); /* (1 - erf)^(1/8) */
    root *= root, root *= root;
    return odd(x, 1, near, fma_f32(-root, root, splat_f32(1)));
}

INLINE f32v tanh_f32(f32v x) {
    f32v z = x * x, e = exp_nonpositive_f32(-2 * abs_f32(x));
    f32v near = POLYNOMIAL(z, -2.89880724e-08f, -0.333329588f, 0.133254051f, -0.0533443838f,
                           0.019582808f, -0.00471618026f);
    return odd(x, 0.75f, near, fma_f32(e / (1 + e), splat_f32(-2), splat_f32(1)));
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
