//go:build linux && cgo

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "forward.h"

struct call {
	uintptr_t (*function)(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);
	const uintptr_t *arguments;
	_Bool blocking;

	uintptr_t result;
	int error;
	sem_t done;
};

_Bool udapl_forwarding;

/* Callers hand calls to the forwarding thread one at a time, through next. */
static struct call *next;
static sem_t next_is_free, next_is_set;

static void acquire(sem_t *semaphore)
{
	while (sem_wait(semaphore))
		; /* A signal came. */
}

static void make(struct call *call)
{
	const uintptr_t *a = call->arguments;

	errno = 0;
	call->result = call->function(a[0], a[1], a[2], a[3], a[4], a[5]);
	call->error = errno;
}

static void *answer(void *call)
{
	make(call);
	sem_post(&((struct call *)call)->done);
	return NULL;
}

static int start_thread(void *(*body)(void *), void *argument)
{
	pthread_t thread;
	int error = pthread_create(&thread, NULL, body, argument);

	return error ? error : pthread_detach(thread);
}

static void *serve(void *unused)
{
	for (;;) {
		acquire(&next_is_set);
		struct call *call = next;
		sem_post(&next_is_free);
		/* With no thread to be had, a blocking call holds up the others. */
		if (!call->blocking || start_thread(answer, call))
			answer(call);
	}
	return NULL;
}

static sigset_t block_signals(void)
{
	sigset_t all, before;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	return before;
}

_Bool udapl_credentials_changed(void)
{
	return getuid() != getauxval(AT_UID) || geteuid() != getauxval(AT_EUID) ||
	       getgid() != getauxval(AT_GID) || getegid() != getauxval(AT_EGID);
}

int udapl_start_forwarding(void)
{
	static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;
	int error = 0;

	pthread_mutex_lock(&starting);
	if (!udapl_forwarding) {
		sigset_t before = block_signals(); /* which the new thread inherits */

		sem_init(&next_is_free, 0, 1);
		sem_init(&next_is_set, 0, 0);
		error = start_thread(serve, NULL);
		pthread_sigmask(SIG_SETMASK, &before, NULL);
		__atomic_store_n(&udapl_forwarding, !error, __ATOMIC_RELEASE);
	}
	pthread_mutex_unlock(&starting);
	return error;
}

uintptr_t udapl_call(_Bool blocking, void *function, const uintptr_t arguments[6])
{
	struct call call = {function, arguments, blocking};

	if (FORWARDING()) {
		sem_init(&call.done, 0, 0);
		acquire(&next_is_free);
		next = &call;
		sem_post(&next_is_set);
		acquire(&call.done);
		sem_destroy(&call.done);
	} else {
		sigset_t before = block_signals();

		make(&call);
		pthread_sigmask(SIG_SETMASK, &before, NULL);
	}
	errno = call.error;
	return call.result;
}
