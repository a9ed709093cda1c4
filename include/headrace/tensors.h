/*
 * Checkpoints: safetensors files, their sharded indexes, .npy and .pt. Ordering and completion are
 * as in io.h, but nothing here can be stream-ordered. With four threads or fewer, a safetensors
 * load of 64 MiB or more pins on the fly, and so waits for all work on its GPU. That work must not
 * wait for the load, unless it has HR_NO_PINNING or pin_limit is 1MiB, which make it copy.
 *
 * Names and metadata are UTF-8, in which the bytes C0 80 stand for U+0000.
 */
#ifndef HEADRACE_TENSORS_H
#define HEADRACE_TENSORS_H

#include "io.h"

typedef enum hr_format {
    HR_FORMAT_SAFETENSORS = 0,
    HR_FORMAT_NPY = 1, /* one tensor, whose name is "" */
    HR_FORMAT_RAW = 2, /* only for a save: one tensor's bytes and nothing else */
    /* torch.save's ZIP archive. Each record is a flat U8 tensor, such as "data.pkl" or "data/0". */
    HR_FORMAT_TORCH = 3,
} hr_format;

typedef enum hr_dtype {
    HR_DTYPE_BOOL = 0,
    HR_DTYPE_F4 = 1,
    HR_DTYPE_F6_E2M3 = 2,
    HR_DTYPE_F6_E3M2 = 3,
    HR_DTYPE_U8 = 4,
    HR_DTYPE_I8 = 5,
    HR_DTYPE_F8_E5M2 = 6,
    HR_DTYPE_F8_E4M3 = 7,
    HR_DTYPE_F8_E8M0 = 8,
    HR_DTYPE_F8_E4M3FNUZ = 9,
    HR_DTYPE_F8_E5M2FNUZ = 10,
    HR_DTYPE_I16 = 11,
    HR_DTYPE_U16 = 12,
    HR_DTYPE_F16 = 13,
    HR_DTYPE_BF16 = 14,
    HR_DTYPE_I32 = 15,
    HR_DTYPE_U32 = 16,
    HR_DTYPE_F32 = 17,
    HR_DTYPE_C64 = 18,
    HR_DTYPE_F64 = 19,
    HR_DTYPE_I64 = 20,
    HR_DTYPE_U64 = 21,
    HR_DTYPE_C128 = 22,  /* .npy only */
    HR_DTYPE_OTHER = 23, /* .npy only: strings, dates, records and so on, as `descr` says */
} hr_dtype;

/* A dtype's static name, such as "BF16", or NULL if there is none with that number. Thread-safe. */
HR_API const char *hr_dtype_name(int dtype);

/* The bits in one element; 0 for HR_DTYPE_OTHER or an unknown number. Thread-safe. */
HR_API unsigned hr_dtype_bits(int dtype);

#define HR_MAX_RANK 64

/* A tensor's flags that only .npy can have. */
#define HR_FORTRAN_ORDER 0x1U /* the first index runs fastest */
#define HR_BIG_ENDIAN 0x2U    /* never with HR_DTYPE_OTHER */

/*
 * The flag of a tensor that an index puts in a file which does not exist. Only its name and its
 * file are known, and reading it gives -ENOENT.
 */
#define HR_FILE_MISSING 0x4U

/*
 * The flag of a tensor in a packed file, whose bytes only hr_read_tensors can get. Its `offset` is
 * the one that it would have after hr_unpack. A save ignores this flag.
 */
#define HR_PACKED 0x8U

/* The flag of a tensor of an outline. Only its name and its file are known, and it cannot be read.
 */
#define HR_UNOPENED 0x10U

/*
 * A checkpoint owns its own. The caller owns those for a save, and starts each with HR_TENSOR_INIT,
 * or copies a checkpoint's and then sets `size`.
 */
typedef struct hr_tensor {
    size_t size; /* sizeof(hr_tensor) */
    const char *name;
    hr_dtype dtype;
    size_t rank;
    const int64_t *shape;
    uint64_t nbytes; /* a save checks it against the dtype and the shape */
    uint64_t flags;
    const char *descr; /* .npy's type as a Python literal; a save reads it for HR_DTYPE_OTHER */

    /* In a checkpoint. */
    const char *file;
    uint64_t offset;

    /* For a save. */
    const void *data; /* in any memory */
    void *stream;     /* whose queued work makes the data; NULL for the options' */
} hr_tensor;

/* clang-format off */
#define HR_TENSOR_INIT {sizeof(hr_tensor), "", HR_DTYPE_U8, 0, NULL, 0, 0, NULL, NULL, 0, NULL, NULL}
/* clang-format on */

typedef struct hr_metadata {
    const char *key;
    const char *value;
} hr_metadata;

typedef struct hr_checkpoint hr_checkpoint;

/*
 * Reads and checks the headers. For safetensors, `path` is a file, an index (*.json) or a folder.
 * Of a folder's file and index with one stem, it takes the newer. Any of the files may be packed.
 * Every shard stays open, so a later save to `path` does not affect it. The caller ends it with
 * hr_checkpoint_close. Thread-safe.
 * Errors: those of hr_open, and the kind HR_ERROR_FORMAT, naming the file and the fault.
 * HR_FORMAT_TORCH gives -ENOTSUP for a file that may be sound but has no records to read in place:
 * one in torch's legacy format, or a compressed one. Like torch, it checks no CRC.
 */
HR_API int hr_checkpoint_open(const char *path, hr_format format, hr_checkpoint **checkpoint);

/* The same, with options as for hr_open_with. A later save to a URL does make its reads fail. */
HR_API int hr_checkpoint_open_with(const char *path, hr_format format, const hr_options *options,
                                   hr_checkpoint **checkpoint);

/*
 * As hr_checkpoint_open_with for safetensors, but of a remote index with over 64 shards it may give
 * an outline, whose tensors all have HR_UNOPENED. So one shard can be read while the rest are
 * opened.
 */
HR_API int hr_checkpoint_open_outline(const char *path, const hr_options *options,
                                      hr_checkpoint **checkpoint);

#define HR_ALL_SHARDS SIZE_MAX

/*
 * Makes a checkpoint of the shard that has the outline's tensor with that index, or of
 * HR_ALL_SHARDS. Do it at once: until then, nothing notices a shard that is overwritten in place.
 * The caller closes both, in any order. Thread-safe.
 * Errors: those of hr_checkpoint_open_with, -EINVAL for a bad index or no outline, and -ESTALE for
 * a shard that has changed since it was first opened from this outline.
 */
HR_API int hr_checkpoint_open_shards(hr_checkpoint *outline, size_t tensor,
                                     const hr_options *options, hr_checkpoint **checkpoint);

/*
 * Opens torch.save archives that lie within one file, as in PyTorch's distributed checkpoints. They
 * are listed in the file's order and do not overlap. A record's name starts with its archive's
 * place in the list, as in "0/data.pkl". The arrays stay the caller's. Otherwise like
 * hr_checkpoint_open_with, and -EINVAL for a bad list.
 */
HR_API int hr_checkpoint_open_archives(const char *path, const int64_t *offsets,
                                       const int64_t *sizes, size_t count,
                                       const hr_options *options, hr_checkpoint **checkpoint);

/*
 * Makes a checkpoint in which some of the tensors have another dtype and shape, so that a part of a
 * flat record can be selected. Each of `tensors` gives a name, a dtype, a shape, and an `offset` in
 * bytes from the start of the tensor of that name. They are in the checkpoint's order, and stay the
 * caller's. The caller closes both checkpoints, in any order. Thread-safe.
 * Errors: -EINVAL for an unknown name, a wrong order or a view that does not fit, and -ENOMEM.
 */
HR_API int hr_checkpoint_view(hr_checkpoint *checkpoint, const hr_tensor *tensors, size_t count,
                              hr_checkpoint **view);

/* Gives up the handle, or ignores NULL. Pending requests go on. Call it once, and last. */
HR_API void hr_checkpoint_close(hr_checkpoint *checkpoint);

/* The next five are thread-safe and cannot fail. What they return is the checkpoint's. */

/* NULL, or a doubt to show the user: the folder has two checkpoints, told apart by their times. */
HR_API const char *hr_checkpoint_warning(const hr_checkpoint *checkpoint);

HR_API size_t hr_checkpoint_tensor_count(const hr_checkpoint *checkpoint);

/* In the order of their bytes, shard by shard. NULL past the last. */
HR_API const hr_tensor *hr_checkpoint_tensor(const hr_checkpoint *checkpoint, size_t index);

/* The tensor's index, or -1 if there is none of that name. */
HR_API int64_t hr_checkpoint_find(const hr_checkpoint *checkpoint, const char *name);

/* That of the first shard that has any, sorted by key, or NULL. */
HR_API const hr_metadata *hr_checkpoint_metadata(const hr_checkpoint *checkpoint, size_t *count);

/* `count` places along one dimension: `indices` unless that is NULL, else start + i * step. */
typedef struct hr_selection {
    int64_t count;
    int64_t start;
    int64_t step;
    const int64_t *indices; /* in host memory */
} hr_selection;

/* For a read: leave HR_BIG_ENDIAN data as it is. Otherwise it arrives little-endian. */
#define HR_KEEP_BYTE_ORDER 0x1U
/* For a read: its call copies on few threads too, unless the setting `prefer` is low_cpu. */
#define HR_NO_PINNING 0x2U

/* The caller owns it, and starts it with HR_TENSOR_READ_INIT. */
typedef struct hr_tensor_read {
    size_t size; /* sizeof(hr_tensor_read) */
    size_t index;
    void *buffer; /* in any memory; it gets the elements packed, in the tensor's own order */
    size_t capacity;
    const hr_selection *selection; /* one for each dimension, or NULL for the whole tensor */
    void *stream;                  /* whose queued work comes first; NULL for the options' */
    uint64_t flags;
} hr_tensor_read;

/* clang-format off */
#define HR_TENSOR_READ_INIT {sizeof(hr_tensor_read), 0, NULL, 0, NULL, NULL, 0}
/* clang-format on */

/*
 * Reads tensors, or parts of them, and waits. One call for many is much faster than a call each.
 * Thread-safe, on one checkpoint too.
 * Errors: those of hr_read, and -EINVAL, before anything moves, for a bad index or selection, a
 * buffer that is too small, or a selection that cuts through a byte. A damaged block of a packed
 * file gives the kind HR_ERROR_FORMAT, naming its tensor.
 */
HR_API int hr_read_tensors(hr_checkpoint *checkpoint, const hr_tensor_read *reads, size_t count,
                           const hr_options *options, hr_report *report);

/* Starts that, as hr_submit_read does. Only the buffers must stay valid until it completes. */
HR_API int hr_submit_read_tensors(hr_checkpoint *checkpoint, const hr_tensor_read *reads,
                                  size_t count, const hr_options *options, hr_request **request);

/* For a save: skip the syncs. It stays atomic against a kill, but not against a power cut. */
#define HR_NO_SYNC 0x1U
/* For a save: create the missing folders of a single file's path, as for shards. */
#define HR_MAKE_FOLDERS 0x2U
/*
 * For a save of one file: fail with -EEXIST if it exists. Of several such saves, one wins. In a
 * bucket that rests on the server, which must heed If-None-Match.
 */
#define HR_NO_REPLACE 0x4U
/* For a submit: return at once, and read the tensors in place. They must not change until it ends.
 */
#define HR_NO_SNAPSHOT 0x8U
/*
 * For a save: `path` is one file whatever its name, and no index or shard beside it is deleted.
 * With a max_shard_size it gives -EINVAL.
 */
#define HR_ONE_FILE 0x10U
/* For a save: write the stock writer's bytes, in its order and not padded to a disk's block. */
#define HR_LEAST_PADDING 0x20U
/* For a save to a disk: only the owner may use the new files, whatever the old ones allowed. */
#define HR_OWNER_ONLY 0x40U
/*
 * For a save of safetensors: write packed files, which are smaller, have checksums, and can be read
 * only by Headrace. It reads the tensors twice, and gives -ESTALE if they differ the second time.
 */
#define HR_COMPRESS 0x80U
/* For a save of one file to a bucket: take no lease, since the caller has one; see lease.h. */
#define HR_UNDER_LEASE 0x100U

/*
 * What a save writes. The caller owns it and its arrays, and starts it with HR_CONTENTS_INIT.
 *
 * HR_FORMAT_TORCH stores no metadata, and takes these keys as options: "named_after", a path whose
 * stem names the archive's folder; "storage_alignment", from 1 to 32768; and "compute_crc32", 0 or
 * 1. It adds the records "version", "byteorder" and ".data/serialization_id" if they are missing.
 */
typedef struct hr_contents {
    size_t size; /* sizeof(hr_contents) */
    hr_format format;
    const hr_tensor *tensors;
    size_t count;
    const hr_metadata *metadata; /* NULL for none */
    size_t metadata_count;
    uint64_t max_shard_size; /* of tensor bytes, which a single tensor may exceed; 0 for 5 GB */
    uint64_t flags;
    const char *permissions_like; /* NULL, or a file that gives them where nothing is replaced */
} hr_contents;

/* clang-format off */
#define HR_CONTENTS_INIT {sizeof(hr_contents), HR_FORMAT_SAFETENSORS, NULL, 0, NULL, 0, 0, 0, NULL}
/* clang-format on */

/*
 * Replaces the checkpoint at `path`, which may be an s3 URL, atomically and durably, after the
 * earlier saves to it. The report says what a mount or a bucket did not allow. Safetensors are
 * sharded if `path` is an index (*.json) or a folder, or if max_shard_size is set, which makes a
 * missing `path` a folder. The report counts the tensors' bytes. Thread-safe.
 *
 * Errors: -EINVAL for what the format cannot hold, and those of hr_write, hr_sync and rename(2).
 * The old checkpoint is then intact, unless the message says that it has, or may have, been
 * replaced.
 */
HR_API int hr_save(const char *path, const hr_contents *contents, const hr_options *options,
                   hr_report *report);

/*
 * Waits for the earlier saves to `path`, copies the tensors to a snapshot in host memory and
 * returns. They may then change at once. The process keeps one snapshot for the next time. It waits
 * for a save to another path only if the snapshots would take over half of the available memory.
 * From the on_progress of a save to the same path, it writes before it returns. Thread-safe.
 * Errors: those of hr_save that can be seen in advance, -ENOMEM and -EAGAIN.
 */
HR_API int hr_submit_save(const char *path, const hr_contents *contents, const hr_options *options,
                          hr_request **request);

/* Waits for the saves that have a snapshot, and frees it. Thread-safe; cannot fail. */
HR_API void hr_release_snapshot(void);

/* The bytes that snapshots take now. Thread-safe; cannot fail. */
HR_API uint64_t hr_snapshot_in_use(void);

#endif
