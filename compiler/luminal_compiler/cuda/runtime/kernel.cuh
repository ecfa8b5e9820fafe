// What every generated kernel includes.
#pragma once
#include "elements.cuh"

// A kernel whose indices all fit declares a narrower one of its own.
typedef i64 Index;

template <class A, class B> INLINE auto least(A a, B b) -> decltype(a + b) { return a < b ? a : b; }
template <class A, class B> INLINE auto greatest(A a, B b) -> decltype(a + b) { return a > b ? a : b; }

// Where neither is negative.
template <class A, class B> INLINE auto quot(A a, B b) -> decltype(a + b) { return wrapping(a) / wrapping(b); }
template <class A, class B> INLINE auto rem(A a, B b) -> decltype(a + b) { return wrapping(a) % wrapping(b); }

// A dynamic divisor is zero only where the tensor is empty and the result goes unused.
template <class A, class B> INLINE auto floor_div(A a, B b) -> decltype(a + b) {
    return b > 0 ? a / b - (a % b < 0) : 0;
}
template <class A, class B> INLINE auto floor_mod(A a, B b) -> decltype(a + b) {
    return a - floor_div(a, b) * b;
}

// Neighbouring elements, which one instruction moves 16 bytes of.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
    T at[N];
};

template <int BYTES> struct Bits { typedef Pack<u32, BYTES / 4> Type; };
template <> struct Bits<2> { typedef u16 Type; };
template <> struct Bits<1> { typedef u8 Type; };

template <int N, class T> INLINE Pack<T, N> load(const T *from) {
    const auto bits = *(const typename Bits<N * sizeof(T)>::Type *)from;
    Pack<T, N> pack;
    memcpy(&pack, &bits, sizeof pack);
    return pack;
}

template <int N, class T> INLINE void store(T *to, const Pack<T, N> &pack) {
    typename Bits<N * sizeof(T)>::Type bits;
    memcpy(&bits, &pack, sizeof pack);
    *(decltype(bits) *)to = bits;
}

template <class T, class U> INLINE void fill(T &one, U value) { one = value; }
template <class T, int N, class U> INLINE void fill(T (&many)[N], U value) {
#pragma unroll
    for (int n = 0; n < N; n++) fill(many[n], value);
}

template <class T> INLINE void add_atomically(T *to, T x) { atomicAdd(to, x); }
INLINE void add_atomically(i64 *to, i64 x) { atomicAdd((u64 *)to, (u64)x); }

// Move `sums` into `bank`. A float32 total that dwarfs its terms would drop their digits.
INLINE void set_aside(f32 &bank, f32 &sums) { bank += sums, sums = 0; }
template <class T, int N> INLINE void set_aside(T (&bank)[N], T (&sums)[N]) {
#pragma unroll
    for (int n = 0; n < N; n++) set_aside(bank[n], sums[n]);
}

// A thread keeps a bad index to itself until it ends: a branch here would hold up its loads.
struct Fault {
    i64 index = 0, limit = -1;
};

// An index from data. A bad one fails the call, and is 0 until then.
template <class T> INLINE i64 checked(Fault &fault, T index, i64 limit, bool in_use) {
    const bool good = (u64)index < (u64)limit;
    if (in_use && !good) fault = {(i64)index, limit};
    return good ? index : 0;
}

INLINE void report(Call *call, const Fault &fault) {
    if (fault.limit >= 0 && !atomicExch(&call->faulted, 1ull))
        call->bad_index = fault.index, call->index_limit = fault.limit;
}

template <class T> INLINE T from_lane_across(T x, int distance) {
    if constexpr (sizeof(T) < 4) return __shfl_xor_sync(~0u, (i32)x, distance);
    else return __shfl_xor_sync(~0u, x, distance);
}

// Each team has `SIZE` threads, `APART` from each other. Its first gets the totals of them all.
template <int SIZE, int APART, int N, class T, class Combine>
INLINE void gather_totals(T (&totals)[N], T *room, Combine combine) {
#pragma unroll
    for (int distance = APART; distance < APART * SIZE && distance < 32; distance *= 2)
#pragma unroll
        for (int n = 0; n < N; n++)
            totals[n] = combine(totals[n], from_lane_across(totals[n], distance));
    if constexpr (SIZE > 1 && APART * SIZE > 32) {
        constexpr int LANES = APART < 32 ? APART : 32, WARPS = APART * SIZE / 32;
        const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32;
        T *const own = room + warp * N * LANES + lane;
        const bool first = threadIdx.x / APART % SIZE == 0;
        if (lane < LANES && !first)
#pragma unroll
            for (int n = 0; n < N; n++) own[n * LANES] = totals[n];
        __syncthreads();
        if (first)
#pragma unroll 4
            for (int other = APART / LANES; other < WARPS; other += APART / LANES)
#pragma unroll
                for (int n = 0; n < N; n++)
                    totals[n] = combine(totals[n], own[(other * N + n) * LANES]);
        __syncthreads();
    }
}

// Every lane gets it.
INLINE i64 least_in_warp(i64 x) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) x = least(x, from_lane_across(x, distance));
    return x;
}
INLINE i64 greatest_in_warp(i64 x) { return -least_in_warp(-x); }

// The last block can read what the others wrote before they arrived. It leaves `arrivals` zero.
INLINE bool last_to_arrive(u32 *arrivals, u32 blocks) {
    __threadfence();
    __syncthreads();
    const bool last = threadIdx.x == 0 && atomicInc(arrivals, blocks - 1) == blocks - 1;
    __threadfence();
    return __syncthreads_or(last);
}
