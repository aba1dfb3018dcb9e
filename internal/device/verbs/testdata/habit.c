/*
 * Gives soft RoCE the habits of one hardware driver. Preload it under that driver's
 * name, such as libmlx5.so. It wraps what dlsym returns, and replaces the data path of
 * each soft RoCE context, so that the program takes it for the driver's library.
 *
 * It hides soft RoCE's own habits, for which the program then no longer allows.
 *
 * HABIT_STAGE may name a folder. While a file "stall" is there, the slow calls do not
 * return. While "removed" is, a CQ is destroyed as after the device's removal, and while
 * "closing" is, a queue pair refuses to be stopped.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#undef ibv_query_port
#undef ibv_reg_mr

enum windows { WINDOWS, NO_WINDOWS, WINDOWS_UNCOUNTED, WINDOWS_NOT_IN_LIBRARY, WINDOWS_NOT_BOUND };
enum inlining { INLINE_REFUSED_PAST_LIMIT, INLINE_FAILS_WITHOUT_ERRNO, INLINE_SHRUNK, INLINE_IGNORED };

static const struct habits {
	const char *name;
	enum windows windows;
	enum inlining inlining;
	unsigned max_inline;
	int max_sge, max_read_sge, late_post_errno;
	bool no_rc, no_srq, no_atomics, no_message_limit, no_solicited, no_last_wqe;
	bool resizes_cq, resize_is_fatal, resizes_srq, counts_blocks, has_region_options;
	bool reads_first_sge, checks_empty_key, slow_accept, slow_destroy;
} all[] = {
	{"mlx5", .max_inline = 828, .max_sge = 30, .counts_blocks = true, .has_region_options = true, .resizes_cq = true},
	{"mlx4", WINDOWS_UNCOUNTED, .max_inline = 912, .resizes_cq = true},
	{"irdma", .max_inline = 101, .max_sge = 13, .no_srq = true, .no_atomics = true, .resizes_cq = true,
	 .reads_first_sge = true, .checks_empty_key = true, .slow_accept = true, .slow_destroy = true},
	{"bnxt_re", WINDOWS_NOT_IN_LIBRARY, INLINE_FAILS_WITHOUT_ERRNO, 96, .max_sge = 6, .resize_is_fatal = true},
	{"cxgb4", WINDOWS_NOT_IN_LIBRARY, .max_inline = 280, .max_sge = 4, .max_read_sge = 1, .late_post_errno = EINVAL,
	 .no_atomics = true, .reads_first_sge = true, .checks_empty_key = true, .slow_destroy = true},
	{"qedr", NO_WINDOWS, .max_inline = 256, .max_sge = 4, .no_last_wqe = true, .slow_destroy = true},
	{"erdma", NO_WINDOWS, .max_inline = 96, .max_sge = 1, .max_read_sge = 1, .late_post_errno = EIO, .no_srq = true,
	 .reads_first_sge = true},
	{"mana", WINDOWS_NOT_BOUND, INLINE_IGNORED, .late_post_errno = EINVAL, .no_srq = true, .no_atomics = true,
	 .no_message_limit = true, .no_solicited = true},
	{"efa", NO_WINDOWS, .no_rc = true},
	{"hns", NO_WINDOWS, INLINE_SHRUNK, 32},
	{"ionic", .max_inline = 512, .no_srq = true},
	{"hfi1", NO_WINDOWS, INLINE_SHRUNK, 0, .resizes_cq = true, .resizes_srq = true},
}, *habits;

/* The real functions, and soft RoCE's data path. */
#define WRAPPED(X) \
	X(ibv_open_device) X(ibv_query_device) X(ibv_query_port) X(ibv_create_qp) X(ibv_modify_qp) X(ibv_query_qp) \
	X(ibv_destroy_qp) X(ibv_resize_cq) X(ibv_destroy_cq) X(ibv_get_async_event) X(ibv_ack_async_event) \
	X(ibv_reg_mr) X(ibv_reg_mr_iova2) X(rdma_accept) X(rdma_resolve_route)
#define DECLARE(name) static __typeof__(name) *real_##name;
WRAPPED(DECLARE)
static struct ibv_context_ops rxe;

static void fail(const char *why)
{
	fprintf(stderr, "habit: %s\n", why);
	abort();
}

static const char *file_of(void *function)
{
	Dl_info info;

	return dladdr(function, &info) ? basename(info.dli_fname) : "";
}

__attribute__((constructor)) static void choose_habits(void)
{
	for (size_t i = 0; i < sizeof(all) / sizeof(all[0]); i++) {
		char file[64];

		snprintf(file, sizeof(file), "lib%s.so", all[i].name);
		if (!strcmp(file, file_of(fail)))
			habits = &all[i];
	}
	if (!habits)
		fail("this file is not named for a driver");
}

static bool staged(const char *name)
{
	const char *folder = getenv("HABIT_STAGE");
	char path[4096];

	if (!folder)
		return false;
	snprintf(path, sizeof(path), "%s/%s", folder, name);
	return !access(path, F_OK);
}

static void wait_for_peer(void)
{
	do
		usleep(2000);
	while (staged("stall"));
}

static void *refuse(int error)
{
	errno = error;
	return NULL;
}

/* The data path. */

static int poll_cq(struct ibv_cq *cq, int n, struct ibv_wc *out) { return rxe.poll_cq(cq, n, out); }
static bool ours(struct ibv_context *context) { return context->ops.poll_cq == poll_cq; }

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	return solicited_only && habits->no_solicited ? -EOPNOTSUPP : rxe.req_notify_cq(cq, solicited_only);
}

static int refuse_late_post(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	if (!habits->late_post_errno || real_ibv_query_qp(qp, &attr, IBV_QP_STATE, &init))
		return 0;
	return attr.qp_state == IBV_QPS_ERR ? -habits->late_post_errno : 0;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **bad)
{
	int error = refuse_late_post(qp);

	for (struct ibv_send_wr *wr = first; wr; wr = wr->next) {
		bool remote = wr->opcode == IBV_WR_RDMA_WRITE || wr->opcode == IBV_WR_RDMA_READ;

		if (habits->reads_first_sge && !wr->num_sge && wr->sg_list[0].length)
			fail("a request with no SGE would have moved bytes");
		if (habits->checks_empty_key && remote && !wr->num_sge && !wr->wr.rdma.rkey)
			error = EACCES;
		if (habits->inlining == INLINE_IGNORED && wr->send_flags & IBV_SEND_INLINE)
			fail("inline data would not have been copied");
	}
	if (!error)
		return rxe.post_send(qp, first, bad);
	*bad = first;
	return error;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	int error = refuse_late_post(qp);

	if (!error)
		return rxe.post_recv(qp, wr, bad);
	*bad = wr;
	return error;
}

static struct ibv_mw *alloc_no_mw(struct ibv_pd *pd, enum ibv_mw_type type) { return refuse(EOPNOTSUPP); }
static int bind_no_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind) { return EOPNOTSUPP; }

/* Devices. */

static int query_odp(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
		     struct ibv_device_attr_ex *attr, size_t size)
{
	attr->odp_caps.general_caps = IBV_ODP_SUPPORT;
	attr->odp_caps.per_transport_caps.rc_odp_caps =
		IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ;
	return 0;
}

static struct ibv_context *wrap_ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *context = real_ibv_open_device(device);

	if (!context || strncmp(file_of(context->ops.poll_cq), "librxe", 6))
		return context;
	rxe = context->ops;
	context->ops.poll_cq = poll_cq;
	context->ops.req_notify_cq = req_notify_cq;
	context->ops.post_send = post_send;
	context->ops.post_recv = post_recv;
	if (habits->windows == WINDOWS_NOT_IN_LIBRARY)
		context->ops.alloc_mw = alloc_no_mw;
	if (habits->windows == WINDOWS_NOT_BOUND)
		context->ops.bind_mw = bind_no_mw;
	if (habits->has_region_options)
		verbs_get_ctx(context)->query_device_ex = query_odp;
	return context;
}

static int wrap_ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	int error = real_ibv_query_device(context, attr);

	if (error || !ours(context))
		return error;
	/* Invalidating a type 2 window twice crashes soft RoCE. */
	attr->device_cap_flags &= ~IBV_DEVICE_MEM_WINDOW_TYPE_2B;
	if (habits->windows == NO_WINDOWS)
		attr->device_cap_flags &= ~IBV_DEVICE_MEM_WINDOW;
	if (habits->windows == NO_WINDOWS || habits->windows == WINDOWS_UNCOUNTED)
		attr->max_mw = 0;
	if (!habits->resizes_srq)
		attr->device_cap_flags &= ~IBV_DEVICE_SRQ_RESIZE;
	if (habits->no_srq)
		attr->max_srq = attr->max_srq_wr = attr->max_srq_sge = 0;
	if (habits->no_atomics)
		attr->atomic_cap = IBV_ATOMIC_NONE;
	if (habits->max_sge)
		attr->max_sge = attr->max_sge_rd = habits->max_sge;
	if (habits->max_read_sge)
		attr->max_sge_rd = habits->max_read_sge;
	if (habits->counts_blocks)
		attr->max_qp_wr = 1 << 15;
	return 0;
}

static int wrap_ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attr)
{
	int error = real_ibv_query_port(context, port, attr);

	if (ours(context) && habits->no_message_limit)
		((struct ibv_port_attr *)attr)->max_msg_sz = 0;
	return error;
}

static int wrap_ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	for (;;) {
		int error = real_ibv_get_async_event(context, event);

		if (error || !ours(context) || !habits->no_last_wqe || event->event_type != IBV_EVENT_QP_LAST_WQE_REACHED)
			return error;
		real_ibv_ack_async_event(event);
	}
}

static void wrap_ibv_ack_async_event(struct ibv_async_event *event) { real_ibv_ack_async_event(event); }

/* Regions are pinned and ordered all the same. */

static struct ibv_mr *wrap_ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t n, int access)
{
	if (access & IBV_ACCESS_RELAXED_ORDERING)
		fail("an older ibv_reg_mr would have refused relaxed ordering");
	return real_ibv_reg_mr(pd, addr, n, habits->has_region_options ? access & ~IBV_ACCESS_ON_DEMAND : access);
}

static struct ibv_mr *wrap_ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t n, uint64_t iova, unsigned access)
{
	return real_ibv_reg_mr_iova2(pd, addr, n, iova, habits->has_region_options ? access & ~IBV_ACCESS_ON_DEMAND : access);
}

/* Queues. */

static bool fits_in_blocks(const struct ibv_qp_cap *cap)
{
	size_t gather = 16 * cap->max_send_sge;
	size_t inlined = cap->max_inline_data ? cap->max_inline_data + 4 : 0;
	size_t blocks = (192 + (gather > inlined ? gather : inlined) + 63) / 64;

	return blocks * cap->max_send_wr <= 1 << 15;
}

static struct ibv_qp *wrap_ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	unsigned wanted = attr->cap.max_inline_data;

	if (!ours(pd->context))
		return real_ibv_create_qp(pd, attr);
	if (habits->no_rc)
		return refuse(EOPNOTSUPP);
	if (habits->counts_blocks && !fits_in_blocks(&attr->cap))
		return refuse(EINVAL);
	if (wanted > habits->max_inline) {
		if (habits->inlining == INLINE_REFUSED_PAST_LIMIT)
			return refuse(EINVAL);
		if (habits->inlining == INLINE_FAILS_WITHOUT_ERRNO)
			return refuse(0);
		attr->cap.max_inline_data = habits->max_inline;
	}
	struct ibv_qp *qp = real_ibv_create_qp(pd, attr);

	if (attr->cap.max_inline_data > habits->max_inline)
		attr->cap.max_inline_data = habits->max_inline;
	if (habits->inlining == INLINE_IGNORED)
		attr->cap.max_inline_data = wanted;
	return qp;
}

static int wrap_ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	if (mask & IBV_QP_STATE && attr->qp_state == IBV_QPS_ERR && staged("closing"))
		return EINVAL;
	/* Soft RoCE takes 7 retries to mean for ever. */
	if (attr->retry_cnt == 7)
		attr->retry_cnt = 6;
	return real_ibv_modify_qp(qp, attr, mask);
}

static int wrap_ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask, struct ibv_qp_init_attr *init)
{
	return real_ibv_query_qp(qp, attr, mask, init);
}

static bool has_peer(struct ibv_qp *qp)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	return !real_ibv_query_qp(qp, &attr, IBV_QP_DEST_QPN, &init) && attr.dest_qp_num;
}

static int wrap_ibv_destroy_qp(struct ibv_qp *qp)
{
	if (ours(qp->context) && habits->slow_destroy && has_peer(qp))
		wait_for_peer();
	return real_ibv_destroy_qp(qp);
}

static int wrap_ibv_resize_cq(struct ibv_cq *cq, int n)
{
	if (!ours(cq->context) || habits->resizes_cq)
		return real_ibv_resize_cq(cq, n);
	if (habits->resize_is_fatal)
		fail("resizing a CQ could have freed it");
	return EOPNOTSUPP;
}

static int wrap_ibv_destroy_cq(struct ibv_cq *cq) { return staged("removed") ? EIO : real_ibv_destroy_cq(cq); }

static int wrap_rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *param)
{
	if (habits->slow_accept)
		wait_for_peer();
	return real_rdma_accept(id, param);
}

/* Under any driver, this may wait for the ibacm daemon. */
static int wrap_rdma_resolve_route(struct rdma_cm_id *id, int milliseconds)
{
	if (staged("stall"))
		wait_for_peer();
	return real_rdma_resolve_route(id, milliseconds);
}

void *dlsym(void *library, const char *name)
{
	void *(*real_dlsym)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
	void *found = real_dlsym(library, name);

#define WRAP(function) \
	if (found && !strcmp(name, #function)) { \
		real_##function = found; \
		return wrap_##function; \
	}
	WRAPPED(WRAP)
	return found;
}
