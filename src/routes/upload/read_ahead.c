#include "routes/upload/read_ahead.h"

#include <string.h>

#include "base/thread.h"

/* All uploads lease as one, so that the arena keeps a part of its slots for everything else. */
static struct hr_arena_share leases;

static void forget_leases(void)
{
    leases = (struct hr_arena_share){0};
}
HR_RESET_AFTER_FORK(forget_leases)

static size_t window_size_of(const struct hr_read_ahead *ahead)
{
    size_t share = hr_power_of_two_below(ahead->lessee.slot_size / ahead->connections);
    return hr_max(share, HR_UPLOAD_LEAST_WINDOW);
}

/* Leaves `*memory` NULL if the connection can have no window now. */
static int find_window(struct hr_read_ahead *ahead, unsigned connection, struct hr_context *context,
                       char **memory)
{
    if (ahead->lessee.share == NULL) {
        ahead->lessee = hr_staging_client(&leases, context, &ahead->call->settings);
        ahead->lessee.leases = true;
    }
    size_t slot_size = ahead->lessee.slot_size;
    size_t start = connection * window_size_of(ahead);
    *memory = NULL;
    if (slot_size < HR_UPLOAD_LEAST_WINDOW || start / slot_size >= HR_COUNT_OF(ahead->slots)) {
        return 0;
    }
    struct hr_slot **slot = &ahead->slots[start / slot_size];
    int rc = 0;
    if (*slot == NULL && hr_now() >= ahead->leases_from) {
        rc = hr_arena_acquire(&ahead->lessee, 0, slot);
        ahead->leases_from = *slot == NULL ? hr_now() + HR_SLOT_PATIENCE : 0;
    }
    *memory = *slot != NULL ? (*slot)->memory + (start % slot_size) : NULL;
    return rc;
}

static int refill(struct hr_window *window, char *memory, size_t size, struct hr_body_rest rest)
{
    int rc = hr_payload_fetch_wait(&window->fetch);
    size = hr_min(size, rest.end - rest.offset);
    rc =
        rc < 0 ? rc : hr_payload_fetch_add(&window->fetch, rest.payload, rest.offset, memory, size);
    rc = rc < 0 ? rc : hr_payload_fetch_start(&window->fetch);
    window->payload = rc == 0 ? rest.payload : NULL;
    window->offset = rest.offset;
    window->end = rest.offset + size;
    return rc;
}

static int give_from_window(struct hr_window *window, char *memory, size_t size,
                            struct hr_body_rest rest, char *bytes, size_t count)
{
    bool has_next = window->payload == rest.payload && window->offset <= rest.offset &&
                    rest.offset < window->end;
    int rc = has_next ? 0 : refill(window, memory, size, rest);
    while (rc == 0 && count > 0 && (rc = hr_payload_fetch_wait(&window->fetch)) == 0) {
        size_t some = hr_min(count, window->end - rest.offset);
        memcpy(bytes, memory + (rest.offset - window->offset), some);
        bytes += some;
        count -= some;
        rest.offset += some;
        if (rest.offset == window->end && rest.offset < rest.end) {
            rc = refill(window, memory, size, rest);
        }
    }
    return rc;
}

static int fetch_now(struct hr_body_rest rest, char *bytes, size_t count)
{
    struct hr_payload_fetch fetch = {0};
    return hr_payload_fetch_finish(
        &fetch, hr_payload_fetch_add(&fetch, rest.payload, rest.offset, bytes, count));
}

static int give_through_slot(const struct hr_read_ahead *ahead, struct hr_body_rest rest,
                             char *bytes, size_t count)
{
    struct hr_arena_client client =
        hr_staging_client(ahead->staging, rest.payload->context, &ahead->call->settings);
    struct hr_slot *slot;
    int rc = hr_arena_await(&client, &ahead->call->outcome, &slot);
    if (rc != 0) {
        return rc;
    }
    for (size_t done = 0, some; rc == 0 && done < count; done += some, rest.offset += some) {
        some = hr_min(count - done, client.slot_size);
        rc = fetch_now(rest, slot->memory, some);
        memcpy(bytes + done, slot->memory, some);
    }
    hr_arena_release(&client, slot);
    return rc;
}

int hr_read_ahead_give(struct hr_read_ahead *ahead, unsigned connection, struct hr_body_rest rest,
                       char *bytes, size_t count)
{
    if (rest.payload->context == NULL) {
        return fetch_now(rest, bytes, count);
    }
    char *memory;
    int rc = find_window(ahead, connection, rest.payload->context, &memory);
    if (rc < 0) {
        return rc;
    }
    return memory != NULL ? give_from_window(&ahead->windows[connection], memory,
                                             window_size_of(ahead), rest, bytes, count)
                          : give_through_slot(ahead, rest, bytes, count);
}

void hr_read_ahead_release(struct hr_read_ahead *ahead)
{
    for (size_t i = 0; i < HR_COUNT_OF(ahead->windows); i++) {
        /* Nobody will use these bytes, so a failure does not matter. */
        (void)hr_payload_fetch_wait(&ahead->windows[i].fetch);
        ahead->windows[i].payload = NULL;
    }
    for (size_t i = 0; i < HR_COUNT_OF(ahead->slots); i++) {
        if (ahead->slots[i] != NULL) {
            hr_arena_release(&ahead->lessee, ahead->slots[i]);
            ahead->slots[i] = NULL;
        }
    }
}
