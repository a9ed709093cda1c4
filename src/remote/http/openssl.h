/* The OpenSSL that libcurl uses, as far as Headrace adjusts it. Its objects are opaque here. */
#ifndef HR_REMOTE_HTTP_OPENSSL_H
#define HR_REMOTE_HTTP_OPENSSL_H

#include <stdbool.h>
#include <stddef.h>

/* These values and functions are the same from OpenSSL 1.1.0 on. */
#define HR_SSL_CTRL_SET_VERIFY_CERT_STORE 106
#define HR_X509_V_FLAG_TRUSTED_FIRST 0x8000UL
#define HR_X509_V_FLAG_PARTIAL_CHAIN 0x80000UL

#define HR_OPENSSL_FUNCTIONS(X)                                                                    \
    X(int, BIO_free, void *bio)                                                                    \
    X(void *, BIO_new_file, const char *path, const char *mode)                                    \
    X(void, CRYPTO_free, void *memory, const char *file, int line)                                 \
    X(int, ERR_pop_to_mark, void)                                                                  \
    X(int, ERR_set_mark, void)                                                                     \
    X(int, OPENSSL_sk_num, const void *stack)                                                      \
    X(void *, OPENSSL_sk_value, const void *stack, int index)                                      \
    X(int, PEM_read_bio, void *bio, char **label, char **header, unsigned char **der, long *size)  \
    X(long, SSL_CTX_ctrl, void *context, int command, long number, void *pointer)                  \
    X(void, SSL_CTX_set_cert_verify_callback, void *context, int (*verify)(void *, void *),        \
      void *argument)                                                                              \
    X(void, SSL_CTX_set_default_read_buffer_len, void *context, size_t size)                       \
    X(void, SSL_set_read_ahead, void *connection, int is_on)                                       \
    X(int, X509_NAME_get0_der, const void *name, const unsigned char **der, size_t *size)          \
    X(void *, X509_STORE_CTX_get0_untrusted, const void *check)                                    \
    X(int, X509_STORE_add_cert, void *store, void *certificate)                                    \
    X(void, X509_STORE_free, void *store)                                                          \
    X(int, X509_STORE_load_locations, void *store, const char *file, const char *folder)           \
    X(void *, X509_STORE_new, void)                                                                \
    X(int, X509_STORE_set_flags, void *store, unsigned long flags)                                 \
    X(void, X509_free, void *certificate)                                                          \
    X(void *, X509_get_issuer_name, const void *certificate)                                       \
    X(int, X509_verify_cert, void *check)                                                          \
    X(void *, d2i_X509_AUX, void **certificate, const unsigned char **der, long size)

struct hr_openssl {
#define HR_DECLARE(result, name, ...) result (*(name))(__VA_ARGS__);
    HR_OPENSSL_FUNCTIONS(HR_DECLARE)
#undef HR_DECLARE
    /* What libcurl trusts by default. The folder may be NULL. */
    const char *ca_file;
    const char *ca_folder;
    bool passes_each_record; /* libcurl calls back before it asks for the next TLS record */
};

/* After hr_curl_load. NULL if libcurl has another TLS library, or does not tell its defaults. */
extern const struct hr_openssl *hr_openssl;

#endif
