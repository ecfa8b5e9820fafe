// The emulator's process: it reads one launch from each line of its input, and answers with a line.
// A fault ends it, with a report on stderr.
#include "emulator.h"

#include <dlfcn.h>
#include <sanitizer/asan_interface.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

extern "C" const char *__asan_default_options() {
    return "detect_leaks=0:detect_stack_use_after_return=0:detect_odr_violation=0:print_legend=0:"
           "handle_sigill=1:verify_asan_link_order=0";
}

// What `-fsanitize=alignment` calls. Ours also says which thread it was.
struct Mismatch {
    const char *file;
    unsigned line, column;
    const void *type;
    unsigned char log_alignment;
};

extern "C" void __ubsan_handle_type_mismatch_v1_abort(Mismatch *mismatch, uintptr_t address) {
    emulator::require_alignment(address, 1 << mismatch->log_alignment);
}

namespace emulator {

Launch launch;

void *reserve(size_t bytes, uintptr_t at) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED_NOREPLACE : 0);
    void *memory = mmap((void *)at, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (memory == MAP_FAILED) fail("the emulator cannot reserve %zu bytes", bytes);
    return memory;
}

const char *locate(void *pc) {
    static char place[4096];
    __sanitizer_symbolize_pc(pc, "%s:%l", place, sizeof place);
    return place;
}

void print_line(const char *label, void *pc) { fprintf(stderr, "%s %s\n", label, locate(pc)); }

static void print_thread() {
    const Index index = block_index();
    fprintf(stderr, "in thread %u of block (%u, %u)\n", thread, index.x, index.y);
}

void fail(const char *format, ...) {
    va_list values;
    va_start(values, format);
    vfprintf(stderr, format, values);
    fputs("\n", stderr);
    print_thread();
    __sanitizer_print_stack_trace();
    _exit(1);
}

static bool read_launch() {
    char name[256], library[4096];
    size_t device_bytes;
    if (scanf("%zu %u %u %u %u %lu %d %u", &device_bytes, &launch.blocks_x, &launch.blocks_y,
              &launch.threads, &launch.shared_bytes, &launch.seed, &launch.profiled,
              &launch.argument_count) != 8)
        return false;
    for (Span *span = launch.arguments; span < launch.arguments + launch.argument_count; span++)
        if (scanf("%lu %zu %d", &span->address, &span->bytes, &span->read_only) != 3) return false;
    if (scanf("%255s %4095[^\n]", name, library) != 2) return false;
    void *loaded = dlopen(library, RTLD_NOW);
    if (!loaded || !(launch.kernel = dlsym(loaded, name))) fail("%s", dlerror());
    grow_device_memory(device_bytes);
    return true;
}

} // namespace emulator

extern "C" void __asan_on_error() { emulator::print_thread(); }

int main(int, char **arguments) {
    using namespace emulator;
    map_memory(atoi(arguments[1]));
    while (read_launch()) {
        expose_arguments(true);
        run_grid();
        expose_arguments(false);
        traffic::print();
        fflush(stdout);
    }
}
