//go:build linux && cgo

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "library.h"

struct udapl_functions udapl_functions;

static int fail(int result, char *why, size_t size)
{
	const char *text = dlerror();

	snprintf(why, size, "%s", text ? text : "unknown error");
	return result;
}

#define FIND(name) \
	*(void **)&udapl_functions.name = dlsym(library, #name); \
	if (required && !udapl_functions.name) \
		return fail(NO_SYMBOL, why, size);
#define STATUS(name, parameters, arguments) FIND(name)
#define OBJECT(type, name, parameters, arguments) FIND(name)
#define VOID STATUS
#define ACK STATUS

int udapl_load(char *why, size_t size)
{
	int result = dlopen("librdmacm.so.1", RTLD_NOW | RTLD_NOLOAD) ? LOADED_BEFORE : LOADED;
	void *library = dlopen("libibverbs.so.1", RTLD_NOW);
	_Bool required = 0;

	if (!library)
		return fail(NO_LIBRARY, why, size);
	OPTIONAL_FUNCTIONS
	required = 1;
	VERBS_FUNCTIONS
	library = dlopen("librdmacm.so.1", RTLD_NOW);
	if (!library)
		return fail(NO_LIBRARY, why, size);
	CM_FUNCTIONS
	return result;
}

static const char *file_of(void *function)
{
	Dl_info info;

	return dladdr(function, &info) ? info.dli_fname : NULL;
}

const char *udapl_verbs_file(void)
{
	return file_of(udapl_functions.ibv_get_device_list);
}

const char *udapl_driver_file(struct ibv_context *context)
{
	return file_of(context->ops.poll_cq);
}

uintptr_t udapl_thread_heap(void)
{
	/* A small block could come from the thread's cache, and so from any heap. */
	void *block = malloc(4096);
	uintptr_t address = (uintptr_t)block;

	free(block);
	return address;
}

uintptr_t udapl_first_heap_end(void)
{
	return (uintptr_t)sbrk(0);
}

_Bool udapl_pages_on_demand(struct ibv_context *context)
{
	const uint32_t needed = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ;
	struct verbs_context_end *end = (void *)((char *)context - offsetof(struct verbs_context_end, context));
	/* Some drivers fill in the whole structure that they know, whatever size they are told. */
	union {
		struct ibv_device_attr_ex attr;
		char room[2048];
	} out = {.room = {0}};

	if (context->abi_compat != (void *)UINTPTR_MAX || end->sz < sizeof(*end) || !end->query_device_ex)
		return 0;
	if (CALL(int, end->query_device_ex, (context, NULL, &out.attr, sizeof(out.attr))))
		return 0;
	return out.attr.odp_caps.general_caps & IBV_ODP_SUPPORT &&
	       (out.attr.odp_caps.per_transport_caps.rc_odp_caps & needed) == needed;
}
