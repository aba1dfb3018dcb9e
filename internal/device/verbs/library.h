/*
 * Stand-ins for rdma-core's functions, under the same names, that call through
 * the table which udapl_load fills. Those that return an int return 0 or an
 * errno value.
 */
#pragma once

#include <errno.h>

#include "abi.h"
#include "forward.h"
#include "functions.h"

#define PORT_ATTR struct ibv_port_attr

/* A failure is an errno value, or its negative (siw), or -1 with errno set. */
static inline int as_errno(int result)
{
	if (result == -1)
		return errno ? errno : EIO;
	return result < 0 ? -result : result;
}

#define STATUS(name, parameters, arguments) int (*name) parameters;
#define OBJECT(type, name, parameters, arguments) type (*name) parameters;
#define VOID(name, parameters, arguments) void (*name) parameters;
#define ACK STATUS
struct udapl_functions {
	VERBS_FUNCTIONS
	OPTIONAL_FUNCTIONS
	CM_FUNCTIONS
};
#undef STATUS
#undef OBJECT
#undef VOID
#undef ACK

extern struct udapl_functions udapl_functions;

#define STATUS(name, parameters, arguments) \
	static inline int name parameters { return as_errno(CALL(int, udapl_functions.name, arguments)); }
#define OBJECT(type, name, parameters, arguments) \
	static inline type name parameters { return CALL(type, udapl_functions.name, arguments); }
#define VOID(name, parameters, arguments) \
	static inline void name parameters { udapl_functions.name arguments; }
#define ACK VOID
VERBS_FUNCTIONS
OPTIONAL_FUNCTIONS
CM_FUNCTIONS
#undef STATUS
#undef OBJECT
#undef VOID
#undef ACK

static inline _Bool udapl_has_reg_mr_iova2(void) { return udapl_functions.ibv_reg_mr_iova2; }
static inline _Bool udapl_has_reg_dmabuf_mr(void) { return udapl_functions.ibv_reg_dmabuf_mr; }

/* rdma-core exports no symbol for these two. */

static inline struct ibv_mw *ibv_alloc_mw(struct ibv_pd *pd, int type)
{
	errno = EOPNOTSUPP;
	return pd->context->ops.alloc_mw ? CALL(struct ibv_mw *, pd->context->ops.alloc_mw, (pd, type)) : NULL;
}

static inline int ibv_dealloc_mw(struct ibv_mw *mw)
{
	return as_errno(CALL(int, mw->context->ops.dealloc_mw, (mw)));
}

/* The end of struct verbs_context, which lies before a context and grows at its start. */
struct verbs_context_end {
	int (*query_device_ex)(struct ibv_context *, const void *input, struct ibv_device_attr_ex *, size_t);
	void *unused_0[10];
	uint64_t unused_1;
	size_t sz;
	struct ibv_context context;
};

/* Reports whether reliable connections can use memory that is paged in on demand. */
_Bool udapl_pages_on_demand(struct ibv_context *context);

/* The forms of the calls that may wait for a peer or a daemon. No signal disturbs them. */

static inline int rdma_connect_blocking(struct rdma_cm_id *id, struct rdma_conn_param *param)
{
	return as_errno(CALL_BLOCKING(udapl_functions.rdma_connect, (id, param)));
}

static inline int rdma_accept_blocking(struct rdma_cm_id *id, struct rdma_conn_param *param)
{
	return as_errno(CALL_BLOCKING(udapl_functions.rdma_accept, (id, param)));
}

static inline int rdma_resolve_route_blocking(struct rdma_cm_id *id, int ms)
{
	return as_errno(CALL_BLOCKING(udapl_functions.rdma_resolve_route, (id, ms)));
}

static inline int ibv_destroy_qp_blocking(struct ibv_qp *qp)
{
	return as_errno(CALL_BLOCKING(udapl_functions.ibv_destroy_qp, (qp)));
}

/* The files of libibverbs, and of the library that drives a context. Either may be NULL. */
const char *udapl_verbs_file(void);
const char *udapl_driver_file(struct ibv_context *context);

/* An address in the heap from which malloc serves the calling thread. */
uintptr_t udapl_thread_heap(void);
/* The program break. */
uintptr_t udapl_first_heap_end(void);

enum { LOADED, LOADED_BEFORE, NO_LIBRARY, NO_SYMBOL };

/*
 * Loads both libraries. LOADED_BEFORE means that something else in the process
 * uses librdmacm. After a failure, why holds the loader's words.
 */
int udapl_load(char *why, size_t size);
