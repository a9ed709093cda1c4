/* Chooses a folder's checkpoint by the names of its files. Errors give the cause alone. */
#ifndef HR_FORMATS_TENSORS_CHOICE_H
#define HR_FORMATS_TENSORS_CHOICE_H

#include <limits.h>
#include <stddef.h>

/* Zero at first. */
struct hr_choice {
    unsigned best; /* the greatest preference so far */
    size_t count;  /* of the names with that preference */
    char name[NAME_MAX + 1];
};

/* Takes a name into a struct hr_choice. It gives 0, to suit hr_visit_folder. */
int hr_choice_consider(void *argument, const char *name);

/* Fails unless the names have shown just one checkpoint. */
int hr_choice_check(const struct hr_choice *choice);

#endif
