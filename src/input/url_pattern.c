/*
 * A pattern is followed one step at a time, and only into the folders that match so far. All the
 * folders of a step are listed at once. Until the end, names are unescaped and start at the root.
 */
#include "input/url_pattern.h"

#include <fnmatch.h>
#include <strings.h>

#include "call/steps.h"
#include "remote/http/url.h"

/* A result: there is a folder of the very name that looked like a pattern. */
#define IS_NO_PATTERN 1

struct search {
    struct hr_paths *paths;
    struct hr_call *call;
    const char *url;
    char *root;              /* the URL of the folder before any wildcard */
    struct hr_array folders; /* the names of those that match so far, each with a final slash */
    bool hides_markers;
    bool may_be_no_pattern; /* a folder has the very name of a step with wildcards */

    /* The step in hand. */
    struct hr_listing_request request;
    struct hr_array *listings; /* one for each folder */
};

static const char *folder_at(const struct search *search, size_t index)
{
    return ((char **)search->folders.items)[index];
}

static char *join(const char *folder, const char *name, const char *end)
{
    struct hr_text text = {0};
    hr_text_format(&text, "%s%s%s", folder, name, end);
    return text.data;
}

static int list_one(void *argument, size_t index, struct hr_call *step)
{
    const struct search *search = argument;
    const char *name = folder_at(search, index);
    char *url = hr_folder_child(search->root, name);
    int rc = url != NULL ? hr_folder_list(step, url, &search->request, &search->listings[index])
                         : hr_fail_no_memory();
    if (rc < 0 && *name != '\0') {
        /* Unless its first page came, it may be a name that only the pattern has spelt. */
        bool is_absent = (rc == -ENOENT || rc == -ENOTDIR) && search->listings[index].count == 0;
        rc = is_absent ? 0 : hr_fail_within("listing", url != NULL ? url : name);
    }
    free(url);
    return rc;
}

static int list_folders(struct search *search)
{
    search->listings = calloc(search->folders.count + 1, sizeof *search->listings);
    return search->listings != NULL
               ? hr_call_run_steps(search->call, search->folders.count,
                                   hr_remote_step_threads(&search->call->settings), list_one,
                                   search)
               : hr_fail_no_memory();
}

/* Moves on to the folders in `next`. */
static void end_step(struct search *search, int rc, struct hr_array next)
{
    for (size_t i = 0; rc != -ECHILD && search->listings != NULL && i < search->folders.count;
         i++) {
        hr_array_free_kept(&search->listings[i]);
    }
    free(search->listings);
    search->listings = NULL;
    hr_array_free_kept(&search->folders);
    search->folders = next;
}

static int add_file(struct search *search, const char *folder, const struct hr_listed *file)
{
    char *name = join(folder, file->name, "");
    int rc = name != NULL ? hr_paths_add(search->paths, name, file->size, file->modified)
                          : hr_fail_no_memory();
    free(name);
    return rc;
}

/* Goes into the folders that match one name of the pattern. The last also matches files. */
static int match_step(struct search *search, const char *pattern, bool is_last)
{
    char *prefix = strndup(pattern, strcspn(pattern, HR_WILDCARDS));
    search->request = (struct hr_listing_request){.prefix = prefix};
    struct hr_array next = {0};
    int rc = prefix != NULL ? list_folders(search) : hr_fail_no_memory();
    for (size_t i = 0; rc == 0 && i < search->folders.count; i++) {
        for (size_t k = 0; rc == 0 && k < search->listings[i].count; k++) {
            const struct hr_listed *entry = hr_listed_at(&search->listings[i], k);
            search->may_be_no_pattern |= entry->is_folder && strcmp(entry->name, pattern) == 0;
            if (fnmatch(pattern, entry->name, FNM_PERIOD | FNM_NOESCAPE) != 0 ||
                hr_paths_hides(search->paths, entry->name, false, search->hides_markers)) {
                continue;
            }
            if (entry->is_folder) {
                rc = hr_array_keep(&next, join(folder_at(search, i), entry->name, "/"));
            } else if (is_last) {
                rc = add_file(search, folder_at(search, i), entry);
            }
        }
    }
    end_step(search, rc, next);
    free(prefix);
    return rc;
}

/* A folder's name with no wildcard needs no listing. */
static int enter(struct search *search, const char *name)
{
    struct hr_array next = {0};
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < search->folders.count; i++) {
        rc = hr_array_keep(&next, join(folder_at(search, i), name, "/"));
    }
    end_step(search, rc, next);
    return rc;
}

static bool is_hidden(const void *argument, const char *name)
{
    const struct search *search = argument;
    return hr_paths_hides(search->paths, name, true, search->hides_markers);
}

/* Adds the files at any depth below the folders that have matched. */
static int add_trees(struct search *search, struct hr_pattern_parts parts)
{
    search->hides_markers |= parts.tail == NULL;
    search->request = (struct hr_listing_request){"", true, is_hidden, search};
    int rc = list_folders(search);
    for (size_t i = 0; rc == 0 && i < search->folders.count; i++) {
        size_t first = search->paths->found.count;
        for (size_t k = 0; rc == 0 && k < search->listings[i].count; k++) {
            const struct hr_listed *file = hr_listed_at(&search->listings[i], k);
            if (!is_hidden(search, file->name) &&
                (parts.tail == NULL || hr_path_ends_as(file->name, parts.tail))) {
                rc = add_file(search, folder_at(search, i), file);
            }
        }
        if (!parts.is_deep) {
            hr_paths_keep_usual(search->paths, first);
        }
    }
    end_step(search, rc, (struct hr_array){0});
    return rc;
}

static int check_is_pattern(const struct search *search)
{
    struct hr_array entries = {0};
    int rc = hr_folder_list(search->call, search->url, &(struct hr_listing_request){.prefix = ""},
                            &entries);
    rc = rc == 0 && entries.count > 0 ? IS_NO_PATTERN : rc;
    hr_array_free_kept(&entries);
    return rc == -ENOENT || rc == -ENOTDIR ? 0 : rc;
}

/* `pattern` starts at the root, and is empty for the root itself. */
static int follow(struct search *search, const char *pattern)
{
    struct hr_pattern_parts parts = hr_pattern_split(pattern);
    char *head = strndup(pattern, parts.head_length);
    int rc = head != NULL ? hr_array_keep(&search->folders, strdup("")) : hr_fail_no_memory();
    for (char *rest = head; rc == 0 && rest != NULL && *rest != '\0';) {
        const char *name = strsep(&rest, "/");
        if (rest == NULL || strpbrk(name, HR_WILDCARDS) != NULL) {
            rc = match_step(search, name, rest == NULL);
            rc = rc == 0 && name == head && search->may_be_no_pattern ? check_is_pattern(search)
                                                                      : rc;
        } else if (*name != '\0') {
            rc = enter(search, name);
        }
    }
    free(head);
    return rc != 0 ? rc : add_trees(search, parts);
}

/* Where a URL is escaped, %2A and the like stand for the characters themselves. */
static int read_pattern(const struct hr_location *url, const char *start, struct hr_text *pattern)
{
    for (const char *at = start; at < url->path_end; at++) {
        bool is_wildcard = strncasecmp(at, "%2A", 3) == 0 || strncasecmp(at, "%3F", 3) == 0 ||
                           strncasecmp(at, "%5B", 3) == 0;
        if (is_wildcard && !url->is_bucket) {
            hr_text_format(pattern, "[%.3s]", at);
            at += 2;
        } else {
            hr_text_append(pattern, at, 1);
        }
    }
    hr_text_add(pattern, "");
    return url->is_bucket || hr_url_decode(pattern, false)
               ? hr_text_check(pattern)
               : hr_fail_argument("the pattern has a zero byte");
}

static int turn_into_urls(struct hr_paths *paths, size_t first, const char *root, bool had_left_out)
{
    for (size_t i = first; i < paths->found.count; i++) {
        struct hr_listed **file = (struct hr_listed **)paths->found.items + i;
        char *url = hr_folder_child(root, (*file)->name);
        struct hr_listed *renamed =
            url != NULL ? hr_listed_new(url, (*file)->size, (*file)->modified) : NULL;
        free(url);
        if (renamed == NULL) {
            return hr_fail_no_memory();
        }
        free(*file);
        *file = renamed;
    }
    char *left_out = paths->left_out;
    if (left_out != NULL && !had_left_out) {
        paths->left_out = hr_folder_child(root, left_out);
        free(left_out);
    }
    paths->root_length = (size_t)(hr_locate(root).path_end - root);
    return 0;
}

/* Where the first name with a wildcard starts, or else the end of the path. */
static const char *find_pattern(const struct hr_location *url)
{
    const char *wildcard = url->path + strcspn(url->path, HR_WILDCARDS);
    return wildcard < url->path_end
               ? (const char *)memrchr(url->path, '/', (size_t)(wildcard - url->path)) + 1
               : url->path_end;
}

/* The URL's pattern is from `start` to the end of its path. */
static int add_below(struct hr_paths *paths, const char *url, const char *start,
                     struct hr_call *call)
{
    struct hr_location location = hr_locate(url);
    struct hr_text root = {0};
    struct hr_text pattern = {0};
    hr_url_add_child(&root, url, (size_t)(start - url), "");
    int rc = hr_text_check(&root);
    rc = rc != 0 ? rc : read_pattern(&location, start, &pattern);
    size_t first = paths->found.count;
    bool had_left_out = paths->left_out != NULL;
    if (rc == 0) {
        struct search search = {paths, call, url, root.data,
                                .hides_markers = hr_paths_hides_markers(paths, pattern.data)};
        rc = follow(&search, pattern.data);
        hr_array_free_kept(&search.folders);
    }
    paths->root_length = 0;
    rc = rc != 0 ? rc : hr_paths_conclude(paths, first, pattern.length > 0 ? pattern.data : NULL);
    rc = rc != 0 ? rc : turn_into_urls(paths, first, root.data, had_left_out);
    while (rc != 0 && paths->found.count > first) {
        free(((void **)paths->found.items)[--paths->found.count]);
    }
    free(root.data);
    free(pattern.data);
    return rc;
}

bool hr_url_is_pattern(const struct hr_location *url)
{
    return find_pattern(url) < url->path_end;
}

int hr_paths_add_listed(struct hr_paths *paths, const char *url, struct hr_call *call)
{
    struct hr_location location = hr_locate(url);
    int rc = add_below(paths, url, find_pattern(&location), call);
    return rc == IS_NO_PATTERN ? add_below(paths, url, location.path_end, call) : rc;
}
