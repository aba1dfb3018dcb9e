//go:build linux

/*
 * This file keeps the program's signals away from Go's threads.
 *
 * A thread of Go's starts with the mask of the runtime's first thread, and then unblocks
 * the faults, SIGURG, and also SIGCHLD, SIGPROF and SIGRTMIN. It would swallow those three
 * when the program blocks them to use sigwait or signalfd. Go runs no code of ours on a
 * new thread, so each is given a pending SIGSTKFLT, which Linux never sends and Go
 * unblocks too. That signal's handler blocks them again before any can be delivered.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>

#include "provider.h"

static void block_program_signals(int signal, siginfo_t *info, void *context)
{
	sigset_t *mask = &((ucontext_t *)context)->uc_sigmask;

	sigaddset(mask, SIGCHLD);
	sigaddset(mask, SIGPROF);
	sigaddset(mask, SIGRTMIN);
}

static void install_handler(void)
{
	struct sigaction action = {.sa_sigaction = block_program_signals, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART};

	sigfillset(&action.sa_mask);
	sigaction(SIGSTKFLT, &action, NULL);
}

struct thread_start {
	void *(*run)(void *);
	void *argument;
};

static void *start_thread(void *allocated)
{
	struct thread_start start = *(struct thread_start *)allocated;

	free(allocated);
	pthread_kill(pthread_self(), SIGSTKFLT);
	return start.run(start.argument);
}

int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);

/* The linker sends this library's own calls of pthread_create here, and all of them are the runtime's. */
__attribute__((visibility("hidden")))
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct thread_start *start = malloc(sizeof(*start));
	sigset_t all, previous;

	if (!start)
		return EAGAIN;
	*start = (struct thread_start){run, argument};
	pthread_once(&once, install_handler);
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &previous);
	int error = __real_pthread_create(thread, attributes, start_thread, start);
	pthread_sigmask(SIG_SETMASK, &previous, NULL);
	if (error)
		free(start);
	return error;
}

/* Go would give a thread a signal stack of 32 KiB, and the program's handlers run there too. */
enum { SIGNAL_STACK_SIZE = 1 << 20, GUARD_SIZE = 64 << 10 };
static pthread_key_t signal_stack_key;

static void free_signal_stack(void *stack)
{
	sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
	munmap(stack, SIGNAL_STACK_SIZE);
}

static void create_signal_stack_key(void)
{
	pthread_key_create(&signal_stack_key, free_signal_stack);
}

static void provide_signal_stack(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	stack_t current;

	if (sigaltstack(NULL, &current) != 0 || !(current.ss_flags & SS_DISABLE))
		return;
	char *stack = mmap(NULL, SIGNAL_STACK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
	if (stack == MAP_FAILED)
		return;
	mprotect(stack, GUARD_SIZE, PROT_NONE);
	pthread_once(&once, create_signal_stack_key);
	pthread_setspecific(signal_stack_key, stack);
	sigaltstack(&(stack_t){.ss_sp = stack + GUARD_SIZE, .ss_size = SIGNAL_STACK_SIZE - GUARD_SIZE}, NULL);
}

/*
 * The first call into Go from a thread of the program unblocks the same signals there.
 * The faults stay unblocked afterwards, or one that Go would catch ends the process.
 */
void call_keeping_signal_mask(void (*first_call)(void))
{
	sigset_t all, mask;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &mask);
	provide_signal_stack();
	pthread_kill(pthread_self(), SIGSTKFLT);
	first_call();
	sigdelset(&mask, SIGSEGV);
	sigdelset(&mask, SIGBUS);
	sigdelset(&mask, SIGFPE);
	pthread_sigmask(SIG_SETMASK, &mask, NULL);
}

/*
 * A handler without SA_ONSTACK would overrun the small stack on which its thread runs
 * Go. The runtime adds the flag to those that it finds when it is loaded, and this adds
 * it to those that were installed since.
 */
void move_handlers_to_signal_stack(void)
{
	for (int signal = 1; signal < NSIG; signal++) {
		struct sigaction action, replaced;

		if (sigaction(signal, NULL, &action) != 0 || action.sa_flags & SA_ONSTACK)
			continue;
		if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN)
			continue;
		action.sa_flags |= SA_ONSTACK;
		sigaction(signal, &action, &replaced);
		/* Another thread may have installed a new handler meanwhile. */
		if (replaced.sa_handler != action.sa_handler)
			sigaction(signal, &replaced, NULL);
	}
}
