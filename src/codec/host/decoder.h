/* Decodes one whole stream in host memory. Everything here is thread-safe. */
#ifndef HR_CODEC_HOST_DECODER_H
#define HR_CODEC_HOST_DECODER_H

#include "codec/coded.h"

/* Loads the codec's library, or gives -ELIBACC. */
int hr_host_decoder_load(hr_codec codec);

/*
 * Only after that has succeeded, and for sizes up to HR_MAX_HOST_CODED_SIZE. Damage is no error,
 * but sets the fault. Errors: -ENOMEM.
 */
int hr_host_decode(hr_codec codec, struct hr_coded *stream);

/* Such as "Zstd"; static. */
const char *hr_codec_title(hr_codec codec);

#define HR_SIGNATURE_SIZE 4

/* Names the format that a stream's first bytes are the sign of; NULL for none or for `codec`. */
const char *hr_other_format(hr_codec codec, const char start[HR_SIGNATURE_SIZE]);

/* Says what is wrong with a stream, which it calls "it"; static. */
const char *hr_fault_clause(enum hr_fault fault);

#endif
