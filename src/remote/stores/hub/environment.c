#include "remote/stores/hub/environment.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/arith.h"
#include "remote/http/url.h"
#include "remote/stores/expand.h"

#define USUAL_ENDPOINT "https://huggingface.co"
#define USUAL_PATIENCE 10
#define MAX_TOKEN (16 * HR_KIB)
#define SPACES " \t\r\n"

static bool is_true(const char *value)
{
    return value != NULL && (strcmp(value, "1") == 0 || strcasecmp(value, "on") == 0 ||
                             strcasecmp(value, "yes") == 0 || strcasecmp(value, "true") == 0);
}

/* The path that is `given`, or else `name` in the client's home. Empty if it is too long. */
static int find_path(const char *given, const char *name, char found[PATH_MAX])
{
    const char *home = HR_FIRST_VARIABLE("HF_HOME");
    const char *caches = HR_FIRST_VARIABLE("XDG_CACHE_HOME");
    struct hr_text path = {0};
    const char *base = home != NULL ? home : caches;
    base = base != NULL ? base : "~/.cache";
    int rc = hr_expand_path(given != NULL ? given : base, &path);
    if (rc == 0 && given == NULL) {
        hr_text_format(&path, "%s/%s", home != NULL ? "" : "/huggingface", name);
        rc = hr_text_check(&path);
    }
    snprintf(found, PATH_MAX, "%s", rc == 0 && path.length < PATH_MAX ? path.data : "");
    free(path.data);
    return rc;
}

/* Sets the option, unless the text is blank. */
static int take_token(hr_remote *access, const char *text)
{
    text += strspn(text, SPACES);
    size_t length = strlen(text);
    while (length > 0 && strchr(SPACES, text[length - 1]) != NULL) {
        length--;
    }
    if (length == 0) {
        return 0;
    }
    char *token = strndup(text, length);
    int rc = token != NULL ? 0 : hr_fail_no_memory();
    if (rc == 0 && !hr_is_header_text(token)) {
        rc = hr_fail_argument("the hub's token, in HF_TOKEN or its file, has a control character");
    }
    rc = rc != 0 ? rc : hr_remote_set(access, "token", token);
    free(token);
    return rc;
}

static int read_token_file(hr_remote *access)
{
    char path[PATH_MAX];
    int rc = find_path(HR_FIRST_VARIABLE("HF_TOKEN_PATH"), "token", path);
    struct hr_text text = {0};
    int errnum = rc == 0 ? hr_text_read_file(&text, path, MAX_TOKEN) : 0;
    /* EINVAL is for a file such as /dev/null. */
    if (errnum != 0 && errnum != ENOENT && errnum != ENOTDIR && errnum != EINVAL) {
        rc = hr_fail(HR_ERROR_SYSTEM, errnum, "the hub's token in '%.300s' cannot be read: %s",
                     path, hr_errno_text(errnum));
    } else if (rc == 0 && text.data != NULL) {
        rc = take_token(access, text.data);
    }
    free(text.data);
    return rc;
}

static int find_token(hr_remote *access)
{
    if (access->options[HR_ACCESS_TOKEN] != NULL || access->options[HR_ACCESS_ANONYMOUS] != NULL ||
        hr_access_find_header(access, "authorization:") != NULL ||
        is_true(getenv("HF_HUB_DISABLE_IMPLICIT_TOKEN"))) {
        return 0;
    }
    const char *given = HR_FIRST_VARIABLE("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
    int rc = given != NULL ? take_token(access, given) : 0;
    return rc != 0 || access->options[HR_ACCESS_TOKEN] != NULL ? rc : read_token_file(access);
}

static int find_endpoint(struct hr_hub_environment *environment)
{
    const char *given = HR_FIRST_VARIABLE("HF_ENDPOINT");
    given = given != NULL ? given : USUAL_ENDPOINT;
    struct hr_location url = hr_locate(given);
    size_t length = strlen(given);
    if (!hr_url_is_http(&url) || url.path == url.host || *url.path_end != '\0' ||
        length >= sizeof environment->endpoint) {
        return hr_fail_argument("HF_ENDPOINT must be an http or https URL, with no query");
    }
    while (given[length - 1] == '/') {
        length--;
    }
    snprintf(environment->endpoint, sizeof environment->endpoint, "%.*s", (int)length, given);
    return 0;
}

int hr_hub_read_environment(hr_remote *access, struct hr_hub_environment *environment)
{
    const char *timeout = HR_FIRST_VARIABLE("HF_HUB_ETAG_TIMEOUT");
    long long seconds = timeout != NULL ? strtoll(timeout, NULL, 10) : 0;
    environment->patience = seconds > 0 ? (uint64_t)seconds : USUAL_PATIENCE;
    environment->is_offline = is_true(HR_FIRST_VARIABLE("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"));
    int rc = find_path(HR_FIRST_VARIABLE("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), "hub",
                       environment->cache);
    rc = rc != 0 ? rc : find_endpoint(environment);
    return rc != 0 || environment->is_offline ? rc : find_token(access);
}
