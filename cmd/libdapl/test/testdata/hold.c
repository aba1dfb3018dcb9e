/* Preloaded into a client, this holds back its connects while the test has its dat.conf locked. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include <dat2/udat.h>

#undef dat_ep_connect

DAT_RETURN dat_ep_connect(DAT_EP_HANDLE ep, DAT_IA_ADDRESS_PTR address, DAT_CONN_QUAL qualifier, DAT_TIMEOUT timeout,
			  DAT_COUNT size, const DAT_PVOID data, DAT_QOS qos, DAT_CONNECT_FLAGS flags)
{
	__typeof__(dat_ep_connect) *real = dlsym(RTLD_NEXT, "dat_ep_connect");
	int conf = open(getenv("DAT_OVERRIDE"), O_RDONLY);

	flock(conf, LOCK_SH);
	close(conf);
	return real(ep, address, qualifier, timeout, size, data, qos, flags);
}
