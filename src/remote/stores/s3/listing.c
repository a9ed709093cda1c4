#include "remote/stores/s3/listing.h"

#include <string.h>

#include "base/arith.h"
#include "remote/http/date.h"
#include "remote/http/url.h"
#include "remote/http/xml.h"
#include "remote/stores/paging.h"
#include "remote/stores/s3/s3.h"
#include "remote/stores/stores.h"

struct page {
    const struct hr_bucket_query *query;
    struct hr_xml xml;
    bool is_encoded;         /* the reply says that its keys are percent-encoded */
    struct hr_text greatest; /* of its keys and common prefixes */
};

/* Where a page starts. All is zero for the first. */
struct position {
    const char *token;
    const char *after; /* a key */
    const char *after_upload;
    bool is_version_1;
    bool shuns_encoding;
};

static int read_key(const struct page *page, struct hr_xml within, const char *name,
                    struct hr_text *key)
{
    int rc = hr_xml_read(within, name, key);
    return rc == 0 && page->is_encoded && !hr_url_decode(key, true)
               ? hr_fail(HR_ERROR_SYSTEM, EPROTO, "the listing has a key with a zero byte")
               : rc;
}

/* Leaves `time` alone unless the element holds one. */
static bool read_time(struct hr_xml within, const char *name, uint64_t *time)
{
    struct hr_xml element;
    return hr_xml_find(within, name, &element) && hr_parse_iso_date(element.start, time);
}

static int read_object(const struct page *page, struct hr_xml item, struct hr_bucket_entry *entry)
{
    struct hr_xml size;
    if (!read_time(item, "LastModified", &entry->modified) && !page->query->is_for_hook) {
        return hr_fail(HR_ERROR_SYSTEM, EPROTO, "the listing has a key with no time");
    }
    return hr_xml_find(item, "Size", &size) ? hr_xml_read_number(item, "Size", &entry->size) : 0;
}

/* `kind` is Contents, CommonPrefixes or Upload. */
static int visit_entries(struct page *page, const char *kind)
{
    const struct hr_bucket_query *query = page->query;
    struct hr_text key = {0};
    struct hr_text upload = {0};
    int rc = 0;
    for (struct hr_xml rest = page->xml, item; rc == 0 && hr_xml_next(&rest, kind, &item);) {
        struct hr_bucket_entry entry = {.is_folder = strcmp(kind, "CommonPrefixes") == 0};
        rc = read_key(page, item, entry.is_folder ? "Prefix" : "Key", &key);
        if (rc == 0 && query->lists_uploads) {
            rc = hr_xml_read(item, "UploadId", &upload);
            /* SeaweedFS does not tell when an upload began. */
            read_time(item, "Initiated", &entry.modified);
        } else if (rc == 0 && !entry.is_folder) {
            rc = read_object(page, item, &entry);
        }
        if (rc == 0 && (page->greatest.data == NULL || strcmp(key.data, page->greatest.data) > 0)) {
            page->greatest.length = 0;
            hr_text_add(&page->greatest, key.data);
        }
        entry.key = key.data;
        entry.upload = upload.data;
        if (rc == 0 && hr_starts_with(key.data, query->prefix) &&
            (!entry.is_folder || query->is_for_hook)) {
            rc = query->visit(query->argument, &entry);
        }
    }
    free(key.data);
    free(upload.data);
    return rc < 0 ? rc : hr_text_check(&page->greatest);
}

/* A signature needs them sorted by name. */
static int write_parameters(const struct hr_bucket_query *query, struct position from,
                            struct hr_text *parameters)
{
    bool is_version_2 = !query->lists_uploads && !from.is_version_1;
    const struct {
        const char *name;
        const char *value;
    } all[] = {
        {"continuation-token", from.token},
        {"delimiter", query->wants_any || query->is_deep ? NULL : "/"},
        {"encoding-type", query->lists_uploads || from.shuns_encoding ? NULL : "url"},
        {"key-marker", query->lists_uploads ? from.after : NULL},
        {"list-type", is_version_2 ? "2" : NULL},
        {"marker", from.is_version_1 ? from.after : NULL},
        {"max-keys", query->wants_any ? "1" : NULL},
        {"prefix", query->prefix},
        {"start-after", is_version_2 ? from.after : NULL},
        {"upload-id-marker", from.after_upload},
        {"uploads", query->lists_uploads ? "" : NULL},
    };
    parameters->length = 0;
    for (size_t i = 0; i < HR_COUNT_OF(all); i++) {
        if (all[i].value != NULL) {
            hr_text_format(parameters, "%s%s=", parameters->length > 0 ? "&" : "", all[i].name);
            hr_url_add(parameters, all[i].value, HR_ESCAPE_VALUE);
        }
    }
    return hr_text_check(parameters);
}

static bool has_text(const struct page *page, const char *name)
{
    struct hr_xml element;
    return hr_xml_find(page->xml, name, &element) && element.start < element.end;
}

/* Without a token, both versions of ListObjects can go on after a key. */
static int find_next_page(const struct page *page, struct hr_text *next)
{
    struct hr_text marker = {0};
    struct hr_text upload = {0};
    struct position from = {0};
    int rc = 0;
    if (page->query->lists_uploads) {
        rc = read_key(page, page->xml, "NextKeyMarker", &marker);
        rc = rc < 0 ? rc : hr_xml_read(page->xml, "NextUploadIdMarker", &upload);
        from = (struct position){.after = marker.data, .after_upload = upload.data};
    } else if (has_text(page, "NextContinuationToken")) {
        rc = hr_xml_read(page->xml, "NextContinuationToken", &marker);
        from.token = marker.data;
    } else {
        rc = has_text(page, "NextMarker") ? read_key(page, page->xml, "NextMarker", &marker) : 0;
        from = (struct position){.after = marker.data != NULL ? marker.data : page->greatest.data,
                                 .is_version_1 = marker.data != NULL || !has_text(page, "KeyCount"),
                                 .shuns_encoding = !page->is_encoded};
    }
    if (rc == 0 && from.token == NULL && from.after == NULL) {
        rc = hr_fail(HR_ERROR_SYSTEM, EPROTO,
                     "the server cuts its listing short, and gives no way to go on");
    }
    rc = rc < 0 ? rc : write_parameters(page->query, from, next);
    free(marker.data);
    free(upload.data);
    return rc;
}

static bool has_more(const struct page *page)
{
    if (page->query->wants_any && has_text(page, "Contents")) {
        return false;
    }
    return has_text(page, "IsTruncated")
               ? !hr_xml_holds(page->xml, "IsTruncated", "false") &&
                     !hr_xml_holds(page->xml, "IsTruncated", "False")
               : has_text(page, "NextContinuationToken") || has_text(page, "NextMarker");
}

int hr_bucket_parse_page(const char *xml, const struct hr_bucket_query *query, struct hr_text *next)
{
    next->length = 0;
    struct page page = {.query = query};
    bool is_upload = query->lists_uploads;
    /* Taking a part of a listing for the whole would lose rows, or make files look unused. */
    if (!hr_xml_find(hr_xml_of(xml), is_upload ? "ListMultipartUploadsResult" : "ListBucketResult",
                     &page.xml)) {
        return hr_fail(HR_ERROR_SYSTEM, EPROTO, "the reply is not a whole S3 listing");
    }
    page.is_encoded = hr_xml_holds(page.xml, "EncodingType", "url");
    int rc = visit_entries(&page, is_upload ? "Upload" : "Contents");
    rc = rc == 0 && !is_upload ? visit_entries(&page, "CommonPrefixes") : rc;
    rc = rc == 0 && has_more(&page) ? find_next_page(&page, next) : rc;
    free(page.greatest.data);
    return rc;
}

static bool refuses_parameters(const struct hr_reply *reply)
{
    struct hr_xml xml = hr_xml_of(reply->text.data);
    return reply->status == 501 || hr_xml_holds(xml, "Code", "NotImplemented") ||
           hr_xml_holds(xml, "Code", "InvalidArgument") ||
           hr_xml_holds(xml, "Code", "InvalidRequest");
}

/* `blank` has the request's object and settings. */
static int fetch_page(const struct hr_exchange *blank, const struct hr_bucket_query *query,
                      const struct hr_cancel_check *cancel, struct hr_text *next)
{
    bool is_first = next->length == 0;
    int rc = is_first ? write_parameters(query, (struct position){0}, next) : 0;
    struct hr_exchange exchange = *blank;
    exchange.parameters = next->data;
    rc = rc < 0 ? rc : hr_exchange_run(&exchange, cancel);
    /* An old server may refuse what it does not know, where others ignore it. */
    if (rc < 0 && is_first && !query->lists_uploads && refuses_parameters(&exchange.reply)) {
        hr_reply_clear(&exchange.reply);
        rc = write_parameters(
            query, (struct position){.is_version_1 = true, .shuns_encoding = true}, next);
        exchange = *blank;
        exchange.parameters = next->data;
        rc = rc < 0 ? rc : hr_exchange_run(&exchange, cancel);
    }
    rc = rc < 0 ? rc : hr_bucket_parse_page(exchange.reply.text.data, query, next);
    hr_reply_clear(&exchange.reply);
    return rc;
}

/* A directory bucket takes only a prefix that ends in a slash. */
static int write_prefix(const struct hr_object *bucket, const char *folder, const char *start,
                        struct hr_text *prefix)
{
    hr_text_add(prefix, folder);
    /* MinIO refuses a prefix whose last step is a dot or two. */
    hr_text_add(prefix, start[strspn(start, ". ")] != '\0' ? start : "");
    if (!prefix->has_failed && hr_s3_is_express(bucket)) {
        const char *slash = strrchr(prefix->data, '/');
        prefix->length = slash != NULL ? (size_t)(slash + 1 - prefix->data) : 0;
        hr_text_add(prefix, "");
    }
    return hr_text_check(prefix);
}

struct folder_visit {
    const struct hr_folder_query *query;
    size_t folder_length; /* in a key */
};

static int visit_in_folder(void *argument, const struct hr_bucket_entry *entry)
{
    const struct folder_visit *visit = argument;
    const char *rest = entry->key + visit->folder_length;
    char *name = strndup(rest, strlen(rest) - (entry->is_folder && hr_ends_with(rest, "/")));
    struct hr_folder_entry found = {name, entry->is_folder, entry->size, entry->modified};
    int rc =
        name != NULL ? visit->query->visit(visit->query->argument, &found) : hr_fail_no_memory();
    free(name);
    return rc;
}

int hr_s3_list_page(struct hr_object *folder, const struct hr_folder_query *query,
                    struct hr_text *next)
{
    const char *key = hr_locate(folder->url).path + 1;
    struct hr_text prefix = {0};
    int rc = write_prefix(folder, key, query->prefix, &prefix);
    struct hr_bucket_query keys = {.prefix = prefix.data,
                                   .visit = visit_in_folder,
                                   .argument = &(struct folder_visit){query, strlen(key)},
                                   .is_deep = query->is_deep,
                                   .is_for_hook = true};
    struct hr_exchange blank = {.object = folder, .settings = query->settings};
    rc = rc != 0 ? rc : fetch_page(&blank, &keys, query->cancel, next);
    free(prefix.data);
    return rc;
}

struct key_visit {
    const struct hr_bucket_query *query;
    struct hr_paging paging;
};

static int visit_key(void *argument, const struct hr_bucket_entry *entry)
{
    struct key_visit *visit = argument;
    const struct hr_bucket_query *query = visit->query;
    hr_paging_note(&visit->paging, entry->key);
    return hr_starts_with(entry->key, query->prefix) ? query->visit(query->argument, entry) : 0;
}

int hr_bucket_list(const struct hr_object *object, const struct hr_bucket_query *query,
                   const struct hr_settings *settings, const struct hr_cancel_check *cancel)
{
    struct hr_exchange blank = {.settings = settings};
    struct hr_text prefix = {0};
    int rc = write_prefix(object, "", query->prefix, &prefix);
    rc = rc != 0 ? rc : hr_object_new_folder(object->url, object->access, &blank.object);
    struct key_visit visit = {.query = query};
    struct hr_bucket_query keys = *query;
    keys.prefix = prefix.data;
    keys.visit = visit_key;
    keys.argument = &visit;
    for (rc = rc != 0 ? rc : HR_MORE_PAGES; rc == HR_MORE_PAGES;) {
        rc = fetch_page(&blank, &keys, cancel, &visit.paging.next);
        rc = hr_paging_turn(&visit.paging, rc, cancel);
    }
    free(prefix.data);
    hr_object_free(blank.object);
    return rc;
}
