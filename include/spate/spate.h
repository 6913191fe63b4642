/* The C API of SpateFS, for C99 and C++. Link with -lspate.
 *
 * Errors. A call that fails returns a negative errno, and spate_last_error() says why. While the
 * cluster is out of reach a call waits, up to the client's deadline, and then gives -EIO.
 *
 * Ownership. Each handle has one function that frees it, which accepts NULL. It refuses with
 * -EBUSY, and leaves the handle as it was, while something still depends on the handle. The library
 * keeps no pointer past the call that was given it, except the buffers of submitted requests.
 *
 * Threads. Any thread may use any handle, and many at once, except where a function says otherwise.
 * Do not start a call on a handle that another thread is freeing. Handles do not survive fork():
 * in the child they give -ECHILD, and it must connect for itself.
 *
 * Structs. They only ever grow at the end, and the caller always says how big its own are: in the
 * field `size`, or for an array in an argument. So a program works with both older and newer
 * libraries. Fields that the caller lacks count as zero. Fields that the library lacks must be zero
 * on the way in (or the call gives -E2BIG), and are zeroed on the way out.
 *
 * Paths start at the cluster's root, as in "/datasets/a.bin", and are taken byte for byte.
 */
#ifndef SPATE_SPATE_H
#define SPATE_SPATE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SPATE_API __attribute__((visibility("default")))

typedef struct spate_client spate_client;
typedef struct spate_file spate_file;
typedef struct spate_directory spate_directory;
typedef struct spate_queue spate_queue;
typedef struct spate_cache spate_cache;

/* Why this thread's latest failed call failed. Never NULL. Valid until the thread's next call. */
SPATE_API const char* spate_last_error(void);

/* ---- Clients ---- */

/* Zero and NULL ask for the defaults. */
typedef struct spate_options {
  size_t size; /* sizeof(spate_options) */
  /* "HOST:PORT[,...]". By default $SPATE_CLUSTER, or else the local cluster of `spate up`. */
  const char* cluster;
  /* By default $SPATE_KEY_FILE, or else the key of the local cluster. */
  const char* key_file;
  /* How long a call waits out an outage. By default 120 s, and at most an hour. */
  uint32_t deadline_ms;
  /* The client's network threads, at most 64. By default chosen from the number of cores. */
  uint32_t io_threads;
  /* How file data moves: "auto", "tcp", "tls" or "rdma". By default $SPATE_TRANSPORT, or else
   * "auto". */
  const char* transport;
  /* Names with commas between them. By default $SPATE_RDMA_DEVICES, or else all. */
  const char* rdma_devices;
  /* "verbs" or "tcp". By default $SPATE_RDMA_PROVIDER, or else "verbs". */
  const char* rdma_provider;
} spate_options;

/* Connects as the process's present user and groups. `options` may be NULL. Fails promptly if no
 * server answers or the key is wrong. */
SPATE_API int spate_connect(const spate_options* options, spate_client** client);

/* -EBUSY while the client has a file, a directory, a queue or a cache. */
SPATE_API int spate_disconnect(spate_client* client);

/* Lets RDMA move data straight to and from any buffer that lies wholly in this memory, for files
 * and caches alike. Other buffers work too, at the cost of a copy. It succeeds without RDMA as
 * well.
 *
 * The memory must be writable, and stay mapped until it is unregistered or the client has
 * disconnected. Until then the storage nodes that have served calls in it can reach it. Gives
 * -EEXIST if it overlaps registered memory, and -ENOMEM past the limit on locked memory. */
SPATE_API int spate_register_memory(spate_client* client, void* address, size_t length);

/* Takes the address that was registered. -EBUSY while an RDMA transfer is using the memory. */
SPATE_API int spate_unregister_memory(spate_client* client, void* address);

/* ---- Names ---- */

typedef struct spate_attributes {
  size_t size; /* Set it to sizeof(spate_attributes) before the call. */
  uint64_t inode;
  uint64_t length;
  uint32_t mode; /* As st_mode: the type, for S_ISDIR() and the like, and the permissions. */
  uint32_t links;
  uint32_t uid;
  uint32_t gid;
  int64_t atime_ns; /* Times count from the Unix epoch. */
  int64_t mtime_ns;
  int64_t ctime_ns;
} spate_attributes;

/* For spate_stat(): describe a symlink itself, not its target. */
#define SPATE_NO_FOLLOW 0x20u
/* For spate_rename(): give -EEXIST if the new name is taken. */
#define SPATE_NO_REPLACE 0x40u

SPATE_API int spate_stat(spate_client* client, const char* path, uint32_t flags,
                         spate_attributes* attributes);
/* Here and in spate_open(), `mode` is used as it is: no umask applies. */
SPATE_API int spate_mkdir(spate_client* client, const char* path, uint32_t mode);
SPATE_API int spate_unlink(spate_client* client, const char* path);
SPATE_API int spate_rmdir(spate_client* client, const char* path);
SPATE_API int spate_rename(spate_client* client, const char* from, const char* to, uint32_t flags);

/* A listing is for one thread at a time, and holds one page of entries however many there are. */
SPATE_API int spate_opendir(spate_client* client, const char* path, spate_directory** directory);

/* Gives the next entry and returns 1, or returns 0 at the end. Names come in the order of their
 * bytes, without "." and "..". `*name` is valid until the next call on the listing. `attributes`
 * may be NULL; asking for them costs nothing. */
SPATE_API int spate_readdir(spate_directory* directory, const char** name,
                            spate_attributes* attributes);

SPATE_API int spate_closedir(spate_directory* directory);

/* ---- Files ---- */

/* For spate_open(). At least one of the first two is needed. */
#define SPATE_READ 0x01u
#define SPATE_WRITE 0x02u
#define SPATE_CREATE 0x04u
#define SPATE_EXCLUSIVE 0x08u /* With SPATE_CREATE: give -EEXIST if the name is taken. */
#define SPATE_TRUNCATE 0x10u  /* With SPATE_WRITE. */

/* Follows symlinks, and opens only regular files. Reading or changing a file that was not opened
 * for that gives -EBADF. */
SPATE_API int spate_open(spate_client* client, const char* path, uint32_t flags, uint32_t mode,
                         spate_file** file);

/* -EBUSY while another thread is in a call on the file, or a request for it has not been reaped.
 * Otherwise does spate_fsync() and frees the handle, even if that fails. */
SPATE_API int spate_close(spate_file* file);

/* Returns the number of bytes read, which is short only at the end of the file. Buffers, lengths
 * and offsets need no alignment. After a failure the buffer's contents are unspecified. */
SPATE_API int64_t spate_pread(spate_file* file, void* buffer, size_t length, uint64_t offset);

/* Returns `length`, once the bytes are on stable storage on every replica. A write that fails may
 * have taken effect in part. */
SPATE_API int64_t spate_pwrite(spate_file* file, const void* buffer, size_t length,
                               uint64_t offset);

/* Waits for the file's writes that are under way. Those that have completed are durable already. */
SPATE_API int spate_fsync(spate_file* file);

SPATE_API int spate_ftruncate(spate_file* file, uint64_t length);
SPATE_API int spate_fstat(spate_file* file, spate_attributes* attributes);

/* ---- Whole files, many at once ---- */

typedef struct spate_whole_file {
  const char* path;
  void* buffer;    /* NULL to have the library allocate one. */
  size_t capacity; /* Of `buffer`; or the most to allocate, with 0 for no limit. */
  /* The call fills in the rest. */
  void* data;      /* `buffer`, or else memory for spate_free(). NULL after a failure. */
  uint64_t length; /* The file's. It is also given with -ERANGE. */
  int64_t result;  /* 0 or a negative errno: -ERANGE if the file is longer than `capacity`. */
} spate_whole_file;

/* Opens, reads and closes `count` files, in a few round trips for them all. Returns how many of
 * them failed, and then spate_last_error() describes the first. If the call itself fails, nothing
 * was read or allocated. `file_size` is sizeof(spate_whole_file). */
SPATE_API int64_t spate_read_files(spate_client* client, spate_whole_file* files, size_t count,
                                   size_t file_size);

/* Frees what the library allocated. Accepts NULL. */
SPATE_API void spate_free(void* data);

/* ---- Queues: many reads and writes at once ---- */

#define SPATE_MAX_QUEUE_DEPTH 65536u

typedef struct spate_request {
  spate_file* file; /* Of the queue's client. */
  void* buffer;     /* The library's until the request is reaped. A write only reads it. */
  size_t length;
  uint64_t offset;
  uint64_t tag;       /* Any value; it comes back in the completion. */
  uint64_t operation; /* SPATE_READ or SPATE_WRITE. */
} spate_request;

typedef struct spate_completion {
  uint64_t tag;
  /* What spate_pread() or spate_pwrite() would have returned. */
  int64_t result;
  /* NULL, or why the request failed. Valid until the queue is next reaped or is destroyed. */
  const char* message;
} spate_completion;

/* A queue holds up to `depth` requests, each from its submission until it is reaped. */
SPATE_API int spate_queue_create(spate_client* client, uint32_t depth, spate_queue** queue);

/* Waits for the requests in flight, and drops the completions that were not reaped. -EBUSY while
 * another thread is reaping. */
SPATE_API int spate_queue_destroy(spate_queue* queue);

/* Starts as many of the `count` requests as the queue has room for, from the first on, and returns
 * how many: 0 if it is full. Each of those gets one completion, a bad request too. If the call
 * fails, none was started. Requests run in no particular order. The reads of one call travel
 * together, so submit many at a time. `request_size` is sizeof(spate_request). */
SPATE_API int spate_queue_submit(spate_queue* queue, const spate_request* requests, size_t count,
                                 size_t request_size);

/* Waits until `min` completions are ready or `timeout_ms` has passed, then takes up to `max` and
 * returns how many. A negative timeout never passes. Requests that other threads submit meanwhile
 * count, so `min` may exceed what has been submitted, but not `max` or the depth. One thread reaps
 * at a time; a second gets -EBUSY. `completion_size` is sizeof(spate_completion). */
SPATE_API int spate_queue_reap(spate_queue* queue, spate_completion* completions, size_t min,
                               size_t max, int timeout_ms, size_t completion_size);

/* ---- KV caches ----
 *
 * A cache may lose any entry at any time. Only opening and dropping wait out an outage: for the
 * other calls, a node that is down or slow means a miss or a failed put. */

#define SPATE_MAX_KEY_BYTES 4096u
#define SPATE_MAX_VALUE_BYTES 67108864u
#define SPATE_PAGE_KEY_BYTES 32u
/* For `ttl_ms`: values stay until they are evicted. */
#define SPATE_NO_TTL UINT64_MAX

/* Zero leaves a setting as it is, or at its default. The capacity and the TTL of a cache that
 * exists are changed to those given, and its replicas must match. */
typedef struct spate_cache_options {
  size_t size;             /* sizeof(spate_cache_options) */
  uint64_t capacity_bytes; /* Each value counts once, however many replicas. By default 16 GiB. */
  uint64_t ttl_ms;         /* From when a value is put. By default none. */
  uint32_t replicas;       /* By default 1. */
  uint32_t timeout_ms;     /* How long this handle waits for a silent node. By default 2 s. */
} spate_cache_options;

/* `flags` is SPATE_CREATE or 0, and `options` may be NULL. If the cache is dropped later, the
 * handle misses until another has its name. */
SPATE_API int spate_cache_open(spate_client* client, const char* name, uint32_t flags,
                               const spate_cache_options* options, spate_cache** cache);
/* -EBUSY while another thread is in a call on the cache. */
SPATE_API int spate_cache_close(spate_cache* cache);
/* Removes the cache and all that it holds. */
SPATE_API int spate_cache_drop(spate_client* client, const char* name);

/* The calls below take an array of `count` of these; `item_size` is sizeof(spate_cache_item). If a
 * key is empty or too long, or a value to put is, the call fails with nothing done. */
typedef struct spate_cache_item {
  const void* key;
  size_t key_length;
  void* buffer;  /* The value to put, or the room for one to get. Other calls ignore both. */
  size_t length; /* Of `buffer`. */
  int64_t result;
} spate_cache_item;

/* Sets each result to 0 if every replica has the value, or else to a negative errno. A put that
 * fails may take effect all the same. Returns how many failed, and then spate_last_error()
 * describes the first. */
SPATE_API int64_t spate_cache_put(spate_cache* cache, spate_cache_item* items, size_t count,
                                  size_t item_size);

/* Sets each result to the value's length, to -ENOENT for a miss, or to -ERANGE if the value is
 * longer than the buffer. Returns the number of hits. Any byte of a buffer that does not then hold
 * the value is unspecified. */
SPATE_API int64_t spate_cache_get(spate_cache* cache, spate_cache_item* items, size_t count,
                                  size_t item_size);

/* As spate_cache_get(), with nothing read. */
SPATE_API int64_t spate_cache_sizes(spate_cache* cache, spate_cache_item* items, size_t count,
                                    size_t item_size);

/* Returns how many keys are there before the first miss, in one round trip. */
SPATE_API int64_t spate_cache_match_prefix(spate_cache* cache, const spate_cache_item* items,
                                           size_t count, size_t item_size);

/* Returns how many of the keys were there, or -EIO if a replica that is out of reach may still have
 * one. */
SPATE_API int64_t spate_cache_delete(spate_cache* cache, const spate_cache_item* items,
                                     size_t count, size_t item_size);

/* Counts are of all clients, since each storage node started. */
typedef struct spate_cache_statistics {
  size_t size; /* Set it to sizeof(spate_cache_statistics) before the call. */
  uint64_t capacity_bytes;
  uint64_t ttl_ms;
  uint32_t replicas;
  uint32_t unreachable_disks; /* What they hold and have counted is left out. */
  /* These count every replica. */
  uint64_t entries;
  uint64_t used_bytes;
  uint64_t puts;
  uint64_t evictions;
  uint64_t expirations;
  /* These count the keys of calls. */
  uint64_t hits;
  uint64_t misses;
  uint64_t failed_puts;
  uint64_t prefix_keys;
  uint64_t prefix_hits;
  /* Of whole calls, rounded up to one less than a power of two. */
  uint64_t get_p50_us;
  uint64_t get_p99_us;
} spate_cache_statistics;

/* -ENOENT if the cache has been dropped. */
SPATE_API int spate_cache_stats(spate_cache* cache, spate_cache_statistics* statistics);

/* All that a page of attention state depends on, besides the tokens up to its end. */
typedef struct spate_page_scope {
  size_t size;       /* sizeof(spate_page_scope) */
  const char* model; /* It must change whenever the weights do. */
  const char* dtype;
  const char* salt; /* Anything else, such as an adapter or a tenant. May be NULL. */
  uint32_t page_tokens;
  uint32_t rank;
  uint32_t world_size; /* Zero means 1. */
  uint32_t reserved;   /* Zero. */
} spate_page_scope;

/* Writes a key of SPATE_PAGE_KEY_BYTES for each full page of the tokens, end to end, and returns
 * how many. -ERANGE if they need more than `capacity` bytes. */
SPATE_API int64_t spate_page_keys(const spate_page_scope* scope, const int64_t* tokens,
                                  size_t token_count, void* keys, size_t capacity);

#ifdef __cplusplus
}
#endif

#endif
