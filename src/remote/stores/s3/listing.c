#include "remote/stores/s3/listing.h"

#include <stdio.h>
#include <string.h>

#include "base/arith.h"
#include "base/clock.h"
#include "base/text.h"
#include "remote/http/url.h"
#include "remote/stores/stores.h"

/* Keeps a server whose pages never end from holding a save for ever. */
#define MAX_PAGES 1000

/* A stretch of a reply. */
struct span {
    const char *start;
    const char *end;
};

/* Finds the content of the first element of that name. None of S3's has attributes or nests. */
static bool find_element(struct span within, const char *name, struct span *content)
{
    char open[64];
    char close[64];
    size_t length = (size_t)snprintf(open, sizeof open, "<%s>", name);
    snprintf(close, sizeof close, "</%s>", name);
    const char *start = memmem(within.start, (size_t)(within.end - within.start), open, length);
    if (start == NULL) {
        return false;
    }
    content->start = start + length;
    content->end = memmem(content->start, (size_t)(within.end - content->start), close, length + 1);
    return content->end != NULL;
}

/* Adds the character that a reference such as &amp; or &#34; stands for, and returns its end. */
static const char *add_reference(struct hr_text *text, const char *at)
{
    static const char *const named[] = {"&amp;", "&lt;", "&gt;", "&quot;", "&apos;"};
    for (size_t i = 0; i < HR_COUNT_OF(named); i++) {
        if (hr_starts_with(at, named[i])) {
            hr_text_append(text, &"&<>\"'"[i], 1);
            return at + strlen(named[i]);
        }
    }
    char *end = NULL;
    unsigned long code = 0;
    if (at[1] == '#') {
        code = at[2] == 'x' ? strtoul(at + 3, &end, 16) : strtoul(at + 2, &end, 10);
    }
    if (code == 0 || code > 0x10FFFF || *end != ';') {
        return NULL;
    }
    char bytes[4];
    hr_text_append(text, bytes, (size_t)(hr_utf8_put(bytes, (uint32_t)code) - bytes));
    return end + 1;
}

static int fail_malformed(void)
{
    return hr_fail(HR_ERROR_SYSTEM, EPROTO, "the reply is not a whole S3 listing");
}

/* Replaces the text with that of the element. */
static int read_element(struct span within, const char *name, struct hr_text *text)
{
    struct span content;
    text->length = 0;
    hr_text_add(text, "");
    if (!find_element(within, name, &content)) {
        return fail_malformed();
    }
    const char *at = content.start;
    while (at != NULL && at < content.end) {
        if (*at == '&') {
            at = add_reference(text, at);
        } else {
            hr_text_append(text, at++, 1);
        }
    }
    return at != NULL ? hr_text_check(text) : fail_malformed();
}

int hr_s3_read_element(const char *xml, const char *name, struct hr_text *text)
{
    return read_element((struct span){xml, strchr(xml, '\0')}, name, text);
}

static int read_time(struct span within, const char *name, uint64_t *time)
{
    struct span content;
    struct tm parts = {0};
    if (!find_element(within, name, &content) ||
        strptime(content.start, "%Y-%m-%dT%H:%M:%S", &parts) == NULL) {
        return fail_malformed();
    }
    *time = (uint64_t)timegm(&parts) * HR_SECOND;
    return 0;
}

static int visit_entries(struct span page, const struct hr_bucket_query *query)
{
    bool is_upload = query->lists_uploads;
    struct hr_text key = {0};
    struct hr_text upload = {0};
    int rc = 0;
    for (struct span item; rc == 0 && find_element(page, is_upload ? "Upload" : "Contents", &item);
         page.start = item.end) {
        uint64_t modified = 0;
        rc = read_element(item, "Key", &key);
        rc = rc == 0 && is_upload ? read_element(item, "UploadId", &upload) : rc;
        /* SeaweedFS does not tell when an upload began. */
        if (rc == 0 && is_upload) {
            read_time(item, "Initiated", &modified);
        } else if (rc == 0) {
            rc = read_time(item, "LastModified", &modified);
        }
        if (rc == 0 && hr_starts_with(key.data, query->prefix)) {
            rc = query->visit(query->argument,
                              &(struct hr_bucket_entry){key.data, upload.data, modified});
        }
    }
    free(key.data);
    free(upload.data);
    return rc;
}

/* A signature needs them sorted by name. The markers are NULL for the first page. */
static int write_parameters(const struct hr_bucket_query *query, const char *marker,
                            const char *upload_marker, struct hr_text *parameters)
{
    const struct {
        const char *name;
        const char *value;
    } all[] = {
        {"continuation-token", query->lists_uploads ? NULL : marker},
        {"delimiter", query->wants_any || query->is_deep ? NULL : "/"},
        {"key-marker", query->lists_uploads ? marker : NULL},
        {"list-type", query->lists_uploads ? NULL : "2"},
        {"max-keys", query->wants_any ? "1" : NULL},
        {"prefix", query->prefix},
        {"upload-id-marker", upload_marker},
        {"uploads", query->lists_uploads ? "" : NULL},
    };
    for (size_t i = 0; i < HR_COUNT_OF(all); i++) {
        if (all[i].value != NULL) {
            hr_text_format(parameters, "%s%s=", parameters->length > 0 ? "&" : "", all[i].name);
            hr_url_add(parameters, all[i].value, HR_ESCAPE_VALUE);
        }
    }
    return hr_text_check(parameters);
}

static int find_next_page(struct span page, const struct hr_bucket_query *query,
                          struct hr_text *next)
{
    struct hr_text marker = {0};
    struct hr_text upload_marker = {0};
    bool is_upload = query->lists_uploads;
    int rc = read_element(page, is_upload ? "NextKeyMarker" : "NextContinuationToken", &marker);
    rc = rc == 0 && is_upload ? read_element(page, "NextUploadIdMarker", &upload_marker) : rc;
    rc = rc < 0 ? rc : write_parameters(query, marker.data, upload_marker.data, next);
    free(marker.data);
    free(upload_marker.data);
    return rc;
}

int hr_bucket_parse_page(const char *xml, const struct hr_bucket_query *query, struct hr_text *next)
{
    next->length = 0;
    /* Taking a part of a listing for the whole would make files in use look unused. */
    const char *end =
        strstr(xml, query->lists_uploads ? "</ListMultipartUploadsResult>" : "</ListBucketResult>");
    if (end == NULL) {
        return fail_malformed();
    }
    struct span page = {xml, end};
    struct span found;
    int rc = visit_entries(page, query);
    bool has_more = strstr(xml, "<IsTruncated>true<") != NULL &&
                    !(query->wants_any && find_element(page, "Contents", &found));
    return rc == 0 && has_more ? find_next_page(page, query, next) : rc;
}

int hr_bucket_list(const struct hr_object *object, const struct hr_bucket_query *query,
                   const struct hr_settings *settings, const struct hr_cancel_check *cancel)
{
    struct hr_object *bucket = NULL;
    int rc = hr_object_new(object->url, object->access, &bucket);
    if (rc != 0) {
        return rc;
    }
    bucket->url[hr_locate(bucket->url).path - bucket->url + 1] = '\0';
    struct hr_text parameters = {0};
    rc = write_parameters(query, NULL, NULL, &parameters);
    for (int page = 0; rc == 0 && parameters.length > 0; page++) {
        struct hr_exchange exchange = {
            .object = bucket, .settings = settings, .parameters = parameters.data};
        rc = page < MAX_PAGES
                 ? hr_exchange_run(&exchange, cancel)
                 : hr_fail(HR_ERROR_SYSTEM, E2BIG, "the listing has over %d pages", MAX_PAGES);
        const char *xml = exchange.reply.text.data;
        rc = rc < 0 ? rc : hr_bucket_parse_page(xml != NULL ? xml : "", query, &parameters);
        hr_reply_clear(&exchange.reply);
    }
    free(parameters.data);
    hr_object_free(bucket);
    return rc;
}
