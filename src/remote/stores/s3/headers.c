#include "remote/stores/s3/headers.h"

#include <string.h>

#include "base/arith.h"
#include "base/base64.h"
#include "base/error.h"
#include "remote/stores/s3/checksum.h"

#define CUSTOMER "x-amz-server-side-encryption-customer-"
#define KEY_SIZE 32

enum operation {
    GET = 1 << 0,
    LIST = 1 << 1,
    PUT = 1 << 2, /* of a whole object */
    CREATE = 1 << 3,
    PART = 1 << 4,
    COMPLETE = 1 << 5,
    ABORT = 1 << 6,
    DELETE = 1 << 7,
    SESSION = 1 << 8,
    ALL = (1 << 9) - 1
};

/* From S3's service model. The first row that starts a line counts; other lines go everywhere. */
static const struct rule {
    const char *start;
    unsigned operations;
} rules[] = {
    {CUSTOMER, GET | PUT | CREATE | PART | COMPLETE},
    {"x-amz-server-side-encryption", PUT | CREATE},
    {"x-amz-object-lock-", PUT | CREATE},
    {"x-amz-acl:", PUT | CREATE},
    {"x-amz-grant-", PUT | CREATE},
    {"x-amz-storage-class:", PUT | CREATE},
    {"x-amz-tagging:", PUT | CREATE},
    {"x-amz-meta-", PUT | CREATE},
    {"x-amz-website-redirect-location:", PUT | CREATE},
    {"cache-control:", PUT | CREATE},
    {"content-disposition:", PUT | CREATE},
    {"content-encoding:", PUT | CREATE},
    {"content-language:", PUT | CREATE},
    {"content-type:", PUT | CREATE},
    {"expires:", PUT | CREATE},
    {"x-amz-request-payer:", ALL & ~SESSION},
    {"x-amz-expected-bucket-owner:", ALL & ~SESSION},
    {"x-amz-create-session-mode:", SESSION},
    {"x-amz-optional-object-attributes:", LIST},
    {"x-amz-bypass-governance-retention:", DELETE},
    {"x-amz-mfa:", DELETE},
    {"x-amz-if-match-initiated-time:", ABORT},
    {"x-amz-if-match-", DELETE},
    {"x-amz-write-offset-bytes:", PUT},
    {"x-amz-mp-object-size:", COMPLETE},
    /* A write takes no other value, and on a read this one would fail for any object. */
    {"if-none-match:*", PUT | COMPLETE},
    {"if-none-match:", GET | PUT | COMPLETE},
    {"if-match:", GET | PUT | COMPLETE | DELETE},
    {"if-modified-since:", GET},
    {"if-unmodified-since:", GET},
    {"x-amz-checksum-mode:", GET},
    {"x-amz-checksum-algorithm:", CREATE},
    {"x-amz-checksum-type:", CREATE | COMPLETE},
    /* The caller's checksum is of the whole object, so no part has it. */
    {"x-amz-checksum-", PUT | COMPLETE},
    {"x-amz-sdk-checksum-algorithm:", PUT | PART},
    {"content-md5:", PUT | PART},
    {"", ALL},
};

static enum operation operation_of(const char *method, const char *parameters)
{
    bool has_query = parameters != NULL && *parameters != '\0';
    if (strcmp(method, "PUT") == 0) {
        return has_query ? PART : PUT;
    }
    if (strcmp(method, "DELETE") == 0) {
        return has_query ? ABORT : DELETE;
    }
    if (!has_query) {
        return GET;
    }
    if (strcmp(method, "POST") == 0) {
        return hr_starts_with(parameters, "uploads=") ? CREATE : COMPLETE;
    }
    return hr_starts_with(parameters, "session=") ? SESSION : LIST;
}

void hr_s3_add_headers(const struct hr_object *object, const char *method, const char *parameters,
                       struct hr_text *headers)
{
    enum operation operation = operation_of(method, parameters);
    for (size_t i = 0; i < object->access->headers.count; i++) {
        const char *line = hr_access_header(object->access, i);
        const struct rule *rule = rules;
        while (!hr_starts_with(line, rule->start)) {
            rule++;
        }
        if ((rule->operations & operation) != 0) {
            hr_text_format(headers, "%s\n", line);
        }
    }
    if (object->access->options[HR_ACCESS_REQUESTER_PAYS] != NULL && operation != SESSION &&
        hr_access_find_header(object->access, "x-amz-request-payer:") == NULL) {
        hr_text_add(headers, "x-amz-request-payer:requester\n");
    }
}

void hr_s3_drop_conditions(hr_remote *access)
{
    static const char *const names[] = {"if-match",
                                        "if-none-match",
                                        "if-modified-since",
                                        "if-unmodified-since",
                                        "content-md5",
                                        "x-amz-checksum-crc32",
                                        "x-amz-checksum-crc32c",
                                        "x-amz-checksum-crc64nvme",
                                        "x-amz-checksum-sha1",
                                        "x-amz-checksum-sha256"};
    for (size_t i = 0; i < HR_COUNT_OF(names); i++) {
        hr_remote_set_header(access, names[i], NULL);
    }
}

static int add_digest_of_key(hr_remote *access, const char *text)
{
    uint8_t key[KEY_SIZE + 1];
    size_t length = HR_BASE64_SIZE(KEY_SIZE) - 1;
    if (strlen(text) != length || hr_base64_decode(text, length, key) != KEY_SIZE) {
        return hr_fail_argument("the header " CUSTOMER "key must be 32 bytes in base64");
    }
    struct hr_md5 digest = hr_md5_start();
    hr_md5_finish(&digest, (const char *)key, KEY_SIZE);
    explicit_bzero(key, sizeof key);
    return hr_remote_set_header(access, CUSTOMER "key-md5", hr_checksum_of_md5(&digest).text);
}

int hr_s3_complete_headers(hr_remote *access)
{
    const char *key = hr_access_find_header(access, CUSTOMER "key:");
    int rc = 0;
    if (key != NULL && hr_access_find_header(access, CUSTOMER "key-md5:") == NULL) {
        rc = add_digest_of_key(access, key);
    }
    if (rc == 0 && key != NULL && hr_access_find_header(access, CUSTOMER "algorithm:") == NULL) {
        rc = hr_remote_set_header(access, CUSTOMER "algorithm", "AES256");
    }
    return rc;
}
