#include "remote/stores/s3/checksum.h"

#include <string.h>
#include <strings.h>

#include "base/arith.h"
#include "base/base64.h"
#include "base/location.h"
#include "remote/stores/s3/s3.h"

#define ALGORITHM "x-amz-checksum-algorithm:"
#define SDK_ALGORITHM "x-amz-sdk-checksum-algorithm:"

/* It is of the whole object, and S3 takes no second one beside it. */
static bool has_callers_checksum(const struct hr_object *object)
{
    for (size_t i = 0; i < object->access->headers.count; i++) {
        const char *header = hr_access_header(object->access, i);
        if (hr_starts_with(header, "x-amz-checksum-") && !hr_starts_with(header, ALGORITHM) &&
            !hr_starts_with(header, "x-amz-checksum-mode:") &&
            !hr_starts_with(header, "x-amz-checksum-type:")) {
            return true;
        }
    }
    return false;
}

/* Customers' machines and load balancers have names under amazonaws.com too. */
static bool is_host_of_s3(const char *host)
{
    static const char *const labels[] = {"s3", "s3-fips", "s3-accelerate", "s3-accesspoint"};
    bool has_label = false;
    for (size_t i = 0; i < HR_COUNT_OF(labels); i++) {
        has_label |= hr_has_word(host, ".", labels[i]);
    }
    return has_label &&
           (hr_ends_with(host, ".amazonaws.com") || hr_ends_with(host, ".amazonaws.com.cn"));
}

static bool is_at_aws(const struct hr_object *object)
{
    struct hr_text url = {0};
    object->store->address(object, NULL, &url);
    bool is_aws = false;
    if (!url.has_failed) {
        char *host = url.data + (hr_locate(url.data).host - url.data);
        host[strcspn(host, ":/")] = '\0';
        is_aws = is_host_of_s3(host);
    }
    free(url.data);
    return is_aws;
}

enum hr_crc32_support hr_crc32_support_of(const struct hr_object *object)
{
    const char *named = hr_access_find_header(object->access, ALGORITHM);
    named = named != NULL ? named : hr_access_find_header(object->access, SDK_ALGORITHM);
    if (hr_s3_is_express(object) || (named != NULL && strcasecmp(named, "CRC32") == 0)) {
        return HR_CRC32_REQUIRED;
    }
    return named == NULL && is_at_aws(object) ? HR_CRC32_VERIFIED : HR_CRC32_UNKNOWN;
}

static struct hr_checksum encode(const unsigned char *bytes, size_t count)
{
    struct hr_checksum checksum = {{0}};
    hr_base64_encode(bytes, count, checksum.text);
    return checksum;
}

struct hr_checksum hr_checksum_of_md5(const struct hr_md5 *digest)
{
    return encode((const unsigned char *)digest->words, sizeof digest->words);
}

struct hr_checksum hr_checksum_of_crc32(uint32_t crc)
{
    uint32_t big_endian = __builtin_bswap32(crc);
    return encode((const unsigned char *)&big_endian, sizeof big_endian);
}

void hr_checksum_announce(const struct hr_object *object, enum hr_checksum_kind kind,
                          struct hr_text *headers)
{
    if (kind == HR_CHECKSUM_CRC32 && hr_access_find_header(object->access, ALGORITHM) == NULL) {
        hr_text_add(headers, ALGORITHM "CRC32\n");
    }
}

void hr_checksum_add_headers(const struct hr_object *object, enum hr_checksum_kind kind,
                             const struct hr_checksum *checksum, bool is_part,
                             struct hr_text *headers)
{
    if (kind == HR_CHECKSUM_MD5 && hr_access_find_header(object->access, "content-md5:") == NULL) {
        hr_text_format(headers, "content-md5:%s\n", checksum->text);
    }
    if (kind == HR_CHECKSUM_CRC32 && (is_part || !has_callers_checksum(object))) {
        hr_text_format(headers, "x-amz-checksum-crc32:%s\n", checksum->text);
        /* AWS's reference names this header as the one that satisfies Object Lock. */
        hr_text_add(headers, hr_access_find_header(object->access, SDK_ALGORITHM) == NULL
                                 ? SDK_ALGORITHM "CRC32\n"
                                 : "");
    }
}
