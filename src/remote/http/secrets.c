#include "remote/http/secrets.h"

#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/base64.h"
#include "remote/http/url.h"

/* Anything shorter would match ordinary words, and can be guessed anyway. */
#define SHORTEST_SECRET 4

/* A server may cut a secret short, so this many of its bytes in a row count as all of it. */
#define TELLING_PART 16

#define SIGNATURE_DIGITS 64

/* Bounds the work for a text that is mostly spaces or secrets. */
#define MAX_READ (16 * HR_KIB)

/* An echo is checked word by word, so a secret is listed that way too. */
static void add_pieces(struct hr_text *secrets, const char *at, const char *separators)
{
    while (*at != '\0') {
        size_t length = strcspn(at, separators);
        if (length >= SHORTEST_SECRET) {
            hr_text_append(secrets, at, length);
            hr_text_add(secrets, "\n");
        }
        at += length + (at[length] != '\0');
    }
}

void hr_secrets_add_keys(struct hr_text *secrets, const hr_credentials *keys)
{
    add_pieces(secrets, keys->access_key_id, " ");
    add_pieces(secrets, keys->secret_access_key, " ");
    add_pieces(secrets, keys->session_token, " ");
}

/* libcurl sends a URL's user and password in base64. */
static void add_base64(struct hr_text *secrets, const struct hr_text *plain)
{
    char *coded = malloc(HR_BASE64_SIZE(plain->length));
    secrets->has_failed |= coded == NULL;
    if (coded != NULL) {
        hr_base64_encode(plain->data, plain->length, coded);
        add_pieces(secrets, coded, "=");
    }
    free(coded);
}

static void add_escaped(struct hr_text *secrets, const char *start, size_t length, bool is_login)
{
    struct hr_text text = {0};
    hr_text_append(&text, start, length);
    secrets->has_failed |= text.has_failed;
    if (text.length > 0) {
        add_pieces(secrets, text.data, is_login ? ": " : " ");
        hr_url_decode(&text, false);
        add_pieces(secrets, text.data, is_login ? ": \n" : " \n");
    }
    if (text.length > 0 && is_login) {
        add_base64(secrets, &text);
    }
    free(text.data);
}

void hr_secrets_add_url(struct hr_text *secrets, const char *text, const char *parameters)
{
    if (text == NULL) {
        return;
    }
    struct hr_location url = hr_locate(text);
    if (url.host > url.authority) {
        add_escaped(secrets, url.authority, (size_t)(url.host - 1 - url.authority), true);
    }
    for (const char *at = NULL; (at = hr_next_parameter(&url, at)) != NULL;) {
        size_t length = strcspn(at, "&#");
        const char *equals = memchr(at, '=', length);
        const char *value = equals != NULL ? equals + 1 : at;
        if (parameters == NULL || memmem(parameters, strlen(parameters), at, length) == NULL) {
            add_escaped(secrets, value, (size_t)(at + length - value), false);
        }
    }
}

void hr_secrets_add_header(struct hr_text *secrets, const char *line)
{
    static const char *const harmless[] = {
        "Accept-Encoding:",
        "Range:",
        "content-type:",
        "host:",
        "if-match:",
        "if-none-match:",
        "x-amz-acl:",
        "x-amz-checksum-algorithm:",
        "x-amz-content-sha256:",
        "x-amz-date:",
        "x-amz-expected-bucket-owner:",
        "x-amz-object-lock-mode:",
        "x-amz-request-payer:",
        "x-amz-sdk-checksum-algorithm:",
        "x-amz-server-side-encryption:",
        "x-amz-server-side-encryption-customer-algorithm:",
        "x-amz-storage-class:",
        "x-ms-date:",
        "x-ms-version:",
        /* Its key is listed with the others, and its signature is known by its form. */
        "authorization:AWS4-HMAC-SHA256 ",
    };
    for (size_t i = 0; i < HR_COUNT_OF(harmless); i++) {
        if (hr_starts_with(line, harmless[i])) {
            return;
        }
    }
    const char *value = strchrnul(line, ':');
    value += *value != '\0';
    value += hr_starts_with(value, "Bearer ") ? strlen("Bearer ") : 0;
    add_pieces(secrets, value, " ;,=\"");
}

static bool holds_part_of(const char *word, size_t length, const char *secret, size_t size)
{
    size_t part = hr_min(size, TELLING_PART);
    for (size_t at = 0; at + part <= length; at++) {
        if (memmem(secret, size, word + at, part) != NULL) {
            return true;
        }
    }
    return false;
}

static bool holds_secret(const struct hr_text *secrets, const struct hr_text *word)
{
    for (size_t at = 0; at < word->length; at++) {
        if (strspn(word->data + at, "0123456789abcdef") >= SIGNATURE_DIGITS) {
            return true;
        }
    }
    for (size_t at = 0, size; at < secrets->length; at += size + 1) {
        size = strcspn(secrets->data + at, "\n");
        if (holds_part_of(word->data, word->length, secrets->data + at, size)) {
            return true;
        }
    }
    return false;
}

static bool must_hide(const struct hr_text *secrets, const struct hr_text *word)
{
    struct hr_text decoded = {0};
    hr_text_append(&decoded, word->data, word->length);
    bool is_hidden = secrets->has_failed || word->has_failed || decoded.has_failed ||
                     holds_secret(secrets, word) || !hr_url_decode(&decoded, false) ||
                     holds_secret(secrets, &decoded);
    free(decoded.data);
    return is_hidden;
}

/* 0 for a space, a bad byte, a control character, or a mark that breaks or reverses a line. */
static size_t visible_length(const char *at)
{
    const unsigned char *bytes = (const unsigned char *)at;
    size_t length = bytes[0] > ' ' && bytes[0] != 0x7F ? hr_utf8_length(at) : 0;
    bool is_control = length == 2 && bytes[0] == 0xC2 && bytes[1] < 0xA0;
    bool is_mark = length == 3 && bytes[0] == 0xE2 &&
                   ((bytes[1] == 0x80 && bytes[2] >= 0xA8 && bytes[2] <= 0xAE) ||
                    (bytes[1] == 0x81 && bytes[2] >= 0xA6 && bytes[2] <= 0xA9));
    return is_control || is_mark ? 0 : length;
}

/* Replaces `word` with the one at `at`, less any query, and returns its end. */
static const char *take_word(const char *at, struct hr_text *word)
{
    size_t length = 0;
    for (size_t step; length < HR_KIB && (step = visible_length(at + length)) > 0;) {
        length += step;
    }
    const char *query = memchr(at, '?', length);
    bool has_query = query != NULL && memchr(query, '=', (size_t)(at + length - query)) != NULL;
    word->length = 0;
    hr_text_append(word, at, has_query ? (size_t)(query - at) : length);
    at += length;
    for (size_t step; (step = visible_length(at)) > 0;) {
        at += step;
    }
    return length > 0 ? at : at + 1;
}

void hr_secrets_censor(const struct hr_text *secrets, const char *words, size_t most,
                       struct hr_text *shown)
{
    size_t start = shown->length;
    struct hr_text word = {0};
    for (const char *at = words; *at != '\0' && (size_t)(at - words) < MAX_READ;) {
        at = take_word(at, &word);
        if (word.length == 0) {
            continue;
        }
        const char *text = must_hide(secrets, &word) ? "***" : word.data;
        hr_text_add(shown, shown->length > start ? " " : "");
        size_t room = most - hr_min(most, shown->length - start);
        size_t length = hr_min(strlen(text), room);
        while ((text[length] & 0xC0) == 0x80) {
            length--;
        }
        hr_text_append(shown, text, length);
        if (text[length] != '\0') {
            hr_text_add(shown, "...");
            break;
        }
    }
    free(word.data);
}
