#include "csv/source.h"

#include "base/arith.h"
#include "base/error.h"

int hr_csv_source_open(struct hr_csv_source *source, const struct hr_csv_input *input,
                       struct hr_csv_engine *engine, uint64_t start, uint64_t end,
                       size_t batch_bytes)
{
    *source = (struct hr_csv_source){.engine = engine, .position = start};
    int rc = hr_csv_feed_open(&source->feed, input, engine->device, start, end, batch_bytes);
    return rc < 0 ? rc : hr_chunks_read_ahead(source->feed.chunks, engine->stream);
}

void hr_csv_source_skip_to(struct hr_csv_source *source, uint64_t data_start)
{
    source->to_skip = data_start - hr_min(data_start, source->position);
    source->position += source->to_skip;
}

/* Moves what is left after `used` to the front, with room for `more` after it. */
static int make_room(struct hr_csv_source *source, uint32_t used, size_t more)
{
    struct hr_csv_engine *engine = source->engine;
    uint32_t kept = source->size - used;
    size_t needed = kept + more + HR_CSV_ENDING_SIZE;
    if (used == 0 && needed <= source->text.size) {
        return 0;
    }
    /* A copy out of the spare may still be queued. */
    int rc = needed > source->spare.size ? engine->steps->wait(engine) : 0;
    if (rc == 0) {
        rc = hr_block_reserve(&source->spare, engine->device, needed);
    }
    if (rc == 0 && kept > 0) {
        rc = engine->steps->copy(engine, source->spare.data, source->text.data + used, kept);
    }
    struct hr_block filled = source->spare;
    source->spare = source->text;
    source->text = filled;
    source->size = kept;
    source->position += used;
    return rc;
}

static int add_piece(struct hr_csv_source *source, uint32_t used)
{
    struct hr_csv_engine *engine = source->engine;
    struct hr_cursor piece = {0};
    int rc = source->feed.left > 0 ? hr_csv_feed_next(&source->feed, engine->stream, &piece) : 0;
    if (rc < 0) {
        return rc;
    }
    size_t skipped = hr_min(source->to_skip, (uint64_t)(piece.end - piece.at));
    size_t size = (size_t)(piece.end - piece.at) - skipped;
    source->to_skip -= skipped;
    rc = make_room(source, used, size);
    if (rc == 0 && size > 0) {
        uint8_t *to = source->text.data + source->size;
        rc = source->feed.decoder != NULL
                 ? hr_csv_engine_transfer(engine, to, piece.at + skipped, size)
                 : engine->steps->copy(engine, to, piece.at + skipped, size);
        source->size += (uint32_t)size;
    }
    source->is_last = source->feed.left == 0;
    return rc;
}

int hr_csv_source_advance(struct hr_csv_source *source, uint32_t used)
{
    /* A row that outgrows batch after batch would otherwise be scanned once for each. */
    uint64_t least = used == 0 ? hr_min(2ULL * source->size, HR_CSV_MAX_ROW_BYTES) : 0;
    int rc = add_piece(source, used);
    while (rc == 0 && !source->is_last && source->size < least) {
        rc = add_piece(source, 0);
    }
    /* After every batch, so that no word that a parser loads is uninitialised. */
    if (rc == 0) {
        rc = hr_csv_engine_end_text(source->engine, source->text.data + source->size);
        source->size += source->is_last;
    }
    return rc;
}

double hr_csv_source_share(const struct hr_csv_source *source)
{
    const struct hr_csv_feed *feed = &source->feed;
    return feed->left > 0 ? (double)(feed->size - feed->left) / (double)feed->size : 1;
}

void hr_csv_source_close(struct hr_csv_source *source)
{
    if (source->engine != NULL) {
        struct hr_saved_error error;
        hr_error_save(&error);
        source->engine->steps->wait(source->engine);
        hr_error_restore(&error);
    }
    hr_csv_feed_close(&source->feed);
    hr_block_free(&source->text);
    hr_block_free(&source->spare);
    *source = (struct hr_csv_source){0};
}
