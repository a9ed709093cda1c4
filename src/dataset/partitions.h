/* Hive's partitions: a folder named key=value gives the files below it a constant column. */
#ifndef HR_DATASET_PARTITIONS_H
#define HR_DATASET_PARTITIONS_H

#include "columnar/zone.h"
#include "input/origin.h"
#include "table/schema.h"

struct hr_partition_value {
    uint32_t key;
    char *text; /* NULL for a null */
    size_t size;
    int64_t integer; /* if the text is one */
};

struct hr_partition {
    char *folders;
    struct hr_array values;
};

/* Zeroed, it is empty. */
struct hr_partitions {
    struct hr_schema keys; /* each with the narrowest type that loses none of its text */
    struct hr_array files; /* of struct hr_partition */
};

/* The folders of a path that lie below its root. The caller frees them. NULL without memory. */
char *hr_partition_folders(const struct hr_origin *origin);

/* Adds the next file. It takes over `folders`, which may be a failed allocation. */
int hr_partitions_add(struct hr_partitions *partitions, char *folders);

static inline const struct hr_partition *hr_partition_of(const struct hr_partitions *partitions,
                                                         size_t file)
{
    return (const struct hr_partition *)partitions->files.items + file;
}

/* HR_NO_FIELD if there is no such key. */
uint32_t hr_partitions_find(const struct hr_partitions *partitions, const char *name);

/* NULL for a null, and for a key that it lacks. */
const struct hr_partition_value *hr_partition_value(const struct hr_partition *partition,
                                                    uint32_t key);

/* Adds the zone of a column that has only this value, or only nulls. */
int hr_partition_add_zone(const struct hr_partition_value *value, struct hr_type type,
                          struct hr_array *zones);

void hr_partitions_free(struct hr_partitions *partitions);

#endif
