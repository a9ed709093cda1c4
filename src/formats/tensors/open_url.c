/* Finds the checkpoint that a URL stands for. */
#include <string.h>

#include "formats/tensors/names.h"
#include "formats/tensors/open.h"
#include "remote/http/url.h"

static bool path_ends_with(const struct hr_location *url, const char *suffix)
{
    size_t length = strlen(suffix);
    return (size_t)(url->path_end - url->path) >= length &&
           memcmp(url->path_end - length, suffix, length) == 0;
}

/* A URL that may stand for a file or for a folder. */
struct search {
    struct hr_call *call;
    const char *url;
    const struct hr_tensor_format *format;
};

/* Frees the URL. With `may_be_other`, a file that is no checkpoint counts as none. */
static void open_text(struct hr_candidate *candidate, const struct search *search,
                      struct hr_text url, bool may_be_other)
{
    if (hr_text_check(&url) < 0) {
        *candidate = (struct hr_candidate){.modified = UINT64_MAX};
        hr_error_save(&candidate->error);
    } else {
        hr_candidate_open(candidate, search->call, url.data, search->format);
        candidate->is_absent |=
            may_be_other && candidate->error.code == -EBADMSG && candidate->shard_count == 0;
    }
    free(url.data);
}

/* Whether the server failed to answer for the file. No other name is worth trying then. */
static bool is_unreachable(const struct hr_candidate *candidate)
{
    return !candidate->is_absent && candidate->modified == UINT64_MAX;
}

static void open_child(struct hr_candidate *candidate, const struct search *search,
                       const char *name)
{
    const char *url = search->url;
    struct hr_location location = hr_locate(url);
    struct hr_text child = {0};
    hr_url_add_child(&child, url, (size_t)(location.path_end - url), name);
    /* A web server may answer for any name with a page. */
    open_text(candidate, search, child, !location.is_bucket);
    if (candidate->checkpoint == NULL) {
        hr_error_restore(&candidate->error);
        bool is_missing = candidate->is_absent && candidate->modified == UINT64_MAX;
        hr_fail_within(is_missing ? "no " HR_USUAL_FILE ", and no" : "file", name);
        hr_error_save(&candidate->error);
    }
}

/*
 * Servers have no common way to list a folder, so only the usual names are found in one. A bucket
 * may have both an object and a folder of one name, with or without a final slash in the URL.
 */
static int open_file_or_folder(const struct search *search, hr_checkpoint **opened)
{
    const char *url = search->url;
    struct hr_location location = hr_locate(url);
    size_t length = (size_t)(location.path_end - url);
    bool has_slash = path_ends_with(&location, "/");
    bool may_be_file = location.path_end - location.path > 1 && (location.is_bucket || !has_slash);
    struct hr_candidate candidates[3];
    size_t count = 0;
    if (may_be_file && !has_slash) {
        struct hr_text itself = {0};
        hr_text_add(&itself, url);
        open_text(&candidates[count++], search, itself, true);
        if (is_unreachable(&candidates[0]) || (!location.is_bucket && !candidates[0].is_absent)) {
            return hr_candidates_choose(candidates, count, 0, opened);
        }
    }
    size_t index = count++;
    open_child(&candidates[index], search, HR_USUAL_INDEX);
    if (!is_unreachable(&candidates[count - 1])) {
        open_child(&candidates[count++], search, HR_USUAL_FILE);
    }
    /* Between the two requests a sharded save may have committed, and deleted the file. */
    if (location.is_bucket && candidates[index].is_absent && candidates[count - 1].is_absent) {
        open_child(&candidates[index], search, HR_USUAL_INDEX);
    }
    if (may_be_file && has_slash && !is_unreachable(&candidates[count - 1])) {
        struct hr_text itself = {0};
        hr_text_append(&itself, url, length - 1);
        open_text(&candidates[count++], search, itself, true);
    }
    return hr_candidates_choose(candidates, count, hr_folder_id_of_url(url, length), opened);
}

int hr_checkpoint_open_url(struct hr_call *call, const char *url,
                           const struct hr_tensor_format *format, hr_checkpoint **opened)
{
    struct hr_location location = hr_locate(url);
    if (format->has_index && !path_ends_with(&location, ".json") &&
        !path_ends_with(&location, HR_SAFETENSORS_SUFFIX)) {
        return open_file_or_folder(&(struct search){call, url, format}, opened);
    }
    struct hr_candidate candidate;
    hr_candidate_open(&candidate, call, url, format);
    return hr_candidates_choose(&candidate, 1, 0, opened);
}
