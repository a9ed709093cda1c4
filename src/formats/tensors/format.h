/* What differs between the formats of tensor files. format.c has the table. */
#ifndef HR_FORMATS_TENSORS_FORMAT_H
#define HR_FORMATS_TENSORS_FORMAT_H

#include "base/text.h"
#include "formats/tensors/checkpoint.h"

struct hr_tensor_format {
    /* Adds the tensors in one file's header. NULL if the format can only be written. */
    int (*read)(hr_checkpoint *checkpoint, hr_file *file);
    /* Fails for contents that the format cannot hold. It may be NULL. */
    int (*check)(const hr_contents *contents);
    /* Adds the header, padded to a multiple of `alignment`. NULL if the format has none. */
    int (*write)(struct hr_text *header, const hr_contents *contents,
                 const hr_tensor *const *tensors, size_t count, size_t alignment);
    size_t alignment; /* the least that the start of the data needs */
    bool has_one_tensor;
    /* A path may also name an index of such files, or a folder; see names.h. */
    bool has_index;
    /* Each tensor has a header of its own, and torch_writer.h checks and frames them. */
    bool is_archive;
};

/* NULL if there is no such format. */
const struct hr_tensor_format *hr_tensor_format(hr_format format);

/* For a format's check: sorts the names, and fails if a `what` has the name of another. */
int hr_check_distinct(const char **names, size_t count, const char *what);

#endif
