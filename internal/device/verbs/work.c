//go:build linux && cgo

#include "work.h"

/* Requests are linked, and completions converted, this many at a time. */
enum { CHUNK = 64 };

/* One request, or one CQ, gets its own copy of a chunk's code, without the loops round it. */
#define ALWAYS_INLINE inline __attribute__((always_inline))
#define NEVER_INLINE __attribute__((noinline))

/*
 * The list of a request with no SGE. Several drivers read the first entry even then,
 * and would crash on none or send the next request's bytes.
 */
static struct ibv_sge empty_sge = {.addr = EMPTY_ADDR, .lkey = EMPTY_KEY};

static inline int min(int a, int b)
{
	return a < b ? a : b;
}

static inline void fill_send(struct ibv_send_wr *wr, const struct send_request *request)
{
	wr->wr_id = request->id;
	wr->num_sge = request->num_sge;
	wr->opcode = request->opcode;
	wr->send_flags = request->flags;
	wr->imm_data = request->imm;
	wr->wr.rdma.remote_addr = request->remote_addr;
	wr->wr.rdma.rkey = request->rkey;
	if (request->opcode <= IBV_WR_RDMA_READ)
		return;
	switch (request->opcode) {
	case IBV_WR_ATOMIC_CMP_AND_SWP:
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		wr->wr.atomic.compare_add = request->compare_add;
		wr->wr.atomic.swap = request->swap;
		wr->wr.atomic.rkey = request->rkey;
		break;
	case IBV_WR_LOCAL_INV:
	case IBV_WR_SEND_WITH_INV:
		wr->invalidate_rkey = request->rkey;
		break;
	}
}

static void fill_empty_send(struct ibv_send_wr *wr, int habits)
{
	wr->sg_list = &empty_sge;
	wr->num_sge = habits & EMPTY_NEEDS_SGE ? 1 : 0;
	if (!wr->wr.rdma.rkey) {
		wr->wr.rdma.rkey = EMPTY_KEY;
		wr->wr.rdma.remote_addr = EMPTY_ADDR;
	}
}

/* post_chunk links count requests in wrs, and moves *sges past theirs. */
static ALWAYS_INLINE struct progress post_chunk(struct ibv_qp *qp, struct ibv_send_wr *wrs, const struct send_request *requests,
						int count, struct ibv_sge **sges, int habits)
{
	struct ibv_send_wr *bad = NULL;

	for (int i = 0; i < count; i++) {
		fill_send(&wrs[i], &requests[i]);
		wrs[i].next = &wrs[i + 1];
		wrs[i].sg_list = *sges;
		*sges += wrs[i].num_sge;
		if (!wrs[i].num_sge)
			fill_empty_send(&wrs[i], habits);
	}
	wrs[count - 1].next = NULL;

	int error = as_errno(habits & DOORBELL_IS_COMMAND ? CALL(int, qp->context->ops.post_send, (qp, wrs, &bad)) :
							    qp->context->ops.post_send(qp, wrs, &bad));
	if (!error && !bad)
		return (struct progress){count, 0};
	if (habits & DOORBELL_HIDES_REFUSAL && !error)
		error = EINVAL;
	return (struct progress){error && bad ? bad - wrs : count, error};
}

static NEVER_INLINE struct progress post_chunks(struct ibv_qp *qp, const struct send_request *requests, int n,
						struct ibv_sge *sges, int habits)
{
	struct ibv_send_wr wrs[CHUNK];
	struct progress all = {0, 0};

	while (all.done < n && !all.error) {
		struct progress chunk = post_chunk(qp, wrs, requests + all.done, min(n - all.done, CHUNK), &sges, habits);

		all = (struct progress){all.done + chunk.done, chunk.error};
	}
	return all;
}

void udapl_post_send(uintptr_t qp, const struct send_request *requests, int n, struct ibv_sge *sges, int habits,
		     struct progress *result)
{
	struct ibv_send_wr wr;

	if (n == 1)
		*result = post_chunk((struct ibv_qp *)qp, &wr, requests, 1, &sges, habits);
	else
		*result = post_chunks((struct ibv_qp *)qp, requests, n, sges, habits);
}

static inline struct progress post_recv(uintptr_t queue, _Bool shared, const struct recv_request *requests, int n,
					struct ibv_sge *sges, int habits)
{
	struct ibv_srq *srq = (struct ibv_srq *)queue;
	struct ibv_qp *qp = (struct ibv_qp *)queue;
	struct ibv_recv_wr wrs[CHUNK];

	for (int done = 0; done < n; done += CHUNK) {
		int count = min(n - done, CHUNK);
		struct ibv_recv_wr *bad = wrs;

		for (int i = 0; i < count; i++) {
			const struct recv_request *request = &requests[done + i];

			wrs[i] = (struct ibv_recv_wr){request->id, &wrs[i + 1], sges, request->num_sge};
			sges += request->num_sge;
			if (!request->num_sge) {
				wrs[i].sg_list = &empty_sge;
				wrs[i].num_sge = habits & EMPTY_NEEDS_SGE ? 1 : 0;
			}
		}
		wrs[count - 1].next = NULL;

		int error = as_errno(shared ? srq->context->ops.post_srq_recv(srq, wrs, &bad) :
					      qp->context->ops.post_recv(qp, wrs, &bad));
		if (error)
			return (struct progress){done + (bad ? bad - wrs : 0), error};
	}
	return (struct progress){n, 0};
}

void udapl_post_recv(uintptr_t queue, _Bool shared, const struct recv_request *requests, int n, struct ibv_sge *sges,
		     int habits, struct progress *result)
{
	*result = post_recv(queue, shared, requests, n, sges, habits);
}

int udapl_post_bind(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind bind)
{
	if (mw->type == IBV_MW_TYPE_1)
		return as_errno(CALL(int, qp->context->ops.bind_mw, (qp, mw, &bind)));

	/* The low byte of a type 2 window's key is the poster's to choose. */
	uint32_t key = (mw->rkey & ~0xffu) | ((mw->rkey + 1) & 0xff);
	struct ibv_send_wr *bad, wr = {
		.wr_id = bind.wr_id,
		.opcode = IBV_WR_BIND_MW,
		.send_flags = bind.send_flags,
		.bind_mw = {mw, key, bind.bind_info},
	};
	int error = as_errno(CALL(int, qp->context->ops.post_send, (qp, &wr, &bad)));

	if (!error)
		mw->rkey = key;
	return error;
}

static inline uint8_t recv_kind(const struct ibv_wc *wc, int habits)
{
	unsigned invalidated = IBV_WC_WITH_INV | (habits & KERNEL_INVALIDATE_FLAG ? 1 << 2 : 0);

	if (wc->status || !(wc->opcode & IBV_WC_RECV))
		return RECV_PLAIN;
	if (wc->opcode == IBV_WC_RECV_RDMA_WITH_IMM)
		return RECV_WRITE_IMM;
	if (wc->wc_flags & IBV_WC_WITH_IMM)
		return RECV_SEND_IMM;
	if (wc->wc_flags & invalidated)
		return RECV_INVALIDATE;
	return habits & MARK_RECEIVES ? RECV_MARKED : RECV_PLAIN;
}

/* poll_chunk takes up to CHUNK completions. */
static ALWAYS_INLINE struct progress poll_chunk(uintptr_t handle, struct completion *out, int wanted, int habits)
{
	struct ibv_cq *cq = (struct ibv_cq *)handle;
	struct ibv_wc wcs[CHUNK];
	int got = cq->context->ops.poll_cq(cq, wanted, wcs);

	if (got < 0)
		return (struct progress){0, EIO};
	for (const struct ibv_wc *wc = wcs; wc < wcs + got; wc++)
		*out++ = (struct completion){wc->wr_id, wc->qp_num, wc->byte_len, wc->imm_data, wc->status, recv_kind(wc, habits)};
	return (struct progress){got, 0};
}

static NEVER_INLINE struct progress poll_cqs(const uintptr_t *cqs, int count, int first, struct completion *out, int n, int habits)
{
	struct progress all = {0, 0};

	for (int at = first, left = count; left && all.done < n && !all.error;) {
		int wanted = min(n - all.done, CHUNK);
		struct progress chunk = poll_chunk(cqs[at], out + all.done, wanted, habits);

		all = (struct progress){all.done + chunk.done, chunk.error};
		if (chunk.done < wanted) {
			left--;
			at = at + 1 < count ? at + 1 : 0;
		}
	}
	return all;
}

void udapl_poll(const uintptr_t *cqs, int count, int first, struct completion *out, int n, int habits,
		struct progress *result)
{
	if (count == 1 && n > 0 && n <= CHUNK)
		*result = poll_chunk(cqs[0], out, n, habits);
	else
		*result = poll_cqs(cqs, count, first, out, n, habits);
}

int udapl_arm(uintptr_t handle, _Bool solicited_only)
{
	struct ibv_cq *cq = (struct ibv_cq *)handle;

	return as_errno(cq->context->ops.req_notify_cq(cq, solicited_only));
}

int udapl_take_notification(uintptr_t channel)
{
	struct ibv_cq *cq;
	void *user;
	int error = ibv_get_cq_event((struct ibv_comp_channel *)channel, &cq, &user);

	if (!error)
		ibv_ack_cq_events(cq, 1);
	return error;
}
