#include "remote/stores/hub/failure.h"

#include <inttypes.h>
#include <string.h>

static int restate(int errnum, const char *cause)
{
    struct hr_saved_error first;
    hr_error_save(&first);
    return hr_fail(HR_ERROR_SYSTEM, errnum, "%s (%s)", cause, first.cause);
}

static bool has_token(const struct hr_object *object)
{
    const char *token = object->access->options[HR_ACCESS_TOKEN];
    return token != NULL && *token != '\0';
}

/* Without a token, the hub does not tell a private repository from a missing one. */
static void describe_repository(const struct hr_exchange *exchange, const char *code,
                                struct hr_text *cause)
{
    const char *repository = hr_hub_of(exchange->object)->name.repository;
    bool is_gated = strcmp(code, "GatedRepo") == 0;
    if (is_gated) {
        hr_text_format(cause, "the repository %s is gated, so ask for access on its page",
                       repository);
    } else {
        hr_text_format(cause, "the repository %s does not exist, or is private", repository);
    }
    if (!has_token(exchange->object)) {
        hr_text_add(cause, "; no token was sent: set HF_TOKEN, or run `hf auth login`");
    } else if (exchange->reply.status == 401) {
        hr_text_add(cause, "; the hub did not accept the token");
    } else {
        hr_text_add(cause, "; the token gives no access to it");
    }
}

void hr_hub_blame_request(const struct hr_exchange *exchange)
{
    const struct hr_hub_name *name = &hr_hub_of(exchange->object)->name;
    char code[64];
    hr_reply_header(&exchange->reply, "x-error-code", code, sizeof code);
    struct hr_text cause = {0};
    if (strcmp(code, "RevisionNotFound") == 0) {
        hr_text_format(&cause, "the repository %s has no revision '%.100s'", name->repository,
                       name->revision);
    } else if (strcmp(code, "EntryNotFound") == 0) {
        hr_text_format(&cause, "the repository %s has no such %s", name->repository,
                       exchange->parameters != NULL ? "folder" : "file");
    } else if (strcmp(code, "GatedRepo") == 0 || strcmp(code, "RepoNotFound") == 0 ||
               exchange->reply.status == 401) {
        describe_repository(exchange, code, &cause);
    }
    if (cause.data != NULL && !cause.has_failed) {
        restate(-hr_last_error()->code, cause.data);
    }
    free(cause.data);
}

/* The file is not missing, whatever its target says. */
void hr_hub_blame_target(void)
{
    restate(hr_last_error()->code == -EACCES ? EACCES : EIO,
            "the server to which the hub redirects has refused the file");
}

int hr_hub_fail_uncached(void)
{
    return restate(ENOENT, "it is not in the hub's cache, and the hub cannot be asked");
}

int hr_hub_fail_known(const struct hr_hub *hub)
{
    return hub->known_error == ENOENT
               ? hr_fail(HR_ERROR_SYSTEM, ENOENT,
                         "the repository %s has no such file, as the hub's cache has noted",
                         hub->name.repository)
               : hr_fail_errno(hub->known_error);
}

int hr_hub_fail_offline(void)
{
    return hr_fail(HR_ERROR_SYSTEM, ENOENT,
                   "it is not whole in the hub's cache, and HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE "
                   "says to stay offline");
}

int hr_hub_fail_limited(uint64_t seconds)
{
    return hr_fail(
        HR_ERROR_SYSTEM, EIO,
        "the hub's rate limit is reached (429 Too Many Requests), for %" PRIu64 " s more", seconds);
}

int hr_hub_fail_no_commit(void)
{
    return hr_fail(HR_ERROR_SYSTEM, EPROTO,
                   "the server names no commit, as a hub would; check HF_ENDPOINT and any proxy");
}
