/* Checks the output on the host, with no help from the code that made it. */
#include <inttypes.h>

#include <headrace/chunks.h>

#include "sort.h"

#define CHUNK_SIZE (16 << 20)

struct summary {
    uint64_t records;
    uint64_t checksum; /* a sum of the records' hashes, so their order does not matter */
    uint64_t descents;
};

static uint64_t hash_of(const struct record *record)
{
    uint64_t hash = 1;
    for (int i = 0; i < RECORD_WORDS; i++) {
        hash = (hash ^ record->words[i]) * 0x9E3779B97F4A7C15U;
        hash ^= hash >> 29;
    }
    return hash;
}

static struct summary summarise(const char *path)
{
    hr_file *file;
    hr_chunks *chunks;
    must(hr_open(path, "r", &file));
    must(hr_chunks_open(file, CHUNK_SIZE, HR_DEVICE_HOST, 0, UINT64_MAX, NULL, &chunks));
    struct summary summary = {0};
    uint64_t last_key = 0;
    hr_report report = HR_REPORT_INIT;
    for (hr_buffer *chunk; must(hr_chunks_next(chunks, NULL, HR_FOREVER, &chunk, &report)) == 0;) {
        const struct record *records = hr_buffer_data(chunk);
        for (size_t i = 0; i < report.nbytes / sizeof *records; i++) {
            summary.records++;
            summary.checksum += hash_of(&records[i]);
            summary.descents += records[i].words[0] < last_key;
            last_key = records[i].words[0];
        }
        hr_buffer_free(chunk);
    }
    hr_chunks_close(chunks);
    hr_close(file);
    return summary;
}

void verify(const char *input, const char *output)
{
    struct summary before = summarise(input);
    struct summary after = summarise(output);
    if (after.descents > 0) {
        die("the output is out of order in %" PRIu64 " places", after.descents);
    }
    if (after.records != before.records || after.checksum != before.checksum) {
        die("the output does not have the input's records");
    }
}
