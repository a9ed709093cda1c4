#include "remote/stores/s3/address.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/thread.h"
#include "remote/http/exchange.h"
#include "remote/http/url.h"
#include "remote/http/xml.h"
#include "remote/stores/s3/s3.h"

#define LABEL_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-"
#define REGION_CHARACTERS LABEL_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ_"
#define MAX_LABEL 63

/* What a refusal can teach. */
enum {
    REGION = 1,
    HOST_STYLE = 2,
    CLOCK = 4
};

/* For every object's state, and for `learnt`. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
HR_HOLD_ACROSS_FORK(lock)

/* By id. A bucket that loses its slot to another costs one more refusal. */
static struct hr_s3_place learnt[128];

static struct hr_s3_place *slot_of(uint64_t id)
{
    return &learnt[hr_hash_fold(id) % HR_COUNT_OF(learnt)];
}

/* Needs the lock. It brings the object up to date with what others have learnt. */
static struct hr_s3_place *current_place(const struct hr_object *object)
{
    struct hr_s3_place *place = object->state;
    if (slot_of(place->id)->id == place->id) {
        *place = *slot_of(place->id);
    }
    return place;
}

struct hr_s3_place hr_s3_place_of(const struct hr_object *object)
{
    pthread_mutex_lock(&lock);
    struct hr_s3_place place = *current_place(object);
    pthread_mutex_unlock(&lock);
    return place;
}

/* The region becomes part of a host name, so a name that could end that is refused. */
static bool is_region(const char *name)
{
    size_t length = strspn(name, REGION_CHARACTERS);
    return length > 0 && length < HR_S3_REGION_SIZE && name[length] == '\0';
}

static void set_region(struct hr_s3_place *place, const char *region)
{
    memcpy(place->region, region, strlen(region) + 1);
    place->variant.is_region_assumed = false;
}

bool hr_s3_suggest_region(const struct hr_object *object, const char *region)
{
    pthread_mutex_lock(&lock);
    struct hr_s3_place *place = current_place(object);
    bool is_taken = place->variant.is_region_assumed && is_region(region);
    if (is_taken) {
        set_region(place, region);
    }
    if (is_taken && slot_of(place->id)->id == place->id) {
        *slot_of(place->id) = *place;
    }
    pthread_mutex_unlock(&lock);
    return is_taken;
}

static bool is_ip_address(const char *host)
{
    return *host == '[' || strchr(":/", host[strspn(host, "0123456789.")]) != NULL;
}

/* A certificate's wildcard covers one label, so a name with a dot fits only plain http. */
static bool fits_in_host(const struct hr_object *object)
{
    const char *endpoint = object->access->options[HR_ACCESS_ENDPOINT];
    struct hr_location server = hr_locate(endpoint != NULL ? endpoint : "https://aws");
    struct hr_location bucket = hr_locate(object->url);
    size_t length = (size_t)(bucket.path - bucket.host);
    if (is_ip_address(server.host) || length < 3 || length > MAX_LABEL) {
        return false;
    }
    const char *at = bucket.host;
    for (;; at++) {
        size_t label = strspn(at, LABEL_CHARACTERS);
        if (label == 0 || *at == '-' || at[label - 1] == '-') {
            return false;
        }
        at += label;
        if (*at != '.') {
            return at == bucket.path;
        }
        if (server.scheme != HR_SCHEME_HTTP || is_ip_address(bucket.host)) {
            return false;
        }
    }
}

static const char *style_of(const struct hr_object *object)
{
    const char *style = object->access->options[HR_ACCESS_ADDRESSING_STYLE];
    return style != NULL ? style : "auto";
}

/* As botocore chooses. */
static bool starts_in_host(const struct hr_object *object)
{
    const char *endpoint = object->access->options[HR_ACCESS_ENDPOINT];
    bool is_aws = endpoint == NULL || hr_starts_with(hr_locate(endpoint).host, "s3-accelerate.");
    return fits_in_host(object) &&
           (hr_s3_is_express(object) || strcmp(style_of(object), "virtual") == 0 ||
            (is_aws && strcmp(style_of(object), "auto") == 0));
}

/* Finds the zone in NAME--ZONE--x-s3. Its length is 0 if there is none. */
static const char *zone_of(const struct hr_object *object, size_t *length)
{
    struct hr_location bucket = hr_locate(object->url);
    const char *zone = bucket.host;
    const char *end = bucket.host;
    for (const char *at = bucket.host; at + 1 < bucket.path; at++) {
        if (at[0] == '-' && at[1] == '-') {
            zone = end;
            end = at;
        }
    }
    *length = zone > bucket.host && end > zone + 2 ? (size_t)(end - zone - 2) : 0;
    return zone + 2;
}

/* Each partition has buckets of its own, so the configured region is part of a bucket's id. */
static uint64_t id_of(const struct hr_object *object, struct hr_aws_variant variant)
{
    char *const *options = object->access->options;
    struct hr_location bucket = hr_locate(object->url);
    uint64_t id = hr_hash_text(HR_HASH_START, options[HR_ACCESS_REGION]);
    id = hr_hash_text(id, options[HR_ACCESS_ENDPOINT] != NULL ? options[HR_ACCESS_ENDPOINT] : "");
    id = hr_hash_text(id, style_of(object));
    id = hr_hash_byte(hr_hash_byte(id, variant.is_fips), variant.is_dual_stack);
    for (const char *at = bucket.host; at < bucket.path; at++) {
        id = hr_hash_byte(id, (unsigned char)*at);
    }
    return id;
}

int hr_s3_place_object(struct hr_object *object, struct hr_aws_variant variant)
{
    const char *region = object->access->options[HR_ACCESS_REGION];
    if (!is_region(region)) {
        return hr_fail_argument("'%.64s' is not a region's name", region);
    }
    size_t zone_length;
    zone_of(object, &zone_length);
    if (hr_s3_is_express(object) && object->access->options[HR_ACCESS_ENDPOINT] == NULL &&
        (zone_length == 0 || !fits_in_host(object))) {
        return hr_fail_argument(
            "a directory bucket's name is NAME--ZONE--x-s3, in small letters and with no dot");
    }
    struct hr_s3_place *place = object->state = malloc(sizeof *place);
    if (place == NULL) {
        return hr_fail_no_memory();
    }
    *place = (struct hr_s3_place){
        .id = id_of(object, variant), .variant = variant, .is_in_host = starts_in_host(object)};
    memcpy(place->region, region, strlen(region) + 1);
    return 0;
}

/* A zone's host has "s3express[-fips]-ZONE" in place of the first label of its region's. */
static void add_zonal_host(struct hr_text *url, const struct hr_object *object,
                           const struct hr_s3_place *place)
{
    size_t length;
    const char *zone = zone_of(object, &length);
    struct hr_text regional = {0};
    hr_aws_add_host(&regional, place->region, place->variant);
    url->has_failed |= regional.has_failed;
    if (!regional.has_failed) {
        hr_text_format(url, "s3express%s-%.*s%s", place->variant.is_fips ? "-fips" : "",
                       (int)length, zone, strchr(regional.data, '.'));
    }
    free(regional.data);
}

void hr_s3_address(const struct hr_object *object, const char *parameters, struct hr_text *url)
{
    struct hr_s3_place place = hr_s3_place_of(object);
    struct hr_location given = hr_locate(object->url);
    const char *endpoint = object->access->options[HR_ACCESS_ENDPOINT];
    bool is_plain = endpoint != NULL && hr_locate(endpoint).scheme == HR_SCHEME_HTTP;
    hr_text_add(url, is_plain ? "http://" : "https://");
    if (place.is_in_host) {
        hr_text_format(url, "%.*s.", (int)(given.path - given.host), given.host);
    }
    if (endpoint != NULL) {
        const char *host = hr_locate(endpoint).host;
        hr_text_append(url, host, strlen(host) - hr_ends_with(host, "/"));
    } else if (hr_s3_is_express(object)) {
        add_zonal_host(url, object, &place);
    } else {
        hr_aws_add_host(url, place.region, place.variant);
    }
    /* A listing goes to the bucket, and names its folder in the parameters. */
    const char *end = object->is_folder ? given.path : given.path_end;
    hr_url_append(url, place.is_in_host ? given.path : given.host - 1, end, HR_ESCAPE_PATH);
    hr_text_add(url, place.is_in_host && end == given.path ? "/" : "");
    hr_url_add_query(url, parameters);
}

/* AWS names the bucket's region in a header, or in the error for a signature of the wrong one. */
static bool names_region(const struct hr_reply *refusal, char *region, size_t capacity)
{
    if (refusal->status != 400 && !hr_reply_is_redirect(refusal)) {
        return false;
    }
    struct hr_xml element;
    if (!hr_reply_header(refusal, "x-amz-bucket-region", region, capacity) &&
        hr_xml_find(hr_xml_of(refusal->text.data), "Region", &element)) {
        snprintf(region, capacity, "%.*s", (int)(element.end - element.start), element.start);
    }
    return is_region(region);
}

/* `phrase` is in small letters. The text may spell it with capitals, spaces, - and _. */
static bool has_phrase(const char *text, const char *phrase)
{
    for (; *text != '\0'; text++) {
        const char *wanted = phrase;
        for (const char *at = text; *wanted != '\0' && (*at | 0x20) == *wanted; wanted++) {
            at += 1 + strspn(at + 1, " -_");
        }
        if (*wanted == '\0') {
            return true;
        }
    }
    return false;
}

/* Whether the text starts with BUCKET.ENDPOINT, after any scheme. */
static bool is_buckets_host(const struct hr_object *object, const char *text)
{
    const char *endpoint = object->access->options[HR_ACCESS_ENDPOINT];
    if (endpoint == NULL) {
        return false;
    }
    struct hr_location bucket = hr_locate(object->url);
    struct hr_location given = hr_locate(text);
    const char *server = hr_locate(endpoint).host;
    const char *host = hr_url_is_http(&given) ? given.host : text;
    char wanted[512];
    snprintf(wanted, sizeof wanted, "%.*s.%.*s", (int)(bucket.path - bucket.host), bucket.host,
             (int)strcspn(server, ":/"), server);
    return hr_starts_with(host, wanted) && strchr(":/<", host[strlen(wanted)]) != NULL;
}

static bool points_to_host(const struct hr_object *object, const struct hr_reply *refusal)
{
    char location[512];
    struct hr_xml element;
    return (hr_reply_header(refusal, "location", location, sizeof location) &&
            is_buckets_host(object, location)) ||
           (hr_xml_find(hr_xml_of(refusal->text.data), "Endpoint", &element) &&
            is_buckets_host(object, element.start));
}

static bool refuses_path_style(const struct hr_object *object, const struct hr_reply *refusal)
{
    /* Those of Alibaba OSS, Tencent COS, Volcengine TOS, Huawei OBS and CoreWeave. */
    if (hr_reply_has_code(refusal, "SecondLevelDomainForbidden PathStyleDomainForbidden "
                                   "InvalidPathAccess VirtualHostDomainRequired "
                                   "PathStyleRequestNotAllowed")) {
        return true;
    }
    static const char *const phrases[] = {"virtualhost", "pathstyle", "inthehostname"};
    bool is_lasting = refusal->status / 100 == 4 || refusal->status == 501;
    const char *body = is_lasting ? refusal->text.data : NULL;
    for (size_t i = 0; body != NULL && i < HR_COUNT_OF(phrases); i++) {
        /* Any refusal may echo the key. */
        if (has_phrase(body, phrases[i]) && !has_phrase(object->url, phrases[i])) {
            return true;
        }
    }
    return points_to_host(object, refusal);
}

static bool may_move_bucket(const struct hr_object *object)
{
    return strcmp(style_of(object), "auto") == 0 && fits_in_host(object);
}

void hr_s3_suggest_style(const struct hr_exchange *exchange)
{
    const struct hr_reply *reply = &exchange->reply;
    bool has_known_cause =
        reply->status == 404 || reply->status == 412 ||
        hr_reply_has_code(reply, "AccessDenied AuthorizationHeaderMalformed ExpiredToken "
                                 "InvalidAccessKeyId InvalidArgument InvalidObjectState "
                                 "InvalidToken RequestTimeTooSkewed SignatureDoesNotMatch");
    if (exchange->method == NULL && !has_known_cause && may_move_bucket(exchange->object) &&
        !hr_s3_place_of(exchange->object).is_in_host) {
        struct hr_saved_error refusal;
        hr_error_save(&refusal);
        hr_error_set(refusal.kind, -refusal.code,
                     "%s; if it needs the bucket in the host name, set addressing_style to virtual",
                     refusal.cause);
    }
}

/* 0 unless the refusal is for the request's time. */
static time_t servers_time(const struct hr_reply *refusal)
{
    char date[64];
    bool is_told = hr_reply_has_code(refusal, "RequestTimeTooSkewed") &&
                   hr_reply_header(refusal, "date", date, sizeof date);
    time_t now = is_told ? hr_curl.getdate(date, NULL) : 0;
    /* A signature's date has four digits for the year. */
    return now > 0 && now < (time_t)1 << 37 ? now : 0;
}

bool hr_s3_relocate(struct hr_object *object, const struct hr_reply *refusal, unsigned *tried)
{
    char region[HR_S3_REGION_SIZE + 1] = "";
    time_t now = servers_time(refusal);
    bool moves_bucket = may_move_bucket(object) && refuses_path_style(object, refusal);
    unsigned lessons = (names_region(refusal, region, sizeof region) ? REGION : 0) |
                       (moves_bucket ? HOST_STYLE : 0) | (now != 0 ? CLOCK : 0);
    lessons &= ~*tried;
    if (lessons == 0) {
        return false;
    }
    *tried |= lessons;
    pthread_mutex_lock(&lock);
    struct hr_s3_place *place = current_place(object);
    if ((lessons & REGION) != 0) {
        set_region(place, region);
    }
    place->is_in_host |= (lessons & HOST_STYLE) != 0;
    place->clock_offset = (lessons & CLOCK) != 0 ? now - time(NULL) : place->clock_offset;
    *slot_of(place->id) = *place;
    pthread_mutex_unlock(&lock);
    return true;
}
