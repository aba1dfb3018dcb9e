/*
 * The data path: each function does a whole batch in one cgo crossing. Library
 * objects arrive as integers, and Go's arrays hold no pointers, so cgo has
 * nothing to check at run time. They are on the heap already, so noescape and
 * nocallback would only add to the cost of a call.
 */
#pragma once

#include "library.h"

/* These three are laid out as device.SendWR, RecvWR and Completion. */

struct send_request {
	uint64_t id, remote_addr, compare_add, swap;
	uint32_t rkey, imm;
	uint16_t num_sge;
	uint8_t opcode, flags;
};

struct recv_request {
	uint64_t id;
	uint16_t num_sge;
};

struct completion {
	uint64_t id;
	uint32_t qp, length, imm;
	uint8_t status, kind;
};

enum { RECV_PLAIN, RECV_WRITE_IMM, RECV_SEND_IMM, RECV_INVALIDATE };

/* The kind of a plain receive under MARK_RECEIVES. */
enum { RECV_MARKED = 0xff };

/* A driver's habits that the data path allows for; driver.go explains each. */
enum {
	EMPTY_NEEDS_SGE = 1 << 0,
	DOORBELL_HIDES_REFUSAL = 1 << 1,
	DOORBELL_IS_COMMAND = 1 << 2,
	KERNEL_INVALIDATE_FLAG = 1 << 3,
	MARK_RECEIVES = 1 << 4,
};

/* As device.EmptyKey and EmptyAddr. */
enum { EMPTY_KEY = 1, EMPTY_ADDR = 1 };

/*
 * How much of a batch was done, and the errno value that stopped it. It comes back
 * through a pointer, because cgo looks for its stack twice to return a value.
 */
struct progress {
	int done, error;
};

void udapl_post_send(uintptr_t qp, const struct send_request *requests, int n, struct ibv_sge *sges, int habits,
		     struct progress *result);
void udapl_post_recv(uintptr_t queue, _Bool shared, const struct recv_request *requests, int n, struct ibv_sge *sges,
		     int habits, struct progress *result);

/* Binds a window of either type. On success the window holds its new key. */
int udapl_post_bind(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind bind);

/* Polls count queues in turn, from cqs[first], until out has n completions. */
void udapl_poll(const uintptr_t *cqs, int count, int first, struct completion *out, int n, int habits,
		struct progress *result);
int udapl_arm(uintptr_t cq, _Bool solicited_only);
/* Reads and acknowledges one notification. */
int udapl_take_notification(uintptr_t channel);
