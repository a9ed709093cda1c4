#include "remote/stores/azure/account.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/arith.h"
#include "base/error.h"
#include "base/location.h"
#include "remote/http/url.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-"

/* Every copy of the emulator has this account, and Azure publishes its key. */
#define EMULATOR                                                                                   \
    "AccountName=devstoreaccount1;BlobEndpoint=http://127.0.0.1:10000/"                            \
    "devstoreaccount1;AccountKey="                                                                 \
    "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw=="

/* The first is the default. */
static const char *const domains[] = {"core.windows.net", "core.usgovcloudapi.net",
                                      "core.chinacloudapi.cn", "storage.azure.net",
                                      "fabric.microsoft.com"};

/* Empty where a value is not given. */
struct span {
    const char *start;
    int length;
};

/* What one place says of an account. Without a name, it holds for any. */
struct source {
    struct span name, key, sas, endpoint, suffix, protocol;
};

/* In the order in which they count. */
enum {
    OPTIONS,
    OPTION_STRING,
    VARIABLE_STRING,
    VARIABLES,
    SOURCE_COUNT
};

static struct span trim(const char *start, size_t length)
{
    struct span span = {start, 0};
    for (const char *at = start; at < start + length; at++) {
        if (strchr(" \t\r\n", *at) == NULL) {
            span.start = span.length > 0 ? span.start : at;
            span.length = (int)(at + 1 - span.start);
        }
    }
    return span;
}

static struct span span_of(const char *text)
{
    return text != NULL ? trim(text, strlen(text)) : (struct span){"", 0};
}

static bool is_same(struct span one, struct span other)
{
    return one.length == other.length &&
           (one.length == 0 || strncasecmp(one.start, other.start, (size_t)one.length) == 0);
}

/* Gives the part before ".SERVICE.DOMAIN", or an empty span for any other host. */
static struct span find_labels(struct span host, const char *service, const char **domain)
{
    for (size_t i = 0; i < HR_COUNT_OF(domains); i++) {
        char end[64];
        int length = host.length - snprintf(end, sizeof end, ".%s.%s", service, domains[i]);
        if (length > 0 && strspn(host.start, NAME_CHARACTERS ".") >= (size_t)host.length &&
            strncasecmp(host.start + length, end, strlen(end)) == 0) {
            *domain = domains[i];
            return (struct span){host.start, length};
        }
    }
    return span_of(NULL);
}

bool hr_azure_is_blob_host(const char *host, size_t length)
{
    const char *domain;
    return find_labels((struct span){host, (int)length}, "blob", &domain).length > 0;
}

static struct span first_label(struct span text)
{
    return (struct span){text.start, (int)hr_min(strcspn(text.start, "./:"), (size_t)text.length)};
}

/* An emulator has the account's name in its path, and Azure has it in the host's. */
static struct span name_in(struct span endpoint)
{
    const char *end = endpoint.start + endpoint.length;
    const char *host = hr_locate(endpoint.start).authority;
    const char *slash = host < end ? memchr(host, '/', (size_t)(end - host)) : NULL;
    const char *start = slash != NULL && slash + 1 < end ? slash + 1 : host;
    return first_label((struct span){start, start < end ? (int)(end - start) : 0});
}

static void take_setting(struct source *source, struct span name, struct span value)
{
    const struct {
        const char *name;
        struct span *place;
    } settings[] = {
        {"AccountName", &source->name},          {"AccountKey", &source->key},
        {"SharedAccessSignature", &source->sas}, {"BlobEndpoint", &source->endpoint},
        {"EndpointSuffix", &source->suffix},     {"DefaultEndpointsProtocol", &source->protocol},
    };
    for (size_t i = 0; i < HR_COUNT_OF(settings); i++) {
        if (is_same(name, span_of(settings[i].name))) {
            *settings[i].place = value;
        }
    }
}

/* No part of the text goes in a message, since any may be a key. */
static int parse_connection_string(const char *text, struct source *source)
{
    text = strcasestr(text, "UseDevelopmentStorage=true") != NULL ? EMULATOR : text;
    for (const char *at = text; at != NULL;) {
        const char *end = strchrnul(at, ';');
        const char *sign = memchr(at, '=', (size_t)(end - at));
        if (sign != NULL) {
            take_setting(source, trim(at, (size_t)(sign - at)),
                         trim(sign + 1, (size_t)(end - sign - 1)));
        } else if (trim(at, (size_t)(end - at)).length > 0) {
            return hr_fail_argument("Azure's connection string has a part that is not NAME=VALUE");
        }
        at = *end == ';' ? end + 1 : NULL;
    }
    return source->name.length > 0 || source->endpoint.length > 0
               ? 0
               : hr_fail_argument("Azure's connection string has no AccountName or BlobEndpoint");
}

static int read_sources(const hr_remote *access, struct source sources[SOURCE_COUNT])
{
    char *const *options = access->options;
    sources[OPTIONS] = (struct source){.name = span_of(options[HR_ACCESS_ACCOUNT_NAME]),
                                       .key = span_of(options[HR_ACCESS_ACCOUNT_KEY]),
                                       .sas = span_of(options[HR_ACCESS_SAS_TOKEN])};
    /* Of each pair of names, the first is adlfs's and the second the Azure command line's. */
    sources[VARIABLES] = (struct source){
        .name = span_of(HR_FIRST_VARIABLE("AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT")),
        .key = span_of(HR_FIRST_VARIABLE("AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_KEY")),
        .sas = span_of(HR_FIRST_VARIABLE("AZURE_STORAGE_SAS_TOKEN")),
        .endpoint = span_of(HR_FIRST_VARIABLE("AZURE_STORAGE_SERVICE_ENDPOINT"))};
    const char *given = options[HR_ACCESS_CONNECTION_STRING];
    const char *text = given != NULL ? given : getenv("AZURE_STORAGE_CONNECTION_STRING");
    struct source *place = &sources[given != NULL ? OPTION_STRING : VARIABLE_STRING];
    int rc = span_of(text).length > 0 ? parse_connection_string(text, place) : 0;
    for (struct source *source = sources; source < sources + SOURCE_COUNT; source++) {
        if (source->name.length == 0 && source->endpoint.length > 0) {
            source->name = name_in(source->endpoint);
        }
    }
    return rc;
}

static int copy(char *place, size_t capacity, struct span value, const char *what)
{
    snprintf(place, capacity, "%.*s", value.length, value.length > 0 ? value.start : "");
    return (size_t)value.length < capacity ? 0 : hr_fail_argument("Azure's %s is too long", what);
}

/* It also empties the sources that are about another account. */
static int choose_name(struct source sources[SOURCE_COUNT], struct span host,
                       struct hr_azure_account *account)
{
    struct span name = first_label(host);
    for (struct source *source = sources; source < sources + SOURCE_COUNT; source++) {
        name = name.length > 0 ? name : source->name;
        if (source->name.length > 0 && !is_same(source->name, name)) {
            *source = (struct source){0};
        }
    }
    if (name.length == 0) {
        return hr_fail_argument(
            "the URL names no storage account. Write it as az://CONTAINER@ACCOUNT.blob.core."
            "windows.net/KEY, or set the option account_name or AZURE_STORAGE_ACCOUNT_NAME");
    }
    return strspn(name.start, NAME_CHARACTERS) >= (size_t)name.length
               ? copy(account->name, sizeof account->name, name, "account name")
               : hr_fail_argument("a storage account's name has only letters and digits");
}

/* Tokens go to the endpoint, so the URL's own host counts only if it is Azure's. */
static int write_endpoint(const struct source sources[SOURCE_COUNT], struct span host,
                          const char *name, struct hr_text *endpoint)
{
    struct span suffix = span_of(NULL);
    bool has_tls = true;
    for (const struct source *source = sources; source < sources + SOURCE_COUNT; source++) {
        if (source->endpoint.length > 0) {
            hr_text_append(endpoint, source->endpoint.start, (size_t)source->endpoint.length);
            return 0;
        }
        if (source->suffix.length > 0) {
            suffix = source->suffix;
            has_tls = !is_same(source->protocol, span_of("http"));
            break;
        }
    }
    const char *domain = domains[0];
    struct span labels = find_labels(host, "dfs", &domain);
    labels = labels.length > 0 ? labels : find_labels(host, "blob", &domain);
    if (labels.length > 0) {
        hr_text_format(endpoint, "https://%.*s.blob.%s", labels.length, labels.start, domain);
    } else if (suffix.length > 0) {
        hr_text_format(endpoint, "http%s://%s.blob.%.*s", has_tls ? "s" : "", name, suffix.length,
                       suffix.start);
    } else if (first_label(host).length == host.length) {
        hr_text_format(endpoint, "https://%s.blob.%s", name, domain);
    } else {
        return hr_fail_argument("the URL's host is not one of Azure's. For another cloud, give a "
                                "connection string with its EndpointSuffix or BlobEndpoint");
    }
    return 0;
}

static int choose_endpoint(const struct source sources[SOURCE_COUNT], struct span host,
                           struct hr_azure_account *account)
{
    struct hr_text text = {0};
    int rc = write_endpoint(sources, host, account->name, &text);
    rc = rc != 0 ? rc : hr_text_check(&text);
    rc = rc != 0 ? rc : hr_url_check_endpoint(text.data, "Azure's endpoint");
    if (rc == 0) {
        struct span endpoint = trim(text.data, text.length - hr_ends_with(text.data, "/"));
        rc = copy(account->endpoint, sizeof account->endpoint, endpoint, "endpoint");
    }
    free(text.data);
    return rc;
}

static int choose_keys(const struct source sources[SOURCE_COUNT], struct hr_azure_account *account)
{
    for (size_t i = 0; i < SOURCE_COUNT; i++) {
        struct span sas = sources[i].sas;
        account->are_keys_given = i <= OPTION_STRING;
        if (sources[i].key.length > 0) {
            return copy(account->key, sizeof account->key, sources[i].key, "account key");
        }
        if (sas.length > 0) {
            int mark = *sas.start == '?';
            sas = (struct span){sas.start + mark, sas.length - mark};
            return copy(account->sas, sizeof account->sas, sas, "SAS");
        }
    }
    return 0;
}

int hr_azure_find_account(const hr_remote *access, const char *host, size_t length,
                          struct hr_azure_account *account)
{
    struct source sources[SOURCE_COUNT] = {0};
    struct span in_url = {host, (int)length};
    int rc = read_sources(access, sources);
    rc = rc != 0 ? rc : choose_name(sources, in_url, account);
    rc = rc != 0 ? rc : choose_endpoint(sources, in_url, account);
    return rc != 0 ? rc : choose_keys(sources, account);
}
