#include "remote/stores/hub/account.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/thread.h"
#include "remote/stores/hub/failure.h"

/* In seconds. The hub counts in windows of five minutes. */
#define LONGEST_WAIT 900

/* Long enough for one call to open its files. */
#define COMMIT_LIFE (60 * HR_SECOND)

/* About a rate limit or a commit. The oldest note makes room for a new one. */
struct note {
    uint64_t key;
    uint64_t until;     /* when the limit or the commit's life ends */
    uint64_t served_at; /* when a request under the limit last got through */
};

struct notes {
    struct note items[32];
    size_t count;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct notes limits, commits;
HR_HOLD_ACROSS_FORK(lock)

/* Takes the lock, which the caller releases. NULL if there is no such note and none is made. */
static struct note *lock_note(struct notes *notes, uint64_t key, bool makes)
{
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < HR_COUNT_OF(notes->items); i++) {
        if (notes->items[i].key == key) {
            return &notes->items[i];
        }
    }
    if (!makes) {
        return NULL;
    }
    struct note *note = &notes->items[notes->count++ % HR_COUNT_OF(notes->items)];
    *note = (struct note){.key = key};
    return note;
}

static uint64_t end_of(struct notes *notes, uint64_t key)
{
    const struct note *note = lock_note(notes, key, false);
    uint64_t until = note != NULL ? note->until : 0;
    pthread_mutex_unlock(&lock);
    return until;
}

void hr_hub_note_commit(const struct hr_hub *hub, bool is_from_hub)
{
    struct note *note = lock_note(&commits, hr_hash_text(hub->account, hub->commit), true);
    note->until = is_from_hub ? hr_now() + COMMIT_LIFE : 0;
    pthread_mutex_unlock(&lock);
}

bool hr_hub_has_named_commit(const struct hr_hub *hub)
{
    return hr_now() < end_of(&commits, hr_hash_text(hub->account, hub->commit));
}

/* The hub limits its API and its files apart, and a target's server has its own limit. */
static uint64_t limit_key(const struct hr_exchange *exchange)
{
    uint64_t key = hr_hash_number(hr_hub_of(exchange->object)->account, hr_goes_to_hub(exchange));
    return hr_hash_number(key, exchange->parameters != NULL);
}

uint64_t hr_hub_limit_end(const struct hr_exchange *exchange)
{
    return end_of(&limits, limit_key(exchange));
}

static uint64_t number_at(const char *at)
{
    at += strspn(at, " =");
    return *at >= '0' && *at <= '9' ? hr_min(strtoull(at, NULL, 10), UINT32_MAX) : HR_UNKNOWN;
}

/* The seconds until all the spent limits are renewed, from a list such as "api";r=0;t=55. */
static uint64_t parse_rate_limit(const char *at)
{
    uint64_t longest = HR_UNKNOWN;
    while (*at != '\0') {
        uint64_t remaining = HR_UNKNOWN;
        uint64_t seconds = HR_UNKNOWN;
        for (at += strcspn(at, ";,"); *at == ';'; at += strcspn(at, ";,")) {
            at += 1 + strspn(at + 1, " ");
            remaining = *at == 'r' ? number_at(at + 1) : remaining;
            seconds = *at == 't' ? number_at(at + 1) : seconds;
        }
        if (remaining == 0 && seconds != HR_UNKNOWN) {
            longest = longest == HR_UNKNOWN ? seconds : hr_max(longest, seconds);
        }
        at += *at == ',';
    }
    return longest;
}

/* HR_UNKNOWN if the reply does not say. */
static uint64_t seconds_to_wait(const struct hr_reply *reply)
{
    char value[HR_VALIDATOR_MAX];
    hr_reply_header(reply, "ratelimit", value, sizeof value);
    uint64_t seconds = parse_rate_limit(value);
    hr_reply_header(reply, "retry-after", value, sizeof value);
    seconds = seconds != HR_UNKNOWN ? seconds : number_at(value);
    /* Retry-After may be a date too. */
    return seconds == HR_UNKNOWN && reply->retry_after > 0 ? reply->retry_after / HR_SECOND
                                                           : seconds;
}

static void note_service(const struct hr_exchange *exchange)
{
    struct note *note = lock_note(&limits, limit_key(exchange), false);
    if (note != NULL) {
        note->served_at = hr_now();
    }
    pthread_mutex_unlock(&lock);
}

/* A wait counts as a failure only if no request at all has got through since the last. */
static void hold_requests(struct hr_exchange *exchange, uint64_t seconds)
{
    uint64_t now = hr_now();
    struct note *note = lock_note(&limits, limit_key(exchange), true);
    bool is_news = note->until < now;
    /* The hub rounds to whole seconds. */
    note->until = hr_max(note->until, now + ((seconds + 1) * HR_SECOND));
    exchange->failures = note->served_at > exchange->limited_at ? 0 : exchange->failures;
    exchange->limited_at = now;
    pthread_mutex_unlock(&lock);
    if (is_news) {
        hr_log(HR_LOG_WARNING,
               "the hub's rate limit is reached, so requests wait for %" PRIu64 " s", seconds + 1);
    }
}

int hr_hub_heed_limit(struct hr_exchange *exchange)
{
    if (exchange->reply.status < 400) {
        note_service(exchange);
    }
    uint64_t seconds =
        exchange->reply.status == 429 ? seconds_to_wait(&exchange->reply) : HR_UNKNOWN;
    if (seconds == HR_UNKNOWN) {
        return 0;
    }
    if (seconds <= LONGEST_WAIT) {
        hold_requests(exchange, seconds);
    }
    if (seconds > LONGEST_WAIT || exchange->failures >= exchange->settings->remote_retries) {
        return hr_hub_fail_limited(seconds);
    }
    exchange->failures++;
    exchange->retries++;
    return HR_ASK_AGAIN;
}
