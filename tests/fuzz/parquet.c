/* The Parquet reader's fuzz target. An input is a whole file, so any small one is a seed. */
#include <string.h>

#include "columnar.h"

const struct fuzz_format fuzz_format = {hr_read_parquet, hr_scan_parquet};

/* Thrift's fields, each with its whole number, and integers below 8192. */
#define SIZE(...) sizeof((uint8_t[]){__VA_ARGS__})
#define INT(id, value) 5, 2 * (id), 0x80 | (2 * (value) % 128), 2 * (value) / 128
#define BYTES(...) SIZE(__VA_ARGS__), __VA_ARGS__
#define BINARY(id, ...) 8, 2 * (id), BYTES(__VA_ARGS__)
#define ITEM(...) __VA_ARGS__, 0
#define STRUCT(id, ...) 12, 2 * (id), ITEM(__VA_ARGS__)
#define LIST(id, type, count, ...) 9, 2 * (id), ((count) << 4) | (type), __VA_ARGS__

#define WORD(value) value, 0, 0, 0
#define PAGE(count, ...)                                                                           \
    ITEM(INT(1, 0), INT(2, SIZE(__VA_ARGS__)), INT(3, SIZE(__VA_ARGS__)),                          \
         STRUCT(5, INT(1, count), INT(2, 0), INT(3, 3), INT(4, 3))),                               \
        __VA_ARGS__

/* Column a holds 1, null, 3 and 4, and has indexes. The rows of b start within its pages. */
#define A_FIRST PAGE(2, WORD(2), 3, 1, WORD(1))
#define A_SECOND PAGE(2, WORD(2), 4, 1, WORD(3), WORD(4))
#define B_PAGES                                                                                    \
    PAGE(2, WORD(2), 3, 0, WORD(2), 3, 2, WORD(1), 'x'),                                           \
        PAGE(3, WORD(2), 3, 1, WORD(2), 3, 5, WORD(1), 'y', WORD(0))
#define LOCATION(offset, size, row) ITEM(INT(1, offset), INT(2, size), INT(3, row))
#define OFFSET_INDEX                                                                               \
    ITEM(LIST(1, 12, 2, LOCATION(4, A_FIRST_SIZE, 0),                                              \
              LOCATION(4 + A_FIRST_SIZE, A_SIZE - A_FIRST_SIZE, 2)))
#define COLUMN_INDEX                                                                               \
    ITEM(LIST(1, 1, 2, 2, 2), LIST(2, 8, 2, BYTES(WORD(1)), BYTES(WORD(3))),                       \
         LIST(3, 8, 2, BYTES(WORD(1)), BYTES(WORD(4))), LIST(5, 6, 2, 2, 0))
#define METADATA(type, values, offset, size)                                                       \
    INT(1, type), INT(4, 0), INT(5, values), INT(6, size), INT(7, size), INT(9, offset)

enum {
    A_FIRST_SIZE = SIZE(A_FIRST),
    A_SIZE = SIZE(A_FIRST, A_SECOND),
    B_SIZE = SIZE(B_PAGES),
    INDEXES = 4 + A_SIZE + B_SIZE,
    OFFSETS_SIZE = SIZE(OFFSET_INDEX),
};

static const uint8_t body[] = {'P',      'A',     'R',          '1',         A_FIRST,
                               A_SECOND, B_PAGES, OFFSET_INDEX, COLUMN_INDEX};

static const uint8_t footer[] = {
    ITEM(LIST(2, 12, 3, ITEM(BINARY(4, 'r'), INT(5, 2)), ITEM(INT(1, 1), INT(3, 1), BINARY(4, 'a')),
              ITEM(INT(1, 6), INT(3, 2), BINARY(4, 'b'), INT(6, 0))),
         LIST(4, 12, 1,
              ITEM(LIST(1, 12, 2,
                        ITEM(STRUCT(3, METADATA(1, 4, 4, A_SIZE),
                                    STRUCT(12, INT(3, 1), BINARY(5, WORD(4)), BINARY(6, WORD(1)))),
                             INT(4, INDEXES), INT(5, OFFSETS_SIZE), INT(6, INDEXES + OFFSETS_SIZE),
                             INT(7, SIZE(COLUMN_INDEX))),
                        ITEM(STRUCT(3, METADATA(6, 5, 4 + A_SIZE, B_SIZE)))),
                   INT(3, 4))))};

/* Chance would never make a sound file, so the corpus starts from that one. */
size_t LLVMFuzzerCustomMutator(uint8_t *input, size_t size, size_t max_size, unsigned seed)
{
    const uint8_t trailer[] = {sizeof footer % 256, sizeof footer / 256, 0, 0, 'P', 'A', 'R', '1'};
    size_t sound_size = sizeof body + sizeof footer + sizeof trailer;
    if (size < sizeof trailer + 4 && max_size >= sound_size) {
        memcpy(input, body, sizeof body);
        memcpy(input + sizeof body, footer, sizeof footer);
        memcpy(input + sizeof body + sizeof footer, trailer, sizeof trailer);
        return sound_size;
    }
    size_t new_size = LLVMFuzzerMutate(input, size, max_size);
    if (seed % 4 > 0 && new_size >= sizeof trailer) { /* take the change to be in the footer */
        uint32_t footer_size;
        memcpy(&footer_size, input + new_size - sizeof trailer, sizeof footer_size);
        footer_size += (uint32_t)(new_size - size);
        memcpy(input + new_size - sizeof trailer, &footer_size, sizeof footer_size);
    }
    return new_size;
}
