#include "remote/stores/azure/shared_key.h"

#include <string.h>
#include <strings.h>
#include <time.h>

#include "base/arith.h"
#include "base/base64.h"
#include "base/error.h"
#include "remote/http/digest.h"
#include "remote/http/url.h"

/* In the order in which their values are signed. */
static const char *const standard_headers[] = {"content-encoding:",
                                               "content-language:",
                                               "content-length:",
                                               "content-md5:",
                                               "content-type:",
                                               "date:",
                                               "if-modified-since:",
                                               "if-match:",
                                               "if-none-match:",
                                               "if-unmodified-since:",
                                               "range:"};

int hr_azure_check_key(const struct hr_azure_account *account)
{
    size_t length = strlen(account->key);
    uint8_t key[sizeof account->key];
    size_t size = hr_base64_decode(account->key, length, key);
    explicit_bzero(key, sizeof key);
    size_t digits = ((size * 4) + 2) / 3;
    return size > 0 && length % 4 == 0 && digits + strspn(account->key + digits, "=") == length
               ? hr_curl_load_sha256()
               : hr_fail_argument("Azure's account key is not in base64");
}

/* strftime would name the day and the month in the program's language. */
static void add_date(struct hr_text *headers)
{
    static const char days[][4] = {"Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat"};
    static const char months[][4] = {"Jan", "Feb", "Mar", "Apr", "May", "Jun",
                                     "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"};
    struct tm now;
    gmtime_r(&(time_t){time(NULL)}, &now);
    hr_text_format(headers, "x-ms-date:%s, %02d %s %d %02d:%02d:%02d GMT\n", days[now.tm_wday],
                   now.tm_mday, months[now.tm_mon], now.tm_year + 1900, now.tm_hour, now.tm_min,
                   now.tm_sec);
}

static const char *next_line(const char *line)
{
    return strchr(line, '\n') + 1;
}

/* Adds the text up to the line's end, without spaces around it, and a newline. */
static void add_value(struct hr_text *text, const char *value)
{
    value += strspn(value, " ");
    size_t length = strcspn(value, "\n");
    while (length > 0 && value[length - 1] == ' ') {
        length--;
    }
    hr_text_format(text, "%.*s\n", (int)length, value);
}

static void add_standard_headers(struct hr_text *text, const char *lines)
{
    for (size_t i = 0; i < HR_COUNT_OF(standard_headers); i++) {
        size_t length = strlen(standard_headers[i]);
        const char *line = lines;
        while (*line != '\0' && strncasecmp(line, standard_headers[i], length) != 0) {
            line = next_line(line);
        }
        add_value(text, *line != '\0' ? line + length : "");
    }
}

static bool is_named_before(const char *one, const char *other)
{
    size_t length = strcspn(one, ":");
    size_t other_length = strcspn(other, ":");
    int order = strncmp(one, other, hr_min(length, other_length));
    return order != 0 ? order < 0 : length < other_length;
}

/* By name. There are so few that each is simply searched for. */
static void add_azures_headers(struct hr_text *text, const char *lines)
{
    for (const char *last = ":";;) {
        const char *least = NULL;
        for (const char *line = lines; *line != '\0'; line = next_line(line)) {
            if (hr_starts_with(line, "x-ms-") && is_named_before(last, line) &&
                (least == NULL || is_named_before(line, least))) {
                least = line;
            }
        }
        if (least == NULL) {
            return;
        }
        size_t length = strcspn(least, ":") + 1;
        hr_text_append(text, least, length);
        add_value(text, least + length);
        last = least;
    }
}

/* The path is signed as it is sent, and the parameters unescaped. */
static void add_resource(struct hr_text *text, const char *account, const char *address)
{
    struct hr_location url = hr_locate(address);
    hr_text_format(text, "/%s%.*s", account, (int)(url.path_end - url.path), url.path);
    for (const char *at = NULL; (at = hr_next_parameter(&url, at)) != NULL;) {
        int name_length = (int)strcspn(at, "=");
        const char *value = at + name_length + 1;
        struct hr_text line = {0};
        hr_text_format(&line, "\n%.*s:%.*s", name_length, at, (int)strcspn(value, "&"), value);
        text->has_failed |= line.has_failed || !hr_url_decode(&line, false);
        hr_text_add(text, line.has_failed ? "" : line.data);
        free(line.data);
    }
}

static int add_signature(const struct hr_azure_account *account, const char *text,
                         struct hr_text *headers)
{
    uint8_t key[sizeof account->key];
    size_t size = hr_base64_decode(account->key, strlen(account->key), key);
    struct hr_digest digest;
    int rc = hr_hmac(key, size, text, &digest);
    explicit_bzero(key, sizeof key);
    if (rc == 0) {
        char signature[HR_BASE64_SIZE(sizeof digest.bytes)];
        hr_base64_encode(digest.bytes, sizeof digest.bytes, signature);
        hr_text_format(headers, "authorization:SharedKey %s:%s\n", account->name, signature);
    }
    return rc;
}

int hr_azure_sign(const struct hr_azure_account *account, const char *url, struct hr_text *headers)
{
    add_date(headers);
    int rc = hr_text_check(headers);
    if (rc != 0) {
        return rc;
    }
    struct hr_text text = {0};
    hr_text_add(&text, "GET\n");
    add_standard_headers(&text, headers->data);
    add_azures_headers(&text, headers->data);
    add_resource(&text, account->name, url);
    rc = hr_text_check(&text);
    rc = rc != 0 ? rc : add_signature(account, text.data, headers);
    free(text.data);
    return rc;
}
