#include "remote/stores/azure/listing.h"

#include <string.h>

#include "base/error.h"
#include "remote/http/date.h"
#include "remote/http/url.h"
#include "remote/http/xml.h"
#include "remote/stores/bearer.h"

/* Azure's own 5,000, with long names and their metadata, could be more than a reply may hold. */
#define PAGE_SIZE "2000"

struct page {
    const char *folder_key;
    const struct hr_folder_query *query;
    struct hr_text text; /* scratch */
};

/* A name is percent-encoded only if it has a character that XML forbids. */
static int visit(struct page *page, struct hr_xml item, struct hr_folder_entry entry)
{
    struct hr_text *key = &page->text;
    struct hr_xml name;
    if (!hr_xml_find(item, "Name", &name)) {
        return hr_fail(HR_ERROR_SYSTEM, EPROTO, "the listing has a blob with no name");
    }
    int rc = hr_xml_decode(name, key);
    if (rc == 0 && hr_xml_has_attribute(name, "Encoded", "true") && !hr_url_decode(key, false)) {
        return hr_fail(HR_ERROR_SYSTEM, EPROTO, "the listing has a name with a zero byte");
    }
    if (rc != 0 || !hr_starts_with(key->data, page->folder_key)) {
        return rc;
    }
    entry.name = key->data + strlen(page->folder_key);
    if (entry.is_folder && hr_ends_with(entry.name, "/")) {
        key->data[key->length - 1] = '\0';
    }
    return page->query->visit(page->query->argument, &entry);
}

static int visit_prefixes(struct page *page, struct hr_xml rest)
{
    int rc = 0;
    for (struct hr_xml item; rc == 0 && hr_xml_next(&rest, "BlobPrefix", &item);) {
        rc = visit(page, item, (struct hr_folder_entry){.is_folder = true});
    }
    return rc;
}

/* A hierarchical namespace has an empty blob for each folder. Hadoop and adlfs make them too. */
static bool stands_for_folder(struct hr_xml blob, struct hr_xml properties)
{
    struct hr_xml metadata;
    return hr_xml_holds(properties, "ResourceType", "directory") ||
           (hr_xml_find(blob, "Metadata", &metadata) &&
            (hr_xml_holds(metadata, "hdi_isfolder", "true") ||
             hr_xml_holds(metadata, "Hdi_isfolder", "true") ||
             hr_xml_holds(metadata, "is_directory", "true")));
}

static int visit_blob(struct page *page, struct hr_xml blob)
{
    struct hr_xml properties;
    if (!hr_xml_find(blob, "Properties", &properties)) {
        return hr_fail(HR_ERROR_SYSTEM, EPROTO, "the listing has a blob with no properties");
    }
    struct hr_folder_entry entry = {0};
    int rc = hr_xml_read_number(properties, "Content-Length", &entry.size);
    entry.is_folder = entry.size == 0 && stands_for_folder(blob, properties);
    struct hr_xml date;
    if (rc == 0 && !entry.is_folder && hr_xml_find(properties, "Last-Modified", &date)) {
        rc = hr_xml_decode(date, &page->text);
        entry.modified = rc == 0 ? hr_parse_http_date(page->text.data) : 0;
    }
    return rc != 0 ? rc : visit(page, blob, entry);
}

/* Users name the elements of a blob's metadata, so nothing else is looked for inside a blob. */
static int visit_entries(struct page *page, struct hr_xml rest)
{
    int rc = 0;
    struct hr_xml before = rest;
    for (struct hr_xml blob; rc == 0 && hr_xml_next(&rest, "Blob", &blob); before = rest) {
        before.end = blob.tag;
        rc = visit_prefixes(page, before);
        rc = rc != 0 ? rc : visit_blob(page, blob);
    }
    return rc != 0 ? rc : visit_prefixes(page, before);
}

static int parse_page(const char *xml, struct page *page, struct hr_text *next)
{
    struct hr_xml rest;
    struct hr_xml entries;
    if (!hr_xml_find(hr_xml_of(xml), "EnumerationResults", &rest) ||
        !hr_xml_next(&rest, "Blobs", &entries)) {
        return hr_fail(HR_ERROR_SYSTEM, EPROTO, "the reply is not a whole listing of blobs");
    }
    int rc = visit_entries(page, entries);
    struct hr_xml marker;
    next->length = 0;
    return rc == 0 && hr_xml_find(rest, "NextMarker", &marker) ? hr_xml_decode(marker, next) : rc;
}

/* A signature needs them sorted by name. */
static int write_parameters(const struct page *page, const struct hr_text *marker,
                            struct hr_text *parameters)
{
    hr_text_format(parameters, "comp=list%s&include=metadata",
                   page->query->is_deep ? "" : "&delimiter=%2F");
    if (marker->length > 0) {
        hr_text_add(parameters, "&marker=");
        hr_url_add(parameters, marker->data, HR_ESCAPE_VALUE);
    }
    hr_text_add(parameters, "&maxresults=" PAGE_SIZE);
    if (*page->folder_key != '\0' || *page->query->prefix != '\0') {
        hr_text_add(parameters, "&prefix=");
        hr_url_add(parameters, page->folder_key, HR_ESCAPE_VALUE);
        hr_url_add(parameters, page->query->prefix, HR_ESCAPE_VALUE);
    }
    hr_text_add(parameters, "&restype=container");
    return hr_text_check(parameters);
}

int hr_azure_list_page(struct hr_object *folder, const char *key,
                       const struct hr_folder_query *query, struct hr_text *next)
{
    struct page page = {.folder_key = key, .query = query};
    struct hr_text parameters = {0};
    struct hr_text xml = {0};
    int rc = write_parameters(&page, next, &parameters);
    rc = rc != 0 ? rc : hr_bearer_fetch_page(folder, parameters.data, query, &xml);
    rc = rc != 0 ? rc : parse_page(xml.data, &page, next);
    free(xml.data);
    free(parameters.data);
    free(page.text.data);
    return rc;
}
