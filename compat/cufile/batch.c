/* A batch's life, and the collecting of its events. */
#include "batch.h"

#include <time.h>
#include <unistd.h>

#define NS_PER_SECOND 1000000000L

/* A longer timeout would overflow the clock. */
#define LONGEST_TIMEOUT INT32_MAX

CUfileError_t cuFileBatchIOSetUp(CUfileBatchHandle_t *batch_idp, unsigned nr)
{
    lock_driver();
    CUfileError_t status = use_driver(NULL);
    size_t most = size_parameter(CUFILE_PARAM_PROPERTIES_IO_BATCHSIZE);
    unlock_driver();
    if (status.err != CU_FILE_SUCCESS) {
        return status;
    }
    if (batch_idp == NULL || nr == 0 || nr > most) {
        return refuse(CU_FILE_INVALID_VALUE, "the batch is NULL, empty or above io_batchsize");
    }
    struct batch *batch =
        calloc(1, sizeof *batch + (nr * (sizeof(struct place) + sizeof(int64_t))));
    if (batch == NULL) {
        return refuse(CU_FILE_INTERNAL_ERROR, "there is no memory");
    }
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&batch->has_news, &attributes);
    pthread_condattr_destroy(&attributes);
    pthread_mutex_init(&batch->requests_lock, NULL);
    pthread_mutex_init(&batch->lock, NULL);
    batch->owner = getpid();
    batch->capacity = nr;
    batch->counts = (int64_t *)(batch->places + nr);
    *batch_idp = batch;
    return OK;
}

/* These two need both locks. */

static CUfileIOEvents_t vacate(struct place *place)
{
    hr_request_free(place->request);
    place->request = NULL;
    place->state = FREE;
    place->batch->ended--;
    return place->event;
}

static void discard_events(struct batch *batch)
{
    for (struct place *place = batch->places; batch->ended > 0; place++) {
        if (place->state == ENDED) {
            vacate(place);
        }
    }
}

CUfileError_t cuFileBatchIOSubmit(CUfileBatchHandle_t batch_idp, unsigned nr,
                                  CUfileIOParams_t *iocbp, unsigned int flags)
{
    struct batch *batch = batch_idp;
    if (batch == NULL || iocbp == NULL || nr == 0 || flags != 0) {
        return refuse(CU_FILE_INVALID_VALUE, "the batch is NULL or empty, or has flags");
    }
    pthread_mutex_lock(&batch->requests_lock);
    pthread_mutex_lock(&batch->lock);
    if (batch->was_cancelled) {
        discard_events(batch);
        batch->was_cancelled = false;
    }
    bool fits = nr <= batch->capacity - batch->running - batch->ended;
    pthread_mutex_unlock(&batch->lock);
    if (fits) {
        start_entries(batch, iocbp, nr);
    }
    pthread_mutex_unlock(&batch->requests_lock);
    return fits ? OK : refuse(CU_FILE_BATCH_FULL, "the batch has too few free places");
}

static struct timespec deadline_after(const struct timespec *timeout)
{
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    bool is_limited = timeout != NULL && timeout->tv_sec < LONGEST_TIMEOUT;
    long nanoseconds = deadline.tv_nsec + (is_limited ? timeout->tv_nsec : 0);
    deadline.tv_sec +=
        (is_limited ? timeout->tv_sec : LONGEST_TIMEOUT) + (nanoseconds / NS_PER_SECOND);
    deadline.tv_nsec = nanoseconds % NS_PER_SECOND;
    return deadline;
}

CUfileError_t cuFileBatchIOGetStatus(CUfileBatchHandle_t batch_idp, unsigned min_nr, unsigned *nr,
                                     CUfileIOEvents_t *iocbp, struct timespec *timeout)
{
    struct batch *batch = batch_idp;
    if (batch == NULL || nr == NULL || iocbp == NULL || min_nr > *nr) {
        return refuse(CU_FILE_INVALID_VALUE, "an argument is NULL, or min_nr is above nr");
    }
    if (timeout != NULL && (timeout->tv_sec < 0 || timeout->tv_nsec < 0)) {
        return refuse(CU_FILE_INVALID_VALUE, "the timeout is negative");
    }
    struct timespec deadline = deadline_after(timeout);
    pthread_mutex_lock(&batch->lock);
    /* It waits for no more than were submitted, except that another thread may be about to. */
    while (batch->ended < min_nr &&
           (batch->running > 0 || (batch->ended == 0 && timeout != NULL)) &&
           pthread_cond_timedwait(&batch->has_news, &batch->lock, &deadline) == 0) {
    }
    pthread_mutex_unlock(&batch->lock);
    pthread_mutex_lock(&batch->requests_lock);
    pthread_mutex_lock(&batch->lock);
    unsigned count = 0;
    for (struct place *place = batch->places; batch->ended > 0 && count < *nr; place++) {
        if (place->state == ENDED) {
            iocbp[count++] = vacate(place);
        }
    }
    pthread_mutex_unlock(&batch->lock);
    pthread_mutex_unlock(&batch->requests_lock);
    *nr = count;
    return OK;
}

static void await_all(struct batch *batch)
{
    pthread_mutex_lock(&batch->lock);
    while (batch->running > 0) {
        pthread_cond_wait(&batch->has_news, &batch->lock);
    }
    pthread_mutex_unlock(&batch->lock);
}

/* It waits, so that the caller may reuse the memory. */
CUfileError_t cuFileBatchIOCancel(CUfileBatchHandle_t batch_idp)
{
    struct batch *batch = batch_idp;
    if (batch == NULL) {
        return refuse(CU_FILE_INVALID_VALUE, "the batch is NULL");
    }
    pthread_mutex_lock(&batch->requests_lock);
    batch->was_cancelled = true;
    for (unsigned i = 0; i < batch->capacity; i++) {
        if (batch->places[i].request != NULL) {
            hr_request_cancel(batch->places[i].request);
        }
    }
    await_all(batch);
    pthread_mutex_unlock(&batch->requests_lock);
    return OK;
}

/* What is running is finished and not cancelled, since a write would be lost. */
void cuFileBatchIODestroy(CUfileBatchHandle_t batch_idp)
{
    struct batch *batch = batch_idp;
    /* A forked child's destructors may come here, and it has none of the threads. */
    if (batch == NULL || batch->owner != getpid()) {
        return;
    }
    await_all(batch);
    for (unsigned i = 0; i < batch->capacity; i++) {
        hr_request_free(batch->places[i].request);
    }
    pthread_cond_destroy(&batch->has_news);
    pthread_mutex_destroy(&batch->lock);
    pthread_mutex_destroy(&batch->requests_lock);
    free(batch);
}
