/* Row indexes: where each stride of a stripe starts in each stream. */
#include "formats/orc/metadata/stripe.h"

/* An index is ignored if it swells to more than this. */
#define BASE_LIMIT (16 * HR_KIB)
#define RATIO_LIMIT 256

/* An entry has a stream's block and byte, and then so many numbers. */
enum seek {
    NO_STREAM,
    SEEK_BYTE,
    SEEK_RUN,
    SEEK_BIT
};

#define SEEK_COUNT 3
#define MOST_NUMBERS 12

/* In the order in which an entry has them, after PRESENT. */
static const struct seeking {
    uint8_t role;
    uint8_t seek;
} layouts[HR_ORC_LAYOUT_COUNT][SEEK_COUNT - 1] = {
    [HR_ORC_AS_BOOLEAN] = {{HR_ORC_ROLE_DATA, SEEK_BIT}},
    [HR_ORC_AS_INT8] = {{HR_ORC_ROLE_DATA, SEEK_RUN}},
    [HR_ORC_AS_INT16] = {{HR_ORC_ROLE_DATA, SEEK_RUN}},
    [HR_ORC_AS_INT32] = {{HR_ORC_ROLE_DATA, SEEK_RUN}},
    [HR_ORC_AS_INT64] = {{HR_ORC_ROLE_DATA, SEEK_RUN}},
    [HR_ORC_AS_FLOAT] = {{HR_ORC_ROLE_DATA, SEEK_BYTE}},
    [HR_ORC_AS_DOUBLE] = {{HR_ORC_ROLE_DATA, SEEK_BYTE}},
    [HR_ORC_AS_TEXT] = {{HR_ORC_ROLE_DATA, SEEK_BYTE}, {HR_ORC_ROLE_LENGTH, SEEK_RUN}},
    [HR_ORC_AS_DICTIONARY] = {{HR_ORC_ROLE_DATA, SEEK_RUN}},
    [HR_ORC_AS_DECIMAL] = {{HR_ORC_ROLE_DATA, SEEK_BYTE}, {HR_ORC_ROLE_SECONDARY, SEEK_RUN}},
    [HR_ORC_AS_TIMESTAMP] = {{HR_ORC_ROLE_DATA, SEEK_RUN}, {HR_ORC_ROLE_SECONDARY, SEEK_RUN}},
    [HR_ORC_AS_LIST] = {{HR_ORC_ROLE_LENGTH, SEEK_RUN}},
    [HR_ORC_AS_UNION] = {{HR_ORC_ROLE_DATA, SEEK_RUN}},
};

/* What the entries of one index hold. */
struct entry_form {
    bool is_compressed;
    size_t number_count;
    size_t stream_count; /* of those that are not empty */
    struct {
        struct hr_orc_stream *stream;
        uint8_t seek;
        uint8_t first_number;
    } streams[SEEK_COUNT];
};

bool hr_orc_needs_positions(const struct hr_orc_chunk *chunk)
{
    const struct seeking *seekings = layouts[chunk->layout];
    bool needs = chunk->streams[HR_ORC_ROLE_PRESENT].size > 0;
    for (size_t i = 0; i < SEEK_COUNT - 1 && seekings[i].seek != NO_STREAM; i++) {
        needs |= chunk->streams[seekings[i].role].size > 0;
    }
    return needs;
}

static void add_stream(struct entry_form *form, struct hr_orc_chunk *chunk, struct seeking seeking)
{
    if (chunk->streams[seeking.role].size > 0) {
        form->streams[form->stream_count].stream = &chunk->streams[seeking.role];
        form->streams[form->stream_count].seek = seeking.seek;
        form->streams[form->stream_count++].first_number = form->number_count;
    }
    form->number_count += seeking.seek + form->is_compressed;
}

static struct entry_form form_of(struct hr_orc_chunk *chunk, bool is_compressed, bool has_present)
{
    struct entry_form form = {.is_compressed = is_compressed};
    const struct seeking *seekings = layouts[chunk->layout];
    if (has_present) {
        add_stream(&form, chunk, (struct seeking){HR_ORC_ROLE_PRESENT, SEEK_BIT});
    }
    for (size_t i = 0; i < SEEK_COUNT - 1 && seekings[i].seek != NO_STREAM; i++) {
        add_stream(&form, chunk, seekings[i]);
    }
    return form;
}

/* Gives MOST_NUMBERS if there are that many or more. */
static size_t take_numbers(struct hr_proto entry, uint64_t numbers[MOST_NUMBERS])
{
    struct hr_proto_numbers list = {.message = entry, .number = HR_ORC_ENTRY_POSITIONS};
    size_t count = 0;
    while (count < MOST_NUMBERS && hr_proto_next_number(&list, &numbers[count])) {
        count++;
    }
    return count;
}

/* An entry may have numbers for a PRESENT stream that is empty or was left out. */
static struct entry_form choose_form(struct hr_orc_chunk *chunk, bool is_compressed,
                                     struct hr_proto index)
{
    struct entry_form form =
        form_of(chunk, is_compressed, chunk->streams[HR_ORC_ROLE_PRESENT].size > 0);
    uint64_t numbers[MOST_NUMBERS];
    struct hr_proto entry;
    hr_proto_next(&index, HR_ORC_INDEX_ENTRIES, &entry); /* the first may have none */
    bool has_more = hr_proto_next(&index, HR_ORC_INDEX_ENTRIES, &entry) &&
                    take_numbers(entry, numbers) > form.number_count;
    return has_more ? form_of(chunk, is_compressed, true) : form;
}

static bool make_position(const uint64_t *numbers, enum seek seek, bool is_compressed,
                          struct hr_orc_position *position)
{
    uint64_t offset = is_compressed ? numbers[1] : 0;
    uint64_t values = seek >= SEEK_RUN ? numbers[1 + is_compressed] : 0;
    uint64_t bits = seek == SEEK_BIT ? numbers[2 + is_compressed] : 0;
    *position = (struct hr_orc_position){.block = numbers[0],
                                         .offset = offset,
                                         .skip = seek == SEEK_BIT ? (8 * values) + bits : values};
    return offset <= HR_ORC_MAX_BLOCK_SIZE && values <= UINT16_MAX && bits <= 8;
}

/* Fills a list of positions for each stream. False unless they are all there, and in order. */
static bool parse_positions(const struct entry_form *form, struct hr_proto index, uint64_t strides,
                            struct hr_orc_position *positions)
{
    struct hr_proto entry;
    for (uint64_t stride = 0; hr_proto_next(&index, HR_ORC_INDEX_ENTRIES, &entry); stride++) {
        uint64_t numbers[MOST_NUMBERS] = {0};
        size_t count = take_numbers(entry, numbers);
        /* Java writers have lost the first entry's zeros when they gave up a dictionary. */
        if (count != form->number_count && (count > 0 || stride > 0)) {
            return false;
        }
        for (size_t i = 0; i < form->stream_count; i++) {
            struct hr_orc_position *position = &positions[(i * strides) + stride];
            if (!make_position(numbers + form->streams[i].first_number, form->streams[i].seek,
                               form->is_compressed, position) ||
                position->block > form->streams[i].stream->size) {
                return false;
            }
            bool is_start = position->block == 0 && position->offset == 0 && position->skip == 0;
            if (stride == 0 ? !is_start : position->block < position[-1].block) {
                return false;
            }
        }
    }
    return true;
}

static int keep_index(struct hr_orc_chunk *chunk, bool is_compressed, struct hr_proto index,
                      uint64_t strides)
{
    struct entry_form form = choose_form(chunk, is_compressed, index);
    size_t size = form.stream_count * strides * sizeof(struct hr_orc_position);
    struct hr_orc_position *positions = malloc(size + index.size + 1);
    if (positions == NULL) {
        return hr_fail_no_memory();
    }
    chunk->index_memory = positions;
    chunk->index.at = memcpy((char *)positions + size, index.at, index.size);
    chunk->index.size = index.size;
    chunk->has_positions = parse_positions(&form, index, strides, positions);
    for (size_t i = 0; chunk->has_positions && i < form.stream_count; i++) {
        form.streams[i].stream->positions = positions + (i * strides);
    }
    return 0;
}

void hr_orc_unload_index(struct hr_orc_chunk *chunk)
{
    free(chunk->index_memory);
    chunk->index_memory = NULL;
    chunk->index = (struct hr_proto){0};
    chunk->is_index_loaded = false;
    chunk->has_positions = false;
    for (size_t i = 0; i < HR_ORC_ROLE_COUNT; i++) {
        chunk->streams[i].positions = NULL;
    }
}

struct wanted_index {
    struct hr_orc_chunk *chunk;
    uint64_t strides;
};

struct loading {
    struct hr_orc_compression compression;
    size_t count;
    struct wanted_index *indexes;
    struct hr_orc_section *sections;
};

static int load_listed(void *argument, size_t number, struct hr_orc_buffer *buffer)
{
    const struct loading *loading = argument;
    struct wanted_index wanted = loading->indexes[number];
    struct hr_orc_section section = loading->sections[number];
    uint64_t limit = hr_min(BASE_LIMIT + (RATIO_LIMIT * section.size), HR_ORC_MAX_FOOTER_SIZE);
    struct hr_proto index;
    int rc = hr_orc_decompress(loading->compression, section, limit, "an index", buffer, &index);
    if (rc == 0 && hr_proto_count(index, HR_ORC_INDEX_ENTRIES) == wanted.strides) {
        rc = keep_index(wanted.chunk, loading->compression.is_on, index, wanted.strides);
    }
    wanted.chunk->is_index_loaded = rc == 0 || rc == -EBADMSG;
    return wanted.chunk->is_index_loaded ? 0 : rc;
}

static void list_indexes(const struct hr_data_file *file, size_t index, const uint32_t *columns,
                         size_t count, struct loading *loading)
{
    const struct hr_orc_stripe *stripe = &((struct hr_orc_footer *)file->footer)->stripes[index];
    uint64_t strides = hr_orc_stride_count(file, index);
    for (size_t i = 0; stripe->directory != NULL && strides > 1 && i < count; i++) {
        struct hr_orc_chunk *chunk = &stripe->directory->chunks[columns[i]];
        if (!chunk->is_index_loaded && chunk->index_size > 0 &&
            chunk->index_size <= HR_ORC_MAX_FOOTER_SIZE && hr_orc_needs_positions(chunk)) {
            loading->indexes[loading->count] = (struct wanted_index){chunk, strides};
            loading->sections[loading->count++] =
                hr_orc_section_within(stripe->indexes, chunk->index_offset, chunk->index_size);
        }
    }
}

int hr_orc_load_indexes(struct hr_data_file *file, struct hr_call *call, size_t stripe,
                        const uint32_t *columns, size_t count)
{
    const struct hr_orc_footer *footer = file->footer;
    size_t most = ((footer->window_end - stripe) * count) + 1;
    struct loading loading = {.compression = footer->compression,
                              .indexes = reallocarray(NULL, most, sizeof *loading.indexes),
                              .sections = reallocarray(NULL, most, sizeof *loading.sections)};
    int rc = loading.indexes == NULL || loading.sections == NULL ? hr_fail_no_memory() : 0;
    for (size_t i = stripe; rc == 0 && i < footer->window_end && (i == stripe || loading.count > 0);
         i++) {
        list_indexes(file, i, columns, count, &loading);
    }
    if (loading.count > 0) {
        uint8_t *memory = NULL;
        rc = hr_orc_read_sections(file, call, loading.sections, loading.count, &memory);
        struct hr_orc_work work = {loading.sections, loading.count, load_listed, &loading};
        rc = rc < 0 ? rc : hr_orc_share_work(work, call);
        free(memory);
    }
    free(loading.indexes);
    free(loading.sections);
    return rc;
}
