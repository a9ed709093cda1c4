#include "source/url_pins.h"

#include "remote/stores/stores.h"

/* `pins` holds pairs: the start of a URL as it was given, and then as it was pinned. */
static int remember(struct hr_array *pins, const char *url, const char *pinned)
{
    size_t given_end = strlen(url);
    size_t pinned_end = strlen(pinned);
    size_t shared = 0; /* the longest end of both that starts with a slash */
    for (size_t i = 1; i <= hr_min(given_end, pinned_end); i++) {
        if (url[given_end - i] != pinned[pinned_end - i]) {
            break;
        }
        shared = url[given_end - i] == '/' ? i : shared;
    }
    int rc = hr_array_keep(pins, strndup(url, given_end - shared));
    return rc < 0 ? rc : hr_array_keep(pins, strndup(pinned, pinned_end - shared));
}

int hr_url_pin_in(struct hr_call *call, struct hr_array *pins, const char *url, char **pinned)
{
    *pinned = NULL;
    for (size_t i = 0; pins != NULL && i + 1 < pins->count; i += 2) {
        char **pair = (char **)pins->items + i;
        size_t length = strlen(pair[0]);
        if (hr_starts_with(url, pair[0]) && (url[length] == '/' || url[length] == '\0')) {
            struct hr_text text = {0};
            hr_text_format(&text, "%s%s", pair[1], url + length);
            *pinned = text.data;
            return hr_text_check(&text);
        }
    }
    struct hr_cancel_check cancel = hr_call_cancel_check(call);
    struct hr_exit_guard guard;
    hr_exit_guard_add_for_url(&guard, &call->outcome, url);
    int rc = hr_url_pin(url, call->options.remote, &call->settings, &cancel, pinned);
    hr_exit_guard_remove(&guard);
    return rc == 0 && pins != NULL && strcmp(url, *pinned) != 0 ? remember(pins, url, *pinned) : rc;
}

int hr_file_list_pin(hr_file_list *list, const hr_options *options, struct hr_array *pinned)
{
    bool can_move = false;
    for (size_t i = 0; !can_move && i < list->count; i++) {
        can_move = hr_url_can_move(list->paths[i]);
    }
    if (!can_move) {
        return 0;
    }
    struct hr_call call;
    struct hr_array pins = {0};
    int rc = hr_call_init(&call, HR_READ, options);
    for (size_t i = 0; rc == 0 && i < list->count; i++) {
        char *path = NULL;
        rc = hr_url_pin_in(&call, &pins, list->paths[i], &path);
        /* Its own open tells that it is missing, which the list may allow. */
        if (rc == 0 || rc == -ENOENT) {
            rc = hr_array_keep(pinned, rc == 0 ? path : strdup(list->paths[i]));
        } else {
            free(path);
            list->failed = i;
        }
    }
    list->paths = rc == 0 ? (const char *const *)pinned->items : list->paths;
    hr_array_free_kept(&pins);
    return hr_call_end(&call, rc, NULL);
}
