#include "formats/tensors/layout.h"

#include <inttypes.h>
#include <string.h>

#include "base/pages.h"
#include "base/sized.h"
#include "formats/tensors/block_table.h"
#include "formats/tensors/format.h"
#include "formats/tensors/index.h"

#define DEFAULT_SHARD_SIZE 5000000000U

/*
 * Data that starts on a block can be moved by O_DIRECT and DMA in place. Small files stay small.
 * It does not follow the page size, since NumPy refuses a header of 64 KiB.
 */
#define BLOCK 4096
#define MIN_BLOCK_ALIGNED_DATA (4 * HR_MIB)

#define CONTENTS_FLAGS                                                                             \
    (HR_NO_SYNC | HR_MAKE_FOLDERS | HR_NO_REPLACE | HR_NO_SNAPSHOT | HR_ONE_FILE |                 \
     HR_LEAST_PADDING | HR_OWNER_ONLY | HR_COMPRESS | HR_UNDER_LEASE)
#define TENSOR_FLAGS (HR_FORTRAN_ORDER | HR_BIG_ENDIAN)

int hr_contents_copy(const hr_contents *given, hr_contents *contents)
{
    int rc = hr_sized_read(&hr_sized_contents, given, contents);
    if (rc < 0) {
        return rc;
    }
    const struct hr_tensor_format *format = hr_tensor_format(contents->format);
    if (format == NULL || (contents->flags & ~(uint64_t)CONTENTS_FLAGS) != 0) {
        return hr_fail_argument("the format or a flag is unknown");
    }
    if ((contents->tensors == NULL && contents->count > 0) ||
        (contents->metadata == NULL && contents->metadata_count > 0)) {
        return hr_fail_argument("the tensors or the metadata are NULL, but have a count");
    }
    if ((contents->flags & HR_ONE_FILE) != 0 && contents->max_shard_size > 0) {
        return hr_fail_argument("HR_ONE_FILE and max_shard_size contradict each other");
    }
    if ((contents->flags & HR_COMPRESS) != 0 && contents->format != HR_FORMAT_SAFETENSORS) {
        return hr_fail_argument("only safetensors can be compressed");
    }
    if (format->has_one_tensor &&
        (contents->count != 1 || contents->metadata_count > 0 || contents->max_shard_size > 0)) {
        return hr_fail_argument(
            "a .npy or raw file holds one tensor, with no metadata and no shards");
    }
    return 0;
}

static int check_tensor(const hr_tensor *tensor)
{
    if (hr_dtype_name((int)tensor->dtype) == NULL ||
        (tensor->flags & ~(uint64_t)TENSOR_FLAGS) != 0) {
        return hr_fail_argument("its dtype or a flag is unknown");
    }
    if (tensor->rank > HR_MAX_RANK || (tensor->shape == NULL && tensor->rank > 0)) {
        return hr_fail_argument("its shape is NULL, or has over %d dimensions", HR_MAX_RANK);
    }
    uint64_t nbytes;
    const char *fault;
    if (!hr_shape_bytes(tensor->shape, tensor->rank, hr_dtype_bits((int)tensor->dtype), &nbytes,
                        &fault)) {
        return hr_fail_argument("%s", fault);
    }
    return nbytes == tensor->nbytes || tensor->dtype == HR_DTYPE_OTHER
               ? 0
               : hr_fail_argument("it has %" PRIu64 " bytes, but its shape and dtype need %" PRIu64,
                                  tensor->nbytes, nbytes);
}

/* The state that is needed only while a layout is made. */
struct builder {
    const char *path;
    const hr_contents *contents;
    const struct hr_tensor_format *format;
    struct hr_layout *layout;
    struct hr_context **contexts; /* in the caller's order */
};

static int accept_tensors(struct hr_call *call, struct builder *builder)
{
    for (size_t i = 0; i < builder->contents->count; i++) {
        const hr_tensor *tensor = &builder->contents->tensors[i];
        int rc = check_tensor(tensor);
        if (rc == 0) {
            rc = hr_call_follow(call, tensor->data, tensor->nbytes, tensor->stream,
                                &builder->contexts[i]);
        }
        if (rc < 0) {
            return tensor->name != NULL && *tensor->name != '\0'
                       ? hr_fail_within("tensor", tensor->name)
                       : rc;
        }
        if (__builtin_add_overflow(builder->layout->total_size, tensor->nbytes,
                                   &builder->layout->total_size) ||
            builder->layout->total_size > INT64_MAX / 2) {
            return hr_fail_errno(EFBIG);
        }
    }
    return 0;
}

static struct hr_context *context_of(const struct builder *builder, const hr_tensor *tensor)
{
    return builder->contexts[tensor - builder->contents->tensors];
}

static int device_of(const struct builder *builder, const hr_tensor *tensor)
{
    const struct hr_context *context = context_of(builder, tensor);
    return context != NULL ? hr_context_device(context) : HR_DEVICE_HOST;
}

static bool has_least_padding(const struct builder *builder)
{
    return (builder->contents->flags & HR_LEAST_PADDING) != 0;
}

/* Only U+0000 starts with C0, and it comes before every other character. */
static int weight_of(char byte)
{
    return byte == '\xC0' ? 1 : 2 * (unsigned char)byte;
}

static int compare_names(const char *one, const char *other)
{
    while (*one == *other && *one != '\0') {
        one++;
        other++;
    }
    return weight_of(*one) - weight_of(*other);
}

/*
 * The reference writer's order, which aligns every element. Each device's tensors are kept
 * together, unless the file is to be exactly that writer's.
 */
static int compare_tensors(const void *a, const void *b, void *builder)
{
    const hr_tensor *one = *(const hr_tensor *const *)a;
    const hr_tensor *other = *(const hr_tensor *const *)b;
    int order = (int)other->dtype - (int)one->dtype;
    if (order == 0 && !has_least_padding(builder)) {
        order = device_of(builder, one) - device_of(builder, other);
    }
    return order != 0 ? order : compare_names(one->name, other->name);
}

/* In a snapshot each byte has the place in a page that it will have in its file. */
static void add_items(const struct builder *builder, struct hr_output *output,
                      const hr_tensor **order, size_t count)
{
    struct hr_layout *layout = builder->layout;
    size_t page_size = hr_page_size();
    uint64_t offset = output->frame.length;
    output->first_item = layout->item_count;
    for (size_t i = 0; i < count; i++) {
        const hr_tensor *tensor = order[i];
        if (layout->archive != NULL) {
            offset = hr_zip_writer_entry(&layout->archive->zip, i)->data_offset;
        }
        if (tensor->nbytes > 0) {
            uint64_t position =
                layout->snapshot_size + ((offset - layout->snapshot_size) % page_size);
            layout->places[layout->item_count] = (struct hr_item_place){offset, i, tensor->dtype};
            layout->items[layout->item_count++] = (struct hr_snapshot_item){
                tensor->data, tensor->nbytes, context_of(builder, tensor), position};
            layout->snapshot_size = position + tensor->nbytes;
            offset += tensor->nbytes;
            output->block_count += hr_block_count(tensor->nbytes);
        }
    }
    output->end_item = layout->item_count;
}

/* Also puts the tensors in the order of the file. */
static int write_frame(struct builder *builder, struct hr_output *output, const hr_tensor **order,
                       size_t count)
{
    const struct hr_tensor_format *format = builder->format;
    if (format->is_archive) {
        return hr_torch_writer_make(builder->path, builder->contents, &output->frame,
                                    &builder->layout->archive);
    }
    qsort_r((void *)order, count, sizeof(hr_tensor *), compare_tensors, builder);
    bool starts_on_block =
        output->data_size >= MIN_BLOCK_ALIGNED_DATA && !has_least_padding(builder);
    return format->write != NULL ? format->write(&output->frame, builder->contents, order, count,
                                                 starts_on_block ? BLOCK : format->alignment)
                                 : 0;
}

static int add_output(struct builder *builder, size_t first, size_t end, uint64_t data_size)
{
    size_t count = end - first;
    const hr_tensor **order = (const hr_tensor **)calloc(count + 1, sizeof(hr_tensor *));
    struct hr_output *output =
        order != NULL ? hr_array_add(&builder->layout->outputs, sizeof *output) : NULL;
    if (output == NULL) {
        free((void *)order);
        return hr_fail_no_memory();
    }
    *output = (struct hr_output){.end_tensor = end,
                                 .data_size = data_size,
                                 .is_packed = (builder->contents->flags & HR_COMPRESS) != 0};
    for (size_t i = 0; i < count; i++) {
        order[i] = &builder->contents->tensors[first + i];
    }
    int rc = write_frame(builder, output, order, count);
    if (rc == 0) {
        add_items(builder, output, order, count);
    }
    free((void *)order);
    return rc;
}

/* A shard is a stretch of the caller's order, so that a model's layers stay together. */
static size_t end_of_shard(const hr_contents *contents, size_t first, uint64_t *size)
{
    uint64_t limit = contents->max_shard_size > 0 ? contents->max_shard_size : DEFAULT_SHARD_SIZE;
    size_t end = first + 1;
    *size = contents->tensors[first].nbytes;
    while (end < contents->count && *size + contents->tensors[end].nbytes <= limit) {
        *size += contents->tensors[end++].nbytes;
    }
    return end;
}

int hr_layout_name_shards(struct hr_layout *layout, const char *prefix, uint64_t token)
{
    struct hr_output *shard = hr_layout_outputs(layout);
    size_t count = shard[layout->outputs.count - 1].end_tensor;
    struct hr_placement *placements = calloc(count + 1, sizeof *placements);
    if (placements == NULL) {
        return hr_fail_no_memory();
    }
    for (size_t i = 0; i < layout->outputs.count; i++) {
        hr_shard_name(prefix, token, i + 1, layout->outputs.count, shard[i].name);
    }
    const char *tensor = layout->names.data;
    for (size_t i = 0; i < count; i++, tensor += strlen(tensor) + 1) {
        shard += i == shard->end_tensor;
        placements[i] = (struct hr_placement){tensor, shard->name};
    }
    int rc = hr_index_write(&layout->index.frame, placements, count, layout->total_size);
    free(placements);
    return rc;
}

static int add_shards(struct builder *builder)
{
    const hr_contents *contents = builder->contents;
    int rc = contents->count > 0
                 ? 0
                 : hr_fail_argument("a sharded checkpoint needs at least one tensor");
    for (size_t first = 0, end; rc == 0 && first < contents->count; first = end) {
        uint64_t size;
        end = end_of_shard(contents, first, &size);
        rc = add_output(builder, first, end, size);
    }
    for (size_t i = 0; i < contents->count; i++) {
        const char *name = contents->tensors[i].name;
        hr_text_append(&builder->layout->names, name, strlen(name) + 1);
    }
    return rc != 0 ? rc : hr_text_check(&builder->layout->names);
}

static int make(struct hr_call *call, struct builder *builder, bool is_sharded)
{
    int rc = accept_tensors(call, builder);
    if (rc == 0 && builder->format->check != NULL) {
        rc = builder->format->check(builder->contents);
    }
    if (rc != 0) {
        return rc;
    }
    return is_sharded
               ? add_shards(builder)
               : add_output(builder, 0, builder->contents->count, builder->layout->total_size);
}

int hr_layout_make(struct hr_call *call, const char *path, const hr_contents *contents,
                   bool is_sharded, struct hr_layout *layout)
{
    size_t room = hr_max(contents->count, 1);
    hr_tensor *tensors = calloc(room, sizeof *tensors);
    hr_contents copy = *contents;
    copy.tensors = tensors;
    struct builder builder = {.path = path,
                              .contents = &copy,
                              .format = hr_tensor_format(contents->format),
                              .layout = layout,
                              .contexts =
                                  (struct hr_context **)calloc(room, sizeof(struct hr_context *))};
    layout->items = calloc(room, sizeof *layout->items);
    layout->places = calloc(room, sizeof *layout->places);
    layout->is_unaligned = builder.format->is_archive || has_least_padding(&builder);
    bool has_room = layout->places != NULL && tensors != NULL && builder.contexts != NULL &&
                    layout->items != NULL;
    int rc = has_room ? 0 : hr_fail_no_memory();
    for (size_t i = 0; rc == 0 && i < contents->count; i++) {
        rc = hr_sized_read_at(&hr_sized_tensor, contents->tensors, i, &tensors[i]);
        tensors[i].flags &= ~(uint64_t)HR_PACKED;
    }
    rc = rc != 0 ? rc : make(call, &builder, is_sharded);
    free(tensors);
    free((void *)builder.contexts);
    return rc;
}

void hr_layout_free(struct hr_layout *layout)
{
    for (size_t i = 0; i < layout->outputs.count; i++) {
        free(hr_layout_outputs(layout)[i].frame.data);
    }
    free(layout->outputs.items);
    free(layout->items);
    free(layout->places);
    hr_torch_writer_free(layout->archive);
    free(layout->names.data);
    free(layout->index.frame.data);
    *layout = (struct hr_layout){0};
}
