#include "formats/tensors/packed.h"

#include <endian.h>
#include <inttypes.h>
#include <string.h>

#include "base/crc32.h"
#include "formats/tensors/safetensors.h"

#define VERSION 1

#define VERSION_AT 8
#define CHECKSUM_AT 12
#define COUNT_AT 16 /* the checksum covers the front from here */
#define LENGTH_AT HR_PACKED_PROLOGUE
#define JSON_AT (LENGTH_AT + 8)

bool hr_head_is_packed(const struct hr_head *head)
{
    return memcmp(head->bytes, HR_PACKED_MAGIC, VERSION_AT) == 0;
}

/* After this the front is known to lie in the file, so its size is safe to allocate. */
static int check_prologue(const struct hr_head *head, uint64_t length, uint64_t count)
{
    if (head->file_size < JSON_AT) {
        return hr_fail_format("it is truncated: it is a packed file of only %" PRIu64 " bytes",
                              head->file_size);
    }
    uint64_t version = hr_head_number(head, VERSION_AT, 4);
    if (version != VERSION) {
        return hr_fail_format("it is packed in version %" PRIu64 " of the format, and this release "
                              "reads only version %d: it is damaged, or needs a newer Headrace",
                              version, VERSION);
    }
    uint64_t room = head->file_size - JSON_AT;
    if (length > hr_min(room, HR_MAX_HEADER) ||
        count > (room - length) / (HR_TABLE_ENTRY_SIZE + 1)) {
        return hr_fail_format("it is truncated or damaged: it claims a header of %" PRIu64
                              " bytes and %" PRIu64 " blocks, and has %" PRIu64 " bytes",
                              length, count, head->file_size);
    }
    return 0;
}

/* Gives the JSON, with a zero after it, and the table. Both are the checkpoint's. */
static int read_front(hr_checkpoint *checkpoint, const struct hr_head *head, uint64_t length,
                      uint64_t count, char **json, struct hr_block_table **table)
{
    size_t size = JSON_AT - COUNT_AT + length + (count * HR_TABLE_ENTRY_SIZE);
    char *front = NULL;
    int rc = hr_crc32_load();
    rc = rc != 0 ? rc : hr_head_read_text(head, COUNT_AT, size, &front);
    if (rc == 0 && hr_crc32(front, size) != hr_head_number(head, CHECKSUM_AT, 4)) {
        rc = hr_fail_format("it is damaged: its header and block table fail their checksum");
    }
    rc = rc != 0 ? rc : hr_array_keep(&checkpoint->blocks, *json = calloc(length + 1, 1));
    rc = rc != 0 ? rc : hr_array_keep(&checkpoint->blocks, *table = hr_block_table_new(count));
    if (rc == 0) {
        const char *stored = front + (JSON_AT - COUNT_AT);
        memcpy(*json, stored, length);
        memcpy((*table)->entries, stored + length, count * HR_TABLE_ENTRY_SIZE);
    }
    free(front);
    return rc;
}

static int check_end(uint64_t end, uint64_t file_size)
{
    if (end > file_size) {
        return hr_fail_format("it is truncated: its blocks need %" PRIu64
                              " bytes, and it has %" PRIu64,
                              end, file_size);
    }
    return end < file_size ? hr_fail_format("it has %" PRIu64 " stray bytes after its last block",
                                            file_size - end)
                           : 0;
}

/* This bounds what a file can expand to. */
static int check_sizes(const struct hr_tensor_blocks *blocks)
{
    uint64_t count = hr_block_count(blocks->nbytes);
    if (count > blocks->table->count - blocks->first) {
        return hr_fail_format("it claims %" PRIu64 " bytes, and the file has too few blocks",
                              blocks->nbytes);
    }
    for (uint64_t number = 0; number < count; number++) {
        uint32_t size = hr_block_size(blocks->table, blocks->first + number);
        uint32_t decoded_size = hr_decoded_size(blocks->nbytes, number);
        if (size > decoded_size || size < hr_min(decoded_size, HR_LEAST_CODED_BLOCK)) {
            return hr_fail_format("a block of %" PRIu32 " bytes cannot hold %" PRIu32, size,
                                  decoded_size);
        }
    }
    return 0;
}

static int deal_blocks(hr_checkpoint *checkpoint, size_t first, const struct hr_block_table *table)
{
    size_t next = 0;
    for (size_t i = first; i < checkpoint->entries.count; i++) {
        struct hr_entry *entry = &hr_checkpoint_entries(checkpoint)[i];
        hr_tensor *tensor = &entry->tensor;
        tensor->flags |= HR_PACKED;
        entry->blocks = (struct hr_tensor_blocks){table, next, tensor->offset, tensor->nbytes};
        if (check_sizes(&entry->blocks) < 0) {
            return hr_fail_within("tensor", tensor->name);
        }
        next += hr_block_count(tensor->nbytes);
    }
    return next < table->count
               ? hr_fail_format("it has %zu blocks that belong to no tensor", table->count - next)
               : 0;
}

int hr_packed_read(hr_checkpoint *checkpoint, const struct hr_head *head, struct hr_text *header)
{
    uint64_t count = hr_head_number(head, COUNT_AT, 8);
    uint64_t length = hr_head_number(head, LENGTH_AT, 8);
    char *json = NULL;
    struct hr_block_table *table = NULL;
    int rc = check_prologue(head, length, count);
    rc = rc != 0 ? rc : read_front(checkpoint, head, length, count, &json, &table);
    if (rc != 0) {
        return rc;
    }
    if (header != NULL) {
        hr_text_append(header, head->bytes + LENGTH_AT, JSON_AT - LENGTH_AT);
        hr_text_append(header, json, length);
        rc = hr_text_check(header);
    }
    uint64_t front_size = hr_packed_front_size(JSON_AT - LENGTH_AT + length, count);
    size_t first = checkpoint->entries.count;
    uint64_t data_size;
    checkpoint->size += head->file_size;
    rc = rc != 0 ? rc : check_end(hr_block_table_place(table, front_size), head->file_size);
    rc = rc != 0 ? rc : hr_safetensors_parse(checkpoint, head->file, json, length, &data_size);
    return rc != 0 ? rc : deal_blocks(checkpoint, first, table);
}

int hr_packed_write_front(struct hr_text *front, const struct hr_text *header,
                          const struct hr_block_table *table)
{
    uint32_t version = htole32(VERSION);
    uint32_t checksum = 0;
    uint64_t count = htole64(table->count);
    hr_text_add(front, HR_PACKED_MAGIC);
    hr_text_append(front, &version, sizeof version);
    hr_text_append(front, &checksum, sizeof checksum);
    hr_text_append(front, &count, sizeof count);
    hr_text_append(front, header->data, header->length);
    hr_text_append(front, table->entries, table->count * HR_TABLE_ENTRY_SIZE);
    int rc = hr_text_check(front);
    if (rc == 0) {
        checksum = htole32(hr_crc32(front->data + COUNT_AT, front->length - COUNT_AT));
        memcpy(front->data + CHECKSUM_AT, &checksum, sizeof checksum);
    }
    return rc;
}

struct hr_element hr_element_of(hr_dtype dtype)
{
    /* A complex number is two real ones. */
    unsigned bits = dtype == HR_DTYPE_C64 ? 32 : hr_dtype_bits((int)dtype);
    bool has_wide_exponent = dtype == HR_DTYPE_F16 || dtype == HR_DTYPE_BF16 ||
                             dtype == HR_DTYPE_F32 || dtype == HR_DTYPE_C64 ||
                             dtype == HR_DTYPE_F64;
    return (struct hr_element){(uint8_t)hr_divide_up(bits, 8), has_wide_exponent};
}
