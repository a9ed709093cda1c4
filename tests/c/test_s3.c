/* S3's signatures, the callback for keys, and uploads. */
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/crc32.h"
#include "remote/http/curl.h"
#include "remote/stores/s3/signature.h"
#include "remote/stores/stores.h"
#include "routes/upload/hasher.h"
#include "routes/upload/read_ahead.h"
#include "support/readers.h"
#include "support/server.h"

#define URL "s3://bucket/key"
#define OLD "the old object"
#define TWO_PARTS ((8 * HR_MIB) + 4321)

static void assert_signs(const struct hr_signing *request, const char *lines, const char *words)
{
    struct hr_text headers = {0};
    hr_text_add(&headers, lines);
    assert_ok(hr_sign(request, &headers));
    assert_non_null(strstr(headers.data, "x-amz-date:20260102T030405Z\n"));
    assert_string_equal(strstr(headers.data, "authorization:"), words);
    free(headers.data);
}

/* The expected signatures are from botocore's S3SigV4Auth. */
static void signatures_match_botocores(void **state)
{
    (void)state;
    assert_ok(hr_curl_load());
    hr_credentials keys = {.access_key_id = "DUMMYKEY", .secret_access_key = "dummy-secret"};
    struct hr_signing request = {.method = "GET",
                                 .url = "http://127.0.0.1:9000/bucket/a%20b%2B//c",
                                 .region = "us-east-1",
                                 .keys = &keys,
                                 .now = 1767323045};
    assert_signs(&request, "",
                 "authorization:AWS4-HMAC-SHA256 "
                 "Credential=DUMMYKEY/20260102/us-east-1/s3/aws4_request, "
                 "SignedHeaders=host;x-amz-content-sha256;x-amz-date, "
                 "Signature=e9d8511b2bc5e7faa7d893318c0f14d3a3659f05c2aeed8fc701211982a552d5\n");

    /* A secret that is longer than the hash's block, and a name that is the start of another. */
    keys = (hr_credentials){.access_key_id = "DUMMYKEY", .session_token = "dummy/token="};
    memset(keys.secret_access_key, 's', 100);
    request.method = "PUT";
    request.url = "http://127.0.0.1:9000/bucket/key?partNumber=2&uploadId=a%2Bb";
    request.region = "eu-west-3";
    assert_signs(&request, "x-amz-meta-a-b:one   two \nx-amz-meta-a:three\nx-unsigned:four\n",
                 "authorization:AWS4-HMAC-SHA256 "
                 "Credential=DUMMYKEY/20260102/eu-west-3/s3/aws4_request, "
                 "SignedHeaders=host;x-amz-content-sha256;x-amz-date;x-amz-meta-a;x-amz-meta-a-b;"
                 "x-amz-security-token, "
                 "Signature=f9819b44a055012c590a4fce837d5705daf47957282a424fa7f7692b8d771a31\n");
}

static struct hr_checksum checksum_of(enum hr_checksum_kind kind, const char *bytes, size_t size)
{
    if (kind == HR_CHECKSUM_CRC32) {
        return hr_checksum_of_crc32(hr_crc32(bytes, size));
    }
    struct hr_md5 md5 = hr_md5_start();
    size_t whole = hr_align_down(size, HR_MD5_BLOCK);
    hr_md5_add(&md5, &bytes, 1, whole);
    hr_md5_finish(&md5, bytes + whole, size);
    return hr_checksum_of_md5(&md5);
}

static void checksums_match_the_published_ones(void **state)
{
    (void)state;
    /* From RFC 1321, and the usual check value of CRC-32, which is 0xCBF43926. */
    static const char digits[] = "1234567890123456789012345678901234567890"
                                 "1234567890123456789012345678901234567890";
    assert_ok(hr_crc32_load());
    assert_string_equal(checksum_of(HR_CHECKSUM_MD5, "", 0).text, "1B2M2Y8AsgTpgAmY7PhCfg==");
    assert_string_equal(checksum_of(HR_CHECKSUM_MD5, "abc", 3).text, "kAFQmDzST7DWlj99KOF/cg==");
    assert_string_equal(checksum_of(HR_CHECKSUM_MD5, digits, 80).text, "V+30oivjyVWsSdouIQe2eg==");
    assert_string_equal(checksum_of(HR_CHECKSUM_CRC32, "", 0).text, "AAAAAA==");
    assert_string_equal(checksum_of(HR_CHECKSUM_CRC32, digits, 9).text, "y/Q5Jg==");
}

/* Bytes in many small items of any kind of memory, as a save has them. */
struct scattered {
    struct hr_call call;
    struct memory memory;
    char *bytes;
    struct hr_snapshot_item items[100];
    struct hr_upload upload;
    struct hr_payload payload;
    struct hr_arena_share staging;
};

static void scattered_init(struct scattered *source, enum memory_kind kind, size_t size)
{
    *source = (struct scattered){.memory = memory_create(kind, size)};
    source->bytes = memory_snapshot(&source->memory);
    struct hr_context *context;
    assert_ok(hr_call_begin(&source->call, HR_WRITE, NULL));
    assert_ok(hr_call_follow(&source->call, source->memory.data, size, NULL, &context));
    assert_ok(hr_call_await_streams(&source->call));
    uint64_t random = test_seed();
    size_t count = HR_COUNT_OF(source->items);
    for (size_t i = 0, at = 0; i < count; at += source->items[i++].nbytes) {
        bool is_on_host = random_below(&random, 30) == 0;
        source->items[i] = (struct hr_snapshot_item){
            .data = (is_on_host ? source->bytes : source->memory.data) + at,
            .nbytes = i + 1 < count ? random_below(&random, 3) * 1001 : size - at,
            .context = is_on_host ? NULL : context};
    }
    source->upload = (struct hr_upload){.items = source->items, .item_count = count};
    assert_ok(hr_payload_init(&source->payload, &source->upload));
}

static void scattered_clear(struct scattered *source)
{
    assert_int_equal(source->staging.held, 0);
    hr_payload_clear(&source->payload);
    assert_ok(hr_call_end(&source->call, 0, NULL));
    memory_destroy(&source->memory);
    free(source->bytes);
}

static void check_a_batch(struct scattered *source, struct hr_hasher *hasher, uint64_t *random,
                          size_t largest)
{
    size_t count = 1 + random_below(random, HR_MD5_LANES);
    struct hr_hashed_part parts[HR_MD5_LANES];
    struct hr_checksum checksums[HR_MD5_LANES];
    for (size_t i = 0; i < count; i++) {
        size_t size = random_below(random, largest);
        parts[i] = (struct hr_hashed_part){&source->payload,
                                           random_below(random, source->payload.size - size), size,
                                           &checksums[i]};
        hr_hasher_add(hasher, parts[i]);
    }
    while (hasher->count > 0) {
        assert_ok(hr_hasher_step(hasher));
    }
    for (size_t i = 0; i < count; i++) {
        assert_string_equal(
            checksums[i].text,
            checksum_of(hasher->kind, source->bytes + parts[i].offset, parts[i].size).text);
    }
}

static void parts_of_any_sizes_are_hashed_together_from_any_memory(void **state)
{
    (void)state;
    uint64_t random = test_seed();
    assert_ok(hr_crc32_load());
    assert_ok(hr_configure("staging_size", "64KiB"));
    for (enum memory_kind kind = 0; kind < MEMORY_KIND_COUNT; kind++) {
        struct scattered source;
        scattered_init(&source, kind, 300000);
        struct hr_hasher hasher = {.call = &source.call, .staging = &source.staging};
        for (int round = 0; round < 8; round++) {
            hasher.kind = round % 2 == 0 ? HR_CHECKSUM_MD5 : HR_CHECKSUM_CRC32;
            check_a_batch(&source, &hasher, &random, round < 2 ? 40000 : 200);
        }
        hr_hasher_clear(&hasher);
        scattered_clear(&source);
    }
}

static void connections_get_their_own_bytes_with_a_window_or_without(void **state)
{
    (void)state;
    enum {
        SIZE = 2000000,
        CONNECTIONS = 5
    };
    /* Room for no window, for those of some connections, and for all. */
    static const char *const staging_sizes[] = {"64KiB", "2MiB", "16MiB"};
    uint64_t random = test_seed();
    char *given = malloc(SIZE);
    for (size_t i = 0; i < HR_COUNT_OF(staging_sizes); i++) {
        assert_ok(hr_configure("staging_size", staging_sizes[i]));
        struct scattered source;
        scattered_init(&source, PLAIN, SIZE);
        struct hr_read_ahead ahead = {
            .call = &source.call, .staging = &source.staging, .connections = CONNECTIONS};
        struct hr_body_rest rests[CONNECTIONS] = {0};
        for (int round = 0; round < 100; round++) {
            unsigned connection = (unsigned)random_below(&random, CONNECTIONS);
            struct hr_body_rest *rest = &rests[connection];
            if (rest->offset == rest->end || random_below(&random, 8) == 0) {
                uint64_t end = 1 + random_below(&random, SIZE);
                *rest = (struct hr_body_rest){&source.payload, random_below(&random, end), end};
            }
            size_t count = hr_min(1 + random_below(&random, 400000), rest->end - rest->offset);
            assert_ok(hr_read_ahead_give(&ahead, connection, *rest, given, count));
            assert_true(memcmp(given, source.bytes + rest->offset, count) == 0);
            rest->offset += count;
            if (round % 25 == 24) {
                hr_read_ahead_release(&ahead);
            }
        }
        scattered_clear(&source);
    }
    free(given);
}

static void crc32_is_trusted_only_at_s3_itself(void **state)
{
    (void)state;
    static const struct {
        const char *url;
        const char *endpoint;
        enum hr_crc32_support support;
    } cases[] = {
        {URL, NULL, HR_CRC32_VERIFIED},
        {"s3://dotted.bucket/key", NULL, HR_CRC32_VERIFIED},
        {URL, "https://s3.cn-north-1.amazonaws.com.cn:443", HR_CRC32_VERIFIED},
        {URL, "https://bucket.vpce-1.s3.us-east-1.vpce.amazonaws.com", HR_CRC32_VERIFIED},
        {"s3://bucket--use1-az4--x-s3/key", NULL, HR_CRC32_REQUIRED},
        {URL, "https://s3-proxy-1.us-east-1.elb.amazonaws.com", HR_CRC32_UNKNOWN},
        {URL, "https://s3.amazonaws.com.example", HR_CRC32_UNKNOWN},
        {URL, "http://127.0.0.1:9000/s3.amazonaws.com", HR_CRC32_UNKNOWN},
    };
    /* Making an object sends nothing. */
    for (size_t i = 0; i < HR_COUNT_OF(cases); i++) {
        hr_remote *remote;
        struct hr_object *object;
        assert_ok(hr_remote_new(NULL, &remote));
        assert_ok(hr_remote_set(remote, "access_key_id", "DUMMYKEY"));
        assert_ok(hr_remote_set(remote, "secret_access_key", "dummy-secret"));
        assert_ok(hr_remote_set(remote, "endpoint", cases[i].endpoint));
        assert_ok(hr_object_new(cases[i].url, remote, &object));
        assert_int_equal(hr_crc32_support_of(object), cases[i].support);
        hr_object_free(object);
        hr_remote_free(remote);
    }
}

/* The state of a callback that gives the keys KEY0, KEY1 and so on. */
struct vault {
    atomic_int generation;
    atomic_bool is_slow;
    atomic_bool is_empty;
    atomic_int calls;
    atomic_int running;
    atomic_bool has_overlapped;
    atomic_int releases;
};

static bool fetch_keys(void *argument, hr_credentials *keys)
{
    struct vault *vault = argument;
    if (vault->running++ > 0) {
        vault->has_overlapped = true;
    }
    vault->calls++;
    do {
        usleep(1000);
    } while (vault->is_slow);
    snprintf(keys->access_key_id, sizeof keys->access_key_id, "KEY%d", vault->generation);
    snprintf(keys->secret_access_key, sizeof keys->secret_access_key, "dummy-secret");
    snprintf(keys->failure, sizeof keys->failure, "%s", vault->is_empty ? "it is empty" : "");
    vault->running--;
    return !vault->is_empty;
}

static void release_vault(void *vault)
{
    ((struct vault *)vault)->releases++;
}

/* The callback's thread may be the last to let go. */
static void assert_released_once(const struct vault *vault)
{
    uint64_t deadline = hr_now() + (30 * HR_SECOND);
    while (vault->releases == 0 && hr_now() < deadline) {
        usleep(500);
    }
    assert_int_equal(vault->releases, 1);
    assert_false(vault->has_overlapped);
}

static bool until_called(void *vault, uint64_t nbytes)
{
    (void)nbytes;
    return ((struct vault *)vault)->calls == 0;
}

static int open_with_vault(const struct server *server, struct vault *vault, hr_file **file)
{
    hr_remote *remote = server_remote(server);
    assert_ok(hr_remote_set_credentials(remote, fetch_keys, release_vault, vault));
    hr_options options = HR_OPTIONS_INIT;
    options.remote = remote;
    options.on_progress = vault->is_slow ? until_called : NULL;
    options.user_data = vault;
    int rc = hr_open_with(URL, "r", &options, file);
    hr_remote_free(remote);
    return rc;
}

static void an_open_file_outlives_a_rotation_under_many_threads(void **state)
{
    (void)state;
    struct sample sample = {.size = HR_MIB, .bytes = random_bytes(HR_MIB)};
    struct server *server = server_start(sample.bytes, sample.size);
    struct vault vault = {0};
    assert_ok(hr_configure("task_size", "128KiB"));
    server_demand_key(server, "KEY0");
    assert_ok(open_with_vault(server, &vault, &sample.file));
    read_and_check(&sample, PAGEABLE, 0, HR_MIB);
    assert_int_equal(vault.calls, 1);

    vault.generation = 1;
    server_demand_key(server, "KEY1");
    read_on_many_threads(&sample, test_seed(), 1);
    assert_int_equal(vault.calls, 2);

    server_demand_key(server, "KEY2");
    char byte;
    assert_error(hr_read(sample.file, &byte, 1, HR_MIB - 1, NULL, NULL), EACCES, "AccessDenied");
    assert_int_equal(vault.calls, 3);
    assert_int_equal(vault.releases, 0);
    assert_ok(hr_close(sample.file));
    assert_released_once(&vault);
    server_stop(server);
    free(sample.bytes);
}

static void without_keys_from_the_callback_nothing_is_sent(void **state)
{
    (void)state;
    struct server *server = server_start(OLD, strlen(OLD));
    hr_file *file;
    struct vault empty = {.is_empty = true};
    assert_error(open_with_vault(server, &empty, &file), EACCES, "it is empty");
    assert_released_once(&empty);

    struct vault unreachable = {0};
    fault_fail(CALL_THREAD_CREATE, 0, 1, EAGAIN);
    assert_error(open_with_vault(server, &unreachable, &file), EAGAIN, "thread");
    assert_released_once(&unreachable);

    struct vault slow = {.is_slow = true};
    assert_error(open_with_vault(server, &slow, &file), ECANCELED, "cancelled");
    assert_int_equal(slow.releases, 0);
    slow.is_slow = false;
    assert_released_once(&slow);
    assert_int_equal(server_counts(server).requests, 0);
    server_stop(server);
}

static void a_callback_is_released_when_the_last_copy_replaces_it(void **state)
{
    (void)state;
    struct vault vault = {0};
    hr_remote *parent;
    hr_remote *child;
    assert_ok(hr_remote_new(NULL, &parent));
    assert_ok(hr_remote_set_credentials(parent, fetch_keys, release_vault, &vault));
    assert_ok(hr_remote_new(parent, &child));
    hr_remote_free(parent);
    assert_int_equal(vault.releases, 0);
    assert_ok(hr_remote_set(child, "access_key_id", "DUMMYKEY"));
    assert_int_equal(vault.releases, 1);
    hr_remote_free(child);
    assert_int_equal(vault.releases, 1);
}

/* An old object that is open for writing, and bytes to replace it with. */
struct target {
    struct server *server;
    hr_file *file;
    struct memory memory;
    char *bytes;
};

static struct target target_create(enum memory_kind kind, size_t size)
{
    struct target target = {.server = server_start(OLD, strlen(OLD)),
                            .memory = memory_create(kind, size)};
    target.bytes = memory_snapshot(&target.memory);
    server_demand_key(target.server, "DUMMYKEY");
    hr_remote *remote = server_remote(target.server);
    hr_options options = HR_OPTIONS_INIT;
    options.remote = remote;
    assert_ok(hr_open_with(URL, "w", &options, &target.file));
    hr_remote_free(remote);
    return target;
}

static void target_destroy(struct target *target)
{
    assert_int_equal(server_counts(target->server).open_uploads, 0);
    assert_ok(hr_close(target->file));
    server_stop(target->server);
    memory_destroy(&target->memory);
    free(target->bytes);
}

static int upload(const struct target *target, hr_report *report)
{
    return hr_write(target->file, target->memory.data, target->memory.size, 0, NULL, report);
}

static void each_write_replaces_the_object_from_any_memory(void **state)
{
    (void)state;
    static const size_t sizes[] = {300001, 0, 1};
    for (enum memory_kind kind = 0; kind < MEMORY_KIND_COUNT; kind++) {
        struct target target = target_create(kind, sizes[0] + 3);
        assert_true(server_holds(target.server, OLD, strlen(OLD)));
        for (size_t i = 0; i < HR_COUNT_OF(sizes); i++) {
            hr_report report = HR_REPORT_INIT;
            assert_ok(hr_write(target.file, target.memory.data + 3, sizes[i], 0, NULL, &report));
            assert_true(server_holds(target.server, target.bytes + 3, sizes[i]));
            assert_int_equal(report.routes[HR_ROUTE_REMOTE], sizes[i]);
            assert_int_equal(report.requests, 1);
        }
        target_destroy(&target);
    }
}

static void parts_go_through_one_slot_and_are_sent_again_after_a_mishap(void **state)
{
    (void)state;
    static const enum mishap mishaps[] = {MISHAP_BUSY, MISHAP_HANG_UP, MISHAP_CUT_HEADERS};
    assert_ok(hr_configure("staging_size", "64KiB"));
    struct target target = target_create(PLAIN, TWO_PARTS);
    for (size_t i = 0; i < HR_COUNT_OF(mishaps); i++) {
        server_replace(target.server, OLD, strlen(OLD));
        server_fail(target.server, mishaps[i], 1, 2);
        hr_report report = HR_REPORT_INIT;
        assert_ok(upload(&target, &report));
        assert_true(server_holds(target.server, target.bytes, TWO_PARTS));
        assert_int_equal(report.nbytes, TWO_PARTS);
        assert_int_equal(report.staged_bytes, TWO_PARTS);
        assert_int_equal(report.requests - report.retries, 4);
    }
    target_destroy(&target);
}

static void many_threads_send_the_parts_of_a_busy_server(void **state)
{
    (void)state;
    assert_ok(hr_configure("threads", "4"));
    struct target target = target_create(PLAIN, (20 * HR_MIB) + 1);
    server_fail(target.server, MISHAP_BUSY, 2, 2);
    hr_report report = HR_REPORT_INIT;
    assert_ok(upload(&target, &report));
    assert_true(server_holds(target.server, target.bytes, target.memory.size));
    assert_int_equal(report.retries, 2);
    assert_int_equal(report.requests, 1 + 5 + 2 + 1);
    target_destroy(&target);
}

static void a_failed_upload_is_aborted_and_leaves_the_old_object(void **state)
{
    (void)state;
    struct target target = target_create(PAGEABLE, TWO_PARTS);
    /* So that the requests come in order: the start, two parts and the last step. */
    assert_ok(hr_configure("remote_connections", "1"));
    for (int step = 0; step < 4; step++) {
        server_fail(target.server, MISHAP_MISSING, step, 1);
        assert_error(upload(&target, NULL), ENOENT, "404");
        assert_null(strstr(hr_last_error()->message, "may or may not"));
        assert_int_equal(server_counts(target.server).open_uploads, 0);
    }
    char *unreadable = mmap(NULL, TWO_PARTS, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_error(hr_write(target.file, unreadable, TWO_PARTS, 0, NULL, NULL), EFAULT, URL);
    munmap(unreadable, TWO_PARTS);
    assert_true(server_holds(target.server, OLD, strlen(OLD)));
    target_destroy(&target);
}

static void a_failed_copy_from_the_gpu_aborts_the_upload(void **state)
{
    (void)state;
    const struct double_controls *driver = need_double();
    /* So that the windows, and with them the count of copies, are the same on any machine. */
    assert_ok(hr_configure("threads", "2"));
    struct target target = target_create(PLAIN, TWO_PARTS);
    /* The first copies are for the checksums, and the last for the requests. */
    for (int skip = 0;; skip++) {
        driver->fail_call("cuMemcpyDtoHAsync", skip, 1, CUDA_ERROR_UNKNOWN);
        if (upload(&target, NULL) == 0) {
            break;
        }
        assert_non_null(strstr(hr_last_error()->message, "cuMemcpyDtoHAsync"));
        assert_true(server_holds(target.server, OLD, strlen(OLD)));
    }
    assert_int_equal(driver->failures(), 0);
    assert_true(server_holds(target.server, target.bytes, TWO_PARTS));
    driver->fail_call(NULL, 0, 0, 0);
    target_destroy(&target);
}

static void a_cancelled_upload_is_aborted_and_leaves_the_old_object(void **state)
{
    (void)state;
    struct target target = target_create(PLAIN, TWO_PARTS);
    hr_request *request;
    server_fail(target.server, MISHAP_STALL, 1, 1);
    assert_ok(hr_submit_write(target.file, target.memory.data, TWO_PARTS, 0, NULL, &request));
    assert_ok(hr_close(target.file));
    target.file = NULL;
    server_await_stalled(target.server);
    assert_true(hr_request_cancel(request));
    assert_error(hr_request_wait(request, HR_FOREVER, NULL), ECANCELED, "cancelled");
    hr_request_free(request);
    assert_true(server_holds(target.server, OLD, strlen(OLD)));
    target_destroy(&target);
}

static void the_last_step_cannot_be_cancelled(void **state)
{
    (void)state;
    struct target target = target_create(PAGEABLE, TWO_PARTS);
    const struct {
        size_t size;
        int earlier_steps;
    } cases[] = {{1000, 0}, {TWO_PARTS, 3}};
    for (size_t i = 0; i < HR_COUNT_OF(cases); i++) {
        hr_request *request;
        server_fail(target.server, MISHAP_STALL, cases[i].earlier_steps, 1);
        assert_ok(hr_submit_write(target.file, target.bytes, cases[i].size, 0, NULL, &request));
        server_await_stalled(target.server);
        assert_false(hr_request_cancel(request));
        server_heal(target.server);
        assert_ok(hr_request_wait(request, HR_FOREVER, NULL));
        assert_true(server_holds(target.server, target.bytes, cases[i].size));
        hr_request_free(request);
    }
    target_destroy(&target);
}

static bool until_stalled(void *server, uint64_t nbytes)
{
    (void)nbytes;
    return server_counts(server).stalled == 0;
}

static void a_blocked_caller_may_stop_waiting_for_the_last_step(void **state)
{
    (void)state;
    struct target target = target_create(PAGEABLE, 1000);
    hr_options options = HR_OPTIONS_INIT;
    options.on_progress = until_stalled;
    options.user_data = target.server;
    server_fail(target.server, MISHAP_STALL, 0, 1);
    assert_error(hr_write(target.file, target.bytes, 1000, 0, &options, NULL), EINTR,
                 "may or may not have been replaced");
    target_destroy(&target);
}

static void a_lost_answer_to_the_last_step_is_reported_as_such(void **state)
{
    (void)state;
    struct target target = target_create(PAGEABLE, TWO_PARTS);
    server_fail(target.server, MISHAP_HANG_UP, 3, 1);
    assert_error(upload(&target, NULL), ENOENT, "may or may not have been replaced");
    assert_true(server_holds(target.server, target.bytes, TWO_PARTS));
    target_destroy(&target);
}

static void an_object_is_written_whole_or_not_at_all(void **state)
{
    (void)state;
    struct target target = target_create(PAGEABLE, 10);
    int64_t offset = 0;
    hr_ranges ranges = {.size = sizeof ranges, .count = 1, .offsets = &offset, .uniform_size = 10};
    hr_request *request;
    assert_error(hr_write(target.file, target.bytes, 10, 1, NULL, NULL), EINVAL, "offset 0");
    assert_error(hr_write_ranges(target.file, target.bytes, 10, &ranges, NULL, NULL), EINVAL,
                 "whole");
    assert_error(hr_submit_write(target.file, NULL, 10, 0, NULL, &request), EINVAL, "NULL");
    assert_null(request);
    assert_error(hr_read(target.file, target.bytes, 10, 0, NULL, NULL), EBADF, "reading");
    assert_int_equal(server_counts(target.server).requests, 0);
    target_destroy(&target);
}

static hr_request *pending;

/* Stands for OpenSSL's own exit handler, by which time nothing may be running. */
static void check_nothing_runs(void)
{
    if (!hr_request_done(pending)) {
        _exit(3);
    }
}

/* The whole life of a careless program, which read local replicas before its first URL. */
static int leave_an_upload_pending(const char *endpoint)
{
    static char bytes[TWO_PARTS];
    hr_replica replica = {.size = sizeof replica, .path = "/proc/self/exe"};
    hr_file *file;
    assert_ok(hr_open_replicas(&replica, 1, NULL, &file));
    assert_ok(hr_read(file, bytes, 1, 0, NULL, NULL));
    assert_ok(hr_close(file));
    atexit(check_nothing_runs);

    hr_remote *remote;
    assert_ok(hr_remote_new(NULL, &remote));
    assert_ok(hr_remote_set(remote, "endpoint", endpoint));
    hr_options options = HR_OPTIONS_INIT;
    options.remote = remote;
    assert_ok(hr_open_with(URL, "w", &options, &file));
    assert_ok(hr_submit_write(file, bytes, sizeof bytes, 0, NULL, &pending));
    assert_ok(hr_close(file));
    hr_remote_free(remote);
    while (hr_request_progress(pending) == 0) {
        usleep(500);
    }
    return 0;
}

static void returning_from_main_aborts_a_pending_upload(void **state)
{
    (void)state;
#ifdef __SANITIZE_THREAD__
    SKIP_UNLESS(false, "ThreadSanitizer sleeps for a second at an exit with threads");
#endif
    struct server *server = server_start(OLD, strlen(OLD));
    server_fail(server, MISHAP_STALL, 1, 1);
    pid_t child = fork();
    if (child == 0) {
        alarm(30);
        execl("/proc/self/exe", "test_s3", server_url(server), NULL);
        _exit(127);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_int_equal(server_counts(server).open_uploads, 0);
    assert_true(server_holds(server, OLD, strlen(OLD)));
    server_stop(server);
}

int main(int argc, char **argv)
{
    if (argc > 1) {
        return leave_an_upload_pending(argv[1]);
    }
    const struct CMUnitTest tests[] = {
        REMOTE_TEST(signatures_match_botocores),
        REMOTE_TEST(checksums_match_the_published_ones),
        REMOTE_TEST(parts_of_any_sizes_are_hashed_together_from_any_memory),
        REMOTE_TEST(connections_get_their_own_bytes_with_a_window_or_without),
        REMOTE_TEST(crc32_is_trusted_only_at_s3_itself),
        REMOTE_TEST(an_open_file_outlives_a_rotation_under_many_threads),
        REMOTE_TEST(without_keys_from_the_callback_nothing_is_sent),
        REMOTE_TEST(a_callback_is_released_when_the_last_copy_replaces_it),
        REMOTE_TEST(each_write_replaces_the_object_from_any_memory),
        REMOTE_TEST(parts_go_through_one_slot_and_are_sent_again_after_a_mishap),
        REMOTE_TEST(many_threads_send_the_parts_of_a_busy_server),
        REMOTE_TEST(a_failed_upload_is_aborted_and_leaves_the_old_object),
        REMOTE_TEST(a_failed_copy_from_the_gpu_aborts_the_upload),
        REMOTE_TEST(a_cancelled_upload_is_aborted_and_leaves_the_old_object),
        REMOTE_TEST(the_last_step_cannot_be_cancelled),
        REMOTE_TEST(a_blocked_caller_may_stop_waiting_for_the_last_step),
        REMOTE_TEST(a_lost_answer_to_the_last_step_is_reported_as_such),
        REMOTE_TEST(an_object_is_written_whole_or_not_at_all),
        REMOTE_TEST(returning_from_main_aborts_a_pending_upload),
    };
    return cmocka_run_group_tests(tests, remote_start, NULL);
}
