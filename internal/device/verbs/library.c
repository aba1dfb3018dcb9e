//go:build linux && cgo

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>

#include "library.h"

struct udapl_functions udapl_functions;

static int fail(int result, char *why, size_t size)
{
	const char *text = dlerror();

	snprintf(why, size, "%s", text ? text : "unknown error");
	return result;
}

#define FIND(name) \
	if (!(*(void **)&udapl_functions.name = dlsym(library, #name))) \
		return fail(NO_SYMBOL, why, size);
#define STATUS(name, parameters, arguments) FIND(name)
#define OBJECT(type, name, parameters, arguments) FIND(name)
#define VOID(name, parameters, arguments) FIND(name)

int udapl_load(char *why, size_t size)
{
	int result = dlopen("librdmacm.so.1", RTLD_NOW | RTLD_NOLOAD) ? LOADED_BEFORE : LOADED;
	void *library;

	if (!(library = dlopen("libibverbs.so.1", RTLD_NOW)))
		return fail(NO_LIBRARY, why, size);
	VERBS_FUNCTIONS
	if (!(library = dlopen("librdmacm.so.1", RTLD_NOW)))
		return fail(NO_LIBRARY, why, size);
	CM_FUNCTIONS
	return result;
}

int udapl_connect_undisturbed(struct rdma_cm_id *id, struct rdma_conn_param *param)
{
	sigset_t all, before;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	int error = rdma_connect(id, param);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return error;
}
