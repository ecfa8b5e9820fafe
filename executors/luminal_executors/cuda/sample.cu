// Draw one token from each row of logits, with the distribution of the host's sampler, and no sort.
//
// `summarise` spreads over the whole GPU, and finds the peak and the mass of each small group of
// tokens. In `sample` one block then serves a row, and reads only those groups again whose peaks
// matter. Sums have a fixed order, so a seed always gives the same token for the same row.
#include "ptx.cuh"

struct Draw {
    u64 seed;
    f32 temperature; // Zero takes the likeliest.
    i32 top_k;       // Zero keeps all.
    f32 top_p, min_p;
};

struct Draws {
    i32 rows, vocabulary;
    INLINE const Draw &of(const Draws *all, i32 row) { return ((const Draw *)(all + 1))[row]; }
};

// A logit's bits and then its token's, arranged so that the likelier token has the larger rank. Of
// equal logits the first is likelier, and a NaN is above all. No token has the rank 0.
typedef u64 Rank;

INLINE Rank rank_of(f32 logit, i32 token) {
    u32 bits = __float_as_uint(logit + 0.0f); // That turns -0 into 0.
    u32 ordered = logit != logit ? ~0u : bits >> 31 ? ~bits : bits | 1u << 31;
    return (u64)ordered << 32 | ~(u32)token;
}

INLINE i32 token_of(Rank rank) { return ~(u32)rank; }

INLINE f32 logit_of(Rank rank) {
    u32 ordered = rank >> 32;
    return __uint_as_float(ordered >> 31 ? ordered ^ 1u << 31 : ~ordered);
}

INLINE bool is_finite(f32 x) { return (__float_as_uint(x) >> 23 & 0xff) != 0xff; }

// A tile of tokens is dealt out to 32 groups, so that the threads of a warp read neighbours.
constexpr int GROUP = 32, TILE = 32 * GROUP;

INLINE i32 member_of(i32 group, i32 n) { return group / 32 * TILE + group % 32 + 32 * n; }

struct __align__(16) Summary {
    Rank peak; // 0 if the group lies past the vocabulary's end.
    f32 mass;  // Where the peak weighs 1.
};

struct Row {
    const f32 *logits;
    Summary *summaries;
    i32 vocabulary, groups;
    f32 coldness;

    __device__ Row(char *scratch, const Draws *draws, const f32 *all) {
        vocabulary = draws->vocabulary;
        groups = (vocabulary + TILE - 1) / TILE * 32;
        logits = all + (i64)blockIdx.y * vocabulary;
        summaries = (Summary *)scratch + (i64)blockIdx.y * groups;
        f32 temperature = Draws::of(draws, blockIdx.y).temperature;
        coldness = temperature > 0 ? 1 / temperature : 0;
    }

    __device__ __forceinline__ f32 weight(f32 logit, f32 peak) const {
        return is_finite(logit) ? expf((logit - peak) * coldness) : 0;
    }

    // All loads start before the first is used.
    template <class Visit> __device__ __forceinline__ void each(i32 group, Visit visit) const {
        i32 first = member_of(group, 0);
        if (member_of(group, GROUP - 1) >= vocabulary) {
#pragma unroll 1
            for (i32 token = first; token < vocabulary; token += 32) visit(logits[token], token);
            return;
        }
        f32 members[GROUP];
#pragma unroll
        for (int n = 0; n < GROUP; n++) members[n] = (logits + first)[32 * n];
#pragma unroll
        for (int n = 0; n < GROUP; n++) visit(members[n], first + 32 * n);
    }
};

extern "C" __global__ void __launch_bounds__(64, 1)
    summarise(Call *call, char *scratch, const Draws *draws, const f32 *logits) {
    if (blockIdx.y >= draws->rows) return;
    const Row row(scratch, draws, logits);
    for (i32 group = blockIdx.x * blockDim.x + threadIdx.x; group < row.groups;
         group += gridDim.x * blockDim.x) {
        Summary summary = {0, 0};
        row.each(group, [&](f32 logit, i32 token) {
            Rank rank = rank_of(logit, token);
            if (rank > summary.peak) summary.peak = rank;
        });
        f32 peak = logit_of(summary.peak);
        if (row.coldness > 0)
            row.each(group, [&](f32 logit, i32) { summary.mass += row.weight(logit, peak); });
        row.summaries[group] = summary;
    }
}

// Every thread of the block gets the result. A block has at most 32 warps.
template <class T, class Join> INLINE T across_block(T value, Join join) {
    T *of_warps = (T *)shared_memory();
    u32 lane = threadIdx.x % 32;
    auto across_warp = [&] {
#pragma unroll
        for (int step = 16; step; step /= 2) value = join(value, __shfl_xor_sync(~0u, value, step));
    };
    across_warp();
    if (blockDim.x == 32) return value;
    if (lane == 0) of_warps[threadIdx.x / 32] = value;
    __syncthreads();
    value = lane < blockDim.x / 32 ? of_warps[lane] : 0;
    __syncthreads();
    across_warp();
    return value;
}

template <class T> INLINE T total(T value) {
    return across_block(value, [](T a, T b) { return a + b; });
}

INLINE u64 largest(u64 value) {
    return across_block(value, [](u64 a, u64 b) { return a > b ? a : b; });
}

// A race picks in proportion to weight: the largest weight over an exponential variate wins. Unlike
// a running sum, it is as exact for the lightest as for the heaviest.
struct Race {
    u64 seed, best;

    __device__ __forceinline__ void enter(u32 number, f32 weight) {
        if (!(weight > 0)) return;
        u64 bits = seed + number * 0x9e3779b97f4a7c15ull; // SplitMix64.
        bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ull;
        bits = (bits ^ bits >> 27) * 0x94d049bb133111ebull;
        f32 uniform = (f32)((bits ^ bits >> 31) | 1) * 0x1p-64f;
        u64 entry = (u64)(__float_as_uint(weight / fabsf(log1pf(-uniform))) + 1) << 32 | number;
        if (entry > best) best = entry;
    }

    __device__ __forceinline__ i32 winner() const { return (u32)largest(best); }
};

// Each race of a draw takes its own 2^32 numbers of the seed's stream.
INLINE Race next_race(u64 &seed) { return {seed += 0x9e3779b97f4a7c15ull << 32, 0}; }

// A rank that exactly `count` tokens are above, by bisection. It must be fewer than all.
INLINE Rank cut_after(const Row &row, i32 count, Rank top) {
    for (Rank low = 0, high = top;;) {
        Rank middle = low + (high - low) / 2;
        i32 above = 0;
        for (i32 group = threadIdx.x; group < row.groups; group += blockDim.x)
            above += row.summaries[group].peak > middle;
        above = total(above);
        if (above <= count) { // Otherwise the peaks alone are too many, and no logit is read.
            above = 0;
            for (i32 group = threadIdx.x; group < row.groups; group += blockDim.x)
                if (row.summaries[group].peak > middle)
                    row.each(group, [&](f32 x, i32 token) { above += rank_of(x, token) > middle; });
            above = total(above);
        }
        if (above == count) return middle;
        (above > count ? low : high) = middle;
    }
}

// The mass of the tokens above `cut`. Each group enters the race with its share.
INLINE f32 weigh(const Row &row, Rank cut, f32 top, Race &race) {
    f32 sum = 0;
    for (i32 group = threadIdx.x; group < row.groups; group += blockDim.x) {
        Summary summary = row.summaries[group];
        f32 mass = 0;
        if (cut == 0)
            mass = summary.mass * row.weight(logit_of(summary.peak), top);
        else if (summary.peak > cut)
            row.each(group, [&](f32 logit, i32 token) {
                if (rank_of(logit, token) > cut) mass += row.weight(logit, top);
            });
        race.enter(group, mass);
        sum += mass;
    }
    return total(sum);
}

INLINE i32 draw_member(const Row &row, i32 group, Rank cut, f32 top, Race race) {
    i32 token = member_of(group, threadIdx.x);
    if (threadIdx.x < GROUP && token < row.vocabulary && rank_of(row.logits[token], token) > cut)
        race.enter(token, row.weight(row.logits[token], top));
    return race.winner();
}

// Top-p and min-p go by rejection: a draw from the tail also rules out all that weigh less.
INLINE i32 choose(const Row &row, Draw draw) {
    Rank peak = 0;
    for (i32 group = threadIdx.x; group < row.groups; group += blockDim.x)
        if (row.summaries[group].peak > peak) peak = row.summaries[group].peak;
    peak = largest(peak);
    f32 top = logit_of(peak);
    if (!is_finite(top)) return -1;
    if (row.coldness == 0) return token_of(peak);

    Rank cut = 0 < draw.top_k && draw.top_k < row.vocabulary ? cut_after(row, draw.top_k, peak) : 0;
    Race groups = next_race(draw.seed);
    f32 head = draw.top_p * weigh(row, cut, top, groups);
    for (;;) {
        i32 token = draw_member(row, groups.winner(), cut, top, next_race(draw.seed));
        f32 logit = row.logits[token];
        bool heavy = row.weight(logit, top) >= draw.min_p;
        if (logit == top || (heavy && draw.top_p >= 1)) return token;
        cut = rank_of(logit, 0);
        groups = next_race(draw.seed);
        if (weigh(row, cut, top, groups) < head && heavy) return token;
    }
}

// A row whose largest logit is not finite gets -1.
extern "C" __global__ void __launch_bounds__(1024, 1)
    sample(Call *call, char *scratch, const Draws *draws, const f32 *logits, i32 *tokens) {
    if (blockIdx.x > 0 || blockIdx.y >= draws->rows) return;
    i32 token = choose(Row(scratch, draws, logits), Draws::of(draws, blockIdx.y));
    if (threadIdx.x == 0) tokens[blockIdx.y] = token;
}
