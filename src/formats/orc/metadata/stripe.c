#include "formats/orc/metadata/stripe.h"

#include <stdio.h>

#define WINDOW_GROWTH 4
#define WINDOW_STRIPES 64
#define WINDOW_CHUNKS 65536
#define WINDOW_BYTES (4 * HR_MIB)

/* A stripe's footer takes a few dozen bytes for a column. */
#define FOOTER_BASE_LIMIT (64 * HR_KIB)
#define FOOTER_COLUMN_LIMIT 512

enum {
    FOOTER_STREAMS = 1,
    FOOTER_ENCODINGS = 2,
    FOOTER_TIME_ZONE = 3
};
enum {
    STREAM_KIND = 1,
    STREAM_COLUMN = 2,
    STREAM_SIZE = 3
};
enum {
    ENCODING_KIND = 1,
    ENCODING_DICTIONARY_SIZE = 2
};
enum {
    PRESENT,
    DATA,
    LENGTH,
    DICTIONARY_DATA,
    SECONDARY = 5,
    ROW_INDEX
};

/* NULL for a kind that holds no values. */
static struct hr_orc_stream *stream_of(struct hr_orc_chunk *chunk, uint64_t kind)
{
    switch (kind) {
    case PRESENT:
        return &chunk->streams[HR_ORC_ROLE_PRESENT];
    case DATA:
        return &chunk->streams[HR_ORC_ROLE_DATA];
    case LENGTH:
        return &chunk->streams[HR_ORC_ROLE_LENGTH];
    case DICTIONARY_DATA:
        return &chunk->streams[HR_ORC_ROLE_DICTIONARY];
    case SECONDARY:
        return &chunk->streams[HR_ORC_ROLE_SECONDARY];
    default:
        return NULL;
    }
}

/* Streams follow each other from the stripe's start. This and the next give a fault, or NULL. */
static const char *parse_streams(const struct hr_orc_footer *footer,
                                 const struct hr_orc_stripe *stripe, struct hr_proto message,
                                 struct hr_orc_chunk *chunks)
{
    uint64_t offset = stripe->indexes.offset;
    for (struct hr_proto item; hr_proto_next(&message, FOOTER_STREAMS, &item);) {
        struct hr_proto_record record;
        if (!hr_proto_parse(item, &record) ||
            record.values[STREAM_COLUMN] >= footer->column_count) {
            return "a stream belongs to no column";
        }
        uint64_t size = record.values[STREAM_SIZE];
        if (size > stripe->footer.offset - offset) {
            return "its streams are longer than the stripe";
        }
        struct hr_orc_chunk *chunk = &chunks[record.values[STREAM_COLUMN]];
        struct hr_orc_stream *stream = stream_of(chunk, record.values[STREAM_KIND]);
        if (record.values[STREAM_KIND] == ROW_INDEX) {
            chunk->index_offset = offset;
            chunk->index_size = size;
        } else if (stream != NULL && size > 0) {
            if (stream->size > 0) {
                return "it names a stream twice";
            }
            *stream = (struct hr_orc_stream){.offset = offset, .size = size};
        }
        offset += size;
    }
    return NULL;
}

static const char *parse_encodings(const struct hr_orc_footer *footer, struct hr_proto message,
                                   struct hr_orc_chunk *chunks)
{
    for (uint32_t i = 0; i < footer->column_count; i++) {
        struct hr_proto item;
        struct hr_proto_record record;
        if (!hr_proto_next(&message, FOOTER_ENCODINGS, &item)) {
            return "it has fewer encodings than columns";
        }
        if (!hr_proto_parse(item, &record) ||
            record.values[ENCODING_DICTIONARY_SIZE] > UINT32_MAX) {
            return "an encoding is invalid";
        }
        uint64_t kind = hr_min(record.values[ENCODING_KIND], HR_ORC_UNKNOWN_ENCODING);
        bool has_dictionary = kind == HR_ORC_DICTIONARY || kind == HR_ORC_DICTIONARY_V2;
        bool is_text = footer->columns[i].layout == HR_ORC_AS_TEXT;
        chunks[i].encoding = has_dictionary && !is_text ? HR_ORC_UNKNOWN_ENCODING : kind;
        chunks[i].layout =
            has_dictionary && is_text ? HR_ORC_AS_DICTIONARY : footer->columns[i].layout;
        chunks[i].dictionary_size = has_dictionary ? record.values[ENCODING_DICTIONARY_SIZE] : 0;
    }
    return NULL;
}

static const char *parse_directory(const struct hr_orc_footer *footer,
                                   const struct hr_orc_stripe *stripe, struct hr_proto message,
                                   struct hr_orc_directory *directory)
{
    struct hr_proto_record record;
    if (!hr_proto_parse(message, &record)) {
        return "it is not valid Protocol Buffers";
    }
    struct hr_proto zone = record.bytes[FOOTER_TIME_ZONE];
    if (zone.size >= sizeof directory->time_zone ||
        (zone.size > 0 && memchr(zone.at, 0, zone.size) != NULL)) {
        return "the name of its time zone is invalid";
    }
    if (zone.size > 0) {
        memcpy(directory->time_zone, zone.at, zone.size);
    }
    const char *fault = parse_encodings(footer, message, directory->chunks);
    return fault != NULL ? fault : parse_streams(footer, stripe, message, directory->chunks);
}

static uint64_t footer_limit(const struct hr_orc_footer *footer)
{
    return FOOTER_BASE_LIMIT + ((uint64_t)FOOTER_COLUMN_LIMIT * footer->column_count);
}

static int load_directory(const struct hr_orc_footer *footer, size_t index,
                          struct hr_orc_section section, struct hr_orc_buffer *buffer)
{
    char what[64];
    snprintf(what, sizeof what, "the footer of stripe %zu", index);
    struct hr_orc_stripe *stripe = &footer->stripes[index];
    if (section.size < stripe->footer.size) {
        return hr_fail_format("%s is damaged: it is far too long for its columns", what);
    }
    struct hr_proto message;
    int rc = hr_orc_decompress(footer->compression, section, footer_limit(footer), what, buffer,
                               &message);
    if (rc < 0) {
        return rc;
    }
    struct hr_orc_directory *directory =
        calloc(1, sizeof *directory + (footer->column_count * sizeof *directory->chunks));
    if (directory == NULL) {
        return hr_fail_no_memory();
    }
    const char *fault = parse_directory(footer, stripe, message, directory);
    if (fault != NULL) {
        free(directory);
        return hr_fail_format("%s is damaged: %s", what, fault);
    }
    stripe->directory = directory;
    return 0;
}

struct loading {
    const struct hr_orc_footer *footer;
    size_t count;
    size_t stripes[WINDOW_STRIPES];
    struct hr_orc_section sections[WINDOW_STRIPES];
};

/* A footer that is too long to be sound is not read. */
static void list_stripe(struct loading *loading, size_t stripe, struct hr_orc_section known)
{
    struct hr_orc_section stored = loading->footer->stripes[stripe].footer;
    uint64_t size = stored.size <= 2 * footer_limit(loading->footer) ? stored.size : 0;
    loading->stripes[loading->count] = stripe;
    loading->sections[loading->count++] =
        hr_orc_section_within(stored.bytes != NULL ? stored : known, stored.offset, size);
}

/* Only the first is needed now. Any other that fails is tried again if its turn comes. */
static int load_listed(void *argument, size_t index, struct hr_orc_buffer *buffer)
{
    const struct loading *loading = argument;
    int rc =
        load_directory(loading->footer, loading->stripes[index], loading->sections[index], buffer);
    return index == 0 ? rc : 0;
}

static int load_all_listed(struct hr_data_file *file, struct hr_call *call, struct loading *loading)
{
    uint8_t *memory = NULL;
    int rc = hr_orc_read_sections(file, call, loading->sections, loading->count, &memory);
    struct hr_orc_work work = {loading->sections, loading->count, load_listed, loading};
    rc = rc < 0 ? rc : hr_orc_share_work(work, call);
    free(memory);
    return rc;
}

int hr_orc_load_sample(struct hr_data_file *file, struct hr_call *call, struct hr_orc_section known)
{
    struct loading loading = {.footer = file->footer};
    list_stripe(&loading, loading.footer->sample, known);
    return load_all_listed(file, call, &loading);
}

void hr_orc_unload_stripes(struct hr_orc_footer *footer)
{
    for (; footer->window_first < footer->window_end; footer->window_first++) {
        struct hr_orc_stripe *stripe = &footer->stripes[footer->window_first];
        for (uint32_t i = 0; stripe->directory != NULL && i < footer->column_count; i++) {
            hr_orc_unload_index(&stripe->directory->chunks[i]);
        }
        if (footer->window_first != footer->sample) {
            free(stripe->directory);
            stripe->directory = NULL;
        }
    }
}

static void move_window(struct hr_data_file *file, size_t first)
{
    struct hr_orc_footer *footer = file->footer;
    size_t most = first == footer->window_end ? WINDOW_GROWTH * (first - footer->window_first) : 1;
    most = hr_min(most, hr_min(WINDOW_STRIPES, WINDOW_CHUNKS / footer->column_count));
    hr_orc_unload_stripes(footer);
    size_t end = first + 1;
    for (uint64_t size = 0; end < file->group_count && end - first < most; end++) {
        size += footer->stripes[end].indexes.size + footer->stripes[end].footer.size;
        if (size > WINDOW_BYTES) {
            break;
        }
    }
    footer->window_first = first;
    footer->window_end = end;
}

int hr_orc_load_stripe(struct hr_data_file *file, struct hr_call *call, size_t stripe)
{
    struct hr_orc_footer *footer = file->footer;
    if (stripe < footer->window_first || stripe >= footer->window_end) {
        move_window(file, stripe);
    }
    if (footer->stripes[stripe].directory != NULL) {
        return 0;
    }
    struct loading loading = {.footer = footer};
    for (size_t i = stripe; i < footer->window_end; i++) {
        if (footer->stripes[i].directory == NULL) {
            list_stripe(&loading, i, (struct hr_orc_section){0});
        }
    }
    return load_all_listed(file, call, &loading);
}
