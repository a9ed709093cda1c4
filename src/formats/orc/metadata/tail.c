#include "formats/orc/metadata/tail.h"

#include <inttypes.h>

#include "codec/host/decoder.h"
#include "formats/orc/unit.h"
#include "input/head.h"

#define MAGIC "ORC"
#define MAGIC_SIZE 3

/* The first read nearly always takes in the footer, the statistics and the last stripe's footer. */
#define TAIL_GUESS (32 * HR_KIB)

/* Statistics help to size the table. Longer ones than this wait until a filter needs them. */
#define EAGER_STATISTICS HR_MIB

#define DEFAULT_BLOCK_SIZE (256 * HR_KIB)

enum {
    POSTSCRIPT_FOOTER_SIZE = 1,
    POSTSCRIPT_COMPRESSION = 2,
    POSTSCRIPT_BLOCK_SIZE = 3,
    POSTSCRIPT_VERSION = 4,
    POSTSCRIPT_STATISTICS_SIZE = 5,
    POSTSCRIPT_WRITER_VERSION = 6,
    POSTSCRIPT_MAGIC = 8000,
};

/* Makes the tail start at `offset` or before. */
static int extend(struct hr_data_file *file, struct hr_call *call, struct hr_orc_tail *tail,
                  uint64_t offset)
{
    struct hr_orc_section known = tail->known;
    if (offset >= known.offset) {
        return 0;
    }
    uint64_t added = known.offset - offset;
    uint8_t *memory = realloc(tail->memory, added + known.size);
    if (memory == NULL) {
        return hr_fail_no_memory();
    }
    memmove(memory + added, memory, known.size);
    tail->memory = memory;
    tail->known = (struct hr_orc_section){offset, added + known.size, memory};
    return hr_data_file_read(file, call, offset, added, memory);
}

/* Fails unless the file starts as ORC does. */
static int check_head(struct hr_data_file *file, struct hr_call *call)
{
    struct hr_head head = {.length = hr_min(file->size, sizeof head.bytes - 1)};
    int rc = hr_data_file_read(file, call, 0, head.length, head.bytes);
    if (rc < 0 || memcmp(head.bytes, MAGIC, MAGIC_SIZE) == 0) {
        return rc;
    }
    if (memcmp(head.bytes, "PAR1", 4) == 0 || memcmp(head.bytes, "PARE", 4) == 0) {
        return hr_fail_format("it is not an ORC file: it is a Parquet file");
    }
    rc = hr_head_refuse_impostor(&head, "an ORC file");
    return rc < 0 ? rc : hr_fail_format("it is not an ORC file: it has \"ORC\" at neither end");
}

/* The last byte gives its size. It is empty if that is too much. */
static struct hr_proto find_postscript(struct hr_orc_section known)
{
    size_t size = known.size > 0 ? known.bytes[known.size - 1] : 0;
    return size < known.size ? (struct hr_proto){known.bytes + known.size - 1 - size, size}
                             : (struct hr_proto){0};
}

static bool has_magic(struct hr_proto postscript)
{
    struct hr_proto magic;
    return hr_proto_next(&postscript, POSTSCRIPT_MAGIC, &magic) && magic.size == MAGIC_SIZE &&
           memcmp(magic.at, MAGIC, MAGIC_SIZE) == 0;
}

static int choose_compression(const struct hr_proto_record *postscript,
                              struct hr_orc_compression *compression)
{
    static const hr_codec codecs[] = {HR_CODEC_NONE,  HR_CODEC_DEFLATE, HR_CODEC_SNAPPY,
                                      HR_CODEC_LZO,   HR_CODEC_LZ4,     HR_CODEC_ZSTD,
                                      HR_CODEC_BROTLI};
    uint64_t kind = postscript->values[POSTSCRIPT_COMPRESSION];
    uint64_t block_size = postscript->values[POSTSCRIPT_BLOCK_SIZE];
    if (kind >= HR_COUNT_OF(codecs)) {
        return hr_fail_format("it has an unknown kind of compression, number %" PRIu64, kind);
    }
    *compression = (struct hr_orc_compression){
        .is_on = kind != 0,
        .codec = codecs[kind],
        .block_size =
            block_size > 0 ? hr_min(block_size, HR_ORC_MAX_BLOCK_SIZE) : DEFAULT_BLOCK_SIZE};
    return compression->is_on ? hr_host_decoder_load(compression->codec) : 0;
}

static int take_postscript(struct hr_data_file *file, struct hr_proto message,
                           struct hr_orc_tail *tail)
{
    struct hr_orc_footer *footer = file->footer;
    struct hr_proto_record postscript;
    bool is_sound = hr_proto_parse(message, &postscript);
    uint64_t end = file->size - 1 - message.size;
    uint64_t size = postscript.values[POSTSCRIPT_FOOTER_SIZE];
    uint64_t statistics_size = postscript.values[POSTSCRIPT_STATISTICS_SIZE];
    if (!is_sound || size == 0 || size > end || statistics_size > end - size) {
        return hr_fail_format("it is truncated or damaged: it does not end in a valid postscript");
    }
    if (size > HR_ORC_MAX_FOOTER_SIZE) {
        return hr_fail_format("its footer is longer than the limit of %" PRIu64 " bytes",
                              HR_ORC_MAX_FOOTER_SIZE);
    }
    tail->footer = (struct hr_orc_section){end - size, size, NULL};
    tail->statistics = (struct hr_orc_section){end - size - statistics_size, statistics_size, NULL};

    struct hr_proto_numbers version = {.message = message, .number = POSTSCRIPT_VERSION};
    if (hr_proto_next_number(&version, &footer->version[0])) {
        hr_proto_next_number(&version, &footer->version[1]);
    }
    footer->writer_version = postscript.values[POSTSCRIPT_WRITER_VERSION];
    return choose_compression(&postscript, &footer->compression);
}

int hr_orc_read_tail(struct hr_data_file *file, struct hr_call *call, struct hr_orc_tail *tail)
{
    tail->known.offset = file->size;
    int rc = extend(file, call, tail, file->size - hr_min(file->size, TAIL_GUESS));
    if (rc < 0) {
        return rc;
    }
    struct hr_proto postscript = find_postscript(tail->known);
    rc = has_magic(postscript) ? 0 : check_head(file, call); /* Hive 0.11 marked only the start */
    rc = rc < 0 ? rc : take_postscript(file, postscript, tail);
    if (rc < 0) {
        return rc;
    }
    bool is_eager = tail->statistics.size <= EAGER_STATISTICS;
    rc = extend(file, call, tail, is_eager ? tail->statistics.offset : tail->footer.offset);
    tail->footer = hr_orc_section_within(tail->known, tail->footer.offset, tail->footer.size);
    tail->statistics =
        hr_orc_section_within(tail->known, tail->statistics.offset, tail->statistics.size);
    return rc;
}
