#include "remote/stores/hub/name.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/error.h"
#include "remote/http/url.h"

#define DIGITS "0123456789"
#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_.-" DIGITS

bool hr_hub_is_hash(const char *text)
{
    size_t length = strspn(text, DIGITS "abcdef");
    return text[length] == '\0' && (length == 40 || length == 64);
}

/* Such a part would lead out of the repository, on the server and in the cache. */
static bool has_dot_part(const char *path)
{
    return hr_has_word(path, "/", ".") || hr_has_word(path, "/", "..");
}

static const char *take_kind(const char *at, struct hr_hub_name *name)
{
    static const char *const kinds[] = {"models", "datasets", "spaces", "kernels"};
    size_t length = strcspn(at, "/");
    for (size_t i = 0; i < HR_COUNT_OF(kinds); i++) {
        if (length == strlen(kinds[i]) && hr_starts_with(at, kinds[i])) {
            name->kind = kinds[i];
            return at + length + (at[length] == '/');
        }
    }
    name->kind = kinds[0];
    return at;
}

/* The cache writes -- for the slash, so a name with -- could stand for another repository. */
static int take_repository(const char *start, struct hr_hub_name *name)
{
    const char *end = start + strspn(start, WORD_CHARACTERS);
    if (end > start && end[0] == '/' && end[1] != '\0') {
        end += 1 + strspn(end + 1, WORD_CHARACTERS);
    }
    name->repository_end = end;
    size_t length = (size_t)(end - start);
    snprintf(name->repository, sizeof name->repository, "%.*s", (int)length, start);
    if (length == 0 || length >= sizeof name->repository || end[-1] == '/' ||
        strchr("@/", *end) == NULL || has_dot_part(name->repository) ||
        strstr(name->repository, "--") != NULL) {
        return hr_fail_argument("the URL must be hf://org/name[@revision][/file], with letters, "
                                "digits, '_', '.' and single '-' in the names");
    }
    return 0;
}

/* The hub's own refs may keep their slashes. In any other revision a slash is written %2F. */
static size_t revision_length(const char *at)
{
    size_t length = 0;
    if (hr_starts_with(at, "refs/pr/")) {
        length = strlen("refs/pr/") + strspn(at + strlen("refs/pr/"), DIGITS);
    } else if (hr_starts_with(at, "refs/convert/")) {
        length = strlen("refs/convert/") + strspn(at + strlen("refs/convert/"), WORD_CHARACTERS);
    }
    bool is_ref = length > 0 && at[length - 1] != '/' && strchr("/", at[length]) != NULL;
    return is_ref ? length : strcspn(at, "/");
}

static int take_revision(const char *at, const char *end, struct hr_hub_name *name)
{
    struct hr_text text = {0};
    hr_text_append(&text, at, (size_t)(end - at));
    bool is_text = hr_url_decode(&text, false);
    int rc = hr_text_check(&text);
    if (rc == 0 && (!is_text || text.length == 0 || text.length >= sizeof name->revision ||
                    has_dot_part(text.data))) {
        rc = hr_fail_argument("what follows the @ is no branch, tag or commit");
    } else if (rc == 0) {
        memcpy(name->revision, text.data, text.length + 1);
    }
    free(text.data);
    return rc;
}

int hr_hub_parse(const char *url, struct hr_hub_name *name)
{
    *name = (struct hr_hub_name){.revision = "main"};
    const char *start = hr_locate(url).authority;
    if (hr_starts_with(start, "buckets/")) {
        return hr_fail_argument("only the hub's repositories can be read, and not its buckets");
    }
    int rc = take_repository(take_kind(start, name), name);
    const char *at = name->repository_end;
    if (rc == 0 && *at == '@') {
        const char *revision = at + 1;
        at = revision + revision_length(revision);
        rc = take_revision(revision, at, name);
    }
    name->path = at + strspn(at, "/");
    return rc == 0 && has_dot_part(name->path)
               ? hr_fail_argument("a path on the hub cannot have . or .. for a part")
               : rc;
}
