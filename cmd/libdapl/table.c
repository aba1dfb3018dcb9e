//go:build linux

/* The functions of the provider table. Each checks that Go may be entered, and enters it. */
#include <pthread.h>
#include <stdarg.h>

#include "_cgo_export.h"
#include "provider.h"

static const DAT_RETURN not_implemented = DAT_CLASS_ERROR | DAT_NOT_IMPLEMENTED;

/* A child has none of Go's threads, and would wait for them for ever. */
static bool in_forked_child;

static void note_fork(void)
{
	in_forked_child = true;
}

__attribute__((constructor)) static void watch_for_forks(void)
{
	pthread_atfork(NULL, NULL, note_fork);
}

static __thread bool thread_is_attached;

static void attach_thread(void)
{
	thread_is_attached = true;
	call_keeping_signal_mask(udapl_attach_thread);
}

#define RETURN_FROM_GO(call)                                        \
	do {                                                        \
		if (in_forked_child)                                \
			return DAT_CLASS_ERROR | DAT_INVALID_STATE; \
		if (!thread_is_attached)                            \
			attach_thread();                            \
		return call;                                        \
	} while (0)

/* These turn a list of types into a list of parameters, or into the matching arguments. */
#define PARAMETER(type, name) type name
#define ARGUMENT(type, name) name
#define EACH1(f, t) f(t, p1)
#define EACH2(f, t, ...) f(t, p2), EACH1(f, __VA_ARGS__)
#define EACH3(f, t, ...) f(t, p3), EACH2(f, __VA_ARGS__)
#define EACH4(f, t, ...) f(t, p4), EACH3(f, __VA_ARGS__)
#define EACH5(f, t, ...) f(t, p5), EACH4(f, __VA_ARGS__)
#define EACH6(f, t, ...) f(t, p6), EACH5(f, __VA_ARGS__)
#define EACH7(f, t, ...) f(t, p7), EACH6(f, __VA_ARGS__)
#define EACH8(f, t, ...) f(t, p8), EACH7(f, __VA_ARGS__)
#define EACH9(f, t, ...) f(t, p9), EACH8(f, __VA_ARGS__)
#define EACH10(f, t, ...) f(t, p10), EACH9(f, __VA_ARGS__)
#define EACH11(f, t, ...) f(t, p11), EACH10(f, __VA_ARGS__)
#define EACH12(f, t, ...) f(t, p12), EACH11(f, __VA_ARGS__)
#define THIRTEENTH(a, b, c, d, e, f, g, h, i, j, k, l, chosen, ...) chosen
#define EACH(f, ...) \
	THIRTEENTH(__VA_ARGS__, EACH12, EACH11, EACH10, EACH9, EACH8, EACH7, EACH6, EACH5, EACH4, EACH3, EACH2, EACH1, )(f, __VA_ARGS__)

#define ENTRY(name, ...) \
	static DAT_RETURN name(EACH(PARAMETER, __VA_ARGS__)) { RETURN_FROM_GO(udapl_##name(EACH(ARGUMENT, __VA_ARGS__))); }
#define UNIMPLEMENTED(name) \
	static DAT_RETURN name(void) { return not_implemented; }
#define IN_C(name)
#include "table.h"
#undef ENTRY
#undef UNIMPLEMENTED
#undef IN_C

static DAT_RETURN ia_open(const char *name, DAT_COUNT async_length, DAT_HANDLE *async_evd, DAT_HANDLE *ia)
{
	RETURN_FROM_GO(udapl_ia_open(find_registration(name), async_length, async_evd, ia));
}

/* For this operation the handle is the adapter's name. */
static DAT_RETURN open_query(const char *name, va_list args)
{
	DAT_HANDLE *ia = va_arg(args, DAT_HANDLE *);
	uint64_t ia_mask = va_arg(args, uint64_t);
	DAT_IA_ATTR *ia_attr = va_arg(args, DAT_IA_ATTR *);
	uint64_t provider_mask = va_arg(args, uint64_t);
	DAT_PROVIDER_ATTR *provider_attr = va_arg(args, DAT_PROVIDER_ATTR *);

	RETURN_FROM_GO(udapl_open_query(find_registration(name), ia, ia_mask, ia_attr, provider_mask, provider_attr));
}

static DAT_RETURN post_atomic(DAT_HANDLE ep, bool swap, va_list args)
{
	uint64_t compare = swap ? va_arg(args, uint64_t) : 0;
	uint64_t operand = va_arg(args, uint64_t);
	DAT_LMR_TRIPLET *local = va_arg(args, DAT_LMR_TRIPLET *);
	DAT_CONTEXT cookie = va_arg(args, DAT_CONTEXT);
	DAT_RMR_TRIPLET *remote = va_arg(args, DAT_RMR_TRIPLET *);
	DAT_COMPLETION_FLAGS flags = va_arg(args, DAT_COMPLETION_FLAGS);

	RETURN_FROM_GO(udapl_post_atomic(ep, swap, compare, operand, local, cookie, remote, flags));
}

static DAT_RETURN post_write_immediate(DAT_HANDLE ep, va_list args)
{
	DAT_COUNT count = va_arg(args, DAT_COUNT);
	DAT_LMR_TRIPLET *local = va_arg(args, DAT_LMR_TRIPLET *);
	DAT_CONTEXT cookie = va_arg(args, DAT_CONTEXT);
	DAT_RMR_TRIPLET *remote = va_arg(args, DAT_RMR_TRIPLET *);
	uint32_t immediate = va_arg(args, uint32_t);
	DAT_COMPLETION_FLAGS flags = va_arg(args, DAT_COMPLETION_FLAGS);

	RETURN_FROM_GO(udapl_post_write_immediate(ep, count, local, cookie, remote, immediate, flags));
}

static DAT_RETURN query_counters(DAT_HANDLE handle, va_list args)
{
	int which = va_arg(args, int);
	uint64_t *values = va_arg(args, uint64_t *);
	bool reset = va_arg(args, int);

	RETURN_FROM_GO(udapl_query_counters(handle, which, values, reset));
}

static DAT_RETURN print_counters(DAT_HANDLE handle, va_list args)
{
	int which = va_arg(args, int);
	bool reset = va_arg(args, int);

	RETURN_FROM_GO(udapl_print_counters(handle, which, reset));
}

/*
 * Other providers export this as dapl_extensions. libdat2 never calls that symbol, and
 * ours would take the place of theirs in a program that loads both.
 */
static DAT_RETURN handle_extendedop(DAT_HANDLE handle, int operation, va_list args)
{
	switch (operation) {
	case DAT_IB_OPEN_QUERY_OP:
		return open_query((const char *)handle, args);
	case DAT_IB_CLOSE_QUERY_OP:
		return ia_close(handle, DAT_CLOSE_ABRUPT_FLAG);
	case DAT_IB_FETCH_AND_ADD_OP:
	case DAT_IB_CMP_AND_SWAP_OP:
		return post_atomic(handle, operation == DAT_IB_CMP_AND_SWAP_OP, args);
	case DAT_IB_RDMA_WRITE_IMMED_OP:
		return post_write_immediate(handle, args);
	case DAT_IB_QUERY_COUNTERS_OP:
		return query_counters(handle, args);
	case DAT_IB_PRINT_COUNTERS_OP:
		return print_counters(handle, args);
	}
	return not_implemented;
}

const DAT_PROVIDER provider_table = {
#define IN_C(name) .name##_func = (table_function)name,
#define UNIMPLEMENTED IN_C
#define ENTRY(name, ...) IN_C(name)
#include "table.h"
};
