#include "formats/tensors/json.h"

#include <stdio.h>
#include <string.h>

#define MAX_DEPTH 128
#define DIGITS "0123456789"

static const char escape_letters[] = "\"\\/bfnrt";
static const char escaped[] = "\"\\/\b\f\n\r\t";

/* Reads \uXXXX, or gives -1. */
static int32_t take_code_unit(struct hr_scanner *json)
{
    const char *at = json->at;
    if (at[0] != '\\' || at[1] != 'u') {
        return -1;
    }
    int32_t unit = 0;
    for (int i = 2; i < 6; i++) {
        char letter = (char)(at[i] | 0x20);
        bool is_digit = at[i] >= '0' && at[i] <= '9';
        if (!is_digit && (letter < 'a' || letter > 'f')) {
            return -1;
        }
        unit = (unit * 16) + (is_digit ? at[i] - '0' : letter - 'a' + 10);
    }
    json->at += 6;
    return unit;
}

/* Returns the character, or -1. */
static int32_t take_escape(struct hr_scanner *json)
{
    const char *letter = json->at[1] != '\0' ? strchr(escape_letters, json->at[1]) : NULL;
    if (letter != NULL) {
        json->at += 2;
        return escaped[letter - escape_letters];
    }
    int32_t high = take_code_unit(json);
    if (high < 0xD800 || high >= 0xE000) {
        return high;
    }
    int32_t low = high < 0xDC00 ? take_code_unit(json) : -1;
    return low >= 0xDC00 && low < 0xE000 ? 0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00) : -1;
}

const char *hr_json_string(struct hr_scanner *json)
{
    if (!hr_scan_expect(json, '"', "a string was expected")) {
        return "";
    }
    char *string = json->at;
    char *out = string;
    while (*json->at != '"') {
        if (*json->at == '\\') {
            int32_t code = take_escape(json);
            if (code < 0) {
                hr_scan_fail(json, "a string has a bad escape");
                return "";
            }
            out = hr_utf8_put(out, (uint32_t)code);
            continue;
        }
        size_t length = (unsigned char)*json->at < ' ' ? 0 : hr_utf8_length(json->at);
        if (length == 0) {
            hr_scan_fail(json, "a string has a control character, or is not UTF-8");
            return "";
        }
        while (length-- > 0) {
            *out++ = *json->at++;
        }
    }
    json->at++;
    *out = '\0';
    return string;
}

const char *hr_json_key(struct hr_scanner *json, size_t index)
{
    if ((index == 0 && !hr_scan_expect(json, '{', "a JSON object was expected")) ||
        hr_scan_take(json, '}') ||
        (index > 0 && !hr_scan_expect(json, ',', "a comma or a closing brace was expected"))) {
        return NULL;
    }
    const char *key = hr_json_string(json);
    return hr_scan_expect(json, ':', "a colon was expected") ? key : NULL;
}

bool hr_json_has_element(struct hr_scanner *json, size_t index)
{
    if ((index == 0 && !hr_scan_expect(json, '[', "an array was expected")) ||
        hr_scan_take(json, ']')) {
        return false;
    }
    return index == 0 || hr_scan_expect(json, ',', "a comma or a closing bracket was expected");
}

static void skip_number(struct hr_scanner *json)
{
    char *at = json->at + (*json->at == '-');
    size_t digits = *at == '0' ? 1 : strspn(at, DIGITS);
    at += digits;
    if (digits > 0 && *at == '.') {
        digits = strspn(++at, DIGITS);
        at += digits;
    }
    if (digits > 0 && (*at == 'e' || *at == 'E')) {
        at += at[1] == '+' || at[1] == '-' ? 2 : 1;
        digits = strspn(at, DIGITS);
        at += digits;
    }
    if (digits == 0) {
        hr_scan_fail(json, "a JSON value was expected");
    } else {
        json->at = at;
    }
}

static void skip_value(struct hr_scanner *json, int depth)
{
    char first = hr_scan_peek(json);
    if (depth > MAX_DEPTH) {
        hr_scan_fail(json, "it is nested more than 128 deep");
    } else if (first == '"') {
        hr_json_string(json);
    } else if (first == '{') {
        for (size_t i = 0; hr_json_key(json, i) != NULL; i++) {
            skip_value(json, depth + 1);
        }
    } else if (first == '[') {
        for (size_t i = 0; hr_json_has_element(json, i); i++) {
            skip_value(json, depth + 1);
        }
    } else if (!hr_scan_take_word(json, "true") && !hr_scan_take_word(json, "false") &&
               !hr_scan_take_word(json, "null")) {
        skip_number(json);
    }
}

void hr_json_skip(struct hr_scanner *json)
{
    skip_value(json, 1);
}

static bool needs_escape(char byte)
{
    return (unsigned char)byte < ' ' || byte == '"' || byte == '\\' || byte == '\xC0';
}

void hr_json_add_string(struct hr_text *text, const char *string)
{
    hr_text_add(text, "\"");
    while (*string != '\0') {
        size_t plain = 0;
        while (!needs_escape(string[plain])) {
            plain++;
        }
        hr_text_append(text, string, plain);
        string += plain;
        if (*string == '\0') {
            break;
        }
        bool is_nul = *string == '\xC0';
        const char *known = strchr(escaped, *string);
        char escape[8];
        if (known != NULL) {
            snprintf(escape, sizeof escape, "\\%c", escape_letters[known - escaped]);
        } else {
            snprintf(escape, sizeof escape, "\\u%04x", is_nul ? 0 : (unsigned char)*string);
        }
        hr_text_add(text, escape);
        string += is_nul ? 2 : 1;
    }
    hr_text_add(text, "\"");
}
