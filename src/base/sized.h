/*
 * Public structs that start with their size. The caller's may be from older or newer headers than
 * ours, so the library works on a copy of its own and crosses over only here.
 *
 * To grow one, append a member whose default is zero, and leave no padding around it: an older
 * library takes any other byte in the part that it does not know as a demand that it cannot meet.
 */
#ifndef HR_BASE_SIZED_H
#define HR_BASE_SIZED_H

#include <stddef.h>

struct hr_sized_type {
    const char *name;
    const char *initialiser;
    size_t first_size; /* in the release that introduced it */
    size_t size;
    const void *defaults; /* NULL for a struct that is only written */
};

extern const struct hr_sized_type hr_sized_batches;
extern const struct hr_sized_type hr_sized_columnar_options;
extern const struct hr_sized_type hr_sized_contents;
extern const struct hr_sized_type hr_sized_csv_options;
extern const struct hr_sized_type hr_sized_explanation;
extern const struct hr_sized_type hr_sized_file_list;
extern const struct hr_sized_type hr_sized_input;
extern const struct hr_sized_type hr_sized_options;
extern const struct hr_sized_type hr_sized_pack_summary;
extern const struct hr_sized_type hr_sized_ranges;
extern const struct hr_sized_type hr_sized_replica;
extern const struct hr_sized_type hr_sized_report;
extern const struct hr_sized_type hr_sized_tensor;
extern const struct hr_sized_type hr_sized_tensor_read;

/* Fails if `given` is NULL, or has a size that no release can have. */
int hr_sized_check(const struct hr_sized_type *type, const void *given);

/*
 * Fills `copy`, which gets our size and the default of each member that `given` lacks. Fails as
 * hr_sized_check does, and if `given` sets a member that we lack.
 */
int hr_sized_read(const struct hr_sized_type *type, const void *given, void *copy);

/* The same for an element of an array, whose stride is the size in its first element. */
int hr_sized_read_at(const struct hr_sized_type *type, const void *array, size_t index, void *copy);

/* Writes the members that both have into `given`, which has been checked and keeps its size. */
void hr_sized_write(const struct hr_sized_type *type, const void *copy, void *given);

#endif
