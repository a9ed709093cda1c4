#include "routes/mirrors/connection_group.h"

#include "base/clock.h"
#include "remote/cache/cache.h"
#include "remote/http/client.h"

/*
 * A near server keeps a thread busy with few requests, and more would only crowd the CPU's cache. A
 * distant one leaves it asleep, and then the window grows.
 */
#define FIRST_WINDOW 2
#define WINDOW_GROWTH 16
#define WINDOW_PERIOD (2 * HR_MILLISECOND)

/* After this long, an idle replica may be the better bet. */
#define PATIENCE HR_SECOND

struct fetch {
    struct hr_exchange exchange;
    struct hr_list link;
    struct hr_connection_group *group;
    struct hr_claim claim;
    const struct hr_fill *fill; /* that of its file */
    struct hr_sink_cursor cursor;
    uint64_t started;
    uint64_t size;
    size_t chunk;      /* that is arriving */
    uint64_t unstated; /* bytes that the dispatch has not been told of */
};

static struct fetch *fetch_of(struct hr_exchange *exchange)
{
    return HR_CONTAINER_OF(exchange, struct fetch, exchange);
}

static bool is_stored(const struct fetch *fetch, size_t index)
{
    const struct hr_connection_group *group = fetch->group;
    const struct hr_chunk *chunk = &group->dispatch->transfer->plan.chunks[index];
    return index < fetch->fill->stored_end && chunk->route == HR_ROUTE_REMOTE &&
           !fetch->exchange.object->has_moved;
}

static int take(struct hr_exchange *exchange, const char *bytes, size_t count)
{
    struct fetch *fetch = fetch_of(exchange);
    struct hr_connection_group *group = fetch->group;
    uint64_t end = exchange->offset + count;
    while (fetch->chunk < fetch->claim.end) {
        const struct hr_chunk *chunk = &group->dispatch->transfer->plan.chunks[fetch->chunk];
        struct hr_range piece = hr_range_clip((struct hr_range){chunk->offset, chunk->length, 0},
                                              exchange->offset, end);
        if (piece.length == 0) {
            break;
        }
        const char *from = bytes + (piece.offset - exchange->offset);
        int rc = hr_sink_put(&group->sink, &fetch->cursor, chunk, piece.offset, from, piece.length);
        if (rc < 0) {
            return rc;
        }
        if (is_stored(fetch, fetch->chunk)) {
            hr_cache_write(fetch->fill->blocks, piece.offset, from, piece.length);
        }
        fetch->unstated += piece.length;
        if (piece.position + piece.length < chunk->length) {
            break;
        }
        fetch->chunk++;
    }
    return 0;
}

/*
 * The last chunk waits for the end of the reply, so that the read does too and keeps its
 * connection.
 */
static void state_progress(struct fetch *fetch)
{
    const struct hr_connection_group *group = fetch->group;
    bool has_all = fetch->exchange.state == HR_EXCHANGE_SUCCEEDED;
    size_t delivered = has_all ? fetch->claim.end : hr_min(fetch->chunk, fetch->claim.end - 1);
    for (size_t i = fetch->claim.first; i < delivered; i++) {
        if (is_stored(fetch, i)) {
            hr_cache_finish_block(fetch->fill->blocks,
                                  group->dispatch->transfer->plan.chunks[i].offset /
                                      HR_CACHE_BLOCK);
        }
    }
    if (fetch->unstated > 0 || has_all) {
        hr_dispatch_progress(group->dispatch, &fetch->claim, fetch->unstated, delivered);
        fetch->unstated = 0;
    }
}

static bool yields(struct hr_exchange *exchange)
{
    struct fetch *fetch = fetch_of(exchange);
    return hr_dispatch_yield(fetch->group->dispatch, &fetch->claim, exchange->reply.retry_after);
}

static void free_fetch(struct fetch *fetch)
{
    struct hr_tally *tally = &fetch->group->dispatch->transfer->call->tally;
    if (!hr_exchange_is_over(&fetch->exchange)) {
        hr_client_abandon(fetch->group->client, &fetch->exchange);
    }
    tally->requests += fetch->exchange.requests;
    tally->retries += fetch->exchange.retries;
    hr_reply_clear(&fetch->exchange.reply);
    hr_list_remove(&fetch->link);
    fetch->group->dispatch->busy_groups -= hr_list_is_empty(&fetch->group->fetches);
    fetch->group->claimed -= fetch->size;
    free(fetch);
}

/* Returns whether its claim has ended. */
static bool review(struct fetch *fetch, uint64_t now)
{
    struct hr_dispatch *dispatch = fetch->group->dispatch;
    const struct hr_exchange *exchange = &fetch->exchange;
    if (exchange->state == HR_EXCHANGE_YIELDED) {
        return true;
    }
    state_progress(fetch);
    if (exchange->state == HR_EXCHANGE_SUCCEEDED) {
        hr_dispatch_finish(dispatch, &fetch->claim);
        return true;
    }
    if (exchange->state != HR_EXCHANGE_FAILED) {
        return now > fetch->started + PATIENCE &&
               hr_dispatch_reassign(dispatch, &fetch->claim,
                                    now > exchange->progressed_at + PATIENCE);
    }
    hr_error_restore(&exchange->error);
    if (exchange->is_owners_fault) {
        hr_transfer_fail_at(dispatch->transfer, fetch->claim.source);
    } else {
        hr_dispatch_fail(dispatch, &fetch->claim);
    }
    return true;
}

/* A step may have only a share of the connections, but a client counts the whole process's. */
static const struct hr_settings *outermost_settings(const struct hr_call *call)
{
    while (call->parent != NULL) {
        call = call->parent;
    }
    return &call->settings;
}

static int start_fetch(struct hr_connection_group *group, const struct hr_claim *claim)
{
    struct hr_transfer *transfer = group->dispatch->transfer;
    struct hr_object *object = hr_claim_mirror(claim)->object;
    const struct hr_chunk *last = &transfer->plan.chunks[claim->end - 1];
    if (group->client == NULL) {
        int rc = hr_client_take(object, outermost_settings(transfer->call), &group->client);
        if (rc != 0) {
            return rc;
        }
        group->window_set_at = hr_now();
    }
    struct fetch *fetch = malloc(sizeof *fetch);
    if (fetch == NULL) {
        return hr_fail_no_memory();
    }
    *fetch = (struct fetch){.exchange = {.object = object,
                                         .settings = &transfer->call->settings,
                                         .want = HR_WANT_RANGE,
                                         .offset = transfer->plan.chunks[claim->first].offset,
                                         .end = last->offset + last->length,
                                         .take = take,
                                         .yields = yields},
                            .group = group,
                            .claim = *claim,
                            .fill = &group->fills[claim->source - transfer->source],
                            .size = claim->owed,
                            .started = hr_now(),
                            .chunk = claim->first};
    struct hr_exchange *exchange = &fetch->exchange;
    group->dispatch->busy_groups += hr_list_is_empty(&group->fetches);
    hr_list_append(&group->fetches, &fetch->link);
    group->claimed += fetch->size;
    if (exchange->end > object->head_size) {
        hr_client_add(group->client, exchange);
        return 0;
    }
    exchange->state = HR_EXCHANGE_SUCCEEDED;
    return take(exchange, object->head + exchange->offset, exchange->end - exchange->offset);
}

/* A group that filled a wide window late in the read would be left to finish it alone. */
static bool exceeds_its_part(const struct hr_connection_group *group)
{
    uint64_t owed = 0;
    HR_LIST_FOR_EACH (link, &group->fetches) {
        owed += HR_CONTAINER_OF(link, struct fetch, link)->claim.owed;
    }
    return owed * group->dispatch->busy_groups > hr_dispatch_bytes_left(group->dispatch);
}

static bool has_room(const struct hr_connection_group *group)
{
    return group->client == NULL ||
           (group->client->count < group->window && group->claimed < group->share &&
            hr_client_has_room(group->client) && !exceeds_its_part(group));
}

static int start_fetches(struct hr_connection_group *group)
{
    struct hr_claim claim;
    int rc = 0;
    while (rc == 0 && has_room(group) &&
           hr_dispatch_claim(group->dispatch, HR_MIRROR_REMOTE, &claim)) {
        rc = start_fetch(group, &claim);
    }
    return rc;
}

/* Only a full window can be what leaves the thread asleep. */
static uint64_t adjust_window(struct hr_connection_group *group, uint64_t now)
{
    struct hr_client *client = group->client;
    bool may_grow = client->count >= group->window && group->window < group->most;
    if (now >= group->window_set_at + WINDOW_PERIOD) {
        if (may_grow && client->slept > (now - group->window_set_at) / 2) {
            group->window = (unsigned)hr_min((uint64_t)group->window * WINDOW_GROWTH, group->most);
            may_grow = false;
        }
        group->window_set_at = now;
        client->slept = 0;
        return may_grow ? now + WINDOW_PERIOD : now;
    }
    return may_grow ? group->window_set_at + WINDOW_PERIOD : HR_NEVER;
}

static int work_a_round(struct hr_connection_group *group, uint64_t deadline)
{
    /* Silence is judged by the time before the round, which may wait long for staging memory. */
    uint64_t now = hr_now();
    if (group->client->count > 0) {
        deadline = hr_min(deadline, adjust_window(group, now));
        hr_client_run(group->client,
                      group->sink.slot != NULL ? hr_min(deadline, group->sink.due) : deadline);
    }
    HR_LIST_FOR_EACH (link, &group->fetches) {
        struct fetch *fetch = HR_CONTAINER_OF(link, struct fetch, link);
        if (review(fetch, now)) {
            free_fetch(fetch);
        }
    }
    return hr_now() >= group->sink.due ? hr_sink_flush(&group->sink) : 0;
}

bool hr_connection_group_is_busy(const struct hr_connection_group *group)
{
    return group->window > 0 && !hr_list_is_empty(&group->fetches);
}

void hr_connection_group_work(struct hr_connection_group *group, uint64_t deadline)
{
    struct hr_transfer *transfer = group->dispatch->transfer;
    if (group->window == 0) {
        group->window = (unsigned)hr_min(FIRST_WINDOW, group->most);
        group->sink.transfer = transfer;
        hr_list_init(&group->fetches);
    }
    int rc = 0;
    while (rc == 0 && hr_transfer_is_running(transfer) && (rc = start_fetches(group)) == 0 &&
           hr_connection_group_is_busy(group) && hr_now() < deadline) {
        rc = work_a_round(group, deadline);
    }
    if (rc < 0) {
        hr_transfer_fail(transfer);
    }
    if (hr_sink_flush(&group->sink) < 0) {
        hr_transfer_fail(transfer);
    }
}

void hr_connection_group_end(struct hr_connection_group *group)
{
    if (hr_connection_group_is_busy(group)) {
        HR_LIST_FOR_EACH (link, &group->fetches) {
            free_fetch(HR_CONTAINER_OF(link, struct fetch, link));
        }
    }
    hr_client_return(group->client);
}
