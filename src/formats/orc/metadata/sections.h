/* Reads and decompresses sections of an ORC file's metadata, on the host. */
#ifndef HR_ORC_SECTIONS_H
#define HR_ORC_SECTIONS_H

#include "codec/coded.h"
#include "columnar/data_file.h"
#include "formats/orc/metadata/protobuf.h"

struct hr_orc_compression {
    bool is_on;
    hr_codec codec; /* its library has been loaded */
    uint32_t block_size;
};

/* A stretch of the file, as it is stored. */
struct hr_orc_section {
    uint64_t offset;
    uint64_t size;
    const uint8_t *bytes; /* NULL until it has been read */
};

/* The section at `offset`, with its bytes if they lie within `known`. */
struct hr_orc_section hr_orc_section_within(struct hr_orc_section known, uint64_t offset,
                                            uint64_t size);

/* Reads those that lack their bytes, all at once. The caller frees `*memory` in any case. */
int hr_orc_read_sections(struct hr_data_file *file, struct hr_call *call,
                         struct hr_orc_section *sections, size_t count, uint8_t **memory);

/* Room for decompressed bytes, which may be used again. Zero at first; free `bytes`. */
struct hr_orc_buffer {
    uint8_t *bytes;
    size_t capacity;
};

/*
 * Points `message` into the buffer, or into the section if nothing is compressed. More than `limit`
 * bytes are damage. `what` names the section in errors. Thread-safe.
 */
int hr_orc_decompress(struct hr_orc_compression compression, struct hr_orc_section section,
                      uint64_t limit, const char *what, struct hr_orc_buffer *buffer,
                      struct hr_proto *message);

/* Does `work` for each section, on several threads if there is enough to do. */
struct hr_orc_work {
    const struct hr_orc_section *sections;
    size_t count;
    int (*work)(void *argument, size_t index, struct hr_orc_buffer *buffer);
    void *argument;
};

/* All are tried. Returns one of their errors. */
int hr_orc_share_work(struct hr_orc_work work, const struct hr_call *call);

#endif
