/* Preloaded into llama-server, this makes each batch last as long as it would on a GPU. See pace.py. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <time.h>

/* The layout of llama_batch in llama.h. */
struct batch {
    int32_t tokens;
    void *arrays[6];
};

int32_t llama_decode(void *context, struct batch batch) {
    int32_t (*decode)(void *, struct batch) = dlsym(RTLD_NEXT, "llama_decode");
    struct timespec due;
    clock_gettime(CLOCK_MONOTONIC, &due);
    int32_t status = decode(context, batch);
    if (status == 0) {
        int64_t nanoseconds = due.tv_nsec + 1e9 / WRITTEN_PER_SECOND + 1e9 * batch.tokens / READ_PER_SECOND;
        due.tv_sec += nanoseconds / 1000000000;
        due.tv_nsec = nanoseconds % 1000000000;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
    }
    return status;
}
