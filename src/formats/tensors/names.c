#include "formats/tensors/names.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/hash.h"
#include "base/location.h"
#include "base/random.h"

#define MAX_SHARD_STEM 128
#define TOKEN_DIGITS 12

/* The low bits of a token are a check on the rest. */
#define CHECK_BITS 12
#define CHECK_MASK ((1U << CHECK_BITS) - 1)

/* The length of the STEM of a file's or an index's name, or 0 if it is neither's. */
static size_t stem_length(const char *name)
{
    const char *suffix = hr_is_index_name(name) ? HR_INDEX_SUFFIX : HR_SAFETENSORS_SUFFIX;
    return hr_ends_with(name, suffix) ? strlen(name) - strlen(suffix) : 0;
}

void hr_rival_name(const char *name, char rival[NAME_MAX + 1])
{
    size_t length = stem_length(name);
    const char *suffix = hr_is_index_name(name) ? HR_SAFETENSORS_SUFFIX : HR_INDEX_SUFFIX;
    if (length == 0 ||
        snprintf(rival, NAME_MAX + 1, "%.*s%s", (int)length, name, suffix) > NAME_MAX) {
        rival[0] = '\0';
    }
}

void hr_shard_prefix(const char *name, char prefix[NAME_MAX + 1])
{
    size_t length = stem_length(name);
    if (length == 0 || length > MAX_SHARD_STEM || !hr_utf8_is_valid(name, false)) {
        name = HR_USUAL_STEM;
        length = strlen(name);
    }
    snprintf(prefix, NAME_MAX + 1, "%.*s-", (int)length, name);
}

void hr_shard_name(const char *prefix, uint64_t token, size_t number, size_t count,
                   char name[NAME_MAX + 1])
{
    snprintf(name, NAME_MAX + 1, "%.*s%0*" PRIx64 "-%05zu-of-%05zu" HR_SAFETENSORS_SUFFIX,
             MAX_SHARD_STEM + 1, prefix, TOKEN_DIGITS, token, number, count);
}

/* Where `text` starts, if it ends at `end`. NULL if it does not, or if `end` is NULL. */
static const char *before_text(const char *name, const char *end, const char *text)
{
    size_t length = strlen(text);
    bool is_there =
        end != NULL && (size_t)(end - name) >= length && memcmp(end - length, text, length) == 0;
    return is_there ? end - length : NULL;
}

/* Where a run of `least` to `most` digits starts, if it ends at `end`. Otherwise NULL. */
static const char *before_digits(const char *name, const char *end, const char *digits,
                                 ptrdiff_t least, ptrdiff_t most)
{
    const char *start = end;
    while (start != NULL && start > name && strchr(digits, start[-1]) != NULL) {
        start--;
    }
    return start != NULL && end - start >= least && end - start <= most ? start : NULL;
}

/* Twelve decimal digits are more likely somebody's date and time, so no token is like that. */
static bool has_letter(uint64_t token)
{
    while (token != 0 && (token & 0xF) < 10) {
        token >>= 4;
    }
    return token != 0;
}

uint64_t hr_shard_token(const char *name)
{
    const char *at = before_text(name, strchr(name, '\0'), HR_SAFETENSORS_SUFFIX);
    at = before_text(name, before_digits(name, at, "0123456789", 5, NAME_MAX), "-of-");
    at = before_text(name, before_digits(name, at, "0123456789", 5, NAME_MAX), "-");
    at = before_digits(name, at, "0123456789abcdef", TOKEN_DIGITS, TOKEN_DIGITS);
    uint64_t token = before_text(name, at, "-") != NULL ? strtoull(at, NULL, 16) : 0;
    return has_letter(token) ? token : HR_NO_TOKEN;
}

static uint64_t check_of(uint64_t token, uint64_t folder_id)
{
    return hr_hash_fold(hr_hash_number(folder_id, token >> CHECK_BITS)) & CHECK_MASK;
}

uint64_t hr_token_new(uint64_t folder_id, bool is_native)
{
    uint64_t token;
    do {
        token = (hr_random() >> (64 - (4 * TOKEN_DIGITS))) & ~(uint64_t)CHECK_MASK;
    } while (!has_letter(token));
    return token | (check_of(token, folder_id) ^ !is_native);
}

bool hr_token_is_native(uint64_t token, uint64_t folder_id)
{
    return token != HR_NO_TOKEN && (token & CHECK_MASK) == check_of(token, folder_id);
}

uint64_t hr_folder_id_of_url(const char *url, size_t length)
{
    uint64_t id = HR_HASH_START;
    const char *end = url + length - (url[length - 1] == '/');
    for (const char *at = hr_locate(url).host; at < end; at++) {
        id = hr_hash_byte(id, (unsigned char)*at);
    }
    return id;
}

uint64_t hr_folder_id_of_path(const char *path)
{
    struct stat status = {0};
    stat(path, &status);
    return hr_hash_number(HR_HASH_START, status.st_ino);
}
