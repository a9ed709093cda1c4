#include "formats/tensors/zip_writer.h"

#include <endian.h>
#include <string.h>

#include "base/arith.h"
#include "base/error.h"
#include "formats/tensors/zip.h"

#define END64_REST (HR_ZIP_END64_SIZE - 12) /* after its signature and this number */
#define CRC_IN_DESCRIPTOR 4
#define CRC_IN_LISTING 16

#define HAS_DESCRIPTOR 0x8
#define NAME_IS_UTF8 0x800
#define MADE_BY_UNIX_3_0 0x31E
#define NEEDS_ZIP64 45

#define PADDING_FIELD 0x4246 /* "FB" */

static void add_number(struct hr_text *frame, uint64_t number, size_t size)
{
    uint64_t little = htole64(number);
    hr_text_append(frame, &little, size);
}

/* A field of all ones sends the reader to the zip64 form. */
static void add_capped(struct hr_text *frame, uint64_t number, size_t size)
{
    add_number(frame, hr_min(number, (UINT64_C(1) << (8 * size)) - 1), size);
}

static void add_padding(struct hr_text *frame, size_t count)
{
    char letters[64];
    memset(letters, 'Z', sizeof letters);
    for (size_t done = 0; done < count; done += sizeof letters) {
        hr_text_append(frame, letters, hr_min(count - done, sizeof letters));
    }
}

static size_t zip64_field_size(const struct hr_written_entry *entry)
{
    size_t numbers =
        (entry->size >= HR_ZIP_IN_ZIP64 ? 2U : 0) + (entry->header_offset >= HR_ZIP_IN_ZIP64);
    return numbers > 0 ? HR_ZIP_EXTRA_SIZE + (8 * numbers) : 0;
}

static void add_zip64_field(struct hr_text *frame, const struct hr_written_entry *entry,
                            uint64_t stored_size)
{
    if (zip64_field_size(entry) > 0) {
        add_number(frame, HR_ZIP_EXTRA_ZIP64, 2);
        add_number(frame, zip64_field_size(entry) - HR_ZIP_EXTRA_SIZE, 2);
    }
    if (entry->size >= HR_ZIP_IN_ZIP64) {
        add_number(frame, entry->size, 8);
        add_number(frame, stored_size, 8);
    }
    if (entry->header_offset >= HR_ZIP_IN_ZIP64) {
        add_number(frame, entry->header_offset, 8);
    }
}

/* What both of an entry's headers have, from the version needed to the name's length. */
static void add_shared_fields(struct hr_text *frame, const struct hr_written_entry *entry,
                              uint64_t size)
{
    add_number(frame, 0, 2);
    add_number(frame, NAME_IS_UTF8 | (entry->size > 0 ? HAS_DESCRIPTOR : 0), 2);
    add_number(frame, 0, 6); /* the method, the time and the date */
    add_number(frame, 0, 4); /* the CRC */
    add_capped(frame, size, 4);
    add_capped(frame, size, 4);
    add_number(frame, entry->name_length, 2);
}

static void add_descriptor(struct hr_text *frame, const struct hr_written_entry *entry)
{
    size_t width = zip64_field_size(entry) > 0 ? 8 : 4;
    add_number(frame, HR_ZIP_DESCRIPTOR_SIGNATURE, 4);
    add_number(frame, 0, 4); /* the CRC */
    add_number(frame, entry->size, width);
    add_number(frame, entry->size, width);
}

int hr_zip_writer_add(struct hr_zip_writer *writer, struct hr_text *frame, const char *folder,
                      const char *name, const void *data, uint64_t size)
{
    size_t name_length = strlen(folder) + 1 + strlen(name);
    if (name_length > UINT16_MAX) {
        return hr_fail_argument("the name '%.100s...' is too long for a ZIP archive", name);
    }
    struct hr_written_entry *entry = hr_array_add(&writer->entries, sizeof *entry);
    if (entry == NULL) {
        return hr_fail_no_memory();
    }
    *entry = (struct hr_written_entry){.size = size,
                                       .header_offset = frame->length + writer->left_out,
                                       .name_at = frame->length + HR_ZIP_LOCAL_SIZE,
                                       .name_length = name_length};
    size_t fields_size = zip64_field_size(entry) + HR_ZIP_EXTRA_SIZE;
    uint64_t unpadded = entry->header_offset + HR_ZIP_LOCAL_SIZE + name_length + fields_size;
    entry->data_offset = hr_divide_up(unpadded, writer->alignment) * writer->alignment;
    size_t padding = entry->data_offset - unpadded;

    add_number(frame, HR_ZIP_LOCAL_SIGNATURE, 4);
    add_shared_fields(frame, entry, 0);
    add_number(frame, fields_size + padding, 2);
    hr_text_add(frame, folder);
    hr_text_add(frame, "/");
    hr_text_add(frame, name);
    add_zip64_field(frame, entry, 0);
    add_number(frame, PADDING_FIELD, 2);
    add_number(frame, padding, 2);
    add_padding(frame, padding);
    if (data != NULL) {
        hr_text_append(frame, data, size);
    } else {
        writer->left_out += size;
    }
    entry->descriptor_at = frame->length;
    if (size > 0) {
        add_descriptor(frame, entry);
    }
    return hr_text_check(frame);
}

static void add_listing(struct hr_text *directory, const struct hr_written_entry *entry,
                        const char *name)
{
    add_number(directory, HR_ZIP_CENTRAL_SIGNATURE, 4);
    add_number(directory, 0, 2); /* made by */
    add_shared_fields(directory, entry, entry->size);
    add_number(directory, zip64_field_size(entry), 2);
    add_number(directory, 0, 4); /* the comment's length, and the disk */
    add_number(directory, 0, 6); /* the attributes */
    add_capped(directory, entry->header_offset, 4);
    hr_text_append(directory, name, entry->name_length);
    add_zip64_field(directory, entry, entry->size);
}

/* The zip64 records are there even if every number is small. */
static void add_end(struct hr_text *frame, size_t count, uint64_t offset, uint64_t size)
{
    add_number(frame, HR_ZIP_END64_SIGNATURE, 4);
    add_number(frame, END64_REST, 8);
    add_number(frame, MADE_BY_UNIX_3_0, 2);
    add_number(frame, NEEDS_ZIP64, 2);
    add_number(frame, 0, 8);     /* this disk, and the directory's */
    add_number(frame, count, 8); /* on this disk */
    add_number(frame, count, 8);
    add_number(frame, size, 8);
    add_number(frame, offset, 8);

    add_number(frame, HR_ZIP_LOCATOR_SIGNATURE, 4);
    add_number(frame, 0, 4); /* the disk */
    add_number(frame, offset + size, 8);
    add_number(frame, 1, 4); /* the number of disks */

    add_number(frame, HR_ZIP_END_SIGNATURE, 4);
    add_number(frame, 0, 4);     /* this disk, and the directory's */
    add_capped(frame, count, 2); /* on this disk */
    add_capped(frame, count, 2);
    add_capped(frame, size, 4);
    add_capped(frame, offset, 4);
    add_number(frame, 0, 2); /* the comment's length */
}

int hr_zip_writer_finish(struct hr_zip_writer *writer, struct hr_text *frame)
{
    /* Apart from the frame, which would move the names when it grows. */
    struct hr_text directory = {0};
    for (size_t i = 0; i < writer->entries.count; i++) {
        struct hr_written_entry *entry = hr_zip_writer_entry(writer, i);
        entry->listing_at = frame->length + directory.length;
        add_listing(&directory, entry, frame->data + entry->name_at);
    }
    add_end(&directory, writer->entries.count, frame->length + writer->left_out, directory.length);
    int rc = hr_text_check(&directory);
    if (rc == 0) {
        hr_text_append(frame, directory.data, directory.length);
    }
    free(directory.data);
    return rc < 0 ? rc : hr_text_check(frame);
}

void hr_zip_writer_set_crc(struct hr_zip_writer *writer, char *frame, size_t index, uint32_t crc)
{
    struct hr_written_entry *entry = hr_zip_writer_entry(writer, index);
    uint32_t little = htole32(crc);
    entry->crc = crc;
    memcpy(frame + entry->descriptor_at + CRC_IN_DESCRIPTOR, &little, sizeof little);
    memcpy(frame + entry->listing_at + CRC_IN_LISTING, &little, sizeof little);
}
