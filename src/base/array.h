/* An array that grows. */
#ifndef HR_BASE_ARRAY_H
#define HR_BASE_ARRAY_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

/* Zero at first; free `items`. */
struct hr_array {
    void *items;
    size_t count;
    size_t capacity;
};

/* Returns room for one more item, which moves at the next call. NULL if there is no memory. */
static inline void *hr_array_add(struct hr_array *array, size_t item_size)
{
    if (array->count == array->capacity) {
        size_t capacity = (2 * array->capacity) + 4;
        void *grown = reallocarray(array->items, capacity, item_size);
        if (grown == NULL) {
            return NULL;
        }
        array->items = grown;
        array->capacity = capacity;
    }
    return (char *)array->items + (array->count++ * item_size);
}

/* Adds a copy of an item that does not lie in the array. Errors: -ENOMEM. */
static inline int hr_array_append(struct hr_array *array, const void *item, size_t item_size)
{
    void *place = hr_array_add(array, item_size);
    if (place == NULL) {
        return hr_fail_no_memory();
    }
    memcpy(place, item, item_size);
    return 0;
}

/* For an array of pointers. False if `pointer` is NULL or there is no memory. */
static inline bool hr_array_add_pointer(struct hr_array *array, void *pointer)
{
    void **place = pointer != NULL ? (void **)hr_array_add(array, sizeof *place) : NULL;
    if (place != NULL) {
        *place = pointer;
    }
    return place != NULL;
}

/* For an array that owns its pointers. Takes over `memory`, which may be a failed allocation. */
static inline int hr_array_keep(struct hr_array *array, void *memory)
{
    if (!hr_array_add_pointer(array, memory)) {
        free(memory);
        return hr_fail_no_memory();
    }
    return 0;
}

/* Frees such an array, with all that it has kept. */
static inline void hr_array_free_kept(struct hr_array *array)
{
    for (size_t i = 0; i < array->count; i++) {
        free(((void **)array->items)[i]);
    }
    free(array->items);
    *array = (struct hr_array){0};
}

/* Sorts the items from `first` on. */
static inline void hr_array_sort(const struct hr_array *array, size_t first, size_t item_size,
                                 int (*compare)(const void *, const void *))
{
    if (array->count > first) {
        qsort((char *)array->items + (first * item_size), array->count - first, item_size, compare);
    }
}

#endif
