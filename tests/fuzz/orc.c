/* The ORC reader's fuzz target. An input is a whole file, so any small one is a seed. */
#include <string.h>

#include "columnar.h"

const struct fuzz_format fuzz_format = {hr_read_orc, hr_scan_orc};

/* Fields of Protocol Buffers, with numbers and sizes below 128. */
#define SIZE(...) sizeof((uint8_t[]){__VA_ARGS__})
#define INT(id, value) 8 * (id), value
#define BYTES(id, ...) (8 * (id)) + 2, SIZE(__VA_ARGS__), __VA_ARGS__

/* Column a holds 1, null, 3 and 4, in two strides. The others are lists of strings, and times. */
#define INTEGERS(count, min, max) INT(1, count), BYTES(2, INT(1, 2 * (min)), INT(2, 2 * (max)))
#define A_INDEX                                                                                    \
    BYTES(1, BYTES(1, 0, 0, 0, 0, 0), BYTES(2, INTEGERS(1, 1, 1))),                                \
        BYTES(1, BYTES(1, 0, 0, 2, 0, 1), BYTES(2, INTEGERS(2, 3, 4)))
#define A_PRESENT 0xFF, 0xB0
#define A_DATA 0x46, 2, 0x26, 0x80
#define B_LENGTHS 1, 0, 1
#define ITEM_INDEXES 0x40, 3, 0x60
#define ITEM_LENGTHS 0x42, 1, 0x60
#define ITEM_DICTIONARY 'x', 'y', 'z'
#define C_SECONDS 0xC0, 3, 9, 2
#define C_NANOSECONDS 1, 0x0A

#define STREAM(kind, column, ...) BYTES(1, INT(1, kind), INT(2, column), INT(3, SIZE(__VA_ARGS__)))
#define ENCODING(kind, dictionary_size) BYTES(2, INT(1, kind), INT(2, dictionary_size))
#define DATA                                                                                       \
    A_PRESENT, A_DATA, B_LENGTHS, ITEM_INDEXES, ITEM_LENGTHS, ITEM_DICTIONARY, C_SECONDS,          \
        C_NANOSECONDS
#define STRIPE_FOOTER                                                                              \
    STREAM(6, 1, A_INDEX), STREAM(0, 1, A_PRESENT), STREAM(1, 1, A_DATA), STREAM(2, 2, B_LENGTHS), \
        STREAM(1, 3, ITEM_INDEXES), STREAM(2, 3, ITEM_LENGTHS), STREAM(3, 3, ITEM_DICTIONARY),     \
        STREAM(1, 4, C_SECONDS), STREAM(5, 4, C_NANOSECONDS), ENCODING(0, 0), ENCODING(2, 0),      \
        ENCODING(0, 0), ENCODING(3, 2), ENCODING(2, 0), BYTES(3, 'G', 'M', 'T', '+', '8')
#define FOUR_VALUES BYTES(1, INT(1, 4))
#define STATISTICS                                                                                 \
    BYTES(1, FOUR_VALUES, BYTES(1, INTEGERS(3, 1, 4)), FOUR_VALUES, FOUR_VALUES, FOUR_VALUES)
#define FOOTER                                                                                     \
    BYTES(3, INT(1, 3), INT(2, SIZE(A_INDEX)), INT(3, SIZE(DATA)), INT(4, SIZE(STRIPE_FOOTER)),    \
          INT(5, 4)),                                                                              \
        BYTES(4, INT(1, 12), BYTES(2, 1, 2, 4), BYTES(3, 'a'), BYTES(3, 'b'), BYTES(3, 'c')),      \
        BYTES(4, INT(1, 4)), BYTES(4, INT(1, 10), BYTES(2, 3)), BYTES(4, INT(1, 7)),               \
        BYTES(4, INT(1, 9)), INT(8, 2)
#define POSTSCRIPT INT(1, SIZE(FOOTER)), INT(2, 0), INT(5, SIZE(STATISTICS)), INT(6, 9)

static const uint8_t sound[] = {'O',           'R',        'C',    A_INDEX,    DATA,
                                STRIPE_FOOTER, STATISTICS, FOOTER, POSTSCRIPT, SIZE(POSTSCRIPT)};

/* Chance would never make a sound file, so the corpus starts from that one. */
size_t LLVMFuzzerCustomMutator(uint8_t *input, size_t size, size_t max_size, unsigned seed)
{
    if (size < SIZE(POSTSCRIPT) && max_size >= sizeof sound) {
        memcpy(input, sound, sizeof sound);
        return sizeof sound;
    }
    if (seed % 4 == 0 || size == 0) {
        return LLVMFuzzerMutate(input, size, max_size);
    }
    /* Most changes leave the sections where they are. */
    size_t start = (seed / 4) % size;
    size_t length = size - start < 16 ? size - start : 16;
    LLVMFuzzerMutate(input + start, length, length);
    return size;
}
