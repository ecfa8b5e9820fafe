/* Add to each lane of `sum` the products of all that the same lane of `a` and `b` holds.
 *
 * Without the instruction, each is spelled out: the compiler never asks for it there, but its tests do.
 */
#pragma once
#include "arithmetic.h"

#define INTO(sum, instruction, a, b) ({ __asm__(instruction " %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b)); sum; })
#define SIGNED_PART(x, bits, n) ((i32v)(x << (32 - bits * (n + 1))) >> (32 - bits))

INLINE f32v dot_bf16(u32v a, u32v b, f32v sum) {
#if defined(AVX512) && defined(__AVX512BF16__)
    return INTO(sum, "vdpbf16ps", a, b);
#else
    sum = fma_f32((f32v)(a & 0xffff0000), (f32v)(b & 0xffff0000), sum);
    return fma_f32((f32v)(a << 16), (f32v)(b << 16), sum);
#endif
}

INLINE i32v dot_int16(u32v a, u32v b, i32v sum) {
#if defined(AVX512) && defined(__AVX512VNNI__)
    return INTO(sum, "vpdpwssd", a, b);
#elif defined(AVX512) || defined(AVX2)
    i32v products; /* One statement, or GCC would keep more products than there are registers. */
    __asm__("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sum), "=&v"(products) : "v"(a), "v"(b));
    return sum;
#else
    for (int n = 0; n < 2; n++) sum = fma_i32(SIGNED_PART(a, 16, n), SIGNED_PART(b, 16, n), sum);
    return sum;
#endif
}

/* The bytes of `a` are unsigned. */
INLINE i32v dot_int8(u32v a, u32v b, i32v sum) {
#if defined(AVX512) && defined(__AVX512VNNI__)
    return INTO(sum, "vpdpbusd", a, b);
#else
    for (int n = 0; n < 4; n++) sum = fma_i32((i32v)(a >> 8 * n & 255), SIGNED_PART(b, 8, n), sum);
    return sum;
#endif
}

/* Without VNNI, x86 sums each two products in 16 bits, and larger bytes would overflow those. */
#if defined(AVX512) || defined(AVX2)
INLINE i32v dot_int7(u32v a, u32v b, i32v sum) {
    i32v products;
    __asm__("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
            : "+v"(sum), "=&v"(products) : "v"(a), "v"(b), "vm"(splat_u32(0x10001)));
    return sum;
}

/* Sixteen such small products fit in each half of a lane, so the halves are added only at the end. */
INLINE i32v dot_int4(u32v a, u32v b, i32v halves) {
    i32v products;
    __asm__("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0" : "+v"(halves), "=&v"(products) : "v"(a), "v"(b));
    return halves;
}
INLINE i32v finish_int4(i32v halves) {
    __asm__("vpmaddwd %1, %0, %0" : "+v"(halves) : "vm"(splat_u32(0x10001)));
    return halves;
}
#else
#define dot_int7 dot_int8
#define dot_int4 dot_int8
#define finish_int4(sum) sum
#endif

/* The signs of `a` move to `b`, which can take them because it holds no -128. */
INLINE i32v dot_signed(u32v a, u32v b, i32v sum) {
    typedef int8_t bytes __attribute__((vector_size(4 * LANES)));
    bytes negative = (bytes)a < 0;
#ifdef AVX2
    u32v magnitudes, turned;
    __asm__("vpabsb %1, %0" : "=x"(magnitudes) : "x"(a));
    __asm__("vpsignb %2, %1, %0" : "=x"(turned) : "x"(b), "x"(a));
    return dot_int7(magnitudes, turned, sum);
#else
    return dot_int7((u32v)(((bytes)a ^ negative) - negative), (u32v)(((bytes)b ^ negative) - negative), sum);
#endif
}
