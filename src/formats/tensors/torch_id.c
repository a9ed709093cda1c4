/*
 * PyTorch mixes the names' std::hash values in the order of a std::unordered_set. So this models
 * that hash and that order, as libstdc++ has them. Nothing checks the id on loading: the model only
 * makes our files equal to PyTorch's.
 */
#include "formats/tensors/torch_id.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/error.h"

#define MURMUR_SEED 0xC70F6907U
#define MURMUR_FACTOR UINT64_C(0xC6A4A7935BD1E995)

/* A set takes the next of these when it has as many members as buckets. */
static const size_t bucket_counts[] = {13,     29,     59,      127,     257,     541,     1109,
                                       2357,   5087,   10273,   20753,   42043,   85229,   172933,
                                       351061, 712697, 1447153, 2938679, 5967347, 12117689};

static uint64_t fold(uint64_t number)
{
    return number ^ (number >> 47);
}

/* MurmurHash64A. */
static uint64_t hash_name(const char *name)
{
    size_t length = strlen(name);
    uint64_t hash = MURMUR_SEED ^ (length * MURMUR_FACTOR);
    for (size_t at = 0; at < length; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, name + at, hr_min(length - at, sizeof word));
        word = le64toh(word);
        hash ^= length - at >= sizeof word ? fold(word * MURMUR_FACTOR) * MURMUR_FACTOR : word;
        hash *= MURMUR_FACTOR;
    }
    return fold(fold(hash) * MURMUR_FACTOR);
}

struct member {
    uint64_t hash;
    struct member *next;
};

/* One list, in which each bucket's members are neighbours. */
struct set {
    struct member head;
    struct member **before; /* for each bucket, what precedes its first member, or NULL */
    size_t bucket_count;
};

/* At the front of its bucket, which if it was empty goes to the front of the list. */
static void insert(struct set *set, struct member *member)
{
    struct member **before = &set->before[member->hash % set->bucket_count];
    if (*before == NULL) {
        if (set->head.next != NULL) {
            set->before[set->head.next->hash % set->bucket_count] = member;
        }
        *before = &set->head;
    }
    member->next = (*before)->next;
    (*before)->next = member;
}

static int grow(struct set *set, size_t bucket_count)
{
    struct member *rest = set->head.next;
    free((void *)set->before);
    *set = (struct set){.before = (struct member **)calloc(bucket_count, sizeof(struct member *)),
                        .bucket_count = bucket_count};
    if (set->before == NULL) {
        return hr_fail_no_memory();
    }
    while (rest != NULL) {
        struct member *member = rest;
        rest = rest->next;
        insert(set, member);
    }
    return 0;
}

int hr_torch_id_of_names(const char *const *names, size_t count, uint64_t *hash)
{
    struct member *members = calloc(count + 1, sizeof *members);
    if (members == NULL) {
        return hr_fail_no_memory();
    }
    struct set set = {0};
    int rc = 0;
    for (size_t i = 0, growths = 0; rc == 0 && i < count; i++) {
        if (i == set.bucket_count && growths < HR_COUNT_OF(bucket_counts)) {
            rc = grow(&set, bucket_counts[growths++]);
        }
        if (set.before != NULL) {
            members[i].hash = hash_name(names[i]);
            insert(&set, &members[i]);
        }
    }
    *hash = 0;
    for (const struct member *member = set.head.next; member != NULL; member = member->next) {
        *hash = hr_torch_id_mix(*hash, member->hash);
    }
    free((void *)set.before);
    free(members);
    return rc;
}
