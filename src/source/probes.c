#include "source/probes.h"

#include <sys/stat.h>

#include "base/latch.h"
#include "remote/stores/stores.h"

#define TURN (20 * HR_MILLISECOND)

/* For each thread, however few objects are left. */
#define SURE_CONNECTIONS 4
#define ROUNDS_FOR_A_HANDSHAKE 2

struct round {
    struct hr_call *call;
    const hr_remote *remote;
    struct hr_probe *probes;
    size_t count;
    unsigned threads;
    unsigned most; /* requests at once, for each thread */
    atomic_size_t next;
    atomic_bool has_failed;
    struct hr_job job;
    struct hr_latch helpers_gone;
};

/* One thread's requests. */
struct prober {
    struct round *round;
    struct hr_cancel_check cancel;
    struct hr_client *client;
    struct hr_array pending; /* of hr_probe pointers */
};

static void keep_result(struct round *round, struct hr_probe *probe, int rc)
{
    probe->error.code = 0;
    if (rc < 0) {
        hr_error_save(&probe->error);
        hr_object_free(probe->object);
        probe->object = NULL;
        round->has_failed |= rc != -ENOENT;
    }
}

/* It sends a request only if the object's first reply is missing, or is not enough. */
static int finish(struct prober *prober, struct hr_probe *probe)
{
    struct hr_object *object = probe->object;
    int rc = object->local_path != NULL && object->start == NULL
                 ? 0
                 : hr_object_probe(object, &prober->round->call->settings, &prober->cancel);
    if (rc == -ECHILD) {
        return rc;
    }
    keep_result(prober->round, probe, rc);
    return 0;
}

static int send_first_request(struct prober *prober, struct hr_probe *probe)
{
    const struct hr_settings *settings = &prober->round->call->settings;
    int rc = prober->client == NULL ? hr_client_take(probe->object, settings, &prober->client) : 0;
    rc = rc < 0 ? rc : hr_object_prepare_start(probe->object, probe->head_size, settings);
    rc = rc < 0 ? rc : hr_array_append(&prober->pending, (void *)&probe, sizeof(struct hr_probe *));
    if (rc == 0) {
        hr_client_add(prober->client, probe->object->start);
    }
    return rc;
}

static int begin(struct prober *prober, struct hr_probe *probe)
{
    int rc = probe->object == NULL
                 ? hr_object_new(probe->url, prober->round->remote, &probe->object)
                 : 0;
    if (rc == 0 && !hr_object_can_start_early(probe->object)) {
        return finish(prober, probe);
    }
    rc = rc < 0 ? rc : send_first_request(prober, probe);
    if (rc < 0) {
        keep_result(prober->round, probe, rc);
    }
    return 0;
}

static bool has_more(const struct round *round)
{
    return round->next < round->count && !round->has_failed &&
           !hr_outcome_is_stopped(&round->call->outcome);
}

/* Near the end, the connections that there are will be done before a new one has shaken hands. */
static bool may_send(const struct prober *prober)
{
    const struct round *round = prober->round;
    size_t own = prober->pending.count;
    if (own == 0) {
        return true;
    }
    bool is_late = own >= SURE_CONNECTIONS && hr_client_needs_handshake(prober->client) &&
                   round->next + (ROUNDS_FOR_A_HANDSHAKE * own * round->threads) > round->count;
    return own < round->most && !is_late && hr_client_has_room(prober->client);
}

static int begin_some(struct prober *prober)
{
    struct round *round = prober->round;
    int rc = 0;
    while (rc == 0 && has_more(round) && may_send(prober)) {
        size_t index = round->next++;
        rc = index < round->count ? begin(prober, &round->probes[index]) : 0;
    }
    return rc;
}

static int finish_those_answered(struct prober *prober)
{
    struct hr_probe **pending = (struct hr_probe **)prober->pending.items;
    int rc = 0;
    for (size_t i = prober->pending.count; rc == 0 && i-- > 0;) {
        if (hr_exchange_is_over(pending[i]->object->start)) {
            rc = finish(prober, pending[i]);
            pending[i] = pending[--prober->pending.count];
        }
    }
    return rc;
}

static int work(struct round *round, bool drives_call)
{
    struct hr_call step;
    hr_call_begin_step(&step, round->call, drives_call);
    struct prober prober = {.round = round, .cancel = hr_call_cancel_check(&step)};
    int rc;
    while ((rc = begin_some(&prober)) == 0 && prober.pending.count > 0 &&
           (rc = hr_check_cancel(&prober.cancel)) == 0) {
        hr_client_run(prober.client, hr_now() + TURN);
        rc = finish_those_answered(&prober);
        if (rc < 0) {
            break;
        }
    }
    if (rc != -ECHILD) {
        hr_client_return(prober.client);
    }
    free(prober.pending.items);
    return hr_call_end(&step, rc, NULL);
}

static bool help(void *round)
{
    work(round, false);
    return false;
}

static void announce_gone(void *round)
{
    hr_latch_open(&((struct round *)round)->helpers_gone);
}

/* A store that is probed by blocking requests needs a thread for each. */
static unsigned threads_for(struct round *round)
{
    const struct hr_settings *settings = &round->call->settings;
    struct hr_probe *first = round->probes;
    bool blocks = hr_object_new(first->url, round->remote, &first->object) == 0 &&
                  first->object->local_path == NULL && !hr_object_can_start_early(first->object);
    uint64_t requests = hr_min(round->count, hr_connection_limit(settings));
    unsigned threads =
        (unsigned)hr_min(requests, blocks ? HR_WAITING_WORKERS : hr_settings_threads(settings));
    round->threads = threads;
    round->most = (unsigned)hr_divide_up(requests, threads);
    return threads;
}

static int run_round(struct round *round)
{
    unsigned threads = threads_for(round);
    if (threads == 1) {
        return work(round, true);
    }
    struct hr_job_group group;
    hr_job_group_init(&group);
    round->job = (struct hr_job){.turn = help,
                                 .retire = announce_gone,
                                 .argument = round,
                                 .group = &group,
                                 .pool_size = (unsigned)hr_max(threads, HR_WAITING_WORKERS),
                                 .waits = true};
    hr_pool_post(&round->job, threads - 1);
    if (work(round, true) == -ECHILD) {
        return -ECHILD;
    }
    hr_pool_withdraw(&round->job);
    while (!hr_latch_wait(&round->helpers_gone, 0, hr_now() + TURN)) {
        if (hr_call_check(round->call) == -ECHILD) {
            return -ECHILD;
        }
    }
    return 0;
}

int hr_probes_run(struct hr_call *call, const hr_remote *remote, struct hr_probe *probes,
                  size_t count)
{
    if (count == 0) {
        return hr_call_check(call);
    }
    for (size_t i = 0; i < count; i++) {
        probes[i].error = (struct hr_saved_error){-ECANCELED, HR_ERROR_SYSTEM, "it was cancelled"};
    }
    struct round round = {.call = call, .remote = remote, .probes = probes, .count = count};
    struct hr_exit_guard guard;
    hr_exit_guard_add_for_url(&guard, &call->outcome, probes->url);
    int rc = run_round(&round);
    hr_exit_guard_remove(&guard);
    return rc == -ECHILD ? rc : hr_call_check(call);
}

void hr_probes_clear(struct hr_probe *probes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        hr_object_free(probes[i].object);
        probes[i].object = NULL;
    }
}

int hr_probe_size(const struct hr_probe *probe, uint64_t *size)
{
    const struct hr_object *object = probe->object;
    struct stat status = {.st_size = (off_t)object->size};
    int rc = object->local_path != NULL && stat(object->local_path, &status) < 0
                 ? hr_fail_errno(errno)
                 : 0;
    *size = (uint64_t)status.st_size;
    return rc;
}

int hr_probe_open(struct hr_probe *probe, hr_file **file)
{
    *file = NULL;
    if (probe->error.code < 0) {
        hr_error_restore(&probe->error);
        return hr_fail_during("open", probe->url);
    }
    struct hr_object *object = probe->object;
    probe->object = NULL;
    return hr_file_of_object(probe->url, object, true, file);
}
