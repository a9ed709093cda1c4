#include "routes/upload/sender.h"

struct hr_sender_request {
    struct hr_multipart_request s3;
    struct hr_upload_task task;
    struct hr_sender *sender;
    unsigned connection;
    uint64_t given; /* the most that any attempt has taken */
};

void hr_sender_init(struct hr_sender *sender, struct hr_call *call, struct hr_schedule *schedule,
                    struct hr_sender_totals *totals)
{
    uint64_t share = hr_divide_up(hr_min(schedule->most, schedule->unsent), schedule->sender_count);
    *sender = (struct hr_sender){
        .call = call,
        .schedule = schedule,
        .totals = totals,
        .hasher = {.call = call,
                   .staging = &totals->staging,
                   .kind = schedule->uploads->checksum_kind},
        .read_ahead = {.call = call, .staging = &totals->staging, .connections = (unsigned)share}};
}

static struct hr_sender_request *request_of(struct hr_exchange *exchange)
{
    return HR_CONTAINER_OF(exchange, struct hr_sender_request, s3.exchange);
}

static int give(struct hr_exchange *exchange, uint64_t position, char *bytes, size_t count)
{
    struct hr_sender_request *request = request_of(exchange);
    struct hr_sender *sender = request->sender;
    uint64_t start = request->task.part * request->s3.upload->part_size;
    struct hr_body_rest rest = {&sender->schedule->payloads[request->task.object], start + position,
                                start + exchange->body_size};
    int rc = hr_read_ahead_give(&sender->read_ahead, request->connection, rest, bytes, count);
    if (rc == 0 && position + count > request->given) {
        sender->totals->given += position + count - request->given;
        sender->totals->progressed_at = hr_now();
        request->given = position + count;
    }
    sender->gave_at = hr_now();
    return rc;
}

static bool yields(struct hr_exchange *exchange)
{
    struct hr_sender_request *request = request_of(exchange);
    struct hr_sender *sender = request->sender;
    if (!hr_schedule_yield(sender->schedule, &request->task, exchange->reply.retry_after)) {
        return false;
    }
    sender->totals->given -= request->given;
    return true;
}

static void free_request(struct hr_sender_request *request)
{
    struct hr_sender *sender = request->sender;
    sender->totals->requests += request->s3.exchange.requests;
    sender->totals->retries += request->s3.exchange.retries;
    sender->requests[request->connection] = NULL;
    sender->count--;
    hr_multipart_request_clear(&request->s3);
    free(request);
}

static int start_request(struct hr_sender *sender, struct hr_upload_task task)
{
    struct hr_multipart *upload = &sender->schedule->uploads[task.object];
    int rc = sender->client != NULL
                 ? 0
                 : hr_client_take(upload->object, upload->settings, &sender->client);
    if (rc != 0) {
        return rc;
    }
    struct hr_sender_request *request = malloc(sizeof *request);
    if (request == NULL) {
        return hr_fail_no_memory();
    }
    *request =
        (struct hr_sender_request){.s3 = {.upload = upload, .step = task.step, .part = task.part},
                                   .task = task,
                                   .sender = sender};
    while (sender->requests[request->connection] != NULL) {
        request->connection++;
    }
    sender->requests[request->connection] = request;
    sender->count++;
    rc = hr_multipart_prepare(&request->s3);
    if (rc < 0) {
        free_request(request);
        return rc;
    }
    if (hr_step_has_payload(task.step)) {
        request->s3.exchange.give = give;
        request->s3.exchange.yields = yields;
    }
    hr_client_add(sender->client, &request->s3.exchange);
    return 0;
}

/* Returns whether it should look again soon. */
static bool start_requests(struct hr_sender *sender)
{
    while (sender->count < HR_COUNT_OF(sender->requests) &&
           (sender->client == NULL || hr_client_has_room(sender->client))) {
        struct hr_upload_task task;
        enum hr_offer offer = hr_schedule_take(sender->schedule, sender->count, &task);
        if (offer != HR_OFFER_TASK) {
            return offer == HR_OFFER_SOON;
        }
        if (start_request(sender, task) < 0) {
            hr_schedule_stop(sender->schedule);
            hr_schedule_drop(sender->schedule);
        }
    }
    return false;
}

static void end_request(struct hr_sender_request *request)
{
    struct hr_schedule *schedule = request->sender->schedule;
    if (!hr_exchange_is_over(&request->s3.exchange)) {
        hr_client_abandon(request->sender->client, &request->s3.exchange);
    }
    if (hr_multipart_note(&request->s3) == 0) {
        hr_schedule_finish(schedule, &request->task);
    } else {
        hr_schedule_stop(schedule);
        hr_schedule_drop(schedule);
    }
    free_request(request);
}

/* On a narrow link, many connections starve some of their number until those time out. */
static bool was_starved(const struct hr_sender_request *request)
{
    const struct hr_exchange *exchange = &request->s3.exchange;
    uint64_t long_wait = exchange->settings->remote_timeout * HR_SECOND / 2;
    return exchange->yields != NULL && exchange->state == HR_EXCHANGE_PAUSED &&
           exchange->retries > 0 &&
           request->sender->totals->progressed_at > exchange->progressed_at + long_wait;
}

/*
 * After a failure, only a part can be abandoned without a trace. Any other request that has left
 * may yet make an upload or an object, which can be removed only once its answer is in.
 */
static bool is_needless(const struct hr_sender_request *request)
{
    return request->sender->schedule->has_stopped &&
           (request->task.step == HR_STEP_PART || request->s3.exchange.state != HR_EXCHANGE_SENT);
}

static void review(struct hr_sender_request *request)
{
    struct hr_exchange *exchange = &request->s3.exchange;
    if (exchange->state == HR_EXCHANGE_YIELDED) {
        free_request(request);
    } else if (hr_exchange_is_over(exchange) || is_needless(request)) {
        end_request(request);
    } else if (was_starved(request) && yields(exchange)) {
        hr_client_abandon(request->sender->client, exchange);
        free_request(request);
    }
}

static bool is_hashing(const struct hr_sender *sender)
{
    return sender->hasher.count > 0 && !sender->schedule->has_stopped;
}

static void hash_a_little(struct hr_sender *sender)
{
    if (hr_hasher_step(&sender->hasher) < 0) {
        hr_schedule_stop(sender->schedule);
    } else if (sender->hasher.count == 0) {
        hr_schedule_finish_batch(sender->schedule, sender->batch);
    }
}

/* Returns whether there was anything to do. */
static bool work_a_round(struct hr_sender *sender, uint64_t deadline)
{
    if (start_requests(sender)) {
        deadline = hr_min(deadline, hr_now() + HR_UPLOAD_SHORT_TURN);
    }
    if (sender->hasher.count == 0) {
        sender->batch = hr_schedule_take_batch(sender->schedule, &sender->hasher);
    }
    bool hashes = is_hashing(sender);
    bool sends = sender->count > 0;
    if (sends) {
        hr_client_run(sender->client, hashes ? 0 : deadline);
    }
    for (size_t i = 0; i < HR_COUNT_OF(sender->requests); i++) {
        if (sender->requests[i] != NULL) {
            review(sender->requests[i]);
        }
    }
    if (hashes) {
        hash_a_little(sender);
    }
    return hashes || sends;
}

bool hr_sender_work(struct hr_sender *sender, uint64_t deadline)
{
    while (work_a_round(sender, deadline) && hr_now() < deadline) {
    }
    /* A slow server must not keep staging memory from other transfers. */
    if (sender->count == 0 || hr_now() > sender->gave_at + HR_UPLOAD_TURN) {
        hr_read_ahead_release(&sender->read_ahead);
    }
    return sender->count > 0 || is_hashing(sender);
}

void hr_sender_end(struct hr_sender *sender)
{
    for (size_t i = 0; i < HR_COUNT_OF(sender->requests); i++) {
        if (sender->requests[i] != NULL) {
            end_request(sender->requests[i]);
        }
    }
    hr_read_ahead_release(&sender->read_ahead);
    hr_hasher_clear(&sender->hasher);
    hr_client_return(sender->client);
}
