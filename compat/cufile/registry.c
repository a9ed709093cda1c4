#include "registry.h"

#include <search.h>

static struct registries all;

static int compare_keys(const void *a, const void *b)
{
    uintptr_t one = ((const struct record *)a)->key;
    uintptr_t other = ((const struct record *)b)->key;
    return (one > other) - (one < other);
}

struct record *registry_find(enum registry registry, uintptr_t key)
{
    struct record **node = tfind(&(struct record){.key = key}, &all.trees[registry], compare_keys);
    return node != NULL ? *node : NULL;
}

bool registry_add(enum registry registry, struct record record)
{
    struct record *copy = malloc(sizeof *copy);
    if (copy == NULL) {
        return false;
    }
    *copy = record;
    if (tsearch(copy, &all.trees[registry], compare_keys) == NULL) {
        free(copy);
        return false;
    }
    return true; /* NOLINT(clang-analyzer-unix.Malloc): the tree has it. */
}

struct record *registry_remove(enum registry registry, uintptr_t key)
{
    struct record *record = registry_find(registry, key);
    if (record != NULL) {
        tdelete(record, &all.trees[registry], compare_keys);
    }
    return record;
}

struct registries registries_take(void)
{
    struct registries taken = all;
    all = (struct registries){0};
    return taken;
}

void record_free(void *record)
{
    if (record != NULL) {
        close_file(&((struct record *)record)->opened);
        hr_deregister(((struct record *)record)->registration);
        free(record);
    }
}

void registries_free(struct registries taken)
{
    for (int i = 0; i < REGISTRY_COUNT; i++) {
        tdestroy(taken.trees[i], record_free);
    }
}
