#include "cufile/mount.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/thread.h"
#include "headrace/report.h"

/* One refused or odd file says little of its mount, but each try costs its transfer time. */
#define MAX_DOUBTS 3

/* Ample for a first call, in which cuFile makes its buffers. A dead server must not stop others. */
#define PROBE_PATIENCE HR_SECOND

struct record {
    atomic_bool has_dma;
    _Atomic(const char *) obstacle;
    unsigned doubts;
    bool is_being_probed;
    char last_doubt[HR_REASON_MAX]; /* written once, as readers take no lock */
};

struct hr_cufile_mount {
    struct hr_cufile_mount *next;
    dev_t device;
    int gpu;
    struct hr_file_system file_system;
    atomic_bool has_shown_dma;
    struct record records[2][HR_WORKLOAD_COUNT];
};

static struct hr_cufile_mount *_Atomic mounts;

/* Whose turn it is to probe. The lock also guards changes to the records. */
static struct {
    pthread_mutex_t lock;
    pthread_cond_t ended;
    const struct record *holder;
    uint64_t deadline; /* after it, others no longer wait for the holder */
} turn = {.lock = PTHREAD_MUTEX_INITIALIZER, .ended = PTHREAD_COND_INITIALIZER};

static void reset_turn(void)
{
    pthread_mutex_init(&turn.lock, NULL);
    pthread_cond_init(&turn.ended, NULL);
    turn.deadline = 0;
}
HR_RESET_AFTER_FORK(reset_turn)

static struct hr_cufile_mount *find(struct hr_cufile_mount *mount, dev_t device, int gpu)
{
    while (mount != NULL && (mount->device != device || mount->gpu != gpu)) {
        mount = mount->next;
    }
    return mount;
}

struct hr_cufile_mount *hr_cufile_mount_of(const struct hr_local *file, int gpu)
{
    struct hr_cufile_mount *mount = find(mounts, file->device, gpu);
    struct hr_cufile_mount *fresh = mount == NULL ? malloc(sizeof *fresh) : NULL;
    if (fresh == NULL) {
        return mount;
    }
    /* Outside the lock, since it may ask a server. */
    *fresh = (struct hr_cufile_mount){
        .device = file->device, .gpu = gpu, .file_system = hr_file_system_of(file->fd)};
    pthread_mutex_lock(&turn.lock);
    mount = find(mounts, file->device, gpu);
    if (mount == NULL) {
        fresh->next = mounts;
        mounts = mount = fresh;
    } else {
        free(fresh);
    }
    pthread_mutex_unlock(&turn.lock);
    return mount;
}

struct hr_file_system hr_mount_file_system(const struct hr_cufile_mount *mount)
{
    return mount->file_system;
}

bool hr_mount_has_shown_dma(const struct hr_cufile_mount *mount)
{
    return mount->has_shown_dma;
}

static struct record *record_of(const struct hr_mount_use *use)
{
    return &use->mount->records[use->direction][use->workload];
}

bool hr_mount_has_dma(const struct hr_mount_use *use)
{
    return record_of(use)->has_dma;
}

/* Where large calls have no DMA, the other workloads are not worth a probe. */
const char *hr_mount_obstacle(const struct hr_mount_use *use)
{
    const char *own = record_of(use)->obstacle;
    return own != NULL || hr_mount_has_dma(use)
               ? own
               : use->mount->records[use->direction][HR_LARGE_CALLS].obstacle;
}

/* Needs the lock. */
static enum hr_probe_turn try_to_take_turn(const struct hr_mount_use *use)
{
    struct record *record = record_of(use);
    if (record->has_dma || hr_mount_obstacle(use) != NULL) {
        return HR_PROBE_NEEDLESS;
    }
    uint64_t now = hr_now();
    if (now < turn.deadline) {
        return HR_PROBE_PENDING;
    }
    if (record->is_being_probed) {
        return HR_PROBE_STALLED;
    }
    record->is_being_probed = true;
    turn.holder = record;
    turn.deadline = now + PROBE_PATIENCE;
    return HR_PROBE_GRANTED;
}

enum hr_probe_turn hr_mount_await_probe(const struct hr_mount_use *use, uint64_t deadline)
{
    if (hr_mount_has_dma(use)) {
        return HR_PROBE_NEEDLESS;
    }
    pthread_mutex_lock(&turn.lock);
    enum hr_probe_turn answer = try_to_take_turn(use);
    while (answer == HR_PROBE_PENDING && hr_cond_wait_until(&turn.ended, &turn.lock, deadline)) {
        answer = try_to_take_turn(use);
    }
    pthread_mutex_unlock(&turn.lock);
    return answer;
}

void hr_mount_end_probe(const struct hr_mount_use *use)
{
    struct record *record = record_of(use);
    pthread_mutex_lock(&turn.lock);
    record->is_being_probed = false;
    if (turn.holder == record) {
        turn.deadline = 0;
    }
    pthread_cond_broadcast(&turn.ended);
    pthread_mutex_unlock(&turn.lock);
}

static void settle(struct record *record, bool has_dma, const char *obstacle)
{
    pthread_mutex_lock(&turn.lock);
    record->has_dma = has_dma;
    record->obstacle = obstacle;
    record->doubts = 0;
    pthread_mutex_unlock(&turn.lock);
}

void hr_mount_note_dma(const struct hr_mount_use *use)
{
    if (!hr_mount_has_dma(use)) {
        use->mount->has_shown_dma = true;
        settle(record_of(use), true, NULL);
    }
}

void hr_mount_note_no_dma(const struct hr_mount_use *use, const char *cause)
{
    settle(record_of(use), false, cause);
}

void hr_mount_forget_dma(const struct hr_mount_use *use)
{
    if (hr_mount_has_dma(use)) {
        settle(record_of(use), false, NULL);
    }
}

void hr_mount_note_doubt(const struct hr_mount_use *use, const char *cause)
{
    struct record *record = record_of(use);
    pthread_mutex_lock(&turn.lock);
    if (!record->has_dma && ++record->doubts >= MAX_DOUBTS) {
        if (record->last_doubt[0] == '\0') {
            snprintf(record->last_doubt, sizeof record->last_doubt,
                     "%d probes of this mount showed no DMA; in the last, %.*s", MAX_DOUBTS,
                     HR_REASON_MAX - 64, cause);
        }
        record->obstacle = record->last_doubt;
    }
    pthread_mutex_unlock(&turn.lock);
}
