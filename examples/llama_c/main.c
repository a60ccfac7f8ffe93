/* Continues a prompt with the likeliest tokens: generate MODEL.gguf COUNT TOKEN...
 * With LOGITS set in the environment, it writes each step's logits to that file. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "llama_step.h"
#include "model.h"

enum { VOCABULARY = sizeof PIECES / sizeof *PIECES };

static void require(int holds, const char *otherwise) {
    if (holds) return;
    fprintf(stderr, "%s\n", otherwise);
    exit(1);
}

static void *packed_weights(const char *path) {
    int descriptor = open(path, O_RDONLY);
    require(descriptor >= 0, "The model can't be opened.");
    require(lseek(descriptor, 0, SEEK_END) == FILE_BYTES, "This isn't the model that was exported.");
    char *file = mmap(NULL, FILE_BYTES, PROT_READ, MAP_SHARED, descriptor, 0);
    void *packed = malloc(llama_step_packed_size());
    require(file != MAP_FAILED && packed, "There isn't enough memory.");
    require(llama_step_pack(WEIGHTS(file), packed, NULL) == LW_OK, "This CPU can't run the library.");
    munmap(file, FILE_BYTES);
    close(descriptor);
    return packed;
}

int main(int argc, char **argv) {
    static int64_t tokens[CONTEXT];
    static float logits[VOCABULARY];
    require(argc > 3 && argc - 3 <= CONTEXT, "Usage: generate MODEL.gguf COUNT TOKEN...");
    int64_t start = 0, count = argc - 3;
    for (int at = 0; at < count; at++) tokens[at] = atol(argv[3 + at]);

    void *packed = packed_weights(argv[1]);
    uint16_t *cache = calloc(CACHE_ELEMENTS, sizeof *cache);
    FILE *record = getenv("LOGITS") ? fopen(getenv("LOGITS"), "wb") : NULL;
    require(cache != NULL, "There isn't enough memory.");
    for (long left = atol(argv[2]); left > 0; left--) {
        require(start + count <= CONTEXT, "\nThe context is full.");
        int status = llama_step(packed, CACHES(cache), tokens, start, logits, count, NULL);
        require(status == LW_OK, status == LW_ERROR_INDEX ? "A token is out of range." : "The step failed.");
        if (record) fwrite(logits, sizeof logits, 1, record);
        int best = 0;
        for (int token = 1; token < VOCABULARY; token++) best = logits[token] > logits[best] ? token : best;
        if (IS_END(best)) break;
        fputs(PIECES[best], stdout);
        fflush(stdout);
        start += count, count = 1, tokens[0] = best;
    }
    puts("");
    return 0;
}
