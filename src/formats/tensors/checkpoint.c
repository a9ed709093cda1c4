#include "formats/tensors/checkpoint.h"

#include <stdlib.h>
#include <string.h>

#include "base/location.h"
#include "base/sized.h"
#include "formats/tensors/names.h"
#include "headrace/remote.h"

#define DIMENSIONS_PER_BLOCK 1024

/* An index is read whole, so its first request asks for this much. A longer one is faster in parts.
 */
#define USUAL_INDEX_SIZE HR_MIB

hr_checkpoint *hr_checkpoint_new(const char *path)
{
    size_t path_size = strlen(path) + 1;
    hr_checkpoint *checkpoint = calloc(1, sizeof *checkpoint + path_size);
    if (checkpoint != NULL) {
        atomic_init(&checkpoint->references, 1);
        hr_redact(path, checkpoint->path, path_size);
    }
    return checkpoint;
}

hr_checkpoint *hr_checkpoint_retain(hr_checkpoint *checkpoint)
{
    atomic_fetch_add(&checkpoint->references, 1);
    return checkpoint;
}

static void free_checkpoint(hr_checkpoint *checkpoint)
{
    for (size_t i = 0; i < checkpoint->files.count; i++) {
        hr_close(((hr_file **)checkpoint->files.items)[i]);
    }
    free(checkpoint->files.items);
    hr_array_free_kept(&checkpoint->blocks);
    free(checkpoint->entries.items);
    free(checkpoint->metadata.items);
    free((void *)checkpoint->by_name);
    free(checkpoint);
}

void hr_checkpoint_close(hr_checkpoint *checkpoint)
{
    while (checkpoint != NULL && atomic_fetch_sub(&checkpoint->references, 1) == 1) {
        hr_checkpoint *base = checkpoint->base;
        free_checkpoint(checkpoint);
        checkpoint = base;
    }
}

/* Takes the file, also if it fails. NULL is taken for a lack of memory. */
static int keep_file(hr_checkpoint *checkpoint, hr_file *file)
{
    if (!hr_array_add_pointer(&checkpoint->files, file)) {
        hr_close(file);
        return hr_fail_no_memory();
    }
    return 0;
}

uint64_t hr_checkpoint_head_size(const char *url)
{
    struct hr_location location = hr_locate(url);
    return hr_path_ends_with(&location, HR_INDEX_SUFFIX) ? USUAL_INDEX_SIZE : 0;
}

int hr_checkpoint_add_file(hr_checkpoint *checkpoint, const char *path, hr_file **file)
{
    struct hr_call *call = checkpoint->opening;
    int rc = hr_is_url(path) ? hr_file_open_url(call, path, hr_checkpoint_head_size(path),
                                                call->options.remote, file)
                             : hr_file_open(path, NULL, "r", file);
    return rc != 0 ? rc : keep_file(checkpoint, *file);
}

int hr_checkpoint_add_probed(hr_checkpoint *checkpoint, struct hr_probe *probe, hr_file **file)
{
    int rc = hr_probe_open(probe, file);
    return rc != 0 ? rc : keep_file(checkpoint, *file);
}

int hr_checkpoint_add_stand_in(hr_checkpoint *checkpoint, const char *path, hr_file **file)
{
    *file = hr_file_stand_in(path);
    if (*file != NULL) {
        hr_redact(path, (*file)->path, strlen(path) + 1);
    }
    return keep_file(checkpoint, *file);
}

static const int64_t *keep_shape(hr_checkpoint *checkpoint, const int64_t *shape, size_t rank)
{
    if (checkpoint->spare_count <= rank) {
        int64_t *block = malloc(DIMENSIONS_PER_BLOCK * sizeof *block);
        if (hr_array_keep(&checkpoint->blocks, block) != 0) {
            return NULL;
        }
        checkpoint->spare_dimensions = block;
        checkpoint->spare_count = DIMENSIONS_PER_BLOCK;
    }
    checkpoint->spare_count -= rank;
    return memcpy(checkpoint->spare_dimensions + checkpoint->spare_count, shape,
                  rank * sizeof *shape);
}

int hr_checkpoint_add_entry(hr_checkpoint *checkpoint, const struct hr_entry *entry)
{
    const int64_t *shape = keep_shape(checkpoint, entry->tensor.shape, entry->tensor.rank);
    struct hr_entry *added =
        shape != NULL ? hr_array_add(&checkpoint->entries, sizeof *added) : NULL;
    if (added == NULL) {
        return hr_fail_no_memory();
    }
    *added = *entry;
    /* A program may copy it for a save, and its own hr_tensor may be no larger than this. */
    added->tensor.size = hr_sized_tensor.first_size;
    added->tensor.shape = shape;
    added->tensor.file = entry->file->path;
    return 0;
}

static int compare_name(const void *name, const void *entry)
{
    return strcmp(name, (*(struct hr_entry *const *)entry)->tensor.name);
}

static int compare_names(const void *a, const void *b)
{
    return compare_name((*(struct hr_entry *const *)a)->tensor.name, b);
}

int hr_checkpoint_sort_names(hr_checkpoint *checkpoint)
{
    size_t count = checkpoint->entries.count;
    struct hr_entry **sorted = (struct hr_entry **)calloc(count + 1, sizeof(struct hr_entry *));
    if (sorted == NULL) {
        return hr_fail_no_memory();
    }
    checkpoint->by_name = sorted;
    for (size_t i = 0; i < count; i++) {
        sorted[i] = &hr_checkpoint_entries(checkpoint)[i];
    }
    qsort((void *)sorted, count, sizeof(struct hr_entry *), compare_names);
    for (size_t i = 1; i < count; i++) {
        if (strcmp(sorted[i - 1]->tensor.name, sorted[i]->tensor.name) == 0) {
            return hr_fail_format("it has two tensors named '%.200s'", sorted[i]->tensor.name);
        }
    }
    return 0;
}

const char *hr_checkpoint_warning(const hr_checkpoint *checkpoint)
{
    return checkpoint->warning[0] != '\0' ? checkpoint->warning : NULL;
}

size_t hr_checkpoint_tensor_count(const hr_checkpoint *checkpoint)
{
    return checkpoint->entries.count;
}

const hr_tensor *hr_checkpoint_tensor(const hr_checkpoint *checkpoint, size_t index)
{
    return index < checkpoint->entries.count ? &hr_checkpoint_entries(checkpoint)[index].tensor
                                             : NULL;
}

int64_t hr_checkpoint_find(const hr_checkpoint *checkpoint, const char *name)
{
    struct hr_entry **found = (struct hr_entry **)bsearch(name, (const void *)checkpoint->by_name,
                                                          checkpoint->entries.count,
                                                          sizeof(struct hr_entry *), compare_name);
    return found != NULL ? *found - hr_checkpoint_entries(checkpoint) : -1;
}

const hr_metadata *hr_checkpoint_metadata(const hr_checkpoint *checkpoint, size_t *count)
{
    static const hr_metadata empty = {"", ""};
    *count = checkpoint->metadata.count;
    if (*count > 0) {
        return checkpoint->metadata.items;
    }
    return checkpoint->has_metadata ? &empty : NULL;
}
