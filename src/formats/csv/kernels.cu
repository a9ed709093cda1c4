/*
 * The GPU's side of the CSV reader.
 *
 * A piece of text cannot know whether it starts inside quotes. So each first finds where every
 * state would lead, and a scan over those maps tells it its true one. Then it counts its fields and
 * rows, and a second scan tells it where in the index they go.
 *
 * This is also valid C, which is how the driver's test double runs it.
 */
#include "formats/csv/kernels.h"
#include "formats/csv/parse/examine.h"

#ifdef __CUDACC__
#define KERNEL extern "C" __global__ void __launch_bounds__(HR_CSV_THREADS)
#endif

#define WARP 32
#define ALL_LANES 0xFFFFFFFFU
#define WORDS (HR_CSV_BLOCK / 8)
#define UNCHANGING_MAP 0x0706050403020100U

/* A longer string is copied by a whole warp. */
#define MAX_THREAD_STRING 8

enum join {
    ADD,
    CHAIN
};

/* The map of some text and then `map`'s. The first is given as `states`, four bits for each. */
HR_INLINE uint64_t chain_states(uint32_t states, uint64_t map)
{
    uint32_t low = (uint32_t)map;
    uint32_t high = (uint32_t)(map >> 32);
    return ((uint64_t)__byte_perm(low, high, (states >> 16) & 0x7777) << 32) |
           __byte_perm(low, high, states & 0x7777);
}

HR_INLINE uint64_t join(enum join how, uint64_t earlier, uint64_t later)
{
    if (how == ADD) {
        return earlier + later;
    }
    uint64_t pairs = earlier | (earlier >> 4);
    return chain_states(__byte_perm((uint32_t)pairs, (uint32_t)(pairs >> 32), 0x6420), later);
}

HR_INLINE uint64_t nothing(enum join how)
{
    return how == ADD ? 0 : UNCHANGING_MAP;
}

HR_INLINE uint32_t follow(uint64_t map, uint32_t state)
{
    return (uint8_t)(map >> (8 * state));
}

/* Joins the values of the threads before this one, and in `*total` those of all. All must call. */
HR_INLINE uint64_t scan_block(enum join how, uint64_t value, uint64_t *total)
{
    __shared__ uint64_t warp_totals[HR_CSV_THREADS / WARP];
    unsigned lane = threadIdx.x % WARP;
    for (unsigned distance = 1; distance < WARP; distance *= 2) {
        uint64_t earlier = __shfl_up_sync(ALL_LANES, value, distance);
        value = lane >= distance ? join(how, earlier, value) : value;
    }
    uint64_t before = __shfl_up_sync(ALL_LANES, value, 1);
    before = lane > 0 ? before : nothing(how);
    if (lane == WARP - 1) {
        warp_totals[threadIdx.x / WARP] = value;
    }
    __syncthreads();
    *total = nothing(how);
    for (unsigned warp = 0; warp < HR_CSV_THREADS / WARP; warp++) {
        before = warp == threadIdx.x / WARP ? join(how, *total, before) : before;
        *total = join(how, *total, warp_totals[warp]);
    }
    __syncthreads(); /* the next call writes them again */
    return before;
}

/* One block replaces each item by the join of those before it, and returns that of all. */
HR_INLINE uint64_t scan_items(enum join how, uint64_t *items, uint32_t count)
{
    uint64_t so_far = nothing(how);
    for (uint32_t base = 0; base < count; base += HR_CSV_THREADS) {
        uint32_t i = base + threadIdx.x;
        uint64_t total;
        uint64_t before = scan_block(how, i < count ? items[i] : nothing(how), &total);
        if (i < count) {
            items[i] = join(how, so_far, before);
        }
        so_far = join(how, so_far, total);
    }
    return so_far;
}

HR_INLINE uint32_t thread_number(void)
{
    return (blockIdx.x * HR_CSV_THREADS) + threadIdx.x;
}

/* A block has as many threads as there are bytes. */
HR_INLINE const uint32_t *share_moves(const struct hr_csv_rules *rules)
{
    __shared__ uint32_t moves[HR_CSV_THREADS];
    moves[threadIdx.x] = rules->moves[threadIdx.x];
    __syncthreads();
    return moves;
}

/* The bytes of the word at `at` that are text. */
HR_INLINE uint32_t bytes_in_word(const struct hr_csv_grid *grid, uint32_t at)
{
    uint32_t left = at < grid->size ? grid->size - at : 0;
    return left < 8 ? left : 8;
}

HR_INLINE uint64_t load_word(const struct hr_csv_grid *grid, uint32_t at)
{
    return at < grid->size ? *(const uint64_t *)(grid->text + at) : 0;
}

KERNEL hr_map_pieces(struct hr_csv_job job)
{
    const uint32_t *moves = share_moves(job.batch.grid.rules);
    /* Backwards, since a byte's moves are just what a permutation of the later map needs. */
    uint64_t map = UNCHANGING_MAP;
    for (int i = WORDS - 1; i >= 0; i--) {
        uint32_t at = (thread_number() * HR_CSV_BLOCK) + (8 * i);
        uint64_t word = load_word(&job.batch.grid, at);
        int bytes = (int)bytes_in_word(&job.batch.grid, at);
        for (int byte = 7; byte >= 0; byte--) {
            map = byte < bytes ? chain_states(moves[(uint8_t)(word >> (8 * byte))], map) : map;
        }
    }
    uint64_t total;
    job.piece_maps[thread_number()] = scan_block(CHAIN, map, &total);
    if (threadIdx.x == 0) {
        job.stretch_maps[blockIdx.x] = total;
    }
}

/* One block. It also starts the totals. */
KERNEL hr_chain_stretches(struct hr_csv_job job)
{
    uint64_t map = scan_items(CHAIN, job.stretch_maps, job.stretches);
    if (threadIdx.x == 0) {
        struct hr_csv_totals totals = {
            {follow(map, job.first_state), 0, 0, 0, 0}, 1, {HR_CSV_NO_ROW, HR_CSV_NO_ROW}};
        *job.totals = totals;
    }
}

HR_INLINE struct hr_csv_walk walk_from(const struct hr_csv_job *job, uint64_t counts)
{
    uint32_t state = follow(job->piece_maps[thread_number()],
                            follow(job->stretch_maps[blockIdx.x], job->first_state));
    struct hr_csv_walk walk = {state, (uint32_t)counts, (uint32_t)(counts >> 32), 0, 0};
    return walk;
}

/* Returns whether the piece is ASCII. */
HR_INLINE bool walk_piece(const struct hr_csv_grid *grid, bool records, struct hr_csv_walk *walk)
{
    const uint32_t *moves = share_moves(grid->rules);
    uint8_t all = 0;
    for (int i = 0; i < WORDS; i++) {
        uint32_t at = (thread_number() * HR_CSV_BLOCK) + (8 * i);
        uint64_t word = load_word(grid, at);
        uint32_t bytes = bytes_in_word(grid, at);
        for (uint32_t byte = 0; byte < 8; byte++, word >>= 8) {
            if (byte < bytes) {
                all |= (uint8_t)word;
                hr_csv_step(walk, moves[(uint8_t)word], at + byte, records, grid->index);
            }
        }
    }
    return all < 0x80;
}

KERNEL hr_count_pieces(struct hr_csv_job job)
{
    struct hr_csv_walk walk = walk_from(&job, 0);
    bool is_ascii = walk_piece(&job.batch.grid, false, &walk);
    /* One atomic a warp, or they would queue up. */
    uint32_t settling = __ballot_sync(ALL_LANES, walk.settled > 0);
    if (settling >> (threadIdx.x % WARP) == 1) {
        atomicMax(&job.totals->walk.settled, walk.settled);
    }
    if (__ballot_sync(ALL_LANES, !is_ascii) != 0 && threadIdx.x % WARP == 0) {
        atomicMin(&job.totals->is_ascii, 0U);
    }
    if (__ballot_sync(ALL_LANES, walk.has_quoted_lines != 0) != 0 && threadIdx.x % WARP == 0) {
        atomicMax(&job.totals->walk.has_quoted_lines, 1U);
    }
    uint64_t total;
    job.piece_counts[thread_number()] =
        scan_block(ADD, ((uint64_t)walk.rows << 32) | walk.fields, &total);
    if (threadIdx.x == 0) {
        job.stretch_counts[blockIdx.x] = total;
    }
}

/* One block. */
KERNEL hr_sum_stretches(struct hr_csv_job job)
{
    uint64_t counts = scan_items(ADD, job.stretch_counts, job.stretches);
    if (threadIdx.x == 0) {
        job.totals->walk.fields = (uint32_t)counts;
        job.totals->walk.rows = (uint32_t)(counts >> 32);
    }
}

KERNEL hr_index_pieces(struct hr_csv_job job)
{
    struct hr_csv_walk walk =
        walk_from(&job, job.stretch_counts[blockIdx.x] + job.piece_counts[thread_number()]);
    walk_piece(&job.batch.grid, true, &walk);
    if (thread_number() == 0) {
        job.batch.grid.index.rows[0].first_field = 0;
    }
}

/* Rows rise with the lanes, so only the first that has a fault need speak. */
HR_INLINE void note_earliest(uint32_t *earliest, uint32_t row, bool has_fault)
{
    uint32_t faults = __ballot_sync(ALL_LANES, has_fault);
    if (has_fault && (faults & ((1U << (threadIdx.x % WARP)) - 1)) == 0) {
        atomicMin(earliest, row);
    }
}

KERNEL hr_check_rows(struct hr_csv_job job)
{
    const struct hr_csv_grid *grid = &job.batch.grid;
    uint32_t row = thread_number();
    bool is_sound = row < grid->row_count && hr_csv_row_is_sound(grid, row);
    note_earliest(&job.totals->findings.unsound, row, row < grid->row_count && !is_sound);
    if (grid->may_have_merged_rows) {
        note_earliest(&job.totals->findings.merged, row,
                      is_sound && hr_csv_row_looks_merged(hr_csv_row_text(grid, row),
                                                          grid->rules->dialect.delimiter,
                                                          hr_csv_field_count(grid, row)));
    }
}

/* A block takes a tile, so that a warp runs one parser. Neighbours take the same rows. */
struct cell {
    struct hr_csv_output *output;
    uint64_t *tile_text;
    uint64_t place; /* its row in the output */
    uint32_t row;
    bool exists;
};

HR_INLINE struct cell cell_of_thread(const struct hr_csv_batch *batch)
{
    uint32_t column = blockIdx.x % batch->output_count;
    uint32_t down = blockIdx.x / batch->output_count;
    uint32_t skewed = (down * HR_CSV_TILE_ROWS) + threadIdx.x;
    uint32_t row = skewed - batch->skew; /* too large, for one of the batch before */
    struct cell cell = {&batch->outputs[column],
                        &batch->tile_text[((uint64_t)column * batch->tiles) + down],
                        batch->first_row - batch->skew + skewed, row, row < batch->grid.row_count};
    return cell;
}

/* Nearly all cells show nothing new. An old view of the column's traits only costs atomics. */
HR_INLINE void report_traits(struct hr_csv_traits *column, struct hr_csv_traits own)
{
    if (!hr_has_traits(*column, own)) {
        atomicOr(&column->flags, own.flags);
        atomicMax((uint32_t *)&column->whole_digits, (uint32_t)own.whole_digits);
        atomicMax((uint32_t *)&column->scale, (uint32_t)own.scale);
    }
}

KERNEL hr_convert_cells(struct hr_csv_job job)
{
    const struct hr_csv_grid *grid = &job.batch.grid;
    struct cell cell = cell_of_thread(&job.batch);
    struct hr_type type = cell.output->type;
    enum hr_csv_verdict verdict = HR_CELL_NULL;
    hr_uint128 value = 0;
    if (cell.exists) {
        struct hr_csv_traits seen = {0, 0, 0};
        verdict = hr_csv_convert(
            hr_csv_field_at(grid, cell.row, cell.output->position),
            hr_csv_reading_of(grid->rules, type, cell.output->notation, grid->is_ascii), &value,
            &seen);
        report_traits(&cell.output->traits, seen);
        hr_csv_store(cell.output->values, type.width, cell.place + (type.kind == HR_COLUMN_STRING),
                     value);
    }
    note_earliest(&cell.output->first_misfit, cell.row, verdict == HR_CELL_MISFIT);
    uint32_t existing = __ballot_sync(ALL_LANES, cell.exists);
    uint32_t present = __ballot_sync(ALL_LANES, verdict == HR_CELL_VALUE);
    uint32_t truths = type.kind == HR_COLUMN_BOOL ? __ballot_sync(ALL_LANES, value != 0) : 0;
    if (threadIdx.x % WARP == 0 && existing != 0) {
        hr_csv_store_bits(cell.output->validity, cell.place, job.batch.first_row, present);
        if (type.kind == HR_COLUMN_BOOL) {
            hr_csv_store_bits((uint32_t *)cell.output->values, cell.place, job.batch.first_row,
                              truths);
        }
        if (present != existing) {
            atomicAdd(&cell.output->nulls, (uint32_t)__popc(existing & ~present));
        }
    }
    if (type.kind == HR_COLUMN_STRING) {
        uint64_t total;
        scan_block(ADD, (uint64_t)value, &total);
        if (threadIdx.x == 0) {
            *cell.tile_text = total;
        }
    }
}

/* A block for each column. */
KERNEL hr_sum_strings(struct hr_csv_job job)
{
    struct hr_csv_output *output = &job.batch.outputs[blockIdx.x];
    if (output->type.kind == HR_COLUMN_STRING) {
        uint64_t total = scan_items(
            ADD, &job.batch.tile_text[(uint64_t)blockIdx.x * job.batch.tiles], job.batch.tiles);
        if (threadIdx.x == 0) {
            output->text_added = (uint32_t)total;
        }
    }
}

KERNEL hr_examine_cells(struct hr_csv_job job)
{
    const struct hr_csv_grid *grid = &job.batch.grid;
    struct cell cell = cell_of_thread(&job.batch);
    if (!cell.output->is_examined) {
        return;
    }
    struct hr_csv_traits own = {0, 0, 0};
    if (cell.exists) {
        own = hr_csv_examine(hr_csv_field_at(grid, cell.row, cell.output->position), grid->rules);
        report_traits(&cell.output->traits, own);
    }
    note_earliest(&cell.output->first_stranger, cell.row,
                  hr_is_stranger(own, cell.output->known_sorts));
}

struct long_string {
    uint32_t from; /* in the batch's text */
    uint32_t to;   /* in the tile's */
    uint32_t length;
};

KERNEL hr_copy_strings(struct hr_csv_job job)
{
    __shared__ struct long_string long_strings[HR_CSV_THREADS];
    const struct hr_csv_grid *grid = &job.batch.grid;
    struct cell cell = cell_of_thread(&job.batch);
    struct hr_csv_output output = *cell.output;
    if (output.type.kind != HR_COLUMN_STRING) {
        return;
    }
    uint64_t length =
        cell.exists ? hr_csv_string_length(output.values, output.type.width, cell.place) : 0;
    uint64_t total;
    uint64_t before = scan_block(ADD, length, &total);
    uint64_t tile_start = output.text_size + *cell.tile_text;
    struct long_string own = {0, (uint32_t)before, 0};
    if (cell.exists) {
        struct hr_csv_field field = hr_csv_field_at(grid, cell.row, output.position);
        if (length > MAX_THREAD_STRING && hr_string_is_verbatim(field, length)) {
            own.from = (uint32_t)(hr_string_start(field, length) - grid->text);
            own.length = (uint32_t)length;
        } else {
            hr_copy_string(field, grid->rules->quote, grid->rules->escape, length,
                           output.text + tile_start + before);
        }
        hr_csv_store(output.values, output.type.width, cell.place + 1,
                     tile_start + before + length);
        if (cell.place == 0) {
            hr_csv_store(output.values, output.type.width, 0, 0);
        }
    }
    long_strings[threadIdx.x] = own;
    __syncthreads();
    unsigned lane = threadIdx.x % WARP;
    for (unsigned other = 0; other < WARP; other++) {
        struct long_string string = long_strings[threadIdx.x - lane + other];
        for (uint32_t i = lane; i < string.length; i += WARP) {
            output.text[tile_start + string.to + i] = grid->text[string.from + i];
        }
    }
}
