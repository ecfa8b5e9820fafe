/* Run a model once on the files of this folder, in place: driver TENSORS SIZE... */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../../compiler/luminal_compiler/cpu/runtime/call.h"

double luminal_arena_bytes(const struct call *call);
void luminal_run(struct call *call);

static char *map(const char *name) {
    int file = open(name, O_RDWR);
    return mmap(0, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
}

int main(int count, char **arguments) {
    char *tensors[256], name[32];
    int64_t sizes[16];
    for (int i = 0; i < atoi(arguments[1]); i++) sprintf(name, "tensor%d", i), tensors[i] = map(name);
    for (int i = 2; i < count; i++) sizes[i - 2] = atoll(arguments[i]);
    struct call call = {.threads = 1, .sizes = sizes, .tensors = tensors, .weights = map("weights.bin")};
    call.arena = aligned_alloc(64, (size_t)luminal_arena_bytes(&call) + 64);
    luminal_run(&call);
    return call.faulted;
}
