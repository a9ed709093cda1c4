/* Gives other types and shapes to the bytes of a checkpoint's tensors. */
#include <inttypes.h>

#include "base/sized.h"
#include "formats/tensors/checkpoint.h"

static int add_view(hr_checkpoint *view, const struct hr_entry *base, const hr_tensor *given)
{
    struct hr_entry entry = {HR_TENSOR_INIT, base->file, hr_dtype_bits((int)given->dtype),
                             base->blocks};
    hr_tensor *tensor = &entry.tensor;
    if (entry.bits == 0 || given->flags != 0) {
        return hr_fail_argument("its dtype has no size, or it has a flag");
    }
    if (given->rank > HR_MAX_RANK || (given->shape == NULL && given->rank > 0)) {
        return hr_fail_argument("its shape is NULL, or has over %d dimensions", HR_MAX_RANK);
    }
    const char *fault;
    if (!hr_shape_bytes(given->shape, given->rank, entry.bits, &tensor->nbytes, &fault)) {
        return hr_fail_argument("%s", fault);
    }
    if (given->offset > base->tensor.nbytes ||
        tensor->nbytes > base->tensor.nbytes - given->offset) {
        return hr_fail_argument("%" PRIu64 " bytes from offset %" PRIu64
                                " do not fit in its %" PRIu64,
                                tensor->nbytes, given->offset, base->tensor.nbytes);
    }
    tensor->name = base->tensor.name;
    tensor->dtype = given->dtype;
    tensor->rank = given->rank;
    tensor->shape = given->rank > 0 ? given->shape : base->tensor.shape;
    tensor->flags = base->tensor.flags & (HR_FILE_MISSING | HR_PACKED | HR_UNOPENED);
    tensor->offset = base->tensor.offset + given->offset;
    return hr_checkpoint_add_entry(view, &entry);
}

static int add_views(hr_checkpoint *view, const hr_tensor *tensors, size_t count)
{
    int64_t last = -1;
    for (size_t i = 0; i < count; i++) {
        hr_tensor given;
        int rc = hr_sized_read_at(&hr_sized_tensor, tensors, i, &given);
        if (rc < 0) {
            return rc;
        }
        int64_t index = given.name != NULL ? hr_checkpoint_find(view->base, given.name) : -1;
        if (index <= last) {
            return hr_fail_argument("view %zu names no tensor, or is out of order", i);
        }
        last = index;
        if (add_view(view, &hr_checkpoint_entries(view->base)[index], &given) < 0) {
            return hr_fail_within("tensor", given.name);
        }
    }
    return hr_checkpoint_sort_names(view);
}

int hr_checkpoint_view(hr_checkpoint *checkpoint, const hr_tensor *tensors, size_t count,
                       hr_checkpoint **opened)
{
    if (checkpoint == NULL || opened == NULL || (tensors == NULL && count > 0)) {
        return hr_fail_argument(
            "cannot view: the checkpoint, the tensors or the result's address is NULL");
    }
    *opened = NULL;
    hr_checkpoint *view = hr_checkpoint_new(checkpoint->path);
    if (view == NULL) {
        return hr_fail_no_memory();
    }
    view->base = hr_checkpoint_retain(checkpoint);
    view->size = checkpoint->size;
    view->is_model = checkpoint->is_model;
    view->is_sharded = checkpoint->is_sharded;
    if (add_views(view, tensors, count) < 0) {
        int rc = hr_fail_during("view", checkpoint->path);
        hr_checkpoint_close(view);
        return rc;
    }
    *opened = view;
    return 0;
}
