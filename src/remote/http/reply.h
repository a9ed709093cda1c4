/* What a server answered. */
#ifndef HR_REMOTE_HTTP_REPLY_H
#define HR_REMOTE_HTTP_REPLY_H

#include "base/text.h"

#define HR_UNKNOWN UINT64_MAX

/* The room for an ETag or a date, which HTTP calls validators. */
#define HR_VALIDATOR_MAX 256

struct hr_reply {
    unsigned status;            /* 0 before there is one */
    uint64_t length;            /* from Content-Length, or HR_UNKNOWN */
    uint64_t first, end, total; /* from Content-Range; each may be HR_UNKNOWN */
    bool is_chunked;
    uint64_t retry_after; /* in nanoseconds */
    char etag[HR_VALIDATOR_MAX];
    char modified[HR_VALIDATOR_MAX];
    char *target;               /* of a reply to HR_WANT_START: where redirects led, or NULL */
    struct hr_text headers;     /* as they came, unless it is a success that no store reviews */
    struct hr_text text;        /* the start of a body that is not streamed */
    struct hr_text explanation; /* from hr_reply_explain */
};

/* Empties the reply, and frees what it holds. It must be zeroed before the first call. */
void hr_reply_clear(struct hr_reply *reply);

/* Takes the status line or a header. */
void hr_reply_take_line(struct hr_reply *reply, const char *line, size_t length);

/* Copies what fits of a header in `headers`, and joins its repeats with commas. False for none. */
bool hr_reply_header(const struct hr_reply *reply, const char *name, char *value, size_t capacity);

bool hr_reply_is_redirect(const struct hr_reply *reply);
bool hr_reply_is_throttle(const struct hr_reply *reply);
bool hr_reply_is_transient(const struct hr_reply *reply);
bool hr_reply_refuses_keys(const struct hr_reply *reply);

/* Whether the server's code for its refusal is one of `codes`, which spaces separate. */
bool hr_reply_has_code(const struct hr_reply *reply, const char *codes);

/* Notes the server's code, message and request id, less the secrets of a list from secrets.h. */
void hr_reply_explain(struct hr_reply *reply, const struct hr_text *secrets);

/* Sets and returns the error that the reply stands for, with its explanation if it has one. */
int hr_reply_fail(const struct hr_reply *reply);

#endif
