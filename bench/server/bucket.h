/* The objects: a folder's files, and uploads, which stay in memory. All calls are thread-safe. */
#ifndef BENCH_BUCKET_H
#define BENCH_BUCKET_H

#include <stdio.h>
#include <time.h>

#include "link.h"

/* What the client sent. The server computes none, so that no client waits for its hashing. */
struct checksum {
    char header[32]; /* in lower case, or empty */
    char value[96];
};

struct part {
    struct extent extent;
    char etag[40];
    struct checksum checksum;
    struct part *next_in_memory;
};

struct object {
    char *key;
    char etag[48];
    time_t modified;
    int64_t size;
    struct checksum checksum; /* of the whole of a multipart upload */
    struct part **parts;      /* some are NULL while an upload is open */
    int part_count;
    _Atomic int references;
};

/* Takes the files that the folder has now. Touches `warm_size` bytes of the memory for uploads, and
 * with `maps_files` the files' pages, so that the first client pays for no page faults. */
void bucket_open(const char *folder, bool maps_files, int64_t warm_size);

/* NULL if the memory for uploads is full. */
struct part *part_new(int64_t size);
void part_free(struct part *part);

/* The caller has one reference. */
struct object *object_new(const char *key, int part_count);
void object_release(struct object *object);

/* Both return a reference, or NULL. bucket_next finds the first key after the given one. */
struct object *bucket_find(const char *key);
struct object *bucket_next(const char *key);
/* Takes the caller's reference. */
void bucket_put(struct object *object);
/* Leaves the folder's file as it is. */
void bucket_remove(const char *key);

/* Prints JSON: null, or where an upload's parts lie, with the checksums that came with them. */
void bucket_describe(FILE *stream, const char *key);

#endif
