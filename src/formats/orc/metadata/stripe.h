/*
 * Stripes' footers and row indexes. They are loaded for a window of stripes at once, which grows
 * while stripes are taken in order. So the first is ready soon, and the rest take few reads.
 */
#ifndef HR_ORC_STRIPE_H
#define HR_ORC_STRIPE_H

#include "formats/orc/metadata/footer.h"
#include "formats/orc/metadata/time_zone.h"

/* The format's own numbers. */
enum hr_orc_encoding {
    HR_ORC_DIRECT,
    HR_ORC_DICTIONARY,
    HR_ORC_DIRECT_V2,
    HR_ORC_DICTIONARY_V2,
    HR_ORC_UNKNOWN_ENCODING,
};

/* One column in one stripe. */
struct hr_orc_chunk {
    struct hr_orc_stream streams[HR_ORC_ROLE_COUNT];
    uint64_t index_offset;
    uint64_t index_size;
    uint32_t dictionary_size;
    uint8_t encoding;
    uint8_t layout;

    bool is_index_loaded;
    bool has_positions;
    struct hr_proto index; /* empty unless it has an entry for each stride */
    void *index_memory;
};

struct hr_orc_directory {
    char time_zone[HR_TIME_ZONE_NAME_SIZE]; /* the writer's; empty if it named none */
    struct hr_orc_chunk chunks[];           /* one for each column */
};

/* Loads the directory of the file's sample, from `known` if it lies there. */
int hr_orc_load_sample(struct hr_data_file *file, struct hr_call *call,
                       struct hr_orc_section known);

/* Loads the directory of a stripe that has rows. That may unload any other. */
int hr_orc_load_stripe(struct hr_data_file *file, struct hr_call *call, size_t stripe);

/* Empties the window. */
void hr_orc_unload_stripes(struct hr_orc_footer *footer);

/*
 * Loads these columns' row indexes, for the stripe that was loaded last. One that is damaged counts
 * as absent, since the data can be decoded without it.
 */
int hr_orc_load_indexes(struct hr_data_file *file, struct hr_call *call, size_t stripe,
                        const uint32_t *columns, size_t count);

void hr_orc_unload_index(struct hr_orc_chunk *chunk);

/* Whether any of its streams is read from a stride's start. */
bool hr_orc_needs_positions(const struct hr_orc_chunk *chunk);

enum {
    HR_ORC_INDEX_ENTRIES = 1
};
enum {
    HR_ORC_ENTRY_POSITIONS = 1,
    HR_ORC_ENTRY_STATISTICS = 2
};

#endif
