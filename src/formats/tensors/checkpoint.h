/* An open checkpoint: its files, and where each tensor lies in them. It never changes once open. */
#ifndef HR_FORMATS_TENSORS_CHECKPOINT_H
#define HR_FORMATS_TENSORS_CHECKPOINT_H

#include "base/array.h"
#include "call/call.h"
#include "formats/tensors/block_table.h"
#include "formats/tensors/dtype.h"
#include "source/probes.h"

struct hr_entry {
    hr_tensor tensor;
    hr_file *file;
    uint64_t bits; /* of an element */
    struct hr_tensor_blocks blocks;
};

struct hr_checkpoint {
    atomic_uint references;
    struct hr_array entries;
    struct hr_array metadata;
    bool has_metadata;
    struct hr_entry **by_name;
    uint64_t size; /* of all its files */
    bool is_model; /* a .npy or .pt file may well be data for a running GPU */
    bool is_sharded;
    bool lacks_shards;
    char warning[640];
    struct hr_call *opening; /* the call that is opening a remote checkpoint, or NULL */
    hr_checkpoint *base;     /* of a view or an outline's shards: the one that has their names */
    const struct hr_outline *outline; /* NULL unless it is one */

    struct hr_array files;  /* of hr_file pointers */
    struct hr_array blocks; /* of pointers to what the entries refer to */
    int64_t *spare_dimensions;
    size_t spare_count;
    char path[];
};

/* NULL if there is no memory. */
hr_checkpoint *hr_checkpoint_new(const char *path);
hr_checkpoint *hr_checkpoint_retain(hr_checkpoint *checkpoint);

static inline struct hr_entry *hr_checkpoint_entries(const hr_checkpoint *checkpoint)
{
    return checkpoint->entries.items;
}

/* What the first request for a checkpoint's file should fetch, or 0 for the usual. */
uint64_t hr_checkpoint_head_size(const char *url);

/* Opens a file, which the checkpoint will close. */
int hr_checkpoint_add_file(hr_checkpoint *checkpoint, const char *path, hr_file **file);

/* The same for a URL that has been probed. */
int hr_checkpoint_add_probed(hr_checkpoint *checkpoint, struct hr_probe *probe, hr_file **file);

/* Adds a handle that has only a name, for a file that does not exist. */
int hr_checkpoint_add_stand_in(hr_checkpoint *checkpoint, const char *path, hr_file **file);

/* Copies the entry and its shape. Its strings must be the checkpoint's already. */
int hr_checkpoint_add_entry(hr_checkpoint *checkpoint, const struct hr_entry *entry);

/* Call it once all entries are added. Fails if two have the same name. */
int hr_checkpoint_sort_names(hr_checkpoint *checkpoint);

#endif
