#include "formats/tensors/search.h"

#include <string.h>

#include "formats/tensors/candidate.h"
#include "formats/tensors/choice.h"
#include "formats/tensors/names.h"
#include "input/folder.h"
#include "remote/http/url.h"
#include "remote/stores/paging.h"
#include "remote/stores/stores.h"
#include "source/probes.h"
#include "source/url_pins.h"

/* A URL that may stand for a file or for a folder. */
struct search {
    struct hr_call *call;
    const char *url;
    const struct hr_tensor_format *format;
    bool wants_outline;
    bool has_lone_index; /* it is known to have no other form */

    /* The files that were asked for together. Each answer is used once, and then has no URL. */
    struct hr_probe ahead[3];
    size_t ahead_count;
};

static struct hr_text child_url(const struct search *search, const char *name)
{
    struct hr_text child = {0};
    hr_url_add_child(&child, search->url, (size_t)(hr_locate(search->url).path_end - search->url),
                     name);
    return child;
}

/* The file that the URL names, without any final slash. */
static struct hr_text own_url(const struct search *search)
{
    struct hr_location location = hr_locate(search->url);
    struct hr_text url = {0};
    hr_text_append(&url, search->url,
                   (size_t)(location.path_end - search->url) - hr_path_ends_with(&location, "/"));
    hr_text_add(&url, location.path_end);
    return url;
}

/* It only saves round trips, so a file that it misses is asked for in its turn. */
static int ask_ahead(struct search *search, bool may_be_file)
{
    struct hr_text urls[] = {child_url(search, HR_USUAL_INDEX), child_url(search, HR_USUAL_FILE),
                             own_url(search)};
    for (size_t i = 0; i < HR_COUNT_OF(urls); i++) {
        if (urls[i].has_failed || (i == 2 && !may_be_file)) {
            free(urls[i].data);
            continue;
        }
        search->ahead[search->ahead_count++] = (struct hr_probe){
            .url = urls[i].data, .head_size = hr_checkpoint_head_size(urls[i].data)};
    }
    int rc = hr_probes_run(search->call, search->call->options.remote, search->ahead,
                           search->ahead_count);
    search->ahead_count = rc == -ECHILD ? 0 : search->ahead_count;
    size_t absent = 0;
    for (size_t i = 1; i < search->ahead_count; i++) {
        absent += search->ahead[i].error.code == -ENOENT || search->ahead[i].error.code == -EACCES;
    }
    search->has_lone_index = absent == 1U + may_be_file && search->ahead[0].object != NULL;
    return rc;
}

static void drop_answers(struct hr_probe *probes, size_t count)
{
    hr_probes_clear(probes, count);
    for (size_t i = 0; i < count; i++) {
        free((char *)probes[i].url);
        probes[i].url = NULL;
    }
}

static struct hr_probe *find_answer(struct search *search, const char *url)
{
    for (struct hr_probe *probe = search->ahead; probe < search->ahead + search->ahead_count;
         probe++) {
        if (probe->url != NULL && probe->error.code != -ECANCELED && strcmp(probe->url, url) == 0) {
            return probe;
        }
    }
    return NULL;
}

/* Frees the URL. With `may_be_other`, a file that is no checkpoint counts as none. */
static void open_text(struct hr_candidate *candidate, struct search *search, struct hr_text url,
                      bool may_be_other)
{
    if (hr_text_check(&url) < 0) {
        *candidate = (struct hr_candidate){.modified = UINT64_MAX};
        hr_error_save(&candidate->error);
    } else {
        struct hr_probe *answer = find_answer(search, url.data);
        hr_candidate_open(
            candidate, url.data, search->format,
            (struct hr_remote_opening){search->call, answer,
                                       search->wants_outline && search->has_lone_index});
        drop_answers(answer, answer != NULL);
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

static bool is_missing(const struct hr_candidate *candidate)
{
    return candidate->is_absent && candidate->modified == UINT64_MAX;
}

static void open_child(struct hr_candidate *candidate, struct search *search, const char *name)
{
    /* A web server may answer for any name with a page. */
    open_text(candidate, search, child_url(search, name), !hr_locate(search->url).is_bucket);
    if (candidate->checkpoint == NULL) {
        hr_error_restore(&candidate->error);
        bool lacks_usual = candidate->error.code == -ENOENT && is_missing(candidate) &&
                           strcmp(name, HR_USUAL_INDEX) == 0;
        hr_fail_within(lacks_usual ? "no " HR_USUAL_FILE ", and no" : "file", name);
        hr_error_save(&candidate->error);
    }
}

static uint64_t folder_id_of(const char *url)
{
    return hr_folder_id_of_url(url, (size_t)(hr_locate(url).path_end - url));
}

/* Opens the file or index `name` or its rival, whichever is newer. */
static int open_either_child(struct search *search, const char *name, hr_checkpoint **opened)
{
    char rival[NAME_MAX + 1];
    hr_rival_name(name, rival);
    struct hr_candidate candidates[2];
    size_t count = 0;
    open_child(&candidates[count++], search, name);
    if (rival[0] != '\0' && !is_unreachable(&candidates[0])) {
        open_child(&candidates[count++], search, rival);
    }
    return hr_candidates_choose(candidates, count, folder_id_of(search->url), opened);
}

/* For a folder without the usual names. The thread's error says so, and stands if no other is. */
static int open_listed(struct search *search, hr_checkpoint **opened)
{
    if (!hr_url_can_be_listed(search->url)) {
        return hr_fail_unlistable();
    }
    struct hr_saved_error absence;
    hr_error_save(&absence);
    struct hr_array entries = {0};
    int rc = hr_folder_list(search->call, search->url, &(struct hr_listing_request){.prefix = ""},
                            &entries);
    struct hr_choice choice = {0};
    for (size_t i = 0; rc == 0 && i < entries.count; i++) {
        const struct hr_listed *entry = hr_listed_at(&entries, i);
        rc = entry->is_folder ? 0 : hr_choice_consider(&choice, entry->name);
    }
    bool is_no_folder =
        rc == 0 ? entries.count == 0 : rc == -ENOENT || rc == -EACCES || rc == -ENOTDIR;
    hr_array_free_kept(&entries);
    if (is_no_folder) {
        return hr_error_restore(&absence);
    }
    rc = rc < 0 ? rc : hr_choice_check(&choice);
    return rc < 0 ? rc : open_either_child(search, choice.name, opened);
}

/* Gives how many it has opened. The index comes first. */
static size_t open_usual(struct hr_candidate candidates[2], struct search *search, bool may_change)
{
    open_child(&candidates[0], search, HR_USUAL_INDEX);
    if (is_unreachable(&candidates[0])) {
        return 1;
    }
    open_child(&candidates[1], search, HR_USUAL_FILE);
    /* Between the two requests a save of either form may have committed, and deleted the other. */
    if (may_change && candidates[0].is_absent && candidates[1].is_absent) {
        open_child(&candidates[0], search, HR_USUAL_INDEX);
    }
    if (may_change && candidates[0].is_absent && candidates[1].is_absent) {
        open_child(&candidates[1], search, HR_USUAL_FILE);
    }
    return 2;
}

/*
 * The usual names are tried first, since that takes few round trips and no right to list. A bucket
 * may have both an object and a folder of one name, with or without a final slash in the URL. A
 * commit of the hub cannot, so there the name is tried as a file's only if nothing else is found.
 */
static int open_file_or_folder(struct search *search, hr_checkpoint **opened)
{
    struct hr_location location = hr_locate(search->url);
    bool is_commit = location.scheme == HR_SCHEME_HF;
    bool may_be_both = location.is_bucket && !is_commit;
    bool has_slash = hr_path_ends_with(&location, "/");
    bool may_be_file = location.path_end - location.path > 1 && (may_be_both || !has_slash);
    bool is_file_first = may_be_file && !has_slash && !is_commit;
    struct hr_candidate candidates[3];
    int rc = may_be_both || !is_file_first ? ask_ahead(search, may_be_file && may_be_both) : 0;
    if (rc < 0) {
        return rc;
    }
    if (is_file_first) {
        open_text(&candidates[0], search, own_url(search), true);
        if (is_unreachable(&candidates[0]) || (!may_be_both && !candidates[0].is_absent)) {
            return hr_candidates_choose(candidates, 1, 0, opened);
        }
    }
    struct hr_candidate *usual = candidates + is_file_first;
    size_t count = is_file_first + open_usual(usual, search, may_be_both);
    bool lacks_usual = is_missing(&usual[0]) && is_missing(&usual[1]);
    if (may_be_file && !is_file_first && (may_be_both || lacks_usual) &&
        !is_unreachable(&candidates[count - 1])) {
        open_text(&candidates[count++], search, own_url(search), true);
    }
    for (size_t i = 0; i < count; i++) {
        lacks_usual &= candidates[i].is_absent;
    }
    rc = hr_candidates_choose(candidates, count, folder_id_of(search->url), opened);
    return rc < 0 && lacks_usual ? open_listed(search, opened) : rc;
}

/* A file by itself needs no pinning. */
int hr_checkpoint_search(struct hr_call *call, const char *url,
                         const struct hr_tensor_format *format, bool may_outline,
                         hr_checkpoint **opened)
{
    struct hr_location location = hr_locate(url);
    /* The second is the manifest of a distributed checkpoint, which each of its ranks opens. */
    bool is_one_file = !format->has_index || hr_path_ends_with(&location, HR_SAFETENSORS_SUFFIX) ||
                       hr_path_ends_with(&location, "/manifest.headrace");
    char *pinned = NULL;
    int rc = is_one_file ? 0 : hr_url_pin_in(call, NULL, url, &pinned);
    if (rc == 0 && !is_one_file && !hr_path_ends_with(&location, ".json")) {
        struct search search = {
            .call = call, .url = pinned, .format = format, .wants_outline = may_outline};
        rc = open_file_or_folder(&search, opened);
        drop_answers(search.ahead, search.ahead_count);
    } else if (rc == 0) {
        struct hr_candidate candidate;
        hr_candidate_open(&candidate, is_one_file ? url : pinned, format,
                          (struct hr_remote_opening){call, NULL, may_outline});
        rc = hr_candidates_choose(&candidate, 1, 0, opened);
    }
    free(pinned);
    return rc;
}
