/* Opens the places that hold one file, and compares them. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/pages.h"
#include "base/sized.h"
#include "engine/step.h"
#include "remote/http/object.h"
#include "source/mirrors.h"

#define SAMPLE_COUNT 8
#define SAMPLE_SIZE (64 * HR_KIB)
#define NAME_SIZE 160

/* There are others to read from, so one that is down should not hold up the open. */
#define OPENING_RETRIES 2
#define OPENING_TIMEOUT 5

struct samples {
    size_t replica;
    uint64_t file_size;
    size_t count;
    size_t size;
    int64_t offsets[SAMPLE_COUNT];
    char bytes[SAMPLE_COUNT * SAMPLE_SIZE];
};

struct name {
    char text[NAME_SIZE];
};

static struct name name_of(const hr_replica *replica)
{
    struct name name;
    hr_redact(replica->path != NULL ? replica->path : "<memory>", name.text, sizeof name.text);
    return name;
}

static int check_replica(const hr_replica *replica)
{
    if (replica->path != NULL) {
        return replica->memory == NULL ? 0 : hr_fail_argument("a replica has a path and memory");
    }
    struct hr_memory memory;
    int rc = replica->memory != NULL || replica->memory_size == 0
                 ? hr_memory_identify(replica->memory, replica->memory_size, &memory)
                 : hr_fail_argument("a replica has neither a path nor memory");
    return rc == 0 && memory.kind == HR_MEMORY_GPU
               ? hr_fail_argument("a replica cannot be in GPU memory")
               : rc;
}

/* The first and the last bytes, and others evenly between. */
static void place_samples(struct samples *samples)
{
    bool is_small = samples->file_size <= sizeof samples->bytes;
    samples->count = is_small ? 1 : SAMPLE_COUNT;
    samples->size = is_small ? samples->file_size : SAMPLE_SIZE;
    uint64_t last = samples->file_size - samples->size;
    for (size_t i = 0; i < samples->count; i++) {
        samples->offsets[i] =
            (int64_t)(i + 1 < SAMPLE_COUNT ? last / (SAMPLE_COUNT - 1) * i : last);
    }
}

static int read_samples(struct hr_call *call, const struct hr_mirror *mirror,
                        struct samples *samples)
{
    place_samples(samples);
    size_t total = samples->count * samples->size;
    if (mirror->file != NULL) {
        hr_ranges ranges = HR_RANGES_INIT;
        ranges.count = samples->count;
        ranges.offsets = samples->offsets;
        ranges.uniform_size = (int64_t)samples->size;
        struct hr_extents extents = {
            .buffer = samples->bytes, .buffer_size = total, .memory = HR_HOST_MEMORY};
        int rc = hr_extents_set_ranges(&extents, mirror->file, &ranges, 1);
        rc = rc < 0 ? rc : hr_step_peek(call, &extents);
        hr_extents_free(&extents);
        return rc;
    }
    int rc = 0;
    for (size_t i = 0; rc == 0 && total > 0 && i < samples->count; i++) {
        rc = hr_copy_from_caller(samples->bytes + (i * samples->size),
                                 mirror->memory + samples->offsets[i], samples->size);
    }
    return rc;
}

/* A replica is never read through the cache folder. */
static int open_file(struct hr_call *call, const hr_replica *replica, struct hr_mirror *mirror)
{
    hr_remote *remote;
    int rc =
        hr_remote_new(replica->remote != NULL ? replica->remote : call->options.remote, &remote);
    rc = rc < 0 ? rc : hr_remote_set(remote, "cache_dir", "");
    rc = rc < 0 ? rc : hr_file_open_in(call, replica->path, "r", remote, &mirror->file);
    hr_remote_free(remote);
    if (rc == 0) {
        const struct hr_mirrors *own = mirror->file->mirrors;
        mirror->kind = own != NULL ? HR_MIRROR_REMOTE : HR_MIRROR_FILE;
        mirror->object = own != NULL ? own->items[0].object : NULL;
    }
    return rc;
}

static int open_and_sample(struct hr_call *call, const hr_replica *replica,
                           struct hr_mirror *mirror, struct samples *samples)
{
    mirror->kind = HR_MIRROR_MEMORY;
    mirror->memory = replica->memory;
    samples->file_size = replica->memory_size;
    int rc = 0;
    if (replica->path != NULL) {
        rc = open_file(call, replica, mirror);
        rc = rc != 0 ? rc : hr_file_measure(mirror->file, &samples->file_size);
    }
    return rc != 0 ? rc : read_samples(call, mirror, samples);
}

static int compare(const hr_replica *replicas, const struct samples *one,
                   const struct samples *other)
{
    struct name names[] = {name_of(&replicas[one->replica]), name_of(&replicas[other->replica])};
    if (one->file_size != other->file_size) {
        return hr_fail_argument("the replicas differ in size: '%s' has %" PRIu64
                                " bytes, and '%s' has %" PRIu64,
                                names[0].text, one->file_size, names[1].text, other->file_size);
    }
    for (size_t at = 0; at < one->count * one->size; at++) {
        if (one->bytes[at] != other->bytes[at]) {
            return hr_fail_argument("the replicas '%s' and '%s' differ at byte %" PRIu64,
                                    names[0].text, names[1].text,
                                    (uint64_t)one->offsets[at / one->size] + (at % one->size));
        }
    }
    return 0;
}

/* Returns 0 if the others can go on without it. */
static int leave_out(struct hr_mirrors *mirrors, const hr_replica *replica, int rc)
{
    if (rc == -ECANCELED || rc == -ECHILD) {
        return rc;
    }
    hr_fail_within("replica", name_of(replica).text);
    if (hr_last_error()->kind != HR_ERROR_SYSTEM || replica->path == NULL) {
        return rc;
    }
    snprintf(mirrors->trouble, sizeof mirrors->trouble, "%s", hr_last_error()->cause);
    hr_log(HR_LOG_WARNING, "a file is opened without %s", mirrors->trouble);
    struct hr_mirror *mirror = &mirrors->items[mirrors->count - 1];
    hr_close(mirror->file);
    *mirror = (struct hr_mirror){.kind = HR_MIRROR_ABSENT};
    return 0;
}

/* `samples` is room for two. */
static int open_all(struct hr_call *call, const hr_replica *replicas, size_t count,
                    struct hr_mirrors *mirrors, struct samples *samples)
{
    size_t opened = 0;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < count; i++) {
        struct samples *own = &samples[opened > 0];
        own->replica = i;
        rc = open_and_sample(call, &replicas[i], &mirrors->items[mirrors->count++], own);
        if (rc < 0) {
            rc = leave_out(mirrors, &replicas[i], rc);
        } else if (opened++ > 0) {
            rc = compare(replicas, &samples[0], own);
        }
    }
    mirrors->size = samples[0].file_size;
    return rc == 0 && opened == 0 ? hr_last_error()->code : rc;
}

static int open_replicas(struct hr_call *call, const hr_replica *replicas, size_t count,
                         hr_file *file)
{
    if (count > 1) {
        call->settings.remote_retries = hr_min(call->settings.remote_retries, OPENING_RETRIES);
        call->settings.remote_timeout = hr_min(call->settings.remote_timeout, OPENING_TIMEOUT);
    }
    call->settings.require_gds = false;
    struct samples *samples = calloc(2, sizeof *samples);
    struct hr_mirrors *mirrors = file->mirrors = hr_mirrors_new(count);
    int rc = samples != NULL && mirrors != NULL ? open_all(call, replicas, count, mirrors, samples)
                                                : hr_fail_no_memory();
    free(samples);
    for (size_t i = 0; rc == 0 && i < count; i++) {
        mirrors->are_replicas = true;
        mirrors->items[i].release = replicas[i].release;
        mirrors->items[i].user_data = replicas[i].user_data;
    }
    return rc;
}

int hr_open_replicas(const hr_replica *replicas, size_t count, const hr_options *options,
                     hr_file **opened)
{
    if (replicas == NULL || opened == NULL || count == 0 || count > HR_MAX_REPLICAS) {
        return hr_fail_argument(
            "cannot open: there must be 1 to %d replicas, and a place for the file",
            HR_MAX_REPLICAS);
    }
    *opened = NULL;
    hr_replica copies[HR_MAX_REPLICAS];
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < count; i++) {
        rc = hr_sized_read_at(&hr_sized_replica, replicas, i, &copies[i]);
        rc = rc < 0 ? rc : check_replica(&copies[i]);
    }
    if (rc < 0) {
        return hr_fail_during("open", "<replicas>");
    }
    struct name name = name_of(&copies[0]);
    struct hr_call call;
    hr_file *file = hr_file_stand_in(name.text);
    rc = hr_call_begin(&call, HR_READ, options);
    if (rc == 0) {
        rc = file != NULL ? open_replicas(&call, copies, count, file) : hr_fail_no_memory();
    }
    if (hr_call_end(&call, rc, NULL) < 0) {
        hr_close(file);
        return hr_fail_during("open", name.text);
    }
    *opened = file;
    return 0;
}
