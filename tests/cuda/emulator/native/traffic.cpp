// Counts what a profiled launch asks of the memory system, so that layouts can be tuned without a
// GPU.
//
// Lanes run one after another here, so a warp's request is put together afterwards: from the nth
// time that each lane ran one instruction since the warp last met. That is exact unless lanes
// diverge.
#include "emulator.h"

#include <stdio.h>
#include <stdlib.h>

namespace emulator::traffic {
namespace {

constexpr unsigned BANKS = 32, WAVE_BYTES = 4 * BANKS, SECTOR_BYTES = 32;

struct Access {
    Place place;
    uintptr_t address;
    unsigned bytes, lane, nth;
    Use use;
};
Access *accesses;
size_t access_count;

// For one instruction: the wavefronts or sectors that it took, and the fewest that its bytes allow.
struct Total {
    Place place;
    const char *kind;
    uint64_t requests, taken, fewest;
} totals[1 << 14];
unsigned total_count;

const char *kind(const Access &access) {
    static const char *kinds[][4] = {{"shared_load", "shared_store", "cp_async", "shared_atomic"},
                                     {"device_load", "device_store", nullptr, "device_atomic"}};
    return kinds[access.address >= DEVICE][access.use];
}

template <class T> int order(T a, T b) { return (a > b) - (a < b); }
int by_instruction(const Access &a, const Access &b) {
    return order(a.place.path, b.place.path) ?: order(kind(a), kind(b));
}

template <bool LANE_FIRST> int compare(const void *left, const void *right) {
    const Access &a = *(const Access *)left, &b = *(const Access *)right;
    const int lanes = order(a.lane, b.lane), times = order(a.nth, b.nth);
    return by_instruction(a, b) ?: LANE_FIRST ? lanes ?: times : times ?: lanes;
}

// The different units of `bytes` that some accesses touch.
struct Units {
    uintptr_t seen[1024];
    unsigned count = 0;

    void add(const Access &access, unsigned bytes) {
        for (uintptr_t unit = access.address / bytes; unit * bytes < access.address + access.bytes;
             unit++) {
            unsigned i = 0;
            while (i < count && seen[i] != unit) i++;
            if (i == count && count < 1024) seen[count++] = unit;
        }
    }
};

// Shared memory serves a whole, half or quarter warp at a time, for accesses of 4, 8 or 16 bytes.
void count_wavefronts(const Access *first, const Access *end, Total &total) {
    const unsigned lanes = first->bytes <= 4 ? LANES : first->bytes <= 8 ? LANES / 2 : LANES / 4;
    while (first < end) {
        Units words;
        for (const unsigned part = first->lane / lanes; first < end && first->lane / lanes == part;
             first++)
            words.add(*first, 4);
        unsigned in_bank[BANKS] = {}, most = 0;
        for (unsigned i = 0; i < words.count; i++)
            if (++in_bank[words.seen[i] % BANKS] > most) most++;
        total.taken += most;
        total.fewest += (4 * words.count + WAVE_BYTES - 1) / WAVE_BYTES;
    }
}

void count_sectors(const Access *first, const Access *end, Total &total) {
    Units sectors, bytes;
    for (; first < end; first++) {
        sectors.add(*first, SECTOR_BYTES);
        bytes.add(*first, 1);
    }
    total.taken += sectors.count;
    total.fewest += (bytes.count + SECTOR_BYTES - 1) / SECTOR_BYTES;
}

Total &total_of(const Access &access) {
    for (unsigned i = 0; i < total_count; i++)
        if (totals[i].place.path == access.place.path && totals[i].kind == kind(access))
            return totals[i];
    if (total_count == sizeof totals / sizeof *totals) fail("too many instructions to profile");
    return totals[total_count++] = {access.place, kind(access)};
}

} // namespace

void record(uintptr_t address, size_t bytes, Use use) {
    if (!accesses) accesses = (Access *)reserve(sizeof(Access) << 30);
    accesses[access_count] = {
        here(), address, (unsigned)bytes, thread % LANES, (unsigned)access_count, use};
    access_count++;
}

void count_warp() {
    Access *const end = accesses + access_count;
    if (!access_count) return;
    qsort(accesses, access_count, sizeof(Access), compare<true>);
    for (Access *at = accesses; at < end; at++)
        at->nth = at > accesses && !by_instruction(at[-1], *at) && at[-1].lane == at->lane
                      ? at[-1].nth + 1
                      : 0;
    qsort(accesses, access_count, sizeof(Access), compare<false>);
    for (Access *first = accesses, *past = first; first < end; first = past) {
        while (past < end && !by_instruction(*first, *past) && past->nth == first->nth) past++;
        Total &total = total_of(*first);
        total.requests++;
        (first->address < DEVICE ? count_wavefronts : count_sectors)(first, past, total);
    }
    access_count = 0;
}

void print() {
    for (unsigned i = 0; i < total_count; i++) {
        const Total &total = totals[i];
        printf("%s %lu %lu %lu %s\t", total.kind, total.requests, total.taken, total.fewest,
               locate(total.place.in_kernel));
    }
    total_count = 0;
    puts("");
}

} // namespace emulator::traffic
