/*
 * An exchange is one operation on a server, with all its redirects and retries. An attempt is one
 * HTTP request of an exchange. A client drives them; see client.h.
 */
#ifndef HR_REMOTE_HTTP_EXCHANGE_H
#define HR_REMOTE_HTTP_EXCHANGE_H

#include "base/arith.h"
#include "base/error.h"
#include "base/list.h"
#include "base/settings.h"
#include "remote/http/curl.h"
#include "remote/http/keyring.h"
#include "remote/http/object.h"

/* Less than this in a timeout counts as silence. TLS hands bytes over in records of this size. */
#define HR_LEAST_PROGRESS (16 * HR_KIB)

/* From a store's `review`. */
#define HR_ASK_AGAIN 1

enum hr_want {
    HR_WANT_TEXT,  /* any success, with its body of up to 8 MiB in the reply's text */
    HR_WANT_START, /* the bytes before `end` in the reply's text, even if ranges are ignored */
    HR_WANT_RANGE  /* exactly `offset` to `end` of the open version, streamed to `take` */
};

enum hr_exchange_state {
    HR_EXCHANGE_PAUSED,
    HR_EXCHANGE_SENT,
    HR_EXCHANGE_SUCCEEDED,
    HR_EXCHANGE_FAILED,
    HR_EXCHANGE_YIELDED
};

/* Zero at first, but for the owner's fields. It must stay where it is while it is on a client. */
struct hr_exchange {
    /* Set by the owner. */
    struct hr_object *object;
    const struct hr_settings *settings;
    const char *method;     /* NULL for GET */
    const char *parameters; /* an escaped query, or NULL */
    enum hr_want want;
    uint64_t offset; /* of the next byte to take */
    uint64_t end;
    int (*take)(struct hr_exchange *exchange, const char *bytes, size_t count);
    uint64_t body_size;
    const char *headers; /* NULL, or lines of "name:value\n", with the name in lower case */
    /* Supplies the body, or is NULL if there is none. A retry asks for the same bytes again. */
    int (*give)(struct hr_exchange *exchange, uint64_t position, char *bytes, size_t count);
    /* Optional. Called when the server is too busy; true ends the exchange instead of a retry. */
    bool (*yields)(struct hr_exchange *exchange);

    /* Results. */
    enum hr_exchange_state state;
    struct hr_reply reply; /* the last reply; the owner frees it with hr_reply_clear */
    struct hr_saved_error error;
    bool is_owners_fault;   /* the error is from `take` or `give` */
    bool may_have_arrived;  /* an attempt was sent whole, and its outcome is not known */
    uint64_t progressed_at; /* when it started, or last took or gave bytes */
    unsigned requests;
    unsigned retries;

    /* Private to this folder, and to a store's `prepare` and `review`. */
    struct hr_list link;
    struct hr_key_claim claim;
    struct hr_key_claim session_claim;
    char *redirect; /* the next attempt's URL, or NULL for the object's own address */
    unsigned redirects;

    /* Reset whenever `gained` reaches HR_LEAST_PROGRESS bytes. */
    uint64_t gained;
    unsigned failures;
    unsigned silences;
    unsigned short_ranges;
    bool has_renewed_keys;

    unsigned relocations; /* the marks of the store's hook */
    bool is_on_shortcut;
    bool avoids_shortcut;
    uint64_t limited_at; /* when a rate limit last refused it */
    uint64_t resume_at;
    uint64_t heard_at; /* the timeout runs from here */
    struct hr_attempt {
        CURL *handle;
        struct curl_slist *headers;
        struct hr_text url;
        struct hr_text secrets; /* see secrets.h */
        bool is_head;           /* it asks only where the bytes are */
        bool omits_range;
        bool decodes;     /* a Content-Encoding is undone */
        bool has_headers; /* the reply's headers have ended */
        bool is_judged;
        bool is_accepted;
        bool is_repeated; /* the store's review wants another attempt */
        bool has_enough;  /* the rest of the reply is not needed */
        bool reads_ahead;
        uint64_t *arrivals; /* that of its hr_sockets, or NULL without TLS */
        int socket_error;
        unsigned spins; /* libcurl's reports of traffic, in this run of the client */
        size_t header_size;
        uint64_t answered_at; /* when the headers ended */
        uint64_t unheard;     /* bytes of a range that have not yet moved heard_at */
        uint64_t given;
        uint64_t sent;
        uint64_t position; /* of the body's next byte: in the object for a range */
        uint64_t body_end;
        char curl_message[CURL_ERROR_SIZE];
    } attempt;
};

static inline bool hr_exchange_is_over(const struct hr_exchange *exchange)
{
    return exchange->state >= HR_EXCHANGE_SUCCEEDED;
}

/* The rest are for the client. */

/* Makes libcurl's handle. Returns 0, HR_KEYS_PENDING or an error. */
int hr_attempt_begin(struct hr_exchange *exchange, long buffer_size);
void hr_attempt_end(struct hr_exchange *exchange);

/* Gives a refusal its explanation, without anything secret that the server may have echoed. */
void hr_attempt_explain(struct hr_exchange *exchange);

/* libcurl's callbacks for a reply. */
size_t hr_attempt_take_header(char *line, size_t size, size_t count, void *argument);
size_t hr_attempt_take_body(char *bytes, size_t size, size_t count, void *argument);

/* Saves the calling thread's error as one from `take` or `give`. */
void hr_attempt_blame_owner(struct hr_exchange *exchange);

/* Decides once whether the reply is what was asked for. An error is saved, and is final. */
int hr_attempt_judge(struct hr_exchange *exchange);

/* Ends the attempt, whose handle has left the client. The exchange is then paused or over. */
void hr_exchange_settle(struct hr_exchange *exchange, CURLcode result);

/* Ends the exchange with the calling thread's error. */
void hr_exchange_fail(struct hr_exchange *exchange);

#endif
