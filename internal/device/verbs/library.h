/*
 * Stand-ins for rdma-core's functions, under the same names, that call through
 * the table which udapl_load fills. Those that return an int return 0 or an
 * errno value.
 */
#pragma once

#include <errno.h>

#include "abi.h"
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
struct udapl_functions {
	VERBS_FUNCTIONS
	CM_FUNCTIONS
};
#undef STATUS
#undef OBJECT
#undef VOID

extern struct udapl_functions udapl_functions;

#define STATUS(name, parameters, arguments) \
	static inline int name parameters { return as_errno(udapl_functions.name arguments); }
#define OBJECT(type, name, parameters, arguments) \
	static inline type name parameters { return udapl_functions.name arguments; }
#define VOID(name, parameters, arguments) \
	static inline void name parameters { udapl_functions.name arguments; }
VERBS_FUNCTIONS
CM_FUNCTIONS
#undef STATUS
#undef OBJECT
#undef VOID

/* rdma-core exports no symbol for these two. */

static inline struct ibv_mw *ibv_alloc_mw(struct ibv_pd *pd, int type)
{
	errno = EOPNOTSUPP;
	return pd->context->ops.alloc_mw ? pd->context->ops.alloc_mw(pd, type) : NULL;
}

static inline int ibv_dealloc_mw(struct ibv_mw *mw)
{
	return as_errno(mw->context->ops.dealloc_mw(mw));
}

/* rdma_connect, with signals held off until it returns. */
int udapl_connect_undisturbed(struct rdma_cm_id *id, struct rdma_conn_param *param);

enum { LOADED, LOADED_BEFORE, NO_LIBRARY, NO_SYMBOL };

/*
 * Loads both libraries. LOADED_BEFORE means that something else in the process
 * uses librdmacm. After a failure, why holds the loader's words.
 */
int udapl_load(char *why, size_t size);
