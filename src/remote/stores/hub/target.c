#include "remote/stores/hub/target.h"

#include <string.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/thread.h"

/* An asker may have been cancelled, so another takes its place after this long. */
#define ASKER_LIFE (2 * HR_SECOND)

/* The refusal of an older target is put down to its age. The hub's last an hour. */
#define YOUTH (60 * HR_SECOND)

/* One refusal may be chance. */
#define MAX_STRIKES 2

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
HR_HOLD_ACROSS_FORK(lock)

/* The caller releases the lock. */
static struct hr_hub_targets *lock_targets(const struct hr_exchange *exchange)
{
    pthread_mutex_lock(&lock);
    return &hr_hub_of(exchange->object)->targets;
}

bool hr_target_may_ask(const struct hr_exchange *exchange)
{
    struct hr_hub_targets *targets = lock_targets(exchange);
    uint64_t now = hr_now();
    bool may_ask = true;
    if (targets->kept_at != 0 && targets->way != HR_HUB_EACH_TIME && !exchange->avoids_shortcut) {
        /* One may have been kept since the exchange looked. */
        char *shortcut = hr_object_shortcut(exchange->object);
        may_ask = shortcut == NULL && (targets->asker == NULL || targets->asker == exchange ||
                                       now > targets->asked_at + ASKER_LIFE);
        targets->asker = may_ask ? exchange : targets->asker;
        targets->asked_at = may_ask ? now : targets->asked_at;
        free(shortcut);
    }
    pthread_mutex_unlock(&lock);
    return may_ask;
}

void hr_target_stop_asking(const struct hr_exchange *exchange)
{
    struct hr_hub_targets *targets = lock_targets(exchange);
    targets->asker = targets->asker == exchange ? NULL : targets->asker;
    pthread_mutex_unlock(&lock);
}

bool hr_target_comes_by_head(const struct hr_exchange *exchange)
{
    bool is_by_head = lock_targets(exchange)->way == HR_HUB_BY_HEAD;
    pthread_mutex_unlock(&lock);
    return is_by_head;
}

static void move_down(struct hr_hub_targets *targets, enum hr_hub_way way)
{
    targets->way = way > targets->way ? way : targets->way;
    targets->strikes = 0;
}

void hr_target_give_up_head(const struct hr_exchange *exchange)
{
    move_down(lock_targets(exchange), HR_HUB_BY_GET);
    pthread_mutex_unlock(&lock);
}

/*
 * A target's Policy is JSON in base64, with a condition "ByteRange" if it is bound to one. That
 * word has one of three spellings there, by its offset.
 */
static bool is_bound_to_a_range(const char *target)
{
    const char *policy = strstr(target, "Policy=");
    return policy != NULL &&
           (strstr(policy, "Qnl0ZVJhbmdl") != NULL || strstr(policy, "J5dGVSYW5nZ") != NULL ||
            strstr(policy, "CeXRlUmFuZ2") != NULL);
}

void hr_target_take_success(const struct hr_exchange *exchange, bool is_from_target)
{
    struct hr_hub_targets *targets = lock_targets(exchange);
    if (!is_from_target) {
        targets->kept_at = 0;
    } else if (exchange->is_on_shortcut) {
        targets->is_reused = true;
        targets->strikes = 0;
    } else if (is_bound_to_a_range(exchange->redirect)) {
        move_down(targets, HR_HUB_EACH_TIME);
    } else if (targets->way != HR_HUB_EACH_TIME) {
        hr_object_set_shortcut(exchange->object, exchange->redirect);
        targets->kept_at = hr_now();
        targets->is_reused = false;
        targets->asker = NULL;
    }
    pthread_mutex_unlock(&lock);
}

bool hr_target_keeps_etag(const struct hr_exchange *exchange)
{
    uint64_t url = hr_hash_text(HR_HASH_START, exchange->attempt.url.data);
    uint64_t etag = hr_hash_text(HR_HASH_START, exchange->reply.etag);
    struct hr_hub_targets *targets = lock_targets(exchange);
    bool is_kept = targets->last_url != url || targets->last_etag == etag;
    targets->last_url = url;
    targets->last_etag = is_kept ? etag : targets->last_etag;
    pthread_mutex_unlock(&lock);
    return is_kept;
}

/* Many requests meet the same refusal, and only the first counts. */
static void drop_shortcut(const struct hr_exchange *exchange, struct hr_hub_targets *targets)
{
    char *shortcut = hr_object_shortcut(exchange->object);
    if (shortcut != NULL &&
        (exchange->redirects > 0 || strcmp(shortcut, exchange->redirect) == 0)) {
        hr_object_set_shortcut(exchange->object, NULL);
        if (!targets->is_reused && hr_now() < targets->kept_at + YOUTH &&
            ++targets->strikes >= MAX_STRIKES) {
            move_down(targets, HR_HUB_EACH_TIME);
        }
    }
    free(shortcut);
}

bool hr_target_take_refusal(struct hr_exchange *exchange)
{
    struct hr_hub_targets *targets = lock_targets(exchange);
    bool asks_again = true;
    if (exchange->is_on_shortcut) {
        drop_shortcut(exchange, targets);
    } else if (!exchange->has_renewed_keys) {
        exchange->has_renewed_keys = true;
    } else if (targets->way == HR_HUB_BY_HEAD) {
        /* Two fresh targets were refused, so they may be signed for HEAD, or for no range. */
        move_down(targets, HR_HUB_BY_GET);
    } else {
        asks_again = false;
    }
    pthread_mutex_unlock(&lock);
    exchange->retries += asks_again;
    return asks_again;
}
