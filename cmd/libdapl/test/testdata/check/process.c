/* Signals, forks and threads. */
#include "check.h"

#include <dirent.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

static void exchange(struct end *client, struct end *server, int rounds)
{
	for (int i = 0; i < rounds; i++) {
		post_recv(server, i);
		post_send(client, i, DAT_COMPLETION_DEFAULT_FLAG);
		next_completion(client->requests, i, DAT_DTO_SUCCESS);
		next_completion(server->recvs, i, DAT_DTO_SUCCESS);
	}
}

/* Each signal must stay pending while the library works, for the program to take later. */
static void blocked_signals_arrive(bool before_open)
{
	int signals[] = {SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGALRM, SIGCHLD, SIGPROF, SIGRTMIN, SIGRTMIN + 1};
	struct end client, server;
	sigset_t set;

	sigemptyset(&set);
	for (int i = 0; i < 9; i++)
		sigaddset(&set, signals[i]);
	if (!before_open)
		open_connection(&client, &server);
	OK(sigprocmask(SIG_BLOCK, &set, NULL));
	for (int i = 0; i < 9; i++)
		OK(kill(getpid(), signals[i]));
	if (before_open)
		open_connection(&client, &server);
	exchange(&client, &server, 100);

	int descriptor = signalfd(-1, &set, SFD_NONBLOCK);
	struct signalfd_siginfo taken[16];

	EQUAL(read(descriptor, taken, sizeof(taken)), 9 * sizeof(taken[0]));
	OK(kill(getpid(), SIGTERM));
	EQUAL(TEMP_FAILURE_RETRY(sigwaitinfo(&set, NULL)), SIGTERM);
}

CASE("process", signals_blocked_before_the_open)
{
	blocked_signals_arrive(true);
}

CASE("process", signals_blocked_after_the_open)
{
	blocked_signals_arrive(false);
}

static atomic_int handled, handled_elsewhere;
static atomic_bool stop_signalling;

/* This needs more stack than a goroutine has, and than Go gives a handler. */
static void handler(int signal)
{
	volatile char room[64 << 10];

	for (int i = 0; i < sizeof(room); i++)
		room[i] = 0xff;
	handled_elsewhere += gettid() != getpid();
	handled++;
}

static void *keep_signalling(void *unused)
{
	sigset_t all;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, NULL);
	while (!stop_signalling) {
		kill(getpid(), SIGUSR1);
		kill(getpid(), SIGUSR2);
		usleep(100);
	}
	return NULL;
}

CASE("process", handlers_run_on_the_programs_threads)
{
	pthread_t signaller;

	signal(SIGUSR1, handler);
	open_adapter();
	signal(SIGUSR2, handler);
	struct end client = new_end(), server = new_end();

	connect_ends(&client, &server);
	OK(pthread_create(&signaller, NULL, keep_signalling, NULL));
	while (handled < 200)
		exchange(&client, &server, 10);
	stop_signalling = true;
	OK(pthread_join(signaller, NULL));
	EQUAL(handled_elsewhere, 0);
}

CASE("process", a_forked_child_gets_errors)
{
	struct end client, server;
	int status;

	open_connection(&client, &server);
	pid_t child = fork();
	if (child == 0) {
		DAT_EVENT event;
		DAT_COUNT more;

		FAILS(dat_evd_wait(client.recvs, DAT_TIMEOUT_INFINITE, 1, &event, &more), DAT_INVALID_STATE, 0);
		FAILS(dat_ia_open("test", 8, &(DAT_EVD_HANDLE){NULL}, &(DAT_IA_HANDLE){NULL}), DAT_INVALID_STATE, 0);
		FAILS(dat_ia_close(ia, DAT_CLOSE_ABRUPT_FLAG), DAT_INVALID_STATE, 0);
		exit(0);
	}
	EQUAL(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)), child);
	EQUAL(status, 0);
	exchange(&client, &server, 1);
}

static int open_descriptors(void)
{
	DIR *folder = opendir("/proc/self/fd");
	int count = 0;

	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

static void *open_and_close(void *unused)
{
	for (int i = 0; i < 25; i++) {
		DAT_EVD_HANDLE async = DAT_HANDLE_NULL, evd;
		DAT_IA_HANDLE own;
		DAT_CONN_QUAL qualifier;
		DAT_HANDLE h;
		int descriptor;

		OK(dat_ia_open("test", 8, &async, &own));
		OK(dat_evd_create(own, 8, DAT_HANDLE_NULL, DAT_EVD_CR_FLAG, &evd));
		OK(dat_psp_create_any(own, &qualifier, evd, DAT_PSP_PROVIDER_FLAG, &h));
		OK(THROUGH_TABLE(cno_fd_create, providers_handle(own), &descriptor, &h));
		OK(dat_ia_close(own, DAT_CLOSE_ABRUPT_FLAG));
	}
	return NULL;
}

CASE("process", opens_and_closes_from_many_threads)
{
	pthread_t threads[8];

	open_and_close(NULL);
	int before = open_descriptors();

	for (int i = 0; i < 8; i++)
		OK(pthread_create(&threads[i], NULL, open_and_close, NULL));
	for (int i = 0; i < 8; i++)
		OK(pthread_join(threads[i], NULL));
	EQUAL(open_descriptors(), before);
}

static void *connect_and_exchange(void *unused)
{
	struct end client = new_end(), server = new_end();

	connect_ends(&client, &server);
	exchange(&client, &server, 200);
	return NULL;
}

CASE("process", threads_share_an_adapter)
{
	pthread_t threads[8];

	open_adapter();
	for (int i = 0; i < 8; i++)
		OK(pthread_create(&threads[i], NULL, connect_and_exchange, NULL));
	for (int i = 0; i < 8; i++)
		OK(pthread_join(threads[i], NULL));
}

CASE("process", variables_set_in_main_count)
{
	DAT_IA_HANDLE h;

	OK(setenv("DAPL_MAX_INLINE", "many", 1));
	FAILS_WITH(dat_ia_open("test", 8, &async_evd, &h), DAT_INVALID_PARAMETER);
	OK(unsetenv("DAPL_MAX_INLINE"));
	open_adapter();
}
