/* The key provider, and the keyrings that it shares. */
#include <stdatomic.h>
#include <stdio.h>
#include <sys/wait.h>

#include "remote/http/provider.h"
#include "support/server.h"

#define URL "s3://bucket/key"
#define ROLE_VARIABLE "AWS_WEB_IDENTITY_TOKEN_FILE"

enum mood {
    GIVES_KEYS,
    FINDS_NOTHING,
    FAILS
};

/* Static, since a fetch may outlast its test. */
static struct {
    atomic_int calls;
    atomic_int mood;
    atomic_bool is_slow;
} source;

static bool provide(void *user_data, const hr_key_request *request, hr_credentials *keys)
{
    (void)user_data;
    int call = ++source.calls;
    while (source.is_slow) {
        usleep(500);
    }
    if (source.mood == GIVES_KEYS) {
        snprintf(keys->access_key_id, sizeof keys->access_key_id, "%s%d", request->service, call);
        snprintf(keys->secret_access_key, sizeof keys->secret_access_key, "dummy-secret");
    } else if (source.mood == FAILS) {
        snprintf(keys->failure, sizeof keys->failure, "it is locked");
    }
    return source.mood != FAILS;
}

static int start_afresh(void **state)
{
    (void)state;
    source.calls = 0;
    source.mood = GIVES_KEYS;
    unsetenv(ROLE_VARIABLE);
    hr_set_key_provider(provide, NULL);
    return 0;
}

static int open_and_close(const struct server *server)
{
    hr_remote *remote = server_remote(server);
    assert_ok(hr_remote_set(remote, "access_key_id", NULL));
    assert_ok(hr_remote_set(remote, "secret_access_key", NULL));
    hr_options options = HR_OPTIONS_INIT;
    options.remote = remote;
    hr_file *file;
    int rc = hr_open_with(URL, "r", &options, &file);
    hr_remote_free(remote);
    return rc < 0 ? rc : hr_close(file);
}

static struct hr_keyring *keyring_of(const char *name)
{
    hr_key_request request = {.size = sizeof request, .service = "s3", .name = name};
    struct hr_keyring *keyring;
    struct hr_key_setup setup = {.variables = (const char *const[]){"AWS_", NULL}};
    assert_ok(hr_provider_keyring(&request, &setup, &keyring));
    return keyring;
}

static int await_keys(struct hr_keyring *keyring, struct hr_key_claim claim, hr_credentials *keys)
{
    int rc;
    while ((rc = hr_keyring_get(keyring, &claim, keys)) == HR_KEYS_PENDING) {
        usleep(100);
    }
    return rc;
}

static void a_role_without_keys_is_an_error_and_nothing_is_sent(void **state)
{
    (void)state;
    struct server *server = server_start("bytes", 5);
    static const char *const roles[] = {ROLE_VARIABLE, "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
                                        "AWS_CONTAINER_CREDENTIALS_FULL_URI"};
    for (size_t i = 0; i < sizeof roles / sizeof roles[0]; i++) {
        setenv(roles[i], "/nonexistent", 1);
        hr_set_key_provider(NULL, NULL);
        assert_error(open_and_close(server), EACCES, "hr_set_key_provider");
        hr_set_key_provider(provide, NULL);
        source.mood = FINDS_NOTHING;
        assert_error(open_and_close(server), EACCES, roles[i]);
        source.mood = FAILS;
        assert_error(open_and_close(server), EACCES, "it is locked");
        unsetenv(roles[i]);
    }
    assert_int_equal(server_counts(server).requests, 0);
    assert_ok(open_and_close(server));
    server_stop(server);
}

static void files_share_a_fetch_until_a_variable_changes(void **state)
{
    (void)state;
    struct server *server = server_start("bytes", 5);
    setenv(ROLE_VARIABLE, "/one", 1);
    server_demand_key(server, "s31");
    for (int i = 0; i < 20; i++) {
        assert_ok(open_and_close(server));
    }
    setenv(ROLE_VARIABLE, "/two", 1);
    server_demand_key(server, "s32");
    assert_ok(open_and_close(server));
    assert_int_equal(source.calls, 2);
    assert_int_equal(server_counts(server).requests, 21);
    server_stop(server);
}

static void only_recent_keyrings_are_kept(void **state)
{
    (void)state;
    struct hr_keyring *idle = keyring_of("idle");
    struct hr_keyring *busy = keyring_of("busy");
    for (int i = 0; i < 100; i++) {
        char name[16];
        snprintf(name, sizeof name, "%d", i);
        hr_keyring_release(keyring_of(name));
        struct hr_keyring *again = keyring_of("busy");
        assert_ptr_equal(again, busy);
        hr_keyring_release(again);
    }
    struct hr_keyring *again = keyring_of("idle");
    assert_ptr_not_equal(again, idle);
    hr_credentials keys;
    assert_ok(await_keys(idle, (struct hr_key_claim){0}, &keys));
    hr_keyring_release(again);
    hr_keyring_release(idle);
    hr_keyring_release(busy);
}

static void keys_never_give_way_to_none(void **state)
{
    (void)state;
    struct hr_keyring *keyring = keyring_of(NULL);
    hr_credentials keys;
    assert_ok(await_keys(keyring, (struct hr_key_claim){0}, &keys));
    source.mood = FINDS_NOTHING;
    struct hr_key_claim refused = {.edition = 1, .wants_newer = true};
    assert_error(await_keys(keyring, refused, &keys), EACCES, "any more");
    assert_ok(await_keys(keyring, (struct hr_key_claim){0}, &keys));
    assert_string_equal(keys.access_key_id, "s31");
    hr_keyring_release(keyring);
}

static void a_child_does_not_wait_for_its_parents_fetch(void **state)
{
    (void)state;
#ifdef __SANITIZE_THREAD__
    SKIP_UNLESS(false, "ThreadSanitizer cannot follow threads started after a fork");
#endif
    struct hr_keyring *keyring = keyring_of(NULL);
    struct hr_key_claim claim = {0};
    hr_credentials keys;
    source.is_slow = true;
    assert_int_equal(hr_keyring_get(keyring, &claim, &keys), HR_KEYS_PENDING);
    while (source.calls == 0) {
        usleep(100);
    }
    pid_t child = fork();
    source.is_slow = false;
    if (child == 0) {
        alarm(30);
        _exit(await_keys(keyring, claim, &keys) != 0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_ok(await_keys(keyring, claim, &keys));
    hr_keyring_release(keyring);
}

#define KEYS_TEST(function)                                                                        \
    cmocka_unit_test_setup_teardown(function, start_afresh, restore_remote_defaults)

int main(void)
{
    const struct CMUnitTest tests[] = {
        KEYS_TEST(a_role_without_keys_is_an_error_and_nothing_is_sent),
        KEYS_TEST(files_share_a_fetch_until_a_variable_changes),
        KEYS_TEST(only_recent_keyrings_are_kept),
        KEYS_TEST(keys_never_give_way_to_none),
        KEYS_TEST(a_child_does_not_wait_for_its_parents_fetch),
    };
    return cmocka_run_group_tests(tests, remote_start, NULL);
}
