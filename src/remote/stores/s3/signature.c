#include "remote/stores/s3/signature.h"

#include <stdio.h>
#include <string.h>

#include "base/arith.h"
#include "base/error.h"
#include "base/location.h"
#include "base/text.h"
#include "remote/http/digest.h"

#define ALGORITHM "AWS4-HMAC-SHA256"

/* A body's checksum is signed in its place. */
#define PAYLOAD "UNSIGNED-PAYLOAD"

/* Runs of spaces count as one, and those at the end as none. */
static void add_canonical_header(struct hr_text *text, const char *line)
{
    for (const char *at = line; *at != '\n' && *at != '\0'; at++) {
        if (*at != ' ' || strchr(" \n", at[1]) == NULL) {
            hr_text_append(text, at, 1);
        }
    }
    hr_text_add(text, "\n");
}

static int compare_names(const void *a, const void *b)
{
    const char *one = *(const char *const *)a;
    const char *other = *(const char *const *)b;
    size_t length = strcspn(one, ":");
    size_t other_length = strcspn(other, ":");
    int order = strncmp(one, other, length < other_length ? length : other_length);
    return order != 0 ? order : (length > other_length) - (length < other_length);
}

/* S3 wants these signed, and proxies may change the others. */
static bool is_signed(const char *line)
{
    static const char *const starts[] = {"host:", "content-md5:", "content-type:", "x-amz-"};
    for (size_t i = 0; i < HR_COUNT_OF(starts); i++) {
        if (hr_starts_with(line, starts[i])) {
            return true;
        }
    }
    return false;
}

static int add_signed_headers(const char *headers, struct hr_text *canonical, struct hr_text *names)
{
    /* Each line has at least a letter, a colon and a newline. */
    const char **lines = (const char **)calloc((strlen(headers) / 3) + 1, sizeof *lines);
    if (lines == NULL) {
        return hr_fail_no_memory();
    }
    size_t count = 0;
    for (const char *line = headers; *line != '\0'; line = strchr(line, '\n') + 1) {
        if (is_signed(line)) {
            lines[count++] = line;
        }
    }
    qsort((void *)lines, count, sizeof *lines, compare_names);
    for (size_t i = 0; i < count; i++) {
        add_canonical_header(canonical, lines[i]);
        hr_text_add(names, i > 0 ? ";" : "");
        hr_text_append(names, lines[i], strcspn(lines[i], ":"));
    }
    free((void *)lines);
    return hr_text_check(names);
}

static int digest_request(const struct hr_signing *request, const char *headers,
                          struct hr_text *names, struct hr_hex_digest *digest)
{
    struct hr_location url = hr_locate(request->url);
    const char *query = url.path_end + (*url.path_end == '?');
    struct hr_text canonical = {0};
    hr_text_format(&canonical, "%s\n%.*s\n%s\n", request->method, (int)(url.path_end - url.path),
                   url.path, query);
    int rc = add_signed_headers(headers, &canonical, names);
    if (rc == 0) {
        hr_text_format(&canonical, "\n%s\n" PAYLOAD, names->data);
        rc = hr_text_check(&canonical);
    }
    if (rc == 0) {
        *digest = hr_digest_of_text(canonical.data);
    }
    free(canonical.data);
    return rc;
}

static const char *service_of(const struct hr_signing *request)
{
    return request->is_express ? "s3express" : "s3";
}

/* Each step's result is the key of the next. */
static int sign_text(const struct hr_signing *request, const char *day, const char *text,
                     struct hr_digest *digest)
{
    char secret[sizeof request->keys->secret_access_key + 4];
    snprintf(secret, sizeof secret, "AWS4%s", request->keys->secret_access_key);
    const char *const steps[] = {request->region, service_of(request), "aws4_request", text};
    int rc = hr_hmac(secret, strlen(secret), day, digest);
    for (size_t i = 0; rc == 0 && i < HR_COUNT_OF(steps); i++) {
        rc = hr_hmac(digest->bytes, sizeof digest->bytes, steps[i], digest);
    }
    return rc;
}

static int add_authorization(const struct hr_signing *request, const char *moment,
                             const char *names, const char *digest, struct hr_text *headers)
{
    char day[9];
    char scope[128];
    char to_sign[512];
    snprintf(day, sizeof day, "%.8s", moment);
    snprintf(scope, sizeof scope, "%s/%.64s/%s/aws4_request", day, request->region,
             service_of(request));
    snprintf(to_sign, sizeof to_sign, ALGORITHM "\n%s\n%s\n%s", moment, scope, digest);
    struct hr_digest signed_text;
    int rc = sign_text(request, day, to_sign, &signed_text);
    if (rc != 0) {
        return rc;
    }
    hr_text_format(headers,
                   "authorization:" ALGORITHM " Credential=%s/%s, SignedHeaders=%s, Signature=%s\n",
                   request->keys->access_key_id, scope, names, hr_digest_to_hex(signed_text).text);
    return hr_text_check(headers);
}

int hr_sign(const struct hr_signing *request, struct hr_text *headers)
{
    char moment[sizeof "20260101T000000Z"];
    struct tm fields;
    strftime(moment, sizeof moment, "%Y%m%dT%H%M%SZ", gmtime_r(&request->now, &fields));
    struct hr_location url = hr_locate(request->url);
    const char *token = request->keys->session_token;
    hr_text_format(headers, "host:%.*s\n", (int)(url.path - url.host), url.host);
    hr_text_format(headers, "x-amz-content-sha256:" PAYLOAD "\nx-amz-date:%s\n", moment);
    if (*token != '\0') {
        hr_text_format(headers, "x-amz-%s-token:%s\n",
                       request->is_in_session ? "s3session" : "security", token);
    }
    struct hr_text names = {0};
    struct hr_hex_digest digest;
    int rc = hr_curl_load_sha256();
    rc = rc < 0 ? rc : hr_text_check(headers);
    rc = rc != 0 ? rc : digest_request(request, headers->data, &names, &digest);
    rc = rc != 0 ? rc : add_authorization(request, moment, names.data, digest.text, headers);
    free(names.data);
    return rc;
}
