#include "remote/http/provider.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"
#include "base/error.h"
#include "base/text.h"
#include "base/thread.h"

/* Beyond that, the least recently used keyring lasts only as long as its files. */
#define MAX_SHARED 32

struct provider {
    bool (*fetch)(void *user_data, const hr_key_request *request, hr_credentials *credentials);
    void *user_data;
};

/* What a keyring asks the provider. The keyring owns it. */
struct question {
    struct provider provider;
    struct hr_array strings; /* owns the next three */
    hr_key_request request;
    const char *files;
    const char *role;
    struct hr_array prefixes; /* of the names of the variables that count */
    struct hr_text variables; /* as they were when it was first asked */
    bool has_had_keys;        /* only the running fetch touches it */
};

struct entry {
    struct hr_keyring *keyring;
    const struct question *question;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
HR_HOLD_ACROSS_FORK(lock)
static struct provider provider;
static struct entry shared[MAX_SHARED]; /* the most recently used is last */
static size_t shared_count;

/* Each variable ends in a zero, which no value can hold. */
static void list_variables(const struct hr_array *prefixes, struct hr_text *variables)
{
    hr_text_add(variables, "");
    for (char **variable = environ; variable != NULL && *variable != NULL; variable++) {
        for (size_t i = 0; i < prefixes->count; i++) {
            if (hr_starts_with(*variable, ((char *const *)prefixes->items)[i])) {
                hr_text_append(variables, *variable, strlen(*variable) + 1);
                break;
            }
        }
    }
}

static bool is_same_text(const struct hr_text *one, const struct hr_text *other)
{
    return !one->has_failed && !other->has_failed && one->length == other->length &&
           memcmp(one->data, other->data, one->length) == 0;
}

static bool is_same_string(const char *one, const char *other)
{
    return one == NULL || other == NULL ? one == other : strcmp(one, other) == 0;
}

static bool is_same_question(const struct question *one, const struct question *other)
{
    return is_same_string(one->request.service, other->request.service) &&
           is_same_string(one->request.name, other->request.name) &&
           is_same_string(one->request.region, other->request.region) &&
           is_same_string(one->files, other->files) && is_same_string(one->role, other->role) &&
           is_same_text(&one->variables, &other->variables);
}

/* With the lock. The caller gets the entry's reference. */
static struct entry take_entry(size_t index)
{
    struct entry entry = shared[index];
    memmove(&shared[index], &shared[index + 1], (--shared_count - index) * sizeof *shared);
    return entry;
}

/* Keys that were fetched under other variables must not pass for those of the first ones. */
static void unshare_if_outdated(const struct question *question)
{
    struct hr_text variables = {0};
    list_variables(&question->prefixes, &variables);
    bool is_outdated = !is_same_text(&variables, &question->variables);
    free(variables.data);
    pthread_mutex_lock(&lock);
    for (size_t i = 0; is_outdated && i < shared_count; i++) {
        if (shared[i].question == question) {
            hr_keyring_release(take_entry(i).keyring);
            break;
        }
    }
    pthread_mutex_unlock(&lock);
}

/* No keys mean unsigned requests, which must not take the place of a role's. */
static bool ask(void *argument, hr_credentials *keys)
{
    struct question *question = argument;
    unshare_if_outdated(question);
    if (!question->provider.fetch(question->provider.user_data, &question->request, keys)) {
        return false;
    }
    bool has_keys = keys->access_key_id[0] != '\0' || keys->session_token[0] != '\0';
    question->has_had_keys |= has_keys;
    if (has_keys || (question->role == NULL && !question->has_had_keys)) {
        return true;
    }
    if (keys->failure[0] == '\0') {
        snprintf(keys->failure, sizeof keys->failure, "the key provider finds no keys%s",
                 question->has_had_keys ? " any more" : "");
    }
    return false;
}

static void free_question(void *argument)
{
    struct question *question = argument;
    hr_array_free_kept(&question->strings);
    hr_array_free_kept(&question->prefixes);
    free(question->variables.data);
    free(question);
}

static bool keep(struct question *question, const char *string, const char **place)
{
    char *copy = string != NULL ? strdup(string) : NULL;
    *place = copy;
    return string == NULL || hr_array_keep(&question->strings, copy) == 0;
}

/* NULL if there is no memory. */
static struct question *new_question(const hr_key_request *request,
                                     const struct hr_key_setup *setup)
{
    struct question *question = calloc(1, sizeof *question);
    if (question == NULL) {
        return NULL;
    }
    question->request.size = sizeof question->request;
    bool is_whole = keep(question, request->service, &question->request.service) &&
                    keep(question, request->name, &question->request.name) &&
                    keep(question, request->region, &question->request.region) &&
                    keep(question, setup->files, &question->files) &&
                    keep(question, setup->role, &question->role);
    for (const char *const *prefix = setup->variables; is_whole && *prefix != NULL; prefix++) {
        is_whole = hr_array_keep(&question->prefixes, strdup(*prefix)) == 0;
    }
    list_variables(&question->prefixes, &question->variables);
    if (!is_whole || question->variables.has_failed) {
        free_question(question);
        return NULL;
    }
    return question;
}

/* With the lock. Takes over the question, and gives an entry that is not in the table. */
static struct entry find_or_make(struct question *question)
{
    for (size_t i = 0; i < shared_count; i++) {
        if (is_same_question(shared[i].question, question)) {
            free_question(question);
            return take_entry(i);
        }
    }
    question->provider = provider;
    struct hr_keyring *keyring = hr_keyring_new((struct hr_key_source){.fetch = ask,
                                                                       .release = free_question,
                                                                       .user_data = question,
                                                                       .name = question->role,
                                                                       .may_block = true,
                                                                       .is_costly = true});
    if (keyring == NULL) {
        free_question(question);
        return (struct entry){0};
    }
    return (struct entry){keyring, question};
}

int hr_provider_keyring(const hr_key_request *request, const struct hr_key_setup *setup,
                        struct hr_keyring **keyring)
{
    pthread_mutex_lock(&lock);
    bool has_provider = provider.fetch != NULL;
    struct question *question = has_provider ? new_question(request, setup) : NULL;
    struct entry entry = question != NULL ? find_or_make(question) : (struct entry){0};
    if (entry.keyring != NULL) {
        if (shared_count == MAX_SHARED) {
            hr_keyring_release(take_entry(0).keyring);
        }
        shared[shared_count++] = entry;
    }
    *keyring = hr_keyring_retain(entry.keyring);
    pthread_mutex_unlock(&lock);
    return has_provider && *keyring == NULL ? hr_fail_no_memory() : 0;
}

void hr_set_key_provider(bool (*fetch)(void *, const hr_key_request *, hr_credentials *),
                         void *user_data)
{
    pthread_mutex_lock(&lock);
    provider = (struct provider){fetch, user_data};
    while (shared_count > 0) {
        hr_keyring_release(take_entry(shared_count - 1).keyring);
    }
    pthread_mutex_unlock(&lock);
}
