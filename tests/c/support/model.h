/* Tensors of random bytes, and a folder to save them in. */
#ifndef TESTS_SUPPORT_MODEL_H
#define TESTS_SUPPORT_MODEL_H

#include "headrace/tensors.h"
#include "support/gpu.h"

#define MAX_TEST_TENSORS 24

struct model {
    hr_contents contents;
    hr_tensor tensors[MAX_TEST_TENSORS];
    char names[MAX_TEST_TENSORS][8];
    int64_t lengths[MAX_TEST_TENSORS];
    struct memory memory[MAX_TEST_TENSORS];
    char *bytes[MAX_TEST_TENSORS]; /* as they were when it was made */
    uint64_t nbytes;
};

/* Each tensor has an allocation of its own; MEMORY_KIND_COUNT mixes the kinds. */
struct model *model_create(uint64_t *random, size_t count, size_t largest, enum memory_kind kind);
void model_free(struct model *model);

/* Loads all of the checkpoint into new memory, which must then hold the model's bytes. */
hr_report model_load(const struct model *model, const char *path, enum memory_kind kind);

/* A new, empty folder in the working directory, and the path of "model" in it. */
struct place {
    char folder[32];
    char path[48];
};

struct place place_create(void);
void place_destroy(const struct place *place);

#endif
