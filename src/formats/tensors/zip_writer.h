/*
 * Lays out a ZIP archive of stored entries, byte for byte as PyTorch does, since its loader can
 * compute offsets in place of reading them. It writes the frame: all of the file but the entries'
 * data, which the caller puts in between. No I/O.
 *
 *   add each entry -> finish -> set each CRC
 */
#ifndef HR_FORMATS_TENSORS_ZIP_WRITER_H
#define HR_FORMATS_TENSORS_ZIP_WRITER_H

#include "base/array.h"
#include "base/text.h"

/* A larger one could need more padding than a header's extra fields hold. */
#define HR_ZIP_WRITER_MAX_ALIGNMENT 32768

struct hr_written_entry {
    uint64_t size;
    uint64_t header_offset; /* in the file */
    uint64_t data_offset;   /* in the file */
    uint32_t crc;

    /* In the frame. */
    size_t name_at;
    size_t name_length;
    size_t descriptor_at; /* where the data ends; an empty entry has no descriptor there */
    size_t listing_at;    /* its header in the central directory */
};

/* Zero at first, but for the alignment. Free `entries.items`. */
struct hr_zip_writer {
    uint64_t alignment; /* of each entry's data */
    uint64_t left_out;  /* the data so far that is not in the frame */
    struct hr_array entries;
};

static inline struct hr_written_entry *hr_zip_writer_entry(const struct hr_zip_writer *writer,
                                                           size_t index)
{
    return (struct hr_written_entry *)writer->entries.items + index;
}

/* Adds the entry `folder`/`name`. Its data becomes part of the frame, unless that is NULL. */
int hr_zip_writer_add(struct hr_zip_writer *writer, struct hr_text *frame, const char *folder,
                      const char *name, const void *data, uint64_t size);

/* Adds the central directory and the end records. */
int hr_zip_writer_finish(struct hr_zip_writer *writer, struct hr_text *frame);

/* For an entry that is not empty. Threads may do this at once for different entries. */
void hr_zip_writer_set_crc(struct hr_zip_writer *writer, char *frame, size_t index, uint32_t crc);

#endif
