/* A stable sort of indices, by keys that order as unsigned integers. */
#pragma once
#include "kernel.h"

struct entry {
    uint64_t key;
    int64_t index;
};

/* Both zeros get one key, and NaN the greatest. */
INLINE uint64_t key_of_f32(f32 x) {
    union { f32 value; i32 bits; } u = {x + 0.0f};
    return x != x ? UINT32_MAX : (u32)(u.bits < 0 ? ~u.bits : u.bits ^ INT32_MIN);
}
INLINE uint64_t key_of_f64(f64 x) {
    union { f64 value; i64 bits; } u = {x + 0.0};
    return x != x ? UINT64_MAX : (u64)(u.bits < 0 ? ~u.bits : u.bits ^ INT64_MIN);
}
INLINE uint64_t key_of_u64(u64 x) { return x; }
INLINE uint64_t key_of_i64(i64 x) { return (u64)x ^ (u64)INT64_MIN; }

static void insertion_sort(struct entry *entries, int64_t count) {
    for (int64_t i = 1, j; i < count; i++) {
        struct entry moving = entries[i];
        for (j = i; j > 0 && entries[j - 1].key > moving.key; j--) entries[j] = entries[j - 1];
        entries[j] = moving;
    }
}

/* One byte at a time from the lowest, skipping those in which all keys agree. */
static struct entry *radix_sort(struct entry *from, struct entry *to, int64_t count) {
    uint64_t differing = 0;
    for (int64_t i = 1; i < count; i++) differing |= from[i].key ^ from[0].key;
    for (int shift = 0; shift < 64; shift += 8) {
        if (!(differing >> shift & 255)) continue;
        int64_t next[257] = {0};
        for (int64_t i = 0; i < count; i++) next[(from[i].key >> shift & 255) + 1]++;
        for (int digit = 1; digit < 256; digit++) next[digit] += next[digit - 1];
        for (int64_t i = 0; i < count; i++) to[next[from[i].key >> shift & 255]++] = from[i];
        struct entry *spare = from;
        from = to, to = spare;
    }
    return from;
}

/* `entries` has `count` keys, and room for as many again. */
static void sort_entries(struct entry *entries, int64_t count, int64_t *order) {
    if (count <= 64) insertion_sort(entries, count);
    else entries = radix_sort(entries, entries + count, count);
    for (int64_t i = 0; i < count; i++) order[i] = entries[i].index;
}
