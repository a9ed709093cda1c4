/* Copies a table from a GPU into one block of host memory. */
#include <stdlib.h>

#include "base/arith.h"
#include "table/table.h"

/* Without a block it only adds up the sizes. */
struct packer {
    struct hr_block block;
    uint64_t size;
    int rc;
};

static void *pack(struct packer *packer, const void *buffer, uint64_t size)
{
    uint64_t offset = packer->size;
    if (buffer == NULL) {
        return NULL;
    }
    packer->size += hr_align_up(size, HR_BLOCK_ALIGNMENT);
    if (packer->block.data == NULL || packer->rc < 0) {
        return NULL;
    }
    packer->rc = hr_copy(packer->block.data + offset, buffer, size);
    return packer->block.data + offset;
}

static void pack_fields(const hr_table *table, struct packer *packer, struct hr_field_data *data)
{
    packer->size = 0;
    for (uint32_t i = 0; i < table->schema.count; i++) {
        const hr_column *from = &table->columns[i].shown;
        uint64_t bitmap = hr_divide_up(from->length, 8);
        uint64_t count = from->length + hr_kind_has_offsets(from->kind);
        data[i] =
            (struct hr_field_data){from->length, from->null_count, .text_size = from->text_size};
        data[i].validity = pack(packer, from->validity, bitmap);
        data[i].values =
            pack(packer, from->values, from->kind == HR_COLUMN_BOOL ? bitmap : count * from->width);
        data[i].text = pack(packer, from->text, from->text_size);
    }
}

static int copy_table(const hr_table *table, struct hr_field_data *data, hr_table **copy)
{
    struct packer packer = {0};
    pack_fields(table, &packer, data);
    int rc = hr_block_alloc(&packer.block, HR_DEVICE_HOST, packer.size);
    if (rc < 0) {
        return rc;
    }
    pack_fields(table, &packer, data);
    struct hr_array none = {0};
    rc = packer.rc < 0
             ? packer.rc
             : hr_table_assemble(HR_DEVICE_HOST, &table->schema, table->rows, data, &none, copy);
    if (rc < 0) {
        hr_block_free(&packer.block);
        return rc;
    }
    (*copy)->values = packer.block;
    return hr_table_annotate(*copy, table->notes, table->warnings);
}

int hr_table_to_host(hr_table *table, hr_table **copy)
{
    if (table == NULL || copy == NULL) {
        return hr_fail_argument("hr_table_to_host was given NULL");
    }
    if (table->device == HR_DEVICE_HOST) {
        *copy = hr_table_retain(table);
        return 0;
    }
    *copy = NULL;
    struct hr_field_data *data = calloc(table->schema.count + 1, sizeof *data);
    int rc = data != NULL ? copy_table(table, data, copy) : hr_fail_no_memory();
    if (rc < 0) {
        hr_table_free(*copy);
        *copy = NULL;
    }
    free(data);
    return rc;
}
