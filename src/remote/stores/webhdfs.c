/* Hadoop's WebHDFS. Its data shows no version, so the file's status is compared after a read. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "remote/http/json.h"
#include "remote/http/url.h"
#include "remote/stores/stores.h"

static bool names_parameter(const char *text, const char *name)
{
    return strncasecmp(text, name, strlen(name)) == 0 && text[strlen(name)] == '=';
}

/* The URL's own parameters, without those that each request sets for itself. */
static void add_given_parameters(const struct hr_location *given, struct hr_text *url)
{
    const char *user = HR_FIRST_VARIABLE("HADOOP_USER_NAME");
    for (const char *at = NULL; (at = hr_next_parameter(given, at)) != NULL;) {
        const char *end = at + strcspn(at, "&#");
        user = names_parameter(at, "user.name") || names_parameter(at, "delegation") ? NULL : user;
        if (end > at && !names_parameter(at, "op") && !names_parameter(at, "offset") &&
            !names_parameter(at, "length")) {
            hr_text_add(url, "&");
            hr_url_append(url, at, end, HR_ESCAPE_STRAYS);
        }
    }
    if (user != NULL) {
        hr_text_add(url, "&user.name=");
        hr_url_add(url, user, HR_ESCAPE_VALUE);
    }
}

static bool has_port(const struct hr_location *url)
{
    const char *at = url->path - 1;
    while (at > url->host && strchr(":]", *at) == NULL) {
        at--;
    }
    return *at == ':';
}

static int open_object(struct hr_object *object)
{
    hr_access_drop_foreign_headers(object->access, "");
    return 0;
}

static void address(const struct hr_object *object, const char *parameters, struct hr_text *url)
{
    struct hr_location given = hr_locate(object->url);
    bool has_tls = given.scheme == HR_SCHEME_HTTPS || given.scheme == HR_SCHEME_SWEBHDFS;
    hr_text_add(url, has_tls ? "https://" : "http://");
    hr_text_append(url, given.authority, (size_t)(given.path - given.authority));
    if (!hr_url_is_http(&given)) {
        const char *usual_port = has_tls ? ":9871" : ":9870";
        hr_text_add(url, has_port(&given) ? "" : usual_port);
        hr_text_add(url, "/webhdfs/v1");
    }
    hr_url_append(url, given.path, given.path_end, HR_ESCAPE_STRAYS);
    hr_url_add_query(url, parameters);
    add_given_parameters(&given, url);
}

static void range_query(uint64_t offset, uint64_t end, struct hr_text *parameters)
{
    hr_text_format(parameters, "op=OPEN&offset=%" PRIu64 "&length=%" PRIu64, offset, end - offset);
}

static int64_t number_in(json_object *status, const char *name)
{
    json_object *value = json_object_object_get(status, name);
    return json_object_is_type(value, json_type_int) ? json_object_get_int64(value) : -1;
}

static int parse_status(const char *text, uint64_t *size, char version[HR_VALIDATOR_MAX])
{
    json_object *root = text != NULL ? json_tokener_parse(text) : NULL;
    json_object *status = json_object_object_get(root, "FileStatus");
    const char *type = json_object_get_string(json_object_object_get(status, "type"));
    int64_t length = number_in(status, "length");
    int rc = 0;
    if (type == NULL || length < 0) {
        rc = hr_fail(HR_ERROR_SYSTEM, EPROTO, "the reply is not a WebHDFS FileStatus");
    } else if (strcmp(type, "DIRECTORY") == 0) {
        rc = hr_fail_errno(EISDIR);
    }
    *size = (uint64_t)length;
    snprintf(version, HR_VALIDATOR_MAX, "%" PRId64 " %" PRId64, number_in(status, "fileId"),
             number_in(status, "modificationTime"));
    json_object_put(root);
    return rc;
}

/* `version` is the file's id and its time in milliseconds, with a space between. */
static int read_status(struct hr_object *object, const struct hr_settings *settings,
                       const struct hr_cancel_check *cancel, uint64_t *size,
                       char version[HR_VALIDATOR_MAX])
{
    struct hr_exchange exchange = {
        .object = object, .settings = settings, .parameters = "op=GETFILESTATUS"};
    int rc = hr_exchange_run(&exchange, cancel);
    rc = rc < 0 ? rc : parse_status(exchange.reply.text.data, size, version);
    hr_reply_clear(&exchange.reply);
    return rc;
}

static int probe(struct hr_object *object, const struct hr_settings *settings,
                 const struct hr_cancel_check *cancel)
{
    int rc = read_status(object, settings, cancel, &object->size, object->modified);
    const char *time = strchr(object->modified, ' ');
    long long milliseconds = time != NULL ? strtoll(time, NULL, 10) : 0;
    object->modified_at = milliseconds > 0 ? (uint64_t)milliseconds * HR_MILLISECOND : 0;
    return rc;
}

static int confirm(struct hr_object *object, const struct hr_settings *settings,
                   const struct hr_cancel_check *cancel)
{
    uint64_t size = 0;
    char version[HR_VALIDATOR_MAX] = "";
    int rc = read_status(object, settings, cancel, &size, version);
    return rc < 0 || (size == object->size && strcmp(version, object->modified) == 0)
               ? rc
               : hr_fail(HR_ERROR_SYSTEM, ESTALE,
                         "it has changed since it was opened: its status differs");
}

static int fail_listing(void)
{
    return hr_fail(HR_ERROR_SYSTEM, EPROTO, "the reply is not a whole WebHDFS listing");
}

/* Sets `name`, which lies in the status. */
static int visit_status(json_object *status, const struct hr_folder_query *query, const char **name)
{
    const char *type = json_object_get_string(json_object_object_get(status, "type"));
    int64_t length = number_in(status, "length");
    int64_t milliseconds = number_in(status, "modificationTime");
    *name = hr_json_string_in(status, "pathSuffix");
    if (type == NULL || length < 0 || *name == NULL) {
        return fail_listing();
    }
    /* A file lists as itself. */
    if (**name == '\0') {
        return hr_fail_errno(ENOTDIR);
    }
    return query->visit(
        query->argument,
        &(struct hr_folder_entry){*name, strcmp(type, "DIRECTORY") == 0, (uint64_t)length,
                                  milliseconds > 0 ? (uint64_t)milliseconds * HR_MILLISECOND : 0});
}

/* A batch wraps what LISTSTATUS gives, and says how many entries remain. */
static int parse_listing(json_object *root, const struct hr_folder_query *query,
                         struct hr_text *next)
{
    json_object *batch = json_object_object_get(root, "DirectoryListing");
    json_object *listing = batch != NULL ? json_object_object_get(batch, "partialListing") : root;
    json_object *statuses =
        json_object_object_get(json_object_object_get(listing, "FileStatuses"), "FileStatus");
    int64_t remaining = batch != NULL ? number_in(batch, "remainingEntries") : 0;
    if (!json_object_is_type(statuses, json_type_array) || remaining < 0) {
        return fail_listing();
    }
    const char *last = NULL;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < json_object_array_length(statuses); i++) {
        rc = visit_status(json_object_array_get_idx(statuses, i), query, &last);
    }
    if (rc == 0 && remaining == 0) {
        next->length = 0;
    } else if (rc == 0 && last == NULL) {
        rc = fail_listing();
    } else if (rc == 0) {
        next->length = 0;
        hr_text_add(next, "op=LISTSTATUS_BATCH&startAfter=");
        hr_url_add(next, last, HR_ESCAPE_VALUE);
    }
    return rc;
}

static int list_page(struct hr_object *folder, const struct hr_folder_query *query,
                     struct hr_text *next)
{
    bool is_first = next->length == 0;
    struct hr_exchange exchange = {.object = folder,
                                   .settings = query->settings,
                                   .parameters = is_first ? "op=LISTSTATUS_BATCH" : next->data};
    int rc = hr_exchange_run(&exchange, query->cancel);
    /* Hadoop before 2.8 and some gateways have no batches. */
    if (rc < 0 && is_first && (exchange.reply.status == 400 || exchange.reply.status == 501)) {
        hr_text_add(next, "op=LISTSTATUS");
        rc = 0;
    } else if (rc == 0) {
        const char *text = exchange.reply.text.data;
        json_object *root = text != NULL ? json_tokener_parse(text) : NULL;
        rc = parse_listing(root, query, next);
        json_object_put(root);
    }
    hr_reply_clear(&exchange.reply);
    return rc;
}

const struct hr_remote_store hr_webhdfs_store = {.open = open_object,
                                                 .address = address,
                                                 .range_query = range_query,
                                                 .probe = probe,
                                                 .confirm = confirm,
                                                 .list_page = list_page,
                                                 .lists_one_level = true};
