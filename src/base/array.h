/* An array that grows. */
#ifndef HR_BASE_ARRAY_H
#define HR_BASE_ARRAY_H

#include <stdbool.h>
#include <stdlib.h>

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

/* For an array of pointers. False if `pointer` is NULL or there is no memory. */
static inline bool hr_array_add_pointer(struct hr_array *array, void *pointer)
{
    void **place = pointer != NULL ? (void **)hr_array_add(array, sizeof *place) : NULL;
    if (place != NULL) {
        *place = pointer;
    }
    return place != NULL;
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
