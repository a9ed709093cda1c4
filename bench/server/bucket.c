#include "bucket.h"

#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAX_OBJECTS (1 << 20)
#define PART_ALIGNMENT 64

/* A file, so that the benchmark can map it too and check the uploads. */
static struct {
    pthread_mutex_t lock;
    struct extent whole;
    struct part *parts; /* by offset */
} memory = {.lock = PTHREAD_MUTEX_INITIALIZER};

static struct {
    pthread_mutex_t lock;
    struct object **objects; /* by key */
    size_t count;
} bucket = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* nftw passes nothing of its caller's on. */
static struct {
    size_t folder_length;
    bool maps_files;
} scan;

/* Takes the first gap that fits, and so reuses pages that are there already. */
struct part *part_new(int64_t size)
{
    static _Atomic uint64_t serial;
    struct part *part = allocate(sizeof *part);
    snprintf(part->etag, sizeof part->etag, "\"%032" PRIx64 "\"", ++serial);
    int64_t offset = 0;
    pthread_mutex_lock(&memory.lock);
    struct part **next = &memory.parts;
    for (; *next && (*next)->extent.offset - offset < size; next = &(*next)->next_in_memory) {
        offset = (*next)->extent.offset + (*next)->extent.size;
        offset += -offset & (PART_ALIGNMENT - 1);
    }
    if (size <= memory.whole.size - offset) {
        part->extent =
            (struct extent){memory.whole.file, offset, size, memory.whole.bytes + offset};
        part->next_in_memory = *next;
        *next = part;
    } else {
        free(part);
        part = NULL;
    }
    pthread_mutex_unlock(&memory.lock);
    return part;
}

void part_free(struct part *part)
{
    if (!part) {
        return;
    }
    if (part->extent.file == memory.whole.file) {
        pthread_mutex_lock(&memory.lock);
        struct part **next = &memory.parts;
        while (*next != part) {
            next = &(*next)->next_in_memory;
        }
        *next = part->next_in_memory;
        pthread_mutex_unlock(&memory.lock);
    } else {
        munmap(part->extent.bytes, (size_t)part->extent.size);
        close(part->extent.file);
    }
    free(part);
}

struct object *object_new(const char *key, int part_count)
{
    struct object *object = allocate(sizeof *object);
    object->key = memcpy(allocate(strlen(key) + 1), key, strlen(key));
    object->modified = time(NULL);
    object->parts = (struct part **)allocate((size_t)part_count * sizeof(struct part *));
    object->part_count = part_count;
    object->references = 1;
    return object;
}

void object_release(struct object *object)
{
    if (!object || --object->references > 0) {
        return;
    }
    for (int i = 0; i < object->part_count; i++) {
        part_free(object->parts[i]);
    }
    free((void *)object->parts);
    free(object->key);
    free(object);
}

/* Where the key is, or would go. Needs the lock. */
static size_t locate(const char *key, bool *is_there)
{
    size_t low = 0;
    for (size_t high = bucket.count; low < high;) {
        size_t middle = (low + high) / 2;
        if (strcmp(bucket.objects[middle]->key, key) < 0) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    *is_there = low < bucket.count && strcmp(bucket.objects[low]->key, key) == 0;
    return low;
}

static struct object *refer(const char *key, bool wants_next)
{
    bool is_there;
    pthread_mutex_lock(&bucket.lock);
    size_t at = locate(key, &is_there);
    at += wants_next && is_there;
    struct object *object = (wants_next ? at < bucket.count : is_there) ? bucket.objects[at] : NULL;
    if (object) {
        object->references++;
    }
    pthread_mutex_unlock(&bucket.lock);
    return object;
}

struct object *bucket_find(const char *key)
{
    return refer(key, false);
}

struct object *bucket_next(const char *key)
{
    return refer(key, true);
}

static void replace(const char *key, struct object *object)
{
    bool is_there;
    pthread_mutex_lock(&bucket.lock);
    size_t at = locate(key, &is_there);
    struct object *old = is_there ? bucket.objects[at] : NULL;
    size_t from = at + is_there, to = at + (object != NULL), rest = bucket.count - from;
    if (to + rest > MAX_OBJECTS) {
        fail("too many objects");
    }
    memmove((void *)&bucket.objects[to], (void *)&bucket.objects[from],
            rest * sizeof(struct object *));
    bucket.count = to + rest;
    if (object) {
        bucket.objects[at] = object;
    }
    pthread_mutex_unlock(&bucket.lock);
    object_release(old);
}

void bucket_put(struct object *object)
{
    replace(object->key, object);
}

void bucket_remove(const char *key)
{
    replace(key, NULL);
}

static struct extent map(int file, int64_t size, int protection, int flags, const char *name)
{
    void *bytes = size ? mmap(NULL, (size_t)size, protection, MAP_SHARED | flags, file, 0) : NULL;
    if (file < 0 || bytes == MAP_FAILED) {
        fail(name);
    }
    return (struct extent){file, 0, size, bytes};
}

static int add_file(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)place;
    if (kind != FTW_F || !S_ISREG(status->st_mode)) {
        return 0;
    }
    const char *key = path + scan.folder_length;
    struct object *object = object_new(key + strspn(key, "/"), 1);
    object->size = status->st_size;
    object->modified = status->st_mtime;
    snprintf(object->etag, sizeof object->etag, "\"%016jx%016jx\"", (uintmax_t)status->st_mtime,
             (uintmax_t)status->st_size);
    object->parts[0] = allocate(sizeof(struct part));
    object->parts[0]->extent = map(open(path, O_RDONLY), object->size, PROT_READ,
                                   scan.maps_files ? MAP_POPULATE : 0, path);
    bucket_put(object);
    return 0;
}

void bucket_open(const char *folder, bool maps_files, int64_t warm_size)
{
    int64_t size = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 2;
    int file = memfd_create("uploads", 0);
    if (file < 0 || size <= 0 || ftruncate(file, size) != 0) {
        fail("memfd_create");
    }
    memory.whole = map(file, size, PROT_READ | PROT_WRITE, MAP_NORESERVE, "mmap");
    memset(memory.whole.bytes, 0, (size_t)smaller(warm_size, size));

    bucket.objects = (struct object **)allocate(MAX_OBJECTS * sizeof(struct object *));
    char *path = realpath(folder, NULL);
    scan.folder_length = path ? strlen(path) : 0;
    scan.maps_files = maps_files;
    if (!path || nftw(path, add_file, 16, 0) != 0) {
        fail(folder);
    }
    free(path);
}

static void describe_checksum(FILE *stream, const struct checksum *checksum)
{
    fprintf(stream, "\"header\": \"%s\", \"value\": \"%s\"", checksum->header, checksum->value);
}

void bucket_describe(FILE *stream, const char *key)
{
    struct object *object = bucket_find(key);
    if (!object || object->parts[0]->extent.file != memory.whole.file) {
        fputs("null", stream);
        object_release(object);
        return;
    }
    fprintf(stream, "{\"memory\": \"/proc/%d/fd/%d\", ", getpid(), memory.whole.file);
    describe_checksum(stream, &object->checksum);
    fputs(", \"parts\": [", stream);
    for (int i = 0; i < object->part_count; i++) {
        const struct part *part = object->parts[i];
        fprintf(stream, "%s{\"offset\": %" PRId64 ", \"size\": %" PRId64 ", ", i ? ", " : "",
                part->extent.offset, part->extent.size);
        describe_checksum(stream, &part->checksum);
        fputc('}', stream);
    }
    fputs("]}", stream);
    object_release(object);
}
