/* Ranks, groups, NCCL unique IDs and communicators for a worker. Link with -lptlaunch. Neither CUDA
 * nor NCCL is needed until a function uses it.
 *
 * A function that returns a ptlaunch_status gives 0 on success; ptlaunch_last_error() explains any
 * other value. A "collective" must be called by every member of its group, in the same order. */
#ifndef PTLAUNCH_C_API_H_
#define PTLAUNCH_C_API_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(readability-identifier-naming, performance-enum-size) */
typedef int ptlaunch_status;
typedef struct ptlaunch_context ptlaunch_context;
typedef struct ptlaunch_group ptlaunch_group; /* Lives as long as its context. */
struct ncclComm;                              /* ncclComm_t points to one. */
struct CUstream_st;                           /* cudaStream_t points to one. */

#define PTLAUNCH_UNIQUE_ID_BYTES 128

/* The values are those of ncclDataType_t. */
typedef enum {
  PTLAUNCH_INT32 = 2,
  PTLAUNCH_INT64 = 4,
  PTLAUNCH_FLOAT16 = 6,
  PTLAUNCH_FLOAT32 = 7,
  PTLAUNCH_FLOAT64 = 8,
  PTLAUNCH_BFLOAT16 = 9,
} ptlaunch_type;

/* About the calling thread's last failure. */
const char* ptlaunch_last_error(void);

/* Reads the launcher's variables, and selects this rank's GPU if there is one. `options` is NULL,
 * or a NULL-terminated list of "KEY=VALUE":
 *
 *   tp pp cp ep dp order tp_mode tp_depth virtual_pp mics_shard_size mics_hierarchical seed
 *                      add to the launcher's layout; inherit_layout=0 ignores that
 *   timeout            seconds; else $PTLAUNCH_TIMEOUT, else 600
 *   device             an ordinal, or none; else LOCAL_RANK modulo the visible GPUs
 *   memory_fraction    else $CUDA_MEMORY_FRACTION, else 1
 *   GROUP.cga_cluster_size GROUP.min_ctas GROUP.max_ctas
 *   python             an interpreter whose environment may hold NCCL
 *   rank world_size local_rank
 *                      in place of the variables. With world_size, the launcher serves no
 * collective */
ptlaunch_status ptlaunch_init(const char* const* options, ptlaunch_context** context);
/* Waits for the stream, within the timeout, and frees communicators and device memory. */
void ptlaunch_destroy(ptlaunch_context* context);

int ptlaunch_rank(const ptlaunch_context* context);
int ptlaunch_world_size(const ptlaunch_context* context);
int ptlaunch_local_rank(const ptlaunch_context* context);
/* The ranks on this hostname, over all agents, and this rank's place among them. */
int ptlaunch_host_nproc(const ptlaunch_context* context);
int ptlaunch_host_rank(const ptlaunch_context* context);
int ptlaunch_generation(const ptlaunch_context* context);
double ptlaunch_timeout(const ptlaunch_context* context);
double ptlaunch_memory_fraction(const ptlaunch_context* context);

/* Tells --hang-timeout of progress. Once any worker has called it, output no longer counts. */
void ptlaunch_heartbeat(const ptlaunch_context* context);

/* Asks that a spare take over this node's ranks. If there is a spare, the job restarts at once.
 * `reason` goes into the job's messages, and may be null. */
void ptlaunch_replace_node(const ptlaunch_context* context, const char* reason);

/* Whether the launcher or an option gave a seed. The two seeds have defaults either way. */
int ptlaunch_has_seed(const ptlaunch_context* context);
int64_t ptlaunch_data_seed(const ptlaunch_context* context);
int64_t ptlaunch_tensor_seed(const ptlaunch_context* context);

/* A negative `virtual_stage` ignores virtual stages. */
int ptlaunch_virtual_pp(const ptlaunch_context* context);
int ptlaunch_is_first_stage(const ptlaunch_context* context, int virtual_stage);
int ptlaunch_is_last_stage(const ptlaunch_context* context, int virtual_stage);
/* How many whole hosts a MiCS shard group spans. */
int ptlaunch_mics_span_nodes(const ptlaunch_context* context);

/* --- Checkpoints of host memory, as docs/checkpoints.md describes them. For one thread at a time.
 * Every rank must save the same steps. --- */

/* Returns as soon as the bytes are copied. */
ptlaunch_status ptlaunch_checkpoint_save(ptlaunch_context* context, int64_t step, const void* data,
                                         size_t size);
/* Fills `data` with what this rank saved in the newest checkpoint. `step` is -1 if there is none.
 * If `capacity` is too small, the call fails, and `size` says how much it needs. */
ptlaunch_status ptlaunch_checkpoint_restore(ptlaunch_context* context, void* data, size_t capacity,
                                            size_t* size, int64_t* step);
/* Returns when the last save is on its replicas, and in the folder if the job has one. */
ptlaunch_status ptlaunch_checkpoint_wait(ptlaunch_context* context);

/* The same in steps, for a caller that writes and reads safetensors files itself. A call that waits
 * returns PTLAUNCH_INTERRUPTED if a signal handler runs, and may then be repeated. */
#define PTLAUNCH_INTERRUPTED 2
/* Gives `size` bytes to fill. With `pin`, they are pinned for the calling thread's CUDA context. */
ptlaunch_status ptlaunch_checkpoint_begin(ptlaunch_context* context, int64_t step, size_t size,
                                          int pin, void** file);
ptlaunch_status ptlaunch_checkpoint_end(ptlaunch_context* context);
ptlaunch_status ptlaunch_checkpoint_await(ptlaunch_context* context);
/* `world_size` is that of the job which saved the step. */
ptlaunch_status ptlaunch_checkpoint_open(ptlaunch_context* context, int64_t* step, int* world_size);
/* What `rank` saved, until the close. Only a step on disk offers the files of other ranks. */
ptlaunch_status ptlaunch_checkpoint_part(ptlaunch_context* context, int rank, void** file,
                                         size_t* size);
/* Fails if that file has changed since the launcher verified it. Call this before using its data.
 */
ptlaunch_status ptlaunch_checkpoint_verify(ptlaunch_context* context, int rank);
void ptlaunch_checkpoint_close(ptlaunch_context* context);

/* --- Groups: those that this rank is in. --- */

/* In the same order on every rank. NULL past the last. */
ptlaunch_group* ptlaunch_group_at(ptlaunch_context* context, int index);
ptlaunch_status ptlaunch_find_group(ptlaunch_context* context, const char* name,
                                    ptlaunch_group** group);
const char* ptlaunch_group_name(const ptlaunch_group* group);
int ptlaunch_group_size(const ptlaunch_group* group);
int ptlaunch_group_rank(const ptlaunch_group* group);
/* The global rank at a place in the group. Places wrap around, so -1 is the last. */
int ptlaunch_group_member(const ptlaunch_group* group, int place);
/* Whether two names divide the ranks alike. */
int ptlaunch_group_same(const ptlaunch_group* a, const ptlaunch_group* b);
/* cga_cluster_size, min_ctas or max_ctas; -1 if it is not set. */
int ptlaunch_group_nccl_option(const ptlaunch_group* group, const char* name);

/* --- Collectives on host memory, through the coordinator. They need no GPU. A member gives at most
 * 1 MiB, and a group at most 8 MiB. --- */

ptlaunch_status ptlaunch_barrier(ptlaunch_group* group);
/* `root` is a place in the group. */
ptlaunch_status ptlaunch_host_broadcast(ptlaunch_group* group, void* data, size_t size, int root);
/* `all` takes `size` bytes for each member. */
ptlaunch_status ptlaunch_host_all_gather(ptlaunch_group* group, const void* own, void* all,
                                         size_t size);
/* A fresh ID, good for one ncclCommInitRank. The group's first rank must live until that is done.
 */
ptlaunch_status ptlaunch_nccl_unique_id(ptlaunch_group* group, char id[PTLAUNCH_UNIQUE_ID_BYTES]);
/* An ID for the caller alone to hand out. */
ptlaunch_status ptlaunch_make_nccl_unique_id(ptlaunch_context* context,
                                             char id[PTLAUNCH_UNIQUE_ID_BYTES]);
/* As ncclGetVersion gives it. */
ptlaunch_status ptlaunch_nccl_version(ptlaunch_context* context, int* version);
/* The file that NCCL was loaded from. The text lives as long as the process. */
ptlaunch_status ptlaunch_nccl_path(ptlaunch_context* context, const char** path);

/* --- The GPU. For one thread at a time, except ptlaunch_abort(). Every call below ends within the
 * timeout, plus the few seconds that an abort may take. --- */

/* The CUDA ordinal, or -1 with no GPU. */
int ptlaunch_device(const ptlaunch_context* context);
/* Its model, or why there is none. */
const char* ptlaunch_device_name(const ptlaunch_context* context);
/* The memory fraction of the GPU's memory, in bytes. ptlaunch_allocate() keeps within it. */
size_t ptlaunch_memory_budget(const ptlaunch_context* context);
/* A stream of the highest priority. It does not wait for the default stream. */
ptlaunch_status ptlaunch_stream(ptlaunch_context* context, struct CUstream_st** stream);
ptlaunch_status ptlaunch_allocate(ptlaunch_context* context, size_t size, void** memory);
/* Waits for the stream first. If stuck work could still use the memory, the call fails and the
 * memory stays allocated. */
ptlaunch_status ptlaunch_free(ptlaunch_context* context, void* memory);
/* Between host and device memory, either way, after the stream's work. It returns when it is done.
 */
ptlaunch_status ptlaunch_copy(ptlaunch_context* context, void* to, const void* from, size_t size);
/* Waits for the stream. The timeout, or an error in any communicator, aborts them all. */
ptlaunch_status ptlaunch_synchronize(ptlaunch_context* context);
/* Ends every communicator and its queued work, and returns within seconds. A collective on the GPU
 * that another thread is waiting in fails, and so do later ones. */
void ptlaunch_abort(ptlaunch_context* context);

/* --- Collectives on device memory, queued on the stream. --- */

/* Made on first use, which is collective. It is a blocking communicator, and the context owns it.
 */
ptlaunch_status ptlaunch_nccl_comm(ptlaunch_group* group, struct ncclComm** comm);
/* An in-place sum. */
ptlaunch_status ptlaunch_all_reduce(ptlaunch_group* group, void* data, size_t count,
                                    ptlaunch_type type);
/* Joins on the last dimension: (rows, row_size bytes) becomes (rows, members x row_size bytes). */
ptlaunch_status ptlaunch_all_gather(ptlaunch_group* group, const void* own, void* all, size_t rows,
                                    size_t row_size);
/* Gathers over mics_shard; with the hierarchy, across hosts first and then within each. */
ptlaunch_status ptlaunch_mics_all_gather(ptlaunch_context* context, const void* shard, void* whole,
                                         size_t shard_size);
/* Reduce-scatters over mics_shard, and then all-reduces over mics_replicate. */
ptlaunch_status ptlaunch_mics_reduce_gradients(ptlaunch_context* context, const void* whole,
                                               void* shard, size_t shard_count, ptlaunch_type type,
                                               int average);
/* NOLINTEND(readability-identifier-naming, performance-enum-size) */

#ifdef __cplusplus
}
#endif

#endif /* PTLAUNCH_C_API_H_ */
