// A block sorts indices by keys that order as unsigned integers. Equal keys keep their order.
#pragma once
#include "kernel.cuh"

struct Entry {
    u64 key;
    i64 index;
};

// Both zeros get one key, and NaN the greatest.
INLINE u64 key_of(f64 x) {
    const i64 bits = __double_as_longlong(x + 0.0);
    return x != x ? ~0ull : bits < 0 ? ~bits : bits ^ 1ull << 63;
}
INLINE u64 key_of(f32 x) { return key_of((f64)x); }
INLINE u64 key_of(u64 x) { return x; }
template <class T> INLINE u64 key_of(T x) { return (u64)(i64)x ^ 1ull << 63; }

// A bitonic network whose every exchange puts the lesser first, so that any `count` will do.
template <int THREADS> INLINE void sort_entries(Entry *entries, i64 count, i64 *order) {
    for (i64 run = 2; run < 2 * count; run *= 2)
        for (i64 distance = run / 2; distance; distance /= 2) {
            __syncthreads();
            for (i64 low = threadIdx.x; low < count; low += THREADS) {
                const i64 high = low ^ (2 * distance == run ? run - 1 : distance);
                if (high < low || high >= count) continue;
                const Entry a = entries[low], b = entries[high];
                if (a.key > b.key || (a.key == b.key && a.index > b.index))
                    entries[low] = b, entries[high] = a;
            }
        }
    __syncthreads();
    for (i64 n = threadIdx.x; n < count; n += THREADS) order[n] = entries[n].index;
    __syncthreads();
}
