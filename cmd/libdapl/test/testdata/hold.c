/* Preloaded into a client, this holds back the call that $HOLD names while the test has its dat.conf locked. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include <dat2/udat.h>

#undef dat_ep_connect
#undef dat_ep_disconnect

/* released returns the real call, once it may be made. */
static void *released(const char *call)
{
	if (strcmp(call, getenv("HOLD")) == 0) {
		int conf = open(getenv("DAT_OVERRIDE"), O_RDONLY);

		flock(conf, LOCK_SH);
		close(conf);
	}
	return dlsym(RTLD_NEXT, call);
}

DAT_RETURN dat_ep_connect(DAT_EP_HANDLE ep, DAT_IA_ADDRESS_PTR address, DAT_CONN_QUAL qualifier, DAT_TIMEOUT timeout,
			  DAT_COUNT size, const DAT_PVOID data, DAT_QOS qos, DAT_CONNECT_FLAGS flags)
{
	__typeof__(dat_ep_connect) *real = released(__func__);

	return real(ep, address, qualifier, timeout, size, data, qos, flags);
}

DAT_RETURN dat_ep_disconnect(DAT_EP_HANDLE ep, DAT_CLOSE_FLAGS flags)
{
	__typeof__(dat_ep_disconnect) *real = released(__func__);

	return real(ep, flags);
}
